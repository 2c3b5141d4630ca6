//! What a verdict costs in a large feed, against a small one in the same run. A scan would show as a ratio near the
//! ratio of the sizes.

use std::{hint::black_box, sync::Arc, time::Instant};

use ddlgate_core::*;

const SMALL: u64 = 100;
const LARGE: u64 = 100_000;
const DDLS_PER_TABLE: u64 = 3;
const CHECKS: u64 = 100_000;
const READS: u64 = 10_000;

fn consumer() -> ConsumerId {
    ConsumerId { tier: "x".into(), ..Default::default() }
}

fn ddl(position: u64) -> DdlId {
    DdlId { position: Position(position), ordinal: 0 }
}

fn rows(table: u64, tables: u64) -> Key {
    let table = TableName { database: "d".into(), name: format!("t{table}").into() };
    Key::Rows(RowsKey { table, first: Position(1), last: Position(tables * DDLS_PER_TABLE), lane: Name::default() })
}

/// Each table has pending rows and pending DDLs, and a DROP DATABASE waits behind them all.
fn feed_of(tables: u64) -> Result<Feed, Error> {
    let settings = FeedSettings {
        dialect: Dialect::MySql,
        producers: vec![],
        ignore_name_case: false,
        initial_watermark: Position::ZERO,
    };
    let mut feed = Feed::create(&settings, "bench".into())?.reply;
    feed.execute(&CreateTier {
        tier: "x".into(),
        mode: TierMode::Gated,
        consumers: vec![],
        initial_checkpoint: Position::ZERO,
    })?;
    let last = tables * DDLS_PER_TABLE + 1;
    for position in 1..=last {
        let sql =
            if position == last { "DROP DATABASE d".into() } else { format!("TRUNCATE d.t{}", position % tables) };
        let statement = Arc::new(Statement { sql, ..Default::default() });
        feed.execute(&RegisterDdl {
            producer: Default::default(),
            id: ddl(position),
            statement,
            also_changes: vec![],
        })?;
    }
    let (producer, resume_token, source_position) = Default::default();
    feed.execute(&AdvanceWatermark { producer, watermark: Position(last), resume_token, source_position })?;
    for table in 0..tables {
        feed.execute(&CheckKeys { consumer: consumer(), keys: vec![rows(table, tables)], ..Default::default() })?;
    }
    feed.execute(&CheckKeys { consumer: consumer(), seen_through: Position(last), ..Default::default() })?;
    Ok(feed)
}

fn microseconds_per_check(feed: &mut Feed, key: impl Fn(u64) -> Key) -> Result<f64, Error> {
    let checks: Vec<_> =
        (0..CHECKS).map(|n| CheckKeys { consumer: consumer(), keys: vec![key(n)], ..Default::default() }).collect();
    let began = Instant::now();
    for check in &checks {
        black_box(feed.execute(check)?);
    }
    Ok(began.elapsed().as_secs_f64() * 1e6 / CHECKS as f64)
}

fn main() -> Result<(), Error> {
    let mut feeds = [(SMALL, feed_of(SMALL)?), (LARGE, feed_of(LARGE)?)];
    // A prime stride visits the tables in an order that no cache can follow.
    let scattered = |n: u64, tables: u64| n * 7_919 % tables;
    type NthKey<'a> = &'a dyn Fn(u64, u64) -> Key;
    let keys: [(&str, NthKey); 3] = [
        ("rows", &|n, tables| rows(scattered(n, tables), tables)),
        ("a table's DDL", &|n, tables| Key::Ddl(ddl(tables + 1 + scattered(n, tables)))),
        ("DROP DATABASE", &|_, tables| Key::Ddl(ddl(tables * DDLS_PER_TABLE + 1))),
    ];
    println!("{:16}{SMALL:>9} tables{LARGE:>9} tables   ratio", "verdict on");
    for (name, key) in keys {
        let [small, large] = feeds.each_mut().map(|(tables, feed)| microseconds_per_check(feed, |n| key(n, *tables)));
        let (small, large) = (small?, large?);
        println!("{name:16}{small:13.1} us{large:13.1} us{:8.1}", large / small);
    }
    type Read = fn(&Feed);
    let reads: [(&str, Read); 2] = [
        ("a tier's watch", |feed| drop(black_box(feed.tier_state(&"x".into())))),
        ("a scrape", |feed| drop(black_box((feed.standing(), feed.vitals())))),
    ];
    for (name, read) in reads {
        let [small, large] = feeds.each_ref().map(|(_, feed)| {
            let began = Instant::now();
            (0..READS).for_each(|_| read(feed));
            began.elapsed().as_secs_f64() * 1e6 / READS as f64
        });
        println!("{name:16}{small:13.1} us{large:13.1} us{:8.1}", large / small);
    }
    Ok(())
}
