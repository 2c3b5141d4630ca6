//! Anchors, by which a transaction's name in the source's log is turned into a position.
//!
//! A position only counts transactions, so one GTID does not tell it where several domains or servers write. An anchor
//! says what the log has up to a position. Producers give one for each DDL and for each watermark, and only those stay
//! that border on a DDL or an import. The text of an anchor means nothing to the core: its caller holds a transaction
//! against it.

use std::ops::Bound::{Excluded, Included, Unbounded};

use crate::{
    DdlId, Dialect, Error, Feed, Name, Position, Unresolved, limits,
    state::{Logged, State},
    validate,
};

/// What the source's log has at or below a position.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Anchor {
    /// The position.
    pub position: Position,
    /// All of those transactions, as the upstream prints them.
    pub source_position: Name,
}

/// The reply of [`Feed::resolve_position`]. It holds for every transaction that `through` has and `after` lacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Interval {
    /// A stable position that lies on the same side of every DDL as those transactions.
    pub position: Position,
    /// The last DDL or gap before them, if one is kept.
    pub previous_ddl: Option<DdlId>,
    /// The first DDL or gap after them, if one is stable.
    pub next_ddl: Option<DdlId>,
    /// The last anchor before them.
    pub after: Anchor,
    /// The anchor that follows it.
    pub through: Anchor,
    /// The feed's incarnation, with which the answer ends.
    pub incarnation: Name,
}

impl Feed {
    /// Finds the interval of one transaction. `has_it` says whether the text of an anchor includes that transaction.
    pub fn resolve_position(&self, has_it: impl Fn(&str) -> Result<bool, Error>) -> Result<Interval, Error> {
        let (state, horizon) = (&self.state, self.state.horizon());
        if state.header().dialect == Dialect::TiDb {
            return Err(Error::invalid(
                "feed",
                "is TiDB's, where a transaction's position is its commit TSO; use that",
            ));
        }
        let (after, through) = state.anchors_around(has_it)?;
        let Some(through) = through else {
            return Err(after.map_or(Unresolved::NoAnchors, |last| Unresolved::NotReached(last.position)).into());
        };
        if horizon > Position::ZERO && through.position <= horizon {
            return Err(Unresolved::Compacted(horizon).into());
        }
        let Some(after) = after else {
            let is_older = through.position <= state.beginning();
            let cause = if is_older { Unresolved::BeforeFeed } else { Unresolved::BeforeAnchors };
            return Err(cause(through.position).into());
        };
        let next_ddl = state.first_ddl_above(after.position).filter(|id| id.position <= state.stable_watermark());
        if let Some(between) = next_ddl.filter(|id| id.position < through.position) {
            return Err(Unresolved::NearUnanchoredDdl(between.position).into());
        }
        let previous_ddl = state.ddls.range(..=DdlId::last_at(after.position)).next_back().map(|(id, _)| *id);
        // A row's schema is that of the position before it, which must be kept. Zero would mean the stable watermark.
        let before = after.position.max(horizon).max(Position(1));
        Ok(Interval {
            position: Position(before.0 + 1).min(through.position),
            previous_ddl: previous_ddl.filter(|id| id.position > horizon),
            next_ddl,
            after,
            through,
            incarnation: state.header().incarnation.clone(),
        })
    }
}

impl State {
    /// The last stable anchor that lacks a transaction, and the first that has it. Each step halves the positions left.
    fn anchors_around(
        &self,
        has_it: impl Fn(&str) -> Result<bool, Error>,
    ) -> Result<(Option<Anchor>, Option<Anchor>), Error> {
        let (mut after, mut through, mut left) = (None, None, self.anchors.range(..=self.stable_watermark()));
        while let Some(((&low, _), (&high, _))) = left.clone().next().zip(left.next_back()) {
            let middle = Position(low.0.midpoint(high.0));
            let Some((&position, Logged(text))) = self.anchors.range(middle..).next() else { break };
            let anchor = Some(Anchor { position, source_position: text.clone() });
            if has_it(text)? {
                (through, left) = (anchor, self.anchors.range(low..position));
            } else {
                (after, left) = (anchor, self.anchors.range((Excluded(position), Included(high))));
            }
        }
        Ok((after, through))
    }

    fn first_ddl_above(&self, position: Position) -> Option<DdlId> {
        self.ddls.range((Excluded(DdlId::last_at(position)), Unbounded)).next().map(|(id, _)| *id)
    }

    /// Stores the anchors of a producer whose watermark has gone from one position to another, and deletes those of
    /// that stretch which nothing needs. An anchor never changes, since a client may have cached it.
    pub(crate) fn store_anchors(&mut self, anchors: &[Anchor], from: Position, to: Position) -> Result<(), Error> {
        validate::at_most("anchors", anchors.len(), limits::KEYS_PER_CALL, "anchors", "advance more often")?;
        for Anchor { position, source_position } in anchors {
            validate::text("anchors", source_position, limits::BOOKMARK_BYTES)?;
            if *position > to {
                return Err(Error::invalid("anchors", "has one above the watermark; send it with a later watermark"));
            }
            if *position >= from && !self.anchors.contains_key(position) {
                self.put(*position, Logged(source_position.clone()));
            }
        }
        let first = self.anchors.range(..=from).next_back().map_or(from, |(position, _)| *position);
        for position in Vec::from_iter(self.anchors.range(first..to).map(|(position, _)| *position)) {
            if !self.needs_anchor(position) {
                self.delete::<Logged>(position);
            }
        }
        Ok(())
    }

    /// The first and the last are needed, and the one at each watermark. Any other is needed if a DDL or an import would
    /// lie between two anchors without it.
    fn needs_anchor(&self, position: Position) -> bool {
        let next = self.anchors.range((Excluded(position), Unbounded)).next();
        let Some(((&previous, _), (&next, _))) = self.anchors.range(..position).next_back().zip(next) else {
            return true;
        };
        let watermark = self.index().watermarks.range(&(), (position, Name::default())..).next();
        watermark.is_some_and(|(watermark, _)| *watermark == position)
            || self.first_ddl_above(previous).is_some_and(|id| id.position < next)
            || self.imports_above(previous).next().is_some_and(|((at, _), _)| *at < next)
    }

    /// The first anchor, if compaction has no more use for it: another anchor or a DDL follows it behind the horizon.
    pub(crate) fn anchor_to_sweep(&self) -> Option<Position> {
        let mut positions = self.anchors.keys().copied();
        let first = positions.next().filter(|first| *first < self.horizon())?;
        let followers = [positions.next(), self.first_ddl_above(first).map(|id| id.position)];
        followers.into_iter().flatten().any(|position| position <= self.horizon()).then_some(first)
    }
}
