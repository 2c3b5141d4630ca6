//! The feed's statements as the guard looks at them, and its one list of each kind that a crash leaves behind.

use ddlgate_binlog::{GtidPosition, gtid::Gtid};
use ddlgate_client::{AlterState, Client, Statement, proto};

use crate::error::Result;

/// A DDL of the feed, or the start of an ALTER.
#[derive(Debug, Clone)]
pub(super) struct Logged {
    pub position: u64,
    pub statement: Statement,
    /// Its own GTID, if the producer gave one.
    pub gtid: Option<Gtid>,
}

impl Logged {
    pub fn new(position: u64, statement: Statement) -> Self {
        Self { position, gtid: Gtid::of(&statement.parsed_source_position()), statement }
    }

    pub fn from_wire(position: u64, statement: Option<proto::Statement>) -> Self {
        Self::new(position, statement.unwrap_or_default().into())
    }

    /// Servers order domains differently, so the event's own GTID decides where there is one.
    pub fn is_within(&self, reached: &GtidPosition) -> bool {
        self.gtid.map_or(reached.position() >= self.position, |gtid| reached.contains(gtid))
    }
}

/// The ALTERs that a crash cut off, oldest first, each with whether the tier owes its abort.
pub(super) async fn orphans(client: &Client, feed: &str, tier: &str) -> Result<Vec<(Logged, bool)>> {
    let orphan = |alter: proto::Alter| {
        let is_owed = alter.tiers_owing_abort.iter().any(|owing| owing == tier);
        (Logged::from_wire(alter.start_position, alter.statement), is_owed)
    };
    Ok(client.alters(feed, 0, Some(AlterState::Orphaned)).await?.into_iter().map(orphan).collect())
}

/// The ALTERs at or above a position that a crash's recovery completed, oldest first. It logs them without a time.
pub(super) async fn recovered_alters(client: &Client, feed: &str, from: u64) -> Result<Vec<Logged>> {
    let ddls = client.kept_ddls(feed, from).await?.into_iter().filter(|ddl| ddl.gap.is_none());
    let recovered = ddls.filter(|ddl| ddl.statement.as_ref().is_some_and(|ran| ran.execute_time.is_none()));
    Ok(recovered.map(|ddl| Logged::from_wire(ddl.position, ddl.statement)).collect())
}
