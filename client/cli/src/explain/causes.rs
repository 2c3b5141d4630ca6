//! The root causes of a wait, each with what would end it.

use std::collections::{HashMap, HashSet};

use ddlgate_agents::shell;
use ddlgate_client::{
    AlterState, Blocker, BlockerReason, Key, TierMode, Verdict,
    proto::{Alter, Condition, GetStatusResponse, ListConditionsResponse, ListedCondition, TierStatus},
};

use super::trace::Step;
use crate::{conditions, keys, output::statement_of, positions::Positions, status::quota_reached};

pub struct Context<'a> {
    pub feed: &'a str,
    pub status: &'a GetStatusResponse,
    pub tier: &'a TierStatus,
    pub positions: &'a Positions,
    pub listed: &'a ListConditionsResponse,
}

impl Context<'_> {
    /// Of the tier's agents, of the producers, and, if the tier is behind, of the replicas between it and the source.
    pub fn conditions(&self) -> Vec<(&ListedCondition, &Condition)> {
        let by_server: HashMap<&str, &TierStatus> = self.status.tiers.iter().map(|one| (&*one.server, one)).collect();
        let is_behind = self.tier.checkpoint < self.status.stable_watermark;
        let above = |tier: &&TierStatus| {
            by_server.get(&*tier.source_server).copied().filter(|_| is_behind && !tier.source_server.is_empty())
        };
        // The bound ends a ring.
        let chain = std::iter::successors(Some(self.tier), above).take(self.status.tiers.len());
        let concerned: HashSet<&str> = chain.map(|tier| &*tier.tier).chain([""]).collect();
        conditions::each(self.listed)
            .filter(|(one, _)| !one.agent.is_empty() && concerned.contains(&*one.tier))
            .collect()
    }

    /// A root cause is a key that nothing holds back, or a blocker that leads to no other key.
    pub fn root_causes(&self, steps: &[Step], is_about_tier: bool) -> Vec<String> {
        let reported = self.conditions().into_iter().map(|(listed, one)| {
            format!("{}.\n{}\n{}", conditions::heading(self.status, listed, one), one.cause, one.cure)
                .trim_end()
                .to_owned()
        });
        let mut causes: Vec<String> = reported.collect();
        if let Some(hold) = self.tier.hold {
            causes.push(format!(
                "The feed was rewound to {}, and the tier may have applied void work through {}. Check or rebuild it, \
                 and run `{}`.",
                hold.rewound_to,
                hold.reached,
                shell::tier_reset(self.feed, &self.tier.tier, None)
            ));
            return causes;
        }
        causes.extend(quota_reached(self.status));
        for step in steps {
            causes.extend(self.of_verdict(step));
            causes.extend(step.decision.blockers.iter().filter_map(|blocker| self.of_blocker(step, blocker)));
        }
        if is_about_tier {
            causes.extend(self.of_tier(steps.is_empty()));
        }
        let mut seen = HashSet::new();
        causes.retain(|cause| seen.insert(cause.clone()));
        causes
    }

    fn is_replica(&self) -> bool {
        self.tier.mode() == TierMode::Replica
    }

    fn of_verdict(&self, Step { consumer, decision, .. }: &Step) -> Option<String> {
        let key = keys::show(&decision.apply.clone().map_or_else(|| decision.key.clone(), Key::Rows));
        Some(match decision.verdict {
            Verdict::Safe | Verdict::InDoubt if self.is_replica() => format!(
                "`{key}` is due. The replica's guard must carry it out: check that `ddlgate agent replica` runs for \
                 this tier without --observe, and read its log."
            ),
            Verdict::Safe | Verdict::PartlySafe => {
                format!("`{key}` is safe. Consumer {consumer:?} must apply and mark it: check that it runs.")
            }
            Verdict::InDoubt => format!(
                "`{key}` was handed to an earlier run of consumer {consumer:?}, which must look at the target, finish \
                 it if need be, and mark it."
            ),
            Verdict::Stale if matches!(decision.key, Key::File(_)) => format!(
                "`{key}` came after the tier had passed it. Consumer {consumer:?} must find out whether it is a replay \
                 or lost rows, and then mark it."
            ),
            Verdict::Stale => format!("`{key}` does not wait: {consumer:?} has seen through it and never declared it."),
            Verdict::UnknownKey => {
                format!("Nobody registered `{key}`, and the watermark is past it: check the position.")
            }
            Verdict::AlreadyApplied => format!("`{key}` does not wait: it is applied."),
            Verdict::Skip => format!("`{key}` does not wait: this tier has nothing to do for it."),
            _ => return None,
        })
    }

    fn of_blocker(&self, step: &Step, blocker: &Blocker) -> Option<String> {
        let agent = blocker.agent.as_deref().unwrap_or_default();
        match (blocker.reason, &step.decision.key) {
            (BlockerReason::ApprovalNeeded, &Key::Ddl { position, ordinal }) => Some(format!(
                "The tier's policy holds the DDL at {position}. Run `{}`, or the same with `skip` to keep the tier's \
                 tables as they are.",
                shell::ddl_approve(self.feed, &self.tier.tier, position, ordinal)
            )),
            (BlockerReason::Gap, &Key::Ddl { position, ordinal }) => Some(format!(
                "{} The command is `{}`.",
                blocker.message,
                shell::ddl_skip(self.feed, &self.tier.tier, position, ordinal)
            )),
            _ if blocker.key.is_some() => None,
            (BlockerReason::Watermark, _) => Some(self.producer_behind(agent)),
            (BlockerReason::ConsumerBehind, _) => Some(self.consumer_behind(agent)),
            (BlockerReason::AlterOpen, Key::AlterAbort(start)) => {
                let alter = self.status.unsettled_alters.iter().find(|alter| alter.start_position == *start);
                Some(alter.map_or_else(|| blocker.message.clone(), |alter| self.alter_open(alter)))
            }
            _ => Some(blocker.message.clone()),
        }
    }

    /// What holds the checkpoint without being a key.
    fn of_tier(&self, has_no_keys: bool) -> Vec<String> {
        let (status, stable) = (self.status, self.status.stable_watermark);
        let behind = self.tier.consumers.iter().filter(|consumer| consumer.seen_through < stable);
        let mut causes: Vec<String> = behind.map(|consumer| self.consumer_behind(&consumer.consumer)).collect();
        if causes.is_empty() && has_no_keys && !conditions::hide_lag_of(self.listed, &self.tier.tier) {
            causes.push("Nothing waits: the tier has applied everything up to the stable watermark.".into());
        }
        // A producer that others have passed, or that a crash report or this tier has, is what holds the watermark.
        let reached = status.producers.iter().map(|producer| producer.watermark);
        let reported = status.deferred_crashes.iter().map(|crash| crash.last_position);
        let seen = self.tier.consumers.iter().map(|consumer| consumer.seen_through);
        if reached.chain(reported).chain(seen).any(|position| position > stable) {
            let slowest = status.producers.iter().filter(|producer| producer.watermark == stable);
            causes.extend(slowest.map(|producer| self.producer_behind(&producer.producer)));
        }
        if self.is_replica() && has_no_keys {
            let open = status.unsettled_alters.iter().filter(|alter| alter.state() == AlterState::Open);
            causes.extend(open.map(|alter| self.alter_open(alter)));
        }
        causes
    }

    fn producer_behind(&self, name: &str) -> String {
        let producer = self.status.producers.iter().find(|producer| producer.producer == name);
        let at = producer.map_or_else(String::new, |one| self.positions.show(one.watermark, &one.source_position));
        format!(
            "Producer {name:?} is at {at}. It must advance its watermark: check that it runs and reaches its source."
        )
    }

    fn consumer_behind(&self, name: &str) -> String {
        let consumer = self.tier.consumers.iter().find(|consumer| consumer.consumer == name);
        let at = consumer.map_or_else(String::new, |one| self.positions.show(one.seen_through, &one.source_position));
        if self.is_replica() {
            format!(
                "The replica last reported {at}. It must catch up: check its guard, SHOW SLAVE STATUS, and the tier above it."
            )
        } else {
            format!(
                "Consumer {name:?} has seen through {at}. It must read on and report that, even without rows: check that it runs."
            )
        }
    }

    fn alter_open(&self, alter: &Alter) -> String {
        let start = self.positions.show(alter.start_position, &statement_of(&alter.statement).source_position);
        let (feed, server) = (self.feed, &alter.origin_server);
        format!(
            "The ALTER at {start} is open on server {server:?}, and ends with its commit or rollback. If that server \
             crashed for good, run `ddlgate report-crash` with feed {feed:?} and the last position that it wrote."
        )
    }
}
