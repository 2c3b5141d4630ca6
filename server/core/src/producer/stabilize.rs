//! What happens to two-phase ALTERs as the stable watermark passes their events.

use std::{
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
};

use crate::{
    AlterState, DdlId, Name, Position, TierMode,
    claims::{Claims, Scope},
    command::BRIEF_SQL_BYTES,
    state::{Alter, DeferredCrash, State, TierAlter},
};

/// In the order that holds at one position: an ALTER that ended there did not die there.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Rollback { start: Position },
    Ddl { ordinal: u32 },
    Start,
    Crash { server: Name },
}

impl State {
    /// Gives effect to the events up to `through`, one by one, so that the result does not depend on how the
    /// watermark was batched. The watermark itself must be stored afterwards: until then the tiers' checkpoints
    /// are the ones that callers may have seen.
    pub(crate) fn stabilize_through(&mut self, through: Position) {
        let after = self.stable_watermark();
        if through <= after {
            return;
        }
        self.derive_schemas(after, through);
        self.settle_asked_starts(after, through);
        for (position, event) in self.events_between(after, through) {
            match event {
                Event::Rollback { start } => self.end_alter(start, AlterState::RolledBack),
                Event::Ddl { ordinal } => {
                    let ddl = &self.ddls[&DdlId { position, ordinal }];
                    let claims = ddl.claims.clone();
                    if let Some(start) = ddl.commits() {
                        self.end_alter(start, AlterState::Committed);
                    }
                    self.orphan_overtaken(&claims, position);
                }
                Event::Start => self.orphan_overtaken(&self.alters[&position].claims.clone(), position),
                Event::Crash { server } => {
                    self.orphan_crashed(&server, position);
                    self.delete::<DeferredCrash>((position, server));
                }
            }
        }
    }

    /// A few short DDLs are, unless one drops a database, which may hold any number of tables.
    pub(super) fn is_brief_to_stabilize_through(&self, through: Position) -> bool {
        const FEW_DDLS: usize = 8;
        let after = self.stable_watermark();
        let ddls = self.ddls.range((Excluded(DdlId::last_at(after)), Unbounded));
        let mut ddls = ddls.take_while(|(id, _)| id.position <= through).map(|(_, ddl)| ddl);
        ddls.by_ref()
            .take(FEW_DDLS)
            .all(|ddl| ddl.statement.unpack().sql.len() <= BRIEF_SQL_BYTES && !ddl.claims.drops_a_database())
            && ddls.next().is_none()
            && self.imports_above(after).next().is_none()
    }

    fn events_between(&self, after: Position, through: Position) -> Vec<(Position, Event)> {
        let ddls = self.ddls.range((Excluded(DdlId::last_at(after)), Included(DdlId::last_at(through))));
        let starts = self.alters.range((Excluded(after), Included(through)));
        let rollbacks = self.rollbacks_above(after).take_while(|(position, _)| *position <= through);
        let crashes = self.deferred_crashes.keys().take_while(|(position, _)| *position <= through);

        let mut events: Vec<_> = ddls.map(|(id, _)| (id.position, Event::Ddl { ordinal: id.ordinal })).collect();
        events.extend(starts.map(|(position, _)| (*position, Event::Start)));
        events.extend(rollbacks.map(|(position, start)| (position, Event::Rollback { start })));
        events.extend(crashes.map(|(position, server)| (*position, Event::Crash { server: server.clone() })));
        events.sort();
        events
    }

    /// A start that a tier asked for ahead of the watermark now gets its claims, or turns out not to exist.
    fn settle_asked_starts(&mut self, after: Position, through: Position) {
        let above = self.tier_alters.range((Position(after.0 + 1), Name::default())..);
        let asked: Vec<_> = above
            .take_while(|((start, _), _)| *start <= through)
            .map(|(key, one)| (key.clone(), one.clone()))
            .collect();
        for (key, tier_alter) in asked {
            match self.alters.get(&key.0) {
                Some(alter) => self.put(key, TierAlter { claims: alter.claims.clone(), ..tier_alter }),
                None => self.delete::<TierAlter>(key),
            }
        }
    }

    fn end_alter(&mut self, start: Position, state: AlterState) {
        let Some(alter) = self.alters.get(&start).cloned() else { return };
        self.put(start, Alter { state, ..alter });
        if state == AlterState::RolledBack {
            self.call_off_early_starts(start);
        }
    }

    /// The upstream held the table's lock for this statement, so an ALTER that was open on it is dead.
    pub(crate) fn orphan_overtaken(&mut self, claims: &Arc<Claims>, position: Position) {
        let open_on = |scope: Scope| self.index().open_alters.range(&scope, ..position).copied();
        let overtaken: Vec<Position> = claims.locked_scopes().flat_map(open_on).collect();
        for start in overtaken {
            self.orphan(start, position);
        }
    }

    pub(super) fn orphan_crashed(&mut self, server: &Name, last_position: Position) {
        let open = self.index().alters_by_state.range(&AlterState::Open, ..=last_position);
        let crashed: Vec<Position> =
            open.copied().filter(|start| self.alters[start].origin_server == *server).collect();
        for start in crashed {
            self.orphan(start, last_position);
        }
    }

    pub(crate) fn orphan(&mut self, start: Position, at: Position) {
        let alter = self.alters[&start].clone();
        if alter.state != AlterState::Open {
            return;
        }
        self.put(start, Alter { state: AlterState::Orphaned, orphaned_at: Some(at), ..alter });
        self.call_off_early_starts(start);
        let replicas = self.tiers.iter().filter(|(_, tier)| tier.mode == TierMode::Replica);
        for tier in replicas.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.owe_abort(&tier, start, None);
        }
    }

    fn call_off_early_starts(&mut self, start: Position) {
        let involved = self.tier_alters.range((start, Name::default())..).take_while(|(key, _)| key.0 == start);
        for tier in involved.map(|((_, tier), _)| tier.clone()).collect::<Vec<_>>() {
            self.call_off_early_start(&tier, start);
        }
    }
}
