//! Generated DDL runs on a real server, and after each statement the catalog has to agree with it. `CheckDdl`
//! has to have foretold that.
//!
//! `docs/testing.md` lists the variables that make it run longer, or against another server.

mod copy;
mod details;
mod episode;
mod faults;
mod generator;
mod rows;
mod upstream;

use std::env;

use ddlgate_tests::{Flavor, Gate, MariaDb};
use episode::Bench;

/// Nothing here has to survive a crash, and a DDL is mostly waiting for the disk.
const CHEAP_DDL: &str = "--sync-binlog=0 --innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=0 \
                         --innodb-file-per-table=0 --innodb-stats-persistent=0";

#[tokio::test]
async fn the_catalog_agrees_with_mariadb_after_each_generated_statement() {
    run(Flavor::MariaDb, "--debug-no-sync", 1500).await;
}

#[tokio::test]
async fn the_catalog_agrees_with_mariadb_11_after_each_generated_statement() {
    run(Flavor::MariaDb11, "--debug-no-sync", 800).await;
}

#[tokio::test]
async fn the_catalog_agrees_with_a_mysql_source_after_each_generated_statement() {
    run(Flavor::MySql, "--innodb-flush-method=nosync", 600).await;
}

fn number(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |value| value.parse().unwrap())
}

async fn run(flavor: Flavor, no_sync: &str, statements: u64) {
    let mut own_server = None;
    let url = match env::var("DIFFERENTIAL_SERVER") {
        Ok(url) => url,
        Err(_) => {
            let flags: Vec<_> = CHEAP_DDL.split(' ').chain([no_sync]).collect();
            own_server.insert(MariaDb::new_as(flavor, &flags).await).url("root")
        }
    };
    let (seeds, wanted): (Box<dyn Iterator<Item = u64>>, _) = match env::var("DIFFERENTIAL_REPLAY") {
        Ok(list) => (Box::new(list.leak().split(',').map(|seed| seed.parse().unwrap())), u64::MAX),
        Err(_) => (Box::new(number("DIFFERENTIAL_SEED", 1)..), number("DIFFERENTIAL_STATEMENTS", statements)),
    };
    let gate = Gate::start().await;
    let mut bench = Bench::new(&url, &gate.client).await;
    bench.compare_details().await;
    let mut failed_seeds = Vec::new();
    for seed in seeds {
        if let Err(failure) = bench.episode(seed).await {
            println!("seed {seed}: {failure}\n");
            failed_seeds.push(seed.to_string());
        }
        let is_done = bench.tally.accepted >= wanted;
        if is_done || seed % 10 == 0 {
            println!("through seed {seed}: {:?}", bench.tally);
        }
        if is_done {
            let tally = &bench.tally;
            assert!(tally.filled_values > 2 * tally.filled_expressions, "too few origin defaults are computed");
            assert!(tally.foretold * 100 >= tally.accepted * 99, "the check foretells fewer than 99%: {tally:?}");
            break;
        }
    }
    assert!(failed_seeds.is_empty(), "repeat with DIFFERENTIAL_REPLAY={}", failed_seeds.join(","));
}
