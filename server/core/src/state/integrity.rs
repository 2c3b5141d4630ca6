//! What the rules take for granted of the records. Commands keep it so; a file from outside may not.

use super::{DamagedRecord, Definition, Stage, State, Table};
use crate::{AlterState, Position};

/// No feed counts this far, so what is below it can be raised without a check.
const MOST_COUNTED: u64 = 1 << 63;

impl State {
    pub(crate) fn ensure_consistent(&self) -> Result<(), DamagedRecord> {
        let ensure = |holds: bool, what| if holds { Ok(()) } else { Err(DamagedRecord::Inconsistent(what)) };
        ensure(self.tiers.keys().all(|tier| self.consumers_of(tier).next().is_some()), "a tier has no consumer")?;
        ensure(self.tiers_named().all(|tier| self.tiers.contains_key(tier)), "a record is of no tier")?;
        ensure(self.begun_alters().all(|start| self.alters.contains_key(&start)), "a tier has begun an unknown ALTER")?;
        // A producer that joins takes back what is not stable, so nothing may rest on that.
        let ended = self.alters.iter().filter(|(_, one)| one.state != AlterState::Open || one.orphaned_at.is_some());
        let mut in_effect = ended.map(|(start, _)| *start).chain(self.begun_alters());
        ensure(
            in_effect.all(|start| start <= self.stable_watermark()),
            "an ALTER has taken effect, and is not stable",
        )?;
        let commits = self.ddls.iter().filter_map(|(id, ddl)| Some((id.position, ddl.commits()?)));
        let mut ends = commits.chain(self.rollbacks.keys().copied());
        ensure(ends.all(|(end, start)| start < end), "an ALTER ends before it starts")?;

        let rows = self.pending_rows.records().map(|((_, first), run)| *first..=run.last.0);
        let files = self.applied_files.iter().map(|((_, first), run)| *first..=run.last);
        ensure(rows.chain(files).all(|run| !run.is_empty()), "a range ends before it begins")?;
        ensure(self.counters().all(|count| count < MOST_COUNTED), "a counter is out of range")?;
        let header = self.header();
        let producers = self.producers.values().map(|producer| producer.epoch);
        let mut epochs = producers.chain(self.consumers.values().map(|consumer| consumer.epoch));
        ensure(epochs.all(|epoch| epoch <= header.last_epoch), "an agent has an epoch that was never given out")?;
        let is_horizon_stable = header.is_deleted || header.compaction.through <= self.stable_watermark();
        ensure(is_horizon_stable, "history is compacted, and is not stable")?;
        ensure(self.are_groups_consistent(), "a record of a group lacks another")?;
        let mut definitions = self.versions.values().filter_map(|version| version.definition());
        ensure(definitions.all(|definition| self.is_whole(definition)), "a table's definition lacks a part")
    }

    fn begun_alters(&self) -> impl Iterator<Item = Position> {
        self.tier_alters.iter().filter(|(_, one)| one.stage != Stage::Asked).map(|((start, _), _)| *start)
    }

    fn tiers_named(&self) -> impl Iterator<Item = &crate::Name> {
        (self.consumers.keys().map(|(tier, _)| tier))
            .chain(self.ddl_progress.keys().chain(self.overrides.keys()).map(|(tier, _)| tier))
            .chain(self.tier_alters.keys().map(|(_, tier)| tier))
            .chain(self.demands.keys())
            .chain(self.snapshots.keys().map(|(tier, _)| tier))
            .chain(self.count_requests.keys().chain(self.marks.keys().map(|(tier, _)| tier)))
            .chain(self.pending_rows.records().map(|((lane, _), _)| &lane.tier))
            .chain(self.highest_marks.records().map(|(lane, _)| &lane.tier))
            .chain(self.pending_files.keys().chain(self.applied_files.keys()).map(|(lane, _)| &lane.tier))
    }

    fn counters(&self) -> impl Iterator<Item = u64> {
        let header = self.header();
        [header.last_epoch.0, header.last_table_uid, header.last_import]
            .into_iter()
            .chain([self.parts.keys().next_back(), self.audit_log.keys().next_back()].into_iter().flatten().copied())
            .chain(self.granted_requests.values().map(|request| request.number))
    }

    fn is_whole(&self, definition: &Definition) -> bool {
        let has_run = |&(first, count): &(u64, u32)| {
            first < MOST_COUNTED && self.parts.range(first..first + u64::from(count)).count() == count as usize
        };
        definition.last_column_id < 1 << 31 && definition.parts.iter().all(has_run)
    }
}
