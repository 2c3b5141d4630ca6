//! What a DDL does to the tables that one sink has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ddlgate_binlog::GtidPosition;
use ddlgate_change::{Fit, OldRows, SchemaChange, Sink, TableChange, first_rows, old_rows, schema::TableSchema};
use ddlgate_client::{Reason, Table};
use ddlgate_sql::{Namespace, altered_online};

use super::ddls::Reached;
use crate::{
    error::Result,
    pipeline::{
        catalog::is_unknown, copies::Copy, delivery::Delivery, feed::Feed, hindrances::Patience, key::KeyColumns,
        source::Source,
    },
};

pub(super) struct Effects {
    pub change: SchemaChange,
    /// The states of the tables afterwards, to be set in this order.
    pub states: Vec<(Table, Option<Copy>)>,
    /// The sink's own tables whose foreign keys keep a parent's old name, since the sink lacks that parent.
    pub orphans: Vec<Table>,
}

/// One table, under its names before and after the DDL.
#[derive(Default)]
struct Names {
    old: Option<Table>,
    new: Option<Table>,
}

/// One table's change, with the name and the state that it has afterwards if the sink keeps it.
struct Outcome {
    change: TableChange,
    names: Names,
    copy: Copy,
}

impl Effects {
    pub async fn of<'r, S: Sink, R: Source<'r>>(
        reached: &Reached<'_>,
        reader: &mut R,
        delivery: &Delivery<'_, S>,
    ) -> Result<Self> {
        let (feed, end) = reader.feed_mut();
        let (ddl, copies, dialect) = (&reached.ddl, &delivery.copies, feed.dialect);
        // Where no snapshot can be had, the sink's own conversion of values is the nearest to the source's.
        let converts = !R::TAKES_SNAPSHOTS || delivery.sink.converts_like(dialect);
        let (runs_statements, claimed) =
            (delivery.sink.runs_statements(), BTreeSet::from_iter(reached.claimed_tables(feed)));
        let mut tables = if ddl.gap.is_some() { BTreeMap::new() } else { by_uid(reached) };
        let is_shard = |name: &Option<Table>| name.as_ref().is_some_and(|name| delivery.sink.merges(name));
        let swapped = join_online_changes(&mut tables, is_shard);
        // A name that no table has, before or after, may be that of somebody else's table in the sink.
        let named = BTreeSet::from_iter(tables.values().flat_map(|names| names.old.iter().chain(&names.new)));
        let mut is_whole = ddl.is_understood && claimed.iter().all(|table| named.contains(table));
        let is_left_behind = |Names { old, new }: &Names| {
            old != new && old.as_ref().is_some_and(|old| feed.filter.admits(old) && !copies.has(old))
        };
        let leaves_a_parent_behind =
            runs_statements && tables.values().any(|names| names.new.is_some() && is_left_behind(names));
        // Only a sink that stores its tables' states can tell a table that it never had from one that it has in part.
        let awaited = |is_own: bool| if is_own || !S::STORES_TABLES { Copy::Void } else { Copy::Wanted };

        let (mut outcomes, mut forgotten, mut states, mut orphans) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (uid, all) in tables {
            let admitted = |name: &Option<Table>| name.clone().filter(|name| feed.filter.admits(name));
            let names = Names { old: admitted(&all.old), new: admitted(&all.new) };
            let copy = names.old.as_ref().map_or(Copy::Wanted, |old| copies.of(old).clone());
            let is_had = matches!(copy, Copy::Through(_) | Copy::Complete);
            // Only the parent of one of its foreign keys has changed.
            let is_child = all.old == all.new && all.old.as_ref().is_some_and(|name| !claimed.contains(name));
            // A merged table has no foreign keys.
            if is_child && is_shard(&names.old) {
                continue;
            }
            if is_child && (runs_statements || !is_had) {
                orphans.extend(names.old.clone().filter(|_| leaves_a_parent_behind && copy != Copy::Wanted));
                states
                    .extend(names.old.filter(|_| is_had && leaves_a_parent_behind).map(|old| (old, Some(Copy::Void))));
                continue;
            }
            is_whole &= (is_had || all.old.is_none()) && names.new == all.new;
            forgotten.extend(names.old.clone().map(|old| (old, None)));
            if copy == Copy::Wanted && (names.old.is_some() || names.new.is_none()) {
                states.extend(names.new.map(|new| (new, Some(Copy::Wanted))));
                continue;
            }
            let before = match &names.old {
                Some(old) => Some(schema(feed, old, ddl.position - 1).await?.unwrap_or_else(|| unknown(old, uid))),
                None => None,
            };
            let after = match &names.new {
                Some(new) => filled_in(feed, end, new, uid, ddl.position).await?,
                None => None,
            };
            let is_known = |schema: &TableSchema| !schema.columns.is_empty();
            let (was_shard, converts) = (is_shard(&names.old), converts || is_shard(&names.new));
            let place = |name: &Option<Table>| name.as_ref().map(|own| (is_shard(name), delivery.sink.route(own)));
            let changes_place = (was_shard || is_shard(&names.new)) && place(&names.old) != place(&names.new);
            let rows = match (&before, &after) {
                (None, None) => continue,
                (Some(_), None) => OldRows::Gone,
                (None, Some(_)) if all.old.is_some() => OldRows::Changed,
                (None, Some(after)) if !is_known(after) && copies.takes_snapshots() => OldRows::Changed,
                (None, Some(after))
                    if runs_statements
                        && !is_shard(&names.new)
                        && copies_a_missing_table(reached, after, feed, delivery) =>
                {
                    OldRows::Changed
                }
                (None, Some(after)) => match first_rows(feed.naming, &ddl.statement, after) {
                    OldRows::Converted if converts => OldRows::Converted,
                    OldRows::Gone => OldRows::Gone,
                    _ => OldRows::Changed,
                },
                (Some(before), Some(after)) if !is_had || !is_known(before) || !is_known(after) => OldRows::Changed,
                (Some(_), Some(_)) if changes_place || swapped.contains(&uid) && copy != Copy::Complete => {
                    OldRows::Changed
                }
                // The sink's group judges what an online schema change has done.
                (Some(_), Some(_)) if is_child || swapped.contains(&uid) => OldRows::Same,
                (Some(before), Some(after)) => match (old_rows(feed.naming, &ddl.statement, before, after), &copy) {
                    (OldRows::Same, Copy::Through(_)) if KeyColumns::is_kept(before, after) => OldRows::Same,
                    (_, Copy::Through(_)) => OldRows::Changed,
                    (OldRows::Converted, _) if !converts => OldRows::Changed,
                    (rows, _) => rows,
                },
            };
            is_whole &= rows != OldRows::Changed || !copies.takes_snapshots();
            let copy = if is_had { copy } else { Copy::Complete };
            outcomes.push(Outcome { change: TableChange { before, after, rows }, names, copy });
        }

        let names =
            Vec::from_iter(outcomes.iter().flat_map(|it| [&it.names.old, &it.names.new]).filter(|it| it.is_some()));
        is_whole &= names.iter().all(|name| is_shard(name)) || !names.iter().any(|name| is_shard(name));
        let mut tables = Vec::new();
        for Outcome { mut change, names: Names { old, new }, copy } in outcomes {
            if let Some(new) = new.filter(|_| change.after.is_some()) {
                // Without the statement, a database can only drop and rename.
                if runs_statements && !is_whole && change.rows != OldRows::Same {
                    change.rows = OldRows::Changed;
                }
                let copy = if change.rows == OldRows::Changed {
                    awaited(old.as_ref() == Some(&new) || delivery.sink.merges(&new))
                } else {
                    copy
                };
                states.push((new, Some(copy)));
            }
            tables.push(change);
        }
        let (position, ordinal, statement) = (ddl.position, ddl.ordinal, ddl.statement.clone());
        let fit = if is_whole { Fit::Whole } else { Fit::Partial };
        forgotten.extend(states);
        Ok(Self {
            change: SchemaChange { position, ordinal, statement, dialect, fit, tables },
            states: forgotten,
            orphans,
        })
    }
}

fn by_uid(reached: &Reached) -> BTreeMap<u64, Names> {
    let mut tables = BTreeMap::<u64, Names>::new();
    for moved in &reached.moves {
        moved.before.inspect(|uid| tables.entry(*uid).or_default().old = Some(moved.table.clone()));
        moved.after.inspect(|uid| tables.entry(*uid).or_default().new = Some(moved.table.clone()));
    }
    tables
}

/// Where a ghost table takes the name of a shard, it counts as that shard. Returns the uids of those tables.
fn join_online_changes(tables: &mut BTreeMap<u64, Names>, is_shard: impl Fn(&Option<Table>) -> bool) -> Vec<u64> {
    let is_ghost_of_shard = |Names { old, new }: &Names| {
        let altered = old.as_ref().and_then(|ghost| Some(Table::new(&ghost.database, altered_online(&ghost.name)?)));
        altered == *new && is_shard(new) && tables.values().any(|other| other.old == *new)
    };
    let ghosts = Vec::from_iter(tables.iter().filter(|(_, names)| is_ghost_of_shard(names)).map(|(uid, _)| *uid));
    for uid in &ghosts {
        let shard = tables[uid].new.clone();
        tables.values_mut().for_each(|names| _ = names.old.take_if(|old| Some(&*old) == shard.as_ref()));
        tables.entry(*uid).and_modify(|names| names.old = shard);
    }
    ghosts
}

/// Whether a CREATE takes its definition, or a sequence, from a table that the sink lacks.
fn copies_a_missing_table<S: Sink>(
    reached: &Reached,
    created: &TableSchema,
    feed: &Feed,
    delivery: &Delivery<'_, S>,
) -> bool {
    let parents = created.foreign_keys.iter().filter_map(|key| key.parent.as_ref());
    let parents = Vec::from_iter(parents.map(|name| feed.naming.table(&name.database, &name.name)));
    let read = reached.claims.reads.iter().filter(|object| object.namespace == Namespace::Table);
    let mut read = read.map(|object| feed.naming.table(&object.database, &object.name));
    read.any(|table| {
        !(parents.contains(&table)
            || feed.filter.admits(&table) && delivery.copies.has(&table) && !delivery.sink.merges(&table))
    })
}

/// `None` if the feed does not know the table's columns there.
async fn schema(feed: &Feed, table: &Table, position: u64) -> Result<Option<Arc<TableSchema>>> {
    match feed.client.schema(&feed.name, table, position).await {
        Err(error) if is_unknown(&error) => Ok(None),
        schema => Ok(Some(Arc::new(schema?))),
    }
}

/// The schema after a DDL, once the producer has had time to fill it in. `None` if the name turns out to be no table's.
async fn filled_in(
    feed: &mut Feed,
    end: Option<&GtidPosition>,
    table: &Table,
    uid: u64,
    position: u64,
) -> Result<Option<Arc<TableSchema>>> {
    let mut patience = Patience::new();
    loop {
        match feed.client.schema(&feed.name, table, position).await {
            Err(error) if error.reason() == Some(Reason::TableNotFound) => {
                feed.catalog.remove(table);
                return Ok(None);
            }
            Err(error) if is_unknown(&error) => {
                if feed.changes.last_of(table) > position || !patience.lasts(true, feed, end).await? {
                    return Ok(Some(unknown(table, uid)));
                }
            }
            schema => {
                let schema = Arc::new(schema?);
                feed.catalog.learn(table, &schema);
                return Ok(Some(schema));
            }
        }
    }
}

/// A table whose columns are not known has none.
fn unknown(table: &Table, uid: u64) -> Arc<TableSchema> {
    Arc::new(TableSchema { table: Some(table.to_wire()), table_uid: uid, ..TableSchema::default() })
}
