use std::fmt;

use serde::{Deserialize, Serialize};

/// A place in a feed. Zero is before everything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Position(pub u64);

impl Position {
    pub const ZERO: Self = Self(0);

    pub(crate) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Names a DDL, and orders it among the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DdlId {
    pub position: Position,
    pub ordinal: u32,
}

impl DdlId {
    pub(crate) fn first_at(position: Position) -> Self {
        Self { position, ordinal: 0 }
    }

    pub(crate) fn last_at(position: Position) -> Self {
        Self { position, ordinal: u32::MAX }
    }
}

/// Tells one run of an agent from the others. Zero until the agent first joins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u64);

/// An instant, counted from the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanos: i32,
}

impl Timestamp {
    pub(crate) fn micros(self) -> u64 {
        let micros = self.seconds.saturating_mul(1_000_000).saturating_add(i64::from(self.nanos / 1_000));
        u64::try_from(micros).unwrap_or(0)
    }
}
