//! What every request that may change a feed has in common.

use crate::Name;

/// The most keys, and the most bytes of SQL, of a command that is brief.
pub(crate) const BRIEF_KEYS: usize = 512;
pub(crate) const BRIEF_SQL_BYTES: usize = 16 << 10;

/// A request that may change a feed.
pub trait Command: sealed::Run<Self::Reply> {
    type Reply;

    /// The agent that this shows to be at work, if it succeeds. A join does not: one that fails again and again joins too.
    fn agent(&self) -> Option<Agent> {
        None
    }
}

/// A producer or a consumer, as a call names it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Agent {
    /// Empty for a producer.
    pub tier: Name,
    /// Empty: the only one.
    pub name: Name,
}

pub(crate) mod sealed {
    use crate::{AuditEntry, Error, Fullness, state::State};

    pub trait Run<Reply> {
        /// May fail half-way: the journal undoes whatever it wrote.
        fn run(&self, state: &mut State) -> Result<Reply, Error>;

        fn is_dry_run(&self) -> bool {
            false
        }

        /// Whether it is sure to take no more than a few milliseconds.
        fn is_brief(&self, _state: &State) -> bool {
            false
        }

        /// For a command that has run already, and made this entry. `None`: running it again does no harm.
        fn reply_to_repeat(&self, _state: &State, _entry: &AuditEntry) -> Option<Reply> {
            None
        }

        /// From when on it may bring no new work. `None`: the quota never stops it.
        fn stops_at(&self) -> Option<Fullness> {
            None
        }
    }
}
