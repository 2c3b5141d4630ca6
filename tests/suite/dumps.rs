//! `ddlgate schema import`, on what a real mariadb-dump writes.

use std::{fs, process::Command, time::Duration};

use ddlgate_tests::*;
use tempfile::{NamedTempFile, TempDir};
use tokio::time::timeout;

const SCHEMA: &str = r#"SET NAMES utf8mb4; CREATE DATABASE d CHARSET utf8mb4; CREATE DATABASE `e e` CHARSET latin1; USE d;
    CREATE TABLE t (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, token BINARY(3) DEFAULT 0xFF0027, mood ENUM('🙂'),
        name VARCHAR(40) DEFAULT 'it''s; a \\ "x"\nDELIMITER ;;' COMMENT '-- b /* c',
        seen TIMESTAMP NULL DEFAULT '2020-01-02 03:04:05');
    CREATE TABLE `名;``前` (t BIGINT UNSIGNED, FOREIGN KEY (t) REFERENCES t (id));
    CREATE TABLE `e e`.parts (a TEXT, n INT) PARTITION BY HASH (n) PARTITIONS 2;
    CREATE SEQUENCE s; CREATE VIEW v AS SELECT id, ';' AS x FROM t;
    INSERT INTO t (name) VALUES ('x''; CREATE TABLE evil (a INT); -- \\');
    CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW BEGIN SET NEW.name = ';;'; /* it's */ END;
    CREATE PROCEDURE p() BEGIN DROP TABLE t; CREATE TABLE inside (a INT); END;
    SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES';
    CREATE FUNCTION "e e".f() RETURNS TEXT DETERMINISTIC RETURN '\'"#;

/// With standard error in the file. An underscore in a word stands for a space.
fn dump(source: &MariaDb, words: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut command = Command::new(tool("mariadb-dump"));
    command.args(["--no-defaults", "--default-character-set=utf8mb4", "-uroot", "-h127.0.0.1"]);
    command.arg(format!("-P{}", source.port)).args(words.split(' ').map(|word| word.replace('_', " ")));
    command.stdout(file.as_file().try_clone().unwrap()).stderr(file.as_file().try_clone().unwrap()).status().unwrap();
    file
}

fn import(gate: &Gate, feed: &str, flags: &str, file: &NamedTempFile) -> Process {
    Process::spawn(gate.cli(&format!("schema import --feed {feed} {flags}")).arg(file.path()))
}

#[tokio::test]
async fn a_dump_with_any_options_gives_the_servers_tables_or_a_reason() {
    let (source, gate) = (MariaDb::new(&["--default-time-zone=+05:30"]).await, Gate::start().await);
    source.run(SCHEMA).await;
    let end = source.end_of_log().await;
    let create = |feed: &str| gate.run(&format!("feed create {feed} --dialect mariadb --initial-watermark {end}"));
    let cases = [
        ("--no-data d", "--database d", "3 tables match"),
        ("--no-data --routines --events --add-drop-database --databases d e_e", "", "4 tables match"),
        ("--no-data --compact --databases d e_e", "", "4 tables match"),
        ("--all-databases --skip-comments", "", "4 tables match"),
    ];
    for (n, (options, scope, matching)) in cases.into_iter().enumerate() {
        let feed = format!("feed{n}");
        create(&feed);
        let printed = import(&gate, &feed, "", &dump(&source, options)).success().await;
        assert_contains(&printed, &["imported", "warning: a label of d.t."]);
        assert_contains(&Process::spawn(&mut gate.verify(&feed, &source, scope)).success().await, &[matching]);
    }

    create(FEED);
    let (whole, cut, nameless) = (dump(&source, "-d d"), dump(&source, "-d d"), dump(&source, "-d --compact d"));
    cut.as_file().set_len(fs::metadata(cut.path()).unwrap().len() / 2).unwrap();
    for (file, flags, cause) in [
        (&cut, "", "cut short"),
        (&nameless, "", "give --database"),
        (&whole, "--position 0-1-1", "the feed begins at"),
        (&dump(&source, "-d --force d t nothing"), "", "says that the dump failed"),
        (&dump(&source, "-d --skip-opt d"), "", "lacks its character set"),
        (&dump(&source, "--no-create-info d"), "", "defines no table"),
        (&dump(&source, "-d --xml d"), "", "nothing that a dump holds"),
    ] {
        assert_contains(&import(&gate, FEED, flags, file).failure().await, &[cause]);
    }
    let dry_run = import(&gate, FEED, "--dry-run", &whole).success().await;
    assert_contains(&dry_run, &["CREATE TABLE `t`", "would import 3 tables, 1 view"]);
    assert_eq!(gate.client.tables(FEED, "", 0).await.unwrap(), []);

    let mut from_stdin = gate.cli(&format!("schema import --feed {FEED} --database d -"));
    assert!(from_stdin.stdin(nameless.reopen().unwrap()).output().unwrap().status.success());
    assert_eq!(gate.client.tables(FEED, "d", 0).await.unwrap().len(), 3);
}

#[tokio::test]
async fn a_dump_at_its_own_position_cures_the_later_history_and_a_stale_one_is_refused() {
    let (source, gate) = (MariaDb::new(&[]).await, Gate::start().await);
    source.run("CREATE DATABASE d CHARSET utf8mb4; CREATE TABLE d.t (a INT)").await;
    let _producer = gate.producer(&source, "--no-import").await;
    source.run("SET NAMES utf8mb4; CREATE TABLE d.known (e ENUM('🙂'))").await;
    let (placed, unplaced) = (dump(&source, "-d --master-data=2 --gtid -B d"), dump(&source, "-d d"));
    source.run("ALTER TABLE d.t ADD b TEXT; RENAME TABLE d.t TO d.u; ALTER TABLE d.known ADD n INT").await;
    assert_contains(&gate.refuted(&source, "").await, &["d.u: unknown"]);

    assert_contains(&import(&gate, FEED, "", &unplaced).failure().await, &["CONFLICTING_DDL", "known"]);
    for _ in 0..2 {
        assert_contains(&import(&gate, FEED, "", &placed).success().await, &["at 30", "the dump's own position"]);
        assert_contains(&gate.verified(&source).await, &["2 tables match"]);
    }
    assert_contains(&gate.run(&format!("schema show --feed {FEED} d.known")), &["🙂"]);
}

/// On a busy machine, Debian 12's mydumper hangs in about one run of twenty, so a run that takes long is begun anew.
async fn mydump(source: &MariaDb, options: &str) -> TempDir {
    for seconds in [5, 10, 10, 20, 20, 60] {
        let folder = TempDir::new().unwrap();
        let mut mydumper = Command::new(tool("mydumper"));
        mydumper.args(["--defaults-file=/dev/null", "--user=root", "--host=127.0.0.1", "--regex=^(d|e e)"]);
        mydumper.arg(format!("--port={}", source.port)).args(options.split(' ')).arg("--outputdir").arg(folder.path());
        if timeout(Duration::from_secs(seconds), Process::spawn(&mut mydumper).success()).await.is_ok() {
            return folder;
        }
    }
    panic!("mydumper hung in every run");
}

#[tokio::test]
async fn the_folder_of_a_real_mydumper_gives_the_servers_tables_at_its_position() {
    let (source, gate) = (MariaDb::new(&["--default-time-zone=+05:30"]).await, Gate::start().await);
    source.run(SCHEMA).await;
    // Debian 12's mydumper takes a sequence for a table, and fails at a backtick in a name.
    source.run("RENAME TABLE d.`名;``前` TO d.`名;前`").await;
    source.run("DROP SEQUENCE d.s; CREATE DATABASE `d.t`; CREATE TABLE `d.t`.`u.v` (a TEXT)").await;
    let end = source.end_of_log().await;
    for (feed, options) in [("plain", "--no-data"), ("packed", "--compress --triggers --routines")] {
        let folder = mydump(&source, options).await;
        gate.run(&format!("feed create {feed} --dialect mariadb --initial-watermark {end}"));
        let import = Process::spawn(gate.cli(&format!("schema import --feed {feed}")).arg(folder.path()));
        assert_contains(&import.success().await, &["3 databases, 4 tables, 1 view", "the dump's own position"]);
        assert_contains(&Process::spawn(&mut gate.verify(feed, &source, "")).success().await, &["4 tables match"]);
    }
}
