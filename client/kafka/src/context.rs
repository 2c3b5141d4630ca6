//! What librdkafka reports on the side: its log, and the failures of its connections.

use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use crate::error::Error;

/// Sends a client's log to `tracing`, and keeps why its last connection failed.
///
/// A call that fails says only that it timed out. The cause, such as a wrong password, arrives here, and only while the
/// client is polled. Clones share what they keep.
#[derive(Clone, Debug, Default)]
pub(crate) struct Context {
    last_failure: Arc<Mutex<Option<(RDKafkaErrorCode, String)>>>,
}

impl Context {
    /// The error for a call that failed while it was `doing` something, such as "read the topic shop". It takes the
    /// last failure of a connection as its cause, so that a later error does not name one that is long over.
    pub fn explain(&self, doing: impl Display, error: &KafkaError) -> Error {
        let failure = self.last_failure.lock().unwrap_or_else(PoisonError::into_inner).take();
        let code = error.rdkafka_error_code();
        let mut message = match code {
            Some(code) => format!("cannot {doing}: {code}"),
            None => format!("cannot {doing}: {error}"),
        };
        if let Some((_, reason)) = &failure {
            message = format!("{message}; the last connection failed with: {reason}");
        }
        // A broker that goes down during a login counts as refusing it, too.
        let refusal = failure.filter(|(_, reason)| !reason.contains("Disconnected")).map(|(code, _)| code);
        match code.into_iter().chain(refusal).any(is_denial) {
            true => Error::Denied(message),
            false => Error::Unreachable(message),
        }
    }
}

fn is_denial(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        Authentication
            | SaslAuthenticationFailed
            | UnsupportedSASLMechanism
            | ClusterAuthorizationFailed
            | GroupAuthorizationFailed
            | TopicAuthorizationFailed
            | TransactionalIdAuthorizationFailed
    )
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        use RDKafkaLogLevel::*;
        match level {
            Emerg | Alert | Critical => tracing::error!(target: "librdkafka", facility, "{message}"),
            // A failed connection is logged at each attempt, and the caller reports it once. The other two say that a
            // property is for the other kind of client, though one file serves both.
            Error | Warning if !matches!(facility, "FAIL" | "CONFWARN" | "ERROR") => {
                tracing::warn!(target: "librdkafka", facility, "{message}");
            }
            _ => tracing::debug!(target: "librdkafka", facility, "{message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(target: "librdkafka", %error, "{reason}");
        match error.rdkafka_error_code() {
            // The first only sums up the failures before it, and the second is none.
            None | Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF) => {}
            Some(code) => {
                *self.last_failure.lock().unwrap_or_else(PoisonError::into_inner) = Some((code, reason.to_owned()));
            }
        }
    }
}

impl ConsumerContext for Context {}
