//! What a shard's own feed knows of a change: the schemas before and after it, and what comes later.

use std::sync::Arc;

use ddlgate_sql::{
    altered_online,
    rows::{Effect, effect},
};

use super::layout::same_name;
use crate::{
    DdlId, Dialect, Error, Feed, Name, Position, SchemaView, Statement, TableName,
    schema::{Column, Table, Value},
    state::{Alteration, Conversion, Destination, Layout, State},
    validate,
};

/// The names that are remembered of one column.
pub(super) const NAMES_KEPT: usize = 6;
/// The last versions of a table in which those are sought.
const VERSIONS_READ: usize = 64;

/// What an agent says has happened to a shard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShardEvent {
    /// A DDL has created, changed, renamed or dropped it.
    Ddl,
    /// The same, but the agent will snapshot it whatever the group says.
    Void,
    /// Its snapshot begins.
    Snapshot,
    /// It leaves the group, and its rows stay.
    Release,
}

/// One shard's part in a call of [`ChangeShards`](super::ChangeShards), as the agent gives it.
#[derive(Debug, Clone)]
pub struct ShardReport {
    /// What has happened.
    pub event: ShardEvent,
    /// Its name before. `None` if it is new to the merged table.
    pub before: Option<TableName>,
    /// Its name afterwards. `None` if it leaves the merged table.
    pub after: Option<TableName>,
    /// The agent knows that the target has no rows of it.
    pub is_empty: bool,
}

/// A [`ShardReport`] with all that the feed knows of it.
#[derive(Debug, Clone)]
pub struct ShardChange {
    pub(super) report: ShardReport,
    pub(super) dialect: Dialect,
    /// The table's uid before and after.
    pub(super) uids: [u64; 2],
    pub(super) to: Destination,
    pub(super) has_later_ddl: bool,
}

impl Feed {
    /// Looks up a change at a DDL, or a snapshot at the position of its schema.
    pub fn shard_change(&self, report: &ShardReport, id: DdlId) -> Result<ShardChange, Error> {
        let state = &self.state;
        let folded = |field, name: &Option<TableName>| {
            let checked = name.as_ref().map(|name| validate::table(name).map(|()| state.header().fold_table(name)));
            checked.transpose().map_err(|error| error.within(field))
        };
        let report = ShardReport {
            before: folded("before", &report.before)?,
            after: folded("after", &report.after)?,
            ..*report
        };
        let dialect = state.header().dialect;
        let plain = |to| Ok(ShardChange { report: report.clone(), dialect, uids: [0, 0], to, has_later_ddl: false });
        let name = match (report.event, &report.before, &report.after) {
            (_, None, None) => return Err(Error::invalid("before", "or after is required; name the shard")),
            (ShardEvent::Release, None, _) => return Err(Error::invalid("before", validate::REQUIRED)),
            (ShardEvent::Release, ..) => return plain(Destination::Left { keeps_rows: true }),
            (_, _, None) => return plain(Destination::Left { keeps_rows: false }),
            (ShardEvent::Void, ..) => return plain(Destination::Void(UNTOLD.into())),
            (.., Some(name)) => name,
        };
        state.ensure_stable("position", id.position)?;
        let after = state.schema(name.clone(), id.position)?;
        if after.table.options.sequence {
            return Err(Error::invalid(
                "after",
                "is a sequence, which cannot be merged; leave it out, or route only tables",
            ));
        }
        let latest = state.latest_version(after.uid);
        let has_later_ddl = latest.as_ref().is_none_or(|latest| latest.version > after.version);
        let Some(before) = report.before.clone().filter(|_| report.event == ShardEvent::Ddl) else {
            let has_later_ddl = has_later_ddl && report.event == ShardEvent::Ddl;
            return Ok(ShardChange { has_later_ddl, ..state.joining(report, &after) });
        };
        let ddl =
            state.ddls.get(&id).ok_or_else(|| Error::invalid("position", "has no DDL; give that of the change"))?;
        let (before, statement) = (state.schema(before, id.position.previous())?, ddl.statement.unpack());
        let is_rename = ddlgate_sql::renames(&statement.sql, &statement.session(dialect)).is_some();
        let mut change = match before.uid == after.uid {
            false if is_rename => ShardChange::swapped(report, dialect, [&before, &after], state.first_version(&after)),
            _ => ShardChange::altered(report, dialect, [&before, &after], &statement),
        };
        if let Destination::Altered(altered) = &mut change.to {
            altered.latest =
                latest.map(|latest| Layout::of(&latest.table).without_origins().columns).unwrap_or_default();
        }
        Ok(ShardChange { has_later_ddl, ..change })
    }
}

const UNTOLD: &str = "its rows have changed in a way that the log does not tell";

impl ShardChange {
    /// For a statement on the shard itself. It knows nothing of later ones.
    pub(super) fn altered(
        report: ShardReport,
        dialect: Dialect,
        [before, after]: [&SchemaView; 2],
        ddl: &Statement,
    ) -> Self {
        let (session, layout) = (ddl.session(dialect), Layout::of(&after.table));
        let effect = effect(&ddl.sql, &session);
        let is_new =
            before.uid != after.uid || effect == Effect::Emptied && ddlgate_sql::is_definition(&ddl.sql, &session);
        let is_versioned_anew = before.table.options.system_versioned != after.table.options.system_versioned;
        let to = match effect {
            Effect::Repeatable | Effect::Unrepeatable => Destination::Void(UNTOLD.into()),
            _ if is_new => {
                Destination::Joined(layout, after.table.columns.iter().map(|it| vec![it.name.clone()]).collect())
            }
            _ if is_versioned_anew => Destination::Void(UNTOLD.into()),
            Effect::Kept | Effect::Emptied => {
                let sources = layout.columns.iter().map(|column| Some(column.id)).collect();
                let session = Conversion { sql_mode: ddl.sql_mode.clone(), time_zone: ddl.time_zone.clone() };
                Destination::Altered(Alteration {
                    empties: effect == Effect::Emptied,
                    session,
                    ..Alteration::to(layout, sources)
                })
            }
        };
        Self { report, dialect, uids: [before.uid, after.uid], to, has_later_ddl: false }
    }

    /// For the rename with which an online schema change puts its ghost table in the shard's place. The ghost began with the
    /// shard's columns, and the tool has copied the rows by those, or else by name.
    fn swapped(report: ShardReport, dialect: Dialect, [before, after]: [&SchemaView; 2], first: Option<Table>) -> Self {
        let (old, mut layout) = (Layout::of(&before.table), Layout::of(&after.table));
        let named =
            |name: &str| old.columns.iter().find(|column| same_name(&column.name, name)).map(|column| column.id);
        let first = first.map(|first| Layout::of(&first)).unwrap_or_default();
        let mut sources = Vec::from_iter(layout.columns.iter().map(|new| named(&first.column(new.id)?.name)));
        for (place, new) in layout.columns.iter_mut().enumerate() {
            sources[place] = sources[place].or(named(&new.name).filter(|id| !sources.contains(&Some(*id))));
            // The rows got a new column's default when they were copied.
            new.origin_default = match &new.default {
                Some(Value::Expression(_)) => None,
                Some(default) => Some(default.clone()),
                None if new.nullable => Some(Value::Null),
                None => new.origin_default.take(),
            };
        }
        let source_of =
            |id| layout.columns.iter().zip(&sources).find(|(new, _)| new.id == id).and_then(|(_, old)| *old);
        let drops_no_row = layout.keys.iter().filter(|key| key.is_unique()).all(|key| {
            let parts = key
                .parts
                .iter()
                .filter_map(|part| Some(crate::state::KeyPart { column: source_of(part.column)?, ..*part }));
            let parts = Vec::from_iter(parts);
            let is_null = |id| {
                source_of(id).is_none() && layout.column(id).is_some_and(|new| new.origin_default == Some(Value::Null))
            };
            old.keys.iter().any(|old| old.implies(&parts)) || key.parts.iter().any(|part| is_null(part.column))
        });
        let to = match drops_no_row {
            true => Destination::Altered(Alteration::to(layout, sources)),
            false => Destination::Void("its online schema change may have dropped rows for a new unique key".into()),
        };
        Self { report, dialect, uids: [before.uid, after.uid], to, has_later_ddl: false }
    }
}

impl Alteration {
    fn to(layout: Layout, sources: Vec<Option<u32>>) -> Self {
        let (latest, session) = (layout.clone().without_origins().columns, Conversion::default());
        Self { layout, sources, empties: false, session, latest }
    }
}

impl Layout {
    /// Shards that differ only in what their old rows were given have one shape.
    pub(super) fn without_origins(mut self) -> Self {
        self.columns.iter_mut().for_each(|column| column.origin_default = None);
        self
    }
}

impl State {
    fn joining(&self, report: ShardReport, view: &SchemaView) -> ShardChange {
        let earlier = Vec::from_iter(self.versions_of(view.uid, view.version).rev().take(VERSIONS_READ).flatten());
        let names_of = |column: &Arc<Column>| {
            let past = earlier.iter().filter_map(|then| then.table.columns.iter().find(|old| old.id == column.id));
            let mut names: Vec<Name> = [column].into_iter().chain(past).map(|column| column.name.clone()).collect();
            names.dedup();
            names.into_iter().take(NAMES_KEPT).rev().collect()
        };
        let to = Destination::Joined(Layout::of(&view.table), view.table.columns.iter().map(names_of).collect());
        ShardChange { report, dialect: self.header().dialect, uids: [0, view.uid], to, has_later_ddl: false }
    }

    /// The versions of a table that begin before a position, oldest first, as far as they are known and kept.
    fn versions_of(&self, uid: u64, before: Position) -> impl DoubleEndedIterator<Item = Option<SchemaView>> {
        let versions = Vec::from_iter(self.index().table_versions.range(&uid, ..(before, Arc::default())));
        versions.into_iter().map(|(since, name)| self.schema(TableName::clone(name), *since).ok())
    }

    fn first_version(&self, view: &SchemaView) -> Option<Table> {
        Some(self.versions_of(view.uid, view.version).next()??.table)
    }

    /// `None` if the table is dropped or replaced by the stable watermark, or its columns are unknown there.
    fn latest_version(&self, uid: u64) -> Option<SchemaView> {
        let (_, name) = self.index().table_versions.range(&uid, ..).next_back()?;
        let latest = self.schema(TableName::clone(name), self.stable_watermark()).ok()?;
        (latest.uid == uid && altered_online(&name.name).is_none()).then_some(latest)
    }
}
