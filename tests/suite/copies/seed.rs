//! One seed: a workload on a source, the agents of one way to its copies, their kills, and the verdicts.

use std::{
    cell::Cell,
    fs::{self, File},
    time::{Duration, Instant},
};

use ddlgate_tests::*;
use fastrand::Rng;
use tempfile::NamedTempFile;

use super::{
    judge::{self, Column, Form},
    reader,
    way::{LINES, PUBLISHER, Way, tier_of},
    writers::{Journal, Writers},
};
use crate::{
    scripts::judge::end_position,
    soak::{pause, setting},
};

/// In each of the two halves: one that begins with the snapshots, and one that begins with copies that have caught up.
const DDLS: u32 = 8;

/// Only there to end the wait for a copy that is held.
fn patience() -> Duration {
    Duration::from_secs(setting("COPIES_PATIENCE", 300))
}

/// `agent apply`, `agent publish` or `tail`, through all of its lives.
struct Agent {
    tier: String,
    words: String,
    process: Process,
    /// It is not started again after this.
    failure: Option<String>,
}

#[derive(Clone, Copy)]
enum Victim {
    Agent(usize),
    Producer,
    Coordinator,
    Source,
    Target(usize),
    Broker,
    Connector,
}

pub struct Seed<'a> {
    source: &'a mut MariaDb,
    targets: &'a mut [MariaDb],
    journal: &'a Journal,
    way: &'a mut Way,
    agents: Vec<Agent>,
    producer: Process,
    gate: Gate,
    lines: NamedTempFile,
}

/// The verdict on each copy, under its tier's name. With `kills_all` every server is killed, and otherwise a third.
pub async fn play(
    seed: u64,
    (source, way, targets): (&mut MariaDb, &mut Way, &mut [MariaDb]),
    journal: &Journal,
    kills_all: bool,
) -> Vec<(String, Result<(), String>)> {
    let (mut random, is_debezium) = (Rng::with_seed(seed), matches!(way, Way::Debezium(..)));
    let (writers, gate) = (Writers::new(source, journal, is_debezium, &mut random).await, Gate::start().await);
    let (producer, lines) = (gate.producer(source, "").await, NamedTempFile::new().unwrap());
    let agents = way.begin(seed, source, targets).await.into_iter().map(|(tier, words)| {
        let words = format!("{words} --feed {FEED} --tier {tier} --log info");
        Agent { process: spawn(&gate, &words, &lines), tier, words, failure: None }
    });
    let agents = Vec::from_iter(agents);

    let mut servers = Vec::from_iter((0..targets.len()).map(Victim::Target));
    match way {
        Way::Binlog => servers.push(Victim::Source),
        Way::Published(_) => servers.extend([Victim::Source, Victim::Broker]),
        Way::Debezium(..) => {}
    }
    let mut victims = Vec::from_iter(servers.into_iter().filter(|_| random.u8(..3) == 0 || kills_all));
    let kills = if matches!(way, Way::Binlog) { 3 } else { 1 };
    victims.extend((0..kills * agents.len()).map(|index| Victim::Agent(index % agents.len())));
    victims.extend([Victim::Coordinator, Victim::Producer]);
    victims.extend(is_debezium.then_some(Victim::Connector));
    random.shuffle(&mut victims);

    let mut seed = Seed { source, targets, way, journal, agents, producer, gate, lines };
    for (half, victims) in victims.chunks(victims.len().div_ceil(2)).enumerate() {
        let (mut own, is_written) = (random.fork(), Cell::new(false));
        let write = async {
            writers.write(DDLS, &mut random).await;
            if half == 0 {
                writers.write_hard_cases().await;
            }
            is_written.set(true);
        };
        let kill = async {
            for victim in victims {
                pause(&mut own, if is_written.get() { 100 } else { 500 }).await;
                seed.kill(*victim, &writers).await;
            }
        };
        tokio::join!(write, kill);
        seed.until_caught_up().await;
    }
    seed.judge().await
}

fn spawn(gate: &Gate, words: &str, lines: &NamedTempFile) -> Process {
    Process::spawn_into(&mut gate.cli(words), File::options().append(true).open(lines).unwrap())
}

impl Agent {
    fn fail(&mut self, how: &str) {
        let log = self.process.log();
        let last = Vec::from_iter(log.lines().rev().take(3).map(|line| format!("\n    {line:.700}")));
        self.failure.get_or_insert(format!("{how}{}", String::from_iter(last.into_iter().rev())));
    }

    fn is_well(&mut self) -> bool {
        if !self.process.is_running() {
            self.fail("it ended by itself");
        }
        self.failure.is_none()
    }

    fn end(&mut self, journal: &Journal) {
        self.process.kill();
        journal.note(&format!("/* The agent of the tier {} has said:\n{}*/", self.tier, self.process.log()));
    }
}

impl Seed<'_> {
    async fn kill(&mut self, victim: Victim, writers: &Writers<'_>) {
        let name = match victim {
            Victim::Agent(index) => {
                let agent = &mut self.agents[index];
                if agent.is_well() {
                    agent.end(self.journal);
                    agent.process = spawn(&self.gate, &agent.words, &self.lines);
                }
                "an agent"
            }
            Victim::Producer => {
                assert!(self.producer.is_running(), "the producer ended by itself");
                self.producer.kill();
                self.producer = self.gate.spawn_producer(self.source, "");
                "the producer"
            }
            Victim::Coordinator => {
                self.gate.restart().await;
                "the coordinator"
            }
            Victim::Source => {
                until("a moment to kill the source", async || writers.may_source_be_killed()).await;
                self.source.kill();
                self.source.start().await;
                "the source"
            }
            Victim::Target(index) => {
                self.targets[index].kill();
                self.targets[index].start().await;
                "a target"
            }
            Victim::Broker => {
                self.way.kill_broker().await;
                "the broker"
            }
            Victim::Connector => {
                self.way.kill_connector().await;
                "the connector"
            }
        };
        self.journal.note(&format!("-- {name} is back from a kill"));
        self.journal.count(&format!("kill -9 of {name}"), 1);
    }

    /// The running agents must pass the end of the log.
    async fn until_caught_up(&mut self) {
        let (end, began) = (end_position(self.source).await, Instant::now());
        for agent in &mut self.agents {
            while agent.is_well() {
                let tiers = self.gate.status().await.tiers;
                if tiers.iter().any(|tier| tier.tier == agent.tier && tier.checkpoint >= end) {
                    break;
                }
                assert!(self.producer.is_running(), "the producer ended by itself");
                self.way.ensure_connector_runs().await;
                if began.elapsed() > patience() {
                    let explained = self.gate.cli(&format!("explain --feed {FEED} --tier {}", agent.tier)).output();
                    agent.fail(&format!(
                        "it does not reach {end}: {}",
                        String::from_utf8_lossy(&explained.unwrap().stdout)
                    ));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    /// A snapshot may still be under way, which a last run with `--until-caught-up` has to finish.
    async fn finish_agents(&mut self) {
        for agent in &mut self.agents {
            agent.is_well();
            agent.end(self.journal);
        }
        self.agents.sort_by_key(|agent| (agent.tier != PUBLISHER, agent.tier.clone(), agent.failure.is_none()));
        self.agents.dedup_by_key(|agent| agent.tier.clone());
        let began = Instant::now();
        for agent in self.agents.iter_mut().filter(|agent| agent.failure.is_none()) {
            agent.process = spawn(&self.gate, &format!("{} --until-caught-up", agent.words), &self.lines);
            while agent.process.is_running() && began.elapsed() < patience() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            agent.end(self.journal);
            if !agent.process.exit_status().await.success() {
                agent.fail("--until-caught-up failed or did not end");
            }
            // A copy may yet ask it for a snapshot.
            if agent.tier == PUBLISHER {
                agent.process = spawn(&self.gate, &agent.words, &self.lines);
            }
        }
    }

    async fn judge(mut self) -> Vec<(String, Result<(), String>)> {
        self.finish_agents().await;
        self.way.end().await;
        let (stored, mut verdicts) = (judge::read(self.source, Form::Bytes).await, Vec::new());
        self.journal.count("rows compared", stored.values().map(|table| table.rows.len()).sum());
        for Agent { tier, failure, .. } in &self.agents {
            let verdict = match (failure, self.targets.iter().find(|target| tier_of(target) == *tier)) {
                (Some(failure), _) => Err(failure.clone()),
                (None, Some(target)) => judge::compare_servers(self.source, stored.clone(), target).await,
                (None, None) if tier == LINES => self.judge_lines().await,
                (None, None) => continue,
            };
            verdicts.push((tier.clone(), verdict));
        }
        verdicts
    }

    async fn judge_lines(&self) -> Result<(), String> {
        let mut wanted = judge::read(self.source, Form::Printed).await;
        for column in wanted.values_mut().flat_map(|table| &mut table.columns) {
            *column = Column { collation: None, default: None, traits: Vec::new(), ..column.clone() };
        }
        let printed = String::from_utf8_lossy(&fs::read(&self.lines).unwrap()).into_owned();
        for kind in ["cascade", "bootstrap-start"] {
            self.journal.count(&format!("{kind} line"), printed.matches(&format!(r#","type":"{kind}","#)).count());
        }
        let verdict = reader::rebuild(&printed).and_then(|rebuilt| judge::compare(wanted, rebuilt));
        if verdict.is_err() {
            self.journal.note(&format!("/* Tail has printed:\n{printed}*/"));
        }
        verdict
    }
}
