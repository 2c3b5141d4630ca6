//! Tables that a statement's text does not settle by itself. The catalog derives each as the server made it.

use ddlgate_client::Table;
use ddlgate_tests::*;

on_every_flavor!(
    the_servers_default_engine_decides_keys_and_hidden_columns,
    a_label_is_what_is_left_of_it_on_its_way_from_the_client,
    no_nesting_that_a_server_takes_is_too_deep,
    the_index_of_an_imported_foreign_key_is_renamed_with_it,
    verify_compares_only_the_columns_of_a_table_that_the_server_cannot_open,
    verify_tells_a_question_mark_from_the_character_that_it_stands_for,
);

/// Its producer does not ask the source, so all that the catalog knows comes from the log.
async fn derived(flavor: Flavor, flags: &[&str], sql: &str) -> Tailed {
    let (source, gate) = (MariaDb::new_as(flavor, flags).await, Gate::start().await);
    let producer = gate.producer(&source, "--no-import").await;
    source.run(&format!("CREATE DATABASE d CHARSET utf8mb4; USE d; {sql}")).await;
    gate.verified(&source).await;
    Tailed { producer, source, gate }
}

async fn printed(tailed: &Tailed) -> Vec<String> {
    changes(&tailed.catch_up("x", "").await)
}

async fn the_servers_default_engine_decides_keys_and_hidden_columns(flavor: Flavor) {
    let unique = if flavor.is_mariadb() { "UNIQUE" } else { "KEY" };
    let sql = format!(
        "SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(255), {unique} (s), up INT, \
         FOREIGN KEY (up) REFERENCES t (id)); INSERT INTO t VALUES (1, 'x', 7)"
    );
    let tailed = derived(flavor, &["--default-storage-engine=MyISAM"], &sql).await;
    assert_eq!(printed(&tailed).await, ["insert t {id:1,s:x,up:7}"]);
}

async fn a_label_is_what_is_left_of_it_on_its_way_from_the_client(flavor: Flavor) {
    let sql = "SET NAMES utf8mb3, sql_mode = ''; CREATE TABLE a (e ENUM('👍 é')); \
               SET NAMES utf8mb4, collation_connection = latin1_bin; CREATE TABLE b (e ENUM('👍 é')); \
               CREATE TABLE c (e ENUM(x'ff61') CHARSET binary); \
               INSERT INTO a VALUES (1); INSERT INTO b VALUES (1); INSERT INTO c VALUES (1)";
    let tailed = derived(flavor, &[], sql).await;
    assert_eq!(printed(&tailed).await, ["insert a {e:???? é}", "insert b {e:? é}", "insert c {e:?a}"]);
}

async fn no_nesting_that_a_server_takes_is_too_deep(flavor: Flavor) {
    let depth = if flavor.is_mariadb() { 30_000 } else { 3_000 };
    let deep = format!("{}a{}", "(".repeat(depth), ")".repeat(depth));
    let sql = format!("CREATE TABLE t (a INT, b INT AS ({deep})); CREATE VIEW v AS SELECT {deep} AS n FROM t");
    let tailed = derived(flavor, &[], &sql).await;
    assert_contains(&tailed.gate.verified(&tailed.source).await, &["1 table matches"]);
}

async fn the_index_of_an_imported_foreign_key_is_renamed_with_it(flavor: Flavor) {
    let (source, gate) = (MariaDb::new_as(flavor, &[]).await, Gate::start().await);
    let keys = "CONSTRAINT f FOREIGN KEY (a) REFERENCES p (id), FOREIGN KEY (b) REFERENCES p (id), \
                KEY own (c), CONSTRAINT g FOREIGN KEY (c) REFERENCES p (id)";
    let tables = format!("CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE t (a INT, b INT, c INT, {keys})");
    source.run(&format!("CREATE DATABASE d; USE d; {tables}")).await;
    drop(gate.producer(&source, "").await);
    let _producer = gate.producer(&source, "--no-import").await;
    for (key, column) in [("f", "a"), ("t_ibfk_1", "b"), ("g", "c")] {
        let add = format!("ADD CONSTRAINT _{column} FOREIGN KEY ({column}) REFERENCES p (id)");
        source.run(&format!("USE d; ALTER TABLE t DROP FOREIGN KEY {key}, {add}")).await;
    }
    assert_contains(&gate.verified(&source).await, &["2 tables match"]);
}

async fn verify_compares_only_the_columns_of_a_table_that_the_server_cannot_open(flavor: Flavor) {
    let sql = "CREATE TABLE member (a INT PRIMARY KEY) ENGINE=MyISAM; \
               CREATE TABLE m (a INT PRIMARY KEY) ENGINE=MERGE UNION=(member); DROP TABLE member";
    let Tailed { source, gate, producer: _producer } = derived(flavor, &[], sql).await;
    let merge = "CREATE TABLE d.m (a BIGINT PRIMARY KEY) ENGINE=MERGE UNION=(d.member)";
    source.run(&format!("SET sql_log_bin = 0; DROP TABLE d.m; {merge}")).await;
    assert_contains(&gate.refuted(&source, "").await, &["d.m: type of column a"]);
}

async fn verify_tells_a_question_mark_from_the_character_that_it_stands_for(flavor: Flavor) {
    let sql = "SET NAMES utf8mb4; CREATE TABLE t (e ENUM('?', 'x'), s SET('a', '🙂'))";
    let Tailed { source, gate, producer: _producer } = derived(flavor, &[], sql).await;
    source.run("GRANT SELECT, CREATE TEMPORARY TABLES ON d.* TO producer").await;
    let end = source.end_of_log().await;
    gate.verified(&source).await;
    assert_eq!(source.end_of_log().await, end);
    source
        .run("SET NAMES utf8mb4, sql_log_bin = 0; ALTER TABLE d.t MODIFY e ENUM('🙂', 'x'), MODIFY s SET('a', '🙃')")
        .await;
    assert_contains(
        &gate.refuted(&source, "").await,
        &["the server has enum('🙂','x')", "the server has set('a','🙃')"],
    );
}

mod mariadb {
    use super::*;

    on_each_mariadb!(its_own_rules_are_followed, verify_sees_a_hidden_hash_that_the_catalog_lacks);

    async fn its_own_rules_are_followed(flavor: Flavor) {
        let sql = "CREATE TABLE t (a CHAR CHARSET utf8, b CHAR COLLATE utf8_bin, p POINT, KEY (p), \
                   folded VARCHAR(99) DEFAULT (VERSION()), pi DOUBLE DEFAULT (PI())); \
                   SET sql_mode = ANSI_QUOTES; SET STATEMENT sql_mode = '' FOR ALTER TABLE \"t\" ADD \"c\" INT";
        let tailed = derived(flavor, &["--old-mode="], sql).await;
        let schema = tailed.gate.client.schema(FEED, &Table::new("d", "t"), 0).await.unwrap();
        assert_eq!((schema.columns[0].charset.as_str(), schema.indexes[0].parts[0].prefix_length), ("utf8mb4", 25));
    }

    async fn verify_sees_a_hidden_hash_that_the_catalog_lacks(flavor: Flavor) {
        let tailed = derived(flavor, &[], "CREATE TABLE t (s VARCHAR(255) UNIQUE)").await;
        tailed.run("SET sql_log_bin = 0; ALTER TABLE t ENGINE=MyISAM").await;
        let printed = tailed.gate.refuted(&tailed.source, "").await;
        assert_contains(&printed, &["d.t: hidden hashes: the catalog has 0, the server has 1"]);
    }
}

#[tokio::test]
async fn mysqls_own_rules_are_followed() {
    let flags = ["--sql-generate-invisible-primary-key", "--show-gipk-in-create-table-and-information-schema=OFF"];
    let sql = "CREATE TABLE t (a INT); ALTER TABLE t ADD b BIGINT UNSIGNED NOT NULL FIRST; INSERT INTO t VALUES (7, 5); \
               CREATE TABLE c ENGINE=InnoDB SELECT 1 AS id; \
               SET sql_mode = ''; CREATE TABLE k (s VARCHAR(900), KEY (s)) ROW_FORMAT=COMPACT";
    let tailed = derived(Flavor::MySql, &flags, sql).await;
    assert_eq!(printed(&tailed).await, ["insert t {my_row_id:1,b:7,a:5}", "insert c {my_row_id:1,id:1}"]);
}

#[tokio::test]
async fn mysqls_if_not_exists_is_a_definition_only_if_it_had_something_to_do() {
    let (source, gate) = (MariaDb::new_as(Flavor::MySql, &[]).await, Gate::start().await);
    source.run("CREATE DATABASE d CHARSET latin1; CREATE TABLE d.old (b INT, a INT)").await;
    let _producer = gate.producer(&source, "--no-import").await;
    let tables = ["d.old", "d.new", "e.new"].map(|name| format!("CREATE TABLE IF NOT EXISTS {name} (a INT, b INT);"));
    source.run(&format!("CREATE DATABASE IF NOT EXISTS d; CREATE DATABASE IF NOT EXISTS e; {}", tables.concat())).await;
    assert_contains(&gate.refuted(&source, "").await, &["d.old: unknown", "IF NOT EXISTS", "2 tables match"]);
    let charset = async |database| gate.client.schema(FEED, &Table::new(database, "new"), 0).await.unwrap().charset;
    assert_eq!([charset("d").await, charset("e").await], ["", "utf8mb4"]);
}
