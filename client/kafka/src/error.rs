//! What can go wrong with Kafka.

/// The result of a call of this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. No message holds a property's value, since that may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The address, a property or a topic's setting is wrong. Trying again does not help.
    #[error("{0}")]
    Config(String),
    /// The brokers did not answer, or cannot do the work now. It is worth trying again.
    #[error("{0}")]
    Unreachable(String),
    /// The brokers refused the login, or do not allow it what was asked.
    #[error("{0}")]
    Denied(String),
    /// Another writer has taken this one's name.
    #[error("{0}")]
    Fenced(String),
}
