//! Change sets, packed as they are stored and sent. A command's changes cost one buffer, however many they are.

/// A record to store or to delete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Change<'a> {
    /// The record's key.
    pub key: &'a [u8],
    /// The record's new value, or `None` to delete it.
    pub value: Option<&'a [u8]>,
}

/// Changes in their order. Each is the key's length, the value's length, the key and the value. A length has four
/// little-endian bytes. So two change sets, one after the other, are a change set too.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChangeSet(Vec<u8>);

/// The length of a value that is not there.
const DELETED: u32 = u32::MAX;

impl ChangeSet {
    /// So that most sets of so many changes need not grow.
    pub(crate) fn with_room_for(changes: usize) -> Self {
        Self(Vec::with_capacity(64 * changes))
    }

    /// `None` unless the bytes are whole changes.
    pub fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            take_change(&mut rest)?;
        }
        Some(Self(bytes))
    }

    /// The bytes that [`Self::from_bytes`] reads.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether it holds no change.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a record to store, or one to delete if it has no value.
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.push_under(&[], Change { key, value });
    }

    /// Adds a change with `prefix` before its key.
    pub fn push_under(&mut self, prefix: &[u8], Change { key, value }: Change) {
        let length = |bytes: usize| u32::try_from(bytes).expect("no record nears 4 GiB");
        let lengths = [length(prefix.len() + key.len()), value.map_or(DELETED, |value| length(value.len()))];
        self.0.extend_from_slice(lengths.map(u32::to_le_bytes).as_flattened());
        for bytes in [prefix, key, value.unwrap_or_default()].into_iter().filter(|bytes| !bytes.is_empty()) {
            self.0.extend_from_slice(bytes);
        }
    }

    /// The same changes, with `prefix` before each key.
    pub fn under(&self, prefix: &[u8]) -> Self {
        let mut set = Self(Vec::with_capacity(self.0.len() + prefix.len() * self.iter().count()));
        self.iter().for_each(|change| set.push_under(prefix, change));
        set
    }

    /// Adds all changes of a later set.
    pub fn append(&mut self, later: Self) {
        if self.is_empty() { *self = later } else { self.0.extend_from_slice(&later.0) }
    }

    /// The changes in their order.
    pub fn iter(&self) -> impl Iterator<Item = Change<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || take_change(&mut rest))
    }
}

impl<'a> FromIterator<Change<'a>> for ChangeSet {
    fn from_iter<Changes: IntoIterator<Item = Change<'a>>>(changes: Changes) -> Self {
        let mut set = Self::default();
        changes.into_iter().for_each(|change| set.push_under(&[], change));
        set
    }
}

fn take_change<'a>(bytes: &mut &'a [u8]) -> Option<Change<'a>> {
    let (key_bytes, rest) = bytes.split_first_chunk()?;
    let (value_bytes, rest) = rest.split_first_chunk()?;
    let (key, rest) = rest.split_at_checked(u32::from_le_bytes(*key_bytes) as usize)?;
    let (value, rest) = match u32::from_le_bytes(*value_bytes) {
        DELETED => (None, rest),
        length => rest.split_at_checked(length as usize).map(|(value, rest)| (Some(value), rest))?,
    };
    *bytes = rest;
    Some(Change { key, value })
}
