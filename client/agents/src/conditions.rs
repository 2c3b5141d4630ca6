//! What an agent tells the coordinator about itself, so that people see it in `status` and on the page.

use std::{collections::BTreeMap, convert::Infallible, fmt::Display, time::Duration};

use ddlgate_change::Filter;
use ddlgate_client::{AgentName, Client, Condition, ConditionKind, ConditionReport, Reason, proto::AgentServer};
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{ErrorKind, Recovery};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use crate::{Error, error::Result, pace::Pace, retry};

/// Trouble that may pass by itself, as a restart of a server does, needs a person once it has lasted so long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
/// An agent that ends waits no longer than this to say so.
const LAST_WORD_WITHIN: Duration = Duration::from_secs(1);
/// The coordinator keeps reports in memory, and lets them lapse after 20 s.
const REPEAT_EVERY: Duration = Duration::from_secs(3);
const REPEAT_WHILE_IDLE_EVERY: Duration = Duration::from_secs(5);
/// After a report that was not taken. Most often the feed or the tier is about to be created.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Changes that come in quick succession share a report.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// The conditions of one agent, each named by its kind and its subject. Clones share them, and no change waits.
#[derive(Debug, Clone, Default)]
pub struct Conditions(watch::Sender<Known>);

#[derive(Debug, Default)]
struct Known {
    /// Each with the time at which it was first set.
    conditions: BTreeMap<(ConditionKind, String), (Condition, Instant)>,
    server: Option<AgentServer>,
    source_uuid: String,
    is_muted: bool,
    /// What others in the process have to say about the agent. A change in them goes out with the next report.
    notes: Option<Conditions>,
    pace: Pace,
}

impl Known {
    /// Returns whether that changed anything.
    fn set(&mut self, condition: Condition) -> bool {
        let name = (condition.kind, condition.subject.clone());
        let before = self.conditions.get(&name);
        let is_new = before.is_none_or(|(same, _)| *same != condition);
        let since = before.map_or_else(Instant::now, |(_, since)| *since);
        self.conditions.insert(name, (condition, since));
        is_new
    }

    fn report(&self) -> ConditionReport {
        let aged = self.conditions.values().cloned().map(|(mut condition, since)| {
            condition.age = since.elapsed();
            condition
        });
        let mut report: ConditionReport = aged.collect();
        report.conditions.extend(self.notes.iter().flat_map(|notes| notes.0.borrow().report().conditions));
        report.source_uuid.clone_from(&self.source_uuid);
        report.server.clone_from(&self.server);
        report
    }
}

impl Conditions {
    /// Those of a new run, which are reported together with the notes, and repeated less often while the source is idle.
    pub(crate) fn of_run(notes: &Option<Conditions>, pace: &Pace) -> Self {
        Self(watch::Sender::new(Known { notes: notes.clone(), pace: pace.clone(), ..Known::default() }))
    }

    /// If one of that kind and subject is set already, this one takes its place and its age.
    pub fn set(&self, condition: Condition) {
        self.0.send_if_modified(|known| known.set(condition));
    }

    pub fn clear(&self, kind: ConditionKind, subject: &str) {
        self.0.send_if_modified(|known| known.conditions.remove(&(kind, subject.into())).is_some());
    }

    /// Sets these, and clears all others of the kinds.
    pub fn replace(&self, kinds: &[ConditionKind], conditions: impl IntoIterator<Item = Condition>) {
        let conditions: Vec<Condition> = conditions.into_iter().collect();
        self.0.send_if_modified(|known| {
            let before = known.conditions.len();
            known.conditions.retain(|(kind, subject), _| {
                !kinds.contains(kind) || conditions.iter().any(|one| one.kind == *kind && one.subject == *subject)
            });
            let has_cleared = known.conditions.len() < before;
            conditions.into_iter().fold(has_cleared, |has_changed, one| known.set(one) | has_changed)
        });
    }

    /// For a producer that reads a MySQL server.
    pub fn set_source_uuid(&self, uuid: String) {
        self.0.send_modify(|known| known.source_uuid = uuid);
    }

    /// Changes what it says of the database server that it works with.
    pub fn edit_server(&self, edit: impl FnOnce(&mut AgentServer)) {
        self.0.send_if_modified(|known| {
            let before = known.server.clone();
            edit(known.server.get_or_insert_default());
            known.server != before
        });
    }

    /// Says what a consumer's target is and which tables it gets, by which `ddlgate check` judges a statement.
    pub fn set_target(&self, version: &str, filter: &Filter) {
        let [include, exclude] = filter.patterns();
        self.edit_server(|server| {
            *server = AgentServer { version: version.into(), include, exclude, ..Default::default() }
        });
    }

    /// Nothing is sent while another process speaks for the agent.
    pub fn set_muted(&self, is_muted: bool) {
        self.0.send_if_modified(|known| std::mem::replace(&mut known.is_muted, is_muted) != is_muted);
    }

    /// Runs the work, and beside it sends each change and repeats the last. A report that fails does the work no harm.
    pub async fn report_during<T>(&self, client: &Client, name: &AgentName, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            ended = work => ended,
            never = self.keep_reporting(client, name) => match never {},
        }
    }

    /// As [`Self::report_during`], and then says how the work has ended. `word` gives an error's text for every reader.
    pub(crate) async fn report_through_end(
        &self,
        client: &Client,
        name: &AgentName,
        word: fn(&Error) -> String,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let ended = self.report_during(client, name, work).await;
        let ending = match &ended {
            // Its successor speaks for the agent.
            Err(Error::Coordinator(refusal)) if refusal.reason() == Some(Reason::Fenced) => return ended,
            _ if self.0.borrow().is_muted => return ended,
            Ok(()) => {
                Condition::new(ConditionKind::Stopped, "It was told to stop, or had done its job.", "Start it again.")
            }
            Err(error) => {
                let cause = format!("It ended with an error: {}.", word(error));
                let code = error.refusal().map_or(0, |refusal| refusal.code);
                let exit = |cure| Condition::new(ConditionKind::Exited, &cause, cure).with_error(code);
                match error.kind() {
                    kind if kind.recovery() == Recovery::Retry => exit("Starting it again may help."),
                    ErrorKind::Access => {
                        exit("Mend its user's account, grants or TLS, and start it again.").needing_person()
                    }
                    _ => exit("Mend that, and start it again.").needing_person(),
                }
            }
        };
        let (client, report) = (client.clone().with_patience(Duration::ZERO), ConditionReport::from_iter([ending]));
        let _ = timeout(LAST_WORD_WITHIN, client.report_conditions(name, &report)).await;
        ended
    }

    /// Runs `work` again whenever it loses the database, and says so with a condition of this kind. Work that lasts
    /// clears the condition itself, once it is under way.
    pub(crate) async fn until_connected<T>(
        &self,
        kind: ConditionKind,
        database: &impl Display,
        mut work: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        retry::until_connected(database, async || {
            let ended = work().await;
            match &ended {
                Err(Error::Server(ServerError::Disconnected(cause))) => self.set(unreachable(kind, database, cause)),
                _ => self.clear(kind, ""),
            }
            ended
        })
        .await
    }

    async fn keep_reporting(&self, client: &Client, name: &AgentName) -> Infallible {
        // A report that waited out an outage would be out of date.
        let (client, mut changes) = (client.clone().with_patience(Duration::ZERO), self.0.subscribe());
        let pace = changes.borrow().pace.clone();
        loop {
            let report = Some(changes.borrow_and_update()).filter(|known| !known.is_muted).map(|known| known.report());
            let (mut pause, mut longest) = (REPEAT_EVERY, REPEAT_WHILE_IDLE_EVERY);
            if let Some(report) = report
                && let Err(error) = client.report_conditions(name, &report).await
            {
                tracing::debug!(%error, "the coordinator did not take the agent's conditions");
                (pause, longest) = (RETRY_AFTER, RETRY_AFTER);
            }
            sleep(SHORTEST_PAUSE).await;
            tokio::select! {
                () = pace.rest(pause, longest) => {}
                _ = changes.changed() => {}
            }
        }
    }
}

pub(crate) fn unreachable(kind: ConditionKind, database: &impl Display, cause: &str) -> Condition {
    let cure = "Check that the server runs, and the way to it. The agent goes on by itself when it is back.";
    Condition::new(kind, format!("There is no connection to {database}: {cause}."), cure).needing_person_after(PATIENCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_is_news_and_a_condition_keeps_its_age() {
        let conditions = Conditions::default();
        let mut changes = conditions.0.subscribe();
        let mut is_news = || changes.borrow_and_update().has_changed();
        let held = |table: &str, cause: &str| Condition::new(ConditionKind::TableHeld, cause, "").about(table);
        let since = || conditions.0.borrow().conditions[&(ConditionKind::TableHeld, "a".into())].1;

        conditions.set(Condition::new(ConditionKind::Delay, "An hour.", ""));
        conditions.replace(&[ConditionKind::TableHeld], [held("a", "One."), held("b", "One.")]);
        let first = since();
        assert!(is_news());
        conditions.set(held("a", "One."));
        conditions.clear(ConditionKind::TableHeld, "c");
        assert!(!is_news());
        conditions.replace(&[ConditionKind::TableHeld], [held("a", "Two.")]);
        assert!(is_news());
        assert_eq!(since(), first);
        let causes: Vec<_> = conditions.0.borrow().report().conditions.into_iter().map(|one| one.cause).collect();
        assert_eq!(causes, ["An hour.", "Two."]);
    }
}
