//! What people and disasters do to a running system.

use std::{collections::BTreeMap, time::Duration};

use ddlgate_core::*;

use super::{database::Ddl, replica::Replica, target::Target, tier::Tier, upstream::Act, world::World};

impl World {
    pub fn repair<A: Action + 'static>(&mut self, action: A) -> Result<A::Reply, Error> {
        let (operator, reason, now) = ("someone".into(), "a simulation".into(), self.upstream.now());
        self.network.execute(&Repair { action, operator, reason, dry_run: false, now }).map(|repaired| repaired.reply)
    }

    fn position_from(&mut self, lowest: Position, highest: Position) -> Position {
        Position(self.network.rng.u64(lowest.0.min(highest.0)..=highest.0))
    }

    /// The routine: approving what a policy holds, naming the tables of what was not understood, and reporting crashes.
    pub fn attend(&mut self) {
        let position = self.position_from(Position(1), self.upstream.head());
        let Some(event) = self.upstream.at(position).cloned() else { return };
        let id = DdlId { position, ordinal: 0 };
        match event.act {
            Some(Act::Crash { .. }) => self.report_crash(position),
            Some(Act::Ddl { ddl, .. }) => {
                for n in 0..self.tiers.len() {
                    if self.repair(Fix::ApproveDdl { tier: self.tiers[n].name.clone(), id }).is_ok() {
                        self.tiers[n].site.approved.iter_mut().for_each(|approved| _ = approved.insert(event.id));
                    }
                }
                if let Ddl::Opaque(table) = ddl {
                    let named = self.repair(Fix::NameDdlTables { id, tables: vec![table] });
                    self.network.reached.extend(named.map(|_| "named tables"));
                }
            }
            _ => {}
        }
    }

    fn report_crash(&mut self, last_position: Position) {
        self.network.call(ReportCrash { origin_server: "1".into(), last_position });
    }

    pub fn report_a_crash_wrongly(&mut self) {
        let position = self.position_from(Position(1), Position(self.upstream.head().0 + 3));
        self.report_crash(position);
        self.upstream.was_wrongly_reported = true;
        self.network.reached.insert("wrong crash report");
    }

    pub fn compact(&mut self) {
        let retention = Some(Duration::from_secs(self.network.rng.u64(..20)));
        self.network.execute(&CompactionStep { retention, now: self.upstream.now() }).unwrap();
    }

    pub fn add_tier(&mut self) {
        let status = self.network.progress();
        let checkpoint = self.position_from(status.compacted_through, status.stable_watermark);
        let mut tier = Tier::create(&format!("x{}", self.tiers.len()), &mut self.network, &self.upstream, checkpoint);
        if self.network.rng.u8(..4) == 0 {
            self.repair(Fix::SetTierPolicy {
                tier: tier.name.clone(),
                needs_approval: Some(true),
                compatibility: None,
            })
            .unwrap();
            tier.site.approved = Some([].into());
        }
        self.tiers.push(tier);
        self.backup = None;
    }

    /// Takes a backup, or loses the coordinator and restores the last one.
    pub fn back_up_or_restore(&mut self) {
        let Some(records) = self.backup.take() else {
            self.backup = Some(self.network.records.clone());
            return;
        };
        (self.network.feed, self.network.records) = (Feed::load(&records).unwrap(), records);
        let now = self.upstream.now();
        self.repair(Restore { new_incarnation: now.seconds.to_string().into(), now }).unwrap();
        self.was_restored = true;
        self.network.reached.insert("restore");
    }

    /// It begins at the start of the log, and so meets every ALTER that ever died.
    pub fn add_replica(&mut self) {
        self.replicas.push(Replica::create(&format!("r{}", self.replicas.len()), &mut self.network));
        self.backup = None;
        self.network.reached.insert("new replica");
    }

    pub fn restore_a_replica(&mut self) {
        let chosen = self.network.rng.usize(..self.replicas.len());
        if self.replicas[chosen].applied > Position::ZERO {
            let position = self.position_from(Position(1), self.replicas[chosen].applied);
            self.replicas[chosen].restore(&self.upstream, position);
            self.network.reached.insert("restored replica");
        }
    }

    /// The primary crashes and loses its last events. The feed is rewound, and who went past is rebuilt.
    pub fn lose_a_tail(&mut self) {
        let (horizon, head) = (self.network.progress().compacted_through, self.upstream.head());
        let position = self.position_from(horizon.max(Position(head.0.saturating_sub(8))), head);
        let void = self.upstream.log.split_off(position.0 as usize);
        self.upstream = self.upstream.as_of(position);
        self.upstream.act(Act::Crash { is_seen: true });
        // The report of a void crash may still be on its way.
        self.upstream.was_wrongly_reported = true;

        let now = self.upstream.now();
        // A feed that has not got that far goes back to where it is, which voids what was registered above that.
        let (new_incarnation, stable) = (now.seconds.to_string().into(), self.network.progress().stable_watermark);
        let to = RewindPoint { position: position.min(stable), new_incarnation, now, ..Default::default() };
        let held = self.repair(Rewind { to, ..Default::default() }).unwrap().tiers_past;
        let went_past: Vec<bool> = self.tiers.iter().map(|tier| tier.site.target.has_any_of(&void)).collect();
        for (tier, went_past) in self.tiers.iter_mut().zip(&went_past) {
            let (name, could_know) = (&tier.name, tier.declares_positions() && !self.was_restored);
            assert!(held.contains_key(name) || !went_past || !could_know, "a_rewind_holds_who_went_past: {name}");
            tier.site.drop_locks();
        }
        self.keep_waiting(&held);

        let checkpoint = self.network.progress().stable_watermark;
        for (n, went_past) in went_past.into_iter().enumerate() {
            let tier = &mut self.tiers[n];
            tier.site.drop_locks();
            if went_past {
                tier.site.target = Target::seeded(&self.upstream, checkpoint);
                self.network.reached.insert("rebuilt tier");
            }
            let (tier, checkpoint) = (tier.name.clone(), went_past.then_some(checkpoint));
            self.repair(ResetTier { tier, checkpoint, now, ..Default::default() }).unwrap();
        }
        for n in 0..self.replicas.len() {
            let replica = &mut self.replicas[n];
            if held.contains_key(&replica.name) || replica.applied > position {
                replica.restore(&self.upstream, replica.applied.min(position));
                let tier = replica.name.clone();
                self.repair(ResetTier { tier, checkpoint: Some(position), now, ..Default::default() }).unwrap();
            }
        }
        // It would bring the void events back.
        self.backup = None;
        self.network.reached.insert("rewind");
    }

    /// The operator is slow to come, and meanwhile the consumers of the held tiers ask for new work.
    fn keep_waiting(&mut self, held: &BTreeMap<Name, Position>) {
        for _ in 0..self.network.rng.u8(..3) {
            self.upstream.write(&mut self.network.rng, 0.0);
            for _ in 0..20 {
                self.step_a_producer();
                for tier in self.tiers.iter_mut().filter(|tier| held.contains_key(&tier.name)) {
                    let before = tier.site.target.progress.len();
                    tier.step(&mut self.network, &mut self.upstream, 0.0);
                    assert_eq!(tier.site.target.progress.len(), before, "a_held_tier_gets_nothing: {}", tier.name);
                }
            }
        }
    }
}
