//! The agent carries on from the progress that an earlier release stored on a target.
//!
//! Each folder of `migrations/fixtures/progress` has a changefeed's directory, and a dump of the target on which that
//! release's own programs had applied a part of it. To add a release, name its programs and its version:
//! `TEST_PROGRAMS=FOLDER DDLGATE_FREEZE_PROGRESS=0.2.0 tests/run storage::releases`.

use std::{env, fmt::Write, fs, path::Path};

use ddlgate_tests::{changefeed::*, *};
use mysql_async::prelude::Queryable;

use super::{Rig, at, insert, update, with_old_values};
use crate::formats::{fixtures, tar};

/// A DDL's fingerprint depends on how the server prints a table, so this is the one whose version is fixed.
async fn start() -> Rig {
    let (gate, target) = tokio::join!(Gate::start(), MariaDb::new_as(Flavor::MariaDb11, &[]));
    Rig { gate, target, directory: Directory::new(with_old_values()) }
}

#[tokio::test]
async fn the_progress_of_each_release_is_carried_on() {
    let releases = fixtures().join("progress");
    if let Some(version) = env::var_os("DDLGATE_FREEZE_PROGRESS") {
        freeze(&releases.join(version), start().await).await;
    }
    let releases: Vec<_> = releases.read_dir().unwrap().map(|release| release.unwrap().path()).collect();
    assert!(!releases.is_empty());
    for folder in releases {
        let rig = start().await;
        tar("-xzf", &folder.join("directory.tar.gz"), &rig.directory.path());
        rig.target.run(&fs::read_to_string(folder.join("target.sql")).unwrap()).await;
        // These values show whether a row is applied again.
        for table in ["a", "b", "c"] {
            rig.target.run(&format!("UPDATE d.{table} SET v = 'x' WHERE id = 2")).await;
        }
        for checkpoint in [at(7), at(9)] {
            rig.catch_up(checkpoint, "").await;
        }
        for (table, rows) in [("a", "1a 2x 3c"), ("b", "1z 2x"), ("c", "1z 2x")] {
            rig.assert_holds(table, rows).await;
        }
        assert_eq!(rig.target.value("SELECT COUNT(w) FROM d.e").await, "0", "{folder:?}");
    }
}

/// The agent stops inside a file with commit-ts, after files without, and while a DDL is recorded as started.
async fn freeze(folder: &Path, mut rig: Rig) {
    rig.directory.ddl(&Shape::of_database("d"), 1, Action::CreateDatabase, "CREATE DATABASE `d`");
    let (a, b, c, e) = (rig.create("a", false), rig.create("b", true), rig.create("c", true), rig.create("e", true));
    rig.rows(&a, &[insert(at(1), 1, "a")]);
    rig.rows(&a, &[insert(at(2), 2, "b"), insert(at(8), 3, "c")]);
    let without_commit_ts = [(&b, with_old_values().format), (&c, Format::Canal(Canal::default()))]
        .map(|(shape, format)| (shape, Options { format, commit_ts: false, ..Options::default() }));
    for (shape, options) in &without_commit_ts {
        rig.directory.options = options.clone();
        rig.rows(shape, &[insert(at(1), 1, "a"), insert(at(2), 2, "b")]);
    }
    rig.catch_up(at(5), "").await;

    let columns = [Column::key("id", "INT"), Column::new("v", "VARCHAR"), Column::new("w", "INT")];
    rig.directory.ddl(&Shape::new("d", &e.table, columns), at(6), Action::AddColumn, "ALTER TABLE e ADD w INT");
    rig.directory.checkpoint(at(7));
    let mut reader = rig.target.connect().await;
    reader.query_drop("BEGIN; SELECT * FROM d.e").await.unwrap();
    let mut agent = rig.spawn("");
    rig.target.until_threads(1, "state LIKE 'Waiting for table%'").await;
    agent.kill();

    // A replay of the file in which it has stopped, and the later files.
    rig.directory.options = with_old_values();
    rig.rows(&a, &[insert(at(2), 2, "b"), insert(at(8), 3, "c")]);
    for (shape, options) in without_commit_ts {
        rig.directory.options = options;
        rig.rows(shape, &[update(at(8), 1, "a", "z")]);
    }
    rig.target.kill();
    rig.target.start().await;
    fs::create_dir_all(folder.parent().unwrap()).unwrap();
    fs::create_dir(folder).expect("a release is frozen only once");
    tar("-czf", &folder.join("directory.tar.gz"), &rig.directory.path());
    fs::write(folder.join("target.sql"), dump(&rig.target).await).unwrap();
}

async fn dump(target: &MariaDb) -> String {
    let (mut session, mut sql) = (target.connect().await, String::new());
    for database in ["ddlgate", "d"] {
        let (_, create): (String, String) =
            session.query_first(format!("SHOW CREATE DATABASE {database}")).await.unwrap().unwrap();
        writeln!(sql, "{create};\nUSE {database};").unwrap();
        for table in session.query::<String, _>(format!("SHOW TABLES FROM {database}")).await.unwrap() {
            let name = format!("{database}.`{table}`");
            let (_, create): (String, String) =
                session.query_first(format!("SHOW CREATE TABLE {name}")).await.unwrap().unwrap();
            writeln!(sql, "{create};").unwrap();
            for row in session.query::<mysql_async::Row, _>(format!("SELECT * FROM {name}")).await.unwrap() {
                let values: Vec<_> = row.unwrap().iter().map(|value| value.as_sql(false)).collect();
                writeln!(sql, "INSERT INTO `{table}` VALUES ({});", values.join(", ")).unwrap();
            }
        }
    }
    sql
}
