//! Applying a table's rows up to a commit-ts, exactly once.

use ddlgate_change::RowChange;
use ddlgate_mysql::sink::TargetTable;
use ddlgate_ticdc::{Copies, KnownLane, Merge};

use super::{
    layout::Layouts,
    pipeline::{self, BatchSender, CommitPoint},
};
use crate::storage::{
    context::Context,
    error::Result,
    sink::{BATCH_BYTES, Origin, Part, weight_of},
};

pub(super) async fn apply(context: &Context, lanes: Vec<KnownLane>, through: u64) -> Result<()> {
    let Context { target, progress, .. } = context;
    let newest = lanes.iter().map(|(lane, _)| lane).max_by_key(|lane| lane.version);
    let Some(name) = newest.map(|lane| lane.table.clone()) else { return Ok(()) };
    let (mut session, lock) = (target.session().await?, progress.lock_of_table(&name));
    target.lock(&mut session, &lock).await?;
    // Read only now, since an earlier process may have got further until a moment ago.
    let reached = progress.of_table(&mut session, &name).await?;
    let mut merge = Merge::open(&context.changefeed, lanes, (reached.last_row, reached.last_ddl), through).await?;
    // A late row must be found before any row after it is written.
    let passed = merge.progress().await?;
    if merge.next_transaction() {
        let table = TargetTable::describe(&mut session, target.dialect, &name).await;
        let table = match (table, merge.next_record().await?) {
            (Err(error), Some((_, lane_reader))) => return Err(error.at(lane_reader.reader().place()).into()),
            (table, _) => table?,
        };
        let layouts = Layouts::new(context, &table, (merge.commit_ts - 1).max(progress.start));
        let read = async |batches| {
            Reading { merge: &mut merge, layouts, batches, copies: Copies::default(), is_exact: true }.all().await
        };
        pipeline::run(context, &mut session, (&name, &table), read).await?;
    } else if !passed.is_empty() {
        CommitPoint { commit_ts: None, passed }.commit(context, &mut session, &name).await?;
    }
    merge.finish().await?;
    target.unlock(session, &lock).await;
    Ok(())
}

/// The reading half of a job, which cuts a table's transactions into batches.
struct Reading<'a, 'b> {
    merge: &'a mut Merge<'b>,
    layouts: Layouts<'a>,
    batches: BatchSender,
    copies: Copies,
    /// Whether all rows of the transaction so far have a commit-ts. If not, it may be several transactions.
    is_exact: bool,
}

impl Reading<'_, '_> {
    async fn all(mut self) -> Result<()> {
        let mut changes = Vec::new();
        loop {
            self.copies.clear();
            self.is_exact = true;
            if self.read(Part::Whole, &mut changes).await? {
                self.add(Part::Whole, &mut changes)?;
            } else if self.is_exact {
                changes.clear();
                self.in_two_passes(&mut changes).await?;
            } else {
                self.send_rest(Part::Whole, &mut changes).await?;
            }
            if self.batches.is_full() || self.merge.is_finished() {
                let (commit_ts, passed) = (Some(self.merge.commit_ts), self.merge.progress().await?);
                self.batches.send(Some(CommitPoint { commit_ts, passed })).await?;
            }
            if !self.merge.next_transaction() {
                return Ok(());
            }
        }
    }

    /// For a transaction that does not fit in memory. It holds net changes, so every row that it takes away was there
    /// before it, while a row that it adds may need the key of one that is taken away further down.
    async fn in_two_passes(&mut self, changes: &mut Vec<(RowChange<'static>, Origin)>) -> Result<()> {
        for part in [Part::Old, Part::New] {
            self.merge.rewind();
            self.copies.clear();
            self.send_rest(part, changes).await?;
        }
        Ok(())
    }

    async fn send_rest(&mut self, part: Part, changes: &mut Vec<(RowChange<'static>, Origin)>) -> Result<()> {
        let mut is_read = false;
        while !is_read {
            is_read = self.read(part, changes).await?;
            self.add(part, changes)?;
            self.batches.send(None).await?;
        }
        Ok(())
    }

    fn add(&mut self, part: Part, changes: &mut Vec<(RowChange<'static>, Origin)>) -> Result<()> {
        let Some(rules) = &self.layouts.rules else { return Ok(()) };
        changes.drain(..).try_for_each(|(change, origin)| self.batches.add(rules, change, part, &origin))
    }

    /// Reads about a batch of the transaction, and says whether that was all.
    async fn read(&mut self, part: Part, changes: &mut Vec<(RowChange<'static>, Origin)>) -> Result<bool> {
        let (commit_ts, mut bytes) = (self.merge.commit_ts, 0);
        while let Some((index, lane_reader)) = self.merge.next_record().await? {
            if bytes >= BATCH_BYTES {
                return Ok(false);
            }
            self.batches.share_thread().await;
            if part == Part::Old && lane_reader.reader().is_plainly_an_insert() {
                lane_reader.reader().skip();
                continue;
            }
            let (lane, reader) = lane_reader.lane_and_reader();
            self.layouts.of(index, lane, reader).await?;
            let is_keyless = self.layouts.rules.as_ref().is_some_and(|rules| rules.key.is_empty());
            let (file, is_exact) = ((index, reader.cursor().file), reader.dialect.is_stamped());
            self.is_exact &= is_exact;
            let commit_ts = if is_exact { commit_ts } else { 0 };
            let origin = Origin { path: reader.path.clone(), unit: "line", line: reader.line(), file, commit_ts };
            let take = |change: RowChange<'static>| {
                let is_wanted = match part {
                    Part::Whole => true,
                    Part::Old => change.before.is_some(),
                    Part::New => change.after.is_some(),
                };
                if is_wanted && (!is_keyless || self.copies.is_new(&change, file)) {
                    bytes += weight_of(&change);
                    changes.push((change, origin.clone()));
                }
            };
            self.layouts.take(index, lane, reader, take).await?;
        }
        Ok(true)
    }
}
