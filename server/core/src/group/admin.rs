//! Creating and joining a group, and an operator's repairs of one.

use super::{MemberId, shown};
use crate::{
    Action, Command, Dialect, Epoch, Error, Fullness, Name, TableName, Timestamp,
    command::sealed::Run,
    limits,
    repair::listed,
    state::{Destination, Group, Member, Merged, MergedKey, Move, Mover, Ruling, Shard, ShardHold, Shift, State},
    validate,
};

/// The most characters that a server takes in the name of a column.
const COLUMN_NAME_CHARS: usize = 64;

/// Creates a group, or gives one further feeds. A repeat changes nothing.
#[derive(Debug, Clone)]
pub struct AddFeeds {
    /// The group's name.
    pub group: Name,
    /// They need not exist yet.
    pub feeds: Vec<Name>,
    /// Whether the group is created if it is missing. If it is there, it must have just these feeds.
    pub creates: bool,
}

impl Command for AddFeeds {
    type Reply = ();
}

impl Run<()> for AddFeeds {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        validate::name("group", &self.group)?;
        validate::name("feeds", self.feeds.first().map_or("", Name::as_str))?;
        let feeds = validate::agents("feeds", &self.feeds)?;
        match state.shard_column(&self.group) {
            Ok(_) if self.creates && !state.members_of(&self.group).map(|(feed, _)| feed).eq(&feeds) => {
                return Err(Error::ConflictingSettings { what: "group", field: "feeds" });
            }
            Err(_) if self.creates => state.put(self.group.clone(), Group::default()),
            found => drop(found?),
        }
        for key in feeds.into_iter().map(|feed| (self.group.clone(), feed)) {
            let member = state.members.get(&key).cloned().unwrap_or_default();
            state.put(key, member);
        }
        let count = state.members_of(&self.group).count();
        validate::at_most("feeds", count, limits::GROUP_FEEDS, "feeds in a group", "use a second group")
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Full)
    }
}

/// An agent takes over the shards of its feed, and fences any earlier run.
#[derive(Debug, Clone)]
pub struct JoinGroup {
    /// The caller. A feed has one tier in a group.
    pub member: MemberId,
    /// Empty for none. All agents of a group must give the same.
    pub shard_column: Name,
    /// The time, from which its epoch is made.
    pub now: Timestamp,
}

/// The reply to [`JoinGroup`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JoinedGroup {
    /// For [`ChangeShards`](super::ChangeShards).
    pub epoch: Epoch,
    /// The feed's shards, each after its merged table.
    pub shards: Vec<(TableName, TableName)>,
}

impl Command for JoinGroup {
    type Reply = JoinedGroup;
}

impl Run<JoinedGroup> for JoinGroup {
    fn run(&self, state: &mut State) -> Result<JoinedGroup, Error> {
        let MemberId { group, feed, tier } = &self.member;
        validate::name("tier", tier)?;
        let length = self.shard_column.chars().count();
        validate::at_most("shard_column", length, COLUMN_NAME_CHARS, "characters", "shorten it")?;
        let shards = state
            .tables_of(group)
            .flat_map(|(key, _)| state.shards_of(key, feed).map(|((_, name), _)| (key.1.clone(), name.clone())));
        let (shards, earlier) = (Vec::from_iter(shards), &state.member(group, feed)?.tier);
        if earlier != tier && !shards.is_empty() {
            let problem = "is not the one that writes this feed's shards, and a group has one target; give that tier, or \
                           remove the feed from the group and add it again";
            return Err(Error::invalid("tier", problem));
        }
        if state.shard_column(group)? != self.shard_column && state.tables_of(group).next().is_some() {
            let problem =
                "is not that of the group's tables, which `ddlgate group show` names; give every agent the same";
            return Err(Error::invalid("shard_column", problem));
        }
        // An agent that has joined with another shard column, and has written nothing yet, must not go on.
        if state.groups[group].shard_column.as_ref() != Some(&self.shard_column) {
            let others = Vec::from_iter(state.members_of(group).map(|(feed, _)| (group.clone(), feed.clone())));
            others.into_iter().for_each(|key| state.put(key, Member::default()));
            state.put(group.clone(), Group { shard_column: Some(self.shard_column.clone()) });
        }
        let epoch = state.new_epoch(self.now);
        state.put((group.clone(), feed.clone()), Member { tier: tier.clone(), epoch, last_call: 0 });
        Ok(JoinedGroup { epoch, shards })
    }
}

/// What an operator does to a group. It replies with a summary.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields only name what the variant is about")]
pub enum GroupRepair {
    /// Lets a shard that is held go on.
    Settle { group: Name, feed: Name, table: TableName },
    /// Takes a shard out of a group, or without a table its whole feed. The rows stay.
    Remove { group: Name, feed: Name, table: Option<TableName>, now: Timestamp },
    /// Forgets a group. Its tables stay on the target.
    Delete { group: Name },
}

impl Command for GroupRepair {
    type Reply = String;
}

impl Action for GroupRepair {
    fn name(&self) -> &'static str {
        match self {
            Self::Settle { .. } => "SettleShard",
            Self::Remove { .. } => "RemoveFromGroup",
            Self::Delete { .. } => "DeleteGroup",
        }
    }

    fn summary(&self, summary: &String) -> String {
        summary.clone()
    }
}

impl Run<String> for GroupRepair {
    fn run(&self, state: &mut State) -> Result<String, Error> {
        match self {
            Self::Settle { group, feed, table } => state.settle(group, feed, table),
            Self::Remove { group, feed, table, now } => state.remove(group, feed, table.as_ref(), *now),
            Self::Delete { group } => {
                state.shard_column(group)?;
                let tables = listed(state.tables_of(group).map(|((_, table), _)| table));
                state.delete_where::<Shard>(|((of, _), _), _| of == group);
                state.delete_where::<Merged>(|(of, _), _| of == group);
                state.delete_where::<Member>(|(of, _), _| of == group);
                state.delete::<Group>(group.clone());
                Ok(format!("Group {group:?} is deleted. Its tables stay on the target: {tables}."))
            }
        }
    }

    fn reply_to_repeat(&self, _: &State, entry: &crate::AuditEntry) -> Option<String> {
        Some(entry.summary.clone())
    }
}

impl State {
    /// The merged table of a shard.
    fn find_shard(&self, group: &Name, feed: &Name, table: &TableName) -> Result<MergedKey, Error> {
        self.member(group, feed)?;
        validate::table(table).map_err(|error| error.within("table"))?;
        let name = (feed.clone(), table.clone());
        let found = self.tables_of(group).map(|(key, _)| key).find(|key| self.shard(key, &name).is_some());
        found.cloned().ok_or_else(|| Error::ShardNotFound { feed: feed.clone(), table: table.clone() })
    }

    fn settle(&mut self, group: &Name, feed: &Name, table: &TableName) -> Result<String, Error> {
        let key = (self.find_shard(group, feed, table)?, (feed.clone(), table.clone()));
        let (shard, name) = (self.shards[&key].clone(), shown(&key.1));
        let Some(hold) = shard.hold.clone() else { return Ok(format!("{name} is not held.")) };
        let summary = format!("{name} goes on in group {group:?}, although {}.", hold.cause);
        self.put(key, Shard { hold: Some(ShardHold { is_settled: true, ..hold }), ..shard });
        Ok(summary)
    }

    fn remove(
        &mut self,
        group: &Name,
        feed: &Name,
        table: Option<&TableName>,
        now: Timestamp,
    ) -> Result<String, Error> {
        self.member(group, feed)?;
        let keys = match table {
            Some(table) => vec![self.find_shard(group, feed, table)?],
            None => self.tables_of(group).map(|(key, _)| key.clone()).collect(),
        };
        let mut removed = Vec::new();
        for key in keys {
            let own = self.shards_of(&key, feed).filter(|((_, name), _)| table.is_none_or(|table| table == name));
            let moves = Vec::from_iter(own.map(|(name, shard)| Move::leaving(name, shard)));
            if moves.is_empty() {
                continue;
            }
            if !self.merged_tables[&key].steps.is_empty() {
                let problem = "has a table that is being changed on the target; wait until an agent has done that";
                return Err(Error::invalid("group", problem));
            }
            removed.extend(moves.iter().map(|moved| shown(&moved.shards[0].before)));
            self.take_moves(&key, moves, now)?;
        }
        if table.is_none() {
            self.delete::<Member>((group.clone(), feed.clone()));
        }
        let leaving = if table.is_none() { format!("Feed {feed:?} leaves") } else { "A shard leaves".into() };
        Ok(format!(
            "{leaving} group {group:?}. The rows of these shards stay on the target: {}.",
            listed(removed.iter())
        ))
    }
}

impl Move {
    /// The shard leaves, and its rows stay.
    pub(super) fn leaving(name: &(Name, TableName), shard: &Shard) -> Self {
        let (before, name_after, label) = (name.clone(), name.1.clone(), shard.label.clone());
        let change = Shift {
            from: shard.shape,
            to: Destination::Left { keeps_rows: true },
            has_rows: shard.shape.is_some(),
            has_later_ddl: false,
            ruling: Ruling::None,
            dialect: Dialect::MySql,
            converts_alike: false,
        };
        Self { shards: vec![Mover { before, name_after, uid: shard.uid, label, id: shard.taken }], change }
    }
}
