//! What consumers do: join, ask about keys, and mark them. Each kind of key has its rules in a file of its own.

mod abort;
mod blockers;
mod blocking_key;
mod check;
mod ddl;
mod file;
mod progress;
mod rows;
mod source;
mod start;
mod wake;

pub use blocking_key::BlockingKey;
pub use check::{CheckKeys, Checked};
pub use source::ReportSource;

use crate::{
    Agent, Blocker, Command, DdlId, Decision, Epoch, Error, Hold, Key, Name, Position, Statement, TierMode, Timestamp,
    Verdict,
    command::{BRIEF_KEYS, sealed::Run},
    state::{Consumer, Holder, State, Tier},
    validate,
};

/// The consumer that makes a call. An empty name means the tier's only one.
#[derive(Debug, Clone, Default)]
pub struct ConsumerId {
    /// Its tier.
    pub tier: Name,
    /// Its name in the tier.
    pub name: Name,
    /// What its join gave it. Any other epoch is fenced.
    pub epoch: Epoch,
}

impl ConsumerId {
    pub(crate) fn agent(&self) -> Agent {
        Agent { tier: self.tier.clone(), name: self.name.clone() }
    }
}

/// A declared consumer, with what the rules need to know of it and its tier during one command.
pub(crate) struct Caller {
    pub tier: Name,
    pub consumer: Name,
    pub mode: TierMode,
    pub epoch: Epoch,
    pub seen_through: Position,
    pub hold: Option<Hold>,
    /// The tier's floor. It is kept here because a call may have thousands of keys, and it moves only when a DDL is
    /// applied.
    pub floor: DdlId,
}

impl Caller {
    fn record_key(&self) -> (Name, Name) {
        (self.tier.clone(), self.consumer.clone())
    }

    fn as_holder(&self) -> Holder {
        Holder { consumer: self.consumer.clone(), epoch: self.epoch }
    }

    pub(crate) fn ensure_epoch(&self, epoch: Epoch) -> Result<(), Error> {
        if epoch == self.epoch { Ok(()) } else { Err(Error::Fenced { role: "consumer", name: self.consumer.clone() }) }
    }

    fn ensure_tier_takes(&self, keys: &[Key]) -> Result<(), Error> {
        let foreign = |key: &Key| self.mode == TierMode::Replica && !matches!(key, Key::AlterAbort(_));
        match keys.iter().position(foreign) {
            Some(n) => Err(Error::invalid(
                format!("keys[{n}]"),
                "is not an alter_abort, the only key that a replica tier has; use a gated tier for the others",
            )),
            None => Ok(()),
        }
    }

    /// The blocker for a key that belongs to someone else, if it does.
    fn other_owner(&self, key: Key, owner: Option<&Name>) -> Option<Blocker> {
        owner.filter(|owner| **owner != self.consumer).map(|owner| Blocker::OtherOwner { key, owner: owner.clone() })
    }

    /// The decision on every key of a tier that is held.
    pub(crate) fn judge_held(&self) -> Option<Decision> {
        self.hold.map(|hold| Decision::wait_for(Blocker::TierHeld(hold)))
    }

    /// The decision on a key that was released before. Its conditions are not looked at again: it may be running.
    fn judge_released(&self, key: Key, holder: &Holder) -> Decision {
        match self.other_owner(key, Some(&holder.consumer)) {
            Some(blocker) => Decision::wait_for(blocker),
            None if holder.epoch == self.epoch => Verdict::Safe.into(),
            None => Verdict::InDoubt.into(),
        }
    }
}

impl State {
    pub(crate) fn caller(&self, tier: &Name, consumer: &Name) -> Result<Caller, Error> {
        let &Tier { mode, hold, .. } = self.tier(tier)?;
        let consumer = validate::agent_name("consumer", consumer, self.consumers_of(tier).map(|(name, _)| name))?;
        match self.consumers.get(&(tier.clone(), consumer.clone())) {
            Some(&Consumer { epoch, seen_through, .. }) => {
                Ok(Caller { tier: tier.clone(), consumer, mode, epoch, seen_through, hold, floor: self.floor(tier) })
            }
            None => Err(Error::AgentNotFound { role: "consumer", name: consumer }),
        }
    }

    /// To whom a statement is released. After a restore that may not be the first time.
    fn holder_of(&self, caller: &Caller, position: Position, statement: &Statement) -> Holder {
        match self.may_have_run(&caller.tier, position, statement) {
            true => Holder::in_doubt(&caller.consumer),
            false => caller.as_holder(),
        }
    }

    /// To be called after each key that is released or marked.
    fn follow_floor(&self, caller: &mut Caller, key: &Key) {
        if !matches!(key, Key::Rows(_) | Key::File(_)) {
            caller.floor = self.floor(&caller.tier);
        }
    }
}

/// Gives a consumer a new epoch, and so fences the process that had the last one.
#[derive(Debug, Clone)]
pub struct JoinConsumer {
    /// Its tier.
    pub tier: Name,
    /// Its name, or empty if it is the tier's only one.
    pub consumer: Name,
    /// The time, from which the epoch is made.
    pub now: Timestamp,
}

/// The reply to [`JoinConsumer`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinedConsumer {
    /// What its calls must carry from now on.
    pub epoch: Epoch,
    /// All its rows at or below this are declared or applied.
    pub seen_through: Position,
    /// The feed's current incarnation.
    pub incarnation: Name,
}

impl Command for JoinConsumer {
    type Reply = JoinedConsumer;
}

impl Run<JoinedConsumer> for JoinConsumer {
    fn run(&self, state: &mut State) -> Result<JoinedConsumer, Error> {
        let caller = state.caller(&self.tier, &self.consumer)?;
        let epoch = state.new_epoch(self.now);
        let consumer = Consumer { epoch, ..state.consumers[&caller.record_key()].clone() };
        state.put(caller.record_key(), consumer);
        Ok(JoinedConsumer { epoch, seen_through: caller.seen_through, incarnation: state.header().incarnation.clone() })
    }
}

/// Records keys as applied, all or none. Replies with the tier's checkpoint.
#[derive(Debug, Clone)]
pub struct MarkApplied {
    /// The caller.
    pub consumer: ConsumerId,
    /// What it has applied.
    pub keys: Vec<Key>,
}

impl Command for MarkApplied {
    type Reply = Position;

    fn agent(&self) -> Option<Agent> {
        Some(self.consumer.agent())
    }
}

impl Run<Position> for MarkApplied {
    fn is_brief(&self, _: &State) -> bool {
        self.keys.len() <= BRIEF_KEYS
    }

    fn run(&self, state: &mut State) -> Result<Position, Error> {
        validate::keys(&self.keys)?;
        let mut caller = state.caller(&self.consumer.tier, &self.consumer.name)?;
        caller.ensure_epoch(self.consumer.epoch)?;
        caller.ensure_tier_takes(&self.keys)?;
        if let (Some(key), Some(decision)) = (self.keys.first(), caller.judge_held()) {
            return Err(not_released(key, &decision));
        }
        for key in &self.keys {
            match key {
                _ if state.compacted_position(&caller.tier, key).is_some() => Ok(()),
                Key::Ddl(id) => state.mark_ddl(&caller, *id),
                Key::Rows(rows) => state.mark_rows(&caller, rows),
                Key::File(file) => state.mark_file(&caller, file),
                Key::AlterStart(start) => state.mark_start(&caller, *start),
                Key::AlterAbort(start) => state.mark_abort(&caller, *start),
            }
            .map_err(|decision| not_released(key, &decision))?;
            state.follow_floor(&mut caller, key);
        }
        Ok(state.checkpoint(&caller.tier))
    }
}

/// A mark that is refused gives the decision that a check would.
type Marked = Result<(), Box<Decision>>;

pub(crate) fn not_released(key: &Key, decision: &Decision) -> Error {
    let why = match (decision.blockers.first(), decision.verdict) {
        (Some(blocker), _) => blocker.to_string(),
        (None, Verdict::UnknownKey) => "nobody registered it; check the position".into(),
        (None, _) => "ask CheckKeys first, and mark it once it was SAFE".into(),
    };
    Error::NotReleased { key: key.to_string(), why }
}
