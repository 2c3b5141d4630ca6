//! Positions, epochs and times.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// A point in the order of a feed. Zero is before everything.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

impl Position {
    /// The position before everything.
    pub const ZERO: Self = Self(0);

    pub(crate) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

/// Its length, and its bytes from the highest that is not zero. Unlike a varint, that sorts as the position does. So new
/// DDLs, and those that are compacted together, are neighbours on the disk.
impl Serialize for Position {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0.to_be_bytes()[self.0.leading_zeros() as usize / 8..])
    }
}

impl<'de> Deserialize<'de> for Position {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        if bytes.len() > size_of::<u64>() || bytes.first() == Some(&0) {
            return Err(D::Error::custom("not the encoding of a position"));
        }
        Ok(Self(bytes.iter().fold(0, |higher, &byte| higher << 8 | u64::from(byte))))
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
    /// Where it stands in the feed.
    pub position: Position,
    /// Its rank among the DDLs of that position, from zero.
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
    /// Whole seconds.
    pub seconds: i64,
    /// The nanoseconds past those.
    pub nanos: i32,
}

impl Timestamp {
    pub(crate) fn micros(self) -> u64 {
        let micros = self.seconds.saturating_mul(1_000_000).saturating_add(i64::from(self.nanos / 1_000));
        u64::try_from(micros).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoded_positions_sort_as_they_do_and_have_one_spelling() {
        let around_powers = (2..64).flat_map(|bits| [(1 << bits) - 1, 1 << bits]);
        let positions: Vec<_> = [0, 1].into_iter().chain(around_powers).chain([u64::MAX]).map(Position).collect();
        let encoded: Vec<_> = positions.iter().map(|position| postcard::to_stdvec(position).unwrap()).collect();
        assert!(encoded.is_sorted_by(|one, next| one < next));
        assert!(encoded.iter().map(|bytes| postcard::from_bytes::<Position>(bytes).unwrap()).eq(positions));
        for wrong in [&[1, 0][..], &[2, 0, 1], &[2, 1], &[9, 1, 1, 1, 1, 1, 1, 1, 1, 1]] {
            assert!(postcard::from_bytes::<Position>(wrong).is_err(), "{wrong:?}");
        }
    }
}
