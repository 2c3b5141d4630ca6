//! What `ddlgate verify` compares beyond columns and keys, what it says that it could not compare, and `--all-tiers`.

use ddlgate_tests::*;
use serde_json::Value;

const TABLE: &str = "(id INT, n INT, s VARCHAR(9), g INT AS (id + n * 2), KEY k (n DESC), \
    CONSTRAINT NAME CHECK (n != -1 AND LOWER(s) IN ('a', 'b')))";
const PARTITIONS: &str =
    "(id INT) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (10), PARTITION b VALUES LESS THAN MAXVALUE)";

fn verify(gate: &Gate, server: &MariaDb, flags: &str) -> Process {
    Process::spawn(&mut gate.cli(&format!("verify --feed {FEED} --server {} {flags}", server.url("root"))))
}

fn trigger(name: &str, table: &str) -> String {
    format!("CREATE TRIGGER d.{name} BEFORE INSERT ON d.{table} FOR EACH ROW SET @a = 1;")
}

async fn a_replica_matches_only_with_its_engines_checks_partitions_views_and_triggers(flavor: Flavor) {
    let (chain, gate) = tokio::join!(Chain::start_as(flavor, 1, &[]), Gate::start());
    let (primary, replica) = (&chain.primary, &chain.replicas[0]);
    primary.run(&format!("{} CREATE VIEW d.old AS SELECT 1", trigger("old", "t"))).await;
    let _producer = gate.producer(primary, "").await;
    let drifts = [
        ("(id INT)", "ENGINE=MyISAM", "engine: the catalog has innodb, the server has myisam"),
        (TABLE, "DROP CONSTRAINT c1", "check c1: the catalog has n != -1 AND"),
        (
            TABLE,
            "DROP CONSTRAINT c2; ALTER TABLE t2 ADD CONSTRAINT c2 CHECK (n != -1 AND LOWER(s) IN ('a', 'c'))",
            "check c2",
        ),
        (TABLE, "MODIFY g INT AS ((id + n) * 2)", "expression of column g: the catalog has id + n * 2"),
        (TABLE, "DROP KEY k; ALTER TABLE t4 ADD KEY k (n)", "index k: the catalog has the descending parts (1)"),
        (PARTITIONS, "REMOVE PARTITIONING", "partitioning: the catalog has RANGE (id), the server has none"),
        (PARTITIONS, "DROP PARTITION a", "partition a: the catalog has LESS THAN (10), the server has none"),
    ];
    let each = |text: &dyn Fn(usize, &str, &str) -> String| {
        String::from_iter(drifts.iter().enumerate().map(|(n, (table, drift, _))| text(n, table, drift)))
    };
    let tables = each(&|n, table, _| format!("CREATE TABLE t{n} {};", table.replace("NAME", &format!("c{n}"))));
    let triggers = [trigger("lost", "u"), trigger("moved", "a"), trigger("went", "b")].concat();
    primary
        .run(&format!(
            "USE d; {tables} CREATE TABLE a (n INT); CREATE TABLE b (n INT); CREATE TABLE c (n INT); {triggers} \
             RENAME TABLE a TO renamed; DROP TABLE b; CREATE VIEW v AS SELECT 1"
        ))
        .await;
    replica.until_caught_up_with(primary).await;
    let source = format!("--source {}", primary.url("root"));
    let clean = verify(&gate, replica, &source).success().await;
    assert!(clean.ends_with("11 tables match the catalog\n") && clean.lines().count() == 1, "{clean}");

    let alters = each(&|n, _, drift| format!("ALTER TABLE t{n} {drift};"));
    let objects = "DROP TRIGGER old; DROP TRIGGER lost; DROP TRIGGER moved; DROP VIEW old; CREATE VIEW w AS SELECT 1";
    replica.run(&format!("USE d; SET sql_log_bin = 0; {alters} {} {objects}", trigger("stray", "c"))).await;
    let printed = verify(&gate, replica, &source).failure().await;
    for (n, (.., difference)) in drifts.iter().enumerate() {
        assert_contains(&printed, &[&format!("d.t{n}: {difference}")]);
    }
    let [missing, extra] = ["the catalog has one, the server has none", "the catalog has none, the server has one"];
    for object in ["d.t: trigger old", "d.u: trigger lost", "d.renamed: trigger moved", "d.old: view"] {
        assert_contains(&printed, &[&format!("{object}: {missing}")]);
    }
    assert_contains(&printed, &[&format!("d.c: trigger stray: {extra}"), &format!("d.w: view: {extra}")]);
    assert_contains(&printed, &["0 tables match the catalog, and 13 do not"]);

    // The server prints both of these otherwise than they were written.
    let rewritten = "CREATE TABLE e.t (n INT, at DATE, CONSTRAINT c CHECK (NOT (n > 0))) \
                     PARTITION BY RANGE (TO_DAYS(at)) (PARTITION a VALUES LESS THAN (TO_DAYS('2030-01-01')))";
    primary.run(&format!("CREATE DATABASE e; {rewritten}")).await;
    let omitted = ["e.t: not compared: the expression of check c, the bounds of 1", "as far as could be compared"];
    assert_contains(&gate.verified(primary).await, &[omitted[0], omitted[1], "grant it TRIGGER"]);
}

mod mariadb {
    use super::*;

    on_flavor!(Flavor::MariaDb, a_replica_matches_only_with_its_engines_checks_partitions_views_and_triggers);
}

mod mysql {
    use super::*;

    on_flavor!(Flavor::MySql, a_replica_matches_only_with_its_engines_checks_partitions_views_and_triggers);
}

#[tokio::test]
async fn one_run_takes_every_replica_and_knows_what_the_filters_above_it_leave_out() {
    let (chain, gate) = tokio::join!(Chain::start(2), Gate::start());
    let (primary, relay, last) = (&chain.primary, &chain.replicas[0], &chain.replicas[1]);
    relay.run("STOP SLAVE; SET GLOBAL replicate_wild_ignore_table = 'd.skip%'; START SLAVE").await;
    let (_producer, _guards) = (gate.producer(primary, "").await, gate.guards(&chain.replicas).await);
    gate.run("tier create lake --feed main");
    primary.run("CREATE TABLE d.skipped (a INT); ALTER TABLE d.u ADD a INT").await;
    last.until_caught_up_with(primary).await;
    until("the guards to have reported", async || {
        let tiers = gate.status().await.tiers;
        gate.client.conditions(FEED, None).await.unwrap().servers.len() == 3
            && tiers.iter().filter(|tier| !tier.source_server.is_empty()).count() == 2
    })
    .await;
    let filtered = "not compared, since a replication filter leaves them out: d.skipped";
    let printed = verify(&gate, primary, "--all-tiers").success().await;
    assert_contains(&printed, &["3 tables match", &format!("tier B: {filtered}"), &format!("tier C: {filtered}")]);
    assert_contains(&printed, &["tier lake: not compared: it is no replica"]);

    last.run("SET sql_log_bin = 0; ALTER TABLE d.t ADD stray INT").await;
    let report: Value = serde_json::from_str(&verify(&gate, primary, "--all-tiers --json").failure().await).unwrap();
    let findings =
        [&report, &report["tiers"][0], &report["tiers"][1]].map(|one| one["findings"].as_array().unwrap().len());
    assert_eq!((findings, &report["tiers"][1]["tier"]), ([0, 0, 1], &"C".into()));

    // The login goes to no host that a guard has merely named.
    let by_name = format!("verify --feed {FEED} --all-tiers --server mysql://root@localhost:{}", primary.port);
    assert_contains(&Process::spawn(&mut gate.cli(&by_name)).failure().await, &["give --allow-host 127.0.0.1"]);
    let allowed = Process::spawn(&mut gate.cli(&format!("{by_name} --allow-host 127.0.0.1"))).failure().await;
    assert_contains(&allowed, &["tier C: d.t: column stray"]);
}
