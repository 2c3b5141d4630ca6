//! The order in which requests get their DDL locks.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    LockClaim, LockView, Name,
    claims::Queue,
    limits,
    state::{Edit, Grouped},
};

/// Names one entry of a [`LockQueue`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockTicket(u64);

/// The requests for one feed's DDL locks, which the server keeps in memory. A request has its turn when no earlier one
/// conflicts with it, whether that is held or waits too. So none is ever overtaken, and no two wait for each other.
#[derive(Debug, Default)]
pub struct LockQueue {
    claims: BTreeMap<LockTicket, LockClaim>,
    by_queue: Grouped<Queue, LockTicket>,
    /// A retry waits for its earlier self, even if the statement claims nothing.
    by_request: Grouped<Name, LockTicket>,
    tickets_given: u64,
}

impl LockQueue {
    /// Adds a request at the end. Returns `None` if the queue is full.
    pub fn enter(&mut self, claim: LockClaim) -> Option<LockTicket> {
        if self.claims.len() >= limits::LOCKS {
            return None;
        }
        self.tickets_given += 1;
        let ticket = LockTicket(self.tickets_given);
        self.index(Edit::Add, ticket, &claim);
        self.claims.insert(ticket, claim);
        Some(ticket)
    }

    /// Removes a request, whether or not it has had its turn.
    pub fn leave(&mut self, ticket: LockTicket) {
        if let Some(claim) = self.claims.remove(&ticket) {
            self.index(Edit::Remove, ticket, &claim);
        }
    }

    fn index(&mut self, edit: Edit, ticket: LockTicket, claim: &LockClaim) {
        for queue in claim.claims.queues().chain([Queue::All]) {
            self.by_queue.edit(edit, queue, ticket);
        }
        if !claim.view.request_id.is_empty() {
            self.by_request.edit(edit, claim.view.request_id.clone(), ticket);
        }
    }

    /// The oldest requests that this one waits for, and whether there are more. None means that it is its turn.
    pub fn ahead_of(&self, ticket: LockTicket) -> (Vec<LockView>, bool) {
        let ahead = self.conflicting(ticket, limits::LOCKS_AHEAD + 1);
        let named = ahead.iter().take(limits::LOCKS_AHEAD).map(|earlier| self.view(*earlier)).collect();
        (named, ahead.len() > limits::LOCKS_AHEAD)
    }

    /// The newest request that this one waits for. Its turn cannot come before that has left.
    pub fn last_ahead_of(&self, ticket: LockTicket) -> Option<LockTicket> {
        let claim = &self.claims[&ticket];
        let queues = claim.claims.conflicting_queues();
        let by_claims = queues.iter().filter_map(|queue| self.by_queue.range(queue, ..ticket).next_back());
        by_claims.chain(self.by_request.range(&claim.view.request_id, ..ticket).next_back()).max().copied()
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<LockView> {
        self.claims.keys().map(|ticket| self.view(*ticket)).collect()
    }

    fn view(&self, ticket: LockTicket) -> LockView {
        LockView { held: self.last_ahead_of(ticket).is_none(), ..self.claims[&ticket].view.clone() }
    }

    fn conflicting(&self, ticket: LockTicket, most_of_each_queue: usize) -> BTreeSet<LockTicket> {
        let claim = &self.claims[&ticket];
        let queues = claim.claims.conflicting_queues();
        let by_claims = queues.iter().flat_map(|queue| self.by_queue.range(queue, ..ticket).take(most_of_each_queue));
        let by_request = self.by_request.range(&claim.view.request_id, ..ticket).take(most_of_each_queue);
        by_claims.chain(by_request).copied().collect()
    }
}
