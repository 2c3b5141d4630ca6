//! What producers do: join, register, and advance their watermarks.

mod crash;
mod register;
mod stabilize;

use std::{
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

pub use crash::{CrashReported, ReportCrash};
pub use register::{CommitAlter, RegisterDdl, RegisterGap, RollbackAlter, StartAlter, StartOlderAlter};

use self::register::Registered;
use crate::{
    Agent, Anchor, Command, DdlId, Epoch, Error, Name, Position, Timestamp,
    command::sealed::Run,
    limits,
    state::{Alter, Ddl, Import, Producer, Rollback, State, Table},
    validate,
};

/// The producer that makes a call. An empty name means the feed's only one.
#[derive(Debug, Clone, Default)]
pub struct ProducerId {
    /// Its name.
    pub name: Name,
    /// What its join gave it. Any other epoch is fenced.
    pub epoch: Epoch,
}

impl State {
    pub(crate) fn producer(&self, name: &Name) -> Result<(Name, Producer), Error> {
        let name = validate::agent_name("producer", name, self.producers.keys())?;
        match self.producers.get(&name) {
            Some(producer) => Ok((name, producer.clone())),
            None => Err(Error::AgentNotFound { role: "producer", name }),
        }
    }

    pub(crate) fn current_producer(&self, id: &ProducerId) -> Result<(Name, Producer), Error> {
        let (name, producer) = self.producer(&id.name)?;
        if producer.epoch == id.epoch { Ok((name, producer)) } else { Err(Error::Fenced { role: "producer", name }) }
    }

    /// Stores a producer with its new watermark, and gives effect to what that makes stable.
    pub(crate) fn raise_watermark(&mut self, name: Name, raised: Producer) {
        let slowest_other = self.index().watermarks.all(&()).find(|(_, other)| *other != name);
        self.stabilize_through(
            slowest_other.map_or(raised.watermark, |(watermark, _)| raised.watermark.min(*watermark)),
        );
        self.put(name, raised);
    }

    /// Takes back what a producer registered above its watermark, since a failover may have lost it.
    fn forget_above(&mut self, producer: &Name, watermark: Position) {
        let ddls = self.ddls.range((Excluded(DdlId::last_at(watermark)), Unbounded)).map(|(id, _)| *id).collect();
        self.withdraw::<Ddl>(producer, ddls);
        let starts = self.alters.range((Excluded(watermark), Unbounded)).map(|(start, _)| *start).collect();
        self.withdraw::<Alter>(producer, starts);
        let rollbacks = self.rollbacks_above(watermark).collect();
        self.withdraw::<Rollback>(producer, rollbacks);
        let imports = self.imports_above(watermark).map(|(key, _)| key.clone()).collect();
        self.withdraw::<Import>(producer, imports);
    }

    fn withdraw<R: Registered>(&mut self, producer: &Name, keys: Vec<R::Key>) {
        for key in keys {
            let mut record = R::table(self).near(&key)[&key].clone();
            Arc::make_mut(record.registrants()).retain(|name| name != producer);
            if record.registrants().is_empty() { self.delete::<R>(key) } else { self.put(key, record) }
        }
    }

    /// The position of each, and its start.
    fn rollbacks_above(&self, position: Position) -> impl Iterator<Item = (Position, Position)> {
        self.rollbacks.range((Excluded((position, Position(u64::MAX))), Unbounded)).map(|(key, _)| *key)
    }
}

/// Gives a producer a new epoch, and so fences the process that had the last one. What it had registered above its
/// watermark is taken back.
#[derive(Debug, Clone)]
pub struct JoinProducer {
    /// Its name, or empty if it is the feed's only one.
    pub producer: Name,
    /// The time, from which the epoch is made.
    pub now: Timestamp,
}

/// The reply to [`JoinProducer`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinedProducer {
    /// What its calls must carry from now on.
    pub epoch: Epoch,
    /// It has registered everything at or below this.
    pub watermark: Position,
    /// What it stored with that watermark.
    pub resume_token: Name,
    /// The feed's current incarnation.
    pub incarnation: Name,
}

impl Command for JoinProducer {
    type Reply = JoinedProducer;
}

impl Run<JoinedProducer> for JoinProducer {
    fn run(&self, state: &mut State) -> Result<JoinedProducer, Error> {
        let (name, producer) = state.producer(&self.producer)?;
        let epoch = state.new_epoch(self.now);
        state.forget_above(&name, producer.watermark);
        state.put(name, Producer { epoch, ..producer.clone() });
        let incarnation = state.header().incarnation.clone();
        Ok(JoinedProducer { epoch, watermark: producer.watermark, resume_token: producer.resume_token, incarnation })
    }
}

/// A producer promises that it has registered everything at or below a position. What every producer has passed becomes
/// stable and takes effect. Replies with the stable watermark.
#[derive(Debug, Clone)]
pub struct AdvanceWatermark {
    /// The caller.
    pub producer: ProducerId,
    /// The position. One below its last is ignored.
    pub watermark: Position,
    /// What it needs in order to read on from there. The coordinator only stores it.
    pub resume_token: Name,
    /// The position as the upstream prints it.
    pub source_position: Name,
    /// What the log has at this watermark, and at each DDL and import since the last.
    pub anchors: Vec<Anchor>,
}

impl Command for AdvanceWatermark {
    type Reply = Position;

    fn agent(&self) -> Option<Agent> {
        Some(Agent { tier: Name::default(), name: self.producer.name.clone() })
    }
}

impl Run<Position> for AdvanceWatermark {
    fn is_brief(&self, state: &State) -> bool {
        state.is_brief_to_stabilize_through(self.watermark)
    }

    fn run(&self, state: &mut State) -> Result<Position, Error> {
        validate::text("resume_token", &self.resume_token, limits::BOOKMARK_BYTES)?;
        validate::text("source_position", &self.source_position, limits::BOOKMARK_BYTES)?;
        let (name, producer) = state.current_producer(&self.producer)?;
        // A first token may arrive for the initial watermark, but a bare repeat must not erase one.
        let is_new_token = self.watermark == producer.watermark && !self.resume_token.is_empty();
        if self.watermark > producer.watermark || is_new_token {
            let advanced = Producer {
                epoch: producer.epoch,
                watermark: self.watermark,
                resume_token: self.resume_token.clone(),
                source_position: self.source_position.clone(),
            };
            state.raise_watermark(name, advanced);
        }
        if self.watermark >= producer.watermark && !self.anchors.is_empty() {
            state.store_anchors(&self.anchors, producer.watermark, self.watermark)?;
        }
        Ok(state.stable_watermark())
    }
}
