//! Telling the repeat of a repair from a new one.
//!
//! A caller whose reply was lost cannot know whether its repair ran. Run again, it could be refused for what it did
//! itself, or delete a tier that an agent has created since.

use crate::{
    AuditEntry, Command, Error, Feed, Fullness, Name,
    command::sealed::Run,
    state::{CallId, State},
};

/// An audited command that runs at most once for its id.
#[derive(Debug, Clone)]
pub struct Once<C> {
    /// Names the call. If it is empty, every call is a new one.
    pub id: Name,
    /// What to run.
    pub command: C,
}

impl<C: Command> Command for Once<C> {
    type Reply = C::Reply;
}

impl<C: Command> Run<C::Reply> for Once<C> {
    fn run(&self, state: &mut State) -> Result<C::Reply, Error> {
        if let Some(reply) = state.entry_of_call(&self.id).and_then(|entry| self.command.reply_to_repeat(state, entry))
        {
            return Ok(reply);
        }
        let last_entry = |state: &State| state.audit_log.keys().next_back().copied();
        let before = last_entry(state);
        let reply = self.command.run(state)?;
        if let Some(number) = last_entry(state).filter(|number| Some(*number) != before && !self.id.is_empty()) {
            state.put(number, CallId(self.id.clone()));
        }
        Ok(reply)
    }

    fn is_dry_run(&self) -> bool {
        self.command.is_dry_run()
    }

    fn stops_at(&self) -> Option<Fullness> {
        self.command.stops_at()
    }
}

impl State {
    /// A scan, which the limit of the audit log bounds.
    fn entry_of_call(&self, id: &Name) -> Option<&AuditEntry> {
        let (number, _) = self.call_ids.iter().rev().find(|(_, call)| call.0 == *id)?;
        self.audit_log.get(number)
    }
}

impl Feed {
    /// Whether the call with this id has run. Even a deleted feed can tell.
    pub fn is_repeat<C>(&self, once: &Once<C>) -> bool {
        self.state.entry_of_call(&once.id).is_some()
    }
}
