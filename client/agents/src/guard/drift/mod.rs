//! After a crash of the primary, compares the tables of its ALTERs on the replica with the catalog.
//!
//! Equal positions do not prove equal tables: a relay can fail to log an ALTER that crash recovery completed. This runs
//! beside the guard's rounds, on connections of its own, and keeps nothing on disk. A new guard checks again the table
//! of every crash that the feed still knows.

mod crashes;

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use ddlgate_client::{Client, Condition, ConditionKind, Table};
use ddlgate_mysql::replication::status_statement;
use ddlgate_mysql::{Error as ServerError, replica_filters};
use mysql_async::Row;
use tokio::time::Instant;

use self::crashes::Crashes;
use super::Options;
use crate::{Error, error::Result, shell, verify, verify::Problem};

const ROUND: Duration = Duration::from_secs(2);
/// InnoDB's dictionary is read whole, so on a server with many tables a comparison is followed by a longer rest.
const REST_PER_WORK: u32 = 5;
const PATIENCE: Duration = Duration::from_secs(3);
/// A table that cannot be checked is tried again this often, in case a grant or an import has come since.
const RETRY_EVERY: Duration = Duration::from_secs(30);
/// After that, it is no longer tried or shown.
const GIVE_UP_AFTER: Duration = Duration::from_secs(3600);
/// An obstacle that usually passes is shown once it has lasted this long.
const PASSES_WITHIN: Duration = Duration::from_secs(30);
const DIFFERENCES_SHOWN: usize = 10;

/// What one comparison says about a table.
enum Outcome {
    Matches,
    /// In this way.
    Differs(String),
    /// For this reason.
    Unchecked(String),
    /// The same, for a reason that usually passes.
    PutOff(String),
}

/// A table that has not yet been seen to match.
struct Suspect {
    since: Instant,
    due: Instant,
    /// How it differed at the last comparison.
    difference: Option<String>,
    is_drifted: bool,
    /// The last reason that was given for not checking it.
    excuse: Option<String>,
}

struct Checker<'a> {
    client: &'a Client,
    options: &'a Options,
    crashes: Crashes,
    suspects: BTreeMap<Table, Suspect>,
}

/// For one incarnation of the feed. It can be dropped at any point.
pub(super) async fn run(client: &Client, options: &Options) -> Infallible {
    let mut checker = Checker { client, options, crashes: Crashes::default(), suspects: BTreeMap::new() };
    loop {
        let began = Instant::now();
        // The guard's own rounds tell of a replica or a coordinator that is away.
        if let Err(error) = checker.go_round().await {
            tracing::debug!(%error, "cannot look for drift for now");
        }
        let usual = (began.elapsed() * REST_PER_WORK).clamp(ROUND, RETRY_EVERY);
        options.pace.rest(usual, if checker.suspects.is_empty() { RETRY_EVERY } else { usual }).await;
    }
}

impl Checker<'_> {
    async fn go_round(&mut self) -> Result<()> {
        let Options { feed, tier, .. } = self.options;
        let feed = self.client.status(feed).await?;
        // A held replica's position does not mean what the feed's does.
        if feed.tiers.iter().any(|one| one.tier == *tier && one.hold.is_some()) {
            return Ok(());
        }
        for table in self.crashes.newly_passed(self.client, self.options, &feed).await? {
            let now = Instant::now();
            let suspect = Suspect { since: now, due: now, difference: None, is_drifted: false, excuse: None };
            self.suspects.entry(table).or_insert(suspect).due = now;
        }
        let due = self.suspects.iter().filter(|(_, suspect)| suspect.due <= Instant::now());
        let due: Vec<Table> = due.map(|(table, _)| table.clone()).collect();
        if due.is_empty() {
            return Ok(());
        }
        let outcomes = match self.compare(&due).await {
            Err(error @ (Error::Server(ServerError::Disconnected(_)) | Error::Coordinator(_))) => return Err(error),
            Err(error) => due.iter().map(|_| Outcome::PutOff(error.to_string())).collect(),
            Ok(outcomes) => outcomes,
        };
        for (table, outcome) in due.iter().zip(outcomes) {
            self.take_in(table, outcome);
        }
        Ok(())
    }

    async fn compare(&self, tables: &[Table]) -> Result<Vec<Outcome>> {
        let mut options = verify::Options::new(&self.options.feed, self.options.replica.clone());
        (options.tables, options.patience, options.is_for_guard) = (tables.to_vec(), PATIENCE, true);
        options.heeds_filters = false;
        let problems: BTreeMap<_, _> = verify::run(self.client, &options).await?.findings.into_iter().collect();
        let mut outcomes = Vec::new();
        for table in tables {
            let unchecked = |why: &str| Outcome::Unchecked(why.into());
            outcomes.push(match problems.get(table) {
                None => Outcome::Matches,
                Some(Problem::Differs(differences)) => {
                    let shown = differences.iter().take(DIFFERENCES_SHOWN).map(ToString::to_string);
                    Outcome::Differs(shown.collect::<Vec<_>>().join("; "))
                }
                Some(Problem::Missing) if self.has_filters().await? => {
                    unchecked("the replica lacks it, which its replication filters may explain")
                }
                Some(Problem::Missing) => Outcome::Differs("the catalog has it, and the server does not".into()),
                Some(Problem::Extra | Problem::Unknown(_)) => {
                    unchecked("the catalog does not know its columns, as when the producer has --no-import")
                }
                Some(Problem::Hidden) => unchecked(
                    "InnoDB has no such table, and the guard's user sees those of other engines only with REFERENCES",
                ),
                Some(Problem::Unreadable(message)) => unchecked(&format!("the server cannot read it ({message})")),
                Some(Problem::Busy) => Outcome::PutOff("it was locked or changing at every reading".into()),
            });
        }
        Ok(outcomes)
    }

    async fn has_filters(&self) -> Result<bool> {
        let mut session = self.options.replica.connect().await?;
        let links: Vec<Row> = session.rows(status_statement(&session)).await?;
        Ok(links.iter().any(|link| !replica_filters::in_status(link).is_empty()))
    }

    fn take_in(&mut self, table: &Table, outcome: Outcome) {
        let (Some(suspect), options) = (self.suspects.get_mut(table), self.options) else { return };
        let (name, last_difference) = (table.to_string(), suspect.difference.take());
        match outcome {
            Outcome::Matches => {
                tracing::info!(table = ?name, "after the primary's crash, the table matches the catalog");
                self.forget(table);
            }
            // A replica shows a DDL before its position does, and the producer may be about to mend the catalog.
            Outcome::Differs(how) if !suspect.is_drifted && last_difference.as_ref() != Some(&how) => {
                suspect.difference = Some(how);
            }
            Outcome::Differs(how) => {
                if !std::mem::replace(&mut suspect.is_drifted, true) {
                    tracing::warn!(table = ?name, ?how, "after the primary's crash, the table differs from the catalog");
                }
                suspect.excuse = None;
                options.conditions.clear(ConditionKind::Other, &name);
                options.conditions.set(drift(options, &name, &how).with_tables([table.clone()]));
            }
            // Drift that was seen stands until the table is seen to match.
            Outcome::PutOff(_) if suspect.is_drifted || suspect.since.elapsed() < PASSES_WITHIN => {}
            Outcome::Unchecked(_) if suspect.is_drifted => suspect.due = Instant::now() + RETRY_EVERY,
            Outcome::Unchecked(_) if suspect.since.elapsed() >= GIVE_UP_AFTER => self.forget(table),
            Outcome::PutOff(why) | Outcome::Unchecked(why) => {
                suspect.due = Instant::now() + RETRY_EVERY;
                options.conditions.set(unchecked(&name, &why));
                if suspect.excuse.replace(why.clone()).is_none() {
                    tracing::warn!(table = ?name, ?why, "after the primary's crash, the table could not be checked");
                }
            }
        }
    }

    fn forget(&mut self, table: &Table) {
        self.suspects.remove(table);
        for kind in [ConditionKind::SchemaDrift, ConditionKind::Other] {
            self.options.conditions.clear(kind, &table.to_string());
        }
    }
}

/// What it found holds only against the catalog of its own incarnation.
impl Drop for Checker<'_> {
    fn drop(&mut self) {
        for table in self.suspects.keys().cloned().collect::<Vec<_>>() {
            self.forget(&table);
        }
    }
}

fn drift(options: &Options, table: &str, how: &str) -> Condition {
    let cause = format!("The primary crashed in an ALTER of {table}, which now differs from the catalog: {how}.");
    let cure = format!(
        "On this server and on each that shows the same, run SET sql_log_bin=0 and then an ALTER that makes it match, or \
         rebuild the replica. Rows that it has applied since may be wrong too, so compare CHECKSUM TABLE with the \
         primary's. This ends by itself once the table matches. The feed's statements are listed by\n\
         ddlgate ddl list --feed {}",
        shell::word(&options.feed),
    );
    Condition::new(ConditionKind::SchemaDrift, cause, cure).about(table).needing_person()
}

fn unchecked(table: &str, why: &str) -> Condition {
    let cause = format!("The primary crashed in an ALTER of {table}, and the guard could not check the table: {why}.");
    Condition::new(ConditionKind::Other, cause, "Compare its SHOW CREATE TABLE with the primary's.").about(table)
}
