//! Group commit. One thread writes, and all that arrives during a sync shares the next one.
//!
//! On a fast disk, waking that thread and being woken by it takes longer than the sync. So a call that has the disk to
//! itself borrows the store, and writes on its own thread.

mod queue;

use std::{
    io,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use ddlgate_core::{ChangeSet, limits};
use prometheus_client::metrics::histogram::Histogram;
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
};

use self::queue::Queue;
pub use self::queue::Ticket;
use crate::{
    connection_task, memory,
    metrics::latency_histogram,
    store::{Group, Store, stop_for},
};

/// After a slower sync no call writes on its own thread, which other calls may be waiting for.
const QUICK_SYNC: Duration = Duration::from_millis(1);
/// A call that writes on its own thread keeps the calls behind it from showing up, so one in this many lets them.
const WRITES_PER_YIELD: u32 = 16;
/// How long such a call can keep the runtime from reading its sockets, if the disk stalls.
const LONGEST_LOAN: Duration = Duration::from_millis(100);
/// A sync takes as much CPU as a large call. With so many calls still to run, the thread has work while a later one lasts.
const BACKLOG_TO_GATHER: usize = 8;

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
    /// `None` while a group is being written.
    store: Option<Store>,
    /// How many groups in a row were one small change set, were synced quickly, and saw nothing come meanwhile.
    quiet_writes: u32,
    /// Whether anyone has asked for something that is still queued.
    is_due: bool,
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
        log.waiting().store = Some(store);
        let (writing, runtime) = (log.clone(), Handle::current());
        let thread =
            thread::Builder::new().name("commit".into()).spawn(move || writing.write_until_closed(&runtime))?;
        Ok((log.clone(), Writer { log, thread }))
    }

    /// From here on the changes will be stored, whether or not anyone waits for them, and not before `after`.
    pub fn append(&self, changes: ChangeSet, after: Ticket) -> Ticket {
        let ticket = self.append_lazily(changes, after);
        self.ask_for(ticket);
        ticket
    }

    /// The same, but the changes may wait for the next sync that something else asks for.
    pub fn append_lazily(&self, changes: ChangeSet, after: Ticket) -> Ticket {
        self.waiting().queue.push(changes, after)
    }

    /// Asks for the sync of what was appended lazily, and waits for it.
    pub async fn sync(&self, ticket: Ticket) -> Result<(), Abandoned> {
        if self.durable.borrow().through.covers(ticket) {
            return Ok(());
        }
        let asking = AskOnDrop(self, ticket);
        if self.waiting().lets_others_join() {
            tokio::task::yield_now().await;
        }
        self.write_if_alone();
        drop(asking);
        self.until_durable(ticket).await
    }

    fn write_if_alone(&self) {
        let waiting = self.waiting();
        if waiting.quiet_writes > 0 && waiting.store.is_some() && waiting.queue.holds_one_small_set() {
            self.write_next(waiting);
        }
    }

    /// Also wakes the taker for what others asked for while the store was lent.
    fn ask_for(&self, ticket: Ticket) {
        let mut waiting = self.waiting();
        waiting.is_due |= !waiting.queue.has_given(ticket);
        if !(waiting.is_due || waiting.is_closed) || !std::mem::take(&mut waiting.is_writer_idle) {
            return;
        }
        drop(waiting);
        match &self.taker {
            Taker::Disk(has_work) => has_work.notify_one(),
            Taker::Cluster(has_work) => has_work.notify_one(),
        }
    }

    /// Callers that hang up free their call slots, so those alone do not bound the queue. A feed that has nothing in it
    /// may always add one change set, or a flood on another would shut it out.
    pub fn is_full_for(&self, last_change: Ticket) -> bool {
        !self.durable.borrow().through.covers(last_change)
            && self.waiting().queue.bytes > memory::LIMIT.for_buffers(limits::UNSYNCED_BYTES)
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
                    return waiting.take();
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

    fn write_until_closed(&self, runtime: &Handle) {
        let Taker::Disk(has_work) = &self.taker else { unreachable!("the leader takes the groups for a cluster") };
        let is_idle = |waiting: &mut Waiting| {
            waiting.is_writer_idle = waiting.store.is_none() || !(waiting.is_due || waiting.is_closed);
            waiting.is_writer_idle
        };
        loop {
            let waited = has_work.wait_timeout_while(self.waiting(), LONGEST_LOAN, is_idle);
            let (mut waiting, wait) = waited.expect("a panic ends the process");
            if wait.timed_out() {
                if waiting.store.is_none() {
                    // Any task wakes another of the runtime's threads, which then takes over the sockets.
                    runtime.spawn(async {});
                }
                waiting.is_due = !waiting.queue.is_empty();
                continue;
            }
            let is_drained = waiting.queue.is_empty();
            if let Some(store) = waiting.store.take_if(|_| is_drained) {
                drop(waiting);
                return store.close().unwrap_or_else(|error| stop_for(&error));
            }
            self.write_next(waiting);
        }
    }

    fn write_next(&self, mut waiting: MutexGuard<'_, Waiting>) {
        let mut store = waiting.store.take().expect("no other group is being written");
        let (was_alone, (group, ticket)) = (waiting.queue.holds_one_small_set(), waiting.take());
        drop(waiting);
        let began = Instant::now();
        store.write(group).unwrap_or_else(|error| stop_for(&error));
        let took = began.elapsed();
        self.declare_durable(ticket);
        self.sync_seconds.observe(took.as_secs_f64());
        // Only now, so that tickets become durable in their order.
        let mut waiting = self.waiting();
        let is_quiet = was_alone && took < QUICK_SYNC && waiting.queue.is_empty();
        waiting.quiet_writes = if is_quiet { waiting.quiet_writes.wrapping_add(1) } else { 0 };
        waiting.store = Some(store);
    }
}

impl Waiting {
    fn lets_others_join(&self) -> bool {
        let gathers = connection_task::backlog() >= BACKLOG_TO_GATHER && self.queue.ends_with_a_large_set();
        gathers || self.quiet_writes % WRITES_PER_YIELD == 1
    }

    fn take(&mut self) -> (Group, Ticket) {
        let taken = self.queue.take();
        self.is_due = !self.queue.is_empty();
        taken
    }
}

/// A caller may hang up at any await.
struct AskOnDrop<'a>(&'a CommitLog, Ticket);

impl Drop for AskOnDrop<'_> {
    fn drop(&mut self) {
        self.0.ask_for(self.1);
    }
}

impl Writer {
    /// Writes what is queued, and closes the store.
    pub fn finish(self) {
        self.log.waiting().is_closed = true;
        self.log.ask_for(Ticket::default());
        self.thread.join().expect("a panic ends the process");
    }
}
