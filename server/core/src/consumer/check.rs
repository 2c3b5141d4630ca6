//! `CheckKeys`, the command by which a consumer declares its work and asks what it may apply.

use std::collections::BTreeMap;

use super::{Caller, ConsumerId};
use crate::{
    Agent, Command, Decision, Error, Fullness, Key, Name, Position, Signal, TierMode, Verdict,
    command::{BRIEF_KEYS, sealed::Run},
    limits,
    state::{Consumer, RowLane, State},
    validate,
};

/// Declares the keys, then raises `seen_through`, then judges each key. A statement that is judged SAFE belongs to the
/// caller from then on.
#[derive(Debug, Clone, Default)]
pub struct CheckKeys {
    /// The caller.
    pub consumer: ConsumerId,
    /// What it asks about.
    pub keys: Vec<Key>,
    /// Its promise that all its rows at or below this are declared or applied. Zero promises nothing.
    pub seen_through: Position,
    /// `seen_through` as the upstream prints it.
    pub source_position: Name,
    /// Answer without changing anything, and without checking the epoch.
    pub dry_run: bool,
    /// The caller will wait if every key must, and wants [`Checked::awaited`].
    pub will_wait: bool,
    /// The call has waited, and only looks again. To report its `seen_through` a second time would take a replica
    /// back behind a newer report.
    pub resumed: bool,
}

/// The reply to [`CheckKeys`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checked {
    /// In the order of the keys.
    pub decisions: Vec<Decision>,
    /// The lowest watermark of the feed's producers.
    pub stable_watermark: Position,
    /// What could end the wait. Empty if the call is not to wait.
    pub awaited: Vec<Signal>,
}

impl Command for CheckKeys {
    type Reply = Checked;

    fn agent(&self) -> Option<Agent> {
        (!self.dry_run).then(|| self.consumer.agent())
    }
}

impl Run<Checked> for CheckKeys {
    fn run(&self, state: &mut State) -> Result<Checked, Error> {
        validate::keys(&self.keys)?;
        validate::text("source_position", &self.source_position, limits::BOOKMARK_BYTES)?;
        let mut caller = state.caller(&self.consumer.tier, &self.consumer.name)?;
        if !self.dry_run {
            caller.ensure_epoch(self.consumer.epoch)?;
        }
        caller.ensure_tier_takes(&self.keys)?;
        for (n, key) in self.keys.iter().enumerate() {
            if let Some(position) = state.compacted_position(&caller.tier, key) {
                return Err(state.compacted(format!("keys[{n}]"), position));
            }
        }

        let asked: Vec<_> = self.keys.iter().map(|key| state.asked(&caller, key)).collect();
        if self.dry_run || !self.resumed {
            asked.iter().for_each(|key| state.declare(&caller, key));
            state.report_progress(&mut caller, self.seen_through, &self.source_position);
        }
        let decisions = state.decide_all(&mut caller, &asked)?;

        let all_wait = !decisions.is_empty() && decisions.iter().all(|decision| decision.verdict == Verdict::Wait);
        let awaited = if self.will_wait && all_wait {
            state.signals_awaited(&caller, &self.keys, &decisions)
        } else {
            Vec::new()
        };
        Ok(Checked { decisions, stable_watermark: state.stable_watermark(), awaited })
    }

    fn is_brief(&self, _: &State) -> bool {
        self.keys.len() <= BRIEF_KEYS
    }

    fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Overfull)
    }
}

/// A key, with what each step would otherwise work out again.
pub(super) struct Asked<'a> {
    key: &'a Key,
    /// Of rows.
    lane: Option<RowLane>,
}

impl Asked<'_> {
    fn lane(&self) -> &RowLane {
        self.lane.as_ref().expect("rows have a lane")
    }
}

impl State {
    pub(super) fn asked<'a>(&self, caller: &Caller, key: &'a Key) -> Asked<'a> {
        Asked { key, lane: if let Key::Rows(rows) = key { Some(self.row_lane(caller, rows)) } else { None } }
    }

    fn declare(&mut self, caller: &Caller, asked: &Asked) {
        match asked.key {
            Key::Rows(rows) => self.declare_rows(caller, asked.lane(), rows),
            Key::File(file) => self.declare_file(caller, file),
            Key::AlterStart(start) => self.declare_start(caller, *start),
            // The feed decides when these are pending.
            Key::Ddl(_) | Key::AlterAbort(_) => {}
        }
    }

    fn report_progress(&mut self, caller: &mut Caller, seen_through: Position, source_position: &Name) {
        if seen_through == Position::ZERO || seen_through == caller.seen_through {
            return;
        }
        if seen_through < caller.seen_through {
            match caller.mode {
                TierMode::Gated => return,
                TierMode::Replica => self.owe_aborts_again_above(&caller.tier, seen_through),
            }
        }
        caller.seen_through = seen_through;
        let consumer = Consumer { epoch: caller.epoch, seen_through, source_position: source_position.clone() };
        self.put(caller.record_key(), consumer);
    }

    fn decide_all(&mut self, caller: &mut Caller, keys: &[Asked]) -> Result<Vec<Decision>, Error> {
        let (mut decisions, mut statement_bytes) = (Vec::with_capacity(keys.len()), 0);
        // A statement may claim thousands of tables, so a call that names it again and again judges it once.
        let mut on_statements: BTreeMap<&Key, Decision> = BTreeMap::new();
        for (n, asked @ &Asked { key, .. }) in keys.iter().enumerate() {
            decisions.push(match key {
                Key::Rows(_) | Key::File(_) => self.judge(caller, asked),
                _ => on_statements.entry(key).or_insert_with(|| self.decide(caller, asked)).clone(),
            });
            let decision: &Decision = &decisions[n];
            self.follow_floor(caller, key);
            if let (Key::Rows(rows), Verdict::Stale) = (key, decision.verdict)
                && self.may_have_forgotten_rows_at(rows.first)
            {
                return Err(self.compacted(format!("keys[{n}]"), rows.first));
            }
            let about = decision.summary.as_ref().zip(decision.statement.as_ref());
            statement_bytes += about.map_or(0, |(summary, statement)| summary.bytes_with(statement));
            let unit = "bytes of statements in the reply";
            validate::at_most("keys", statement_bytes, limits::REPLY_STATEMENT_BYTES, unit, "ask about fewer DDLs")?;
        }
        Ok(decisions)
    }

    pub(super) fn judge(&self, caller: &Caller, asked: &Asked) -> Decision {
        if let Some(decision) = caller.judge_held() {
            return decision;
        }
        match asked.key {
            Key::Ddl(id) => self.judge_ddl(caller, *id),
            Key::Rows(rows) => self.judge_rows(caller, asked.lane(), rows),
            Key::File(file) => self.judge_file(caller, file),
            Key::AlterStart(start) => self.judge_start(caller, *start),
            Key::AlterAbort(start) => self.judge_abort(caller, *start),
        }
    }

    /// Judges a key. What must run only once belongs to the first consumer that hears SAFE.
    fn decide(&mut self, caller: &Caller, asked: &Asked) -> Decision {
        let mut decision = self.judge(caller, asked);
        if decision.verdict == Verdict::Safe {
            match *asked.key {
                Key::Ddl(id) => decision.verdict = self.release_ddl(caller, id),
                Key::AlterStart(start) => decision.verdict = self.release_start(caller, start),
                Key::AlterAbort(start) => self.release_abort(caller, start),
                Key::Rows(_) | Key::File(_) => {}
            }
        }
        decision
    }
}
