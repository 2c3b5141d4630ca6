//! A page is what one entry of sled holds: neighbouring records, in the order of their keys.
//!
//! sled takes microseconds for each entry that it writes or reads, however small, and most records have a few dozen
//! bytes. Of a key, a page has only what differs from the key before.

use super::Error;

/// A page grows to twice this before it is cut. Each change writes its page anew, so larger ones would wear the disk.
const FILL_BYTES: usize = 512;

/// How many bytes of the key before begin this one, the rest of the key, and the value.
type Encoded<'a> = (usize, &'a [u8], &'a [u8]);

/// The encoded records of one sled entry.
#[derive(Default)]
pub struct Page {
    pub bytes: Vec<u8>,
    pub last_key: Vec<u8>,
}

/// Stands at one record of a page.
pub struct Cursor<'a> {
    rest: &'a [u8],
    key: Vec<u8>,
    value: Option<&'a [u8]>,
}

impl<'a> Cursor<'a> {
    pub fn new(page: &'a [u8]) -> Result<Self, Error> {
        let mut cursor = Self { rest: page, key: Vec::new(), value: None };
        cursor.advance().map(|()| cursor)
    }

    /// `None` past the last.
    pub fn record(&self) -> Option<(&[u8], &'a [u8])> {
        self.value.map(|value| (&self.key[..], value))
    }

    pub fn advance(&mut self) -> Result<(), Error> {
        self.value = None;
        if !self.rest.is_empty() {
            let next = postcard::take_from_bytes::<Encoded>(self.rest).ok();
            let ((shared, ending, value), rest) = (next.filter(|((shared, ..), _)| *shared <= self.key.len()))
                .ok_or_else(|| Error::Damaged("a page of records cannot be decoded".into()))?;
            self.key.truncate(shared);
            self.key.extend_from_slice(ending);
            (self.value, self.rest) = (Some(value), rest);
        }
        Ok(())
    }
}

impl Page {
    fn push(&mut self, key: &[u8], value: &[u8]) {
        let shared = self.last_key.iter().zip(key).take_while(|(one, other)| one == other).count();
        let record: Encoded = (shared, &key[shared..], value);
        self.bytes = postcard::to_extend(&record, std::mem::take(&mut self.bytes)).expect("bytes can be encoded");
        self.last_key.truncate(shared);
        self.last_key.extend_from_slice(&key[shared..]);
    }

    /// The pages that take the place of `old`. The changes are sorted, and each key has one.
    pub fn merge<'a>(
        old: &[u8],
        changes: impl Iterator<Item = (&'a [u8], Option<Vec<u8>>)>,
    ) -> Result<Vec<Self>, Error> {
        let (mut merged, mut old) = (Self::default(), Cursor::new(old)?);
        for (key, value) in changes {
            while let Some((old_key, old_value)) = old.record().filter(|(old_key, _)| *old_key <= key) {
                if old_key != key {
                    merged.push(old_key, old_value);
                }
                old.advance()?;
            }
            value.iter().for_each(|value| merged.push(key, value));
        }
        while let Some((key, value)) = old.record() {
            merged.push(key, value);
            old.advance()?;
        }
        merged.cut()
    }

    /// A large record gets a page of its own, so that it is not written again with its neighbours.
    fn cut(self) -> Result<Vec<Self>, Error> {
        if (1..=2 * FILL_BYTES).contains(&self.bytes.len()) {
            return Ok(vec![self]);
        }
        let (mut pages, mut cursor) = (Vec::<Self>::new(), Cursor::new(&self.bytes)?);
        while let Some((key, value)) = cursor.record() {
            if pages.last().is_none_or(|page| page.bytes.len().max(value.len()) >= FILL_BYTES) {
                pages.push(Self::default());
            }
            pages.last_mut().expect("one was begun").push(key, value);
            cursor.advance()?;
        }
        Ok(pages)
    }
}
