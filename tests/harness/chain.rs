use mysql_async::{Conn, prelude::Queryable};
use tokio::task::JoinHandle;

use crate::{Flavor, MariaDb, until};

pub const ALTER: &str = "ALTER TABLE d.t ADD COLUMN c INT DEFAULT 7";
const LOCK_WAIT: &str = "state = 'Waiting for table metadata lock'";
const ALTER_WORKER: &str = "command = 'Slave_worker' AND info LIKE '%ALTER%'";

/// Where the primary is within an ALTER.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Window {
    /// Copying rows. A crash loses the ALTER.
    Copy,
    /// Rebuilding in place. A crash loses the ALTER, and the orphan lets rows through.
    Online,
    /// After the copy. Crash recovery completes the ALTER, and logs it as a plain statement.
    Recovered,
    /// After a copy that MariaDB 11 makes online, so that a crash loses the ALTER. On 10.11 it is `Recovered`.
    AfterOnlineCopy,
}

/// A primary, and replicas that each follow the server before. The database `d` has the tables `t` and `u`.
pub struct Chain {
    pub primary: MariaDb,
    pub replicas: Vec<MariaDb>,
    /// Sessions whose locks keep an ALTER paused.
    readers: Vec<Conn>,
    holds_row_lock: bool,
}

impl Chain {
    pub async fn start(replica_count: usize) -> Self {
        Self::start_with(replica_count, &[]).await
    }

    pub async fn start_with(replica_count: usize, flags: &[&str]) -> Self {
        Self::start_as(Flavor::MariaDb, replica_count, flags).await
    }

    pub async fn start_as(flavor: Flavor, replica_count: usize, flags: &[&str]) -> Self {
        let mut servers = vec![MariaDb::install_as(flavor, flags)];
        for n in 0..replica_count {
            servers.push(servers[n].next_copy());
        }
        for n in 0..servers.len() {
            servers[n].start().await;
            servers[n].create_agent_users().await;
            if n > 0 {
                servers[n].replicate_from(&servers[n - 1]).await;
            }
        }
        let chain = Self { primary: servers.remove(0), replicas: servers, readers: Vec::new(), holds_row_lock: false };
        let tables = "CREATE TABLE d.t (id INT PRIMARY KEY, v INT); CREATE TABLE d.u (id INT PRIMARY KEY)";
        chain.primary.run(&format!("CREATE DATABASE d; {tables}; INSERT INTO d.t VALUES (1, 1), (2, 2)")).await;
        chain.until_caught_up().await;
        chain
    }

    /// Begins [`ALTER`] and holds it up on the primary. The result says whether it succeeded in the end.
    pub async fn pause_alter(&mut self, window: Window) -> JoinHandle<bool> {
        self.pause_alter_of("d.t", ALTER, window).await
    }

    /// The same with any ALTER of a table that has a row with the `id` 2.
    pub async fn pause_alter_of(&mut self, table: &str, sql: &str, window: Window) -> JoinHandle<bool> {
        let primary = &self.primary;
        let read = async |mut session: Conn| {
            session.query_drop(format!("BEGIN; SELECT * FROM {table}")).await.unwrap();
            session
        };
        // From MariaDB 11.2 on, a copy lets writes through and waits for no row, unless it is told to lock.
        let locking_copy =
            if primary.flavor == Flavor::MariaDb11 { "ALGORITHM=COPY, LOCK=SHARED" } else { "ALGORITHM=COPY" };
        let alter;
        match window {
            Window::Copy => {
                // A prepared XA transaction whose session is gone keeps its row lock, but no metadata lock.
                let lock_row = format!("XA START 'x'; DELETE FROM {table} WHERE id = 2; XA END 'x'; XA PREPARE 'x'");
                primary.run(&format!("SET sql_log_bin = 0; {lock_row}")).await;
                self.holds_row_lock = true;
                alter = primary.spawn(&format!("SET innodb_lock_wait_timeout = 600; {sql}, {locking_copy}")).await;
                primary.until_threads(1, "state = 'copy to tmp table'").await;
            }
            Window::Online => {
                // The second reader queues behind the ALTER, gets in as the rebuild begins, and denies it its last lock.
                let first = read(primary.connect().await).await;
                alter = primary.spawn(&format!("{sql}, FORCE, ALGORITHM=INPLACE")).await;
                primary.until_threads(1, LOCK_WAIT).await;
                let end_first = async {
                    primary.until_threads(2, LOCK_WAIT).await;
                    first.disconnect().await.unwrap();
                };
                self.readers.push(tokio::join!(read(primary.connect().await), end_first).0);
                primary.until_threads(1, LOCK_WAIT).await;
            }
            Window::Recovered | Window::AfterOnlineCopy => {
                let algorithm = if window == Window::Recovered { locking_copy } else { "ALGORITHM=COPY" };
                self.readers.push(read(primary.connect().await).await);
                alter = primary.spawn(&format!("{sql}, {algorithm}")).await;
                primary.until_threads(1, LOCK_WAIT).await;
            }
        }
        alter
    }

    /// Pauses an ALTER, and waits until every replica runs it.
    pub async fn begin_alter(&mut self, window: Window) -> JoinHandle<bool> {
        let alter = self.pause_alter(window).await;
        for replica in &self.replicas {
            self.until_altering(replica).await;
        }
        alter
    }

    pub async fn until_altering(&self, replica: &MariaDb) {
        replica.until_threads(1, ALTER_WORKER).await;
        replica.until_caught_up_with(&self.primary).await;
    }

    pub async fn alter_workers(replica: &MariaDb) -> Vec<u64> {
        replica.threads(ALTER_WORKER).await
    }

    /// Lets a paused ALTER go on.
    pub async fn unpause(&mut self) {
        self.readers.clear();
        if std::mem::take(&mut self.holds_row_lock) {
            self.primary.run("SET sql_log_bin = 0; XA ROLLBACK 'x'").await;
        }
    }

    /// `kill -9`, and start again.
    pub async fn crash_primary(&mut self) {
        self.primary.kill();
        self.primary.start().await;
        self.unpause().await;
    }

    /// Makes the first replica the primary, and returns the old one.
    pub async fn promote(&mut self) -> MariaDb {
        self.replicas[0].run("STOP REPLICA; RESET REPLICA ALL").await;
        self.replace_primary()
    }

    /// The same, without telling the replica.
    pub fn replace_primary(&mut self) -> MariaDb {
        self.holds_row_lock = false;
        std::mem::replace(&mut self.primary, self.replicas.remove(0))
    }

    /// The `--source` flags of the replicas.
    pub fn standbys(&self) -> String {
        self.replicas.iter().map(|replica| format!("--source {} ", replica.url("producer"))).collect()
    }

    /// The first replica sees the restart, and rolls the orphan back by itself.
    pub async fn until_relay_recovers(&self) {
        let relay = &self.replicas[0];
        // A parallel replica could commit the next write ahead of an ALTER that crash recovery logged.
        relay.until_caught_up_with(&self.primary).await;
        until("the relay to roll back", async || Self::alter_workers(relay).await.is_empty()).await;
    }

    /// Writes what an orphan on `d.t` blocks, and behind it a backlog that makes a plain STOP SLAVE hang.
    pub async fn write_on(&self) {
        let backlog: String =
            (1..=40).map(|n| format!("INSERT INTO u SELECT seq + {n} * 10000 FROM seq_1_to_5000;")).collect();
        self.primary
            .run(&format!("USE d; INSERT INTO t (id, v) VALUES (3, 3); ALTER TABLE t ADD e INT; {backlog}"))
            .await;
    }

    pub async fn until_stuck(replica: &MariaDb) {
        replica.until_threads(1, &format!("command = 'Slave_worker' AND {LOCK_WAIT}")).await;
    }

    pub async fn until_caught_up(&self) {
        for replica in &self.replicas {
            replica.until_caught_up_with(&self.primary).await;
        }
    }

    /// Waits until the guards have put back all that they changed.
    pub async fn until_settings_are_back(&self) {
        for replica in &self.replicas {
            until("the replica's settings to be back", async || {
                replica.value("SELECT CONCAT(@@slave_parallel_mode, @@init_slave)").await == "optimistic"
                    && replica.replication("Slave_SQL_Running").await == "Yes"
            })
            .await;
        }
    }

    /// Waits for every replica, and compares its tables and its log's position with the primary's.
    pub async fn assert_healed(&self) {
        let contents = async |server: &MariaDb| {
            let mut answers = Vec::new();
            for sql in [
                "SHOW CREATE TABLE d.t",
                "SHOW CREATE TABLE d.u",
                "CHECKSUM TABLE d.t, d.u",
                "SELECT @@gtid_binlog_pos",
            ] {
                answers.extend(server.rows(sql).await.into_iter().map(mysql_async::Row::unwrap));
            }
            answers
        };
        self.until_caught_up().await;
        for replica in &self.replicas {
            assert_eq!(contents(replica).await, contents(&self.primary).await, "{} differs", replica.name);
            assert!(Self::alter_workers(replica).await.is_empty(), "{} still runs an ALTER", replica.name);
        }
    }
}
