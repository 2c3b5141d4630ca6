//! Reads the DDLs in migrations, as people and their tools save them.

mod order;

use std::{
    collections::HashSet,
    io::{BufRead, Read},
};

use ddlgate_change::claims_of;
use ddlgate_client::{Dialect, Statement};
use ddlgate_sql::{
    DdlKind, QualifiedName, TableUse, ddl_kind, is_ddl,
    script::{self, Command, Piece, Script},
    table_use, tokens,
};
pub use order::{Version, files_in};

use super::{Error, bytes, session::DumpSession};

/// Enough to tell what a statement is, however many rows it holds.
const HEAD_BYTES: usize = 4096;
/// The comments after which the rest of a file undoes the migration, for goose, sql-migrate, dbmate and MyBatis.
const UNDO_MARKS: [&str; 4] = ["+goose down", "+migrate down", "migrate:down", "//@undo"];
/// The comments between which goose and sql-migrate take no semicolon for the end of a statement.
const BLOCK_MARKS: [(&str, &str); 2] =
    [("+goose statementbegin", "-- +goose StatementEnd"), ("+migrate statementbegin", "-- +migrate StatementEnd")];

/// What one file of a migration holds.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Migration {
    /// Its DDLs, each with the line on which it begins.
    pub ddls: Vec<(usize, Statement)>,
    /// The lines of the statements that may run a DDL which the file does not show, such as EXECUTE.
    pub opaque_lines: Vec<usize>,
}

/// The session in which migrations would run.
#[derive(Debug, Clone)]
pub struct Reader {
    dialect: Dialect,
    sql_mode: String,
    /// The database in which each file begins. If none was given, the last one that a file has chosen.
    database: String,
    is_database_given: bool,
}

impl Reader {
    /// `sql_mode` is the server's default.
    pub fn new(dialect: Dialect, database: Option<&str>, sql_mode: &str) -> Self {
        let is_database_given = database.is_some();
        Self { dialect, sql_mode: sql_mode.into(), database: database.unwrap_or_default().into(), is_database_given }
    }

    /// Reads the next file. It fails with [`Error::TooMany`] as soon as that has more than `most` DDLs.
    pub fn read(&mut self, input: impl Read, most: usize) -> Result<Migration, Error> {
        let session = DumpSession::of_migration(self.dialect, &self.database, &self.sql_mode);
        let mut file = File { session, temporary: HashSet::new(), migration: Migration::default(), most };
        file.read(bytes::open(input)?.0, 1, true)?;
        if !self.is_database_given {
            self.database = file.session.for_parser().database.into();
        }
        Ok(file.migration)
    }
}

struct File {
    session: DumpSession,
    /// The session's temporary tables, which hide any others of their names.
    temporary: HashSet<QualifiedName>,
    migration: Migration,
    most: usize,
}

impl File {
    fn read(&mut self, text: impl BufRead, first_line: usize, has_blocks: bool) -> Result<(), Error> {
        let (mut script, mut is_in_block) = (Script::handwritten(text), false);
        while let Some((line, piece)) = script.next(&self.session.for_parser())? {
            let line = line + first_line - 1;
            match piece {
                Piece::Statement(bytes) if std::mem::take(&mut is_in_block) => {
                    let bytes = bytes.to_vec();
                    script.set_delimiter(";");
                    match ddl_kind(&String::from_utf8_lossy(&bytes), &self.session.for_parser()) {
                        Some(DdlKind::StoredProgram) => self.statement(line, &bytes)?,
                        _ => self.read(Box::new(&bytes[..]) as Box<dyn BufRead>, line, false)?,
                    }
                }
                Piece::Statement(bytes) => self.statement(line, bytes)?,
                // Such a comment has swallowed the lines after it.
                Piece::Comment(bytes) if !bytes.starts_with(b"/*") && bytes.trim_ascii_end().contains(&b'\r') => {
                    return Err(Error::BareReturns);
                }
                Piece::Comment(bytes) => {
                    let comment = String::from_utf8_lossy(bytes).trim_start_matches('-').trim().to_lowercase();
                    if UNDO_MARKS.iter().any(|mark| comment.starts_with(mark)) {
                        break;
                    }
                    if let Some((_, end)) = BLOCK_MARKS.iter().find(|(begin, _)| has_blocks && comment == *begin) {
                        script.set_delimiter(end);
                        is_in_block = true;
                    }
                }
                Piece::Message(_) => {}
                Piece::Unfinished => return Err(Error::Unclosed(line)),
            }
        }
        Ok(())
    }

    fn statement(&mut self, line: usize, bytes: &[u8]) -> Result<(), Error> {
        let head = String::from_utf8_lossy(&bytes[..bytes.len().min(HEAD_BYTES)]);
        if is_ddl(&head, &self.session.for_parser()) {
            let sql = self.session.decode(bytes).ok_or(Error::NotText(line))?;
            if !self.is_about_temporary_tables(&sql) {
                self.migration.ddls.push((line, self.session.as_it_would_run(&sql)));
            }
            return if self.migration.ddls.len() > self.most { Err(Error::TooMany) } else { Ok(()) };
        }
        match script::command(&head, &self.session.for_parser()) {
            Command::Use(database) => self.session.use_database(database),
            Command::Set(assignments) => self.session.set(assignments),
            _ => {
                let words = tokens(&head, &self.session.for_parser());
                // The client needs no delimiter after USE, so the next statement can be in the same piece.
                if let ([first, ..], Some(end)) = (&words[..], memchr::memchr(b'\n', bytes))
                    && first.is("USE")
                    && let Command::Use(database) =
                        script::command(head.lines().next().unwrap_or_default(), &self.session.for_parser())
                {
                    self.session.use_database(database);
                    let rest = bytes[end..].trim_ascii_start();
                    let skipped = memchr::memchr_iter(b'\n', &bytes[..bytes.len() - rest.len()]).count();
                    let is_use = rest.get(..3).is_some_and(|word| word.eq_ignore_ascii_case(b"USE"));
                    return if is_use { Err(Error::Unclosed(line)) } else { self.statement(line + skipped, rest) };
                }
                let is_opaque =
                    words.first().is_some_and(|first| ["EXECUTE", "CALL"].iter().any(|word| first.is(word)));
                self.migration.opaque_lines.extend(is_opaque.then_some(line));
            }
        }
        Ok(())
    }

    /// Keeps the list of them too.
    fn is_about_temporary_tables(&mut self, sql: &str) -> bool {
        let session = self.session.for_parser();
        match table_use(sql, &session) {
            Some(TableUse::CreatesTemporary(name)) => drop(self.temporary.insert(name)),
            Some(TableUse::DropsTemporary(names)) => names.iter().for_each(|name| _ = self.temporary.remove(name)),
            Some(TableUse::Changes { table, new_name }) if self.temporary.contains(&table) => {
                if let Some(new_name) = new_name {
                    self.temporary.remove(&table);
                    self.temporary.insert(new_name);
                }
            }
            _ if !self.temporary.is_empty() && ddl_kind(sql, &session) == Some(DdlKind::DropTable) => {
                let dropped = claims_of(sql, &session).unwrap_or_default().changes.into_iter();
                let real = dropped.filter(|name| !self.temporary.remove(&(name.database.clone(), name.name.clone())));
                return real.count() == 0;
            }
            _ => return false,
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<String> {
        let migration = Reader::new(Dialect::Mariadb, Some("d"), "STRICT_ALL_TABLES").read(text.as_bytes(), 9).unwrap();
        let words = |sql: &str| Vec::from_iter(sql.split_whitespace().take(3)).join(" ");
        migration.ddls.iter().map(|(line, it)| format!("{line} {} {}", it.database, words(&it.sql))).collect()
    }

    #[test]
    fn only_the_ddls_that_would_reach_the_log_are_read() {
        let text = "\u{feff}-- a;\r\nALTER TABLE t ADD c INT;\r\nUPDATE t SET c = ';';\r\nuse e\r\n\r\nDROP TABLE u;\r\n\
                    CREATE TEMPORARY TABLE v (a INT); ALTER TABLE v ADD b INT; DROP TABLE v;\r\n\
                    DELIMITER //\r\nCREATE PROCEDURE p() BEGIN DROP TABLE w; END//\r\nDELIMITER ;\r\nDROP TABLE v -- last";
        assert_eq!(
            read(text),
            ["2 d ALTER TABLE t", "6 e DROP TABLE u", "9 e CREATE PROCEDURE p()", "11 e DROP TABLE v"]
        );
    }

    #[test]
    fn a_tools_blocks_are_kept_whole_and_its_way_back_is_left_out() {
        let block = |sql| format!("-- +goose StatementBegin\n{sql}\n-- +goose StatementEnd\n");
        let (program, plain) =
            (block("CREATE PROCEDURE p() BEGIN DO 1; DROP TABLE w; END;"), block("DROP TABLE a;\nDROP TABLE b;"));
        let text = format!("-- +goose Up\n{program}{plain}DROP TABLE c;\n-- +goose Down\nDROP PROCEDURE p;");
        assert_eq!(
            read(&text),
            ["3 d CREATE PROCEDURE p()", "6 d DROP TABLE a", "7 d DROP TABLE b", "9 d DROP TABLE c"]
        );
    }

    #[test]
    fn a_statement_has_the_settings_of_its_moment() {
        let text = "SET @old = @@sql_mode, sql_mode = 'ANSI', foreign_key_checks = 0; DROP TABLE a; \
                    SET sql_mode = @old, foreign_key_checks = DEFAULT; DROP TABLE b; EXECUTE s";
        let migration = Reader::new(Dialect::Mysql, None, "TRADITIONAL").read(text.as_bytes(), 2).unwrap();
        let settings = migration.ddls.iter().map(|(_, it)| (it.sql_mode.as_str(), it.variables.len()));
        assert_eq!(
            (Vec::from_iter(settings), &migration.opaque_lines[..]),
            (vec![("ANSI", 1), ("TRADITIONAL", 0)], &[1][..])
        );
        let refusal = |text: &str| Reader::new(Dialect::Mysql, None, "").read(text.as_bytes(), 1).unwrap_err();
        assert!(matches!(refusal(text), Error::TooMany));
        assert!(matches!(refusal("-- a\rDROP TABLE t;\r"), Error::BareReturns));
        assert!(matches!(refusal("DO 1;\nALTER TABLE t COMMENT 'x;"), Error::Unclosed(2)));
    }
}
