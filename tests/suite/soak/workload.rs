//! Random DDLs and rows. A crash leaves open whether a statement ran, so each is drawn from what the primary has now.

use ddlgate_tests::MariaDb;
use fastrand::Rng;
use mysql_async::{Conn, Error, OptsBuilder, prelude::Queryable};
use tokio::sync::Mutex;

use super::{Run, pause};

/// Few, so that a name comes back for another table.
const NAMES: [&str; 8] = ["d.t", "d.u", "d.v", "d.w", "e.t", "e.u", "e.v", "e.w"];
/// Without a strict mode, any value fits any column, and so every change of type succeeds.
pub const LENIENT: &str = "SET sql_mode = ''; ";
const FEWEST_TABLES: usize = 3;
const MOST_COLUMNS: usize = 7;
const IDS: u32 = 60;
/// A table or column that a DDL has just taken away, a deadlock with one, and a table that is newer than the transaction.
const ERRORS_OF_A_RACE: [u16; 4] = [1146, 1054, 1213, 1412];

/// A column's name begins with its kind. The types of a kind are logged alike, so only the schema tells them apart.
const KINDS: [(&str, [&str; 2]); 6] = [
    ("v", ["INT", "INT UNSIGNED DEFAULT 7"]),
    ("text", ["VARCHAR(20) CHARACTER SET utf8mb4", "VARCHAR(80) CHARACTER SET latin1 DEFAULT 'none'"]),
    ("label", ["ENUM('a', 'b', 'c')", "ENUM('c', 'a', 'b') DEFAULT 'b'"]),
    ("amount", ["DECIMAL(12, 3)", "DECIMAL(9, 1) NOT NULL DEFAULT 1.5"]),
    ("moment", ["DATETIME(3)", "DATETIME DEFAULT '2020-02-29 12:00:00'"]),
    ("bytes", ["VARBINARY(8)", "BLOB"]),
];

pub fn kind_of(column: &str) -> &str {
    column.trim_end_matches(|letter: char| letter.is_ascii_digit())
}

fn value_for(column: &str, random: &mut Rng) -> String {
    match kind_of(column) {
        _ if random.u8(..10) == 0 => "NULL".into(),
        "v" => random.i64(-2_000_000_000..4_000_000_000).to_string(),
        "text" => format!("'{}{}'", random.choice(["café", "it''s", "表", "🙂", ""]).unwrap(), random.u16(..)),
        "label" => format!("'{}'", random.char('a'..='c')),
        "amount" => format!("{}.{:03}", random.i32(-99_999..99_999), random.u32(..1_000)),
        "moment" => format!("'2024-05-{:02} 10:20:30.{:03}'", random.u8(1..=31), random.u32(..1_000)),
        _ => format!("x'{:08x}'", random.u32(..)),
    }
}

fn place(random: &mut Rng) -> &'static str {
    random.choice(["", "FIRST", "AFTER id"]).unwrap()
}

pub struct Table {
    pub name: String,
    /// But for `id`, which every table has as its key.
    columns: Vec<String>,
}

pub async fn tables(session: &mut Conn) -> Result<Vec<Table>, Error> {
    const SQL: &str = "SELECT CONCAT(table_schema, '.', table_name), GROUP_CONCAT(column_name ORDER BY column_name) \
                       FROM information_schema.columns WHERE table_schema IN ('d', 'e') GROUP BY 1 ORDER BY 1";
    let table = |(name, columns): (String, String)| Table {
        name,
        columns: columns.split(',').filter(|column| *column != "id").map(Into::into).collect(),
    };
    session.query_map(SQL, table).await
}

impl Table {
    /// An ALTER that MariaDB logs in two phases. It can run with any algorithm that rebuilds the table.
    pub fn reshape(&self, random: &mut Rng) -> String {
        let (kind, types) = random.choice(KINDS).unwrap();
        let change = match random.choice(&self.columns) {
            Some(column) if self.columns.len() >= MOST_COLUMNS || random.u8(..3) == 0 => format!("DROP {column}"),
            _ => format!("ADD {kind}{} {} {}", random.u32(..), random.choice(types).unwrap(), place(random)),
        };
        format!("ALTER TABLE {} {change}", self.name)
    }

    fn alter(&self, random: &mut Rng) -> String {
        let (name, Some(column)) = (&self.name, random.choice(&self.columns)) else { return self.reshape(random) };
        let (kind, types) = KINDS.into_iter().find(|(kind, _)| *kind == kind_of(column)).unwrap();
        let twin = self.columns.iter().find(|other| *other != column && kind_of(other) == kind);
        match (random.u8(..7), twin) {
            (0, _) => format!("ALTER TABLE {name} MODIFY {column} {} {}", types[random.usize(..2)], place(random)),
            (1, Some(twin)) => {
                format!("ALTER TABLE {name} RENAME COLUMN {column} TO {twin}, RENAME COLUMN {twin} TO {column}")
            }
            (1, None) => format!("ALTER TABLE {name} RENAME COLUMN {column} TO {kind}{}", random.u32(..)),
            (2, _) => format!("CREATE INDEX IF NOT EXISTS extra ON {name} (id DESC)"),
            (3, _) => format!("DROP INDEX IF EXISTS extra ON {name}"),
            _ => self.reshape(random) + random.choice(["", ", ALGORITHM=COPY"]).unwrap(),
        }
    }

    pub fn change_rows(&self, random: &mut Rng) -> String {
        let (name, id) = (&self.name, random.u32(1..IDS));
        let some = format!("id BETWEEN {id} AND {}", id + random.u32(..4));
        let mut set: Vec<_> = self.columns.iter().map(|one| format!("{one} = {}", value_for(one, random))).collect();
        match random.u8(..8) {
            0 => format!("DELETE FROM {name} WHERE {some}"),
            1 => format!("UPDATE IGNORE {name} SET id = {} WHERE id = {id}", random.u32(1..IDS)),
            2 | 3 if !set.is_empty() => format!("UPDATE {name} SET {} WHERE {some}", random.choice(set).unwrap()),
            _ => {
                set.push(format!("id = {id}"));
                // Without a strict mode, only a single row's NULL for a NOT NULL column is an error.
                format!("INSERT IGNORE INTO {name} SET {}", set.join(", "))
            }
        }
    }
}

/// A DDL that succeeds. With `atomic`, one that a crash leaves either done and logged, or neither.
pub fn ddl(tables: &[Table], atomic: bool, random: &mut Rng) -> String {
    let table = random.choice(tables).unwrap();
    let (name, other) = (&table.name, &random.choice(tables).unwrap().name);
    let unused: Vec<_> = NAMES.into_iter().filter(|name| tables.iter().all(|table| table.name != *name)).collect();
    match (random.u8(..16), random.choice(unused)) {
        (0, Some(new)) => format!("CREATE TABLE {new} (id INT PRIMARY KEY, v INT)"),
        (1, Some(new)) => format!("CREATE TABLE {new} LIKE {name}"),
        (2, Some(new)) if !atomic => format!("CREATE TABLE {new} (PRIMARY KEY (id)) SELECT * FROM {name}"),
        (3, Some(new)) => format!("RENAME TABLE {name} TO {new}"),
        (4, Some(new)) if !atomic => format!("{}, RENAME TO {new}", table.reshape(random)),
        (5, _) if name != other => format!("RENAME TABLE {name} TO d.spare, {other} TO {name}, d.spare TO {other}"),
        (6 | 7, _) if tables.len() > FEWEST_TABLES => format!("DROP TABLE {name}"),
        (8, _) if !atomic => format!("TRUNCATE {name}"),
        _ => table.alter(random),
    }
}

/// The session that writes rows all the time.
pub struct Rows {
    port: u16,
    /// A table that it leaves alone. It holds the lock during each transaction.
    spared: Mutex<Option<String>>,
}

impl Rows {
    pub fn new(primary: &MariaDb) -> Self {
        Self { port: primary.port, spared: Mutex::default() }
    }

    pub async fn spare(&self, table: Option<&str>) {
        *self.spared.lock().await = table.map(Into::into);
    }

    pub async fn write(&self, run: &Run, mut random: Rng) {
        while !run.is_over.get() {
            match self.write_until_error(run, &mut random).await {
                Err(Error::Server(error)) => assert!(ERRORS_OF_A_RACE.contains(&error.code), "{error}"),
                // The primary is down.
                _ => pause(&mut random, 100).await,
            }
        }
    }

    async fn write_until_error(&self, run: &Run, random: &mut Rng) -> Result<(), Error> {
        let address = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(self.port).prefer_socket(false);
        let mut session = Conn::new(address.user(Some("root"))).await?;
        while !run.is_over.get() {
            pause(random, 100).await;
            let spared = self.spared.lock().await;
            let mut tables = tables(&mut session).await?;
            tables.retain(|table| spared.as_ref() != Some(&table.name));
            let changes: String =
                (0..random.u8(1..=4)).filter_map(|_| Some(random.choice(&tables)?.change_rows(random) + ";")).collect();
            let end = if random.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
            if let Err(error) = session.query_drop(format!("{LENIENT}BEGIN; {changes} {end}")).await {
                // Its locks must be gone before a table is spared.
                let _ = session.query_drop("ROLLBACK").await;
                return Err(error);
            }
        }
        Ok(())
    }
}
