//! How the feeds share one store.

use std::{collections::BTreeMap, sync::mpsc, thread};

use ddlgate_core::{Change, ChangeSet, Feed, FeedCopy, Name};

use crate::store::{Database, Error};

const PIECE_BYTES: usize = 256 << 10;
const PIECES_AHEAD: usize = 64;

/// A stored key is the feed's name, with its length, and then the core's key.
pub fn key_prefix(feed: &str) -> Vec<u8> {
    postcard::to_stdvec(feed).expect("a string can be encoded")
}

pub(super) fn in_feed(feed: &str, changes: &ChangeSet) -> ChangeSet {
    let (prefix, mut stored) = (key_prefix(feed), ChangeSet::default());
    changes.iter().for_each(|change| stored.push_under(&prefix, change));
    stored
}

/// All feeds, as stored records and changes make them.
#[derive(Default)]
pub struct FeedCopies(BTreeMap<Name, FeedCopy>);

impl FeedCopies {
    /// One thread reads the records while another indexes them.
    pub fn load(database: &Database) -> Result<Self, Error> {
        let (to_index, pieces) = mpsc::sync_channel::<ChangeSet>(PIECES_AHEAD);
        let indexing = thread::Builder::new().name("load".into()).spawn(move || {
            let mut copies = Self::default();
            pieces
                .iter()
                .try_for_each(|piece| piece.iter().try_for_each(|record| copies.apply(record)))
                .map(|()| copies)
        })?;
        let mut piece = ChangeSet::default();
        // A piece cannot be sent once the other thread has met damage, which it reports.
        database.scan_feeds(|key, value| {
            piece.push(key, Some(value));
            if piece.as_bytes().len() >= PIECE_BYTES {
                let _ = to_index.send(std::mem::take(&mut piece));
            }
        })?;
        let _ = to_index.send(piece);
        drop(to_index);
        indexing.join().expect("a panic ends the process")
    }

    pub fn apply(&mut self, change: Change) -> Result<(), Error> {
        let named = postcard::take_from_bytes::<&str>(change.key).ok().filter(|(name, _)| !name.is_empty());
        let (name, key) = named.ok_or_else(|| Error::Damaged("a record names no feed".into()))?;
        let copy = match self.0.get_mut(name) {
            Some(copy) => copy,
            None => self.0.entry(name.into()).or_default(),
        };
        copy.apply(Change { key, ..change }).map_err(|damage| damaged(name, damage))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_feeds(self) -> Result<Vec<(Name, Feed)>, Error> {
        let finish = |(name, copy): (Name, FeedCopy)| match copy.into_feed() {
            Ok(feed) => Ok((name, feed)),
            Err(damage) => Err(damaged(&name, damage)),
        };
        self.0.into_iter().map(finish).collect()
    }
}

fn damaged(feed: &str, damage: ddlgate_core::DamagedRecord) -> Error {
    Error::Damaged(format!("in feed {feed:?}, {damage}"))
}
