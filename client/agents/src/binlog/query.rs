//! Query events: a statement, and the session in which it ran.

use std::{
    borrow::Cow,
    io::Read,
    time::{Duration, SystemTime},
};

use ddlgate_client::Statement;
use ddlgate_sql::{Dialect, Session};

use super::event::{Bytes, Unreadable};
use crate::charsets::Charsets;

/// The bits of MariaDB's `sql_mode`, lowest first.
const SQL_MODES: &str = "REAL_AS_FLOAT PIPES_AS_CONCAT ANSI_QUOTES IGNORE_SPACE IGNORE_BAD_TABLE_OPTIONS \
    ONLY_FULL_GROUP_BY NO_UNSIGNED_SUBTRACTION NO_DIR_IN_CREATE POSTGRESQL ORACLE MSSQL DB2 MAXDB NO_KEY_OPTIONS \
    NO_TABLE_OPTIONS NO_FIELD_OPTIONS MYSQL323 MYSQL40 ANSI NO_AUTO_VALUE_ON_ZERO NO_BACKSLASH_ESCAPES \
    STRICT_TRANS_TABLES STRICT_ALL_TABLES NO_ZERO_IN_DATE NO_ZERO_DATE ALLOW_INVALID_DATES ERROR_FOR_DIVISION_BY_ZERO \
    TRADITIONAL NO_AUTO_CREATE_USER HIGH_NOT_PRECEDENCE NO_ENGINE_SUBSTITUTION PAD_CHAR_TO_FULL_LENGTH \
    EMPTY_STRING_IS_NULL SIMULTANEOUS_ASSIGNMENT TIME_ROUND_FRACTIONAL";

pub(super) struct Query<'a> {
    text: Cow<'a, [u8]>,
    database: &'a [u8],
    seconds: u32,
    variables: Variables<'a>,
}

#[derive(Default)]
struct Variables<'a> {
    sql_mode: u64,
    client_collation: Option<u16>,
    time_zone: &'a [u8],
    microseconds: u64,
}

impl<'a> Query<'a> {
    pub fn decode(mut body: Bytes<'a>, seconds: u32, is_compressed: bool) -> Result<Self, Unreadable> {
        let _thread_and_duration = body.take(8)?;
        let (database_length, _error_code, variables_length) = (body.u8()?, body.u16()?, body.u16()?);
        let variables = Variables::decode(Bytes(body.take(variables_length.into())?))?;
        let (database, _nul) = (body.take(database_length.into())?, body.u8()?);
        let text = if is_compressed { inflate(body)?.into() } else { body.0.into() };
        Ok(Self { text, database, seconds, variables })
    }

    /// How a transaction without a transactional table ends.
    pub fn ends_transaction(&self) -> bool {
        matches!(&*self.text, b"COMMIT" | b"ROLLBACK")
    }

    /// `None` if it is no DDL. Such a statement may hold a password, so it never leaves this process.
    pub fn ddl(&self, charsets: &Charsets) -> Result<Option<Statement>, Unreadable> {
        let modes = SQL_MODES.split(' ').enumerate().filter(|(bit, _)| self.variables.sql_mode >> bit & 1 == 1);
        let sql_mode = modes.map(|(_, name)| name).collect::<Vec<_>>().join(",");
        let database = String::from_utf8_lossy(self.database);
        // Keywords are ASCII in every client character set, so a row statement needs no exact decoding.
        let session = Session { dialect: Dialect::MariaDb, database: &database, sql_mode: &sql_mode };
        if !ddlgate_sql::is_ddl(&String::from_utf8_lossy(&self.text), &session) {
            return Ok(None);
        }

        // Crash recovery logs an ALTER with no time, and as latin1 whatever the client had sent.
        let is_recovered = self.seconds == 0;
        let sql = match str::from_utf8(&self.text) {
            Ok(text) if text.is_ascii() || is_recovered => text.to_owned(),
            _ => charsets
                .decode(self.variables.client_collation, &self.text)
                .map_err(|set| Unreadable::Text(set.into()))?,
        };
        let mut statement = Statement::new(sql).in_database(database);
        let since_epoch = Duration::from_secs(self.seconds.into()) + Duration::from_micros(self.variables.microseconds);
        statement.execute_time = (!is_recovered).then(|| SystemTime::UNIX_EPOCH + since_epoch);
        statement.time_zone = String::from_utf8_lossy(self.variables.time_zone).into();
        statement.sql_mode = sql_mode;
        Ok(Some(statement))
    }
}

impl<'a> Variables<'a> {
    fn decode(mut bytes: Bytes<'a>) -> Result<Self, Unreadable> {
        let mut variables = Self::default();
        while let Ok(code) = bytes.u8() {
            match code {
                1 => variables.sql_mode = bytes.u64()?,
                4 => variables.client_collation = Some(Bytes(bytes.take(6)?).u16()?),
                5 => variables.time_zone = bytes.take_counted()?,
                128 => variables.microseconds = bytes.number(3)?,
                // Flags, auto-increment settings, and the size of the original event.
                0 | 3 | 10 => drop(bytes.take(4)?),
                // The catalog.
                6 => drop(bytes.take_counted()?),
                // The locale, and the database's collation.
                7 | 8 => drop(bytes.take(2)?),
                // The tables of a multi-table update.
                9 => drop(bytes.take(8)?),
                // The invoker's user and host.
                11 => drop((bytes.take_counted()?, bytes.take_counted()?)),
                // New variables are written last, so that a reader can stop at the first that it does not know.
                _ => break,
            }
        }
        Ok(variables)
    }
}

/// The first byte says how many more hold the inflated length, which is big-endian.
fn inflate(mut body: Bytes) -> Result<Vec<u8>, Unreadable> {
    let width = usize::from(body.u8()? & 0x07).min(4);
    let length = body.take(width)?.iter().fold(0, |length, byte| length << 8 | u64::from(*byte));
    let mut text = Vec::new();
    match flate2::read::ZlibDecoder::new(body.0).take(length + 1).read_to_end(&mut text) {
        Ok(read) if read as u64 == length => Ok(text),
        _ => Err(Unreadable::Malformed),
    }
}
