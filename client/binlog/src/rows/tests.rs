//! What no server writes. tests/suite/tail/types.rs has what servers do write.

use ddlgate_change::schema::{Column, TableSchema};
use ddlgate_mysql::{Database, charsets::CharsetDecoders};
use ddlgate_sql::shown::column_type;

use super::*;

/// Each type with its code and metadata in a table map, and a value.
const COLUMNS: [(&str, u8, &[u8], &[u8]); 16] = [
    ("mediumint", 9, &[], &[1, 2, 0x83]),
    ("decimal(11,1)", 246, &[11, 1], &[0x81, 0, 0, 0, 2, 3]),
    ("bit(11)", 16, &[3, 1], &[1, 5]),
    ("time(2)", 19, &[2], &[0x7F, 0xFF, 0xFE, 0xFF]),
    ("time(2)", 11, &[], &[0x11, 0xFB, 0x15, 0x47]),
    ("datetime(3)", 18, &[3], &[0x99, 0xA5, 0x44, 0x31, 0x05, 0, 10]),
    ("datetime(3)", 12, &[], &[0, 0, 0x42, 0x09, 0x0A, 0x66, 0xC3]),
    ("timestamp(1)", 17, &[1], &[0x5E, 0x0D, 0x5D, 0xA5, 50]),
    ("enum", 254, &[247, 1], &[2]),
    ("set", 254, &[248, 1], &[3]),
    ("char(255)", 254, &[0xCE, 0xFC], &[1, 0, b'x']),
    ("text", 140, &[2], &[8, 0, 0x89, 0xC8, 0x4B, 0x4A, 0x1A, 0x1E, 0, 0]),
    ("inet6", 254, &[254, 16], &[2, 0, 1]),
    (
        "json",
        245,
        &[1],
        &[27, 0, 1, 0, 26, 0, 11, 0, 1, 0, 2, 12, 0, b'a', 2, 0, 14, 0, 5, 1, 0, 15, 10, 0, 15, 2, 0xCA, 0xFE],
    ),
    ("vector", 242, &[1], &[4, 0, 0, 0x80, 0x3F]),
    ("geometry", 255, &[1], &[22, 0, 0, 0, 0, 1, 7, 0, 0, 0, 1, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0]),
];

#[tokio::test]
async fn damaged_events_give_errors_or_rows_and_never_panic() {
    let column = |&(r#type, ..): &(&str, _, _, _)| Column {
        r#type: r#type.into(),
        length: column_type(r#type).and_then(|read| read.length),
        scale: column_type(r#type).and_then(|read| read.scale),
        data_type: r#type.split('(').next().unwrap().into(),
        charset: "utf8mb4".into(),
        labels: vec!["a".into(); if ["enum", "set"].contains(&r#type) { 2 } else { 0 }],
        ..Default::default()
    };
    let schema = TableSchema { columns: COLUMNS.iter().map(column).collect(), ..Default::default() };
    let never_asked = Database::new("mysql://nobody@127.0.0.1:1", None).unwrap();
    let plan = Plan::new(&schema, &mut CharsetDecoders::new(never_asked, Default::default())).await.unwrap();
    let (count, metadata) = (COLUMNS.len() as u8, COLUMNS.map(|column| column.2).concat());
    let types = COLUMNS.map(|column| column.1);
    let map = [&[0; 8][..], b"\x01d\0\x01t\0", &[count], &types, &[metadata.len() as u8], &metadata, &[0, 0, 1, 1, 0]]
        .concat();
    let event = [&[0; 8][..], &[count, 0xFF, 0xFF, 0, 0], &COLUMNS.map(|column| column.3).concat()].concat();
    let count_rows = |map: &[u8], event: &[u8]| {
        let fields = plan.fields(&TableMap::decode(map, ddlgate_sql::Dialect::MySql).ok()?).ok()?;
        RowsEvent::decode(23, event).ok()?.changes(&fields).try_fold(0, |count, change| change.ok().map(|_| count + 1))
    };
    assert_eq!(count_rows(&map, &event), Some(1));
    for length in 14..event.len() {
        assert_eq!(count_rows(&map, &event[..length]), None);
    }

    let mut random = fastrand::Rng::with_seed(1);
    let refused = (0..20_000).filter(|_| {
        let mut both = [map.clone(), event.clone()];
        for _ in 0..random.usize(1..4) {
            let bytes = &mut both[usize::from(random.u8(..4) > 0)];
            let index = random.usize(..bytes.len());
            bytes[index] = [0, 0xFF, random.u8(..)][random.usize(..3)];
        }
        count_rows(&both[0], &both[1]).is_none()
    });
    assert!((1..20_000).contains(&refused.count()));
}

#[test]
fn a_deeply_nested_geometry_needs_no_stack() {
    let collection_of = |members: u8| [1, 7, 0, 0, 0, members, 0, 0, 0];
    let stored = [&[0; 4][..], &collection_of(1).repeat(100_000), &collection_of(0)].concat();
    assert!(geometry::to_text(&stored).unwrap().ends_with(&format!("EMPTY{}", ")".repeat(100_000))));
}

#[test]
fn json_whose_offsets_loop_or_share_their_bytes_is_refused() {
    // An array whose one member is itself.
    assert!(json::decode(&[2, 1, 0, 7, 0, 2, 0, 0]).is_err());
    // Arrays whose two members are the same bytes, which would make 2^60 values.
    let mut stored = vec![0, 0, 4, 0];
    for _ in 0..60 {
        let [low, high] = (stored.len() as u16 + 10).to_le_bytes();
        stored.splice(..0, [2, 0, low, high, 2, 10, 0, 2, 10, 0]);
    }
    assert!(json::decode(&[&[2][..], &stored].concat()).is_err());
}
