use std::fmt;

use tonic::Code;

/// The `domain` of every `google.rpc.ErrorInfo` that the coordinator sends.
pub const ERROR_DOMAIN: &str = "ddlgate";

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident = $text:literal, $code:ident;)*) => {
        /// Why a call was refused: the `reason` of its `google.rpc.ErrorInfo`. Branch on this, never on the message.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[$doc])* $variant,)*
        }

        impl Reason {
            /// The reason as it is spelled on the wire.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            /// `None` for a reason that is newer than this crate.
            pub fn from_wire(text: &str) -> Option<Self> {
                match text {
                    $($text => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The gRPC code that goes with the reason.
            pub fn code(self) -> Code {
                match self {
                    $(Self::$variant => Code::$code,)*
                }
            }
        }
    };
}

reasons! {
    /// A field is missing or malformed.
    InvalidField = "INVALID_FIELD", InvalidArgument;
    /// The statement is about rows, accounts or the session.
    NotDdl = "NOT_DDL", InvalidArgument;
    /// A field is past one of the fixed limits.
    LimitExceeded = "LIMIT_EXCEEDED", InvalidArgument;
    /// There is no such feed.
    FeedNotFound = "FEED_NOT_FOUND", NotFound;
    /// The feed has no such tier.
    TierNotFound = "TIER_NOT_FOUND", NotFound;
    /// There is no such group, or it lacks the feed or the shard.
    GroupNotFound = "GROUP_NOT_FOUND", NotFound;
    /// The feed has no such producer, or the tier no such consumer.
    AgentNotFound = "AGENT_NOT_FOUND", NotFound;
    /// No table has this name at this position.
    TableNotFound = "TABLE_NOT_FOUND", NotFound;
    /// Something else is registered at this position.
    ConflictingDdl = "CONFLICTING_DDL", AlreadyExists;
    /// The feed or tier exists with other settings.
    ConflictingSettings = "CONFLICTING_SETTINGS", AlreadyExists;
    /// Another process has joined as this agent.
    Fenced = "FENCED", FailedPrecondition;
    /// The producer had promised that nothing more would come at this position.
    BelowWatermark = "BELOW_WATERMARK", FailedPrecondition;
    /// The key is held back, or belongs to another consumer.
    NotReleased = "NOT_RELEASED", FailedPrecondition;
    /// The position or the transaction is above the stable watermark.
    NotStable = "NOT_STABLE", FailedPrecondition;
    /// The table's columns at this position cannot be derived.
    SchemaUnknown = "SCHEMA_UNKNOWN", FailedPrecondition;
    /// The feed cannot place this transaction, and never will.
    PositionUnknown = "POSITION_UNKNOWN", FailedPrecondition;
    /// The lock that was to be resumed is no longer held.
    LockLost = "LOCK_LOST", FailedPrecondition;
    /// The cluster cannot take this change of its nodes as it is now, or the coordinator is in no cluster.
    ClusterUnchanged = "CLUSTER_UNCHANGED", FailedPrecondition;
    /// The call lacks TLS, a client certificate or a token, or its token is unknown.
    NoCredentials = "NO_CREDENTIALS", Unauthenticated;
    /// The token's roles, feeds or tiers do not cover the call.
    WrongRole = "WRONG_ROLE", PermissionDenied;
    /// The history at this position is gone. Every tier was past it.
    Compacted = "COMPACTED", OutOfRange;
    /// The feed has taken all that it may of the coordinator's quota, and gets no new work.
    QuotaReached = "QUOTA_REACHED", ResourceExhausted;
    /// The coordinator is shedding load. Try again later.
    Overloaded = "OVERLOADED", ResourceExhausted;
    /// The coordinator is shutting down. Try again later.
    Stopping = "STOPPING", Unavailable;
    /// The cluster has no leader with a majority, or has just changed it. The call may have taken effect. Try again.
    NoLeader = "NO_LEADER", Unavailable;
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
