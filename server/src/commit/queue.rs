//! The change sets that wait for the disk, and how they are put into groups.
//!
//! A large change set goes through a lane of its own, a part in each group, so that it holds up no other feed. Its own
//! feed's later changes follow it there.

use std::collections::VecDeque;

use ddlgate_core::ChangeSet;

use crate::store::{Group, PART_BYTES, Part};

/// A point in the commit queue: how many change sets have gone through each lane. The default is durable from the
/// start.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Ticket {
    quick: u64,
    slow: u64,
}

impl Ticket {
    /// Whether all that `other` stands for is durable once this is.
    pub fn covers(self, other: Self) -> bool {
        self.quick >= other.quick && self.slow >= other.slow
    }
}

/// The change sets that no group holds yet. The commit log pushes them as commands end, and takes a group for each
/// sync.
#[derive(Default)]
pub struct Queue {
    quick: VecDeque<ChangeSet>,
    /// Each with the ticket of its feed's change before it.
    slow: VecDeque<(ChangeSet, Ticket)>,
    /// Of the first in the slow lane.
    bytes_taken: usize,
    taken: Ticket,
    pub bytes: usize,
}

impl Queue {
    /// Queues a change set behind `after`, the ticket of its feed's last one. The returned ticket covers both.
    pub fn push(&mut self, changes: ChangeSet, after: Ticket) -> Ticket {
        let bytes = changes.as_bytes().len();
        self.bytes += bytes;
        if bytes > PART_BYTES || after.slow > self.taken.slow {
            self.slow.push_back((changes, after));
            Ticket { slow: self.taken.slow + self.slow.len() as u64, ..after }
        } else {
            self.quick.push_back(changes);
            Ticket { quick: self.taken.quick + self.quick.len() as u64, ..after }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.quick.is_empty() && self.slow.is_empty()
    }

    /// Whether all change sets of the ticket are in groups that were taken already.
    pub fn has_given(&self, ticket: Ticket) -> bool {
        self.taken.covers(ticket)
    }

    /// The next group, and the ticket that it makes durable.
    pub fn take(&mut self) -> (Group, Ticket) {
        let mut whole = ChangeSet::default();
        while whole.as_bytes().len() < PART_BYTES
            && let Some(changes) = self.quick.pop_front()
        {
            whole.append(changes);
            self.taken.quick += 1;
        }
        let is_small = |changes: &ChangeSet| changes.as_bytes().len() <= PART_BYTES;
        while whole.as_bytes().len() < 2 * PART_BYTES
            && self.slow.front().is_some_and(|(changes, after)| is_small(changes) && self.taken.covers(*after))
            && let Some((changes, _)) = self.slow.pop_front()
        {
            whole.append(changes);
            self.taken.slow += 1;
        }
        let large = self.slow.front().filter(|(changes, after)| !is_small(changes) && self.taken.covers(*after));
        let part = large.map(|(changes, _)| {
            let rest = &changes.as_bytes()[self.bytes_taken..];
            let bytes = &rest[..rest.len().min(PART_BYTES)];
            Part { bytes, is_first: self.bytes_taken == 0, is_last: bytes.len() == rest.len() }
        });
        let group = Group::new(&whole, part);
        let (part_bytes, is_last) = part.map_or((0, false), |part| (part.bytes.len(), part.is_last));
        self.bytes -= whole.as_bytes().len() + part_bytes;
        self.bytes_taken += part_bytes;
        if is_last {
            self.slow.pop_front();
            (self.taken.slow, self.bytes_taken) = (self.taken.slow + 1, 0);
        }
        (group, self.taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Assembler;

    fn set(feed: u8, number: u8, bytes: usize) -> ChangeSet {
        let mut changes = ChangeSet::default();
        changes.push(&[feed, number], Some(&vec![0; bytes]));
        changes
    }

    #[test]
    fn small_change_sets_share_a_group_and_pass_a_large_one_of_another_feed() {
        let mut queue = Queue::default();
        let large = queue.push(set(0, 0, 2 * PART_BYTES), Ticket::default());
        let behind = queue.push(set(0, 1, 10), large);
        let others = [1, 2].map(|feed| queue.push(set(feed, 0, 10), Ticket::default()));
        let tickets = [others[0], others[1], large, behind];
        let counts = [(); 4].map(|()| queue.take().1).map(|now| tickets.iter().filter(|one| now.covers(**one)).count());
        assert_eq!((counts, queue.bytes, queue.is_empty()), ([2, 2, 3, 4], 0, true));
    }

    #[test]
    fn each_feeds_changes_count_in_their_order_and_before_their_tickets_do() {
        for seed in 0..20 {
            let (mut rng, mut queue) = (fastrand::Rng::with_seed(seed), Queue::default());
            let mut assembler = Assembler::default();
            let (mut tickets, mut stored) = ([(); 3].map(|()| Vec::new()), [0; 3]);
            for step in 0.. {
                let feed = rng.usize(..3);
                if step < 100 && rng.u8(..4) > 0 {
                    let bytes = [10, 10, PART_BYTES / 2, PART_BYTES * 3 / 2][rng.usize(..4)];
                    let after = tickets[feed].last().copied().unwrap_or_default();
                    let ticket = queue.push(set(feed as u8, tickets[feed].len() as u8, bytes), after);
                    tickets[feed].push(ticket);
                    continue;
                }
                let (group, durable) = queue.take();
                for change in assembler.add(&group).unwrap().iter() {
                    assert_eq!(usize::from(change.key[1]), stored[usize::from(change.key[0])]);
                    stored[usize::from(change.key[0])] += 1;
                }
                assert_eq!(
                    tickets.each_ref().map(|all| all.iter().filter(|one| durable.covers(**one)).count()),
                    stored
                );
                if step >= 100 && queue.is_empty() {
                    break;
                }
            }
            assert_eq!(tickets.map(|all| all.len()), stored);
        }
    }
}
