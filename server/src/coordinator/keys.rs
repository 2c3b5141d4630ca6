//! How the feeds share one store.

use std::collections::BTreeMap;

use ddlgate_core::{Change, Feed, Name};

use crate::store::{self, Record};

/// A stored key is the feed's name, with its length, and then the core's key.
pub fn key_prefix(feed: &str) -> Vec<u8> {
    postcard::to_stdvec(feed).expect("a string can be encoded")
}

pub(super) fn in_feed(feed: &str, mut changes: Vec<Change>) -> Vec<Change> {
    let prefix = key_prefix(feed);
    for change in &mut changes {
        change.key.splice(..0, prefix.iter().copied());
    }
    changes
}

pub fn load_feeds(records: impl IntoIterator<Item = Record>) -> Result<Vec<(Name, Feed)>, store::Error> {
    let mut by_feed: BTreeMap<Name, Vec<_>> = BTreeMap::new();
    for (key, value) in records {
        let (feed, key) =
            postcard::take_from_bytes(&key).map_err(|_| store::Error::Damaged("a record names no feed".into()))?;
        by_feed.entry(feed).or_default().push((key.to_vec(), value));
    }
    let load = |(name, records): (Name, _)| match Feed::load(records) {
        Ok(feed) => Ok((name, feed)),
        Err(damage) => Err(store::Error::Damaged(format!("in feed {name:?}, {damage}"))),
    };
    by_feed.into_iter().map(load).collect()
}
