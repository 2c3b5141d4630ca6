//! Group commit: change sets wait in a queue, and all that arrive during one sync share the next.
//!
//! The coordinator appends a command's change set under the feed's lock and gets a [`Ticket`]. It replies once that
//! ticket is durable. One writer takes the groups, one at a time: a thread that owns the store, or on a cluster's
//! leader the task that proposes them to Raft. No thread that answers calls ever waits for the disk.

mod queue;

use std::{
    io,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use ddlgate_core::{ChangeSet, limits};
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::Notify;

use self::queue::Queue;
pub use self::queue::Ticket;
use crate::{
    latency::latency_histogram,
    memory,
    store::{Group, Store, stop_for},
};

/// A change set that nobody waits for is written after this time at the latest.
const LONGEST_LAZY_DELAY: Duration = Duration::from_millis(100);

/// The queue between the commands and their writer. Change sets of one feed become durable in the order of their
/// appends.
pub struct CommitLog {
    state: Mutex<State>,
    writer: WriterSignal,
    /// Even and odd groups use these in turns. So the end of a sync wakes the calls of its own group, and not those
    /// that wait for the next.
    group_is_durable: [Notify; 2],
    pub sync_seconds: Histogram,
}

/// How the writer is told that it has work.
enum WriterSignal {
    Disk(Condvar),
    Cluster(Notify),
}

/// The cluster's leader has changed, so the changes may be durable or lost.
#[derive(Debug)]
pub struct Abandoned;

#[derive(Default)]
struct State {
    queue: Queue,
    /// Which of `group_is_durable` belongs to the group that the writer took last.
    last_group: usize,
    durable: Ticket,
    /// Whether anyone has asked for something that is still queued.
    is_due: bool,
    /// Waking the writer is a system call, which is spared while it is busy.
    is_writer_idle: bool,
    is_closed: bool,
    is_abandoned: bool,
}

/// The thread that writes a [`CommitLog`] to the store.
pub struct Writer {
    log: Arc<CommitLog>,
    thread: JoinHandle<()>,
}

impl CommitLog {
    fn new(writer: WriterSignal) -> Arc<Self> {
        let (state, group_is_durable) = Default::default();
        Arc::new(Self { state, writer, group_is_durable, sync_seconds: latency_histogram() })
    }

    /// Returns a log whose groups a cluster's leader takes with [`Self::next_to_replicate`].
    pub fn replicated() -> Arc<Self> {
        Self::new(WriterSignal::Cluster(Notify::new()))
    }

    pub fn is_replicated(&self) -> bool {
        matches!(self.writer, WriterSignal::Cluster(_))
    }

    /// Returns a log whose groups a new thread writes to the store.
    pub fn start(store: Store) -> io::Result<(Arc<Self>, Writer)> {
        let log = Self::new(WriterSignal::Disk(Condvar::new()));
        let writing = log.clone();
        let thread = thread::Builder::new().name("commit".into()).spawn(move || writing.write_until_closed(store))?;
        Ok((log.clone(), Writer { log, thread }))
    }

    /// Queues the changes. They will be stored whether or not anyone waits for them, and not before `after`.
    pub fn append(&self, changes: ChangeSet, after: Ticket) -> Ticket {
        let mut state = self.state();
        let ticket = state.queue.push(changes, after);
        self.wake_writer(state);
        ticket
    }

    /// Like [`Self::append`], but the changes may wait for the next sync that something else asks for.
    pub fn append_lazily(&self, changes: ChangeSet, after: Ticket) -> Ticket {
        self.state().queue.push(changes, after)
    }

    /// Whether a feed must be refused because too much waits for the disk.
    ///
    /// Callers that hang up free their call slots, so those alone do not bound the queue. A feed that has nothing in it
    /// may always add one change set, or a flood on another would shut it out.
    pub fn is_full_for(&self, last_change: Ticket) -> bool {
        let state = self.state();
        !state.durable.covers(last_change) && state.queue.bytes > memory::LIMIT.for_buffers(limits::UNSYNCED_BYTES)
    }

    /// Waits for the ticket. If its changes were appended lazily, the first poll asks for their sync.
    pub async fn until_durable(&self, ticket: Ticket) -> Result<(), Abandoned> {
        loop {
            let group_is_durable = {
                let state = self.state();
                if state.durable.covers(ticket) {
                    return Ok(());
                }
                if state.is_abandoned {
                    return Err(Abandoned);
                }
                let is_queued = !state.queue.has_given(ticket);
                // It is made under the lock, so it cannot miss the end of that group's sync.
                let notified = self.group_is_durable[state.last_group ^ usize::from(is_queued)].notified();
                if is_queued {
                    self.wake_writer(state);
                }
                notified
            };
            group_is_durable.await;
        }
    }

    /// Waits for the next group. The leader calls [`Self::declare_durable`] for it before it takes another.
    pub async fn next_to_replicate(&self) -> (Group, Ticket) {
        let WriterSignal::Cluster(has_work) = &self.writer else { unreachable!("a thread writes this log to disk") };
        loop {
            {
                let mut state = self.state();
                state.is_writer_idle = state.queue.is_empty();
                if !state.is_writer_idle {
                    return state.take_group();
                }
            }
            has_work.notified().await;
        }
    }

    /// Ends the waits for the group that was taken last, whose ticket this is.
    pub fn declare_durable(&self, ticket: Ticket) {
        let mut state = self.state();
        state.durable = ticket;
        let group = state.last_group;
        drop(state);
        self.group_is_durable[group].notify_waiters();
    }

    /// Fails every wait, now and later, for a ticket that is not durable yet.
    pub fn abandon(&self) {
        self.state().is_abandoned = true;
        self.group_is_durable.iter().for_each(Notify::notify_waiters);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic ends the process")
    }

    fn wake_writer(&self, mut state: MutexGuard<'_, State>) {
        state.is_due = true;
        if !std::mem::take(&mut state.is_writer_idle) {
            return;
        }
        drop(state);
        match &self.writer {
            WriterSignal::Disk(has_work) => has_work.notify_one(),
            WriterSignal::Cluster(has_work) => has_work.notify_one(),
        }
    }

    fn write_until_closed(&self, mut store: Store) {
        while let Some((group, ticket)) = self.next_to_write() {
            let began = Instant::now();
            store.write(group).unwrap_or_else(|error| stop_for(&error));
            self.sync_seconds.observe(began.elapsed().as_secs_f64());
            self.declare_durable(ticket);
        }
        store.close().unwrap_or_else(|error| stop_for(&error));
    }

    /// Blocks until a group is due. Returns `None` once the log is closed and empty.
    fn next_to_write(&self) -> Option<(Group, Ticket)> {
        let WriterSignal::Disk(has_work) = &self.writer else { unreachable!("a cluster's leader takes these groups") };
        let is_idle = |state: &mut State| {
            state.is_writer_idle = !(state.is_due || state.is_closed);
            state.is_writer_idle
        };
        loop {
            let waited = has_work.wait_timeout_while(self.state(), LONGEST_LAZY_DELAY, is_idle);
            let (mut state, _) = waited.expect("a panic ends the process");
            if !state.queue.is_empty() {
                return Some(state.take_group());
            }
            if state.is_closed {
                return None;
            }
        }
    }
}

impl State {
    fn take_group(&mut self) -> (Group, Ticket) {
        let taken = self.queue.take();
        self.last_group ^= 1;
        (self.is_due, self.is_writer_idle) = (!self.queue.is_empty(), false);
        taken
    }
}

impl Writer {
    /// Writes what is queued, and closes the store.
    pub fn finish(self) {
        let mut state = self.log.state();
        state.is_closed = true;
        self.log.wake_writer(state);
        self.thread.join().expect("a panic ends the process");
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_wait_ends_with_its_own_group_or_when_the_log_is_abandoned() {
        let log = CommitLog::replicated();
        let wait_for_a_new_set = || {
            let mut wait = log.until_durable(log.append_lazily(ChangeSet::default(), Ticket::default())).boxed();
            assert!(wait.as_mut().now_or_never().is_none());
            wait
        };
        let first = wait_for_a_new_set();
        let (_, ticket) = log.next_to_replicate().await;
        let mut second = wait_for_a_new_set();
        log.declare_durable(ticket);
        assert!(matches!(first.now_or_never(), Some(Ok(()))) && second.as_mut().now_or_never().is_none());

        let (_, ticket) = log.next_to_replicate().await;
        let third = wait_for_a_new_set();
        log.declare_durable(ticket);
        log.abandon();
        assert!(matches!((second.now_or_never(), third.now_or_never()), (Some(Ok(())), Some(Err(Abandoned)))));
    }
}
