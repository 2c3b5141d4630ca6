//! `ddlgate feed rewind` and `ddlgate tier reset`.

use ddlgate_client::{Client, RewindPoint};
use serde_json::{Value, json};

use super::Why;
use crate::{
    Result,
    output::{Report, table},
    positions::{self, Given, Positions},
};

#[derive(clap::Args)]
pub struct RewindArgs {
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The last position that stands. In the source's own form, it also tells the producer where to read on
    #[arg(long, value_name = "POSITION")]
    to: String,
    /// After a failover on MariaDB, the new primary's server id. Replicas that went on with its writes are not held
    #[arg(long, value_name = "ID")]
    promoted: Option<u32>,
    #[command(flatten)]
    why: Why,
}

pub async fn rewind(client: &Client, args: RewindArgs) -> Result<Report> {
    let (feed, status) = (&args.feed, client.status(&args.feed).await?);
    let Given { position, place } = Given::in_feed(client, feed, &status, &args.to).await?;
    let mut to = RewindPoint::new(position);
    match place {
        Some(place) => {
            (to.resume_token, to.source_position) = (place.to_string(), place.to_string());
            to.spared_replicas = ddlgate_agents::producer::spared_replicas(&status, &place, args.promoted);
        }
        None if args.promoted.is_some() => return Err("with --promoted, give --to as a GTID position".into()),
        None => {}
    }
    let result = args.why.repair(client, feed).rewind(&to).await?;

    let positions = Positions::of(&status);
    let (from, target) =
        (positions.show(status.stable_watermark, ""), positions.show(to.position, &to.source_position));
    let verb = if result.rewound { "was" } else { "would be" };
    let mut lines =
        vec![format!("Feed {feed} {verb} rewound from {from} to {target}. Void DDLs: {}.", result.void_ddls)];
    let rows = result.tiers_past.iter().map(|tier| [tier.tier.clone(), positions.show(tier.reached, "")]);
    lines.extend(table(["HELD TIER", "MAY HAVE APPLIED THROUGH"], rows));
    if let Some(first) = result.tiers_past.first() {
        let reset = ddlgate_agents::shell::tier_reset(feed, &first.tier, None);
        lines.extend([String::new(), format!("Check or rebuild each of them, and then reset it, as with `{reset}`.")]);
    }
    let tiers = result.tiers_past.iter().map(|tier| json!({ "tier": tier.tier, "reached": tier.reached.to_string() }));
    let json = json!({
        "rewound": result.rewound,
        "position": to.position.to_string(),
        "incarnation": result.incarnation,
        "void_ddls": result.void_ddls,
        "tiers_past": Value::from_iter(tiers),
    });
    Ok(Report { lines, json })
}

#[derive(clap::Args)]
pub struct ResetArgs {
    /// The tier's name
    tier: String,
    /// The feed that it follows
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The tier was rebuilt, and holds exactly what lies at or below this [default: it keeps its progress]
    #[arg(long, value_name = "POSITION")]
    checkpoint: Option<String>,
    #[command(flatten)]
    why: Why,
}

pub async fn reset_tier(client: &Client, args: ResetArgs) -> Result<Report> {
    let ResetArgs { tier, feed, checkpoint, why } = args;
    let status = client.status(&feed).await?;
    let given = positions::of_flag(client, &feed, &status, checkpoint.as_deref()).await?;
    if given.is_none() && status.tiers.iter().any(|one| one.tier == tier && one.hold.is_none()) {
        return Err(format!("tier {tier:?} is not held; to begin it again at a position, give --checkpoint").into());
    }
    let checkpoint = why.repair(client, &feed).reset_tier(&tier, given).await?;
    let line = match why.dry_run {
        true => format!("Tier {tier} would be reset, and stand at {checkpoint}."),
        false => format!(
            "Tier {tier} was reset, and stands at {checkpoint}. Its agents are fenced: start again any that stop."
        ),
    };
    let json = json!({ "feed": feed, "tier": tier, "checkpoint": checkpoint.to_string(), "dry_run": why.dry_run });
    Ok(Report { lines: vec![line], json })
}
