//! Leases, by which processes agree on the one that runs an agent.

use ddlgate_proto::v1 as proto;

use crate::{AgentName, Client, Result, connection::call};

impl Client {
    /// Takes the agent's lease if it is free, or renews it, and returns who holds it then. `None`: nobody may yet.
    ///
    /// `holder` names this process, and no other. A lease lapses after 8 s. `was_held` says that the last answer named
    /// this process, which then keeps the lease through a restart of the coordinator.
    pub async fn hold_lease(&self, name: &AgentName, holder: &str, was_held: bool) -> Result<Option<String>> {
        let request = proto::HoldLeaseRequest { was_held, ..request(name, holder) };
        let holder = call!(self.connection, lock.hold_lease, request).await?.holder;
        Ok((!holder.is_empty()).then_some(holder))
    }

    /// Frees the agent's lease at once, if this process holds it.
    pub async fn release_lease(&self, name: &AgentName, holder: &str) -> Result<()> {
        let request = proto::HoldLeaseRequest { release: true, ..request(name, holder) };
        call!(self.connection, lock.hold_lease, request).await.map(drop)
    }
}

fn request(name: &AgentName, holder: &str) -> proto::HoldLeaseRequest {
    let AgentName { feed, tier, agent } = name.clone();
    proto::HoldLeaseRequest { feed, tier, agent, holder: holder.into(), ..Default::default() }
}
