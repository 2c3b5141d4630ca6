//! Applying whole CSV files, whose rows carry no commit-ts. Each goes into the target in one transaction.

use std::rc::Rc;

use ddlgate_mysql::Session;

use super::{
    Job,
    feeder::{Feeder, PIECE_BYTES},
    late_files::{Review, Verdict},
    layout::Layouts,
    pipeline::{self, Milestone, Outlet},
    rows,
};
use crate::storage::{
    context::Context,
    directory::{Cursor, Effect, Lane},
    sink::{TargetTable, batch::Origin},
    trouble::{Result, Trouble, held},
};

/// The feeders are of one table, the oldest first. `by_rows` are its lanes that have unread rows with a commit-ts.
pub(super) async fn apply(
    context: &Context,
    feeders: Vec<Feeder>,
    by_rows: &[Rc<Lane>],
    seen_through: u64,
) -> Result<()> {
    // Such lanes may lie between those without, if include-commit-ts was turned on and off.
    let go_together = |one: &Lane, next: &Lane| {
        one.version == next.version && !by_rows.iter().any(|lane| one.precedes(lane) && lane.precedes(next))
    };
    for group in feeders.chunk_by(|one, next| go_together(&one.lane, &next.lane)) {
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
    let (effects, mut missed) = (context.directory.history.borrow().effects_on(&lane.table, lane.version), Vec::new());
    for (position, effect) in effects {
        if !context.progress.has_begun(session, position, None).await? {
            return Ok((missed, position));
        }
        missed.push((position, effect));
    }
    Ok((missed, u64::MAX))
}

/// The rows from before include-commit-ts was turned off come first. `lanes` are those that have it.
async fn apply_earlier_rows(context: &Context, lanes: &[Rc<Lane>], group: &[Feeder], through: u64) -> Result<()> {
    let is_earlier = |lane: &Lane| group.iter().any(|later| lane.precedes(&later.lane));
    if !lanes.iter().any(|lane| is_earlier(lane)) {
        return Ok(());
    }
    if let Job::Rows { mut lanes, .. } = Job::rows(context, &group[0].lane.table, through) {
        lanes.retain(|(lane, _)| !group.iter().any(|earlier| earlier.lane.precedes(lane)));
        rows::apply(context, lanes, through).await?;
    }
    match lanes.iter().find(|lane| is_earlier(lane) && lane.has_unread()) {
        Some(lane) => {
            Err(held!("its files without commit-ts wait for the checkpoint to pass the rows in {}", lane.folder))
        }
        None => Ok(()),
    }
}

/// The lanes are of one version, and `missed` are the later DDLs that the target has had.
async fn apply_group(context: &Context, group: &[Feeder], missed: &[(u64, Effect)]) -> Result<()> {
    let (Context { target, progress, .. }, name) = (context, &group[0].lane.table);
    let (mut session, turn) = (target.session().await?, progress.turn_of_table(name));
    target.take_turn(&mut session, &turn).await?;
    let mut feeders = Vec::new();
    for feeder @ Feeder { lane, .. } in group {
        // An earlier process may have got further until a moment ago.
        let saved = progress.lanes(&mut session, Some(&lane.id())).await?;
        saved.values().for_each(|saved| lane.cursor.set(saved.cursor()));
        feeders.push(feeder.restarted());
    }
    let position = missed.last().map_or(group[0].lane.version, |(position, _)| *position);
    if !missed.is_empty() {
        feeders = sort_out_late_files(context, &mut session, feeders, missed).await?;
    }
    let mut unread = Vec::new();
    for mut feeder in feeders {
        if feeder.peek(context, 0, u64::MAX).await?.is_some() {
            unread.push(feeder);
        } else {
            pass(context, &mut session, &[feeder]).await?;
        }
    }
    if let Some(first) = unread.first_mut() {
        let table = TargetTable::describe(&mut session, target.server, name).await;
        let table = table.map_err(|trouble| first.reader().blame(trouble))?;
        let layouts = Layouts::new(context, &table, position);
        let read = async |outlet| read(&mut unread, layouts, outlet).await;
        pipeline::run(context, &mut session, (name, &table), read).await?;
    }
    target.end_turn(session, &turn).await;
    unread.iter().try_for_each(Feeder::ensure_not_switched)
}

/// Gives the feeders whose files are to be applied, and moves the other lanes past theirs.
async fn sort_out_late_files(
    context: &Context,
    session: &mut Session,
    mut feeders: Vec<Feeder>,
    missed: &[(u64, Effect)],
) -> Result<Vec<Feeder>> {
    let mut kept = Vec::new();
    feeders.sort_by(|one, other| one.lane.stream().cmp(other.lane.stream()));
    for stream in feeders.chunk_by_mut(|one, other| one.lane.stream() == other.lane.stream()) {
        match (Review { context, missed }).judge(session, stream).await {
            Ok(Verdict::Apply) => kept.extend(stream.iter().map(Feeder::restarted)),
            // The cursors stay, so that the replay is judged whole when the rest of it has come.
            Ok(Verdict::PartOfReplay) if !stream.iter().any(|feeder| feeder.has_switched) => {
                stream.iter().for_each(|feeder| feeder.lane.read_through.set((feeder.end, u64::MAX)));
            }
            Ok(Verdict::Replay | Verdict::PartOfReplay) => pass(context, session, stream).await?,
            Err(Trouble::Stale(cause)) if context.options.dismisses_stale => {
                tracing::warn!(cause, "dismissing STALE files, as told");
                for feeder in stream.iter_mut().filter(|feeder| !feeder.has_switched) {
                    feeder.go_to(Cursor::start_of(feeder.end.file.saturating_add(1)));
                }
                pass(context, session, stream).await?;
            }
            Err(trouble) => return Err(trouble),
        }
    }
    kept.sort_by(|one, other| one.lane.age().cmp(&other.lane.age()));
    Ok(kept)
}

/// Saves the cursors of feeders that have had nothing to apply.
async fn pass(context: &Context, session: &mut Session, feeders: &[Feeder]) -> Result<()> {
    let milestone = Milestone { commit_ts: None, passed: feeders.iter().map(Feeder::passed).collect() };
    milestone.commit(context, session, &feeders[0].lane.table).await?;
    feeders.iter().try_for_each(Feeder::ensure_not_switched)
}

async fn read(feeders: &mut [Feeder], mut layouts: Layouts<'_>, mut outlet: Outlet) -> Result<()> {
    let (context, mut changes) = (layouts.context, Vec::new());
    for (index, feeder) in feeders.iter_mut().enumerate() {
        let (last, mut is_open) = (feeder.end.file, false);
        // One file at a time, so that a transaction can end between any two.
        for number in feeder.cursor().file..=last {
            feeder.end.file = number;
            while feeder.peek(context, PIECE_BYTES, u64::MAX).await?.is_some() {
                let (lane, reader) = feeder.lane_and_reader();
                let origin =
                    Origin { path: reader.path.clone(), line: reader.line(), file: (index, number), commit_ts: 0 };
                layouts.take(index, lane, reader, |change| changes.push(change)).await?;
                if let Some(rules) = &layouts.rules {
                    changes.drain(..).try_for_each(|change| outlet.add(rules, change, origin.clone()))?;
                }
                if outlet.is_full() {
                    outlet.send(None).await?;
                    is_open = true;
                }
                outlet.share_thread().await;
            }
            if std::mem::take(&mut is_open) || number == last || feeder.has_switched {
                outlet.send(Some(Milestone { commit_ts: None, passed: vec![feeder.passed()] })).await?;
            }
            if feeder.has_switched {
                return Ok(());
            }
            if number < last {
                feeder.go_to(Cursor::start_of(number + 1));
            }
        }
    }
    Ok(())
}
