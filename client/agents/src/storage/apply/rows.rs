//! Applying a table's rows up to a commit-ts, exactly once.

use super::{
    Known,
    copies::Copies,
    layout::Layouts,
    merge::Merge,
    pipeline::{self, Milestone, Outlet},
};
use crate::storage::{
    context::Context,
    format::{Change, Operation, weight},
    sink::{
        Reached, TargetTable,
        batch::{BATCH_BYTES, Origin},
    },
    trouble::{Result, Trouble},
};

pub(super) async fn apply(context: &Context, lanes: Vec<Known>, through: u64) -> Result<()> {
    let Context { target, progress, .. } = context;
    let newest = lanes.iter().map(|(lane, _)| lane).max_by_key(|lane| lane.version);
    let Some(name) = newest.map(|lane| lane.table.clone()) else { return Ok(()) };
    let (mut session, turn) = (target.session().await?, progress.turn_of_table(&name));
    target.take_turn(&mut session, &turn).await?;
    // Read only now, since an earlier process may have got further until a moment ago.
    let reached = progress.of_table(&mut session, &name).await?;
    let mut merge = Merge::open(context, lanes, reached.commit_ts, through).await?;
    let has_rows = pass_over_stale(context, &mut merge, reached).await?;
    if has_rows {
        let table = TargetTable::describe(&mut session, target.server, &name).await;
        let table = match (table, merge.next_record().await?) {
            (Err(trouble), Some((_, feeder))) => return Err(feeder.reader().blame(trouble)),
            (table, _) => table?,
        };
        let layouts = Layouts::new(context, &table, merge.commit_ts - 1);
        let read = async |outlet| Reading { merge: &mut merge, layouts, outlet, copies: Copies::default() }.all().await;
        pipeline::run(context, &mut session, (&name, &table), read).await?;
    } else if !merge.passed().is_empty() {
        let milestone = Milestone { commit_ts: None, passed: merge.passed(), is_stamped: true };
        milestone.commit(context, &mut session, &name).await?;
    }
    merge.finish().await?;
    target.end_turn(session, &turn).await;
    Ok(())
}

/// Goes to the first transaction that can be applied, and says whether there is one. Rows that come late, but after
/// all that the table has, lose nothing by that.
async fn pass_over_stale(context: &Context, merge: &mut Merge<'_>, reached: Reached) -> Result<bool> {
    let mut has_warned = false;
    while merge.next_transaction() {
        let (commit_ts, ddl) = (merge.commit_ts, reached.last_ddl);
        if commit_ts > ddl {
            return Ok(true);
        }
        while let Some((_, feeder)) = merge.next_record().await? {
            let reader = feeder.reader();
            if !context.options.dismisses_stale {
                return Err(reader.blame(Trouble::Stale(format!(
                    "the row is STALE: it has the commit-ts {commit_ts} and was never applied, yet the table's DDL at \
                     {ddl} has run. Bring the target in line by hand, and give --dismiss-stale"
                ))));
            }
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(file = &*reader.path, line = reader.line(), "dismissing STALE rows, as told");
            }
            reader.skip();
        }
    }
    Ok(false)
}

struct Reading<'a, 'b> {
    merge: &'a mut Merge<'b>,
    layouts: Layouts<'a>,
    outlet: Outlet,
    copies: Copies,
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Whole,
    AllButInserts,
    Inserts,
}

impl Reading<'_, '_> {
    async fn all(mut self) -> Result<()> {
        let mut changes = Vec::new();
        loop {
            self.copies.clear();
            if self.read(Pass::Whole, &mut changes).await? {
                self.add(&mut changes)?;
            } else {
                changes.clear();
                self.in_two_passes(&mut changes).await?;
            }
            if self.outlet.is_full() || self.merge.is_finished() {
                let (commit_ts, passed) = (Some(self.merge.commit_ts), self.merge.passed());
                self.outlet.send(Some(Milestone { commit_ts, passed, is_stamped: true })).await?;
            }
            if !self.merge.next_transaction() {
                return Ok(());
            }
        }
    }

    /// For a transaction that does not fit in memory. It holds net changes, so every row that it takes away was there
    /// before it, while a row that it adds may need the key of one that is taken away further down.
    async fn in_two_passes(&mut self, changes: &mut Vec<(Change, Origin)>) -> Result<()> {
        for pass in [Pass::AllButInserts, Pass::Inserts] {
            self.merge.rewind();
            self.copies.clear();
            let mut is_read = false;
            while !is_read {
                is_read = self.read(pass, changes).await?;
                self.add(changes)?;
                self.outlet.send(None).await?;
            }
        }
        Ok(())
    }

    fn add(&mut self, changes: &mut Vec<(Change, Origin)>) -> Result<()> {
        let Some(rules) = &self.layouts.rules else { return Ok(()) };
        changes.drain(..).try_for_each(|(change, origin)| self.outlet.add(rules, change, origin))
    }

    /// Reads about a batch of the transaction, and says whether that was all.
    async fn read(&mut self, pass: Pass, changes: &mut Vec<(Change, Origin)>) -> Result<bool> {
        let (commit_ts, mut bytes) = (self.merge.commit_ts, 0);
        while let Some((index, feeder)) = self.merge.next_record().await? {
            if bytes >= BATCH_BYTES {
                return Ok(false);
            }
            self.outlet.share_thread().await;
            if pass == Pass::AllButInserts && feeder.reader().is_plainly_an_insert() {
                feeder.reader().skip();
                continue;
            }
            let layout = self.layouts.of(index, feeder).await?;
            let is_keyless = self.layouts.rules.as_ref().is_some_and(|rules| rules.key.is_empty());
            let reader = feeder.reader();
            let file = (index, reader.cursor().file);
            let origin = Origin { path: reader.path.clone(), line: reader.line(), file, commit_ts };
            reader.take(&layout, &self.layouts.context.settings, |change| {
                let is_wanted =
                    pass == Pass::Whole || (change.operation == Operation::Insert) == (pass == Pass::Inserts);
                if is_wanted && (!is_keyless || self.copies.is_new(&change, file)) {
                    bytes += weight(&change.row);
                    changes.push((change, origin.clone()));
                }
            })?;
        }
        Ok(true)
    }
}
