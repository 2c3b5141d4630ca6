//! A simulation of a group: shards run their scripts, agents merge them and die, and calls are lost or come late.
//!
//! The judge knows nothing of how a group decides. It holds the target's rows against those of the shards, where their
//! agents stand and in the end.

mod agent;
mod scripts;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_core::{group::*, *};
use fastrand::Rng;

use self::{
    agent::{Shard, Source, merged_table},
    scripts::{Cells, ID_RANGE, Options},
    target::Target,
};
use crate::model::Network;

pub const STATES: &str = "ended hold, lasting hold, settled hold, snapshot after a DDL, step of another shard, late join, \
    lost call, lost reply, late call, restart, union with a shard column, union without one";
const STEPS_WITH_FAULTS: usize = 1_200;
/// Far more rounds than any sound run needs.
const ROUNDS_TO_DRAIN: usize = 600;

struct World {
    network: Network,
    target: Target,
    sources: Vec<Source>,
    /// Each shard's source, its place there, and how likely it is to run its next statement.
    shards: Vec<(usize, usize, f64)>,
    shard_column: &'static str,
    /// Whether shards are to be told apart though there is no shard column.
    may_stay_held: bool,
    clock: i64,
}

/// Gives the states that the run reached.
pub fn run(seed: u64) -> BTreeSet<&'static str> {
    let mut world = World::new(Rng::with_seed(seed));
    let mut rate = |most: f64| if world.network.rng.bool() { world.network.rng.f64() * most } else { 0.0 };
    let (kills, settlements) = (rate(0.05), rate(0.2));
    if !world.may_stay_held && world.shard_column.is_empty() {
        world.create_all();
    }
    for _ in 0..STEPS_WITH_FAULTS {
        let network = &mut world.network;
        let (source, shard, pace) = *network.rng.choice(&world.shards).unwrap();
        if network.happens(pace) {
            world.sources[source].write(shard);
        }
        if network.happens(kills) {
            world.sources[source].kill_agent();
        }
        if network.happens(0.05) {
            network.deliver_a_late_call();
        }
        if network.happens(0.001) {
            network.restart();
        }
        // Without a shard column, an operator would have to mend rows first.
        if network.happens(settlements) && !world.shard_column.is_empty() {
            world.settle(source, shard);
        }
        world.step(source, shard);
    }
    world.drain();
    world.network.reached
}

impl World {
    fn new(mut rng: Rng) -> Self {
        let (has_column, count) = (rng.bool(), rng.u32(2..=4));
        let options = Options { ids_overlap: has_column, shards_differ: has_column || rng.u8(..3) == 0 };
        let (mut own, mut shards) = (BTreeMap::<u8, Vec<Shard>>::new(), Vec::new());
        for (number, script) in scripts::draw(&mut rng, count, options).into_iter().enumerate() {
            own.entry(rng.u8(..3)).or_default().push(Shard::new(number, script, !options.shards_differ || rng.bool()));
        }
        let sources = Vec::from_iter(own.into_iter().map(|(feed, shards)| Source::new(&format!("f{feed}"), shards)));
        for (place, source) in sources.iter().enumerate() {
            shards.extend((0..source.shards.len()).map(|shard| (place, shard, rng.f64() * 0.4)));
        }

        let mut network = Network::around(rng, Feed::of_groups().reply);
        let feeds = sources.iter().map(|source| source.member.feed.clone()).collect();
        network.execute(&AddFeeds { group: "g".into(), feeds, creates: true }).unwrap();
        (network.loss_rate, network.repeat_rate) = (network.rng.f64() * 0.1, network.rng.f64() * 0.1);
        let (shard_column, may_stay_held) =
            (if has_column { "shard" } else { "" }, !has_column && options.shards_differ);
        Self { network, target: Target::default(), sources, shards, shard_column, may_stay_held, clock: 0 }
    }

    fn step(&mut self, source: usize, shard: usize) {
        let own = &self.sources[source].shards[shard];
        let joins = own.applied.is_none() && !own.is_changing;
        if joins && self.network.rng.u8(..60) > 0 {
            return;
        }
        self.network.reached.extend((joins && own.positions.len() > 10).then_some("late join"));
        self.clock += 1;
        let (now, layout_step) = (Timestamp { seconds: self.clock, nanos: 0 }, self.target.layout_step);
        self.sources[source].step(shard, &mut self.network, &mut self.target, (self.shard_column, now));
        if self.target.layout_step != layout_step || self.network.rng.u8(..20) == 0 {
            self.judge_shards();
        }
    }

    /// Without a shard column, a shard that joins in the middle of the migrations may need an operator.
    fn create_all(&mut self) {
        for (source, shard, _) in self.shards.clone() {
            self.sources[source].write(shard);
            while self.sources[source].shards[shard].applied == Some(0) {
                self.step(source, shard);
            }
        }
    }

    fn settle(&mut self, source: usize, shard: usize) {
        let (MemberId { group, feed, .. }, shard) =
            (self.sources[source].member.clone(), &self.sources[source].shards[shard]);
        if shard.is_held {
            self.network.execute(&GroupRepair::Settle { group, feed, table: shard.name.clone() }).unwrap();
            self.network.reached.insert("settled hold");
        }
    }

    fn all_shards(&self) -> impl Iterator<Item = (&Source, &Shard)> {
        self.sources.iter().flat_map(|source| source.shards.iter().map(move |shard| (source, shard)))
    }

    fn drain(&mut self) {
        (self.network.loss_rate, self.network.repeat_rate) = (0.0, 0.0);
        for _ in 0..ROUNDS_TO_DRAIN {
            for (source, shard, _) in self.shards.clone() {
                self.sources[source].write(shard);
                self.step(source, shard);
            }
            if self.all_shards().all(|(_, shard)| shard.has_ended()) && !self.view().is_changing {
                return self.judge_union();
            }
        }
        self.judge_shards();
        let is_held = self.all_shards().all(|(_, shard)| shard.has_ended() || shard.is_held);
        assert!(is_held && self.may_stay_held, "every_hold_ends_when_the_shards_agree: {}", self.story());
        self.network.reached.insert("lasting hold");
    }

    fn view(&self) -> MergedView {
        self.network.feed.groups(|_, _| true).remove(0).tables.remove(0)
    }

    /// The target's rows of one shard, by their ids, without the shard column.
    fn rows_of(&self, source: &Source, shard: &Shard) -> BTreeMap<u32, Cells> {
        let label = format!("{}/{}", source.member.feed, shard.name);
        let own = self.target.rows.iter().cloned().filter_map(|mut row| {
            let id: u32 = row.remove("id")??.parse().unwrap();
            match row.remove(self.shard_column) {
                Some(own) => (own? == label).then_some((id, row)),
                None => (shard.name.name == format!("t{}", id / ID_RANGE)).then_some((id, row)),
            }
        });
        own.collect()
    }

    /// Whatever other shards do, each has its rows as of where its agent stands, in the columns that the group names.
    fn judge_shards(&self) {
        for (source, shard) in self.all_shards().filter(|(_, shard)| !shard.is_changing && shard.applied > Some(0)) {
            let place = self.network.feed.placement(&source.member, &merged_table(), &shard.name, 0).unwrap();
            let name_of = |id: u32| {
                let column = self.target.table.columns.iter().find(|column| column.id == id);
                column.expect("every_column_of_a_shard_has_a_place").name.as_str()
            };
            let mut found = self.rows_of(source, shard);
            for row in found.values_mut() {
                let own = place.columns.iter().filter(|(column, _)| column.name != "id");
                *row = own.map(|(column, to)| (column.name.to_string(), row[name_of(*to)].clone())).collect();
            }
            let wanted = &*shard.script[shard.applied.unwrap() - 1].rows;
            assert!(
                found == *wanted,
                "every_shard_keeps_its_rows: {} has {found:?}, not {wanted:?}{}",
                shard.name,
                self.story()
            );
        }
    }

    /// The shards have run the same migrations, so the target has their columns and just their rows.
    fn judge_union(&mut self) {
        let mut count = 0;
        for (source, shard) in self.all_shards() {
            let (found, wanted) = (self.rows_of(source, shard), &*shard.script.last().unwrap().rows);
            assert!(
                found == *wanted,
                "a_target_ends_as_the_union: {} has {found:?}, not {wanted:?}{}",
                shard.name,
                self.story()
            );
            count += wanted.len();

            let own = source.last_schema(shard);
            let described = |table: &schema::Table| {
                let columns = table.columns.iter().filter(|column| column.name != self.shard_column);
                BTreeMap::from_iter(columns.map(|it| (it.name.clone(), (it.data_type.to_string(), it.nullable))))
            };
            assert_eq!(
                described(&self.target.table),
                described(&own),
                "a_target_ends_with_the_shards_types: {}",
                self.story()
            );
        }
        assert_eq!(self.target.rows.len(), count, "a_target_ends_as_the_union");
        self.network.reached.insert(if self.shard_column.is_empty() {
            "union without one"
        } else {
            "union with a shard column"
        });
    }

    /// The DDLs of each shard, marked if its snapshot has them or they are yet to come, the holds, and the target's steps.
    fn story(&self) -> String {
        let ddls = self.all_shards().flat_map(|(_, shard)| {
            let ddls = shard.script.iter().enumerate().filter(|(_, entry)| entry.is_ddl);
            ddls.map(|(place, entry)| {
                let mark = match shard.applied {
                    _ if place < shard.snapshot => "s",
                    Some(applied) if place < applied => " ",
                    _ => ">",
                };
                format!("\n{mark} {}", entry.sql.replace("{t}", &shard.name.name))
            })
        });
        let holds = self.view().held.into_iter().map(|held| format!("\n{}", held.cause));
        let target = format!("\nshard column: {}\n{}", !self.shard_column.is_empty(), self.target.history.join("\n"));
        ddls.chain(holds).chain([target]).collect()
    }
}
