//! A replica, which follows the log by itself and hangs behind a dead ALTER, and its guard.

use ddlgate_core::*;

use super::{
    database::Ddl,
    network::Network,
    target::Target,
    upstream::{Act, Upstream},
};

pub struct Replica {
    pub name: Name,
    pub target: Target,
    pub applied: Position,
    /// After a restore it waits until its guard has reported where it is.
    is_paused: bool,
    guard: Guard,
}

#[derive(Default)]
struct Guard {
    epoch: Option<Epoch>,
    released: Option<Position>,
    done: Option<Position>,
}

impl Replica {
    pub fn create(name: &str, network: &mut Network) -> Self {
        let (consumers, initial_checkpoint) = Default::default();
        network
            .execute(&CreateTier { tier: name.into(), mode: TierMode::Replica, consumers, initial_checkpoint })
            .unwrap();
        let (target, applied, is_paused, guard) = Default::default();
        Self { name: name.into(), target, applied, is_paused, guard }
    }

    pub fn restore(&mut self, upstream: &Upstream, position: Position) {
        (self.target, self.applied) = (Target::seeded(upstream, position), position);
        (self.is_paused, self.guard) = (position > Position::ZERO, Guard::default());
    }

    pub fn step(&mut self, network: &mut Network, upstream: &mut Upstream, crash_rate: f64) {
        if network.happens(crash_rate) {
            self.guard = Guard::default();
        } else if network.rng.bool() && !self.is_paused {
            self.apply_next(network, upstream);
        } else if let Some(Err(error)) = self.guard_step(network, upstream) {
            // A replica that was restored may be running an ALTER that is compacted.
            assert!(matches!(error, Error::Fenced { .. } | Error::Compacted { .. }), "a_sound_call_is_taken: {error}");
            self.guard = Guard::default();
        }
    }

    fn apply_next(&mut self, network: &mut Network, upstream: &Upstream) {
        let Some(event) = upstream.at(Position(self.applied.0 + 1)) else { return };
        let is_blocked = match &event.act {
            Some(Act::Ddl { ddl, commits, .. }) => self.target.is_blocked(ddl, *commits),
            Some(Act::Start { table, .. }) => self.target.is_blocked(&Ddl::AddColumn(table.clone()), None),
            _ => false,
        };
        if is_blocked {
            network.reached.insert("stuck replica");
            return;
        }
        event.rows.iter().for_each(|row| self.target.insert(row));
        match &event.act {
            Some(Act::Ddl { .. }) => self.target.run(event),
            Some(Act::Start { .. }) => self.target.start(event),
            Some(Act::Rollback { start }) => drop(self.target.running.remove(start)),
            // It is not told of a crash two tiers up.
            Some(Act::Crash { .. }) | None => {}
        }
        self.applied = event.position;
    }

    fn guard_step(&mut self, network: &mut Network, upstream: &mut Upstream) -> Option<Result<(), Error>> {
        let (tier, guard) = (self.name.clone(), &mut self.guard);
        let Some(epoch) = guard.epoch else {
            let joined = network.call_once(&JoinConsumer { tier, consumer: Name::default(), now: upstream.now() })?;
            return Some(joined.map(|joined| guard.epoch = Some(joined.epoch)));
        };
        let consumer = ConsumerId { tier: tier.clone(), name: Name::default(), epoch };
        if let Some(start) = guard.released.take() {
            network.reached.extend(self.target.abort(start, upstream).then_some("abort on a replica"));
            guard.done = Some(start);
            return None;
        }
        if let Some(start) = guard.done.take() {
            return match network.call(MarkApplied { consumer, keys: vec![Key::AlterAbort(start)] })? {
                // A late report took the replica's position back.
                Err(Error::NotReleased { .. }) => None,
                marked => Some(marked.map(drop)),
            };
        }
        let mut keys = network.pending_keys(&ListPendingKeys { tier, ..Default::default() });
        if network.rng.u8(..4) == 0 {
            keys.extend(self.target.running.keys().copied().map(Key::AlterAbort));
        }
        let check = CheckKeys { consumer, keys: keys.clone(), seen_through: self.applied, ..Default::default() };
        Some(network.call(check)?.map(|checked| {
            self.is_paused = false;
            checked.decisions.iter().for_each(|decision| network.note_blockers(decision));
            let is_due = |decision: &Decision| matches!(decision.verdict, Verdict::Safe | Verdict::InDoubt);
            if let Some(&Key::AlterAbort(start)) = checked.decisions.iter().position(is_due).map(|n| &keys[n]) {
                guard.released = Some(start);
            }
        }))
    }
}
