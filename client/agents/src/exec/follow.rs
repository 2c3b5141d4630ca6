//! Follows a DDL that has run until every tier has it.

use std::{collections::BTreeMap, time::Duration};

use ddlgate_client::{
    Client, ConsumerName, Key, TierMode, Verdict,
    proto::{DdlSummary, TierStatus},
};
use tokio::time::{Instant, sleep};

use super::Progress;
use crate::error::Result;

const POLL: Duration = Duration::from_millis(100);
/// A tier that takes longer is named, with what holds it up.
const NAMED_AFTER: Duration = Duration::from_secs(1);

/// Where in the feed a statement is to be found.
pub(super) struct Sought {
    /// It lies above this position.
    pub after: u64,
    /// And at or below this one, if the server has a log that tells.
    pub through: Option<u64>,
    /// `None` if the statement was not checked.
    pub summary: Option<DdlSummary>,
}

/// It takes each tier out of `lacking` once that has the DDL, so that a caller who gives up can name the others.
pub(super) async fn until_everywhere(
    client: &Client,
    feed: &str,
    sought: &Sought,
    lacking: &mut Vec<String>,
    tell: &mut impl FnMut(Progress),
) -> Result<()> {
    let (position, ordinal) = find(client, feed, sought, tell).await?;
    let (began, mut told) = (Instant::now(), BTreeMap::new());
    loop {
        let mut tiers = client.status(feed).await?.tiers;
        tiers.retain(|tier| lacking.contains(&tier.tier));
        lacking.retain(|name| tiers.iter().any(|tier| tier.tier == *name));
        for tier in tiers {
            let name = tier.tier.clone();
            let Some(cause) = hindrance(client, feed, &tier, position, ordinal).await? else {
                lacking.retain(|other| *other != name);
                tell(Progress::Reached { tier: name });
                continue;
            };
            if began.elapsed() >= NAMED_AFTER && told.insert(name.clone(), cause.clone()).as_ref() != Some(&cause) {
                tell(Progress::Awaited { what: format!("tier {name}"), cause });
            }
        }
        if lacking.is_empty() {
            return Ok(());
        }
        sleep(POLL).await;
    }
}

/// The DDL's position and ordinal. If the feed has none like it, the end of the server's log stands in, with no ordinal.
async fn find(
    client: &Client,
    feed: &str,
    sought: &Sought,
    tell: &mut impl FnMut(Progress),
) -> Result<(u64, Option<u32>)> {
    let (began, mut is_told) = (Instant::now(), false);
    loop {
        let stable = client.status(feed).await?.stable_watermark;
        if sought.through.is_none_or(|through| stable >= through) {
            let ddls = client.kept_ddls(feed, sought.after + 1).await?.into_iter();
            let mut within =
                ddls.filter(|ddl| ddl.position > sought.after && sought.through.is_none_or(|end| ddl.position <= end));
            let found = within.rfind(|ddl| sought.summary.is_some() && ddl.summary == sought.summary);
            match (found, sought.through) {
                (Some(ddl), _) => return Ok((ddl.position, Some(ddl.ordinal))),
                (None, Some(through)) => return Ok((through, None)),
                (None, None) if sought.summary.is_none() => return Ok((stable, None)),
                (None, None) => {}
            }
        }
        if began.elapsed() >= NAMED_AFTER && !std::mem::replace(&mut is_told, true) {
            let cause = "It has not reported the statement yet.".into();
            tell(Progress::Awaited { what: "the feed's producer".into(), cause });
        }
        sleep(POLL).await;
    }
}

/// Why the tier does not have the DDL, in whole sentences. `None` if it has.
async fn hindrance(
    client: &Client,
    feed: &str,
    tier: &TierStatus,
    position: u64,
    ordinal: Option<u32>,
) -> Result<Option<String>> {
    if tier.checkpoint >= position && tier.hold.is_none() {
        return Ok(None);
    }
    // A table that is held keeps a gated tier's checkpoint back, while the DDLs of the others go on.
    if let (TierMode::Gated, Some(ordinal), Some(consumer)) = (tier.mode(), ordinal, tier.consumers.first()) {
        let name = ConsumerName::new(feed, &tier.tier).named(&consumer.consumer);
        for decision in client.preview(&name, &[Key::Ddl { position, ordinal }], 0).await? {
            let approval =
                decision.blockers.iter().find(|one| one.reason == ddlgate_client::BlockerReason::ApprovalNeeded);
            match (decision.verdict, approval) {
                (Verdict::AlreadyApplied | Verdict::Skip, _) => return Ok(None),
                (_, Some(approval)) => return Ok(Some(approval.message.clone())),
                _ => {}
            }
        }
    }
    let listed = client.conditions(feed, Some(&tier.tier)).await?.conditions;
    let condition = listed.into_iter().filter(|one| one.tier == tier.tier).find_map(|one| one.condition);
    Ok(Some(condition.map_or("It has not got that far.".into(), |condition| condition.cause)))
}
