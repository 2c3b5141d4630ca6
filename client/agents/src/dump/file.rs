//! Reads one file of SQL.

use std::{collections::BTreeMap, io::Read};

use ddlgate_client::Table;
use ddlgate_mysql::create_text;
use ddlgate_sql::script::{self, Command, Piece, Script};

use super::{Definition, Dump, Error, Kind, bytes, session::DumpSession, warnings};

/// Enough to tell what a statement is, however many rows it holds.
const HEAD_BYTES: usize = 1024;

/// It need not define anything.
pub(super) fn read(input: impl Read, session: DumpSession) -> Result<Dump, Error> {
    let (text, was_utf16) = bytes::open(input)?;
    let mut script = Script::new(text);
    let mut reader = DumpReader { session, definitions: BTreeMap::new(), count: 0 };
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
                return Err(Error::Unended(line));
            }
            Piece::Unfinished => return Err(Error::Unfinished(line)),
        }
    }
    if reader.session.awaits_ending() {
        return Err(Error::NoEnding);
    }
    let mut definitions: Vec<_> = reader.definitions.into_values().collect();
    definitions.sort_by_key(|(order, _)| *order);
    let definitions: Vec<_> = definitions.into_iter().map(|(_, one)| one).collect();
    let warnings =
        warnings::about(&definitions, reader.session.feed_dialect, reader.session.server_version(), was_utf16);
    let DumpSession { positions, file_positions, .. } = reader.session;
    Ok(Dump { definitions, positions, file_positions, warnings })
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
        if let Command::CreateTable((_, name)) | Command::CreateView((_, name)) = &command
            && self.session.enter_database_of(name)
        {
            command = script::command(&sql, &self.session.for_parser());
        }
        match command {
            Command::Other => {}
            Command::Foreign => return Err(Error::Foreign(line)),
            Command::Use(database) => self.session.use_database(database),
            Command::Set(assignments) => self.session.set(assignments),
            Command::CreateDatabase(name) => self.define(line, Kind::Database, (name, String::new()), &sql)?,
            // A view's stand-in, which follows the view where mydumper's files are joined in the order of their names.
            Command::CreateTable(name)
                if self.definitions.get(&name).is_some_and(|(_, one)| one.kind == Kind::View) => {}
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
