//! How the feeds share one store: each record's key begins with the name of its feed. The groups have the empty name.

use std::collections::BTreeMap;

use ddlgate_core::{Change, DamagedRecord, Feed, FeedCopy, FeedRecords, Name};

use crate::store::{Database, Error};

/// The length of the groups' empty name. It takes two bytes, since one zero begins the store's own keys.
const GROUPS_PREFIX: [u8; 2] = [0x80, 0];

/// A stored key is the feed's name, with its length, and then the core's key.
pub fn key_prefix(feed: &str) -> Vec<u8> {
    if feed.is_empty() { GROUPS_PREFIX.into() } else { postcard::to_stdvec(feed).expect("a string can be encoded") }
}

/// All feeds, built from stored records and changes without running any rule. A start and a restore turn them into
/// feeds at once. A follower keeps them up to date until it becomes the leader.
#[derive(Default)]
pub struct FeedCopies(BTreeMap<Name, FeedCopy>);

impl FeedCopies {
    pub fn load(database: &Database) -> Result<Self, Error> {
        let (mut feeds, mut nameless) = (BTreeMap::<Name, FeedRecords>::new(), None);
        database.scan_feeds(|key, value| match split(key) {
            Ok((name, key)) => feeds.entry(name.into()).or_default().add(key, value),
            Err(error) => nameless = Some(error),
        })?;
        nameless.map_or(Ok(()), Err)?;
        convert(feeds, FeedRecords::into_copy).map(Self)
    }

    pub fn apply(&mut self, change: Change) -> Result<(), Error> {
        let (name, key) = split(change.key)?;
        self.0.entry(name.into()).or_default().apply(Change { key, ..change }).map_err(|damage| damaged(name, damage))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_feeds(self) -> Result<Vec<(Name, Feed)>, Error> {
        convert(self.0, FeedCopy::into_feed)
    }
}

/// The feed's name, and the core's key.
fn split(key: &[u8]) -> Result<(&str, &[u8]), Error> {
    postcard::take_from_bytes::<&str>(key).map_err(|_| Error::Damaged("a record names no feed".into()))
}

fn convert<From, To, Feeds: FromIterator<(Name, To)>>(
    feeds: BTreeMap<Name, From>,
    convert: impl Fn(From) -> Result<To, DamagedRecord>,
) -> Result<Feeds, Error> {
    let named = |(name, feed): (Name, From)| match convert(feed) {
        Ok(converted) => Ok((name, converted)),
        Err(damage) => Err(damaged(&name, damage)),
    };
    feeds.into_iter().map(named).collect()
}

fn damaged(feed: &str, damage: DamagedRecord) -> Error {
    Error::Damaged(format!("in feed {feed:?}, {damage}"))
}
