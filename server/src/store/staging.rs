//! Change sets that are too large for one batch.
//!
//! The writes first go under `s/`, batch by batch. One more batch seals them, and that is the commit. Then they move
//! to their real keys. A start finishes a sealed set and discards an unsealed one.

use super::{BATCH_BYTES, Error, Store, chunks::Write};

const PREFIX: &[u8] = b"s/";
const SEALED_KEY: &[u8] = b"m/sealed";
const PUT: u8 = 1;
const REMOVE: u8 = 0;

impl Store {
    pub(super) fn stage(&mut self, writes: Vec<Write>) -> Result<(), Error> {
        self.commit_in_batches(writes.into_iter().map(|Write { key, value }| {
            let staged = value.map_or(vec![REMOVE], |value| [&[PUT], &value[..]].concat());
            Ok(vec![Write { key: [PREFIX, &key].concat(), value: Some(staged) }])
        }))
    }

    pub(super) fn seal_staged(&mut self) -> Result<(), Error> {
        self.commit_in_batches([Ok(vec![Write { key: SEALED_KEY.to_vec(), value: Some(Vec::new()) }])].into_iter())
    }

    /// Can be cut off at any point and run again: an entry leaves `s/` in the batch that gives it effect.
    pub(super) fn finish_staged(&mut self) -> Result<(), Error> {
        let is_sealed = self.db.contains_key(SEALED_KEY)?;
        let moves = self.db.scan_prefix(PREFIX).map(|entry| {
            let (staged_key, staged) = entry?;
            let mut writes = vec![Write { key: staged_key.to_vec(), value: None }];
            if is_sealed {
                let value = staged.strip_prefix(&[PUT]).map(<[u8]>::to_vec);
                writes.push(Write { key: staged_key[PREFIX.len()..].to_vec(), value });
            }
            Ok(writes)
        });
        let unseal = is_sealed.then(|| Ok(vec![Write { key: SEALED_KEY.to_vec(), value: None }]));
        self.commit_in_batches(moves.chain(unseal))
    }

    /// The writes of one step share a batch.
    fn commit_in_batches(&mut self, steps: impl Iterator<Item = Result<Vec<Write>, Error>>) -> Result<(), Error> {
        let (mut batch, mut bytes) = (sled::Batch::default(), 0);
        for step in steps {
            for write in step? {
                bytes += Write::size_of(&write.key, write.value.as_deref());
                write.add_to(&mut batch);
            }
            if bytes >= BATCH_BYTES {
                self.commit_batch(std::mem::take(&mut batch))?;
                bytes = 0;
            }
        }
        if bytes > 0 { self.commit_batch(batch) } else { Ok(()) }
    }
}
