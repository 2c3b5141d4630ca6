//! Reads the definitions in a dump, as mysqldump, mariadb-dump, phpMyAdmin and their like write it.

mod session;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, BufRead, BufReader, Read},
};

use ddlgate_client::{Dialect, Statement, Table};
use ddlgate_sql::script::{self, Command, Piece, Script};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use self::session::DumpSession;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Enough to tell what a statement is, however many rows it holds.
const HEAD_BYTES: usize = 1024;

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Dump {
    /// The last definition of each name, in the dump's order.
    pub definitions: Vec<Definition>,
    /// The GTID positions or sets that it says it was taken at. Joined dumps can have several.
    pub positions: BTreeSet<String>,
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
    #[error("the statement on line {0} is not valid text in its character set; save the file as UTF-8")]
    NotText(usize),
    #[error("the table on line {0} has no database, and the dump names none; give --database")]
    NoDatabase(usize),
    #[error("it defines no table; give the SQL that mysqldump --no-data writes")]
    Empty,
}

/// `database` is for tables that come before any USE, and overrides the dump's header.
pub fn read(input: impl Read, dialect: Dialect, database: Option<&str>) -> Result<Dump, Error> {
    let mut script = Script::new(unpacked(input)?);
    let mut reader =
        DumpReader { session: DumpSession::new(dialect, database), definitions: BTreeMap::new(), count: 0 };
    while let Some((line, piece)) = script.next(&reader.session.for_parser())? {
        match piece {
            Piece::Statement(bytes) => reader.statement(line, bytes)?,
            Piece::Comment(bytes) => reader.session.note_comment(&String::from_utf8_lossy(bytes)),
            Piece::Message(bytes) if is_fatal(&String::from_utf8_lossy(bytes)) => return Err(Error::Failed(line)),
            Piece::Message(_) => {}
            Piece::Unfinished if reader.count == 0 && !reader.session.awaits_ending() => {
                return Err(Error::Foreign(line));
            }
            Piece::Unfinished => return Err(Error::Unfinished(line)),
        }
    }
    if reader.session.awaits_ending() {
        return Err(Error::NoEnding);
    }
    if reader.definitions.is_empty() {
        return Err(Error::Empty);
    }
    let mut definitions: Vec<_> = reader.definitions.into_values().collect();
    definitions.sort_by_key(|(order, _)| *order);
    Ok(Dump { definitions: definitions.into_iter().map(|(_, one)| one).collect(), positions: reader.session.positions })
}

/// Without gzip and a byte-order mark. UTF-16 becomes UTF-8, and all else stays as it is, binary rows included.
fn unpacked<'a>(input: impl Read + 'a) -> io::Result<impl BufRead + 'a> {
    let mut input = BufReader::new(input);
    let is_gzip = input.fill_buf()?.starts_with(&GZIP_MAGIC);
    let bytes: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)))
}

/// A dump goes on without its tablespaces. After any other error it stops, or with --force leaves something out.
fn is_fatal(message: &str) -> bool {
    let message = message.to_lowercase();
    let is_warning = message.starts_with("warning") || message.contains("[warning]") || message.contains("tablespaces");
    !is_warning && (message.contains("error") || message.contains("couldn't"))
}

struct DumpReader {
    session: DumpSession,
    definitions: BTreeMap<(String, String), (usize, Definition)>,
    count: usize,
}

impl DumpReader {
    fn statement(&mut self, line: usize, bytes: &[u8]) -> Result<(), Error> {
        let head = String::from_utf8_lossy(&bytes[..bytes.len().min(HEAD_BYTES)]);
        let sql = match script::command(&head, &self.session.for_parser()) {
            Command::Other => return Ok(()),
            Command::Foreign | Command::Set(_) => String::from_utf8_lossy(bytes).into_owned(),
            _ => self.session.decode(bytes).ok_or(Error::NotText(line))?,
        };
        let mut command = script::command(&sql, &self.session.for_parser());
        // With --compact, a dump in ANSI mode does not say so.
        if command == Command::Foreign && sql.contains('"') {
            self.session.assume_ansi_quotes();
            command = script::command(&sql, &self.session.for_parser());
        }
        match command {
            Command::Other => {}
            Command::Foreign => return Err(Error::Foreign(line)),
            Command::Use(database) => self.session.database = database,
            Command::Set(assignments) => self.session.set(assignments),
            Command::CreateDatabase(name) => self.define(line, Kind::Database, (name, String::new()), &sql)?,
            Command::CreateTable(name) => self.define(line, Kind::Table, name, &sql)?,
            Command::CreateView(name) => self.define(line, Kind::View, name, &sql)?,
            Command::DropDatabase(name) => self.definitions.retain(|(database, _), _| *database != name),
            Command::Drop(names) => names.iter().for_each(|name| drop(self.definitions.remove(name))),
            Command::Completes(name) => {
                let (_, Definition { statement, .. }) = self.definitions.get_mut(&name).ok_or(Error::Foreign(line))?;
                statement.sql =
                    script::completed(&statement.sql, &sql, &self.session.for_parser()).ok_or(Error::Foreign(line))?;
            }
        }
        Ok(())
    }

    /// A view comes twice, first as a stand-in.
    fn define(&mut self, line: usize, kind: Kind, name: (String, String), sql: &str) -> Result<(), Error> {
        if name.0.is_empty() {
            return Err(Error::NoDatabase(line));
        }
        let definition =
            Definition { kind, name: Table::new(&name.0, &name.1), statement: self.session.statement(sql) };
        self.definitions.insert(name, (self.count, definition));
        self.count += 1;
        Ok(())
    }
}
