//! `ddlgate run`: all the agents of a file in one process.
//!
//! The main thread has the guards, discovery, the leases and the HTTP port. The other agents run on other threads.

mod attempt;
mod fleet;
mod health;
mod http;
mod lease;
mod supervised;
mod threads;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    path::PathBuf,
    pin::pin,
    process::ExitCode,
    rc::Rc,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::LocalSet,
};

use self::{
    fleet::{Changes, Fleet},
    health::Health,
    http::Port,
};
use crate::{
    Result, bar,
    config::{Config, Process},
    connect::Connect,
    exit,
    logs::Logs,
    output::{Report, printable},
    signals,
};

#[derive(clap::Args)]
pub struct Args {
    /// The file of feeds and tiers, as `ddlgate init` writes it. SIGHUP applies it again
    #[arg(long, env = "DDLGATE_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// Only check the file and those that it names. Nothing is connected to
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    process: Process,
    #[command(flatten)]
    logs: Logs,
}

pub async fn run(connect: Connect, args: Args, as_json: bool) -> Result<ExitCode> {
    bar::turn_off();
    if args.check {
        let Config { agents, .. } = Config::load(&args.config, &connect, &args.process)?;
        let feeds = BTreeSet::from_iter(agents.iter().map(|agent| &agent.feed)).len();
        let tiers = agents.iter().filter(|agent| !agent.tier.is_empty()).count();
        let lines = vec![format!("{} has no mistake. Feeds: {feeds}. Declared tiers: {tiers}.", args.config.display())];
        Report { lines, json: json!({ "feeds": feeds, "declared_tiers": tiers }) }.print(as_json)?;
        return Ok(ExitCode::SUCCESS);
    }
    args.logs.start(as_json);
    Ok(exit::after_logging(LocalSet::new().run_until(run_until_stopped(connect, args)).await))
}

async fn run_until_stopped(connect: Connect, args: Args) -> Result<()> {
    let (mut stop, mut reload) = (pin!(signals::stop()?), signal(SignalKind::hangup())?);
    let load = || Config::load(&args.config, &connect, &args.process);
    let config = load()?;
    allow_all_open_files();
    let mut running =
        Running { fleet: Rc::new(Fleet::new(config.connect.clone())?.into()), is_applied: Rc::default(), port: None };
    let Changes { started, .. } = running.apply(config).await?;
    tracing::info!(file = ?args.config, agents = started, "running");
    loop {
        let replicas_change = running.fleet.borrow().until_replicas_change();
        tokio::select! {
            () = &mut stop => break,
            () = replicas_change => drop(running.fleet.borrow_mut().reconcile()),
            _ = reload.recv() => match async { running.apply(load()?).await }.await {
                Ok(Changes { started, restarted, stopped }) => tracing::info!(started, restarted, stopped, "applied the file"),
                Err(error) => {
                    running.is_applied.set(false);
                    tracing::error!("the file is not applied, and all goes on as before: {}", printable(&error.to_string()));
                }
            },
        }
    }
    running.port = None;
    let (stopped, told_again) = (running.fleet.borrow_mut().stop(), signals::stop()?);
    tokio::select! {
        () = stopped => Ok(()),
        () = told_again => Err("it was told again to stop, and has not waited for its agents".into()),
    }
}

/// A guard has about a dozen sockets, and the usual soft limit is 1,024.
fn allow_all_open_files() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}

/// What a file has been made into.
struct Running {
    fleet: Rc<RefCell<Fleet>>,
    is_applied: Rc<Cell<bool>>,
    port: Option<Port>,
}

impl Running {
    /// If it fails, nothing has changed.
    async fn apply(&mut self, Config { connect, http_listen, agents }: Config) -> Result<Changes> {
        let has_other_coordinator = self.fleet.borrow().connect != connect;
        let successor = has_other_coordinator.then(|| Fleet::new(connect)).transpose()?;
        if http_listen != self.port.as_ref().map(|port| port.address) {
            let (fleet, is_applied) = (self.fleet.clone(), self.is_applied.clone());
            let health = Rc::new(move || Health::of(&fleet.borrow(), is_applied.get()));
            self.port = match http_listen {
                Some(address) => Some(Port::open(address, health).await?),
                None => None,
            };
        }
        if let Some(successor) = successor {
            self.fleet.replace(successor).stop().await;
        }
        self.is_applied.set(true);
        Ok(self.fleet.borrow_mut().apply(agents))
    }
}
