//! The folder of MySQL Shell's `util.dumpInstance`, `dumpSchemas` and `dumpTables`.
//!
//! `@.json` has the position and lists the databases, and each database's own JSON file lists its tables and views.
//! Both give the *basename* of each one's files, which is percent-encoded and may be cut short. `@.done.json` is
//! written last.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};

use super::Folder;
use crate::dump::{Error, session::DumpSession};

const OF_DUMP: &str = "@.json";
const DONE: &str = "@.done.json";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OfDump {
    basenames: BTreeMap<String, String>,
    gtid_executed: String,
    binlog_file: String,
    binlog_position: u64,
    consistent: Option<bool>,
    gtid_executed_inconsistent: bool,
    tz_utc: bool,
    compatibility_options: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OfDatabase {
    /// Of its tables and views.
    basenames: BTreeMap<String, String>,
    includes_ddl: Option<bool>,
}

pub(super) fn has_written(folder: &Folder) -> bool {
    folder.files.keys().any(|name| name.starts_with("@."))
}

pub(super) fn read(folder: &mut Folder) -> Result<(), Error> {
    let of_dump: OfDump = json(folder, OF_DUMP)?.unwrap_or_default();
    note_position(&of_dump, folder);
    if of_dump.compatibility_options.iter().any(|option| option == "force_innodb") {
        folder.dump.warnings.push("with force_innodb, the dump gives every table that engine, whatever it has".into());
    }
    let session = |folder: &Folder, database: Option<&str>| {
        let mut session = DumpSession::new(folder.dialect, database);
        if of_dump.tz_utc {
            session.assume_utc();
        }
        session
    };

    let Some(files) = listed_files(folder, &of_dump)? else {
        if folder.has(OF_DUMP) && !folder.has(DONE) {
            return Err(Error::UnfinishedFolder("MySQL Shell has not written @.done.json"));
        }
        // Without the lists, each file's header names its database.
        for file in folder.names_ending_in(".sql").iter().filter(|file| !file.starts_with("@.")) {
            let part = folder.script(file, session(folder, None))?;
            folder.add(file, part)?;
        }
        return Ok(());
    };
    for (database, file) in files {
        let part = folder.definitions(&file, session(folder, Some(&database)))?;
        folder.add(&file, part)?;
    }
    if !folder.has(DONE) {
        let warning = "MySQL Shell has not written @.done.json, so it did not finish, though every definition is there";
        folder.dump.warnings.push(warning.into());
    }
    Ok(())
}

/// The files with definitions, each after the name of its database. `None` if a list is missing.
fn listed_files(folder: &Folder, of_dump: &OfDump) -> Result<Option<Vec<(String, String)>>, Error> {
    let mut files = Vec::new();
    for (database, basename) in &of_dump.basenames {
        let Some(of_database) = json::<OfDatabase>(folder, &format!("{basename}.json"))? else { return Ok(None) };
        if of_database.includes_ddl == Some(false) {
            return Err(Error::Empty);
        }
        // dumpTables need not write a file for the database.
        let own = Some(format!("{basename}.sql")).filter(|file| folder.has(file));
        let of_tables = of_database.basenames.values().map(|basename| format!("{basename}.sql"));
        files.extend(own.into_iter().chain(of_tables).map(|file| (database.clone(), file)));
    }
    Ok(Some(files).filter(|files| !files.is_empty()))
}

fn note_position(of_dump: &OfDump, Folder { dump, .. }: &mut Folder) {
    if of_dump.consistent == Some(false) || of_dump.gtid_executed_inconsistent {
        let warning = "MySQL Shell says that the dump is not of one position, so its own is not used";
        return dump.warnings.push(warning.into());
    }
    let gtids: String = of_dump.gtid_executed.split_whitespace().collect();
    dump.positions.extend(Some(gtids).filter(|gtids| !gtids.is_empty()));
    if !of_dump.binlog_file.is_empty() {
        dump.file_positions.insert(format!("{}:{}", of_dump.binlog_file, of_dump.binlog_position));
    }
}

fn json<T: DeserializeOwned>(folder: &Folder, name: &str) -> Result<Option<T>, Error> {
    if !folder.has(name) {
        return Ok(None);
    }
    // The parser's own message could quote the file.
    let damaged = |error: serde_json::Error| Error::DamagedJson { name: name.into(), line: error.line() };
    serde_json::from_str(&folder.text(name)?).map(Some).map_err(damaged)
}
