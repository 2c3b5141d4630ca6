//! The kinds of change that `docs/groups.md` lists. One shard after the other runs each, with writes in between, and the
//! merged table must end as their union.

use std::time::{Duration, Instant};

use ddlgate_tests::*;

use super::{FEEDS, Merging, ROUTE, SHARD_COLUMN};

const CREATE: &str = "CREATE TABLE orders_1 (id INT PRIMARY KEY, item VARCHAR(20) CHARSET latin1 COLLATE latin1_bin, \
                      n INT, kind ENUM('a', 'b') DEFAULT 'b', price DECIMAL(6,2) DEFAULT 1.25, KEY by_n (n))";

/// The clauses of ALTERs, with `;` between two. After a `|` come those of the second shard, if they differ.
/// A group without a shard column follows these too.
const PLAIN: &[&str] = &[
    "ADD a INT, ADD b TEXT | ADD b TEXT; ADD a INT FIRST",
    "ADD a INT NOT NULL, ADD b VARCHAR(3) NOT NULL, ADD c DATE",
    "ADD a INT AS (n + 1) STORED, ADD b INT AS (n * 2); RENAME COLUMN item TO article",
    "ADD a INT; MODIFY a BIGINT | ADD a BIGINT",
    "ADD a INT; DROP a | ENGINE = InnoDB",
    "ADD a JSON, ADD b BLOB, ADD c BIT(3) DEFAULT 5, ADD d SET('x', 'y') DEFAULT 'y', ADD e TIMESTAMP NULL, ADD f DOUBLE DEFAULT 0.1",
    "RENAME COLUMN item TO a; RENAME COLUMN a TO c | RENAME COLUMN item TO b; RENAME COLUMN b TO c",
    "CHANGE id number BIGINT NOT NULL; CHANGE number id BIGINT NOT NULL",
    "MODIFY n SMALLINT, MODIFY price DECIMAL(9,4)",
    "MODIFY n DOUBLE",
    "MODIFY n VARCHAR(12)",
    "MODIFY n INT UNSIGNED NOT NULL DEFAULT 0; ALTER n SET DEFAULT 7",
    "MODIFY kind ENUM('c', 'b', 'a') DEFAULT 'b'",
    "MODIFY kind VARCHAR(5) DEFAULT 'b'",
    "CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci",
    "MODIFY item TEXT CHARSET utf8mb4 COLLATE utf8mb4_bin",
    "DROP PRIMARY KEY, ADD PRIMARY KEY (id, n); DROP PRIMARY KEY, ADD PRIMARY KEY (id)",
    "DROP PRIMARY KEY; ADD UNIQUE KEY u (id)",
    "ADD UNIQUE KEY u (n); DROP KEY by_n",
    "RENAME KEY by_n TO k | ADD KEY k (item); DROP KEY k; RENAME KEY by_n TO k",
    "ADD KEY one (n); ADD KEY two (n) | ADD KEY two (n); ADD KEY one (n)",
    "ADD FULLTEXT KEY words (item); ROW_FORMAT = COMPACT",
    "PARTITION BY HASH (id) PARTITIONS 2; ADD PARTITION PARTITIONS 1",
    "ADD a INT | ADD b INT; RENAME COLUMN b TO a",
];

const WITH_A_SHARD_COLUMN: &[&str] = &[
    "ADD a TIMESTAMP(6) NULL DEFAULT NOW(6) ON UPDATE NOW(6)",
    "DROP PRIMARY KEY, ADD UNIQUE KEY u (id), ADD a INT AUTO_INCREMENT PRIMARY KEY",
    "MODIFY price DECIMAL(6,1)",
    "ADD a VARCHAR(5) DEFAULT 'é''\\\\' | ADD a VARCHAR(5) DEFAULT ''",
    "ADD a INT AS (n + 1) STORED | ADD a INT AS (n + 2) STORED; DROP a; ADD a INT AS (n + 1) STORED",
    "DROP n; RENAME COLUMN price TO n | DROP price; MODIFY n DECIMAL(6,2); DROP KEY by_n",
    "PARTITION BY HASH (id) PARTITIONS 2; TRUNCATE PARTITION p0",
];

async fn run_all(merging: Merging, flags: &str, kinds: impl Iterator<Item = &'static &'static str>) {
    let _agents = [0, 1].map(|source| merging.spawn_agent(source, &format!("{ROUTE} {flags}")));
    let run = async |source: usize, sql: &str| {
        merging.sources[source].run(&format!("SET NAMES utf8mb4; USE shop_{}; {sql}", FEEDS[source])).await;
    };
    let mut id = 0;
    let mut write = async || {
        for source in [0, 1] {
            id += 1;
            let own = "information_schema.columns WHERE table_name = 'orders_1' AND column_name IN ('id', 'number')";
            let key = merging.sources[source].value(&format!("SELECT column_name FROM {own}")).await;
            let has_n = merging.sources[source]
                .try_rows(&format!("SELECT n FROM shop_{}.orders_1", FEEDS[source]))
                .await
                .is_ok();
            let (n, values) = if has_n { (", n", format!("{id}, {id}")) } else { ("", id.to_string()) };
            run(source, &format!("SET sql_mode = ''; INSERT INTO orders_1 ({key}{n}) VALUES ({values})")).await;
        }
    };
    let settle = async |wants_union: bool| {
        let began = Instant::now();
        loop {
            let verdict = match merging.has_caught_up().await {
                true if wants_union => merging.difference().await,
                true => Ok(()),
                false => Err(format!("{:?} {:?}", merging.holds(0).await, merging.holds(1).await)),
            };
            if verdict.is_ok()
                || !wants_union && verdict != Err("[] []".into())
                || began.elapsed() > Duration::from_secs(90)
            {
                return verdict;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    for kind in kinds {
        for source in [0, 1] {
            run(
                source,
                &format!("{CREATE}; INSERT INTO orders_1 VALUES (1000 + {source}, 'café', 1000 + {source}, 'a', 2.55)"),
            )
            .await;
        }
        settle(true).await.expect(kind);
        let (first, second) = kind.split_once(" | ").unwrap_or((kind, kind));
        for (source, alters) in [first, second].into_iter().enumerate() {
            for clauses in alters.split("; ") {
                run(source, &format!("ALTER TABLE orders_1 {clauses}")).await;
                write().await;
                // A hold may last until the other shard has followed.
                let _ = settle(false).await;
            }
        }
        settle(true).await.expect(kind);
        for source in [0, 1] {
            run(source, "DROP TABLE orders_1").await;
        }
        until("the shards to leave", async || merging.has_caught_up().await).await;
    }
}

#[tokio::test]
async fn with_a_shard_column_each_ends_as_the_union() {
    let merging = Merging::start([Flavor::MariaDb, Flavor::MySql], Flavor::MariaDb).await;
    run_all(merging, SHARD_COLUMN, PLAIN.iter().chain(WITH_A_SHARD_COLUMN)).await;
}

#[tokio::test]
async fn without_one_each_that_tells_no_shards_apart_ends_as_the_union() {
    run_all(Merging::start([Flavor::MySql; 2], Flavor::MySql).await, "", PLAIN.iter()).await;
}
