//! The versions of ddlgate's disk format.
//!
//! A format is the layout of a data directory and of a backup, and the encoding of their records. `fixtures/` holds
//! frozen ones of each version, which tests open. This crate never imports the core, whose types only describe the
//! newest format.

#![warn(missing_docs)]

pub mod backup;
mod format_2;
mod upgrade;

use std::{collections::BTreeMap, fmt};

pub use upgrade::{Stage, Step, Upgrades};

/// The keys and values of every feed.
pub type Records = BTreeMap<Vec<u8>, Vec<u8>>;

/// A version of the disk format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Format(pub u32);

impl Format {
    /// The format that this release writes.
    pub const CURRENT: Self = Upgrades::RELEASED.newest();

    /// Whether this release can open data of this format.
    pub fn ensure_readable(self) -> Result<(), UnreadableFormat> {
        Upgrades::RELEASED.ensure_readable(self)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Why data of some format cannot be opened. Each message continues "the data directory X" or "the file X".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UnreadableFormat {
    #[error(
        "was written by a newer release: it has format {0}, and this release reads up to format {current}; \
         upgrade ddlgate-server",
        current = Format::CURRENT
    )]
    /// A later release wrote it.
    Newer(Format),
    /// No release has this format.
    #[error("claims format {0}, which no release has written; restore a sound backup")]
    NeverWritten(Format),
    /// The step from this format failed, for this cause.
    #[error("cannot be upgraded from format {0}: {1}; restore a sound backup")]
    NotUpgradable(Format, String),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_released_formats_are_readable() {
        let next = Format(Format::CURRENT.0 + 1);
        assert_eq!(Format::CURRENT.ensure_readable(), Ok(()));
        assert_eq!(next.ensure_readable(), Err(UnreadableFormat::Newer(next)));
        assert_eq!(Format(0).ensure_readable(), Err(UnreadableFormat::NeverWritten(Format(0))));
    }
}
