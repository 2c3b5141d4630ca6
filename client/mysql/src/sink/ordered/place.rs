//! How one shard's rows go into a merged table, which may have other names, wider types and further columns.
//!
//! Another agent may change that table at any moment, and after a swap of names an old statement would still succeed. So
//! each transaction ends with a look at the table's step. The server keeps the definition as it is from the transaction's
//! first write to its commit.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ddlgate_change::{
    Fault, Image, Table, Value,
    group::Placement,
    schema::{Column, TableSchema},
};

use super::{error::SinkError, group::Merging};
use crate::{
    Session,
    charsets::decode_as,
    literal, quoted,
    sink::{ApplyError, Result, TargetColumn, TargetTable, merged::layout_step, rows::constant},
};

pub(super) struct Place {
    pub merged: Table,
    /// The step that gave the merged table the layout for which this holds.
    pub step: u64,
    /// For each of the shard's columns, the target's name. `None` for a generated one that the target lacks.
    names: Vec<Option<String>>,
    /// What an insert means that leaves a column out. The merged table may have another default.
    defaults: Vec<Option<Value<'static>>>,
    translations: Vec<(usize, Translation)>,
    /// The target's columns that are the same in all rows of the shard, the shard column first.
    constants: Vec<(String, Value<'static>)>,
    pub has_label: bool,
    /// How many columns the merged table has, and how many of them are stored.
    width: (usize, usize),
    /// Without a shard column, the statement that notes that the shard has rows, and whether that is committed.
    note: Option<(String, AtomicBool)>,
}

/// How a value is written that the merged table's column stores in another way.
enum Translation {
    /// An ENUM's number becomes the item of its member, counted from 1.
    Member(Vec<Value<'static>>),
    /// Each bit of a SET becomes another.
    Bits(Vec<u64>),
    Latin1,
    /// An integer becomes its text.
    Printed,
}

impl Place {
    pub async fn find(
        session: &mut Session,
        merging: &Merging,
        shard: &Table,
        schema: &TableSchema,
    ) -> Result<Option<Self>> {
        let Some(merged) = merging.group.merged_table(shard) else { return Ok(None) };
        let mut step = layout_step(session, &merged).await?;
        loop {
            let placement = merging.group.place(shard, step).await?;
            if let Some(layout) = &placement.layout {
                return Self::new(merging, (merged, step), schema, &placement, layout).map(Some);
            }
            if std::mem::replace(&mut step, layout_step(session, &merged).await?) == step {
                return Err(ApplyError::held(format!(
                    "the target's {merged} is not the table that its group has left there. It was dropped or restored, its \
                     comment was changed, or the coordinator was restored; docs/groups.md says how to begin again"
                )));
            }
        }
    }

    fn new(
        merging: &Merging,
        (merged, step): (Table, u64),
        schema: &TableSchema,
        placement: &Placement,
        layout: &TableSchema,
    ) -> Result<Self> {
        let known = placement.columns.iter().filter_map(|column| column.own.as_ref());
        if !known.map(|it| (it.id, &it.r#type)).eq(schema.columns.iter().map(|it| (it.id, &it.r#type))) {
            let cause = "its group knows other columns of it, as after a restore or a correction of the catalog; have it \
                         copied again with `ddlgate tier snapshot`";
            return Err(ApplyError::held(cause));
        }
        let column = |id: u32| layout.columns.iter().find(|column| column.id == id);
        let columns = Vec::from_iter(placement.columns.iter().map(|placed| column(placed.merged_column)));
        let default =
            |column: &Column| constant(column.default_value.as_ref().and_then(|default| default.kind.as_ref()));
        let constants = placement.constant_columns.iter().filter_map(|id| match column(*id)? {
            label if *id == placement.shard_column => {
                Some((label.name.clone(), Value::Text(placement.label.clone().into())))
            }
            filled => Some((filled.name.clone(), default(filled)?)),
        });
        let translations = schema.columns.iter().zip(&columns).enumerate();
        let has_label = placement.shard_column != 0;
        Ok(Self {
            step,
            names: columns.iter().map(|column| Some(column.as_ref()?.name.clone())).collect(),
            defaults: schema
                .columns
                .iter()
                .map(|it| default(it).filter(|value| it.nullable || *value != Value::Null))
                .collect(),
            translations: translations
                .filter_map(|(slot, (own, other))| Some((slot, Translation::of(own, (*other)?)?)))
                .collect(),
            constants: constants.collect(),
            has_label,
            width: (
                layout.columns.len(),
                layout.columns.iter().filter(|it| it.generation_expression.is_empty()).count(),
            ),
            note: (!has_label)
                .then(|| (merging.tables.noting_rows(&merged, &placement.label, placement.generation), false.into())),
            merged,
        })
    }

    /// The merged table with the shard's columns under the shard's names, and then the constant ones.
    pub fn arrange(
        &mut self,
        whole: &TargetTable,
        schema: &TableSchema,
        dialect: ddlgate_sql::Dialect,
    ) -> Result<TargetTable> {
        let arranged = |place: &Self| {
            let mut whole = whole.clone();
            whole.columns.push(TargetColumn::absent(String::new(), dialect));
            let own = place.names.iter().map(|name| name.as_deref().unwrap_or_default());
            whole.arranged(own.chain(place.constants.iter().map(|(name, _)| name.as_str())))
        };
        let mut table = arranged(self)?;
        // Only a search by all values needs the other shards' columns.
        if !self.has_label && !table.keys.is_empty() {
            self.constants.clear();
            table = arranged(self)?;
        }
        table.columns.iter_mut().zip(&schema.columns).for_each(|(column, own)| column.name.clone_from(&own.name));
        if let (true, Some((name, Value::Text(label)))) = (self.has_label, self.constants.first()) {
            table.scope = Some(format!("{} = {}", quoted(name), literal(label)));
        }
        Ok(table)
    }

    /// Whether the target has columns of which the group does not know.
    pub fn has_own_columns(&self, whole: &TargetTable) -> bool {
        whole.columns.len() > self.width.0
    }

    /// Whether a search by so many stored columns may find a row of another shard that differs from the shard's own.
    pub fn may_mistake(&self, columns: usize) -> bool {
        !self.has_label && columns < self.width.1
    }

    /// Makes a row of the shard one of the arranged table.
    pub fn adapt<'a>(&'a self, row: &mut Image<'a>, is_new: bool) {
        row.resize(self.names.len(), None);
        for (slot, translation) in &self.translations {
            row[*slot] = row[*slot].take().map(|value| translation.apply(value));
        }
        for (value, default) in row.iter_mut().zip(&self.defaults).filter(|(value, _)| is_new && value.is_none()) {
            *value = default.as_ref().map(Value::borrowed);
        }
        row.extend(self.constants.iter().map(|(_, value)| Some(value.borrowed())));
    }

    /// Fails if the merged table has another layout by now.
    pub async fn ensure_current(&self, session: &mut Session) -> std::result::Result<(), SinkError> {
        match layout_step(session, &self.merged).await {
            Ok(step) if step == self.step => Ok(()),
            Err(ApplyError::Disconnected(cause)) => Err(SinkError::new(Fault::Outage, cause)),
            Ok(_) | Err(_) => Err(SinkError::new(Fault::Again, format!("the group has changed {}", self.merged))),
        }
    }

    /// The statement that has yet to be committed with rows of the shard.
    pub fn note(&self) -> Option<&str> {
        self.note.as_ref().filter(|(_, is_committed)| !is_committed.load(Relaxed)).map(|(sql, _)| sql.as_str())
    }

    pub fn note_commit(&self) {
        self.note.iter().for_each(|(_, is_committed)| is_committed.store(true, Relaxed));
    }
}

impl Translation {
    fn of(own: &Column, other: &Column) -> Option<Self> {
        let is_text = other.labels.is_empty() && !other.charset.is_empty();
        let places = || own.labels.iter().map(|label| other.labels.iter().position(|it| it == label).unwrap_or(0));
        match own.data_type.as_str() {
            "enum" | "set" if other.labels.starts_with(&own.labels) => None,
            "enum" if is_text => {
                Some(Self::Member(own.labels.iter().map(|label| Value::Text(label.clone().into())).collect()))
            }
            "enum" => Some(Self::Member(places().map(|place| Value::Unsigned(place as u64 + 1)).collect())),
            "set" => Some(Self::Bits(places().map(|place| 1 << (place % 64)).collect())),
            name if name.ends_with("int") && is_text => Some(Self::Printed),
            _ => (own.charset == "latin1" && other.charset == "utf8mb4").then_some(Self::Latin1),
        }
    }

    fn apply<'a>(&'a self, value: Value<'a>) -> Value<'a> {
        match (self, value) {
            (Self::Member(members), Value::Unsigned(number)) => {
                match (number as usize).checked_sub(1).and_then(|it| members.get(it)) {
                    Some(member) => member.borrowed(),
                    None => Value::Text("".into()),
                }
            }
            (Self::Bits(bits), Value::Unsigned(set)) => Value::Unsigned(
                (0..).zip(bits).filter(|(place, _)| set >> place & 1 == 1).fold(0, |all, (_, bit): (u32, _)| all | bit),
            ),
            (Self::Latin1, Value::Binary(bytes)) => {
                decode_as("latin1", &bytes).map_or(Value::Binary(bytes), |text| Value::Text(text.into()))
            }
            (Self::Printed, Value::Signed(number)) => Value::Text(number.to_string().into()),
            (Self::Printed, Value::Unsigned(number)) => Value::Text(number.to_string().into()),
            (_, value) => value,
        }
    }
}
