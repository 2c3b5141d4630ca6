//! The answer to a consumer's question about one key.

use std::{fmt, sync::Arc};

use crate::{
    DdlId, DdlSummary, Dialect, GapCause, Hold, Key, Name, Position, RowsKey, Statement, claims::Claims,
    schema::compatibility::Compatibility,
};

/// What a consumer does with a key. `docs/protocol.md` says when each is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Apply it, and then mark it.
    Safe,
    /// Apply and mark the part of the rows that [`Decision::apply`] names, and ask again for the rest.
    PartlySafe,
    /// Ask again later. The blockers say what for.
    Wait,
    /// The tier has marked it.
    AlreadyApplied,
    /// It came after the tier had passed it, so it is a replay or a broken promise.
    Stale,
    /// The tier must not run it.
    Skip,
    /// It was released to an earlier run of this consumer. Look at the target before running it.
    InDoubt,
    /// The watermark has passed its position, and nobody registered it.
    UnknownKey,
}

/// A verdict, with all that the consumer needs in order to act on it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// What to do.
    pub verdict: Verdict,
    /// What the key, or the rest of its rows, waits for.
    pub blockers: Vec<Blocker>,
    /// For rows: the part to apply now.
    pub apply: Option<RowsKey>,
    /// For rows: no DDL holds back the table at or below it.
    pub clear_through: Position,
    /// With `apply`: the last DDL before these rows that changed the table.
    pub schema_version: Position,
    /// For a DDL, or the start or abort of an ALTER: the statement, or the one that an operator put in its place.
    pub statement: Option<Arc<Statement>>,
    /// With `statement`: its kind and what it changes.
    pub summary: Option<DdlSummary>,
    /// For the commit of an ALTER: whether this tier has begun it, and so only has to finish it.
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
            summary: None,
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

    pub(crate) fn about(self, statement: &Arc<Statement>, claims: &Arc<Claims>, dialect: Dialect) -> Self {
        Self { statement: Some(statement.clone()), summary: Some(DdlSummary::of(statement, claims, dialect)), ..self }
    }
}

/// One reason for a wait. Its `Display` is a sentence that says what would end the wait.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(missing_docs, reason = "the sentence of each variant says what its fields are")]
pub enum Blocker {
    /// A producer has not reached the key's position.
    Watermark { producer: Name, watermark: Position, needed: Position },
    /// A consumer of the tier may still have earlier rows that it has not declared.
    ConsumerBehind { consumer: Name, seen_through: Position, needed: Position },
    /// The replica has not begun the ALTER that it is to abort.
    ReplicaBehind { consumer: Name, applied: Position, needed: Position },
    /// An earlier statement that conflicts with the key is not marked.
    EarlierDdl { key: Key, owner: Option<Name> },
    /// Earlier rows or files of a table that the statement changes are not marked.
    EarlierRows { key: Key, owner: Name },
    /// The tier has yet to abort a dead ALTER that conflicts with the key.
    AbortOwed { start: Position, owner: Option<Name> },
    /// The key belongs to another consumer.
    OtherOwner { key: Key, owner: Name },
    /// The ALTER that is to be aborted may still commit.
    AlterOpen { start: Position, origin_server: Name },
    /// The tier gets nothing until an operator resets it.
    TierHeld(Hold),
    /// The tier's policy keeps this DDL back for an operator.
    ApprovalNeeded(DdlId, Objection),
    /// The feed has no statement for this change.
    Gap { id: DdlId, cause: Arc<GapCause> },
}

/// Why a tier's policy holds a statement. It prints as the end of a sentence about the statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Objection {
    /// It may throw away rows or columns.
    DiscardsData,
    /// It breaks the level that the tier demands, in the way that the phrase says.
    Breaks(Compatibility, Name),
    /// The columns of one of its tables are not known.
    MayBreak(Compatibility),
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DiscardsData => f.write_str("may discard data"),
            Self::Breaks(level, why) => write!(f, "breaks {level} compatibility, since {why}"),
            Self::MayBreak(level) => write!(f, "may break {level} compatibility, since the catalog cannot follow it"),
        }
    }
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
            Self::AlterOpen { .. } | Self::TierHeld(_) | Self::ApprovalNeeded(..) | Self::Gap { .. } => None,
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
            | Self::ApprovalNeeded(..)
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
            Self::ApprovalNeeded(id, objection) => write!(
                f,
                "The tier's policy holds {}, which {objection}. An operator must run `ddlgate ddl approve` or \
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
