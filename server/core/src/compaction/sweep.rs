//! Deleting the records behind the horizon. The work follows what goes, not what stays.

use std::{
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
};

use crate::{
    DdlId, Name, Position, TableName,
    claims::{Claims, Object, Scope},
    limits,
    state::{
        Alter, AppliedFiles, Database, Ddl, FileLane, HighestMark, Import, Imported, LastChange, Logged, Override,
        Rollback, RowLane, Stage, State, Table, TierAlter, Version,
    },
};

impl State {
    /// Returns whether there may be more.
    pub(super) fn sweep(&mut self) -> bool {
        while self.writes() < limits::COMPACTION_STEP_RECORDS {
            if !self.sweep_one() {
                return false;
            }
        }
        true
    }

    /// An anchor goes before the DDL that outdates it. DDLs go before the rest: while one is there, it still tells which
    /// files it made stale.
    fn sweep_one(&mut self) -> bool {
        let horizon = self.horizon();
        if let Some(position) = self.anchor_to_sweep() {
            self.delete::<Logged>(position);
        } else if let Some(&id) = self.ddls.keys().next().filter(|id| id.position <= horizon) {
            self.sweep_ddl(id);
        } else if let Some(&key) = self.rollbacks.keys().next().filter(|(at, _)| *at <= horizon) {
            self.delete::<Rollback>(key);
            self.sweep_ended_alter(key.1);
        } else if let Some(key) = self.imports.keys().next().filter(|(at, _)| *at <= horizon).cloned() {
            if let Imported::Database(name) = &key.1 {
                self.sweep_database(name);
            }
            self.delete::<Import>(key);
        } else {
            let Some((since, name)) = self.next_version_to_sweep() else { return false };
            self.sweep_versions_before(&name, since);
            self.revise_compaction(|compaction| compaction.swept = Some((since, TableName::clone(&name))));
        }
        true
    }

    fn next_version_to_sweep(&self) -> Option<(Position, Arc<TableName>)> {
        let swept = self.header().compaction.swept.clone().map_or(Unbounded, |(at, name)| Excluded((at, name.into())));
        let next = self.index().versions_in_order.range(&(), (swept, Unbounded)).next();
        next.filter(|(since, _)| *since <= self.horizon()).cloned()
    }

    pub(super) fn has_records_behind_horizon(&self) -> bool {
        let first_ddl = self.ddls.keys().next().map(|id| id.position);
        let first_rollback = self.rollbacks.keys().next().map(|(position, _)| *position);
        let first_import = self.imports.keys().next().map(|(position, _)| *position);
        [first_ddl, first_rollback, first_import].into_iter().flatten().any(|position| position <= self.horizon())
            || self.anchor_to_sweep().is_some()
            || self.next_version_to_sweep().is_some()
    }

    /// Leaves the DDL for another round if it ended more lanes than one step may delete.
    fn sweep_ddl(&mut self, id: DdlId) {
        let (Ddl { statement, claims, .. }, commits) = (self.ddls[&id].clone(), self.ddls[&id].commits());
        for scope in claims.named_scopes() {
            match &scope {
                Scope::Table(table) if self.exists_at_horizon(table) => {
                    self.put(Object::Table(table.clone()), LastChange { position: id.position, tables: Vec::new() });
                }
                _ => self.forget(&scope, id.position),
            }
            if !self.sweep_file_lanes(&scope, id.position) {
                return;
            }
        }
        for trigger in claims.changed_triggers() {
            // Its stored claims hold the table even if it is the DROP.
            let named = Claims::of(&statement.unpack(), &[], self.header());
            match named.is_ok_and(|named| named.read_tables().next().is_some()) {
                true => {
                    let tables = claims.read_tables().cloned().collect();
                    self.put(trigger.clone(), LastChange { position: id.position, tables });
                }
                false => self.delete::<LastChange>(trigger.clone()),
            }
        }
        claims.changed_databases().for_each(|name| self.sweep_database(name));
        for tier in self.tiers.keys().cloned().collect::<Vec<_>>() {
            self.delete::<Override>((tier, id));
        }
        self.delete::<Ddl>(id);
        if let Some(start) = commits {
            self.sweep_ended_alter(start);
        }
    }

    fn exists_at_horizon(&self, table: &TableName) -> bool {
        self.version_at(table, self.horizon()).is_some_and(|(_, version)| version.exists())
    }

    /// Keeping a trace of every name that was ever dropped would make the state grow for ever.
    fn forget(&mut self, scope: &Scope, dropped_at: Position) {
        self.revise_compaction(|all| all.forgotten_through = all.forgotten_through.max(dropped_at));
        let Scope::Table(table) = scope else { return };
        self.delete::<LastChange>(Object::Table(table.clone()));
        let marks_of = |tier| {
            let from_first = self.highest_marks.beginning_at(Included(RowLane::lowest_of(tier, table)));
            from_first.take_while(move |(lane, _)| lane.is_of(tier, table))
        };
        let marks = self.tiers.keys().flat_map(marks_of).filter(|(_, mark)| mark.0 <= dropped_at);
        for lane in marks.map(|(lane, _)| lane.clone()).collect::<Vec<_>>() {
            self.delete::<HighestMark>(lane);
        }
    }

    /// Returns whether all are gone.
    fn sweep_file_lanes(&mut self, scope: &Scope, ended_at: Position) -> bool {
        let first_table = match scope {
            Scope::Table(table) => table.clone(),
            Scope::Database(database) => TableName { database: database.clone(), name: Name::default() },
            Scope::Everything => TableName::default(),
        };
        let lanes_of = |tier: &Name| {
            let (tier, table) = (tier.clone(), first_table.clone());
            let first = FileLane { tier: tier.clone(), table, version: Position::ZERO, lane: Name::default() };
            let from_first = self.applied_files.range((Arc::new(first), 0)..).map(|(key, _)| key);
            from_first
                .take_while(move |(lane, _)| lane.tier == tier && Scope::containing(&lane.table).contains(scope))
                .take_while(|(lane, _)| lane.version < ended_at || !matches!(scope, Scope::Table(_)))
        };
        let ended = self.tiers.keys().flat_map(lanes_of).filter(|(lane, _)| lane.version < ended_at);
        let ended: Vec<_> = ended.take(limits::COMPACTION_STEP_RECORDS).cloned().collect();
        let is_all = ended.len() < limits::COMPACTION_STEP_RECORDS;
        ended.into_iter().for_each(|key| self.delete::<AppliedFiles>(key));
        is_all
    }

    /// An orphan stays, since a replica that is restored from a backup owes its abort again.
    fn sweep_ended_alter(&mut self, start: Position) {
        let involved = self.tier_alters.range((start, Name::default())..).take_while(|(key, _)| key.0 == start);
        let involved: Vec<_> = involved.map(|(key, one)| (key.clone(), one.stage.clone())).collect();
        let is_settled = involved.iter().all(|(_, stage)| matches!(stage, Stage::Started { .. } | Stage::Aborted));
        if is_settled && self.alters.get(&start).is_some_and(|alter| alter.orphaned_at.is_none()) {
            involved.into_iter().for_each(|(key, _)| self.delete::<TierAlter>(key));
            self.delete::<Alter>(start);
        }
    }

    fn sweep_database(&mut self, name: &Name) {
        let versions = self.databases.range((name.clone(), Position::ZERO)..=(name.clone(), self.horizon()));
        let void = versions.rev().enumerate().filter(|(n, (_, database))| *n > 0 || database.0.is_none());
        for key in void.map(|(_, (key, _))| key.clone()).collect::<Vec<_>>() {
            self.delete::<Database>(key);
        }
    }

    fn sweep_versions_before(&mut self, name: &TableName, since: Position) {
        let versions = self.versions.range((name.clone(), Position::ZERO)..=(name.clone(), since));
        let void = versions.filter(|((_, at), version)| *at < since || !version.exists());
        for (key, version) in void.map(|(key, version)| (key.clone(), version.clone())).collect::<Vec<_>>() {
            self.delete::<Version>(key);
            if let Some(definition) = version.definition() {
                self.release_parts(definition);
            }
        }
        if !self.exists_at_horizon(name) {
            self.forget(&Scope::Table(name.clone()), since);
        }
    }
}
