//! The real core and its store, behind a network that loses calls, loses replies, and repeats calls late.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_core::{Blocker, Command, Decision, Error, Feed, FeedSettings};
use fastrand::Rng;

use super::remote::{Answer, Remote, insist};

pub type Records = BTreeMap<Vec<u8>, Vec<u8>>;
type LateCall = Box<dyn Fn(&mut Network)>;

pub struct Network {
    pub rng: Rng,
    pub feed: Feed,
    pub records: Records,
    /// It takes the place of `feed`.
    pub remote: Option<Box<dyn Remote>>,
    pub loss_rate: f64,
    pub repeat_rate: f64,
    late_calls: Vec<LateCall>,
    /// The states that the run has been in.
    pub reached: BTreeSet<&'static str>,
    /// Of every change set, to show that a seed replays exactly.
    pub trace: crc32fast::Hasher,
}

impl Network {
    pub fn new(rng: Rng, settings: &FeedSettings) -> Self {
        Self::around(rng, Feed::create(settings, "first".into()).unwrap().reply)
    }

    pub fn around(rng: Rng, feed: Feed) -> Self {
        let (records, (late_calls, reached, trace)) = (feed.records_after(&[]).collect(), Default::default());
        Self { rng, feed, records, remote: None, loss_rate: 0.0, repeat_rate: 0.0, late_calls, reached, trace }
    }

    pub fn happens(&mut self, rate: f64) -> bool {
        self.rng.f64() < rate
    }

    /// Without faults.
    pub fn execute<C: Command + 'static>(&mut self, command: &C) -> Result<C::Reply, Error> {
        insist(|| self.send(command))
    }

    fn send<C: Command + 'static>(&mut self, command: &C) -> Answer<C::Reply> {
        let Some(remote) = &mut self.remote else { return Some(self.execute_here(command)) };
        let answer = remote.execute(command);
        self.reached.extend(answer.is_none().then_some("unanswered call"));
        Some(answer?.map(|reply| *reply.downcast().unwrap()))
    }

    fn execute_here<C: Command>(&mut self, command: &C) -> Result<C::Reply, Error> {
        let outcome = self.feed.execute(command)?;
        for change in outcome.changes.iter() {
            self.trace.update(change.key);
            match change.value {
                Some(value) => {
                    self.trace.update(value);
                    self.records.insert(change.key.into(), value.into())
                }
                None => self.records.remove(change.key),
            };
        }
        Ok(outcome.reply)
    }

    /// `None` if the caller hears nothing, and so cannot know whether the call took effect.
    pub fn call_once<C: Command + 'static>(&mut self, command: &C) -> Option<Result<C::Reply, Error>> {
        if self.happens(self.loss_rate) {
            self.reached.insert("lost call");
            return None;
        }
        let reply = self.send(command)?;
        if self.happens(self.loss_rate) {
            self.reached.insert("lost reply");
            return None;
        }
        Some(reply)
    }

    pub fn call<C: Command + Clone + 'static>(&mut self, command: C) -> Option<Result<C::Reply, Error>> {
        if self.happens(self.repeat_rate) {
            let copy = command.clone();
            self.late_calls.push(Box::new(move |network| drop(network.send(&copy))));
        }
        self.call_once(&command)
    }

    pub fn deliver_a_late_call(&mut self) {
        if !self.late_calls.is_empty() {
            let call = self.late_calls.swap_remove(self.rng.usize(..self.late_calls.len()));
            call(self);
            self.reached.insert("late call");
        }
    }

    pub fn note_blockers(&mut self, decision: &Decision) {
        self.reached.extend(decision.blockers.iter().map(|blocker| match blocker {
            Blocker::Watermark { .. } => "WATERMARK",
            Blocker::ConsumerBehind { .. } => "CONSUMER_BEHIND",
            Blocker::ReplicaBehind { .. } => "REPLICA_BEHIND",
            Blocker::EarlierDdl { .. } => "EARLIER_DDL",
            Blocker::EarlierRows { .. } => "EARLIER_ROWS",
            Blocker::AbortOwed { .. } => "ABORT_OWED",
            Blocker::OtherOwner { .. } => "OTHER_OWNER",
            Blocker::AlterOpen { .. } => "ALTER_OPEN",
            Blocker::TierHeld(_) => "TIER_HELD",
            Blocker::ApprovalNeeded(..) => "APPROVAL_NEEDED",
            Blocker::Gap { .. } => "GAP",
        }));
    }

    pub fn restart(&mut self) {
        assert!(Feed::load(&self.records).unwrap() == self.feed, "a_restart_loses_nothing");
        self.feed.ensure_consistent().expect("a_restart_loses_nothing");
        self.reached.insert("restart");
    }
}
