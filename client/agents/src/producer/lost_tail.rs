//! What the producer does about a feed that is ahead of its source.

use ddlgate_binlog::{
    GtidPosition,
    failover::{Sources, server::Server},
};
use ddlgate_client::{Client, Reason, RewindPoint, proto::RewindResult};

use super::{
    Options,
    dead_replicas::{dead_replicas, tiers_of},
    reporter::Reporter,
    resume_point::ResumePoint,
    spared_replicas,
};
use crate::{Error, error::Result, shell};

/// Returns once the feed is rewound. The producer must then join again.
pub(super) async fn settle(
    client: &Client,
    reporter: &mut Reporter,
    options: &Options,
    sources: &Sources,
    server: &Server,
    (kept, by_crash): (GtidPosition, bool),
) -> Result<()> {
    let ResumePoint { at, failover, .. } = reporter.resume_at().clone();
    let cause = if by_crash { "lost the end of its log" } else { "has begun to write, and lacks the end of the feed" };
    let found =
        format!("{} {cause}: the feed stands at {at}, and it has only {:?} of that", options.source, kept.to_string());
    let Some(to) = (if by_crash { Some(kept.clone()) } else { failover.last_place_within(&at, &kept) }) else {
        return Err(Error::LostTail(format!(
            "{found}. The order of the lost transactions is no longer known, so choose a position before all of them, \
             and run `ddlgate feed rewind` to it"
        )));
    };

    // Whatever the operator decides, the replicas need not hang meanwhile.
    let dead: Vec<u32> = at.gtids().filter(|gtid| !kept.contains(*gtid)).map(|gtid| gtid.server).collect();
    for server in dead.iter().filter(|_| to.position() > 0) {
        reporter.report_end_of(*server, to.position()).await?;
    }

    let promoted = Some(server.id).filter(|_| !by_crash && to.gtids().next().is_some());
    let old_primary = failover.source.filter(|id| *id != server.id);
    let failover = failover.wound_back_to(server.id, &server.executed, &to);
    let mut point = RewindPoint::new(to.position());
    point.resume_token =
        reporter.token_after_rewind(&ResumePoint { at: to.clone(), failover, ..ResumePoint::default() });
    point.source_position = to.to_string();
    let feed = client.status(&options.feed).await?;
    point.spared_replicas = spared_replicas(&feed, &to, promoted);
    // What its guard last reported may be of the lost tail, but the server has just shown that it has none of that.
    point.spared_replicas.extend(tiers_of(&feed, server.id));
    point.spared_replicas.sort();
    point.spared_replicas.dedup();
    point.dead_replicas =
        dead_replicas(client, (&options.feed, &feed), sources, (old_primary, &point), options.auto_rewind).await;
    let result = match reporter.report_lost_tail(&point, options.auto_rewind).await {
        Err(refusal) if matches!(refusal.reason(), Some(Reason::InvalidField | Reason::Compacted)) => {
            let why = "The log that the feed's whole history rests on is gone; start a new feed";
            return Err(Error::LostTail(format!("{found}. {why}")));
        }
        result => result?,
    };
    let (first, last, ddls) = (to.position() + 1, reporter.watermark(), result.void_ddls);
    let loss = format!("{found}. Positions {first} to {last} are lost (DDLs among them: {ddls})");
    if !result.rewound {
        return Err(Error::LostTail(format!("{loss}. {}", advice(&options.feed, &to, promoted, &result, &point))));
    }
    let held = &point.dead_replicas;
    tracing::warn!(?held, "{loss}. No living tier went past them, so the feed was rewound");
    // An ALTER whose commit was lost is open again.
    if by_crash && to.position() > 0 {
        client.report_crash(&options.feed, &server.id.to_string(), to.position()).await?;
    }
    Ok(())
}

fn advice(feed: &str, to: &GtidPosition, promoted: Option<u32>, result: &RewindResult, point: &RewindPoint) -> String {
    let (feed, promoted) = (shell::word(feed), promoted.map_or(String::new(), |id| format!(" --promoted {id}")));
    let to = if to.position() == 0 { "0".into() } else { shell::word(&to.to_string()) };
    let rewind = format!(
        "To go on without them, run `ddlgate feed rewind --feed {feed} --to {to}{promoted} --reason lost-tail` and start the producer again"
    );
    let Some(first) = result.tiers_past.first() else {
        return format!("No tier went past them. {rewind}; with --auto-rewind it does that by itself");
    };
    let tiers: Vec<_> =
        result.tiers_past.iter().map(|tier| format!("{} (through {})", tier.tier, tier.reached)).collect();
    let are_all_dead = result.tiers_past.iter().all(|tier| point.dead_replicas.contains(&tier.tier));
    let otherwise = if are_all_dead { ", as --auto-rewind would, since their servers are dead" } else { "" };
    format!(
        "These tiers went past them: {}. {rewind}{otherwise}. Each of those tiers is then held until you have repaired \
         or rebuilt it, and run for example `ddlgate tier reset {} --feed {feed} --reason repaired`",
        tiers.join(", "),
        shell::word(&first.tier),
    )
}

/// For a watermark that no producer set. `read` is what the last one had really read, if that is known.
pub(super) async fn mistyped(
    client: &Client,
    options: &Options,
    watermark: u64,
    end: &GtidPosition,
    read: Option<&GtidPosition>,
) -> Result<Error> {
    let (feed, end_text) = (client.status(&options.feed).await?, end.to_string());
    let found = format!(
        "the feed's watermark is {watermark}, but the log of {} ends at {} ({end_text:?})",
        options.source,
        end.position()
    );
    if feed.initial_watermark > end.position() {
        return Ok(Error::OtherHistory(format!(
            "{found}; check --source. If the initial watermark was mistyped, the feed has no history yet: delete it, and \
             let the producer create it"
        )));
    }
    let to = match read.filter(|read| read.position() > 0) {
        Some(read) => shell::word(&read.to_string()),
        // The log's end will not do, since nobody has reported the DDLs before it.
        None => {
            let positions = client.ddls(&options.feed, 0).await?.into_iter().map(|ddl| ddl.position);
            positions
                .filter(|at| *at <= end.position())
                .fold(feed.initial_watermark.max(feed.compacted_through), u64::max)
                .to_string()
        }
    };
    Ok(Error::OtherHistory(format!(
        "{found}. Check --source. If the watermark was mistyped, rewind to a position that a producer had really \
         reached, as with `ddlgate feed rewind --feed {} --to {to} --reason mistyped`, and start the producer again",
        shell::word(&options.feed),
    )))
}
