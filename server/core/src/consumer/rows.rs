//! `rows` keys: ranges of positions, which are declared, cut and marked in any pieces.

use std::sync::Arc;

use super::{Caller, Marked};
use crate::{
    Blocker, DdlId, Decision, Position, RowsKey, TableName, Verdict,
    claims::Queue,
    state::{HighestMark, LaneNames, PendingRows, RowLane, Spelling, State, Table},
};

pub(super) fn spelling(declared: &TableName, folded: &TableName) -> Spelling {
    (declared != folded).then(|| Arc::new(declared.clone()))
}

impl State {
    pub(crate) fn row_lane(&self, caller: &Caller, rows: &RowsKey) -> RowLane {
        let table = self.header().fold_table(&rows.table);
        RowLane::from(LaneNames {
            tier: caller.tier.clone(),
            consumer: caller.consumer.clone(),
            table,
            lane: rows.lane.as_str().into(),
        })
    }

    /// Rows at or below the consumer's `seen_through` were promised to be declared or applied already.
    pub(super) fn declare_rows(&mut self, caller: &Caller, lane: &RowLane, rows: &RowsKey) {
        if rows.last > caller.seen_through {
            let pending = PendingRows { last: rows.last, spelling: spelling(&rows.table, &lane.table) };
            self.add_run(lane, rows.first.0.max(caller.seen_through.0 + 1), pending);
        }
    }

    pub(super) fn judge_rows(&self, caller: &Caller, lane: &RowLane, rows: &RowsKey) -> Decision {
        let queues = Queue::changing(&lane.table);
        let next_ddl = self.next_ddl_of(caller, &lane.table);
        let owed_abort = self.owed_abort(&caller.tier, &queues);
        let clear_through = match owed_abort {
            Some(_) => Position::ZERO,
            None => next_ddl.map_or(self.stable_watermark(), |ddl| ddl.position),
        };

        let mut stretches = self
            .runs_touching::<PendingRows>(lane, rows.first.0..=rows.last.0)
            .map(|((_, first), run)| (rows.first.max(Position(*first)), rows.last.min(run.last)));
        let Some((first, first_stretch_end)) = stretches.next() else {
            let marked = self.highest_marks.get(lane).is_some_and(|highest| rows.first <= highest.0);
            let verdict = if marked { Verdict::AlreadyApplied } else { Verdict::Stale };
            return Decision { clear_through, ..verdict.into() };
        };
        let last = stretches.next_back().map_or(first_stretch_end, |(_, last)| last);

        // An agent that has not reached the first row can free a part by getting there.
        let needed_from = |reached: Position| if reached < first { first } else { last };
        let mut blockers = self.lagging_producers(needed_from(self.stable_watermark()));
        if caller.seen_through < last {
            let (consumer, seen_through) = (caller.consumer.clone(), caller.seen_through);
            blockers.push(Blocker::ConsumerBehind { consumer, seen_through, needed: needed_from(seen_through) });
        }
        blockers.extend(next_ddl.filter(|ddl| ddl.position < last).map(|ddl| self.earlier_ddl(&caller.tier, ddl)));
        blockers.extend(owed_abort);

        let apply_through = first_stretch_end.min(clear_through).min(caller.seen_through);
        if apply_through < first {
            return Decision { clear_through, ..Decision::safe_unless(blockers) };
        }
        let verdict = if apply_through == last { Verdict::Safe } else { Verdict::PartlySafe };
        Decision {
            blockers,
            apply: Some(RowsKey { first, last: apply_through, ..rows.clone() }),
            clear_through,
            schema_version: self.last_ddl_before(&queues, first).max(self.last_version_before(&lane.table, first)),
            ..verdict.into()
        }
    }

    fn last_ddl_before(&self, queues: &[Queue], position: Position) -> Position {
        let last_in = |queue| self.index().ddl_queues.range(queue, ..DdlId::first_at(position)).next_back();
        queues.iter().filter_map(last_in).max().map_or(Position::ZERO, |ddl| ddl.position)
    }

    fn last_version_before(&self, table: &TableName, position: Position) -> Position {
        self.version_at(table, position.previous()).map_or(Position::ZERO, |(since, _)| since)
    }

    /// An owed abort does not stop a mark: the rows may have been released before the ALTER died.
    pub(super) fn mark_rows(&mut self, caller: &Caller, rows: &RowsKey) -> Marked {
        let lane = self.row_lane(caller, rows);
        let mut blockers = self.lagging_producers(rows.last);
        let next_ddl = self.next_ddl_of(caller, &lane.table);
        blockers.extend(next_ddl.filter(|ddl| ddl.position < rows.last).map(|ddl| self.earlier_ddl(&caller.tier, ddl)));
        if !blockers.is_empty() {
            return Err(Decision::safe_unless(blockers).into());
        }
        self.record_rows_applied(lane, rows.first, rows.last);
        Ok(())
    }

    pub(crate) fn record_rows_applied(&mut self, lane: RowLane, first: Position, last: Position) {
        self.remove_from_runs::<PendingRows>(&lane, first.0..=last.0);
        self.raise_highest_mark(lane, last);
    }

    pub(crate) fn raise_highest_mark(&mut self, lane: RowLane, position: Position) {
        match self.highest_marks.near(&lane).get_key_value(&lane) {
            Some((_, highest)) if highest.0 >= position => {}
            Some((stored_lane, _)) => self.put(stored_lane.clone(), HighestMark(position)),
            None => self.put(lane, HighestMark(position)),
        }
    }
}
