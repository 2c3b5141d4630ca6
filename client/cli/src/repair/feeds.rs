//! `ddlgate feed compact|delete` and `ddlgate tier policy|snapshot|delete`.

use clap::{ArgAction, Args, builder::BoolishValueParser};
use ddlgate_client::Client;
use ddlgate_client::proto::Compatibility;

use super::Why;
use crate::{Result, keys, output::Report, positions};

#[derive(Args)]
pub struct CompactArgs {
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The highest position to drop [default: as far as the tiers allow]
    #[arg(long, value_name = "POSITION")]
    through: Option<String>,
    #[command(flatten)]
    why: Why,
}

pub async fn compact(client: &Client, CompactArgs { feed, through, why }: CompactArgs) -> Result<Report> {
    let through = positions::of_flag(client, &feed, &client.status(&feed).await?, through.as_deref()).await?;
    if through == Some(0) {
        return Err("positions begin at 1; leave out --through to compact all that can be".into());
    }
    Ok(why.report(why.repair(client, &feed).compact(through.unwrap_or(0)).await?))
}

// It takes no name from the environment, which may have been set for something else.
#[derive(Args)]
pub struct DeleteFeedArgs {
    /// The feed's name
    feed: String,
    #[command(flatten)]
    why: Why,
}

pub async fn delete_feed(client: &Client, DeleteFeedArgs { feed, why }: DeleteFeedArgs) -> Result<Report> {
    Ok(why.report(why.repair(client, &feed).delete_feed().await?))
}

#[derive(Args)]
pub struct TierArgs {
    /// The tier's name
    tier: String,
    /// The feed that it follows
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    #[command(flatten)]
    why: Why,
}

pub async fn delete_tier(client: &Client, TierArgs { tier, feed, why }: TierArgs) -> Result<Report> {
    Ok(why.report(why.repair(client, &feed).delete_tier(&tier).await?))
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Level {
    None,
    Backward,
    Forward,
    Full,
}

#[derive(Args)]
pub struct PolicyArgs {
    #[command(flatten)]
    tier: TierArgs,
    /// Hold DROP, TRUNCATE and whatever else discards data, until `ddlgate ddl approve`
    #[arg(long, value_name = "on|off", required_unless_present = "compatibility", action = ArgAction::Set, hide_possible_values = true)]
    #[arg(value_parser = BoolishValueParser::new())]
    approval: Option<bool>,
    /// Hold whatever breaks this level of compatibility, in Schema Registry's terms, until `ddlgate ddl approve`
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    compatibility: Option<Level>,
}

pub async fn set_policy(client: &Client, args: PolicyArgs) -> Result<Report> {
    let TierArgs { tier, feed, why } = args.tier;
    let level = args.compatibility.map(|level| match level {
        Level::None => Compatibility::None,
        Level::Backward => Compatibility::Backward,
        Level::Forward => Compatibility::Forward,
        Level::Full => Compatibility::Full,
    });
    Ok(why.report(why.repair(client, &feed).change_tier_policy(&tier, args.approval, level).await?))
}

#[derive(Args)]
pub struct SnapshotArgs {
    /// The tables, by the names that they have now
    #[arg(value_name = "DB.TABLE", required = true)]
    tables: Vec<String>,
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The tier
    #[arg(long, env = "DDLGATE_TIER")]
    tier: String,
    #[command(flatten)]
    why: Why,
}

pub async fn request_snapshots(client: &Client, args: SnapshotArgs) -> Result<Report> {
    let SnapshotArgs { tables, feed, tier, why } = args;
    let tables: Vec<_> = tables.iter().map(|name| keys::table(name)).collect::<Result<_>>()?;
    Ok(why.report(why.repair(client, &feed).request_snapshots(&tier, &tables).await?))
}
