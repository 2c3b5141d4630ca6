//! Works out what foreign keys did for a change of a parent's row. Where the sink cannot repeat that, since it lacks a
//! table on the way or the log lacks the parent's key, the tables beyond are snapshotted.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use ddlgate_binlog::gtid::Gtid;
use ddlgate_change::{
    Action, Cascade, Image, Origin, Reference, References, RowChange, Sink, Value, fold_case, schema::TableSchema,
};
use ddlgate_client::Table;

use super::Dispatcher;
use crate::{
    error::{Error, Result},
    pipeline::{
        catalog::{Catalog, acts},
        copies::Copy,
        delivery::failed,
        feed::Feed,
        holds::Lane,
        key::KeyColumns,
    },
};

/// The foreign keys that refer to the table of one event.
pub(in crate::pipeline) struct Cascades {
    /// Each with the places of the parent's columns in an image, if the parent has them.
    references: Vec<(Reference, Option<Vec<usize>>)>,
    /// How each is delivered, by its index and by whether it deletes. `None` if it is not.
    routes: HashMap<(usize, bool), Option<Route>>,
}

struct Route {
    columns: Vec<Arc<str>>,
    /// Those by which it goes on, among the tables that the sink has.
    references: References,
}

/// What one foreign key did.
pub(in crate::pipeline) struct Caused<'a> {
    index: usize,
    action: Action<'a>,
    /// `None` if the row's image lacks it.
    parent_key: Option<Vec<Value<'a>>>,
}

/// A foreign key on a cascade's way.
#[derive(PartialEq)]
struct Step<'a> {
    parent: &'a Table,
    reference: &'a Reference,
    deletes: bool,
    /// The sink cannot tell which of the child's rows it changes.
    is_lost: bool,
}

impl Cascades {
    pub fn new(parent: &Table, schema: &TableSchema, catalog: &Catalog) -> Self {
        let place = |name: &String| schema.columns.iter().position(|column| fold_case(&column.name) == fold_case(name));
        let references = catalog.references_to(parent).iter();
        let references = references.map(|it| (it.clone(), it.key.parent_columns.iter().map(place).collect()));
        Self { references: references.collect(), routes: HashMap::new() }
    }

    /// For a source that tells what one foreign key did.
    pub fn told<'a>(reference: &Reference, action: Action<'a>, parent_key: Vec<Value<'a>>) -> (Self, Vec<Caused<'a>>) {
        let cascades = Self { references: vec![(reference.clone(), None)], routes: HashMap::new() };
        (cascades, vec![Caused { index: 0, action, parent_key: Some(parent_key) }])
    }

    pub fn of<'a>(&self, RowChange { before, after }: &RowChange<'a>) -> Vec<Caused<'a>> {
        let caused = self.references.iter().enumerate().filter_map(|(index, (Reference { key, .. }, places))| {
            let (before, places) = (before.as_ref()?, places.as_ref()?);
            let values =
                |image: &Image<'a>| places.iter().map(|place| image[*place].clone()).collect::<Option<Vec<_>>>();
            let rule = if after.is_some() { &key.on_update } else { &key.on_delete };
            let is_kept =
                after.as_ref().is_some_and(|after| places.iter().all(|place| after[*place] == before[*place]));
            if !acts(rule) || is_kept || places.iter().any(|place| before[*place] == Some(Value::Null)) {
                return None;
            }
            let action = match after {
                _ if rule != "CASCADE" => Action::SetNull,
                Some(after) => Action::Update(values(after).unwrap_or_default()),
                None => Action::Delete,
            };
            Some(Caused { index, action, parent_key: values(before) })
        });
        caused.collect()
    }
}

impl<S: Sink> Dispatcher<'_, S> {
    pub(in crate::pipeline) async fn cascade(
        &mut self,
        Cascades { references, routes }: &mut Cascades,
        caused: Vec<Caused<'_>>,
        lane: Lane,
        (parent, gtid): (&Origin<'_>, Option<Gtid>),
        feed: &Feed,
    ) -> Result<()> {
        for Caused { index, action, parent_key } in caused {
            let (reference, _) = &references[index];
            let first = Step {
                parent: parent.table,
                reference,
                deletes: action == Action::Delete,
                is_lost: parent_key.is_none(),
            };
            if !lane.has(&self.delivery.holds, &reference.table, (parent.position, 0)) {
                continue;
            }
            let Some(parent_key) = parent_key else {
                self.route(first, (parent.position, gtid), feed)?;
                routes.clear();
                continue;
            };
            let revision = self.delivery.copies.revision;
            if let Entry::Vacant(new) = routes.entry((index, first.deletes)) {
                new.insert(self.route(first, (parent.position, gtid), feed)?);
            }
            if let Some(Route { columns, references }) = &routes[&(index, action == Action::Delete)] {
                let origin = Origin { table: &reference.table, schema: &reference.schema, columns, ..*parent };
                let cascade = Cascade { reference, parent_key, action, references };
                self.delivery.sink.cascade(&origin, &cascade).await.map_err(failed::<S>)?;
            }
            if self.delivery.copies.revision != revision {
                routes.clear();
            }
        }
        Ok(())
    }

    /// Voids the tables that the cascade changes in a way that the sink cannot repeat, and says how it gets to the rest.
    fn route(
        &mut self,
        first: Step,
        (position, gtid): (u64, Option<Gtid>),
        Feed { catalog, filter, .. }: &Feed,
    ) -> Result<Option<Route>> {
        let (copies, child) = (&mut self.delivery.copies, first.reference);
        let (mut steps, mut followed) = (vec![first], 0);
        while let Some(&Step { reference: Reference { table, key, .. }, deletes, is_lost, .. }) = steps.get(followed) {
            let is_lost = is_lost || !filter.admits(table) || *copies.of(table) != Copy::Complete;
            for next in catalog.references_to(table) {
                let is_changed = |name: &String| key.columns.iter().any(|own| fold_case(own) == fold_case(name));
                let rule = if deletes { &next.key.on_delete } else { &next.key.on_update };
                let step = Step { parent: table, reference: next, deletes: deletes && rule == "CASCADE", is_lost };
                if acts(rule) && (deletes || next.key.parent_columns.iter().any(is_changed)) && !steps.contains(&step) {
                    steps.push(step);
                }
            }
            followed += 1;
        }

        for Step { parent, reference: Reference { table, schema, key }, deletes, is_lost } in &steps {
            if !filter.admits(table) {
                continue;
            }
            gtid.into_iter().for_each(|gtid| self.snapshots.disturb(table, gtid));
            let moves_rows =
                || KeyColumns::of(schema).is_some_and(|own| key.columns.iter().any(|name| own.has_column(name)));
            if *is_lost || matches!(copies.of(table), Copy::Through(_)) && !deletes && moves_rows() {
                let why = format!("a cascade from {parent} has changed rows of it that the log does not tell");
                if !copies.takes_snapshots() && self.misses_no_cascade {
                    return Err(Error::StuckAtEvent(format!(
                        "stopped in position {position}: a copy of {table} would be wrong, since {why}. Include the tables \
                         on the cascade's way, or let it take snapshots; --skip-statements leaves such changes out"
                    )));
                }
                if !copies.takes_snapshots() && self.warned.insert(table.clone()) {
                    tracing::warn!("a copy of {table} may be wrong, since {why}; with --snapshot it is sent again");
                }
                copies.void(table, &why);
            }
        }

        let is_delivered =
            |step: &Step| !step.is_lost && filter.admits(&step.reference.table) && copies.has(&step.reference.table);
        let mut references = References::new();
        // The first foreign key is among them if the cascade leads back to its parent.
        let is_reached = |table: &Table| steps.iter().any(|step| step.reference.table == *table);
        for step in steps.iter().filter(|step| is_delivered(step) && is_reached(step.parent)) {
            let known = references.entry(step.parent.clone()).or_default();
            if !known.contains(step.reference) {
                known.push(step.reference.clone());
            }
        }
        let columns = child.schema.columns.iter().chain(&child.schema.hidden_columns);
        let columns = columns.map(|column| column.name.as_str().into());
        Ok(is_delivered(&steps[0]).then(|| Route { columns: columns.collect(), references }))
    }
}
