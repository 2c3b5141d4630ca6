//! One run of one agent, from its start to its end. Whatever ends it, a panic included, ends no other.

use std::{panic::AssertUnwindSafe, rc::Rc};

use ddlgate_agents::{Error, Recovery, fleet::Chain};
use ddlgate_client::{Client, Reason};
use futures_util::FutureExt;
use tokio::{runtime::Builder, sync::watch};
use tracing::{Instrument, Span};

use super::threads::{SharedThreads, Thread};
use crate::{
    config::{Agent, Work},
    connect::Connect,
};

/// How an agent reaches the coordinator and the rest of its feed.
#[derive(Clone)]
pub struct Surroundings {
    pub connect: Connect,
    /// For those on the main thread.
    pub client: Client,
    pub chain: Chain,
    pub producers: Rc<SharedThreads>,
}

/// Why an agent has ended without being told to.
pub struct Failure {
    pub cause: String,
    pub recovery: Recovery,
    pub is_fenced: bool,
}

impl Failure {
    /// One that a person can mend while the process runs, such as a file that cannot be read.
    fn of_process(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), recovery: Recovery::Hold, is_fenced: false }
    }

    fn of_panic() -> Self {
        Self::of_process("it has panicked; report this as a bug")
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let is_fenced = matches!(&error, Error::Coordinator(refusal) if refusal.reason() == Some(Reason::Fenced));
        Self { cause: error.to_string(), recovery: error.kind().recovery(), is_fenced }
    }
}

/// Runs the agent until it fails, or until `stop` turns true and it has finished what it must. Dropping this ends the agent
/// at once, as `kill -9` would.
///
/// Guards mostly wait, and share the main thread. An agent that reads a log can keep a core busy, so producers share a few
/// other threads, and an agent that moves rows has its own.
pub async fn run(agent: &Agent, around: &Surroundings, stop: watch::Receiver<bool>) -> Result<(), Failure> {
    let own_thread = |mut runtime: Builder| Thread::start(agent.kind(), &mut runtime, &around.connect);
    let thread = match agent.work {
        Work::Replica(..) | Work::FoundReplica(_) | Work::Discovery(_) | Work::Verify(_) => {
            let work = AssertUnwindSafe(here(agent, around.client.clone(), &around.chain, stop));
            return work.catch_unwind().await.unwrap_or_else(|_| Err(Failure::of_panic()));
        }
        Work::Binlog(..) => around.producers.least_used(&around.connect),
        Work::Apply(..) => own_thread(Builder::new_multi_thread()),
        Work::Publish(..) | Work::Storage(..) => own_thread(Builder::new_current_thread()),
    };
    let (agent, chain, span) = (agent.clone(), around.chain.clone(), Span::current());
    let work = async move |client| here(&agent, client, &chain, stop).instrument(span).await;
    thread.map_err(Failure::of_process)?.run(work).await.unwrap_or_else(|| Err(Failure::of_panic()))
}

async fn here(agent: &Agent, client: Client, chain: &Chain, mut stop: watch::Receiver<bool>) -> Result<(), Failure> {
    let job = agent.prepare(chain).map_err(Failure::of_process)?;
    Ok(job.run(client, async move { drop(stop.wait_for(|is_stopped| *is_stopped).await) }).await?)
}
