//! A live server's databases and tables: their names, and their CREATE statements.

pub mod labels;

use std::time::Duration;

use ddlgate_change::{Dialect, Table};
use mysql_async::Row;

use crate::{Database, Error, Refusal, Result, Session, code::LOCK_WAIT_TIMEOUT, literal, quoted, unexpected_answer};

/// A listing of 100,000 tables on a cold disk takes minutes, and the server sends nothing until it has all.
pub const LISTING_TIME: Duration = Duration::from_secs(1800);
/// Their tables are made up as they are read, and are never in a log.
const VIRTUAL_DATABASES: [&str; 2] = ["information_schema", "performance_schema"];
/// The privilege that shows every definition and no row.
pub const GRANT: &str = "GRANT REFERENCES ON *.*";

const DATABASE_DENIED: u16 = 1044;
const NO_SUCH_DATABASE: u16 = 1049;
const TABLE_DENIED: u16 = 1142;
const COLUMN_DENIED: u16 = 1143;
const NO_SUCH_TABLE: u16 = 1146;
const NO_SUCH_VARIABLE: u16 = 1193;
const DEADLOCK: u16 = 1213;

/// What the server says about one name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Shown {
    /// Its CREATE statement. A binary default is in it as raw bytes.
    Definition(Vec<u8>),
    /// It is a view.
    View,
    /// There is nothing of that name.
    Absent,
    /// A DDL holds it.
    Locked,
    /// The user may not see it.
    Denied,
    /// With the server's message.
    Broken(String),
}

/// A session that reads definitions.
pub struct Dictionary {
    /// The connection, on which times are printed in UTC and a lock is awaited for one second.
    pub session: Session,
    /// Whether the server is MySQL or MariaDB.
    pub dialect: Dialect,
    /// The server's version, as `SELECT VERSION()` prints it.
    pub version: String,
    /// Whether the server ignores the case of table names.
    pub ignores_name_case: bool,
}

impl Dictionary {
    /// Connects, and sets the session up for reading definitions.
    pub async fn open(database: &Database) -> Result<Self> {
        let (mut session, dialect, version) = database.connect_to_any().await?;
        // A TIMESTAMP default is printed in the session's zone.
        session.run("SET time_zone = '+00:00', lock_wait_timeout = 1, sql_quote_show_create = 1").await?;
        // MySQL can be told to hide the primary keys that it generates, although they are in every row of its log.
        match session.run("SET show_gipk_in_create_table_and_information_schema = ON").await {
            Ok(()) | Err(Error::Refused(Refusal { code: NO_SUCH_VARIABLE, .. })) => {}
            Err(other) => return Err(other),
        }
        let ignores_name_case = session.ignores_name_case().await?;
        Ok(Self { session, dialect, version, ignores_name_case })
    }

    /// Those that the user may see.
    pub async fn databases(&mut self) -> Result<Vec<String>> {
        let mut names: Vec<String> =
            self.session.rows_within(LISTING_TIME, "SELECT schema_name FROM information_schema.schemata").await?;
        names.retain(|name| !VIRTUAL_DATABASES.contains(&name.as_str()) && !is_stray_file(name));
        Ok(names)
    }

    /// The tables, sequences and views that the user may see. It takes no lock, so it may show a DDL half done.
    pub async fn names_in(&mut self, database: &str) -> Result<Vec<String>> {
        let sql =
            format!("SELECT table_name FROM information_schema.tables WHERE table_schema = {}", literal(database));
        let mut names: Vec<String> = self.session.rows_within(LISTING_TIME, &sql).await?;
        names.retain(|name| !is_stray_file(name));
        Ok(names)
    }

    /// A DDL holds its tables until it is in the binary log, and this waits for that. So the log has whatever it shows.
    pub async fn show_table(&mut self, table: &Table) -> Result<Shown> {
        // MySQL 5.7.20 crashes when it is asked for a view by a user who may not see its text.
        if self.version.starts_with("5.7.") && self.is_view(table).await? {
            return Ok(Shown::View);
        }
        let shown =
            self.show(&format!("SHOW CREATE TABLE {}.{}", quoted(&table.database), quoted(&table.name))).await?;
        if !matches!(shown, Shown::Denied | Shown::Broken(_)) {
            return Ok(shown);
        }
        // A view's text takes more privileges, and is of no use here.
        Ok(if self.is_view(table).await? { Shown::View } else { shown })
    }

    async fn is_view(&mut self, table: &Table) -> Result<bool> {
        let (database, name) = (literal(&table.database), literal(&table.name));
        let kind = format!(
            "SELECT table_type FROM information_schema.tables WHERE table_schema = {database} AND table_name = {name}"
        );
        Ok(self.session.rows::<String>(&kind).await? == ["VIEW"])
    }

    /// What the server says about a database.
    pub async fn show_database(&mut self, name: &str) -> Result<Shown> {
        self.show(&format!("SHOW CREATE DATABASE {}", quoted(name))).await
    }

    /// Whether no table of one database, or of any, can be hidden from the user. The server tells only such a user that
    /// a table does not exist, whichever grant or role gives the right.
    pub async fn sees_all_of(&mut self, database: Option<&str>) -> Result<bool> {
        const UNUSED: &str = "ddlgate privilege probe";
        Ok(self.show_table(&Table::new(database.unwrap_or(UNUSED), UNUSED)).await? != Shown::Denied)
    }

    /// Some privileges show a table and none of its columns.
    pub async fn hides_columns_of(&mut self, table: &Table) -> Result<bool> {
        let sql = format!("SHOW COLUMNS FROM {}.{}", quoted(&table.database), quoted(&table.name));
        match self.session.rows::<Row>(&sql).await {
            Err(Error::Refused(Refusal { code, .. })) => Ok(matches!(code, TABLE_DENIED | COLUMN_DENIED)),
            columns => Ok(columns?.is_empty()),
        }
    }

    async fn show(&mut self, sql: &str) -> Result<Shown> {
        Ok(match self.session.one::<Row>(sql).await {
            Ok(row) if row.len() > 2 => Shown::View,
            Ok(mut row) => Shown::Definition(row.take_opt(1).and_then(|text| text.ok()).ok_or(unexpected_answer(sql))?),
            Err(Error::Refused(Refusal { code, message, .. })) => match code {
                NO_SUCH_DATABASE | NO_SUCH_TABLE => Shown::Absent,
                DATABASE_DENIED | TABLE_DENIED | COLUMN_DENIED => Shown::Denied,
                LOCK_WAIT_TIMEOUT | DEADLOCK => Shown::Locked,
                _ => Shown::Broken(message),
            },
            Err(other) => return Err(other),
        })
    }
}

/// How the server lists a file that it did not name, such as `lost+found`.
fn is_stray_file(name: &str) -> bool {
    name.starts_with("#mysql50#")
}
