//! Checks servers' settings and grants before the first run. It changes nothing, on a server or at the coordinator.
//!
//! A privilege is checked by the agents' own code, so the two cannot disagree.

mod login;
mod replica;
mod retention;
mod schemas;
mod settings;
mod snapshots;

use ddlgate_binlog::{failover::server::Server, source::Source};
use ddlgate_client::{Client, Dialect, Reason, proto::GetStatusResponse};
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{Database, dictionary, dictionary::Dictionary};
use futures_util::future::join_all;

use self::{replica::Link, settings::Settings};
use crate::{Error, error::Result, feed_status, guard};

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// With it, the servers are held against the feed too, if that exists.
    pub feed: Option<String>,
    /// As the producer and `tail` would get them.
    pub sources: Vec<Database>,
    /// As their guards would.
    pub replicas: Vec<Database>,
    pub connection: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Level {
    Fine,
    /// Something works less well, or only some agents do.
    Warning,
    /// The agent would stop.
    Failure,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// A server's address, or "coordinator".
    pub subject: String,
    /// A stable name, for scripts.
    pub check: &'static str,
    pub level: Level,
    /// Unless it is fine, the cause and the cure.
    pub message: String,
}

#[derive(Default)]
struct Findings {
    subject: String,
    all: Vec<Finding>,
}

impl Findings {
    fn add(&mut self, check: &'static str, level: Level, message: impl Into<String>) {
        self.all.push(Finding { subject: self.subject.clone(), check, level, message: message.into() });
    }

    #[cfg(test)]
    fn amiss(&self) -> Vec<&'static str> {
        self.all.iter().filter(|one| one.level != Level::Fine).map(|one| one.check).collect()
    }

    fn unless_failed<T>(&mut self, check: &'static str, result: std::result::Result<T, impl Into<Error>>) -> Option<T> {
        let advice = |error: &Error| {
            if let Error::Server(ServerError::Disconnected(_)) = error {
                "; check that it runs, and the URL"
            } else {
                ""
            }
        };
        result
            .map_err(Into::into)
            .inspect_err(|error| self.add(check, Level::Failure, format!("{error}{}", advice(error))))
            .ok()
    }

    fn expect<T>(
        &mut self,
        check: &'static str,
        result: std::result::Result<T, impl Into<Error>>,
        fine: &str,
    ) -> Option<T> {
        self.unless_failed(check, result).inspect(|_| self.add(check, Level::Fine, fine))
    }
}

pub async fn run(client: &Client, options: &Options) -> Vec<Finding> {
    let mut findings = Findings { subject: "coordinator".into(), all: Vec::new() };
    let feed = match &options.feed {
        Some(name) => look_at_feed(client, name, &mut findings).await,
        None => None,
    };
    let (mut ids, mut first_source) = (Vec::new(), None);
    let servers = options.sources.iter().map(|one| (one, true)).chain(options.replicas.iter().map(|one| (one, false)));
    // A replica whose status cannot be read fails the check of its login or its privileges.
    let links = options.replicas.iter().map(|replica| Link::all_of(replica, options.connection.as_deref()));
    let links: Vec<Vec<Link>> = join_all(links).await.into_iter().map(Result::unwrap_or_default).collect();
    for (nth, (database, is_source)) in servers.enumerate() {
        findings.subject = database.to_string();
        let Some((settings, login)) = findings.unless_failed("login", Settings::of(database).await) else { continue };
        findings.add("login", Level::Fine, format!("version {}", settings.get("version")));
        login::judge(&login, database.is_on_loopback(), &mut findings);
        let id = settings.get("server_id").to_owned();
        if let Some((_, other)) = ids.iter().find(|(known, other)| *known == id && *other != findings.subject) {
            findings.add("server_id", Level::Failure, format!("{other} has {id} too; give each server its own"));
        }
        ids.push((id, findings.subject.clone()));
        if let Some(feed) = &feed {
            settings.hold_against(feed, &mut findings);
        }
        if !is_source {
            let mut guard = guard::Options::new("", "", database.clone());
            guard.connection.clone_from(&options.connection);
            let checked = guard::admit(&guard).await;
            findings.expect("guard_privileges", checked, "the user can guard the replica");
            let is_relay = links.iter().flatten().any(|link| link.source_id() == settings.get("server_id"));
            replica::judge(&settings, &links[nth - options.sources.len()], is_relay, &mut findings);
            continue;
        }
        if settings.judge_source(options.sources.len() > 1, &mut findings) {
            let followers = links.iter().flatten().filter(|link| link.source_id() == settings.get("server_id"));
            retention::judge_readers(&settings, followers.count(), &mut findings);
            try_source(database, options.sources.len() > 1, feed.as_ref(), &mut findings).await;
        }
        match &first_source {
            Some(first) => schemas::compare(&settings, first, &mut findings),
            None => first_source = Some((findings.subject.clone(), settings)),
        }
    }
    findings.all
}

async fn look_at_feed(client: &Client, name: &str, findings: &mut Findings) -> Option<GetStatusResponse> {
    match client.status(name).await {
        Err(error) if error.reason() == Some(Reason::FeedNotFound) => {
            findings.add("feed", Level::Fine, format!("there is no feed {name:?} yet; the first agent creates it"));
            None
        }
        status => findings.expect("feed", status.map_err(Error::from), &format!("feed {name:?} exists")),
    }
}

async fn try_source(
    database: &Database,
    is_one_of_several: bool,
    feed: Option<&GetStatusResponse>,
    findings: &mut Findings,
) {
    let database = &database.counting_by_offsets(feed.is_some_and(feed_status::count_by_offsets));
    let read = async {
        let source = Source::connect(database).await?;
        let end = source.end.clone();
        source.stream_after(&end).await?;
        ddlgate_binlog::Result::Ok((Source::connect(database).await?.beginning().await?, end))
    };
    let log = findings.expect("log_privileges", read.await, "the user can read the binary log");
    if is_one_of_several {
        let look = async { Server::look(&mut database.connect_to_any().await?.0, true).await };
        findings.expect("failover_privileges", look.await, "the user can see whom the server replicates from");
    }
    let sees_tables = async { Dictionary::open(database).await?.sees_all_of(None).await };
    match findings.unless_failed("schema_privileges", sees_tables.await) {
        Some(true) => findings.add("schema_privileges", Level::Fine, "the user can see every table's definition"),
        Some(false) => {
            let problem = "the import and verify may miss tables, and an unknown table cannot heal itself";
            let message = format!("{problem}; run {} for the user", dictionary::GRANT);
            findings.add("schema_privileges", Level::Warning, message);
        }
        None => {}
    }
    snapshots::judge(database, findings).await;
    for (at, (beginning, end)) in feed.into_iter().flat_map(feed_status::positions).zip(log.iter().cycle()) {
        // Another of the sources may have it.
        let level = if is_one_of_several { Level::Warning } else { Level::Failure };
        if !end.contains_all(&at) {
            let cure = "it lags, lost a tail, or belongs to another feed; check --source and --feed";
            findings.add("feed_position", level, format!("the feed stands at {at}, and the log ends at {end}: {cure}"));
        } else if !at.contains_all(beginning) {
            let message = format!("what follows {at} is purged; use a server that has it, or start a new feed");
            findings.add("feed_position", level, message);
        } else {
            findings.add("feed_position", Level::Fine, format!("the log goes on from the feed's position, {at}"));
        }
    }
}

fn name_of(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Mariadb => "MariaDB",
        Dialect::Mysql => "MySQL",
        _ => "TiDB",
    }
}
