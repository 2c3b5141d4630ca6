//! Seeded workloads of rows and DDLs, whose copies must equal their source though every process is killed on the way.
//! Each source has a copy on MariaDB, one on MySQL, and one from the lines of `tail --snapshot`. The suite has a few
//! seeds, and `tests/copies` has more.
//!
//! The seed fixes what is drawn. It cannot fix when a kill lands, so a run does not replay exactly.

pub mod judge;
mod reader;
mod seed;
mod workload;
mod writers;

use std::{env, fs, panic::AssertUnwindSafe};

use ddlgate_tests::*;
use futures_util::FutureExt;

use self::writers::Journal;
use crate::{scripts::emptied, soak::setting};

const TARGETS: [Flavor; 2] = [Flavor::MariaDb, Flavor::MySql];

#[tokio::test]
async fn the_copies_of_mariadb_equal_it() {
    play_seeds(Flavor::MariaDb).await;
}

#[tokio::test]
async fn the_copies_of_a_mysql_source_equal_it() {
    play_seeds(Flavor::MySql).await;
}

async fn start(source: Flavor) -> (MariaDb, Vec<MariaDb>) {
    let targets = futures_util::future::join_all(TARGETS.map(|flavor| MariaDb::new_as(flavor, &["--server-id=2"])));
    tokio::join!(MariaDb::new_as(source, &[]), targets)
}

async fn play_seeds(flavor: Flavor) {
    let (first, count) = (setting("COPIES_SEED", 1), setting("COPIES", 2));
    let copies = Vec::from_iter(TARGETS.iter().map(|target| format!("{target:?}")).chain(["lines".into()]));
    let (journal, mut clean, mut failures) = (Journal::default(), None, Vec::new());
    for seed in first..first + count {
        let (mut source, mut targets) = match clean.take() {
            Some(servers) => servers,
            None => start(flavor).await,
        };
        let played = seed::play(seed, &mut source, &mut targets, &journal, seed == 1);
        let verdicts = AssertUnwindSafe(played).catch_unwind().await;
        let (text, failed_before) = (journal.text.take(), failures.len());
        let is_whole = verdicts.is_ok();
        for (copy, verdict) in copies.iter().zip(verdicts.unwrap_or_else(|_| vec![Err("it panicked".into()); 3])) {
            let pair = format!("{flavor:?} to {copy}");
            journal.count(&format!("{} seeds of {pair}", if verdict.is_ok() { "passed" } else { "FAILED" }), 1);
            if let Err(failure) = verdict {
                println!("seed {seed}, {pair}: {failure}");
                failures.push(format!("seed {seed}, {pair}"));
            }
        }
        if failures.len() > failed_before {
            let path = env::temp_dir().join(format!("ddlgate-copies-{flavor:?}-{seed}.sql"));
            fs::write(&path, text).unwrap();
            println!("its statements, kills and logs are in {}", path.display());
        } else {
            println!("seed {seed} of {flavor:?} has passed");
        }
        if is_whole && seed + 1 < first + count {
            let targets = futures_util::future::join_all(targets.into_iter().map(emptied));
            clean = Some(tokio::join!(emptied(source), targets));
        }
    }
    for (kind, count) in journal.counts.borrow().iter() {
        println!("{count:8} {kind}");
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
