//! What every request that may change a feed has in common.

use crate::Name;

/// The most keys, and the most bytes of SQL, of a command that is brief.
pub(crate) const BRIEF_KEYS: usize = 512;
pub(crate) const BRIEF_SQL_BYTES: usize = 16 << 10;

/// A request that may change a feed. [`crate::Feed::execute`] runs it, all or nothing.
pub trait Command: sealed::Run<Self::Reply> {
    /// What the caller gets if it succeeds.
    type Reply;

    /// The agent that a success of this command shows to be alive. A join names none, since an agent that keeps failing
    /// keeps joining too.
    fn agent(&self) -> Option<Agent> {
        None
    }
}

/// A producer or a consumer, as a call names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Agent {
    /// The consumer's tier, or empty for a producer.
    pub tier: Name,
    /// Its name, or empty if it is the only one.
    pub name: Name,
}

pub(crate) mod sealed {
    use crate::{AuditEntry, Error, Fullness, state::State};

    /// The rule of a command. It is sealed, because a rule writes to the state directly.
    pub trait Run<Reply> {
        /// Applies the rule. It may fail half-way, since the journal undoes whatever it wrote.
        fn run(&self, state: &mut State) -> Result<Reply, Error>;

        fn is_dry_run(&self) -> bool {
            false
        }

        /// Whether it is sure to take no more than a few milliseconds.
        fn is_brief(&self, _state: &State) -> bool {
            false
        }

        /// The reply to a repeat of a command that has run and made this audit entry. `None` means that it may simply
        /// run again.
        fn reply_to_repeat(&self, _state: &State, _entry: &AuditEntry) -> Option<Reply> {
            None
        }

        /// The fullness from which the command is refused if it adds work. `None` means that the quota never stops it.
        fn stops_at(&self) -> Option<Fullness> {
            None
        }
    }
}
