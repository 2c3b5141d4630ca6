//! Groups, which merge tables of one or more feeds, the shards, into one table of a target. `docs/groups.md` has the rules.
//!
//! All groups share one state machine, which is a [`Feed`] without a log. A group never compares positions. It knows the
//! shape that each shard has where its agent stands, and an agent tells it of each DDL in this order:
//!
//! 1. The agent makes the shard's earlier rows durable, and the shard's own feed says what the DDL did ([`ShardChange`]).
//! 2. [`ChangeShards`] takes the change, or holds it. `plan` works out the new mapping and the target's [`Step`]s.
//! 3. Any agent of the group runs those, one after another, and says so with [`ReportStep`].
//! 4. The agent repeats [`ChangeShards`] until no step is left, and asks where the shard's rows go now ([`Placement`]).

mod admin;
mod change;
mod foresee;
mod history;
mod layout;
mod plan;
mod steps;
mod views;

use std::ops::Bound::{Included, Unbounded};

pub use self::{
    admin::{AddFeeds, GroupRepair, JoinGroup, JoinedGroup},
    change::{ChangeShards, Changed},
    foresee::{Foresee, Foreseen},
    history::{ShardChange, ShardEvent, ShardReport},
    steps::{ReportStep, Step, Work},
    views::{GroupView, HeldShard, MergedView, Placement, ShapeView},
};
pub use crate::state::{Conversion, Ruling};
use crate::{
    Dialect, Error, Feed, FeedSettings, Name, Outcome, Position, TableName,
    state::{Header, Member, Merged, MergedKey, Shard, ShardName, State},
    validate,
};

/// The agent that writes one feed's shards, as a call names it.
#[derive(Debug, Clone, Default)]
pub struct MemberId {
    /// The group.
    pub group: Name,
    /// One of its feeds.
    pub feed: Name,
    /// The agent's tier in that feed.
    pub tier: Name,
}

impl Feed {
    /// Makes the state machine of all groups. It has no log, and so counts as deleted wherever feeds are listed.
    pub fn of_groups() -> Outcome<Self> {
        let (producers, ignore_name_case, initial_watermark) = (Vec::new(), false, Position::ZERO);
        let settings = FeedSettings { dialect: Dialect::MySql, producers, ignore_name_case, initial_watermark };
        let mut state = State::default();
        state.create_feed(&settings, Name::default()).expect("these settings are valid");
        state.put((), Header { is_deleted: true, ..state.header().clone() });
        let (changes, signals) = state.commit();
        Outcome { reply: Self { state }, changes, signals, notify_scope: Default::default() }
    }
}

impl State {
    fn shard_column(&self, group: &Name) -> Result<Name, Error> {
        validate::name("group", group)?;
        let found = self.groups.get(group).ok_or_else(|| Error::GroupNotFound(group.clone()))?;
        Ok(found.shard_column.clone().unwrap_or_default())
    }

    fn member(&self, group: &Name, feed: &Name) -> Result<&Member, Error> {
        self.shard_column(group)?;
        validate::name("feed", feed)?;
        self.members.get(&(group.clone(), feed.clone())).ok_or_else(|| Error::NotInGroup(feed.clone()))
    }

    /// Refuses an agent whose tier is not the one that has joined for its feed.
    fn joined_member(&self, MemberId { group, feed, tier }: &MemberId) -> Result<&Member, Error> {
        validate::name("tier", tier)?;
        let member = Some(self.member(group, feed)?).filter(|member| member.tier == *tier);
        member.ok_or_else(|| Error::Fenced { role: "member", name: feed.clone() })
    }

    fn members_of(&self, group: &Name) -> impl Iterator<Item = (&Name, &Member)> {
        let from_first = self.members.range((group.clone(), Name::default())..);
        from_first.take_while(move |((of, _), _)| of == group).map(|((_, feed), member)| (feed, member))
    }

    fn tables_of(&self, group: &Name) -> impl Iterator<Item = (&MergedKey, &Merged)> {
        self.merged_tables.range((group.clone(), TableName::default())..).take_while(move |((of, _), _)| of == group)
    }

    /// Those of one feed, or with an empty name those of all.
    fn shards_of<'a>(&'a self, key: &'a MergedKey, feed: &'a Name) -> impl Iterator<Item = (&'a ShardName, &'a Shard)> {
        let from_first = self.shards.range((Included((key.clone(), (feed.clone(), TableName::default()))), Unbounded));
        let own = from_first.take_while(move |((of, (own, _)), _)| of == key && (feed.is_empty() || own == feed));
        own.map(|((_, name), shard)| (name, shard))
    }

    fn shard(&self, key: &MergedKey, name: &ShardName) -> Option<&Shard> {
        self.shards.get(&(key.clone(), name.clone()))
    }

    /// Whether the records of groups fit together, as a restore must know.
    pub(crate) fn are_groups_consistent(&self) -> bool {
        let has_its_shape = |(key, shard): (&MergedKey, &Shard)| {
            let shapes = self.merged_tables.get(key).map(|merged| &merged.mapping.shapes);
            shapes.is_some_and(|shapes| shard.shape.is_none_or(|id| shapes.contains_key(&id)))
        };
        self.members.keys().all(|(group, _)| self.groups.contains_key(group))
            && self
                .merged_tables
                .iter()
                .all(|((group, _), merged)| self.groups.contains_key(group) && merged.is_whole())
            && self.shards.iter().all(|((key, _), shard)| has_its_shape((key, shard)))
    }
}

/// A shard as people name it.
fn shown((feed, table): &ShardName) -> String {
    format!("{}/{table}", feed.escape_debug())
}
