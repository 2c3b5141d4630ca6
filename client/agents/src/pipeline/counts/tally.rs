//! The rows of a stretch, table by table.

use std::collections::{BTreeMap, HashMap};

use ddlgate_binlog::{
    GtidPosition,
    event::kind,
    gtid::Gtid,
    rows::{self, Field, RowsEvent, TableMap},
    transaction::{Ended, Outcome, Record, Work},
};
use ddlgate_client::{
    Table,
    proto::{Mark, PreparedTransaction, TableRowCounts},
};
use ddlgate_sql::Dialect;

use crate::{Error, error::Result, pipeline::reader::Reader};

const MAPS_KEPT: usize = 4_096;

/// `None` stands for any table.
type Counts = BTreeMap<Option<Table>, TableRowCounts>;

#[derive(Default)]
pub(super) struct Tally {
    pub rows: u64,
    /// For the first mark.
    pub empty_tables: Vec<u64>,
    tables: Counts,
    prepared: Vec<PreparedTransaction>,
    rolled_back: Vec<PreparedTransaction>,
    /// The last GTID of each domain or server, in this stretch and in the one before.
    last_gtids: [Vec<Gtid>; 2],
    /// The last map of each table id.
    maps: HashMap<u64, Mapped>,
}

struct Mapped {
    body: Vec<u8>,
    table: Table,
    fields: Vec<Field>,
}

/// One transaction.
pub(super) struct Counted {
    gtid: Gtid,
    tables: Counts,
    xa: Option<Xa>,
}

enum Xa {
    Prepares(PreparedTransaction),
    Commits(Vec<u8>),
    RollsBack(Vec<u8>),
}

impl Tally {
    pub fn after(mark: Mark) -> Self {
        Self { prepared: mark.prepared, ..Self::default() }
    }

    /// The rows of an XA transaction count where it is prepared, since a connector sends them there.
    pub fn count(&mut self, ended: &mut Ended, reader: &mut Reader) -> Result<Counted> {
        let (gtid, dialect, mut tables) = (ended.gtid, reader.feed.naming.dialect, Counts::new());
        let is_known = |xid: &[u8]| self.prepared.iter().any(|known| known.xid == xid);
        let prepared = ended.xa.as_ref().and_then(|xid| reader.prepared(xid));
        let xa = match (ended.xa.clone(), prepared, &mut ended.outcome) {
            (Some(xid), Some(work), _) => {
                self.count_work(work, dialect, &mut tables)?;
                let (after, position, gtid) = (ended.before.to_string(), ended.after.position(), gtid.to_string());
                Some(Xa::Prepares(PreparedTransaction { xid, after, position, gtid }))
            }
            (Some(xid), _, Outcome::CommitsNothing) => Some(Xa::RollsBack(xid)),
            (Some(xid), ..) if is_known(&xid) => Some(Xa::Commits(xid)),
            (xid, _, Outcome::Commits(work)) => {
                self.count_work(work, dialect, &mut tables)?;
                if xid.is_some() && work.schemas_at(0) + 1 < ended.after.position() {
                    tables.values_mut().for_each(|counts| *counts = doubt(PREPARED_EARLIER));
                }
                None
            }
            (_, _, Outcome::CommitsUnknownXa) => {
                tables.insert(None, doubt(PREPARED_EARLIER));
                None
            }
            (None, _, Outcome::CommitsNothing) => None,
        };
        Ok(Counted { gtid, tables, xa })
    }

    fn count_work(&mut self, work: &mut Work, dialect: Dialect, tables: &mut Counts) -> Result<()> {
        for statement in &work.statements {
            let written = match statement.writes.as_ref().filter(|writes| writes.stored_function.is_none()) {
                Some(writes) => Vec::from_iter(writes.tables.iter().map(|(it, name)| Some(Table::new(it, name)))),
                None => vec![None],
            };
            let may_cascade = statement.writes.as_ref().is_none_or(|writes| writes.changes_old_rows);
            for table in written {
                let counts = tables.entry(table).or_default();
                counts.doubt = "a change was logged as a statement; set binlog_format=ROW".into();
                counts.may_cascade += u64::from(may_cascade);
            }
        }
        if self.maps.len() > MAPS_KEPT {
            self.maps.clear();
        }
        for record in work.events.records().map_err(Error::Spool)? {
            let Record { kind, body, .. } = record.map_err(Error::Spool)?;
            if self.count_event(kind, body, dialect, tables).is_none() {
                tables.insert(None, doubt("the source's log has rows that cannot be read"));
            }
        }
        Ok(())
    }

    fn count_event(&mut self, kind: u8, body: Vec<u8>, dialect: Dialect, tables: &mut Counts) -> Option<()> {
        let id = rows::table_id(&body).ok()?;
        if kind == kind::TABLE_MAP {
            if self.maps.get(&id).is_none_or(|known| known.body != body) {
                self.maps.remove(&id);
                let map = TableMap::decode(&body, dialect).ok()?;
                self.maps.insert(id, Mapped { fields: map.bare_fields(), table: map.table, body });
            }
            return Some(());
        }
        let event = RowsEvent::decode(kind, &body).ok()?;
        let Some(Mapped { table, fields, .. }) = self.maps.get(&id) else { return event.is_empty().then_some(()) };
        let counts = tables.entry(Some(table.clone())).or_default();
        let count = match event.is_whole().then(|| event.count(fields)) {
            Some(Ok(count)) => count,
            unread => {
                counts.doubt = match unread {
                    None => "the log lacks values of a row; set binlog_row_image=FULL and binlog_row_value_options=''",
                    Some(_) => "its rows in the source's log cannot be counted",
                }
                .into();
                1
            }
        };
        counts.may_cascade += if event.may_cascade() { count } else { 0 };
        match event.images() {
            (true, true) => counts.updates += count,
            (true, false) => counts.deletes += count,
            _ => counts.inserts += count,
        }
        Some(())
    }

    /// Whether a reader could not tell this transaction's order among those of the stretch, or whether its rows cascade.
    pub fn must_end_before(&self, Counted { gtid, tables, .. }: &Counted) -> bool {
        let cascades =
            |counts: &TableRowCounts| (counts.updates + counts.deletes > 0).then_some(counts.may_cascade > 0);
        let is_unlike = |(table, counts)| {
            self.tables.get(table).and_then(cascades).zip(cascades(counts)).is_some_and(|(one, other)| one != other)
        };
        let last = self.last_gtids.iter().flatten().find(|last| last.is_in_sequence_with(*gtid));
        last.is_none_or(|last| last.number() > gtid.number()) || tables.iter().any(is_unlike)
    }

    pub fn add(&mut self, Counted { gtid, tables, xa }: Counted) {
        self.last_gtids[0].retain(|last| !last.is_in_sequence_with(gtid));
        self.last_gtids[0].push(gtid);
        for (table, TableRowCounts { inserts, updates, deletes, may_cascade, doubt, .. }) in tables {
            let sum = self.tables.entry(table).or_default();
            (sum.inserts, sum.updates, sum.deletes) =
                (sum.inserts + inserts, sum.updates + updates, sum.deletes + deletes);
            sum.may_cascade += may_cascade;
            sum.doubt = if doubt.is_empty() { std::mem::take(&mut sum.doubt) } else { doubt };
            self.rows += inserts + updates + deletes;
        }
        match xa {
            Some(Xa::Prepares(prepared)) => self.prepared.push(prepared),
            Some(Xa::Commits(xid)) => self.prepared.retain(|known| known.xid != xid),
            Some(Xa::RollsBack(xid)) => self.rolled_back.extend(self.prepared.extract_if(.., |known| known.xid == xid)),
            None => {}
        }
    }

    /// Ends the stretch here, and begins the next.
    pub fn mark(&mut self, at: &GtidPosition) -> Mark {
        let tables = std::mem::take(&mut self.tables).into_iter();
        let tables = tables.map(|(table, counts)| TableRowCounts { table: table.map(|it| it.to_wire()), ..counts });
        self.last_gtids = [Vec::new(), std::mem::take(&mut self.last_gtids[0])];
        self.rows = 0;
        Mark {
            position: at.position(),
            source_position: at.to_string(),
            tables: tables.collect(),
            prepared: self.prepared.clone(),
            empty_tables: std::mem::take(&mut self.empty_tables),
            rolled_back: std::mem::take(&mut self.rolled_back),
        }
    }
}

const PREPARED_EARLIER: &str = "an XA transaction commits that was prepared before the tier began";

fn doubt(why: &str) -> TableRowCounts {
    TableRowCounts { doubt: why.into(), may_cascade: 1, ..TableRowCounts::default() }
}
