//! Deleting a tier or a feed.

use crate::{
    Error, Name, SnapshotState,
    state::{Consumer, Demand, Header, Producer, State, Tier},
};

impl State {
    pub(super) fn delete_tier(&mut self, name: &Name) -> Result<String, Error> {
        self.tier(name)?;
        let checkpoint = self.checkpoint(name);
        self.forget_progress_of(name);
        self.delete_where::<SnapshotState>(|(tier, _), _| tier == name);
        self.delete_where::<Consumer>(|(tier, _), _| tier == name);
        self.delete::<Demand>(name.clone());
        self.delete::<Tier>(name.clone());
        Ok(format!("Tier {name:?} is deleted, with its progress up to {checkpoint}."))
    }

    /// An empty feed stays behind. It keeps the audit log, and the last epoch for a new feed of this name.
    pub(super) fn delete_feed(&mut self) -> String {
        let (stable, tiers, ddls) = (self.stable_watermark(), super::listed(self.tiers.keys()), self.ddls.len());
        let header = Header { is_deleted: true, ..self.header().clone() };
        self.delete_all_but_audit_log();
        self.put((), header);
        self.put(Name::default(), Producer::default());
        format!("The feed is deleted at {stable}, with its schemas. DDLs: {ddls}. Tiers: {tiers}.")
    }
}
