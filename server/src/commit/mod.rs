//! Group commit. One thread writes, and all that arrives during a sync shares the next one.

mod queue;

use std::{
    io,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread::{self, JoinHandle},
    time::Instant,
};

use ddlgate_core::{ChangeSet, limits};
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::{Notify, watch};

use self::queue::Queue;
pub use self::queue::Ticket;
use crate::{
    metrics::latency_histogram,
    store::{Group, Store, stop_for},
};

pub struct CommitLog {
    waiting: Mutex<Waiting>,
    taker: Taker,
    durable: watch::Sender<Durable>,
    pub sync_seconds: Histogram,
}

/// How whoever takes the groups is woken.
enum Taker {
    Disk(Condvar),
    Cluster(Notify),
}

#[derive(Default)]
struct Durable {
    through: Ticket,
    is_abandoned: bool,
}

/// The cluster's leader has changed, so the changes may be durable or lost.
#[derive(Debug)]
pub struct Abandoned;

#[derive(Default)]
struct Waiting {
    queue: Queue,
    /// Waking the writer is a system call, which is spared while it is busy.
    is_writer_idle: bool,
    is_closed: bool,
}

pub struct Writer {
    log: Arc<CommitLog>,
    thread: JoinHandle<()>,
}

impl CommitLog {
    fn new(taker: Taker) -> Arc<Self> {
        let sync_seconds = latency_histogram();
        Arc::new(Self { waiting: Mutex::default(), taker, durable: watch::Sender::default(), sync_seconds })
    }

    /// A log whose groups a cluster's leader takes with [`Self::next_to_replicate`].
    pub fn replicated() -> Arc<Self> {
        Self::new(Taker::Cluster(Notify::new()))
    }

    pub fn is_replicated(&self) -> bool {
        matches!(self.taker, Taker::Cluster(_))
    }

    pub fn start(store: Store) -> io::Result<(Arc<Self>, Writer)> {
        let log = Self::new(Taker::Disk(Condvar::new()));
        let writing = log.clone();
        let thread = thread::Builder::new().name("commit".into()).spawn(move || writing.write_until_closed(store))?;
        Ok((log.clone(), Writer { log, thread }))
    }

    /// From here on the changes will be stored, whether or not anyone waits for them, and not before `after`.
    pub fn append(&self, changes: ChangeSet, after: Ticket) -> Ticket {
        let mut waiting = self.waiting();
        let ticket = waiting.queue.push(changes, after);
        let is_writer_idle = std::mem::take(&mut waiting.is_writer_idle);
        drop(waiting);
        if is_writer_idle {
            self.wake_taker();
        }
        ticket
    }

    /// The same, but the changes may wait for the next sync that something else asks for.
    pub fn append_lazily(&self, changes: ChangeSet, after: Ticket) -> Ticket {
        self.waiting().queue.push(changes, after)
    }

    fn wake_taker(&self) {
        match &self.taker {
            Taker::Disk(has_work) => has_work.notify_one(),
            Taker::Cluster(has_work) => has_work.notify_one(),
        }
    }

    /// Callers that hang up free their call slots, so those alone do not bound the queue. A feed that has nothing in it
    /// may always add one change set, or a flood on another would shut it out.
    pub fn is_full_for(&self, last_change: Ticket) -> bool {
        !self.durable.borrow().through.covers(last_change) && self.waiting().queue.bytes > limits::UNSYNCED_BYTES
    }

    pub async fn until_durable(&self, ticket: Ticket) -> Result<(), Abandoned> {
        if self.durable.borrow().through.covers(ticket) {
            return Ok(());
        }
        let mut durable = self.durable.subscribe();
        let durable = durable.wait_for(|durable| durable.through.covers(ticket) || durable.is_abandoned).await;
        if durable.is_ok_and(|durable| durable.through.covers(ticket)) { Ok(()) } else { Err(Abandoned) }
    }

    pub async fn next_to_replicate(&self) -> (Group, Ticket) {
        let Taker::Cluster(has_work) = &self.taker else { unreachable!("a thread takes the groups for the disk") };
        loop {
            {
                let mut waiting = self.waiting();
                waiting.is_writer_idle = waiting.queue.is_empty();
                if !waiting.is_writer_idle {
                    return waiting.queue.take();
                }
            }
            has_work.notified().await;
        }
    }

    pub fn declare_durable(&self, ticket: Ticket) {
        self.durable.send_modify(|durable| durable.through = ticket);
    }

    pub fn abandon(&self) {
        self.durable.send_modify(|durable| durable.is_abandoned = true);
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().expect("a panic ends the process")
    }

    fn write_until_closed(&self, mut store: Store) {
        while let Some((group, ticket)) = self.next_group() {
            let began = Instant::now();
            store.write(group).unwrap_or_else(|error| stop_for(&error));
            self.declare_durable(ticket);
            self.sync_seconds.observe(began.elapsed().as_secs_f64());
        }
        store.close().unwrap_or_else(|error| stop_for(&error));
    }

    /// `None` once the log is closed and drained.
    fn next_group(&self) -> Option<(Group, Ticket)> {
        let is_idle = |waiting: &mut Waiting| {
            waiting.is_writer_idle = waiting.queue.is_empty() && !waiting.is_closed;
            waiting.is_writer_idle
        };
        let Taker::Disk(has_work) = &self.taker else { unreachable!("the leader takes the groups for a cluster") };
        let mut waiting = has_work.wait_while(self.waiting(), is_idle).expect("a panic ends the process");
        (!waiting.queue.is_empty()).then(|| waiting.queue.take())
    }
}

impl Writer {
    /// Writes what is queued, and closes the store.
    pub fn finish(self) {
        self.log.waiting().is_closed = true;
        self.log.wake_taker();
        self.thread.join().expect("a panic ends the process");
    }
}
