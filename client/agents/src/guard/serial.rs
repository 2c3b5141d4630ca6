//! Keeps the applier of a primary's direct replica serial across a restart of that primary.
//!
//! Two faults of MariaDB strike a parallel applier when it meets the restart. It can free the copy of an ALTER that it
//! began early and leave the ALTER running, after which any stop crashes the server. And it lets later transactions
//! overtake an ALTER that crash recovery logged. A serial applier has neither fault.
//!
//! So this watches the replica on a connection of its own, and needs no coordinator to act. As soon as the receiver has
//! lost its source, it stops the applier, which rolls back what was begun early, and starts it again serially. When the
//! replica has applied what the source had on its return, it puts the old mode back. With the feed it also finds a
//! recovered ALTER that it did not see coming.

use std::{convert::Infallible, time::Duration};

use ddlgate_binlog::{GtidPosition, gtid::Gtid};
use ddlgate_client::{Backoff, Client, Condition, ConditionKind};
use tokio::{sync::Mutex, time::Instant};

use super::{
    IDLE_ROUND, Options, ROUND,
    mode_record::{ModeRecord, Stage},
    recovered::{RecoveredAlters, Remedy},
    server::{Applier, Replica},
};
use crate::{conditions::PATIENCE, error::Result};

/// A receiver that is back has fetched at least the beginning of the source's new log within this time.
const RECEIVES_WITHIN: Duration = Duration::from_secs(1);
/// A replica that has had nothing to do for so long is not waited for, even if the feed is ahead of it.
const QUIET_FOR: Duration = Duration::from_secs(10);
const SERIAL: &str = "none";
/// The subject of the condition that says why the mode is left as it is.
const MODE: &str = "parallel mode";

/// Runs for as long as the guard does. Whatever goes wrong, it looks again.
pub(super) async fn watch(client: &Client, options: &Options, releasing: &Mutex<()>) -> Infallible {
    let recovered = RecoveredAlters::new(client, options);
    let mut watcher = Watcher {
        options,
        releasing,
        recovered,
        was_reconnecting: false,
        source_id: 0,
        back: None,
        held: None,
        said: String::new(),
    };
    let mut backoff = Backoff::up_to(ROUND);
    loop {
        let Err(error) = watcher.go_round().await;
        // The guard's rounds say when the replica is away.
        if !error.is_disconnected() {
            watcher.say(format!("cannot watch the replica's receiver for now: {error}"));
        }
        backoff.pause().await;
    }
}

/// For a guard that ends. It must hold the lock on releases.
pub(super) async fn put_back(options: &Options) -> Result<()> {
    let mut replica = Replica::connect(options).await?;
    match ModeRecord::read(&mut replica).await? {
        Some(record) if !options.observe => replica.switch(options, record.at(Stage::Restoring), None).await.map(drop),
        _ => Ok(()),
    }
}

struct Watcher<'a> {
    options: &'a Options,
    releasing: &'a Mutex<()>,
    recovered: RecoveredAlters<'a>,
    was_reconnecting: bool,
    /// The id of the replica's source, which the server forgets while it reconnects. 0 if it was never seen.
    source_id: u32,
    back: Option<Return>,
    /// Why it holds back in this round.
    held: Option<Condition>,
    /// What was last logged.
    said: String,
}

/// What the replica has to apply serially since its receiver came back.
struct Return {
    at: Instant,
    /// What it had received a moment later, and where the feed stood then.
    goal: Option<(Option<GtidPosition>, u64)>,
    /// Where it stands, and since when.
    applied: (u64, Instant),
}

impl Watcher<'_> {
    async fn go_round(&mut self) -> Result<Infallible> {
        let mut replica = Replica::connect(self.options).await?;
        let mut may_have_record = true;
        loop {
            let (applier, _) = replica.appliers().await?;
            may_have_record |= applier.as_ref().is_some_and(|applier| applier.parallel_mode == SERIAL);
            let record =
                if may_have_record && !self.options.observe { ModeRecord::read(&mut replica).await? } else { None };
            may_have_record = record.is_some();
            self.report_mode(record.as_ref());
            let is_settled = |applier: &Applier| {
                !applier.is_connecting && (applier.parallel_mode == SERIAL || !self.recovered.has_news())
            };
            let may_rest = record.is_none() && applier.as_ref().is_none_or(is_settled);
            match (record, applier) {
                (Some(record), Some(applier)) if record.stage == Stage::Serial => {
                    if self.has_passed_the_restart(&mut replica, &applier).await? {
                        self.switch(&mut replica, record.at(Stage::Restoring), None).await?;
                    }
                }
                // The connection is gone, as after a promotion.
                (Some(record), None) => self.switch(&mut replica, record.at(Stage::Restoring), None).await?,
                (Some(cut_off), _) => self.switch(&mut replica, cut_off, None).await?,
                (None, Some(applier)) => may_have_record = self.look_for_danger(&mut replica, &applier).await?,
                (None, None) => {}
            }
            match self.held.take() {
                Some(held) => self.options.conditions.set(held.about(MODE)),
                None => self.options.conditions.clear(ConditionKind::GuardHoldsBack, MODE),
            }
            self.options.pace.rest(ROUND, if may_rest { IDLE_ROUND } else { ROUND }).await;
        }
    }

    fn report_mode(&self, record: Option<&ModeRecord>) {
        let Some(record) = record else { return self.options.conditions.clear(ConditionKind::ApplierSerial, "") };
        let cause = format!(
            "The applier is serial until it has passed its source's restart. Then it is {} again.",
            record.mode
        );
        self.options.conditions.set(Condition::new(ConditionKind::ApplierSerial, cause, ""));
    }

    /// Returns whether it went to work on the applier.
    async fn look_for_danger(&mut self, replica: &mut Replica, applier: &Applier) -> Result<bool> {
        // A receiver that has just been started connects for a moment too.
        let was_reconnecting = std::mem::replace(&mut self.was_reconnecting, applier.is_connecting);
        let has_lost_source = applier.is_connecting && (was_reconnecting || applier.has_receiver_error);
        if applier.source_id != 0 {
            self.source_id = applier.source_id;
        }
        let has_news = self.recovered.has_news();
        if applier.parallel_mode == SERIAL || !(has_lost_source || has_news) {
            return Ok(false);
        }
        let (applied, workers) =
            (replica.applied().await?, replica.session.one::<u32>("SELECT @@slave_parallel_threads").await?);
        if workers == 0 || !applier.may_follow_a_primary(self.source_id, &applied) {
            self.recovered.pass_over_all();
            return Ok(false);
        }
        let (why, alter) = if has_lost_source && applier.is_running {
            ("its source is away, and may come back from a crash", None)
        } else {
            match self.recovered.remedy(replica, &applied).await? {
                Remedy::None => return Ok(false),
                Remedy::Serial(gtid) => {
                    ("crash recovery has logged an ALTER that it has yet to get through", Some(gtid))
                }
                Remedy::ByHand(advice) => {
                    self.say(format!("{} `ddlgate status` says what to run.", advice.cause));
                    self.held = Some(advice);
                    return Ok(false);
                }
            }
        };
        if self.options.observe {
            self.say(format!("observing only; would make the applier serial, since {why}"));
            return Ok(false);
        }
        let _releasing = self.releasing.lock().await;
        let snapshot = replica.snapshot().await?;
        // An applier that the recovered ALTER has stopped is the one that may be started in spite of its error.
        let objection =
            if applier.is_running { snapshot.objection_to_release() } else { snapshot.objection_to_start() };
        if let Some(objection) = objection.or(snapshot.stop_is_pending().then_some("someone else is stopping it")) {
            self.hold(format!("The applier stays parallel, although {why}: {objection}."));
            return Ok(false);
        }
        self.say(format!("making the applier serial for now, since {why}"));
        let record = ModeRecord { mode: applier.parallel_mode.clone(), stage: Stage::Switching };
        self.back = None;
        if let Some(objection) = replica.switch(self.options, record, alter).await? {
            self.say(format!("the applier stays stopped: {objection}"));
        }
        Ok(true)
    }

    async fn has_passed_the_restart(&mut self, replica: &mut Replica, applier: &Applier) -> Result<bool> {
        if applier.is_connecting || applier.receiver_is_stopped || !applier.is_running {
            self.back = None;
            return Ok(false);
        }
        let (applied, now) = (replica.applied().await?, Instant::now());
        let back = self.back.get_or_insert(Return { at: now, goal: None, applied: (applied.position(), now) });
        if back.applied.0 != applied.position() {
            back.applied = (applied.position(), now);
        }
        if back.at.elapsed() < RECEIVES_WITHIN {
            return Ok(false);
        }
        let (received, feed) =
            back.goal.get_or_insert_with(|| (applier.received.clone(), self.recovered.feed_position()));
        let has_received =
            received.as_ref().is_none_or(|all| applied.contains_all(all) || applier.is_drained(&applied));
        let is_quiet = applier.is_drained(&applied) && back.applied.1.elapsed() >= QUIET_FOR;
        let has_arrived = has_received && (applied.position() >= *feed || is_quiet);
        Ok(has_arrived && !self.recovered.is_ahead_of(&applied).await)
    }

    async fn switch(&mut self, replica: &mut Replica, record: ModeRecord, alter: Option<Gtid>) -> Result<()> {
        let _releasing = self.releasing.lock().await;
        let is_restoring = record.stage == Stage::Restoring;
        let done = format!("the applier is {} again", record.mode);
        match replica.switch(self.options, record, alter).await? {
            Some(objection) => self.hold(format!("The applier stays as it is: {objection}.")),
            None if is_restoring => self.say(done),
            None => {}
        }
        Ok(())
    }

    fn hold(&mut self, cause: String) {
        self.held = Some(Condition::new(ConditionKind::GuardHoldsBack, &cause, "").needing_person_after(PATIENCE));
        self.say(cause);
    }

    fn say(&mut self, message: String) {
        if self.said != message {
            tracing::info!("{message}");
            self.said = message;
        }
    }
}

impl Applier {
    /// Only then does its source's log show a restart. A source that is not known may be one.
    fn may_follow_a_primary(&self, source_id: u32, applied: &GtidPosition) -> bool {
        let mut gtids = self.received.iter().chain([applied]).flat_map(GtidPosition::gtids);
        source_id == 0 || gtids.any(|gtid| gtid.server == source_id)
    }
}

impl Replica {
    /// Stops the applier, sets its mode as the record's stage wants it, and starts it. It can be run again after being
    /// cut off at any point. `alter` is a recovered ALTER that the stop may interrupt. Returns why the applier was left
    /// stopped or alone, if it was.
    async fn switch(
        &mut self,
        options: &Options,
        record: ModeRecord,
        alter: Option<Gtid>,
    ) -> Result<Option<&'static str>> {
        let (mode, afterwards) = match record.stage {
            Stage::Restoring => (record.mode.as_str(), None),
            Stage::Switching | Stage::Serial => (SERIAL, Some(record.at(Stage::Serial))),
        };
        let (before, earlier) = (self.snapshot().await?, ModeRecord::read(self).await?);
        let Some(applier) = &before.applier else {
            // The default connection keeps its mode even without a source.
            if options.connection.as_ref().is_none_or(String::is_empty) {
                self.set_parallel_mode("", &record.mode).await?;
            }
            return ModeRecord::write(self, None).await.map(|()| None);
        };
        if let Some(objection) = before.objection_to_stop() {
            return Ok(Some(objection));
        }
        let stop_is_ours = earlier.is_some_and(|earlier| earlier.stage != Stage::Serial);
        let is_ours_to_start = applier.is_running || stop_is_ours || alter.is_some();
        let stopper = options.replica.connect().await?;
        if is_ours_to_start {
            ModeRecord::write(self, Some(&record)).await?;
        }
        let stopped = self.stop_applier(stopper, applier, None).await?;
        let objection = match &stopped.applier {
            None => return Ok(None),
            Some(_) if !is_ours_to_start => Some("someone else has stopped it"),
            Some(now) if now.receiver_is_stopped && !applier.receiver_is_stopped => {
                Some("someone else has stopped replication")
            }
            Some(now) if now.has_failed_by_itself() && (applier.is_running || now.error_code != applier.error_code) => {
                Some("it has failed by itself; see SHOW SLAVE STATUS")
            }
            Some(now) if now.error_code != 0 && alter.is_some_and(|alter| stopped.has_overtaken(alter)) => {
                Some("a later transaction has overtaken the recovered ALTER, which a start would leave out")
            }
            Some(now) if now.has_failed_by_itself() && alter.is_none() => {
                Some("it has an error; see SHOW SLAVE STATUS")
            }
            Some(_) => stopped.objection_to_start(),
        };
        self.set_parallel_mode(&applier.connection_name, mode).await?;
        if objection.is_none() {
            self.start(applier).await?;
        }
        ModeRecord::write(self, afterwards.as_ref()).await.map(|()| objection)
    }

    async fn set_parallel_mode(&mut self, connection: &str, mode: &str) -> Result<()> {
        self.session.set("default_master_connection", connection).await?;
        Ok(self.session.set("GLOBAL slave_parallel_mode", mode).await?)
    }
}
