//! Why a statement is refused.

/// No variant carries a part of the statement, because that could be a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Takes precedence over every other error.
    #[error("the statement is not DDL")]
    NotDdl,
    #[error("the text holds only blanks and comments")]
    Empty,
    #[error("the text holds more than one statement")]
    SeveralStatements,
    #[error("the statement changes an unqualified name, and the session has no database")]
    NoDatabase,
    #[error("parentheses are nested too deeply")]
    TooDeep,
    #[error("a name is too long")]
    NameTooLong,
}
