//! One node of ddlgate, one of etcd, and the echo.

use std::time::{Duration, Instant};

use ddlgate_proto::v1::Verdict;
use ddlgate_tests::Gate;
use tokio::sync::Mutex;

use super::{
    Ratios,
    echo::Echo,
    etcd::Etcd,
    feed::{Counter, FAR, Feed, rows},
    measure::{Turn, print_heading},
};

pub const RATIOS: [&str; 5] = ["write_1", "write_64", "read_64", "batch_keys", "wake"];
pub const IN_FLIGHT: usize = 64;
const BATCH: u64 = 128;
const SIDES: [&str; 3] = ["ddlgate", "etcd", "echo"];
const TIER: &str = "lake";

/// What a write stores: 100 bytes that differ from the last ones.
pub fn value(number: u64) -> String {
    format!("{number:0100}")
}

struct Servers {
    gate: Gate,
    etcd: Etcd,
    echo: Echo,
    count: Counter,
}

pub async fn compare(wanted: &[&str]) -> Ratios {
    let (gate, etcd, echo) = (Gate::start().await, Etcd::start(1).await.remove(0), Echo::start().await);
    print_heading(&format!("One node, beside etcd {}", etcd.version().await));
    let servers = Servers { gate, etcd, echo, count: Counter::default() };
    let rate = |turns: &[Turn], other: usize| turns[0].calls_per_second / turns[other].calls_per_second;
    let with_echo = |name, of_echo, turns: [Turn; 3]| vec![(name, rate(&turns, 1)), (of_echo, rate(&turns, 2))];
    let mut ratios = Ratios::new();
    for name in RATIOS.into_iter().filter(|name| wanted.contains(name)) {
        ratios.extend(match name {
            "write_1" => vec![(name, rate(&servers.write(name, 1).await, 1))],
            "write_64" => with_echo(name, "write_64_of_echo", servers.write(name, IN_FLIGHT).await),
            "read_64" => with_echo(name, "read_64_of_echo", servers.read().await),
            "batch_keys" => vec![(name, rate(&servers.batch().await, 1))],
            _ => {
                let [ours, etcds] = servers.wake().await;
                vec![(name, etcds.p50.div_duration_f64(ours.p50))]
            }
        });
    }
    ratios
}

impl Servers {
    async fn alternate<const N: usize>(
        &self,
        what: &str,
        lanes: usize,
        call: impl AsyncFn(usize, usize) -> Option<Duration>,
    ) -> [Turn; N] {
        let ids = [self.gate.server.id(), self.etcd.server.id(), self.echo.server.id()];
        let take = async |side: usize| Turn::take(&[ids[side]], lanes, async |lane| call(side, lane).await).await;
        Turn::alternate(what, *SIDES.first_chunk().unwrap(), take).await
    }

    /// Each lane is a producer that advances its watermark, or a key that is put.
    async fn write(&self, what: &str, lanes: usize) -> [Turn; 3] {
        let feed = Feed::create(&self.gate.address, what, lanes).await;
        let write = async |side, lane| {
            let number = self.count.next();
            match side {
                0 => feed.advance(lane, number, &value(number)).await.unwrap(),
                1 => self.etcd.put(&format!("write/{lane}"), &value(number)).await.unwrap(),
                _ => self.echo.call(&value(number)).await,
            }
            None
        };
        self.alternate(what, lanes, write).await
    }

    async fn feed_with_tier(&self, name: &str, watermark: u64) -> Feed {
        let feed = Feed::create(&self.gate.address, name, 1).await;
        feed.create_tier(TIER, 0).await;
        feed.advance(0, watermark, "").await.unwrap();
        feed
    }

    async fn read(&self) -> [Turn; 3] {
        let (feed, tables) = (self.feed_with_tier("read", FAR).await, 0..IN_FLIGHT as u64);
        feed.declare(TIER, tables.clone().map(|table| rows(table, 1)).collect(), 1, Verdict::Safe).await;
        self.etcd.put_all(tables.map(|table| (format!("read/{table}"), value(table)))).await;
        let read = async |side, lane| {
            match side {
                0 => feed.declare(TIER, vec![rows(lane as u64, 1)], 1, Verdict::Safe).await,
                1 => self.etcd.get(&format!("read/{lane}")).await,
                _ => self.echo.call(&value(1)).await,
            }
            None
        };
        self.alternate("read_64", IN_FLIGHT, read).await
    }

    /// Each lane is a tier's consumer: one call declares rows of 128 tables and hears SAFE, and the next marks them.
    async fn batch(&self) -> [Turn; 2] {
        let (feed, calls) = (self.feed_with_tier("batch", FAR).await, [(); IN_FLIGHT].map(|()| Counter::default()));
        for lane in 0..IN_FLIGHT {
            feed.create_tier(&lane.to_string(), 0).await;
        }
        let write = async |side, lane: usize| {
            if side == 1 {
                let value = value(self.count.next());
                self.etcd.put_all((0..BATCH).map(|table| (format!("batch/{lane}/{table}"), value.clone()))).await;
                return None;
            }
            let (tier, call) = (lane.to_string(), calls[lane].next());
            let position = call.div_ceil(2);
            let keys = (0..BATCH).map(|table| rows(table, position)).collect();
            match call % 2 {
                1 => feed.declare(&tier, keys, position, Verdict::Safe).await,
                _ => feed.mark(&tier, keys).await,
            }
            None
        };
        self.alternate("batch_keys", IN_FLIGHT, write).await
    }

    /// From the write on one connection until its news on another.
    async fn wake(&self) -> [Turn; 2] {
        let producer = self.feed_with_tier("wake", 1).await;
        let (consumer, positions) = (Feed::at(&self.gate.address, "wake"), Counter::default());
        let events = Mutex::new(self.etcd.watch("wake").await);
        let wake = async |side, _| {
            let position = positions.next() + 1;
            let key = vec![rows(0, position)];
            if side == 0 {
                consumer.declare(TIER, key.clone(), position, Verdict::Wait).await;
            }
            let news = async {
                if side == 0 {
                    assert_eq!(consumer.check(TIER, key.clone(), 0, Duration::from_secs(60)).await, [Verdict::Safe]);
                } else {
                    assert_eq!(events.lock().await.message().await.unwrap().unwrap().events.len(), 1);
                }
                Instant::now()
            };
            let write = async {
                // For the waiter to begin its wait, and for either server to fall idle.
                tokio::time::sleep(Duration::from_millis(1)).await;
                let began = Instant::now();
                match side {
                    0 => producer.advance(0, position, &value(position)).await.unwrap(),
                    _ => self.etcd.put("wake", &value(position)).await.unwrap(),
                }
                began
            };
            let (heard, began) = tokio::join!(news, write);
            if side == 0 {
                consumer.mark(TIER, key).await;
            }
            Some(heard - began)
        };
        self.alternate("wake", 1, wake).await
    }
}
