//! The status page. It is whole without its script, which only keeps it fresh.

mod agents;
mod cluster;
mod condition;
mod feed;
mod group;
mod tree;
mod words;

use std::cmp::Reverse;

use bytesize::ByteSize;
use maud::{DOCTYPE, Markup, html};

use self::{
    condition::{Tone, condition},
    words::{count, text},
};
use crate::{monitor::FeedHealth, status_snapshot::StatusSnapshot};

/// Of more feeds, those that do worst are shown in full and the rest by name.
const FEEDS_IN_FULL: usize = 10;
const NEARLY_FULL_PERCENT: u64 = 80;

/// `only` is the feed that was asked for, if one was.
pub fn render(snapshot: &StatusSnapshot, only: Option<&str>) -> String {
    let mut feeds: Vec<&FeedHealth> = snapshot.feeds.iter().collect();
    feeds.sort_by_cached_key(|feed| Reverse(tone_of(feed).max(Tone::Busy)));
    let (in_full, by_name) = feeds.split_at(feeds.len().min(FEEDS_IN_FULL));
    let (tone, summary) = snapshot.cluster.as_ref().and_then(cluster::summary).unwrap_or_else(|| summary(&feeds));
    let refused = feeds.iter().filter(|feed| feed.is_at_quota).count();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "ddlgate: " (summary) }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="page.css";
                script defer src="page.js" {}
            }
            body {
                p #offline role="alert" hidden {}
                main {
                    header.top {
                        a.brand href="." { img src="icon.svg" alt="" width="26" height="26"; "ddlgate" }
                        span.summary.pill.(tone.class()) { (summary) }
                        @match snapshot.stored_bytes.unwrap_or(0).saturating_mul(100) / snapshot.quota_bytes.max(1) {
                            _ if refused > 0 => span.summary.pill.bad { "Quota reached by " (count(refused, "feed")) },
                            percent @ NEARLY_FULL_PERCENT.. => span.summary.pill.warning { (percent) "% of the quota is used" },
                            _ => {},
                        }
                        a href="metrics" { "Metrics" }
                    }
                    @if let Some(nodes) = &snapshot.cluster { (cluster::section(nodes)) }
                    @for (n, feed) in in_full.iter().enumerate() { (feed::section(feed, n)) }
                    @for group in &snapshot.groups { (group::section(group)) }
                    @if !by_name.is_empty() {
                        section.card.others {
                            h2 { (count(by_name.len(), "more feed")) }
                            p.chips { @for feed in by_name { span.pill.(tone_of(feed).class()) { (link_to(feed)) } } }
                        }
                    }
                    @if feeds.is_empty() && snapshot.stored_bytes.is_some() { (nothing_to_show(only)) }
                    footer {
                        "ddlgate " (env!("CARGO_PKG_VERSION"))
                        @if let Some(stored) = snapshot.stored_bytes {
                            " · " (ByteSize(stored)) " stored of " (ByteSize(snapshot.quota_bytes))
                            " · times begin with the coordinator's last start"
                        }
                    }
                }
            }
        }
    };
    page.into_string()
}

/// Of each producer that is in trouble.
fn producers_tones(feed: &FeedHealth) -> impl Iterator<Item = Tone> {
    feed.producers.iter().filter_map(|producer| Some(agents::worst(&producer.conditions)?.0))
}

fn tone_of(feed: &FeedHealth) -> Tone {
    let own = if feed.is_at_quota { Tone::Bad } else { Tone::Good };
    feed.tiers.iter().map(|tier| condition(feed, tier).0).chain(producers_tones(feed)).fold(own, Tone::max)
}

fn summary(feeds: &[&FeedHealth]) -> (Tone, String) {
    let tones = || feeds.iter().flat_map(|feed| feed.tiers.iter().map(|tier| condition(feed, tier).0));
    let (all, troubled) = (tones().count(), tones().filter(|tone| *tone >= Tone::Warning).count());
    let worst = feeds.iter().map(|feed| tone_of(feed)).max().unwrap_or(Tone::Good);
    match (troubled, feeds.iter().map(|feed| producers_tones(feed).count()).sum()) {
        (0, 0) if all == 0 => (Tone::Busy, "No tiers".into()),
        (0, 0) => (Tone::Good, format!("{} in order", count(all, "tier"))),
        (0, producers) => (worst, format!("{} in trouble", count(producers, "producer"))),
        (1, _) => (worst, format!("1 of {} needs attention", count(all, "tier"))),
        _ => (worst, format!("{troubled} of {all} tiers need attention")),
    }
}

fn link_to(feed: &FeedHealth) -> Markup {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("feed", &feed.name).finish();
    html! { a href={ "?" (query) } { (text(&feed.name)) } }
}

fn nothing_to_show(only: Option<&str>) -> Markup {
    html! {
        section.card.empty {
            @if let Some(feed) = only {
                p { "There is no feed " q { (text(feed)) } " that you may read. " a href="." { "Show all feeds" } "." }
            } @else {
                p { "There are no feeds that you may read. Start an agent, or run " code { "ddlgate feed create" } "." }
            }
        }
    }
}
