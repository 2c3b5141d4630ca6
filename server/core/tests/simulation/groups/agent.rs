//! A feed with its shards, and the agent that merges them. The agent does one thing in each step, and may die between two.

use std::sync::Arc;

use ddlgate_core::{group::*, *};

use super::{
    scripts::{Cells, Entry},
    target::{Target, cell, objection},
};
use crate::model::Network;

pub fn merged_table() -> TableName {
    TableName { database: "all".into(), name: "t".into() }
}

pub struct Shard {
    pub name: TableName,
    pub script: Vec<Entry>,
    /// Of the entries that the source has run.
    pub positions: Vec<Position>,
    /// How many entries the target has. `None` while the shard needs a snapshot. It outlasts the agent.
    pub applied: Option<usize>,
    /// How many of them came with a snapshot.
    pub snapshot: usize,
    /// From the first call for a change until its end is noted.
    pub is_changing: bool,
    pub is_held: bool,
    /// The number of the attempt, and the entries that a snapshot has.
    attempt: Option<(u64, usize)>,
    next: Next,
    place: Option<(u64, Placement)>,
}

#[derive(Default)]
enum Next {
    #[default]
    Ask,
    Run(Box<Step>),
    Report(u64, Option<String>),
    /// With whether the shard needs a snapshot.
    Finish(bool),
}

pub struct Source {
    pub member: MemberId,
    pub shards: Vec<Shard>,
    feed: Feed,
    producer: ProducerId,
    end: Position,
    /// The agent's epoch and its last call. `None` until it has joined.
    joined: Option<(Epoch, u64)>,
}

impl Shard {
    /// One that is not followed from its CREATE joins with a snapshot.
    pub fn new(number: usize, script: Vec<Entry>, is_followed: bool) -> Self {
        let name = TableName { database: "shop".into(), name: format!("t{number}").into() };
        let (positions, snapshot, is_changing, is_held, attempt, next, place) = Default::default();
        Self {
            name,
            script,
            positions,
            applied: is_followed.then_some(0),
            snapshot,
            is_changing,
            is_held,
            attempt,
            next,
            place,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.applied == Some(self.script.len())
    }
}

impl Source {
    pub fn new(name: &str, shards: Vec<Shard>) -> Self {
        let (producers, (ignore_name_case, initial_watermark, now)) = (vec!["p".into()], Default::default());
        let settings = FeedSettings { dialect: Dialect::MySql, producers, ignore_name_case, initial_watermark };
        let mut feed = Feed::create(&settings, "first".into()).unwrap().reply;
        let epoch = feed.execute(&JoinProducer { producer: "p".into(), now }).unwrap().reply.epoch;
        let member = MemberId { group: "g".into(), feed: name.into(), tier: "copy".into() };
        Self {
            member,
            shards,
            feed,
            producer: ProducerId { name: "p".into(), epoch },
            end: Position::ZERO,
            joined: None,
        }
    }

    /// Runs a shard's next statement, if it has one.
    pub fn write(&mut self, shard: usize) {
        let (shard, producer) = (&mut self.shards[shard], self.producer.clone());
        let Some(entry) = shard.script.get(shard.positions.len()) else { return };
        self.end.0 += 1;
        shard.positions.push(self.end);
        if entry.is_ddl {
            let (sql, sql_mode) = (entry.sql.replace("{t}", &shard.name.to_string()), "STRICT_TRANS_TABLES".into());
            let (id, statement) =
                (DdlId { position: self.end, ordinal: 0 }, Statement { sql, sql_mode, ..Default::default() });
            let (producer, statement) = (producer.clone(), Arc::new(statement));
            self.feed.execute(&RegisterDdl { producer, id, statement, also_changes: Vec::new() }).unwrap();
        }
        let (resume_token, source_position, anchors) = Default::default();
        self.feed
            .execute(&AdvanceWatermark { producer, watermark: self.end, resume_token, source_position, anchors })
            .unwrap();
    }

    pub fn last_schema(&self, shard: &Shard) -> schema::Table {
        self.feed.schema(&shard.name, self.end).unwrap().table
    }

    pub fn kill_agent(&mut self) {
        self.joined = None;
        self.shards.iter_mut().for_each(|shard| (shard.attempt, shard.next, shard.place) = Default::default());
    }

    pub fn step(
        &mut self,
        shard: usize,
        network: &mut Network,
        target: &mut Target,
        (shard_column, now): (&str, Timestamp),
    ) {
        if self.joined.is_none() {
            let join = JoinGroup { member: self.member.clone(), shard_column: shard_column.into(), now };
            self.joined = network.call_once(&join).map(|joined| (joined.unwrap().epoch, 0));
            return;
        }
        let (member, own) = (self.member.clone(), &mut self.shards[shard]);
        match (std::mem::take(&mut own.next), own.applied) {
            (Next::Run(step), _) => own.next = target.run(&step).map_or(Next::Ask, |it| Next::Report(step.id, it)),
            (Next::Report(step, refusal), _) => {
                network.reached.extend(refusal.is_some().then_some("refused step"));
                let report = ReportStep { member, table: merged_table(), step, refusal: refusal.map(Into::into), now };
                network.call(report).transpose().expect("a_sound_call_is_taken");
            }
            (Next::Finish(is_void), applied) => {
                let (_, entries) = own.attempt.unwrap();
                own.place = None;
                if applied.is_none() {
                    own.snapshot = entries;
                    own.write_rows(network, target, &member, None, entries);
                }
                network.reached.extend(is_void.then_some("snapshot after a DDL"));
                (own.applied, own.attempt, own.is_changing) = (Some(entries).filter(|_| !is_void), None, false);
            }
            (Next::Ask, applied) if applied.unwrap_or(0) == own.positions.len() => self.tend(shard, network),
            (Next::Ask, Some(applied)) if !own.script[applied].is_ddl => {
                own.write_rows(network, target, &member, Some(applied), applied + 1);
                own.applied = Some(applied + 1);
            }
            (Next::Ask, _) => self.ask(shard, network, target, now),
        }
    }

    /// Takes up a step that another agent may have left.
    fn tend(&mut self, shard: usize, network: &mut Network) {
        if let Some(step) = network.feed.next_steps(&self.member).unwrap().pop() {
            self.shards[shard].next = Next::Run(Box::new(step));
            network.reached.insert("step of another shard");
        }
    }

    fn ask(&mut self, shard: usize, network: &mut Network, target: &Target, now: Timestamp) {
        let ((epoch, call), shard) = (self.joined.as_mut().unwrap(), &mut self.shards[shard]);
        *call += 1;
        let (attempt, entries) =
            *shard.attempt.get_or_insert((*call, shard.applied.map_or(shard.positions.len(), |it| it + 1)));
        let id = DdlId { position: shard.positions[entries - 1], ordinal: 0 };
        let is_empty = network.feed.placement(&self.member, &merged_table(), &shard.name, 0).is_ok_and(|place| {
            place.shard_column.is_none() && target.written.get(place.label.as_str()) != Some(&place.generation)
        });
        let report = ShardReport {
            event: if shard.applied.is_some() { ShardEvent::Ddl } else { ShardEvent::Snapshot },
            before: Some(shard.name.clone()).filter(|_| shard.applied > Some(0)),
            after: Some(shard.name.clone()),
            is_empty,
        };
        let change = ChangeShards {
            member: self.member.clone(),
            epoch: *epoch,
            call: *call,
            attempt,
            table: merged_table(),
            ddl: shard.applied.and(Some(id)),
            changes: vec![self.feed.shard_change(&report, id).expect("a_sound_call_is_taken")],
            ruling: Ruling::None,
            target_dialect: Some(Dialect::MySql),
            now,
        };
        shard.is_changing = true;
        let Some(reply) = network.call(change) else { return };
        match reply.expect("a_sound_call_is_taken") {
            Changed::Run(step) => shard.next = Next::Run(step),
            Changed::Held { .. } => (shard.attempt, shard.is_held) = (None, true),
            Changed::Done { void, .. } => {
                network.reached.extend(std::mem::take(&mut shard.is_held).then_some("ended hold"));
                shard.next = Next::Finish(!void.is_empty());
            }
        }
    }
}

impl Shard {
    /// One transaction that takes the shard's rows from those after so many entries to those after so many.
    fn write_rows(
        &mut self,
        network: &Network,
        target: &mut Target,
        member: &MemberId,
        from: Option<usize>,
        to: usize,
    ) {
        if self.place.as_ref().is_none_or(|(step, _)| *step != target.layout_step) {
            let place = network.feed.placement(member, &merged_table(), &self.name, target.layout_step);
            self.place = Some((target.layout_step, place.expect("a_sound_call_is_taken")));
        }
        let (_, place) = self.place.as_ref().unwrap();
        assert_eq!(place.layout.as_ref(), Some(&target.table), "a_group_knows_its_target");
        let name_of = |id: u32| {
            let column = target.table.columns.iter().find(|column| column.id == id);
            column.expect("every_column_of_a_shard_has_a_place").name.to_string()
        };
        let (old, new) =
            (from.map(|from| self.script[from - 1].rows.clone()).unwrap_or_default(), &self.script[to - 1].rows);
        let label = place.shard_column.map(|id| (name_of(id), Some(place.label.to_string())));
        for id in
            old.keys().chain(new.keys().filter(|id| !old.contains_key(id))).filter(|id| old.get(id) != new.get(id))
        {
            let key = Cells::from_iter(label.clone().into_iter().chain([("id".into(), Some(id.to_string()))]));
            let found = target.rows.iter().position(|row| key.iter().all(|(name, value)| row[name] == *value));
            assert_eq!(found.is_some(), old.contains_key(id), "every_row_is_where_its_shard_left_it: {key:?}");
            let defaults = target.table.columns.iter().map(|it| (it.name.to_string(), cell(it.default.as_ref())));
            let mut row = found.map_or_else(|| defaults.chain(key).collect(), |found| target.rows.remove(found));
            if let Some(cells) = new.get(id) {
                let own = place.columns.iter().filter(|(column, _)| column.name != "id");
                row.extend(own.map(|(column, to)| (name_of(*to), cells[column.name.as_str()].clone())));
                target.rows.push(row);
            }
            target.written.insert(place.label.to_string(), place.generation);
        }
        assert_eq!(objection(&target.table, &target.rows), None, "every_row_fits_the_target");
    }
}
