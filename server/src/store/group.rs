//! What one sync makes durable: whole change sets, and perhaps a part of one that is too large to go at once.

use ddlgate_core::ChangeSet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

const FIRST: u8 = 1;
const LAST: u8 = 2;

/// The bytes of one frame of the journal, or of one Raft entry: flags, the length of the whole change sets as four
/// little-endian bytes, those change sets, and then the part.
#[derive(Clone, PartialEq, Eq)]
pub struct Group(Vec<u8>);

/// A stretch of a change set's bytes. The set counts only once its last part is stored.
#[derive(Debug, Clone, Copy)]
pub struct Part<'a> {
    pub bytes: &'a [u8],
    pub is_first: bool,
    pub is_last: bool,
}

impl Group {
    const HEADER_BYTES: usize = 5;

    pub fn new(whole: &ChangeSet, part: Option<Part>) -> Self {
        let length = u32::try_from(whole.as_bytes().len()).expect("a large change set goes in parts");
        let flags = part.map_or(0, |part| (u8::from(part.is_first) * FIRST) | (u8::from(part.is_last) * LAST));
        let part = part.map_or(&[][..], |part| part.bytes);
        Self([&[flags][..], &length.to_le_bytes(), whole.as_bytes(), part].concat())
    }

    /// The groups that hold one change set of any size.
    pub fn split(changes: &ChangeSet, part_bytes: usize) -> impl Iterator<Item = Self> {
        let parts = changes.as_bytes().chunks(part_bytes);
        let count = parts.len();
        parts.enumerate().map(move |(n, bytes)| {
            Self::new(&ChangeSet::default(), Some(Part { bytes, is_first: n == 0, is_last: n + 1 == count }))
        })
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        Some(Self(bytes)).filter(|group| group.whole_and_part().is_some())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == Self::HEADER_BYTES
    }

    /// Whether a change set is unfinished after this group, given whether one was before it.
    pub fn leaves_unfinished(&self, was_unfinished: bool) -> bool {
        self.0[0] & LAST == 0 && (was_unfinished || self.0[0] & FIRST != 0)
    }

    /// Whether its part belongs to a change set that an earlier group began.
    pub fn continues(&self) -> bool {
        self.0[0] & FIRST == 0 && (self.0[0] != 0 || self.whole_and_part().is_some_and(|(_, part)| !part.is_empty()))
    }

    fn whole_and_part(&self) -> Option<(&[u8], &[u8])> {
        let ([_, length @ ..], rest) = self.0.split_first_chunk::<{ Self::HEADER_BYTES }>()?;
        rest.split_at_checked(u32::from_le_bytes(*length) as usize)
    }
}

/// It holds statements, and so must not reach a log.
impl std::fmt::Debug for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a group of {} bytes", self.0.len())
    }
}

impl Serialize for Group {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Group {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_bytes(<&[u8]>::deserialize(deserializer)?.into()).ok_or_else(|| D::Error::custom(Malformed))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a change set cannot be decoded")]
pub struct Malformed;

/// Turns groups back into changes.
#[derive(Default)]
pub struct Assembler {
    unfinished: Option<Vec<u8>>,
}

impl Assembler {
    pub fn is_staging(&self) -> bool {
        self.unfinished.is_some()
    }

    /// The changes that count from this group on.
    pub fn add(&mut self, group: &Group) -> Result<ChangeSet, Malformed> {
        let (flags, (whole, part)) = (group.0[0], group.whole_and_part().ok_or(Malformed)?);
        let mut bytes = whole.to_vec();
        if flags & FIRST != 0 {
            // Whatever was unfinished was cut off by a crash, and was never acknowledged.
            self.unfinished = Some(Vec::new());
        }
        if flags != 0 || !part.is_empty() {
            self.unfinished.as_mut().ok_or(Malformed)?.extend_from_slice(part);
        }
        if flags & LAST != 0 {
            bytes.extend(self.unfinished.take().ok_or(Malformed)?);
        }
        ChangeSet::from_bytes(bytes).ok_or(Malformed)
    }
}
