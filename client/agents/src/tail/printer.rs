//! Decodes a committed transaction with the schemas of its moment.

use std::{collections::HashMap, num::NonZeroUsize};

use ddlgate_client::{Client, PlanCache, Reason, Table};
use ddlgate_sql::Dialect;

use super::{
    Options,
    feed::Feed,
    line::{self, Origin},
    output::Output,
    spool::Record,
    transactions::{Ended, Outcome, Work},
};
use crate::{
    Error,
    binlog::{Unreadable, event::kind},
    error::Result,
    gtid::Gtid,
    rows::{self, Alphabets, Field, Plan, RowsEvent, TableMap},
};

const PLANS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub(super) struct Printer {
    client: Client,
    feed: String,
    dialect: Dialect,
    pub feed_begins: u64,
    skip_statements: bool,
    plans: PlanCache<Plan>,
    pub alphabets: Alphabets,
}

/// A transaction, as an error names it.
#[derive(Clone, Copy)]
struct Place {
    gtid: Gtid,
    position: u64,
    /// Its rows have the schemas of this position.
    schemas_at: u64,
}

impl Printer {
    pub fn new(feed: &Feed, options: &Options) -> Self {
        let mut plans = PlanCache::new(&options.feed, PLANS);
        plans.set_incarnation(feed.consumer.incarnation());
        Self {
            client: feed.client.clone(),
            feed: options.feed.clone(),
            dialect: feed.dialect,
            feed_begins: feed.beginning,
            skip_statements: options.skip_statements,
            plans,
            alphabets: Alphabets::new(options.source.clone(), Default::default()),
        }
    }

    /// Does all that may wait or fail for want of a schema, so that no transaction is printed in part.
    pub async fn prepare(&mut self, ended: &mut Ended) -> Result<()> {
        let (gtid, position) = (ended.gtid, ended.after.position());
        if matches!(ended.outcome, Outcome::CommitsUnknownXa) {
            return Err(stuck(
                gtid,
                position,
                "it commits an XA transaction whose rows are no longer in the source's log",
            ));
        }
        let Some((place, work)) = self.work_of(ended) else { return Ok(()) };
        if work.has_statements && self.skip_statements {
            tracing::warn!(%gtid, position, "leaving out row changes that were logged as statements");
        } else if work.has_statements {
            let problem = "it logs row changes as statements, which do not hold the rows. Set binlog_format=ROW on the \
                           source; --skip-statements leaves such changes out";
            return Err(stuck(gtid, position, problem));
        }
        let mut last_map = Vec::new();
        for record in work.events.records().map_err(Error::Spool)? {
            let Record { kind, body, .. } = record.map_err(Error::Spool)?;
            if kind == kind::TABLE_MAP && body != last_map {
                self.fields(&body, place).await?;
                last_map = body;
            }
        }
        Ok(())
    }

    pub async fn print(&mut self, ended: &mut Ended, output: &mut Output) -> Result<()> {
        let mut own_lines_from = output.lines.len();
        let printed = self.print_lines(ended, output, &mut own_lines_from).await;
        if printed.is_err() {
            output.lines.truncate(own_lines_from);
        } else if output.is_full() {
            output.flush().await?;
        }
        printed
    }

    async fn print_lines(&mut self, ended: &mut Ended, output: &mut Output, own_lines_from: &mut usize) -> Result<()> {
        let xid = ended.xid;
        let Some((place, work)) = self.work_of(ended) else { return Ok(()) };
        let mut tables: HashMap<u64, (Vec<u8>, Table, Vec<Field>)> = HashMap::new();
        let (mut count, mut last_line) = (0, None);
        for record in work.events.records().map_err(Error::Spool)? {
            let Record { kind, seconds, body } = record.map_err(Error::Spool)?;
            let id = rows::table_id(&body).map_err(|problem| place.unreadable(&problem))?;
            if kind == kind::TABLE_MAP {
                if tables.get(&id).is_none_or(|(map, ..)| *map != body) {
                    let (table, fields) = self.fields(&body, place).await?;
                    tables.insert(id, (body, table, fields));
                }
                continue;
            }
            let Some((_, table, fields)) = tables.get(&id) else {
                // A statement that changed no row may end with an event for no table.
                match RowsEvent::decode(kind, &body) {
                    Ok(event) if event.is_empty() => continue,
                    _ => return Err(place.unreadable(&Unreadable::Misplaced("rows have no table map"))),
                }
            };
            let event = RowsEvent::decode(kind, &body).map_err(|problem| place.unreadable(&problem))?;
            for change in event.changes(fields) {
                let change = change.map_err(|problem| self.misfit(table, place, &problem.to_string()))?;
                let origin = Origin { table, seconds, xid, offset: count, position: place.position, gtid: place.gtid };
                let start = output.lines.len();
                if line::write(&mut output.lines, &origin, fields, change).map_err(Error::Output)? {
                    (count, last_line) = (count + 1, Some(start));
                }
                // The last line may yet turn out to be the one that commits.
                if let Some(start) = last_line.filter(|_| output.is_full()) {
                    (*own_lines_from, last_line) = (0, Some(0));
                    output.flush_before(start).await?;
                }
            }
        }
        if last_line.is_some() {
            line::mark_as_commit(&mut output.lines);
        }
        Ok(())
    }

    fn work_of<'a>(&self, ended: &'a mut Ended) -> Option<(Place, &'a mut Work)> {
        let Outcome::Commits(work) = &mut ended.outcome else { return None };
        // An XA transaction that was prepared before the feed began has kept its tables as they were then.
        let schemas_at = (work.logged_at - 1).max(self.feed_begins);
        Some((Place { gtid: ended.gtid, position: ended.after.position(), schemas_at }, work))
    }

    async fn fields(&mut self, table_map: &[u8], place: Place) -> Result<(Table, Vec<Field>)> {
        let map = TableMap::decode(table_map, self.dialect).map_err(|problem| place.unreadable(&problem))?;
        let make = async |schema: &_| Plan::new(schema, &mut self.alphabets).await;
        let unknown = match self.plans.plan(&self.client, map.id, &map.table, place.schemas_at, make).await {
            Ok(plan) => match plan.unreadable_text() {
                Some(problem) => problem,
                None => {
                    let fields = plan.fields(&map).map_err(|problem| self.misfit(&map.table, place, &problem))?;
                    return Ok((map.table, fields));
                }
            },
            Err(Error::Coordinator(refusal)) if refusal.reason() == Some(Reason::TableNotFound) => {
                "the feed has no such table there".into()
            }
            Err(Error::Coordinator(refusal)) if refusal.reason() == Some(Reason::SchemaUnknown) => refusal.to_string(),
            Err(error) => return Err(error),
        };
        let import = format!("`ddlgate schema import --feed {} --position {}`", self.feed, place.schemas_at);
        let mut cure = format!("Give its definition of that moment to {import}, or leave it out with --exclude");
        let not_understood = self.client.status(&self.feed).await?.ddls_not_understood;
        if let Some(ddl) = not_understood.iter().rfind(|ddl| ddl.position <= place.schemas_at) {
            let (position, ordinal, feed) = (ddl.position, ddl.ordinal, crate::shell::word(&self.feed));
            cure += &format!(
                ". If the DDL at {position} left it alone, name the tables that it changed, with `ddlgate ddl tables \
                 {position} --ordinal {ordinal} --feed {feed} --reason checked DB.TABLE`"
            );
        }
        Err(place.undecodable(&map.table, &unknown, &cure))
    }

    /// An import cannot change a known schema at a position that is stable.
    fn misfit(&self, table: &Table, place: Place, problem: &str) -> Error {
        let cure = format!(
            "Pass these rows with --exclude. For later ones, give its definition to `ddlgate schema import --feed {}` \
             with a --position above the feed's watermark",
            self.feed
        );
        place.undecodable(table, problem, &cure)
    }
}

impl Place {
    fn undecodable(&self, Table { database, name }: &Table, problem: &str, cure: &str) -> Error {
        let Self { position, gtid, .. } = self;
        Error::Unsuitable(format!(
            "stopped before position {position} ({gtid}), where the rows of {database}.{name} cannot be decoded: \
             {problem}. {cure}"
        ))
    }

    fn unreadable(&self, problem: &Unreadable) -> Error {
        stuck(self.gtid, self.position, &problem.to_string())
    }
}

/// Why the tier cannot pass a transaction, and how to go on without it.
fn stuck(gtid: Gtid, position: u64, problem: &str) -> Error {
    Error::Unsuitable(format!(
        "stopped before position {position} ({gtid}): {problem}. To go on without this transaction, use a new tier \
         from `ddlgate tier create --initial-checkpoint {position}`"
    ))
}
