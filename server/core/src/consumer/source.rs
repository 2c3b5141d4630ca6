//! Where a replica stands in its chain. Only people are shown it: no verdict depends on it.

use super::ConsumerId;
use crate::{
    Command, Error, Servers,
    command::sealed::Run,
    state::{State, Tier},
    validate,
};

/// A replica's guard says which server it guards, and which server that follows.
#[derive(Debug, Clone)]
pub struct ReportSource {
    /// The caller.
    pub consumer: ConsumerId,
    /// The two servers.
    pub servers: Servers,
}

impl Command for ReportSource {
    type Reply = ();
}

impl Run<()> for ReportSource {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        validate::name("server", &self.servers.own)?;
        validate::optional_name("source_server", &self.servers.source)?;
        let caller = state.caller(&self.consumer.tier, &self.consumer.name)?;
        caller.ensure_epoch(self.consumer.epoch)?;
        let tier = Tier { servers: self.servers.clone(), ..state.tiers[&caller.tier].clone() };
        state.put(caller.tier, tier);
        Ok(())
    }
}
