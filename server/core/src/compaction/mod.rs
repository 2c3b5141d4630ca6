//! Dropping history that every tier is past.
//!
//! The horizon moves first, and from then on what lies behind it is refused. The records go afterwards, a few in each
//! command.

mod guards;
mod sweep;

use std::time::Duration;

use crate::{
    Command, DdlId, Error, Feed, Key, Name, Position, Timestamp,
    claims::Queue,
    command::sealed::Run,
    header::Compaction,
    state::{Header, State, WatermarkSample},
};

/// History outlives its retention by at most this share of it.
const SAMPLES_PER_RETENTION: u32 = 64;
/// At the quota, the horizon moves by this share of the DDLs at a time, and by no more than so many.
const STRIDES_PER_HISTORY: usize = 16;
const LONGEST_STRIDE_DDLS: usize = 1_024;
const BRIEF_FEED_BYTES: u64 = 1 << 20;

/// What keeps the horizon below the stable watermark, however short the retention.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pin {
    /// The tier with the lowest checkpoint.
    Tier(Name),
    /// A DDL whose tables are not known. Naming them derives all later schemas again.
    NotUnderstood(DdlId),
}

/// One small step of compaction, which the server runs about once a second. Replies with whether another step should
/// follow at once.
///
/// Retention is a time, but the core knows only positions. So the step also records a sample of the time and the
/// watermark, 64 times per retention period.
#[derive(Debug, Clone)]
pub struct CompactionStep {
    /// How long history is kept. With `None` the horizon moves only by an operator's command.
    pub retention: Option<Duration>,
    /// The time.
    pub now: Timestamp,
}

impl Command for CompactionStep {
    type Reply = bool;
}

impl Run<bool> for CompactionStep {
    /// A step may be the one that shrinks an index, or gives memory back.
    fn is_brief(&self, state: &State) -> bool {
        state.stored_bytes() < BRIEF_FEED_BYTES
    }

    fn run(&self, state: &mut State) -> Result<bool, Error> {
        if let Some(retention) = self.retention {
            state.expire(retention, self.now);
        }
        Ok(state.sweep())
    }
}

/// A step of compaction that does not wait for the retention, since the quota is reached. The oldest history goes
/// first, because the newest serves a rewind after a failover. Replies with whether anything was left to go.
#[derive(Debug, Clone)]
pub struct GiveUpHistory;

impl Feed {
    /// Whether [`GiveUpHistory`] may find something. This is quick, however large the feed.
    pub fn has_history_to_give_up(&self) -> bool {
        self.state.has_records_behind_horizon() || self.state.end_of_next_stride().is_some()
    }
}

impl Command for GiveUpHistory {
    type Reply = bool;
}

impl Run<bool> for GiveUpHistory {
    fn run(&self, state: &mut State) -> Result<bool, Error> {
        state.sweep();
        if state.writes() == 0
            && let Some(end) = state.end_of_next_stride()
        {
            state.raise_horizon_towards(end);
            state.sweep();
        }
        Ok(state.writes() > 0)
    }
}

impl State {
    /// `None` if moving the horizon would free nothing.
    fn end_of_next_stride(&self) -> Option<Position> {
        let (pin, stride) = (self.history_pin().0, self.ddls.len() / STRIDES_PER_HISTORY);
        let ddls = self.ddls.keys().map(|id| id.position).take(stride.clamp(1, LONGEST_STRIDE_DDLS));
        let last_ddl = ddls.take_while(|position| *position <= pin).last();
        let first_import = self.imports.keys().next().map(|(position, _)| *position);
        let first_rollback = self.rollbacks.keys().next().map(|(position, _)| *position);
        let end = [last_ddl, first_import].into_iter().flatten().min().or(first_rollback)?;
        // An import may lie at the initial watermark, and the horizon only above that.
        Some(end.max(Position(self.header().initial_watermark.0.saturating_add(1)))).filter(|end| *end <= pin)
    }

    pub(crate) fn horizon(&self) -> Position {
        self.header().compaction.through
    }

    /// How far the horizon may go, and what keeps it from the stable watermark.
    pub(crate) fn history_pin(&self) -> (Position, Option<Pin>) {
        let stable = self.stable_watermark();
        let tiers = self.tiers.keys().map(|tier| (self.checkpoint(tier), Pin::Tier(tier.clone())));
        let not_understood = self.index().ddl_queues.first(&Queue::NotUnderstood);
        let pins = not_understood.map(|id| (id.position.previous(), Pin::NotUnderstood(*id))).into_iter().chain(tiers);
        let lowest = pins.filter(|(at, _)| *at < stable).min_by_key(|(at, _)| *at);
        lowest.map_or((stable, None), |(at, pin)| (at, Some(pin)))
    }

    fn expire(&mut self, retention: Duration, now: Timestamp) {
        let age = |sample: &WatermarkSample| Duration::from_micros(now.micros().saturating_sub(sample.0.micros()));
        let stable = self.stable_watermark();
        let is_due = match self.watermark_samples.last_key_value() {
            Some((at, last)) => stable > *at && age(last) >= retention / SAMPLES_PER_RETENTION,
            None => stable > self.horizon().max(self.header().initial_watermark),
        };
        if is_due {
            self.put(stable, WatermarkSample(now));
        }
        let expired = self.watermark_samples.iter().take_while(|(_, one)| age(one) >= retention).last();
        if let Some((&expired, _)) = expired {
            self.raise_horizon_towards(expired);
            let horizon = self.horizon();
            self.delete_where::<WatermarkSample>(|at, _| *at < expired || *at <= horizon);
        }
    }

    fn raise_horizon_towards(&mut self, wanted: Position) {
        let through = wanted.min(self.history_pin().0);
        if through > self.horizon().max(self.header().initial_watermark) {
            self.revise_compaction(|compaction| compaction.through = through);
        }
    }

    fn revise_compaction(&mut self, revise: impl FnOnce(&mut Compaction)) {
        let mut header: Header = self.header().clone();
        revise(&mut header.compaction);
        self.put((), header);
    }

    /// An operator's compaction, which does not wait for the retention.
    pub(crate) fn compact_now(&mut self, through: Position) -> String {
        let wanted = if through == Position::ZERO { self.stable_watermark() } else { through };
        self.raise_horizon_towards(wanted);
        let pin = match self.history_pin().1.filter(|_| self.horizon() < wanted) {
            Some(Pin::Tier(tier)) => format!(" Tier {tier:?} pins the rest."),
            Some(Pin::NotUnderstood(id)) => {
                format!(" The rest is pinned until the tables of {} are named.", Key::Ddl(id))
            }
            None => String::new(),
        };
        format!("History is compacted through {}.{pin}", self.horizon())
    }
}
