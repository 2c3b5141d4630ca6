//! Choosing which of a source's servers to read, and noticing when that changes.
//!
//! A reader of the log asks [`Sources::choose`] before each connection, keeps a [`FailoverState`] beside its position, and
//! while it reads lets a [`FailoverWatcher`] watch the other servers.

mod choice;
pub mod executed;
pub mod fingerprint;
mod interleaving;
pub mod server;
mod state;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, fmt, time::Duration};

use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{Database, Session};
use futures_util::future::join_all;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

pub use self::state::{FailoverState, FailoverTracker};
use self::{choice::Passed, executed::ExecutedGtids, server::Server};
use crate::{Error, GtidPosition, Result};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// A server that takes longer counts as gone. That alone never moves the reader.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

/// How far a reader has got.
#[derive(Debug, Clone, Default)]
pub struct Progress {
    /// The end of the last transaction that it has read.
    pub at: GtidPosition,
    /// What it remembers of the log up to there.
    pub failover: FailoverState,
}

impl Progress {
    /// All that it has read.
    pub fn executed(&self) -> ExecutedGtids {
        self.failover.executed(&self.at)
    }
}

/// A primary and the servers that may take its place, in any order.
#[derive(Debug, Clone)]
pub struct Sources(Vec<Database>);

/// The server to read.
pub struct Chosen {
    /// Its address.
    pub database: Database,
    /// What it was like when it was chosen.
    pub server: Server,
    index: usize,
}

impl Sources {
    /// The servers with these addresses.
    pub fn new(first: &Database, others: &[Database]) -> Self {
        Self([first].into_iter().chain(others).cloned().collect())
    }

    /// The same servers, for a feed that does or does not count by offsets.
    pub fn counting_by_offsets(&self, counts_by_offsets: bool) -> Self {
        Self(self.0.iter().map(|database| database.counting_by_offsets(counts_by_offsets)).collect())
    }

    /// A lone server is always the choice. An [outage](ddlgate_mysql::ErrorKind::Outage) says why none of several can be read just now.
    pub async fn choose(&self, progress: &Progress) -> Result<Chosen> {
        Probe::new(&self.counting_by_offsets(progress.at.as_offset().is_some())).choose(progress).await
    }

    /// Whether there is just one server.
    pub fn is_lone(&self) -> bool {
        self.0.len() == 1
    }

    /// The first that answers.
    pub async fn any(&self) -> Result<Database> {
        let mut errors = Vec::new();
        for database in &self.0 {
            match async { Server::look(&mut database.connect_to_any().await?.0, false).await }.await {
                Ok(_) => return Ok(database.clone()),
                Err(error) => errors.push(about(database, error)),
            }
        }
        // One that is away may come back.
        let away = errors.iter().position(|error| matches!(error, Error::Server(ServerError::Disconnected(_))));
        Err(errors.swap_remove(away.unwrap_or_default()))
    }

    /// Whether the server with this id is among them and answers. One that answers with a refusal may be it.
    pub async fn has_living(&self, id: u32) -> bool {
        let is_it = async |database| match look(database, &mut None).await {
            Ok(server) => server.id == id,
            Err(error) => !matches!(error, Error::Server(ServerError::Disconnected(_))),
        };
        join_all(self.0.iter().map(is_it)).await.contains(&true)
    }

    /// Begins to watch the other servers while the chosen one is read.
    pub fn watcher(&self, reading: &Chosen, progress: Progress) -> FailoverWatcher {
        let (progress, latest) = watch::channel(progress);
        let (mut task, mut probe, reading) = (JoinSet::new(), Probe::new(self), reading.index);
        if self.0.len() > 1 {
            task.spawn(async move {
                probe.warns = true;
                loop {
                    // Taken before the look, it cannot be ahead of what the leader is seen to have.
                    let progress = latest.borrow().clone();
                    if probe.choose(&progress).await.is_ok_and(|chosen| chosen.index != reading) {
                        return;
                    }
                    sleep(LOOK_EVERY).await;
                }
            });
        }
        FailoverWatcher { progress, task }
    }
}

impl fmt::Display for Sources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0[..] {
            [only] => only.fmt(f),
            _ => f.write_str("a primary"),
        }
    }
}

/// Watches for a promotion while a server is being read, which may be silent, or alive and no longer the primary.
pub struct FailoverWatcher {
    progress: watch::Sender<Progress>,
    task: JoinSet<()>,
}

impl FailoverWatcher {
    /// Tells it how far the reader has got.
    pub fn update(&self, progress: Progress) {
        self.progress.send_replace(progress);
    }

    /// Ready when it is time to choose again. Loses nothing if it is cancelled.
    pub async fn promotion(&mut self) {
        if self.task.join_next().await.is_none() {
            std::future::pending().await
        }
    }
}

struct Probe {
    sessions: Vec<(Database, Option<Session>)>,
    /// Whether to log what is wrong with the servers that are passed over.
    warns: bool,
    warned: HashMap<usize, String>,
}

impl Probe {
    fn new(sources: &Sources) -> Self {
        let sessions = sources.0.iter().map(|database| (database.clone(), None)).collect();
        Self { sessions, warns: false, warned: HashMap::new() }
    }

    async fn choose(&mut self, progress: &Progress) -> Result<Chosen> {
        if let [(database, _)] = &self.sessions[..] {
            let server = Server::look(&mut database.connect_to_any().await?.0, false).await;
            return Ok(Chosen {
                server: server.map_err(|error| about(database, error))?,
                database: database.clone(),
                index: 0,
            });
        }
        let mut answers = join_all(self.sessions.iter_mut().map(|(database, session)| look(database, session))).await;
        let servers: Vec<(usize, &Server)> =
            answers.iter().enumerate().filter_map(|(index, answer)| Some((index, answer.as_ref().ok()?))).collect();
        if let Some((index, _)) = servers.iter().find(|(_, server)| server.logged.as_offset().is_some()) {
            return Err(offsets_need_one_source(&self.sessions[*index].0));
        }
        let answered: Vec<&Server> = servers.iter().map(|(_, server)| *server).collect();
        let choice = choice::choose(&answered, progress, answered.len() == answers.len());
        let chosen = choice.chosen.map(|n| servers[n].0);

        let (mut passed, mut reasons) = (choice.passed.iter(), Vec::new());
        for (index, answer) in answers.iter().enumerate() {
            let database = &self.sessions[index].0;
            let (reason, is_usual) = match answer.as_ref().map(|_| *passed.next().expect("one for each answer")) {
                Ok(passed) => (format!("{database} {passed}"), matches!(passed, Passed::Idle | Passed::ReadOnly)),
                Err(error) => (format!("{database}: {error}"), false),
            };
            if is_usual || chosen == Some(index) {
                self.warned.remove(&index);
            } else if self.warns && self.warned.insert(index, reason.clone()).as_ref() != Some(&reason) {
                tracing::warn!("{}", reason.escape_debug());
            }
            reasons.push(reason);
        }
        let is_away = |answer: &Result<Server>| matches!(answer, Err(Error::Server(ServerError::Disconnected(_))));
        match chosen {
            Some(index) => {
                Ok(Chosen { database: self.sessions[index].0.clone(), server: answers.swap_remove(index)?, index })
            }
            // One that is away may come back and be the primary.
            None if answers.iter().any(is_away) => Err(Error::Server(ServerError::Disconnected(reasons.join(". ")))),
            None if answers.iter().any(Result::is_err) || choice.passed.iter().all(|one| *one == Passed::Unrelated) => {
                Err(Error::UnfitSources(format!("none of the sources will do. {}", reasons.join(". "))))
            }
            None => Err(Error::Server(ServerError::Disconnected(reasons.join(". ")))),
        }
    }
}

async fn look(database: &Database, kept: &mut Option<Session>) -> Result<Server> {
    let looked = timeout(ANSWER_WITHIN, async {
        let mut session = match kept.take() {
            Some(session) => session,
            None => database.connect_to_any().await?.0,
        };
        let server = Server::look(&mut session, true).await?;
        *kept = Some(session);
        Ok(server)
    });
    looked.await.unwrap_or_else(|_| {
        Err(Error::Server(ServerError::Disconnected(format!("no answer within {} s", ANSWER_WITHIN.as_secs()))))
    })
}

/// The refusal of several sources, where this one's log is read by offsets.
pub fn offsets_need_one_source(database: &Database) -> Error {
    Error::UnfitSources(format!(
        "{database} does not have gtid_mode=ON, or the feed began without it, and its files and offsets mean nothing on \
         another server; give one --source. Only a feed that begins with GTIDs can follow a failover"
    ))
}

fn about(database: &Database, error: Error) -> Error {
    match error {
        Error::Server(ServerError::Setting(problem)) => {
            Error::Server(ServerError::Setting(format!("{database}: {problem}")))
        }
        other => other,
    }
}
