//! How the process is doing, as JSON and as Prometheus metrics. Neither has an error's text or a server's login.

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
        info::Info,
    },
    registry::Registry,
};
use serde_json::{Value, json};

use super::{fleet::Fleet, supervised::State};

/// The process at one moment.
pub struct Health {
    agents: Vec<AgentHealth>,
    reaches_coordinator: bool,
    /// False after a reload that was refused, until one is applied.
    is_file_applied: bool,
}

struct AgentHealth {
    feed: String,
    tier: String,
    kind: &'static str,
    state: State,
    failures: u64,
}

impl Health {
    pub fn of(fleet: &Fleet, is_file_applied: bool) -> Self {
        let agents = fleet.agents().map(|one| AgentHealth {
            feed: one.agent.feed.clone(),
            tier: one.agent.tier.clone(),
            kind: one.agent.kind(),
            state: one.shared.state.get(),
            failures: one.shared.failures.get(),
        });
        let reaches_coordinator = fleet.agents().all(|one| one.lease.standing().is_confirmed);
        Self { agents: agents.collect(), reaches_coordinator, is_file_applied }
    }

    /// A standby is well too.
    pub fn is_well(&self) -> bool {
        self.reaches_coordinator && self.agents.iter().all(|one| matches!(one.state, State::Running | State::Standby))
    }

    fn is_active(&self) -> bool {
        self.agents.iter().any(|one| one.state != State::Standby)
    }

    pub fn to_json(&self) -> Value {
        let agents = self.agents.iter().map(|AgentHealth { feed, tier, kind, state, failures }| {
            let tier = Some(tier).filter(|tier| !tier.is_empty());
            json!({ "feed": feed, "tier": tier, "kind": kind, "state": state.word(), "failures": failures })
        });
        json!({
            "well": self.is_well(),
            "active": self.is_active(),
            "reaches_coordinator": self.reaches_coordinator,
            "file_applied": self.is_file_applied,
            "agents": Value::from_iter(agents),
        })
    }

    pub fn to_metrics(&self) -> String {
        let mut registry = Registry::with_prefix("ddlgate_run");
        registry.register("build", "The running release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        for (name, help, is_so) in [
            ("active", "Whether this process runs any agent", self.is_active()),
            ("reaches_coordinator", "Whether the coordinator answers", self.reaches_coordinator),
            ("file_applied", "Whether the file was applied at the last SIGHUP", self.is_file_applied),
        ] {
            registry.register(name, help, ConstGauge::new(i64::from(is_so)));
        }
        let (states, failures) = (Family::<Labels, Gauge>::default(), Family::<Labels, Counter>::default());
        for agent in &self.agents {
            let labels = [("feed", &*agent.feed), ("tier", &agent.tier), ("kind", agent.kind)];
            let with = |state: Option<State>| {
                let all = labels.into_iter().chain(state.map(|state| ("state", state.word())));
                all.map(|(name, value)| (name, value.to_owned())).collect()
            };
            failures.get_or_create(&with(None)).inc_by(agent.failures);
            for state in State::ALL {
                states.get_or_create(&with(Some(state))).set((state == agent.state).into());
            }
        }
        registry.register("agent_state", "1 for the state that the agent is in", states);
        registry.register("agent_failures", "How often the agent has failed since its settings last changed", failures);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}

type Labels = Vec<(&'static str, String)>;
