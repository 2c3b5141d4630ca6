//! The versions of ddlgate's disk format.
//!
//! A format is the layout of a data directory and the encoding of its records. `fixtures/` holds the frozen records
//! of each version, and a test fails if the coordinator no longer writes and reads the current one byte for byte.
//! This crate never imports the core, whose types only describe the newest format.

use std::fmt;

/// A version of the disk format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Format(pub u32);

impl Format {
    /// The format that this release writes.
    pub const CURRENT: Self = Self(1);
    const FIRST: Self = Self(1);

    /// Whether this release can open data of this format.
    pub fn ensure_readable(self) -> Result<(), UnreadableFormat> {
        match self {
            _ if self > Self::CURRENT => Err(UnreadableFormat::Newer(self)),
            _ if self < Self::FIRST => Err(UnreadableFormat::NeverWritten(self)),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UnreadableFormat {
    #[error(
        "was written by a newer release: it has format {0}, and this release reads up to format {current}; \
         upgrade ddlgate-server",
        current = Format::CURRENT
    )]
    Newer(Format),
    #[error("claims format {0}, which no release has written; restore the directory from a copy")]
    NeverWritten(Format),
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
