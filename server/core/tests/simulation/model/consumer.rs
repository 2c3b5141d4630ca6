//! A consumer of a gated tier. It keeps its side of the bargain and no more: what is SAFE it runs without a look.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_core::*;

use super::{
    network::Network,
    tier::Site,
    upstream::{Act, Event, Row, Upstream},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    Rows,
    Files,
    /// It declares no rows, and applies them as far as the tier's watch says that they are clear.
    Stream,
}

/// One process. In each step it makes one call, or one change to the target.
pub struct Consumer {
    id: ConsumerId,
    /// Its rows have ids that leave this remainder by this divisor.
    share: (u64, u64),
    pub style: Style,
    starts_early: bool,
    /// The target's lock, which keeps out an older process. `None` until it has joined.
    lock: Option<u64>,
    /// It has declared or applied all of its rows up to here.
    read: Position,
    clearance: Clearance,
    released: Vec<(Key, Decision)>,
    done: Vec<Key>,
    /// Within an epoch the coordinator calls a statement safe again, so the consumer remembers it.
    ran: BTreeSet<Key>,
    marked: Vec<Key>,
    pub is_fenced: bool,
}

impl Consumer {
    pub fn new(tier: &Name, share: (u64, u64), style: Style, starts_early: bool) -> Self {
        let id = ConsumerId { tier: tier.clone(), name: format!("c{}", share.0).into(), ..Default::default() };
        let (lock, read, clearance, released, done, ran, marked, is_fenced) = Default::default();
        Self { id, share, style, starts_early, lock, read, clearance, released, done, ran, marked, is_fenced }
    }

    pub fn successor(&self) -> Self {
        Self::new(&self.id.tier, self.share, self.style, self.starts_early)
    }

    pub fn has_joined(&self) -> bool {
        self.lock.is_some()
    }

    pub fn step(&mut self, network: &mut Network, upstream: &mut Upstream, site: &mut Site) {
        if self.lock.is_none() {
            let join = JoinConsumer { tier: self.id.tier.clone(), consumer: self.id.name.clone(), now: upstream.now() };
            if let Some(joined) = network.call_once(&join).map(Result::unwrap) {
                (self.id.epoch, self.read) = (joined.epoch, joined.seen_through);
                self.lock = Some(site.take_lock(&self.id.name, &joined.incarnation));
            }
            return;
        }
        let may_write = site.holds_lock(&self.id.name, self.lock);
        match network.rng.u8(..12) {
            0..3 if self.style == Style::Stream => self.stream_on(network, upstream, Some(site).filter(|_| may_write)),
            0..3 => self.read_on(network, upstream),
            3 => self.ask_about_what_it_marked(network),
            _ if !self.done.is_empty() && network.rng.bool() => self.mark(network),
            _ if !self.released.is_empty() && may_write => {
                let (key, decision) = self.released.remove(0);
                self.apply(&key, &decision, network, upstream, site);
                self.done.push(decision.apply.map_or(key, Key::Rows));
            }
            _ => self.ask_about_pending(network),
        }
    }

    fn rows_of<'a>(&self, event: &'a Event) -> impl Iterator<Item = &'a Row> + use<'a> {
        let (remainder, divisor) = self.share;
        event.rows.iter().filter(move |row| row.id % divisor == remainder)
    }

    fn check(&mut self, network: &mut Network, keys: Vec<Key>, seen_through: Position) -> Option<Vec<Decision>> {
        match network.call(CheckKeys { consumer: self.id.clone(), keys, seen_through, ..Default::default() })? {
            Ok(checked) => return Some(checked.decisions),
            Err(Error::Fenced { .. }) => self.is_fenced = true,
            Err(Error::Compacted { .. }) => drop(network.reached.insert("COMPACTED")),
            Err(error) => panic!("a_sound_call_is_taken: {error}"),
        }
        None
    }

    fn statement_in(&self, event: &Event) -> Option<Key> {
        match event.act {
            Some(Act::Start { .. }) if self.starts_early => Some(Key::AlterStart(event.position)),
            Some(Act::Ddl { .. }) => Some(Key::Ddl(DdlId { position: event.position, ordinal: 0 })),
            _ => None,
        }
    }

    /// It may read ahead of the watermark, and its ranges may span DDLs.
    fn read_on(&mut self, network: &mut Network, upstream: &Upstream) {
        let through = Position(self.read.0 + network.rng.u64(1..6)).min(upstream.head());
        let (mut ranges, mut keys) = (BTreeMap::new(), Vec::new());
        for event in upstream.between(Position(self.read.0 + 1), through) {
            for Row { table, version, id, .. } in self.rows_of(event).cloned() {
                if self.style == Style::Files {
                    keys.push(Key::File(FileKey { table, version, lane: self.id.name.clone(), sequence: id }));
                } else {
                    ranges.entry(table).or_insert((event.position, event.position)).1 = event.position;
                }
            }
            keys.extend(self.statement_in(event));
        }
        let rows = |(table, (first, last))| Key::Rows(RowsKey { table, first, last, lane: Name::default() });
        keys.extend(ranges.into_iter().map(rows));
        if let Some(decisions) = self.check(network, keys.clone(), through) {
            self.read = self.read.max(through);
            self.take(network, keys, decisions);
        } else if self.read < network.progress().compacted_through {
            // A call whose reply was lost took it further than it knows.
            self.is_fenced = true;
        }
    }

    fn stream_on(&mut self, network: &mut Network, upstream: &Upstream, site: Option<&mut Site>) {
        let clear_through = |row: &Row| {
            let names = [row.table.clone(), TableName { name: Name::default(), ..row.table.clone() }];
            let held = names.map(|name| self.clearance.held_tables.get(&name).copied());
            held.into_iter().flatten().fold(self.clearance.clear_through, Position::min)
        };
        let next = upstream.at(Position(self.read.0 + 1));
        match (next.filter(|event| self.rows_of(event).all(|row| event.position <= clear_through(row))), site) {
            (Some(event), Some(site)) if network.rng.u8(..4) > 0 => {
                self.rows_of(event).for_each(|row| site.target.insert(row));
                self.read = event.position;
                network.reached.insert("streamed rows");
            }
            _ => {
                if self.check(network, Vec::new(), self.read).is_some() {
                    self.clearance = network.tier_state(&self.id.tier).1;
                }
            }
        }
    }

    fn ask_about_pending(&mut self, network: &mut Network) {
        // Judging the whole backlog is most of a run's time, and so it is seldom asked for.
        let paging = Paging { size: if network.rng.u8(..12) == 0 { 0 } else { 3 }, after: None };
        let list = ListPendingKeys { tier: self.id.tier.clone(), consumer: self.id.name.clone(), paging };
        let mut keys = network.pending_keys(&list);
        network.rng.shuffle(&mut keys);
        if let Some(decisions) = self.check(network, keys.clone(), Position::ZERO) {
            self.take(network, keys, decisions);
        }
    }

    fn take(&mut self, network: &mut Network, keys: Vec<Key>, decisions: Vec<Decision>) {
        for (key, decision) in keys.into_iter().zip(decisions) {
            network.note_blockers(&decision);
            match decision.verdict {
                Verdict::PartlySafe => drop(network.reached.insert("PARTLY_SAFE")),
                Verdict::InDoubt => drop(network.reached.insert("IN_DOUBT")),
                Verdict::Safe => {}
                Verdict::UnknownKey => panic!("a_sound_call_is_taken: {key:?} is unknown"),
                _ => continue,
            }
            if !self.released.iter().any(|(known, _)| *known == key) {
                self.released.push((key, decision));
            }
        }
    }

    fn apply(&mut self, key: &Key, decision: &Decision, network: &mut Network, upstream: &Upstream, site: &mut Site) {
        let (is_in_doubt, target) = (decision.verdict == Verdict::InDoubt, &mut site.target);
        match (key, &decision.apply) {
            (_, Some(range)) => {
                let events = upstream.between(range.first, range.last);
                let rows = events.flat_map(|event| self.rows_of(event)).filter(|row| row.table == range.table);
                rows.for_each(|row| target.insert(row));
                network.reached.insert("applied rows");
            }
            (Key::File(file), _) => {
                let mut rows = upstream.log.iter().flat_map(|event| &event.rows);
                rows.find(|row| row.id == file.sequence).into_iter().for_each(|row| target.insert(row));
                network.reached.insert("applied file");
            }
            (Key::AlterAbort(start), _) => {
                network.reached.extend(target.abort(*start, upstream).then_some("abort in a gated tier"));
            }
            _ if !self.ran.insert(key.clone()) => {}
            (&Key::AlterStart(start), _) => {
                let event = upstream.at(start).unwrap();
                let Some(Act::Start { table, stamp }) = &event.act else { panic!("only_ddls_run: {event:?}") };
                let fits =
                    target.database.stamp_of(table) == Some(*stamp) && !target.running.values().any(|t| t == table);
                if fits || !is_in_doubt {
                    target.start(event);
                }
            }
            (Key::Ddl(id), _) => {
                let event = upstream.at(id.position).unwrap();
                if is_in_doubt && target.progress.contains(&event.id) {
                    network.reached.insert("in doubt and done");
                    return;
                }
                network.reached.extend(decision.finishes_started_alter.then_some("finished early start"));
                site.run(event, decision);
            }
            (Key::Rows(_), None) => panic!("rows were released without a range"),
        }
    }

    fn mark(&mut self, network: &mut Network) {
        let key = self.done[0].clone();
        match network.call(MarkApplied { consumer: self.id.clone(), keys: vec![key] }) {
            Some(Ok(_)) => self.marked.push(self.done.remove(0)),
            Some(Err(Error::Fenced { .. })) => self.is_fenced = true,
            Some(Err(error)) => panic!("a_sound_call_is_taken: {error}"),
            None => {}
        }
    }

    fn ask_about_what_it_marked(&mut self, network: &mut Network) {
        let Some(key) = network.rng.choice(&self.marked).cloned() else { return };
        for Decision { verdict, .. } in self.check(network, vec![key.clone()], Position::ZERO).into_iter().flatten() {
            assert!(matches!(verdict, Verdict::AlreadyApplied | Verdict::Skip), "a_mark_stays: {key:?} is {verdict:?}");
        }
    }
}
