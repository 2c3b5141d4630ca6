use std::fmt;

/// One way in which a live table differs from the catalog's.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    pub aspect: Aspect,
    /// The column, key, check, partition or trigger. Empty: the table itself.
    pub subject: String,
    /// None: that side does not have it.
    pub catalog: Option<String>,
    pub server: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Aspect {
    /// Only one side has the column.
    Column,
    /// The columns that both sides have are in another order.
    ColumnOrder,
    /// The letter case of a column's name.
    Spelling,
    Type,
    Nullability,
    Charset,
    Collation,
    Default,
    OnUpdate,
    Generation,
    Visibility,
    AutoIncrement,
    PrimaryKey,
    Index,
    ForeignKey,
    SystemVersioning,
    Sequence,
    /// The number of hidden columns through which MariaDB enforces long unique keys.
    HiddenHashes,
    Engine,
    /// What a generated column is computed from.
    Expression,
    Check,
    /// The method and the expression by which the table is partitioned.
    Partitioning,
    /// Only one side has the partition, or it has other bounds.
    Partition,
    /// Only one side has a view of the name.
    View,
    /// Only one side has the trigger.
    Trigger,
}

impl Aspect {
    /// Stable, for scripts.
    pub fn name(self) -> &'static str {
        match self {
            Self::Column => "column",
            Self::ColumnOrder => "column_order",
            Self::Spelling => "spelling",
            Self::Type => "type",
            Self::Nullability => "nullability",
            Self::Charset => "charset",
            Self::Collation => "collation",
            Self::Default => "default",
            Self::OnUpdate => "on_update",
            Self::Generation => "generation",
            Self::Visibility => "visibility",
            Self::AutoIncrement => "auto_increment",
            Self::PrimaryKey => "primary_key",
            Self::Index => "index",
            Self::ForeignKey => "foreign_key",
            Self::SystemVersioning => "system_versioning",
            Self::Sequence => "sequence",
            Self::HiddenHashes => "hidden_hashes",
            Self::Engine => "engine",
            Self::Expression => "expression",
            Self::Check => "check",
            Self::Partitioning => "partitioning",
            Self::Partition => "partition",
            Self::View => "view",
            Self::Trigger => "trigger",
        }
    }

    /// For people, with the part of the table that it is about.
    pub(super) fn label(self, subject: &str) -> String {
        use Aspect::*;
        let aspect = self.name().replace('_', " ");
        match self {
            _ if subject.is_empty() => aspect,
            Column | Index | ForeignKey | Check | Partition | Trigger => format!("{aspect} {subject}"),
            _ => format!("{aspect} of column {subject}"),
        }
    }

    /// Whether a row of the log may be read wrongly by a schema that is wrong in this.
    pub fn bears_on_rows(self) -> bool {
        use Aspect::*;
        matches!(self, Column | ColumnOrder | Spelling | Type | Charset | SystemVersioning | HiddenHashes)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [catalog, server] = [&self.catalog, &self.server].map(|side| side.as_deref().unwrap_or("none"));
        write!(f, "{}: the catalog has {catalog}, the server has {server}", self.aspect.label(&self.subject))
    }
}
