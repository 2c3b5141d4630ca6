//! The settings that a dump's SET statements and comments have given so far.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_client::{Dialect, Statement};
use ddlgate_sql::{
    Session,
    script::{self, Assigned, Command},
};

use super::Error;
use crate::{charsets, create_text, database::for_parser};

/// A dump saves settings under these names, and puts them back after a table or at its very end.
const SAVED_SETTINGS: [&str; 4] = ["@old_sql_mode", "@old_character_set_client", "@old_sql_notes", "@saved_cs_client"];
const POSITION_VARIABLES: [&str; 2] = ["gtid_slave_pos", "gtid_purged"];

pub(super) struct DumpSession {
    dialect: ddlgate_sql::Dialect,
    pub database: String,
    is_database_given: bool,
    /// System and user variables.
    variables: BTreeMap<String, String>,
    to_put_back: BTreeSet<String>,
    /// There was a header, and nothing since that only an ending has.
    awaits_footer: bool,
    pub positions: BTreeSet<String>,
    pub file_positions: BTreeSet<String>,
}

impl DumpSession {
    pub fn new(dialect: Dialect, database: Option<&str>) -> Self {
        Self {
            dialect: for_parser(dialect),
            database: database.unwrap_or_default().into(),
            is_database_given: database.is_some(),
            variables: BTreeMap::new(),
            to_put_back: BTreeSet::new(),
            awaits_footer: false,
            positions: BTreeSet::new(),
            file_positions: BTreeSet::new(),
        }
    }

    pub fn for_parser(&self) -> Session<'_> {
        Session { dialect: self.dialect, database: &self.database, sql_mode: self.variable("sql_mode") }
    }

    pub fn awaits_ending(&self) -> bool {
        self.awaits_footer || !self.to_put_back.is_empty()
    }

    /// Whether mysqldump's own lines stand around the statement at hand.
    pub fn is_as_a_server_printed_it(&self) -> bool {
        self.to_put_back.contains("@saved_cs_client")
    }

    /// Empty if the dump does not say.
    pub fn server_version(&self) -> &str {
        self.variable("version")
    }

    pub fn set(&mut self, assignments: Vec<(String, Assigned)>) {
        for (name, value) in assignments {
            let value = match value {
                Assigned::Literal(text) => text,
                Assigned::Variable(source) => {
                    self.awaits_footer &= !(self.to_put_back.remove(&source) && source.starts_with("@old_"));
                    self.variable(&source).into()
                }
            };
            if SAVED_SETTINGS.contains(&name.as_str()) {
                self.to_put_back.insert(name.clone());
            }
            self.note_position(&name, &value);
            self.variables.insert(name, value);
        }
    }

    pub fn assume_ansi_quotes(&mut self) {
        self.variables.entry("sql_mode".into()).or_default().push_str(",ANSI_QUOTES");
    }

    /// The header names the database and the server's version, and the position may be a statement in a comment.
    pub fn note_comment(&mut self, comment: &str) -> Result<(), Error> {
        let text = comment.trim_start_matches(['-', '#', '/', '*']).trim_end_matches(['*', '/']).trim();
        if text.starts_with("MySQL dump ") || text.starts_with("MariaDB dump ") {
            if std::mem::replace(&mut self.awaits_footer, true) {
                return Err(Error::NoEnding);
            }
        } else if text.starts_with("Connecting to ") && text.ends_with("...") {
            return Err(Error::Verbose);
        } else if text.starts_with("Dump completed") {
            self.awaits_footer = false;
        } else if let Some(version) = text.strip_prefix("Server version") {
            self.variables.insert("version".into(), version.trim_start_matches([':', ' ', '\t']).into());
        } else if let Some(name) = database_in_header(text).filter(|_| !self.is_database_given) {
            self.database = name;
        } else if let Command::Set(assignments) = script::command(text, &self.for_parser()) {
            for (name, value) in assignments {
                if let Assigned::Literal(value) = value {
                    self.note_position(&name, &value);
                }
            }
        }
        self.note_file_position(text);
        Ok(())
    }

    /// `CHANGE MASTER TO MASTER_LOG_FILE='bin.000001', MASTER_LOG_POS=4`, or the same in newer words.
    pub fn note_file_position(&mut self, text: &str) {
        let read = || {
            let (file, rest) = text.strip_prefix("CHANGE ")?.split_once("_LOG_FILE='")?.1.split_once('\'')?;
            let offset = rest.split_once("_LOG_POS=")?.1.split(|letter: char| !letter.is_ascii_digit()).next()?;
            Some(format!("{file}:{offset}"))
        };
        self.file_positions.extend(read());
    }

    /// An editor that saves a dump as UTF-8 leaves its SET NAMES alone.
    pub fn decode(&self, bytes: &[u8]) -> Option<String> {
        let declared = || charsets::decode_as(&self.variable("character_set_client").to_lowercase(), bytes);
        str::from_utf8(bytes)
            .ok()
            .map(str::to_owned)
            .or_else(declared)
            .or_else(|| script::text_with_hex_literals(bytes))
    }

    pub fn statement(&self, sql: &str) -> Statement {
        // A server escapes every line break in a literal, so these come from a transfer or an editor.
        let mut statement =
            create_text::to_import(&self.database, &sql.trim().replace("\r\n", "\n"), self.server_version());
        statement.sql_mode = self.variable("sql_mode").into();
        // Without a SET, a TIMESTAMP default is in the zone of a server that we do not know.
        statement.time_zone =
            Some(self.variable("time_zone")).filter(|zone| !zone.is_empty()).unwrap_or("SYSTEM").into();
        statement
    }

    fn note_position(&mut self, variable: &str, value: &str) {
        let position: String = value.trim_start_matches('+').split_whitespace().collect();
        if POSITION_VARIABLES.contains(&variable) && !position.is_empty() {
            self.positions.insert(position);
        }
    }

    fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }
}

/// `Host: db1    Database: shop` from mysqldump, or just its second half from others, who may quote the name.
fn database_in_header(text: &str) -> Option<String> {
    let (before, name) = text.split_once("Database:")?;
    let name = name.trim();
    let unquoted = name.strip_prefix('`').and_then(|name| name.strip_suffix('`')).map(|name| name.replace("``", "`"));
    (before.is_empty() || before.starts_with("Host:")).then(|| unquoted.unwrap_or_else(|| name.into()))
}
