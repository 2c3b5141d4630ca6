//! Random tables, rows and DDLs. A crash leaves open whether a statement ran, so each is drawn from what the source has
//! now. The source may refuse any of them.
//!
//! A column's name says what it holds: `id`, `name`, `seat` and `parent` are keys, and `c7_123` has the type and the
//! values of the seventh of the [type cases](Cases).

use ddlgate_tests::Log;
use fastrand::Rng;
use mysql_async::{Conn, prelude::Queryable};

use crate::tail::type_cases::{Case, Cases, Printed};

/// Any value then fits any column, and a key may be 0.
pub const LENIENT: &str = "SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO'";
/// Few, so that a name comes back for another table.
const NAMES: [&str; 10] = ["d.a", "d.b", "d.c", "d.f", "d.g", "d.h", "e.a", "e.b", "e.c", "e.f"];
const IDS: u32 = 30;
/// Of the table that has the column `many`. A snapshot reads it in several ranges.
const MANY_IDS: u32 = 3_500;
const MOST_COLUMNS: usize = 12;

const KEYS: [&str; 8] = [
    "id INT PRIMARY KEY",
    "id INT AUTO_INCREMENT PRIMARY KEY, seat INT, UNIQUE KEY seat (seat)",
    "id INT, name VARCHAR(20) PRIMARY KEY, seat INT, UNIQUE KEY seat (seat), KEY id (id)",
    "id INT, name VARCHAR(20) CHARACTER SET latin1, PRIMARY KEY (name, id), KEY id (id)",
    "id BIGINT UNSIGNED, name VARBINARY(20), PRIMARY KEY (id DESC, name)",
    "id INT NOT NULL, UNIQUE KEY id (id)",
    "id INT, UNIQUE KEY id (id)",
    "id INT",
];
const PARTITIONS: [&str; 2] = [
    "PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (20), \
     PARTITION p2 VALUES LESS THAN MAXVALUE)",
    "PARTITION BY HASH (id) PARTITIONS 3",
];

pub struct Table {
    name: String,
    /// Each with whether an INSERT may leave it out. Generated columns are not among them.
    columns: Vec<(String, bool)>,
    is_partitioned: bool,
}

pub async fn tables(session: &mut Conn) -> mysql_async::Result<Vec<Table>> {
    const SQL: &str = "SELECT CONCAT(table_schema, '.', table_name), column_name, is_nullable = 'YES' \
                       FROM information_schema.columns WHERE table_schema IN ('d', 'e') AND column_name <> 'twice' \
                       ORDER BY 1, ordinal_position";
    let columns: Vec<(String, String, bool)> = session.query(SQL).await?;
    const PARTITIONED: &str = "SELECT CONCAT(table_schema, '.', table_name) FROM information_schema.tables \
                               WHERE table_schema IN ('d', 'e') AND create_options LIKE '%partitioned%'";
    let partitioned: Vec<String> = session.query(PARTITIONED).await?;
    let table = |columns: &[(String, String, bool)]| Table {
        name: columns[0].0.clone(),
        is_partitioned: partitioned.contains(&columns[0].0),
        columns: columns.iter().map(|(_, name, is_nullable)| (name.clone(), *is_nullable)).collect(),
    };
    Ok(columns.chunk_by(|one, other| one.0 == other.0).map(table).collect())
}

impl Table {
    fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|(name, _)| name == column)
    }

    fn id(&self, random: &mut Rng) -> u32 {
        random.u32(..if self.has("many") { MANY_IDS + IDS } else { IDS })
    }

    fn typed(&self) -> Vec<&str> {
        self.columns.iter().map(|(name, _)| name.as_str()).filter(|name| case_of(name).is_some()).collect()
    }
}

fn case_of(column: &str) -> Option<usize> {
    column.strip_prefix('c')?.split('_').next()?.parse().ok()
}

fn one_of<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

pub struct Workload {
    /// Those that MariaDB and MySQL share.
    cases: Vec<Case>,
    /// Otherwise it has generated columns, which a reader of lines could not work out from a part of a row.
    has_partial_images: bool,
    /// Then it has nothing that Debezium loses, and nothing that only a new snapshot can bring.
    pub is_for_debezium: bool,
}

impl Workload {
    pub fn new(random: &mut Rng, is_for_debezium: bool) -> Self {
        let mut cases = Cases { all: Vec::new(), random: random.fork(), log: Log::MySql };
        if is_for_debezium {
            cases.that_debezium_keeps();
        } else {
            cases.numbers();
            cases.times();
            cases.strings();
            cases.shapes();
        }
        // They would be rare among the others.
        (0..6).for_each(|_| cases.json());
        // MySQL's TIME ends at 838:59:59.0, so it could not hold MariaDB's last second.
        cases.all.iter_mut().for_each(|case| case.values.retain(|value| !value.contains("838:59:59.")));
        Self { cases: cases.all, has_partial_images: random.bool() && !is_for_debezium, is_for_debezium }
    }

    /// What the source has before the copy begins.
    pub fn existing(&self, random: &mut Rng) -> Vec<String> {
        let charset = one_of(random, &["", "CHARSET utf8mb4", "COLLATE utf8mb4_bin", "CHARSET latin1"]);
        let mut sql = vec!["CREATE DATABASE d CHARSET utf8mb4".into(), format!("CREATE DATABASE e {charset}")];
        sql.extend(NAMES[1..5].iter().map(|name| self.create(name, random)));

        let key = one_of(random, &KEYS);
        let name =
            if key.contains("name") { (", name", ", CONCAT(ELT(n % 3 + 1, 'a', 'B', 'é'), n)") } else { ("", "") };
        let digits = |name: &str, count: u32| {
            format!("({}) {name}", Vec::from_iter((0..count).map(|n| format!("SELECT {n} i"))).join(" UNION ALL "))
        };
        let numbers = format!("SELECT x.i * 100 + y.i n FROM {}, {}", digits("x", MANY_IDS / 100), digits("y", 100));
        sql.push(format!("CREATE TABLE d.a ({key}, many INT)"));
        sql.push(format!("INSERT INTO d.a (id, many{}) SELECT n, n{} FROM ({numbers}) numbers", name.0, name.1));

        // A child sorts before its parent.
        sql.push(format!("CREATE TABLE d.shop (id INT PRIMARY KEY, {})", self.new_column(random)));
        for (name, parent) in [("d.cart", "d.shop"), ("d.article", "d.cart"), ("e.tree", "e.tree")] {
            let column = self.new_column(random);
            let key = foreign_key(parent, random);
            sql.push(format!(
                "CREATE TABLE {name} (id INT PRIMARY KEY, parent INT, {column}, KEY parent (parent), {key})"
            ));
        }
        // A change of a shop's key goes on through this table's own key.
        let cascade = "ON DELETE CASCADE ON UPDATE CASCADE";
        for (name, parent) in [("e.sign", "d.shop"), ("e.lamp", "e.sign")] {
            sql.push(format!(
                "CREATE TABLE {name} (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES {parent} (id) {cascade})"
            ));
        }
        sql
    }

    /// Rows for the tables that [`Self::existing`] left empty, parents first.
    pub fn fill(&self, tables: &[Table], random: &mut Rng) -> Vec<String> {
        let mut tables = Vec::from_iter(tables.iter().filter(|table| !table.has("many")));
        tables.sort_by_key(|table| {
            ["d.shop", "d.cart", "e.sign"].iter().position(|name| *name == table.name).unwrap_or(3)
        });
        tables.into_iter().map(|table| self.insert("INSERT IGNORE", table, IDS, random)).collect()
    }

    fn create(&self, name: &str, random: &mut Rng) -> String {
        let key = one_of(random, &KEYS);
        let mut columns = Vec::from_iter((0..random.u8(1..7)).map(|_| self.new_column(random)));
        if !self.has_partial_images && !key.contains("AUTO_INCREMENT") && random.u8(..4) == 0 {
            columns.push(format!("twice BIGINT AS (id * 2) {}", one_of(random, &["VIRTUAL", "STORED"])));
        }
        let partitions = if key.contains("seat") || random.u8(..3) > 0 { "" } else { one_of(random, &PARTITIONS) };
        format!("CREATE TABLE {name} ({key}, {}) {partitions}", columns.join(", "))
    }

    fn new_column(&self, random: &mut Rng) -> String {
        self.column_of(random.usize(..self.cases.len()), random)
    }

    fn column_of(&self, index: usize, random: &mut Rng) -> String {
        let Case { column, printed, values } = &self.cases[index];
        let mut definition = format!("c{index}_{} {column}", random.u16(..));
        let is_small = !matches!(printed, Printed::Geometry | Printed::Json)
            && !column.contains("TEXT")
            && !column.contains("BLOB");
        if is_small && !column.contains("NULL") && random.u8(..4) == 0 {
            definition += " NOT NULL";
        }
        let value = &values[random.usize(..values.len())];
        let is_literal = value.len() < 40
            && !value.contains(['(', '~'])
            && value != "NULL"
            && !value.contains("e3")
            && !value.contains("e7");
        // A reader needs the defaults for a partial image. It knows only the first digits of a FLOAT's, and no character of
        // four bytes unless the producer has SELECT.
        let may_be_wide = value.contains("_utf8mb4") || value.chars().any(|letter| letter.len_utf8() == 4);
        let is_inexact = self.has_partial_images && (matches!(printed, Printed::Float) || may_be_wide);
        // The catalog keeps a day that may not exist as an expression, which MySQL then shows in another way.
        let may_be_no_day = column.starts_with("DATE") && ["-29", "-30", "-31"].iter().any(|day| value.contains(day));
        if is_small
            && is_literal
            && !may_be_no_day
            && !is_inexact
            && !column.starts_with("ENUM")
            && !column.starts_with("SET")
            && random.bool()
        {
            definition += &format!(" DEFAULT {value}");
        }
        // MariaDB lets a column be invisible only if an INSERT can do without it.
        let is_optional = !definition.contains("NOT NULL") || definition.contains(" DEFAULT ");
        definition + if random.u8(..12) == 0 && is_optional { " INVISIBLE" } else { "" }
    }

    fn value(&self, table: &Table, column: &str, random: &mut Rng) -> String {
        match (column, case_of(column)) {
            (_, Some(index)) => random.choice(&self.cases[index].values).unwrap().clone(),
            ("name", _) => format!("'{}{}'", one_of(random, &["a", "A", "B", "é", "e", "it''s"]), table.id(random)),
            ("seat" | "parent", _) if random.u8(..5) == 0 => "NULL".into(),
            ("id" | "many", _) => table.id(random).to_string(),
            ("serial", _) => "NULL".into(),
            ("chance" | "since", _) => "DEFAULT".into(),
            _ => random.u32(..IDS).to_string(),
        }
    }

    fn insert(&self, verb: &str, table: &Table, count: u32, random: &mut Rng) -> String {
        // A minimal image does not say that a REPLACE has set the columns which it leaves out back to their defaults.
        let is_needed = |name: &str| name == "id" || verb == "REPLACE" && self.has_partial_images;
        let given =
            table.columns.iter().filter(|(name, is_optional)| !is_optional || is_needed(name) || random.u8(..6) > 0);
        let names = Vec::from_iter(given.map(|(name, _)| name.as_str()));
        let row = |_| Vec::from_iter(names.iter().map(|name| self.value(table, name, random))).join(", ");
        let rows = Vec::from_iter((0..count).map(row));
        format!("{verb} INTO {} ({}) VALUES ({})", table.name, names.join(", "), rows.join("), ("))
    }

    /// The settings of a session for its next transaction.
    pub fn settings(&self, random: &mut Rng) -> String {
        let image = if self.has_partial_images { one_of(random, &["FULL", "MINIMAL", "NOBLOB"]) } else { "FULL" };
        let (zone, checks) = (one_of(random, &["+00:00", "-03:30"]), u8::from(random.u8(..15) > 0));
        format!("SET binlog_row_image = {image}, time_zone = '{zone}', foreign_key_checks = {checks}")
    }

    /// Some statements that change one table's rows.
    pub fn change_rows(&self, tables: &[Table], random: &mut Rng) -> Vec<String> {
        let large = tables.iter().find(|table| table.has("many")).filter(|_| random.u8(..4) == 0);
        let Some(table) = large.or(random.choice(tables)) else { return Vec::new() };
        let (name, id, other) = (&table.name, table.id(random), table.id(random));
        let some = format!("id BETWEEN {id} AND {}", id + random.u32(..3));
        vec![match random.u8(..16) {
            0 => format!("DELETE FROM {name} WHERE {some}"),
            1 => format!("DELETE FROM {name} WHERE id = {id} LIMIT 1"),
            2 | 3 => format!("UPDATE IGNORE {name} SET id = {other} WHERE id = {id}"),
            4 => self.insert("REPLACE", table, 1, random),
            5..=7 if table.has("seat") => {
                let [one, other] = [(); 2].map(|()| random.u32(..IDS));
                let moves = [(one, IDS), (other, one), (IDS, other)];
                return moves.map(|(from, to)| format!("UPDATE {name} SET seat = {to} WHERE seat = {from}")).into();
            }
            5..=10 => {
                let column = &random.choice(&table.columns).unwrap().0;
                format!("UPDATE IGNORE {name} SET {column} = {} WHERE {some}", self.value(table, column, random))
            }
            _ => self.insert("INSERT IGNORE", table, random.u32(1..4), random),
        }]
    }

    /// What kind of DDL it is, and its text.
    pub fn ddl(&self, tables: &[Table], random: &mut Rng) -> (&'static str, String) {
        let large = tables.iter().find(|table| table.has("many")).filter(|_| random.u8(..6) == 0);
        let table = large.or(random.choice(tables)).unwrap();
        let (name, other) = (&table.name, &random.choice(tables).unwrap().name);
        let unused = Vec::from_iter(NAMES.into_iter().filter(|name| tables.iter().all(|table| table.name != *name)));
        let may_lose_rows = !table.has("many") || random.u8(..4) == 0;
        let alter = |clause: &str| format!("ALTER TABLE {name} {clause}");
        match (random.u8(..28), random.choice(unused)) {
            (0 | 1, Some(new)) => ("CREATE", self.create(new, random)),
            (2, Some(new)) => ("CREATE LIKE", format!("CREATE TABLE {new} LIKE {name}")),
            (3, Some(new)) => ("CREATE SELECT", format!("CREATE TABLE {new} SELECT * FROM {name} WHERE id < {IDS}")),
            (4, Some(new)) => ("rename", format!("RENAME TABLE {name} TO {new}")),
            (5, Some(new)) => ("rename", alter(&format!("ADD {}, RENAME TO {new}", self.new_column(random)))),
            (6 | 7, _) => ("swap", format!("RENAME TABLE {name} TO d.spare, {other} TO {name}, d.spare TO {other}")),
            (8 | 9, _) if tables.len() > 6 && may_lose_rows => ("DROP", format!("DROP TABLE {name}")),
            (10 | 17, _) if may_lose_rows => ("TRUNCATE", format!("TRUNCATE {name}")),
            (11, _) => ("partitions", alter(one_of(random, &PARTITIONS))),
            (12 | 13, _) => {
                let commands =
                    ["TRUNCATE PARTITION p1", "DROP PARTITION p0", "COALESCE PARTITION 1", "REMOVE PARTITIONING"];
                let partitioned = Vec::from_iter(tables.iter().filter(|table| table.is_partitioned));
                let name = &random.choice(partitioned).unwrap_or(table).name;
                ("partitions", format!("ALTER TABLE {name} {}", one_of(random, &commands)))
            }
            (14, _) if !self.is_for_debezium => {
                let columns =
                    ["serial INT AUTO_INCREMENT, ADD KEY serial (serial)", "chance CHAR(36) NOT NULL DEFAULT (UUID())"];
                ("cannot be repeated", alter(&format!("ADD {}", one_of(random, &columns))))
            }
            (15, _) => ("added default", alter("ADD since DATETIME(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3)")),
            (16, _) => {
                let keys =
                    ["ADD KEY extra (id)", "DROP KEY extra", "DROP PRIMARY KEY", "ADD PRIMARY KEY (id)", "FORCE"];
                ("keys", alter(one_of(random, &keys)))
            }
            _ => {
                let (kind, clause) = self.change_column(table, random);
                (kind, alter(&(clause + one_of(random, &["", "", ", ALGORITHM=COPY"]))))
            }
        }
    }

    fn change_column(&self, table: &Table, random: &mut Rng) -> (&'static str, String) {
        let (place, typed) = (one_of(random, &["", "FIRST", "AFTER id"]), table.typed());
        match (random.u8(..8), random.choice(&typed).map(|column| (column, case_of(column).unwrap()))) {
            (draw, Some((column, _))) if draw == 0 || typed.len() >= MOST_COLUMNS => {
                ("dropped column", format!("DROP {column}"))
            }
            (1, Some((column, index))) => {
                ("renamed column", format!("RENAME COLUMN {column} TO c{index}_{}", random.u16(..)))
            }
            (2..=4, Some((column, index))) => {
                // Its neighbours among the cases are mostly of its own family.
                let near = (index + random.usize(..7)).saturating_sub(3).min(self.cases.len() - 1);
                let new = if random.u8(..5) == 0 { random.usize(..self.cases.len()) } else { near };
                let is_time = |index: usize| self.cases[index].column.contains("TIME");
                let may_reach_last_second = self.cases[new].column.starts_with("TIME(") && !is_time(index);
                // MySQL's TIMESTAMP begins a second after MariaDB's.
                let is_stamp = |index: usize| self.cases[index].column.starts_with("TIMESTAMP(");
                let may_not_fit = may_reach_last_second || is_stamp(new) && !is_stamp(index);
                let is_of = |parts: &[&str]| {
                    [index, new].iter().all(|at| parts.iter().any(|it| self.cases[*at].column.contains(it)))
                };
                let may_be_lost = self.is_for_debezium && !is_of(&["INT ", "DECIMAL"]) && !is_of(&["VARCHAR", "TEXT"]);
                let new = self.column_of(if may_not_fit || may_be_lost { index } else { new }, random);
                ("changed type", format!("CHANGE {column} {new} {place}"))
            }
            _ => ("added default", format!("ADD {} {place}", self.new_column(random))),
        }
    }
}

fn foreign_key(parent: &str, random: &mut Rng) -> String {
    let [on_delete, on_update] = [(); 2].map(|()| one_of(random, &["CASCADE", "CASCADE", "SET NULL"]));
    format!("FOREIGN KEY (parent) REFERENCES {parent} (id) ON DELETE {on_delete} ON UPDATE {on_update}")
}
