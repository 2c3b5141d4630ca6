//! Taking a change of shards, or holding it.

use super::{
    MemberId, ShardChange, ShardEvent,
    plan::{Obstacle, Plan, Planner},
    shown,
    steps::Step,
};
use crate::{
    Command, DdlId, Dialect, Epoch, Error, Fullness, Name, TableName, Timestamp,
    command::sealed::Run,
    limits,
    state::{
        ChangeId, Destination, Member, Merged, MergedKey, Move, Mover, Ruling, Shard, ShardHold, ShardName, Shift,
        State,
    },
    validate,
};

/// The length of the shard column.
pub(super) const LABEL_CHARS: usize = 100;
/// Room for the number that sets a label apart.
const LABEL_SUFFIX_CHARS: usize = 21;
const SHARDS_NAMED: usize = 3;

/// An agent says what one DDL or snapshot does to the shards of one merged table. It has made their earlier rows durable,
/// and writes none until the reply is [`Changed::Done`]. A repeat changes nothing.
#[derive(Debug, Clone)]
pub struct ChangeShards {
    /// The caller.
    pub member: MemberId,
    /// What [`JoinGroup`](super::JoinGroup) has given it.
    pub epoch: Epoch,
    /// It is higher in each call of an epoch, so that a late one is refused.
    pub call: u64,
    /// The `call` with which this attempt at the change began. Only a new attempt tries again what the target has refused.
    pub attempt: u64,
    /// The merged table.
    pub table: TableName,
    /// `None` for a snapshot or a release.
    pub ddl: Option<DdlId>,
    /// From [`Feed::shard_change`](crate::Feed::shard_change).
    pub changes: Vec<ShardChange>,
    /// [`Ruling::Skipped`] if an operator has skipped or replaced the DDL.
    pub ruling: Ruling,
    /// The target's, which says whether it converts values as the source did.
    pub target_dialect: Option<Dialect>,
    /// The time, from which the ids of steps are made.
    pub now: Timestamp,
}

/// The reply to [`ChangeShards`].
#[derive(Debug, Clone, PartialEq)]
pub enum Changed {
    /// The target has to do this first. Run it, report it, and call again.
    Run(Box<Step>),
    /// The shards stand still. Call again after a pause, in a new attempt.
    Held {
        /// The shard at fault, under the name by which an operator settles its hold.
        table: TableName,
        /// A clause that names the shards and their definitions, and what settling would do.
        cause: Name,
    },
    /// The shards go on.
    Done {
        /// Those that need a snapshot, since the target has none of their rows.
        void: Vec<TableName>,
        /// The step that gave the merged table its layout.
        layout_step: u64,
    },
}

impl Command for ChangeShards {
    type Reply = Changed;
}

impl Run<Changed> for ChangeShards {
    fn run(&self, state: &mut State) -> Result<Changed, Error> {
        let (MemberId { group, feed, .. }, member) = (&self.member, state.joined_member(&self.member)?.clone());
        if member.epoch != self.epoch || self.call < member.last_call {
            return Err(Error::Fenced { role: "member", name: feed.clone() });
        }
        validate::table(&self.table).map_err(|error| error.within("table"))?;
        validate::at_most("shards", self.changes.len(), limits::KEYS_PER_CALL, "shards", "split the call")?;
        let mut names =
            Vec::from_iter(self.changes.iter().flat_map(|it| [(0, &it.report.before), (1, &it.report.after)]));
        names.sort();
        if names.windows(2).any(|pair| pair[0] == pair[1] && pair[0].1.is_some()) {
            return Err(Error::invalid("shards", "has a name twice; give each shard once"));
        }
        state.put((group.clone(), feed.clone()), Member { last_call: self.call, ..member });
        self.take(state, &(group.clone(), self.table.clone()))
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Overfull)
    }
}

impl ChangeShards {
    pub(super) fn take(&self, state: &mut State, key: &MergedKey) -> Result<Changed, Error> {
        if let Some(step) = state.next_step(key) {
            return Ok(Changed::Run(Box::new(step)));
        }
        let (moves, is_first_call) = (self.moves(state, key), self.call == self.attempt);
        let names = self.changes.iter().flat_map(|change| change.report.before.iter().chain(&change.report.after));
        let names = Vec::from_iter(names.map(|name| (self.member.feed.clone(), name.clone())));
        let hold_of =
            |state: &State, name: &ShardName| state.shard(key, name)?.hold.clone().filter(|it| it.ddl == self.ddl);
        let refused = names.iter().find_map(|name| Some((name, hold_of(state, name).filter(|hold| hold.is_refused)?)));
        // A change that is taken may go on with the looser layout. A later DDL tries the closer one again.
        let may_go_on = self.ruling != Ruling::None || self.changes.iter().any(|change| change.has_later_ddl);
        match refused {
            Some((name, hold)) if moves.is_empty() && (may_go_on || hold.is_settled) => state.set_hold(key, name, None),
            Some(((_, table), hold)) if !is_first_call => {
                return Ok(Changed::Held { table: table.clone(), cause: hold.cause });
            }
            Some((name, _)) if moves.is_empty() => {
                state.set_hold(key, name, None);
                state.take_moves(key, Vec::new(), self.now)?;
                let mut merged = state.merged_tables[key].clone();
                merged.steps.iter_mut().for_each(|step| step.shards = vec![name.clone()]);
                state.put(key.clone(), merged);
            }
            _ if moves.is_empty() => {}
            _ => {
                if let Some((table, cause)) = state.take_moves(key, moves, self.now)? {
                    return Ok(Changed::Held { table, cause });
                }
            }
        }
        if let Some(step) = state.next_step(key) {
            return Ok(Changed::Run(Box::new(step)));
        }
        let is_void = |name: &&TableName| {
            state.shard(key, &(self.member.feed.clone(), (*name).clone())).is_some_and(|shard| shard.shape.is_none())
        };
        let void =
            self.changes.iter().filter_map(|change| change.report.after.as_ref()).filter(is_void).cloned().collect();
        Ok(Changed::Done { void, layout_step: state.merged_tables.get(key).map_or(0, |merged| merged.layout_step) })
    }

    /// What is left to do of the changes.
    fn moves(&self, state: &mut State, key: &MergedKey) -> Vec<Move> {
        let (id, named) = (ChangeId { ddl: self.ddl, attempt: (self.epoch, self.attempt) }, |name: &TableName| {
            (self.member.feed.clone(), name.clone())
        });
        let taken = |change: &ShardChange| Some(state.shard(key, &named(change.report.after.as_ref()?))?.taken);
        let taken = self
            .changes
            .iter()
            .filter_map(taken)
            .find(|it| it.attempt == id.attempt || it.ddl.is_some() && it.ddl == id.ddl);
        let mut moves = Vec::new();
        for change @ ShardChange { report, .. } in &self.changes {
            let takes_the_name =
                |name: &TableName| self.changes.iter().find(|it| it.report.after.as_ref() == Some(name));
            let moves_on = |name: &TableName| {
                self.changes.iter().any(|it| it.report.before.as_ref() == Some(name) && it.report.after.is_some())
            };
            let (name, is_known) = match (&report.before, &report.after, taken) {
                // After a crash the agent may have decided on a snapshot.
                (_, Some(after), Some(taken)) if report.event == ShardEvent::Void && taken.attempt != id.attempt => {
                    (after, true)
                }
                (.., Some(_)) | (None, None, _) => continue,
                // A new table that takes the name of one that goes is the same shard.
                (Some(before), None, _) if takes_the_name(before).is_some_and(|it| it.report.before.is_none()) => {
                    continue;
                }
                (Some(before), ..) => (before, true),
                (None, Some(after), _) => (after, !moves_on(after)),
            };
            let shard = state.shard(key, &named(name)).filter(|_| is_known).cloned();
            // A shard that the group has under the new name has left without a word.
            let in_the_way = report.after.as_ref().filter(|after| *after != name && taken.is_none());
            let in_the_way =
                in_the_way.filter(|after| self.changes.iter().all(|it| it.report.before.as_ref() != Some(after)));
            moves
                .extend(in_the_way.map(named).and_then(|after| Some(Move::leaving(&after, state.shard(key, &after)?))));
            if shard.is_some() || report.after.is_some() {
                moves.push(self.move_of(state, key, change, (named(name), shard), id));
            }
        }
        moves
    }

    fn move_of(
        &self,
        state: &mut State,
        key: &MergedKey,
        change: &ShardChange,
        (before, shard): (ShardName, Option<Shard>),
        id: ChangeId,
    ) -> Move {
        let ShardChange { report, dialect, uids: [uid_before, uid], to, has_later_ddl } = change;
        let is_created = report.event == ShardEvent::Ddl;
        let label =
            shard.as_ref().map_or_else(|| state.new_label(key, &before, is_created, self.now), |it| it.label.clone());
        let Shard { shape, uid: known_uid, hold, .. } = shard.unwrap_or_default();
        let is_orphan = state.merged_tables.get(key).is_some_and(|merged| merged.mapping.orphans.contains(&label));
        let is_settled = hold.is_some_and(|hold| hold.is_settled && hold.ddl == self.ddl);
        let to = match to {
            Destination::Altered(_) if shape.is_none() || known_uid != *uid_before => {
                Destination::Void("the group has not followed its earlier changes".into())
            }
            to => to.clone(),
        };
        let change = Shift {
            from: shape,
            to,
            has_rows: shape.is_some() && !report.is_empty || is_orphan,
            has_later_ddl: *has_later_ddl,
            ruling: if is_settled && self.ruling == Ruling::None { Ruling::Settled } else { self.ruling },
            dialect: *dialect,
            converts_alike: self.target_dialect == Some(*dialect),
        };
        let name_after = report.after.clone().unwrap_or_else(|| before.1.clone());
        Move { shards: vec![Mover { before, name_after, uid: *uid, label, id }], change }
    }
}

/// The label of a shard, if no other name can have the same.
pub(super) fn plain_label((feed, TableName { database, name }): &ShardName) -> Option<Name> {
    let label = format!("{feed}/{database}.{name}");
    (!feed.contains('/') && !database.contains('.') && label.chars().count() <= LABEL_CHARS).then(|| label.into())
}

impl State {
    /// A snapshot replaces the rows that its shard has left behind, and a new table of that name does not.
    fn new_label(&mut self, key: &MergedKey, name: &ShardName, is_created: bool, now: Timestamp) -> Name {
        let mapping = self.merged_tables.get(key).map(|merged| &merged.mapping);
        let is_taken = |label: &Name| {
            mapping.is_some_and(|it| it.stray_labels.contains(label) || is_created && it.orphans.contains(label))
        };
        plain_label(name).filter(|label| !is_taken(label)).unwrap_or_else(|| {
            let whole = format!("{}/{}.{}", name.0, name.1.database, name.1.name);
            let beginning = String::from_iter(whole.chars().take(LABEL_CHARS - LABEL_SUFFIX_CHARS));
            format!("{beginning}#{}", self.new_epoch(now).0).into()
        })
    }

    pub(super) fn set_hold(&mut self, key: &MergedKey, name: &ShardName, hold: Option<ShardHold>) {
        if let Some(shard) = self.shard(key, name).cloned() {
            self.put((key.clone(), name.clone()), Shard { hold, ..shard });
        }
    }

    /// Plans the moves, which have one shard each. If they have to wait, it returns the shard at fault and the cause.
    pub(super) fn take_moves(
        &mut self,
        key: &MergedKey,
        moves: Vec<Move>,
        now: Timestamp,
    ) -> Result<Option<(TableName, Name)>, Error> {
        let mut merged = self.merged_tables.get(key).cloned().unwrap_or_default();
        let is_own = |shard: &Mover| moves.iter().any(|moved| moved.shards[0].before == shard.before);
        merged.waiting.iter_mut().for_each(|waiting| waiting.shards.retain(|shard| !is_own(shard)));
        merged.waiting.retain(|waiting| !waiting.shards.is_empty());
        match self.plan_moves(key, &merged, together(Vec::new(), &moves))? {
            Ok(plan) => {
                let shapes = plan.transition.mapping.shapes.len();
                validate::at_most(
                    "shards",
                    shapes,
                    limits::SHAPES,
                    "shapes of one table",
                    "let the shards agree first",
                )?;
                self.begin_plan(key, merged, plan, now);
                Ok(None)
            }
            Err((shard, cause)) => {
                self.hold(key, &mut merged, &moves, &cause, false);
                self.put(key.clone(), merged);
                Ok(Some((shard, cause)))
            }
        }
    }

    /// Notes that the moves wait. One that the target has refused is tried again only by its own agent.
    pub(super) fn hold(
        &mut self,
        key: &MergedKey,
        merged: &mut Merged,
        moves: &[Move],
        cause: &Name,
        is_refused: bool,
    ) {
        for Mover { before, label, id, .. } in moves.iter().flat_map(|moved| &moved.shards) {
            let shard =
                self.shard(key, before).cloned().unwrap_or_else(|| Shard { label: label.clone(), ..Shard::default() });
            let is_settled = shard.hold.as_ref().is_some_and(|hold| hold.is_settled && hold.ddl == id.ddl);
            let hold = ShardHold { ddl: id.ddl, cause: cause.clone(), is_refused, is_settled };
            self.put((key.clone(), before.clone()), Shard { hold: Some(hold), ..shard });
        }
        // The parts of one DDL are taken all at once, which only their own agent asks for, unless they are drops.
        let leaves = |moved: &Move| matches!(moved.change.to, Destination::Left { .. });
        if !is_refused && (moves.len() == 1 || moves.iter().all(leaves)) {
            merged.waiting = together(std::mem::take(&mut merged.waiting), moves);
        }
    }

    /// Tries the moves alone, then together with those that wait, and then with an eye on the shards' later DDLs.
    fn plan_moves(
        &self,
        key: &MergedKey,
        merged: &Merged,
        own: Vec<Move>,
    ) -> Result<Result<Plan, (TableName, Name)>, Error> {
        let (shard_column, any_feed) = (self.shard_column(&key.0)?, Name::default());
        let shards_with = |shape: u32| {
            let own = self.shards_of(key, &any_feed).filter(|(_, shard)| shard.shape == Some(shape));
            Vec::from_iter(own.take(SHARDS_NAMED).map(|(name, _)| shown(name)))
        };
        let plan = |moves: &[Move], looks_ahead| {
            Planner::plan(merged, &shard_column, moves.to_vec(), looks_ahead, &shards_with)
        };
        if let Ok(plan) = plan(&own, false) {
            return Ok(Ok(plan));
        }
        let mut all = Vec::from_iter(own.iter().chain(&merged.waiting).cloned());
        while all.len() > own.len() {
            match plan(&all, false) {
                Ok(plan) => return Ok(Ok(plan)),
                Err(Obstacle { moved, .. }) if moved >= own.len() => drop(all.remove(moved)),
                Err(_) => break,
            }
        }
        Ok(plan(&own, true).map_err(|obstacle| {
            let shard = &own[obstacle.moved].shards[0].before;
            (
                shard.1.clone(),
                format!("{} cannot be merged into {}, since {}", shown(shard), key.1, obstacle.why).into(),
            )
        }))
    }
}

/// Adds moves to others. Shards with the same change share a move, so that a plan costs no more for many of them.
fn together(mut all: Vec<Move>, further: &[Move]) -> Vec<Move> {
    for moved in further {
        match all.iter_mut().find(|other| other.change == moved.change) {
            Some(other) => other.shards.extend_from_slice(&moved.shards),
            None => all.push(moved.clone()),
        }
    }
    all
}
