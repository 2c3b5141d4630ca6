//! Records of any size, as sled entries that are small enough to stay out of its unsynced blob files.
//!
//! An entry's key is `r/`, the record's key and the chunk's number. Its value is a byte that says whether another
//! chunk follows, and the chunk.

use std::collections::HashMap;

use ddlgate_core::Change;

use super::{Error, Record};

const PREFIX: &[u8] = b"r/";
/// sled logs up to a whole leaf of about 17 entries as one message.
const CHUNK_BYTES: usize = 16 << 10;
/// About what sled adds to each entry in its log.
const ENTRY_OVERHEAD_BYTES: usize = 32;

/// A sled entry to put, or to remove if it has no value.
pub struct Write {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
}

impl Write {
    pub fn size_of(key: &[u8], value: Option<&[u8]>) -> usize {
        key.len() + value.map_or(0, <[u8]>::len) + ENTRY_OVERHEAD_BYTES
    }

    pub fn add_to(self, batch: &mut sled::Batch) {
        match self.value {
            Some(value) => batch.insert(self.key, value),
            None => batch.remove(self.key),
        }
    }
}

#[derive(Default)]
pub struct Chunker {
    /// The records that have more than one chunk, so that replacing one needs no read.
    chunk_counts: HashMap<Vec<u8>, u32>,
}

impl Chunker {
    pub fn split(&mut self, changes: Vec<Change>) -> Vec<Write> {
        let mut writes = Vec::with_capacity(changes.len());
        for Change { key, value } in changes {
            let entry_key = |number: u32| [PREFIX, &key, &number.to_be_bytes()].concat();
            let mut count = 0;
            let mut rest = value.as_deref();
            while let Some(bytes) = rest {
                let (chunk, after) = bytes.split_at(bytes.len().min(CHUNK_BYTES));
                rest = (!after.is_empty()).then_some(after);
                writes
                    .push(Write { key: entry_key(count), value: Some([&[u8::from(rest.is_some())], chunk].concat()) });
                count += 1;
            }
            let old_count = self.chunk_counts.remove(&key).unwrap_or(1);
            writes.extend((count..old_count).map(|number| Write { key: entry_key(number), value: None }));
            if count > 1 {
                self.chunk_counts.insert(key, count);
            }
        }
        writes
    }

    pub fn read_all(&mut self, db: &sled::Db) -> Result<Vec<Record>, Error> {
        let torn = || Error::Damaged("a part of a record is missing".into());
        let mut records: Vec<Record> = Vec::new();
        let mut expected_number = 0;
        for entry in db.scan_prefix(PREFIX) {
            let (entry_key, entry_value) = entry?;
            let (key, number) = entry_key[PREFIX.len()..].split_last_chunk().ok_or_else(torn)?;
            let (&more, chunk) = entry_value.split_first().ok_or_else(torn)?;
            match (u32::from_be_bytes(*number), records.last_mut()) {
                (number, _) if number != expected_number => return Err(torn()),
                (0, _) => records.push((key.to_vec(), chunk.to_vec())),
                (number, Some((begun, value))) if begun == key => {
                    value.extend_from_slice(chunk);
                    self.chunk_counts.insert(key.to_vec(), number + 1);
                }
                _ => return Err(torn()),
            }
            expected_number = if more == 0 { 0 } else { expected_number + 1 };
        }
        if expected_number == 0 { Ok(records) } else { Err(torn()) }
    }
}
