//! The metrics of feeds and tiers, which are read from their state at each scrape.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ddlgate_core::Pin;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use crate::{
    grpc::{kind_name, reason_name},
    monitor::{AgentHealth, FeedHealth, SILENT_AFTER, TierHealth},
};

/// A name, its help, and how to read it.
type Gauge<Of> = (&'static str, &'static str, fn(&Of) -> f64);

const OF_FEEDS: &[Gauge<FeedHealth>] = &[
    ("stable_watermark", "The position up to which the order of DDLs is final", |feed| {
        feed.status.stable_watermark.0 as f64
    }),
    ("open_alters", "Two-phase ALTERs that have started and not ended", |feed| feed.open_alters as f64),
    ("oldest_open_alter_seconds", "How long the oldest open ALTER has been that", |feed| {
        feed.oldest_alter_open_for.as_secs_f64()
    }),
    ("deferred_crashes", "Crash reports that wait for the watermark", |feed| feed.status.deferred_crashes.len() as f64),
    ("ddls_not_understood", "Stable DDLs whose tables are not known", |feed| {
        feed.status.ddls_not_understood.items.len() as f64
    }),
    ("unknown_tables", "Tables whose columns are unknown at the stable watermark", |feed| {
        feed.status.unknown_table_count as f64
    }),
    ("feed_stored_bytes", "What the feed counts against the quota", |feed| feed.status.counted_bytes as f64),
    ("feed_quota_reached", "1 while the feed's new work is refused for the quota", |feed| f64::from(feed.is_at_quota)),
    ("silent_producers", "Producers that have not called for a minute", |feed| silent(&feed.producers)),
    ("producer_silence_seconds", "The longest time for which one of the producers has not called", |feed| {
        longest(&feed.producers)
    }),
];

const OF_TIERS: &[Gauge<TierHealth>] = &[
    ("lag_positions", "The stable watermark less the checkpoint", |tier| tier.lag_positions as f64),
    ("lag_seconds", "How long ago the stable watermark passed the checkpoint", |tier| tier.lag.as_secs_f64()),
    ("delay_seconds", "By how much the tier is set to stay behind", |tier| tier.delay().as_secs_f64()),
    ("oldest_wait_seconds", "How long the oldest pending key has been that", |tier| tier.oldest_wait.as_secs_f64()),
    ("owed_aborts", "Dead ALTERs that the tier has yet to abort", |tier| tier.status.owed_aborts as f64),
    ("pending_batches", "Runs of rows, and files, that are declared and not marked", |tier| {
        tier.metrics.pending_batches as f64
    }),
    ("stale_files", "Files that came too late and await a review", |tier| tier.metrics.stale_files as f64),
    ("tier_held", "1 while the tier gets nothing until it is reset", |tier| f64::from(tier.status.hold.is_some())),
    ("approvals_awaited", "DDLs that the tier's policy holds for an operator", |tier| {
        tier.metrics.awaiting_approval.len() as f64
    }),
    ("silent_consumers", "Consumers that have not called for a minute", |tier| silent(&tier.consumers)),
    ("consumer_silence_seconds", "The longest time for which one of the consumers has not called", |tier| {
        longest(&tier.consumers)
    }),
];

fn silent(agents: &[AgentHealth]) -> f64 {
    agents.iter().filter(|agent| agent.silent_for >= SILENT_AFTER).count() as f64
}

fn longest(agents: &[AgentHealth]) -> f64 {
    agents.iter().map(|agent| agent.silent_for).max().unwrap_or_default().as_secs_f64()
}

pub struct Feeds(pub Vec<FeedHealth>);

impl Feeds {
    fn tiers(&self) -> impl Iterator<Item = ([(&'static str, &str); 2], &TierHealth)> {
        let tiers = self.0.iter().flat_map(|feed| feed.tiers.iter().map(move |tier| (feed, tier)));
        tiers.map(|(feed, tier)| ([("feed", feed.name.as_str()), ("tier", tier.status.name.as_str())], tier))
    }
}

impl Collector for Feeds {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, help, read) in OF_FEEDS {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for feed in &self.0 {
                metric.encode_family(&[("feed", feed.name.as_str())])?.encode_gauge(&read(feed))?;
            }
        }
        for (name, help, read) in OF_TIERS {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, tier) in self.tiers() {
                metric.encode_family(&labels)?.encode_gauge(&read(tier))?;
            }
        }

        let help = "1 for each reason for which the oldest pending key waits";
        let mut metric = encoder.encode_descriptor("blocked", help, None, MetricType::Gauge)?;
        for ([feed, name], tier) in self.tiers() {
            let blockers = tier.metrics.blocking_key.iter().flat_map(|blocking_key| &blocking_key.decision.blockers);
            for reason in blockers.map(reason_name).collect::<BTreeSet<_>>() {
                metric.encode_family(&[feed, name, ("reason", reason)])?.encode_gauge(&1i64)?;
            }
        }

        let help = "The conditions of a tier's agents, or with no tier of the producers";
        let mut metric = encoder.encode_descriptor("conditions", help, None, MetricType::Gauge)?;
        let producers = self.0.iter().map(|feed| ([("feed", feed.name.as_str()), ("tier", "")], &feed.producers));
        for ([feed, tier], agents) in producers.chain(self.tiers().map(|(labels, tier)| (labels, &tier.consumers))) {
            let mut counts = BTreeMap::<_, i64>::new();
            for one in agents.iter().flat_map(|agent| &agent.conditions) {
                *counts.entry((kind_name(one), if one.needs_person { "true" } else { "false" })).or_default() += 1;
            }
            for ((kind, needs_person), count) in counts {
                metric
                    .encode_family(&[feed, tier, ("kind", kind), ("needs_person", needs_person)])?
                    .encode_gauge(&count)?;
            }
        }

        let help = "1 for the tier that keeps its feed's history from being compacted";
        let mut metric = encoder.encode_descriptor("pins_history", help, None, MetricType::Gauge)?;
        for feed in &self.0 {
            if let Some(Pin::Tier(tier)) = &feed.status.history_pin {
                metric.encode_family(&[("feed", feed.name.as_str()), ("tier", tier.as_str())])?.encode_gauge(&1i64)?;
            }
        }

        let help = "STALE verdicts given: replays, or broken promises";
        let mut metric = encoder.encode_descriptor("stale_verdicts", help, None, MetricType::Counter)?;
        for (labels, tier) in self.tiers() {
            metric.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&tier.stale_verdicts, None)?;
        }
        Ok(())
    }
}

impl fmt::Debug for Feeds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|feed| &feed.name)).finish()
    }
}
