//! Giving DDLs and imports their effect on the catalog, in the order of the feed.

use std::{
    collections::BTreeSet,
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
};

use ddlgate_sql as sql;

use super::{
    END,
    dependents::tables_in,
    editor::{Editor, FormerUids},
};
use crate::{
    DdlId, Name, Position, Statement, TableName,
    claims::{Claims, Object, Queue, SQL_LIMITS},
    schema::{Catalog, Fit, Relation},
    state::{Alter, Database, Ddl, Import, Imported, State, Version},
};

/// In the order that holds at one position.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Ddl { ordinal: u32 },
    Import { is_table: bool, arrival: u64, what: Imported },
    Start,
}

impl Step {
    fn import(what: &Imported, import: &Import) -> Self {
        Self::Import { is_table: !matches!(what, Imported::Database(_)), arrival: import.arrival, what: what.clone() }
    }
}

impl State {
    /// For what lies above `after` and at or below `through`, as it becomes stable.
    pub(crate) fn derive_schemas(&mut self, after: Position, through: Position) {
        for (position, step) in self.steps_between(after, through) {
            match step {
                Step::Ddl { ordinal } => {
                    let id = DdlId { position, ordinal };
                    let ddl = self.ddls[&id].clone();
                    self.put(id, Ddl { claims: self.with_unnamed_reads(&ddl.claims, id), ..ddl });
                }
                Step::Start => {
                    let alter = self.alters[&position].clone();
                    let claims = self.with_unnamed_reads(&alter.claims, DdlId::last_at(position));
                    self.put(position, Alter { claims, ..alter });
                }
                Step::Import { .. } => {}
            }
            self.take_step(position, &step, &mut FormerUids::new());
        }
    }

    /// Lets `correct` change the catalog at a stable position, and then derives all that follows again.
    pub(crate) fn correct_history<T>(&mut self, position: Position, correct: impl FnOnce(&mut Self) -> T) -> T {
        let mut former_uids = self.forget_schemas_above(position);
        let result = correct(self);
        for (position, step) in self.steps_between(position, self.stable_watermark()) {
            self.take_step(position, &step, &mut former_uids);
        }
        result
    }

    /// The same for a correction that consists of these imports. It derives again only what they can reach, so its
    /// cost does not grow with the DDLs of other tables.
    pub(super) fn correct_by_imports<T>(
        &mut self,
        position: Position,
        imports: &[(Imported, &Arc<Statement>)],
        correct: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let tables = imports.iter().try_fold(Vec::new(), |mut tables, (what, statement)| {
            match what {
                Imported::Unknown(table, _) => tables.push(table.clone()),
                Imported::Table(_) => tables.extend(tables_in(&Claims::of(statement, &[], self.header()).ok()?)),
                // An import leaves a database alone whose character set is known.
                Imported::Database(name) => {
                    self.database_at(name, position).filter(|it| !it.charset.is_empty()).map(drop)?
                }
            }
            Some(tables)
        });
        let Some(found) = tables.and_then(|tables| self.dependents_of(tables, position)) else {
            return self.correct_history(position, correct);
        };
        let above = |name: &TableName| (Excluded((name.clone(), position)), Included((name.clone(), END)));
        let versions = found.names.iter().flat_map(|name| self.versions.range(above(name)).rev());
        let mut former_uids = self.forget_versions(versions.map(|(key, _)| key.clone()).collect());
        let result = correct(self);
        let ddls = found.ddls.iter().map(|id| (id.position, Step::Ddl { ordinal: id.ordinal }));
        let imports = found.imports.iter().map(|key| (key.0, Step::import(&key.1, &self.imports[key])));
        for (position, step) in ddls.chain(imports).collect::<BTreeSet<_>>() {
            self.take_step(position, &step, &mut former_uids);
        }
        result
    }

    pub(crate) fn forget_schemas_above(&mut self, position: Position) -> FormerUids {
        for key in self.databases.keys().filter(|(_, since)| *since > position).cloned().collect::<Vec<_>>() {
            self.delete::<Database>(key);
        }
        let newest_first = self.index().versions_in_order.range(&(), ..).rev();
        let above = newest_first.take_while(|(since, _)| *since > position);
        self.forget_versions(above.map(|(since, name)| (TableName::clone(name), *since)).collect())
    }

    fn forget_versions(&mut self, keys: Vec<(TableName, Position)>) -> FormerUids {
        let above: Vec<_> =
            keys.into_iter().map(|key| (key.clone(), self.versions[&key].table().map(|table| table.uid))).collect();
        let begins_at = |uid, since| self.index().table_versions.first(&uid).is_some_and(|(first, _)| *first == since);
        let former_uids = above
            .iter()
            .filter_map(|(key, uid)| uid.filter(|uid| begins_at(*uid, key.1)).map(|uid| (key.clone(), uid)))
            .collect();
        for (key, _) in above {
            self.change_versions(&key.0, |state| state.delete::<Version>(key.clone()));
        }
        former_uids
    }

    fn steps_between(&self, after: Position, through: Position) -> Vec<(Position, Step)> {
        let ddls = self.ddls.range((Excluded(DdlId::last_at(after)), Unbounded));
        let ddls = ddls.map(|(id, _)| (id.position, Step::Ddl { ordinal: id.ordinal }));
        let starts = self.alters.range((Excluded(after), Unbounded)).map(|(start, _)| (*start, Step::Start));
        let imports =
            self.imports_above(after).map(|((position, what), import)| (*position, Step::import(what, import)));
        let is_due = |(position, _): &(Position, Step)| *position <= through;
        let mut steps: Vec<_> =
            ddls.take_while(is_due).chain(starts.take_while(is_due)).chain(imports.take_while(is_due)).collect();
        steps.sort();
        steps
    }

    fn take_step(&mut self, position: Position, step: &Step, former_uids: &mut FormerUids) {
        match step {
            Step::Ddl { ordinal } => self.apply_ddl(DdlId { position, ordinal: *ordinal }, former_uids),
            Step::Import { what, .. } => {
                let statement = self.imports[&(position, what.clone())].statement.clone();
                self.apply_import(position, what, &statement, former_uids);
            }
            Step::Start => {}
        }
    }

    /// Adds what a statement depends on and does not name: its tables' parents, and a dropped trigger's table.
    pub(crate) fn with_unnamed_reads(&self, claims: &Arc<Claims>, before: DdlId) -> Arc<Claims> {
        let mut reads: Vec<_> =
            claims.changed_tables().flat_map(|table| self.parents_of(table)).map(Object::Table).collect();
        for trigger in claims.changed_triggers().filter(|_| claims.read_tables().next().is_none()) {
            let earlier = self.index().ddl_queues.range(&Queue::Changes(trigger.clone()), ..before).next_back();
            match earlier {
                Some(id) => reads.extend(self.ddls[id].claims.read_tables().cloned()),
                None => reads.extend(self.last_changes.get(trigger).into_iter().flat_map(|last| last.tables.clone())),
            }
        }
        if reads.is_empty() { claims.clone() } else { Arc::new(claims.reading(reads)) }
    }

    fn apply_ddl(&mut self, at: DdlId, former_uids: &mut FormerUids) {
        let (statement, claims) = (self.ddls[&at].statement.unpack(), self.ddls[&at].claims.clone());
        let (session, execution) = (statement.session(self.header().dialect), statement.execution());
        let unknown =
            self.ddls[&at].gap().map_or_else(not_understood, |gap| Relation::Unknown { why: gap.cause.text.clone() });
        let mut editor = Editor { state: self, at, is_import: false, former_uids };
        let is_applied = claims.text_is_understood
            && sql::schema::apply(&statement.sql, &session, &execution, &SQL_LIMITS, &mut editor).is_ok();
        for table in claims.changed_tables() {
            if is_applied { editor.touch(table) } else { editor.alter(table, unknown.clone()) }
        }
    }

    /// Gives a DDL that has not run its effect, as far as it can have one, and says whether it fits.
    pub(crate) fn try_ddl(&mut self, at: DdlId, statement: &Statement) -> Fit {
        let (session, execution) = (statement.session(self.header().dialect), statement.execution());
        let mut editor = Editor { state: self, at, is_import: false, former_uids: &mut FormerUids::new() };
        let fit = sql::schema::check(&statement.sql, &session, &execution, &SQL_LIMITS, &mut editor);
        let claims = editor.state.ddls[&at].claims.clone();
        claims.changed_tables().for_each(|table| editor.touch(table));
        fit
    }

    pub(super) fn apply_import(
        &mut self,
        position: Position,
        what: &Imported,
        statement: &Statement,
        former_uids: &mut FormerUids,
    ) {
        let (session, execution) = (statement.session(self.header().dialect), statement.execution());
        let mut editor = Editor { state: self, at: DdlId::last_at(position), is_import: true, former_uids };
        if let Imported::Unknown(table, why) = what {
            // A table that an import has since given at an earlier position stays known.
            if editor
                .state
                .version_at(table, position)
                .is_none_or(|(since, one)| since == position || one.table().is_none())
            {
                editor.alter(table, Relation::Unknown { why: why.clone() });
            }
            return;
        }
        let result = sql::schema::import(&statement.sql, &session, &execution, &SQL_LIMITS, &mut editor);
        if let (Err(_), Imported::Table(table)) = (result, what) {
            editor.alter(table, not_understood());
        }
    }
}

fn not_understood() -> Relation {
    Relation::Unknown { why: Name::new_static("a statement that changed it was not understood") }
}
