//! Which readers survive a change of a table, by the rules that Confluent's Schema Registry has for Avro.
//!
//! A reader finds a table and its columns by name. A column is optional if it is nullable or has a constant default,
//! since a reader can then fill it in by itself.

use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::table::fold;
use super::widening::widens;
use super::{Column, Table, TableName, Value};

/// A level of compatibility. The coordinator stores it, encoded by the order of its variants.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compatibility {
    /// No reader is sure to survive.
    #[default]
    None,
    /// A reader of the new shape can read the rows of the old.
    Backward,
    /// A reader of the old shape can read the rows of the new.
    Forward,
    /// Both.
    Full,
}

impl Compatibility {
    pub const ALL: [Self; 4] = [Self::None, Self::Backward, Self::Forward, Self::Full];
}

impl fmt::Display for Compatibility {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "NONE",
            Self::Backward => "BACKWARD",
            Self::Forward => "FORWARD",
            Self::Full => "FULL",
        })
    }
}

/// What one statement does to the readers of its tables. Each entry is a phrase that names a table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Evolution {
    /// Why a reader of the new shape cannot read the rows of the old.
    pub breaks_backward: Vec<String>,
    /// Why a reader of the old shape cannot read the rows of the new.
    pub breaks_forward: Vec<String>,
    /// The columns whose new type lacks some value of the old.
    pub narrowings: Vec<String>,
    /// The columns of some table are not known, so there may be more.
    pub is_incomplete: bool,
}

impl Evolution {
    /// The highest level that it keeps. `None` if that is not known.
    pub fn level(&self) -> Option<Compatibility> {
        (!self.is_incomplete).then_some(match (self.breaks_backward.is_empty(), self.breaks_forward.is_empty()) {
            (true, true) => Compatibility::Full,
            (true, false) => Compatibility::Backward,
            (false, true) => Compatibility::Forward,
            (false, false) => Compatibility::None,
        })
    }

    /// The first way in which it breaks this level.
    pub fn first_break_of(&self, level: Compatibility) -> Option<&String> {
        match level {
            Compatibility::None => None,
            Compatibility::Backward => self.breaks_backward.first(),
            Compatibility::Forward => self.breaks_forward.first(),
            Compatibility::Full => self.breaks_backward.first().or(self.breaks_forward.first()),
        }
    }

    /// Notes that a reader finds no table under this name any more.
    pub fn add_loss(&mut self, name: &TableName) {
        self.breaks_forward.push(format!("the table {name} is gone"));
    }

    /// Notes what has become of the table of this name. Only if it `is_the_same` table do the ids of its columns show
    /// a rename.
    pub fn add_change(&mut self, name: &TableName, [before, after]: [&Table; 2], is_the_same: bool) {
        let by_name: HashMap<_, _> = before.columns.iter().map(|old| (fold(&old.name), old)).collect();
        let by_id: HashMap<_, _> = before.columns.iter().filter(|_| is_the_same).map(|old| (old.id, old)).collect();
        let (subject, mut kept) = (|column: &str| format!("the column {column:?} of {name}"), HashSet::new());
        for new in &after.columns {
            let Some(old) = by_id.get(&new.id).or(by_name.get(&fold(&new.name))) else {
                let is_needed = !is_optional(new);
                self.breaks_backward
                    .extend(is_needed.then(|| format!("{} is added without a default", subject(&new.name))));
                continue;
            };
            // Even where the column is optional, a reader would silently miss its values.
            if fold(&old.name) != fold(&new.name) {
                let why = format!("{} is renamed to {:?}", subject(&old.name), new.name);
                self.breaks_backward.push(why.clone());
                self.breaks_forward.push(why);
            }
            self.add_retyping(|| subject(&old.name), old, new);
            kept.insert(old.id);
        }
        let dropped = before.columns.iter().filter(|old| !kept.contains(&old.id) && !is_optional(old));
        self.breaks_forward.extend(dropped.map(|old| format!("{} is dropped, and had no default", subject(&old.name))));
    }

    fn add_retyping(&mut self, subject: impl Fn() -> String, old: &Column, new: &Column) {
        let [from, to] = [old, new].map(|column| (&column.data_type, column.collation.charset.as_str()));
        if from != to || old.json != new.json {
            let why = format!("{} goes from {} to {}", subject(), type_text(old, new), type_text(new, old));
            if !widens(from, to) || (new.json && !old.json) {
                self.narrowings.push(why.clone());
                self.breaks_backward.push(why.clone());
            }
            if !widens(to, from) || (old.json && !new.json) {
                self.breaks_forward.push(why);
            }
        }
        match (old.nullable, new.nullable) {
            (true, false) => self.breaks_backward.push(format!("{} becomes NOT NULL", subject())),
            (false, true) => self.breaks_forward.push(format!("{} becomes nullable", subject())),
            _ => {}
        }
    }
}

fn is_optional(column: &Column) -> bool {
    column.nullable || matches!(column.default, Some(Value::Text(_) | Value::Binary(_)))
}

/// It has the character set only where the other has another, and no label, since those are literals.
fn type_text(column: &Column, other: &Column) -> String {
    let (data_type, charset) = (&column.data_type, &column.collation.charset);
    let text = match data_type.labels.len() {
        _ if column.json => "json".into(),
        0 => data_type.to_string(),
        count => format!("{}({count} labels)", data_type.name),
    };
    let shows_charset =
        !charset.is_empty() && !other.collation.charset.is_empty() && *charset != other.collation.charset;
    if shows_charset { format!("{text} in {charset}") } else { text }
}
