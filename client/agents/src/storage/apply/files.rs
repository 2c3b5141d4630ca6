//! Applying whole CSV files, whose rows carry no commit-ts. Each goes into the target in one transaction.

use std::rc::Rc;

use ddlgate_mysql::{
    Session,
    sink::{TargetSession, TargetTable},
};
use ddlgate_ticdc::{Cursor, Effect, Lane, LaneReader, PIECE_BYTES};

use super::{
    Job,
    late_files::{Review, Verdict},
    layout::Layouts,
    pipeline::{self, BatchSender, CommitPoint},
    rows,
};
use crate::storage::{
    context::Context,
    error::{Result, WorkError},
    sink::{Origin, Part, SavedLane},
};

/// The lane readers are of one table, the oldest first. `by_rows` are its lanes that have unread rows with a commit-ts.
pub(super) async fn apply(
    context: &Context,
    lane_readers: Vec<LaneReader>,
    by_rows: &[Rc<Lane>],
    seen_through: u64,
) -> Result<()> {
    // Such lanes may lie between those without, if include-commit-ts was turned on and off.
    let go_together = |one: &Lane, next: &Lane| {
        one.version == next.version && !by_rows.iter().any(|lane| one.precedes(lane) && lane.precedes(next))
    };
    for group in lane_readers.chunk_by(|one, next| go_together(&one.lane, &next.lane)) {
        let mut session = context.target.session().await?;
        let (missed, next_ddl) = later_ddls(context, &mut session, &group[0].lane).await?;
        context.target.give_back(session);
        apply_earlier_rows(context, by_rows, group, seen_through.min(next_ddl)).await?;
        apply_group(context, group, &missed).await?;
    }
    Ok(())
}

/// The DDLs after a lane's version that the target has had, and the position of the first one that it has not.
async fn later_ddls(context: &Context, session: &mut Session, lane: &Lane) -> Result<(Vec<(u64, Effect)>, u64)> {
    let (effects, mut missed) =
        (context.changefeed.directory.history.borrow().effects_on(&lane.table, lane.version), Vec::new());
    for (position, effect) in effects {
        if !context.progress.has_begun(session, position, None).await? {
            return Ok((missed, position));
        }
        missed.push((position, effect));
    }
    Ok((missed, u64::MAX))
}

/// The rows from before include-commit-ts was turned off come first. `lanes` are those that have it.
async fn apply_earlier_rows(context: &Context, lanes: &[Rc<Lane>], group: &[LaneReader], through: u64) -> Result<()> {
    let is_earlier = |lane: &Lane| group.iter().any(|later| lane.precedes(&later.lane));
    if !lanes.iter().any(|lane| is_earlier(lane)) {
        return Ok(());
    }
    if let Job::Rows { mut lanes, .. } = Job::rows(context, &group[0].lane.table, through) {
        lanes.retain(|(lane, _)| !group.iter().any(|earlier| earlier.lane.precedes(lane)));
        rows::apply(context, lanes, through).await?;
    }
    match lanes.iter().find(|lane| is_earlier(lane) && lane.has_unread()) {
        Some(lane) => Err(WorkError::held(format!(
            "its files without commit-ts wait for the checkpoint to pass the rows in {}",
            lane.folder
        ))),
        None => Ok(()),
    }
}

/// The lanes are of one version, and `missed` are the later DDLs that the target has had.
async fn apply_group(context: &Context, group: &[LaneReader], missed: &[(u64, Effect)]) -> Result<()> {
    let (Context { target, progress, .. }, name) = (context, &group[0].lane.table);
    let (mut session, lock) = (target.session().await?, progress.lock_of_table(name));
    target.lock(&mut session, &lock).await?;
    let mut lane_readers = Vec::new();
    for lane_reader @ LaneReader { lane, .. } in group {
        // An earlier process may have got further until a moment ago.
        let saved = SavedLane::load(progress, &mut session, Some(&lane.id())).await?;
        saved.values().for_each(|saved| lane.cursor.set(saved.cursor()));
        lane_readers.push(lane_reader.restarted());
    }
    let position = missed.last().map_or(group[0].lane.version, |(position, _)| *position);
    if !missed.is_empty() {
        lane_readers = sort_out_late_files(context, &mut session, lane_readers, missed).await?;
    }
    let mut unread = Vec::new();
    for mut lane_reader in lane_readers {
        if lane_reader.peek(&context.changefeed, 0, u64::MAX).await?.is_some() {
            unread.push(lane_reader);
        } else {
            pass(context, &mut session, &[lane_reader]).await?;
        }
    }
    if let Some(first) = unread.first_mut() {
        let table = TargetTable::describe(&mut session, target.dialect, name).await;
        let table = table.map_err(|error| error.at(first.reader().place()))?;
        let layouts = Layouts::new(context, &table, position);
        let read = async |batches| read(&mut unread, layouts, batches).await;
        pipeline::run(context, &mut session, (name, &table), read).await?;
    }
    target.unlock(session, &lock).await;
    Ok(unread.iter().try_for_each(LaneReader::ensure_not_switched)?)
}

/// Gives the lane readers whose files are to be applied, and moves the other lanes past theirs.
async fn sort_out_late_files(
    context: &Context,
    session: &mut TargetSession,
    mut lane_readers: Vec<LaneReader>,
    missed: &[(u64, Effect)],
) -> Result<Vec<LaneReader>> {
    let mut kept = Vec::new();
    lane_readers.sort_by(|one, other| one.lane.stream().cmp(other.lane.stream()));
    for stream in lane_readers.chunk_by_mut(|one, other| one.lane.stream() == other.lane.stream()) {
        match (Review { context, missed }).judge(session, stream).await {
            Ok(Verdict::Apply) => kept.extend(stream.iter().map(LaneReader::restarted)),
            // The cursors stay, so that the replay is judged whole when the rest of it has come.
            Ok(Verdict::PartOfReplay) if !stream.iter().any(|lane_reader| lane_reader.has_switched) => {
                stream.iter().for_each(|lane_reader| lane_reader.lane.read_through.set((lane_reader.end, u64::MAX)));
            }
            Ok(Verdict::Replay | Verdict::PartOfReplay) => pass(context, session, stream).await?,
            Err(error) if error.is_stale() && context.options.dismisses_stale => {
                tracing::warn!(cause = error.to_string(), "dismissing STALE files, as told");
                for lane_reader in stream.iter_mut().filter(|lane_reader| !lane_reader.has_switched) {
                    lane_reader.go_to(Cursor::start_of(lane_reader.end.file.saturating_add(1)));
                }
                pass(context, session, stream).await?;
            }
            Err(error) => return Err(error),
        }
    }
    kept.sort_by(|one, other| one.lane.age().cmp(&other.lane.age()));
    Ok(kept)
}

/// Saves the cursors of lane readers that have had nothing to apply.
async fn pass(context: &Context, session: &mut Session, lane_readers: &[LaneReader]) -> Result<()> {
    let commit_point = CommitPoint { commit_ts: None, passed: lane_readers.iter().map(LaneReader::progress).collect() };
    commit_point.commit(context, session, &lane_readers[0].lane.table).await?;
    Ok(lane_readers.iter().try_for_each(LaneReader::ensure_not_switched)?)
}

async fn read(lane_readers: &mut [LaneReader], mut layouts: Layouts<'_>, mut batches: BatchSender) -> Result<()> {
    let (context, mut changes) = (layouts.context, Vec::new());
    for (index, lane_reader) in lane_readers.iter_mut().enumerate() {
        let (last, mut is_open) = (lane_reader.end.file, false);
        // One file at a time, so that a transaction can end between any two.
        for number in lane_reader.cursor().file..=last {
            lane_reader.end.file = number;
            while lane_reader.peek(&context.changefeed, PIECE_BYTES, u64::MAX).await?.is_some() {
                let (lane, reader) = lane_reader.lane_and_reader();
                let origin = Origin {
                    path: reader.path.clone(),
                    unit: "line",
                    line: reader.line(),
                    file: (index, number),
                    commit_ts: 0,
                };
                layouts.take(index, lane, reader, |change| changes.push(change)).await?;
                if let Some(rules) = &layouts.rules {
                    changes.drain(..).try_for_each(|change| batches.add(rules, change, Part::Whole, &origin))?;
                }
                if batches.is_full() {
                    batches.send(None).await?;
                    is_open = true;
                }
                batches.share_thread().await;
            }
            if std::mem::take(&mut is_open) || number == last || lane_reader.has_switched {
                batches.send(Some(CommitPoint { commit_ts: None, passed: vec![lane_reader.progress()] })).await?;
            }
            if lane_reader.has_switched {
                return Ok(());
            }
            if number < last {
                lane_reader.go_to(Cursor::start_of(number + 1));
            }
        }
    }
    Ok(())
}
