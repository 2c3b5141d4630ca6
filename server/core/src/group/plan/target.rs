//! The layout that fits all shapes, and the steps that lead the target there.
//!
//! The *close* layout is the narrowest that takes every shard's rows, and the shards' own when they agree. The *loose* one
//! also takes every row that the target has. A target gets the loose one first if rows have to change on the way, and
//! keeps it if it refuses the close one.

use std::collections::BTreeSet;

use ddlgate_sql::fold_case;

use super::{Planner, SHARD_COLUMN};
use crate::{
    Dialect, Name,
    group::{change::LABEL_CHARS, layout::same_name},
    schema::{Collation, Column, DataType, Generation, Value, merging::ColumnType},
    state::{Layout, StepWork},
};

/// The most characters that a server takes in the name of a column or an index.
const NAME_CHARS: usize = 64;

impl Planner<'_> {
    pub(super) fn work(&self) -> Vec<StepWork> {
        let stored = &self.merged.layout;
        let close = self.close_layout();
        let loose = self.loose_layout(&close);
        let mut rows = Vec::from_iter(self.deletions.iter().chain(&self.copies).cloned());
        for (moved, values) in self.values.iter().enumerate() {
            let values =
                values.iter().filter(|(id, _)| close.column(**id).is_some()).map(|(id, value)| (*id, value.clone()));
            let values = Vec::from_iter(values);
            rows.extend((!values.is_empty()).then(|| StepWork::Set { labels: self.labels(moved), values }));
        }
        let dialect = self.moves.first().map_or(Dialect::MySql, |moved| moved.change.dialect);
        let reshape = |from: &Layout, to: &Layout, fallback: Option<&Layout>| {
            let conversion = self.session.clone().filter(|_| from == stored);
            (from != to).then(|| StepWork::Reshape {
                layout: to.clone(),
                fallback: fallback.cloned(),
                dialect,
                conversion,
            })
        };
        let is_filled = |(id, fill): (&u32, &Option<Value>)| {
            let column = close.column(*id).filter(|_| fill.is_some());
            column.is_none_or(|it| it.default.clone().or(it.nullable.then_some(Value::Null)) == *fill)
        };
        if stored.columns.is_empty() {
            return Vec::from_iter(reshape(stored, &close, None));
        }
        if rows.is_empty() && self.born.iter().all(is_filled) {
            return Vec::from_iter(reshape(stored, &close, Some(&loose)));
        }
        reshape(stored, &loose, None).into_iter().chain(rows).chain(reshape(&loose, &close, Some(&loose))).collect()
    }

    fn close_layout(&self) -> Layout {
        let stored = &self.merged.layout;
        if self.parties().next().is_none() {
            return stored.clone();
        }
        let mut columns = Vec::from_iter(self.has_labels().then(|| self.label_column()));
        columns.extend(self.order().into_iter().filter_map(|id| self.close_column(id)));
        self.settle_names(&mut columns);
        // An expression names columns as its shard does, so its column waits until the target has those names.
        let all = columns.clone();
        columns.retain(|column| {
            let Some(Generation::Virtual(text) | Generation::Stored(text)) = &column.generation else { return true };
            let words = BTreeSet::from_iter(
                text.split(|it: char| !it.is_alphanumeric() && it != '_' && it != '$').map(fold_case),
            );
            self.holders(column.id).flat_map(|holder| holder.shape.columns()).all(|(own, link)| {
                let is_odd = own.name.contains(|it: char| !it.is_alphanumeric() && it != '_' && it != '$');
                let is_used = words.contains(&fold_case(&own.name)) || is_odd && text.contains(own.name.as_str());
                !is_used || all.iter().any(|it| it.id == link.to && same_name(&it.name, &own.name))
            })
        });
        let collations = self.parties().map(|(_, shape)| &shape.layout.collation);
        let first =
            self.parties().next().map(|(_, shape)| &shape.layout.collation).filter(|_| stored.columns.is_empty());
        let collation = agreed(collations).or(first).unwrap_or(&stored.collation).clone();
        let mut layout = Layout { columns, keys: Vec::new(), collation };
        layout.keys = self.close_keys(&layout);
        layout.fit_auto_increment();
        layout
    }

    fn label_column(&self) -> Column {
        Column {
            id: SHARD_COLUMN,
            name: self.shard_column.into(),
            data_type: DataType { name: "varchar".into(), length: Some(LABEL_CHARS as u32), ..DataType::default() },
            collation: Collation { charset: "utf8mb4".into(), name: "utf8mb4_bin".into() },
            ..Column::default()
        }
    }

    /// The shards' order if they have one. Otherwise the target's, with each new column where its first shard has it.
    fn order(&self) -> Vec<u32> {
        let orders =
            Vec::from_iter(self.parties().map(|(_, shape)| Vec::from_iter(shape.links.iter().map(|link| link.to))));
        let stored = self.merged.layout.columns.iter().map(|column| column.id).filter(|id| *id != SHARD_COLUMN);
        let mut order = agreed(&orders).cloned().unwrap_or_default();
        order.extend(Vec::from_iter(stored.filter(|id| !order.contains(id))));
        for own in &orders {
            for (place, id) in own.iter().enumerate() {
                if !order.contains(id) {
                    let next = own[place..].iter().find_map(|next| order.iter().position(|it| it == next));
                    order.insert(next.unwrap_or(order.len()), *id);
                }
            }
        }
        order
    }

    /// It has the name that it would like.
    fn close_column(&self, id: u32) -> Option<Column> {
        let (holders, stored) =
            (Vec::from_iter(self.holders(id).map(|holder| holder.column)), self.merged.layout.column(id));
        let fill = self.mapping.fills.get(&id).filter(|fill| **fill != Value::Null && !self.has_labels()).cloned();
        let Some(&first) = holders.first() else {
            let kept = stored.filter(|_| self.mapping.kept.contains(&id))?.clone();
            return Some(Column { nullable: true, default: fill, auto_increment: false, on_update: None, ..kept });
        };
        let (is_universal, is_computed) = (holders.len() == self.parties().count(), first.generation.is_some());
        // A shard that lacks the column may have any of its old values there.
        let kept = stored.filter(|_| !is_universal).map(|stored| self.stored_type(stored));
        let is_in_key =
            self.holders(id).any(|it| it.shape.linked_keys().iter().any(|key| key.is_unique() && key.has(id)));
        let own = widest(holders.iter().map(|column| ColumnType::of(column)), stored, is_in_key);
        let own = own.unwrap_or_else(|| self.stored_type(stored.unwrap_or(first)));
        let wider = kept.and_then(|kept| own.common_or_text(&kept)).filter(|wider| !own.holds(wider));
        let default = match (is_universal, stored) {
            (false, _) => fill,
            (_, Some(stored)) if holders.iter().any(|column| column.default == stored.default) => {
                stored.default.clone()
            }
            _ => first.default.clone(),
        };
        let name = agreed(holders.iter().map(|column| &column.name)).or(stored.map(|stored| &stored.name));
        Some(wider.unwrap_or(own).given_to(Column {
            id,
            name: name.unwrap_or(&first.name).clone(),
            nullable: holders.iter().any(|column| column.nullable)
                || !is_universal && default.is_none() && !is_computed,
            default,
            generation: stored.unwrap_or(first).generation.clone(),
            invisible: holders.iter().all(|column| column.invisible),
            auto_increment: is_universal && holders.iter().all(|column| column.auto_increment),
            on_update:
                agreed(holders.iter().map(|column| &column.on_update)).filter(|_| is_universal).cloned().flatten(),
            ..Column::default()
        }))
    }

    /// The type of the values that the target has in a column, once it has converted them.
    fn stored_type(&self, stored: &Column) -> ColumnType {
        self.conversions.get(&stored.id).cloned().unwrap_or_else(|| ColumnType::of(stored))
    }

    /// A column keeps the name that it has, and takes another only if that is free. One that can have neither gets a number.
    fn settle_names(&self, columns: &mut [Column]) {
        let stored = |column: &Column| self.merged.layout.column(column.id).map(|stored| stored.name.clone());
        let keeps_name =
            |it: &Column| it.id == SHARD_COLUMN || stored(it).is_some_and(|name| same_name(&name, &it.name));
        let mut taken = BTreeSet::from_iter(columns.iter().filter(|it| keeps_name(it)).map(|it| fold_case(&it.name)));
        let (mut others, mut unnamed) = (Vec::from_iter(columns.iter_mut().filter(|it| !keeps_name(it))), Vec::new());
        others.sort_by_key(|column| column.id);
        unnamed.extend(others.into_iter().filter(|column| !taken.insert(fold_case(&column.name))));
        for column in unnamed {
            let old = stored(column).filter(|name| taken.insert(fold_case(name)));
            column.name = old.unwrap_or_else(|| numbered(&column.name, &mut taken));
        }
    }

    fn loose_layout(&self, close: &Layout) -> Layout {
        let (stored, mut loose) = (&self.merged.layout, close.clone());
        for column in &mut loose.columns {
            if let Some(old) = stored.column(column.id) {
                let (own, kept) = (ColumnType::of(column), self.stored_type(old));
                let is_in_key = close.keys.iter().any(|key| key.is_unique() && key.has(column.id));
                let both = widest([own.clone(), kept].into_iter(), Some(old), is_in_key).unwrap_or(own);
                let (nullable, auto_increment) =
                    (column.nullable || old.nullable, column.auto_increment && old.auto_increment);
                *column = both.given_to(Column { nullable, auto_increment, ..column.clone() });
            } else if let Some(Some(fill)) = self.born.get(&column.id) {
                column.nullable |= *fill == Value::Null;
                (column.default, column.auto_increment) =
                    (Some(fill.clone()).filter(|fill| *fill != Value::Null), false);
            }
        }
        // A column whose values move goes only afterwards.
        let mut taken = BTreeSet::from_iter(loose.columns.iter().map(|column| fold_case(&column.name)));
        for work in &self.copies {
            let StepWork::Copy { from, .. } = work else { continue };
            if let Some(old) = stored.column(*from).filter(|_| loose.column(*from).is_none()) {
                let name =
                    if taken.insert(fold_case(&old.name)) { old.name.clone() } else { numbered(&old.name, &mut taken) };
                let default = self.mapping.fills.get(from).filter(|fill| **fill != Value::Null).cloned();
                let column =
                    Column { name, nullable: true, default, auto_increment: false, on_update: None, ..old.clone() };
                loose.columns.push(self.stored_type(old).given_to(column));
            }
        }
        loose.keys = self.loose_keys(&loose);
        loose.fit_auto_increment();
        loose
    }
}

/// The narrowest type that holds all of these. If their collations differ, it keeps the target's, or one that keeps all
/// values of a key apart.
fn widest(types: impl Iterator<Item = ColumnType>, stored: Option<&Column>, is_in_key: bool) -> Option<ColumnType> {
    let types = Vec::from_iter(types);
    let mut widest = types.iter().skip(1).try_fold(types.first()?.clone(), |all, next| all.common_or_text(next))?;
    // MySQL and MariaDB spell the same type in different ways, for which no table is rebuilt.
    let stored = stored.map(ColumnType::of).filter(|stored| types.contains(stored) && stored.is_like(&widest));
    widest = stored.unwrap_or(widest);
    let collations = || types.iter().map(|it| &it.collation).filter(|it| !it.charset.is_empty());
    if is_in_key && collations().next().is_some() && agreed(collations()).is_none() {
        let has_no_pad = collations().any(|it| it.name.contains("nopad") || it.name.contains("_0900_"));
        widest.collation.name =
            format!("{}_{}bin", widest.collation.charset, if has_no_pad { "nopad_" } else { "" }).into();
    }
    Some(widest)
}

/// The value, if all are equal.
pub(super) fn agreed<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = values.into_iter();
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}

/// A free name such as `note__2`, which is then taken.
pub(super) fn numbered(name: &str, taken: &mut BTreeSet<String>) -> Name {
    let mut names = (2..).map(|number| {
        let suffix = format!("__{number}");
        String::from_iter(name.chars().take(NAME_CHARS - suffix.len())) + &suffix
    });
    names.find(|name| taken.insert(fold_case(name))).unwrap_or_default().into()
}
