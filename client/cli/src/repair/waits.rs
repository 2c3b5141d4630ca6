//! `ddlgate abort-alter` and `ddlgate dismiss`, which end a wait that nothing else will.

use ddlgate_client::{Client, Key};

use super::Why;
use crate::{Result, keys, output::Report};

#[derive(clap::Args)]
pub struct AbortArgs {
    /// The position of its start
    position: String,
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    #[command(flatten)]
    why: Why,
}

pub async fn abort_alter(client: &Client, AbortArgs { position, feed, why }: AbortArgs) -> Result<Report> {
    let Key::AlterStart(start) = keys::find(client, &feed, &["start", &position]).await? else {
        unreachable!("the words name a start")
    };
    Ok(why.report(why.repair(client, &feed).abort_alter(start).await?))
}

#[derive(clap::Args)]
pub struct DismissArgs {
    /// The key, as `ddlgate explain` shows it, such as: file shop.orders 4400 7
    #[arg(required = true)]
    key: Vec<String>,
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The tier
    #[arg(long, env = "DDLGATE_TIER")]
    tier: String,
    /// Whose rows, if the tier has several consumers
    #[arg(long, env = "DDLGATE_CONSUMER", default_value = "", hide_default_value = true)]
    consumer: String,
    #[command(flatten)]
    why: Why,
}

pub async fn dismiss(client: &Client, args: DismissArgs) -> Result<Report> {
    let key = keys::find(client, &args.feed, &keys::words(&args.key)).await?;
    Ok(args.why.report(args.why.repair(client, &args.feed).dismiss_key(&args.tier, &args.consumer, &key).await?))
}
