use std::{fs, time::Duration};

use tempfile::TempDir;

use super::{directory::MARKER, *};

fn put(key: &str, bytes: usize) -> Change {
    Change { key: key.into(), value: Some((0..bytes).map(|n| (n % 251) as u8).collect()) }
}

fn delete(key: &str) -> Change {
    Change { key: key.into(), value: None }
}

fn records_of(changes: &[Change]) -> Vec<Record> {
    changes.iter().map(|change| (change.key.clone(), change.value.clone().unwrap())).collect()
}

fn reopen(dir: &TempDir) -> Result<(Store, Vec<Record>), Error> {
    reopen_with(dir.path(), Upgrades::RELEASED)
}

/// sled's background threads can hold its lock for a moment after a store is dropped.
pub(super) fn reopen_with(path: &Path, upgrades: Upgrades) -> Result<(Store, Vec<Record>), Error> {
    for _ in 0..500 {
        match Directory::open(path).and_then(|directory| Store::open_in(directory, upgrades)) {
            Err(Error::InUse) => std::thread::sleep(Duration::from_millis(10)),
            result => return result,
        }
    }
    Err(Error::InUse)
}

fn store_with(changes: Vec<Change>) -> (TempDir, Store) {
    let dir = TempDir::new().unwrap();
    let (mut store, records) = Store::open(dir.path()).unwrap();
    assert_eq!(records, []);
    store.commit(changes).unwrap();
    (dir, store)
}

fn refusal(dir: &TempDir) -> String {
    reopen(dir).err().expect("the directory should be refused").to_string()
}

#[test]
fn records_of_any_size_can_grow_shrink_and_go() {
    let (dir, mut store) = store_with(vec![put("a", 0), put("b", 16 << 10), put("c", 100_000), put("d", 100_000)]);
    store.commit(vec![put("b", 50_000), put("c", 10)]).unwrap();
    drop(store);
    let (mut store, _) = reopen(&dir).unwrap();
    store.commit(vec![delete("d"), put("e", 40_000), delete("e")]).unwrap();
    drop(store);
    assert_eq!(reopen(&dir).unwrap().1, records_of(&[put("a", 0), put("b", 50_000), put("c", 10)]));
}

#[test]
fn large_values_stay_out_of_sleds_unsynced_blob_files() {
    let changes: Vec<Change> = (0..12).map(|n| put(&format!("{n:03}"), 1 << 20)).collect();
    let (dir, mut store) = store_with(changes.clone());
    store.commit(changes[..1].to_vec()).unwrap();
    assert_eq!(fs::read_dir(dir.path().join("blobs")).unwrap().count(), 0);
    drop(store);
    assert_eq!(reopen(&dir).unwrap().1, records_of(&changes));
}

#[test]
fn a_staged_change_set_counts_only_once_it_is_sealed() {
    for is_sealed in [false, true] {
        let (dir, mut store) = store_with(vec![put("a", 5), put("b", 5)]);
        let writes = store.chunker.split(vec![delete("a"), put("c", 3 << 20)]);
        store.stage(writes).unwrap();
        if is_sealed {
            store.seal_staged().unwrap();
        }
        drop(store);

        let (store, records) = reopen(&dir).unwrap();
        let expected = if is_sealed { [put("b", 5), put("c", 3 << 20)] } else { [put("a", 5), put("b", 5)] };
        assert_eq!(records, records_of(&expected));
        assert_eq!(store.db.scan_prefix("s/").count(), 0);
        assert!(!store.db.contains_key("m/sealed").unwrap());
    }
}

#[test]
fn a_record_with_a_missing_chunk_is_refused() {
    for number in 0..3u32 {
        let (dir, store) = store_with(vec![put("a", 40_000)]);
        store.db.remove([b"r/a", &number.to_be_bytes()[..]].concat()).unwrap().unwrap();
        store.db.flush().unwrap();
        drop(store);
        assert!(refusal(&dir).contains("a part of a record is missing"));
    }
}

#[test]
fn a_store_that_went_back_in_time_is_refused() {
    let (dir, mut store) = store_with(vec![put("a", 5)]);
    let older = fs::read(dir.path().join("db")).unwrap();
    store.commit(vec![put("b", 5)]).unwrap();
    drop(store);
    fs::write(dir.path().join("db"), older).unwrap();
    assert!(refusal(&dir).contains("it held 3 commits, and now holds 2"));
}

#[test]
fn a_lost_marker_is_written_again_but_cannot_hide_a_newer_format() {
    let (dir, store) = store_with(vec![put("a", 5)]);
    drop(store);
    fs::remove_file(dir.path().join(MARKER)).unwrap();
    let (store, records) = reopen(&dir).unwrap();
    assert_eq!(records, records_of(&[put("a", 5)]));

    store.db.insert(FORMAT_KEY, &2u64.to_be_bytes()).unwrap();
    store.db.flush().unwrap();
    drop(store);
    fs::remove_file(dir.path().join(MARKER)).unwrap();
    assert!(refusal(&dir).contains("newer release"));
}
