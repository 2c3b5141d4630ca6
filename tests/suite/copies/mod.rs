//! Seeded workloads of rows and DDLs, whose copies must equal their source though every process is killed on the way.
//! Each source has a copy on MariaDB, one on MySQL, and one from the lines of `tail --snapshot`. Other seeds go through
//! Debezium or `agent publish`, and Kafka. The suite has a few seeds, and `tests/copies` has more.
//!
//! The seed fixes what is drawn. It cannot fix when a kill lands, so a run does not replay exactly.

pub mod judge;
mod reader;
mod seed;
pub mod way;
mod workload;
pub mod writers;

use std::{env, fs, panic::AssertUnwindSafe};

use ddlgate_tests::*;
use futures_util::FutureExt;

use self::{way::Way, writers::Journal};
use crate::{scripts::emptied, soak::setting};

const TARGETS: [Flavor; 2] = [Flavor::MariaDb, Flavor::MySql];

#[tokio::test]
async fn the_copies_of_mariadb_equal_it() {
    play_seeds(Flavor::MariaDb, 2, async || Way::Binlog).await;
}

#[tokio::test]
async fn the_copies_of_a_mysql_source_equal_it() {
    play_seeds(Flavor::MySql, 2, async || Way::Binlog).await;
}

#[tokio::test]
async fn a_copy_through_debezium_equals_its_source() {
    play_seeds(source_of_topics(), 1, Way::debezium).await;
}

#[tokio::test]
async fn a_copy_through_a_published_topic_equals_its_source() {
    play_seeds(source_of_topics(), 1, async || Way::Published(Broker::start().await)).await;
}

/// `COPIES_SOURCE` is mysql or mariadb. Most other tests of topics have MariaDB.
fn source_of_topics() -> Flavor {
    match env::var("COPIES_SOURCE").as_deref() {
        Ok("mariadb") => Flavor::MariaDb,
        Ok("mysql") | Err(_) => Flavor::MySql,
        Ok(other) => panic!("COPIES_SOURCE is mysql or mariadb, and not {other:?}"),
    }
}

async fn start(source: Flavor) -> (MariaDb, Vec<MariaDb>) {
    let targets = futures_util::future::join_all(TARGETS.map(|flavor| MariaDb::new_as(flavor, &["--server-id=2"])));
    tokio::join!(MariaDb::new_as(source, &[]), targets)
}

/// `COPIES` overrides the number of seeds.
async fn play_seeds(flavor: Flavor, seeds: u64, way: impl AsyncFn() -> Way) {
    let (first, count) = (setting("COPIES_SEED", 1), setting("COPIES", seeds));
    let (journal, mut clean, mut failures) = (Journal::default(), None, Vec::new());
    for seed in first..first + count {
        let ((mut source, mut targets), mut way) = match clean.take() {
            Some(servers) => servers,
            None => tokio::join!(start(flavor), way()),
        };
        let played = seed::play(seed, (&mut source, &mut way, &mut targets), &journal, seed == 1);
        let verdicts = AssertUnwindSafe(played).catch_unwind().await;
        let (text, failed_before) = (journal.text.take(), failures.len());
        let is_whole = verdicts.is_ok();
        for (copy, verdict) in verdicts.unwrap_or_else(|_| vec![("any copy".into(), Err("it panicked".into()))]) {
            let pair = format!("{flavor:?} to {copy}");
            journal.count(&format!("{} seeds of {pair}", if verdict.is_ok() { "passed" } else { "FAILED" }), 1);
            if let Err(failure) = verdict {
                println!("seed {seed}, {pair}: {failure}");
                failures.push(format!("seed {seed}, {pair}"));
            }
        }
        if failures.len() > failed_before {
            let path = env::temp_dir().join(format!("ddlgate-copies-{flavor:?}-{seed}-{}.sql", std::process::id()));
            fs::write(&path, text).unwrap();
            println!("its statements, kills and logs are in {}", path.display());
        } else {
            println!("seed {seed} of {flavor:?} has passed");
        }
        if is_whole && seed + 1 < first + count {
            let targets = futures_util::future::join_all(targets.into_iter().map(emptied));
            clean = Some((tokio::join!(emptied(source), targets), way));
        }
    }
    for (kind, count) in journal.counts.borrow().iter() {
        println!("{count:8} {kind}");
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
