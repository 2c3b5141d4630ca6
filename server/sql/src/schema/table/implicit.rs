//! The nullability and the defaults that a server gives columns of its own accord, whenever it writes a definition.

use std::collections::HashSet;

use smol_str::SmolStr;

use super::column::Draft;
use super::fold;
use crate::parser::definition::{Clock, Constant, Expression};
use crate::schema::context::Context;
use crate::schema::types::Family;
use crate::schema::{Column, Period, Value, value};

/// `required` has the folded names of the columns that a primary key or a period makes NOT NULL.
pub(super) fn apply(drafts: &mut [Draft], required: &HashSet<SmolStr>, period: Option<&Period>, context: &Context) {
    let mut is_first_timestamp = true;
    for draft in drafts {
        let name = fold(&draft.column.name);
        let implicit = context.implicit_timestamps && draft.column.data_type.family() == Family::Timestamp;
        let in_period = || period.is_some_and(|period| fold(&period.start) == name || fold(&period.end) == name);
        if implicit && std::mem::take(&mut is_first_timestamp) && !in_period() {
            promote(draft, context);
        }
        let was_nullable = draft.column.nullable;
        if was_nullable && required.contains(&name) {
            draft.column.to_mut().nullable = false;
        }
        let column = &*draft.column;
        let gets_zero = match context.is_mariadb() {
            true if draft.defined && !was_nullable => {
                implicit || column.on_update.is_some() || column.data_type.compressed
            }
            true => was_nullable && (implicit || column.on_update.is_some()),
            false => implicit && draft.defined && !was_nullable,
        };
        let default = match &column.default {
            Some(Value::Expression(_)) if column.generation.is_none() => continue,
            _ if column.auto_increment && !column.nullable => None,
            _ if column.generation.is_some() => column.nullable.then_some(Value::Null),
            None | Some(Value::Null) if column.nullable => Some(Value::Null),
            None | Some(Value::Null) => gets_zero.then(|| value::zero(column, context)),
            Some(_) => continue,
        };
        if default != column.default {
            draft.column.to_mut().default = default;
        }
    }
}

/// The first TIMESTAMP follows the clock, unless it says otherwise.
fn promote(draft: &mut Draft, context: &Context) {
    let Column { nullable: false, default: None | Some(Value::Null), generation: None, on_update: None, .. } =
        *draft.column
    else {
        return;
    };
    let precision = draft.column.data_type.length.unwrap_or(0);
    let text = value::current_timestamp(precision);
    draft.column.to_mut().on_update = Some(text.clone());
    // MySQL has noted by now that an old column has no default.
    if draft.defined || context.is_mariadb() {
        let now = Constant::Now { clock: Clock::DateTime, utc: false, precision };
        draft.set_default(Some(Expression { text, constant: Some(now) }), context);
    }
}
