//! Change sets as bytes, and records that come from outside.

use std::collections::BTreeMap;

use ddlgate_core::{Change, ChangeSet, DamagedRecord, Feed};

use crate::player::Player;

#[test]
fn a_change_set_is_read_back_only_if_it_is_whole() {
    let changes = [Change { key: b"kept", value: Some(b"") }, Change { key: b"gone", value: None }];
    let mut set = ChangeSet::default();
    assert!(set.is_empty());
    changes.into_iter().for_each(|change| set.append(ChangeSet::from_iter([change])));
    assert!(!set.is_empty() && set.iter().eq(changes));

    let bytes = set.as_bytes();
    let whole = (0..=bytes.len()).filter(|length| ChangeSet::from_bytes(bytes[..*length].into()).is_some());
    assert!(whole.eq([0, bytes.len() / 2, bytes.len()]));
    assert_eq!(ChangeSet::from_bytes(bytes.into()), Some(set));
}

fn records_after(calls: &str) -> BTreeMap<Vec<u8>, Vec<u8>> {
    Player::after(calls.split("; ")).records
}

fn inconsistency(records: BTreeMap<Vec<u8>, Vec<u8>>) -> &'static str {
    match Feed::load(records).unwrap().ensure_consistent() {
        Err(DamagedRecord::Inconsistent(what)) => what,
        other => panic!("{other:?}"),
    }
}

#[test]
fn records_that_do_not_fit_together_are_refused() {
    let sound = records_after(
        "feed mariadb; tier x; ddl 1: CREATE TABLE t (a INT); start 2: ALTER TABLE u FORCE; watermark 9; \
         check x seen=9: start 2, rows v 5 6",
    );
    // A key begins with its kind, as `state/tables.rs` numbers them.
    for (kind, expected) in [
        (4, "a tier has no consumer"),
        (3, "a record is of no tier"),
        (6, "a tier has begun an unknown ALTER"),
        (17, "a table's definition lacks a part"),
    ] {
        assert_eq!(inconsistency(sound.clone().into_iter().filter(|(key, _)| key[0] != kind).collect()), expected);
    }

    let mut reversed = sound.clone();
    reversed.iter_mut().filter(|(key, _)| key[0] == 12).for_each(|(_, last)| last[1] = 4);
    assert_eq!(inconsistency(reversed), "a range ends before it begins");

    let part = sound.iter().find(|(key, _)| key[0] == 17).unwrap().1.clone();
    let far_id = [&[17][..], &[0x80; 9], &[1]].concat();
    assert_eq!(inconsistency(sound.into_iter().chain([(far_id, part)]).collect()), "a counter is out of range");
}

#[test]
fn an_alter_that_is_ahead_of_the_watermark_or_of_its_own_end_is_refused() {
    let started = "feed mariadb; tier x; start 2: ALTER TABLE u FORCE";
    let producers = records_after(started).into_iter().filter(|(key, _)| key[0] == 2).collect::<Vec<_>>();
    for effect in ["watermark 9; check x seen=9: start 2", "watermark 9; crash 5", "rollback 3 of=2; watermark 9"] {
        let mut records = records_after(&format!("{started}; {effect}"));
        records.extend(producers.clone());
        assert_eq!(inconsistency(records), "an ALTER has taken effect, and is not stable", "{effect}");
    }

    // The third byte of either key is the end's position.
    for (end, kind) in [("commit 3 of=2: ALTER TABLE u FORCE", 5), ("rollback 3 of=2", 7)] {
        let moved = records_after(&format!("{started}; {end}")).into_iter().map(|(mut key, value)| {
            if key[0] == kind {
                key[2] = 1;
            }
            (key, value)
        });
        assert_eq!(inconsistency(moved.collect()), "an ALTER ends before it starts");
    }
}

#[test]
fn a_backup_can_go_on_after_any_record() {
    let records = records_after("feed mysql; tier x; tier y; check x: rows t 1 1, rows u 1 1, file t 0 1");
    let feed = Feed::load(&records).unwrap();
    let all: Vec<_> = feed.records_after(&[]).collect();
    assert_eq!(all.len(), records.len());
    for (n, (key, _)) in all.iter().enumerate() {
        assert!(feed.records_after(key).eq(all[n + 1..].iter().cloned()));
    }
}
