use std::{fmt, sync::Arc};

use crate::{DdlId, GapCause, Hold, Key, Name, Position, RowsKey, Statement};

/// What a consumer does with a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Safe,
    PartlySafe,
    Wait,
    AlreadyApplied,
    Stale,
    Skip,
    InDoubt,
    UnknownKey,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    pub verdict: Verdict,
    pub blockers: Vec<Blocker>,
    /// For rows: the part to apply now.
    pub apply: Option<RowsKey>,
    /// For rows: no DDL holds back the table at or below it.
    pub clear_through: Position,
    /// With `apply`: the last DDL before these rows that changed the table.
    pub schema_version: Position,
    pub statement: Option<Arc<Statement>>,
    pub finishes_started_alter: bool,
}

impl From<Verdict> for Decision {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            blockers: Vec::new(),
            apply: None,
            clear_through: Position::ZERO,
            schema_version: Position::ZERO,
            statement: None,
            finishes_started_alter: false,
        }
    }
}

impl Decision {
    pub(crate) fn safe_unless(blockers: Vec<Blocker>) -> Self {
        let verdict = if blockers.is_empty() { Verdict::Safe } else { Verdict::Wait };
        Self { blockers, ..verdict.into() }
    }

    pub(crate) fn wait_for(blocker: Blocker) -> Self {
        Self::safe_unless(vec![blocker])
    }

    pub(crate) fn about(self, statement: &Arc<Statement>) -> Self {
        Self { statement: Some(statement.clone()), ..self }
    }
}

/// One reason for a wait. Its `Display` says what would end the wait.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Blocker {
    Watermark { producer: Name, watermark: Position, needed: Position },
    ConsumerBehind { consumer: Name, seen_through: Position, needed: Position },
    ReplicaBehind { consumer: Name, applied: Position, needed: Position },
    EarlierDdl { key: Key, owner: Option<Name> },
    EarlierRows { key: Key, owner: Name },
    AbortOwed { start: Position, owner: Option<Name> },
    OtherOwner { key: Key, owner: Name },
    AlterOpen { start: Position, origin_server: Name },
    TierHeld(Hold),
    ApprovalNeeded(DdlId),
    Gap { id: DdlId, cause: Arc<GapCause> },
}

impl Blocker {
    /// The producer or consumer that is awaited.
    pub fn agent(&self) -> Option<&Name> {
        match self {
            Self::Watermark { producer: agent, .. }
            | Self::ConsumerBehind { consumer: agent, .. }
            | Self::ReplicaBehind { consumer: agent, .. }
            | Self::EarlierRows { owner: agent, .. }
            | Self::OtherOwner { owner: agent, .. } => Some(agent),
            Self::EarlierDdl { owner, .. } | Self::AbortOwed { owner, .. } => owner.as_ref(),
            Self::AlterOpen { .. } | Self::TierHeld(_) | Self::ApprovalNeeded(_) | Self::Gap { .. } => None,
        }
    }

    /// The key that is awaited.
    pub fn key(&self) -> Option<Key> {
        match self {
            Self::EarlierDdl { key, .. } | Self::EarlierRows { key, .. } | Self::OtherOwner { key, .. } => {
                Some(key.clone())
            }
            Self::AbortOwed { start, .. } => Some(Key::AlterAbort(*start)),
            Self::Watermark { .. }
            | Self::ConsumerBehind { .. }
            | Self::ReplicaBehind { .. }
            | Self::AlterOpen { .. }
            | Self::TierHeld(_)
            | Self::ApprovalNeeded(_)
            | Self::Gap { .. } => None,
        }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Watermark { producer, watermark, needed } => {
                write!(f, "Producer {producer:?} must advance its watermark from {watermark} to {needed}.")
            }
            Self::ConsumerBehind { consumer, seen_through, needed } => {
                write!(f, "Consumer {consumer:?} must raise its seen_through from {seen_through} to {needed}.")
            }
            Self::ReplicaBehind { applied, needed, .. } => {
                write!(f, "The replica must get from {applied} to {needed}, and its guard must report that.")
            }
            Self::EarlierDdl { key, owner: Some(owner) } | Self::EarlierRows { key, owner } => {
                write!(f, "Consumer {owner:?} must first apply and mark {key}.")
            }
            Self::EarlierDdl { key, owner: None } => write!(f, "The tier must first apply and mark {key}."),
            Self::AbortOwed { start, .. } => write!(f, "The tier must first abort the ALTER at {start} and mark that."),
            Self::OtherOwner { key, owner } => write!(f, "Consumer {owner:?} owns {key} and must mark it."),
            Self::AlterOpen { start, origin_server } => write!(
                f,
                "The ALTER at {start} must commit or roll back, or a crash of server {origin_server:?} must be reported."
            ),
            Self::ApprovalNeeded(id) => write!(
                f,
                "The tier's policy holds {}, which may discard data. An operator must run `ddlgate ddl approve` or \
                 `ddlgate ddl skip` on it, with a --reason.",
                Key::Ddl(*id)
            ),
            Self::Gap { id, cause } => write!(
                f,
                "The feed has a gap in the place of {}: {}. An operator must bring the tier's tables up to date, and run \
                 `ddlgate ddl skip` on it, with a --reason.",
                Key::Ddl(*id),
                cause.text
            ),
            Self::TierHeld(Hold { rewound_to, reached }) => write!(
                f,
                "The feed was rewound to {rewound_to}, and the tier may have applied void work through {reached}. An \
                 operator must check or rebuild it, and run `ddlgate tier reset` on it, with a --reason."
            ),
        }
    }
}
