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
use tokio::sync::watch;

use self::queue::Queue;
pub use self::queue::Ticket;
use crate::{
    metrics::latency_histogram,
    store::{Group, Store, stop_for},
};

pub struct CommitLog {
    waiting: Mutex<Waiting>,
    has_work: Condvar,
    durable: watch::Sender<Ticket>,
    pub sync_seconds: Histogram,
}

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
    pub fn start(store: Store) -> io::Result<(Arc<Self>, Writer)> {
        let (waiting, has_work, durable) = Default::default();
        let log = Arc::new(Self { waiting, has_work, durable, sync_seconds: latency_histogram() });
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
            self.has_work.notify_one();
        }
        ticket
    }

    /// Callers that hang up free their call slots, so those alone do not bound the queue.
    pub fn is_full(&self) -> bool {
        self.waiting().queue.bytes > limits::UNSYNCED_BYTES
    }

    pub async fn until_durable(&self, ticket: Ticket) {
        if !self.durable.borrow().covers(ticket) {
            let mut durable = self.durable.subscribe();
            durable.wait_for(|durable| durable.covers(ticket)).await.expect("the log holds the sender");
        }
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().expect("a panic ends the process")
    }

    fn write_until_closed(&self, mut store: Store) {
        while let Some((group, ticket)) = self.next_group() {
            let began = Instant::now();
            store.write(group).unwrap_or_else(|error| stop_for(&error));
            self.durable.send_replace(ticket);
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
        let mut waiting = self.has_work.wait_while(self.waiting(), is_idle).expect("a panic ends the process");
        (!waiting.queue.is_empty()).then(|| waiting.queue.take())
    }
}

impl Writer {
    /// Writes what is queued, and closes the store.
    pub fn finish(self) {
        self.log.waiting().is_closed = true;
        self.log.has_work.notify_one();
        self.thread.join().expect("a panic ends the process");
    }
}
