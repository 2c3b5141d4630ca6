//! The repairs whose only reply is what they did.

use super::{Action, Retirement};
use crate::{
    AuditEntry, AuditSubject, Command, DdlId, Error, Key, Name, Position, TableName, command::sealed::Run,
    schema::compatibility::Compatibility, state::State,
};

/// A repair that replies with a summary of what it did. Each is the method of `RepairService` with the same name.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields are those of each method's request in repair.proto")]
pub enum Fix {
    /// The tier does not run the DDL, which keeps its turn.
    SkipDdl { tier: Name, id: DdlId },
    /// The tier runs other SQL instead of the DDL.
    ReplaceDdl { tier: Name, id: DdlId, sql: String },
    /// The tier may run a DDL that its policy keeps back.
    ApproveDdl { tier: Name, id: DdlId },
    /// Takes back a skip, a replacement or an approval.
    RevertDdl { tier: Name, id: DdlId },
    /// Says which statements the tier holds for approval. `None` leaves that part of its policy as it is.
    SetTierPolicy { tier: Name, needs_approval: Option<bool>, compatibility: Option<Compatibility> },
    /// Names the tables of a DDL that was not understood.
    NameDdlTables { id: DdlId, tables: Vec<TableName> },
    /// Makes an open ALTER an orphan.
    AbortAlter { start: Position },
    /// Takes a pending key for done.
    DismissKey { tier: Name, consumer: Name, key: Key },
    /// Lets a producer go on past an event that it cannot read, which becomes a gap.
    PassEvent {
        producer: Name,
        watermark: Position,
        /// Empty: all.
        tables: Vec<TableName>,
    },
    /// Declares another producer.
    AddProducer { producer: Name },
    /// The stable watermark no longer waits for this producer.
    RetireProducer { producer: Name },
    /// Declares another consumer of a gated tier.
    AddConsumer { tier: Name, consumer: Name },
    /// The tier no longer waits for this consumer.
    RetireConsumer(Retirement),
    /// Asks the tier's consumers for a new snapshot of these tables.
    RequestSnapshots { tier: Name, tables: Vec<TableName> },
    /// Deletes a tier with its progress.
    DeleteTier { tier: Name },
    /// Deletes all but the audit log.
    DeleteFeed,
    /// Drops history at or below a position, or with zero as far as the tiers allow.
    Compact { through: Position },
}

impl Command for Fix {
    type Reply = String;
}

impl Run<String> for Fix {
    fn reply_to_repeat(&self, _: &State, entry: &AuditEntry) -> Option<String> {
        Some(entry.summary.clone())
    }

    fn run(&self, state: &mut State) -> Result<String, Error> {
        match self {
            Self::SkipDdl { tier, id } => state.skip_ddl(tier, *id),
            Self::ReplaceDdl { tier, id, sql } => state.replace_ddl(tier, *id, sql),
            Self::ApproveDdl { tier, id } => state.approve_ddl(tier, *id),
            Self::RevertDdl { tier, id } => state.revert_ddl(tier, *id),
            Self::SetTierPolicy { tier, needs_approval, compatibility } => {
                state.set_policy(tier, *needs_approval, *compatibility)
            }
            Self::NameDdlTables { id, tables } => state.name_tables(*id, tables),
            Self::AbortAlter { start } => state.abort_alter(*start),
            Self::DismissKey { tier, consumer, key } => state.dismiss(tier, consumer, key),
            Self::PassEvent { producer, watermark, tables } => state.pass_event(producer, *watermark, tables),
            Self::AddProducer { producer } => state.add_producer(producer),
            Self::RetireProducer { producer } => state.retire_producer(producer),
            Self::AddConsumer { tier, consumer } => state.add_consumer(tier, consumer),
            Self::RetireConsumer(retirement) => state.retire_consumer(retirement),
            Self::RequestSnapshots { tier, tables } => state.request_snapshots(tier, tables),
            Self::DeleteTier { tier } => state.delete_tier(tier),
            Self::DeleteFeed => Ok(state.delete_feed()),
            Self::Compact { through } => Ok(state.compact_now(*through)),
        }
    }
}

impl Action for Fix {
    fn name(&self) -> &'static str {
        match self {
            Self::SkipDdl { .. } => "SkipDdl",
            Self::ReplaceDdl { .. } => "ReplaceDdl",
            Self::ApproveDdl { .. } => "ApproveDdl",
            Self::RevertDdl { .. } => "RevertDdl",
            Self::SetTierPolicy { .. } => "SetTierPolicy",
            Self::NameDdlTables { .. } => "NameDdlTables",
            Self::AbortAlter { .. } => "AbortAlter",
            Self::DismissKey { .. } => "DismissKey",
            Self::PassEvent { .. } => "PassEvent",
            Self::AddProducer { .. } => "AddProducer",
            Self::RetireProducer { .. } => "RetireProducer",
            Self::AddConsumer { .. } => "AddConsumer",
            Self::RetireConsumer(_) => "RetireConsumer",
            Self::RequestSnapshots { .. } => "RequestSnapshots",
            Self::DeleteTier { .. } => "DeleteTier",
            Self::DeleteFeed => "DeleteFeed",
            Self::Compact { .. } => "Compact",
        }
    }

    fn summary(&self, reply: &String) -> String {
        reply.clone()
    }

    fn subject(&self) -> Option<AuditSubject> {
        match self {
            Self::SkipDdl { tier, id }
            | Self::ReplaceDdl { tier, id, .. }
            | Self::ApproveDdl { tier, id }
            | Self::RevertDdl { tier, id } => Some(AuditSubject { tier: tier.clone(), ddl: *id }),
            _ => None,
        }
    }
}
