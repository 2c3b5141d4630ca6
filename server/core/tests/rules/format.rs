//! The encoding of records is the disk format, so it must not change by accident.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use ddlgate_core::{DamagedRecord, DdlId, Dialect, Feed, Position, TableName, Timestamp, group::*};
use ddlgate_migrations::Format;

use crate::player::Player;

/// Leaves a record of every kind that a feed has, and of every variant.
const CALLS: &str = "\
feed mariadb ignore-case producers=p
ddl 1 by=p: CREATE TABLE k (a INT)
watermark 1 by=p
sweep keep=0
tier x consumers=a from=1
tier r replica
tier held replica
check held seen=9
rewind 1
join-producer by=p
join r
source r server=2 of=1
import 2 by=p server=latin1_bin: CREATE DATABASE e; CREATE VIEW e.w AS SELECT 1; CREATE TABLE f.t (a INT); \
CREATE TABLE e.v (id INT AUTO_INCREMENT PRIMARY KEY, b BINARY(1) DEFAULT 'b', e ENUM('x') DEFAULT 'x', \
g INT AS (id) STORED, h INT AS (id), u TEXT DEFAULT (uuid()), KEY (u(3)), FULLTEXT (u), \
FOREIGN KEY (id) REFERENCES p (id) ON DELETE CASCADE) WITH SYSTEM VERSIONING
lock a id=granted attempt=7: TRUNCATE a
lock b id=ran: TRUNCATE b
finish id=ran ran
ddl 2 by=p: CREATE TRIGGER g BEFORE INSERT ON e.t FOR EACH ROW SET @a = 1
ddl 3 by=p mode=ANSI_QUOTES: DROP DATABASE f
ddl 4 by=p: CREATE TABLE u LIKE e.v
start 5 by=p: ALTER TABLE s1 ADD c INT
start 6 by=p: ALTER TABLE s2 ADD c INT
start 7 by=p: ALTER TABLE s3 ADD c INT
start 8 by=p on=2: ALTER TABLE s4 ADD c INT
start 9 by=p on=2: ALTER TABLE s5 ADD c INT
start 10 by=p on=2: ALTER TABLE s6 ADD c INT
commit 11 by=p of=8: ALTER TABLE s4 ADD c INT
rollback 12 by=p of=10
ddl 13 by=p: FROBNICATE
import 14 by=p: CREATE TABLE e.q (a INT CHECK (a > 0), KEY (a DESC)) ENGINE=InnoDB \
PARTITION BY RANGE (a) (PARTITION p VALUES LESS THAN (5))
watermark 20 by=p token=0-1-2 anchors=20:0-1-2
crash 7
crash 30 on=3
join x/a
check x/a seen=20: ddl 2, ddl 3, ddl 4, start 8, start 9, start 25, rows T 5 9 l, file T 1 1, file T 1 2
mark x/a: ddl 3, ddl 4, start 8, rows t 5 6 l, file t 1 1
check r seen=20
snapshotted x/a: 2@4
policy x on call=once
demand x FULL
skip x 11
replace x 13: DROP TABLE y
ddl 21 by=p: TRUNCATE z
watermark 21 by=p
approve x 21
request-snapshots x: k
gap 22 by=p: g
unsettled 22 by=p: h
watermark 22 by=p
refresh 22 22 by=p at=23 replacing=widened: CREATE TABLE k (a BIGINT)
pass-event 22 by=p
request-counts x/a offsets=bin.1:4,bin.2:4,bin.3:4
counts x 20 by=p placed=bin.2:4 unplaced=bin.1:4: mark
sweep keep=1 now=1
restore now=2
join r
check r: abort 5, abort 6
mark r: abort 5";

#[test]
fn the_current_format_matches_its_frozen_fixture() {
    let player = Player::after(CALLS.lines());
    let kinds: BTreeSet<u8> = player.records.keys().map(|key| key[0]).collect();
    assert!(kinds.iter().copied().eq(1..=33), "{kinds:?}");

    assert!(player.feed().records_after(&[]).collect::<BTreeMap<_, _>>() == player.records);

    assert_frozen("", &player.records);
}

/// The DDLs of shards, at the positions from 1 on. The first letter of a shard's name is that of its merged table. At a DDL
/// that ends in a semicolon, the target has yet to run the steps.
const SHARD_DDLS: [&str; 16] = [
    "CREATE TABLE a1 (id INT PRIMARY KEY, v VARCHAR(9), KEY (v(3) DESC))",
    "CREATE TABLE a2 (id INT PRIMARY KEY, v VARCHAR(9))",
    "ALTER TABLE a1 ADD c INT DEFAULT 1, RENAME COLUMN v TO w",
    "ALTER TABLE a2 ADD c DATE",
    "CREATE TABLE b1 (id INT PRIMARY KEY, x INT)",
    "CREATE TABLE b2 (id INT PRIMARY KEY, y INT)",
    "ALTER TABLE b2 RENAME COLUMN y TO x, ADD z INT DEFAULT 2;",
    "CREATE TABLE c1 (id INT PRIMARY KEY, n INT)",
    "ALTER TABLE c1 MODIFY n DATE;",
    "CREATE TABLE d1 (id INT PRIMARY KEY);",
    "CREATE TABLE e1 (id INT PRIMARY KEY)",
    "CREATE TABLE e2 (id INT PRIMARY KEY, n INT)",
    "ALTER TABLE e2 ADD at DATETIME DEFAULT NOW();",
    "CREATE TABLE f1 (id INT PRIMARY KEY)",
    "CREATE TABLE f2 (id INT PRIMARY KEY, n INT)",
    "DROP TABLE f2;",
];

#[test]
fn the_records_of_groups_match_their_frozen_fixture() {
    let (mut groups, mut player, now) = (Feed::of_groups().reply, Player::after(["feed mysql"]), Timestamp::default());
    let member = MemberId { group: "g".into(), feed: "main".into(), tier: "x".into() };
    groups.execute(&AddFeeds { group: "g".into(), feeds: vec!["main".into()], creates: true }).unwrap();
    let epoch =
        groups.execute(&JoinGroup { member: member.clone(), shard_column: "s".into(), now }).unwrap().reply.epoch;
    for (call, sql) in (1..).zip(SHARD_DDLS) {
        player.call(&format!("ddl {call}: {}", sql.trim_end_matches(';')));
        player.call(&format!("watermark {call}"));
        let name = &sql.split(' ').nth(2).unwrap()[..2];
        let [shard, table] = [name, &name[..1]].map(|name| TableName { database: "d".into(), name: name.into() });
        let [before, after] = ["CREATE", "DROP"].map(|verb| Some(shard.clone()).filter(|_| !sql.starts_with(verb)));
        let (report, id) = (
            ShardReport { event: ShardEvent::Ddl, before, after, is_empty: false },
            DdlId { position: Position(call), ordinal: 0 },
        );
        let change = ChangeShards {
            member: member.clone(),
            epoch,
            call,
            attempt: call,
            table: table.clone(),
            ddl: Some(id),
            changes: vec![player.feed().shard_change(&report, id).unwrap()],
            ruling: Ruling::None,
            target_dialect: Some(Dialect::MySql),
            now,
        };
        while let (Changed::Run(step), false) = (groups.execute(&change).unwrap().reply, sql.ends_with(';')) {
            groups
                .execute(&ReportStep {
                    member: member.clone(),
                    table: table.clone(),
                    step: step.id,
                    refusal: None,
                    now,
                })
                .unwrap();
        }
    }
    let records = BTreeMap::from_iter(groups.records_after(&[]));
    assert!((34..=37).all(|kind| records.keys().any(|key| key[0] == kind)));
    assert!(Feed::load(&records).unwrap() == groups);
    assert_frozen("-groups", &records);
}

fn assert_frozen(suffix: &str, records: &BTreeMap<Vec<u8>, Vec<u8>>) {
    let line = |(key, value)| format!("{} {}\n", hex::encode(key), hex::encode(value));
    let written: String = records.iter().map(line).collect();
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../../migrations/fixtures");
    let fixture = format!("{fixtures}/format-{}{suffix}.txt", Format::CURRENT);
    let frozen = fs::read_to_string(&fixture).unwrap_or_default();
    assert!(written == frozen, "the encoding is not that of {fixture}; a new format needs these records:\n{written}");
}

#[test]
fn a_feed_with_megabytes_of_ddls_is_loaded_as_it_was() {
    let long = |position| format!("ddl {position}: CREATE TABLE t{position} (a INT) /* {} */", "x".repeat(400_000));
    let calls = ["feed mysql".into(), long(1), long(2), long(3), "watermark 2".into()];
    let player = Player::after(calls.iter().map(String::as_str));
    assert!(Feed::load(&player.records).unwrap() == *player.feed());
}

#[test]
fn a_key_that_comes_twice_is_refused() {
    let player = Player::after(CALLS.lines());
    for record in &player.records {
        assert!(matches!(Feed::load(player.records.iter().chain([record])), Err(DamagedRecord::Undecodable(_))));
    }
}

#[test]
fn damaged_records_are_refused() {
    let mut player = Player::default();
    player.call("feed mysql");
    let load_with = |key: &[u8], value: &[u8]| {
        let mut records = player.records.clone();
        records.insert(key.into(), value.into());
        Feed::load(records).unwrap_err()
    };
    assert_eq!(load_with(&[99], &[]), DamagedRecord::UnknownKind);
    assert_eq!(load_with(&[1], &[0]), DamagedRecord::Undecodable("Header"));
    assert_eq!(Feed::load(player.records.iter().skip(1)).unwrap_err(), DamagedRecord::Missing);
}
