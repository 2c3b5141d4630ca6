//! The judge: a tier's database, which runs what it is told and knows nothing of the rules.
//!
//! Each failure begins with the name of the guarantee that is broken.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_core::{Position, TableName};

use super::{
    database::{Database, Ddl},
    upstream::{Act, Event, Row, Upstream},
};

#[derive(Default)]
pub struct Target {
    pub database: Database,
    /// The ids of the rows and events that it has, which an agent can look at.
    pub progress: BTreeSet<u64>,
    /// Two-phase ALTERs, by their starts. Each holds its table's lock.
    pub running: BTreeMap<Position, TableName>,
}

impl Target {
    /// From a snapshot of the upstream.
    pub fn seeded(upstream: &Upstream, position: Position) -> Self {
        let past = upstream.as_of(position);
        Self { progress: past.log.iter().flat_map(work_in).collect(), database: past.database, running: [].into() }
    }

    /// The progress is stored with the rows, so one that it has is passed over.
    pub fn insert(&mut self, row: &Row) {
        if self.progress.insert(row.id) {
            let table = self.database.tables.get_mut(&row.table).filter(|table| table.stamp == row.stamp);
            table.unwrap_or_else(|| panic!("a_row_meets_its_table: {row:?}")).rows.insert(row.id);
        }
    }

    pub fn is_blocked(&self, ddl: &Ddl, own_start: Option<Position>) -> bool {
        self.running.iter().any(|(start, table)| Some(*start) != own_start && ddl.locks(table))
    }

    pub fn run(&mut self, event: &Event) {
        let Some(Act::Ddl { ddl, id, commits }) = &event.act else { panic!("only_ddls_run: {event:?}") };
        assert!(self.progress.insert(event.id), "a_ddl_runs_once: {event:?}");
        assert!(!self.is_blocked(ddl, *commits), "a_dead_alter_blocks_nothing: {event:?}, {:?}", self.running);
        assert!(self.database.run(ddl, *id).is_some(), "a_ddl_meets_its_tables: {event:?}");
        self.running.retain(|start, _| Some(*start) != *commits);
    }

    pub fn start(&mut self, event: &Event) {
        let Some(Act::Start { table, stamp }) = &event.act else { panic!("only_ddls_run: {event:?}") };
        assert!(!self.running.contains_key(&event.position), "a_ddl_runs_once: {event:?}");
        assert!(!self.running.values().any(|other| other == table), "a_dead_alter_blocks_nothing: {event:?}");
        assert_eq!(self.database.stamp_of(table), Some(*stamp), "a_ddl_meets_its_tables: {event:?}");
        self.running.insert(event.position, table.clone());
    }

    /// Returns whether it was running.
    pub fn abort(&mut self, start: Position, upstream: &Upstream) -> bool {
        assert!(upstream.is_dead(start) || upstream.was_wrongly_reported, "only_dead_alters_are_aborted: {start}");
        self.running.remove(&start).is_some()
    }

    pub fn assert_has_all_through(&self, upstream: &Upstream, checkpoint: Position) {
        let missing =
            upstream.between(Position(1), checkpoint).flat_map(work_in).find(|id| !self.progress.contains(id));
        assert_eq!(missing, None, "a_checkpoint_is_true: {checkpoint}");
    }

    pub fn has_any_of(&self, events: &[Event]) -> bool {
        let has = |event: &Event| {
            self.running.contains_key(&event.position) || work_in(event).any(|id| self.progress.contains(&id))
        };
        events.iter().any(has)
    }
}

fn work_in(event: &Event) -> impl Iterator<Item = u64> {
    event.rows.iter().map(|row| row.id).chain(matches!(event.act, Some(Act::Ddl { .. })).then_some(event.id))
}
