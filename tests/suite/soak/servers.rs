//! What happens to the MariaDB servers: DDLs, kills, and what a guard asks a person to do.

use std::time::{Duration, Instant};

use ddlgate_client::AlterState;
use ddlgate_tests::*;
use fastrand::Rng;

use super::{
    Run, judge, pause,
    programs::Programs,
    workload::{self, LENIENT, Rows, Table},
};

const REPLICAS: usize = 3;
const STUCK: &str = "SELECT id FROM information_schema.processlist \
    WHERE command = 'Slave_worker' AND state LIKE '%metadata lock' AND time_ms > 500";
const HEALS_WITHIN: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ending {
    Commit,
    Rollback,
    Crash,
}

#[derive(Debug, Clone, Copy)]
enum Act {
    /// An ALTER that stays open for a while.
    Alter(Ending),
    /// At any moment of a DDL.
    CrashPrimary,
    KillReplica(usize),
}

pub struct Servers<'a> {
    chain: Chain,
    is_down: [bool; REPLICAS],
    run: &'a Run,
    rows: &'a Rows,
    programs: &'a Programs,
    random: Rng,
}

impl<'a> Servers<'a> {
    pub async fn start_chain() -> Chain {
        let chain = Chain::start_with(REPLICAS, &[]).await;
        chain.primary.run("CREATE DATABASE e; CREATE TABLE e.t (id INT PRIMARY KEY, v INT)").await;
        chain
    }

    pub fn new(chain: Chain, run: &'a Run, rows: &'a Rows, programs: &'a Programs, random: Rng) -> Self {
        Self { chain, is_down: [false; REPLICAS], run, rows, programs, random }
    }

    pub fn into_chain(self) -> Chain {
        self.chain
    }

    /// Plays shuffled rounds of all acts, with DDLs between them, until the run has had enough.
    pub async fn play(&mut self) {
        let mut acts = Vec::new();
        while self.run.needs_more() {
            if acts.is_empty() {
                acts = [Ending::Commit, Ending::Rollback, Ending::Crash, Ending::Crash].map(Act::Alter).into();
                acts.extend((0..REPLICAS).map(Act::KillReplica).chain([Act::CrashPrimary]));
                self.random.shuffle(&mut acts);
            }
            match acts.pop().unwrap() {
                Act::Alter(ending) => self.alter(ending).await,
                Act::CrashPrimary => self.crash_in_a_ddl().await,
                Act::KillReplica(replica) => self.kill_replica(replica).await,
            }
            for _ in 0..self.random.u8(1..8) {
                let sql = self.draw_ddl(false).await;
                self.chain.primary.run(&format!("{LENIENT}{sql}")).await;
                pause(&mut self.random, 200).await;
            }
            if self.random.bool() {
                self.heal().await;
            }
        }
        self.run.is_over.set(true);
    }

    async fn tables(&self) -> Vec<Table> {
        let mut session = self.chain.primary.connect().await;
        let tables = workload::tables(&mut session).await.unwrap();
        session.disconnect().await.unwrap();
        tables
    }

    async fn draw_ddl(&mut self, atomic: bool) -> String {
        let sql = workload::ddl(&self.tables().await, atomic, &mut self.random);
        self.run.say(&sql);
        sql
    }

    async fn alter(&mut self, ending: Ending) {
        let tables = self.tables().await;
        let table = self.random.choice(tables).unwrap();
        let (name, sql) = (&table.name, table.reshape(&mut self.random));
        let window = self.random.choice([Window::Copy, Window::Online, Window::Recovered]).unwrap();
        self.run.say(&format!("{sql}, held at {window:?} until its {ending:?}"));
        self.rows.spare(Some(name)).await;
        self.chain.primary.run(&format!("INSERT IGNORE INTO {name} (id) VALUES (2)")).await;
        let definition = async |chain: &Chain| chain.primary.rows(&format!("SHOW CREATE TABLE {name}")).await;
        let before = definition(&self.chain).await;
        let alter = self.chain.pause_alter_of(name, &sql, window).await;
        pause(&mut self.random, 600).await;
        if self.random.u8(..5) == 0 {
            let replica = self.random.usize(..REPLICAS);
            self.kill_replica(replica).await;
            self.run.count("replica killed in an ALTER", 1);
        }

        match ending {
            Ending::Commit => {
                self.chain.unpause().await;
                assert!(alter.await.unwrap());
                self.run.reach("ALTER committed");
            }
            Ending::Rollback => {
                let thread = self.chain.primary.threads("info LIKE '%ALTER TABLE%'").await[0];
                self.chain.primary.run(&format!("KILL QUERY {thread}")).await;
                assert!(!alter.await.unwrap());
                self.chain.unpause().await;
                self.run.reach("ALTER rolled back");
            }
            Ending::Crash => {
                self.crash_primary().await;
                self.run.reach("ALTER orphaned");
                self.run.count("ALTER orphaned while a replica was down", self.is_down.contains(&true).into());
                if definition(&self.chain).await != before {
                    self.run.reach("ALTER completed by crash recovery");
                } else if self.random.u8(..3) == 0 {
                    assert!(self.run_again(name, &sql, window).await);
                    self.run.reach("ALTER run again after its crash");
                }
            }
        }
        self.rows.spare(None).await;
    }

    /// With the very same text, which is all that a guard can see of it.
    async fn run_again(&mut self, table: &str, sql: &str, window: Window) -> bool {
        let alter = self.chain.pause_alter_of(table, sql, window).await;
        pause(&mut self.random, 1_500).await;
        self.chain.unpause().await;
        alter.await.unwrap()
    }

    async fn crash_in_a_ddl(&mut self) {
        let sql = self.draw_ddl(true).await;
        self.chain.primary.spawn(&format!("{LENIENT}{sql}")).await;
        pause(&mut self.random, 20).await;
        self.crash_primary().await;
    }

    async fn crash_primary(&mut self) {
        self.run.reach("kill -9 of A");
        self.chain.crash_primary().await;
    }

    /// MariaDB records a replica's position only after a DDL has committed, and a kill in between makes it run the DDL
    /// twice. So the kill waits until the replica has only rows to apply, or the start of an open ALTER.
    async fn kill_replica(&mut self, replica: usize) {
        self.heal_through(replica).await;
        pause(&mut self.random, 200).await;
        self.chain.replicas[replica].kill();
        self.is_down[replica] = true;
        self.run.reach(&format!("kill -9 of {}", self.chain.replicas[replica].name));
    }

    pub async fn heal(&mut self) {
        self.heal_through(REPLICAS - 1).await;
    }

    /// Starts the replicas down to this one, and waits until they have what the primary has now.
    async fn heal_through(&mut self, last: usize) {
        for replica in 0..=last {
            if std::mem::take(&mut self.is_down[replica]) {
                self.chain.replicas[replica].start().await;
            }
        }
        let end = self.chain.primary.end_of_log().await;
        for replica in 0..=last {
            let (began, mut was_stuck) = (Instant::now(), false);
            loop {
                self.programs.look_after(self.run);
                self.restart_crashed_replicas().await;
                let arrived = format!("SELECT 1 FROM DUAL WHERE MASTER_GTID_WAIT('{end}', 0.2) = 0");
                let has_arrived = self.finds(replica, &arrived).await;
                let is_stuck = !has_arrived && self.finds(replica, STUCK).await;
                was_stuck |= is_stuck;
                if has_arrived || is_stuck {
                    self.follow_advice(replica).await;
                }
                if replica == 0 {
                    self.make_up_for_an_overtaken_alter().await;
                }
                if has_arrived {
                    break;
                }
                if began.elapsed() > HEALS_WITHIN {
                    Self::fail_with_state_of(&self.chain.replicas[replica], &end).await;
                }
            }
            self.run.count("replica stuck behind an orphan", was_stuck.into());
        }
    }

    /// A replica that is just crashing finds nothing.
    async fn finds(&self, replica: usize, sql: &str) -> bool {
        self.chain.replicas[replica].try_rows(sql).await.is_ok_and(|rows| !rows.is_empty())
    }

    /// Once MariaDB has freed the copy of an ALTER, that ALTER's thread can crash it. A guard must not be the cause.
    async fn restart_crashed_replicas(&mut self) {
        for server in &mut self.chain.replicas {
            let Some(log) = server.crash_log() else { continue };
            self.programs.look_after(self.run);
            // The report of a crash may break off before it names the statement.
            let names_an_alter = log.lines().any(|line| line.starts_with("Query (") && line.contains("ALTER TABLE"));
            assert!(self.programs.take_advice_to_kill(server) || names_an_alter, "{log}");
            assert!(!self.programs.is_releasing(server), "its guard has crashed {}: {log}", server.name);
            self.run.reach("replica crashed by itself in an orphan");
            server.start().await;
        }
    }

    /// In one state any stop would crash MariaDB, and the guard asks for a kill instead.
    async fn follow_advice(&mut self, replica: usize) {
        let server = &mut self.chain.replicas[replica];
        if self.programs.take_advice_to_kill(server) {
            self.run.say(&format!("killing {}", server.name));
            self.run.reach("replica killed as its guard advised");
            server.kill();
            server.start().await;
        }
    }

    /// If B or its guard was down when the primary came back, B can stop with error 1950. This is what the guard then
    /// asks for.
    async fn make_up_for_an_overtaken_alter(&mut self) {
        let status = self.chain.replicas[0].try_rows("SHOW SLAVE STATUS").await.unwrap_or_default();
        let field = |name: &str| status.first().and_then(|row| row.get::<String, _>(name)).unwrap_or_default();
        if field("Last_SQL_Errno") != "1950" || field("Slave_SQL_Running") != "No" {
            return;
        }
        let (error, ddls) = (field("Last_SQL_Error"), judge::ddls(&self.chain.primary).await);
        let (_, alter) =
            ddls.iter().find(|(sequence, _)| error.contains(&format!("binlog GTID 0-1-{sequence} "))).unwrap();
        let end = self.chain.replicas[0].end_of_log().await;
        for replica in 1..REPLICAS {
            if std::mem::take(&mut self.is_down[replica]) {
                self.chain.replicas[replica].start().await;
            }
            let (server, arrived) = (&self.chain.replicas[replica], format!("SELECT MASTER_GTID_WAIT('{end}', 0.2)"));
            until("the replica to be ready for the ALTER", async || {
                self.programs.look_after(self.run);
                server.value(&arrived).await == "0" && Chain::alter_workers(server).await.is_empty()
            })
            .await;
            server.run(&format!("SET sql_log_bin = 0; {LENIENT}{alter}")).await;
        }
        self.chain.replicas[0].run("START SLAVE").await;
        self.run.reach("overtaken ALTER run by hand, as the guard advised");
    }

    pub async fn until_aborts_are_done(&mut self, gate: &Gate) {
        until("the producer to read all, and no tier to owe an abort", async || {
            self.heal().await;
            let end = self.chain.primary.end_of_log().await;
            let has_read = gate.status().await.producers.iter().any(|producer| producer.source_position == end);
            let alters = gate.client.alters(FEED, 0, None).await.unwrap();
            has_read && alters.iter().all(|one| one.state() != AlterState::Open && one.tiers_owing_abort.is_empty())
        })
        .await;
    }

    async fn fail_with_state_of(replica: &MariaDb, end: &str) -> ! {
        let mut state = format!("it has applied {}", replica.value("SELECT @@gtid_slave_pos").await);
        for column in ["Gtid_IO_Pos", "Slave_IO_Running", "Last_IO_Error", "Slave_SQL_Running", "Last_SQL_Error"] {
            state += &format!("\n{column}: {}", replica.replication(column).await);
        }
        let threads = "SELECT CONCAT_WS(' | ', id, command, time, state, info) FROM information_schema.processlist";
        for thread in replica.rows(threads).await {
            state += &format!("\n{}", thread.get::<String, _>(0).unwrap());
        }
        panic!("{} did not reach {end}: {state}", replica.name)
    }
}
