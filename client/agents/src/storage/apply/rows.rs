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
        TargetTable,
        batch::{BATCH_BYTES, Origin},
    },
    trouble::Result,
};

pub(super) async fn apply(context: &Context, lanes: Vec<Known>, through: u64) -> Result<()> {
    let Context { target, progress, .. } = context;
    let newest = lanes.iter().map(|(lane, _)| lane).max_by_key(|lane| lane.version);
    let Some(name) = newest.map(|lane| lane.table.clone()) else { return Ok(()) };
    let (mut session, turn) = (target.session().await?, progress.turn_of_table(&name));
    target.take_turn(&mut session, &turn).await?;
    // Read only now, since an earlier process may have got further until a moment ago.
    let reached = progress.of_table(&mut session, &name).await?;
    let mut merge = Merge::open(context, lanes, reached, through).await?;
    // A late row must be found before any row after it is written.
    let passed = merge.passed().await?;
    if merge.next_transaction() {
        let table = TargetTable::describe(&mut session, target.server, &name).await;
        let table = match (table, merge.next_record().await?) {
            (Err(trouble), Some((_, feeder))) => return Err(feeder.reader().blame(trouble)),
            (table, _) => table?,
        };
        let layouts = Layouts::new(context, &table, (merge.commit_ts - 1).max(progress.start));
        let read = async |outlet| {
            Reading { merge: &mut merge, layouts, outlet, copies: Copies::default(), is_exact: true }.all().await
        };
        pipeline::run(context, &mut session, (&name, &table), read).await?;
    } else if !passed.is_empty() {
        Milestone { commit_ts: None, passed }.commit(context, &mut session, &name).await?;
    }
    merge.finish().await?;
    target.end_turn(session, &turn).await;
    Ok(())
}

struct Reading<'a, 'b> {
    merge: &'a mut Merge<'b>,
    layouts: Layouts<'a>,
    outlet: Outlet,
    copies: Copies,
    /// Whether all rows of the transaction so far have a commit-ts. If not, it may be several transactions.
    is_exact: bool,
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
            self.is_exact = true;
            if self.read(Pass::Whole, &mut changes).await? {
                self.add(&mut changes)?;
            } else if self.is_exact {
                changes.clear();
                self.in_two_passes(&mut changes).await?;
            } else {
                self.send_rest(Pass::Whole, &mut changes).await?;
            }
            if self.outlet.is_full() || self.merge.is_finished() {
                let (commit_ts, passed) = (Some(self.merge.commit_ts), self.merge.passed().await?);
                self.outlet.send(Some(Milestone { commit_ts, passed })).await?;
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
            self.send_rest(pass, changes).await?;
        }
        Ok(())
    }

    async fn send_rest(&mut self, pass: Pass, changes: &mut Vec<(Change, Origin)>) -> Result<()> {
        let mut is_read = false;
        while !is_read {
            is_read = self.read(pass, changes).await?;
            self.add(changes)?;
            self.outlet.send(None).await?;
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
            let (lane, reader) = feeder.lane_and_reader();
            self.layouts.of(index, lane, reader).await?;
            let is_keyless = self.layouts.rules.as_ref().is_some_and(|rules| rules.key.is_empty());
            let (file, is_exact) = ((index, reader.cursor().file), reader.dialect.is_stamped());
            self.is_exact &= is_exact;
            let commit_ts = if is_exact { commit_ts } else { 0 };
            let origin = Origin { path: reader.path.clone(), line: reader.line(), file, commit_ts };
            let take = |change: Change| {
                let is_wanted =
                    pass == Pass::Whole || (change.operation == Operation::Insert) == (pass == Pass::Inserts);
                if is_wanted && (!is_keyless || self.copies.is_new(&change, file)) {
                    bytes += weight(&change.row);
                    changes.push((change, origin.clone()));
                }
            };
            self.layouts.take(index, lane, reader, take).await?;
        }
        Ok(true)
    }
}
