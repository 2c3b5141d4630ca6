//! A backup file without its checksum, or else the keys and values of one feed.

use std::collections::BTreeMap;

use ddlgate_core::{Change, Feed, FeedCopy};
use ddlgate_migrations::{
    Records, UnreadableFormat, Upgrades,
    backup::{FIRST_LINE, Reader, Writer},
};
use sha2::{Digest, Sha256};

use super::{feed, split};

/// It follows each key and each value.
pub const AFTER_FIELD: &[u8] = b"\xFE\xED";

/// Gives the number of feeds that were restored.
pub fn read(input: &[u8]) -> usize {
    let file = if input.starts_with(&FIRST_LINE[..4]) { [input, &Sha256::digest(input)].concat() } else { file(input) };
    let mut feeds = records(&file).and_then(feeds).unwrap_or_default();
    for feed in &mut feeds {
        feed::read_everything(feed);
        if !feed.is_deleted() && feed::restore(feed) {
            feed::try_repairs(feed);
            feed::produce(feed);
            feed::consume(feed);
            feed::compact(feed);
            feed::read_everything(feed);
            feed::assert_survives_restart(feed);
        }
    }
    feeds.len()
}

fn file(input: &[u8]) -> Vec<u8> {
    let (mut writer, mut fields) = (Writer::default(), split(input, AFTER_FIELD));
    while let Some((key, value)) = fields.next().zip(fields.next()) {
        writer.add(&[b"\x01f", key].concat(), Some(value));
    }
    writer.finish()
}

fn records(file: &[u8]) -> Option<Records> {
    let reader = Reader::new(file).ok()?;
    Upgrades::RELEASED.run::<UnreadableFormat>(reader.format, reader.records().ok()?, |_| Ok(())).ok()
}

/// A key begins with the name of its feed.
fn feeds(records: Records) -> Option<Vec<Feed>> {
    let mut copies = BTreeMap::<&str, FeedCopy>::new();
    for (key, value) in &records {
        let (name, key) = postcard::take_from_bytes(key).ok()?;
        copies.entry(name).or_default().apply(Change { key, value: Some(value) }).ok()?;
    }
    copies.into_values().map(|copy| copy.into_feed().ok().filter(|feed| feed.ensure_consistent().is_ok())).collect()
}
