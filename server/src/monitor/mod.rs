//! Measures lags, waits and silences, and keeps what the agents report about themselves.
//!
//! The core reads no clock, so these times live in memory and begin anew with each start. No verdict depends on them.

mod conditions;
mod last_seen;
mod reports;
mod watermark_times;

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use ddlgate_core::{
    AgentStatus, Dialect, Feed, FeedMetrics, Key, Name, Position, ProgressSample, Status, TierMetrics, TierStatus,
};

use self::watermark_times::WatermarkTimes;
pub use self::{
    conditions::{AgentHealth, STUCK_AFTER},
    last_seen::LastSeen,
    reports::Reports,
};

/// The agents of this project call several times as often, even when idle.
pub const SILENT_AFTER: Duration = Duration::from_secs(60);
/// A TiDB timestamp is Unix milliseconds, and this many bits of a counter.
const TSO_COUNTER_BITS: u32 = 18;

/// The clocks of one feed. The coordinator tells it of each agent's call and samples the feed about once a second. The
/// metrics, the page and `ListConditions` read it through [`Monitor::health`].
#[derive(Default)]
pub struct Monitor {
    pub last_seen: LastSeen,
    pub reports: Reports,
    clocks: Mutex<Clocks>,
}

#[derive(Default)]
struct Clocks {
    first_sample: Option<Instant>,
    watermark_times: WatermarkTimes,
    oldest_open_alter: Option<(Position, Instant)>,
    tiers: BTreeMap<Name, TierClock>,
}

struct TierClock {
    first_sample: Instant,
    oldest: Option<(Key, Instant)>,
}

/// A feed's status at one moment, with the times that the monitor adds.
pub struct FeedHealth {
    pub name: Name,
    /// Without its tiers, which are below.
    pub status: Status,
    pub is_at_quota: bool,
    pub open_alters: usize,
    pub oldest_alter_open_for: Duration,
    /// In the order of the status's producers.
    pub producers: Vec<AgentHealth>,
    /// If not, the stable watermark may be out of date.
    pub hears_its_producers: bool,
    pub tiers: Vec<TierHealth>,
}

/// The same for one tier.
pub struct TierHealth {
    pub status: TierStatus,
    pub metrics: TierMetrics,
    pub lag_positions: u64,
    pub lag: Duration,
    /// How long its oldest pending key has been that.
    pub oldest_wait: Duration,
    /// In the order of the status's consumers.
    pub consumers: Vec<AgentHealth>,
    pub stale_verdicts: u64,
}

impl Monitor {
    fn clocks(&self) -> MutexGuard<'_, Clocks> {
        self.clocks.lock().expect("a panic ends the process")
    }

    /// Called under the feed's lock, so that samples come in the order of the feed's states.
    pub fn sample(&self, progress_sample: ProgressSample, now: Instant) {
        let mut clocks = self.clocks();
        clocks.first_sample.get_or_insert(now);
        clocks.watermark_times.note(progress_sample.stable_watermark, now);
        clocks.oldest_open_alter = since(clocks.oldest_open_alter, progress_sample.oldest_open_alter, now);
        let mut before = std::mem::take(&mut clocks.tiers);
        for (tier, oldest) in progress_sample.tiers {
            let clock = before.remove(&tier).unwrap_or(TierClock { first_sample: now, oldest: None });
            clocks.tiers.insert(tier, TierClock { oldest: since(clock.oldest, oldest, now), ..clock });
        }
        let exists = |tier: &Name| tier.is_empty() || clocks.tiers.contains_key(tier);
        self.last_seen.forget_groups_but(exists);
        self.reports.forget_groups_but(exists);
    }

    pub fn forget_deleted_feed(&self) {
        *self.clocks() = Clocks::default();
        self.last_seen.forget_groups_but(|_| false);
        self.reports.forget_groups_but(|_| false);
    }

    fn agents(&self, tier: &Name, agents: &[AgentStatus], known_since: Instant, now: Instant) -> Vec<AgentHealth> {
        let silences = agents.iter().zip(self.last_seen.silences(tier, agents, known_since, now));
        silences
            .map(|(one, silence)| AgentHealth::new(one.name.clone(), silence, self.reports.of(tier, &one.name, now)))
            .collect()
    }

    /// Takes a fresh sample, and returns the feed's health. It is called under the feed's lock.
    pub fn health(&self, name: Name, feed: &Feed, now: Instant) -> FeedHealth {
        self.sample(feed.progress_sample(), now);
        let FeedMetrics { mut status, open_alters, tiers } = feed.metrics();
        let clocks = self.clocks();
        let age = |since: Option<Instant>| since.map_or(Duration::ZERO, |since| now - since);
        let tiers = std::mem::take(&mut status.tiers).into_iter().zip(tiers).map(|(tier, metrics)| {
            let clock = &clocks.tiers[&tier.name];
            let lag_positions = status.stable_watermark.0.saturating_sub(tier.checkpoint.0);
            let is_timestamp = status.dialect == Dialect::TiDb && tier.checkpoint.0 >> TSO_COUNTER_BITS > 0;
            let upstream = Duration::from_millis(if is_timestamp { lag_positions >> TSO_COUNTER_BITS } else { 0 });
            let behind_since = clocks.watermark_times.first_above(tier.checkpoint).map(|at| at.max(clock.first_sample));
            TierHealth {
                lag_positions,
                lag: age(behind_since).max(upstream),
                oldest_wait: age(clock.oldest.as_ref().map(|(_, since)| *since)),
                consumers: self.agents(&tier.name, &tier.consumers, clock.first_sample, now),
                stale_verdicts: self.last_seen.stale_verdicts(&tier.name),
                status: tier,
                metrics,
            }
        });
        let tiers = tiers.collect();
        let producers = self.agents(&Name::default(), &status.producers, clocks.first_sample.unwrap_or(now), now);
        FeedHealth {
            name,
            is_at_quota: false,
            open_alters,
            oldest_alter_open_for: age(clocks.oldest_open_alter.map(|(_, since)| since)),
            hears_its_producers: producers.iter().all(AgentHealth::is_heard),
            producers,
            tiers,
            status,
        }
    }
}

/// Keeps the time for as long as the value stays the same.
fn since<T: PartialEq>(before: Option<(T, Instant)>, value: Option<T>, now: Instant) -> Option<(T, Instant)> {
    let value = value?;
    before.filter(|(same, _)| *same == value).or(Some((value, now)))
}

#[cfg(test)]
mod tests {
    use ddlgate_core::*;

    use super::*;

    struct Watched {
        feed: Feed,
        monitor: Monitor,
        began: Instant,
    }

    impl Watched {
        fn new(dialect: Dialect) -> Self {
            let (producers, initial_watermark) = Default::default();
            let settings = FeedSettings { dialect, producers, ignore_name_case: false, initial_watermark };
            let mut feed = Feed::create(&settings, "first".into()).unwrap().reply;
            let (consumers, initial_checkpoint) = Default::default();
            feed.execute(&CreateTier { tier: "x".into(), mode: TierMode::Gated, consumers, initial_checkpoint })
                .unwrap();
            Self { feed, monitor: Monitor::default(), began: Instant::now() }
        }

        fn advance(&mut self, watermark: u64) {
            let (producer, resume_token, source_position) = Default::default();
            let watermark = Position(watermark);
            self.feed
                .execute(&AdvanceWatermark { producer, watermark, resume_token, source_position, anchors: Vec::new() })
                .unwrap();
        }

        fn see(&mut self, seen_through: u64, rows: Option<(u64, u64)>) {
            let table = TableName { database: "d".into(), name: "t".into() };
            let rows = rows.map(|(a, b)| RowsKey { table, first: Position(a), last: Position(b), lane: "".into() });
            let consumer = ConsumerId { tier: "x".into(), ..Default::default() };
            let (keys, seen_through) = (rows.map(Key::Rows).into_iter().collect(), Position(seen_through));
            self.feed.execute(&CheckKeys { consumer, keys, seen_through, ..Default::default() }).unwrap();
        }

        fn lag_and_wait_at(&self, second: u64) -> (u64, u64) {
            let health = self.monitor.health("f".into(), &self.feed, self.began + Duration::from_secs(second));
            (health.tiers[0].lag.as_secs(), health.tiers[0].oldest_wait.as_secs())
        }
    }

    #[test]
    fn lag_counts_from_when_the_watermark_passed_the_checkpoint_and_a_wait_from_when_its_key_became_the_oldest() {
        let mut feed = Watched::new(Dialect::MariaDb);
        assert_eq!([0, 100].map(|second| feed.lag_and_wait_at(second)), [(0, 0); 2]);
        feed.advance(10);
        assert_eq!(feed.lag_and_wait_at(200), (0, 0));
        feed.advance(20);
        assert_eq!(feed.lag_and_wait_at(230), (30, 0));
        feed.see(12, Some((11, 12)));
        assert_eq!(feed.lag_and_wait_at(240), (10, 0));
        feed.see(20, Some((13, 20)));
        assert_eq!(feed.lag_and_wait_at(300), (70, 60));
    }

    #[test]
    fn a_tidb_feeds_lag_is_known_from_its_positions() {
        let mut feed = Watched::new(Dialect::TiDb);
        let tso = |second: u64| ((1_700_000_000 + second) * 1_000) << TSO_COUNTER_BITS;
        feed.advance(tso(90));
        assert_eq!(feed.lag_and_wait_at(0), (0, 0));
        feed.see(tso(0), None);
        assert_eq!(feed.lag_and_wait_at(1), (90, 0));
    }
}
