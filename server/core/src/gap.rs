//! Gaps: changes upstream for which the feed has no statement.
//!
//! A gap is stored and ordered as a DDL is, so it holds back later work on its tables and on no others. It has no SQL,
//! and so a gated tier gets past it only if an operator skips or replaces it, or if its consumer says that it keeps
//! none of those tables. The catalog calls the tables unknown until they are imported again.

use std::sync::Arc;

use crate::{
    Agent, Command, ConsumerId, DdlId, Error, GapCause, GapKind, Key, Name, Position, Statement, TableName, Verdict,
    claims::Claims,
    command::sealed::Run,
    consumer::not_released,
    state::{Ddl, DdlKind, PackedStatement, Producer, Registrants, State},
    validate,
};

/// A change upstream for which the feed has no statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gap {
    /// Why there is none.
    pub cause: Arc<GapCause>,
    /// The tables that it may have changed. `None`: any.
    pub tables: Option<Vec<TableName>>,
}

impl Gap {
    /// Makes a gap on these tables, or with `None` on any.
    pub fn new(kind: GapKind, text: impl Into<Name>, tables: Option<Vec<TableName>>) -> Self {
        Self { cause: Arc::new(GapCause { kind, text: text.into() }), tables }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        validate::phrase("gap.cause", &self.cause.text)?;
        validate::tables("gap.tables", self.tables.as_deref().unwrap_or_default())
    }
}

impl Ddl {
    pub(crate) fn gap(&self) -> Option<Gap> {
        let DdlKind::Gap(cause) = &self.kind else { return None };
        let tables = (!self.claims.not_understood).then(|| self.claims.changed_tables().cloned().collect());
        Some(Gap { cause: cause.clone(), tables })
    }

    /// The beginning of its statement, or what stands in the place of one.
    pub(crate) fn preview(&self) -> String {
        match &self.kind {
            DdlKind::Gap(cause) => format!("a gap: {}", cause.text),
            _ => self.statement.unpack().preview(),
        }
    }
}

impl State {
    /// The record of a gap that nobody has registered yet.
    pub(crate) fn record_of_gap(&self, gap: &Gap, source_position: &Name) -> Ddl {
        let statement = Statement { source_position: source_position.clone(), ..Statement::default() };
        Ddl {
            statement: PackedStatement::of(&Arc::new(statement)),
            claims: Arc::new(Claims::of_gap(gap.tables.as_deref(), self.header())),
            kind: DdlKind::Gap(gap.cause.clone()),
            registrants: Registrants::default(),
        }
    }

    /// Where a gap goes that has to follow all else at its position.
    pub(crate) fn next_free_id(&self, position: Position) -> DdlId {
        let last = self.ddls.range(DdlId::first_at(position)..=DdlId::last_at(position)).next_back();
        DdlId { position, ordinal: last.map_or(0, |(id, _)| id.ordinal.saturating_add(1)) }
    }

    /// Puts a gap just above the producer's watermark, and raises that over it. The producer finds the gap when it next
    /// meets the event, and then reads on. No tables mean all.
    pub(crate) fn pass_event(
        &mut self,
        name: &Name,
        watermark: Position,
        tables: &[TableName],
    ) -> Result<String, Error> {
        validate::tables("tables", tables)?;
        let (name, producer) = self.producer(name)?;
        let Some(position) = watermark.0.checked_add(1).map(Position) else {
            return Err(Error::invalid("watermark", "is the last position, which no event follows; rewind the feed"));
        };
        let mut here = self.ddls.range(DdlId::first_at(position)..=DdlId::last_at(position));
        let is_passed = here.any(|(_, ddl)| ddl.gap().is_some_and(|gap| gap.cause.kind == GapKind::PassedEvent));
        if producer.watermark == watermark {
            if !is_passed {
                let tables = (!tables.is_empty()).then(|| tables.to_vec());
                let gap = Gap::new(GapKind::PassedEvent, "an operator passed an event that cannot be read", tables);
                self.put(self.next_free_id(position), self.record_of_gap(&gap, &Name::default()));
            }
            self.raise_watermark(name.clone(), Producer { watermark: position, ..producer });
        } else if !is_passed || producer.watermark < watermark {
            return Err(Error::invalid(
                "watermark",
                "is not where the producer stands; take it from the producer's error",
            ));
        }
        Ok(format!(
            "Producer {name:?} passes what it cannot read after {watermark}; start it again. Each gated tier waits at the \
             gap at {position} until it is skipped."
        ))
    }
}

/// Marks a gap without an operator's skip. The consumer promises that its tier keeps none of the gap's tables.
#[derive(Debug, Clone)]
pub struct PassGap {
    /// The caller.
    pub consumer: ConsumerId,
    /// The gap.
    pub id: DdlId,
}

impl Command for PassGap {
    type Reply = ();

    fn agent(&self) -> Option<Agent> {
        Some(self.consumer.agent())
    }
}

impl Run<()> for PassGap {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        let key = Key::Ddl(self.id);
        let caller = state.caller(&self.consumer.tier, &self.consumer.name)?;
        caller.ensure_epoch(self.consumer.epoch)?;
        state.gated_tier(&caller.tier)?;
        if state.compacted_position(&caller.tier, &key).is_some() {
            return Ok(());
        }
        if state.ddls.get(&self.id).and_then(Ddl::gap).is_none() {
            return Err(Error::invalid("gap", "is no gap; look it up with ListDdls"));
        }
        let mut decision = caller.judge_held().unwrap_or_else(|| state.judge_ddl(&caller, self.id));
        decision.blockers.retain(|blocker| !matches!(blocker, crate::Blocker::Gap { .. }));
        if !decision.blockers.is_empty() {
            return Err(not_released(&key, &decision));
        }
        if !matches!(decision.verdict, Verdict::AlreadyApplied | Verdict::Skip) {
            state.record_applied(&caller.tier, self.id);
        }
        Ok(())
    }
}
