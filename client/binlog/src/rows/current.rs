//! From a change as the log has it to what it does to the rows that a SELECT shows.

use ddlgate_change::{Image, RowChange, Value};

use super::Field;

/// The `row_end` of a current row, before and from MariaDB 11.5.
const ENDS_OF_TIME: [&str; 2] = ["2038-01-19 03:14:07.999999", "2106-02-07 06:28:15.999999"];

/// `None` if the change is only to the history of a system-versioned table.
#[inline]
pub(super) fn of<'a>(RowChange { before, mut after }: RowChange<'a>, fields: &'a [Field]) -> Option<RowChange<'a>> {
    // A minimal image after an update has only the columns that were set.
    for (old, new) in before.iter().flatten().zip(after.iter_mut().flatten()).filter(|(_, new)| new.is_none()) {
        new.clone_from(old);
    }
    // That of an insert lacks the columns that the statement left out.
    for (value, field) in after.iter_mut().flatten().zip(fields).filter(|_| before.is_none()) {
        if value.is_none() && field.defaults_to_zero {
            *value = field.format.zero();
        }
    }
    let row_end = fields.iter().position(|field| field.is_row_end);
    let is_current = |image: &Image| match row_end.and_then(|index| image[index].as_ref()) {
        Some(Value::Text(end)) => ENDS_OF_TIME.contains(&&**end),
        Some(Value::Unsigned(transaction)) => *transaction == u64::MAX,
        _ => true,
    };
    let current = |image: Option<Image<'a>>| {
        let mut image = image.filter(is_current)?;
        image.iter_mut().zip(fields).filter(|(_, field)| field.is_hidden).for_each(|(value, _)| *value = None);
        Some(image)
    };
    let (before, after) = (current(before), current(after));
    (before.is_some() || after.is_some()).then_some(RowChange { before, after })
}
