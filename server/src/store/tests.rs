use std::{fs, time::Duration};

use ddlgate_core::Change;
use tempfile::TempDir;

use super::*;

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
pub fn reopen_with(path: &Path, upgrades: Upgrades) -> Result<Store, Error> {
    for _ in 0..500 {
        match Store::open_with(path, upgrades) {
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
fn pages_split_and_go_without_losing_a_record_or_keeping_one() {
    let (mut rng, (dir, mut store)) = (fastrand::Rng::with_seed(1), store_with(&[]));
    let mut expected = ddlgate_migrations::Records::new();
    for (edits, share_of_puts) in
        [(20_000, 1.0), (3, 0.5), (300, 0.5), (5_000, 0.3), (10, 1.0), (60_000, 0.0), (9, 1.0)]
    {
        let edit = |_| {
            let key = format!("{}/{:04}", rng.alphabetic().to_ascii_lowercase().min('c'), rng.u32(..8_000));
            let bytes = if rng.u8(..) == 0 { rng.usize(..40_000) } else { rng.usize(..40) };
            if rng.f32() < share_of_puts { put(&key, bytes) } else { delete(&key) }
        };
        let edits: Vec<Edit> = (0..edits).map(edit).collect();
        store.commit(&set(&edits)).unwrap();
        for (key, value) in edits.clone() {
            match value {
                Some(value) => expected.insert(key, value),
                None => expected.remove(&key),
            };
        }
        assert!(contents(&store).unwrap() == expected);
        for (key, _) in edits.iter().take(100) {
            assert!(store.records.read(|database| database.get(key)).unwrap().as_ref() == expected.get(key));
        }
    }
    drop(store);
    assert!(contents(&reopen(&dir).unwrap()).unwrap() == expected);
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
fn an_entry_that_sled_has_lost_changed_or_kept_is_refused() {
    let edits: [(&[u8], Option<&[u8]>); 4] =
        [(b"c/a\0\0\0\x01", None), (b"r/b", None), (b"r/b", Some(b"\0old")), (b"r/deleted", Some(b"\0"))];
    for (key, value) in edits {
        let (dir, store) = store_with(&[put("a", 40_000), put("b", 5)]);
        let db = store.records.read(|database| Ok(database.db.clone())).unwrap();
        db.fetch_and_update(key, |_| value).unwrap();
        drop((db, store));
        assert!(refusal(&dir).contains("do not match their checksum"));
    }
}

#[test]
fn a_journal_that_went_back_in_time_is_refused() {
    let (dir, mut store) = store_with(&[put("a", 5)]);
    let file = dir.path().join(journal::FILES[0]);
    let older = fs::read(&file).unwrap();
    store.commit(&set(&[put("b", 5)])).unwrap();
    drop(store);
    fs::write(file, older).unwrap();
    assert!(refusal(&dir).contains("it held 3 commits, and now holds 2"));
}

#[test]
fn the_journal_makes_up_for_a_database_that_went_back_in_time_or_it_is_refused() {
    let (dir, mut store) = store_with(&[put("a", 5)]);
    let file = dir.path().join(database::LOG_FILE);
    let older = fs::read(&file).unwrap();
    store.commit(&set(&[put("b", 5)])).unwrap();
    store.close().unwrap();
    fs::write(&file, &older).unwrap();
    assert_holds(&dir, &[put("a", 5), put("b", 5)]);

    reopen(&dir).unwrap().commit(&set(&[put("c", 500)])).unwrap();
    fs::write(&file, &older).unwrap();
    assert!(refusal(&dir).contains("has lost its contents"));
}

/// After a power cut the marker is behind, and cannot say where the journal ended.
#[test]
fn damage_in_the_journal_does_not_pass_for_its_end() {
    let (dir, mut store) = store_with(&[]);
    let (file, marker) = (dir.path().join(journal::FILES[0]), dir.path().join(marker::FILE));
    let (behind, start) = (fs::read(&marker).unwrap(), store.journal.written_bytes() as usize);
    store.commit(&set(&[put("a", 5)])).unwrap();
    store.commit(&set(&[put("b", 5)])).unwrap();
    drop(store);
    fs::write(marker, behind).unwrap();
    let sound = fs::read(&file).unwrap();
    // The id, the number, the length, the checksum and the group.
    for at in [0, 16, 23, 24, 27, 28, 40] {
        let mut damaged = sound.clone();
        damaged[start + at] ^= 2;
        fs::write(&file, damaged).unwrap();
        assert!(refusal(&dir).contains("it lacks commit 2"), "{at}");
    }
    fs::write(&file, sound).unwrap();
    assert_holds(&dir, &[put("a", 5), put("b", 5)]);
}

#[test]
fn a_marker_from_another_directory_is_refused() {
    let ((dir, store), (other, _)) = (store_with(&[put("a", 5)]), store_with(&[]));
    drop(store);
    fs::copy(other.path().join(marker::FILE), dir.path().join(marker::FILE)).unwrap();
    assert!(refusal(&dir).contains("come from different data directories"));
}

#[test]
fn a_snapshot_that_sled_did_not_finish_is_no_damage() {
    for bytes in [0, 5, 100] {
        let (dir, store) = store_with(&[put("a", 5)]);
        drop(store);
        fs::write(dir.path().join("snap.00000000000FFFFF.generating"), vec![0; bytes]).unwrap();
        assert_holds(&dir, &[put("a", 5)]);
    }
}

#[test]
fn after_a_checkpoint_that_failed_no_later_one_passes_over_its_groups() {
    let (dir, mut store) = store_with(&[put("a", 5)]);
    store.records.add(Group::from_bytes(vec![0, 1, 0, 0, 0, 0]).unwrap(), false);
    assert!(contents(&store).is_err());
    store.commit(&set(&[put("b", 5)])).unwrap();
    assert!(store.close().is_err());
    assert_holds(&dir, &[put("a", 5), put("b", 5)]);
}

#[test]
fn a_lost_marker_is_written_again_but_cannot_hide_a_newer_format() {
    let (dir, store) = store_with(&[put("a", 5)]);
    drop(store);
    fs::remove_file(dir.path().join(marker::FILE)).unwrap();
    assert_holds(&dir, &[put("a", 5)]);

    let mut store = reopen(&dir).unwrap();
    store
        .commit(&set(&[(
            upgrade::FORMAT_KEY.into(),
            Some((ddlgate_migrations::Format::CURRENT.0 + 1).to_be_bytes().into()),
        )]))
        .unwrap();
    store.close().unwrap();
    fs::remove_file(dir.path().join(marker::FILE)).unwrap();
    assert!(refusal(&dir).contains("newer release"));
}
