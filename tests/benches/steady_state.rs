//! Whether compaction holds a server's memory and disk flat: a run, and then one ten times as long, on one server.
//!
//! Each round creates, alters, loads and drops a table of a name that never comes again.

use std::{env, fs, path::Path, time::Duration};

use ddlgate_client::{Client, ConsumerName, File, Key, Rows, Statement, Table};
use ddlgate_tests::*;
use futures_util::future::join_all;

const FEEDS: u64 = 8;

#[tokio::main]
async fn main() {
    let seconds = env::var("DDLGATE_BENCH_SECONDS").map_or(60, |text| text.parse().unwrap());
    let gate = Gate::start_with(&["--retention", "5s"]).await;
    for feed in 0..FEEDS {
        gate.run(&format!("feed create f{feed} --dialect mysql"));
        gate.run(&format!("tier create lake --feed f{feed}"));
    }
    let mut peaks = Vec::new();
    for seconds in [seconds, 10 * seconds] {
        let end = tokio::time::Instant::now() + Duration::from_secs(seconds);
        let sample = async {
            let mut peak = [0; 2];
            while tokio::time::Instant::now() < end {
                peak = [peak[0].max(gate.server.resident_bytes()), peak[1].max(bytes_in(&gate.data_dir()))];
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            peak.map(|bytes| bytes as f64 / f64::from(1 << 20))
        };
        let (ddls, peak) = tokio::join!(join_all((0..FEEDS).map(|feed| work(&gate.client, feed, end))), sample);
        let ddls: u64 = ddls.into_iter().sum();
        println!("{seconds} s, {ddls} DDLs: peak memory {:.0} MiB, peak disk {:.0} MiB", peak[0], peak[1]);
        peaks.push(peak);
    }
    println!("long run to short: memory {:.2}, disk {:.2}", peaks[1][0] / peaks[0][0], peaks[1][1] / peaks[0][1]);
}

/// At a fixed rate, so that the retention holds the same amount throughout. Returns how many DDLs it made.
async fn work(client: &Client, feed: u64, end: tokio::time::Instant) -> u64 {
    let feed = format!("f{feed}");
    let mut producer = client.join_producer(&feed, "").await.unwrap();
    let mut consumer = client.join_consumer(&ConsumerName::new(&feed, "lake")).await.unwrap();
    let (began_at, mut rounds) = (producer.watermark(), tokio::time::interval(Duration::from_millis(50)));
    let mut at = began_at;
    while rounds.tick().await < end {
        let table = Table::new("d", format!("t{at}"));
        let statements = [
            format!("CREATE TABLE d.t{at} (c{at} INT)"),
            format!("ALTER TABLE d.t{at} ADD e{at} TEXT"),
            format!("DROP TABLE d.t{at}"),
        ];
        for (n, sql) in statements.into_iter().enumerate() {
            at += 10;
            producer.register_ddl(at, &Statement::new(sql)).await.unwrap();
            producer.advance_watermark(at + 5, "").await.unwrap();
            let loads = [Rows::new(table.clone(), at + 1, at + 5).into(), File::new(table.clone(), at, 1).into()];
            let keys: Vec<Key> = [Key::ddl(at)].into_iter().chain(loads.into_iter().filter(|_| n < 2)).collect();
            consumer.check(&keys, at + 5).await.unwrap();
            consumer.mark(&keys).await.unwrap();
        }
    }
    (at / 10).saturating_sub(began_at / 10)
}

fn bytes_in(directory: &Path) -> u64 {
    fs::read_dir(directory).unwrap().filter_map(|entry| entry.ok()?.metadata().ok()).map(|file| file.len()).sum()
}
