//! Topics that each case writes itself. The cases share one broker, which takes longer to start than they do to run.

use ddlgate_tests::{changefeed::*, *};

use super::{agent, position};

/// A feed, a topic with two partitions and a database, which all have one name.
struct Rig<'a> {
    name: &'a str,
    broker: &'a Broker,
    gate: &'a Gate,
    target: &'a MariaDb,
}

impl Rig<'_> {
    /// The changefeed begins with its CREATE DATABASE at 1, and these tables at 2. Each has `id` and a unique `v`.
    async fn begin(&self, tables: &[&str]) {
        self.broker.create_topic(self.name, 2, &[]).await;
        self.ddl(1, "", &format!("CREATE DATABASE {}", self.name)).await;
        for table in tables {
            self.ddl(2, table, &format!("CREATE TABLE {table} (id INT PRIMARY KEY, v VARCHAR(9) UNIQUE)")).await;
        }
    }

    async fn send(&self, partition: i32, value: &str) -> i64 {
        self.broker.send(self.name, partition, None, Some(value)).await
    }

    async fn ddl(&self, ts: u64, table: &str, sql: &str) {
        self.send(0, &Canal::ddl(&Shape::new(self.name, table, []), ts, sql)).await;
    }

    /// A table whose name begins with `keyless` has no key.
    fn line(&self, ts: u64, table: &str, change: Change) -> String {
        let id = if table.starts_with("keyless") { Column::new("id", "INT") } else { Column::key("id", "INT") };
        Canal::default().line(&Shape::new(self.name, table, [id, Column::new("v", "VARCHAR")]), ts, true, &change, 0)
    }

    async fn insert(&self, partition: i32, ts: u64, table: &str, id: i32, v: &str) -> i64 {
        self.send(partition, &self.line(ts, table, Change::Insert(row(id, v)))).await
    }

    async fn watermark(&self, ts: u64) {
        for partition in 0..2 {
            self.send(partition, &Canal::watermark(ts)).await;
        }
    }

    fn spawn(&self, flags: &str) -> Process {
        agent(self.gate, (self.name, "copy"), &self.broker.url(self.name), self.target, flags)
    }

    async fn catch_up(&self, flags: &str) {
        assert!(self.spawn(&format!("--until-caught-up {flags}")).exit_status().await.success());
    }

    async fn refusal(&self, flags: &str) -> String {
        self.spawn(&format!("--until-caught-up --give-up-after 1 {flags}")).failure().await
    }

    /// Such as `1a 2b`, or `missing`.
    async fn contents(&self, table: &str) -> String {
        let table = if table.contains('.') { table.into() } else { format!("{}.{table}", self.name) };
        let sql = format!("SELECT IFNULL(GROUP_CONCAT(id, LEFT(v, 9) ORDER BY id SEPARATOR ' '), '') FROM {table}");
        self.target.try_rows(&sql).await.map_or("missing".into(), |rows| rows[0].get(0).unwrap())
    }

    async fn until_holds(&self, table: &str, rows: &str) {
        until(&format!("{table} to hold {rows}"), async || self.contents(table).await == rows).await;
    }

    async fn until_checkpoint(&self, position: u64) {
        until("the tier's checkpoint", async || {
            self.gate.client.status(self.name).await.unwrap().tiers[0].checkpoint == position
        })
        .await;
    }
}

fn row(id: i32, v: &str) -> Row {
    vec![id.into(), v.into()]
}

#[tokio::test]
async fn topics_are_applied_in_order_and_what_is_in_doubt_is_held() {
    let (mut broker, mut gate, mut target) = tokio::join!(Broker::start(), Gate::start(), fast_server());
    macro_rules! rig {
        ($name:ident) => {
            Rig { name: stringify!($name), broker: &broker, gate: &gate, target: &target }
        };
    }
    macro_rules! side_by_side {
        ($($case:ident),+) => { tokio::join!($(Box::pin($case(rig!($case)))),+) };
    }
    side_by_side!(order, frozen, held_row, held_ddl, filters, keyless, bad_records, lost_records, bad_topics, backlog);

    // One process outlasts a restart of all three servers.
    let rig = rig!(outages);
    rig.begin(&["a"]).await;
    rig.watermark(3).await;
    let _agent = rig.spawn("");
    rig.until_holds("a", "").await;
    target.shut_down().await;
    tokio::join!(broker.start_again(), gate.restart(), target.start());
    let rig = rig!(outages);
    rig.insert(1, 4, "a", 1, "a").await;
    rig.ddl(5, "b", "RENAME TABLE outages.a TO outages.b").await;
    rig.watermark(6).await;
    rig.until_holds("b", "1a").await;
}

/// A missing topic is waited for. A DDL waits for a watermark, and a unique value moves between two partitions.
async fn order(rig: Rig<'_>) {
    let agent = rig.spawn("");
    agent.until_logged("It waits for a topic").await;
    rig.broker.create_topic(rig.name, 2, &[]).await;
    rig.ddl(1, "", "CREATE DATABASE `order`").await;
    rig.ddl(2, "a", "CREATE TABLE a (id INT PRIMARY KEY, v VARCHAR(9) UNIQUE)").await;
    rig.insert(1, 3, "a", 1, "x").await;
    rig.ddl(20, "b", "RENAME TABLE `order`.a TO `order`.b").await;
    rig.insert(0, 10, "a", 2, "x").await;
    rig.watermark(10).await;
    rig.until_checkpoint(9).await;
    assert_eq!(rig.contents("`order`.a").await, "1x");

    rig.send(1, &rig.line(10, "a", Change::Delete(row(1, "x")))).await;
    rig.insert(1, 20, "a", 3, "y").await;
    rig.watermark(21).await;
    rig.until_checkpoint(20).await;
    assert_eq!([rig.contents("`order`.a").await, rig.contents("`order`.b").await], ["missing", "2x 3y"]);

    drop(agent);
    rig.insert(1, 30, "b", 4, "z").await;
    assert_contains(&rig.refusal("").await, &["No watermark has passed the change at 30"]);
}

/// A frozen process is replaced. When it wakes it stands by, and a table without a key shows that it wrote nothing.
async fn frozen(rig: Rig<'_>) {
    rig.begin(&[]).await;
    rig.ddl(2, "keyless", "CREATE TABLE keyless (id INT, v VARCHAR(9))").await;
    rig.watermark(3).await;
    let first = rig.spawn("");
    rig.until_holds("keyless", "").await;
    let second = rig.spawn("");
    second.until_logged("standing by").await;

    // It freezes with a row written and not committed.
    let mut locker = rig.target.connect().await;
    let own = "SELECT id FROM ddlgate.tiers WHERE feed = 'frozen'";
    let lock =
        format!("BEGIN; SELECT * FROM ddlgate.positions WHERE tier = {} FOR UPDATE", rig.target.value(own).await);
    mysql_async::prelude::Queryable::query_drop(&mut locker, lock).await.unwrap();
    rig.insert(1, 5, "keyless", 1, "a").await;
    rig.watermark(6).await;
    rig.target.until_threads(1, "info LIKE 'UPDATE%positions%position = 5,%' AND time_ms > 500").await;
    first.signal("STOP");
    locker.disconnect().await.unwrap();

    rig.insert(0, 7, "keyless", 2, "b").await;
    rig.watermark(8).await;
    rig.until_holds("keyless", "1a 2b").await;
    first.signal("CONT");
    first.until_logged("standing by").await;
    rig.insert(0, 9, "keyless", 3, "c").await;
    rig.watermark(10).await;
    rig.until_checkpoint(9).await;
    assert_eq!(rig.contents("keyless").await, "1a 2b 3c");
}

/// A table that predates the changefeed is held with its later DDLs, also through a restart, until the target has it.
async fn held_row(rig: Rig<'_>) {
    rig.begin(&["a"]).await;
    let offset = rig.insert(1, 5, "old", 1, "a").await;
    rig.ddl(6, "new", "RENAME TABLE held_row.old TO held_row.new").await;
    rig.insert(1, 7, "new", 2, "b").await;
    rig.insert(0, 7, "a", 3, "c").await;
    rig.watermark(8).await;
    assert_contains(
        &rig.refusal("").await,
        &["held_row.old is held", &format!("topic held_row, partition 1, offset {offset}")],
    );
    assert_eq!(rig.contents("a").await, "3c");
    assert!(rig.gate.client.status(rig.name).await.unwrap().tiers[0].checkpoint < 5);

    let _agent = rig.spawn("");
    until("the hold to be shown", async || rig.gate.run("status --feed held_row").contains("held_row.old is held"))
        .await;
    rig.target.run("CREATE TABLE held_row.old (id INT PRIMARY KEY, v VARCHAR(9))").await;
    rig.until_holds("new", "1a 2b").await;
    rig.insert(1, 9, "new", 4, "d").await;
    rig.watermark(10).await;
    rig.until_checkpoint(9).await;
    assert_eq!(rig.contents("new").await, "1a 2b 4d");
}

/// An operator skips a DDL that the target refuses. A TIMESTAMP needs the time zone.
async fn held_ddl(rig: Rig<'_>) {
    rig.begin(&["a", "b"]).await;
    rig.ddl(5, "a", "ALTER TABLE a DROP COLUMN missing").await;
    rig.ddl(6, "b", "ALTER TABLE b ADD COLUMN t TIMESTAMP NULL").await;
    rig.insert(1, 7, "a", 1, "a").await;
    rig.watermark(8).await;
    let skip = "ddl skip 5 --feed held_ddl --tier copy --reason checked";
    assert_contains(&rig.refusal("").await, &["held_ddl.a is held", skip, "held_ddl.b is held", "--time-zone"]);
    assert_eq!(rig.contents("a").await, "");
    rig.gate.run(skip);
    rig.catch_up("--time-zone +02:00").await;
    assert_eq!(rig.contents("a").await, "1a");
    rig.target.run("SELECT t FROM held_ddl.b").await;
    rig.until_checkpoint(7).await;
}

/// Filters and routes, a filter that a later run widens, and a DROP DATABASE that the routes keep from running.
async fn filters(rig: Rig<'_>) {
    rig.begin(&["a", "b", "c"]).await;
    for (id, table) in (1..).zip(["a", "b", "c"]) {
        rig.insert(id % 2, 3, table, id, table).await;
    }
    rig.ddl(4, "d", "RENAME TABLE filters.a TO filters.d").await;
    rig.ddl(5, "c", "TRUNCATE TABLE c").await;
    rig.insert(1, 6, "c", 4, "d").await;
    rig.watermark(7).await;
    let routes = "--route filters.b=apart.e,filters=mirror";
    rig.catch_up(&format!("{routes} --include filters --exclude filters.c")).await;
    let all = async || [rig.contents("mirror.d").await, rig.contents("apart.e").await, rig.contents("mirror.c").await];
    assert_eq!(all().await, ["1a", "2b", "missing"]);
    assert!(rig.target.rows("SHOW DATABASES LIKE 'filters'").await.is_empty());

    rig.insert(0, 8, "c", 5, "e").await;
    rig.watermark(9).await;
    rig.catch_up(routes).await;
    assert_eq!(all().await, ["1a", "2b", "4d 5e"]);

    rig.ddl(10, "", "DROP DATABASE filters").await;
    rig.watermark(11).await;
    assert_contains(&rig.refusal(routes).await, &["the routes split its database"]);
    assert_eq!(all().await, ["1a", "2b", "4d 5e"]);
}

/// Without `output-row-key`, only a watermark or the operator tells a replay from equal rows.
async fn keyless(rig: Rig<'_>) {
    rig.begin(&[]).await;
    rig.ddl(2, "keyless", "CREATE TABLE keyless (id INT, v VARCHAR(9))").await;
    for (ts, id) in [(3, 1), (3, 2)] {
        rig.insert(1, ts, "keyless", id, "a").await;
    }
    rig.watermark(4).await;
    rig.insert(1, 3, "keyless", 1, "a").await;
    rig.catch_up("").await;
    for (ts, told, rows) in [(5, "rows", "1a 2a 5b 5b"), (7, "replays", "1a 2a 5b 5b 7b")] {
        for _ in 0..2 {
            rig.insert(1, ts, "keyless", ts as i32, "b").await;
        }
        rig.watermark(ts + 1).await;
        assert_contains(&rig.refusal("").await, &["keyless.keyless is held", "output-row-key=true"]);
        rig.catch_up(&format!("--equal-changes {told}")).await;
        assert_eq!(rig.contents("keyless").await, rows);
    }
}

/// A row that has only its key holds its table. A record that is no canal-json may be anything, and holds all that follows.
async fn bad_records(rig: Rig<'_>) {
    rig.begin(&["a", "b"]).await;
    let line = rig
        .line(3, "a", Change::Insert(row(1, "a")))
        .replace(r#""commitTs":3"#, r#""commitTs":3,"onlyHandleKey":true"#);
    let trimmed = format!("bad_records:1:{}", rig.send(1, &line).await);
    rig.insert(1, 3, "b", 1, "a").await;
    rig.watermark(4).await;
    assert_contains(&rig.refusal("").await, &["bad_records.a is held", "large-message-handle", &trimmed]);
    assert_eq!(rig.contents("b").await, "1a");

    let offset = rig.send(1, r#"{"isDdl":"secret"#).await;
    rig.insert(0, 5, "a", 2, "b").await;
    rig.watermark(6).await;
    let (log, damaged) = (rig.refusal(&format!("--skip-record {trimmed}")).await, format!("bad_records:1:{offset}"));
    assert_contains(&log, &[&format!("topic bad_records, partition 1, offset {offset}"), &damaged]);
    assert!(!log.contains("secret"), "{log}");
    assert_eq!(rig.contents("a").await, "");
    rig.catch_up(&format!("--skip-record {trimmed},{damaged}")).await;
    assert_eq!(rig.contents("a").await, "2b");
}

/// Records that retention has deleted are passed only if the operator says so, or if they are older than the seed.
async fn lost_records(rig: Rig<'_>) {
    rig.begin(&["a"]).await;
    rig.watermark(3).await;
    rig.catch_up("").await;
    let lost = rig.insert(1, 4, "a", 1, "a").await;
    rig.insert(1, 5, "a", 2, "b").await;
    rig.watermark(6).await;
    rig.broker.delete_records(rig.name, 1, lost + 1).await;
    let skip = format!("--skip-record lost_records:1:{lost}");
    assert_contains(&rig.refusal("").await, &["gone, by retention", &skip]);
    assert_eq!(rig.contents("a").await, "");
    rig.catch_up(&skip).await;
    rig.catch_up("").await;
    assert_eq!(rig.contents("a").await, "2b");

    let seeded_at = (jiff::Timestamp::now().as_millisecond() as u64 + 3_600_000) << 18;
    rig.insert(1, seeded_at, "a", 3, "c").await;
    rig.insert(1, seeded_at + 1, "a", 4, "d").await;
    rig.watermark(seeded_at + 2).await;
    rig.target.run("CREATE DATABASE seeded; CREATE TABLE seeded.a LIKE lost_records.a").await;
    let later = |flags: &str| {
        let flags = format!("--route lost_records=seeded --until-caught-up --give-up-after 1 {flags}");
        agent(rig.gate, (rig.name, "later"), &rig.broker.url(rig.name), rig.target, &flags)
    };
    assert_contains(&later("").failure().await, &["gone, by retention", "--start-ts"]);
    assert!(later(&format!("--start-ts {seeded_at}")).exit_status().await.success());
    assert_eq!(rig.contents("seeded.a").await, "4d");
    assert_contains(&later("--start-ts 5").failure().await, &["the tier began on this target at"]);
}

/// A compacted topic, and a changefeed without commit-ts.
async fn bad_topics(rig: Rig<'_>) {
    rig.broker.create_topic(rig.name, 2, &[("cleanup.policy", "compact")]).await;
    assert_contains(&rig.refusal("").await, &["cleanup.policy=compact"]);

    let rig = Rig { name: "unstamped", ..rig };
    let shape = Shape::new(rig.name, "a", [Column::key("id", "INT"), Column::new("v", "VARCHAR")]);
    rig.send(0, &Canal::default().line(&shape, 5, false, &Change::Insert(row(1, "a")), 0)).await;
    assert_contains(&rig.spawn("").failure().await, &["enable-tidb-extension=true"]);
    assert_eq!(position(rig.target, rig.name).await, 0);
}

/// More than the reader's budget, in two partitions of which one has all of the first half.
async fn backlog(rig: Rig<'_>) {
    rig.begin(&[]).await;
    rig.ddl(2, "a", "CREATE TABLE a (id INT PRIMARY KEY, v MEDIUMTEXT)").await;
    let (filler, mut records) = ("x".repeat(200_000), Vec::new());
    for id in 0..200 {
        let ts = 3 + id as u64;
        records.push((id / 100, rig.line(ts, "a", Change::Insert(row(id, "FILLER"))).replace("FILLER", &filler)));
        records.extend((0..2).filter(|_| id % 10 == 9).map(|partition| (partition, Canal::watermark(ts + 1))));
    }
    rig.broker.send_all(records.iter().map(|(partition, value)| (rig.name, *partition, None, Some(&**value)))).await;
    rig.catch_up("").await;
    assert_eq!(rig.target.value("SELECT CONCAT(COUNT(*), ' ', MIN(LENGTH(v))) FROM backlog.a").await, "200 200000");
}
