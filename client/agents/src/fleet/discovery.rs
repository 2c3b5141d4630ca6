//! Keeps a feed's list of replicas up to date, and names those that are seen and cannot be guarded.
//!
//! A replica stays on the list while it is away or its link is broken, since that is when a chain needs its guards. It
//! leaves when it is seen to follow another chain or none, or when its tier is deleted. Nothing is stored but the tiers: a
//! tier is named after its replica's address, so a process that starts while the primary is down still finds the chain.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use ddlgate_client::{
    Client, Condition, ConditionKind as Kind, ConditionReport, ConsumerName, Reason, TierMode,
    proto::{ListedCondition as Listed, TierStatus},
};
use ddlgate_mysql::replication::Link;
use tokio::time::{Instant, sleep};

use super::{
    chain::{Chain, Replica},
    hosts::Address,
    survey::{Obstacle, Reach, Survey, Surveyor, may_follow},
};
use crate::{Error, Recovery, conditions::PATIENCE, guard, shell};

/// The pause before the next round, while the feed does not exist yet or a replica has just been seen to leave.
const SOON: Duration = Duration::from_secs(1);
/// A replica that is being repointed follows nothing for a moment.
const LEAVES_AFTER_ROUNDS: u32 = 2;

/// The settings of [`discover`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Discovery {
    pub feed: String,
    pub reach: Reach,
    /// The tiers that other agents of this process have, which no replica gets.
    pub taken_tiers: BTreeSet<String>,
    /// Whether the guards only observe, for which they need fewer privileges.
    pub observe: bool,
    pub every: Duration,
    /// The tier of a replica that has been away or outside the chain for so long is deleted, unless it is held.
    pub delete_gone_after: Option<Duration>,
}

impl Discovery {
    pub fn new(feed: impl Into<String>, reach: Reach) -> Self {
        let (feed, taken_tiers, every) = (feed.into(), BTreeSet::new(), Duration::from_secs(10));
        Self { feed, reach, taken_tiers, observe: false, every, delete_gone_after: None }
    }
}

/// Walks the chain again and again, and puts what it finds into `chain`. It can be dropped at any point.
pub async fn discover(client: &Client, options: &Discovery, chain: &Chain) -> Infallible {
    let client = &client.clone().with_patience(Duration::ZERO);
    let (surveyor, members, sources, said) = Default::default();
    let mut finder = Finder { client, options, chain, surveyor, members, sources, said };
    let earlier = chain.replicas.borrow().clone();
    for (tier, replica) in earlier {
        finder.recall(tier, replica, true).await;
    }
    loop {
        let is_settled = finder.go_round().await;
        sleep(if is_settled { options.every } else { SOON }).await;
    }
}

/// Waits until no guard is heard for the tier. A guard of [`discover`] that was fenced calls it before it joins again, and so
/// leaves the tier to one that a person has started.
pub async fn until_unguarded(client: &Client, feed: &str, tier: &str) {
    let has_ended = |one: &Listed| {
        let kind = one.condition.as_ref().map(|condition| condition.kind());
        one.tier == tier && matches!(kind, Some(Kind::Silent | Kind::Stopped | Kind::Exited))
    };
    while client.conditions(feed, Some(tier)).await.is_ok_and(|listed| !listed.conditions.iter().any(has_ended)) {
        sleep(SOON).await;
    }
}

/// A replica that has a tier, or is about to get one.
struct Member {
    replica: Replica,
    is_guarded: bool,
    /// In how many rounds in a row it has been seen outside the chain.
    rounds_outside: u32,
    /// Since when it has been outside, or has not answered.
    gone_since: Option<Instant>,
}

struct Finder<'a> {
    client: &'a Client,
    options: &'a Discovery,
    chain: &'a Chain,
    surveyor: Surveyor,
    /// By tier.
    members: BTreeMap<String, Member>,
    /// The ids that the feed's sources have been seen to have.
    sources: BTreeSet<u32>,
    /// The causes that the last round gave, which are not logged again.
    said: BTreeSet<String>,
}

impl Finder<'_> {
    /// Takes up a replica that was found before this run, if the options still allow it.
    async fn recall(&mut self, tier: String, replica: Replica, is_guarded: bool) {
        let Discovery { reach, taken_tiers, .. } = self.options;
        if !taken_tiers.contains(&tier)
            && !reach.ignores(replica.server_id, Some(&replica.address))
            && self.members.values().all(|member| member.replica.server_id != replica.server_id)
            && let Some(address) = reach.allowed(&replica.address).await
        {
            let replica = Replica { address, ..replica };
            self.members.insert(tier, Member { replica, is_guarded, rounds_outside: 0, gone_since: None });
        }
    }

    /// Returns whether the next round can wait for its usual time.
    async fn go_round(&mut self) -> bool {
        let tiers = match self.client.status(&self.options.feed).await {
            Ok(feed) => Some(feed.tiers),
            Err(error) if error.reason() == Some(Reason::FeedNotFound) => Some(Vec::new()),
            // The guards go on, but a new replica cannot be given a tier's name.
            Err(_) => None,
        };
        for tier in tiers.iter().flatten().filter(|tier| tier.mode() == TierMode::Replica) {
            if !self.members.contains_key(&tier.tier)
                && let (Ok(address), Ok(server_id)) = (tier.tier.parse(), tier.server.parse())
            {
                self.recall(tier.tier.clone(), Replica { server_id, address, connection: None }, false).await;
            }
        }
        let known = self.members.values().map(|one| (one.replica.server_id, one.replica.address.clone())).collect();
        let mut survey = self.surveyor.walk(&self.options.reach, &known).await;
        self.sources.extend(&survey.sources);
        self.update_members(&survey, tiers.as_deref());

        let mut conditions = Vec::new();
        if let Some(tiers) = &tiers {
            conditions.extend(self.admit_new(&survey, tiers).await);
            conditions.extend(self.deal_with_gone(tiers).await);
        }
        self.publish();
        // The guard of a replica that was reached before says what is the matter with it.
        survey
            .unreached
            .retain(|id, _| !self.members.values().any(|one| one.is_guarded && one.replica.server_id == *id));
        conditions.extend(survey.unreached.iter().map(|(id, one)| without_guard(*id, &one.place(), &one.obstacle)));
        conditions.extend(survey.unlisted.iter().map(|(server, error)| not_listed(server, error)));
        self.tell(conditions);
        tiers.is_some() && self.members.values().all(|one| !one.is_guarded || one.rounds_outside == 0)
    }

    fn update_members(&mut self, survey: &Survey, tiers: Option<&[TierStatus]>) {
        let has_no_tier = |tier: &str| tiers.is_some_and(|tiers| tiers.iter().all(|one| one.tier != tier));
        let chain = self.servers_of_the_chain(survey);
        // Without a source there is no telling what the chain is, as in the middle of a failover.
        let knows_the_chain = !survey.sources.is_empty();
        self.members.retain(|tier, member| {
            let id = member.replica.server_id;
            let answer = survey.reached.get(&id);
            let is_inside = chain.contains(&id) || !knows_the_chain;
            if let Some((address, links)) = answer {
                member.replica.address = address.clone();
                member.rounds_outside = if is_inside { 0 } else { member.rounds_outside.saturating_add(1) };
                if let Some(link) = links.iter().find(|link| chain.contains(&link.source_id) && links.len() > 1) {
                    member.replica.connection = Some(link.name.clone());
                }
            } else if survey.displaced.contains(&id) {
                member.rounds_outside = LEAVES_AFTER_ROUNDS;
            }
            member.is_guarded =
                member.rounds_outside == 0 || (member.is_guarded && member.rounds_outside < LEAVES_AFTER_ROUNDS);
            let is_present = answer.is_some() && is_inside || survey.connected.contains(&id);
            member.gone_since = (!is_present).then(|| member.gone_since.unwrap_or_else(Instant::now));
            !survey.declared.contains(&id) && (is_present || !has_no_tier(tier))
        });
    }

    /// The ids of the servers that are known to be in the chain, or may be for all that can be seen.
    fn servers_of_the_chain(&self, survey: &Survey) -> BTreeSet<u32> {
        let silent = self.members.values().filter(|one| one.rounds_outside == 0).map(|one| one.replica.server_id);
        let mut chain: BTreeSet<u32> = silent.filter(|id| !survey.reached.contains_key(id)).collect();
        chain.extend(self.sources.iter().chain(&survey.connected));
        loop {
            let joins = |(id, (_, links)): &(&u32, &(Address, Vec<Link>))| {
                !chain.contains(*id) && links.iter().any(|link| may_follow(link, |source| chain.contains(&source)))
            };
            let Some((id, _)) = survey.reached.iter().find(joins) else { return chain };
            chain.insert(*id);
        }
    }

    /// Gives a tier to each new replica that a guard can work with, and returns why the others get none.
    async fn admit_new(&mut self, survey: &Survey, tiers: &[TierStatus]) -> Vec<Condition> {
        let mut refusals = Vec::new();
        for (&server_id, (address, links)) in &survey.reached {
            let is_member = self.members.values().any(|member| member.replica.server_id == server_id);
            if is_member || !survey.connected.contains(&server_id) {
                continue;
            }
            let own = links.iter().find(|link| survey.connected.contains(&link.source_id) && links.len() > 1);
            let replica =
                Replica { server_id, address: address.clone(), connection: own.map(|link| link.name.clone()) };
            let mut guard = guard::Options::new("", "", self.options.reach.replica_at(address));
            (guard.connection, guard.observe) = (replica.connection.clone(), self.options.observe);
            match guard::admit(&guard).await {
                Err(error) => refusals.push(without_guard(server_id, &address.to_string(), &error.into())),
                Ok(_) => {
                    let tier = self.tier_for(&replica, survey, tiers);
                    tracing::info!(replica = %address, server_id, tier, "found a replica");
                    self.members
                        .insert(tier, Member { replica, is_guarded: true, rounds_outside: 0, gone_since: None });
                }
            }
        }
        refusals
    }

    /// The tier that this server has had, or else one that is named after its address.
    fn tier_for(&self, Replica { server_id, address, .. }: &Replica, survey: &Survey, tiers: &[TierStatus]) -> String {
        let is_free = |name: &String| {
            // A server that was rebuilt with a new id takes over the tier of the one that had its address.
            let is_replaced = |old: &Replica| old.address == *address && !survey.reached.contains_key(&old.server_id);
            self.members.get(name).is_none_or(|member| is_replaced(&member.replica))
                && !self.options.taken_tiers.contains(name)
                && tiers.iter().all(|tier| tier.tier != *name || tier.mode() == TierMode::Replica)
        };
        let own = tiers.iter().filter(|tier| tier.server.parse() == Ok(*server_id)).map(|tier| tier.tier.clone());
        own.chain([address.to_string()]).find(is_free).unwrap_or_else(|| format!("{address}/{server_id}"))
    }

    /// Says why a tier has no guard any more, and deletes those whose time is up. Returns why that has failed.
    async fn deal_with_gone(&mut self, tiers: &[TierStatus]) -> Vec<Condition> {
        let (feed, mut failures) = (&self.options.feed, Vec::new());
        for tier in tiers {
            let Some(Member { gone_since: Some(since), is_guarded, replica, .. }) = self.members.get(&tier.tier) else {
                continue;
            };
            let delete =
                format!("ddlgate tier delete {} --feed {} --reason gone", shell::word(&tier.tier), shell::word(feed));
            if self.options.delete_gone_after.is_some_and(|after| since.elapsed() >= after) && tier.hold.is_none() {
                match self.client.repair(feed, "its replica is gone (delete-gone-after)").delete_tier(&tier.tier).await
                {
                    Ok(_) => {
                        tracing::info!(tier = tier.tier, "deleted the tier of a replica that is gone");
                        self.members.remove(&tier.tier);
                        continue;
                    }
                    Err(error) => {
                        let cause =
                            format!("The tier of {}, which is gone, cannot be deleted: {error}.", replica.address);
                        let cure = format!("Give `ddlgate run` a token with the role admin, or run `{delete}`.");
                        failures.push(unguarded(replica.server_id, cause, cure).needing_person_after(PATIENCE));
                    }
                }
            }
            if !is_guarded {
                let cause = "Its server no longer replicates from this chain, so its guard was stopped.";
                let cure = format!("The guard starts again if the server comes back. If it will not, run `{delete}`.");
                let mut stopped = Condition::new(Kind::Stopped, cause, cure);
                stopped.age = since.elapsed();
                let name = ConsumerName::new(feed, &tier.tier).into();
                let _ = self.client.report_conditions(&name, &ConditionReport::from_iter([stopped])).await;
            }
        }
        failures
    }

    fn publish(&self) {
        let guarded = self.members.iter().filter(|(_, member)| member.is_guarded);
        let now: BTreeMap<_, _> = guarded.map(|(tier, member)| (tier.clone(), member.replica.clone())).collect();
        self.chain.replicas.send_if_modified(|before| {
            for (tier, _) in before.iter().filter(|(tier, _)| !now.contains_key(*tier)) {
                tracing::info!(tier, "the replica is no longer one to guard");
                if !self.options.taken_tiers.contains(tier) {
                    self.chain.forget_notes_for(tier);
                }
            }
            std::mem::replace(before, now) != *before
        });
    }

    fn tell(&mut self, conditions: Vec<Condition>) {
        for news in conditions.iter().filter(|one| !self.said.contains(&one.cause)) {
            tracing::warn!("{} {}", news.cause, news.cure);
        }
        self.said = conditions.iter().map(|one| one.cause.clone()).collect();
        self.chain.notes_for("").replace(&[Kind::UnguardedReplica], conditions);
    }
}

fn unguarded(server_id: u32, cause: String, cure: impl Into<String>) -> Condition {
    Condition::new(Kind::UnguardedReplica, cause, cure).about(format!("server {server_id}"))
}

fn without_guard(server_id: u32, place: &str, obstacle: &Obstacle) -> Condition {
    let cause = format!("The replica with server id {server_id} at {place} has no guard: {obstacle}.");
    let cure = format!(
        "{}. To leave it unguarded, add {server_id} to ignore-replica. SIGHUP makes `ddlgate run` apply a changed file.",
        obstacle.cure()
    );
    match obstacle {
        Obstacle::Failed(error) => with_patience_for(error, unguarded(server_id, cause, cure)),
        _ => unguarded(server_id, cause, cure).needing_person(),
    }
}

fn not_listed(server: &str, error: &Error) -> Condition {
    let cause = format!("The replicas below {server} cannot be listed, so new ones get no guard: {error}.");
    let cure = "It is tried again by itself. To do without, declare the replicas and give the feed no-discovery.";
    with_patience_for(error, Condition::new(Kind::UnguardedReplica, cause, cure).about(format!("below {server}")))
}

fn with_patience_for(error: &Error, condition: Condition) -> Condition {
    let patience = if error.kind().recovery() == Recovery::Retry { PATIENCE } else { Duration::ZERO };
    condition.with_error(error.refusal().map_or(0, |refusal| refusal.code)).needing_person_after(patience)
}
