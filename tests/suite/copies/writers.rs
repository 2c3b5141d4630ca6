//! The sessions that run a workload on the source, while it may be killed.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt::Write,
    rc::Rc,
};

use ddlgate_tests::*;
use fastrand::Rng;
use mysql_async::{Conn, Error, OptsBuilder, Result, Row, prelude::Queryable};

use super::workload::{LENIENT, Table, Workload, tables};
use crate::soak::pause;

const SYNTAX_ERROR: u16 = 1064;
/// More would only slow the copies down, when a lock or a dead server holds up the DDLs.
const MOST_TRANSACTIONS_PER_DDL: u32 = 12;

/// A rename with rows and back, a swap, a unique value that moves, a table without a key, and a cascade.
pub const HARD_CASES: &str = include_str!("hard_cases.sql");

/// What has happened in a seed, in order, and how often each kind of thing has in all seeds.
#[derive(Default)]
pub struct Journal {
    pub text: RefCell<String>,
    pub counts: RefCell<BTreeMap<String, usize>>,
}

impl Journal {
    pub fn note(&self, text: &str) {
        writeln!(self.text.borrow_mut(), "{text}").unwrap();
    }

    pub fn count(&self, kind: &str, times: usize) {
        *self.counts.borrow_mut().entry(kind.into()).or_default() += times;
    }
}

pub struct Writers<'a> {
    port: u16,
    workload: Workload,
    journal: &'a Journal,
    tables: RefCell<Rc<Vec<Table>>>,
    /// How many statements run that a crash could leave done and not logged, which no reader of the log could mend.
    fragile: Cell<u32>,
    transactions_left: Cell<u32>,
    is_over: Cell<bool>,
}

impl<'a> Writers<'a> {
    /// Gives the source its existing rows.
    pub async fn new(source: &MariaDb, journal: &'a Journal, is_for_debezium: bool, random: &mut Rng) -> Self {
        let (workload, (tables_now, fragile, transactions_left, is_over)) =
            (Workload::new(random, is_for_debezium), Default::default());
        let writers =
            Self { port: source.port, workload, journal, tables: tables_now, fragile, transactions_left, is_over };
        let mut session = writers.connect().await.unwrap();
        // A default may not fit its column. The other tables are needed, so it draws again.
        loop {
            let mut has_all = true;
            for sql in writers.workload.existing(random) {
                has_all = has_all && writers.run(&mut session, &sql).await.unwrap();
            }
            if has_all {
                break;
            }
            let wipe = "SET foreign_key_checks = 0; DROP DATABASE e; DROP DATABASE d; SET foreign_key_checks = 1";
            session.query_drop(wipe).await.unwrap();
            journal.text.take();
        }
        let existing = tables(&mut session).await.unwrap();
        for sql in writers.workload.fill(&existing, random) {
            writers.run(&mut session, &sql).await.unwrap();
        }
        writers.tables.replace(existing.into());
        writers
    }

    pub fn may_source_be_killed(&self) -> bool {
        self.fragile.get() == 0
    }

    /// Runs what a sink that ignores DDLs and the order among partitions gets wrong.
    pub async fn write_hard_cases(&self) {
        // Each builds on the one before, so the source is spared until the last.
        self.fragile.set(self.fragile.get() + 1);
        let mut session = self.reconnect(&mut Rng::with_seed(0)).await;
        for sql in HARD_CASES.split(";\n") {
            assert!(self.run(&mut session, sql.trim()).await.unwrap(), "{sql}");
        }
        self.fragile.set(self.fragile.get() - 1);
    }

    /// Runs so many DDLs, while two sessions write rows. No transaction is left open or prepared.
    pub async fn write(&self, ddls: u32, random: &mut Rng) {
        self.is_over.set(false);
        let [own, one, other] = [(); 3].map(|()| random.fork());
        tokio::join!(self.run_ddls(ddls, own), self.write_rows("one", one), self.write_rows("other", other));
    }

    async fn connect(&self) -> Result<Conn> {
        let address = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(self.port).prefer_socket(false);
        let mut session = Conn::new(address.user(Some("root"))).await?;
        session.query_drop(format!("{LENIENT}, innodb_lock_wait_timeout = 1, lock_wait_timeout = 2")).await?;
        Ok(session)
    }

    async fn reconnect(&self, random: &mut Rng) -> Conn {
        loop {
            match self.connect().await {
                Ok(session) => return session,
                Err(_) => pause(random, 100).await,
            }
        }
    }

    /// Says whether the source took it, and fails if the source is gone.
    async fn run(&self, session: &mut Conn, sql: &str) -> Result<bool> {
        let is_fragile = !["INSERT", "UPDATE", "DELETE", "REPLACE", "COMMIT"].iter().any(|verb| sql.starts_with(verb));
        self.fragile.set(self.fragile.get() + u32::from(is_fragile));
        let result = session.query_drop(sql).await;
        self.fragile.set(self.fragile.get() - u32::from(is_fragile));
        let failure = result.as_ref().err().map_or(String::new(), |error| format!("-- {error:.200}\n-- "));
        self.journal.note(&format!("{failure}/* {} */ {sql};", session.id()));
        match result {
            Ok(()) => Ok(true),
            Err(Error::Server(error)) => {
                assert_ne!(error.code, SYNTAX_ERROR, "{sql:.300}: {error}");
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    async fn run_ddls(&self, mut count: u32, mut random: Rng) {
        let mut session = self.reconnect(&mut random).await;
        while count > 0 {
            self.transactions_left.set(MOST_TRANSACTIONS_PER_DDL);
            pause(&mut random, 200).await;
            match self.run_ddl(&mut session, &mut random).await {
                Ok(()) => count -= 1,
                Err(_) => session = self.reconnect(&mut random).await,
            }
        }
        self.is_over.set(true);
    }

    /// Draws until the source takes one.
    async fn run_ddl(&self, session: &mut Conn, random: &mut Rng) -> Result<()> {
        let (before, zone) = (tables(session).await?, random.choice(["+00:00", "+05:45"]).unwrap());
        let has_two_phases = random.bool() && !self.workload.is_for_debezium;
        self.run(session, &format!("SET time_zone = '{zone}' /*M! , binlog_alter_two_phase = {has_two_phases} */"))
            .await?;
        // What a lenient server puts in the place of a NULL, only a new snapshot could tell.
        if self.workload.is_for_debezium {
            self.run(session, "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'").await?;
        }
        loop {
            let (kind, sql) = self.workload.ddl(&before, random);
            if self.run(session, &sql).await? {
                self.journal.count(&format!("DDL: {kind}"), 1);
                self.tables.replace(tables(session).await?.into());
                return Ok(());
            }
        }
    }

    async fn write_rows(&self, xid: &str, mut random: Rng) {
        loop {
            let mut session = self.reconnect(&mut random).await;
            if self.write_until_trouble(&mut session, xid, &mut random).await.is_ok_and(|is_over| is_over) {
                return;
            }
            pause(&mut random, 50).await;
        }
    }

    /// Says whether the workload is over, and not just this session.
    async fn write_until_trouble(&self, session: &mut Conn, xid: &str, random: &mut Rng) -> Result<bool> {
        let prepared: Vec<Row> = session.query("XA RECOVER").await?;
        if prepared.iter().any(|row| row.get::<String, _>("data").unwrap() == xid) {
            self.run(session, &format!("XA COMMIT '{xid}'")).await?;
            return Ok(false);
        }
        while !self.is_over.get() {
            pause(random, 30).await;
            if let Some(left) = self.transactions_left.get().checked_sub(1) {
                self.transactions_left.set(left);
                if !self.transaction(session, xid, random).await? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Says whether the session can go on.
    async fn transaction(&self, session: &mut Conn, xid: &str, random: &mut Rng) -> Result<bool> {
        let (tables, is_xa) = (self.tables.borrow().clone(), random.u8(..8) == 0);
        self.run(session, &self.workload.settings(random)).await?;
        if !self.run(session, &if is_xa { format!("XA START '{xid}'") } else { "BEGIN".into() }).await? {
            return Ok(false);
        }
        for _ in 0..random.u8(1..=4) {
            let mut statements = self.workload.change_rows(&tables, random);
            if random.u8(..8) == 0 {
                statements = [vec!["SAVEPOINT s".into()], statements, vec!["ROLLBACK TO s".into()]].concat();
                self.journal.count("savepoint", 1);
            }
            for sql in statements {
                self.run(session, &sql).await?;
            }
        }
        let end = if random.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
        self.journal.count(&format!("{}{end}", if is_xa { "XA " } else { "" }), 1);
        if !is_xa {
            return self.run(session, end).await;
        }
        if !(self.run(session, &format!("XA END '{xid}'")).await?
            && self.run(session, &format!("XA PREPARE '{xid}'")).await?)
        {
            return Ok(false);
        }
        pause(random, 150).await;
        self.run(session, &format!("XA {end} '{xid}'")).await
    }
}
