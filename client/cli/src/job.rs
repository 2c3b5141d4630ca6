//! An agent whose flags have been checked.

use ddlgate_agents::Error;
use ddlgate_client::Client;
use futures_util::{FutureExt, future::LocalBoxFuture};

type Stop = LocalBoxFuture<'static, ()>;
type Work = LocalBoxFuture<'static, Result<(), Error>>;

/// An agent that is ready to run. Its files have been read, and nothing has been connected to.
pub struct Job(Box<dyn FnOnce(Client, Stop) -> Work>);

impl Job {
    pub fn new(work: impl AsyncFnOnce(Client, Stop) -> Result<(), Error> + 'static) -> Self {
        Self(Box::new(|client, stop| work(client, stop).boxed_local()))
    }

    /// Runs it until it ends, or until `stop` is ready and it has finished what it must.
    pub fn run(self, client: Client, stop: impl Future<Output = ()> + 'static) -> Work {
        self.0(client, stop.boxed_local())
    }
}
