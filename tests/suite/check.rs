//! `ddlgate check`, and the level of compatibility that a tier's policy demands.

use std::{fs, process::Command};

use ddlgate_client::{
    Condition, ConditionKind, ConditionReport, ConsumerName, Dialect, FeedOptions, Producer, Reason, Statement, Table,
    proto::{Compatibility, Fit},
};
use ddlgate_tests::*;
use serde_json::{Value, json};

/// Whether it passed, and all that it printed.
fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.env("DDLGATE_PASSWORD", PASSWORD).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn check(gate: &Gate, flags: &str, sql: &str) -> (bool, String) {
    outcome(gate.cli(&format!("check --feed {FEED} --database d {flags}")).arg(sql))
}

#[track_caller]
fn assert_outcome((passed, printed): (bool, String), passes: bool, parts: &[&str]) {
    assert_eq!(passed, passes, "{printed}");
    assert_contains(&printed, parts);
}

/// A feed that stands at 3, with no server behind it.
async fn feed() -> (Gate, Producer) {
    let gate = Gate::start().await;
    gate.client.create_feed(FEED, &FeedOptions::new(Dialect::Mariadb)).await.unwrap();
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    let ddls = [
        "CREATE DATABASE d",
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, s VARCHAR(9) NOT NULL, price DECIMAL(5,2), e ENUM('x','y'))",
        "CREATE TABLE child (id INT, CONSTRAINT f FOREIGN KEY (id) REFERENCES t (id))",
    ];
    for (position, sql) in (1..).zip(ddls) {
        register(&mut producer, position, sql).await;
    }
    (gate, producer)
}

async fn register(producer: &mut Producer, position: u64, sql: &str) {
    producer.register_ddl(position, &Statement::new(sql).in_database("d")).await.unwrap();
    producer.advance_watermark(position, "").await.unwrap();
}

#[tokio::test]
async fn each_statement_gets_its_fit_and_its_level_and_nothing_changes() {
    use {Compatibility as Level, Fit::*};
    let (gate, _) = feed().await;
    let stored = async || {
        let schema = gate.client.schema(FEED, &Table::new("d", "t"), 0).await.unwrap();
        (gate.client.ddls(FEED, 0).await.unwrap(), gate.client.tables(FEED, "", 0).await.unwrap(), schema)
    };
    let before = stored().await;
    let judge = async |sql: &str| {
        let statements = [Statement::new(sql).in_database("d")];
        gate.client.check_ddl(FEED, &statements).await.unwrap().statements.remove(0)
    };
    for (sql, level, narrows) in [
        ("ALTER TABLE t ADD c INT", Level::Full, false),
        ("ALTER TABLE t ADD c INT NOT NULL DEFAULT 1, DROP n", Level::Full, false),
        ("ALTER TABLE t ADD c INT NOT NULL", Level::Forward, false),
        ("ALTER TABLE t DROP s", Level::Backward, false),
        (
            "ALTER TABLE t MODIFY n BIGINT, MODIFY price DECIMAL(9,4), MODIFY e ENUM('z','y','x')",
            Level::Backward,
            false,
        ),
        ("ALTER TABLE t MODIFY s VARCHAR(3) NOT NULL", Level::Forward, true),
        ("ALTER TABLE t MODIFY s VARCHAR(9) CHARSET latin1 NOT NULL", Level::Forward, true),
        ("ALTER TABLE t MODIFY n INT NOT NULL", Level::Forward, false),
        ("ALTER TABLE t MODIFY n INT UNSIGNED", Level::None, true),
        ("ALTER TABLE t MODIFY price DECIMAL(5,3)", Level::None, true),
        ("ALTER TABLE t RENAME COLUMN n TO m", Level::None, false),
        ("RENAME TABLE t TO u", Level::Backward, false),
        ("DROP DATABASE d", Level::Backward, false),
        ("TRUNCATE child", Level::Full, false),
    ] {
        let checked = judge(sql).await;
        assert_eq!(
            (checked.fit(), checked.compatibility(), !checked.narrowings.is_empty()),
            (Fits, level, narrows),
            "{sql}"
        );
    }
    for (sql, fit, why) in [
        ("ALTER TABLE t DROP nope", DoesNotFit, "d.t has no column \"nope\""),
        ("ALTER TABLE t ADD N INT", DoesNotFit, "a second column"),
        ("ALTER TABLE t ADD PRIMARY KEY (n)", DoesNotFit, "a second index"),
        ("ALTER TABLE t DROP CONSTRAINT nope", DoesNotFit, "no constraint"),
        ("ALTER TABLE t DROP PARTITION p", DoesNotFit, "no partitions"),
        ("ALTER TABLE t ADD c INT AUTO_INCREMENT", DoesNotFit, "in no index"),
        ("ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES child (nope)", DoesNotFit, "no column \"nope\""),
        ("ALTER TABLE nope ADD c INT", DoesNotFit, "there is no table d.nope"),
        ("CREATE TABLE t (a INT)", DoesNotFit, "exists already"),
        ("RENAME TABLE t TO u, child TO u", DoesNotFit, "d.u exists already"),
        ("DROP TABLE t", DoesNotFit, "a foreign key of d.child"),
        ("ALTR TABLE t ADD c INT", DoesNotFit, "first word"),
        ("ALTER TABLE old.t ADD c INT", CannotBeJudged, "older than the feed"),
        ("ALTER TABLE t ADD c FROBNICATED", CannotBeJudged, "not understood at \"FROBNICATED\""),
        ("CREATE TABLE u SELECT 1", CannotBeJudged, "from a query"),
    ] {
        let checked = judge(sql).await;
        assert!(checked.fit() == fit && checked.why.contains(why), "{sql}: {checked:?}");
    }
    assert_eq!(stored().await, before);

    let many = vec![Statement::new("TRUNCATE d.t"); ddlgate_core::limits::CHECKED_STATEMENTS + 1];
    assert_eq!(gate.client.check_ddl(FEED, &many).await.unwrap_err().reason(), Some(Reason::LimitExceeded));
    assert_outcome(check(&gate, "", &"TRUNCATE t;".repeat(many.len())), false, &["more DDLs than one check takes"]);
}

#[tokio::test]
async fn a_folder_of_migrations_is_checked_in_the_order_of_its_versions() {
    let ((gate, _), folder) = (feed().await, tempfile::tempdir().unwrap());
    let save = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let check_folder = |flags| outcome(gate.cli(&format!("check --feed {FEED} {flags} --file")).arg(folder.path()));
    save("V1__ran_already.sql", "USE d; CREATE TABLE t (id INT)");
    save("V2__add.sql", "\u{feff}-- Adds c.\r\nUSE d;\r\nALTER TABLE t\r\n  ADD c INT;\r\nUPDATE t SET c = 1;\r\n");
    save("U2__add.sql", "ALTER TABLE d.t DROP c");
    save(
        "V10__narrow.sql",
        "CREATE USER u IDENTIFIED BY 'hunter2';\nDELIMITER //\n\
         CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW BEGIN SET NEW.c = 1; END//\nDELIMITER ;\n\
         ALTER TABLE t MODIFY c TINYINT, DROP n",
    );
    let misfit = "V1__ran_already.sql:1: CREATE TABLE t (id INT)\n  does not fit the catalog: d.t exists already";
    assert_outcome(check_folder(""), false, &[misfit, "4 DDLs: 3 fit, 1 does not fit."]);
    let narrowing = "narrows a type: the column \"c\" of d.t goes from int(11) to tinyint(4)";
    assert_outcome(check_folder("--after 1"), true, &["- c int", "+ c tinyint", "discards data", narrowing, "FORWARD"]);

    let (_, printed) = check_folder("--after V1 --json");
    let report: Value = serde_json::from_str(&printed).unwrap();
    let facts = |one: &Value| json!([one["line"], one["fit"], one["compatibility"], one["discards_data"]]);
    let facts = Value::from_iter(report["statements"].as_array().unwrap().iter().map(facts));
    assert_eq!(facts, json!([[3, "FITS", "FULL", false], [3, "FITS", "FULL", false], [5, "FITS", "FORWARD", true]]));
    assert_eq!(report["statements"][2]["tables"][0]["schema"]["columns"][4]["name"], "c");
    assert!(report["ok"] == true && !printed.contains("hunter2"));

    assert_outcome(check(&gate, "", "DROP TABLE old.t"), true, &["cannot be judged"]);
    assert_outcome(check(&gate, "--strict", "DROP TABLE old.t"), false, &["cannot be judged"]);
    assert_outcome(check(&gate, "", "SELECT 1"), false, &["no DDL"]);
    assert_outcome(check(&gate, "", "DROP TABLE `\x1b[2J`"), false, &["no table d.\\u{1b}[2J"]);
    assert_outcome(check_folder("--after 2"), false, &["V10__narrow.sql:3", "give --database"]);
}

#[tokio::test]
async fn a_policy_holds_what_the_check_said_it_would_and_a_report_of_drift_breaks_a_tier() {
    let (gate, mut producer) = feed().await;
    gate.run("tier create lake --feed main --initial-checkpoint 3");
    gate.run("tier create b --feed main --mode replica");
    gate.run("tier policy lake --feed main --approval on --reason test");
    assert_contains(&gate.run("tier policy lake --feed main --compatibility backward --reason test"), &["BACKWARD"]);
    assert_contains(&gate.run("status --feed main"), &["gated, with approval, BACKWARD"]);

    let sql = "ALTER TABLE t ADD c INT NOT NULL";
    let why = "breaks BACKWARD compatibility, since the column \"c\" of d.t is added without a default";
    assert_outcome(
        check(&gate, "", sql),
        true,
        &["tier b would apply it", "tier lake would hold it for approval", why],
    );
    assert_outcome(check(&gate, "", "ALTER TABLE t MODIFY n BIGINT"), true, &["tiers b, lake would apply it"]);
    register(&mut producer, 4, sql).await;
    assert_contains(&gate.conditions(ConditionKind::ApprovalAwaited).await[0].1.cause, &[why]);
    gate.run("ddl approve 4 --tier lake --feed main --reason test");
    assert_eq!(gate.conditions(ConditionKind::ApprovalAwaited).await, []);

    let drift =
        Condition::new(ConditionKind::SchemaDrift, "It lacks a column.", "").with_tables([Table::new("d", "t")]);
    let guard = ConsumerName::new(FEED, "b").into();
    gate.client.report_conditions(&guard, &ConditionReport::from_iter([drift])).await.unwrap();
    assert_outcome(check(&gate, "", "ALTER TABLE t ADD f INT"), false, &["tier b would break on it", "lacks a column"]);
    assert_outcome(check(&gate, "", "ALTER TABLE child ADD f INT"), true, &["tiers b, lake would apply it"]);
}

#[tokio::test]
async fn a_drifted_replica_and_a_target_of_the_other_flavour_break_where_the_check_said() {
    let (chain, target, gate) =
        tokio::join!(Chain::start(1), MariaDb::new_as(Flavor::MySql, &["--server-id=9"]), Gate::start());
    let (primary, replica) = (&chain.primary, &chain.replicas[0]);
    let (_producer, _guard) = (gate.producer(primary, "").await, gate.guard(replica, "").await);
    let (from, to) = (primary.url("root"), target.url("root"));
    let words = format!("agent apply --feed {FEED} --tier copy --source {from} --target {to} --exclude d.u");
    let _copy = Process::spawn(&mut gate.cli(&words));
    until("each agent to have described its server", async || {
        let servers = gate.client.conditions(FEED, None).await.unwrap().servers;
        let is_complete = |one: &ddlgate_client::proto::ListedServer| {
            one.server.as_ref().unwrap().variables.contains_key("catalog_is_complete")
        };
        servers.len() == 3 && is_complete(&servers[0])
    })
    .await;

    assert_outcome(check(&gate, "", "CREATE TABLE typo.t (a INT)"), false, &["there is no database \"typo\""]);
    assert_outcome(check(&gate, "", "CREATE DATABASE e; CREATE TABLE e.t (a TEXT)"), true, &["CHARSET latin1"]);
    assert_outcome(check(&gate, "", "ALTER TABLE t ADD c UUID"), true, &["tier copy would apply it", "is a char"]);
    let wide = |table| format!("ALTER TABLE d.{table} ADD c DECIMAL(60,35)");
    assert_outcome(check(&gate, "", &wide("u")), true, &["its filter leaves the table out"]);
    assert_outcome(
        check(&gate, "", &wide("t")),
        false,
        &["tier B would apply", "tier copy would break", "30 decimals"],
    );

    replica.run("SET sql_log_bin = 0; ALTER TABLE d.t ADD c INT").await;
    let look = format!("--server {}", primary.url("producer"));
    assert_outcome(check(&gate, &look, "ALTER TABLE u ADD c INT"), true, &["tier B would apply"]);
    assert_outcome(
        check(&gate, &look, &wide("t")),
        false,
        &["tier B would break on it: d.t has drifted there: column c"],
    );

    primary.run(&wide("t")).await;
    until("the replica to stop", async || replica.replication("Last_SQL_Errno").await == "1060").await;
    until("the copy to hold the table", async || {
        gate.conditions(ConditionKind::TableHeld).await.iter().any(|(_, held)| held.cause.contains("30 decimals"))
    })
    .await;
}
