//! The verbs for feeds and tiers, and `ddlgate report-crash`.

use clap::{Args, Subcommand, ValueEnum};
use ddlgate_client::{Client, Dialect, FeedOptions, TierMode, TierOptions};
use serde_json::json;

use crate::{
    Result,
    output::Report,
    positions::{Given, Positions},
    repair,
    status::{alters_json, alters_table},
};

#[derive(Subcommand)]
pub enum FeedVerb {
    /// Create a feed. Doing it again with the same settings changes nothing
    Create(FeedArgs),
    /// Void the feed above a position, after a lost tail or a mistyped watermark. Tiers that went past it are held
    Rewind(repair::rewind::RewindArgs),
    /// Drop the history that every tier is past, without waiting for the retention
    Compact(repair::feeds::CompactArgs),
    /// Delete a feed with its tiers and schemas. Its audit log stays
    Delete(repair::feeds::DeleteFeedArgs),
}

#[derive(Args)]
pub struct FeedArgs {
    /// The feed's name
    feed: String,
    /// What the upstream is
    #[arg(long, value_enum)]
    dialect: DialectArg,
    /// A producer that the stable watermark waits for. Repeat it for several [default: one, named "default"]
    #[arg(long = "producer", value_name = "NAME")]
    producers: Vec<String>,
    /// Database and table names ignore letter case, as with lower_case_table_names. Always so for TiDB
    #[arg(long)]
    ignore_name_case: bool,
    /// The feed begins after this position
    #[arg(long, value_name = "POSITION", default_value = "0")]
    initial_watermark: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum DialectArg {
    Mysql,
    Mariadb,
    Tidb,
}

pub async fn feed(client: &Client, verb: FeedVerb) -> Result<Report> {
    match verb {
        FeedVerb::Create(args) => create_feed(client, args).await,
        FeedVerb::Rewind(args) => repair::rewind::rewind(client, args).await,
        FeedVerb::Compact(args) => repair::feeds::compact(client, args).await,
        FeedVerb::Delete(args) => repair::feeds::delete_feed(client, args).await,
    }
}

async fn create_feed(client: &Client, args: FeedArgs) -> Result<Report> {
    let mut options = FeedOptions::new(match args.dialect {
        DialectArg::Mysql => Dialect::Mysql,
        DialectArg::Mariadb => Dialect::Mariadb,
        DialectArg::Tidb => Dialect::Tidb,
    });
    options.producers = args.producers;
    options.ignore_name_case = args.ignore_name_case;
    options.initial_watermark = Given::in_new_feed(options.dialect, &args.initial_watermark)?.position;
    client.create_feed(&args.feed, &options).await?;
    Ok(Report { lines: vec![format!("Feed {} is ready.", args.feed)], json: json!({ "feed": args.feed }) })
}

#[derive(Subcommand)]
pub enum TierVerb {
    /// Create a tier. Doing it again with the same settings changes nothing
    Create(TierArgs),
    /// End a tier's hold after a rewind, or begin the tier again at a checkpoint
    Reset(repair::rewind::ResetArgs),
    /// Say whether a tier waits for approval of DROP and TRUNCATE
    Policy(repair::feeds::PolicyArgs),
    /// Ask a tier's agent to copy some tables anew
    Snapshot(repair::feeds::SnapshotArgs),
    /// Delete a tier and its progress
    Delete(repair::feeds::TierArgs),
}

#[derive(Args)]
pub struct TierArgs {
    /// The tier's name
    tier: String,
    /// The feed that it follows
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// How it gets its changes
    #[arg(long, value_enum, default_value_t = ModeArg::Gated)]
    mode: ModeArg,
    /// A consumer that each DDL waits for. Repeat it for several [default: one, named "default"]
    #[arg(long = "consumer", value_name = "NAME")]
    consumers: Vec<String>,
    /// A gated tier already holds everything at or below this position. 0: it begins where the feed does
    #[arg(long, value_name = "POSITION", default_value = "0")]
    initial_checkpoint: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeArg {
    /// Its consumers apply only what the coordinator releases
    Gated,
    /// A database replica that follows its source by itself
    Replica,
}

pub async fn tier(client: &Client, verb: TierVerb) -> Result<Report> {
    match verb {
        TierVerb::Create(args) => create_tier(client, args).await,
        TierVerb::Reset(args) => repair::rewind::reset_tier(client, args).await,
        TierVerb::Policy(args) => repair::feeds::set_policy(client, args).await,
        TierVerb::Snapshot(args) => repair::feeds::request_snapshots(client, args).await,
        TierVerb::Delete(args) => repair::feeds::delete_tier(client, args).await,
    }
}

async fn create_tier(client: &Client, args: TierArgs) -> Result<Report> {
    let TierArgs { tier, feed, .. } = &args;
    let mut options = TierOptions::new(match args.mode {
        ModeArg::Gated => TierMode::Gated,
        ModeArg::Replica => TierMode::Replica,
    });
    options.consumers = args.consumers.clone();
    let status = client.status(feed).await?;
    options.initial_checkpoint = Given::in_feed(client, feed, &status, &args.initial_checkpoint).await?.position;
    client.create_tier(feed, tier, &options).await?;
    Ok(Report {
        lines: vec![format!("Tier {tier} of feed {feed} is ready.")],
        json: json!({ "feed": feed, "tier": tier }),
    })
}

#[derive(Args)]
pub struct CrashArgs {
    /// The feed that the server wrote to
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The @@server_id of the server that crashed
    #[arg(long, value_name = "SERVER_ID")]
    origin_server: String,
    /// The last surviving position that it wrote before the crash, over all GTID domains
    #[arg(long, value_name = "POSITION")]
    last_position: String,
}

pub async fn report_crash(client: &Client, args: CrashArgs) -> Result<Report> {
    let status = client.status(&args.feed).await?;
    let last_position = Given::in_feed(client, &args.feed, &status, &args.last_position).await?.position;
    let report = client.report_crash(&args.feed, &args.origin_server, last_position).await?;

    let positions = Positions::of(&status);
    let mut lines = vec![match (report.deferred, report.orphaned.len()) {
        (true, _) => format!(
            "Deferred: the report takes effect when the stable watermark gets from {} to {last_position}.",
            positions.show(status.stable_watermark, "")
        ),
        (false, 0) => format!("Server {} had no ALTER open at {last_position}.", args.origin_server),
        (false, count) => format!("Orphaned ALTERs: {count}."),
    }];
    lines.extend(alters_table(report.orphaned.iter().chain(&report.still_open), &positions));
    let json = json!({
        "last_position": last_position.to_string(),
        "deferred": report.deferred,
        "orphaned": alters_json(&report.orphaned),
        "still_open": alters_json(&report.still_open),
        "truncated": report.truncated,
    });
    Ok(Report { lines, json })
}
