//! What the tools say in their comments: which tool it is, the database, and the server's version.

use ddlgate_sql::{
    Session,
    script::{self, Command},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Note {
    /// The first line of mysqldump or mariadb-dump, which write a last one too.
    Beginning,
    Ending,
    /// A message of `--verbose`.
    Verbose,
    Version(String),
    /// Of the tables that follow.
    Database(String),
    /// The database and the name of the table or view that follows.
    Table(String, String),
}

#[derive(Default)]
pub(super) struct Comments {
    /// phpMyAdmin has begun, and has not named its database yet.
    is_in_translated_header: bool,
}

impl Comments {
    /// `text` is without the comment's marks.
    pub fn read(&mut self, text: &str, session: &Session) -> Option<Note> {
        self.is_in_translated_header |= text.starts_with("phpMyAdmin");
        if text.starts_with("MySQL dump ") || text.starts_with("MariaDB dump ") {
            Some(Note::Beginning)
        } else if text.starts_with("Connecting to ") && text.ends_with("...") {
            Some(Note::Verbose)
        } else if text.starts_with("Dump completed") {
            Some(Note::Ending)
        } else if let Some(version) = text.strip_prefix("Server version") {
            Some(Note::Version(version.trim_start_matches([':', ' ', '\t']).into()))
        } else {
            let database = || in_header(text).or_else(|| in_block(text)).map(Note::Database);
            let note = database().or_else(|| self.translated(text)).or_else(|| before_table(text, session));
            self.is_in_translated_header &= !matches!(note, Some(Note::Database(_)));
            note
        }
    }

    /// phpMyAdmin writes its labels in the user's language, so only the values tell what a line is.
    fn translated(&self, text: &str) -> Option<Note> {
        let (label, value) = text.split_once([':', '：']).filter(|_| self.is_in_translated_header)?;
        let value = value.trim();
        let numbers: Vec<&str> = value.split('-').next()?.split('.').collect();
        if numbers.len() == 3 && numbers.iter().all(|number| number.parse::<u8>().is_ok()) && !label.contains("PHP") {
            return Some(Note::Version(value.into()));
        }
        unquoted(value).map(Note::Database)
    }
}

/// `Host: db1    Database: shop` from mysqldump, to which MySQL Shell adds `    Table: t`. Others write only the middle,
/// and may quote the name.
fn in_header(text: &str) -> Option<String> {
    let (_, name) =
        text.split_once("Database:").filter(|(before, _)| before.is_empty() || before.starts_with("Host:"))?;
    let name = name.split("    Table: ").next()?.trim();
    Some(unquoted(name).unwrap_or_else(|| name.into()))
}

/// A line of Navicat's or SQLyog's first comment.
fn in_block(text: &str) -> Option<String> {
    let name =
        text.lines().find_map(|line| match line.split_once(": ").map(|(label, value)| (label.trim(), value))? {
            ("Source Schema" | "Source Database", name) => Some(name),
            (label, value) => value.strip_prefix("Database - ").filter(|_| label.starts_with("MySQL - ")),
        });
    name.map(|name| name.trim().into())
}

/// `shop.t definition` or `shop.v source` from DBeaver, which quotes as SQL does, or HeidiSQL's line, which never does.
fn before_table(text: &str, session: &Session) -> Option<Note> {
    if let Some(both) = text.strip_prefix("Dumping structure for ") {
        let (database, name) = both.split_once(' ')?.1.split_once('.')?;
        return Some(Note::Table(database.into(), name.into()));
    }
    let both = text.strip_suffix(" definition").or_else(|| text.strip_suffix(" source"))?;
    let Command::Drop(mut names) =
        script::command(&format!("DROP TABLE {both}"), &Session { database: "", ..*session })
    else {
        return None;
    };
    names.pop().filter(|(database, _)| !database.is_empty()).map(|(database, name)| Note::Table(database, name))
}

fn unquoted(name: &str) -> Option<String> {
    Some(name.strip_prefix('`')?.strip_suffix('`')?.replace("``", "`"))
}
