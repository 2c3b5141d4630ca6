//! Seeded histories of random calls, held against what must be true of any history.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_core::*;
use fastrand::Rng;

use crate::{clearance, compaction, player::Player};

const SEEDS: u64 = 60;
const CALLS_PER_SEED: usize = 120;
const CONSUMERS: [&str; 2] = ["x/a", "x/b"];
const TABLES: [&str; 3] = ["d.t", "d.u", "e.t"];

/// A statement, with what it changes and reads worked out by hand.
type Kind = (&'static str, &'static [&'static str], &'static [&'static str]);
const ALTERS: [Kind; 2] = [("ALTER TABLE t ADD c INT", &["d.t"], &["d"]), ("ALTER TABLE e.t FORCE", &["e.t"], &["e"])];
const DDLS: [Kind; 9] = [
    ("CREATE TABLE u (a INT)", &["d.u"], &["d"]),
    ("DROP TABLE t", &["d.t"], &["d"]),
    ("TRUNCATE t", &["d.t"], &["d"]),
    ("TRUNCATE u", &["d.u"], &["d"]),
    ("RENAME TABLE u TO e.t", &["d.u", "e.t"], &["d", "e"]),
    ("CREATE TABLE e.t LIKE t", &["e.t"], &["e", "d.t"]),
    ("ALTER DATABASE e CHARSET latin1", &["e"], &[]),
    ("DROP DATABASE d", &["d", "d.t", "d.u"], &[]),
    ("FROBNICATE", &["d", "e", "d.t", "d.u", "e.t"], &[]),
];

fn conflict(one: &Kind, other: &Kind) -> bool {
    let touches = |a: &Kind, b: &Kind| a.1.iter().any(|name| b.1.contains(name) || b.2.contains(name));
    touches(one, other) || touches(other, one)
}

struct History {
    rng: Rng,
    player: Player,
    /// Takes the same commands, but is never compacted.
    twin: Player,
    /// The last position that the producer has used.
    head: u64,
    open_starts: Vec<(u64, Kind)>,
    unapplied: BTreeMap<u64, Kind>,
    checkpoint: Position,
    /// Checks in which every key had to wait, with what they await.
    waiters: Vec<(CheckKeys, Vec<Signal>)>,
    verdicts_seen: BTreeSet<String>,
}

impl History {
    fn new(seed: u64) -> Self {
        let (mut player, mut twin) = (Player::default(), Player::default());
        for call in ["feed mariadb", "tier x consumers=a,b", "tier r replica"] {
            player.call(call);
            twin.call(call);
        }
        Self {
            rng: Rng::with_seed(seed),
            twin,
            player,
            head: 0,
            open_starts: Vec::new(),
            unapplied: BTreeMap::new(),
            checkpoint: Position::ZERO,
            waiters: Vec::new(),
            verdicts_seen: BTreeSet::new(),
        }
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }

    fn recent(&mut self) -> u64 {
        self.rng.u64(self.head.saturating_sub(8).max(1)..=self.head + 2)
    }

    fn random_key(&mut self) -> String {
        let (table, at) = (self.pick(&TABLES), self.recent());
        let start = self.open_starts.last().map_or(at, |(start, _)| *start);
        match self.rng.u8(..6) {
            0 => format!("ddl {at}"),
            1 => format!("file {table} {at} {}", self.rng.u8(..3)),
            2 => format!("start {start}"),
            3 => format!("abort {}", self.pick(&[start, at])),
            _ => format!("rows {table} {at} {}", at + self.rng.u64(..4)),
        }
    }

    fn log_something(&mut self) {
        self.head += 1;
        let at = self.head;
        let call = match (self.rng.u8(..6), self.open_starts.first().copied()) {
            (0, _) => {
                let kind = self.pick(&ALTERS);
                self.open_starts.push((at, kind));
                format!("start {at}: {}", kind.0)
            }
            (1, Some((start, kind))) => {
                self.open_starts.remove(0);
                self.unapplied.insert(at, kind);
                format!("commit {at} of={start}: {}", kind.0)
            }
            (2, Some((start, _))) => {
                self.open_starts.remove(0);
                format!("rollback {at} of={start}")
            }
            _ => {
                let kind = self.pick(&DDLS);
                self.unapplied.insert(at, kind);
                format!("ddl {at}: {}", kind.0)
            }
        };
        assert_eq!(self.call(&call), [""; 0]);
    }

    fn call(&mut self, call: &str) -> Vec<String> {
        self.twin.call(call);
        self.player.call(call)
    }

    fn horizon(&self) -> u64 {
        self.player.feed().status().compacted_through.0
    }

    fn compact(&mut self) {
        let step = CompactionStep { retention: Some(Default::default()), now: Timestamp::default() };
        while self.player.execute(&step).unwrap().reply {}
        compaction::hold_against_twin(self.player.feed(), self.twin.feed(), &TABLES, &CONSUMERS, self.head);
    }

    /// An operator overrules one of the oldest DDLs, or turns the tier's policy on or off.
    fn repair(&mut self) {
        let oldest: Vec<u64> = self.unapplied.keys().copied().take(3).chain([1]).collect();
        let at = self.pick(&oldest);
        let call = match self.rng.u8(..6) {
            0 => "policy x on".into(),
            1 => "policy x".into(),
            2 => format!("approve x {at}"),
            3 => format!("abort-alter {}", self.open_starts.first().map_or(at, |(start, _)| *start)),
            _ => format!("skip x {at}"),
        };
        let repair = self.player.repair_of(&call);
        let mut trial = self.player.feed().clone();
        if trial.execute(&repair).is_ok() {
            let is_pending_for = |consumer: &str| {
                let list = ListPendingKeys { tier: "x".into(), consumer: consumer.into(), paging: Paging::default() };
                let key = Key::Ddl(DdlId { position: Position(at), ordinal: 0 });
                trial.list_pending_keys(&list).unwrap().items.contains(&key)
            };
            if call.starts_with("skip") && !is_pending_for("a") && !is_pending_for("b") {
                self.unapplied.remove(&at);
            }
            self.run(&repair).unwrap();
        }
    }

    /// Runs a command, and checks that it ended no wait in silence and took no checkpoint back.
    fn run<C: Command>(&mut self, command: &C) -> Result<C::Reply, Error> {
        let before = self.player.feed().clone();
        let Outcome { reply, signals, changes, notify_scope } = self.player.execute(command)?;
        self.twin.execute(command).unwrap();
        clearance::hold_against_check_keys(self.player.feed(), "x", "a", &TABLES);
        for agent in ["x/a", "x/b", "r"] {
            clearance::hold_reach_against_the_change(
                &before,
                self.player.feed(),
                (!changes.is_empty()).then_some(&notify_scope),
                agent,
            );
        }
        let is_met =
            |awaited: &Signal| signals.iter().any(|one| one.topic == awaited.topic && one.level >= awaited.level);
        self.waiters.retain(|(_, awaited)| !awaited.iter().any(is_met));
        let mut copy = self.player.feed().clone();
        for (check, _) in &self.waiters {
            let decisions = copy.execute(&CheckKeys { resumed: true, ..check.clone() }).unwrap().reply.decisions;
            assert!(decisions.iter().all(|one| one.verdict == Verdict::Wait), "{check:?} was not woken: {decisions:?}");
        }
        let checkpoint = self.player.feed().status().tiers[1].checkpoint;
        assert!(checkpoint >= self.checkpoint, "the checkpoint went back");
        self.checkpoint = checkpoint;
        Ok(reply)
    }

    fn advance(&mut self, watermark: u64) {
        let (producer, (resume_token, source_position)) = (self.player.only_producer(), Default::default());
        self.run(&AdvanceWatermark {
            producer,
            watermark: Position(watermark),
            resume_token,
            source_position,
            anchors: Vec::new(),
        })
        .unwrap();
    }

    fn check(&mut self, check: CheckKeys) -> Vec<Decision> {
        let check = CheckKeys { will_wait: true, ..check };
        let Checked { decisions, stable_watermark, awaited } = match self.run(&check) {
            Err(Error::Compacted { .. }) => return Vec::new(),
            checked => checked.unwrap(),
        };
        for (key, decision) in check.keys.iter().zip(&decisions) {
            if let (Key::Ddl(id), Verdict::Skip) = (key, decision.verdict) {
                self.unapplied.remove(&id.position.0);
            }
            self.verdicts_seen.insert(format!("{:?}", decision.verdict));
            self.compare_with_a_scan(key, decision, stable_watermark.0);
        }
        if !awaited.is_empty() {
            self.waiters.push((check, awaited));
        }
        decisions
    }

    /// The cursors must find exactly the DDL that a scan of all unapplied ones finds.
    fn compare_with_a_scan(&self, key: &Key, decision: &Decision, stable: u64) {
        let first_unapplied = |below: u64, is_hit: &dyn Fn(&Kind) -> bool| {
            self.unapplied.range(..below.min(stable + 1)).find(|(_, kind)| is_hit(kind)).map(|(at, _)| *at)
        };
        let named = decision.blockers.iter().find_map(|blocker| match blocker {
            Blocker::EarlierDdl { key: Key::Ddl(id), .. } => Some(id.position.0),
            _ => None,
        });
        match (key, &decision.apply) {
            (Key::Ddl(id), _) if self.unapplied.contains_key(&id.position.0) => {
                let own = &self.unapplied[&id.position.0];
                assert_eq!(named, first_unapplied(id.position.0, &|other| conflict(own, other)), "{key:?}");
            }
            (Key::Rows(rows), Some(apply)) => {
                let table = rows.table.to_string();
                let next_ddl = first_unapplied(u64::MAX, &|kind| kind.1.contains(&table.as_str()));
                assert_eq!(decision.clear_through.0, next_ddl.unwrap_or(stable), "{key:?}");
                assert!(apply.last <= decision.clear_through);
            }
            _ => {}
        }
    }

    /// Asks about the consumer's pending keys, and marks those that are released and chosen. Returns how many.
    fn work(&mut self, agent: &str, seen_through: u64, one_in: u8) -> usize {
        let check = self.player.check(&format!("check {agent} seen={seen_through}"));
        let ConsumerId { tier, name, .. } = check.consumer.clone();
        let list = ListPendingKeys { tier, consumer: name, paging: Paging::default() };
        let keys = self.player.feed().list_pending_keys(&list).unwrap().items;
        let decisions = self.check(CheckKeys { keys: keys.clone(), ..check.clone() });
        let mut marked = 0;
        for (key, decision) in keys.into_iter().zip(decisions) {
            if decision.verdict != Verdict::Wait && self.rng.u8(..one_in) == 0 {
                if let Key::Ddl(id) = key {
                    self.unapplied.remove(&id.position.0);
                }
                let keys = vec![decision.apply.map_or(key, Key::Rows)];
                self.run(&MarkApplied { consumer: check.consumer.clone(), keys }).unwrap();
                marked += 1;
            }
        }
        marked
    }

    /// The source loses its tail and writes another. An operator resets the tiers that are held.
    fn rewind(&mut self) {
        self.advance(self.head);
        self.head = self.recent().min(self.head).max(self.horizon());
        let head = self.head;
        let to = RewindPoint { position: Position(head), ..Default::default() };
        self.unapplied.retain(|at, _| *at <= head);
        self.open_starts.retain(|(start, _)| *start <= head);
        self.checkpoint = self.checkpoint.min(to.position);
        let rewound = self.run(&Rewind { to, ..Default::default() }).unwrap();
        assert!(self.waiters.is_empty(), "a rewind ends every wait");
        for tier in rewound.tiers_past.into_keys() {
            self.run(&ResetTier { tier, ..Default::default() }).unwrap();
        }
        for call in ["join-producer", "join x/a", "join x/b", "join r"] {
            self.call(call);
        }
    }

    fn step(&mut self) {
        if self.rng.u8(..40) == 0 {
            return self.rewind();
        }
        let (agent, at) = (self.pick(&CONSUMERS), self.recent());
        match self.rng.u8(..18) {
            16 => self.repair(),
            17 => self.compact(),
            0..4 => self.log_something(),
            4..6 => self.advance(at.min(self.head)),
            6 => drop(self.run(&ReportCrash { origin_server: "1".into(), last_position: Position(at) }).unwrap()),
            7 => drop(self.work("r", at, 2)),
            8..12 => drop(self.work(agent, at.saturating_sub(2), 2)),
            _ => {
                let call = format!("check {agent}: {}", self.random_key());
                self.check(self.player.check(&call));
            }
        }
        assert!(self.unapplied.keys().all(|ddl| *ddl > self.checkpoint.0), "the checkpoint passed a DDL");
    }

    /// No keys wait for each other in a circle: once the feed stands still, working through the lists empties them.
    fn drain(&mut self) {
        let end = self.head + 10;
        self.advance(end);
        self.run(&self.player.repair_of("policy x")).unwrap();
        for agent in CONSUMERS {
            self.check(self.player.check(&format!("check {agent} seen={end}")));
        }
        while ["x/a", "x/b", "r"].into_iter().map(|agent| self.work(agent, end, 1)).sum::<usize>() > 0 {}
        for tier in self.player.feed().status().tiers {
            assert_eq!((tier.checkpoint.0, tier.owed_aborts), (end, 0), "tier {} did not drain", tier.name);
        }
        const DDL_PROGRESS: u8 = 9;
        const CURSOR: u8 = 10;
        let count = |kind| self.player.records.keys().filter(|key| key[0] == kind).count();
        assert_eq!((count(DDL_PROGRESS), count(CURSOR)), (0, 1), "only the floor is left of the applied DDLs");
        for ddl in self.player.feed().status().ddls_not_understood.items {
            self.run(&self.player.repair_of(&format!("name {}: t", ddl.id.position))).unwrap();
        }
        self.compact();
        assert_eq!(self.horizon(), end);
    }
}

#[test]
fn any_history_keeps_the_invariants_and_drains() {
    let mut verdicts_seen = BTreeSet::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut history = History::new(seed);
        for _ in 0..CALLS_PER_SEED {
            history.step();
        }
        history.drain();
        verdicts_seen.append(&mut history.verdicts_seen);
    }
    let wanted = ["AlreadyApplied", "InDoubt", "PartlySafe", "Safe", "Skip", "Stale", "UnknownKey", "Wait"];
    assert!(verdicts_seen.iter().eq(&wanted), "the histories reached only {verdicts_seen:?}");
}
