//! What is the matter with a feed, as `status` and `explain` print it.

use std::time::Duration;

use ddlgate_client::{
    Client, ConditionKind, Error, TierMode,
    proto::{Condition, GetStatusResponse, ListConditionsResponse, ListedCondition},
};
use indicatif::HumanDuration;
use serde_json::{Value, json};

use crate::output::short_name;

/// A coordinator that is older than this program has none.
pub async fn fetch(client: &Client, feed: &str, tier: Option<&str>) -> Result<ListConditionsResponse, Error> {
    match client.conditions(feed, tier).await {
        Err(Error::Unexpected(_)) => Ok(ListConditionsResponse::default()),
        answer => answer,
    }
}

pub fn each(listed: &ListConditionsResponse) -> impl Iterator<Item = (&ListedCondition, &Condition)> {
    listed.conditions.iter().filter_map(|one| Some((one, one.condition.as_ref()?)))
}

pub fn need_a_person(listed: &ListConditionsResponse) -> bool {
    each(listed).any(|(_, condition)| condition.needs_person)
}

pub fn hide_lag_of(listed: &ListConditionsResponse, tier: &str) -> bool {
    listed.tiers_of_unknown_lag.binary_search_by(|one| one.as_str().cmp(tier)).is_ok()
}

/// Whose it is, what kind, and whether to act, such as `Tier b, its guard: LOCK_WAIT for 2 minutes, needs a person`.
pub fn heading(status: &GetStatusResponse, listed: &ListedCondition, condition: &Condition) -> String {
    let ListedCondition { tier, agent, .. } = listed;
    let is_replica = || status.tiers.iter().any(|one| one.tier == *tier && one.mode() == TierMode::Replica);
    let whose = match (tier.is_empty(), agent.is_empty()) {
        (true, true) => "The feed".into(),
        (true, false) => format!("Producer {agent}"),
        (false, true) => format!("Tier {tier}"),
        (false, false) if is_replica() => format!("Tier {tier}, its guard"),
        (false, false) => format!("Tier {tier}, consumer {agent}"),
    };
    let age = condition.age.and_then(|age| Duration::try_from(age).ok()).map(HumanDuration);
    let age = match (age, condition.kind()) {
        (None, _) | (_, ConditionKind::Delay) => String::new(),
        (Some(age), ConditionKind::Exited | ConditionKind::Stopped) => format!(" {age} ago"),
        (Some(age), ConditionKind::Restarted) => format!(" after an exit {age} ago"),
        (Some(age), _) => format!(" for {age}"),
    };
    let need = if condition.needs_person { ", needs a person" } else { "" };
    format!("{whose}: {}{age}{need}", short_name(condition.kind().as_str_name()))
}

/// An agent's lines are indented, so that none passes for the program's own.
pub fn lines(status: &GetStatusResponse, listed: &ListConditionsResponse) -> Vec<String> {
    let mut lines = Vec::new();
    for (one, condition) in each(listed) {
        lines.extend([String::new(), heading(status, one, condition)]);
        lines.extend(condition.cause.lines().chain(condition.cure.lines()).map(|line| format!("  {line}")));
    }
    if listed.truncated {
        lines.extend([String::new(), "More conditions are left out; `ddlgate explain` has those of one tier.".into()]);
    }
    lines
}

pub fn to_json((listed, condition): (&ListedCondition, &Condition)) -> Value {
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    json!({
        "tier": unless_empty(&listed.tier),
        "agent": unless_empty(&listed.agent),
        "kind": short_name(condition.kind().as_str_name()),
        "subject": unless_empty(&condition.subject),
        "cause": condition.cause,
        "cure": unless_empty(&condition.cure),
        "needs_person": condition.needs_person,
        "error_code": Some(condition.error_code).filter(|code| *code != 0),
        "age_seconds": condition.age.map(|age| age.seconds),
        "delay_seconds": condition.delay.map(|delay| delay.seconds),
    })
}
