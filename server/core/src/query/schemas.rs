//! Looking up schemas, projections, and the lists of tables and their versions.

use std::{
    collections::BTreeMap,
    ops::Bound::{Included, Unbounded},
    sync::Arc,
};

use super::{Page, Paging};
use crate::{
    DdlId, Error, Feed, Name, Position, Statement, TableName,
    claims::Queue,
    schema::{Table, Value},
    state::{Imported, State, TableState, Version},
    validate,
};

/// A table's schema at one position.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SchemaView {
    /// The table's name, folded as the feed says.
    pub name: TableName,
    /// The table's identity, which stays the same through renames.
    pub uid: u64,
    /// The position from which this schema holds.
    pub version: Position,
    /// The last position at which it is known to hold.
    pub valid_through: Position,
    /// Its columns, indexes and options.
    pub table: Table,
}

/// Where a column of the wanted shape gets its value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// The field of the written row with this index.
    Field(u32),
    /// This value, since the row predates the column.
    Fill(Value),
}

/// How a row that was written in an older shape of its table reads in a newer one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Projection {
    /// One for each column of the wanted shape.
    pub columns: Vec<(Name, Source)>,
    /// How many fields the written row has.
    pub written_columns: u32,
}

/// What a name stands for from one position on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VersionView {
    /// The name, folded as the feed says.
    pub name: TableName,
    /// The position.
    pub version: Position,
    /// `None` if the name stands for no table.
    pub uid: Option<u64>,
    /// Whether it stands for a view.
    pub is_view: bool,
    /// Why the table's columns are unknown, if they are.
    pub why_unknown: Option<String>,
    /// Only in a history: the import, or else the last DDL, that made the version.
    pub statement: Option<Arc<Statement>>,
    /// Whether an import made the version.
    pub imported: bool,
}

/// The query of [`Feed::list_tables`].
#[derive(Debug, Clone, Default)]
pub struct ListTables {
    /// Empty: every database.
    pub database: Name,
    /// Where the tables must exist. Zero means the stable watermark.
    pub position: Position,
    /// Whether views count as tables.
    pub with_views: bool,
    /// The page that is wanted.
    pub paging: Paging,
}

/// Whose history is wanted.
#[derive(Debug, Clone)]
pub enum Subject {
    /// Every table that had this name.
    Name(TableName),
    /// One table, under all its names.
    Uid(u64),
    /// Every table, as far as its versions begin above a position.
    After(Position),
}

/// A position of zero means the stable watermark.
impl Feed {
    /// The table's schema after every DDL at or below a stable position.
    pub fn schema(&self, table: &TableName, position: Position) -> Result<SchemaView, Error> {
        self.state.schema(self.state.folded(table)?, self.state.stable_position("position", position)?)
    }

    /// From the shape that the table had at `written` to the one that it has at `position`.
    pub fn projection(&self, table: &TableName, written: Position, position: Position) -> Result<Projection, Error> {
        let state = &self.state;
        let (name, position) = (state.folded(table)?, state.stable_position("position", position)?);
        state.stable_position("written_schema_version", written)?;
        if written > position {
            return Err(Error::invalid("written_schema_version", "is above position; a row cannot be made older"));
        }
        let wanted = state.schema(name, position)?;
        let mut versions = state.index().table_versions.range(&wanted.uid, ..(written, Arc::default()));
        let at_written = state.index().table_versions.range(&wanted.uid, (written, Arc::default())..).next();
        let Some((_, name_then)) = at_written.filter(|(since, _)| *since == written).or(versions.next_back()) else {
            state.ensure_state_kept("written_schema_version", written)?;
            return Err(Error::TableNotFound { table: wanted.name, position: written, is_younger: true });
        };
        let then = state.schema(TableName::clone(name_then), written)?;
        let fields: BTreeMap<u32, u32> = then.table.columns.iter().map(|column| column.id).zip(0..).collect();
        let sources =
            wanted.table.columns.iter().map(|column| match (fields.get(&column.id), &column.origin_default) {
                (Some(field), _) => Ok((column.name.clone(), Source::Field(*field))),
                (None, Some(value)) => Ok((column.name.clone(), Source::Fill(value.clone()))),
                (None, None) => {
                    let why = format!("what its older rows hold in {:?} is not known", column.name);
                    Err(Error::SchemaUnknown { table: wanted.name.clone(), position, why })
                }
            });
        Ok(Projection { columns: sources.collect::<Result<_, _>>()?, written_columns: fields.len() as u32 })
    }

    /// The tables that exist at a position, by name, and that position.
    pub fn list_tables(&self, query: &ListTables) -> Result<(Page<VersionView>, Position), Error> {
        let state = &self.state;
        validate::optional_name("database", &query.database)?;
        let position = state.stable_position("position", query.position)?;
        state.ensure_state_kept("position", position)?;
        let database = state.header().fold(&query.database);
        let first = TableName { database: database.clone(), name: Name::default() };
        let names = state.names(query.paging.start(Included(first))?);
        let names = names.take_while(|name| database.is_empty() || name.database == database);
        let is_wanted = |version: &Version| version.table().is_some() || (query.with_views && version.exists());
        let tables = names.filter(|name| state.version_at(name, position).is_some_and(|(_, one)| is_wanted(one)));
        Ok((query.paging.fill(tables, |name| sized(state.version_view(name, position))), position))
    }

    /// Oldest first.
    pub fn list_versions(&self, subject: &Subject, paging: &Paging) -> Result<Page<VersionView>, Error> {
        let state = &self.state;
        let start = paging.start::<(Position, Arc<TableName>)>(Unbounded)?;
        let ids: Box<dyn Iterator<Item = (Position, Arc<TableName>)>> = match subject {
            Subject::Uid(uid) => Box::new(state.index().table_versions.range(uid, (start, Unbounded)).cloned()),
            Subject::After(position) => {
                let first = Included((Position(position.0.saturating_add(1)), Arc::default()));
                let start = if start == Unbounded { first } else { start };
                Box::new(state.index().versions_in_order.range(&(), (start, Unbounded)).cloned())
            }
            Subject::Name(name) => {
                let name = state.folded(name)?;
                let start = match start {
                    Unbounded => Included((name.clone(), Position::ZERO)),
                    after => after.map(|(position, _)| (name.clone(), position)),
                };
                let keys =
                    state.versions.range((start, Unbounded)).map(|((name, since), _)| (*since, Arc::new(name.clone())));
                Box::new(keys.take_while(move |(_, of)| **of == name))
            }
        };
        Ok(paging.fill(ids, |(since, name)| sized(state.version_with_cause(name, *since))))
    }
}

fn sized(view: VersionView) -> (VersionView, usize) {
    let text = view.name.database.len() + view.name.name.len() + view.why_unknown.as_ref().map_or(0, String::len);
    let bytes = text + view.statement.as_ref().map_or(0, |statement| statement.bytes());
    (view, bytes)
}

impl State {
    fn folded(&self, table: &TableName) -> Result<TableName, Error> {
        validate::table(table).map_err(|error| error.within("table"))?;
        Ok(self.header().fold_table(table))
    }

    fn stable_position(&self, field: &'static str, position: Position) -> Result<Position, Error> {
        self.ensure_stable(field, position)?;
        Ok(if position == Position::ZERO { self.stable_watermark() } else { position })
    }

    pub(crate) fn schema(&self, name: TableName, position: Position) -> Result<SchemaView, Error> {
        self.ensure_schema_kept(&name, position)?;
        let found = self.version_at(&name, position).and_then(|(since, version)| Some((since, version.table()?)));
        let Some((version, table)) = found else {
            return Err(Error::TableNotFound { table: name, position, is_younger: false });
        };
        let definition = match self.known(table, position) {
            Ok(definition) => definition,
            Err(why) => return Err(Error::SchemaUnknown { table: name, position, why }),
        };
        let ends = [self.next_version(&name, position), self.first_not_understood(definition).map(|ddl| ddl.position)];
        let valid_through = ends.into_iter().flatten().map(Position::previous).fold(self.stable_watermark(), Ord::min);
        Ok(SchemaView { name, uid: table.uid, version, valid_through, table: self.table_of(definition) })
    }

    pub(crate) fn version_view(&self, name: &TableName, position: Position) -> VersionView {
        let found = self.version_at(name, position);
        let (version, table) = found.map_or((Position::ZERO, None), |(at, v)| (at, v.table()));
        VersionView {
            name: name.clone(),
            version,
            uid: table.map(|table| table.uid),
            is_view: matches!(found, Some((_, Version::View))),
            why_unknown: table.and_then(|table: &TableState| self.known(table, position).err()),
            statement: None,
            imported: false,
        }
    }

    fn version_with_cause(&self, name: &TableName, since: Position) -> VersionView {
        let import = self.imports.get(&(since, Imported::Table(name.clone()))).map(|import| &import.statement);
        let here = DdlId::first_at(since)..=DdlId::last_at(since);
        let last_in = |queue: Queue| self.index().ddl_queues.range(&queue, here.clone()).next_back().copied();
        let ddl = Queue::naming(name).into_iter().filter_map(last_in).max().map(|id| &self.ddls[&id]);
        let ddl = ddl.filter(|ddl| ddl.gap().is_none()).map(|ddl| ddl.statement.unpack());
        VersionView { statement: import.cloned().or(ddl), imported: import.is_some(), ..self.version_view(name, since) }
    }
}
