//! One column, while a statement works on it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use smol_str::SmolStr;

use super::{Setting, fold};
use crate::parser::definition::{Change, Clock, ColumnSpec, Constant, Expression, Why};
use crate::schema::context::Context;
use crate::schema::types::{self, Family};
use crate::schema::value::{self, Stored};
use crate::schema::{Collation, Column, Generation, Period, Value};

pub(super) struct Draft<'a> {
    /// Borrowed while the statement leaves it alone.
    pub column: Cow<'a, Column>,
    /// None if the statement adds the column.
    pub old: Option<&'a Arc<Column>>,
    /// The default that the statement gives it.
    written: Option<Expression>,
    /// The statement has its whole definition.
    defined: bool,
}

impl<'a> Draft<'a> {
    pub fn define(
        spec: &ColumnSpec,
        old: Option<&'a Arc<Column>>,
        table: &Collation,
        converted: Option<&Collation>,
        context: &Context,
    ) -> Result<Self, Why> {
        let (data_type, collation) = types::resolve(&spec.spec, table, converted, context)?;
        let implicit = context.implicit_timestamps && data_type.family() == Family::Timestamp;
        let nullable = match spec.generation {
            Some(Generation::RowStart | Generation::RowEnd) => false,
            Some(_) if context.is_mariadb() => true,
            _ => spec.nullable.unwrap_or(!implicit),
        };
        let column = Column {
            name: spec.name.clone(),
            on_update: spec.updates_to_now.then(|| value::current_timestamp(data_type.length.unwrap_or(0))),
            data_type,
            collation,
            nullable,
            generation: spec.generation.clone(),
            invisible: spec.invisible,
            auto_increment: spec.auto_increment,
            // In MariaDB a column's own check takes the place of the one that JSON stands for.
            json: spec.checks_json.filter(|_| context.is_mariadb()).unwrap_or(spec.spec.data_type.name == "json"),
            ..Column::default()
        };
        let mut draft = Self { column: Cow::Owned(column), old, written: None, defined: true };
        draft.set_default(spec.default.clone(), context);
        Ok(draft)
    }

    pub fn keep(old: &'a Arc<Column>, converted: Option<&Collation>, context: &Context) -> Result<Self, Why> {
        let mut column = Cow::Borrowed(&**old);
        if let Some(target) = converted.filter(|_| old.data_type.has_charset() && old.collation.charset != "binary") {
            let new = column.to_mut();
            (new.data_type, new.collation) = types::convert(&old.data_type, &old.collation, target, context)?;
            new.default = old.default.clone().map(|default| value::retype(default.into(), old, new, context).value);
        }
        Ok(Self { column, old: Some(old), written: None, defined: false })
    }

    pub fn tweak(&mut self, change: &Change, context: &Context) {
        match change {
            Change::Name(name) => self.column.to_mut().name = name.clone(),
            Change::Default(default) => self.set_default(default.clone(), context),
            Change::Invisible(invisible) => self.column.to_mut().invisible = *invisible,
        }
    }

    /// For a column that the same statement adds or moves. The server takes a rename of one for DROP DEFAULT.
    pub fn tweak_added(&mut self, change: &Change, context: &Context) {
        self.tweak(if matches!(change, Change::Name(_)) { &Change::Default(None) } else { change }, context);
    }

    fn set_default(&mut self, written: Option<Expression>, context: &Context) {
        let column = self.column.to_mut();
        column.default = written.as_ref().map(|written| value::default(written, column, context));
        self.written = written;
    }

    /// The folded old name and the new one, if they differ.
    pub fn renaming(&self) -> Option<(SmolStr, SmolStr)> {
        let old = self.old.filter(|old| old.name != self.column.name)?;
        Some((fold(&old.name), self.column.name.clone()))
    }

    pub fn finish(self, last_id: &mut u32, setting: &Setting) -> Arc<Column> {
        let mut column = match (self.column, self.old) {
            (Cow::Borrowed(_), Some(old)) => return Arc::clone(old),
            (column, _) => column.into_owned(),
        };
        let origin = match self.old {
            Some(old) => {
                column.id = old.id;
                inherited_origin(old, &column, setting.context)
            }
            None => {
                *last_id += 1;
                column.id = *last_id;
                setting.has_rows.then(|| value::origin(&column, self.written.as_ref(), setting.context))
            }
        };
        column.set_origin(origin);
        super::shared(column, self.old)
    }
}

/// What the rows that predate a column hold once it has a new definition.
pub(in crate::schema) fn inherited_origin(old: &Column, new: &Column, context: &Context) -> Option<Stored> {
    let stored = Stored { value: old.origin_default.clone()?, float: old.origin_float };
    let computed = matches!(new.generation, Some(Generation::Virtual(_) | Generation::Stored(_)));
    Some(if computed || (new.auto_increment && !old.auto_increment) {
        value::origin(new, None, context)
    } else {
        value::retype(stored, old, new, context)
    })
}

/// `required` has the folded names of the columns that a primary key or a period makes NOT NULL.
pub(super) fn apply_implicit_rules(
    drafts: &mut [Draft],
    required: &HashSet<SmolStr>,
    period: Option<&Period>,
    context: &Context,
) {
    let mut first_timestamp = context.implicit_timestamps;
    for draft in drafts {
        let name = fold(&draft.column.name);
        if draft.column.data_type.family() == Family::Timestamp {
            let in_period = period.is_some_and(|period| fold(&period.start) == name || fold(&period.end) == name);
            give_timestamp_a_default(draft, std::mem::take(&mut first_timestamp) && !in_period, context);
        }
        if draft.column.nullable && required.contains(&name) {
            draft.column.to_mut().nullable = false;
        }
        let column = &draft.column;
        let default = match &column.default {
            _ if column.auto_increment && !column.nullable => None,
            _ if column.generation.is_some() => column.nullable.then_some(Value::Null),
            None | Some(Value::Null) => column.nullable.then_some(Value::Null),
            Some(_) => continue,
        };
        if default != column.default {
            draft.column.to_mut().default = default;
        }
    }
}

fn give_timestamp_a_default(draft: &mut Draft, first: bool, context: &Context) {
    let column = &draft.column;
    if column.nullable || column.default.is_some() || column.generation.is_some() {
        return;
    }
    if first && column.on_update.is_none() {
        let precision = column.data_type.length.unwrap_or(0);
        let now = Constant::Now { clock: Clock::DateTime, utc: false, precision };
        let text = value::current_timestamp(precision);
        draft.column.to_mut().on_update = Some(text.clone());
        draft.set_default(Some(Expression { text, constant: Some(now) }), context);
    } else if context.implicit_timestamps && draft.defined {
        let zero = value::zero(column, context);
        draft.column.to_mut().default = Some(zero);
    }
}
