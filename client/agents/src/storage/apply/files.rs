//! Applying whole files, whose rows carry no commit-ts. Each goes into the target in one transaction.

use std::rc::Rc;

use super::{
    Known,
    feeder::Feeder,
    layout::Layouts,
    pipeline::{self, Milestone, Outlet, Passed},
};
use crate::storage::{
    context::Context,
    directory::{Cursor, Lane},
    sink::{TargetTable, batch::Origin},
    trouble::{Result, Trouble},
};

const PIECE_BYTES: usize = 1 << 20;

/// A lane's files up to a number.
pub(in crate::storage) struct FileRun {
    /// The name in its keys, if the directory no longer has it.
    pub lane: std::result::Result<Rc<Lane>, String>,
    pub last: u64,
}

/// The lanes are of one table and version.
pub(super) async fn apply(context: &Context, runs: Vec<(Known, u64)>, is_stale: bool) -> Result<()> {
    let Context { target, progress, .. } = context;
    let Some((name, version)) = runs.first().map(|((lane, _), _)| (lane.table.clone(), lane.version)) else {
        return Ok(());
    };
    let (mut session, turn) = (target.session().await?, progress.turn_of_table(&name));
    target.take_turn(&mut session, &turn).await?;
    // A feed that was made anew does not know how far the target is.
    let is_stale = is_stale || progress.of_table(&mut session, &name).await?.last_ddl > version;
    let (mut feeders, mut passed) = (Vec::new(), Passed::new());
    for (known, last) in runs {
        // An earlier process may have got further until a moment ago.
        let saved = progress.lanes(&mut session, Some(&known.0.id())).await?;
        saved.values().for_each(|saved| known.0.cursor.set(saved.cursor()));
        let mut feeder = Feeder::new(known);
        feeder.end.file = last;
        if feeder.peek(context, 0, u64::MAX).await?.is_none() {
            passed.push((feeder.lane.clone(), feeder.cursor()));
        } else if is_stale {
            passed.push((feeder.lane.clone(), dismiss(context, &feeder.reader().path, last)?));
        } else {
            feeders.push(feeder);
        }
    }
    if !passed.is_empty() {
        Milestone { commit_ts: None, passed, is_stamped: false }.commit(context, &mut session, &name).await?;
    }
    if let Some(first) = feeders.first_mut() {
        let table = TargetTable::describe(&mut session, target.server, &name).await;
        let table = table.map_err(|trouble| first.reader().blame(trouble))?;
        let layouts = Layouts::new(context, &table, version);
        pipeline::run(context, &mut session, (&name, &table), async |outlet| read(feeders, layouts, outlet).await)
            .await?;
    }
    target.end_turn(session, &turn).await;
    Ok(())
}

/// For files that the coordinator can no longer judge, since it has dropped the DDL after them from its history.
pub(in crate::storage) async fn dismiss_lane(context: &Context, lane: &Rc<Lane>) -> Result<()> {
    let last = lane.end.get().file;
    let passed = vec![(lane.clone(), dismiss(context, &lane.path(lane.cursor.get().next_file().min(last)), last)?)];
    let mut session = context.target.session().await?;
    Milestone { commit_ts: None, passed, is_stamped: false }.commit(context, &mut session, &lane.table).await?;
    context.target.give_back(session);
    Ok(())
}

fn dismiss(context: &Context, first: &str, last: u64) -> Result<Cursor> {
    if !context.options.dismisses_stale {
        return Err(Trouble::Stale(format!(
            "{first} is STALE: it turned up after a later DDL of its table was released. Without commit-ts, a replay \
             cannot be told from lost rows. Compare it with the target, and then give --dismiss-stale"
        )));
    }
    tracing::warn!(file = first, through_number = last, "dismissing STALE files, as told");
    Ok(Cursor::start_of(last.saturating_add(1)))
}

async fn read(feeders: Vec<Feeder>, mut layouts: Layouts<'_>, mut outlet: Outlet) -> Result<()> {
    let (context, mut changes) = (layouts.context, Vec::new());
    for (index, mut feeder) in feeders.into_iter().enumerate() {
        let (last, mut is_open) = (feeder.end.file, false);
        // One file at a time, so that a transaction can end between any two.
        for number in feeder.cursor().file..=last {
            feeder.end.file = number;
            while feeder.peek(context, PIECE_BYTES, u64::MAX).await?.is_some() {
                let layout = layouts.of(index, &mut feeder).await?;
                let reader = feeder.reader();
                let origin =
                    Origin { path: reader.path.clone(), line: reader.line(), file: (index, number), commit_ts: 0 };
                reader.take(&layout, &context.settings, |change| changes.push(change))?;
                if let Some(rules) = &layouts.rules {
                    changes.drain(..).try_for_each(|change| outlet.add(rules, change, origin.clone()))?;
                }
                if outlet.is_full() {
                    outlet.send(None).await?;
                    is_open = true;
                }
                outlet.share_thread().await;
            }
            if std::mem::take(&mut is_open) || number == last {
                let passed = vec![(feeder.lane.clone(), feeder.cursor())];
                outlet.send(Some(Milestone { commit_ts: None, passed, is_stamped: false })).await?;
            }
            if number < last {
                feeder.go_to(Cursor::start_of(number + 1));
            }
        }
    }
    Ok(())
}
