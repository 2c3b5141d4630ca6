//! What a statement changes and reads, and the queues through which conflicts are found without a scan.

use std::collections::BTreeSet;

use ddlgate_sql as sql;
use serde::{Deserialize, Serialize};

use crate::{
    Error, Name, Statement, TableName,
    header::{Header, lower_case},
    limits,
};

pub(crate) const SQL_LIMITS: sql::Limits =
    sql::Limits { nesting: limits::NESTING_LEVELS, name_bytes: limits::NAME_BYTES };

/// Something that a DDL can change or read. Names are folded as the feed says.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Object {
    Database(Name),
    /// Views and sequences share their names with tables.
    Table(TableName),
    Program(ProgramKind, TableName),
}

/// The namespaces of stored programs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum ProgramKind {
    Trigger,
    Procedure,
    Function,
    Event,
    Package,
}

impl Object {
    /// The database that holds it.
    fn container(&self) -> Option<&Name> {
        match self {
            Self::Database(_) => None,
            Self::Table(name) | Self::Program(_, name) => Some(&name.database),
        }
    }
}

/// A list of statements in feed order. A statement stands in several, and waits for several.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Queue {
    All,
    NotUnderstood,
    Changes(Object),
    Reads(Object),
    DropsDatabase(Name),
    /// Reads something that the database holds, perhaps from another database.
    ReadsInside(Name),
}

impl Queue {
    /// The queues of the statements that are known to change a table.
    pub fn naming(table: &TableName) -> [Self; 2] {
        [Self::Changes(Object::Table(table.clone())), Self::DropsDatabase(table.database.clone())]
    }

    /// The queues of the statements that may change a table.
    pub fn changing(table: &TableName) -> [Self; 3] {
        let [changes, drops] = Self::naming(table);
        [changes, drops, Self::NotUnderstood]
    }
}

/// A set of tables whose pending rows are looked up together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Scope {
    Table(TableName),
    Database(Name),
    Everything,
}

impl Scope {
    pub fn containing(table: &TableName) -> [Self; 3] {
        [Self::Table(table.clone()), Self::Database(table.database.clone()), Self::Everything]
    }
}

/// What one statement changes and reads. It is worked out when the statement is registered and stored with it. Two
/// statements conflict if one changes what the other changes or reads.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Claims {
    changes: Vec<Object>,
    reads: Vec<Object>,
    dropped_databases: Vec<Name>,
    /// Not even its tables are known, so it conflicts with everything.
    pub not_understood: bool,
    /// Whether the parser understood it. If not, a producer may still have named its tables.
    pub text_is_understood: bool,
    /// It does not take the lock that a running ALTER holds, so it does not prove one dead.
    runs_beside_alter: bool,
    /// It may throw away rows or columns.
    pub discards_data: bool,
}

impl Claims {
    pub fn of(statement: &Statement, also_changes: &[TableName], feed: &Header) -> Result<Self, Error> {
        let session = statement.session(feed.dialect);
        let named = sql::claims(&statement.sql, &session, &SQL_LIMITS).map_err(refusal)?;

        let dropped_databases: Vec<Name> = named.dropped_databases.iter().map(|name| feed.fold(name)).collect();
        let databases = named.changed_databases.iter().map(|name| feed.fold(name)).chain(dropped_databases.clone());
        let mut claims = Self {
            changes: named
                .changes
                .iter()
                .map(|name| object(name, feed))
                .chain(databases.map(Object::Database))
                .collect(),
            reads: named.reads.iter().map(|name| object(name, feed)).collect(),
            dropped_databases,
            not_understood: named.everything,
            text_is_understood: !named.everything,
            runs_beside_alter: named.runs_beside_alter,
            discards_data: named.everything || sql::discards_data(&statement.sql, &session),
        };
        claims.add_changes(also_changes, feed);
        Ok(claims)
    }

    /// `None` stands for any table. Nothing is known of the locks that it took, so it proves no ALTER dead.
    pub fn of_gap(tables: Option<&[TableName]>, feed: &Header) -> Self {
        let mut claims = Self { not_understood: tables.is_none(), runs_beside_alter: true, ..Self::default() };
        claims.add_changes(tables.unwrap_or_default(), feed);
        claims
    }

    /// A statement whose tables the producer names is no longer one that could change anything.
    pub fn add_changes(&mut self, tables: &[TableName], feed: &Header) {
        self.not_understood &= tables.is_empty();
        let mut changes: BTreeSet<Object> = self.changes.drain(..).collect();
        changes.extend(tables.iter().map(|table| Object::Table(feed.fold_table(table))));
        let databases = changes.iter().filter_map(Object::container).cloned().map(Object::Database);
        let reads: BTreeSet<Object> = self.reads.drain(..).chain(databases).collect();
        self.reads = reads.into_iter().filter(|object| !changes.contains(object)).collect();
        self.changes = changes.into_iter().collect();
        self.reads.shrink_to_fit();
        self.changes.shrink_to_fit();
    }

    pub fn reading(&self, objects: Vec<Object>) -> Self {
        let reads: BTreeSet<Object> = self.reads.iter().cloned().chain(objects).collect();
        let reads = reads.into_iter().filter(|object| self.changes.binary_search(object).is_err()).collect();
        Self { reads, ..self.clone() }
    }

    /// The memory that its lists take.
    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.changes[..]) + size_of_val(&self.reads[..]) + size_of_val(&self.dropped_databases[..])
    }

    pub fn drops_a_database(&self) -> bool {
        !self.dropped_databases.is_empty()
    }

    pub fn changes_nothing(&self) -> bool {
        self.changes.is_empty() && !self.not_understood
    }

    /// Whether whatever waits for `other` would wait for this one too.
    pub fn covers(&self, other: &Self) -> bool {
        let is_dropped = |database: &Name| self.dropped_databases.contains(database);
        let is_changed =
            |object: &Object| self.changes.binary_search(object).is_ok() || object.container().is_some_and(is_dropped);
        self.not_understood || (other.changes.iter().all(is_changed) && other.dropped_databases.iter().all(is_dropped))
    }

    pub fn changes_the_same_as(&self, other: &Self) -> bool {
        self.changes == other.changes && self.not_understood == other.not_understood
    }

    /// The queues in which the statement stands, apart from [`Queue::All`].
    pub fn queues(&self) -> impl Iterator<Item = Queue> {
        let changes = self.changes.iter().cloned().map(Queue::Changes);
        let reads = self.reads.iter().cloned().map(Queue::Reads);
        let reads_inside = self.reads.iter().filter_map(Object::container).cloned().map(Queue::ReadsInside);
        let drops = self.dropped_databases.iter().cloned().map(Queue::DropsDatabase);
        changes.chain(reads).chain(reads_inside).chain(drops).chain(self.not_understood.then_some(Queue::NotUnderstood))
    }

    /// The queues of the statements that conflict with this one: one changes what the other changes or reads.
    pub fn conflicting_queues(&self) -> Vec<Queue> {
        if self.not_understood {
            return vec![Queue::All];
        }
        let mut queues = vec![Queue::NotUnderstood];
        for object in &self.changes {
            queues.extend([Queue::Changes(object.clone()), Queue::Reads(object.clone())]);
        }
        for object in &self.reads {
            queues.push(Queue::Changes(object.clone()));
            queues.extend(object.container().cloned().map(Queue::DropsDatabase));
        }
        queues.extend(self.dropped_databases.iter().cloned().map(Queue::ReadsInside));
        queues
    }

    /// The tables that it may change.
    pub fn changed_scopes(&self) -> Vec<Scope> {
        if self.not_understood { vec![Scope::Everything] } else { self.named_scopes().collect() }
    }

    /// The tables whose lock it held upstream. No ALTER can have been running on them.
    pub fn locked_scopes(&self) -> impl Iterator<Item = Scope> {
        self.named_scopes().filter(|_| !self.runs_beside_alter)
    }

    pub fn changed_tables(&self) -> impl Iterator<Item = &TableName> {
        self.changes.iter().filter_map(|object| match object {
            Object::Table(table) => Some(table),
            _ => None,
        })
    }

    pub fn changed_databases(&self) -> impl Iterator<Item = &Name> {
        self.changes.iter().filter_map(|object| match object {
            Object::Database(name) => Some(name),
            _ => None,
        })
    }

    pub fn changed_triggers(&self) -> impl Iterator<Item = &Object> {
        self.changes.iter().filter(|object| matches!(object, Object::Program(ProgramKind::Trigger, _)))
    }

    pub fn read_tables(&self) -> impl Iterator<Item = &Object> {
        self.reads.iter().filter(|object| matches!(object, Object::Table(_)))
    }

    pub fn named_scopes(&self) -> impl Iterator<Item = Scope> {
        let databases = self.dropped_databases.iter().cloned().map(Scope::Database);
        self.changed_tables().cloned().map(Scope::Table).chain(databases)
    }
}

fn object(named: &sql::ObjectName, feed: &Header) -> Object {
    let database = feed.fold(&named.database);
    let kind = match named.namespace {
        sql::Namespace::Table => return Object::Table(TableName { database, name: feed.fold(&named.name) }),
        sql::Namespace::Trigger => ProgramKind::Trigger,
        sql::Namespace::Procedure => ProgramKind::Procedure,
        sql::Namespace::Function => ProgramKind::Function,
        sql::Namespace::Event => ProgramKind::Event,
        sql::Namespace::Package => ProgramKind::Package,
    };
    // Routines and events ignore case on every server. For triggers, folding can only add a wait.
    Object::Program(kind, TableName { database, name: lower_case(&named.name) })
}

fn refusal(error: sql::Error) -> Error {
    let past = |limit, unit, advice| Error::LimitExceeded { field: "statement.sql".into(), limit, unit, advice };
    match error {
        sql::Error::NotDdl => Error::NotDdl,
        sql::Error::Empty => Error::invalid("statement.sql", "holds no statement; give the DDL's text"),
        sql::Error::SeveralStatements => {
            Error::invalid("statement.sql", "holds several statements; register each with an ordinal of its own")
        }
        sql::Error::NoDatabase => {
            Error::invalid("statement.database", "is required, since the SQL has an unqualified name; set it")
        }
        sql::Error::TooDeep => past(limits::NESTING_LEVELS, "levels of nesting", "simplify it"),
        sql::Error::NameTooLong => past(limits::NAME_BYTES, "bytes in a name", "check its quoting"),
    }
}
