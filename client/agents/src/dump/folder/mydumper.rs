//! mydumper's folder.
//!
//! `DB-schema-create.sql` defines a database, and `DB.NAME-schema.sql` a table or the stand-in of a view. A name that
//! does not suit a file becomes `mydumper_N`, so the real one is taken from the statement. No table's file names its
//! database. The file `metadata` has the position, and gets that name only when the dump is whole.

use std::collections::HashMap;

use ddlgate_mysql::create_text;

use super::Folder;
use crate::dump::{Definition, Dump, Error, Kind, session::DumpSession};

const METADATA: &str = "metadata";
const UNFINISHED_METADATA: &str = "metadata.partial";
const DATABASE: &str = "-schema-create.sql";
const TABLE: &str = "-schema.sql";
const VIEW: &str = "-schema-view.sql";
const SEQUENCE: &str = "-schema-sequence.sql";
const ALIAS: &str = "mydumper_";

pub(super) fn has_written(folder: &Folder) -> bool {
    // Other folders have files such as `shop-schema.sql`.
    let is_of_a_table = |name: &str| name.strip_suffix(TABLE).is_some_and(|stem| stem.contains('.'));
    folder.has(METADATA)
        || folder.has(UNFINISHED_METADATA)
        || folder.files.keys().any(|name| name.ends_with(DATABASE) || is_of_a_table(name))
}

pub(super) fn read(folder: &mut Folder) -> Result<(), Error> {
    if folder.has(METADATA) {
        let metadata = folder.text(METADATA)?;
        if metadata.contains("Started dump at") && !metadata.contains("Finished dump at") {
            return Err(Error::UnfinishedFolder("mydumper's metadata lacks its last line"));
        }
        let lines: Vec<&str> = metadata.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).collect();
        if lines.is_empty() {
            folder.dump.warnings.push("the file metadata is empty, so the dump's position is not known".into());
        }
        let metadata = lines.join("\n");
        note_position(&metadata, &mut folder.dump);
        note_missing_files(&metadata, folder);
    } else if folder.has(UNFINISHED_METADATA) {
        return Err(Error::UnfinishedFolder("mydumper has not renamed metadata.partial"));
    }

    let mut databases = HashMap::new();
    for file in folder.names_ending_in(DATABASE) {
        let part = folder.definitions(&file, DumpSession::new(folder.dialect, None))?;
        databases.insert(file[..file.len() - DATABASE.len()].to_owned(), part.definitions[0].name.database.clone());
        folder.add(&file, part)?;
    }
    for ending in [SEQUENCE, TABLE, VIEW] {
        for file in folder.names_ending_in(ending) {
            let stem = &file[..file.len() - ending.len()];
            if ending != TABLE || ![VIEW, SEQUENCE].iter().any(|other| folder.has(&format!("{stem}{other}"))) {
                let mut part = read_in_its_database(folder, &file, stem, &databases)?;
                part.definitions.iter_mut().for_each(take_stand_in_for_view);
                folder.add(&file, part)?;
            }
        }
    }
    Ok(())
}

/// Before version 0.11, the names in a file's name could hold dots themselves.
fn read_in_its_database(
    folder: &Folder,
    file: &str,
    stem: &str,
    databases: &HashMap<String, String>,
) -> Result<Dump, Error> {
    let read = |database: &str| folder.definitions(file, DumpSession::new(folder.dialect, Some(database)));
    let splits = || stem.match_indices('.').map(|(at, _)| (&stem[..at], &stem[at + 1..]));
    let (first, _) = splits().next().ok_or_else(|| Error::MissingFile(format!("{stem}{DATABASE}")))?;
    let mut in_file_name = first;
    if splits().count() > 1 {
        let name = read(first)?.definitions.swap_remove(0).name.name;
        in_file_name = splits().find(|(_, rest)| *rest == name).map_or(first, |(database, _)| database);
    }
    match databases.get(in_file_name) {
        Some(database) => read(database),
        None if in_file_name.starts_with(ALIAS) => Err(Error::MissingFile(format!("{in_file_name}{DATABASE}"))),
        None => read(in_file_name),
    }
}

/// With `--views-as-tables` a view has only its stand-in. A server would put a space before the parenthesis.
fn take_stand_in_for_view(Definition { kind, name, statement }: &mut Definition) {
    let first_line = statement.sql.lines().next().unwrap_or_default();
    if *kind == Kind::Table && (first_line.ends_with("`(") || first_line.ends_with("\"(")) {
        (*kind, statement.sql) = (Kind::View, create_text::view(&name.name));
    }
}

/// The first versions write `SHOW MASTER STATUS:` and indented lines. Later ones write an INI file with the section
/// `[master]` or `[source]`, whose lines may be comments. A replica's other sections are of its own source's log.
fn note_position(metadata: &str, dump: &mut Dump) {
    // A GTID set can go on in the next line.
    let metadata = metadata.replace(",\n", ",");
    let mut lines = metadata.lines();
    lines.find(|line| ["SHOW MASTER STATUS:", "[master]", "[source]"].contains(line));
    let settings: HashMap<String, &str> = lines
        .take_while(|line| !line.starts_with('[') && !line.starts_with("SHOW "))
        .filter_map(|line| line.trim_start_matches('#').split_once([':', '=']))
        .map(|(name, value)| (name.trim().to_lowercase(), value.trim().trim_matches(['"', '\''])))
        .filter(|(_, value)| !["", "(null)"].contains(value))
        .collect();
    let any_of = |names: &[&str]| names.iter().find_map(|name| settings.get(*name));
    dump.positions.extend(any_of(&["gtid", "executed_gtid_set"]).map(|set| set.split_whitespace().collect::<String>()));
    let (file, offset) = (any_of(&["log", "file", "source_log_file"]), any_of(&["pos", "position", "source_log_pos"]));
    dump.file_positions.extend(file.zip(offset).map(|(file, offset)| format!("{file}:{offset}")));
}

/// Later versions give each table a section. Options can leave out one table's definition, so this is only a warning.
fn note_missing_files(metadata: &str, folder: &mut Folder) {
    let tables = metadata.lines().filter_map(|line| line.strip_prefix("[`")?.strip_suffix("`]")?.split_once("`.`"));
    for (database, name) in tables {
        let stem = format!("{database}.{name}");
        let has_file = [TABLE, VIEW, SEQUENCE].iter().any(|ending| folder.has(&format!("{stem}{ending}")));
        // Some versions name the real database here, and an alias in the file's name.
        if !has_file && folder.has(&format!("{database}{DATABASE}")) {
            folder.dump.warnings.push(format!("the metadata lists {stem}, but the folder has no definition of it"));
        }
    }
}
