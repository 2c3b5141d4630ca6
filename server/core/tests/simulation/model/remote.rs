//! What the agents read, from the core in this process or from a coordinator elsewhere.

use std::any::Any;

use ddlgate_core::*;

use super::network::Network;

/// Far more than a cluster needs to get over a fault.
const ATTEMPTS: usize = 5_000;

/// `None` if none came.
pub type Answer<T> = Option<Result<T, Error>>;

#[derive(Debug)]
pub struct Progress {
    pub compacted_through: Position,
    pub stable_watermark: Position,
    /// The checkpoint of each, and how many aborts it owes.
    pub tiers: Vec<(Position, usize)>,
}

pub trait Remote {
    /// Takes one of the core's commands, and gives its reply.
    fn execute(&mut self, command: &dyn Any) -> Answer<Box<dyn Any>>;
    fn pending_keys(&mut self, list: &ListPendingKeys) -> Answer<Vec<Key>>;
    /// With its checkpoint.
    fn tier_state(&mut self, tier: &Name) -> Answer<(Position, Clearance)>;
    fn progress(&mut self) -> Answer<Progress>;
    fn columns(&mut self, table: &TableName, position: Position) -> Answer<Vec<String>>;
}

pub fn insist<T>(mut ask: impl FnMut() -> Answer<T>) -> Result<T, Error> {
    (0..ATTEMPTS).find_map(|_| ask()).expect("every_tier_drains: the coordinator never answers")
}

impl Network {
    pub fn pending_keys(&mut self, list: &ListPendingKeys) -> Vec<Key> {
        match &mut self.remote {
            Some(remote) => insist(|| remote.pending_keys(list)).unwrap(),
            None => self.feed.list_pending_keys(list).unwrap().items,
        }
    }

    pub fn tier_state(&mut self, tier: &Name) -> (Position, Clearance) {
        match &mut self.remote {
            Some(remote) => insist(|| remote.tier_state(tier)).unwrap(),
            None => self.feed.tier_state(tier).map(|state| (state.checkpoint, state.clearance)).unwrap(),
        }
    }

    pub fn progress(&mut self) -> Progress {
        if let Some(remote) = &mut self.remote {
            return insist(|| remote.progress()).unwrap();
        }
        let Status { compacted_through, stable_watermark, tiers, .. } = self.feed.status();
        let tiers = tiers.iter().map(|tier| (tier.checkpoint, tier.owed_aborts)).collect();
        Progress { compacted_through, stable_watermark, tiers }
    }

    pub fn columns(&mut self, table: &TableName, position: Position) -> Result<Vec<String>, Error> {
        match &mut self.remote {
            Some(remote) => insist(|| remote.columns(table, position)),
            None => {
                Ok(self.feed.schema(table, position)?.table.columns.iter().map(|one| one.name.to_string()).collect())
            }
        }
    }
}
