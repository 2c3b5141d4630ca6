//! What a large feed costs: beside a small one, in memory, at a start, and to the other feeds of its server.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use ddlgate_proto::v1::Verdict;
use ddlgate_tests::Gate;
use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::sleep;

use super::{
    Ratios,
    calls::IN_FLIGHT,
    feed::{Counter, FAR, Feed, rows},
    measure::{Turn, print_heading},
};
use crate::contest::until_idle;

/// The tier that has applied every DDL. The others have applied none.
const CURRENT: &str = "0";
const BEHIND: &str = "1";
const DDLS_PER_TABLE: u64 = 10;
const KEYS_PER_TABLE: u64 = 10;
const WAITERS: u64 = 10_000;
/// For 10,000 calls to begin or to end.
const SETTLE: Duration = Duration::from_secs(2);

pub async fn compare() -> Ratios {
    let (tenth_bytes, tenth_start, _) = measure(10_000, 10).await;
    let (bytes, start, mut ratios) = measure(100_000, 100).await;
    ratios.push(("memory_of_a_tenth_x10", 10.0 * tenth_bytes as f64 / bytes as f64));
    ratios.push(("start_of_a_tenth_x10", 10.0 * tenth_start.div_duration_f64(start)));
    ratios
}

/// Returns the peak memory, the time of a start, and the ratios of the costs.
async fn measure(tables: u64, tiers: u64) -> (u64, Duration, Ratios) {
    let mut gate = Gate::start_with(&["--retention", "1s"]).await;
    println!(
        "\n{tables} tables, {} DDLs, {} pending keys, {tiers} tiers",
        tables * DDLS_PER_TABLE,
        tables * KEYS_PER_TABLE
    );
    let quiet = Quiet { feed: Feed::create(&gate.address, "quiet", 1).await, count: Counter::default() };
    // A status lists every tier, so the small feed has as many.
    let small = Filled::new(&gate, "small", 100, tiers, None).await;
    let large = Filled::new(&gate, "large", tables, tiers, Some(&quiet)).await;
    until_idle(&[gate.server.id()]).await;
    let (ratios, settled_bytes) = costs(&gate, [&small, &large]).await;
    let backup = async {
        let mut backup = gate.client.backup().await.unwrap();
        while backup.next_piece().await.unwrap().is_some() {
            // The other feed's client has the same thread.
            tokio::task::yield_now().await;
        }
    };
    quiet.beside("a backup", backup).await;

    let peak_bytes = (gate.server.peak_mib() as u64) << 20;
    gate.server.kill();
    let began = Instant::now();
    gate.restart().await;
    let stored_bytes = gate.client.status("large").await.unwrap().stored_bytes;
    let start = began.elapsed();
    let [stored, peak, settled] = [stored_bytes, peak_bytes, settled_bytes].map(|bytes| bytes >> 20);
    println!("Records {stored} MiB. Memory {settled} MiB, and {peak} MiB at its peak");
    println!("A start after kill -9: {start:.2?}, with a peak of {:.0} MiB", gate.server.peak_mib());

    let (quiet, feed) = (Quiet { feed: Feed::at(&gate.address, "quiet"), ..quiet }, Feed::at(&gate.address, "large"));
    let drop_database = async {
        feed.register(FAR + 1, "DROP DATABASE d".into()).await;
        feed.advance(0, FAR + 1, "").await.unwrap();
    };
    quiet.beside(&format!("DROP DATABASE of {tables} tables"), drop_database).await;
    let compact = async {
        for tier in 0..tiers {
            gate.client.repair("large", "so that it pins no history").delete_tier(&tier.to_string()).await.unwrap();
        }
        while feed.status().await.stored_bytes > stored_bytes / 100 {
            sleep(Duration::from_millis(100)).await;
        }
    };
    quiet.beside("the deletion of all tiers and the compaction", compact).await;
    (peak_bytes, start, ratios)
}

struct Filled {
    feed: Feed,
    tables: u64,
    tiers: u64,
    marks: Counter,
}

impl Filled {
    async fn new(gate: &Gate, name: &str, tables: u64, tiers: u64, quiet: Option<&Quiet>) -> Self {
        let feed = Feed::create(&gate.address, name, 1).await;
        for tier in 1..tiers {
            feed.create_tier(&tier.to_string(), 0).await;
        }
        for round in 0..DDLS_PER_TABLE {
            let register = |table| {
                let sql = match round {
                    0 => format!("CREATE TABLE t{table} (id BIGINT PRIMARY KEY, name VARCHAR(100))"),
                    _ => format!("ALTER TABLE t{table} ADD c{round} INT"),
                };
                feed.register(round * tables + table + 1, sql)
            };
            stream::iter(0..tables).for_each_concurrent(IN_FLIGHT, register).await;
            let advance = async { feed.advance(0, (round + 1) * tables, "").await.unwrap() };
            match quiet.filter(|_| round + 1 == DDLS_PER_TABLE) {
                Some(quiet) => quiet.beside(&format!("a watermark that makes {tables} DDLs stable"), advance).await,
                None => advance.await,
            }
        }
        let filled = Self { feed, tables, tiers, marks: Counter::default() };
        filled.feed.create_tier(CURRENT, filled.last_ddl()).await;
        filled.feed.advance(0, FAR, "").await.unwrap();
        for tier in 0..tiers {
            let keys = (0..filled.keys_per_tier()).map(|number| filled.pending_key(tier, number)).collect();
            let verdict = if tier == 0 { Verdict::Safe } else { Verdict::Wait };
            filled.feed.declare(&tier.to_string(), keys, filled.last_ddl() + 1, verdict).await;
        }
        filled
    }

    fn last_ddl(&self) -> u64 {
        self.tables * DDLS_PER_TABLE
    }

    fn keys_per_tier(&self) -> u64 {
        self.tables * KEYS_PER_TABLE / self.tiers
    }

    fn pending_key(&self, tier: u64, number: u64) -> ddlgate_proto::v1::Key {
        rows((tier * self.keys_per_tier() + number) % self.tables, self.last_ddl() + 1)
    }

    /// Of any pending key: SAFE in one call of two, and else WAIT.
    async fn verdict(&self) {
        let (tier, verdict) =
            if fastrand::bool() { (0, Verdict::Safe) } else { (fastrand::u64(1..self.tiers), Verdict::Wait) };
        let key = self.pending_key(tier, fastrand::u64(..self.keys_per_tier()));
        self.feed.declare(&tier.to_string(), vec![key], 0, verdict).await;
    }

    /// Declares rows that are new, and marks them.
    async fn mark(&self, tier: &str, table: u64) {
        let key = vec![rows(table, self.last_ddl() + 1 + 2 * self.marks.next())];
        self.feed.declare(tier, key.clone(), 0, Verdict::Wait).await;
        self.feed.mark(tier, key).await;
    }

    async fn schema(&self) {
        let (table, round) = (fastrand::u64(..self.tables), fastrand::u64(1..=DDLS_PER_TABLE));
        assert_eq!(self.feed.schema(table, round * self.tables + 1).await.table.unwrap().name, format!("t{table}"));
    }
}

/// Also returns the server's memory after the calls, and before the waiters.
async fn costs(gate: &Gate, feeds: [&Filled; 2]) -> (Ratios, u64) {
    print_heading(&format!("Beside a feed of {} tables, with {IN_FLIGHT} calls in flight", feeds[0].tables));
    let (server, mut ratios) = ([gate.server.id()], Ratios::new());
    for what in ["large_verdict", "large_mark", "large_status", "large_schema"] {
        let call = async |filled: &Filled| {
            match what {
                "large_verdict" => filled.verdict().await,
                "large_mark" => filled.mark(CURRENT, fastrand::u64(..filled.tables)).await,
                "large_status" => assert_eq!(filled.feed.status().await.tiers.len() as u64, filled.tiers),
                _ => filled.schema().await,
            }
            None
        };
        let take = async |side: usize| Turn::take(&server, IN_FLIGHT, async |_| call(feeds[side]).await).await;
        let [small, large] = Turn::alternate(what, ["small", "large"], take).await;
        ratios.push((what, small.cpu_per_call.div_duration_f64(large.cpu_per_call)));
    }

    let (settled_bytes, [_, large]) = (gate.server.resident_bytes(), feeds);
    let commits = async || {
        let commit = async |_| {
            large.mark(BEHIND, large.tables).await;
            None
        };
        Turn::take(&server, IN_FLIGHT, commit).await
    };
    let take = async |side| {
        let connections: Vec<_> = (0..10).map(|_| Feed::at(&gate.address, &large.feed.name)).collect();
        let wait = |number: u64| {
            let key = large.pending_key(1, number % large.keys_per_tier());
            connections[number as usize % connections.len()].check(BEHIND, vec![key], 0, Duration::from_secs(3_000))
        };
        let waiters = join_all((0..if side == 0 { 0 } else { WAITERS }).map(|number| async move {
            // All at once would be more than the server admits.
            sleep(Duration::from_micros(100 * number)).await;
            panic!("a wait ended with {:?}", wait(number).await);
        }));
        tokio::select! {
            _ = waiters, if side == 1 => unreachable!("no wait ends"),
            turn = async { sleep(SETTLE).await; commits().await } => turn,
        }
    };
    let [alone, beside] = Turn::alternate("beside_waiters", ["none", "10,000"], take).await;
    ratios.push(("beside_waiters", alone.cpu_per_call.div_duration_f64(beside.cpu_per_call)));
    (ratios, settled_bytes)
}

/// Another feed, whose producer makes one durable call after the other.
struct Quiet {
    feed: Feed,
    count: Counter,
}

impl Quiet {
    async fn beside(&self, what: &str, work: impl Future<Output = ()>) {
        sleep(SETTLE).await;
        let (began, is_over) = (Instant::now(), Cell::new(false));
        let write = async {
            let mut longest = Duration::ZERO;
            while !is_over.get() {
                let called = Instant::now();
                self.feed.advance(0, self.count.next(), "").await.unwrap();
                longest = longest.max(called.elapsed());
                sleep(Duration::from_millis(1)).await;
            }
            longest
        };
        let work = async {
            work.await;
            is_over.set(true);
        };
        let (longest, ()) = tokio::join!(write, work);
        println!("The longest call of another feed beside {what} ({:.1?}): {longest:.1?}", began.elapsed());
    }
}
