//! What a DDL does to the rows that a table has.

#[cfg(test)]
mod tests;
mod types;

use std::collections::HashMap;

use ddlgate_proto::v1::value::Kind;
use ddlgate_sql::{
    Session,
    rows::{self, Effect},
};

pub use self::types::data_type;
use crate::{
    Naming, OldRows, Statement,
    schema::{Column, Generation, TableSchema},
};

/// What one DDL does to the rows of a table that keeps its uid. In doubt it never says [`OldRows::Same`].
pub fn old_rows(naming: Naming, statement: &Statement, before: &TableSchema, after: &TableSchema) -> OldRows {
    let session = statement.session(naming.dialect);
    let of_statement = match rows::effect(&statement.sql, &session) {
        Effect::Kept => OldRows::Same,
        // The one row of a sequence stays.
        Effect::Emptied if !after.sequence => return OldRows::Gone,
        Effect::Repeatable => OldRows::Converted,
        Effect::Emptied | Effect::Unrepeatable => return OldRows::Changed,
    };
    if (before.system_versioned, before.sequence) != (after.system_versioned, after.sequence) {
        return OldRows::Changed;
    }
    let old: HashMap<u32, &Column> = before.columns.iter().map(|column| (column.id, column)).collect();
    let is_retyped = |new: &Column| {
        old.get(&new.id).is_some_and(|old| (&old.r#type, &old.collation) != (&new.r#type, &new.collation))
    };
    let has_clock = statement.execute_time.is_some();
    // The log says SYSTEM only if the statement used the zone of the source's machine, and its offset is not known.
    let has_zone = statement.time_zone != "SYSTEM";
    let judge = Judge { session, has_clock, retypes_a_column: after.columns.iter().any(is_retyped) };
    let of_columns = after.columns.iter().map(|new| match old.get(&new.id) {
        Some(old) => judge.kept(old, new),
        None => judge.added(new),
    });
    match of_columns.fold(of_statement, OldRows::max) {
        OldRows::Converted if !has_zone => OldRows::Changed,
        rows => rows,
    }
}

/// The rows with which a DDL leaves a table that it has brought into being. As a rule there are none. But a sequence
/// begins with a row, and a partition that becomes a table takes its rows along. A table that appears after any other statement,
/// such as a DROP that failed halfway, has rows that the log does not tell.
pub fn first_rows(naming: Naming, statement: &Statement, table: &TableSchema) -> OldRows {
    let session = statement.session(naming.dialect);
    match rows::effect(&statement.sql, &session) {
        Effect::Kept if !ddlgate_sql::is_definition(&statement.sql, &session) => OldRows::Changed,
        Effect::Kept | Effect::Emptied if !table.sequence => OldRows::Gone,
        Effect::Repeatable => OldRows::Converted,
        _ => OldRows::Changed,
    }
}

struct Judge<'a> {
    session: Session<'a>,
    /// The log says when the statement ran.
    has_clock: bool,
    retypes_a_column: bool,
}

impl Judge<'_> {
    fn added(&self, column: &Column) -> OldRows {
        match column.origin_default.as_ref().and_then(|value| value.kind.as_ref()) {
            _ if column.auto_increment => OldRows::Changed,
            Some(Kind::Expression(expression)) => self.computed(expression),
            Some(_) => OldRows::Same,
            None => OldRows::Changed,
        }
    }

    fn kept(&self, old: &Column, new: &Column) -> OldRows {
        // The server numbers the rows that have NULL or 0, in an order of its own.
        let keeps_numbers = !old.nullable && self.session.has_mode("NO_AUTO_VALUE_ON_ZERO");
        if new.auto_increment && !old.auto_increment && !keeps_numbers {
            return OldRows::Changed;
        }
        // Even a wider type or another collation of its inputs can change what an expression gives.
        let is_alike = (old.generation, &old.generation_expression) == (new.generation, &new.generation_expression);
        if matches!(new.generation(), Generation::Virtual | Generation::Stored) && (!is_alike || self.retypes_a_column)
        {
            return self.computed(&new.generation_expression);
        }
        if !is_alike && old.generation() != Generation::Stored {
            return OldRows::Changed;
        }
        let loses_null = old.nullable && !new.nullable;
        if loses_null && !self.replaces_null_alike(old, new) {
            return OldRows::Changed;
        }
        match types::holds_every_value(old, new, &self.session) {
            true if !loses_null => OldRows::Same,
            // A time of day that becomes a date takes today's.
            false if old.data_type == "time" && !self.has_clock => OldRows::Changed,
            _ => OldRows::Converted,
        }
    }

    /// A TIMESTAMP gets the time in the place of NULL. Any other column makes a strict server refuse the statement,
    /// while a lenient one stores zero or the default, by the algorithm that it picks.
    fn replaces_null_alike(&self, old: &Column, new: &Column) -> bool {
        let is_strict = ["STRICT_TRANS_TABLES", "STRICT_ALL_TABLES"].iter().any(|mode| self.session.has_mode(mode));
        let has_default = |column: &Column| {
            column.default_value.as_ref().is_some_and(|default| !matches!(default.kind, Some(Kind::Null(_))))
        };
        (self.has_clock || new.data_type != "timestamp") && (is_strict || !(has_default(old) || has_default(new)))
    }

    fn computed(&self, expression: &str) -> OldRows {
        if rows::is_repeatable(expression, &self.session, self.has_clock) {
            OldRows::Converted
        } else {
            OldRows::Changed
        }
    }
}
