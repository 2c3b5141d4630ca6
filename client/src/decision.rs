//! The coordinator's answers to `CheckKeys`.

use ddlgate_proto::v1::{self as proto, BlockerReason, Verdict};

use crate::{Error, Key, Result, Rows, Statement};

/// The coordinator's answer about one key.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// The key that was asked about.
    pub key: Key,
    /// A verdict that is newer than this library arrives as [`Verdict::Wait`].
    pub verdict: Verdict,
    /// What the key, or the rest of its rows, waits for.
    pub blockers: Vec<Blocker>,
    /// For rows that are safe or partly safe: the part to apply now, and then to mark.
    pub apply: Option<Rows>,
    /// For rows: no DDL holds back this table at or below it.
    pub clear_through: u64,
    /// With `apply`: the position of the last DDL before these rows that changed the table, or 0.
    pub schema_version: u64,
    /// For a registered DDL, start or abort.
    pub statement: Option<Statement>,
    /// With `statement`: its kind and what it changes.
    pub summary: Option<proto::DdlSummary>,
    /// For a committed two-phase ALTER: finish the one that this tier started. Otherwise run it whole.
    pub finishes_started_alter: bool,
}

/// One reason for a wait.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Blocker {
    /// What kind of thing is awaited.
    pub reason: BlockerReason,
    /// The producer or consumer that is awaited.
    pub agent: Option<String>,
    /// The key that is awaited.
    pub key: Option<Key>,
    /// One sentence for a person.
    pub message: String,
}

impl Decision {
    pub(crate) fn all_from_wire(keys: &[Key], reply: proto::CheckKeysResponse) -> Result<Vec<Self>> {
        if reply.decisions.len() != keys.len() {
            return Err(Error::Unexpected(format!("{} decisions on {} keys", reply.decisions.len(), keys.len())));
        }
        Ok(keys.iter().cloned().zip(reply.decisions).map(|(key, decision)| Self::from_wire(key, decision)).collect())
    }

    fn from_wire(key: Key, decision: proto::Decision) -> Self {
        let blocker = |blocker: proto::Blocker| Blocker {
            reason: blocker.reason(),
            agent: Some(blocker.agent).filter(|agent| !agent.is_empty()),
            key: blocker.key.and_then(Key::from_wire),
            message: blocker.message,
        };
        Self {
            key,
            verdict: if decision.verdict() == Verdict::Unspecified { Verdict::Wait } else { decision.verdict() },
            blockers: decision.blockers.into_iter().map(blocker).collect(),
            apply: decision.apply.and_then(Rows::from_wire),
            clear_through: decision.clear_through,
            schema_version: decision.schema_version,
            statement: decision.statement.map(Statement::from),
            summary: decision.summary,
            finishes_started_alter: decision.finishes_started_alter,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_from_a_newer_coordinator_is_a_wait() {
        let decision = Decision::from_wire(Key::ddl(5), proto::Decision { verdict: 99, ..Default::default() });
        assert_eq!(decision.verdict, Verdict::Wait);
    }

    #[test]
    fn a_key_from_a_newer_coordinator_cannot_be_held() {
        assert_eq!(Key::from_wire(proto::Key { kind: None }), None);
    }
}
