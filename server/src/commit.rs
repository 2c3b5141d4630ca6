//! Group commit. One thread writes, and all that arrives during a sync shares the next one.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread::{self, JoinHandle},
    time::Instant,
};

use ddlgate_core::{Change, limits};
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::watch;

use crate::{
    metrics::latency_histogram,
    store::{BATCH_BYTES, Store, size_of_changes},
};

/// Numbers the change sets in the order in which they reach the disk. Zero is on disk from the start.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Ticket(u64);

pub struct CommitLog {
    queue: Mutex<Queue>,
    has_work: Condvar,
    durable: watch::Sender<Ticket>,
    pub sync_seconds: Histogram,
}

#[derive(Default)]
struct Queue {
    sets: VecDeque<ChangeSet>,
    bytes: usize,
    last_ticket: Ticket,
    is_closed: bool,
}

struct ChangeSet {
    ticket: Ticket,
    changes: Vec<Change>,
    bytes: usize,
}

pub struct Writer {
    log: Arc<CommitLog>,
    thread: JoinHandle<()>,
}

impl CommitLog {
    fn new() -> Self {
        let (queue, has_work, durable) = Default::default();
        Self { queue, has_work, durable, sync_seconds: latency_histogram() }
    }

    pub fn start(store: Store) -> io::Result<(Arc<Self>, Writer)> {
        let log = Arc::new(Self::new());
        let writing = log.clone();
        let thread = thread::Builder::new().name("commit".into()).spawn(move || writing.write_until_closed(store))?;
        Ok((log.clone(), Writer { log, thread }))
    }

    /// From here on the changes will be stored, whether or not anyone waits for them.
    pub fn append(&self, changes: Vec<Change>) -> Ticket {
        let bytes = size_of_changes(&changes);
        let mut queue = self.queue();
        queue.last_ticket.0 += 1;
        queue.bytes += bytes;
        let ticket = queue.last_ticket;
        queue.sets.push_back(ChangeSet { ticket, changes, bytes });
        self.has_work.notify_one();
        ticket
    }

    /// Callers that hang up free their call slots, so those alone do not bound the queue.
    pub fn is_full(&self) -> bool {
        self.queue().bytes > limits::UNSYNCED_BYTES
    }

    pub async fn until_durable(&self, ticket: Ticket) {
        self.durable.subscribe().wait_for(|durable| *durable >= ticket).await.expect("the log holds the sender");
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect("a panic ends the process")
    }

    fn write_until_closed(&self, mut store: Store) {
        while let Some((ticket, changes)) = self.next_group() {
            let began = Instant::now();
            if let Err(error) = store.commit(changes) {
                // Memory is now ahead of the disk for good, so no further answer could be trusted.
                tracing::error!("stopping, because the data directory {error}");
                std::process::exit(1);
            }
            self.durable.send_replace(ticket);
            self.sync_seconds.observe(began.elapsed().as_secs_f64());
        }
    }

    /// As many change sets as fit in a batch, and at least one. `None` once the log is closed and drained.
    fn next_group(&self) -> Option<(Ticket, Vec<Change>)> {
        let is_idle = |queue: &mut Queue| queue.sets.is_empty() && !queue.is_closed;
        let mut queue = self.has_work.wait_while(self.queue(), is_idle).expect("a panic ends the process");
        let mut group = queue.sets.pop_front()?;
        while queue.sets.front().is_some_and(|next| group.bytes + next.bytes <= BATCH_BYTES) {
            let next = queue.sets.pop_front()?;
            group.ticket = next.ticket;
            group.bytes += next.bytes;
            group.changes.extend(next.changes);
        }
        queue.bytes -= group.bytes;
        Some((group.ticket, group.changes))
    }
}

impl Writer {
    /// Writes what is queued, and closes the store.
    pub fn finish(self) {
        self.log.queue().is_closed = true;
        self.log.has_work.notify_one();
        self.thread.join().expect("a panic ends the process");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queued_change_sets_share_a_batch_until_it_is_full() {
        let log = CommitLog::new();
        for bytes in [10, 10, 10, 2 * BATCH_BYTES, 10] {
            log.append(vec![Change { key: vec![1], value: Some(vec![0; bytes]) }]);
        }
        log.queue().is_closed = true;
        let groups: Vec<_> = std::iter::from_fn(|| log.next_group()).map(|(last, all)| (last.0, all.len())).collect();
        assert_eq!(groups, [(3, 3), (4, 1), (5, 1)]);
        assert_eq!(log.queue().bytes, 0);
    }
}
