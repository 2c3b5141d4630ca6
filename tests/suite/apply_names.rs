//! What `agent apply` does with names on a target that has tables of its own.

use ddlgate_tests::*;

async fn until_it_has(target: &MariaDb, query: &str) {
    until(query, async || target.try_rows(query).await.is_ok_and(|rows| !rows.is_empty())).await;
}

#[tokio::test]
async fn a_copy_takes_no_name_from_a_table_with_rows_and_drops_only_its_own() {
    let (source, target, gate) =
        tokio::join!(MariaDb::new(&[]), MariaDb::new(&["--default-storage-engine=Aria"]), Gate::start());
    let table =
        |name: &str, id: u32| format!("CREATE TABLE {name} (id INT PRIMARY KEY); INSERT INTO {name} VALUES ({id});");
    let [a, b, prepared, stale] = [("a", 1), ("b", 2), ("prepared", 3), ("stale", 4)].map(|(name, id)| table(name, id));
    source.run(&format!("CREATE DATABASE d; USE d; {a} {b} {prepared} {stale}")).await;
    let theirs = [table("taken", 8), table("wanted", 8), table("theirs", 8)].concat();
    let empty =
        "CREATE TABLE prepared (id INT PRIMARY KEY, KEY own (id)) ENGINE = InnoDB; CREATE TABLE stale (old TEXT)";
    target.run(&format!("CREATE DATABASE m; USE m; {theirs} {empty}")).await;
    let _producer = gate.producer(&source, "").await;
    let servers = format!("--source {} --target {}", source.url("root"), target.url("root"));
    let routes = "--route d.twin=m.a --route d.inner=ddlgate --route d=m --route e=n";
    let agent = Process::spawn(&mut gate.cli(&format!("agent apply --feed {FEED} --tier copy {servers} {routes}")));
    until_it_has(&target, "SELECT 1 FROM m.a, m.b, m.prepared, m.stale WHERE stale.id = 4").await;
    assert_eq!(target.rows("SHOW INDEX FROM m.prepared WHERE key_name = 'own'").await.len(), 1);

    let taken = "CREATE TABLE IF NOT EXISTS taken (id INT PRIMARY KEY); INSERT INTO taken VALUES (5)";
    source.run(&format!("USE d; RENAME TABLE a TO c, b TO a, c TO b; {taken}; RENAME TABLE stale TO wanted")).await;
    agent.until_logged("the target has a table m.taken with rows").await;
    agent.until_logged("the target has a table m.wanted with rows").await;
    assert_eq!(
        target.value("SELECT CONCAT(a.id, b.id, taken.id, wanted.id) FROM m.a, m.b, m.taken, m.wanted").await,
        "2188"
    );
    target.run("DELETE FROM m.taken; DROP TABLE m.wanted").await;
    until_it_has(&target, "SELECT 1 FROM m.taken, m.wanted WHERE taken.id = 5 AND wanted.id = 4").await;

    source.run("CREATE DATABASE e; CREATE SEQUENCE e.s START WITH 6; CREATE TABLE e.t (n INT) ENGINE = MyISAM").await;
    until_it_has(&target, "SELECT 1 FROM n.s WHERE start_value = 6").await;
    until_it_has(&target, "SHOW TABLE STATUS FROM n WHERE name = 't' AND engine = 'InnoDB'").await;
    source.run("DROP DATABASE d; DROP DATABASE e").await;
    until("only the target's own table to be left", async || {
        target.rows("SHOW DATABASES LIKE 'n'").await.is_empty() && target.rows("SHOW TABLES FROM m").await.len() == 1
    })
    .await;
    assert_eq!(target.value("SELECT id FROM m.theirs").await, "8");

    source.run("CREATE DATABASE d; USE d; CREATE TABLE a (n INT)").await;
    until_it_has(&target, "SHOW TABLES FROM m LIKE 'a'").await;
    source.run("CREATE TABLE d.twin (n INT); CREATE TABLE d.inner (n INT)").await;
    agent.until_logged("cannot take d.twin too").await;
    agent.until_logged("in which the agent keeps its progress").await;
}
