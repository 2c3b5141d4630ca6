//! Why a table's schema cannot be derived from a statement.

use std::fmt;

use smol_str::SmolStr;

/// It prints as a phrase about the table. No variant quotes a literal, since that could be a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Why {
    /// The statement is not understood, or its result depends on something that is not known.
    Unclear(SmolStr),
    /// The statement names a part, such as a column, that the table lacks.
    Lacks(&'static str, SmolStr),
    /// The statement adds a part under a name that is taken.
    HasAlready(&'static str, SmolStr),
    /// No server has such a table.
    Impossible(&'static str),
}

impl From<&str> for Why {
    fn from(phrase: &str) -> Self {
        Self::Unclear(phrase.into())
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unclear(phrase) => f.write_str(phrase),
            Self::Lacks(what, name) => write!(f, "a statement names its {what} {name:?}, which the catalog lacks"),
            Self::HasAlready(what, name) => write!(f, "a statement gives it a second {what} {name:?}"),
            Self::Impossible(phrase) => f.write_str(phrase),
        }
    }
}
