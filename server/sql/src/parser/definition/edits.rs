//! What a statement asks of a table. CREATE TABLE asks the same of an empty one.
//!
//! The servers sort the clauses of an ALTER by their kind before they act on any, and so does this.

use smol_str::SmolStr;

use super::Expression;
use crate::ast::Name;
use crate::model::{DataType, Generation, IndexKind, IndexPart, Period};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Edits<'a> {
    /// ADD, CHANGE and MODIFY.
    pub columns: Vec<ColumnEdit>,
    pub tweaks: Vec<Tweak>,
    pub drops: Vec<Dropped>,
    /// With those that are attributes of a column.
    pub keys: Vec<Key<'a>>,
    pub renamed_keys: Vec<RenamedKey>,
    pub period: Option<Period>,
    pub encoding: Encoding,
    pub convert_to: Option<Encoding>,
    pub engine: Option<SmolStr>,
    /// Whether its ROW_FORMAT is one in which InnoDB takes less of a column into a key.
    pub short_keys: Option<bool>,
    pub partitioned: Option<bool>,
    pub system_versioned: Option<bool>,
    pub sequence: Option<bool>,
    /// The server writes the table's definition anew, even if none of the above is left to do. It does not for a mere
    /// rename, or for an IF EXISTS that has nothing to do.
    pub redefines: bool,
    /// What no row's layout depends on. A statement for another server has to repeat it.
    pub details: Details,
}

/// Values and expressions are kept as they are written.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Details {
    /// Table options such as COMMENT, each with its value.
    pub options: Vec<(&'static str, SmolStr)>,
    pub checks: Vec<Check>,
    pub dropped_checks: Vec<SmolStr>,
    /// The checks whose enforcement is switched on or off.
    pub enforcement: Vec<(SmolStr, bool)>,
    /// The indexes that become visible or invisible.
    pub visibility: Vec<(SmolStr, bool)>,
    /// What follows PARTITION BY.
    pub partitioning: Option<SmolStr>,
    /// The first words of each clause that was passed over, such as DROP PARTITION.
    pub passed_over: Vec<&'static str>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Check {
    pub name: Option<SmolStr>,
    pub condition: SmolStr,
    pub enforced: bool,
    /// The column in whose definition it stands.
    pub column: Option<SmolStr>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ColumnEdit {
    pub column: ColumnSpec,
    /// The old name, for CHANGE and MODIFY.
    pub replaces: Option<SmolStr>,
    pub place: Option<Place>,
    /// It has IF EXISTS or IF NOT EXISTS.
    pub optional: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Place {
    First,
    After(SmolStr),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ColumnSpec {
    pub name: SmolStr,
    pub spec: TypeSpec,
    /// None if the statement says neither.
    pub nullable: Option<bool>,
    pub default: Option<Expression>,
    pub updates_to_now: bool,
    pub generation: Option<Generation>,
    pub invisible: bool,
    pub auto_increment: bool,
    /// Whether its own CHECK is `json_valid`, if it has one.
    pub checks_json: Option<bool>,
    /// WITH SYSTEM VERSIONING, which in a new table holds for the table.
    pub versioned: bool,
    /// Attributes such as COMMENT, each with its value as it is written.
    pub settings: Vec<(&'static str, SmolStr)>,
}

/// A type with its aliases resolved, but without the defaults that depend on the table or the server.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TypeSpec {
    pub data_type: DataType,
    /// As written, since their meaning depends on the character set.
    pub labels: Vec<super::Constant>,
    /// The text of the list of labels.
    pub written_labels: SmolStr,
    pub encoding: Encoding,
    pub serial: bool,
}

/// A character set and a collation as they are written, in lower case. Either may be "default".
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Encoding {
    pub charset: Option<SmolStr>,
    pub collation: Option<SmolStr>,
    /// The attribute BINARY.
    pub binary: bool,
}

/// ALTER COLUMN or RENAME COLUMN.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Tweak {
    pub column: SmolStr,
    pub optional: bool,
    pub change: Change,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Change {
    Name(SmolStr),
    Default(Option<Expression>),
    Invisible(bool),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Dropped {
    pub part: Part,
    pub name: SmolStr,
    pub optional: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Column,
    Index,
    ForeignKey,
    /// A foreign key, a unique key or a check.
    Constraint,
    Period,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Key<'a> {
    pub kind: IndexKind,
    pub name: Option<SmolStr>,
    pub constraint: Option<SmolStr>,
    pub parts: Vec<IndexPart>,
    pub using_hash: bool,
    /// The places of the parts that have DESC.
    pub descending: Vec<u32>,
    pub invisible: bool,
    /// It covers only the rows that meet a condition.
    pub partial: bool,
    /// Options such as COMMENT, each with its value as it is written.
    pub settings: Vec<(&'static str, SmolStr)>,
    pub without_overlaps: bool,
    pub if_not_exists: bool,
    pub or_replace: bool,
    /// It makes this a foreign key.
    pub reference: Option<Reference<'a>>,
}

impl Key<'_> {
    /// What its index is called, if the statement says so.
    pub fn index_name(&self) -> Option<&SmolStr> {
        let (name, constraint) = (self.name.as_ref(), self.constraint.as_ref());
        if self.reference.is_some() { constraint.or(name) } else { name.or(constraint) }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Reference<'a> {
    pub parent: Name<'a>,
    /// Empty if they are left out.
    pub columns: Vec<SmolStr>,
    pub on_delete: &'static str,
    pub on_update: &'static str,
    /// It is an attribute of a column, which some servers read and ignore.
    pub inline: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RenamedKey {
    pub old: SmolStr,
    pub new: SmolStr,
    pub optional: bool,
}
