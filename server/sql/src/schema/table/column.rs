//! One column, while a statement works on it.

use std::borrow::Cow;

use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::{Setting, fold};
use crate::Dialect;
use crate::parser::definition::{Change, Clock, ColumnSpec, Constant, Expression, Why};
use crate::schema::context::Context;
use crate::schema::types::{self, Family};
use crate::schema::value::{self, Stored};
use crate::schema::{Collation, Column, Generation, Value, charset};

pub(super) struct Draft<'a> {
    /// Borrowed while the statement leaves it alone.
    pub column: Cow<'a, Column>,
    /// None if the statement adds the column.
    pub old: Option<&'a Arc<Column>>,
    /// The default that the statement gives it.
    written: Option<Expression>,
    /// The statement has its whole definition.
    pub defined: bool,
    /// Whether a literal default of a BLOB is the same bytes in the table's character set, in which MariaDB reads it.
    keeps_literal: fn(&str) -> bool,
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
        let mut draft =
            Self { column: Cow::Owned(column), old, written: None, defined: true, keeps_literal: literal_rule(table) };
        draft.set_default(spec.default.clone(), context);
        Ok(draft)
    }

    pub fn keep(
        old: &'a Arc<Column>,
        table: &Collation,
        converted: Option<&Collation>,
        context: &Context,
    ) -> Result<Self, Why> {
        let mut column = Cow::Borrowed(&**old);
        if let Some(target) = converted.filter(|_| old.data_type.has_charset() && old.collation.charset != "binary") {
            let new = column.to_mut();
            (new.data_type, new.collation) = types::convert(&old.data_type, &old.collation, target, context)?;
            new.default = match &old.default {
                // MariaDB keeps the default of a TEXT as SQL, which is in UTF-8 whatever the column was.
                Some(Value::Text(text))
                    if context.is_mariadb() && old.data_type.capacity().is_some() && target.charset == "binary" =>
                {
                    Some(Value::Binary(text.as_bytes().to_vec()))
                }
                default => default.clone().map(|default| value::retype(default.into(), old, new, context).value),
            };
        }
        Ok(Self { column, old: Some(old), written: None, defined: false, keeps_literal: literal_rule(table) })
    }

    pub fn tweak(&mut self, change: &Change, context: &Context) {
        match change {
            Change::Name(name) => self.column.to_mut().name = name.clone(),
            Change::Default(default) => {
                // MariaDB keeps the two clauses in one flag, and clears it.
                let Column { on_update, default: old_default, .. } = &*self.column;
                if context.is_mariadb() && !self.defined && on_update.clone().map(Value::Expression) == *old_default {
                    self.column.to_mut().on_update = None;
                }
                self.set_default(default.clone(), context);
            }
            Change::Invisible(invisible) => self.column.to_mut().invisible = *invisible,
        }
    }

    /// For a column that the same statement adds or moves. The server takes a rename of one for DROP DEFAULT.
    pub fn tweak_added(&mut self, change: &Change, context: &Context) {
        let Column { data_type, default, .. } = &*self.column;
        let now = Value::Expression(value::current_timestamp(data_type.length.unwrap_or(0)));
        let follows_clock =
            matches!(data_type.family(), Family::DateTime | Family::Timestamp) && default.as_ref() == Some(&now);
        // MariaDB has turned this default into a flag by now, and the flag outranks any other default.
        if context.is_mariadb() && follows_clock && !matches!(change, Change::Invisible(_)) {
            return;
        }
        self.tweak(if matches!(change, Change::Name(_)) { &Change::Default(None) } else { change }, context);
    }

    pub fn set_default(&mut self, mut written: Option<Expression>, context: &Context) {
        let column = self.column.to_mut();
        let is_large = column.data_type.capacity().is_some() || column.data_type.family() == Family::Json;
        // MySQL takes no literal there, but passes over an empty one outside strict mode.
        written.take_if(|written| context.is_mysql() && is_large && !written.text.starts_with('('));
        if let Some(written) = written.as_mut().filter(|_| context.is_mariadb() && is_large) {
            let is_blob = column.data_type.family() == Family::Binary;
            // MariaDB keeps this default as SQL, and garbles what follows an introducer when it prints that.
            written.constant.take_if(|constant| match constant {
                Constant::String { text, introducer: Some(_) } if !text.is_ascii() => true,
                Constant::Bytes { bytes, introducer: Some(_), .. } => !bytes.is_ascii(),
                Constant::String { text, .. } => is_blob && !(self.keeps_literal)(text),
                _ => false,
            });
        }
        if let Some(written) = written.as_mut().filter(|_| context.since(Dialect::MariaDb, 110_700)) {
            follow_standard_clock(written);
        }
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
                // MariaDB replaces NULL with the old default or with zero, by the algorithm that it picks.
                let loses_null = old.origin_default == Some(Value::Null) && !column.nullable;
                match loses_null && setting.context.is_mariadb() && old.default != Some(Value::Null) {
                    true => Some(Value::Expression("NULL".into()).into()),
                    false => inherited_origin(old, &column, setting.context),
                }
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

/// MariaDB no longer takes these two for CURRENT_TIMESTAMP. LOCALTIME is a time of day, and LOCALTIMESTAMP is an
/// ordinary function, whose precision is not the column's.
fn follow_standard_clock(written: &mut Expression) {
    let Some(Constant::Now { precision, .. }) = written.constant else { return };
    let text = written.text.to_ascii_lowercase();
    if text.contains("localtimestamp") {
        written.constant = None;
    } else if text.contains("localtime") {
        written.text = if precision == 0 { "curtime()".into() } else { format_smolstr!("curtime({precision})") };
        written.constant = Some(Constant::Now { clock: Clock::Time, utc: false, precision });
    }
}

fn literal_rule(table: &Collation) -> fn(&str) -> bool {
    match table.charset.as_str() {
        "utf8mb4" | "utf8mb3" | "binary" => |_| true,
        other if charset::unit_bytes(other) == 1 => str::is_ascii,
        _ => str::is_empty,
    }
}
