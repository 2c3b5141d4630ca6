//! Gathers events into transactions, less what was rolled back and what the filter leaves out.

use std::collections::{BTreeSet, HashMap, HashSet};

use ddlgate_change::{Filter, Naming};
use ddlgate_sql::TableUse;

use super::{
    Logged,
    fragments::Fragments,
    savepoints::{Letters, Savepoints},
    spool::Spool,
    statements::Statements,
};
use crate::{
    GtidPosition, Unreadable,
    event::{Bytes, Content, Event, GroupHeader, Phase, Query, RawEvent, kind},
    gtid::{Gtid, before_next},
    rows,
    rows::TableMap,
};

const SAVEPOINT: &[u8] = b"SAVEPOINT ";
const ROLLBACK_TO: &[u8] = b"ROLLBACK TO ";

pub struct Transactions {
    /// The end of the last whole group.
    at: GtidPosition,
    /// Up to here only the XA transactions matter, which may commit later.
    skip_through: u64,
    filter: Filter,
    group: Option<Group>,
    prepared: HashMap<Vec<u8>, Work>,
    pub statements: Statements,
    pub letters: Letters,
    /// After an event that could not be read, all is passed over up to the next group that can.
    is_passing: bool,
}

struct Group {
    header: GroupHeader,
    after: GtidPosition,
    work: Work,
    /// The tier has passed it, and no later commit needs it.
    is_skipped: bool,
    savepoints: Savepoints,
    filtered_out: HashSet<u64>,
    fragments: Fragments,
    changes_a_real_table: bool,
}

/// The changes of one transaction.
pub struct Work {
    /// Table maps and rows events.
    pub events: Spool,
    /// The position at which they were logged, which for an XA transaction lies before its commit.
    logged_at: u64,
    /// The changes that were logged as statements, with no rows.
    pub statements: BTreeSet<Logged>,
}

impl Work {
    /// An XA transaction that was prepared before the feed began has kept its tables as they were then.
    pub fn schemas_at(&self, feed_begins: u64) -> u64 {
        (self.logged_at - 1).max(feed_begins)
    }
}

/// A group of events under one GTID.
pub struct Ended {
    pub gtid: Gtid,
    pub before: GtidPosition,
    pub after: GtidPosition,
    pub xid: Option<u64>,
    /// It has a DDL that the producer cannot have left out.
    pub has_ddl: bool,
    pub outcome: Outcome,
    xa: Option<Vec<u8>>,
}

pub enum Outcome {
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
    pub fn new(after: GtidPosition, skip_through: u64, filter: Filter, naming: Naming) -> Self {
        let (statements, letters) = (Statements::new(naming), Letters::default());
        Self {
            at: after,
            skip_through,
            filter,
            group: None,
            prepared: HashMap::new(),
            statements,
            letters,
            is_passing: false,
        }
    }

    /// The name of a savepoint whose letters must be learnt before the event is read.
    pub fn new_letters_in(&self, raw: &RawEvent) -> Option<String> {
        let is_query = matches!(raw.header().event_type_raw(), kind::QUERY | kind::COMPRESSED_QUERY);
        let Event::Query(query) = is_query.then(|| Event::decode(raw))?.ok()? else { return None };
        let name = [SAVEPOINT, ROLLBACK_TO].iter().find_map(|verb| query.text.strip_prefix(*verb))?;
        Some(String::from_utf8_lossy(name).into_owned()).filter(|name| !self.letters.knows_all_of(name))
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

    pub fn read(&mut self, raw: &RawEvent) -> Result<Option<Ended>, Failure> {
        let ending = match self.take_in(raw) {
            Err(Failure::Log(_)) if self.is_passing => None,
            ending => ending?,
        };
        self.is_passing &= self.group.is_none();
        let ended = ending.and_then(|ending| self.end_group(ending, raw));
        Ok(ended.filter(|ended| ended.after.position() > self.skip_through))
    }

    /// Whether the tier has long passed the group at hand.
    pub fn is_behind_the_tier(&self) -> bool {
        before_next(self.at.position()) < self.skip_through
    }

    /// Gives up the group at hand after an event that cannot be read. Its GTID still counts.
    pub fn pass_over(&mut self, raw: &RawEvent) -> Option<Ended> {
        // Without GTIDs a group goes by its end, which only an incident is sure to be.
        let has_a_name = raw.end.is_none() || raw.header().event_type_raw() == kind::INCIDENT;
        let ended = self.group.take().filter(|_| has_a_name).map(|Group { header, after, .. }| {
            let (gtid, after) = (raw.name_of_ended(&header), raw.end.map_or(after, GtidPosition::from));
            let before = std::mem::replace(&mut self.at, after.clone());
            Ended { gtid, before, after, xid: None, has_ddl: false, outcome: Outcome::CommitsNothing, xa: None }
        });
        // The event itself may be sound, and have come too early.
        self.is_passing = self.take_in(raw).is_err();
        ended.filter(|ended| ended.after.position() > self.skip_through)
    }

    fn take_in(&mut self, raw: &RawEvent) -> Result<Option<Ending>, Failure> {
        match (Event::decode(raw)?, &mut self.group) {
            // The server died while it wrote this group, and rolled it back.
            (Event::FormatDescription { restarted: Some(server), .. }, group) => {
                *group = None;
                self.statements.forget_server(server);
            }
            // The end of a log that goes by offsets moves with each new file, and the tier must leave the old one.
            (Event::FileBegins(end), group @ None) if !self.at.contains_all(&end) => {
                if let Some(offset) = raw.end {
                    let gtid = Gtid::Anonymous(offset);
                    let empty = GroupHeader { gtid, origin: 0, standalone: true, phase: None, xa: None };
                    *group = Some(Group::new(empty, &self.at, self.skip_through)?);
                    return Ok(Some(Ending::Rollback));
                }
            }
            (Event::FormatDescription { .. } | Event::FileBegins(_) | Event::Housekeeping, _) => {}
            (Event::GroupBegins(header), None) => self.group = Some(Group::new(header, &self.at, self.skip_through)?),
            (Event::GroupBegins(_), Some(_)) => return Err(Unreadable::OVERLAPPING_GROUPS.into()),
            (_, None) => return Err(Unreadable::OUTSIDE_A_GROUP.into()),
            (event, Some(group))
                if !group.fragments.is_empty() && !matches!(event, Event::Content(Content::Fragment)) =>
            {
                return Err(Fragments::INCOMPLETE.into());
            }
            (Event::Prepares, Some(_)) => return Ok(Some(Ending::Prepare)),
            (Event::Commits { xid }, Some(_)) => return Ok(Some(Ending::Commit { xid })),
            (Event::Query(query), Some(group)) => return group.take_query(&query, &mut self.statements, &self.letters),
            (Event::Content(_), Some(Group { is_skipped: true, .. })) => {}
            (Event::Content(Content::LoadData), Some(group)) => {
                group.work.statements.insert(self.statements.read_load(raw, group.header.origin)?);
            }
            (Event::Content(content), Some(group)) => group.take_content(content, raw, &self.filter)?,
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
            Ending::Rollback if !work.statements.is_empty() => {
                (Outcome::Commits(Work { events: Spool::new(), ..work }), None)
            }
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
    fn new(header: GroupHeader, at: &GtidPosition, skip_through: u64) -> Result<Self, Unreadable> {
        if at.contains(header.gtid) {
            return Err(Unreadable::GtidOutOfOrder(header.gtid.to_string()));
        }
        let mut after = at.clone();
        after.raise_to(header.gtid)?;
        let work = Work { events: Spool::new(), logged_at: after.position(), statements: BTreeSet::new() };
        let is_skipped = after.position() <= skip_through && header.xa.is_none();
        let (savepoints, filtered_out, fragments) = Default::default();
        Ok(Self { header, after, work, is_skipped, savepoints, filtered_out, fragments, changes_a_real_table: false })
    }

    fn take_content(&mut self, content: Content, raw: &RawEvent, filter: &Filter) -> Result<(), Failure> {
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
            Content::LoadData | Content::Context => return Ok(()),
        }
        self.keep(raw.header().event_type_raw(), raw, raw.data())
    }

    fn keep(&mut self, kind: u8, raw: &RawEvent, body: &[u8]) -> Result<(), Failure> {
        if kind == kind::TABLE_MAP { self.savepoints.see_map(body) } else { self.savepoints.see_rows(body) }?;
        if !self.filtered_out.contains(&rows::table_id(body)?) {
            self.work.events.push(kind, raw.header().timestamp(), body)?;
        }
        Ok(())
    }

    /// The server writes the statements that steer a transaction itself, always in the same way.
    fn take_query(
        &mut self,
        query: &Query,
        statements: &mut Statements,
        letters: &Letters,
    ) -> Result<Option<Ending>, Failure> {
        let text = &*query.text;
        let xa_verb = text.strip_prefix(b"XA ").filter(|_| self.header.xa.is_some());
        if text == b"COMMIT" {
            return Ok(Some(Ending::Commit { xid: None }));
        } else if text == b"ROLLBACK" || xa_verb.is_some_and(|verb| verb.starts_with(b"ROLLBACK")) {
            return Ok(Some(Ending::Rollback));
        } else if xa_verb.is_some_and(|verb| verb.starts_with(b"COMMIT")) {
            return Ok(Some(Ending::XaCommit));
        } else if let Some(name) = text.strip_prefix(SAVEPOINT) {
            self.savepoints.set(letters.name(name), self.work.events.length());
        } else if let Some(name) = text.strip_prefix(ROLLBACK_TO) {
            self.work.events.truncate(self.savepoints.roll_back_to(&letters.name(name))?)?;
            for map in self.savepoints.last_maps() {
                if !self.filtered_out.contains(&rows::table_id(map)?) {
                    self.work.events.push(kind::TABLE_MAP, 0, map)?;
                }
            }
        } else if xa_verb.is_none() && text != b"BEGIN" {
            self.take_statement(query, statements);
        }
        Ok(self.header.standalone.then_some(Ending::Commit { xid: None }))
    }

    fn take_statement(&mut self, query: &Query, statements: &mut Statements) {
        let mut surely_writes = !self.header.standalone;
        if query.is_ddl() {
            let table_use = query.table_use();
            surely_writes = table_use == Some(TableUse::FillsFromQuery);
            let may_be_temporary = matches!(
                table_use,
                Some(TableUse::Renames(_) | TableUse::CreatesTemporary(_) | TableUse::DropsTemporary(_))
            );
            self.changes_a_real_table |= !query.is_thread_specific && !may_be_temporary;
            statements.see_ddl(query, self.header.origin);
        }
        if !self.is_skipped {
            let logged = statements.read(query, self.header.origin);
            self.work.statements.extend((surely_writes || logged.is_understood()).then_some(logged));
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Log(#[from] Unreadable),
    #[error(transparent)]
    Spool(#[from] std::io::Error),
}
