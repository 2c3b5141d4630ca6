//! A sink of your own: it keeps the history of a MySQL or MariaDB source in a SQLite file, each change exactly once.
//!
//! ```sh
//! ddlgate agent binlog --feed shop --source mysql://producer@db &
//! cargo run -p ddlgate-agents --example sqlite -- 127.0.0.1:7450 shop history mysql://producer@db history.db
//! sqlite3 history.db "SELECT change, column_name, old, new FROM cells"
//! ```
//!
//! The pipeline does the reading, the waiting and the decoding. The sink only writes, and stores its progress in the
//! same SQLite transaction as the changes before it.

use std::{env, error::Error};

use ddlgate_agents::{Database, pipeline};
use ddlgate_change::{Cascade, Image, Origin, Progress, RowChange, SchemaChange, Sink, Value};
use ddlgate_client::Client;
use rusqlite::{Connection, Result, params, types::Value as Cell};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS changes (id INTEGER PRIMARY KEY, kind TEXT, database_name TEXT, table_name TEXT, sql TEXT);
    CREATE TABLE IF NOT EXISTS cells (change INTEGER REFERENCES changes, column_name TEXT, old, new);
    CREATE TABLE IF NOT EXISTS progress (incarnation TEXT, position INTEGER, ddls INTEGER);
    INSERT INTO progress SELECT '', 0, 0 WHERE NOT EXISTS (SELECT * FROM progress);";

/// Many of the source's transactions share one of SQLite's, and a savepoint marks the end of the last whole one.
struct History(Connection);

impl History {
    fn open(path: &str) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(&format!("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {TABLES} COMMIT"))?;
        Ok(Self(connection))
    }

    fn execute(&self, sql: &str, values: impl rusqlite::Params) -> Result<()> {
        if self.0.is_autocommit() {
            self.0.execute_batch("BEGIN; SAVEPOINT whole")?;
        }
        self.0.prepare_cached(sql)?.execute(values).map(drop)
    }
}

impl Sink for History {
    type Error = rusqlite::Error;

    async fn progress(&mut self) -> Result<Option<Progress>> {
        self.0.query_row("SELECT incarnation, position, ddls FROM progress", [], |row| {
            Ok(Some(Progress {
                incarnation: row.get(0)?,
                position: row.get(1)?,
                ddls: row.get(2)?,
                ..Progress::default()
            }))
        })
    }

    async fn write(&mut self, origin: &Origin<'_>, RowChange { before, after }: RowChange<'_>) -> Result<()> {
        let kind = match (&before, &after) {
            (None, _) => "insert",
            (_, None) => "delete",
            _ => "update",
        };
        let insert = "INSERT INTO changes (kind, database_name, table_name) VALUES (?, ?, ?)";
        self.execute(insert, params![kind, origin.table.database, origin.table.name])?;
        let change = self.0.last_insert_rowid();
        for (index, name) in origin.columns.iter().enumerate() {
            let of = |image: &Option<Image>| image.as_ref().and_then(|image| image[index].as_ref().map(cell));
            let (old, new) = (of(&before), of(&after));
            if old.is_some() || new.is_some() {
                self.execute("INSERT INTO cells VALUES (?, ?, ?, ?)", params![change, &**name, old, new])?;
            }
        }
        Ok(())
    }

    async fn cascade(&mut self, Origin { table, .. }: &Origin<'_>, _: &Cascade<'_>) -> Result<()> {
        let insert = "INSERT INTO changes (kind, database_name, table_name) VALUES ('cascade', ?, ?)";
        self.execute(insert, [&table.database, &table.name])
    }

    async fn apply_ddl(&mut self, SchemaChange { statement, .. }: &SchemaChange) -> Result<()> {
        let sql = ddlgate_sql::mask_passwords(&statement.sql);
        self.execute(
            "INSERT INTO changes (kind, database_name, sql) VALUES ('ddl', ?, ?)",
            [&*statement.database, &sql],
        )
    }

    async fn commit(&mut self, Progress { incarnation, position, ddls, .. }: &Progress) -> Result<()> {
        self.execute(
            "UPDATE progress SET incarnation = ?, position = ?, ddls = ?",
            params![incarnation, position, ddls],
        )?;
        self.0.execute_batch("RELEASE whole; SAVEPOINT whole")
    }

    async fn roll_back(&mut self) -> Result<()> {
        self.execute("ROLLBACK TO whole", [])
    }

    async fn flush(&mut self) -> Result<()> {
        if self.0.is_autocommit() { Ok(()) } else { self.0.execute_batch("COMMIT") }
    }

    /// SQLite has synced its log at the commit.
    async fn sync(&mut self) -> Result<()> {
        Ok(())
    }
}

/// What SQLite has no type for is kept as text, so that no digit is lost.
fn cell(value: &Value) -> Cell {
    fn list(items: &[impl ToString]) -> String {
        items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }
    match value {
        Value::Null => Cell::Null,
        Value::Signed(number) => Cell::Integer(*number),
        Value::Unsigned(number) => i64::try_from(*number).map_or_else(|_| number.to_string().into(), Cell::Integer),
        Value::Float(number) => Cell::Real((*number).into()),
        Value::Double(number) => Cell::Real(*number),
        Value::Binary(bytes) => Cell::Blob(bytes.to_vec()),
        Value::Decimal(digits) => Cell::Text(digits.to_string()),
        Value::Text(text) | Value::Json(text) => Cell::Text(text.to_string()),
        Value::Document(document) => Cell::Text(document.to_string()),
        Value::Set(members) => Cell::Text(list(members)),
        Value::Edits(edits) => Cell::Text(format!("[{}]", list(edits))),
        Value::Vector(numbers) => Cell::Text(format!("[{}]", list(numbers))),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::result::Result<(), Box<dyn Error>> {
    let Ok([endpoint, feed, tier, source, path]) = <[String; 5]>::try_from(Vec::from_iter(env::args().skip(1))) else {
        return Err("usage: sqlite ENDPOINT FEED TIER SOURCE FILE".into());
    };
    let binlog = pipeline::Binlog::new(Database::new(&source, env::var("DDLGATE_PASSWORD").ok())?);
    let options = pipeline::Options::new(feed, tier);
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    Ok(pipeline::run(Client::new([endpoint])?, &options, &binlog, &mut History::open(&path)?, interrupted).await?)
}
