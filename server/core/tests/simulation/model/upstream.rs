//! The primary, which writes a random log.

use std::{collections::BTreeMap, sync::Arc};

use ddlgate_core::{Position, Statement, TableName, Timestamp};
use fastrand::Rng;

use super::database::{DATABASES, Database, Ddl};

#[derive(Debug, Clone)]
pub struct Row {
    pub id: u64,
    pub table: TableName,
    /// Of the table that it was written to.
    pub stamp: u64,
    pub columns: Vec<String>,
    /// The position of the table's last DDL.
    pub version: Position,
}

#[derive(Debug, Clone)]
pub enum Act {
    /// With the start that it commits. `id` is the start's then.
    Ddl {
        ddl: Ddl,
        id: u64,
        commits: Option<Position>,
    },
    Start {
        table: TableName,
        stamp: u64,
    },
    Rollback {
        start: Position,
    },
    /// If no producer sees it, an operator reports it much later.
    Crash {
        is_seen: bool,
    },
}

/// Its rows come before its act.
#[derive(Debug, Clone)]
pub struct Event {
    /// Never comes again, even where a position does. It is also the second at which the event happened.
    pub id: u64,
    pub position: Position,
    pub rows: Vec<Row>,
    pub act: Option<Act>,
}

impl Event {
    pub fn statement(&self) -> Arc<Statement> {
        let sql = match &self.act {
            Some(Act::Ddl { ddl, id, .. }) => ddl.sql(*id),
            Some(Act::Start { table, .. }) => Ddl::AddColumn(table.clone()).sql(self.id),
            other => panic!("{other:?} has no statement"),
        };
        let execute_time = Some(Timestamp { seconds: self.id as i64, nanos: 0 });
        Arc::new(Statement { sql, execute_time, ..Statement::default() })
    }
}

/// The event at position P is `log[P - 1]`.
#[derive(Default)]
pub struct Upstream {
    pub log: Vec<Event>,
    pub database: Database,
    pub open_alters: BTreeMap<Position, TableName>,
    /// The coordinator may have heard of a crash that is not in the log.
    pub was_wrongly_reported: bool,
    last_id: u64,
}

impl Upstream {
    pub fn head(&self) -> Position {
        Position(self.log.len() as u64)
    }

    pub fn at(&self, position: Position) -> Option<&Event> {
        self.log.get(usize::try_from(position.0).ok()?.checked_sub(1)?)
    }

    /// Both ends count, and may lie past the head.
    pub fn between(&self, first: Position, last: Position) -> impl Iterator<Item = &Event> {
        self.log.iter().take(last.0 as usize).skip(first.0.saturating_sub(1) as usize)
    }

    pub fn is_dead(&self, start: Position) -> bool {
        let commits_it = |event: &Event| matches!(event.act, Some(Act::Ddl { commits, .. }) if commits == Some(start));
        !self.open_alters.contains_key(&start) && !self.log.iter().any(commits_it)
    }

    /// Moves the clock on.
    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn now(&mut self) -> Timestamp {
        Timestamp { seconds: self.new_id() as i64, nanos: 0 }
    }

    pub fn write(&mut self, rng: &mut Rng, crash_rate: f64) {
        let table = |rng: &mut Rng| TableName {
            database: DATABASES[rng.usize(..2)].into(),
            name: ["t", "u", "v"][rng.usize(..3)].into(),
        };
        let rows = (0..rng.usize(..3)).filter_map(|_| self.row_in(table(rng))).collect();
        let (id, open) = (self.new_id(), rng.choice(&self.open_alters).map(|(start, _)| *start));
        let act = match (rng.u8(..10), open) {
            _ if rng.f64() < crash_rate => Some(Act::Crash { is_seen: rng.u8(..3) > 0 }),
            (0, Some(start)) => Some(self.commit_of(start)),
            (1, Some(start)) if rng.bool() => Some(Act::Rollback { start }),
            (2, _) => Some(table(rng))
                .filter(|table| !self.open_alters.values().any(|open| open == table))
                .and_then(|table| Some(Act::Start { stamp: self.database.stamp_of(&table)?, table })),
            (3..8, _) => (0..8).map(|_| random_ddl(rng, table)).find(|ddl| self.can_run(ddl)).map(|ddl| Act::Ddl {
                ddl,
                id,
                commits: None,
            }),
            _ => None,
        };
        self.append(Event { id, position: Position(self.head().0 + 1), rows, act });
    }

    fn row_in(&mut self, name: TableName) -> Option<Row> {
        let table = self.database.tables.get(&name)?.clone();
        let changes_it = |event: &&Event| matches!(&event.act, Some(Act::Ddl { ddl, .. }) if ddl.locks(&name));
        let version = self.log.iter().rfind(changes_it)?.position;
        Some(Row { id: self.new_id(), table: name, stamp: table.stamp, columns: table.columns, version })
    }

    fn commit_of(&self, start: Position) -> Act {
        let (ddl, id) = (Ddl::AddColumn(self.open_alters[&start].clone()), self.at(start).unwrap().id);
        Act::Ddl { ddl, id, commits: Some(start) }
    }

    /// A statement that is not understood proves no ALTER dead, so it never follows a crash that nobody saw.
    fn can_run(&self, ddl: &Ddl) -> bool {
        let is_unseen_crash = |event: &Event| matches!(event.act, Some(Act::Crash { is_seen: false }));
        let is_locked = self.open_alters.values().any(|table| ddl.locks(table));
        let would_hang = matches!(ddl, Ddl::Opaque(_)) && self.log.iter().any(is_unseen_crash);
        !is_locked && !would_hang && self.database.clone().run(ddl, 0).is_some()
    }

    pub fn act(&mut self, act: Act) {
        let id = self.new_id();
        self.append(Event { id, position: Position(self.head().0 + 1), rows: Vec::new(), act: Some(act) });
    }

    pub fn commit_all(&mut self) {
        while let Some((&start, _)) = self.open_alters.first_key_value() {
            self.act(self.commit_of(start));
        }
    }

    fn append(&mut self, event: Event) {
        for row in &event.rows {
            self.database.tables.get_mut(&row.table).unwrap().rows.insert(row.id);
        }
        match &event.act {
            Some(Act::Ddl { ddl, id, commits }) => {
                self.database.run(ddl, *id).unwrap();
                self.open_alters.retain(|start, _| Some(*start) != *commits);
            }
            Some(Act::Start { table, .. }) => drop(self.open_alters.insert(event.position, table.clone())),
            Some(Act::Rollback { start }) => drop(self.open_alters.remove(start)),
            Some(Act::Crash { .. }) => self.open_alters.clear(),
            None => {}
        }
        self.log.push(event);
    }

    /// As it was after a position.
    pub fn as_of(&self, position: Position) -> Self {
        let mut past = Self { last_id: self.last_id, ..Self::default() };
        self.between(Position(1), position).for_each(|event| past.append(event.clone()));
        past
    }
}

fn random_ddl(rng: &mut Rng, table: impl Fn(&mut Rng) -> TableName) -> Ddl {
    let (one, other, database) = (table(rng), table(rng), DATABASES[rng.usize(..2)]);
    match rng.u8(..60) {
        0..8 => Ddl::CreateDatabase(database),
        8 => Ddl::DropDatabase(database),
        9..21 => Ddl::Create(one),
        21..27 => Ddl::CreateLike(one, other),
        27..31 => Ddl::Drop(one),
        31..38 => Ddl::Truncate(one),
        38..45 => Ddl::AddColumn(one),
        45..53 => Ddl::Rename(one, other),
        53..59 => Ddl::Swap(one, other),
        _ => Ddl::Opaque(one),
    }
}
