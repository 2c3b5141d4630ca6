//! `ConditionService`: what agents report about themselves, and the list of all that is the matter with a feed.

use std::time::{Duration, Instant};

use ddlgate_core::{Agent, Error, limits, validate};
use ddlgate_proto::v1::{self as wire, ConditionKind, condition_service_server::ConditionService};
use prost::Message;
use tonic::Request;

use super::{Api, Reply, errors::refuse};
use crate::monitor::{AgentHealth, FeedHealth};

#[tonic::async_trait]
impl ConditionService for Api {
    async fn report_conditions(
        &self,
        request: Request<wire::ReportConditionsRequest>,
    ) -> Reply<wire::ReportConditionsResponse> {
        let wire::ReportConditionsRequest { feed, tier, agent, conditions, source_uuid, server } = request.into_inner();
        let conditions = conditions_in(conditions).map_err(refuse)?;
        if !source_uuid.is_empty() {
            validate::name("source_uuid", &source_uuid).map_err(refuse)?;
        }
        let (monitor, agent) = (self.0.monitor(&feed)?, Agent { tier: tier.into(), name: agent.into() });
        let about = (source_uuid, server.and_then(server_in));
        self.0
            .read(&feed, |feed| monitor.reports.put(feed.declared(&agent)?, conditions, about, Instant::now()))
            .await?;
        Ok(wire::ReportConditionsResponse {}.into())
    }

    async fn list_conditions(
        &self,
        request: Request<wire::ListConditionsRequest>,
    ) -> Reply<wire::ListConditionsResponse> {
        let wire::ListConditionsRequest { feed: name, tier } = request.into_inner();
        if !tier.is_empty() {
            validate::name("tier", &tier).map_err(refuse)?;
        }
        let monitor = self.0.monitor(&name)?;
        let health = self.0.read(&name, |feed| Ok(monitor.health(name.as_str().into(), feed, Instant::now()))).await?;
        let mut health = FeedHealth { is_at_quota: self.0.quota_status(&name).is_reached, ..health };
        health.tiers.retain(|one| tier.is_empty() || one.status.name.as_str() == tier);
        if health.tiers.is_empty() && !tier.is_empty() {
            return Err(refuse(Error::TierNotFound(tier.into())));
        }
        Ok(conditions_out(&health).into())
    }
}

pub fn kind_name(condition: &wire::Condition) -> &'static str {
    condition.kind().as_str_name().trim_start_matches("CONDITION_KIND_")
}

/// A report is cut and not refused for its size, since it is how an agent in trouble is heard.
fn conditions_in(mut conditions: Vec<wire::Condition>) -> Result<Vec<wire::Condition>, Error> {
    for (n, condition) in conditions.iter_mut().enumerate() {
        let invalid = |field, problem| Err(Error::invalid(format!("conditions[{n}].{field}"), problem));
        match ConditionKind::try_from(condition.kind) {
            Ok(ConditionKind::Unspecified) => return invalid("kind", validate::REQUIRED),
            Ok(kind) if kind >= ConditionKind::Restarted => {
                return invalid("kind", "is one that only the coordinator gives; use another");
            }
            Ok(_) => {}
            Err(_) => condition.set_kind(ConditionKind::Other),
        }
        if condition.cause.is_empty() {
            return invalid("cause", validate::REQUIRED);
        }
        for (field, time) in [("age", condition.age), ("delay", condition.delay)] {
            if time.is_some_and(|time| Duration::try_from(time).is_err()) {
                return invalid(field, "is negative; give a duration from 0 up");
            }
        }
        if condition.tables.iter().map(Message::encoded_len).map(|bytes| bytes + 1).sum::<usize>()
            > limits::CONDITION_TEXT_BYTES
        {
            condition.tables = Vec::new();
        }
        cut(&mut condition.subject, limits::NAME_BYTES);
        cut(&mut condition.cause, limits::CONDITION_TEXT_BYTES);
        cut(&mut condition.cure, limits::CONDITION_TEXT_BYTES);
    }
    conditions.sort_by_key(|condition| !condition.needs_person);
    conditions.truncate(limits::CONDITIONS);
    conditions.shrink_to_fit();
    Ok(conditions)
}

/// Without its patterns a target counts as getting every table, which errs towards a warning.
fn server_in(mut server: wire::AgentServer) -> Option<wire::AgentServer> {
    let fits = |server: &wire::AgentServer| server.encoded_len() <= limits::CONDITION_TEXT_BYTES;
    if !fits(&server) {
        (server.variables, server.include, server.exclude) = Default::default();
    }
    Some(server).filter(fits)
}

fn cut(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        let end = (0..=bytes - '…'.len_utf8()).rfind(|end| text.is_char_boundary(*end)).unwrap_or(0);
        *text = format!("{}…", &text[..end]);
    }
}

fn conditions_out(feed: &FeedHealth) -> wire::ListConditionsResponse {
    let mut conditions = feed.conditions();
    conditions.sort_by_key(|one| !one.condition.as_ref().is_some_and(|condition| condition.needs_person));
    let (all, mut bytes) = (conditions.len(), 0);
    conditions.retain(|one| {
        bytes += one.encoded_len();
        bytes <= limits::PAGE_BYTES
    });
    let unknown = feed.tiers.iter().filter(|tier| !feed.knows_lag_of(tier));
    let uuids = feed.producers.iter().map(|producer| producer.source_uuid.clone()).filter(|uuid| !uuid.is_empty());
    let of_tiers = feed.tiers.iter().map(|tier| (tier.status.name.as_str(), &tier.consumers));
    let servers = [("", &feed.producers)].into_iter().chain(of_tiers).filter_map(|(tier, agents)| {
        Some(wire::ListedServer { tier: tier.into(), server: Some(AgentHealth::server_among(agents)?.clone()) })
    });
    let mut bytes = 0;
    let servers = servers.take_while(|one| {
        bytes += one.encoded_len();
        bytes <= limits::PAGE_BYTES
    });
    wire::ListConditionsResponse {
        servers: servers.collect(),
        truncated: conditions.len() < all,
        conditions,
        tiers_of_unknown_lag: unknown.map(|tier| tier.status.name.to_string()).collect(),
        source_uuids: uuids.collect(),
    }
}
