//! The settings that a dump's SET statements and comments have given so far.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_change::for_parser;
use ddlgate_client::{Dialect, Statement};
use ddlgate_mysql::{charsets, create_text};
use ddlgate_sql::{
    Session,
    script::{self, Assigned, Command},
};

use super::{
    Error,
    comments::{Comments, Note},
};

/// A dump saves settings under these names, and puts them back after a table or at its very end.
const SAVED_SETTINGS: [&str; 4] = ["@old_sql_mode", "@old_character_set_client", "@old_sql_notes", "@saved_cs_client"];
/// What a script may set that bears on a schema, beyond the mode and the time zone.
const DDL_VARIABLES: [&str; 3] = ["foreign_key_checks", "explicit_defaults_for_timestamp", "default_storage_engine"];
const POSITION_VARIABLES: [&str; 2] = ["gtid_slave_pos", "gtid_purged"];

pub(super) struct DumpSession {
    pub feed_dialect: Dialect,
    database: String,
    is_database_given: bool,
    has_seen_use: bool,
    comments: Comments,
    /// The database and the name that a comment has given for the next table.
    announced: Option<(String, String)>,
    /// System and user variables.
    variables: BTreeMap<String, String>,
    default_sql_mode: String,
    to_put_back: BTreeSet<String>,
    /// There was a header, and nothing since that only an ending has.
    awaits_footer: bool,
    pub positions: BTreeSet<String>,
    pub file_positions: BTreeSet<String>,
}

impl DumpSession {
    pub fn new(dialect: Dialect, database: Option<&str>) -> Self {
        Self {
            feed_dialect: dialect,
            database: database.unwrap_or_default().into(),
            is_database_given: database.is_some(),
            has_seen_use: false,
            comments: Comments::default(),
            announced: None,
            variables: BTreeMap::new(),
            default_sql_mode: String::new(),
            to_put_back: BTreeSet::new(),
            awaits_footer: false,
            positions: BTreeSet::new(),
            file_positions: BTreeSet::new(),
        }
    }

    /// That of a script which has yet to run, on a server with this default mode.
    pub fn of_migration(dialect: Dialect, database: &str, sql_mode: &str) -> Self {
        let variables = BTreeMap::from([("sql_mode".into(), sql_mode.into())]);
        Self { default_sql_mode: sql_mode.into(), variables, ..Self::new(dialect, Some(database)) }
    }

    pub fn for_parser(&self) -> Session<'_> {
        Session {
            dialect: for_parser(self.feed_dialect),
            database: &self.database,
            sql_mode: self.variable("sql_mode"),
        }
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
                Assigned::Literal(text) if text.eq_ignore_ascii_case("DEFAULT") => {
                    if name == "sql_mode" {
                        self.default_sql_mode.clone()
                    } else {
                        String::new()
                    }
                }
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

    pub fn use_database(&mut self, name: String) {
        (self.database, self.has_seen_use) = (name, true);
    }

    /// Changes to the database that a comment has given for this table, unless something surer has named one.
    pub fn enter_database_of(&mut self, table: &str) -> bool {
        let is_open = !self.is_database_given && !self.has_seen_use;
        let announced = self.announced.take().filter(|(_, name)| is_open && name == table);
        announced.map(|(database, _)| self.database = database).is_some()
    }

    pub fn assume_utc(&mut self) {
        self.variables.insert("time_zone".into(), "+00:00".into());
    }

    pub fn assume_ansi_quotes(&mut self) {
        self.variables.entry("sql_mode".into()).or_default().push_str(",ANSI_QUOTES");
    }

    /// The header names the database and the server's version, and the position may be a statement in a comment.
    pub fn note_comment(&mut self, comment: &str) -> Result<(), Error> {
        let text = comment.trim_start_matches(['-', '#', '/', '*']).trim_end_matches(['*', '/']).trim();
        let mut comments = std::mem::take(&mut self.comments);
        let note = comments.read(text, &self.for_parser());
        self.comments = comments;
        match note {
            Some(Note::Beginning) if self.awaits_footer => return Err(Error::NoEnding),
            Some(Note::Beginning) => self.awaits_footer = true,
            Some(Note::Ending) => self.awaits_footer = false,
            Some(Note::Verbose) => return Err(Error::Verbose),
            Some(Note::Version(version)) => drop(self.variables.insert("version".into(), version)),
            Some(Note::Database(_)) if self.is_database_given => {}
            Some(Note::Database(name)) => self.database = name,
            Some(Note::Table(database, name)) => self.announced = Some((database, name)),
            None => {
                if let Command::Set(assignments) = script::command(text, &self.for_parser()) {
                    for (name, value) in assignments {
                        if let Assigned::Literal(value) = value {
                            self.note_position(&name, &value);
                        }
                    }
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

    /// A statement of a migration. The variables that the script has not set are left to the source's defaults.
    pub fn as_it_would_run(&self, sql: &str) -> Statement {
        let mut statement = Statement::new(sql.trim().replace("\r\n", "\n")).in_database(&self.database);
        (statement.sql_mode, statement.time_zone) =
            (self.variable("sql_mode").into(), self.variable("time_zone").into());
        let set = DDL_VARIABLES.iter().filter(|name| !self.variable(name).is_empty());
        statement.variables = set.map(|name| (name.to_string(), self.variable(name).into())).collect();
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
