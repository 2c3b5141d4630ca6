//! Which tables of a gated tier have a complete snapshot, and of which an operator wants a new one.
//!
//! The coordinator only keeps these records, for consumers that have no place of their own for them. No verdict depends
//! on them. A table goes by its uid, so a record follows it through renames.

use std::{
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use crate::{
    Agent, Command, ConsumerId, Error, Fullness, Name, Position, SnapshotState, TableName, TierMode,
    command::{BRIEF_KEYS, sealed::Run},
    limits,
    state::State,
    validate,
};

/// A consumer says which snapshots it has completed, and which records no longer hold.
#[derive(Debug, Clone)]
pub struct ReportSnapshots {
    /// The caller.
    pub consumer: ConsumerId,
    /// Each table's uid, with the position from which its copy equals the source. None overwrites a request.
    pub complete: Vec<(u64, Position)>,
    /// The uids of the tables whose records are deleted first, requests too.
    pub voided: Vec<u64>,
}

impl Command for ReportSnapshots {
    type Reply = ();

    fn agent(&self) -> Option<Agent> {
        Some(self.consumer.agent())
    }
}

impl Run<()> for ReportSnapshots {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        validate::at_most("complete", self.complete.len(), limits::KEYS_PER_CALL, "tables", "split the call")?;
        validate::at_most("voided", self.voided.len(), limits::KEYS_PER_CALL, "tables", "split the call")?;
        let caller = state.caller(&self.consumer.tier, &self.consumer.name)?;
        caller.ensure_epoch(self.consumer.epoch)?;
        state.ensure_takes_snapshots(&caller.tier)?;
        for &uid in &self.voided {
            state.delete::<SnapshotState>((caller.tier.clone(), uid));
        }
        for &(uid, position) in &self.complete {
            let key = (caller.tier.clone(), uid);
            if state.snapshots.get(&key) != Some(&SnapshotState::Requested) {
                state.put(key, SnapshotState::Complete(position));
            }
        }
        Ok(())
    }

    fn is_brief(&self, _: &State) -> bool {
        self.complete.len() + self.voided.len() <= BRIEF_KEYS
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Overfull)
    }
}

impl State {
    pub(crate) fn ensure_takes_snapshots(&self, tier: &Name) -> Result<(), Error> {
        match self.tier(tier)?.mode {
            TierMode::Gated => Ok(()),
            TierMode::Replica => {
                Err(Error::invalid("tier", "is a replica, which takes no snapshots; name a gated tier"))
            }
        }
    }

    /// The name that the table with this uid has at the stable watermark, unless it is gone.
    pub(crate) fn current_name_of(&self, uid: u64) -> Option<TableName> {
        let versions = &self.index().table_versions;
        let (last, _) = versions.range(&uid, ..).next_back()?;
        let mut names = versions.range(&uid, (Included((*last, Arc::default())), Unbounded)).map(|(_, name)| &**name);
        names.find(|name| self.table_at(name, Position(u64::MAX)).is_some_and(|one| one.uid == uid)).cloned()
    }
}
