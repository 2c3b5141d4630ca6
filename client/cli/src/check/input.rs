//! The DDLs that `check` is given, from its argument or from files.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use ddlgate_agents::dump::{
    self,
    migrations::{Reader, Version, files_in},
};
use ddlgate_client::{Dialect, Statement};

use super::Args;
use crate::Result;

/// The coordinator takes no more statements in one check, and no longer one.
const MOST_DDLS: usize = 5_000;
const MOST_SQL_BYTES: usize = 1 << 20;

pub struct Ddl {
    /// `None` for the argument.
    pub file: Option<PathBuf>,
    pub line: usize,
    pub statement: Statement,
}

impl Ddl {
    /// As an editor takes it.
    pub fn place(&self) -> String {
        place(self.file.as_deref(), self.line)
    }
}

fn place(file: Option<&Path>, line: usize) -> String {
    file.map_or(format!("line {line}"), |file| format!("{}:{line}", file.display()))
}

#[derive(Default)]
pub struct Input {
    pub ddls: Vec<Ddl>,
    pub warnings: Vec<String>,
}

/// `sql_mode` is the source's default.
pub fn read(args: &Args, dialect: Dialect, sql_mode: &str) -> Result<Input> {
    let (mut reader, mut input) = (Reader::new(dialect, args.database.as_deref(), sql_mode), Input::default());
    if let Some(sql) = &args.sql {
        input.add(&mut reader, None, sql.as_bytes()).map_err(|error| format!("cannot check the statement: {error}"))?;
        if input.ddls.is_empty() {
            return Err("that is no DDL; give a statement such as ALTER TABLE, or migrations with --file".into());
        }
    }
    for path in files(args)? {
        let added = match path == Path::new("-") {
            true => input.add(&mut reader, Some(&path), io::stdin().lock()),
            false => File::open(&path).map_err(Into::into).and_then(|file| input.add(&mut reader, Some(&path), file)),
        };
        added.map_err(|error| format!("cannot check {path:?}: {error}"))?;
    }
    for ddl in &input.ddls {
        let Statement { sql, .. } = &ddl.statement;
        let session = ddl.statement.session(ddlgate_change::for_parser(dialect));
        let limits = ddlgate_sql::Limits { nesting: usize::MAX, name_bytes: usize::MAX };
        let problem = match ddlgate_sql::claims(sql, &session, &limits) {
            _ if sql.len() > MOST_SQL_BYTES => "is longer than the 1 MiB that a feed keeps of a DDL; split it",
            Err(ddlgate_sql::Error::NoDatabase) => {
                "has a name without a database; give --database, or put a USE before it"
            }
            Err(ddlgate_sql::Error::SeveralStatements) => "is followed by another before the DELIMITER; part the two",
            _ => continue,
        };
        return Err(format!("the statement at {} {problem}", ddl.place()).into());
    }
    Ok(input)
}

/// Those that were named, in that order, with each folder's in the order of their versions.
fn files(args: &Args) -> Result<Vec<PathBuf>> {
    let no_version =
        |text| format!("--after {text:?} is no version; give the number that begins a file's name, as 7 or V1.2");
    let after = args.after.as_ref().map(|text| Version::of(text).ok_or_else(|| no_version(text))).transpose()?;
    let mut files = Vec::new();
    for path in &args.file {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let found = files_in(path).map_err(|error| format!("cannot list {path:?}: {error}"))?;
        if found.is_empty() {
            return Err(format!("{path:?} has no .sql file; give the folder of the migrations").into());
        }
        let is_due = |version: &Option<Version>| version.is_none() || *version > after;
        files.extend(found.into_iter().filter(|(version, _)| is_due(version)).map(|(_, path)| path));
    }
    Ok(files)
}

impl Input {
    fn add(
        &mut self,
        reader: &mut Reader,
        file: Option<&Path>,
        text: impl io::Read,
    ) -> std::result::Result<(), dump::Error> {
        let migration = reader.read(text, MOST_DDLS - self.ddls.len())?;
        for (line, mut statement) in migration.ddls {
            statement.execute_time = Some(SystemTime::now());
            self.ddls.push(Ddl { file: file.map(Path::to_owned), line, statement });
        }
        let opaque = |line| format!("the statement at {} may run a DDL, which is not checked", place(file, line));
        self.warnings.extend(migration.opaque_lines.into_iter().map(opaque));
        Ok(())
    }
}
