//! Registering DDLs and the phases of two-phase ALTERs. Nothing here takes effect before it is stable.

use std::sync::Arc;

use super::ProducerId;
use crate::{
    AlterState, Command, DdlId, Error, Name, Position, Statement, TableName,
    claims::Claims,
    feed::sealed::Run,
    limits,
    state::{Alter, Ddl, Record, Registrants, Rollback, State},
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

/// A producer in good standing that registers something at a position.
struct Registration {
    producer: Name,
    watermark: Position,
    position: Position,
}

impl Registration {
    fn new(state: &State, producer: &ProducerId, position: Position) -> Result<Self, Error> {
        validate::position("position", position)?;
        let (producer, record) = state.current_producer(producer)?;
        Ok(Self { producer, watermark: record.watermark, position })
    }

    fn ensure_above_watermark(&self) -> Result<(), Error> {
        let &Self { position, watermark, .. } = self;
        if position > watermark { Ok(()) } else { Err(Error::BelowWatermark { position, watermark }) }
    }

    fn conflict(&self, problem: &'static str) -> Error {
        Error::ConflictingDdl { position: self.position, problem }
    }

    /// An ALTER ends once.
    fn ensure_first_end_of(&self, state: &State, start: Position) -> Result<(), Error> {
        if state.rollbacks.contains_key(&start) || state.index().commits.first(&start).is_some() {
            return Err(self.conflict("ends an ALTER that already has another commit or rollback"));
        }
        Ok(())
    }

    /// Stores the record with this producer among its registrants. What is stable is final, and needs none.
    fn vouch_for<R: Registered>(&self, state: &mut State, key: R::Key, mut record: R) {
        if self.position > state.stable_watermark() {
            if !record.registrants().contains(&self.producer) {
                record.registrants().push(self.producer.clone());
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
        let Some(mut ddl) = state.ddls.get(&id).filter(|ddl| ddl.statement.is_repeated_by(statement)).cloned() else {
            let claims = Arc::new(Claims::of(statement, also_changes, state.header())?);
            if state.ddls.contains_key(&id) {
                return Err(self.conflict("already holds another DDL with this ordinal"));
            }
            if let Some(start) = commits {
                self.ensure_first_end_of(state, start)?;
            }
            self.ensure_above_watermark()?;
            self.vouch_for(state, id, Ddl { statement: statement.clone(), claims, commits, registrants: Vec::new() });
            return Ok(false);
        };
        if commits.is_some() && commits != ddl.commits {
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
        self.vouch_for(state, id, ddl);
        Ok(true)
    }
}

/// Replies with whether the DDL was already registered.
#[derive(Debug, Clone)]
pub struct RegisterDdl {
    pub producer: ProducerId,
    pub id: DdlId,
    pub statement: Arc<Statement>,
    pub also_changes: Vec<TableName>,
}

impl Command for RegisterDdl {
    type Reply = bool;
}

impl Run<bool> for RegisterDdl {
    fn run(&self, state: &mut State) -> Result<bool, Error> {
        self.statement.validate()?;
        validate::at_most("also_changes", self.also_changes.len(), limits::KEYS_PER_CALL, "tables", "name fewer")?;
        for (n, table) in self.also_changes.iter().enumerate() {
            validate::table(table).map_err(|error| error.within(format_args!("also_changes[{n}]")))?;
        }
        let registration = Registration::new(state, &self.producer, self.id.position)?;
        registration.register_ddl(state, self.id.ordinal, &self.statement, &self.also_changes, None)
    }
}

#[derive(Debug, Clone)]
pub struct StartAlter {
    pub producer: ProducerId,
    pub position: Position,
    pub statement: Arc<Statement>,
    pub origin_server: Name,
}

impl Command for StartAlter {
    type Reply = ();
}

impl Run<()> for StartAlter {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        self.statement.validate()?;
        validate::name("origin_server", &self.origin_server)?;
        let registration = Registration::new(state, &self.producer, self.position)?;
        let alter = match state.alters.get(&self.position) {
            Some(known) if known.statement.is_repeated_by(&self.statement) => {
                if known.origin_server != self.origin_server {
                    return Err(registration.conflict("already starts this ALTER, but on another origin_server"));
                }
                known.clone()
            }
            known => {
                let claims = Arc::new(Claims::of(&self.statement, &[], state.header())?);
                if known.is_some() {
                    return Err(registration.conflict("already starts another ALTER"));
                }
                registration.ensure_above_watermark()?;
                Alter {
                    statement: self.statement.clone(),
                    claims,
                    origin_server: self.origin_server.clone(),
                    state: AlterState::Open,
                    orphaned_at: None,
                    registrants: Vec::new(),
                }
            }
        };
        registration.vouch_for(state, self.position, alter);
        Ok(())
    }
}

#[derive(Debug, Clone)]
pub struct CommitAlter {
    pub producer: ProducerId,
    pub position: Position,
    pub start: Position,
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
        registration.register_ddl(state, 0, &self.statement, &[], Some(self.start)).map(drop)
    }
}

#[derive(Debug, Clone)]
pub struct RollbackAlter {
    pub producer: ProducerId,
    pub position: Position,
    pub start: Position,
}

impl Command for RollbackAlter {
    type Reply = ();
}

impl Run<()> for RollbackAlter {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        validate_phases(self.start, self.position)?;
        let registration = Registration::new(state, &self.producer, self.position)?;
        let rollback = match state.rollbacks.get(&self.start) {
            Some(known) if known.position == self.position => known.clone(),
            _ => {
                registration.ensure_first_end_of(state, self.start)?;
                registration.ensure_above_watermark()?;
                Rollback { position: self.position, registrants: Vec::new() }
            }
        };
        registration.vouch_for(state, self.start, rollback);
        Ok(())
    }
}

fn validate_phases(start: Position, end: Position) -> Result<(), Error> {
    validate::position("position", end)?;
    validate::position("start_position", start)?;
    if start < end { Ok(()) } else { Err(Error::invalid("start_position", "is not below position; check both")) }
}
