//! Keeping statements small in memory.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::encoding::{decode, encode};
use crate::Statement;

/// A longer one would save little, and be copied for each reader.
const LONGEST_PACKED_BYTES: usize = 2 << 10;

/// A feed holds a statement for each DDL, and seldom reads one. Encoded, a short one takes a quarter of the memory. It is
/// stored as the statement is.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PackedStatement {
    Encoded(Box<[u8]>),
    Whole(Arc<Statement>),
}

impl PackedStatement {
    pub fn of(statement: &Arc<Statement>) -> Self {
        match statement.bytes() <= LONGEST_PACKED_BYTES {
            true => Self::Encoded(encode(statement).into()),
            false => Self::Whole(statement.clone()),
        }
    }

    pub fn unpack(&self) -> Arc<Statement> {
        match self {
            Self::Encoded(bytes) => Arc::new(decode(bytes).expect("it was encoded from a statement")),
            Self::Whole(statement) => statement.clone(),
        }
    }
}

impl Serialize for PackedStatement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.unpack().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PackedStatement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::of(&Arc::new(Statement::deserialize(deserializer)?)))
    }
}
