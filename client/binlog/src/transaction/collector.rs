//! Keeps the rows of each transaction until it ends, less what was rolled back and what the filter leaves out.

use std::collections::{BTreeSet, HashMap, HashSet};

use ddlgate_change::{Filter, Naming, Table};
use ddlgate_mysql::{Database, charsets::Charsets};
use ddlgate_sql::TableUse;

use super::{
    Assembled, Assembler, Ending, Part, Piece,
    fragments::Fragments,
    savepoints::{Letters, Savepoints},
    spool::Spool,
    statements::{Logged, Statements},
};
use crate::{
    GtidPosition, Unreadable,
    event::{Bytes, Content, Event, Phase, Query, RawEvent, TransactionHeader, kind},
    gtid::{Gtid, before_next},
    rows::{self, TableMap},
};

const SAVEPOINT: &[u8] = b"SAVEPOINT ";
const ROLLBACK_TO: &[u8] = b"ROLLBACK TO ";

/// Turns a stream of events into the changes that each transaction commits.
///
/// Call [`prepare_for`](Self::prepare_for) and then [`read`](Self::read) with each event. One value serves all the
/// connections of a reader, since an XA transaction may be prepared on one and committed on the next.
pub struct Transactions {
    assembler: Assembler<Body>,
    /// Up to here only the XA transactions matter, which may commit later.
    skip_through: u64,
    kept: KeptTables,
    prepared: HashMap<Vec<u8>, Work>,
    statements: Statements,
    letters: Letters,
}

/// The tables whose rows are kept.
struct KeptTables {
    filter: Filter,
    naming: Naming,
    /// By the feed's names, some that the filter leaves out.
    also: HashSet<Table>,
}

impl KeptTables {
    fn admits(&self, table: &Table) -> bool {
        self.filter.admits(table)
            || !self.also.is_empty() && self.also.contains(&self.naming.table(&table.database, &table.name))
    }
}

#[derive(Default)]
struct Body {
    work: Work,
    /// The reader has passed it before, and no later commit needs it.
    is_skipped: bool,
    savepoints: Savepoints,
    filtered_out: HashSet<u64>,
    fragments: Fragments,
    changes_a_real_table: bool,
}

/// The changes of one transaction.
#[derive(Default)]
pub struct Work {
    /// Table maps and rows events.
    pub events: Spool,
    /// The position at which they were logged, which for an XA transaction lies before its commit.
    logged_at: u64,
    /// The changes that were logged as statements, with no rows.
    pub statements: BTreeSet<Logged>,
}

impl Work {
    /// The position whose schemas its rows have. An XA transaction that was prepared before the feed began has kept its
    /// tables as they were then.
    pub fn schemas_at(&self, feed_begins: u64) -> u64 {
        (self.logged_at - 1).max(feed_begins)
    }
}

/// A transaction that has ended.
pub struct Ended {
    /// Its name.
    pub gtid: Gtid,
    /// The log's position before it.
    pub before: GtidPosition,
    /// The log's position after it.
    pub after: GtidPosition,
    /// The storage engine's id for it.
    pub xid: Option<u64>,
    /// It has a DDL that the producer cannot have left out.
    pub has_ddl: bool,
    /// What it commits.
    pub outcome: Outcome,
    /// The name of the XA transaction that it prepares or ends.
    pub xa: Option<Vec<u8>>,
}

/// What the end of a transaction commits.
pub enum Outcome {
    /// These changes.
    Commits(Work),
    /// An XA transaction that was prepared before the place where reading began.
    CommitsUnknownXa,
    /// Nothing, since it rolled back or is only prepared.
    CommitsNothing,
}

/// Why an event was not taken in.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The event cannot be read.
    #[error(transparent)]
    Log(#[from] Unreadable),
    /// The temporary file of a large transaction cannot be written.
    #[error(transparent)]
    Spool(#[from] std::io::Error),
}

impl Transactions {
    /// For a stream that begins after `after`. The transactions through `skip_through` are read and not returned.
    pub fn new(after: GtidPosition, skip_through: u64, filter: Filter, naming: Naming) -> Self {
        let (assembler, statements) = (Assembler::new(after), Statements::new(naming));
        let kept = KeptTables { filter, naming, also: HashSet::new() };
        Self { assembler, skip_through, kept, prepared: HashMap::new(), statements, letters: Letters::default() }
    }

    /// From now on it also keeps the rows of these tables, which the filter leaves out. Their names are the feed's.
    pub fn keep_also(&mut self, tables: HashSet<Table>) {
        self.kept.also = tables;
    }

    /// The end of the last whole transaction.
    pub fn at(&self) -> &GtidPosition {
        self.assembler.at()
    }

    /// The changes of an XA transaction that is prepared, and has not ended.
    pub fn prepared(&mut self, xa: &[u8]) -> Option<&mut Work> {
        self.prepared.get_mut(xa)
    }

    /// Gets ready for a new stream from [`at`](Self::at) on, of a server with these character sets.
    pub fn reconnect(&mut self, charsets: Charsets) {
        self.assembler.forget_unfinished();
        self.statements.charsets = charsets;
    }

    /// Undoes the reading of the last transaction, which was not used. The next server may have another in its place.
    pub fn take_back(&mut self, ended: Ended) {
        self.assembler.take_back();
        if let (Some(xa), Outcome::Commits(work)) = (ended.xa, ended.outcome) {
            self.prepared.insert(xa, work);
        }
    }

    /// Asks the source how it compares the letters of a savepoint's name, if the event has new ones.
    pub async fn prepare_for(&mut self, raw: &RawEvent, source: &Database) -> crate::Result<()> {
        match savepoint_in(raw).filter(|name| !self.letters.knows_all_of(name)) {
            Some(name) => self.letters.learn(&name, source).await,
            None => Ok(()),
        }
    }

    /// Takes the next event, and returns the transaction that it ends.
    pub fn read(&mut self, raw: &RawEvent) -> Result<Option<Ended>, Failure> {
        let Self { assembler, skip_through, kept, statements, letters, .. } = self;
        let assembled = assembler.read(raw, |part, at| {
            let (header, body, piece) = match part {
                Part::Within(header, body, piece) => (header, body, piece),
                Part::FileBegins(_, Some(restarted)) => {
                    statements.forget_server(restarted);
                    return Ok(());
                }
                Part::Format(_) | Part::FileBegins(_, None) => return Ok(()),
            };
            if !body.fragments.is_empty() && !matches!(piece, Piece::Content(Content::Fragment)) {
                return Err(Failure::Log(Fragments::INCOMPLETE));
            }
            match piece {
                Piece::Begin => {
                    let position = at.position_with(header.gtid).map_err(Unreadable::from)?;
                    body.is_skipped = position <= *skip_through && header.xa.is_none();
                }
                Piece::Statement(query) => body.take_query(header, query, statements, letters)?,
                Piece::Content(Content::LoadData) if !body.is_skipped => {
                    body.work.statements.insert(statements.read_load(raw, header.origin)?);
                }
                Piece::Content(content) if !body.is_skipped => body.take_content(content, raw, kept)?,
                Piece::Content(_) | Piece::End => {}
            }
            Ok(())
        })?;
        Ok(assembled.and_then(|assembled| self.end(assembled)))
    }

    /// Whether the transaction at hand lies well within what is skipped.
    pub fn is_skipping(&self) -> bool {
        before_next(self.at().position()) < self.skip_through
    }

    /// Gives up the transaction at hand after an event that cannot be read. Its GTID still counts.
    pub fn pass_over(&mut self, raw: &RawEvent) -> Result<Option<Ended>, Failure> {
        let ended = self.assembler.pass_over(raw)?.and_then(|assembled| self.end(assembled));
        self.read(raw)?;
        Ok(ended)
    }

    fn end(&mut self, Assembled { gtid, header, ending, body }: Assembled<Body>) -> Option<Ended> {
        let position = self.at().position();
        let work = Work { logged_at: position, ..body.work };
        let xa = header.xa.filter(|_| ending != Ending::Passed);
        let prepared = xa.as_ref().and_then(|xa| self.prepared.remove(xa));
        let (outcome, xid) = match ending {
            Ending::Commit(xid) => (Outcome::Commits(work), xid),
            Ending::XaCommit => (prepared.map_or(Outcome::CommitsUnknownXa, Outcome::Commits), None),
            // The rows of tables that cannot roll back are logged in transactions of their own, but statements are not.
            Ending::Rollback if !work.statements.is_empty() => {
                (Outcome::Commits(Work { events: Spool::default(), ..work }), None)
            }
            Ending::Rollback | Ending::Passed | Ending::NewFile => (Outcome::CommitsNothing, None),
            Ending::Prepare => {
                self.prepared.insert(xa.clone().unwrap_or_default(), work);
                (Outcome::CommitsNothing, None)
            }
        };
        let before = self.assembler.before_last().filter(|_| position > self.skip_through)?.clone();
        let has_ddl = ending != Ending::Passed
            && header.phase.map_or(body.changes_a_real_table, |phase| matches!(phase, Phase::Commit { .. }));
        Some(Ended { gtid, before, after: self.at().clone(), xid, has_ddl, outcome, xa })
    }
}

/// The name, with its quotes, of the savepoint that an event sets or rolls back to.
fn savepoint_in(raw: &RawEvent) -> Option<String> {
    let is_query = matches!(raw.header().event_type_raw(), kind::QUERY | kind::COMPRESSED_QUERY);
    let Event::Query(query) = is_query.then(|| Event::decode(raw))?.ok()? else { return None };
    let name = [SAVEPOINT, ROLLBACK_TO].iter().find_map(|verb| query.text.strip_prefix(*verb))?;
    Some(String::from_utf8_lossy(name).into_owned())
}

impl Body {
    fn take_content(&mut self, content: Content, raw: &RawEvent, kept: &KeptTables) -> Result<(), Failure> {
        match content {
            Content::TableMap => match TableMap::identity(&mut Bytes(raw.data()))? {
                (id, table) if kept.admits(&table) => drop(self.filtered_out.remove(&id)),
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

    fn take_query(
        &mut self,
        header: &TransactionHeader,
        query: &Query,
        statements: &mut Statements,
        letters: &Letters,
    ) -> Result<(), Failure> {
        if let Some(name) = query.text.strip_prefix(SAVEPOINT) {
            self.savepoints.set(letters.name(name), self.work.events.length());
        } else if let Some(name) = query.text.strip_prefix(ROLLBACK_TO) {
            self.work.events.truncate(self.savepoints.roll_back_to(&letters.name(name))?)?;
            for map in self.savepoints.last_maps() {
                if !self.filtered_out.contains(&rows::table_id(map)?) {
                    self.work.events.push(kind::TABLE_MAP, 0, map)?;
                }
            }
        } else {
            self.take_statement(header, query, statements);
        }
        Ok(())
    }

    fn take_statement(&mut self, header: &TransactionHeader, query: &Query, statements: &mut Statements) {
        let mut surely_writes = !header.standalone;
        if query.is_ddl() {
            let table_use = query.table_use();
            surely_writes = table_use == Some(TableUse::FillsFromQuery);
            let may_be_temporary = matches!(
                table_use,
                Some(TableUse::Renames(_) | TableUse::CreatesTemporary(_) | TableUse::DropsTemporary(_))
            );
            self.changes_a_real_table |= !query.is_thread_specific && !may_be_temporary;
            statements.see_ddl(query, header.origin);
        }
        if !self.is_skipped {
            let logged = statements.read(query, header.origin);
            self.work.statements.extend((surely_writes || logged.is_understood()).then_some(logged));
        }
    }
}
