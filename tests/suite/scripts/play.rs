//! One file on one server. It panics where the file fails.

use std::{
    collections::HashMap,
    fs::{self, File},
};

use ddlgate_tests::*;
use mysql_async::{Conn, prelude::Queryable};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{
    judge::{self, Moment},
    script::{Script, Statement, Step},
};
use crate::copies::judge as copies;

struct Play<'a> {
    script: &'a Script,
    source: &'a mut MariaDb,
    /// Set if the file is copied.
    target: Option<&'a MariaDb>,
    apply: Option<Process>,
    gate: Gate,
    producer: Option<Process>,
    tail: Option<Process>,
    output: NamedTempFile,
    sessions: HashMap<&'a str, Conn>,
    session: &'a str,
    /// Of statements that are no DDLs.
    spans: Vec<(Moment, Moment)>,
    span_began: Option<Moment>,
}

pub async fn play(script: &Script, source: &mut MariaDb, target: Option<&MariaDb>) {
    let (gate, output) = (Gate::start().await, NamedTempFile::new().unwrap());
    let (producer, tail, apply, sessions, spans, span_began) = Default::default();
    let mut play = Play {
        script,
        source,
        target,
        apply,
        gate,
        producer,
        tail,
        output,
        sessions,
        session: "main",
        spans,
        span_began,
    };
    for step in &script.steps {
        match step {
            Step::Attach => {
                if !play.attach().await {
                    return;
                }
            }
            Step::Session(name) => play.session = name,
            Step::Restart | Step::Crash => play.restart(*step == Step::Crash).await,
            Step::Verify => play.until_verified().await,
            Step::Run(statement) => play.run(statement).await,
        }
    }
    play.judge().await;
}

impl Play<'_> {
    /// False if the producer refuses the server as the header allows.
    async fn attach(&mut self) -> bool {
        self.producer = Some(self.gate.spawn_producer(self.source, &self.script.flags("producer")));
        if !self.producer_reaches_the_end().await {
            assert!(self.script.allows("may-refuse", &self.producer.as_ref().unwrap().log()), "the producer stopped");
            return false;
        }
        let mut tail = self.spawn_tail("");
        until("tail's tier", async || !tail.is_running() || !self.gate.status().await.tiers.is_empty()).await;
        self.apply = self.spawn_apply("");
        self.tail = Some(tail);
        self.set_in_span(true).await;
        true
    }

    fn spawn_tail(&self, more: &str) -> Process {
        let (url, flags) = (self.source.url("producer"), self.script.flags("tail"));
        let mut tail = self.gate.cli(&format!("tail --feed {FEED} --tier reader --source {url} {flags} {more}"));
        let output = File::options().append(true).open(self.output.path()).unwrap();
        Process::spawn_into(tail.env("DDLGATE_PASSWORD", PASSWORD), output)
    }

    fn spawn_apply(&self, more: &str) -> Option<Process> {
        let (source, target) = (self.source.url("root"), self.target?.url("root"));
        let words = format!("agent apply --feed {FEED} --tier copy --source {source} --target {target} {more}");
        Some(Process::spawn(&mut self.gate.cli(&words)))
    }

    /// Kills the agent that ran along, and lets a second one apply the rest.
    async fn judge_copy(&mut self) {
        let (Some(mut apply), Some(target)) = (self.apply.take(), self.target) else { return };
        assert!(apply.is_running(), "agent apply stopped");
        apply.kill();
        let mut apply = self.spawn_apply("--until-caught-up").unwrap();
        assert!(apply.exit_status().await.success());
        let wanted = copies::read(self.source, copies::Form::Bytes).await;
        copies::compare_servers(self.source, wanted, target).await.unwrap();
    }

    async fn producer_reaches_the_end(&mut self) -> bool {
        let (end, producer) = (judge::end_position(self.source).await, self.producer.as_mut().unwrap());
        until("the producer to reach the end of the log", async || {
            let has_all = self.gate.client.status(FEED).await.is_ok_and(|status| status.stable_watermark >= end);
            !producer.is_running() || has_all && producer.log().contains("reading the binary log")
        })
        .await;
        producer.is_running()
    }

    async fn set_in_span(&mut self, is_wanted: bool) {
        if self.tail.is_some() && is_wanted != self.span_began.is_some() && self.script.values("line").next().is_none()
        {
            let now = Moment::of(self.source).await;
            match self.span_began.take() {
                Some(began) => self.spans.push((began, now)),
                None => self.span_began = Some(now),
            }
        }
    }

    async fn restart(&mut self, is_crash: bool) {
        self.set_in_span(false).await;
        if is_crash {
            self.source.kill();
        } else {
            self.source.shut_down().await;
        }
        self.sessions.clear();
        self.source.start().await;
    }

    async fn until_verified(&mut self) {
        assert!(self.producer_reaches_the_end().await, "the producer stopped");
        let mut objection = String::new();
        until("verify to pass", async || {
            let mut verify = Process::spawn(&mut self.gate.verify(FEED, self.source, ""));
            let has_passed = verify.exit_status().await.success();
            if !has_passed && objection != verify.log() {
                objection = verify.log();
                eprintln!("{objection}");
            }
            has_passed
        })
        .await;
    }

    async fn run(&mut self, statement: &Statement) {
        if !statement.is_for(self.source.flavor) {
            return;
        }
        self.set_in_span(statement.may_change_rows()).await;
        if !self.sessions.contains_key(self.session) {
            self.sessions.insert(self.session, self.source.connect().await);
        }
        let result = self.sessions.get_mut(self.session).unwrap().query_drop(statement.bytes()).await;
        assert_eq!(result.is_err(), statement.has("fails"), "{:.200}: {result:?}", statement.sql);
    }

    async fn judge(mut self) {
        self.set_in_span(false).await;
        for (_, session) in self.sessions.drain() {
            session.disconnect().await.unwrap();
        }
        assert!(self.producer_reaches_the_end().await, "the producer stopped");
        if self.script.flags("verify") != "skip" {
            self.gate.verified(self.source).await;
        }
        for table in self.script.values("keys") {
            judge::keys(&self.gate, self.source, table).await;
        }
        self.judge_copy().await;

        let mut tail = self.finish_tail().await;
        let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
        let printed = fs::read_to_string(self.output.path()).unwrap();
        let lines: Vec<_> = printed.lines().filter(|line| is_row(line)).map(parse).collect();
        let mut wanted: Vec<_> = self.script.values("line").map(parse).collect();
        match tail.exit_status().await.code() {
            Some(0) => assert_eq!(self.script.flags("must-stop"), "", "tail did not stop"),
            Some(1) if self.script.allows("must-stop", &tail.log()) => return judge::lines(&lines, &wanted),
            Some(1) if self.script.allows("may-stop", &tail.log()) => {
                wanted.pop();
                return judge::lines(&lines, &wanted);
            }
            other => panic!("tail ended with {other:?}"),
        }
        if wanted.is_empty() { judge::rows(&lines, &self.spans) } else { judge::lines(&lines, &wanted) }
    }

    /// Ends the tail that ran along, and lets a second one print the rest.
    async fn finish_tail(&mut self) -> Process {
        let mut tail = self.tail.take().unwrap();
        if tail.is_running() {
            tail.ask_to_stop();
        }
        if tail.exit_status().await.success() {
            tail = self.spawn_tail("--until-caught-up");
            tail.exit_status().await;
        }
        tail
    }
}
