//! What the shards of one seed run: the same migrations, each shard in an order of its own, among writes.
//! The simulation plays these scripts, and so do real servers.

use std::{collections::BTreeMap, rc::Rc};

use fastrand::Rng;

/// Few names, so that they are often used again.
const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const KINDS: [Kind; 5] = [Kind::Int("smallint"), Kind::Int("int"), Kind::Int("bigint"), Kind::Text(20), Kind::Text(40)];
const MIGRATIONS: usize = 8;
const IDS: u32 = 12;
/// Without a shard column, the ids of each shard are so far from the next one's.
pub const ID_RANGE: u32 = 1000;

/// A row without its id, by the names of its columns. `None` is NULL.
pub type Cells = BTreeMap<String, Option<String>>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Int(&'static str),
    Text(usize),
}

#[derive(Debug, Clone)]
struct Column {
    name: &'static str,
    kind: Kind,
    default: Option<String>,
    is_nullable: bool,
    /// The numbers of its indexes.
    keys: Vec<usize>,
}

/// One statement of a script. `{t}` stands for the shard's name.
pub struct Entry {
    pub sql: String,
    pub is_ddl: bool,
    /// The shard's rows afterwards, by their ids.
    pub rows: Rc<BTreeMap<u32, Cells>>,
}

#[derive(Debug, Clone)]
enum Migration {
    /// With `true`, each shard gives it another default.
    Add(Column, bool),
    Drop(&'static str),
    /// In one statement.
    Replace(Column),
    Rename(&'static str, &'static str),
    Swap(&'static str, &'static str),
    Retype(&'static str, Kind),
    SetDefault(&'static str),
    ToggleNull(&'static str),
    Index(&'static str, usize),
}

/// What a seed has besides the migrations that any group can follow by itself.
#[derive(Debug, Clone, Copy)]
pub struct Options {
    /// The shards use the same ids.
    pub ids_overlap: bool,
    /// Shards have defaults of their own, are truncated, get a column wrong before they mend it, and add a name twice.
    pub shards_differ: bool,
}

/// One script for each shard. Each begins with the table's CREATE.
pub fn draw(random: &mut Rng, shards: u32, options: Options) -> Vec<Vec<Entry>> {
    let first = Vec::from_iter(NAMES[..3].iter().map(|name| Column::draw(name, random)));
    let mut plan = Shard::new(0, first.clone(), options, random.fork());
    let migrations = Vec::from_iter((0..MIGRATIONS).flat_map(|number| plan.draw_migrations(number)));
    let script = |number| {
        let (mut shard, mut left) = (Shard::new(number, first.clone(), options, random.fork()), migrations.clone());
        shard.write();
        while !left.is_empty() {
            let is_ready = |place: &usize| left[..*place].iter().all(|earlier| !earlier.meets(&left[*place]));
            let ready = Vec::from_iter((0..left.len()).filter(is_ready));
            let next = left.remove(shard.random.choice(ready).unwrap());
            shard.migrate_in_its_own_way(&next);
            shard.write();
        }
        shard.script
    };
    (0..shards).map(script).collect()
}

impl Kind {
    /// A value that no narrower kind holds, or a small one.
    fn value(self, random: &mut Rng) -> String {
        match self {
            _ if random.bool() => random.u8(..100).to_string(),
            Self::Int("smallint") => random.i16(..).to_string(),
            Self::Int("int") => random.i32(..).to_string(),
            Self::Int(_) => random.i64(..).to_string(),
            Self::Text(length) => (0..length).map(|_| random.lowercase()).collect(),
        }
    }

    fn rank(self) -> usize {
        KINDS.iter().position(|kind| *kind == self).unwrap()
    }
}

impl Column {
    fn draw(name: &'static str, random: &mut Rng) -> Self {
        let default = random.bool().then(|| random.u8(..50).to_string());
        let (kind, is_nullable) = (random.choice(KINDS).unwrap(), default.is_none() || random.bool());
        Self { name, kind, is_nullable, default, keys: Vec::new() }
    }

    fn sql(&self) -> String {
        let kind = match self.kind {
            Kind::Int(name) => name.into(),
            Kind::Text(length) => format!("varchar({length})"),
        };
        let default = self.default.iter().map(|default| format!(" DEFAULT '{default}'"));
        format!("{} {kind} {}NULL{}", self.name, if self.is_nullable { "" } else { "NOT " }, String::from_iter(default))
    }
}

impl Migration {
    fn names(&self) -> [&'static str; 2] {
        match *self {
            Self::Rename(one, other) | Self::Swap(one, other) => [one, other],
            Self::Add(Column { name, .. }, _)
            | Self::Replace(Column { name, .. })
            | Self::Drop(name)
            | Self::Retype(name, _)
            | Self::SetDefault(name)
            | Self::ToggleNull(name)
            | Self::Index(name, _) => [name; 2],
        }
    }

    /// Whether the order of the two matters.
    fn meets(&self, other: &Self) -> bool {
        self.names().iter().any(|name| other.names().contains(name))
    }
}

fn literal(value: &Option<String>) -> String {
    value.as_ref().map_or("NULL".into(), |text| format!("'{text}'"))
}

struct Shard {
    number: u32,
    options: Options,
    random: Rng,
    columns: Vec<Column>,
    rows: BTreeMap<u32, Cells>,
    script: Vec<Entry>,
}

impl Shard {
    fn new(number: u32, columns: Vec<Column>, options: Options, random: Rng) -> Self {
        let lines = String::from_iter(columns.iter().map(|column| format!(", {}", column.sql())));
        let mut shard = Self { number, options, random, columns, rows: BTreeMap::new(), script: Vec::new() };
        shard.log(format!("CREATE TABLE {{t}} (id int PRIMARY KEY{lines}) CHARSET utf8mb4 COLLATE utf8mb4_bin"), true);
        shard
    }

    fn log(&mut self, sql: String, is_ddl: bool) {
        self.script.push(Entry { sql, is_ddl, rows: Rc::new(self.rows.clone()) });
    }

    fn column(&mut self, name: &str) -> &mut Column {
        self.columns.iter_mut().find(|column| column.name == name).unwrap()
    }

    /// One migration that fits the table, or a few that belong together. It runs them.
    fn draw_migrations(&mut self, number: usize) -> Vec<Migration> {
        let mut names = NAMES;
        self.random.shuffle(&mut names);
        let (used, free): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| self.columns.iter().any(|column| column.name == *name));
        let (one, other, free) = (used[0], used[1], free.first().copied());
        let (new, differs) = (Column::draw(one, &mut self.random), self.options.shards_differ && self.random.bool());
        let migrations = match (self.random.u8(..14), free) {
            (0..=2, Some(name)) => vec![Migration::Add(Column { name, ..new }, differs)],
            (3, _) if used.len() > 2 => vec![Migration::Drop(one)],
            (4, _) => vec![Migration::Drop(one), Migration::Add(new, differs)],
            (5, _) => vec![Migration::Replace(new)],
            (6, Some(free)) => vec![Migration::Rename(one, free)],
            (7, Some(free)) => [(one, free), (other, one), (free, other)].map(|(a, b)| Migration::Rename(a, b)).into(),
            (8, _) => vec![Migration::Swap(one, other)],
            (9, _) => vec![Migration::SetDefault(one)],
            (10, _) => vec![Migration::ToggleNull(one)],
            (11, _) => vec![Migration::Index(one, number)],
            _ => vec![Migration::Retype(one, new.kind)],
        };
        let is_added = |name| self.script.iter().any(|entry| entry.sql.contains(&format!("ADD {name} ")));
        let adds_twice =
            |it: &Migration| matches!(it, Migration::Add(new, _) | Migration::Replace(new) if is_added(new.name));
        if !self.options.shards_differ && migrations.iter().any(adds_twice) {
            return self.draw_migrations(number);
        }
        migrations.iter().for_each(|migration| self.migrate(migration));
        migrations
    }

    fn migrate_in_its_own_way(&mut self, migration: &Migration) {
        match (migration, self.random.u8(..12)) {
            _ if !self.options.shards_differ => {}
            (_, 0) => {
                self.rows.clear();
                self.log("TRUNCATE TABLE {t}".into(), true);
            }
            (Migration::Add(column, _), mistake @ 1..=3) => {
                let is_text = matches!(column.kind, Kind::Text(_));
                let (name, kind) = (column.name, if is_text { Kind::Int("int") } else { Kind::Text(20) });
                let wrong = if mistake == 3 {
                    Column { name: "typo", ..column.clone() }
                } else {
                    Column { kind, ..column.clone() }
                };
                self.migrate(&Migration::Add(wrong, false));
                self.write();
                match mistake {
                    1 => return self.migrate(&Migration::Retype(name, column.kind)),
                    2 => self.migrate(&Migration::Drop(name)),
                    _ => return self.migrate(&Migration::Rename("typo", name)),
                }
            }
            _ => {}
        }
        self.migrate(migration);
    }

    fn migrate(&mut self, migration: &Migration) {
        let clauses = match migration {
            Migration::Add(column, differs) => {
                let default = differs.then(|| (50 + self.number).to_string()).or(column.default.clone());
                self.add(Column { default, ..column.clone() })
            }
            Migration::Drop(name) => self.drop(name),
            Migration::Replace(column) => format!("{}, {}", self.drop(column.name), self.add(column.clone())),
            &Migration::Rename(old, new) => self.rename(&[(old, new)]),
            &Migration::Swap(one, other) => self.rename(&[(one, other), (other, one)]),
            &Migration::Retype(name, kind) => {
                if kind.rank() < self.column(name).kind.rank() {
                    self.set_all(name);
                }
                self.modify(name, |column| column.kind = kind)
            }
            Migration::SetDefault(name) => self.modify(name, |column| column.default = Some("99".into())),
            Migration::ToggleNull(name) => {
                self.set_all(name);
                self.modify(name, |column| column.is_nullable ^= true)
            }
            Migration::Index(name, number) => {
                self.column(name).keys.push(*number);
                format!("ADD KEY k{number} ({name})")
            }
        };
        self.log(format!("ALTER TABLE {{t}} {clauses}"), true);
    }

    fn add(&mut self, column: Column) -> String {
        self.rows.values_mut().for_each(|row| drop(row.insert(column.name.into(), column.default.clone())));
        let clause = format!("ADD {}{}", column.sql(), if column.name < "c" { " AFTER id" } else { "" });
        self.columns.push(column);
        clause
    }

    /// MariaDB would give the column's indexes to one that the same statement adds.
    fn drop(&mut self, name: &str) -> String {
        let keys = String::from_iter(self.column(name).keys.iter().map(|number| format!("DROP KEY k{number}, ")));
        self.columns.retain(|column| column.name != name);
        self.rows.values_mut().for_each(|row| drop(row.remove(name)));
        format!("{keys}DROP {name}")
    }

    fn rename(&mut self, pairs: &[(&'static str, &'static str)]) -> String {
        let new = |old: &str| pairs.iter().find(|pair| pair.0 == old).map(|pair| pair.1);
        self.columns.iter_mut().for_each(|column| column.name = new(column.name).unwrap_or(column.name));
        for row in self.rows.values_mut() {
            *row = row.iter().map(|(name, value)| (new(name).unwrap_or(name).into(), value.clone())).collect();
        }
        Vec::from_iter(pairs.iter().map(|(old, new)| format!("RENAME COLUMN {old} TO {new}"))).join(", ")
    }

    fn modify(&mut self, name: &str, change: impl FnOnce(&mut Column)) -> String {
        change(self.column(name));
        format!("MODIFY {}", self.column(name).sql())
    }

    /// Gives a column values that fit every kind.
    fn set_all(&mut self, name: &str) {
        self.rows.iter_mut().for_each(|(id, row)| drop(row.insert(name.into(), Some((id % 97).to_string()))));
        self.log(format!("UPDATE {{t}} SET {name} = id % 97"), false);
    }

    fn value(&mut self, column: &Column) -> Option<String> {
        (!column.is_nullable || self.random.u8(..6) > 0).then(|| column.kind.value(&mut self.random))
    }

    /// A few statements that change rows.
    fn write(&mut self) {
        let base = if self.options.ids_overlap { 0 } else { self.number * ID_RANGE };
        for _ in 0..self.random.usize(..6) {
            let (first, columns) = (base + self.random.u32(..IDS), self.columns.clone());
            let ids = first..=first + self.random.u32(..4);
            let within = format!("id BETWEEN {first} AND {}", ids.end());
            let sql = match (self.random.u8(..6), self.random.choice(&columns)) {
                (0, _) => {
                    self.rows.retain(|id, _| !ids.contains(id));
                    format!("DELETE FROM {{t}} WHERE {within}")
                }
                (1 | 2, Some(column)) => {
                    let value = self.value(column);
                    self.rows.range_mut(ids).for_each(|(_, row)| drop(row.insert(column.name.into(), value.clone())));
                    format!("UPDATE {{t}} SET {} = {} WHERE {within}", column.name, literal(&value))
                }
                _ => {
                    let names = String::from_iter(columns.iter().map(|column| format!(", {}", column.name)));
                    let tuples = ids.map(|id| {
                        let values = Vec::from_iter(columns.iter().map(|it| (it.name.to_owned(), self.value(it))));
                        let literals = String::from_iter(values.iter().map(|(_, it)| format!(", {}", literal(it))));
                        self.rows.insert(id, values.into_iter().collect());
                        format!("({id}{literals})")
                    });
                    format!("REPLACE INTO {{t}} (id{names}) VALUES {}", Vec::from_iter(tuples).join(", "))
                }
            };
            self.log(sql, false);
        }
    }
}
