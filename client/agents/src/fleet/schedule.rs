//! Repeats `verify` on a feed's source and replicas, and shows what it finds as conditions.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use ddlgate_client::{Client, Condition, ConditionKind as Kind};
use ddlgate_mysql::Database;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use super::{chain::Chain, survey::Reach};
use crate::{
    Error, shell,
    verify::{self, Problem, Report},
};

/// A server is first compared this long after it is seen, so that a new feed has imported its schemas.
const FIRST_AFTER: Duration = Duration::from_secs(60);
/// A server that differed, or could not be compared, is tried again this soon, so that a repair shows.
const AGAIN_AFTER: Duration = Duration::from_secs(600);
/// A comparison that takes longer is given up, since other feeds wait for their turns.
const FINISHES_WITHIN: Duration = Duration::from_secs(1_800);
const LOOK_EVERY: Duration = Duration::from_secs(20);
const TABLES_NAMED: usize = 10;

/// Fifty feeds that start together must not all read their servers' dictionaries at once.
static TURNS: Semaphore = Semaphore::const_new(2);

/// The settings of [`verify_regularly`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Schedule {
    pub feed: String,
    /// The sources, and the login for the replicas that were found.
    pub reach: Reach,
    /// The replicas that have guards of their own, by tier.
    pub declared: BTreeMap<String, Database>,
    pub every: Duration,
    /// Empty: all but the server's own.
    pub databases: Vec<String>,
}

impl Schedule {
    pub fn new(feed: impl Into<String>, reach: Reach, every: Duration) -> Self {
        Self { feed: feed.into(), reach, declared: BTreeMap::new(), every, databases: Vec::new() }
    }

    /// Each with the tier whose guard speaks for it, which for a source is none.
    fn servers(&self, chain: &Chain) -> Vec<(String, Database)> {
        let found = chain.replicas.borrow().clone().into_iter();
        let found = found.map(|(tier, replica)| (tier, self.reach.replica_at(&replica.address)));
        let mut all = Vec::from_iter(self.declared.clone().into_iter().chain(found));
        for source in &self.reach.sources {
            if all.iter().all(|(_, server)| server.to_string() != source.to_string()) {
                all.push((String::new(), source.clone()));
            }
        }
        all
    }
}

/// Compares each server with the catalog in turn, for as long as it runs. Dropping it takes back what it has shown.
pub async fn verify_regularly(client: &Client, schedule: &Schedule, chain: &Chain) -> Infallible {
    let mut due: BTreeMap<(String, String), Watched> = BTreeMap::new();
    loop {
        let mut earlier = std::mem::take(&mut due);
        for (tier, server) in schedule.servers(chain) {
            let name = (tier.clone(), server.to_string());
            let mut watched = earlier.remove(&name).unwrap_or_else(|| Watched {
                notes: chain.notes_for(&tier),
                subject: format!("verify of {server}"),
                due: Instant::now() + FIRST_AFTER.min(schedule.every),
            });
            if watched.due <= Instant::now() {
                let condition = judge(schedule, &server, compare(client, schedule, &server).await);
                let pause = if condition.is_some() { AGAIN_AFTER.min(schedule.every) } else { schedule.every };
                watched.due = Instant::now() + pause;
                watched.show(condition);
            }
            due.insert(name, watched);
        }
        drop(earlier);
        sleep(LOOK_EVERY.min(schedule.every)).await;
    }
}

/// One server on the schedule.
struct Watched {
    notes: crate::Conditions,
    subject: String,
    due: Instant,
}

impl Watched {
    fn show(&self, condition: Option<Condition>) {
        for kind in [Kind::SchemaDrift, Kind::Other] {
            match condition.clone().filter(|condition| condition.kind == kind) {
                Some(condition) => self.notes.set(condition.about(&self.subject)),
                None => self.notes.clear(kind, &self.subject),
            }
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.show(None);
    }
}

async fn compare(client: &Client, schedule: &Schedule, server: &Database) -> Result<Report, Error> {
    let _turn = TURNS.acquire().await;
    let mut options = verify::Options::new(&schedule.feed, server.clone());
    options.databases.clone_from(&schedule.databases);
    options.source = schedule.reach.sources.first().cloned();
    let too_long = |_| Error::Unfinished("it took too long; name fewer databases in verify-database".into());
    timeout(FINISHES_WITHIN, Box::pin(verify::run(client, &options))).await.map_err(too_long)?
}

/// `None` if every table matches. The condition names tables only, since a definition may hold a secret.
fn judge(schedule: &Schedule, server: &Database, compared: Result<Report, Error>) -> Option<Condition> {
    let command = format!("`ddlgate verify --feed {} --server mysql://USER@{server}`", shell::word(&schedule.feed));
    let cure = format!("{command} has the details.");
    let report = match compared {
        Ok(report) => report,
        Err(error) => {
            tracing::warn!(%server, %error, "cannot verify");
            return Some(Condition::new(
                Kind::Other,
                format!("The scheduled verify of {server} failed: {error}."),
                cure,
            ));
        }
    };
    let (differing, unchecked): (Vec<_>, Vec<_>) = report.findings.iter().partition(|(_, problem)| {
        matches!(problem, Problem::Differs(_) | Problem::Missing | Problem::Extra | Problem::Unreadable(_))
    });
    let (matching, differ, not_compared) = (report.matching_tables, differing.len(), unchecked.len());
    tracing::info!(%server, matching, differ, not_compared, "verified");
    let named = if differing.is_empty() { &unchecked } else { &differing };
    let mut names = Vec::from_iter(named.iter().take(TABLES_NAMED).map(|(table, _)| table.to_string())).join(", ");
    if named.len() > TABLES_NAMED {
        names += &format!(" and {} more", named.len() - TABLES_NAMED);
    }
    match (differ, not_compared) {
        (0, 0) => None,
        (0, _) => Some(Condition::new(
            Kind::Other,
            format!("The scheduled verify could not compare {names} on {server}."),
            cure,
        )),
        _ => {
            let cause = format!("The scheduled verify found that {server} differs from the catalog in {names}.");
            let tables = differing.iter().map(|(table, _)| table.clone());
            Some(Condition::new(Kind::SchemaDrift, cause, cure).with_tables(tables).needing_person())
        }
    }
}
