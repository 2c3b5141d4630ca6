//! Voiding a feed above a position, after its source lost a tail or someone mistyped a watermark.

use std::collections::BTreeMap;

use super::{Action, listed};
use crate::{
    AlterState, AuditEntry, Command, Error, Name, Position, ProducerId, TierMode, Timestamp,
    command::sealed::Run,
    limits,
    state::{
        Alter, Consumer, Ddl, DeferredCrash, Header, Hold, Import, LastRewind, Logged, Producer, Rollback, Stage,
        State, Table, Tier, WatermarkSample,
    },
    validate,
};

/// The last position that stands, and what follows from going back to it.
#[derive(Debug, Clone, Default)]
pub struct RewindPoint {
    /// Everything above this is void.
    pub position: Position,
    /// What the producers that are taken back get when they join.
    pub resume_token: Name,
    /// The position as the upstream prints it.
    pub source_position: Name,
    /// Replica tiers whose progress above the position is the new primary's work. They are not held.
    pub spared_replicas: Vec<Name>,
    /// The feed's incarnation from now on. It must never have been used before.
    pub new_incarnation: Name,
    /// The time, from which the agents' new epochs are made.
    pub now: Timestamp,
}

/// The reply to [`Rewind`] and to [`ReportLostTail`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rewound {
    /// False for a report that left the feed as it was.
    pub is_done: bool,
    /// The feed's incarnation afterwards.
    pub incarnation: Name,
    /// The tiers that may have applied what is void, and how far each got.
    pub tiers_past: BTreeMap<Name, Position>,
    /// How many DDLs lie above the position.
    pub void_ddls: usize,
}

/// Voids the feed above a position, fences every agent, and holds each tier that may have applied what is void.
#[derive(Debug, Clone, Default)]
pub struct Rewind {
    /// Where to go back to.
    pub to: RewindPoint,
    /// The incarnation that is meant, so that a repeat does not void what came since. Empty: the current one.
    pub incarnation: Name,
}

impl Command for Rewind {
    type Reply = Rewound;
}

impl Run<Rewound> for Rewind {
    fn run(&self, state: &mut State) -> Result<Rewound, Error> {
        validate::optional_name("incarnation", &self.incarnation)?;
        let Header { incarnation, last_rewind, .. } = state.header().clone();
        if self.incarnation.is_empty() || self.incarnation == incarnation {
            if state.producers.values().all(|producer| producer.watermark < self.to.position) {
                return Err(Error::invalid("position", "is above the feed's watermark; give one that it has reached"));
            }
            return state.rewind(&self.to, &[], |_| true);
        }
        if last_rewind != Some(LastRewind { of: self.incarnation.clone(), to: self.to.position }) {
            return Err(Error::OtherIncarnation);
        }
        Ok(state.rewound_before())
    }

    fn reply_to_repeat(&self, state: &State, _: &AuditEntry) -> Option<Rewound> {
        Some(state.rewound_before())
    }
}

impl Action for Rewind {
    fn name(&self) -> &'static str {
        "Rewind"
    }

    fn summary(&self, rewound: &Rewound) -> String {
        rewound.summary(self.to.position)
    }
}

impl Rewound {
    fn summary(&self, position: Position) -> String {
        let held = listed(self.tiers_past.keys());
        format!("The feed is rewound to {position}. Void DDLs: {}. Held tiers: {held}.", self.void_ddls)
    }
}

/// A producer found that its source lacks what the feed has above a position.
#[derive(Debug, Clone, Default)]
pub struct ReportLostTail {
    /// The caller.
    pub producer: ProducerId,
    /// The last position that the source has.
    pub to: RewindPoint,
    /// Rewind, unless a living tier went past.
    pub may_rewind: bool,
    /// Replica tiers whose servers are dead and have what is lost. They are held whatever they last reported.
    pub dead_replicas: Vec<Name>,
}

impl Command for ReportLostTail {
    type Reply = Rewound;
}

impl Run<Rewound> for ReportLostTail {
    fn run(&self, state: &mut State) -> Result<Rewound, Error> {
        let (name, _) = state.current_producer(&self.producer)?;
        let dead = &self.dead_replicas;
        let rewound =
            state.rewind(&self.to, dead, |past| self.may_rewind && past.keys().all(|tier| dead.contains(tier)))?;
        if rewound.is_done {
            state.audit(AuditEntry {
                time: self.to.now,
                operator: format!("producer {name}").into(),
                action: "ReportLostTail".into(),
                summary: rewound.summary(self.to.position),
                reason: "the source lost its tail".into(),
            });
        }
        Ok(rewound)
    }

    fn reply_to_repeat(&self, state: &State, _: &AuditEntry) -> Option<Rewound> {
        // It would not have rewound the feed if a tier had gone past.
        Some(Rewound { tiers_past: BTreeMap::new(), ..state.rewound_before() })
    }
}

impl State {
    fn rewound_before(&self) -> Rewound {
        let held = self.tiers.iter().filter_map(|(name, tier)| Some((name.clone(), tier.hold?.reached)));
        Rewound {
            is_done: true,
            incarnation: self.header().incarnation.clone(),
            tiers_past: held.collect(),
            void_ddls: 0,
        }
    }

    fn rewind(
        &mut self,
        to: &RewindPoint,
        dead_replicas: &[Name],
        goes_ahead: impl FnOnce(&BTreeMap<Name, Position>) -> bool,
    ) -> Result<Rewound, Error> {
        let (position, header) = (to.position, self.header().clone());
        validate::text("resume_token", &to.resume_token, limits::BOOKMARK_BYTES)?;
        validate::text("source_position", &to.source_position, limits::BOOKMARK_BYTES)?;
        if position < header.initial_watermark {
            return Err(Error::invalid(
                "position",
                "is below the feed's initial watermark; give a position that the feed has",
            ));
        }
        self.ensure_state_kept("position", position)?;
        validate::at_most("spared_replicas", to.spared_replicas.len(), limits::TIERS, "tiers", "name each once")?;
        let mut tiers_past = self.tiers_past(position);
        for name in &to.spared_replicas {
            if self.tier(name)?.mode != TierMode::Replica {
                return Err(Error::invalid("spared_replicas", "names a gated tier, which got its work from this feed"));
            }
            tiers_past.remove(name);
        }
        validate::at_most("dead_replicas", dead_replicas.len(), limits::TIERS, "tiers", "name each once")?;
        for name in dead_replicas {
            if self.tier(name)?.mode != TierMode::Replica {
                return Err(Error::invalid("dead_replicas", "names a gated tier, which has no server of its own"));
            }
            tiers_past.entry(name.clone()).or_insert(self.stable_watermark().max(position));
        }
        let void_ddls = self.ddls.keys().rev().take_while(|id| id.position > position).count();
        if !goes_ahead(&tiers_past) {
            return Ok(Rewound { is_done: false, incarnation: header.incarnation, tiers_past, void_ddls });
        }

        let last_rewind = Some(LastRewind { of: header.incarnation.clone(), to: position });
        self.put((), Header { incarnation: to.new_incarnation.clone(), last_rewind, ..header });
        self.take_back_agents(to);
        let unended = self.alters_ended_above(position);
        self.void_history_above(position);
        self.trim_tiers_to(position);
        for (name, &reached) in &tiers_past {
            let tier = self.tiers[name].clone();
            let earlier = tier.hold.unwrap_or(Hold { rewound_to: position, reached });
            let hold = Hold { rewound_to: position.min(earlier.rewound_to), reached: reached.max(earlier.reached) };
            self.put(name.clone(), Tier { hold: Some(hold), ..tier });
        }
        self.take_back_ends_of_alters(unended, position);
        Ok(Rewound { is_done: true, incarnation: to.new_incarnation.clone(), tiers_past, void_ddls })
    }

    /// It errs towards holding a tier: rows are released without a record, and a file's rows have no positions.
    fn tiers_past(&self, position: Position) -> BTreeMap<Name, Position> {
        let stable = self.stable_watermark();
        let seen = self.consumers.iter().map(|((tier, _), consumer)| (tier, consumer.seen_through));
        let marked = self.highest_marks.records().map(|(lane, mark)| (&lane.tier, mark.0));
        let with_files =
            self.applied_files.keys().chain(self.pending_files.keys()).map(|(lane, _)| (&lane.tier, stable));
        let started = self.tier_alters.iter().filter(|(_, one)| one.stage != Stage::Asked);
        let started = started.filter(|((_, tier), _)| self.tiers[tier].mode == TierMode::Gated);

        let mut reached = BTreeMap::new();
        for (tier, at) in seen.chain(marked).chain(with_files).chain(started.map(|((start, tier), _)| (tier, *start))) {
            // A gated tier may have read ahead, but nothing above the stable watermark was released to it.
            let at = if self.tiers[tier].mode == TierMode::Gated { at.min(stable) } else { at };
            if at > position {
                reached
                    .entry(tier.clone())
                    .and_modify(|highest: &mut Position| *highest = at.max(*highest))
                    .or_insert(at);
            }
        }
        reached
    }

    fn take_back_agents(&mut self, to: &RewindPoint) {
        let RewindPoint { position, resume_token, source_position, now, .. } = to.clone();
        for (name, producer) in self.producers.clone() {
            let epoch = self.new_epoch(now);
            let (resume_token, source_position) = (resume_token.clone(), source_position.clone());
            let taken_back = Producer { epoch, watermark: position, resume_token, source_position };
            self.put(name, if producer.watermark > position { taken_back } else { Producer { epoch, ..producer } });
        }
        for (name, tier) in self.tiers.clone() {
            self.fence_consumers(&name, now, |consumer| match tier.mode {
                TierMode::Gated if consumer.seen_through > position => {
                    Consumer { seen_through: position, source_position: source_position.clone(), ..consumer }
                }
                _ => consumer,
            });
        }
    }

    fn void_history_above(&mut self, position: Position) {
        self.forget_schemas_above(position);
        self.delete_where::<Ddl>(|id, _| id.position > position);
        self.delete_where::<Logged>(|at, _| *at > position);
        self.delete_where::<Alter>(|start, _| *start > position);
        self.delete_where::<Rollback>(|(at, _), _| *at > position);
        self.delete_where::<Import>(|(at, _), _| *at > position);
        self.delete_where::<WatermarkSample>(|at, _| *at > position);
        self.delete_where::<DeferredCrash>(|(at, _), _| *at > position);
    }

    /// Their starts.
    fn alters_ended_above(&self, position: Position) -> Vec<Position> {
        let commits = self.ddls.iter().rev().take_while(|(id, _)| id.position > position);
        let rollbacks = self.rollbacks.keys().rev().take_while(|(at, _)| *at > position);
        commits.filter_map(|(_, ddl)| ddl.commits()).chain(rollbacks.map(|(_, start)| *start)).collect()
    }

    /// An ALTER whose commit is void is open again. One that died stays dead, and where the rollback that said so is
    /// void, it is an orphan. A needless abort does no harm, while a missing one hangs a replica.
    fn take_back_ends_of_alters(&mut self, starts: Vec<Position>, position: Position) {
        for start in starts {
            let Some(alter) = self.alters.get(&start).cloned() else { continue };
            let was_rolled_back = alter.state == AlterState::RolledBack;
            let state = if alter.orphaned_at.is_some() { AlterState::Orphaned } else { AlterState::Open };
            self.put(start, Alter { state, ..alter });
            if was_rolled_back {
                self.orphan(start, position);
            }
        }
    }
}
