//! The SQL of a statement that has been adapted to the target.

use smol_str::SmolStr;

use super::table::{Draft, index_name};
use super::{Writer, commas, quoted, same, when};
use crate::parser::definition::partition::{Bound, Method, Partition, Partitioning};
use crate::parser::definition::{
    Change, Check, Clock, ColumnSpec, Constant, Encoding, Expression, Key, Part, Place, Reference,
};
use crate::schema::types::Family;
use crate::schema::{DataType, Generation, IndexKind, IndexPart};

impl Writer<'_> {
    /// What follows the name in CREATE TABLE.
    pub(super) fn table_definition(&self, draft: &Draft) -> String {
        let columns = draft.edits.columns.iter().map(|edit| self.column(&edit.column, draft));
        let elements = commas(columns.chain(self.constraints(draft)));
        format!("({elements}){}{}", options(draft), draft.partitioning.as_ref().map(partitioning).unwrap_or_default())
    }

    pub(super) fn alter_clauses(&self, draft: &Draft) -> Vec<String> {
        let (edits, mut clauses) = (&draft.edits, Vec::new());
        clauses.extend(edits.drops.iter().map(|dropped| match dropped.part {
            Part::Index if same(&dropped.name, "PRIMARY") => "DROP PRIMARY KEY".into(),
            Part::Index => format!("DROP INDEX {}", quoted(&dropped.name)),
            Part::Column => format!("DROP COLUMN {}", quoted(&dropped.name)),
            Part::ForeignKey => format!("DROP FOREIGN KEY {}", quoted(&dropped.name)),
            Part::Constraint => format!("DROP CONSTRAINT {}", quoted(&dropped.name)),
            Part::Period => format!("DROP PERIOD FOR {}", quoted(&dropped.name)),
        }));
        clauses.extend(edits.details.dropped_checks.iter().map(|name| format!("DROP CONSTRAINT {}", quoted(name))));
        clauses.extend(edits.columns.iter().map(|edit| {
            let verb =
                edit.replaces.as_ref().map_or("ADD COLUMN".into(), |old| format!("CHANGE COLUMN {}", quoted(old)));
            let place = match &edit.place {
                Some(Place::First) => " FIRST".into(),
                Some(Place::After(name)) => format!(" AFTER {}", quoted(name)),
                None => String::new(),
            };
            format!("{verb} {}{place}", self.column(&edit.column, draft))
        }));
        clauses.extend(edits.tweaks.iter().map(|tweak| self.tweak(&tweak.column, &tweak.change, draft)));
        let renamed = edits.renamed_keys.iter();
        clauses.extend(renamed.map(|key| format!("RENAME INDEX {} TO {}", quoted(&key.old), quoted(&key.new))));
        let visibility = edits.details.visibility.iter();
        clauses.extend(
            visibility.map(|(name, visible)| format!("ALTER INDEX {}{}", quoted(name), self.visibility(*visible))),
        );
        clauses.extend(self.constraints(draft).map(|constraint| format!("ADD {constraint}")));
        clauses.extend(edits.convert_to.iter().map(|to| format!("CONVERT TO{}", encoding(to))));
        clauses.extend(options(draft).strip_prefix(' ').map(String::from));
        clauses
    }

    fn column(&self, column: &ColumnSpec, draft: &Draft) -> String {
        let (spec, data_type) = (&column.spec, &column.spec.data_type);
        let mut text = format!("{} {data_type}", quoted(&column.name));
        if !spec.written_labels.is_empty() {
            text += &format!("({})", spec.written_labels);
        }
        text += &encoding(&spec.encoding);
        match &column.generation {
            Some(Generation::Virtual(expression)) => text += &format!(" GENERATED ALWAYS AS ({expression}) VIRTUAL"),
            Some(Generation::Stored(expression)) => text += &format!(" GENERATED ALWAYS AS ({expression}) STORED"),
            _ => {}
        }
        // MySQL refuses a NULL in the primary key, and MariaDB any word on it for a generated column.
        let mut primary = draft.indexes().filter(|key| key.kind == IndexKind::Primary).flat_map(|key| &key.parts);
        let is_in_primary = primary.any(|part| part.column().is_some_and(|name| same(name, &column.name)));
        text += match column.nullable {
            Some(false) => " NOT NULL",
            Some(true) if !is_in_primary => " NULL",
            _ => "",
        };
        if let Some(default) = &column.default {
            text += &format!(" DEFAULT {}", now(default, data_type).unwrap_or_else(|| self.value(default, data_type)));
        }
        if column.updates_to_now {
            text += &format!(" ON UPDATE {}", current_timestamp(data_type));
        }
        text += when(column.auto_increment, " AUTO_INCREMENT");
        text += when(column.invisible, " INVISIBLE");
        text + &settings(&column.settings)
    }

    /// MySQL takes only an expression as the default of a TEXT, BLOB or JSON column.
    fn takes_literals(&self, data_type: &DataType) -> bool {
        self.to_mariadb() || (data_type.capacity().is_none() && data_type.family() != Family::Json)
    }

    /// MySQL wants an expression in parentheses.
    fn value(&self, default: &Expression, data_type: &DataType) -> String {
        let takes_literals = self.takes_literals(data_type);
        match &default.constant {
            Some(Constant::Null) => "NULL".into(),
            Some(Constant::Number(digits)) if takes_literals => digits.clone(),
            Some(Constant::String { .. } | Constant::Bytes { .. }) if takes_literals => default.text.to_string(),
            _ if default.text.starts_with('(') => default.text.to_string(),
            _ => format!("({})", default.text),
        }
    }

    fn tweak(&self, name: &str, change: &Change, draft: &Draft) -> String {
        let (old, column) = (draft.column(name).cloned().unwrap_or_default(), quoted(name));
        match change {
            Change::Name(new) => format!("RENAME COLUMN {column} TO {}", quoted(new)),
            Change::Default(None) => format!("ALTER COLUMN {column} DROP DEFAULT"),
            Change::Default(Some(default))
                if now(default, &old.spec.data_type).is_none() && self.takes_literals(&old.spec.data_type) =>
            {
                format!("ALTER COLUMN {column} SET DEFAULT {}", self.value(default, &old.spec.data_type))
            }
            // Not every server can do the rest with ALTER COLUMN.
            Change::Default(default) => {
                format!("MODIFY COLUMN {}", self.column(&ColumnSpec { default: default.clone(), ..old }, draft))
            }
            &Change::Invisible(invisible) => {
                format!("MODIFY COLUMN {}", self.column(&ColumnSpec { invisible, ..old }, draft))
            }
        }
    }

    fn constraints(&self, draft: &Draft) -> impl Iterator<Item = String> {
        let keys = draft.edits.keys.iter().map(|key| match &key.reference {
            Some(reference) => foreign_key(key, reference),
            None => self.index(key),
        });
        keys.chain(draft.edits.details.checks.iter().map(check))
    }

    fn index(&self, key: &Key) -> String {
        let kind = match key.kind {
            IndexKind::Primary => "PRIMARY KEY",
            IndexKind::Unique => "UNIQUE INDEX",
            IndexKind::Plain => "INDEX",
            IndexKind::Fulltext => "FULLTEXT INDEX",
            IndexKind::Spatial => "SPATIAL INDEX",
            IndexKind::Vector => "VECTOR INDEX",
        };
        let name = key.index_name().filter(|_| key.kind != IndexKind::Primary).map(|name| format!(" {}", quoted(name)));
        let hidden = when(key.invisible, self.visibility(false));
        format!("{kind}{} ({}){}{hidden}", name.unwrap_or_default(), parts(key), settings(&key.settings))
    }

    fn visibility(&self, is_visible: bool) -> &'static str {
        match (self.to_mariadb(), is_visible) {
            (true, true) => " NOT IGNORED",
            (true, false) => " IGNORED",
            (false, true) => " VISIBLE",
            (false, false) => " INVISIBLE",
        }
    }
}

/// The default CURRENT_TIMESTAMP of a DATETIME or a TIMESTAMP.
fn now(default: &Expression, data_type: &DataType) -> Option<String> {
    let is_now = matches!(default.constant, Some(Constant::Now { clock: Clock::DateTime, utc: false, .. }));
    (is_now && matches!(data_type.family(), Family::DateTime | Family::Timestamp)).then(|| current_timestamp(data_type))
}

/// MySQL wants the column's own precision.
fn current_timestamp(data_type: &DataType) -> String {
    format!("CURRENT_TIMESTAMP({})", data_type.length.unwrap_or(0))
}

fn parts(key: &Key) -> String {
    commas((0..).zip(&key.parts).map(|(place, part)| {
        let order = when(key.descending.contains(&place), " DESC");
        match part {
            IndexPart::Column { name, prefix_length: None } => format!("{}{order}", quoted(name)),
            IndexPart::Column { name, prefix_length: Some(length) } => format!("{}({length}){order}", quoted(name)),
            IndexPart::Expression(text) => format!("({text}){order}"),
        }
    }))
}

fn constraint(name: &str) -> String {
    if name.is_empty() { String::new() } else { format!("CONSTRAINT {} ", quoted(name)) }
}

pub(super) fn foreign_key(key: &Key, Reference { parent, columns, on_delete, on_update, .. }: &Reference) -> String {
    let database = parent.database.as_ref().map(|database| quoted(database) + ".").unwrap_or_default();
    let mut text = format!(
        "{}FOREIGN KEY ({}) REFERENCES {database}{}",
        constraint(index_name(key)),
        parts(key),
        quoted(&parent.name)
    );
    if !columns.is_empty() {
        text += &format!(" ({})", commas(columns.iter().map(|name| quoted(name))));
    }
    for (event, action) in [("DELETE", on_delete), ("UPDATE", on_update)] {
        text += when(!action.is_empty(), &format!(" ON {event} {action}"));
    }
    text
}

fn check(check: &Check) -> String {
    format!("{}CHECK ({})", constraint(check.name.as_deref().unwrap_or_default()), check.condition)
}

fn settings(settings: &[(&str, SmolStr)]) -> String {
    settings.iter().map(|(name, value)| format!(" {name} {value}")).collect()
}

/// Empty, or with a blank before it, as are the functions below.
pub(super) fn encoding(encoding: &Encoding) -> String {
    let charset = encoding.charset.iter().map(|name| format!(" CHARACTER SET {name}"));
    let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let collation = encoding.collation.iter().map(|name| match is_plain(name) {
        true => format!(" COLLATE {name}"),
        false => format!(" COLLATE {}", quoted(name)),
    });
    charset.chain(collation).collect::<String>() + when(encoding.binary, " BINARY")
}

fn options(Draft { edits, .. }: &Draft) -> String {
    let engine = edits.engine.iter().map(|engine| format!(" ENGINE = {engine}"));
    engine.collect::<String>() + &encoding(&edits.encoding) + &settings(&edits.details.options)
}

pub(super) fn partitioning(partitioning: &Partitioning) -> String {
    let method = match partitioning.method {
        Method::Range => "RANGE",
        Method::RangeColumns => "RANGE COLUMNS",
        Method::List => "LIST",
        Method::ListColumns => "LIST COLUMNS",
        Method::Hash => "HASH",
        Method::Key => "KEY",
    };
    let mut text = format!(" PARTITION BY {}{method} ({})", when(partitioning.linear, "LINEAR "), partitioning.by);
    text += when(partitioning.count > 0, &format!(" PARTITIONS {}", partitioning.count));
    text.extend(partitioning.subpartitioning.iter().map(|method| format!(" SUBPARTITION BY {method}")));
    text + when(!partitioning.partitions.is_empty(), &format!(" {}", partitions(&partitioning.partitions)))
}

/// The list in its parentheses, without a blank before it.
pub(super) fn partitions(partitions: &[Partition]) -> String {
    let each = partitions.iter().map(|Partition { name, bound, comment, subpartitions }| {
        let mut text = match bound {
            Bound::None => format!("PARTITION {}", quoted(name)),
            Bound::LessThan(values) => format!("PARTITION {} VALUES LESS THAN ({values})", quoted(name)),
            Bound::In(values) => format!("PARTITION {} VALUES IN ({values})", quoted(name)),
            Bound::Default => format!("PARTITION {} DEFAULT", quoted(name)),
        };
        text.extend(comment.iter().map(|comment| format!(" COMMENT {comment}")));
        let inner = commas(subpartitions.iter().map(|name| format!("SUBPARTITION {}", quoted(name))));
        text + when(!inner.is_empty(), &format!(" ({inner})"))
    });
    format!("({})", commas(each))
}
