//! Every repair has a reason, a dry run, and an entry in the feed's audit log.

use std::ops::Bound::Unbounded;

use crate::{
    AuditEntry, AuditSubject, Command, Error, Feed, Fullness, Name, Page, Paging, Timestamp,
    command::sealed::Run,
    limits,
    state::{CallId, State},
    validate,
};
use ddlgate_sql::mask_passwords;

/// A command that overrides the rules.
pub trait Action: Command {
    /// The name of its method in the API.
    fn name(&self) -> &'static str;
    /// What it does, in sentences that are as true of a dry run.
    fn summary(&self, reply: &Self::Reply) -> String;

    /// The tier and the DDL that it concerns, if it is about one DDL in one tier.
    fn subject(&self) -> Option<AuditSubject> {
        None
    }
}

/// One entry of the audit log, as its list shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AuditView {
    /// Counts the feed's entries, from 1.
    pub number: u64,
    /// The entry, without passwords.
    pub entry: AuditEntry,
    /// Set if the repair was about one DDL in one tier.
    pub subject: Option<AuditSubject>,
}

/// Runs an operator's action, and writes an entry to the audit log if it changed anything.
#[derive(Debug, Clone)]
pub struct Repair<A> {
    /// What to do.
    pub action: A,
    /// Who asks.
    pub operator: Name,
    /// Why. A dry run needs no reason.
    pub reason: String,
    /// Answer without changing anything.
    pub dry_run: bool,
    /// The time of the audit entry.
    pub now: Timestamp,
}

/// The reply to a [`Repair`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Repaired<Reply> {
    /// False if there was nothing to do, as for a repeat. That leaves no entry in the log.
    pub changed: bool,
    /// What it did, in sentences for a person.
    pub summary: String,
    /// The action's own reply.
    pub reply: Reply,
}

impl<A: Action> Command for Repair<A> {
    type Reply = Repaired<A::Reply>;
}

impl<A: Action> Run<Repaired<A::Reply>> for Repair<A> {
    fn run(&self, state: &mut State) -> Result<Repaired<A::Reply>, Error> {
        validate::text("reason", &self.reason, limits::REASON_BYTES)?;
        if self.reason.trim().is_empty() && !self.dry_run {
            return Err(Error::invalid("reason", "is required; say why, for the audit log"));
        }
        let reply = self.action.run(state)?;
        let (changed, summary) = (state.has_changed(), self.action.summary(&reply));
        if changed {
            let number = state.audit(AuditEntry {
                time: self.now,
                operator: self.operator.clone(),
                action: self.action.name().into(),
                summary: summary.clone(),
                reason: self.reason.clone(),
            });
            if let Some(subject) = self.action.subject() {
                state.put(number, subject);
            }
        }
        Ok(Repaired { changed, summary, reply })
    }

    fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    fn reply_to_repeat(&self, state: &State, entry: &AuditEntry) -> Option<Repaired<A::Reply>> {
        let reply = self.action.reply_to_repeat(state, entry)?;
        Some(Repaired { changed: true, summary: entry.summary.clone(), reply })
    }

    fn stops_at(&self) -> Option<Fullness> {
        self.action.stops_at()
    }
}

impl State {
    /// Appends an entry to the log, and returns its number.
    pub(super) fn audit(&mut self, mut entry: AuditEntry) -> u64 {
        if let Some((cut, _)) = entry.summary.char_indices().nth(limits::AUDIT_SUMMARY_CHARS) {
            entry.summary.replace_range(cut.., "…");
        }
        let number = self.audit_log.last_key_value().map_or(1, |(last, _)| last + 1);
        self.put(number, entry);
        if let Some(oldest) = number.checked_sub(limits::AUDIT_ENTRIES as u64) {
            self.delete::<AuditEntry>(oldest);
            self.delete::<AuditSubject>(oldest);
            self.delete::<CallId>(oldest);
        }
        number
    }
}

impl Feed {
    /// The audit log, newest first. It outlives the feed.
    pub fn list_audit_entries(&self, paging: &Paging) -> Result<Page<AuditView>, Error> {
        let log = &self.state.audit_log;
        let numbers = log.range((Unbounded, paging.start::<u64>(Unbounded)?)).rev().map(|(number, _)| *number);
        Ok(paging.fill(numbers, |number| {
            let entry = &log[number];
            // A stored summary may be older than the masking of statements, and a reason may quote one.
            let [summary, reason] = [&entry.summary, &entry.reason].map(|text| mask_passwords(text).into_owned());
            let subject = self.state.audit_subjects.get(number).cloned();
            let tier_bytes = subject.as_ref().map_or(0, |subject| subject.tier.len());
            let bytes = entry.operator.len() + summary.len() + reason.len() + tier_bytes;
            (AuditView { number: *number, entry: AuditEntry { summary, reason, ..entry.clone() }, subject }, bytes)
        }))
    }
}
