//! One agent for as long as the file has it: standing by, running, and starting again after a failure.

use std::{cell::Cell, rc::Rc, time::Duration};

use ddlgate_agents::{Recovery, fleet};
use ddlgate_client::Backoff;
use tokio::{
    sync::{Notify, watch},
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep, timeout},
};
use tracing::Instrument;

use super::{
    attempt::{self, Failure, Surroundings},
    lease::Lease,
};
use crate::{
    config::{Agent, Work},
    output::printable,
};

/// At least half of it is waited, within which a process that has lost the lease hears so, and does not fence in turn.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// After that it is dropped, which every agent survives.
const STOPS_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    /// This process does not hold its lease.
    #[default]
    Standby,
    Running,
    /// It has failed, and starts again after a pause.
    Restarting,
    /// It has failed, and starts again at the next reload, since a person has to decide how to go on.
    Failed,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Standby, Self::Running, Self::Restarting, Self::Failed];

    pub fn word(self) -> &'static str {
        match self {
            Self::Standby => "standby",
            Self::Running => "running",
            Self::Restarting => "restarting",
            Self::Failed => "failed",
        }
    }
}

/// What an agent's task shares with its [`Supervised`].
#[derive(Default)]
pub struct Shared {
    pub state: Cell<State>,
    pub failures: Cell<u64>,
    retry: Notify,
}

/// The handle of an agent's task.
pub struct Supervised {
    pub agent: Agent,
    pub lease: Lease,
    pub shared: Rc<Shared>,
    stop: watch::Sender<bool>,
    task: JoinHandle<()>,
}

impl Supervised {
    /// It begins once `earlier` has ended, which is the task of the agent whose place it takes.
    pub fn start(agent: Agent, around: Surroundings, lease: Lease, earlier: Option<JoinHandle<()>>) -> Self {
        let ((stop, stopped), shared) = (watch::channel(false), Rc::<Shared>::default());
        // At this level no filter takes the agent's name from its lines.
        let tier = Some(agent.tier.as_str()).filter(|tier| !tier.is_empty());
        let span = tracing::error_span!("agent", kind = agent.kind(), feed = agent.feed, tier);
        let mut task = Task { agent: agent.clone(), around, lease: lease.clone(), shared: shared.clone(), stopped };
        let life = async move {
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
            let mut stopped = task.stopped.clone();
            let too_late = async {
                until_true(&mut stopped).await;
                sleep(STOPS_WITHIN).await;
            };
            tokio::select! {
                () = task.run() => {}
                () = too_late => tracing::warn!("it has not stopped in time, and is dropped"),
            }
        };
        Self { agent, lease, shared, stop, task: spawn_local(life.instrument(span)) }
    }

    /// Starts it again now, if it has failed.
    pub fn retry(&self) {
        self.shared.retry.notify_waiters();
    }

    /// Returns the task, which ends once the agent has.
    pub fn stop(self) -> JoinHandle<()> {
        self.stop.send_replace(true);
        self.task
    }
}

async fn until_true(flag: &mut watch::Receiver<bool>) {
    let _ = flag.wait_for(|is_set| *is_set).await;
}

struct Task {
    agent: Agent,
    around: Surroundings,
    lease: Lease,
    shared: Rc<Shared>,
    stopped: watch::Receiver<bool>,
}

impl Task {
    async fn run(&mut self) {
        let (mut lease, mut stopped) = (self.lease.clone(), self.stopped.clone());
        let mut backoff = Backoff::between(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            tokio::select! {
                biased;
                () = until_true(&mut stopped) => return,
                () = lease.until_held() => self.shared.state.set(State::Running),
            }
            let began = Instant::now();
            // Its successor runs already, so it must neither put anything back nor say that it has stopped.
            let ended = tokio::select! {
                biased;
                () = lease.until_lost() => None,
                ended = attempt::run(&self.agent, &self.around, self.stopped.clone()) => Some(ended),
            };
            match ended {
                Some(Ok(())) => return tracing::info!("stopped"),
                Some(Err(failure)) => {
                    if began.elapsed() >= LONGEST_PAUSE {
                        backoff = Backoff::between(FIRST_PAUSE, LONGEST_PAUSE);
                    }
                    tokio::select! {
                        biased;
                        () = self.wait_out(failure, backoff.take_pause()) => {}
                        () = until_true(&mut stopped) => return,
                        () = lease.until_lost() => {}
                    }
                }
                None => {}
            }
            if !lease.standing().is_held {
                self.shared.state.set(State::Standby);
            }
        }
    }

    async fn wait_out(&self, failure: Failure, pause: Duration) {
        let Self { agent, shared, .. } = self;
        let (cause, is_found) = (printable(&failure.cause), matches!(agent.work, Work::FoundReplica(_)));
        shared.failures.set(shared.failures.get() + 1);
        // Starting such an agent again can be the very step that gives up rows. That of a found guard never is.
        if failure.recovery == Recovery::Stop && !failure.is_fenced && !is_found {
            shared.state.set(State::Failed);
            tracing::error!("{cause}. The agent stays stopped until this process gets SIGHUP");
            return shared.retry.notified().await;
        }
        shared.state.set(State::Restarting);
        tracing::error!("{cause}. The agent will be started again");
        let _ = timeout(pause, shared.retry.notified()).await;
        if failure.is_fenced && is_found {
            shared.state.set(State::Standby);
            tracing::info!("leaving the tier to the other guard, for as long as that is heard");
            fleet::until_unguarded(&self.around.client, &agent.feed, &agent.tier).await;
        }
    }
}
