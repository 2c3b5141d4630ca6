//! Query events: a statement, and the session in which it ran.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use ddlgate_client::Statement;
use ddlgate_sql::{Dialect, Session, TableUse};
use mysql_common::binlog::{consts::EventFlags, events::BinlogEventHeader};

use super::{
    event::{Bytes, Unreadable},
    failed,
};
use crate::charsets::Charsets;

/// The bits of MariaDB's `sql_mode`, lowest first.
const SQL_MODES: &str = "REAL_AS_FLOAT PIPES_AS_CONCAT ANSI_QUOTES IGNORE_SPACE IGNORE_BAD_TABLE_OPTIONS \
    ONLY_FULL_GROUP_BY NO_UNSIGNED_SUBTRACTION NO_DIR_IN_CREATE POSTGRESQL ORACLE MSSQL DB2 MAXDB NO_KEY_OPTIONS \
    NO_TABLE_OPTIONS NO_FIELD_OPTIONS MYSQL323 MYSQL40 ANSI NO_AUTO_VALUE_ON_ZERO NO_BACKSLASH_ESCAPES \
    STRICT_TRANS_TABLES STRICT_ALL_TABLES NO_ZERO_IN_DATE NO_ZERO_DATE ALLOW_INVALID_DATES ERROR_FOR_DIVISION_BY_ZERO \
    TRADITIONAL NO_AUTO_CREATE_USER HIGH_NOT_PRECEDENCE NO_ENGINE_SUBSTITUTION PAD_CHAR_TO_FULL_LENGTH \
    EMPTY_STRING_IS_NULL SIMULTANEOUS_ASSIGNMENT TIME_ROUND_FRACTIONAL";
/// MySQL shares the bits below this one, and has a use of its own for it.
const TIME_TRUNCATE_FRACTIONAL: usize = 32;

const NO_FOREIGN_KEY_CHECKS: u32 = 1 << 26;
/// Older servers leave it clear whatever the setting is.
const EXPLICIT_DEFAULTS_FOR_TIMESTAMP: u32 = 1 << 24;
const ROWS_FOLLOW: &str = " START TRANSACTION";

pub(crate) struct Query<'a> {
    pub text: Cow<'a, [u8]>,
    /// The id of the session, on the server where the statement ran first.
    pub thread: u32,
    /// It is set on all that opened a temporary table, and on some that did not.
    pub is_thread_specific: bool,
    has_failed: bool,
    dialect: Dialect,
    database: &'a [u8],
    seconds: u32,
    variables: Variables<'a>,
}

#[derive(Default)]
struct Variables<'a> {
    sql_mode: u64,
    flags: Option<u32>,
    /// MySQL logs it with the statements that it bears on.
    explicit_defaults: Option<bool>,
    client_collation: Option<u16>,
    connection_collation: Option<u16>,
    server_collation: Option<u16>,
    /// MySQL's `default_collation_for_utf8mb4`.
    utf8mb4_collation: Option<u16>,
    /// MariaDB's `character_set_collations`: pairs of ids, of which the first stands for its character set.
    default_collations: Option<&'a [u8]>,
    time_zone: &'a [u8],
    microseconds: u64,
}

impl<'a> Query<'a> {
    pub fn decode(
        mut body: Bytes<'a>,
        header: &BinlogEventHeader,
        dialect: Dialect,
        is_compressed: bool,
    ) -> Result<Self, Unreadable> {
        let (thread, _duration) = (body.u32()?, body.u32()?);
        let (database_length, error_code, variables_length) = (body.u8()?, body.u16()?, body.u16()?);
        let variables = Variables::decode(Bytes(body.take(variables_length.into())?))?;
        let (database, _nul) = (body.take(database_length.into())?, body.u8()?);
        let text = if is_compressed { body.inflate()?.into() } else { body.0.into() };
        let is_thread_specific = header.flags().contains(EventFlags::LOG_EVENT_THREAD_SPECIFIC_F);
        let (has_failed, seconds) = (error_code != 0, header.timestamp());
        Ok(Self { text, thread, is_thread_specific, has_failed, dialect, database, seconds, variables })
    }

    /// How a transaction without a transactional table ends.
    pub fn ends_transaction(&self) -> bool {
        matches!(&*self.text, b"COMMIT" | b"ROLLBACK")
    }

    pub fn client_collation(&self) -> Option<u16> {
        self.variables.client_collation
    }

    fn sql_mode(&self) -> String {
        let is_set = |bit: usize| self.variables.sql_mode >> bit & 1 == 1;
        let modes = SQL_MODES.split(' ').enumerate().filter(|(bit, _)| is_set(*bit));
        let names = modes.filter_map(|(bit, name)| match (self.dialect, bit) {
            (Dialect::MariaDb, _) | (_, ..TIME_TRUNCATE_FRACTIONAL) => Some(name),
            (_, bit) => (bit == TIME_TRUNCATE_FRACTIONAL).then_some("TIME_TRUNCATE_FRACTIONAL"),
        });
        names.collect::<Vec<_>>().join(",")
    }

    /// Keywords are ASCII in every client character set, so telling statements apart needs no exact decoding.
    fn skim<T>(&self, read: impl FnOnce(&str, &Session) -> T) -> T {
        let (database, sql_mode) = (String::from_utf8_lossy(self.database), self.sql_mode());
        let session = Session { dialect: self.dialect, database: &database, sql_mode: &sql_mode };
        read(&String::from_utf8_lossy(&self.text), &session)
    }

    pub fn is_ddl(&self) -> bool {
        // MySQL opens every transaction with it, so it is worth a short cut.
        *self.text != *b"BEGIN" && self.skim(ddlgate_sql::is_ddl)
    }

    /// Only names in UTF-8 come out right.
    pub fn table_use(&self) -> Option<TableUse> {
        self.skim(ddlgate_sql::table_use)
    }

    /// `None` if it is no DDL. Such a statement may hold a password, so it never leaves this process. `version` is that
    /// of the server that wrote the log.
    pub fn ddl(&self, charsets: &Charsets, version: &str) -> Result<Option<Statement>, Unreadable> {
        if !self.is_ddl() {
            return Ok(None);
        }

        // Crash recovery logs an ALTER with no time, and as latin1 whatever the client had sent.
        let is_recovered = self.seconds == 0;
        let mut sql = match str::from_utf8(&self.text) {
            Ok(text) if text.is_ascii() || is_recovered => text.to_owned(),
            _ => charsets
                .decode(self.variables.client_collation, &self.text, !self.sql_mode().contains("NO_BACKSLASH_ESCAPES"))
                .map_err(|set| Unreadable::Text(set.into()))?,
        };
        // MySQL ends the DDL of a CREATE TABLE … SELECT with words that only a replica's applier can run.
        if self.dialect == Dialect::MySql && sql.starts_with("CREATE TABLE ") && sql.ends_with(ROWS_FOLLOW) {
            sql.truncate(sql.len() - ROWS_FOLLOW.len());
        }
        let mut statement = Statement::new(sql).in_database(String::from_utf8_lossy(self.database));
        let since_epoch = Duration::from_secs(self.seconds.into()) + Duration::from_micros(self.variables.microseconds);
        statement.execute_time = (!is_recovered).then(|| SystemTime::UNIX_EPOCH + since_epoch);
        statement.time_zone = String::from_utf8_lossy(self.variables.time_zone).into();
        statement.sql_mode = self.sql_mode();
        let session = Session { dialect: self.dialect, database: &statement.database, sql_mode: &statement.sql_mode };
        if self.has_failed
            && let Some(drop) = failed::drop_in_place_of(&statement.sql, &session)
        {
            statement.sql = drop;
        }
        // The session of a recovered ALTER is the server's own, not the one that ran it.
        if !is_recovered {
            statement.variables = self.variables.by_name(charsets, self.dialect, version);
        }
        statement.variables.extend((!version.is_empty()).then(|| ("version".into(), version.into())));
        Ok(Some(statement))
    }
}

impl<'a> Variables<'a> {
    fn decode(mut bytes: Bytes<'a>) -> Result<Self, Unreadable> {
        let mut variables = Self::default();
        while let Ok(code) = bytes.u8() {
            match code {
                0 => variables.flags = Some(bytes.u32()?),
                1 => variables.sql_mode = bytes.u64()?,
                4 => {
                    variables.client_collation = Some(bytes.u16()?);
                    variables.connection_collation = Some(bytes.u16()?);
                    variables.server_collation = Some(bytes.u16()?);
                }
                5 => variables.time_zone = bytes.take_counted()?,
                13 | 128 => variables.microseconds = bytes.number(3)?,
                16 => variables.explicit_defaults = Some(bytes.u8()? != 0),
                18 => variables.utf8mb4_collation = Some(bytes.u16()?),
                131 => {
                    let pairs = usize::from(bytes.u8()?);
                    variables.default_collations = Some(bytes.take(4 * pairs)?);
                }
                // The phase of an ALTER. A commit or rollback adds the sequence number of its start.
                130 => {
                    let ends_alter = bytes.u8()? & 0x0C != 0;
                    bytes.take(if ends_alter { 8 } else { 0 })?;
                }
                // Auto-increment settings, and the size of the original event.
                3 | 10 => drop(bytes.take(4)?),
                // The catalog.
                6 => drop(bytes.take_counted()?),
                // The locale, and the database's collation.
                7 | 8 => drop(bytes.take(2)?),
                // The tables of a multi-table update, and the XID of a DDL.
                9 | 17 | 129 => drop(bytes.take(8)?),
                // The invoker's user and host.
                11 => drop((bytes.take_counted()?, bytes.take_counted()?)),
                // The databases that it touches, or in their place a number that says that they are too many.
                12 => {
                    for _ in 0..Some(bytes.u8()?).filter(|count| *count <= 16).unwrap_or(0) {
                        bytes.take(memchr::memchr(0, bytes.0).ok_or(Unreadable::Malformed)? + 1)?;
                    }
                }
                // New variables are written last, so that a reader can stop at the first that it does not know.
                _ => break,
            }
        }
        Ok(variables)
    }

    /// Whatever the log does not fix is left out.
    fn by_name(&self, charsets: &Charsets, dialect: Dialect, version: &str) -> BTreeMap<String, String> {
        let collation = |id: Option<u16>| charsets.collation(id?).map(|collation| collation.name.clone());
        let switch = |is_on| if is_on { "ON" } else { "OFF" }.to_owned();
        let flagged = self.flags.map(|flags| flags & EXPLICIT_DEFAULTS_FOR_TIMESTAMP != 0);
        let flagged =
            flagged.filter(|is_on| dialect == Dialect::MariaDb && (*is_on || logs_explicit_defaults(version)));
        let default_collation = |pair: &[u8]| {
            let mut ids = Bytes(pair);
            Some(format!("{}={}", charsets.collation(ids.u16().ok()?)?.charset, collation(ids.u16().ok())?))
        };
        let default_collations = self
            .default_collations
            .and_then(|pairs| pairs.chunks(4).map(default_collation).collect::<Option<Vec<_>>>());
        let all = [
            ("collation_server", collation(self.server_collation)),
            ("collation_connection", collation(self.connection_collation)),
            ("default_collation_for_utf8mb4", collation(self.utf8mb4_collation)),
            ("character_set_collations", default_collations.map(|pairs| pairs.join(","))),
            ("foreign_key_checks", self.flags.map(|flags| switch(flags & NO_FOREIGN_KEY_CHECKS == 0))),
            ("explicit_defaults_for_timestamp", self.explicit_defaults.or(flagged).map(switch)),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }
}

/// Every release from 10.10 on does. Of the older series only the later releases do.
fn logs_explicit_defaults(version: &str) -> bool {
    let numbers: Vec<u32> = version.split('.').map_while(|part| part.parse().ok()).collect();
    numbers[..] >= [10, 10][..]
}
