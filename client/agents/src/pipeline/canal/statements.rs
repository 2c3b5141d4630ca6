//! From the DDL records of one commit-ts to the statements of the feed. Every tier's process must arrive at the same ones.

use std::collections::{BTreeSet, HashSet};

use ddlgate_change::{Table, same_name};
use ddlgate_client::Statement;
use ddlgate_mysql::sink::{Result, namesakes};
use ddlgate_ticdc::{
    Message,
    names::{claims, rename_all, renames, tables_of, tidb_session},
    rename::{self, Step},
};

use super::{
    replica::Replica,
    stream::{Event, Stream},
};
use crate::storage::producer::role::{self, Report};

/// One statement of the upstream.
pub(super) struct Upstream {
    pub statement: Statement,
    /// The table that TiCDC names beside it. For a database's DDL the name is empty.
    pub table: Table,
    /// Why the statement may not be what the upstream ran.
    pub doubt: Option<String>,
}

impl Upstream {
    pub fn report(&self) -> Report {
        let is_named = self.table.name.is_empty() || changed_by(&self.statement).contains(&self.table.folded());
        (self.statement.clone(), (!is_named).then(|| self.table.clone()))
    }
}

/// The tables that a statement changes, and with an empty name the databases, folded.
pub(super) fn changed_by(statement: &Statement) -> BTreeSet<Table> {
    let claims = claims(&statement.sql, &statement.database);
    let databases = claims.changed_databases.iter().chain(&claims.dropped_databases).map(|name| Table::new(name, ""));
    tables_of(&claims.changes).into_iter().chain(databases).map(|table| table.folded()).collect()
}

/// TiCDC sends a record for each table of a statement that creates or renames several, and may send each again.
pub(super) async fn at(commit_ts: u64, stream: &Stream<'_>, replica: &mut Replica<'_>) -> Result<Vec<Upstream>> {
    let mut events = Vec::from_iter(stream.events_through(commit_ts).map(|(_, event)| event).filter(|it| it.is_ddl()));
    events.sort_by_cached_key(|event| (stream.origin(event, commit_ts).path, event.offset));
    let (mut all, mut seen, mut steps, mut whole) = (Vec::new(), HashSet::new(), Vec::new(), None);
    for event in events {
        let Message::Ddl { table, sql, .. } = &event.message else { continue };
        let (zone, place) = (&replica.job.topics.changefeed.time_zone, stream.name_of(event));
        let new = |sql| Upstream {
            statement: role::statement(sql, &table.database, commit_ts, zone, &place),
            table: table.clone(),
            doubt: None,
        };
        if let Some(own) = renames(sql, &table.database) {
            steps.extend(own.into_iter().map(|step| (event, step)));
            whole.get_or_insert_with(|| new(sql));
            continue;
        }
        let statements = ddlgate_sql::split(sql, &tidb_session(&table.database)).into_iter();
        all.extend(statements.filter(|sql| seen.insert((&table.database, *sql))).map(new));
    }
    all.extend(whole.take_if(|_| steps.iter().all(|(_, step)| *step == steps[0].1)));
    for upstream in &mut all {
        upstream.doubt = doubt_of_database(upstream, replica).await?;
    }
    if let Some(mut whole) = whole {
        let (steps, doubt) = in_order(steps, replica).await?;
        (whole.statement.sql, whole.doubt) = (rename_all(steps.iter()), doubt);
        all.push(whole);
    }
    Ok(all)
}

/// A record has only the database of its own table, so in `RENAME TABLE a TO attic.b` nothing says where `a` was. A CREATE
/// moves no rows, and nearly always runs in the database of what it creates.
async fn doubt_of_database(
    Upstream { statement, table, .. }: &Upstream,
    replica: &mut Replica<'_>,
) -> Result<Option<String>> {
    let session = tidb_session(&statement.database);
    if matches!(
        ddlgate_sql::ddl_kind(&statement.sql, &session),
        Some(ddlgate_sql::DdlKind::CreateTable | ddlgate_sql::DdlKind::View)
    ) {
        return Ok(None);
    }
    for name in ddlgate_sql::unqualified_sources(&statement.sql, &session) {
        let own = replica.job.route(&Table::new(&table.database, &name));
        let others = namesakes(&mut replica.session, &name).await?;
        if let Some(other) = others.iter().find(|other| !same_name(&other.database, &own.database)) {
            return Ok(Some(format!("it names a table without its database, which may be {other}")));
        }
    }
    Ok(None)
}

/// One topic has the steps of a rename in their order. Among several, only the names that are in use tell that.
async fn in_order(mut sent: Vec<(&Event, Step)>, replica: &mut Replica<'_>) -> Result<(Vec<Step>, Option<String>)> {
    let is_one_topic = sent.iter().all(|(event, _)| event.partition == sent[0].0.partition);
    if !is_one_topic {
        sent.sort_by_key(|(event, _)| event.millis);
    }
    let mut steps = Vec::from_iter(sent.into_iter().map(|(_, step)| step));
    if is_one_topic {
        return Ok((without_replays(steps), None));
    }
    let (mut seen, mut in_use) = (HashSet::new(), Vec::new());
    steps.retain(|step| seen.insert(step.clone()));
    for (name, by_steps) in rename::names_in_use(&steps) {
        let spelled = steps.iter().map(|(old, _)| old).find(|old| old.folded() == name).unwrap_or(&name);
        let is_in_use = match by_steps {
            Some(is_in_use) => is_in_use,
            None => replica.has(spelled).await?,
        };
        in_use.extend(is_in_use.then_some(name));
    }
    Ok(match rename::order(&steps, in_use.into_iter()) {
        Ok(order) => (order.into_iter().map(|index| steps[index].clone()).collect(), None),
        Err(_) => (steps, Some("its steps came in several topics, and their order is not known".into())),
    })
}

/// A replay begins with the first step again, and may end early. One name can also be used twice, as `t` is in
/// `a TO t, b TO a, t TO b, a TO t, c TO a, t TO c`.
fn without_replays<T: PartialEq + Clone>(mut steps: Vec<T>) -> Vec<T> {
    steps.dedup();
    let mut runs = Vec::<&[T]>::new();
    for run in steps.chunk_by(|_, next| *next != steps[0]) {
        match runs.iter_mut().find(|earlier| earlier.starts_with(run) || run.starts_with(earlier)) {
            Some(earlier) if earlier.len() < run.len() => *earlier = run,
            Some(_) => {}
            None => runs.push(run),
        }
    }
    runs.concat()
}

#[test]
fn a_replay_of_a_rename_is_told_from_a_step_that_it_has_twice() {
    for (sent, expected) in
        [("abc", "abc"), ("ababca", "abc"), ("aabbc", "abc"), ("abcade", "abcade"), ("abcadabcadeab", "abcade")]
    {
        assert_eq!(String::from_utf8(without_replays(sent.into())).unwrap(), expected, "{sent}");
    }
}
