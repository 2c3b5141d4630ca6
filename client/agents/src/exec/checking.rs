//! The check that comes before a statement runs.

use ddlgate_client::{
    Client, Statement,
    proto::{CheckedStatement, Fit, TierAction},
};

use super::{Options, Progress};
use crate::{Error, check, error::Result};

/// Fails if the statement does not fit, or would break a tier. `is_current` says whether the catalog has all that the
/// server has run, if that is known. Without that, a misfit proves nothing.
pub(super) async fn ensure_harmless(
    client: &Client,
    options: &Options,
    statement: Statement,
    is_current: Option<bool>,
    tell: &mut impl FnMut(Progress),
) -> Result<Option<CheckedStatement>> {
    let mut warn = |text: String| tell(Progress::Warning(text));
    let mut all = client.check_ddl(&options.feed, &[statement]).await?.statements;
    if let Some(reach) = &options.replicas {
        check::compare_replicas(client, &options.feed, reach, &mut all).await?.into_iter().for_each(&mut warn);
    }
    let Some(checked) = all.pop() else { return Ok(None) };
    let mut objections = Vec::new();
    match checked.fit() {
        _ if is_current == Some(false) => {
            warn("the statement cannot be judged: the feed is behind the server; check its producer".into())
        }
        Fit::Fits => {}
        Fit::DoesNotFit if is_current.is_none() => warn(format!(
            "the statement cannot be judged: the feed may be behind the server, and in it {}",
            checked.why
        )),
        Fit::DoesNotFit => objections.push(format!("the statement does not fit the catalog: {}", checked.why)),
        _ => warn(format!("the statement cannot be judged: {}", checked.why)),
    }
    for outcome in &checked.tiers {
        let (tier, notes) = (&outcome.tier, outcome.notes.join("; "));
        match outcome.action() {
            TierAction::Break => objections.push(format!("tier {tier} would break on it: {notes}")),
            TierAction::Wait => warn(format!("tier {tier} will hold its table: {notes}")),
            TierAction::Hold => warn(format!("tier {tier} will hold it for approval: {notes}")),
            _ => {}
        }
    }
    if !objections.is_empty() && !options.force {
        return Err(Error::NotRun(format!("{}. It did not run; --force runs it all the same", objections.join(". "))));
    }
    objections.into_iter().for_each(warn);
    Ok(Some(checked))
}
