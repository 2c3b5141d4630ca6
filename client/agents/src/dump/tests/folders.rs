use std::fs;

use super::*;

type Files = Vec<(&'static str, Vec<u8>)>;

fn folder(files: &Files) -> Result<Dump, Error> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    read_folder(folder.path(), Dialect::Mysql, None)
}

fn without(files: &Files, unwanted: &[&str]) -> Files {
    files.iter().filter(|(name, _)| !unwanted.contains(name)).cloned().collect()
}

fn with(files: &Files, name: &'static str, text: &str) -> Files {
    [without(files, &[name]), vec![(name, text.into())]].concat()
}

#[track_caller]
fn assert_refused(files: &Files, cause: &str) {
    let error = folder(files).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

fn table(name: &str) -> String {
    format!("CREATE TABLE IF NOT EXISTS `{name}` (\n  `id` int\n) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4;\n")
}

fn mydumpers() -> Files {
    let file =
        |sql: &str| format!("/*!40101 SET NAMES binary*/;\n/*!40103 SET TIME_ZONE='+00:00' */;\n{sql}").into_bytes();
    let stand_in = |name| file(&format!("CREATE TABLE IF NOT EXISTS `{name}`(\n`id` int\n) ENGINE=MEMORY;\n"));
    vec![
        ("metadata", "# Started dump at: 2026-03-10 06:00:00\n# Finished dump at: 2026-03-10 06:00:01\n".into()),
        ("shop-schema-create.sql", file("CREATE DATABASE /*!32312 IF NOT EXISTS*/ `shop`;\n")),
        ("mydumper_0-schema-create.sql.zst", zstd::encode_all(&*file("CREATE DATABASE `a/b`;\n"), 1).unwrap()),
        ("mydumper_0.mydumper_1-schema.sql.zst", zstd::encode_all(&*file(&table("名.前")), 1).unwrap()),
        ("shop.t-schema.sql", file(&table("t"))),
        ("shop.t.00000.sql", "rows, which are never opened".into()),
        ("shop.t-schema-triggers.sql", "nor are triggers".into()),
        ("shop.v-schema.sql", stand_in("v")),
        ("shop.v-schema-view.sql", file("DROP TABLE IF EXISTS `v`;\nCREATE VIEW `v` AS select 1 AS `id`;\n")),
        ("shop.w-schema.sql", stand_in("w")),
        ("._shop.t-schema.sql", vec![0, 5, 22, 7]),
        ("shop.old.x.y-schema.sql", file(&table("x.y"))),
    ]
}

#[test]
fn mydumpers_folder_gives_the_real_names() {
    let files = mydumpers();
    let tables = ["Table a/b.名.前", "Table shop.old.x.y", "Table shop.t", "View shop.w", "View shop.v"];
    let dump = folder(&files).unwrap();
    assert_eq!(names(&dump), [&["Database a/b.", "Database shop."][..], &tables].concat());
    assert_eq!(dump.definitions[3].name.database, "shop.old");

    assert_refused(&without(&files, &["mydumper_0-schema-create.sql.zst"]), "lacks the file \"mydumper_0-schema");
    assert_refused(&with(&without(&files, &["metadata"]), "metadata.partial", ""), "still running or has failed");
    assert_refused(&with(&files, "shop.t-schema.sql", ""), "in the file \"shop.t-schema.sql\": it lacks");
    assert_refused(&with(&files, "metadata", "Started dump at: 1\n"), "still running or has failed");
    let listing = folder(&with(&files, "metadata", "[`shop`.`t`]\nrows = 0\n[`shop`.`gone`]\n")).unwrap();
    assert!(listing.warnings.len() == 1 && listing.warnings[0].contains("shop.gone"));
}

#[test]
fn each_form_of_mydumpers_metadata_gives_the_servers_own_position() {
    for metadata in [
        "Started dump at: 1\nSHOW MASTER STATUS:\n\tLog: bin.000002\n\tPos: 7\n\tGTID:a:1-5, \nb:1\n\n\
         SHOW SLAVE STATUS:\n\tHost: h\n\tLog: other.000001\n\tPos: 4\n\tGTID:c:1\n\nFinished dump at: 2\n",
        "[master]\r\n# Channel_Name = ''\r\nFile = bin.000002\r\nPosition = 7\r\nExecuted_Gtid_Set = a:1-5,b:1\r\n",
        "[replication]\nSOURCE_LOG_POS = 4\n[source]\n# executed_gtid_set = \"a:1-5,b:1\"\n\
         # SOURCE_LOG_FILE = \"bin.000002\"\n# SOURCE_LOG_POS = 7\n\n[replication.c]\nSOURCE_LOG_POS = 4\n",
    ] {
        let dump = folder(&with(&mydumpers(), "metadata", metadata)).unwrap();
        assert_eq!(Vec::from_iter(dump.positions), ["a:1-5,b:1"]);
        assert_eq!(Vec::from_iter(dump.file_positions), ["bin.000002:7"]);
    }
}

const OF_DUMP: &str = r#"{"schemas": ["a b"], "basenames": {"a b": "a%20b"}, "tzUtc": true, "consistent": true,
    "gtidExecuted": "a:1-5,\nb:1", "binlogFile": "bin.000002", "binlogPosition": 7}"#;

fn mysql_shells() -> Files {
    let file = |sql: &str| format!("-- Host: localhost    Database: a b    Table: x\n{sql}").into_bytes();
    let view = file("/*!50001 DROP VIEW IF EXISTS `v`*/;\n/*!50001 CREATE VIEW `v` AS select 1 */;\n");
    vec![
        ("@.json", OF_DUMP.into()),
        ("@.done.json", "{}".into()),
        ("@.users.sql", "accounts, which are never opened".into()),
        ("a%20b.json", r#"{"includesDdl": true, "basenames": {"t.pre": "a%20b@t.pre", "v": "a%20b@v"}}"#.into()),
        ("a%20b.sql", "CREATE DATABASE /*!32312 IF NOT EXISTS*/ `a b`;\nUSE `a b`;\n".into()),
        ("a%20b@t.pre.sql", file(&table("t.pre"))),
        ("a%20b@t.pre@@0.tsv.zst", "nor are rows".into()),
        ("a%20b@v.pre.sql", view.clone()),
        ("a%20b@v.sql", view),
    ]
}

#[test]
fn mysql_shells_folder_is_read_by_its_lists_or_else_by_its_headers() {
    let (files, all) = (mysql_shells(), ["Database a b.", "Table a b.t.pre", "View a b.v"]);
    let dump = folder(&files).unwrap();
    assert_eq!((names(&dump), dump.warnings.len()), (all.map(String::from).into(), 0));
    assert_eq!(dump.definitions[1].statement.time_zone, "+00:00");
    assert_eq!(Vec::from_iter(dump.positions), ["a:1-5,b:1"]);
    assert_eq!(Vec::from_iter(dump.file_positions), ["bin.000002:7"]);
    assert_eq!(names(&folder(&without(&files, &["@.json", "a%20b.json"])).unwrap()), all);

    assert!(folder(&without(&files, &["@.done.json"])).unwrap().warnings[0].contains("did not finish"));
    let inconsistent = folder(&with(&files, "@.json", &OF_DUMP.replace("t\": true", "t\": false"))).unwrap();
    assert!(inconsistent.positions.is_empty() && inconsistent.warnings[0].contains("not of one position"));
    assert_refused(&without(&files, &["@.done.json", "a%20b.json"]), "still running or has failed");
    assert_refused(&without(&files, &["a%20b@v.sql"]), "lacks the file \"a%20b@v.sql\"");
    assert_refused(&with(&files, "@.json", "{\n\"basen"), "line 2 of \"@.json\"");
    assert_refused(&with(&files, "a%20b.json", r#"{"includesDdl": false}"#), "defines no table");
}

#[test]
fn in_any_other_folder_each_file_is_a_dump_and_none_may_contradict_another() {
    let of = |name| format!("-- Host: h    Database: d\n{}", table(name)).into_bytes();
    let files = vec![("d_t.sql", of("t")), ("d_u.sql", of("u")), ("copy.sql", of("t")), ("notes.txt", "?".into())];
    assert_eq!(names(&folder(&files).unwrap()), ["Table d.t", "Table d.u"]);
    assert_refused(
        &with(&files, "old.sql", "CREATE TABLE d.u (a INT);"),
        "\"d_u.sql\" and \"old.sql\" define the same",
    );
    assert_refused(&Vec::new(), "defines no table");
}
