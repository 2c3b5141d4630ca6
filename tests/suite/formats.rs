//! The frozen data directory and backup of every format open, and answer as they did.
//!
//! `DDLGATE_FREEZE=1 tests/run formats` writes those of a new format, from its records in `format-N.txt` and
//! `format-N-groups.txt`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use ddlgate_client::{Statement, Table};
use ddlgate_migrations::{Format, backup::Writer};
use ddlgate_tests::*;
use serde_json::Value;

/// Together they read a record of every kind that the API shows.
const QUESTIONS: [&str; 8] = [
    "status --feed main",
    "ddl list --feed main",
    "schema show --feed main --position 12 e.v",
    "schema history --feed main d.u",
    "explain --feed main --tier x",
    "explain --feed main --tier r",
    "audit --feed main",
    "group show",
];

pub fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../migrations/fixtures")
}

fn answers(gate: &Gate) -> Value {
    QUESTIONS
        .iter()
        .map(|words| (*words, serde_json::from_str::<Value>(&gate.run(&format!("{words} --json"))).unwrap()))
        .collect()
}

/// A later release may add fields and entries, and word its sentences otherwise.
fn assert_holds(now: &Value, frozen: &Value, free: &[&str], path: &str) {
    match frozen {
        Value::Object(fields) => (fields.iter().filter(|(name, _)| !free.contains(&name.as_str())))
            .for_each(|(name, field)| assert_holds(&now[name], field, free, &format!("{path} / {name}"))),
        Value::Array(items) => {
            (items.iter().enumerate()).for_each(|(n, item)| assert_holds(&now[n], item, free, &format!("{path} / {n}")))
        }
        _ => assert_eq!(now, frozen, "{path}"),
    }
}

/// Format 1 has them only in the summaries, from which its upgrade takes them.
async fn assert_audited_ddls_are_named(gate: &Gate) {
    let entries = gate.client.audit_entries(FEED).await.unwrap();
    let named = entries.iter().filter_map(|entry| Some((&*entry.action, &*entry.tier, entry.ddl?.position)));
    assert_eq!(Vec::from_iter(named), [("ApproveDdl", "x", 21), ("ReplaceDdl", "x", 13), ("SkipDdl", "x", 11)]);
}

pub fn tar(action: &str, archive: &Path, directory: &Path) {
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--no-same-owner", action]).arg(archive).arg("-C").arg(directory).arg(".");
    assert!(tar.status().unwrap().success());
}

async fn freeze(gate: &mut Gate, folder: &Path) {
    let mut writer = Writer::default();
    for (suffix, prefix) in [("", &b"\x04main"[..]), ("-groups", b"\x80\0")] {
        for line in fs::read_to_string(format!("{}{suffix}.txt", folder.display())).unwrap().lines() {
            let (key, value) = line.split_once(' ').unwrap();
            writer.add(&[prefix, &hex::decode(key).unwrap()].concat(), Some(&hex::decode(value).unwrap()));
        }
    }
    fs::create_dir(folder).expect("a format is frozen only once");
    fs::write(folder.join("backup"), writer.finish()).unwrap();
    gate.restore(&folder.join("backup")).await;
    // These commits are only in the journal. The statement is large enough to be staged, and need not stay.
    gate.run("feed create gone --dialect mysql");
    let statement = Statement::new(format!("TRUNCATE /* {} */ d.t", " ".repeat(300_000)));
    gate.client.join_producer("gone", "").await.unwrap().register_ddl(1, &statement).await.unwrap();
    gate.client.repair("gone", "it was only staged").delete_feed().await.unwrap();
    gate.run("tier create journaled --feed main --mode replica");
    gate.run(&format!("backup {}", folder.join("backup").display()));
    fs::write(folder.join("answers.json"), format!("{:#}\n", answers(gate))).unwrap();
    gate.server.kill();
    tar("-czf", &folder.join("data.tar.gz"), &gate.data_dir());
}

#[tokio::test]
async fn the_data_directory_and_backup_of_every_format_open_whole() {
    let mut gate = Gate::start_with(&["--retention", "forever"]).await;
    let folder_of = |format| fixtures().join(format!("format-{format}"));
    if env::var_os("DDLGATE_FREEZE").is_some() {
        freeze(&mut gate, &folder_of(Format::CURRENT.0)).await;
    }
    let sentences = ["message", "root_causes", "stored_bytes"];
    for folder in (1..=Format::CURRENT.0).map(folder_of) {
        let frozen: Value = serde_json::from_slice(&fs::read(folder.join("answers.json")).unwrap()).unwrap();
        gate.server.kill();
        fs::remove_dir_all(gate.data_dir()).unwrap();
        fs::create_dir(gate.data_dir()).unwrap();
        tar("-xzf", &folder.join("data.tar.gz"), &gate.data_dir());
        gate.restart().await;
        assert_holds(&answers(&gate), &frozen, &sentences, "the directory");
        assert_audited_ddls_are_named(&gate).await;

        gate.restore(&folder.join("backup")).await;
        assert_holds(&answers(&gate), &frozen, &[&sentences[..], &["incarnation"]].concat(), "the backup");
        assert_audited_ddls_are_named(&gate).await;
    }
}

#[tokio::test]
async fn a_table_of_format_1_has_its_checks_and_partitions_once_it_is_imported_again() {
    let mut gate = Gate::start_with(&["--retention", "forever"]).await;
    gate.restore(&fixtures().join("format-1/backup")).await;
    let table = Table::new("d", "k");
    let known = async || {
        let schema = gate.client.schema(FEED, &table, 1).await.unwrap();
        ([schema.checks_known, schema.partitioning_known, schema.directions_known], schema.checks.len(), schema.engine)
    };
    assert_eq!(known().await, ([false; 3], 0, String::new()));
    let shown = gate.run(&format!("schema show --feed {FEED} --position 1 d.k"));
    assert_contains(&shown, &["Not known: its checks, its partitions"]);

    let create = Statement::new("CREATE TABLE d.k (a INT, CHECK (a > 0)) ENGINE=InnoDB");
    assert!(gate.client.repair(FEED, "upgrade").set_schema(1, &[create]).await.unwrap());
    assert_eq!(known().await, ([true; 3], 1, "innodb".into()));
}
