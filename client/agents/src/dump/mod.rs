//! Reads the definitions in a dump, as mysqldump, mariadb-dump, phpMyAdmin and their like write it.

mod doubts;
mod session;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, BufRead, BufReader, Read},
};

use ddlgate_client::{Dialect, Statement, Table};
use ddlgate_sql::script::{self, Command, Piece, Script};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use self::session::DumpSession;
use crate::create_text;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const UTF16_MARKS: [[u8; 2]; 2] = [[0xff, 0xfe], [0xfe, 0xff]];
/// Enough to tell what a statement is, however many rows it holds.
const HEAD_BYTES: usize = 1024;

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
    pub doubts: Vec<String>,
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
    #[error("it holds the messages of --verbose, which land within statements; make it again without 2>&1")]
    Verbose,
    #[error(
        "the table on line {0} lacks its character set; make the dump again without --compatible, --skip-opt and \
         --skip-create-options"
    )]
    NoOptions(usize),
    #[error("it defines no table; give the SQL that mysqldump --no-data writes")]
    Empty,
}

/// `database` is for tables that come before any USE, and overrides the dump's header.
pub fn read(input: impl Read, dialect: Dialect, database: Option<&str>) -> Result<Dump, Error> {
    let mut input = unzipped(input)?;
    let was_utf16 = UTF16_MARKS.contains(input.fill_buf()?.first_chunk().unwrap_or(&[0; 2]));
    // This drops a byte-order mark and makes UTF-8 of UTF-16. All else stays as it is, binary rows included.
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut script = Script::new(BufReader::new(text));
    let mut reader =
        DumpReader { session: DumpSession::new(dialect, database), definitions: BTreeMap::new(), count: 0 };
    while let Some((line, piece)) = script.next(&reader.session.for_parser())? {
        match piece {
            Piece::Statement(bytes) | Piece::Comment(bytes) if is_cut_by_an_error(bytes) => {
                return Err(Error::Failed(line));
            }
            Piece::Statement(bytes) => reader.statement(line, bytes)?,
            Piece::Comment(bytes) => reader.session.note_comment(&String::from_utf8_lossy(bytes))?,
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
    let definitions: Vec<_> = definitions.into_iter().map(|(_, one)| one).collect();
    let doubts = doubts::about(&definitions, dialect, reader.session.server_version(), was_utf16);
    let DumpSession { positions, file_positions, .. } = reader.session;
    Ok(Dump { definitions, positions, file_positions, doubts })
}

fn unzipped<'a>(input: impl Read + 'a) -> io::Result<impl BufRead + 'a> {
    let mut input = BufReader::new(input);
    let is_gzip = input.fill_buf()?.starts_with(&GZIP_MAGIC);
    let bytes: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
    Ok(BufReader::new(bytes))
}

/// A dump goes on without its tablespaces. After any other error it stops, or with --force leaves something out.
fn is_fatal(message: &str) -> bool {
    let message = message.to_lowercase();
    let is_warning = message.starts_with("warning") || message.contains("[warning]") || message.contains("tablespaces");
    !is_warning && (message.contains("error") || message.contains("couldn't"))
}

/// The dump goes out in blocks and the errors at once, so with 2>&1 one can land anywhere. Rows may hold any text.
fn is_cut_by_an_error(piece: &[u8]) -> bool {
    const ERRORS: [&str; 3] = ["dump: Couldn't ", "dump: Got error", "dump: Error"];
    let is_rows = piece.starts_with(b"INSERT ") || piece.starts_with(b"REPLACE ");
    !is_rows && ERRORS.iter().any(|error| memchr::memmem::find(piece, error.as_bytes()).is_some())
}

fn has_options(create_table: &str) -> bool {
    let sql = create_table.to_ascii_uppercase();
    sql.contains("ENGINE=") || sql.contains("CHARSET=")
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
            Command::Other => {
                self.session.note_file_position(&head);
                return Ok(());
            }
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
            // Its text columns would take the character set of its database.
            Command::CreateTable(_) if self.session.is_as_a_server_printed_it() && !has_options(&sql) => {
                return Err(Error::NoOptions(line));
            }
            Command::CreateTable(name) => self.define(line, Kind::Table, name, &sql)?,
            Command::CreateView(name) => {
                let sql = create_text::view(&name.1);
                self.define(line, Kind::View, name, &sql)?;
            }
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
        let mut statement = self.session.statement(sql);
        if kind == Kind::View {
            statement.database.clone_from(&name.0);
        }
        let definition = Definition { kind, name: Table::new(&name.0, &name.1), statement };
        self.definitions.insert(name, (self.count, definition));
        self.count += 1;
        Ok(())
    }
}
