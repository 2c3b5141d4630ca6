//! Where each name was last changed, among the stable DDLs that this run has seen.

use std::collections::HashMap;

use ddlgate_change::Naming;
use ddlgate_client::{Gap, GapKind, Table, proto::Statement};
use ddlgate_sql::Namespace;

const NAMES_KEPT: usize = 50_000;

pub(super) struct Changes {
    naming: Naming,
    last: HashMap<Subject, u64>,
    /// The last DDL that may have changed any name, or whose names are forgotten.
    of_anything: u64,
    forget_at: usize,
}

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Table(Table),
    /// Imports change that too.
    SchemaOf(Table),
    AllTablesOf(String),
    TriggersOf(String),
    AnythingOf(String),
}

impl Changes {
    /// It is told of the DDLs above a position.
    pub fn new(naming: Naming, after: u64) -> Self {
        Self { naming, last: HashMap::new(), of_anything: after, forget_at: NAMES_KEPT }
    }

    pub fn note(&mut self, position: u64, statement: &Statement) {
        let Some(claims) = self.naming.claims(statement) else {
            self.of_anything = position;
            return;
        };
        let (naming, mut subjects) = (self.naming, Vec::new());
        for object in claims.changes {
            let table = naming.table(&object.database, &object.name);
            subjects.push(Subject::AnythingOf(table.database.clone()));
            match object.namespace {
                Namespace::Table => subjects.push(Subject::Table(table)),
                Namespace::Trigger => subjects.push(Subject::TriggersOf(table.database)),
                _ => {}
            }
        }
        let database = |name: &String| naming.table(name, "").database;
        subjects.extend(claims.dropped_databases.iter().map(database).map(Subject::AllTablesOf));
        let databases = claims.changed_databases.iter().chain(&claims.dropped_databases);
        subjects.extend(databases.map(database).map(Subject::AnythingOf));
        self.last.extend(subjects.into_iter().map(|subject| (subject, position)));
    }

    pub fn note_gap(&mut self, position: u64, gap: &Gap) {
        match &gap.tables {
            // A gap that stands for a DDL may be a trigger's or a view's, whose names it does not give.
            Some(tables) if gap.kind == GapKind::SchemaContradicted => {
                let subject = |table: &Table| Subject::Table(self.naming.table(&table.database, &table.name));
                self.last.extend(tables.iter().map(|table| (subject(table), position)));
            }
            _ => self.of_anything = position,
        }
    }

    pub fn note_version(&mut self, table: &Table, position: u64) {
        self.last.insert(Subject::SchemaOf(table.clone()), position);
    }

    /// If the names have grown many, the changes up to a position come to count as changes of anything.
    pub fn forget_through(&mut self, position: u64) {
        if self.last.len() >= self.forget_at {
            self.last.retain(|_, last| *last > position);
            (self.of_anything, self.forget_at) = (self.of_anything.max(position), NAMES_KEPT.max(2 * self.last.len()));
        }
    }

    /// No DDL above this position has changed the table. Names must be folded, here and below.
    pub fn last_of(&self, table: &Table) -> u64 {
        let own = self.last_of_subject(Subject::Table(table.clone()));
        own.max(self.last_of_subject(Subject::AllTablesOf(table.database.clone())))
    }

    pub fn last_schema_of(&self, table: &Table) -> u64 {
        self.last_of(table).max(self.last_of_subject(Subject::SchemaOf(table.clone())))
    }

    pub fn last_of_triggers_in(&self, database: &str) -> u64 {
        self.last_of_subject(Subject::TriggersOf(database.into()))
    }

    pub fn has_named(&self, database: &str) -> bool {
        self.last.contains_key(&Subject::AnythingOf(database.into()))
    }

    fn last_of_subject(&self, subject: Subject) -> u64 {
        self.last.get(&subject).copied().unwrap_or(0).max(self.of_anything)
    }
}
