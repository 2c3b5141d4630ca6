//! One kind of case after another. A shard is `E` on the source `east`, or `W` on `west`.

use ddlgate_tests::*;
use tempfile::TempDir;

use super::{FEEDS, Merging, ROUTE, SHARD_COLUMN, TIER};

const E: usize = 0;
const W: usize = 1;
const ORDERS: &str = "CREATE TABLE orders_1 (id INT PRIMARY KEY, item VARCHAR(20), n INT)";

/// A group whose agents run, and have copied a shard with two rows from each source.
struct Case {
    merging: Merging,
    agents: Vec<Process>,
}

impl std::ops::Deref for Case {
    type Target = Merging;

    fn deref(&self) -> &Merging {
        &self.merging
    }
}

impl Case {
    async fn start(flags: &str) -> Self {
        Self::on(Merging::start([Flavor::MariaDb; 2], Flavor::MariaDb).await, flags).await
    }

    async fn on(merging: Merging, flags: &str) -> Self {
        let mut case = Self { merging, agents: Vec::new() };
        for source in [E, W] {
            let first = if flags == SHARD_COLUMN { 1 } else { 1 + source * 100 };
            let rows = format!("({first}, 'pen', 5), ({first} + 1, '{}', 6)", FEEDS[source]);
            case.run(source, &format!("{ORDERS}; INSERT INTO orders_1 VALUES {rows}")).await;
            case.agents.push(case.spawn_agent(source, &format!("{ROUTE} {flags}")));
        }
        case.until_equal().await;
        case
    }

    async fn run(&self, source: usize, sql: &str) {
        self.sources[source].run(&format!("USE shop_{}; {sql}", FEEDS[source])).await;
    }

    async fn run_on_both(&self, sql: &str) {
        self.run(E, sql).await;
        self.run(W, sql).await;
    }

    async fn until_equal(&self) {
        let began = std::time::Instant::now();
        until("the target to be the union", async || {
            let verdict = if self.has_caught_up().await { self.difference().await } else { Err("behind".into()) };
            let holds = [self.holds(E).await, self.holds(W).await];
            assert!(verdict.is_ok() || began.elapsed().as_secs() < 50, "{verdict:?}; {holds:?}");
            verdict.is_ok()
        })
        .await;
    }

    /// Waits until the merged table's rows, in the order of their text, have these values.
    async fn until_rows(&self, fields: &str, wanted: &str) {
        let row = format!("CONCAT_WS(' ', {fields})");
        let sql = format!("SELECT GROUP_CONCAT({row} ORDER BY {row} SEPARATOR ', ') FROM merged.orders");
        self.until_gives(&sql, wanted).await;
    }

    async fn until_columns(&self, wanted: &str) {
        let own = "information_schema.columns WHERE table_schema = 'merged' AND table_name = 'orders'";
        let sql = format!(
            "SELECT GROUP_CONCAT(column_name, ' ', data_type ORDER BY ordinal_position SEPARATOR ', ') FROM {own}"
        );
        self.until_gives(&sql, wanted).await;
    }

    async fn until_gives(&self, sql: &str, wanted: &str) {
        let began = std::time::Instant::now();
        until(wanted, async || {
            let found = self.target.try_rows(sql).await.map(|rows| rows[0].get::<Option<String>, _>(0).flatten());
            let is_it = matches!(&found, Ok(Some(found)) if found == wanted);
            let holds = [self.holds(E).await, self.holds(W).await];
            assert!(is_it || began.elapsed().as_secs() < 50, "{found:?}, and not {wanted:?}; {holds:?}");
            is_it
        })
        .await;
    }

    /// Waits for a hold with these words, and gives its cause.
    async fn until_held(&self, source: usize, words: &[&str]) -> String {
        let held = async || self.holds(source).await.into_iter().find(|it| words.iter().all(|word| it.contains(word)));
        until(&format!("a hold with {words:?}"), async || held().await.is_some()).await;
        held().await.unwrap()
    }

    /// Runs the command that a hold gives.
    fn settle(&self, cause: &str) {
        let command = cause.split('`').find_map(|part| part.strip_prefix("ddlgate group settle")).unwrap();
        self.gate.run(&format!("group settle {command}"));
    }

    async fn alters(&self) -> u32 {
        let status = "information_schema.global_status WHERE variable_name = 'COM_ALTER_TABLE'";
        self.target.value(&format!("SELECT variable_value FROM {status}")).await.parse().unwrap()
    }
}

#[tokio::test]
async fn the_target_fits_every_shard_while_they_change_at_different_times() {
    let case = Case::start("").await;
    let before = case.alters().await;
    case.run(
        E,
        "ALTER TABLE orders_1 ADD note VARCHAR(9) NOT NULL DEFAULT 'x'; INSERT INTO orders_1 VALUES (3, 'a', 1, 'new')",
    )
    .await;
    case.run(W, "INSERT INTO orders_1 VALUES (103, 'b', 2)").await;
    case.until_rows("id, note", "1 x, 101 x, 102 x, 103 x, 2 x, 3 new").await;
    let status = case.gate.run("status --feed west");
    assert_contains(&status, &["Group g", "east/shop_east.orders_1", "west/shop_west.orders_1", "lacks \"note\""]);
    case.run(W, "ALTER TABLE orders_1 ADD note VARCHAR(9) NOT NULL DEFAULT 'x'").await;
    case.until_equal().await;
    assert_eq!(case.alters().await - before, 1);

    case.run(W, "ALTER TABLE orders_1 MODIFY n BIGINT, DROP note; UPDATE orders_1 SET n = 1 << 40 WHERE id = 101")
        .await;
    case.until_columns("id int, item varchar, n bigint, note varchar").await;
    case.run(E, "ALTER TABLE orders_1 DROP note").await;
    case.until_columns("id int, item varchar, n bigint").await;

    case.run(E, "ALTER TABLE orders_1 RENAME COLUMN item TO n, RENAME COLUMN n TO item; UPDATE orders_1 SET n = 'cup', item = 7").await;
    case.run(W, "UPDATE orders_1 SET item = 'mug' WHERE id > 101").await;
    case.until_rows("item, n", "cup 7, cup 7, cup 7, mug 2, mug 6, pen 1099511627776").await;
    case.run(W, "ALTER TABLE orders_1 RENAME COLUMN item TO n, RENAME COLUMN n TO item, ADD UNIQUE KEY u (id, n)")
        .await;
    case.run(E, "ALTER TABLE orders_1 MODIFY item BIGINT, ADD UNIQUE KEY u (id, n)").await;
    case.until_equal().await;
}

#[tokio::test]
async fn a_conflict_holds_one_shard_until_the_shards_agree() {
    let case = Case::start(SHARD_COLUMN).await;
    case.run(W, &ORDERS.replace("orders_1", "orders_2")).await;
    case.run(E, "ALTER TABLE orders_1 ADD paid INT DEFAULT 1").await;
    case.until_columns("shard varchar, id int, item varchar, n int, paid int").await;
    let checked = case.cli("check --feed west").arg("ALTER TABLE shop_west.orders_1 ADD paid DATE").output().unwrap();
    assert_contains(&String::from_utf8_lossy(&checked.stdout), &["east/shop_east.orders_1", "hold"]);

    case.run(W, "ALTER TABLE orders_1 ADD paid DATE; INSERT INTO orders_1 VALUES (3, 'held', 0, '2020-01-01')").await;
    case.until_held(W, &["paid"]).await;
    let explained = case.gate.run(&format!("explain --feed west --tier {TIER}"));
    assert_contains(&explained, &["west/shop_west.orders_1", "east/shop_east.orders_1", "as date", "as int"]);
    case.run(W, "INSERT INTO orders_2 VALUES (1, 'neighbour', 0)").await;
    case.run(E, "DELETE FROM orders_1 WHERE id = 1").await;
    case.until_rows("item", "east, neighbour, pen, west").await;

    case.run(W, "ALTER TABLE orders_1 DROP paid; ALTER TABLE orders_1 ADD paid INT DEFAULT 2").await;
    case.run(W, "ALTER TABLE orders_2 ADD paid INT DEFAULT 3").await;
    case.until_equal().await;

    case.run(E, "ALTER TABLE orders_1 ADD sent INT").await;
    case.until_columns("shard varchar, id int, item varchar, n int, paid int, sent int").await;
    case.run(W, "ALTER TABLE orders_1 ADD sent DATE DEFAULT '2020-01-01'; ALTER TABLE orders_2 ADD sent DATE").await;
    case.until_held(W, &["sent"]).await;
    case.run(E, "ALTER TABLE orders_1 MODIFY sent DATE").await;
    case.until_equal().await;
}

#[tokio::test]
async fn with_a_shard_column_a_shard_changes_only_its_own_rows() {
    let case = Case::on(Merging::start([Flavor::MySql, Flavor::MariaDb], Flavor::MySql).await, SHARD_COLUMN).await;
    case.run(E, "ALTER TABLE orders_1 ADD rate INT NOT NULL DEFAULT 1").await;
    case.run(W, "ALTER TABLE orders_1 ADD rate INT NOT NULL DEFAULT 2").await;
    case.run(W, "ALTER TABLE orders_1 DROP n; ALTER TABLE orders_1 ADD n INT DEFAULT 9").await;
    case.until_rows("item, rate, n", "east 1 6, pen 1 5, pen 2 9, west 2 9").await;
    case.run(E, "TRUNCATE orders_1; INSERT INTO orders_1 VALUES (2, 'again', 0, 0)").await;
    case.run_on_both("ALTER TABLE orders_1 ADD at DATETIME(6) DEFAULT NOW(6), ADD twice INT AS (n * 2) STORED").await;
    case.until_equal().await;

    case.run(
        E,
        "CREATE TABLE orders_2 LIKE orders_1; INSERT INTO orders_2 (id, rate) VALUES (1, 1); DROP TABLE orders_1",
    )
    .await;
    case.run(W, "CREATE TABLE made LIKE orders_1; INSERT INTO made (id) VALUES (8); RENAME TABLE made TO orders_3")
        .await;
    case.run(W, "RENAME TABLE orders_1 TO archive").await;
    case.until_equal().await;
    case.until_gives("SELECT GROUP_CONCAT(item ORDER BY id) FROM shop_west.archive", "pen,west").await;
    case.run(E, "DROP DATABASE shop_east; CREATE DATABASE shop_east").await;
    case.until_rows("shard, id", "west/shop_west.orders_3 8").await;
}

#[tokio::test]
async fn without_one_an_operator_settles_what_would_tell_shards_apart() {
    let case = Case::start("").await;
    case.run(W, "TRUNCATE orders_1; INSERT INTO orders_1 VALUES (105, 'later', 0)").await;
    let cause = case.until_held(W, &["emptied", "without a shard column"]).await;
    case.run(E, "INSERT INTO orders_1 VALUES (3, 'goes on', 0)").await;
    case.until_rows("id", "1, 101, 102, 2, 3").await;
    case.target.run("DELETE FROM merged.orders WHERE id > 100").await;
    case.settle(&cause);
    case.until_equal().await;

    case.run(E, "ALTER TABLE orders_1 ADD rate INT DEFAULT 1").await;
    case.until_columns("id int, item varchar, n int, rate int").await;
    case.run(W, "ALTER TABLE orders_1 ADD rate INT DEFAULT 2").await;
    let cause = case.until_held(W, &["need '2'", "have '1'"]).await;
    case.target.run("UPDATE merged.orders SET rate = 2 WHERE id > 100").await;
    case.settle(&cause);
    case.until_equal().await;

    // These end when the other shard does the same.
    for (sql, words) in
        [("ALTER TABLE orders_1 DROP n, ADD n INT DEFAULT 4", "need '4'"), ("TRUNCATE orders_1", "emptied")]
    {
        case.run(E, sql).await;
        case.until_held(E, &[words]).await;
        case.run(W, sql).await;
        case.until_equal().await;
    }

    case.run(E, "INSERT INTO orders_1 (id, item) VALUES (7, 'first')").await;
    case.until_rows("id, item", "7 first").await;
    case.run(W, "INSERT INTO orders_1 (id, item) VALUES (7, 'second')").await;
    case.until_held(W, &["id = 7", "collides"]).await;
    case.until_rows("id, item", "7 first").await;
    case.run(E, "UPDATE orders_1 SET id = 8").await;
    case.until_equal().await;

    case.run(W, "DROP TABLE orders_1").await;
    case.settle(&case.until_held(W, &["dropped"]).await);
    until("the hold to end", async || case.has_caught_up().await).await;
    case.until_rows("id, item", "7 second, 8 first").await;
    assert_contains(&case.gate.run("group show g"), &["has left, and its rows have stayed"]);
    assert_contains(&case.gate.run("audit --groups"), &["SettleShard"]);
}

#[tokio::test]
async fn a_snapshot_overwrites_no_row_of_another_shard() {
    let mut case = Case::start("").await;
    case.agents[W].kill();
    case.gate.run("group remove g --feed west --reason moved");
    case.gate.run("group add g --feed west");
    case.target.run("DELETE FROM merged.orders WHERE id > 100").await;
    case.run(W, "INSERT INTO orders_1 VALUES (2, 'same key', 0)").await;
    case.agents[W] = case.spawn_agent(W, ROUTE);
    case.until_held(W, &["tier snapshot"]).await;
    case.gate.run(&format!("tier snapshot --feed west --tier {TIER} shop_west.orders_1 --reason joins"));
    case.settle(&case.until_held(W, &["its rows have to go"]).await);
    case.until_held(W, &["id = 2"]).await;
    case.until_gives("SELECT item FROM merged.orders WHERE id = 2", "east").await;
    case.run(E, "DELETE FROM orders_1 WHERE id = 2").await;
    case.until_equal().await;
}

#[tokio::test]
async fn an_online_schema_change_counts_as_the_alter() {
    for flags in ["", SHARD_COLUMN] {
        let case = Case::start(flags).await;
        for (source, ghost, old) in [(E, "_orders_1_gho", "_orders_1_del"), (W, "_orders_1_new", "_orders_1_old")] {
            let alter = format!("ALTER TABLE {ghost} RENAME COLUMN item TO article, ADD rate INT NOT NULL DEFAULT 3");
            let copy = format!("INSERT INTO {ghost} (id, article, n) SELECT * FROM orders_1");
            let swap = format!("RENAME TABLE orders_1 TO {old}, {ghost} TO orders_1; DROP TABLE {old}");
            let write = "UPDATE orders_1 SET rate = 4, article = 'cup' WHERE n = 5";
            case.run(source, &format!("CREATE TABLE {ghost} LIKE orders_1; {alter}; {copy}; {swap}; {write}")).await;
            if source == E {
                case.until_gives("SELECT GROUP_CONCAT(item ORDER BY item) FROM merged.orders", "cup,east,pen,west")
                    .await;
            }
        }
        case.until_equal().await;
        assert!(case.agents.iter().all(|agent| !agent.log().contains("again")), "{}", case.agents[E].log());
        assert_eq!(
            case.target.value("SELECT COUNT(*) FROM information_schema.tables WHERE table_name LIKE '\\_%'").await,
            "0"
        );
    }
}

#[tokio::test]
async fn a_group_goes_on_after_a_restore_and_its_page_shows_the_shapes() {
    let mut case = Case::start(SHARD_COLUMN).await;
    case.run(E, "ALTER TABLE orders_1 RENAME COLUMN item TO `<b>`").await;
    until("the rename", async || case.has_caught_up().await).await;
    let (shown, folder) = (case.gate.run("group show g"), TempDir::new().unwrap());
    assert_contains(&shown, &["calls \"item\" \"<b>\""]);
    let backup = folder.path().join("backup");
    case.gate.run(&format!("backup {}", backup.display()));
    let web = format!("127.0.0.1:{}", free_port());
    case.merging.gate.flags = vec!["--http-listen".into(), web.clone()];
    case.merging.gate.restore(&backup).await;
    assert_eq!(case.gate.run("group show g"), shown);
    let page = web_client().build().unwrap().get(format!("http://{web}/?feed=east")).send().await.unwrap();
    assert_contains(&page.text().await.unwrap(), &["west/shop_west.orders_1", "&lt;b&gt;"]);
    case.run(W, "ALTER TABLE orders_1 RENAME COLUMN item TO `<b>`; INSERT INTO orders_1 VALUES (9, 'cup', 0)").await;
    case.until_equal().await;
}

#[tokio::test]
async fn a_cascade_and_a_row_without_a_key_stay_within_their_shard() {
    let case = Case::start(SHARD_COLUMN).await;
    case.run_on_both("UPDATE orders_1 SET n = NULLIF(id - 1, 0)").await;
    case.run_on_both(
        "ALTER TABLE orders_1 ADD CONSTRAINT up FOREIGN KEY (n) REFERENCES orders_1 (id) ON DELETE CASCADE",
    )
    .await;
    case.run(E, "DELETE FROM orders_1 WHERE id = 1").await;
    case.until_rows("item", "pen, west").await;
    case.run_on_both("ALTER TABLE orders_1 DROP FOREIGN KEY up; ALTER TABLE orders_1 DROP PRIMARY KEY").await;
    case.run_on_both("INSERT INTO orders_1 VALUES (5, 'twin', 0), (5, 'twin', 0)").await;
    case.run(W, "DELETE FROM orders_1 WHERE id = 5 LIMIT 1").await;
    case.until_rows("LEFT(shard, 4), item", "east twin, east twin, west pen, west twin, west west").await;
}
