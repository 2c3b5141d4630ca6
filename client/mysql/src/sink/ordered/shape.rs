//! How the rows of one version of a source's table go into the target's.

use std::sync::{Arc, atomic::AtomicBool};

use ddlgate_change::{
    Image, RowChange, Table, Value,
    schema::{Column, IndexKind, TableSchema, ValueKind as Kind},
};
use ddlgate_sql::Dialect;

use super::place::Place;
use crate::{
    Session, literal,
    sink::{ApplyError, Result, Row, TargetColumn, TargetTable},
};

pub(super) struct Shape {
    /// The source's name for the table.
    pub name: Table,
    pub schema: Arc<TableSchema>,
    /// With the source's columns in the source's order.
    pub target: TargetTable,
    /// The slots that some unique key has, or all if one has an expression.
    unique: Vec<usize>,
    /// Whether the target has further columns, which deleting and inserting a row would lose.
    pub has_own_columns: bool,
    /// Whether the target has taken in plain statements what it had refused in the cheapest.
    pub needs_plain_statements: AtomicBool,
    /// Set if the table is a shard.
    pub place: Option<Place>,
}

impl Shape {
    /// `routed` is the target's name for the table.
    pub async fn describe(
        session: &mut Session,
        dialect: Dialect,
        schema: &Arc<TableSchema>,
        name: &Table,
        routed: &Table,
        mut place: Option<Place>,
    ) -> Result<Self> {
        let mut whole = TargetTable::describe(session, dialect, routed).await?;
        let (database, table) = (literal(&routed.database), literal(&routed.name));
        let (engine, is_partitioned, trigger): (Option<String>, Option<bool>, Option<String>) = session
            .one(&format!(
                "SELECT MAX(engine), MAX(create_options LIKE '%partitioned%'), (SELECT MAX(trigger_name) FROM \
                 information_schema.triggers WHERE event_object_schema = {database} AND event_object_table = {table}) FROM \
                 information_schema.tables WHERE table_schema = {database} AND table_name = {table}"
            ))
            .await?;
        whole.is_partitioned = is_partitioned == Some(true);
        if let Some(trigger) = trigger {
            return Err(ApplyError::held(format!(
                "the target's table has the trigger {trigger:?}, whose work the source's rows already have; drop it there"
            )));
        }
        if let Some(engine) = engine.filter(|engine| !["InnoDB", "ROCKSDB"].contains(&&**engine) && !schema.sequence) {
            return Err(ApplyError::held(format!(
                "the target's table is of the engine {engine}, which cannot commit with the progress; make it InnoDB"
            )));
        }
        let target = match &mut place {
            Some(place) => place.arrange(&whole, schema, dialect)?,
            None => whole.arranged(schema.columns.iter().map(|column| &*column.name))?,
        };
        if let Some((own, other)) = schema.columns.iter().zip(&target.columns).find(|(own, other)| rounds(own, other)) {
            return Err(ApplyError::held(format!(
                "the target's column {:?} is {}, which would round the source's {}; widen it there",
                other.name, other.type_name, own.r#type
            )));
        }
        let unique =
            schema.indexes.iter().filter(|index| matches!(index.kind(), IndexKind::Primary | IndexKind::Unique));
        let unique: Option<_> = unique.flat_map(|index| &index.parts).map(|part| target.slot(&part.column)).collect();
        Ok(Self {
            name: name.clone(),
            schema: schema.clone(),
            unique: unique.unwrap_or_else(|| (0..target.columns.len()).collect()),
            has_own_columns: place
                .as_ref()
                .map_or(whole.columns.len() > target.columns.len(), |it| it.has_own_columns(&whole)),
            needs_plain_statements: AtomicBool::new(false),
            target,
            place,
        })
    }

    /// A change of the source's table as one of the target's.
    #[inline]
    pub fn adapted<'a>(&'a self, RowChange { before, after }: RowChange<'a>) -> RowChange<'a> {
        let after = after.map(|row| self.adapted_row(row, before.is_none()));
        RowChange { before: before.map(|row| self.adapted_row(row, false)), after }
    }

    #[inline]
    pub fn adapted_row<'a>(&'a self, mut row: Image<'a>, is_new: bool) -> Image<'a> {
        self.place.iter().for_each(|place| place.adapt(&mut row, is_new));
        row
    }

    /// The slots of the key by which changes are combined. Empty if the table has none.
    pub fn key(&self) -> &[usize] {
        self.target.keys.first().map_or(&[], Vec::as_slice)
    }

    /// The first key for which the row has values. Empty if there is none.
    pub fn key_within(&self, row: &Row) -> &[usize] {
        self.target.keys.iter().find(|key| key.iter().all(|slot| row[*slot].is_some())).map_or(&[], Vec::as_slice)
    }

    /// Whether a search for this row may find another shard's.
    pub fn may_mistake(&self, row: &Row) -> bool {
        let columns =
            || self.target.columns.iter().zip(row).filter(|(column, value)| !column.is_generated && value.is_some());
        self.place.as_ref().is_some_and(|place| self.key_within(row).is_empty() && place.may_mistake(columns().count()))
    }

    /// Whether the row has a value for every column that is written.
    pub fn is_whole(&self, row: &Row) -> bool {
        let mut cells = self.target.columns.iter().zip(row);
        cells.all(|(column, value)| column.is_generated || !matches!(value, None | Some(Value::Edits(_))))
    }

    /// Whether an update in place needs no value for a column that it does not change. It is written as an INSERT that
    /// meets its row, so the rest must make a row that the table would take.
    pub fn may_leave_out(&self, slot: usize) -> bool {
        let (Some(own), other) = (self.schema.columns.get(slot), &self.target.columns[slot]) else { return false };
        let is_plain = self.schema.checks.is_empty() && self.target.columns.iter().all(|column| !column.is_generated);
        let has_default = match own.default_value.as_ref().and_then(|default| default.kind.as_ref()) {
            // A merged table may have another default than its shard, or none.
            _ if self.place.is_some() => other.is_nullable,
            // An expression may have effects, as the next value of a sequence does.
            Some(kind) => !matches!(kind, Kind::Expression(_)),
            None => other.is_nullable,
        };
        is_plain
            && has_default
            && own.on_update.is_empty()
            && !self.unique.contains(&slot)
            && !self.key().contains(&slot)
    }

    /// Whether an update changes a stored value, and none that a unique key has. It can then run in any order.
    pub fn changes_in_place(&self, before: &Row, after: &Row) -> bool {
        let mut stored =
            self.target.columns.iter().zip(before.iter().zip(after)).filter(|(column, _)| !column.is_generated);
        self.unique.iter().all(|slot| before[*slot].is_some() && before[*slot] == after[*slot])
            && stored.any(|(_, (old, new))| old.is_some() && old != new)
    }
}

/// Whether the target would take a value of the source's column and change it, which strict mode does not prevent.
fn rounds(source: &Column, target: &TargetColumn) -> bool {
    let target_scale = || target.size().rsplit(',').next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
    match (source.data_type.as_str(), target.bare_type()) {
        ("decimal", "decimal") => target_scale() < source.scale(),
        ("time", "time") | ("datetime" | "timestamp", "datetime" | "timestamp") => target_scale() < source.length(),
        ("datetime" | "timestamp", "date" | "time") | ("double" | "decimal" | "int" | "bigint", "float") => true,
        ("decimal" | "bigint", "double") | ("float" | "double", "decimal") => true,
        ("float" | "double", other) => other.ends_with("int"),
        ("decimal", other) => other.ends_with("int") && source.scale() > 0,
        _ => false,
    }
}
