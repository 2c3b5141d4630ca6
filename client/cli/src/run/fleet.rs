//! All the agents of the process. It makes those that run agree with the file, and with what discovery has found.

use std::{collections::BTreeMap, rc::Rc};

use ddlgate_agents::fleet::{Chain, Replica};
use ddlgate_client::Client;
use futures_util::{
    FutureExt,
    future::{join_all, select_all},
};
use tokio::{sync::watch, task::JoinHandle};

use super::{attempt::Surroundings, lease::Leases, supervised::Supervised, threads::SharedThreads};
use crate::{
    OPERATOR_PATIENCE, Result,
    config::{Agent, Work},
    connect::Connect,
};

/// The feed, and the tier or else the kind. No two agents may have the same at once.
type Place = (String, String, &'static str);

fn place_of(agent: &Agent) -> Place {
    (agent.feed.clone(), agent.tier.clone(), if agent.tier.is_empty() { agent.kind() } else { "" })
}

/// The agents that call one coordinator. It must live within a `LocalSet`, and be ended with [`Fleet::stop`].
pub struct Fleet {
    pub connect: Connect,
    client: Client,
    leases: Leases,
    producers: Rc<SharedThreads>,
    declared: Vec<Agent>,
    /// By feed, each with the replicas that its discovery has found.
    chains: BTreeMap<String, (Chain, watch::Receiver<BTreeMap<String, Replica>>)>,
    running: BTreeMap<Place, Supervised>,
    /// The tasks of agents that were told to stop.
    ending: BTreeMap<Place, JoinHandle<()>>,
}

/// How many agents a change has touched.
#[derive(Default)]
pub struct Changes {
    pub started: usize,
    pub restarted: usize,
    pub stopped: usize,
}

impl Fleet {
    pub fn new(connect: Connect) -> Result<Self> {
        let client = connect.clone().client()?.with_patience(OPERATOR_PATIENCE);
        let (leases, (producers, declared, chains, running, ending)) =
            (Leases::new(client.clone()), Default::default());
        Ok(Self { connect, client, leases, producers, declared, chains, running, ending })
    }

    pub fn agents(&self) -> impl Iterator<Item = &Supervised> {
        self.running.values()
    }

    /// Takes the agents of a file. Those that are as before are left alone, unless they have failed.
    pub fn apply(&mut self, declared: Vec<Agent>) -> Changes {
        let mut earlier = std::mem::take(&mut self.chains);
        for agent in &declared {
            self.chains.entry(agent.feed.clone()).or_insert_with(|| {
                let chain = earlier.remove(&agent.feed).map_or_else(Chain::default, |(chain, _)| chain);
                let replicas = chain.replicas();
                (chain, replicas)
            });
        }
        for (feed, (chain, _)) in &self.chains {
            if !declared.iter().any(|agent| agent.feed == *feed && matches!(agent.work, Work::Discovery(_))) {
                chain.forget_replicas();
            }
        }
        self.declared = declared;
        self.running.values().for_each(Supervised::retry);
        self.reconcile()
    }

    /// Ready once some feed's replicas are no longer those that [`Fleet::reconcile`] last saw.
    pub fn until_replicas_change(&self) -> impl Future<Output = ()> + use<> {
        let changes = self.chains.values().map(|(_, replicas)| replicas.clone());
        let changes = changes.map(|mut replicas| async move { drop(replicas.changed().await) }.boxed_local());
        select_all(changes.chain([std::future::pending().boxed_local()]).collect::<Vec<_>>()).map(drop)
    }

    /// Starts and stops agents until they are the declared ones, and a guard for each replica that was found.
    pub fn reconcile(&mut self) -> Changes {
        let (mut wanted, mut changes) = (self.wanted(), Changes::default());
        self.ending.retain(|_, task| !task.is_finished());
        // An agent that is told to stop keeps its share in the lease until it has ended, so its successor inherits that.
        for (place, running) in std::mem::take(&mut self.running) {
            if wanted.get(&place) == Some(&running.agent) {
                wanted.remove(&place);
                self.running.insert(place, running);
            } else {
                changes.stopped += usize::from(!wanted.contains_key(&place));
                changes.restarted += usize::from(wanted.contains_key(&place));
                self.ending.insert(place, running.stop());
            }
        }
        changes.started = wanted.len() - changes.restarted;
        for (place, agent) in wanted {
            let (connect, client, chain) =
                (self.connect.clone(), self.client.clone(), self.chains[&agent.feed].0.clone());
            let (lease, earlier) = (self.leases.share_in(&agent.lease), self.ending.remove(&place));
            self.running.insert(
                place,
                Supervised::start(
                    agent,
                    Surroundings { connect, client, chain, producers: self.producers.clone() },
                    lease,
                    earlier,
                ),
            );
        }
        changes
    }

    fn wanted(&mut self) -> BTreeMap<Place, Agent> {
        self.chains.values_mut().for_each(|(_, replicas)| replicas.mark_unchanged());
        let mut wanted = BTreeMap::new();
        for agent in &self.declared {
            let Work::Discovery(discovery) = &agent.work else { continue };
            for (tier, replica) in self.chains[&agent.feed].1.borrow().iter() {
                let (feed, lease, work) = (agent.feed.clone(), agent.lease.clone(), discovery.guard_of(replica));
                let guard = Agent { feed, tier: tier.clone(), lease, work: Work::FoundReplica(work) };
                wanted.insert(place_of(&guard), guard);
            }
        }
        wanted.extend(self.declared.iter().map(|agent| (place_of(agent), agent.clone())));
        wanted
    }

    /// Tells every agent to stop. The result is ready once they have, and the leases are free for a standby.
    pub fn stop(&mut self) -> impl Future<Output = ()> + use<> {
        let running = std::mem::take(&mut self.running).into_values().map(Supervised::stop);
        let tasks = running.chain(std::mem::take(&mut self.ending).into_values()).chain(self.leases.take_keepers());
        join_all(tasks.collect::<Vec<_>>()).map(drop)
    }
}
