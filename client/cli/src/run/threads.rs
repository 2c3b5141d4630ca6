//! The threads on which agents run. Their futures cannot move between threads, so each is made where it runs.

use std::{cell::RefCell, io, num::NonZero, thread};

use ddlgate_client::Client;
use futures_util::{FutureExt, future::LocalBoxFuture};
use tokio::{
    runtime::Builder,
    sync::{mpsc, oneshot},
    task::{LocalSet, spawn_local},
};

use crate::{OPERATOR_PATIENCE, Result, connect::Connect};

/// As much as a process's main thread has, on which `ddlgate agent` runs the same code.
const STACK_BYTES: usize = 8 << 20;
/// Each has its own heap and its own connection to the coordinator.
const MOST_SHARED_THREADS: usize = 4;

type Task = Box<dyn FnOnce(Client) -> LocalBoxFuture<'static, ()> + Send>;

/// A thread with a runtime, and a client of the coordinator. It ends when its last clone is dropped, and with it all that
/// runs on it.
#[derive(Clone)]
pub struct Thread(mpsc::UnboundedSender<Task>);

impl Thread {
    pub fn start(name: &str, runtime: &mut Builder, connect: &Connect) -> Result<Self> {
        let cannot_start = |error: io::Error| format!("cannot start a thread: {error}");
        let (runtime, (tasks, mut queue)) =
            (runtime.enable_all().build().map_err(cannot_start)?, mpsc::unbounded_channel::<Task>());
        let mut runtime = Ending(Some(runtime));
        let client = runtime.enter(|| connect.clone().client())?.with_patience(OPERATOR_PATIENCE);
        let serve = async move {
            while let Some(task) = queue.recv().await {
                spawn_local(task(client.clone()));
            }
        };
        let thread = thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
        thread.spawn(move || runtime.block_on(serve)).map_err(cannot_start)?;
        Ok(Self(tasks))
    }

    /// Runs the work there, and drops it if this is dropped. `None` if it has panicked.
    pub async fn run<T: Send + 'static>(&self, work: impl AsyncFnOnce(Client) -> T + Send + 'static) -> Option<T> {
        let (mut outcome, ended) = oneshot::channel();
        let task = async move |client| {
            tokio::select! {
                ended = work(client) => drop(outcome.send(ended)),
                () = outcome.closed() => {}
            }
        };
        self.0.send(Box::new(move |client| task(client).boxed_local())).ok()?;
        ended.await.ok()
    }
}

/// A runtime that does not wait for its blocking tasks when it is dropped, which within another runtime would panic.
struct Ending(Option<tokio::runtime::Runtime>);

impl Ending {
    fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.0.as_ref().map(tokio::runtime::Runtime::enter);
        work()
    }

    fn block_on(&mut self, work: impl Future<Output = ()>) {
        if let Some(runtime) = &self.0 {
            runtime.block_on(LocalSet::new().run_until(work));
        }
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

/// The threads that producers share, which are started as they are needed.
#[derive(Default)]
pub struct SharedThreads(RefCell<Vec<Thread>>);

impl SharedThreads {
    /// The one with the fewest users.
    pub fn least_used(&self, connect: &Connect) -> Result<Thread> {
        let mut threads = self.0.borrow_mut();
        let most = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_SHARED_THREADS);
        match threads.iter().min_by_key(|thread| thread.0.strong_count()) {
            Some(thread) if threads.len() >= most || thread.0.strong_count() == 1 => Ok(thread.clone()),
            _ => {
                let thread = Thread::start("producers", &mut Builder::new_current_thread(), connect)?;
                threads.push(thread.clone());
                Ok(thread)
            }
        }
    }
}
