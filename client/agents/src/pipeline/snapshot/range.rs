//! Reads one key range of a table in a read view of its own, and keeps its rows until the log has got there.

use std::{
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use ddlgate_binlog::{GtidPosition, gtid::DomainGtid, rows::Selection};
use ddlgate_change::{Snapshot, Statement, Table, schema::TableSchema};
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{Database, Session, create_text::to_import, dictionary::Dictionary, literal, quoted};
use mysql_async::{Row, Value, prelude::Queryable};
use tempfile::SpooledTempFile;
use tokio::sync::Notify;

use super::view::{View, Window, Wish};
use crate::{
    Error,
    definition::{self, Found},
    error::Result,
    pipeline::key::{Key, KeyColumns, part},
};

/// More than this of a range's rows go to a temporary file.
const IN_MEMORY: usize = 8 << 20;
/// For a query that may have to sort, where the key has no index in its order.
const PROBE_TIME: Duration = Duration::from_secs(3600);
/// The length that stands for NULL.
const NULL: u32 = u32::MAX;

/// What all ranges share.
#[derive(Default)]
pub(super) struct Shared {
    /// The connections that no range uses now.
    pub idle: Mutex<Vec<Dictionary>>,
    /// Is told whenever a range has found its end or has been read.
    pub news: Notify,
}

/// One version of a table, on one server.
pub(super) struct Job {
    pub source: Database,
    pub retired: Vec<DomainGtid>,
    pub table: Table,
    pub schema: Arc<TableSchema>,
    pub selection: Selection,
    pub key: Option<KeyColumns>,
    /// If not, the table is one range.
    pub has_ranges: bool,
    /// Whether no cascade joins the table to another, so that it can be held alone.
    pub stands_alone: bool,
}

/// Which range to read.
pub(super) struct Request {
    /// `None` for the first.
    pub above: Option<Key>,
    /// About how many rows it is to have.
    pub rows: u64,
    /// It is given the range's last key as soon as that is known, or `None` if the range goes to the table's end.
    pub through: Arc<OnceLock<Option<Key>>>,
    /// Where the log's reader stands.
    pub after: GtidPosition,
    pub must_be_exact: bool,
}

/// A range as it was read.
pub(super) struct Rows {
    pub window: Window,
    /// The table's definition, with its first range.
    pub snapshot: Option<Snapshot>,
    /// How many rows the source takes the whole table to have.
    pub estimate: u64,
    /// When it was read, in seconds since 1970.
    pub seconds: u32,
    pub count: u64,
    pub bytes: u64,
    spool: BufReader<SpooledTempFile>,
}

/// Why a range was not read.
pub(super) enum Unread {
    /// A DDL or a lock is in the way, or the source is away. That passes by itself.
    Busy(String),
    Failed(String),
}

impl From<Error> for Unread {
    fn from(error: Error) -> Self {
        const LOCK_WAIT_DEADLOCK_OR_NEW_DEFINITION: [u16; 3] = [1205, 1213, 1412];
        match error {
            Error::Server(ServerError::Disconnected(cause)) => Self::Busy(cause),
            Error::Server(ServerError::Refused(refusal))
                if LOCK_WAIT_DEADLOCK_OR_NEW_DEFINITION.contains(&refusal.code) =>
            {
                Self::Busy(refusal.message)
            }
            other => Self::Failed(other.to_string()),
        }
    }
}

impl Job {
    pub async fn read(&self, shared: &Shared, request: Request) -> std::result::Result<Rows, Unread> {
        let idle = shared.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut dictionary = match idle {
            Some(dictionary) => dictionary,
            None => connect(&self.source).await?,
        };
        let snapshot =
            if request.above.is_none() { Some(definition(&mut dictionary, &self.table).await?) } else { None };
        let rows = self.read_rows(&mut dictionary.session, shared, &request).await?;
        shared.idle.lock().unwrap_or_else(PoisonError::into_inner).push(dictionary);
        Ok(Rows { snapshot, ..rows })
    }

    async fn read_rows(&self, session: &mut Session, shared: &Shared, request: &Request) -> Result<Rows> {
        let Table { database, name } = &self.table;
        let (table, above) = (&format!("{}.{}", quoted(database), quoted(name)), request.above.as_ref());
        let about = format!("table_schema = {} AND table_name = {}", literal(database), literal(name));
        let about = format!("SELECT engine = 'InnoDB', table_rows FROM information_schema.tables WHERE {about}");
        let (is_transactional, estimate): (Option<bool>, Option<u64>) =
            session.rows(&about).await?.pop().unwrap_or_default();
        session.run("SET character_set_results = binary").await?;

        let key = self.key.as_ref().filter(|_| self.has_ranges);
        let through = match key {
            Some(key) => self.last_key(session, (table, key), above, request.rows).await?,
            None => None,
        };
        let range = key.map_or("TRUE".into(), |key| key.sql_range(above, through.as_ref()));
        let _ = request.through.set(through);
        shared.news.notify_one();

        let wish = &Wish {
            source: &self.source,
            retired: &self.retired,
            table,
            after: &request.after,
            is_transactional: is_transactional == Some(true),
            has_key: self.key.is_some(),
            must_be_exact: request.must_be_exact,
        };
        let view = View::open(session, wish).await?;
        let list = self.selection.list(0..self.schema.columns.len() + self.schema.hidden_columns.len());
        let mut answer = session.connection.query_iter(format!("SELECT {list} FROM {table} WHERE {range}")).await?;
        let (mut spool, mut count) = (BufWriter::with_capacity(64 << 10, SpooledTempFile::new(IN_MEMORY)), 0);
        while let Some(row) = answer.next().await? {
            write_row(&mut spool, &row).map_err(Error::Spool)?;
            count += 1;
        }
        answer.drop_result().await?;
        let window = view.close(session, wish).await?;
        session.run("SET character_set_results = utf8mb4").await?;

        let mut spool = spool.into_inner().map_err(|error| Error::Spool(error.into_error()))?;
        let bytes = spool.stream_position().and_then(|bytes| spool.rewind().map(|()| bytes)).map_err(Error::Spool)?;
        let seconds = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs() as u32);
        Ok(Rows {
            window,
            snapshot: None,
            estimate: estimate.unwrap_or(0),
            seconds,
            count,
            bytes,
            spool: BufReader::new(spool),
        })
    }

    /// The key so many rows on, if the table has that many more.
    async fn last_key(
        &self,
        session: &mut Session,
        (table, key): (&str, &KeyColumns),
        above: Option<&Key>,
        rows: u64,
    ) -> Result<Option<Key>> {
        let (list, range, order) = (self.selection.list(key.indexes()), key.sql_range(above, None), key.sql_order());
        let sql = format!("SELECT {list} FROM {table} WHERE {range} ORDER BY {order} LIMIT 1 OFFSET {}", rows - 1);
        let Some(row) = session.rows_within::<Row>(PROBE_TIME, &sql).await?.pop() else { return Ok(None) };
        let parts =
            key.indexes().zip(cells(&row)).map(|(index, cell)| self.selection.value(index, cell).ok().flatten());
        let last: Option<Key> = parts.map(|value| value.as_ref().map(part)).collect();
        last.map(Some).ok_or_else(|| {
            Error::UnreadableData("the source gives a key that does not fit the table's schema in the feed".into())
        })
    }
}

impl Rows {
    /// Reads the next row into the buffer, and returns its cells.
    pub fn next<'a>(
        &mut self,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<impl Iterator<Item = Option<&'a [u8]>> + use<'a>> {
        let mut length = [0; 8];
        self.spool.read_exact(&mut length)?;
        buffer.resize(u64::from_le_bytes(length) as usize, 0);
        self.spool.read_exact(buffer)?;
        let mut rest = &buffer[..];
        Ok(std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let length = Some(u32::from_le_bytes(*length)).filter(|length| *length != NULL);
            let cell;
            (cell, rest) = after.split_at_checked(length.unwrap_or(0) as usize)?;
            Some(length.map(|_| cell))
        }))
    }
}

fn cells(row: &Row) -> impl Iterator<Item = Option<&[u8]>> {
    (0..row.len()).map(|index| if let Some(Value::Bytes(bytes)) = row.as_ref(index) { Some(&bytes[..]) } else { None })
}

/// A row is its length and its cells, and a cell is its length and its bytes.
fn write_row(spool: &mut impl Write, row: &Row) -> io::Result<()> {
    let length: usize = cells(row).map(|cell| size_of::<u32>() + cell.map_or(0, <[u8]>::len)).sum();
    spool.write_all(&(length as u64).to_le_bytes())?;
    cells(row).try_for_each(|cell| {
        spool.write_all(&cell.map_or(NULL, |bytes| bytes.len() as u32).to_le_bytes())?;
        spool.write_all(cell.unwrap_or_default())
    })
}

async fn connect(source: &Database) -> Result<Dictionary> {
    let mut dictionary = Dictionary::open(source).await?;
    dictionary.session.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
    dictionary.session.run("SET sql_big_selects = 1, sql_safe_updates = 0, completion_type = 0").await?;
    Ok(dictionary)
}

/// What the source shows of a table and its database now.
pub(super) async fn definition(dictionary: &mut Dictionary, table: &Table) -> std::result::Result<Snapshot, Unread> {
    let database = create_statement(dictionary, &table.database, "").await?;
    let table = create_statement(dictionary, &table.database, &table.name).await?;
    Ok(Snapshot { dialect: dictionary.dialect, database, table, may_defer_indexes: false })
}

/// An empty name stands for the database.
pub(super) async fn create_statement(
    dictionary: &mut Dictionary,
    database: &str,
    name: &str,
) -> std::result::Result<Statement, Unread> {
    match definition::read(dictionary, &(database.into(), name.into())).await? {
        Some(Found::Definition(sql)) => Ok(to_import(database, &sql, &dictionary.version)),
        Some(Found::Unreadable(why)) => Err(Unread::Failed(why)),
        Some(Found::View | Found::Nothing) => Err(Unread::Failed("the source has no such table".into())),
        None => Err(Unread::Busy("a DDL has it locked".into())),
    }
}
