//! Fitting the columns of a lane's rows to those of the target's table.

use std::{collections::HashMap, rc::Rc};

use ddlgate_client::{
    Field as Projected,
    proto::{self, Generation, value::Kind as Fill},
};
use ddlgate_mysql::{literal, quoted};
use mysql_async::Value;

use super::{keys, lineage::later_names};
use crate::storage::{
    context::Context,
    directory::{Effect, Lane, SchemaFile, action},
    format::{Cell, Change, Dialect, Field, Kind, Layout, Reader},
    names::same,
    sink::{TargetTable, batch::Rules},
    trouble::{Result, Trouble, held},
};

/// How many changes of its table's columns a row may have missed.
const MOST_OLDER_SHAPES: usize = 8;

pub(super) struct Layouts<'a> {
    pub context: &'a Context,
    table: &'a TargetTable,
    /// The target's table has had every DDL at or below it, and none above.
    position: u64,
    /// By the index of their lanes, with the dialect for which each was made.
    known: Vec<Option<(Rc<Dialect>, Rc<Layout>)>>,
    /// By the version of a lane, those of the shapes that its table had before.
    older: HashMap<u64, Vec<Layout>>,
    /// Set with the first layout.
    pub rules: Option<Rc<Rules>>,
}

impl<'a> Layouts<'a> {
    pub fn new(context: &'a Context, table: &'a TargetTable, position: u64) -> Self {
        Self { context, table, position, known: Vec::new(), older: HashMap::new(), rules: None }
    }

    /// The layout of a lane, whose reader stands at a record. `index` tells the job's lanes apart.
    pub async fn of(&mut self, index: usize, lane: &Lane, reader: &Reader) -> Result<Rc<Layout>> {
        if let Some(Some((dialect, layout))) = self.known.get(index)
            && Rc::ptr_eq(dialect, &reader.dialect)
        {
            return Ok(layout.clone());
        }
        let layout = Box::pin(self.first_of(lane, &reader.dialect)).await.map_err(|trouble| reader.blame(trouble))?;
        self.known.resize(self.known.len().max(index + 1), None);
        Ok(self.known[index].insert((reader.dialect.clone(), layout.into())).1.clone())
    }

    /// Decodes the record at which the reader stands, and passes over it.
    pub async fn take(
        &mut self,
        index: usize,
        lane: &Lane,
        reader: &mut Reader,
        mut take: impl FnMut(Change),
    ) -> Result<()> {
        let (layout, settings) = (self.of(index, lane, reader).await?, &self.context.settings);
        let misfit = match reader.take(&layout, settings, &mut take) {
            Err(trouble) if !reader.fits(&layout, settings) => trouble,
            taken => return taken,
        };
        // A transaction that began before a DDL and committed after it has the columns of before.
        let older = Box::pin(self.older(lane)).await.map_err(|trouble| reader.blame(trouble))?;
        let fitting: Vec<&Layout> = older.iter().filter(|layout| reader.fits(layout, settings)).collect();
        let names = |layout: &Layout| layout.fields.iter().map(|field| field.name.clone()).collect::<Vec<_>>();
        match fitting.split_first() {
            Some((nearest, others)) if others.iter().all(|other| names(other) == names(nearest)) => {
                reader.take(nearest, settings, take)
            }
            _ => Err(misfit),
        }
    }

    async fn first_of(&mut self, lane: &Lane, dialect: &Dialect) -> Result<Layout> {
        let shape = self.context.shape(lane).await?;
        let layout = self.build(lane, &shape).await?;
        let layout = dialect.narrow(&layout)?.unwrap_or(layout);
        let rules = match &self.rules {
            Some(rules) => rules,
            None => {
                self.rules.insert(keys::rules(self.context, self.table, &layout, shape, self.position).await?.into())
            }
        };
        if !dialect.is_stamped() {
            keys::ensure_order_is_known(self.context, lane, rules)?;
            rules.may_be_replay.set(true);
        }
        Ok(layout)
    }

    /// The newest first.
    async fn older(&mut self, lane: &Lane) -> Result<&[Layout]> {
        if !self.older.contains_key(&lane.version) {
            let versions: Vec<u64> = {
                let history = self.context.directory.history.borrow();
                let effects = history.effects_on(&lane.table, 0);
                let emptied =
                    effects.iter().rfind(|(at, effect)| *at <= lane.version && matches!(effect, Effect::Removes));
                let files: Vec<_> =
                    history.files_of(&lane.table, emptied.map_or(0, |(at, _)| *at)..=lane.version).collect();
                let changes = files.windows(2).rev().filter(|pair| action::changes_columns(pair[1].action));
                changes.map(|pair| pair[0].version).take(MOST_OLDER_SHAPES).collect()
            };
            let mut layouts = Vec::new();
            for version in versions {
                layouts.push(self.build(lane, &self.context.shape_at(lane, version).await?).await?);
            }
            self.older.insert(lane.version, layouts);
        }
        Ok(&self.older[&lane.version])
    }

    async fn build(&self, lane: &Lane, shape: &SchemaFile) -> Result<Layout> {
        let is_selected = |name: &str| self.context.settings.selects(&lane.table, name);
        if let Some(column) =
            shape.columns.iter().find(|column| column.bare_type() == "TIMESTAMP" && is_selected(&column.name))
        {
            self.context.require_time_zone(format_args!("the TIMESTAMP column {}", quoted(&column.name)))?;
        }
        let mut layout =
            Layout { table: lane.table.clone(), fields: Vec::new(), template: vec![None; self.table.columns.len()] };
        let version = shape.head.table_version;
        let change = self.context.directory.history.borrow().first_column_change(&lane.table, version, self.position);
        match change {
            Some(version) if version <= self.context.horizon().await? => {
                self.project_by_files(lane, shape, &mut layout).await?;
            }
            Some(version) => self.project(shape, version - 1, &mut layout).await?,
            None => {
                for column in shape.columns.iter().filter(|column| !self.table.is_virtual(&column.name)) {
                    if is_selected(&column.name) {
                        layout.fields.push(Field::new(column, Some(self.slot(&column.name)?)));
                    }
                }
            }
        }
        Ok(layout)
    }

    fn slot(&self, name: &str) -> Result<usize> {
        self.table
            .slot(name)
            .ok_or_else(|| held!("the target table {} has no column {name:?}; add it", self.table.name))
    }

    /// For rows that were written in the shape that the table had at an earlier position.
    async fn project(&self, shape: &SchemaFile, written_at: u64, layout: &mut Layout) -> Result<()> {
        let Context { client, options, settings, .. } = self.context;
        let (feed, name) = (&options.feed, &layout.table);
        let ask = async {
            let projection = client.projection(feed, name, written_at, self.position).await?;
            Ok((
                projection,
                client.schema(feed, name, written_at).await?,
                client.schema(feed, name, self.position).await?,
            ))
        };
        let (projection, written, wanted) = ask.await.map_err(|error: ddlgate_client::Error| unknown(&error))?;
        let place = |column: &proto::Column| shape.columns.iter().position(|own| same(&own.name, &column.name));
        let places: Option<Vec<usize>> = written.columns.iter().map(place).collect();
        let places = places.filter(|places| places.len() == shape.columns.len());
        let places = places.ok_or_else(|| unknown(&"the catalog has other columns than the row's schema file"))?;

        let mut fields: Vec<Option<Field>> = vec![None; places.len()];
        for (column, place) in written.columns.iter().zip(&places) {
            let members = if column.labels.iter().all(String::is_empty) { Vec::new() } else { column.labels.clone() };
            let is_written = column.generation() != Generation::Virtual && settings.selects(name, &column.name);
            fields[*place] = is_written.then(|| Field { members, ..Field::new(&shape.columns[*place], None) });
        }
        for (column, source) in wanted.columns.iter().zip(projection.apply(places).map_err(|error| unknown(&error))?) {
            match source {
                Projected::Own(place) if self.table.is_virtual(&column.name) => fields[place] = None,
                Projected::Own(place) => {
                    if let Some(field) = &mut fields[place] {
                        field.slot = Some(self.slot(&column.name)?);
                    }
                }
                Projected::Filled(fill) if column.generation() == Generation::Unspecified => {
                    layout.template[self.slot(&column.name)?] = self.filling(column, fill).await?;
                }
                Projected::Filled(_) => {}
            }
        }
        layout.fields = fields.into_iter().flatten().collect();
        Ok(())
    }

    /// The same once the catalog has dropped that shape.
    async fn project_by_files(&self, lane: &Lane, shape: &SchemaFile, layout: &mut Layout) -> Result<()> {
        let Context { client, options, settings, .. } = self.context;
        let names = later_names(self.context, &lane.table, shape, self.position).await?;
        for (column, name) in shape.columns.iter().zip(&names) {
            let is_virtual = name.as_ref().is_some_and(|name| self.table.is_virtual(name));
            if !is_virtual && settings.selects(&lane.table, &column.name) {
                let slot = name.as_ref().map(|name| self.slot(name)).transpose()?;
                layout.fields.push(Field { members: column.members.clone(), ..Field::new(column, slot) });
            }
        }
        // The tier is past every DDL that is compacted.
        let position = self.position.max(self.context.horizon().await?);
        let wanted = client.schema(&options.feed, &lane.table, position).await.map_err(|error| unknown(&error))?;
        for column in wanted.columns.iter().filter(|column| column.generation() == Generation::Unspecified) {
            if !names.iter().flatten().any(|name| same(name, &column.name)) {
                let fill = column.origin_default.as_ref().and_then(|value| value.kind.as_ref());
                let fill = fill.ok_or_else(|| unknown(&format!("nor is what it holds in {:?}", column.name)))?;
                layout.template[self.slot(&column.name)?] = self.filling(column, fill).await?;
            }
        }
        Ok(())
    }

    /// An expression is left to the target, as it was for the rows that the table already had.
    async fn filling(&self, column: &proto::Column, fill: &Fill) -> Result<Cell> {
        Ok(match fill {
            Fill::Null(_) => Some(Value::NULL),
            Fill::Binary(bytes) if column.data_type == "bit" => {
                Some(Value::UInt(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))))
            }
            Fill::Binary(bytes) => Some(Value::Bytes(bytes.to_vec())),
            Fill::Text(utc) if column.data_type == "timestamp" && !utc.starts_with("0000") => {
                let mut session = self.context.target.session().await?;
                let local = format!("SELECT CAST(CONVERT_TZ({}, '+00:00', @@time_zone) AS CHAR)", literal(utc));
                let local: String = session.one(&local).await.map_err(Trouble::from)?;
                self.context.target.give_back(session);
                Some(local.into())
            }
            Fill::Text(text) => Some(Kind::of(&column.data_type, None).number(text).unwrap_or_else(|| text.into())),
            _ => None,
        })
    }
}

fn unknown(cause: &dyn std::fmt::Display) -> Trouble {
    held!("the row is older than its table, whose schemas are not known ({cause}); see `ddlgate schema import`")
}
