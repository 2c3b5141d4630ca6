//! The reader, on recorded logs.

use ddlgate_binlog::{
    Unreadable,
    event::{Ddl, Framing, Unpacker},
};
use ddlgate_mysql::charsets::Charsets;
use ddlgate_sql::Dialect;

use super::{
    reader::{Change, Entry, Reader},
    resume_point::ResumePoint,
};

fn recorded(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/testdata/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn read(files: &[Vec<u8>]) -> (Reader, Result<Vec<Entry>, Unreadable>) {
    let mut reader = Reader::new(Default::default(), Charsets::default());
    let (mut unpacker, mut framing) = (Unpacker::default(), Framing::new(Dialect::MariaDb, None, Default::default()));
    for file in files {
        let mut rest = bytes::Bytes::copy_from_slice(&file[4..]);
        while let Some(length) = rest.get(9..13) {
            let event = rest.split_to(u32::from_le_bytes(length.try_into().unwrap()) as usize);
            framing.push(unpacker.unpack(event));
        }
    }
    let entries: Result<Vec<_>, _> = std::iter::from_fn(|| framing.pop()).map(|event| reader.read(&event)).collect();
    (reader, entries.map(|entries| entries.concat()))
}

fn primary() -> Vec<Vec<u8>> {
    (1..=5).map(|n| recorded(&format!("A-bin.00000{n}"))).collect()
}

fn describe(entry: &Entry) -> String {
    match entry {
        Entry::Restart { server, last_position } => format!("server {server} restarted after {last_position}"),
        Entry::Replaced { server, last_position } => format!("server {server} replaced after {last_position}"),
        Entry::TableMaps { position, .. } => format!("{position} table maps"),
        Entry::Logged { position, change, .. } => match change {
            Change::Ddl { ddl, .. } => format!("{position} {}", ddl.statement.sql),
            Change::Start(ddl) => format!("{position} start {}", ddl.statement.sql),
            Change::Commit { start_sequence, .. } => format!("{position} commit {start_sequence}"),
            Change::Rollback { start_sequence } => format!("{position} rollback {start_sequence}"),
        },
    }
}

const PRIMARY: [&str; 13] = [
    "10 create database d",
    "20 create table d.t(id int primary key, v int)",
    "30 create table d.u(id int primary key, v int)",
    "50 start alter table d.t add unique(v)",
    "60 rollback 5",
    "70 start alter table d.t add column c int default 7, force, algorithm=inplace",
    "80 commit 7",
    "120 start alter table d.t add column e int, algorithm=copy",
    "server 1 restarted after 120",
    "server 1 restarted after 140",
    "160 start alter table d.t add column f int, algorithm=copy",
    "server 1 restarted after 160",
    "170 alter table d.t add column f int, algorithm=copy",
];

#[test]
fn the_primarys_log_gives_its_phases_and_restarts_in_order() {
    let (reader, entries) = read(&primary());
    let entries = entries.unwrap();
    assert_eq!(entries.iter().map(describe).collect::<Vec<_>>(), PRIMARY);
    assert_eq!(reader.resume_point().to_string(), "at=0-1-18 replay=0-1-17 trail=order=0/0-1-0,;time=1798188505");

    let Some(Entry::Logged { change: Change::Ddl { ddl: Ddl { statement: recovered, .. }, .. }, .. }) = entries.last()
    else {
        panic!()
    };
    assert_eq!((recovered.source_position.as_str(), recovered.execute_time), ("0-1-17", None));
}

#[test]
fn a_relays_log_has_the_same_positions_and_none_of_the_restarts() {
    let entries = read(&[recorded("B-bin.000001")]).1.unwrap();
    let without_restarts: Vec<_> = PRIMARY.into_iter().filter(|line| !line.contains("restarted")).collect();
    assert_eq!(entries.iter().map(describe).collect::<Vec<_>>(), without_restarts);
}

/// Where the Query event of 0-1-2 lies in the first file.
const CREATE_TABLE: std::ops::Range<usize> = 487..602;

fn with_changed_event(change: impl FnOnce(&mut [u8]), keep_checksum_right: bool) -> Vec<u8> {
    let mut file = recorded("A-bin.000001");
    let (event, checksum) = file[CREATE_TABLE].split_last_chunk_mut::<4>().unwrap();
    change(event);
    if keep_checksum_right {
        let mut crc = flate2::Crc::new();
        crc.update(event);
        *checksum = crc.sum().to_le_bytes();
    }
    file
}

#[test]
fn an_event_that_cannot_be_read_stops_the_reader_before_it() {
    const TYPE: usize = 4;
    const VARIABLES_LENGTH: usize = 19 + 11;
    let cases = [
        (with_changed_event(|event| event[100] ^= 1, false), Unreadable::Checksum),
        (with_changed_event(|event| event[TYPE] = 200, true), Unreadable::UnknownType(200)),
        (with_changed_event(|event| event[TYPE] = 26, true), Unreadable::Incident),
        (with_changed_event(|event| event[TYPE] = 165, true), Unreadable::Malformed),
        (with_changed_event(|event| event[VARIABLES_LENGTH] = 255, true), Unreadable::Malformed),
    ];
    for (file, problem) in cases {
        let (reader, entries) = read(&[file]);
        assert_eq!((entries, reader.at().position()), (Err(problem), 10));
    }
}

#[test]
fn a_gtid_that_comes_again_is_not_given_a_position() {
    let first = recorded("A-bin.000001");
    assert_eq!(read(&[first.clone(), first]).1, Err(Unreadable::GtidOutOfOrder("0-1-1".into())));
}

#[test]
fn a_resume_point_survives_its_token() {
    for token in [
        "at=",
        "at=0-1-1 replay=",
        "at=0-1-7,3-2-1 replay=0-1-7",
        "at=0-1-7 temporary=1:9:77,1:9:78",
        "at=bin.000002:157 replay=bin.000001:900 file=1:1700000000 temporary=1:9:77",
    ] {
        assert_eq!(token.parse::<ResumePoint>().unwrap().to_string(), token);
    }
    assert_eq!("0-1-7".parse::<ResumePoint>().unwrap().to_string(), "at=0-1-7");
}
