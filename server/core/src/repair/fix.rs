//! The repairs whose only reply is what they did.

use super::{Action, Leaving};
use crate::{AuditEntry, Command, DdlId, Error, Key, Name, Position, TableName, command::sealed::Run, state::State};

#[derive(Debug, Clone)]
pub enum Fix {
    SkipDdl {
        tier: Name,
        id: DdlId,
    },
    ReplaceDdl {
        tier: Name,
        id: DdlId,
        sql: String,
    },
    ApproveDdl {
        tier: Name,
        id: DdlId,
    },
    RevertDdl {
        tier: Name,
        id: DdlId,
    },
    SetTierPolicy {
        tier: Name,
        needs_approval: bool,
    },
    NameDdlTables {
        id: DdlId,
        tables: Vec<TableName>,
    },
    AbortAlter {
        start: Position,
    },
    DismissKey {
        tier: Name,
        consumer: Name,
        key: Key,
    },
    PassEvent {
        producer: Name,
        watermark: Position,
        /// Empty: all.
        tables: Vec<TableName>,
    },
    AddProducer {
        producer: Name,
    },
    RetireProducer {
        producer: Name,
    },
    AddConsumer {
        tier: Name,
        consumer: Name,
    },
    RetireConsumer(Leaving),
    DeleteTier {
        tier: Name,
    },
    DeleteFeed,
    /// Zero: as far as the tiers allow.
    Compact {
        through: Position,
    },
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
            Self::SetTierPolicy { tier, needs_approval } => state.set_policy(tier, *needs_approval),
            Self::NameDdlTables { id, tables } => state.name_tables(*id, tables),
            Self::AbortAlter { start } => state.abort_alter(*start),
            Self::DismissKey { tier, consumer, key } => state.dismiss(tier, consumer, key),
            Self::PassEvent { producer, watermark, tables } => state.pass_event(producer, *watermark, tables),
            Self::AddProducer { producer } => state.add_producer(producer),
            Self::RetireProducer { producer } => state.retire_producer(producer),
            Self::AddConsumer { tier, consumer } => state.add_consumer(tier, consumer),
            Self::RetireConsumer(leaving) => state.retire_consumer(leaving),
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
            Self::DeleteTier { .. } => "DeleteTier",
            Self::DeleteFeed => "DeleteFeed",
            Self::Compact { .. } => "Compact",
        }
    }

    fn summary(&self, reply: &String) -> String {
        reply.clone()
    }
}
