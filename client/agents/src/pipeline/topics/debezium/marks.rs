//! The marks that lie ahead of a reader, and the places that it has asked the producer for.

use std::{collections::VecDeque, time::Duration};

use ddlgate_binlog::{
    GtidPosition,
    gtid::{Gtid, before_next},
};
use ddlgate_client::{
    Condition, ConditionKind,
    proto::{self, PreparedTransaction},
};
use tokio::time::Instant;

use super::Reader;
use crate::{
    Error,
    conditions::PATIENCE,
    error::Result,
    pipeline::{source::Source, tier::Tier},
};

const MARKS_PER_CALL: u16 = 256;
/// While it knows of no further mark, and the feed has gone further.
const ASK_EVERY: Duration = Duration::from_millis(15);
/// It asks the producer again after this, as it must after a restore of the coordinator.
const PRODUCER_ANSWERS_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Mark {
    pub position: u64,
    pub at: GtidPosition,
    pub counts: proto::Mark,
}

#[derive(Default)]
pub(super) struct Marks {
    /// The first is the last one at or below the reader's position.
    known: VecDeque<Mark>,
    listed_at: Option<Instant>,
    /// What it last asked the producer to place, and when.
    asked: Option<(Vec<String>, Instant)>,
    waiting_since: Option<Instant>,
}

/// What has become of a prepared XA transaction.
#[derive(PartialEq)]
pub(super) enum Fate {
    Open,
    Committed,
    RolledBack,
}

impl Marks {
    /// Where the reader stands.
    pub fn first(&self) -> Option<&Mark> {
        self.known.front()
    }

    /// The end of the next stretch.
    pub fn next(&self) -> Option<&Mark> {
        self.known.get(1)
    }

    pub fn pass(&mut self) {
        self.known.pop_front();
        self.waiting_since = None;
    }
}

impl Mark {
    fn parse(counts: proto::Mark) -> Result<Self> {
        let at = counts.source_position.parse().map_err(|problem| {
            Error::UnreadableData(format!("the producer's mark at {} cannot be read: {problem}", counts.position))
        })?;
        Ok(Self { position: counts.position, at, counts })
    }
}

/// Whether a row's transaction is this one. Without GTIDs a row goes by its own offset.
pub(super) fn is_of(prepared: &PreparedTransaction, gtid: Gtid) -> bool {
    match gtid {
        Gtid::Anonymous(_) => {
            let began = prepared.after.parse::<GtidPosition>().map_or(0, |after| after.position());
            (began..=prepared.position).contains(&gtid.number())
        }
        _ => prepared.gtid.parse().is_ok_and(|own| gtid.is_in_sequence_with(own) && gtid.number() == own.number()),
    }
}

impl Reader<'_> {
    /// Lists marks and asks for places as needed. Says whether it knows the mark at which it stands.
    pub(super) async fn find_marks(&mut self, tier: &mut Tier<'_>) -> Result<bool> {
        let mut wanted = self.order.snapshots.unplaced();
        // Marks that were counted anew may have none where the sink stands.
        let lacks_own = |marks: &Marks, own| marks.first().is_none_or(|first| first.position < own);
        let (marks, own) = (&self.order.marks, self.bookmark.mark);
        wanted.extend((lacks_own(marks, own) && marks.first().is_some()).then(|| own.to_string()));
        let is_behind = marks.next().is_none() && self.feed.stable > before_next(self.position);
        if !(is_behind || lacks_own(marks, own) || !wanted.is_empty()) {
            self.order.marks.waiting_since = None;
            return Ok(true);
        }
        if marks.asked.as_ref().is_none_or(|(asked, at)| *asked != wanted || at.elapsed() >= PRODUCER_ANSWERS_WITHIN) {
            tier.request_row_counts(wanted.clone()).await?;
            self.order.marks.asked = Some((wanted, Instant::now()));
        }
        if self.order.marks.listed_at.is_none_or(|at| at.elapsed() >= ASK_EVERY) {
            self.list_marks(tier.name()).await?;
        }
        let marks = &mut self.order.marks;
        let has_own = !lacks_own(marks, own);
        if has_own && marks.next().is_some() && self.order.snapshots.unplaced().is_empty() {
            marks.waiting_since = None;
        } else if marks.waiting_since.get_or_insert_with(Instant::now).elapsed() >= PRODUCER_ANSWERS_WITHIN {
            let cure = "Check that `ddlgate agent binlog` runs, and is of this version. The agent goes on by itself.";
            let waiting = Condition::new(ConditionKind::Retrying, "It waits for the producer to count rows.", cure);
            self.obstacle = Some(waiting.about("row counts").needing_person_after(PATIENCE));
        }
        Ok(has_own)
    }

    async fn list_marks(&mut self, tier: &str) -> Result<()> {
        let listed = self.feed.client.row_counts(&self.feed.name, tier, self.position, MARKS_PER_CALL).await?;
        let marks = &mut self.order.marks;
        marks.known = listed.marks.into_iter().map(Mark::parse).collect::<Result<_>>()?;
        marks.listed_at = marks.next().is_none().then(Instant::now);
        let (first, next) = (marks.first().map(|mark| mark.position), marks.next().map(|mark| mark.position));
        if marks.known.back().is_some_and(|last| last.position > self.feed.stable) {
            self.feed.refresh().await?;
        }
        if let Some(first) = self.order.marks.first().filter(|first| first.position >= self.position) {
            (self.position, self.at) = (first.position, Some(first.at.clone()));
        }
        self.order.snapshots.place(listed.offsets, first.unwrap_or(0), &self.feed).await?;
        // If the producer has cut the stretch in two, its records have to come again.
        if self.order.stretch.take_if(|stretch| Some(stretch.end) != next).is_some_and(|cut| !cut.is_empty()) {
            self.disconnect();
        }
        Ok(())
    }

    /// Looks ahead as far as the marks go.
    pub(super) async fn fate_of(&mut self, prepared: &PreparedTransaction, tier: &str) -> Result<Fate> {
        let mut from = prepared.position.max(self.position);
        loop {
            let marks = self.feed.client.row_counts(&self.feed.name, tier, from, MARKS_PER_CALL).await?.marks;
            for mark in marks.iter().filter(|mark| mark.position >= from) {
                if mark.rolled_back.contains(prepared) {
                    return Ok(Fate::RolledBack);
                } else if !mark.prepared.contains(prepared) {
                    return Ok(Fate::Committed);
                }
            }
            match marks.last() {
                Some(last) if last.position > from => from = last.position,
                _ => return Ok(Fate::Open),
            }
        }
    }
}
