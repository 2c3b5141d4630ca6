//! Why a command was refused.

use crate::{Name, Position, TableName};

/// Why a command was refused. A refused command changes nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the message of each variant says what it and its fields mean")]
pub enum Error {
    #[error("{field} {problem}")]
    InvalidField { field: String, problem: &'static str },
    #[error("{field} is past the limit of {limit} {unit}; {advice}")]
    LimitExceeded { field: String, limit: usize, unit: &'static str, advice: &'static str },
    // The statement is not quoted, because account statements hold passwords.
    #[error("statement.sql is not a DDL; leave out statements about rows, accounts and sessions")]
    NotDdl,
    #[error("there is no feed {0:?}; check the name, or create the feed first")]
    FeedNotFound(Name),
    #[error("the feed has no tier {0:?}; check the name, or create the tier first")]
    TierNotFound(Name),
    #[error("there is no group {0:?}; check the name, or run `ddlgate group create`")]
    GroupNotFound(Name),
    #[error("the group has no feed {0:?}; check the name, or add the feed with `ddlgate group add`")]
    NotInGroup(Name),
    #[error("the group has no shard {table} in feed {feed:?}; `ddlgate group show` lists its shards")]
    ShardNotFound { feed: Name, table: TableName },
    #[error("no {role} is named {name:?}; the feed's status lists the declared ones")]
    AgentNotFound { role: &'static str, name: Name },
    #[error("position {position} {problem}; check that every producer reads the same upstream")]
    ConflictingDdl { position: Position, problem: &'static str },
    #[error("the {what} exists with another value of {field}; repeat its settings, or choose another name")]
    ConflictingSettings { what: &'static str, field: &'static str },
    #[error("the epoch is not the current one of {role} {name:?}; stop if another process took over, else join again")]
    Fenced { role: &'static str, name: Name },
    #[error(
        "position {position} is at or below this producer's watermark {watermark}, where nothing new may come; \
         register everything before advancing the watermark past it"
    )]
    BelowWatermark { position: Position, watermark: Position },
    #[error("{key} was not released to this consumer: {why}")]
    NotReleased { key: String, why: String },
    #[error("{field} {position} is above the stable watermark {stable}; wait until the producers get there")]
    NotStable { field: &'static str, position: Position, stable: Position },
    #[error(
        "{table} {} at position {position}; check the name and the position, or import the table's schema",
        if *is_younger { "is a table that did not exist yet" } else { "is no table" }
    )]
    TableNotFound { table: TableName, position: Position, is_younger: bool },
    #[error("the columns of {table} at position {position} are unknown: {why}; import its schema")]
    SchemaUnknown { table: TableName, position: Position, why: String },
    #[error(
        "{name} already has another definition at position {position}; check the position, or import it at a new one"
    )]
    ConflictingImport { name: String, position: Position },
    #[error("request_id was used for another statement; give each statement an id of its own")]
    ConflictingRequest,
    #[error("the feed has another incarnation by now; look at its status, and decide again")]
    OtherIncarnation,
    #[error(
        "{field} lies at {position}, and history is compacted through {through}, which every tier was past; drop a \
         replay, or begin at {through} or later"
    )]
    Compacted { field: String, position: Position, through: Position },
    #[error(
        "the feed has taken all that it may of the coordinator's quota, and gets no new work; `ddlgate status` says \
         what pins its history: let that tier catch up or delete it, or give the coordinator more memory or --quota"
    )]
    QuotaReached,
    #[error("the transaction {0}")]
    Unresolved(#[from] Unresolved),
}

/// Why a transaction has no position. Each message continues a sentence that begins with "the transaction".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the message of each variant says what it and its fields mean")]
pub enum Unresolved {
    #[error(
        "cannot be placed yet, since the feed has no stable anchor; start its producer, or upgrade one of an earlier \
         release, and ask again"
    )]
    NoAnchors,
    #[error(
        "is not among those that the feed can place, which end at {0}; ask again when the producer has read it. If the \
         watermark moves on and this lasts, it is another source's, a failover lost it, or the producer needs an upgrade"
    )]
    NotReached(Position),
    #[error("lies in the history that is compacted through {0}, which every tier was past; drop it as a replay")]
    Compacted(Position),
    #[error(
        "is older than the feed, which begins at {0} and has no schema for it; take those rows from a snapshot, or \
         begin a feed earlier"
    )]
    BeforeFeed(Position),
    #[error(
        "lies at or below {0}, where the feed's anchors begin, so it is older than the feed or was read by an earlier \
         release; take those rows from a snapshot, or let a new feed read the log again"
    )]
    BeforeAnchors(Position),
    #[error(
        "may lie on either side of the DDL at {0}, for which its producer gave no anchor; take those rows from a \
         snapshot, or let a new feed read the log again"
    )]
    NearUnanchoredDdl(Position),
    #[error(
        "is not in the feed, where another server's transaction has its number, so a failover lost it or it is another \
         source's; do not apply its rows"
    )]
    Displaced,
}

impl Error {
    /// The error for a field of a request. `problem` continues a sentence that begins with the field's name.
    pub fn invalid(field: impl Into<String>, problem: &'static str) -> Self {
        Self::InvalidField { field: field.into(), problem }
    }

    /// Names the statement of a list that is at fault.
    pub(crate) fn in_statement(mut self, n: usize) -> Self {
        if let Self::InvalidField { field, .. } | Self::LimitExceeded { field, .. } = &mut self {
            *field = field.replacen("statement", &format!("statements[{n}]"), 1);
        }
        self
    }

    /// For a request that has the SQL in a field of its own.
    pub(crate) fn of_field(mut self, name: &str) -> Self {
        if let Self::InvalidField { field, .. } | Self::LimitExceeded { field, .. } = &mut self {
            *field = name.into();
        }
        self
    }

    /// Puts the path of the enclosing message before the name of the offending field.
    pub fn within(mut self, parent: impl std::fmt::Display) -> Self {
        if let Self::InvalidField { field, .. } | Self::LimitExceeded { field, .. } = &mut self {
            *field = format!("{parent}.{field}");
        }
        self
    }
}
