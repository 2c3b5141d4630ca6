//! ddlgate's own processes, and their kills.

use std::{
    cell::RefCell,
    fs::{self, File},
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use ddlgate_tests::*;
use fastrand::Rng;
use tempfile::TempDir;

use super::Run;

const RELEASE_BEGINS: &str = "going to stop and start the applier";
const RELEASE_ENDS: &str = "started the applier again";
const ADVICE_TO_KILL: &str = "kill -9 the server";

struct Agent {
    name: String,
    command: Command,
    process: Option<Process>,
    /// When it is started again, if it is down.
    back_at: Instant,
    /// The standard output of each of its lives.
    outputs: Vec<PathBuf>,
    log_bytes_read: usize,
    is_releasing: bool,
    advises_a_kill: bool,
}

impl Agent {
    fn start(&mut self, folder: &TempDir) {
        let output = folder.path().join(format!("{} {}", self.name, self.outputs.len()));
        self.process = Some(Process::spawn_into(&mut self.command, File::create(&output).unwrap()));
        self.outputs.push(output);
        self.log_bytes_read = 0;
    }

    fn read_log(&mut self, run: &Run) {
        let Some(log) = self.process.as_ref().map(Process::log) else { return };
        for line in log[self.log_bytes_read..].split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            self.log_bytes_read += line.len();
            assert!(!line.contains("panicked"), "{}: {line}", self.name);
            if line.contains("gtid=") || line.contains("ERROR") {
                run.say(&format!("{}: {}", self.name, line.trim_end()));
            }
            self.is_releasing = (self.is_releasing || line.contains(RELEASE_BEGINS)) && !line.contains(RELEASE_ENDS);
            self.advises_a_kill |= line.contains(ADVICE_TO_KILL);
            run.count("replica released by its guard", line.contains(RELEASE_ENDS).into());
        }
    }

    fn kill(&mut self, run: &Run, down_for: Duration) {
        let Some(process) = &mut self.process else { return };
        assert!(process.is_running(), "{} ended by itself", self.name);
        process.kill();
        self.read_log(run);
        run.reach(&format!("kill -9 of {}", self.name));
        if std::mem::take(&mut self.is_releasing) {
            run.reach("guard killed in a release");
        }
        (self.process, self.back_at) = (None, Instant::now() + down_for);
    }
}

fn guard_of(replica: &MariaDb) -> String {
    format!("{}'s guard", replica.name)
}

pub struct Programs {
    agents: RefCell<Vec<Agent>>,
    folder: TempDir,
}

impl Programs {
    pub fn start(gate: &Gate, chain: &Chain) -> Self {
        // Made now, so that nothing is compacted before tail has begun.
        gate.run(&format!("feed create {FEED} --dialect mariadb"));
        gate.run(&format!("tier create tail --feed {FEED}"));
        let source = chain.primary.url("producer");
        let mut lines = vec![
            ("the producer".to_owned(), format!("agent binlog --source {source} --from earliest")),
            ("tail".to_owned(), format!("tail --tier tail --source {source}")),
        ];
        for replica in &chain.replicas {
            let (name, url) = (replica.name, replica.url("guard"));
            lines.push((guard_of(replica), format!("agent replica --tier {name} --replica {url}")));
        }
        let folder = TempDir::new().unwrap();
        let agent = |(name, words): (String, String)| {
            let mut command = gate.cli(&format!("{words} --feed {FEED}"));
            command.env("DDLGATE_PASSWORD", PASSWORD);
            let mut agent = Agent {
                name,
                command,
                process: None,
                back_at: Instant::now(),
                outputs: Vec::new(),
                log_bytes_read: 0,
                is_releasing: false,
                advises_a_kill: false,
            };
            agent.start(&folder);
            agent
        };
        Self { agents: RefCell::new(lines.into_iter().map(agent).collect()), folder }
    }

    /// Starts the agents that are due. None may have ended by itself.
    pub fn look_after(&self, run: &Run) {
        for agent in self.agents.borrow_mut().iter_mut() {
            agent.read_log(run);
            match &mut agent.process {
                Some(process) => assert!(process.is_running(), "{} ended by itself", agent.name),
                None if Instant::now() >= agent.back_at => agent.start(&self.folder),
                None => {}
            }
        }
    }

    /// Kills the coordinator and the agents in shuffled turns until the run is over, and leaves the coordinator running.
    pub async fn kill(&self, gate: &mut Gate, run: &Run, mut random: Rng) {
        let (mut turns, mut next_kill) = (Vec::new(), Instant::now());
        while !run.is_over.get() {
            tokio::time::sleep(Duration::from_millis(50)).await;
            self.look_after(run);
            // Some stay away for long enough that a replica gets stuck.
            let longest = if random.u8(..4) == 0 { 4_000 } else { 500 };
            let down_for = Duration::from_millis(random.u64(..longest));
            // A release is too short for a turn to hit it often.
            for guard in self.agents.borrow_mut().iter_mut().filter(|agent| agent.is_releasing) {
                if random.u8(..6) == 0 {
                    guard.kill(run, down_for);
                }
            }
            if Instant::now() < next_kill {
                continue;
            }
            if turns.is_empty() {
                turns = (0..self.agents.borrow().len()).map(Some).chain([None]).collect();
                random.shuffle(&mut turns);
            }
            match turns.pop().unwrap() {
                Some(agent) => self.agents.borrow_mut()[agent].kill(run, down_for),
                None => Self::kill_coordinator(gate, run, down_for).await,
            }
            next_kill = Instant::now() + Duration::from_millis(random.u64(..3_000));
        }
    }

    async fn kill_coordinator(gate: &mut Gate, run: &Run, down_for: Duration) {
        assert!(gate.server.is_running(), "the coordinator ended by itself");
        if gate.status().await.compacted_through > 0 {
            run.count("history compacted", 1);
        }
        gate.server.kill();
        run.reach("kill -9 of the coordinator");
        tokio::time::sleep(down_for).await;
        gate.restart().await;
    }

    pub fn is_releasing(&self, replica: &MariaDb) -> bool {
        self.agents.borrow().iter().any(|agent| agent.name == guard_of(replica) && agent.is_releasing)
    }

    /// Whether the replica's guard has asked for its kill since the last time.
    pub fn take_advice_to_kill(&self, replica: &MariaDb) -> bool {
        let name = guard_of(replica);
        let mut agents = self.agents.borrow_mut();
        std::mem::take(&mut agents.iter_mut().find(|agent| agent.name == name).unwrap().advises_a_kill)
    }

    /// What each life of tail printed.
    pub fn printed(&self) -> Vec<Vec<u8>> {
        let agents = self.agents.borrow();
        let tail = agents.iter().find(|agent| agent.name == "tail").unwrap();
        tail.outputs.iter().map(|output| fs::read(output).unwrap()).collect()
    }
}
