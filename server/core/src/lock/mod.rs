//! Locks for DDL that has not run yet.
//!
//! The queue lives only as long as its callers' streams, so it is not stored. What is stored is what came of each
//! request id, so that a retry does not run a statement twice, and the locks that are held, so that the next leader or
//! the next start grants none of them again.

mod queue;

use std::sync::Arc;

use crate::{
    Command, DdlId, Error, Feed, LockClaim, LockView, Name, Position, Statement, TableName, VersionView,
    claims::Claims,
    command::sealed::Run,
    limits,
    state::{GrantedRequest, Progress, State},
    validate,
};
pub use queue::{LockQueue, LockTicket};

/// A caller's request for a lock on what a statement changes. [`Feed::claim_lock`] checks it.
#[derive(Debug, Clone)]
pub struct LockRequest {
    /// A random number that has never been used before.
    pub id: u64,
    /// The statement that the caller wants to run.
    pub statement: Arc<Statement>,
    /// Tables that it changes and that its text may not name.
    pub also_changes: Vec<TableName>,
    /// The same for every retry of this statement. If it is empty, the request is not remembered.
    pub request_id: Name,
    /// Who asks, for those who wait.
    pub holder: Name,
    /// Tells a reconnect of one caller from a retry by another. Zero is never the same attempt.
    pub attempt: u64,
}

/// What the holder of a lock is told when it gets it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    /// The versions of the tables that the statement changes.
    pub tables: Vec<VersionView>,
    /// The position at which those were looked up.
    pub stable_watermark: Position,
    /// Whether an earlier attempt may have run the statement.
    pub in_doubt: bool,
}

impl Feed {
    /// Checks a request, and works out what it conflicts with. Returns `None` if the request has run already.
    pub fn claim_lock(&self, request: &LockRequest) -> Result<Option<LockClaim>, Error> {
        let LockRequest { id, statement, also_changes, request_id, holder, attempt } = request.clone();
        statement.validate()?;
        validate::tables("also_changes", &also_changes)?;
        validate::optional_name("request_id", &request_id)?;
        validate::optional_name("holder", &holder)?;
        let claims = Arc::new(Claims::of(&statement, &also_changes, self.state.header())?);
        let claims = self.state.with_unnamed_reads(&claims, DdlId::last_at(Position(u64::MAX)));

        let checksum = crc32fast::hash([&statement.database, "\0", &statement.sql].concat().as_bytes());
        let sql = statement.masked_sql().chars().take(limits::PREVIEW_SQL_CHARS).collect();
        let claim =
            LockClaim { id, claims, view: LockView { request_id, holder, sql, held: false }, checksum, attempt };
        Ok((claim.progress(&self.state)? != Some(Progress::Ran)).then_some(claim))
    }

    /// The locks that were granted and not released.
    pub fn held_locks(&self) -> impl Iterator<Item = &LockClaim> {
        self.state.held_locks.values()
    }
}

impl LockClaim {
    /// Whether one caller made both, for one statement.
    pub fn is_same_attempt(&self, other: &Self) -> bool {
        let identity = |claim: &Self| (claim.attempt, claim.checksum, claim.view.request_id.clone());
        self.attempt != 0 && identity(self) == identity(other)
    }

    /// The command that gives this lock up.
    pub fn release(&self) -> ReleaseLock {
        ReleaseLock(self.id)
    }

    fn progress(&self, state: &State) -> Result<Option<Progress>, Error> {
        match state.granted_requests.get(&self.view.request_id) {
            Some(earlier) if earlier.checksum != self.checksum => Err(Error::ConflictingRequest),
            earlier => Ok(earlier.map(|earlier| earlier.progress)),
        }
    }
}

impl Command for LockClaim {
    /// `None` if the request has run meanwhile.
    type Reply = Option<Grant>;
}

impl Run<Option<Grant>> for LockClaim {
    fn run(&self, state: &mut State) -> Result<Option<Grant>, Error> {
        let in_doubt = match self.progress(state)? {
            None => false,
            Some(Progress::Ran) => return Ok(None),
            Some(Progress::Granted { attempt, in_doubt }) => in_doubt || attempt == 0 || attempt != self.attempt,
        };
        if !self.view.request_id.is_empty() {
            state.remember(&self.view.request_id, self.checksum, Progress::Granted { attempt: self.attempt, in_doubt });
        }
        state.put(self.id, self.clone());
        let stable_watermark = state.stable_watermark();
        let tables = self.claims.changed_tables().map(|name| state.version_view(name, stable_watermark)).collect();
        Ok(Some(Grant { tables, stable_watermark, in_doubt }))
    }
}

impl State {
    fn remember(&mut self, request_id: &Name, checksum: u32, progress: Progress) {
        let number = self.index().granted_requests.range(&(), ..).next_back().map_or(0, |(newest, _)| newest + 1);
        self.put(request_id.clone(), GrantedRequest { number, checksum, progress });
        if self.granted_requests.len() > limits::REMEMBERED_REQUESTS {
            let (_, oldest) = self.index().granted_requests.first(&()).expect("there are many").clone();
            self.delete::<GrantedRequest>(oldest);
        }
    }
}

/// Forgets a lock, if it was granted.
#[derive(Debug, Clone)]
pub struct ReleaseLock(u64);

impl Command for ReleaseLock {
    type Reply = ();
}

impl Run<()> for ReleaseLock {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        state.delete::<LockClaim>(self.0);
        Ok(())
    }
}

/// Records what came of a granted request, so that a retry does not run the statement twice.
#[derive(Debug, Clone)]
pub struct FinishDdl {
    /// The request.
    pub request_id: Name,
    /// The attempt that held the lock.
    pub attempt: u64,
    /// Whether the statement ran. If not, it certainly did not.
    pub ran: bool,
}

impl Command for FinishDdl {
    type Reply = ();
}

impl Run<()> for FinishDdl {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        validate::name("request_id", &self.request_id)?;
        match state.granted_requests.get(&self.request_id).cloned() {
            Some(request) if self.ran => {
                state.put(self.request_id.clone(), GrantedRequest { progress: Progress::Ran, ..request });
            }
            // An attempt can only speak for itself: another may be running the statement by now.
            Some(GrantedRequest { progress: Progress::Granted { attempt, .. }, .. }) if attempt == self.attempt => {
                state.delete::<GrantedRequest>(self.request_id.clone());
            }
            None if self.ran => return Err(Error::invalid("request_id", "was never granted; check it, and the feed")),
            _ => {}
        }
        Ok(())
    }
}
