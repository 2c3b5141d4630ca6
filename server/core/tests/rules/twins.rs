//! Repairs, held against a twin that never needed them. Both must end with the same records.

use std::collections::BTreeMap;

use crate::player::Player;

/// Epochs, incarnations and the audit log differ by design. A key begins with its kind, as `state/tables.rs` numbers
/// them.
const HEADER_AGENTS_AND_AUDIT: [u8; 6] = [1, 2, 3, 4, 23, 28];

fn records_after(calls: &[&str]) -> BTreeMap<String, String> {
    let player = Player::after(calls.iter().flat_map(|calls| calls.split("; ")));
    let compared = player.records.iter().filter(|(key, _)| !HEADER_AGENTS_AND_AUDIT.contains(&key[0]));
    compared.map(|(key, value)| (key.escape_ascii().to_string(), value.escape_ascii().to_string())).collect()
}

/// Each is one kind of work at position `@`, which ends with the watermark there.
const WORK: [&str; 9] = [
    "ddl @: CREATE DATABASE e@; watermark @; sweep keep=64 now=@",
    "import @: CREATE TABLE i@ LIKE t; watermark @",
    "ddl @: TRUNCATE t; watermark @; skip x @",
    "ddl @: TRUNCATE u; watermark @; check x seen=@: ddl @; mark x: ddl @",
    "ddl @: TRUNCATE u@; watermark @; check x seen=@: ddl @; mark x: ddl @; check x: file u@ @ 1; mark x: file u@ @ 1",
    "watermark @; check x: file u @ 1",
    "start @: ALTER TABLE s@ FORCE; watermark @; check x seen=@: start @",
    "rollback @ of=3; watermark @",
    "watermark @; check x: rows u @ @",
];

#[test]
fn a_rewind_keeps_all_at_its_position_and_nothing_above() {
    // The first DDL stays pending, so that later ones are applied out of order.
    let beginning = "feed mariadb; tier x; import 1: CREATE TABLE t (a INT); ddl 2: TRUNCATE pending; watermark 2";
    for work in WORK {
        let [kept, void] = ["20", "30"].map(|position| work.replace('@', position));
        assert_eq!(
            records_after(&[beginning, &kept, &void, "rewind 20"]),
            records_after(&[beginning, &kept]),
            "{work}"
        );
    }
}

#[test]
fn a_deleted_tier_takes_all_of_its_own_and_nothing_of_another() {
    let beginning = "feed mariadb; ddl 1: TRUNCATE a; ddl 2: TRUNCATE b; ddl 3: TRUNCATE c; \
                     start 4: ALTER TABLE s FORCE; watermark 9";
    let work = "tier #; skip # 3; check # seen=9: ddl 2, start 4, rows t 5 8, file t 0 1, file t 0 2; \
                mark #: ddl 2, rows t 5 6, file t 0 1";
    let [kept, deleted] = ["x", "y"].map(|tier| work.replace('#', tier));
    assert_eq!(records_after(&[beginning, &kept, &deleted, "delete-tier y"]), records_after(&[beginning, &kept]));
}
