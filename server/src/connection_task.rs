//! A connection and its quick calls in one task.
//!
//! With a task for each call, the threads would wake each other and pass the connection's lock back and forth, which
//! costs more than a verdict does. A call that may take long asks for a task of its own.

use std::{
    cell::Cell,
    collections::VecDeque,
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered, task::AtomicWaker};
use hyper::rt::Executor;
use tokio::task::{unconstrained, yield_now};

/// After this, calls pause and their replies are sent, so that the client has work while the others are answered.
const ROUND: Duration = Duration::from_micros(200);
/// After this, other connections have the thread.
const TURN: Duration = Duration::from_millis(2);

thread_local! {
    /// Set while a connection's task polls its calls.
    static ROUND_ENDS: Cell<Option<Instant>> = const { Cell::new(None) };
    /// The calls of that connection that have not begun.
    static BACKLOG: Cell<usize> = const { Cell::new(0) };
    static WANTS_OWN_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Moves the running call out of its connection's task, if it is there.
pub async fn leave() {
    poll_fn(|context| match ROUND_ENDS.get() {
        Some(_) => {
            WANTS_OWN_TASK.set(true);
            context.waker().wake_by_ref();
            Poll::Pending
        }
        None => Poll::Ready(()),
    })
    .await
}

/// How many calls wait for the running one to give way to them.
pub fn backlog() -> usize {
    BACKLOG.get()
}

/// The calls that have not begun.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<VecDeque<Call>>>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Calls {
    fn execute(&self, call: F) {
        self.waiting().push_back(Call(Some(call.boxed())));
    }
}

impl Calls {
    /// Ends with the connection, which must be the one that brings these calls.
    pub async fn run_with<T>(self, connection: impl Future<Output = T>) -> T {
        let (mut connection, mut running) = (pin!(connection), FuturesUnordered::new());
        let alarm = Arc::new(Alarm::default());
        let waker = Waker::from(alarm.clone());
        let mut take_turn = |task: &mut Context| {
            let (began, own) = (Instant::now(), &mut Context::from_waker(&waker));
            loop {
                alarm.reset();
                if let Poll::Ready(result) = connection.as_mut().poll(own) {
                    return Poll::Ready(Some(result));
                }
                let now = Instant::now();
                if now - began >= TURN {
                    return Poll::Ready(None);
                }
                let is_done = self.run_until(now + ROUND, &mut running, own);
                if is_done && alarm.hand_over_to(task.waker()) {
                    return Poll::Pending;
                }
            }
        };
        let result = loop {
            match poll_fn(&mut take_turn).await {
                Some(result) => break result,
                None => yield_now().await,
            }
        };
        // Each of hyper's calls holds a clone of this, and so would keep itself alive.
        self.waiting().clear();
        result
    }

    /// Returns whether no call is left to begin. One begins in each round, however busy the others are.
    fn run_until(&self, end: Instant, running: &mut FuturesUnordered<Call>, context: &mut Context) -> bool {
        ROUND_ENDS.set(Some(end));
        let is_done = loop {
            let mut waiting = self.waiting();
            running.extend(waiting.pop_front());
            BACKLOG.set(waiting.len());
            drop(waiting);
            // The round is the limit. Past tokio's own, every call would be polled for nothing.
            while let Poll::Ready(Some(())) = unconstrained(running.next()).poll_unpin(context) {}
            if backlog() == 0 || Instant::now() >= end {
                break BACKLOG.take() == 0;
            }
        };
        ROUND_ENDS.set(None);
        is_done
    }

    fn waiting(&self) -> MutexGuard<'_, VecDeque<Call>> {
        self.0.lock().expect("a panic ends the process")
    }
}

/// `None` once it has left.
struct Call(Option<BoxFuture<'static, ()>>);

impl Future for Call {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if ROUND_ENDS.get().is_some_and(|end| Instant::now() >= end) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let polled = self.0.as_mut().map_or(Poll::Ready(()), |call| call.poll_unpin(context));
        let Some(call) = self.0.take_if(|_| WANTS_OWN_TASK.take() && polled.is_pending()) else { return polled };
        tokio::spawn(call);
        Poll::Ready(())
    }
}

/// Stands between the task and what it waits for. A task that wakes itself makes tokio wake another thread.
#[derive(Default)]
struct Alarm {
    has_rung: AtomicBool,
    task: AtomicWaker,
}

impl Alarm {
    fn reset(&self) {
        self.task.take();
        self.has_rung.store(false, SeqCst);
    }

    /// False if it has rung already, so that the task cannot sleep.
    fn hand_over_to(&self, task: &Waker) -> bool {
        self.task.register(task);
        !self.has_rung.load(SeqCst)
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.has_rung.store(true, SeqCst);
        self.task.wake();
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, thread};

    use tokio::{sync::oneshot, task};

    use super::*;

    /// Gives what the last call sends.
    async fn run<T: Send + 'static>(calls: Calls, last: impl Future<Output = T> + Send + 'static) -> (T, task::Id) {
        let (send, connection) = oneshot::channel();
        calls.execute(async { drop(send.send(last.await)) });
        let task = tokio::spawn(calls.run_with(connection));
        let id = task.id();
        (task.await.unwrap().ok().unwrap(), id)
    }

    #[tokio::test]
    async fn a_call_runs_in_its_connections_task_until_it_leaves() {
        let call = async {
            yield_now().await;
            let before = task::id();
            leave().await;
            let after = task::id();
            leave().await;
            [before, after, task::id()]
        };
        let ([before, after, later], connection) = run(Calls::default(), call).await;
        assert!(before == connection && after != connection && later == after);
    }

    #[tokio::test]
    async fn calls_that_are_always_ready_hold_up_no_later_call_and_no_other_task() {
        let calls = Calls::default();
        for _ in 0..10 {
            calls.execute(poll_fn(|context| {
                thread::sleep(ROUND / 2);
                context.waker().wake_by_ref();
                Poll::Pending
            }));
        }
        assert_eq!(run(calls, async { tokio::spawn(async { 7 }).await.unwrap() }).await.0, 7);
    }

    #[tokio::test]
    async fn a_connection_that_ends_drops_its_calls_whether_or_not_they_have_begun() {
        let (calls, held) = (Calls::default(), Arc::new(()));
        let bring_one = || {
            let holds = (held.clone(), calls.clone());
            calls.execute(async move { drop((holds, pending::<()>().await)) });
        };
        let connection = async {
            bring_one();
            yield_now().await;
            bring_one();
        };
        calls.clone().run_with(connection).await;
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
