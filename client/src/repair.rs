//! The operator's calls that override the rules.

use ddlgate_proto::v1::{self as proto, DdlKey, RepairResult};

use crate::{
    Client, Key, Result, Statement, Table,
    client::all_pages,
    connection::{call, call_once},
    schemas::in_calls,
};

/// Repairs one feed. What changes something goes into its audit log.
#[derive(Debug, Clone)]
pub struct Repair {
    client: Client,
    feed: String,
    reason: String,
    dry_run: bool,
}

/// What becomes of the pending rows and files of a consumer that is retired.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum PendingWork {
    /// The call is refused if it has any.
    None,
    /// This consumer takes over its share, and is fenced.
    PassTo(String),
    /// They count as applied.
    Dismiss,
}

/// The last position of a feed that stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RewindPoint {
    /// Everything above this is void.
    pub position: u64,
    /// What the producers that are taken back get when they join.
    pub resume_token: String,
    /// The position as the upstream prints it.
    pub source_position: String,
    /// Replica tiers whose progress above the position is the new primary's work. They are not held.
    pub spared_replicas: Vec<String>,
    /// Only for a producer's report: replica tiers whose servers are dead and have what is lost. They are held, and do
    /// not keep the feed from being rewound.
    pub dead_replicas: Vec<String>,
}

impl RewindPoint {
    /// A point with no resume token, which spares no replica.
    pub fn new(position: u64) -> Self {
        Self { position, ..Self::default() }
    }
}

/// Sends a request with the fields that all repairs have.
macro_rules! repair {
    ($repair:ident.$method:ident, $request:ident { $($field:ident $(: $value:expr)?),* }) => {{
        let Repair { client, feed, reason, dry_run } = $repair.clone();
        call_once!(client.connection, repair.$method, proto::$request { feed, reason, dry_run, $($field $(: $value)?),* }).await?
    }};
}

impl Client {
    /// Returns the repairs of a feed. Each that changes something is audited with this reason.
    pub fn repair(&self, feed: &str, reason: &str) -> Repair {
        Repair { client: self.clone(), feed: feed.into(), reason: reason.into(), dry_run: false }
    }

    /// Its calls answer as real ones would, and change nothing.
    pub fn preview_repair(&self, feed: &str) -> Repair {
        Repair { dry_run: true, ..self.repair(feed, "") }
    }

    /// The feed's audit log, newest first. A deleted feed still has it.
    pub async fn audit_entries(&self, feed: &str) -> Result<Vec<proto::AuditEntry>> {
        let request = proto::ListAuditEntriesRequest { feed: feed.into(), ..Default::default() };
        all_pages!(self, list_audit_entries, request, entries)
    }

    /// For an agent that was fenced: whether a rewind or a new feed did it, so that it may drop what it has cached and
    /// join again. If not, another process or an operator took over, and it must stop.
    pub async fn has_new_incarnation(&self, feed: &str, joined: &str) -> Result<bool> {
        Ok(self.status(feed).await?.incarnation != joined)
    }
}

impl Repair {
    /// The tier does not run the DDL, which keeps its turn.
    pub async fn skip_ddl(&self, tier: &str, ddl: DdlKey) -> Result<RepairResult> {
        Ok(repair!(self.skip_ddl, SkipDdlRequest { tier: tier.into(), ddl: Some(ddl) }).result.unwrap_or_default())
    }

    /// The tier runs `sql` in the DDL's place.
    pub async fn replace_ddl(&self, tier: &str, ddl: DdlKey, sql: &str) -> Result<RepairResult> {
        Ok(repair!(self.replace_ddl, ReplaceDdlRequest { tier: tier.into(), ddl: Some(ddl), sql: sql.into() })
            .result
            .unwrap_or_default())
    }

    /// Lets the tier run a DDL that its policy holds.
    pub async fn approve_ddl(&self, tier: &str, ddl: DdlKey) -> Result<RepairResult> {
        Ok(repair!(self.approve_ddl, ApproveDdlRequest { tier: tier.into(), ddl: Some(ddl) })
            .result
            .unwrap_or_default())
    }

    /// Takes back a skip, a replacement or an approval.
    pub async fn revert_ddl(&self, tier: &str, ddl: DdlKey) -> Result<RepairResult> {
        Ok(repair!(self.revert_ddl, RevertDdlRequest { tier: tier.into(), ddl: Some(ddl) }).result.unwrap_or_default())
    }

    /// Says whether the tier waits for approval of statements that discard data.
    pub async fn set_tier_policy(&self, tier: &str, needs_approval: bool) -> Result<RepairResult> {
        self.change_tier_policy(tier, Some(needs_approval), None).await
    }

    /// The same, and which level of compatibility the tier demands. `None` leaves that part of its policy as it is.
    pub async fn change_tier_policy(
        &self,
        tier: &str,
        needs_approval: Option<bool>,
        compatibility: Option<proto::Compatibility>,
    ) -> Result<RepairResult> {
        let (tier, compatibility) = (tier.to_owned(), compatibility.unwrap_or_default().into());
        let (only_compatibility, needs_approval) = (needs_approval.is_none(), needs_approval.unwrap_or_default());
        let reply = repair!(
            self.set_tier_policy,
            SetTierPolicyRequest { tier, needs_approval, compatibility, only_compatibility }
        );
        Ok(reply.result.unwrap_or_default())
    }

    /// For a DDL that was not understood at all. An empty list says that it changes no table.
    pub async fn name_ddl_tables(&self, ddl: DdlKey, tables: &[Table]) -> Result<RepairResult> {
        Ok(repair!(
            self.name_ddl_tables,
            NameDdlTablesRequest {
                ddl: Some(ddl),
                tables: tables.iter().map(Table::to_wire).collect(),
                changes_no_table: tables.is_empty()
            }
        )
        .result
        .unwrap_or_default())
    }

    /// Orphans an open ALTER, so that the tiers abort it.
    pub async fn abort_alter(&self, start_position: u64) -> Result<RepairResult> {
        Ok(repair!(self.abort_alter, AbortAlterRequest { start_position }).result.unwrap_or_default())
    }

    /// Takes a pending key for done. Only rows need the consumer's name, and only if the tier has several.
    pub async fn dismiss_key(&self, tier: &str, consumer: &str, key: &Key) -> Result<RepairResult> {
        Ok(repair!(
            self.dismiss_key,
            DismissKeyRequest { tier: tier.into(), consumer: consumer.into(), key: Some(key.to_wire()) }
        )
        .result
        .unwrap_or_default())
    }

    /// Lets a producer that stopped at this watermark go on past what it cannot read. No tables mean all.
    pub async fn pass_event(&self, producer: &str, watermark: u64, tables: &[Table]) -> Result<RepairResult> {
        let (producer, tables) = (producer.to_owned(), tables.iter().map(Table::to_wire).collect::<Vec<_>>());
        Ok(repair!(self.pass_event, PassEventRequest { producer, watermark, tables }).result.unwrap_or_default())
    }

    /// Declares another producer, which begins where the slowest one stands.
    pub async fn add_producer(&self, producer: &str) -> Result<RepairResult> {
        Ok(repair!(self.add_producer, AddProducerRequest { producer: producer.into() }).result.unwrap_or_default())
    }

    /// Lets the stable watermark go on without this producer. What it registered stays.
    pub async fn retire_producer(&self, producer: &str) -> Result<RepairResult> {
        Ok(repair!(self.retire_producer, RetireProducerRequest { producer: producer.into() })
            .result
            .unwrap_or_default())
    }

    /// Declares another consumer, which begins where the tier's slowest one stands.
    pub async fn add_consumer(&self, tier: &str, consumer: &str) -> Result<RepairResult> {
        Ok(repair!(self.add_consumer, AddConsumerRequest { tier: tier.into(), consumer: consumer.into() })
            .result
            .unwrap_or_default())
    }

    /// Asks the tier's consumers for a new snapshot of these tables, by their names at the stable watermark. If one of
    /// them is no table there, nothing is asked for.
    pub async fn request_snapshots(&self, tier: &str, tables: &[Table]) -> Result<RepairResult> {
        let (tier, tables) = (tier.to_owned(), tables.iter().map(Table::to_wire).collect::<Vec<_>>());
        Ok(repair!(self.request_snapshots, RequestSnapshotsRequest { tier, tables }).result.unwrap_or_default())
    }

    /// Deletes a tier with its progress.
    pub async fn delete_tier(&self, tier: &str) -> Result<RepairResult> {
        Ok(repair!(self.delete_tier, DeleteTierRequest { tier: tier.into() }).result.unwrap_or_default())
    }

    /// Deletes the feed. Its audit log stays.
    pub async fn delete_feed(&self) -> Result<RepairResult> {
        Ok(repair!(self.delete_feed, DeleteFeedRequest {}).result.unwrap_or_default())
    }

    /// Drops history at or below a position, but never past a tier. Zero: the stable watermark.
    pub async fn compact(&self, through: u64) -> Result<RepairResult> {
        Ok(repair!(self.compact, CompactRequest { through }).result.unwrap_or_default())
    }

    /// Lets the tier go on without this consumer.
    pub async fn retire_consumer(&self, tier: &str, consumer: &str, pending: PendingWork) -> Result<RepairResult> {
        let (tier, consumer, dismiss_pending) = (tier.into(), consumer.into(), pending == PendingWork::Dismiss);
        let successor = if let PendingWork::PassTo(name) = pending { name } else { String::new() };
        let reply = repair!(self.retire_consumer, RetireConsumerRequest { tier, consumer, successor, dismiss_pending });
        Ok(reply.result.unwrap_or_default())
    }

    /// An import of CREATE statements, as the tables are at a position. Zero: the stable watermark. At a stable
    /// position it fills in the tables that are unknown or missing there, and refuses to contradict a known one.
    ///
    /// A long list takes several calls, and those before a refusal stand. Returns whether any changed something.
    pub async fn set_schema(&self, position: u64, statements: &[Statement]) -> Result<bool> {
        let position = if position == 0 { self.client.status(&self.feed).await?.stable_watermark } else { position };
        let mut changed = false;
        for statements in in_calls(statements) {
            let reply = repair!(self.set_schema, SetSchemaRequest { position, statements });
            changed |= reply.result.unwrap_or_default().changed;
        }
        Ok(changed)
    }

    /// Voids the feed above a position, starts a new incarnation, fences every agent, and holds each tier that may have
    /// applied what is void.
    pub async fn rewind(&self, to: &RewindPoint) -> Result<proto::RewindResult> {
        let RewindPoint { position, resume_token, source_position, spared_replicas, .. } = to.clone();
        let incarnation = self.client.status(&self.feed).await?.incarnation;
        let reply = repair!(
            self.rewind,
            RewindRequest { position, resume_token, source_position, incarnation, spared_replicas }
        );
        Ok(reply.rewind.unwrap_or_default())
    }

    /// Ends a tier's hold, fences its consumers, and returns its checkpoint. With `checkpoint`, the tier was rebuilt
    /// and holds exactly what lies at or below that. Without, it keeps its progress up to the rewind.
    pub async fn reset_tier(&self, tier: &str, checkpoint: Option<u64>) -> Result<u64> {
        let request_id = format!("{:032x}", fastrand::u128(..));
        Ok(repair!(self.reset_tier, ResetTierRequest { tier: tier.into(), checkpoint, request_id }).checkpoint)
    }
}
