//! One feed's part of the page.

use std::{cmp::Reverse, time::Duration};

use bytesize::ByteSize;
use ddlgate_core::{AlterState, Dialect, Pin, Statement};
use maud::{Markup, html};

use super::{
    agents,
    condition::{Tone, condition, notes},
    link_to,
    tree::{self, Root, Row},
    words::{count, distance, duration, position, text},
};
use crate::monitor::{AgentHealth, FeedHealth, TierHealth};

/// With more tiers than this, those in trouble are listed first, as links.
const TIERS_AT_A_GLANCE: usize = 8;
const ITEMS_LISTED: usize = 20;
/// The marks of the lag's scale, which stand equally far apart.
const SCALE: [(f64, &str); 5] = [(1.0, "1 s"), (10.0, "10 s"), (60.0, "1 min"), (600.0, "10 min"), (3_600.0, "1 h")];

/// `number` sets its anchors apart from those of the page's other feeds.
pub fn section(feed: &FeedHealth, number: usize) -> Markup {
    let status = &feed.status;
    let dialect = match status.dialect {
        Dialect::MySql => "MySQL",
        Dialect::MariaDb => "MariaDB",
        Dialect::TiDb => "TiDB",
    };
    let slowest = status.producers.iter().find(|producer| producer.reached == status.stable_watermark);
    let anchor = |tier: usize| format!("tier-{number}-{tier}");
    let mut troubled: Vec<_> = feed.tiers.iter().enumerate().collect();
    troubled.retain(|(_, tier)| condition(feed, tier).0 >= Tone::Warning);
    troubled.sort_by_key(|(_, tier)| Reverse(condition(feed, tier).0));
    html! {
        section.card.feed {
            header {
                h2 { (link_to(feed)) }
                span.quiet { (dialect) " · " (count(feed.tiers.len(), "tier")) }
                span.watermark {
                    span.quiet { "stable through " }
                    (position(status.stable_watermark, slowest.map_or("", |producer| &producer.source_position)))
                }
            }
            @if feed.is_at_quota { (quota_reached(feed)) }
            (producers(feed))
            @if feed.tiers.len() > TIERS_AT_A_GLANCE && !troubled.is_empty() {
                p.chips {
                    span.quiet { "Needs attention" }
                    @for (n, tier) in troubled.iter().take(ITEMS_LISTED) {
                        a.pill.(condition(feed, tier).0.class()) href={ "#" (anchor(*n)) } { (text(&tier.status.name)) }
                    }
                    (more(troubled.len()))
                }
            }
            @for (root, rows) in tree::arrange(&feed.tiers.iter().map(|tier| &tier.status).collect::<Vec<_>>()) {
                div.tree {
                    div.root {
                        h3 { (root_name(&root)) }
                        div.scale aria-hidden="true" { @for (_, mark) in SCALE { span { (mark) } } }
                    }
                    ul { @for row in &rows { (tier_row(feed, row, &anchor(row.tier))) } }
                }
            }
            (statements(feed))
        }
    }
}

fn quota_reached(feed: &FeedHealth) -> Markup {
    html! {
        p.chips {
            span.pill.(Tone::Bad.class()) { "Quota reached" }
            span {
                "The feed takes " (ByteSize(feed.status.counted_bytes)) ", and its new DDLs are refused."
                @match &feed.status.history_pin {
                    Some(Pin::Tier(tier)) => { " Tier " q { (text(tier)) } " pins its history." }
                    Some(Pin::NotUnderstood(id)) => { " The DDL at " (id.position) ", which was not understood, pins its history." }
                    None => {}
                }
            }
        }
    }
}

fn root_name(root: &Root) -> Markup {
    html! {
        @match root {
            Root::Server(server) => { "From server " (text(server)) }
            Root::Unknown => "Source not reported",
            Root::Coordinator => "Gated by ddlgate",
        }
    }
}

fn producers(feed: &FeedHealth) -> Markup {
    let tone = |health: &AgentHealth| agents::worst(&health.conditions).map_or(Tone::Good, |(tone, _)| tone);
    let mut producers: Vec<_> = feed.status.producers.iter().zip(&feed.producers).collect();
    producers.sort_by_key(|(producer, health)| (Reverse(tone(health)), producer.reached));
    let conditions = producers.iter().flat_map(|(_, health)| health.conditions.iter().map(|one| (&health.name, one)));
    let notes = conditions
        .take(ITEMS_LISTED)
        .map(|(name, one)| agents::note(Some(html! { "Producer " q { (text(name)) } }), one));
    let notes: Vec<Markup> = notes.collect();
    html! {
        p.chips.producers {
            span.quiet { @if producers.len() == 1 { "Producer" } @else { "Producers" } }
            @for (producer, health) in producers.iter().take(ITEMS_LISTED) {
                span.pill.(tone(health).class()) {
                    (text(&producer.name))
                    @if producers.len() > 1 { " at " (producer.reached) }
                }
            }
            (more(producers.len()))
        }
        @if !notes.is_empty() { div.of-producers { @for note in notes { (note) } } }
    }
}

fn tier_row(feed: &FeedHealth, row: &Row, anchor: &str) -> Markup {
    let tier = &feed.tiers[row.tier];
    let ((tone, word), notes, servers) = (condition(feed, tier), notes(feed, tier), &tier.status.servers);
    html! {
        li.tier.(tone.class()) id=(anchor) aria-level=(row.rails.len()) {
            div.name {
                span.rails aria-hidden="true" { @for rail in &row.rails { i.on[*rail] {} } i.node.on[row.has_children] {} }
                span.label {
                    b { (text(&tier.status.name)) }
                    @if !servers.own.is_empty() {
                        " " span.quiet { "server " (text(&servers.own)) @if !servers.source.is_empty() { " ← " (text(&servers.source)) } }
                    }
                }
            }
            span.state { span.pill.(tone.class()) { (word) } }
            (bar(tier))
            span.lag {
                @if tier.lag_positions == 0 { span.quiet { @if feed.knows_lag_of(tier) { "no lag" } @else { "lag unknown" } } } @else {
                    b { (duration(tier.lag)) }
                    @if let Some(distance) = distance(feed.status.dialect, tier.lag_positions) { " " span.quiet { (distance) } }
                }
            }
            @if !notes.is_empty() { ul.notes { @for note in notes { li { (note) } } } }
        }
    }
}

/// An attribute sets its length, since the page's security policy allows no inline style.
fn bar(tier: &TierHealth) -> Markup {
    let percent = if tier.lag_positions == 0 { 0.0 } else { percent_of_scale(tier.lag).max(1.5) };
    html! { svg.bar role="img" aria-label="lag" { rect width=(format!("{percent:.1}%")) height="100%" rx="4" {} } }
}

/// Logarithmic between the marks. One more step lies beyond the last, and ends at a day.
fn percent_of_scale(lag: Duration) -> f64 {
    let marks: Vec<f64> = [0.1].into_iter().chain(SCALE.map(|(seconds, _)| seconds)).chain([86_400.0]).collect();
    let seconds = lag.as_secs_f64().max(marks[0]);
    let steps = marks.windows(2).map(|pair| ((seconds / pair[0]).ln() / (pair[1] / pair[0]).ln()).clamp(0.0, 1.0));
    100.0 * steps.sum::<f64>() / (marks.len() - 1) as f64
}

/// Whatever in the feed itself may need an operator.
fn statements(feed: &FeedHealth) -> Markup {
    let status = &feed.status;
    let (alters, unclear, crashes) =
        (&status.unsettled_alters.items, &status.ddls_not_understood.items, &status.deferred_crashes);
    let item = |tone: Tone, word: &str, about: Markup, statement: Option<&Statement>| {
        html! {
            li {
                span { span.pill.(tone.class()) { (word) } }
                span { (about) @if let Some(statement) = statement { " " code { (text(&statement.masked_sql())) } } }
            }
        }
    };
    let alter_items = alters.iter().take(ITEMS_LISTED).map(|alter| {
        let (tone, word) = match alter.state {
            AlterState::Open => (Tone::Busy, "Open ALTER"),
            AlterState::Orphaned => (Tone::Bad, "Orphaned ALTER"),
            AlterState::Committed | AlterState::RolledBack => (Tone::Bad, "Ended ALTER"),
        };
        let owing = &alter.tiers_owing_abort;
        let about = html! {
            "Began at " (position(alter.start, &alter.statement.source_position)) " on server " (text(&alter.origin_server)) "."
            @if !owing.is_empty() { " Its abort is owed by " (text(&owing.join(", "))) "." }
        };
        item(tone, word, about, Some(&alter.statement))
    });
    let unclear_items = unclear.iter().take(ITEMS_LISTED).map(|ddl| {
        let about = html! { "At " (position(ddl.id.position, &ddl.statement.source_position)) ". It counts as changing every table." };
        match &ddl.gap {
            Some(gap) => item(Tone::Warning, "Gap", html! { (about) " Its cause: " (text(&gap.cause.text)) "." }, None),
            None => item(Tone::Warning, "Not understood", about, Some(&ddl.statement)),
        }
    });
    let crash_items = crashes.iter().take(ITEMS_LISTED).map(|crash| {
        let about = html! { "Server " (text(&crash.origin_server)) " crashed after " (position(crash.last_position, "")) ", which the watermark has not reached." };
        item(Tone::Warning, "Deferred crash", about, None)
    });
    let unknown_items = status.unknown_tables.iter().take(ITEMS_LISTED).map(|table| {
        let about = html! { code { (text(&table.name.to_string())) } " since " (position(table.since, "")) ": " (text(&table.cause)) "." };
        item(Tone::Warning, "Unknown table", about, None)
    });
    let items: Vec<Markup> = alter_items.chain(unclear_items).chain(crash_items).chain(unknown_items).collect();
    let is_cut = items.len() < alters.len() + unclear.len() + crashes.len() + status.unknown_table_count;
    html! {
        @if !items.is_empty() {
            ul.statements {
                @for item in items { (item) }
                @if is_cut { li { span {} span.quiet { "Only the first are shown; " code { "ddlgate status" } " has more." } } }
            }
        }
    }
}

fn more(all: usize) -> Markup {
    html! { @if all > ITEMS_LISTED { span.quiet { "and " (all - ITEMS_LISTED) " more" } } }
}
