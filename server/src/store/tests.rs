use std::{fs, time::Duration};

use ddlgate_core::Change;
use tempfile::TempDir;

use super::{directory::MARKER, *};

type Edit = (Vec<u8>, Option<Vec<u8>>);

fn put(key: &str, bytes: usize) -> Edit {
    (key.into(), Some((0..bytes).map(|n| (n % 251) as u8).collect()))
}

fn delete(key: &str) -> Edit {
    (key.into(), None)
}

fn set(edits: &[Edit]) -> ChangeSet {
    edits.iter().map(|(key, value)| Change { key, value: value.as_deref() }).collect()
}

pub(super) fn contents(store: &Store) -> Result<ddlgate_migrations::Records, Error> {
    store.records.read(upgrade::feeds_records)
}

fn assert_holds(dir: &TempDir, edits: &[Edit]) {
    let expected = edits.iter().map(|(key, value)| (key.clone(), value.clone().unwrap()));
    assert!(contents(&reopen(dir).unwrap()).unwrap().into_iter().eq(expected));
}

fn reopen(dir: &TempDir) -> Result<Store, Error> {
    reopen_with(dir.path(), Upgrades::RELEASED)
}

/// sled's background threads can hold its lock for a moment after a store is dropped.
pub(super) fn reopen_with(path: &Path, upgrades: Upgrades) -> Result<Store, Error> {
    for _ in 0..500 {
        match Directory::open(path).and_then(|directory| Store::open_in(directory, upgrades)) {
            Err(Error::InUse) => std::thread::sleep(Duration::from_millis(10)),
            result => return result,
        }
    }
    Err(Error::InUse)
}

fn store_with(edits: &[Edit]) -> (TempDir, Store) {
    let dir = TempDir::new().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    assert!(contents(&store).unwrap().is_empty());
    store.commit(&set(edits)).unwrap();
    (dir, store)
}

fn refusal(dir: &TempDir) -> String {
    reopen(dir).and_then(|store| contents(&store)).expect_err("the directory should be refused").to_string()
}

#[test]
fn records_of_any_size_can_grow_shrink_and_go() {
    let (dir, mut store) = store_with(&[put("a", 0), put("b", 16 << 10), put("c", 100_000), put("d", 100_000)]);
    contents(&store).unwrap();
    store.commit(&set(&[put("b", 50_000), put("c", 10)])).unwrap();
    drop(store);
    let mut store = reopen(&dir).unwrap();
    store.commit(&set(&[delete("d"), put("e", 40_000), delete("e")])).unwrap();
    assert_eq!(store.records.read(|database| Ok(database.db.scan_prefix("c/").count())).unwrap(), 3);
    drop(store);
    assert_holds(&dir, &[put("a", 0), put("b", 50_000), put("c", 10)]);
}

#[test]
fn large_values_stay_out_of_sleds_unsynced_blob_files() {
    let edits: Vec<Edit> = (0..12).map(|n| put(&format!("{n:03}"), 1 << 20)).collect();
    let (dir, mut store) = store_with(&edits);
    store.commit(&set(&edits[..1])).unwrap();
    store.close().unwrap();
    assert_eq!(fs::read_dir(dir.path().join("blobs")).unwrap().count(), 0);
    assert_holds(&dir, &edits);
}

#[test]
fn the_journals_files_take_turns_and_lose_nothing() {
    let (dir, mut store) = store_with(&[]);
    for n in 0..100 {
        store.commit(&set(&[put("large", 200_000 + n), put(&format!("n{n:03}"), n)])).unwrap();
    }
    assert!(store.journal.frames_before_turn > 1);
    drop(store);
    let small = (0..100).map(|n| put(&format!("n{n:03}"), n));
    assert_holds(&dir, &[put("large", 200_099)].into_iter().chain(small).collect::<Vec<_>>());
}

#[test]
fn a_staged_change_set_counts_only_with_its_last_part() {
    for (parts, with_checkpoint) in [(2, false), (2, true), (3, false), (3, true)] {
        let (dir, mut store) = store_with(&[put("a", 5)]);
        for (n, group) in Group::split(&set(&[delete("a"), put("c", 2_500)]), 1_000).take(parts).enumerate() {
            store.write(group).unwrap();
            store.write(Group::new(&set(&[put("z", n)]), None)).unwrap();
            if with_checkpoint && n == 0 {
                assert_eq!(contents(&store).unwrap().len(), 2);
            }
        }
        drop(store);
        reopen(&dir).unwrap().commit(&set(&[put("d", 300_000)])).unwrap();
        let first = if parts == 3 { put("c", 2_500) } else { put("a", 5) };
        assert_holds(&dir, &[first, put("d", 300_000), put("z", parts - 1)]);
    }
}

#[test]
fn a_record_with_a_missing_chunk_is_refused() {
    for number in 1..3u32 {
        let (dir, store) = store_with(&[put("a", 40_000)]);
        let db = store.records.read(|database| Ok(database.db.clone())).unwrap();
        db.remove([b"c/a", &number.to_be_bytes()[..]].concat()).unwrap().unwrap();
        db.flush().unwrap();
        drop((db, store));
        assert!(refusal(&dir).contains("a part of a record is missing"));
    }
}

#[test]
fn a_journal_or_a_database_that_went_back_in_time_is_refused() {
    for (file, message) in [(journal::FILES[0], "it held 3 commits, and now holds 2"), ("db", "batches in sled")] {
        let (dir, mut store) = store_with(&[put("a", 5)]);
        let older = fs::read(dir.path().join(file)).unwrap();
        store.commit(&set(&[put("b", 5)])).unwrap();
        if file == "db" {
            store.close().unwrap()
        } else {
            drop(store)
        }
        fs::write(dir.path().join(file), older).unwrap();
        assert!(refusal(&dir).contains(message), "{file}");
    }
}

#[test]
fn a_lost_marker_is_written_again_but_cannot_hide_a_newer_format() {
    let (dir, store) = store_with(&[put("a", 5)]);
    drop(store);
    fs::remove_file(dir.path().join(MARKER)).unwrap();
    assert_holds(&dir, &[put("a", 5)]);

    let mut store = reopen(&dir).unwrap();
    store.commit(&set(&[(upgrade::FORMAT_KEY.into(), Some(2u32.to_be_bytes().into()))])).unwrap();
    store.close().unwrap();
    fs::remove_file(dir.path().join(MARKER)).unwrap();
    assert!(refusal(&dir).contains("newer release"));
}
