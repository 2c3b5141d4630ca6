//! The primary of a chain A -> B -> C dies in an ALTER again and again, under writes. Nobody helps, and after each crash
//! every tier must equal the primary. The suite has a few crashes; `tests/crashes` has a hundred on each version.

use std::time::Duration;

use ddlgate_tests::*;
use fastrand::Rng;
use futures_util::{StreamExt, stream};

use super::{
    Run, judge, pause, setting,
    workload::{self, Rows},
};

/// Each release costs a replica one of its three slots for early ALTERs. With none left, there would be nothing to heal.
const CRASHES_PER_CHAIN: u64 = 3;
const WINDOWS: [Window; 4] = [Window::Copy, Window::Online, Window::Recovered, Window::AfterOnlineCopy];

on_each_mariadb!(every_crash_heals_unaided);

async fn every_crash_heals_unaided(flavor: Flavor) {
    let (first_seed, crashes) = (setting("CRASHES_SEED", 1), setting("CRASHES", CRASHES_PER_CHAIN));
    let run = &Run::new(Duration::ZERO);
    let chains = (0..crashes.div_ceil(CRASHES_PER_CHAIN))
        .map(|n| crash_a_chain(flavor, first_seed + n, CRASHES_PER_CHAIN.min(crashes - n * CRASHES_PER_CHAIN), run));
    stream::iter(chains).buffer_unordered(setting("CRASHES_AT_ONCE", 2) as usize).collect::<()>().await;
    assert_eq!(run.counts.borrow()["healed"] as u64, crashes);
    println!("{flavor:?}: {:?}", run.counts.borrow());
}

async fn crash_a_chain(flavor: Flavor, seed: u64, crashes: u64, run: &Run) {
    let mut random = Rng::with_seed(seed);
    let (mut chain, gate) = (Chain::start_as(flavor, 2, &[]).await, Gate::start().await);
    let retry = random.choice([1, 1, 2, 4, 8]).unwrap();
    chain.replicas[0].run(&format!("STOP SLAVE; CHANGE MASTER TO master_connect_retry = {retry}; START SLAVE")).await;
    let producer = gate.producer(&chain.primary, "").await;
    let mut agents = gate.guards(&chain.replicas).await;
    agents.push(producer);
    for _ in 0..crashes {
        let (rows, writing, for_rows) = (Rows::new(&chain.primary), Run::new(Duration::ZERO), random.fork());
        let crash = async {
            crash_in_an_alter(&mut chain, &rows, &mut random, run, &format!("seed {seed}, retry {retry} s")).await;
            pause(&mut random, retry * 1_000 + 1_000).await;
            writing.is_over.set(true);
        };
        tokio::join!(crash, rows.write(&writing, for_rows));

        chain.until_caught_up().await;
        gate.until_read(&chain.primary).await;
        gate.until_owed_by(&[]).await;
        for replica in &chain.replicas {
            until("the dead ALTER to be gone", async || Chain::alter_workers(replica).await.is_empty()).await;
        }
        chain.until_settings_are_back().await;
        judge::replicas_equal_the_primary(&chain, &gate).await;
        assert!(agents.iter_mut().all(Process::is_running));
        run.count("healed", 1);
    }
}

async fn crash_in_an_alter(chain: &mut Chain, rows: &Rows, random: &mut Rng, run: &Run, about: &str) {
    let tables = workload::tables(&mut chain.primary.connect().await).await.unwrap();
    let (table, window) = (random.choice(&tables).unwrap(), random.choice(WINDOWS).unwrap());
    // MariaDB 11 cannot replicate a recovered ALTER that leaves the collation to the session. The tests of drift have one.
    let (name, sql) = (&table.name, table.reshape(random).replace("CHARACTER SET utf8mb4", "COLLATE utf8mb4_bin"));
    run.say(&format!("{about}: {sql}, held at {window:?}"));
    rows.spare(Some(name)).await;
    chain.primary.run(&format!("INSERT IGNORE INTO {name} (id) VALUES (2)")).await;
    let definition = async |chain: &Chain| chain.primary.rows(&format!("SHOW CREATE TABLE {name}")).await;
    let before = definition(chain).await;
    chain.pause_alter_of(name, &sql, window).await;
    pause(random, 600).await;
    chain.crash_primary().await;
    run.count(&format!("{window:?}"), 1);
    run.count("completed by recovery", (definition(chain).await != before).into());

    // What follows a recovered ALTER at once decides how it harms a replica.
    let tables = workload::tables(&mut chain.primary.connect().await).await.unwrap();
    let burst: String =
        (0..random.u8(..40)).map(|_| random.choice(&tables).unwrap().change_rows(random) + ";").collect();
    chain.primary.run(&format!("{}{burst} DO 0", workload::LENIENT)).await;
    rows.spare(None).await;
}
