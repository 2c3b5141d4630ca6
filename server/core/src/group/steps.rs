//! What the target has to do for a change, and what follows from its success or its refusal.

use super::{MemberId, change::plain_label, plan::Plan};
use crate::{
    Command, Dialect, Error, Feed, Name, TableName, Timestamp,
    command::sealed::Run,
    limits,
    schema::{Table, Value},
    state::{
        Conversion, Destination, Layout, Merged, MergedKey, Move, Ruling, Shard, ShardHold, State, StepWork,
        StoredStep, Transition,
    },
    validate,
};

/// One thing that the target has to do to a merged table, exactly once. Any agent of the group may run it.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// The merged table.
    pub table: TableName,
    /// It is higher than that of every earlier step, also after a restore.
    pub id: u64,
    /// The id of the step before it. Zero if it creates the table.
    pub after: u64,
    /// Empty if the group has none.
    pub shard_column: Name,
    /// What is to be done.
    pub work: Work,
}

/// The work of a [`Step`]. Shards are given by their labels, and no labels stand for all rows.
#[derive(Debug, Clone, PartialEq)]
#[expect(missing_docs, reason = "the comment of each variant says what its fields mean")]
pub enum Work {
    /// Creates the table, or takes it from one definition to another. Columns with the same id are the same column. With a
    /// conversion it changes values as a source did, and otherwise it must cut none.
    Reshape { before: Option<Box<Table>>, after: Box<Table>, dialect: Dialect, conversion: Option<Conversion> },
    /// Deletes the shards' rows.
    Delete { labels: Vec<Name> },
    /// Gives columns of the shards' rows these values.
    Set { labels: Vec<Name>, values: Vec<(Name, Value)> },
    /// Copies one column of the shards' rows into another, unless it has this value.
    Copy { labels: Vec<Name>, from: Name, to: Name, unless: Option<Value> },
}

/// An agent says that a step has ended. A repeat changes nothing.
#[derive(Debug, Clone)]
pub struct ReportStep {
    /// The caller.
    pub member: MemberId,
    /// The merged table.
    pub table: TableName,
    /// The step's id.
    pub step: u64,
    /// Why the target has refused a [`Work::Reshape`], and will never run it. It must quote no row.
    pub refusal: Option<Name>,
    /// The time, from which the ids of steps are made.
    pub now: Timestamp,
}

impl Command for ReportStep {
    type Reply = ();
}

impl Run<()> for ReportStep {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        state.joined_member(&self.member)?;
        validate::text("refusal", self.refusal.as_deref().unwrap_or_default(), limits::REASON_BYTES)?;
        let key = (self.member.group.clone(), self.table.clone());
        match (state.merged_tables.get(&key).and_then(|merged| merged.steps.first()), &self.refusal) {
            (Some(step), _) if step.id != self.step => Ok(()),
            (Some(StoredStep { work: StepWork::Reshape { .. }, .. }), _) | (Some(_), None) => {
                state.end_step(&key, self.refusal.as_ref(), self.now);
                Ok(())
            }
            (Some(_), Some(_)) => {
                Err(Error::invalid("refusal", "is for a step that changes rows; try that again instead"))
            }
            (None, _) => Ok(()),
        }
    }
}

impl Feed {
    /// The next step of each of a group's tables that has one. An agent that has died may have left it.
    pub fn next_steps(&self, member: &MemberId) -> Result<Vec<Step>, Error> {
        self.state.joined_member(member)?;
        let steps = self.state.tables_of(&member.group).filter_map(|(key, _)| self.state.next_step(key));
        Ok(steps.take(limits::LISTED_SHARDS).collect())
    }
}

impl State {
    pub(super) fn next_step(&self, key: &MergedKey) -> Option<Step> {
        let Merged { layout, last_step, steps, .. } = self.merged_tables.get(key)?;
        let (step, exists) = (steps.first()?, !layout.columns.is_empty());
        let name = |id: &u32| layout.column(*id).map(|column| column.name.clone()).unwrap_or_default();
        let work = match step.work.clone() {
            StepWork::Reshape { layout: after, dialect, conversion, .. } => Work::Reshape {
                before: exists.then(|| layout.to_table().into()),
                after: after.to_table().into(),
                dialect,
                conversion,
            },
            StepWork::Delete { labels } => Work::Delete { labels },
            StepWork::Set { labels, values } => {
                Work::Set { labels, values: values.into_iter().map(|(id, value)| (name(&id), value)).collect() }
            }
            StepWork::Copy { labels, from, to, unless } => {
                Work::Copy { labels, from: name(&from), to: name(&to), unless }
            }
        };
        let (after, shard_column) = (if exists { *last_step } else { 0 }, self.shard_column(&key.0).ok()?);
        Some(Step { table: key.1.clone(), id: step.id, after, shard_column, work })
    }

    pub(super) fn begin_plan(
        &mut self,
        key: &MergedKey,
        mut merged: Merged,
        Plan { transition, work }: Plan,
        now: Timestamp,
    ) {
        let movers = Vec::from_iter(transition.moves.iter().flat_map(|(moved, _)| &moved.shards));
        for waiting in &mut merged.waiting {
            waiting.shards.retain(|shard| movers.iter().all(|mover| mover.before != shard.before));
        }
        merged.waiting.retain(|waiting| !waiting.shards.is_empty());
        // A refusal holds the shards that have led to it, and not those that only come upon it again.
        let answerable =
            transition.moves.iter().filter(|(it, _)| it.change.ruling == Ruling::None && merged.problem.is_empty());
        let shards =
            answerable.flat_map(|(moved, _)| &moved.shards).map(|it| (it.before.0.clone(), it.name_after.clone()));
        let shards = Vec::from_iter(shards);
        // Shards that only leave need nothing of the target.
        let only_leave = transition.moves.iter().all(|(moved, _)| matches!(moved.change.to, Destination::Left { .. }));
        let may_be_refused = matches!(work.first(), Some(StepWork::Reshape { .. })) && !(only_leave && work.len() == 1);
        merged.steps = work
            .into_iter()
            .map(|work| StoredStep { id: self.new_epoch(now).0, work, shards: shards.clone() })
            .collect();
        (merged.pending, merged.problem) = (Some(transition.into()), Name::default());
        if !may_be_refused {
            self.commit_transition(key, &mut merged, now);
        }
        self.put(key.clone(), merged);
    }

    /// Ends the first step of a table that has one.
    pub(super) fn end_step(&mut self, key: &MergedKey, refusal: Option<&Name>, now: Timestamp) {
        let mut merged = self.merged_tables[key].clone();
        let StoredStep { id, work, shards } = merged.steps.remove(0);
        merged.last_step = id;
        let StepWork::Reshape { layout, fallback, dialect, conversion } = work else {
            return self.put(key.clone(), merged);
        };
        let Some(refusal) = refusal else {
            (merged.layout, merged.layout_step) = (layout, id);
            self.commit_transition(key, &mut merged, now);
            return self.hold_for_problem(key, merged, &shards);
        };
        match (fallback.filter(|fallback| *fallback != layout), merged.pending.is_some()) {
            (Some(fallback), _) if fallback != merged.layout => {
                merged.problem = problem_of(key, refusal);
                let work = StepWork::Reshape { layout: fallback, fallback: None, dialect, conversion };
                merged.steps.insert(0, StoredStep { id: self.new_epoch(now).0, work, shards });
                self.put(key.clone(), merged);
            }
            (Some(_), _) | (None, false) => {
                merged.problem = problem_of(key, refusal);
                self.commit_transition(key, &mut merged, now);
                self.hold_for_problem(key, merged, &shards);
            }
            (None, true) => {
                let moves = merged.pending.take().into_iter().flat_map(|pending| pending.moves);
                let moves: Vec<Move> = moves.map(|(moved, _)| moved).collect();
                (merged.steps, merged.problem) = Default::default();
                let cause = format!("the target cannot give {} what the shard needs: {refusal}", key.1);
                self.hold(key, &mut merged, &moves, &cause.into(), true);
                self.put(key.clone(), merged);
            }
        }
    }

    /// Stores the table. If it has a problem, the shards whose change has led to that are held.
    fn hold_for_problem(&mut self, key: &MergedKey, merged: Merged, shards: &[(Name, TableName)]) {
        for name in shards.iter().filter(|_| !merged.problem.is_empty()) {
            let cause = format!("{}. Settling lets the shard go on with the table as it is", merged.problem).into();
            let ddl = self.shard(key, name).and_then(|shard| shard.taken.ddl);
            self.set_hold(key, name, Some(ShardHold { ddl, cause, is_refused: true, is_settled: false }));
        }
        self.put(key.clone(), merged);
    }

    /// Makes the pending change count.
    fn commit_transition(&mut self, key: &MergedKey, merged: &mut Merged, now: Timestamp) {
        let Some(Transition { mapping, moves }) = merged.pending.take().map(|pending| *pending) else { return };
        merged.mapping = mapping;
        // Two shards may swap their names, so all go before any comes.
        let mut landed = Vec::new();
        for (moved, landing) in &moves {
            for mover in &moved.shards {
                let generation = self.shard(key, &mover.before).filter(|_| !landing.is_emptied).map(|it| it.generation);
                self.delete::<Shard>((key.clone(), mover.before.clone()));
                merged.mapping.stray_labels.remove(&mover.label);
                if !matches!(moved.change.to, Destination::Left { .. }) {
                    let generation = generation.unwrap_or_else(|| self.new_epoch(now).0);
                    let (label, uid, taken) = (mover.label.clone(), mover.uid, mover.id);
                    let shard = Shard { label, uid, shape: landing.shape, generation, taken, hold: None };
                    landed.push(((mover.before.0.clone(), mover.name_after.clone()), shard));
                }
            }
        }
        for (name, shard) in landed {
            if plain_label(&name).as_ref() != Some(&shard.label) {
                merged.mapping.stray_labels.insert(shard.label.clone());
            }
            self.put((key.clone(), name), shard);
        }
    }
}

fn problem_of((_, table): &MergedKey, refusal: &Name) -> Name {
    format!("the target cannot give {table} the types and keys that its shards agree on: {refusal}").into()
}

impl Merged {
    /// The layout that a step has given the table or will, if that is still known.
    pub(super) fn layout_of(&self, step: u64) -> Option<&Layout> {
        match self.steps.first() {
            Some(StoredStep { id, work: StepWork::Reshape { layout, .. }, .. }) if *id == step => Some(layout),
            _ => (step == self.layout_step).then_some(&self.layout),
        }
    }
}
