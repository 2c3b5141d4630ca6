//! Reads the definitions in a dump, as mysqldump, mariadb-dump, MySQL Shell, mydumper and their like write it, and in
//! [`migrations`] the DDLs of a script that has yet to run.

mod bytes;
mod comments;
mod file;
mod folder;
pub mod migrations;
mod session;
#[cfg(test)]
mod tests;
mod warnings;

use std::{
    collections::{BTreeSet, HashSet},
    io::{self, Read},
    path::Path,
};

use ddlgate_client::{Dialect, Statement, Table};

use self::session::DumpSession;

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Dump {
    /// The last definition of each name, in the dump's order.
    pub definitions: Vec<Definition>,
    /// The GTID positions or sets that it says it was taken at. Joined dumps can have several.
    pub positions: BTreeSet<String>,
    /// The same as `FILE:OFFSET`.
    pub file_positions: BTreeSet<String>,
    /// Where it may not say what the server has. Each is a sentence.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Definition {
    pub kind: Kind,
    /// A database has an empty table name.
    pub name: Table,
    pub statement: Statement,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    Database,
    /// Or a sequence.
    Table,
    View,
}

/// None of these quotes the dump, which may hold rows and passwords.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it ends within what begins on line {0}, so it was cut short or lacks its last \";\"; make the dump again")]
    Unfinished(usize),
    #[error("it lacks the lines with which such a dump ends, so it was cut short; make the dump again")]
    NoEnding,
    #[error("line {0} says that the dump failed; cure that, and make it again")]
    Failed(usize),
    #[error("line {0} begins nothing that a dump holds; give the SQL that mysqldump --no-data writes, or remove it")]
    Foreign(usize),
    #[error(
        "line {0} begins nothing that a dump holds, or a statement without a \";\" at its end, as SHOW CREATE TABLE \
         prints it; put a semicolon after each"
    )]
    Unended(usize),
    #[error("the statement on line {0} is not valid text in its character set; save the file as UTF-8")]
    NotText(usize),
    #[error("the table on line {0} has no database, and the dump names none; give --database")]
    NoDatabase(usize),
    #[error("it holds the messages of --verbose, which land within statements; make it again without 2>&1")]
    Verbose,
    #[error(
        "the table on line {0} lacks its character set; make the dump again without --compatible, --skip-opt and \
         --skip-create-options"
    )]
    NoOptions(usize),
    #[error("it defines no table; give the SQL that mysqldump --no-data writes")]
    Empty,
    #[error("it is packed with {0}; unpack it first, since only gzip and zstd are read compressed")]
    Packed(&'static str),
    #[error("{0}, so the dump is still running or has failed; wait for it, or make it again")]
    UnfinishedFolder(&'static str),
    #[error("the folder lacks the file {0:?}; copy all of it, or make the dump again")]
    MissingFile(String),
    #[error("line {line} of {name:?} is not the JSON that MySQL Shell writes; copy it again")]
    DamagedJson { name: String, line: usize },
    #[error("the files {0:?} and {1:?} define the same name in different ways; take one of them out")]
    DefinedTwice(String, String),
    #[error("a quote or a comment in the statement on line {0} is never closed, or it lacks its \";\"; mend that")]
    Unclosed(usize),
    #[error("it has more DDLs than one check takes; leave out those that have run, as with --after")]
    TooMany,
    #[error("its lines end in a carriage return alone, which does not end a comment; save it with LF or CRLF")]
    BareReturns,
    #[error("in the file {name:?}: {error}")]
    InFile { name: String, error: Box<Error> },
}

/// `database` is for tables that come before any USE, and overrides the dump's header.
pub fn read(input: impl Read, dialect: Dialect, database: Option<&str>) -> Result<Dump, Error> {
    finished(file::read(input, DumpSession::new(dialect, database))?)
}

/// Reads the folder of MySQL Shell or mydumper, which name their databases, or else each `.sql` file as [`read`] does.
pub fn read_folder(path: &Path, dialect: Dialect, database: Option<&str>) -> Result<Dump, Error> {
    finished(folder::read(path, dialect, database)?)
}

fn finished(mut dump: Dump) -> Result<Dump, Error> {
    // Each file of a folder can raise the same doubt.
    let mut raised = HashSet::new();
    dump.warnings.retain(|warning| raised.insert(warning.clone()));
    if dump.definitions.is_empty() { Err(Error::Empty) } else { Ok(dump) }
}
