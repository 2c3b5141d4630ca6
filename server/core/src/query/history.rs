//! The lists of a feed's stable DDLs and ALTERs.

use std::{
    ops::Bound::{Excluded, Included, Unbounded},
    sync::Arc,
};

use super::{Page, Paging};
use crate::{AlterState, DdlId, DdlSummary, Error, Feed, Gap, Name, Position, Statement, state::State};

/// A two-phase ALTER, as lists and the status show it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AlterView {
    /// The position of its start.
    pub start: Position,
    /// The id of the server on which it ran first.
    pub origin_server: Name,
    /// The ALTER.
    pub statement: Arc<Statement>,
    /// Where it stands.
    pub state: AlterState,
    /// The tiers that have yet to abort it, sorted by name.
    pub tiers_owing_abort: Vec<Name>,
}

/// A stable DDL, as lists show it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DdlView {
    /// Where it stands in the feed.
    pub id: DdlId,
    /// What ran.
    pub statement: Arc<Statement>,
    /// The start of the ALTER that it commits.
    pub commits: Option<Position>,
    /// Whether not even its tables are known.
    pub not_understood: bool,
    /// Set if it is a gap, whose statement has no SQL.
    pub gap: Option<Gap>,
    /// Its kind and what it changes.
    pub summary: DdlSummary,
}

/// The query of [`Feed::list_alters`].
#[derive(Debug, Clone, Default)]
pub struct ListAlters {
    /// The lowest start that is wanted.
    pub from: Position,
    /// `None`: every state.
    pub state: Option<AlterState>,
    /// The page that is wanted.
    pub paging: Paging,
}

/// The query of [`Feed::list_ddls`].
#[derive(Debug, Clone, Default)]
pub struct ListDdls {
    /// The lowest position that is wanted.
    pub from: Position,
    /// The page that is wanted.
    pub paging: Paging,
}

impl Feed {
    /// The two-phase ALTERs whose start is stable, oldest first.
    pub fn list_alters(&self, query: &ListAlters) -> Result<Page<AlterView>, Error> {
        let (state, stable) = (&self.state, self.state.stable_watermark());
        let range = (query.paging.start(Included(query.from))?, Unbounded);
        let starts: Box<dyn Iterator<Item = &Position>> = match query.state {
            Some(wanted) => Box::new(state.index().alters_by_state.range(&wanted, range)),
            None => Box::new(state.alters.range(range).map(|(start, _)| start)),
        };
        Ok(query.paging.fill(starts.copied().take_while(|start| *start <= stable), |start| state.alter_view(*start)))
    }

    /// The stable DDLs, oldest first. From position zero it lists all that compaction has kept.
    pub fn list_ddls(&self, query: &ListDdls) -> Result<Page<DdlView>, Error> {
        let state = &self.state;
        state.ensure_event_kept("from_position", query.from)?;
        let start = match query.paging.start(Included(DdlId::first_at(query.from)))? {
            Excluded(last) => state.ensure_event_kept("page_token", last.position).map(|()| Excluded(last))?,
            _ if query.from == Position::ZERO => Excluded(DdlId::last_at(state.horizon())),
            first_page => first_page,
        };
        Ok(state.page_of_ddls(&query.paging, state.ddls.range((start, Unbounded)).map(|(id, _)| *id)))
    }
}

impl State {
    pub(crate) fn open_alters(&self) -> impl Iterator<Item = Position> {
        self.index().alters_by_state.range(&AlterState::Open, ..=self.stable_watermark()).copied()
    }

    pub(crate) fn first_page_of_alters(&self, starts: impl Iterator<Item = Position>) -> Page<AlterView> {
        Paging::default().fill(starts, |start| self.alter_view(*start))
    }

    fn alter_view(&self, start: Position) -> (AlterView, usize) {
        let alter = &self.alters[&start];
        let tiers_owing_abort: Vec<Name> = self.index().tiers_owing_abort(start).cloned().collect();
        let bytes = alter.statement.bytes() + tiers_owing_abort.iter().map(Name::len).sum::<usize>();
        let (origin_server, statement) = (alter.origin_server.clone(), alter.statement.clone());
        (AlterView { start, origin_server, statement, state: alter.state, tiers_owing_abort }, bytes)
    }

    /// Ends at the stable watermark.
    pub(super) fn page_of_ddls(&self, paging: &Paging, ids: impl Iterator<Item = DdlId>) -> Page<DdlView> {
        let stable = self.stable_watermark();
        paging.fill(ids.take_while(|id| id.position <= stable), |&id| {
            let ddl = &self.ddls[&id];
            let (statement, not_understood) = (ddl.statement.unpack(), ddl.claims.not_understood);
            let gap = ddl.gap();
            let summary = DdlSummary::of(&statement, &ddl.claims, self.header().dialect);
            let bytes = summary.bytes_with(&statement);
            (DdlView { id, statement, commits: ddl.commits(), not_understood, gap, summary }, bytes)
        })
    }
}
