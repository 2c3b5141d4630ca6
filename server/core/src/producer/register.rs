//! Registering DDLs and the phases of two-phase ALTERs. Nothing here takes effect before it is stable.

use std::sync::Arc;

use super::ProducerId;
use crate::{
    AlterState, Command, DdlId, Error, Fullness, Gap, Name, Position, Statement, TableName,
    claims::Claims,
    command::{BRIEF_KEYS, BRIEF_SQL_BYTES, sealed::Run},
    limits,
    state::{Alter, Ddl, DdlKind, Import, PackedStatement, Record, Registrants, Rollback, State},
    validate,
};

/// A record that producers register, and can take back.
pub(super) trait Registered: Record + Clone {
    fn registrants(&mut self) -> &mut Registrants;
}

impl Registered for Ddl {
    fn registrants(&mut self) -> &mut Registrants {
        &mut self.registrants
    }
}

impl Registered for Alter {
    fn registrants(&mut self) -> &mut Registrants {
        &mut self.registrants
    }
}

impl Registered for Rollback {
    fn registrants(&mut self) -> &mut Registrants {
        &mut self.registrants
    }
}

impl Registered for Import {
    fn registrants(&mut self) -> &mut Registrants {
        &mut self.registrants
    }
}

/// A producer whose epoch is current, and the position at which it registers something.
struct Registration {
    producer: Name,
    watermark: Position,
    position: Position,
}

impl Registration {
    fn new(state: &State, producer: &ProducerId, position: Position) -> Result<Self, Error> {
        validate::position("position", position)?;
        let (producer, record) = state.current_producer(producer)?;
        state.ensure_event_kept("position", position)?;
        Ok(Self { producer, watermark: record.watermark, position })
    }

    fn ensure_above_watermark(&self) -> Result<(), Error> {
        let &Self { position, watermark, .. } = self;
        if position > watermark { Ok(()) } else { Err(Error::BelowWatermark { position, watermark }) }
    }

    fn conflict(&self, problem: &'static str) -> Error {
        Error::ConflictingDdl { position: self.position, problem }
    }

    /// An ALTER ends once, and its commit changes what its start does. The phases may be registered in any order, so
    /// this is checked after each is stored. Without a start, the ends have nothing to contradict.
    fn ensure_phases_agree(&self, state: &State, start: Position) -> Result<(), Error> {
        let (Some(alter), index) = (state.alters.get(&start), state.index()) else { return Ok(()) };
        if index.commits.count(&start) + index.rollbacks.count(&start) > 1 {
            return Err(self.conflict("would give an ALTER more than one commit or rollback"));
        }
        match index.commits.first(&start) {
            Some(commit) if !state.ddls[commit].claims.changes_the_same_as(&alter.claims) => {
                Err(self.conflict("would give an ALTER a start and a commit that change different tables"))
            }
            _ => Ok(()),
        }
    }

    /// Stores the record with this producer among its registrants. What is stable is final, and needs none.
    fn store_registered<R: Registered>(&self, state: &mut State, key: R::Key, mut record: R) {
        if self.position > state.stable_watermark() {
            if !record.registrants().contains(&self.producer) {
                Arc::make_mut(record.registrants()).push(self.producer.clone());
            }
            state.put(key, record);
        }
    }

    /// Returns whether the DDL was already registered.
    fn register_ddl(
        &self,
        state: &mut State,
        ordinal: u32,
        statement: &Arc<Statement>,
        also_changes: &[TableName],
        commits: Option<Position>,
    ) -> Result<bool, Error> {
        let id = DdlId { position: self.position, ordinal };
        let Some(mut ddl) = state.ddls.get(&id).filter(|ddl| ddl.statement.unpack().is_repeated_by(statement)).cloned()
        else {
            let claims = Arc::new(Claims::of(statement, also_changes, state.header())?);
            if state.ddls.contains_key(&id) {
                return Err(self.conflict("already holds another DDL with this ordinal"));
            }
            self.ensure_above_watermark()?;
            let statement = PackedStatement::of(statement);
            let kind = commits.map_or(DdlKind::Plain, DdlKind::Commit);
            self.store_registered(state, id, Ddl { statement, claims, kind, registrants: Registrants::default() });
            return Ok(false);
        };
        if commits.is_some() && commits != ddl.commits() {
            return Err(self.conflict("already holds this DDL, but not as the commit of this start"));
        }
        // Dropping a table that only the repeat names would let that table's rows overtake the DDL.
        let mut claims = Claims::clone(&ddl.claims);
        claims.add_changes(also_changes, state.header());
        if claims != *ddl.claims {
            if self.position <= state.stable_watermark() {
                return Err(self.conflict("already holds this DDL, and became stable without these also_changes"));
            }
            ddl.claims = Arc::new(claims);
        }
        self.store_registered(state, id, ddl);
        Ok(true)
    }
}

/// Stores a DDL above the producer's watermark. Replies with whether it was registered already.
#[derive(Debug, Clone)]
pub struct RegisterDdl {
    /// The caller.
    pub producer: ProducerId,
    /// Where it stands in the feed.
    pub id: DdlId,
    /// What ran.
    pub statement: Arc<Statement>,
    /// Tables that it changes and that its text may not name.
    pub also_changes: Vec<TableName>,
}

impl Command for RegisterDdl {
    type Reply = bool;
}

impl Run<bool> for RegisterDdl {
    fn is_brief(&self, _: &State) -> bool {
        self.statement.sql.len() <= BRIEF_SQL_BYTES && self.also_changes.len() <= BRIEF_KEYS
    }

    fn run(&self, state: &mut State) -> Result<bool, Error> {
        self.statement.validate()?;
        validate::tables("also_changes", &self.also_changes)?;
        let registration = Registration::new(state, &self.producer, self.id.position)?;
        registration.register_ddl(state, self.id.ordinal, &self.statement, &self.also_changes, None)
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Full)
    }
}

/// Stores a gap where a DDL would stand.
#[derive(Debug, Clone)]
pub struct RegisterGap {
    /// The caller.
    pub producer: ProducerId,
    /// Where it stands in the feed.
    pub id: DdlId,
    /// What is known of the change.
    pub gap: Gap,
    /// Its position as the upstream prints it.
    pub source_position: Name,
}

impl Command for RegisterGap {
    type Reply = ();
}

impl Run<()> for RegisterGap {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        self.gap.validate()?;
        validate::text("source_position", &self.source_position, limits::BOOKMARK_BYTES)?;
        let registration = Registration::new(state, &self.producer, self.id.position)?;
        let new = state.record_of_gap(&self.gap, &self.source_position);
        let record = match state.ddls.get(&self.id) {
            None => registration.ensure_above_watermark().map(|()| new)?,
            Some(known) if known.gap().is_some() && known.claims.covers(&new.claims) => known.clone(),
            Some(_) => return Err(registration.conflict("already holds a DDL or another gap with this ordinal")),
        };
        registration.store_registered(state, self.id, record);
        Ok(())
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Full)
    }
}

/// Stores the start of a two-phase ALTER.
#[derive(Debug, Clone)]
pub struct StartAlter {
    /// The caller.
    pub producer: ProducerId,
    /// The position of the start, which names the ALTER from now on.
    pub position: Position,
    /// The ALTER.
    pub statement: Arc<Statement>,
    /// The id of the server on which it runs first.
    pub origin_server: Name,
}

impl Command for StartAlter {
    type Reply = ();
}

impl StartAlter {
    /// Returns the ALTER if it is a new one, which the caller has yet to store.
    fn unless_repeat(&self, state: &mut State, registration: &Registration) -> Result<Option<Alter>, Error> {
        let known = state.alters.get(&self.position);
        if let Some(alter) = known.filter(|alter| alter.statement.is_repeated_by(&self.statement)).cloned() {
            if alter.origin_server != self.origin_server {
                return Err(registration.conflict("already starts this ALTER, but on another origin_server"));
            }
            registration.store_registered(state, self.position, alter);
            return Ok(None);
        }
        let claims = Arc::new(Claims::of(&self.statement, &[], state.header())?);
        if claims.changes_nothing() {
            return Err(Error::invalid("statement.sql", "changes no table; register it as an ordinary DDL"));
        }
        if known.is_some() {
            return Err(registration.conflict("already starts another ALTER"));
        }
        Ok(Some(Alter {
            statement: self.statement.clone(),
            claims,
            origin_server: self.origin_server.clone(),
            state: AlterState::Open,
            orphaned_at: None,
            registrants: Registrants::default(),
        }))
    }

    fn validate(&self) -> Result<(), Error> {
        self.statement.validate()?;
        validate::name("origin_server", &self.origin_server)
    }
}

impl Run<()> for StartAlter {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        self.validate()?;
        let registration = Registration::new(state, &self.producer, self.position)?;
        let Some(alter) = self.unless_repeat(state, &registration)? else { return Ok(()) };
        registration.ensure_above_watermark()?;
        registration.store_registered(state, self.position, alter);
        registration.ensure_phases_agree(state, self.position)
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Full)
    }
}

/// The start of an ALTER that was running when the feed began, which a producer finds only later.
///
/// It is the one thing that may be registered below the watermark. That breaks no promise, since a start holds nothing
/// back in a tier that has not begun it. A replica needs its true position: it may be stuck before any later one.
#[derive(Debug, Clone)]
pub struct StartOlderAlter(pub StartAlter);

impl Command for StartOlderAlter {
    type Reply = ();
}

impl Run<()> for StartOlderAlter {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        let (start, position) = (&self.0, self.0.position);
        start.validate()?;
        validate::position("position", position)?;
        // An open ALTER outlives compaction, so it may lie behind the horizon.
        let (producer, record) = state.current_producer(&start.producer)?;
        let registration = Registration { producer, watermark: record.watermark, position };
        let Some(alter) = start.unless_repeat(state, &registration)? else { return Ok(()) };
        if state.ddls.first_key_value().is_some_and(|(first, _)| first.position <= position) {
            return Err(registration.conflict("does not predate the feed, which has a DDL at or below it"));
        }
        if state.index().commits.count(&position) + state.index().rollbacks.count(&position) > 0 {
            return Err(registration.conflict("starts an ALTER whose end is registered already"));
        }
        if position > state.stable_watermark() {
            registration.store_registered(state, position, alter);
        } else {
            state.put(position, alter);
        }
        Ok(())
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Full)
    }
}

/// Stores the commit of a two-phase ALTER, which tiers get as a DDL.
#[derive(Debug, Clone)]
pub struct CommitAlter {
    /// The caller.
    pub producer: ProducerId,
    /// The position of the commit.
    pub position: Position,
    /// The position of the ALTER's start.
    pub start: Position,
    /// The ALTER.
    pub statement: Arc<Statement>,
}

impl Command for CommitAlter {
    type Reply = ();
}

impl Run<()> for CommitAlter {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        self.statement.validate()?;
        validate_phases(self.start, self.position)?;
        let registration = Registration::new(state, &self.producer, self.position)?;
        let is_repeat = registration.register_ddl(state, 0, &self.statement, &[], Some(self.start))?;
        if is_repeat { Ok(()) } else { registration.ensure_phases_agree(state, self.start) }
    }
}

/// Stores the rollback of a two-phase ALTER.
#[derive(Debug, Clone)]
pub struct RollbackAlter {
    /// The caller.
    pub producer: ProducerId,
    /// The position of the rollback.
    pub position: Position,
    /// The position of the ALTER's start.
    pub start: Position,
}

impl Command for RollbackAlter {
    type Reply = ();
}

impl Run<()> for RollbackAlter {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        validate_phases(self.start, self.position)?;
        let registration = Registration::new(state, &self.producer, self.position)?;
        let key = (self.position, self.start);
        if let Some(rollback) = state.rollbacks.get(&key).cloned() {
            registration.store_registered(state, key, rollback);
            return Ok(());
        }
        registration.ensure_above_watermark()?;
        registration.store_registered(state, key, Rollback { registrants: Registrants::default() });
        registration.ensure_phases_agree(state, self.start)
    }
}

fn validate_phases(start: Position, end: Position) -> Result<(), Error> {
    validate::position("position", end)?;
    validate::position("start_position", start)?;
    if start < end { Ok(()) } else { Err(Error::invalid("start_position", "is not below position; check both")) }
}
