//! A dump that is a folder, with a file for each table.

mod mydumper;
mod mysql_shell;

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use ddlgate_client::Dialect;

use super::{Definition, Dump, Error, Kind, bytes, file, session::DumpSession};

const PACKED_ENDINGS: [&str; 6] = [".gz", ".zst", ".xz", ".bz2", ".lz4", ".zip"];

pub(super) fn read(path: &Path, dialect: Dialect, database: Option<&str>) -> Result<Dump, Error> {
    let mut folder = Folder::list(path, dialect)?;
    if mydumper::has_written(&folder) {
        mydumper::read(&mut folder)?;
    } else if mysql_shell::has_written(&folder) {
        mysql_shell::read(&mut folder)?;
    } else {
        for name in folder.names_ending_in(".sql") {
            let part = folder.script(&name, DumpSession::new(dialect, database))?;
            folder.add(&name, part)?;
        }
    }
    // A table's character set can be its database's, and a file's name says nothing of the order.
    folder.dump.definitions.sort_by_key(|one| one.kind != Kind::Database);
    Ok(folder.dump)
}

struct Folder {
    dialect: Dialect,
    /// By their names, less the ending of a compressor.
    files: BTreeMap<String, PathBuf>,
    dump: Dump,
    /// For each database and name, its place among the dump's definitions and the file that gave it.
    defined: HashMap<(String, String), (usize, String)>,
}

impl Folder {
    fn list(path: &Path, dialect: Dialect) -> Result<Self, Error> {
        let mut paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, Error>>()?;
        paths.sort();
        let mut files = BTreeMap::new();
        for path in paths.into_iter().filter(|path| !path.is_dir()) {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let name = PACKED_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(&name);
            // macOS leaves such a file beside each that it copies to another system.
            if !name.starts_with("._") {
                files.entry(name.to_owned()).or_insert(path);
            }
        }
        Ok(Self { dialect, files, dump: Dump::default(), defined: HashMap::new() })
    }

    fn has(&self, name: &str) -> bool {
        self.files.contains_key(name)
    }

    fn names_ending_in(&self, ending: &str) -> Vec<String> {
        self.files.keys().filter(|name| name.ends_with(ending)).cloned().collect()
    }

    fn with_file<T>(&self, name: &str, read: impl FnOnce(File) -> Result<T, Error>) -> Result<T, Error> {
        let path = self.files.get(name).ok_or_else(|| Error::MissingFile(name.into()))?;
        let result = File::open(path).map_err(Error::from).and_then(read);
        result.map_err(|error| Error::InFile { name: name.into(), error: Box::new(error) })
    }

    fn script(&self, name: &str, session: DumpSession) -> Result<Dump, Error> {
        self.with_file(name, |input| file::read(input, session))
    }

    /// The same for a file that is there to define something, and so was cut short if it does not.
    fn definitions(&self, name: &str, session: DumpSession) -> Result<Dump, Error> {
        let whole = |part: Dump| if part.definitions.is_empty() { Err(Error::NoEnding) } else { Ok(part) };
        self.with_file(name, |input| file::read(input, session).and_then(whole))
    }

    fn text(&self, name: &str) -> Result<String, Error> {
        self.with_file(name, |input| {
            let mut text = Vec::new();
            bytes::open(input)?.0.read_to_end(&mut text)?;
            Ok(String::from_utf8_lossy(&text).into())
        })
    }

    fn add(&mut self, file: &str, part: Dump) -> Result<(), Error> {
        for definition in part.definitions {
            self.define(file, definition)?;
        }
        self.dump.positions.extend(part.positions);
        self.dump.file_positions.extend(part.file_positions);
        self.dump.warnings.extend(part.warnings);
        Ok(())
    }

    /// Nothing says which of two files is the later, so they must not disagree. Only a view's stand-in gives way.
    fn define(&mut self, file: &str, definition: Definition) -> Result<(), Error> {
        let name = (definition.name.database.clone(), definition.name.name.clone());
        let Some((at, first_file)) = self.defined.get(&name) else {
            self.defined.insert(name, (self.dump.definitions.len(), file.into()));
            self.dump.definitions.push(definition);
            return Ok(());
        };
        let known = &mut self.dump.definitions[*at];
        if definition.kind == Kind::View {
            *known = definition;
        } else if known.kind != Kind::View && known.statement.sql != definition.statement.sql {
            return Err(Error::DefinedTwice(first_file.clone(), file.into()));
        }
        Ok(())
    }
}
