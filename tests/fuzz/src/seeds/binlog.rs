//! The recorded logs, and made-up ones for what those lack: every type of column, compression, and MySQL's events.

use super::files;
use crate::targets::binlog::{BETWEEN_EVENTS, HEADER_BYTES, SIZE};

/// Its kind and its body.
pub type Event = (u8, Vec<u8>);

/// A small object that holds an array of a number and an opaque value.
const JSON: &[u8] = &[0, 1, 0, 26, 0, 11, 0, 1, 0, 2, 12, 0, b'a', 2, 0, 14, 0, 5, 1, 0, 15, 10, 0, 15, 2, 0xCA, 0xFE];

/// Each type's code and metadata in a table map, and a value.
const COLUMNS: [(u8, &[u8], &[u8]); 23] = [
    (9, &[], &[1, 2, 0x83]),
    (4, &[4], &[0, 0, 0x80, 0x3F]),
    (5, &[8], &[0, 0, 0, 0, 0, 0, 0xF0, 0x3F]),
    (246, &[11, 1], &[0x81, 0, 0, 0, 2, 3]),
    (16, &[3, 1], &[1, 5]),
    (13, &[], &[131]),
    (10, &[], &[0x89, 0xDE, 0x0F]),
    (19, &[2], &[0x7F, 0xFF, 0xFE, 0xFF]),
    (11, &[], &[0x11, 0xFB, 0x15]),
    (18, &[3], &[0x99, 0xA5, 0x44, 0x31, 0x05, 0, 10]),
    (12, &[], &[0, 0, 0x42, 0x09, 0x0A, 0x66, 0xC3, 0]),
    (17, &[1], &[0x5E, 0x0D, 0x5D, 0xA5, 50]),
    (7, &[], &[0x5E, 0x0D, 0x5D, 0xA5]),
    (254, &[247, 1], &[2]),
    (254, &[248, 1], &[3]),
    (254, &[0xCE, 0xFC], &[1, 0, b'x']),
    (254, &[254, 16], &[2, 0, 1]),
    (15, &[40, 0], &[3, b'[', b'1', b']']),
    (140, &[2], &[8, 0, 0x89, 0xC8, 0x4B, 0x4A, 0x1A, 0x1E, 0, 0]),
    (245, &[1], &[11, 15, 12, 8, 0, 0, 0, 0, 0, 0x44, 0xA5, 0x19]),
    (245, &[1], &[7, 15, 246, 4, 2, 1, 0x81, 5]),
    (242, &[1], &[4, 0, 0, 0x80, 0x3F]),
    (255, &[1], &[22, 0, 0, 0, 0, 1, 7, 0, 0, 0, 1, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0]),
];

pub fn all() -> Vec<Vec<u8>> {
    let mut seeds: Vec<_> = files("client/agents/testdata", "-bin.").iter().map(|file| recorded(file)).collect();
    for (code, metadata, value) in COLUMNS {
        let rows = [&[0], value].concat();
        seeds.push(of_mariadb(&[table_map(code, metadata), rows_event(23, &[1], &rows), xid()]));
        seeds.push(of_mariadb(&[
            table_map(code, metadata),
            rows_event(167, &[1, 1], &deflated(&rows.repeat(2))),
            xid(),
        ]));
    }
    let steering =
        ["SAVEPOINT `s`", "ROLLBACK TO `s`", "CREATE TEMPORARY TABLE t (a INT)", "RENAME TABLE t TO u, a TO b"];
    seeds.push(of_mariadb(&[&steering.map(query)[..], &[xid()]].concat()));
    seeds.push(of_mariadb(&[(165, [query("").1, deflated(b"DROP TABLE t")].concat()), xid()]));

    let edits = [&[0, 6][..], b"$.a[0]", &[2, 4, 1, 1, 7], b"$.\"b c\"", &[2, 4, 0, 2, 9], b"$.a[last]"].concat();
    let update = [&[0, JSON.len() as u8], JSON, &[1, 1, 0], &(edits.len() as u32).to_le_bytes(), &edits].concat();
    let transaction = [query("BEGIN"), table_map(245, &[1]), rows_event(39, &[1, 1], &update), xid()];
    let compressed = transaction.iter().flat_map(|event| framed(event, 0)).collect::<Vec<_>>();
    let xa = [query("XA START X'78',X'',1"), table_map(1, &[]), rows_event(30, &[1], &[0, 7]), (38, vec![0])];
    for (log, gtid) in [(1, gtid as fn(u8) -> Event), (1, tagged_gtid), (2, |_| (34, vec![0; 25]))] {
        let of_mysql = |events: &[Event]| made_up(log, &[&[previous_gtids(), gtid(7)], events].concat());
        seeds.push(of_mysql(&transaction));
        seeds.push(of_mysql(&[payload(&compressed)]));
        seeds.push(of_mysql(&[query("CREATE TABLE t (a INT)"), (4, [&[4; 8][..], b"bin.000002"].concat())]));
        seeds.push(of_mysql(&[&xa[..], &[gtid(8), query("XA COMMIT X'78',X'',1")]].concat()));
    }
    seeds
}

fn recorded(file: &[u8]) -> Vec<u8> {
    let (mut rest, mut events) = (&file[4..], Vec::new());
    while let Some(size) = rest.get(SIZE) {
        events.extend(rest.split_off(..u32::from_le_bytes(size.try_into().expect("it has four bytes")) as usize));
    }
    [vec![0], events.join(BETWEEN_EVENTS)].concat()
}

/// A log without checksums.
pub fn made_up(log: u8, events: &[Event]) -> Vec<u8> {
    let format = (15, [&[4, 0][..], b"8.4.2", &[0; 45 + 4 + 5]].concat());
    let events: Vec<_> =
        [&format].into_iter().chain(events).zip(1..).map(|(event, n)| framed(event, 100 * n)).collect();
    [vec![log], events.join(BETWEEN_EVENTS)].concat()
}

/// One transaction.
pub fn of_mariadb(events: &[Event]) -> Vec<u8> {
    made_up(0, &[&[(162, [&1_u64.to_le_bytes()[..], &[0; 6]].concat())], events].concat())
}

pub fn framed((kind, body): &Event, end: u32) -> Vec<u8> {
    let size = (HEADER_BYTES + body.len()) as u32;
    [&[1, 0, 0, 0, *kind, 1, 0, 0, 0][..], &size.to_le_bytes(), &end.to_le_bytes(), &[0, 0], body].concat()
}

pub fn query(text: &str) -> Event {
    let variables = [4, 8, 0, 45, 0, 45, 0, 5, 1, b'Z', 12, 1, b'd', 0, 131, 1, 45, 0, 45, 0];
    (2, [&[0; 8][..], &[1, 0, 0, variables.len() as u8, 0], &variables, b"d\0", text.as_bytes()].concat())
}

pub fn xid() -> Event {
    (16, vec![0; 8])
}

/// Of a table with one column.
pub fn table_map(code: u8, metadata: &[u8]) -> Event {
    let optional = [1, 1, 0, 4, 2, 1, b'a'];
    (19, [&[0; 8][..], b"\x01d\0\x01t\0", &[1, code, metadata.len() as u8], metadata, &[0], &optional].concat())
}

pub fn rows_event(kind: u8, bitmaps: &[u8], rows: &[u8]) -> Event {
    let extra_data: &[u8] = if matches!(kind, 30..=39) { &[2, 0] } else { &[] };
    (kind, [&[0; 8], extra_data, &[1], bitmaps, rows].concat())
}

/// As one stored block, so that a mutation changes what comes out.
fn deflated(plain: &[u8]) -> Vec<u8> {
    let length = plain.len() as u8;
    [&[0x89, length, 1, length, 0, !length, 0xFF], plain].concat()
}

/// As one raw block of zstd, for the same reason.
fn payload(events: &[u8]) -> Event {
    let (length, block) = ((events.len() as u16).to_le_bytes(), ((events.len() as u32) << 3 | 1).to_le_bytes());
    (40, [&[2, 1, 0, 3, 3, 252][..], &length, &[0, 0x28, 0xB5, 0x2F, 0xFD, 0, 0], &block[..3], events].concat())
}

fn previous_gtids() -> Event {
    (35, [&1_u64.to_le_bytes()[..], &[3; 16], &[1, 1, 5].map(u64::to_le_bytes).concat()].concat())
}

pub fn gtid(number: u8) -> Event {
    (33, [&[0][..], &[3; 16], &u64::from(number).to_le_bytes()].concat())
}

fn tagged_gtid(number: u8) -> Event {
    (42, [&[2, 0, 0, 0, 0, 2][..], &[6; 16], &[4, number << 2, 6, 2, b't']].concat())
}
