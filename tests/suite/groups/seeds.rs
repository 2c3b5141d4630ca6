//! Three shards on a MariaDB and a MySQL run the same seeded migrations, each in its own order and time, while every process
//! is killed. The suite has a few seeds, and `tests/copies` has more.

#[path = "../../../server/core/tests/simulation/groups/scripts.rs"]
#[expect(dead_code, reason = "real servers know their rows themselves")]
mod scripts;

use std::{
    env, fs,
    time::{Duration, Instant},
};

use ddlgate_tests::*;
use fastrand::Rng;
use tokio::sync::RwLock;

use self::scripts::{Entry, Options};
use super::{FEEDS, Merging, ROUTE, SHARD_COLUMN, start_server};
use crate::{
    copies::writers::Journal,
    scripts::emptied,
    soak::{pause, setting},
};

const SHARDS: u32 = 3;

#[derive(Debug, Clone, Copy)]
enum Victim {
    Agent(usize),
    Producer(usize),
    Coordinator,
    Source(usize),
    Target,
}

#[tokio::test]
async fn a_merged_table_ends_as_the_union_of_its_shards() {
    let (first, count) = (setting("COPIES_SEED", 1), setting("COPIES", 3));
    let (mut east, mut west, mut target, mut other) = tokio::join!(
        start_server(Flavor::MariaDb, 1),
        start_server(Flavor::MySql, 2),
        start_server(Flavor::MariaDb, 3),
        start_server(Flavor::MySql, 4)
    );
    let (journal, mut failures) = (Journal::default(), Vec::new());
    for seed in first..first + count {
        if (target.flavor == Flavor::MySql) != (seed % 2 == 0) {
            (target, other) = (other, target);
        }
        let merging = RwLock::new(Merging::on([east, west], target).await);
        let (verdict, text) = (play(seed, &merging, &journal).await, journal.text.take());
        match verdict {
            Ok(()) => println!("seed {seed} has passed"),
            Err(failure) => {
                let path = env::temp_dir().join(format!("ddlgate-shards-{seed}-{}.sql", std::process::id()));
                fs::write(&path, text).unwrap();
                println!("seed {seed}: {failure}\nits statements, kills and logs are in {}", path.display());
                failures.push(seed);
            }
        }
        let Merging { sources: [one, two], target: used, .. } = merging.into_inner();
        (east, west, target) = tokio::join!(emptied(one), emptied(two), emptied(used));
    }
    journal.counts.borrow().iter().for_each(|(kind, count)| println!("{count:8} {kind}"));
    assert!(failures.is_empty(), "these seeds have failed: {failures:?}");
}

/// Two seeds in three have a shard column. The shards of the others join before the first migration, and do not differ.
async fn play(seed: u64, merging: &RwLock<Merging>, journal: &Journal) -> Result<(), String> {
    let (mut random, has_column) = (Rng::with_seed(seed), !seed.is_multiple_of(3));
    let flags = format!("{ROUTE} {} --log info", if has_column { SHARD_COLUMN } else { "" });
    let scripts = scripts::draw(&mut random, SHARDS, Options { ids_overlap: has_column, shards_differ: has_column });
    let homes = [0, 1, random.usize(..2)];
    let run = async |shard: usize, entry: &Entry| {
        let sql = entry.sql.replace("{t}", &format!("shop_{}.orders_{shard}", FEEDS[homes[shard]]));
        merging.read().await.sources[homes[shard]].try_rows(&sql).await.expect(&sql);
        journal.note(&format!("{sql};"));
        journal.count(if entry.is_ddl { "DDL" } else { "write" }, 1);
    };

    let existing = |shard: usize| scripts[shard][1..].iter().take_while(|entry| !entry.is_ddl).count() + 1;
    for (shard, script) in scripts.iter().enumerate() {
        for entry in &script[..existing(shard)] {
            run(shard, entry).await;
        }
    }
    let spawn = async |source| merging.read().await.spawn_agent(source, &flags);
    let mut agents = [spawn(0).await, spawn(1).await];
    if !has_column {
        until_caught_up(&*merging.read().await, &mut agents).await?;
    }

    let mut victims = Vec::from_iter([0, 1, 0, 1, 0, 1].map(Victim::Agent));
    victims.extend([Victim::Coordinator, Victim::Producer(random.usize(..2))]);
    victims.extend([Victim::Target, Victim::Source(random.usize(..2))].into_iter().filter(|_| random.u8(..4) == 0));
    random.shuffle(&mut victims);
    let play_script = async |shard: usize, mut random: Rng| {
        let slowness = random.u64(20..250);
        pause(&mut random, 1500).await;
        for entry in &scripts[shard][existing(shard)..] {
            pause(&mut random, slowness).await;
            run(shard, entry).await;
        }
    };
    let writers = futures_util::future::join_all((0..homes.len()).map(|shard| play_script(shard, random.fork())));
    let kill = async {
        for victim in victims {
            pause(&mut random, 1200).await;
            let merging = &mut *merging.write().await;
            match victim {
                Victim::Agent(source) if agents[source].is_running() => {
                    agents[source].kill();
                    journal.note(&format!("/* The agent of {} has said:\n{}*/", FEEDS[source], agents[source].log()));
                    agents[source] = merging.spawn_agent(source, &flags);
                }
                Victim::Agent(_) => continue,
                Victim::Producer(source) => {
                    merging.producers[source].kill();
                    merging.producers[source] = merging.spawn_producer(source);
                }
                Victim::Coordinator => merging.gate.restart().await,
                Victim::Source(source) => restart(&mut merging.sources[source]).await,
                Victim::Target => restart(&mut merging.target).await,
            }
            journal.note(&format!("-- {victim:?} is back from a kill"));
            journal.count(&format!("kill -9 of {victim:?}"), 1);
        }
    };
    tokio::join!(writers, kill);

    let merging = merging.read().await;
    let caught_up = until_caught_up(&merging, &mut agents).await;
    for (feed, agent) in FEEDS.iter().zip(&agents) {
        journal.note(&format!("/* The agent of {feed} has said:\n{}*/", agent.log()));
    }
    journal.note(&format!("/*\n{}*/", merging.gate.run("group show g")));
    caught_up
}

async fn restart(server: &mut MariaDb) {
    server.kill();
    server.start().await;
}

/// A snapshot may still be under way when the agents have passed the ends of their logs.
async fn until_caught_up(merging: &Merging, agents: &mut [Process]) -> Result<(), String> {
    let (began, patience) = (Instant::now(), Duration::from_secs(setting("COPIES_PATIENCE", 300)));
    loop {
        if let Some(ended) = agents.iter_mut().position(|agent| !agent.is_running()) {
            return Err(format!("an agent has ended by itself: {}", agents[ended].log()));
        }
        let verdict = match merging.has_caught_up().await {
            true => merging.difference().await,
            false => Err(format!("it does not catch up: {:?} {:?}", merging.holds(0).await, merging.holds(1).await)),
        };
        if verdict.is_ok() || began.elapsed() > patience {
            return verdict;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
