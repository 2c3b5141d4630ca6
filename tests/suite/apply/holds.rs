//! A table that cannot go on stands still, and all others go on.

use mysql_async::prelude::Queryable;

use super::*;

#[tokio::test]
async fn a_row_that_collides_is_missing_or_does_not_fit_holds_its_table_through_ddls_and_a_kill() {
    let copied = Copied::start(Log::MariaDb, Flavor::MariaDb).await;
    copied.run(&filled(&["taken", "lacking", "narrow", "spare", "other"])).await;
    copied.run("CREATE TABLE child (id INT PRIMARY KEY, owner INT, FOREIGN KEY (owner) REFERENCES lacking (id) ON DELETE CASCADE)").await;
    copied.run("CREATE TABLE coarse (price DECIMAL(5,2))").await;
    copied.catch_up("").await;
    let by_hand = "ALTER TABLE coarse MODIFY price DECIMAL(5,1); INSERT INTO taken VALUES (4711, 'by hand'); DELETE FROM lacking WHERE id = 2; ALTER TABLE narrow MODIFY v VARCHAR(2)";
    copied.target.run(&format!("USE d; {by_hand}")).await;
    copied
        .run(
            "INSERT INTO taken VALUES (10, 'before'); INSERT INTO taken VALUES (11, 'x'), (4711, 'secret'), (12, 'x'); \
             UPDATE lacking SET v = 'new'; INSERT INTO child VALUES (1, 1), (2, 3); DELETE FROM lacking WHERE id = 3; \
             INSERT INTO coarse VALUES (1.25); INSERT INTO narrow VALUES (77, 'too long'); INSERT INTO spare VALUES (10, 'goes on'); \
             RENAME TABLE taken TO swap, spare TO taken, swap TO spare; INSERT INTO taken VALUES (20, 'was spare'); \
             ALTER TABLE spare ADD n INT DEFAULT 7; CREATE TABLE twin LIKE spare; INSERT INTO twin VALUES (1, 'x', 1); \
             INSERT INTO other VALUES (10, 'past them')",
        )
        .await;

    let failure = copied.spawn("--until-caught-up --give-up-after 2").failure().await;
    assert_contains(&failure, &["nothing but held work is left"]);
    let mut agent = copied.spawn("");
    copied.until_held(&["d.taken", "id = 4711", "collides"]).await;
    copied.until_held(&["d.lacking", "with d.child", "id = 2", "missing"]).await;
    copied.until_held(&["d.narrow", "id = 77", "too long for column 'v'"]).await;
    copied.until_held(&["d.coarse", "would round"]).await;
    assert!(!copied.gate.run("status").contains("secret"));
    for rows in
        ["d.other WHERE id = 10", "d.taken WHERE id = 10", "d.spare WHERE id = 10", "d.taken WHERE v = 'by hand'"]
    {
        assert!(copied.has(rows).await, "{rows}");
    }
    assert!(!copied.has("d.child").await && !copied.has("d.taken WHERE id = 11").await);
    assert!(copied.checkpoint(TIER).await < copied.end().await);

    agent.kill();
    copied.run("INSERT INTO other VALUES (11, 'again'); INSERT INTO spare VALUES (30, 'later', 1)").await;
    let mut agent = copied.spawn("");
    copied.until_has("d.other WHERE id = 11").await;
    let mended = "ALTER TABLE coarse MODIFY price DECIMAL(5,2); DELETE FROM taken WHERE id = 4711; INSERT INTO lacking VALUES (2, 'b'); ALTER TABLE narrow MODIFY v VARCHAR(20)";
    copied.target.run(&format!("USE d; {mended}")).await;
    copied.until_equal(&mut agent).await;
    assert!(!agent.log().contains("snapshot"), "{}", agent.log());
}

#[tokio::test]
async fn a_ddl_that_waits_for_a_lock_or_an_approval_holds_only_its_tables() {
    let copied = Copied::start(Log::MySql, Flavor::MariaDb).await;
    copied.run(&filled(&["slow", "doomed", "other", "log1"])).await;
    copied.catch_up("--exclude d.log*").await;
    copied.gate.run(&format!("tier policy {TIER} --feed {FEED} --approval on --reason careful"));
    let mut agent = copied.spawn("--exclude d.log*");
    let mut reader = copied.target.connect().await;
    reader.query_drop("BEGIN; SELECT * FROM d.slow").await.unwrap();

    copied.run("DROP TABLE log1; CREATE TABLE log1 (id INT); RENAME TABLE log1 TO entered").await;
    let left_out = copied.end().await - 20;
    copied.run("ALTER TABLE slow ADD n INT; INSERT INTO slow VALUES (10, 'behind it', 1); DROP TABLE doomed").await;
    let dropped = copied.end().await;
    copied
        .run(&format!(
            "{} INSERT INTO other VALUES (10, 'past them'); INSERT INTO entered VALUES (1)",
            filled(&["doomed"])
        ))
        .await;
    copied.until_has("d.other WHERE id = 10").await;
    copied.until_has("d.entered").await;
    copied.until_held(&["d.doomed", &format!("ddl approve {dropped}")]).await;

    reader.query_drop("COMMIT").await.unwrap();
    copied.until_has("d.slow WHERE n = 1").await;
    for position in [dropped, left_out] {
        copied.gate.run(&format!("ddl approve {position} --feed {FEED} --tier {TIER} --reason checked"));
    }
    copied.until_equal(&mut agent).await;
}

#[tokio::test]
async fn a_held_table_whose_log_is_purged_is_snapshotted() {
    let copied = Copied::start(Log::MariaDb, Flavor::MariaDb).await;
    copied.run(&filled(&["t", "other"])).await;
    copied.catch_up("").await;
    copied.target.run("DELETE FROM d.t WHERE id = 2").await;
    let mut agent = copied.spawn("");
    copied.run("DELETE FROM t; RENAME TABLE t TO u; INSERT INTO u VALUES (5, 'later')").await;
    copied.until_held(&["d.t", "id = 2"]).await;
    copied.run("FLUSH BINARY LOGS; INSERT INTO other VALUES (10, 'in the next file')").await;
    copied.until_has("d.other WHERE id = 10").await;
    copied.end().await;
    until("the purge", async || {
        copied.run("PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY").await;
        copied.source.rows("SHOW BINARY LOGS").await.len() == 1
    })
    .await;
    copied.until_equal(&mut agent).await;
}

#[tokio::test]
async fn a_value_that_the_other_flavor_cannot_store_is_a_hold() {
    let copied = Copied::start(Log::MariaDb, Flavor::MySql).await;
    let create = |name| format!("CREATE TABLE {name} (id INT PRIMARY KEY, span TIME(6));");
    let insert = |name| format!("INSERT INTO {name} VALUES (7, '838:59:59.5');");
    copied.run(&[create("existing"), insert("existing"), create("later")].concat()).await;
    let _agent = copied.spawn("");
    copied.until_held(&["d.existing", "id = 7", "`span`"]).await;
    copied.run(&insert("later")).await;
    copied.until_held(&["d.later", "id = 7", "`span`"]).await;
    assert!(!copied.has("d.existing").await && !copied.has("d.later").await);
    assert!(!copied.gate.run("status").contains("838:59"));
}

#[tokio::test]
async fn a_foreign_key_that_is_dropped_for_an_alter_is_back_after_a_kill() {
    let copied = Copied::start(Log::MySql, Flavor::MariaDb).await;
    copied
        .run(
            "CREATE TABLE shop (k VARCHAR(3) PRIMARY KEY, up VARCHAR(3), FOREIGN KEY (up) REFERENCES shop (k)); \
             CREATE TABLE cart (k VARCHAR(3), FOREIGN KEY (k) REFERENCES shop (k))",
        )
        .await;
    copied.catch_up("").await;
    let mut reader = copied.target.connect().await;
    reader.query_drop("BEGIN; SELECT * FROM d.cart").await.unwrap();
    copied.run("ALTER TABLE shop MODIFY k VARCHAR(9), RENAME TO store").await;
    let mut agent = copied.spawn("");
    copied.target.until_threads(1, "state LIKE '%metadata lock%'").await;
    agent.kill();
    reader.query_drop("COMMIT").await.unwrap();
    copied.catch_up("").await;
    copied.difference(&[]).await.unwrap();
}
