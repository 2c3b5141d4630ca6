//! Fitting the columns of a lane's rows to those of the target's table.

use std::{collections::HashMap, rc::Rc};

use ddlgate_change::{RowChange, Value, same_name};
use ddlgate_client::{
    Field as Projected,
    proto::{self, Generation, value::Kind as Fill},
};
use ddlgate_mysql::{
    literal, quoted,
    sink::{ApplyError, Cause, TargetTable},
};
use ddlgate_ticdc::{Changefeed, Dialect, Field, Kind, Lane, Layout, Reader, SchemaFile};

use super::keys;
use crate::storage::{
    context::Context,
    error::{Result, WorkError},
    sink::Rules,
};

/// How the rows of one job's lanes fit the target's table. Each layout is worked out when it is first needed.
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
        let layout = Box::pin(self.first_of(lane, &reader.dialect)).await.map_err(|error| error.at(reader.place()))?;
        self.known.resize(self.known.len().max(index + 1), None);
        Ok(self.known[index].insert((reader.dialect.clone(), layout.into())).1.clone())
    }

    /// Decodes the record at which the reader stands, and passes over it.
    pub async fn take(
        &mut self,
        index: usize,
        lane: &Lane,
        reader: &mut Reader,
        mut take: impl FnMut(RowChange<'static>),
    ) -> Result<()> {
        let (layout, settings) = (self.of(index, lane, reader).await?, &self.context.changefeed.settings);
        let misfit = match reader.take(&layout, settings, &mut take) {
            Err(error) if !reader.fits(&layout, settings) => error,
            taken => return Ok(taken?),
        };
        // A transaction that began before a DDL and committed after it has the columns of before.
        let older = Box::pin(self.older(lane)).await.map_err(|error| error.at(reader.place()))?;
        let fitting: Vec<&Layout> = older.iter().filter(|layout| reader.fits(layout, settings)).collect();
        let names = |layout: &Layout| layout.fields.iter().map(|field| field.name.clone()).collect::<Vec<_>>();
        match fitting.split_first() {
            Some((nearest, others)) if others.iter().all(|other| names(other) == names(nearest)) => {
                Ok(reader.take(nearest, settings, take)?)
            }
            _ => Err(misfit.into()),
        }
    }

    async fn first_of(&mut self, lane: &Lane, dialect: &Dialect) -> Result<Layout> {
        let shape = self.context.changefeed.shape(lane).await?;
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
            let mut layouts = Vec::new();
            for shape in self.context.changefeed.older_shapes(lane).await? {
                layouts.push(self.build(lane, &shape).await?);
            }
            self.older.insert(lane.version, layouts);
        }
        Ok(&self.older[&lane.version])
    }

    async fn build(&self, lane: &Lane, shape: &SchemaFile) -> Result<Layout> {
        let is_selected = |name: &str| self.context.changefeed.settings.selects(&lane.table, name);
        if let Some(column) =
            shape.columns.iter().find(|column| column.bare_type() == "TIMESTAMP" && is_selected(&column.name))
        {
            self.context.require_time_zone(format_args!("the TIMESTAMP column {}", quoted(&column.name)))?;
        }
        let mut layout =
            Layout { table: lane.table.clone(), fields: Vec::new(), template: vec![None; self.table.columns.len()] };
        let version = shape.head.table_version;
        let change =
            self.context.changefeed.directory.history.borrow().first_column_change(&lane.table, version, self.position);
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
        let missing = || Cause::MissingColumn { table: self.table.name.clone(), column: name.into() };
        Ok(self.table.slot(name).ok_or_else(|| ApplyError::from(missing()))?)
    }

    /// For rows that were written in the shape that the table had at an earlier position.
    async fn project(&self, shape: &SchemaFile, written_at: u64, layout: &mut Layout) -> Result<()> {
        let Context { client, options, changefeed: Changefeed { settings, .. }, .. } = self.context;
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
        let place = |column: &proto::Column| shape.columns.iter().position(|own| same_name(&own.name, &column.name));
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
        let Context { client, options, changefeed: Changefeed { settings, .. }, .. } = self.context;
        let names = self.context.changefeed.later_names(&lane.table, shape, self.position).await?;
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
            if !names.iter().flatten().any(|name| same_name(name, &column.name)) {
                let fill = column.origin_default.as_ref().and_then(|value| value.kind.as_ref());
                let fill = fill.ok_or_else(|| unknown(&format!("nor is what it holds in {:?}", column.name)))?;
                layout.template[self.slot(&column.name)?] = self.filling(column, fill).await?;
            }
        }
        Ok(())
    }

    /// An expression is left to the target, as it was for the rows that the table already had.
    async fn filling(&self, column: &proto::Column, fill: &Fill) -> Result<Option<Value<'static>>> {
        Ok(match fill {
            Fill::Null(_) => Some(Value::Null),
            Fill::Binary(bytes) if column.data_type == "bit" => {
                Some(Value::Unsigned(bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))))
            }
            Fill::Binary(bytes) => Some(Value::Binary(bytes.to_vec().into())),
            Fill::Text(utc) if column.data_type == "timestamp" && !utc.starts_with("0000") => {
                let mut session = self.context.target.session().await?;
                let local = format!("SELECT CAST(CONVERT_TZ({}, '+00:00', @@time_zone) AS CHAR)", literal(utc));
                let local: String = session.one(&local).await?;
                self.context.target.give_back(session);
                Some(Value::Text(local.into()))
            }
            Fill::Text(text) => {
                Some(Kind::of(&column.data_type, None).number(text).unwrap_or_else(|| Value::Text(text.clone().into())))
            }
            _ => None,
        })
    }
}

fn unknown(cause: &dyn std::fmt::Display) -> WorkError {
    WorkError::held(format!(
        "the row is older than its table, whose schemas are not known ({cause}); see `ddlgate schema import`"
    ))
}
