//! Decodes a committed transaction with the schemas of its moment.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
    sync::Arc,
};

use ddlgate_binlog::{
    Unreadable,
    event::kind,
    gtid::Gtid,
    rows,
    rows::{Field, Plan, RowsEvent, TableMap},
    transaction::{Ended, Outcome, Record, Work},
};
use ddlgate_change::{Origin, Sink, schema::TableSchema};
use ddlgate_client::{PlanCache, Reason, Table};
use ddlgate_mysql::charsets::CharsetDecoders;

use super::{Options, delivery::Delivery, feed::Feed};
use crate::{Error, error::Result, shell};

const PLANS: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();

pub(super) struct Decoder {
    plans: PlanCache<(Arc<TableSchema>, Plan)>,
    /// Plans go by the hash of a name, since a server with many tables keeps giving them new ids.
    hasher: RandomState,
    pub decoders: CharsetDecoders,
}

/// Why a transaction cannot be decoded.
pub(super) enum Undecodable {
    /// The producer may yet fill in the schema. It cannot once a later DDL has changed the table.
    Unknown {
        error: Error,
        is_outdated: bool,
    },
    Failed(Error),
}

/// A table whose map a transaction has given.
struct Mapped {
    map: Vec<u8>,
    table: Table,
    schema: Arc<TableSchema>,
    fields: Vec<Field>,
    columns: Vec<Arc<str>>,
}

/// Why a table has no plan.
enum NoPlan {
    NoTable,
    Unknown(String),
    NoCharset(String),
    Failed(Error),
}

/// A transaction, as an error names it.
#[derive(Clone, Copy)]
struct TransactionAt {
    gtid: Gtid,
    position: u64,
    /// Its rows have the schemas of this position.
    schemas_at: u64,
}

impl Decoder {
    pub fn new(feed: &Feed, options: &Options) -> Self {
        let mut plans = PlanCache::new(&options.feed, PLANS);
        plans.set_incarnation(feed.consumer.incarnation());
        let decoders = CharsetDecoders::new(options.source.clone(), Default::default());
        Self { plans, hasher: RandomState::new(), decoders }
    }

    /// Does all that may wait or fail for want of a schema, so that no transaction is delivered in part.
    pub async fn prepare(&mut self, ended: &mut Ended, feed: &Feed) -> std::result::Result<(), Undecodable> {
        let (gtid, position) = (ended.gtid, ended.after.position());
        if matches!(ended.outcome, Outcome::CommitsUnknownXa) {
            let problem = "it commits an XA transaction whose rows are no longer in the source's log";
            return Err(stuck(gtid, position, problem).into());
        }
        let Some((place, work)) = work_of(ended, feed) else { return Ok(()) };
        let mut last_map = Vec::new();
        for record in work.events.records().map_err(Error::Spool)? {
            let Record { kind, body, .. } = record.map_err(Error::Spool)?;
            if kind == kind::TABLE_MAP && body != last_map {
                self.fields(&body, place, feed).await?;
                last_map = body;
            }
        }
        Ok(())
    }

    /// Writes the rows of a transaction that [`Self::prepare`] has passed.
    pub async fn deliver(
        &mut self,
        ended: &mut Ended,
        feed: &Feed,
        delivery: &mut Delivery<'_, impl Sink>,
    ) -> Result<()> {
        let xid = ended.xid;
        let Some((place, work)) = work_of(ended, feed) else { return Ok(()) };
        let mut tables: HashMap<u64, Mapped> = HashMap::new();
        let gtid = (!matches!(place.gtid, Gtid::Anonymous(_))).then(|| place.gtid.to_string());
        for record in work.events.records().map_err(Error::Spool)? {
            let Record { kind, seconds, body } = record.map_err(Error::Spool)?;
            let id = rows::table_id(&body).map_err(|problem| place.unreadable(&problem))?;
            if kind == kind::TABLE_MAP {
                if tables.get(&id).is_none_or(|mapped| mapped.map != body) {
                    let (table, schema, fields) = self.fields(&body, place, feed).await?;
                    let columns = fields.iter().map(|field| field.name.clone()).collect();
                    tables.insert(id, Mapped { map: body, table, schema, fields, columns });
                }
                continue;
            }
            let Some(Mapped { table, schema, fields, columns, .. }) = tables.get(&id) else {
                // A statement that changed no row may end with an event for no table.
                match RowsEvent::decode(kind, &body) {
                    Ok(event) if event.is_empty() => continue,
                    _ => return Err(place.unreadable(&Unreadable::Misplaced("rows have no table map"))),
                }
            };
            let event = RowsEvent::decode(kind, &body).map_err(|problem| place.unreadable(&problem))?;
            let origin =
                Origin { table, schema, columns, seconds, position: place.position, gtid: gtid.as_deref(), xid };
            for change in event.changes(fields) {
                let change = change.map_err(|problem| place.misfit(table, &problem.to_string(), feed))?;
                delivery.write(&origin, change).await?;
            }
        }
        Ok(())
    }

    async fn fields(
        &mut self,
        table_map: &[u8],
        place: TransactionAt,
        feed: &Feed,
    ) -> std::result::Result<(Table, Arc<TableSchema>, Vec<Field>), Undecodable> {
        let map = TableMap::decode(table_map, feed.naming.dialect).map_err(|problem| place.unreadable(&problem))?;
        let make = async |schema: &TableSchema| {
            let plan = Plan::new(schema, &mut self.decoders).await.map_err(|error| NoPlan::Failed(error.into()))?;
            plan.unreadable_text()
                .map_or(Ok((Arc::new(schema.clone()), plan)), |problem| Err(NoPlan::NoCharset(problem)))
        };
        let id = self.hasher.hash_one(&map.table);
        self.plans.extend(id, &map.table, feed.unchanged(&map.table));
        let (unknown, is_outdated) = match self.plans.plan(&feed.client, id, &map.table, place.schemas_at, make).await {
            Ok((schema, plan)) => {
                let fields = plan.fields(&map).map_err(|problem| place.misfit(&map.table, &problem, feed))?;
                return Ok((map.table, schema.clone(), fields));
            }
            // The producer calls a table unknown as soon as it sees rows of it, unless it imports nothing.
            Err(NoPlan::NoTable) => ("the feed has no such table there".into(), true),
            Err(NoPlan::Unknown(problem)) => {
                let table = feed.naming.table(&map.table.database, &map.table.name);
                (problem, feed.changes.last_of(&table) > place.position)
            }
            Err(NoPlan::NoCharset(problem)) => (problem, false),
            Err(NoPlan::Failed(error)) => return Err(error.into()),
        };
        let import =
            format!("`ddlgate schema import --feed {} --position {}`", shell::word(&feed.name), place.schemas_at);
        let mut cure = format!("Give its definition of that moment to {import}, or leave it out with --exclude");
        let not_understood = feed.client.status(&feed.name).await.map_err(Error::from)?.ddls_not_understood;
        if let Some(ddl) = not_understood.iter().rfind(|ddl| ddl.position <= place.schemas_at) {
            let (position, ordinal, feed) = (ddl.position, ddl.ordinal, shell::word(&feed.name));
            cure += &format!(
                ". If the DDL at {position} left it alone, name the tables that it changed, with `ddlgate ddl tables \
                 {position} --ordinal {ordinal} --feed {feed} --reason checked DB.TABLE`"
            );
        }
        Err(Undecodable::Unknown { error: place.undecodable(&map.table, &unknown, &cure), is_outdated })
    }
}

fn work_of<'a>(ended: &'a mut Ended, feed: &Feed) -> Option<(TransactionAt, &'a mut Work)> {
    let Outcome::Commits(work) = &mut ended.outcome else { return None };
    Some((
        TransactionAt {
            gtid: ended.gtid,
            position: ended.after.position(),
            schemas_at: work.schemas_at(feed.beginning),
        },
        work,
    ))
}

impl From<Error> for Undecodable {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Undecodable> for Error {
    fn from((Undecodable::Unknown { error, .. } | Undecodable::Failed(error)): Undecodable) -> Self {
        error
    }
}

impl From<ddlgate_client::Error> for NoPlan {
    fn from(refusal: ddlgate_client::Error) -> Self {
        match refusal.reason() {
            Some(Reason::TableNotFound) => Self::NoTable,
            Some(Reason::SchemaUnknown) => Self::Unknown(refusal.to_string()),
            _ => Self::Failed(refusal.into()),
        }
    }
}

impl TransactionAt {
    /// An import cannot change a known schema at a position that is stable.
    fn misfit(&self, table: &Table, problem: &str, feed: &Feed) -> Error {
        let cure = format!(
            "Pass these rows with --exclude. For later ones, give its definition to `ddlgate schema import --feed {}` \
             with a --position above the feed's watermark",
            shell::word(&feed.name)
        );
        self.undecodable(table, problem, &cure)
    }

    fn undecodable(&self, Table { database, name }: &Table, problem: &str, cure: &str) -> Error {
        let Self { position, gtid, .. } = self;
        Error::Config(format!(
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
    Error::Config(format!(
        "stopped before position {position} ({gtid}): {problem}. To go on without this transaction, use a new tier \
         from `ddlgate tier create --initial-checkpoint {position}`"
    ))
}
