//! Gives each table map of a transaction the schema of its moment.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    num::NonZeroUsize,
    sync::Arc,
};

use ddlgate_binlog::{
    Unreadable,
    gtid::Gtid,
    rows,
    rows::{Field, Plan, TableMap},
};
use ddlgate_change::schema::TableSchema;
use ddlgate_client::{PlanCache, Reason, Table};
use ddlgate_mysql::{Database, charsets::CharsetDecoders};

use super::feed::Feed;
use crate::{Error, error::Result, shell};

const PLANS: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();

pub(super) struct Decoder {
    plans: PlanCache<(Arc<TableSchema>, Plan)>,
    /// Plans go by the hash of a name, since a server with many tables keeps giving them new ids.
    hasher: RandomState,
    pub decoders: CharsetDecoders,
    keeps_stored_values: bool,
    /// The last map of each table id, for as long as the catalog has this revision.
    maps: (u64, HashMap<u64, Mapped>),
}

/// Why a table's rows cannot be decoded.
pub(super) enum Undecodable {
    /// The producer may yet fill in the schema. It cannot once a later DDL has changed the table.
    Unknown {
        error: Error,
        is_outdated: bool,
    },
    Failed(Error),
}

struct Mapped {
    map: Vec<u8>,
    table: Arc<Table>,
    /// The position of the last transaction that gave this map.
    given_at: u64,
    layout: Option<Arc<Layout>>,
}

/// How the rows of one table map are read.
pub(super) struct Layout {
    /// As the log spells it.
    pub table: Table,
    pub schema: Arc<TableSchema>,
    pub fields: Vec<Field>,
    pub columns: Vec<Arc<str>>,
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
pub(super) struct TransactionAt {
    pub gtid: Gtid,
    pub position: u64,
    /// Its rows have the schemas of this position.
    pub schemas_at: u64,
}

impl Decoder {
    pub fn new(feed: &Feed, source: &Database, keeps_stored_values: bool) -> Self {
        let mut plans = PlanCache::new(&feed.name, PLANS);
        plans.set_incarnation(&feed.incarnation);
        let decoders = CharsetDecoders::new(source.clone(), Default::default());
        Self { plans, hasher: RandomState::new(), decoders, keeps_stored_values, maps: Default::default() }
    }

    /// Call it before each transaction.
    pub fn forget_outdated_maps(&mut self, feed: &Feed) {
        if self.maps.0 != feed.catalog.revision || self.maps.1.len() > PLANS.get() {
            self.maps = (feed.catalog.revision, HashMap::new());
        }
    }

    /// Takes the body of a table map.
    pub fn see_map(&mut self, map: Vec<u8>, at: TransactionAt, feed: &Feed) -> Result<()> {
        let id = rows::table_id(&map).map_err(|problem| at.unreadable(&problem))?;
        match self.maps.1.get_mut(&id).filter(|known| known.map == map) {
            Some(known) => known.given_at = at.position,
            None => {
                let Table { database, name } = TableMap::table_of(&map).map_err(|problem| at.unreadable(&problem))?;
                let table = Arc::new(feed.naming.table(&database, &name));
                self.maps.1.insert(id, Mapped { map, table, given_at: at.position, layout: None });
            }
        }
        Ok(())
    }

    /// The feed's name for the table that has this id in the transaction.
    pub fn table(&self, id: u64, at: TransactionAt) -> Option<Arc<Table>> {
        self.maps.1.get(&id).filter(|mapped| mapped.given_at == at.position).map(|mapped| mapped.table.clone())
    }

    /// For an id that [`Self::table`] knows.
    pub async fn layout(
        &mut self,
        id: u64,
        at: TransactionAt,
        feed: &mut Feed,
    ) -> std::result::Result<Arc<Layout>, Undecodable> {
        let mapped = &self.maps.1[&id];
        if let Some(layout) = &mapped.layout {
            return Ok(layout.clone());
        }
        let (map, name) = (TableMap::decode(&mapped.map, feed.naming.dialect), mapped.table.clone());
        let layout = Arc::new(self.lay_out(map.map_err(|problem| at.unreadable(&problem))?, at, feed).await?);
        feed.catalog.learn(&name, &layout.schema);
        self.maps.1.entry(id).and_modify(|mapped| mapped.layout = Some(layout.clone()));
        Ok(layout)
    }

    /// How the rows of a schema are read. It fails with a phrase if its text cannot be.
    pub async fn plan(&mut self, schema: &TableSchema) -> Result<std::result::Result<Plan, String>> {
        plan(schema, &mut self.decoders, self.keeps_stored_values).await
    }

    async fn lay_out(
        &mut self,
        map: TableMap,
        at: TransactionAt,
        feed: &Feed,
    ) -> std::result::Result<Layout, Undecodable> {
        let make = async |schema: &TableSchema| {
            let plan = plan(schema, &mut self.decoders, self.keeps_stored_values).await.map_err(NoPlan::Failed)?;
            Ok((Arc::new(schema.clone()), plan.map_err(NoPlan::NoCharset)?))
        };
        let id = self.hasher.hash_one(&map.table);
        self.plans.extend(id, &map.table, feed.unchanged(&map.table));
        let (unknown, is_outdated) = match self.plans.plan(&feed.client, id, &map.table, at.schemas_at, make).await {
            Ok((schema, plan)) => {
                let fields = plan.fields(&map).map_err(|problem| at.misfit(&map.table, &problem, feed))?;
                let columns = fields.iter().map(|field| field.name.clone()).collect();
                return Ok(Layout { table: map.table, schema: schema.clone(), fields, columns });
            }
            // The producer calls a table unknown as soon as it sees rows of it, unless it imports nothing.
            Err(NoPlan::NoTable) => ("the feed has no such table there".into(), true),
            Err(NoPlan::Unknown(problem)) => {
                let table = feed.naming.table(&map.table.database, &map.table.name);
                (problem, feed.changes.last_of(&table) > at.position)
            }
            Err(NoPlan::NoCharset(problem)) => (problem, false),
            Err(NoPlan::Failed(error)) => return Err(error.into()),
        };
        let import = format!("`ddlgate schema import --feed {} --position {}`", shell::word(&feed.name), at.schemas_at);
        let mut cure = format!("Give its definition of that moment to {import}, or leave it out with --exclude");
        let not_understood = feed.client.status(&feed.name).await.map_err(Error::from)?.ddls_not_understood;
        if let Some(ddl) = not_understood.iter().rfind(|ddl| ddl.position <= at.schemas_at) {
            let (position, ordinal, feed) = (ddl.position, ddl.ordinal, shell::word(&feed.name));
            cure += &format!(
                ". If the DDL at {position} left it alone, name the tables that it changed, with `ddlgate ddl tables \
                 {position} --ordinal {ordinal} --feed {feed} --reason checked DB.TABLE`"
            );
        }
        Err(Undecodable::Unknown { error: at.undecodable(&map.table, &unknown, &cure), is_outdated })
    }
}

async fn plan(
    schema: &TableSchema,
    decoders: &mut CharsetDecoders,
    keeps_stored_values: bool,
) -> Result<std::result::Result<Plan, String>> {
    let plan = Plan::new(schema, decoders).await?;
    Ok(match plan.unreadable_text() {
        Some(problem) => Err(problem),
        None if keeps_stored_values => Ok(plan.keeping_stored_values()),
        None => Ok(plan),
    })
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
    pub fn misfit(&self, table: &Table, problem: &str, feed: &Feed) -> Error {
        let cure = format!(
            "Pass these rows with --exclude. For later ones, give its definition to `ddlgate schema import --feed {}` \
             with a --position above the feed's watermark",
            shell::word(&feed.name)
        );
        self.undecodable(table, problem, &cure)
    }

    fn undecodable(&self, Table { database, name }: &Table, problem: &str, cure: &str) -> Error {
        let Self { position, gtid, .. } = self;
        Error::StuckAtEvent(format!(
            "stopped before position {position} ({gtid}), where the rows of {database}.{name} cannot be decoded: \
             {problem}. {cure}"
        ))
    }

    pub fn unreadable(&self, problem: &Unreadable) -> Error {
        stuck(self.gtid, self.position, &problem.to_string())
    }
}

/// Why the tier cannot pass a transaction, and how to go on without it.
pub(super) fn stuck(gtid: Gtid, position: u64, problem: &str) -> Error {
    Error::StuckAtEvent(format!(
        "stopped before position {position} ({gtid}): {problem}. To go on without this transaction, use a new tier \
         from `ddlgate tier create --initial-checkpoint {position}`"
    ))
}
