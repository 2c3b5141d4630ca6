//! Gathers events into transactions, less what was rolled back and what the filter leaves out.

use std::collections::{HashMap, HashSet};

use ddlgate_sql::TableUse;

use super::{Filter, fragments::Fragments, spool::Spool};
use crate::{
    Error, GtidPosition,
    binlog::{
        Unreadable,
        event::{Bytes, Content, Event, GroupHeader, Phase, RawEvent},
        query::Query,
    },
    error::Result,
    gtid::Gtid,
    rows::{self, TableMap},
};

pub(super) struct Transactions {
    /// The end of the last whole group.
    at: GtidPosition,
    /// Up to here only the XA transactions matter, which may commit later.
    skip_through: u64,
    filter: Filter,
    group: Option<Group>,
    prepared: HashMap<Vec<u8>, Work>,
}

struct Group {
    header: GroupHeader,
    after: GtidPosition,
    work: Work,
    /// The length of the spool at each savepoint.
    savepoints: HashMap<String, u64>,
    filtered_out: HashSet<u64>,
    fragments: Fragments,
    changes_a_real_table: bool,
}

/// The changes of one transaction.
pub(super) struct Work {
    /// Table maps and rows events.
    pub events: Spool,
    /// The position at which they were logged, which for an XA transaction lies before its commit.
    pub logged_at: u64,
    /// Some changes were logged as statements, with no rows.
    pub has_statements: bool,
}

/// A group of events under one GTID.
pub(super) struct Ended {
    pub gtid: Gtid,
    pub before: GtidPosition,
    pub after: GtidPosition,
    pub xid: Option<u64>,
    /// It has a DDL that the producer cannot have left out.
    pub has_ddl: bool,
    pub outcome: Outcome,
    xa: Option<Vec<u8>>,
}

pub(super) enum Outcome {
    Commits(Work),
    CommitsUnknownXa,
    CommitsNothing,
}

enum Ending {
    Commit { xid: Option<u64> },
    Rollback,
    Prepare,
    XaCommit,
}

impl Transactions {
    pub fn new(after: GtidPosition, skip_through: u64, filter: Filter) -> Self {
        Self { at: after, skip_through, filter, group: None, prepared: HashMap::new() }
    }

    pub fn at(&self) -> &GtidPosition {
        &self.at
    }

    /// A new connection sends the group again, if it survived.
    pub fn forget_unfinished(&mut self) {
        self.group = None;
    }

    /// For the last group, if it was not passed. The next server may have another in its place.
    pub fn take_back(&mut self, ended: Ended) {
        self.at = ended.before;
        if let (Some(xa), Outcome::Commits(work)) = (ended.xa, ended.outcome) {
            self.prepared.insert(xa, work);
        }
    }

    pub fn read(&mut self, raw: &RawEvent) -> Result<Option<Ended>> {
        let ending = self.take_in(raw).map_err(|failure| match failure {
            Failure::Spool(error) => Error::Spool(error),
            Failure::Log(problem) => Error::Unsuitable(format!(
                "cannot read the binary log after position {} ({:?}): {problem}. Look at it with mariadb-binlog or \
                 mysqlbinlog",
                self.at.position(),
                self.at.to_string()
            )),
        })?;
        let ended = ending.and_then(|ending| self.end_group(ending, raw));
        Ok(ended.filter(|ended| ended.after.position() > self.skip_through))
    }

    fn take_in(&mut self, raw: &RawEvent) -> std::result::Result<Option<Ending>, Failure> {
        match (Event::decode(raw)?, &mut self.group) {
            // The server died while it wrote this group, and rolled it back.
            (Event::FormatDescription { restarted: Some(_), .. }, group) => *group = None,
            // The end of a log that goes by offsets moves with each new file, and the tier must leave the old one.
            (Event::FileBegins(end), group @ None) if !self.at.contains_all(&end) => {
                if let Some(offset) = raw.end {
                    let gtid = Gtid::Anonymous(offset);
                    let empty = GroupHeader { gtid, origin: 0, standalone: true, phase: None, xa: None };
                    *group = Some(Group::new(empty, &self.at)?);
                    return Ok(Some(Ending::Rollback));
                }
            }
            (Event::FormatDescription { .. } | Event::FileBegins(_) | Event::Housekeeping, _) => {}
            (Event::GroupBegins(header), None) => self.group = Some(Group::new(header, &self.at)?),
            (Event::GroupBegins(_), Some(_)) => return Err(Unreadable::OVERLAPPING_GROUPS.into()),
            (_, None) => return Err(Unreadable::OUTSIDE_A_GROUP.into()),
            (event, Some(group))
                if !group.fragments.is_empty() && !matches!(event, Event::Content(Content::Fragment)) =>
            {
                return Err(Fragments::INCOMPLETE.into());
            }
            (Event::Prepares, Some(_)) => return Ok(Some(Ending::Prepare)),
            (Event::Commits { xid }, Some(_)) => return Ok(Some(Ending::Commit { xid })),
            (Event::Query(query), Some(group)) => return group.take_query(&query),
            (Event::Content(content), Some(group)) => {
                if group.after.position() > self.skip_through || group.header.xa.is_some() {
                    group.take_content(content, raw, &self.filter)?;
                }
            }
        }
        Ok(None)
    }

    fn end_group(&mut self, ending: Ending, raw: &RawEvent) -> Option<Ended> {
        let Group { header, after, mut work, changes_a_real_table, .. } = self.group.take()?;
        let (gtid, after) = (raw.name_of_ended(&header), raw.end.map_or(after, GtidPosition::from));
        work.logged_at = after.position();
        let prepared = header.xa.as_ref().and_then(|xa| self.prepared.remove(xa));
        let (outcome, xid) = match ending {
            Ending::Commit { xid } => (Outcome::Commits(work), xid),
            Ending::XaCommit => (prepared.map_or(Outcome::CommitsUnknownXa, Outcome::Commits), None),
            // The rows of tables that cannot roll back are logged in groups of their own, but statements are not.
            Ending::Rollback if work.has_statements => (Outcome::Commits(Work { events: Spool::new(), ..work }), None),
            Ending::Rollback => (Outcome::CommitsNothing, None),
            Ending::Prepare => {
                self.prepared.insert(header.xa.clone().unwrap_or_default(), work);
                (Outcome::CommitsNothing, None)
            }
        };
        let before = std::mem::replace(&mut self.at, after.clone());
        let has_ddl = header.phase.map_or(changes_a_real_table, |phase| matches!(phase, Phase::Commit { .. }));
        Some(Ended { gtid, before, after, xid, has_ddl, outcome, xa: header.xa })
    }
}

impl Group {
    fn new(header: GroupHeader, at: &GtidPosition) -> std::result::Result<Self, Unreadable> {
        if at.contains(header.gtid) {
            return Err(Unreadable::GtidOutOfOrder(header.gtid.to_string()));
        }
        let mut after = at.clone();
        after.raise_to(header.gtid)?;
        let work = Work { events: Spool::new(), logged_at: after.position(), has_statements: false };
        let (savepoints, filtered_out, fragments) = Default::default();
        Ok(Self { header, after, work, savepoints, filtered_out, fragments, changes_a_real_table: false })
    }

    fn take_content(&mut self, content: Content, raw: &RawEvent, filter: &Filter) -> std::result::Result<(), Failure> {
        match content {
            Content::TableMap => match TableMap::identity(&mut Bytes(raw.data()))? {
                (id, table) if filter.admits(&table) => drop(self.filtered_out.remove(&id)),
                (id, _) => drop(self.filtered_out.insert(id)),
            },
            Content::Rows => {}
            Content::Fragment => {
                let Some((kind, body)) = self.fragments.push(raw.data())? else { return Ok(()) };
                return self.keep(kind, raw, &body);
            }
            Content::LoadData | Content::Context => {
                self.work.has_statements |= matches!(content, Content::LoadData);
                return Ok(());
            }
        }
        self.keep(raw.header().event_type_raw(), raw, raw.data())
    }

    fn keep(&mut self, kind: u8, raw: &RawEvent, body: &[u8]) -> std::result::Result<(), Failure> {
        if !self.filtered_out.contains(&rows::table_id(body)?) {
            self.work.events.push(kind, raw.header().timestamp(), body)?;
        }
        Ok(())
    }

    /// The server writes the statements that steer a transaction itself, always in the same way.
    fn take_query(&mut self, query: &Query) -> std::result::Result<Option<Ending>, Failure> {
        let text = &*query.text;
        let xa_verb = text.strip_prefix(b"XA ").filter(|_| self.header.xa.is_some());
        if text == b"COMMIT" {
            return Ok(Some(Ending::Commit { xid: None }));
        } else if text == b"ROLLBACK" || xa_verb.is_some_and(|verb| verb.starts_with(b"ROLLBACK")) {
            return Ok(Some(Ending::Rollback));
        } else if xa_verb.is_some_and(|verb| verb.starts_with(b"COMMIT")) {
            return Ok(Some(Ending::XaCommit));
        } else if let Some(name) = text.strip_prefix(b"SAVEPOINT ") {
            self.savepoints.insert(savepoint(name), self.work.events.length());
        } else if let Some(name) = text.strip_prefix(b"ROLLBACK TO ") {
            let unknown = Unreadable::Misplaced("a transaction rolls back to a savepoint that it did not set");
            self.work.events.truncate(*self.savepoints.get(&savepoint(name)).ok_or(unknown)?)?;
        } else if query.is_ddl() {
            let table_use = query.table_use();
            self.work.has_statements |= table_use == Some(TableUse::FillsFromQuery);
            self.changes_a_real_table |= !query.is_thread_specific && !matches!(table_use, Some(TableUse::Renames(_)));
        } else if !self.header.standalone && xa_verb.is_none() && text != b"BEGIN" {
            self.work.has_statements = true;
        }
        Ok(self.header.standalone.then_some(Ending::Commit { xid: None }))
    }
}

fn savepoint(quoted: &[u8]) -> String {
    String::from_utf8_lossy(quoted).trim_matches(['`', '"']).to_lowercase()
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Log(#[from] Unreadable),
    #[error(transparent)]
    Spool(#[from] std::io::Error),
}
