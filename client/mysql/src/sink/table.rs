//! A table as the target has it, which may differ from the source's in its keys and its generated columns.

use ddlgate_change::Table;
use ddlgate_sql::Dialect;
use mysql_async::Row;

use super::{ApplyError, Cause, Result, same, text};
use crate::{Session, qualified, quoted};

/// A table of the target. A [row](super::Row) for it has one entry for each of its columns, and the index of such an
/// entry is called a slot. Describe the table again after a DDL.
#[derive(Debug, Clone)]
pub struct TargetTable {
    /// Its name as SQL, with its database.
    pub name: String,
    /// Its columns, the invisible ones too.
    pub columns: Vec<TargetColumn>,
    /// The slots of each unique key that has no nullable column: the primary key first, and then the shortest.
    pub keys: Vec<Vec<usize>>,
    /// It is false unless the caller has asked the target.
    pub(super) is_partitioned: bool,
    /// The condition that picks one shard's rows of a merged table, as SQL that begins with a column.
    pub(super) scope: Option<String>,
}

/// A column of a [`TargetTable`].
#[derive(Debug, Clone)]
pub struct TargetColumn {
    /// Its name, not quoted. In a table that is arranged for a shard, the shard's name for it.
    pub name: String,
    /// Its type in lower case, such as `decimal(10,2) unsigned`.
    pub type_name: String,
    /// Whether it takes NULL.
    pub is_nullable: bool,
    /// Whether the server computes it, so that a row's value for it is not written.
    pub is_generated: bool,
    /// Whether it is generated and not stored.
    pub is_virtual: bool,
    /// Whether it is the whole of the key named PRIMARY.
    pub(super) is_primary_key: bool,
    /// Whether it has a character set in which ASCII text is the same bytes.
    pub(super) extends_ascii: bool,
    pub(super) quoted_name: String,
    pub(super) class: Class,
    pub(super) dialect: Dialect,
}

/// The types whose values are written or compared in a way of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Text,
    /// A BINARY of this length.
    Padded(usize),
    Decimal,
    Enum,
    Set,
    /// MySQL's and TiDB's. MariaDB's JSON is text.
    Json,
    Geometry,
    Vector,
    Plain,
}

/// A table's or view's CREATE statement, or `None` if the target has nothing of that name.
pub async fn definition(session: &mut Session, table: &Table) -> Result<Option<String>> {
    match session.one::<Row>(&format!("SHOW CREATE TABLE {}", qualified(table))).await.map_err(ApplyError::from) {
        Ok(row) => Ok(Some(text(&row, 1))),
        Err(error) if error.is_missing() => Ok(None),
        Err(error) => Err(error),
    }
}

impl TargetTable {
    /// Asks the target, whose dialect this is. A table that is not there gives [`Cause::MissingTable`].
    pub async fn describe(session: &mut Session, dialect: Dialect, table: &Table) -> Result<Self> {
        Self::find(session, dialect, table).await?.ok_or_else(|| Cause::MissingTable(table.clone()).into())
    }

    /// The same, but a table that is not there gives `None`.
    pub async fn find(session: &mut Session, dialect: Dialect, table: &Table) -> Result<Option<Self>> {
        let name = qualified(table);
        let columns =
            match session.rows::<Row>(&format!("SHOW FULL COLUMNS FROM {name}")).await.map_err(ApplyError::from) {
                Err(error) if error.is_missing() => return Ok(None),
                rows => rows?.iter().map(|row| TargetColumn::new(row, dialect)).collect(),
            };
        let mut table = Self { name, columns, keys: Vec::new(), is_partitioned: false, scope: None };
        let mut parts = session.rows::<Row>(&format!("SHOW INDEX FROM {}", table.name)).await?;
        parts.retain(|part| text(part, 1) == "0");
        let mut indexes: Vec<_> = parts.chunk_by(|one, other| text(one, 2) == text(other, 2)).collect();
        indexes.sort_by_key(|parts| (text(&parts[0], 2) != "PRIMARY", parts.len()));
        let column = |part: &Row| table.slot(&text(part, 4)).filter(|slot| !table.columns[*slot].is_nullable);
        let primary_key = match indexes.first() {
            Some([part]) if text(part, 2) == "PRIMARY" => column(part),
            _ => None,
        };
        table.keys = indexes.into_iter().filter_map(|parts| parts.iter().map(column).collect()).collect();
        primary_key.into_iter().for_each(|slot| table.columns[slot].is_primary_key = true);
        Ok(Some(table))
    }

    /// The table with just these columns in this order, so that a source's rows can be written as they are. A key is
    /// left out if one of its columns is. A name that the table lacks gives [`Cause::MissingColumn`].
    pub fn arranged<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let missing = |name: &str| Cause::MissingColumn { table: self.name.clone(), column: name.into() }.into();
        let slots = names.into_iter().map(|name| self.slot(name).ok_or_else(|| missing(name)));
        let slots = slots.collect::<Result<Vec<usize>>>()?;
        let moved = |old: &usize| slots.iter().position(|slot| slot == old);
        Ok(Self {
            name: self.name.clone(),
            is_partitioned: self.is_partitioned,
            scope: self.scope.clone(),
            columns: slots.iter().map(|slot| self.columns[*slot].clone()).collect(),
            keys: self.keys.iter().filter_map(|key| key.iter().map(moved).collect()).collect(),
        })
    }

    /// The slot of the column of this name, in any letter case.
    pub fn slot(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| same(&column.name, name)))
    }

    /// Whether it has a virtual column of this name.
    pub fn is_virtual(&self, name: &str) -> bool {
        self.slot(name).is_some_and(|slot| self.columns[slot].is_virtual)
    }
}

impl TargetColumn {
    /// Reads a row of SHOW FULL COLUMNS.
    fn new(row: &Row, dialect: Dialect) -> Self {
        let (name, collation, extra) = (text(row, 0), text(row, 2), text(row, 6).to_ascii_uppercase());
        let is_virtual = extra.contains("VIRTUAL GENERATED");
        let mut column = Self {
            quoted_name: quoted(&name),
            name,
            type_name: text(row, 1).to_ascii_lowercase(),
            is_nullable: text(row, 3) == "YES",
            is_generated: is_virtual || extra.contains("STORED GENERATED"),
            is_virtual,
            is_primary_key: false,
            extends_ascii: ["latin", "cp125", "ascii", "utf8"].iter().any(|charset| collation.starts_with(charset)),
            class: Class::Plain,
            dialect,
        };
        column.class = match column.bare_type() {
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => Class::Text,
            "binary" => Class::Padded(column.size().parse().unwrap_or(0)),
            "decimal" => Class::Decimal,
            "enum" => Class::Enum,
            "set" => Class::Set,
            "json" => Class::Json,
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
            | "geometrycollection" | "geomcollection" => Class::Geometry,
            "vector" => Class::Vector,
            _ => Class::Plain,
        };
        column
    }

    /// Stands in for a generated column that the target lacks, and so is never written.
    pub(super) fn absent(name: String, dialect: Dialect) -> Self {
        Self {
            quoted_name: quoted(&name),
            name,
            type_name: String::new(),
            is_nullable: true,
            is_generated: true,
            is_virtual: true,
            is_primary_key: false,
            extends_ascii: false,
            class: Class::Plain,
            dialect,
        }
    }

    /// Its type without a size or attributes, such as `decimal`.
    pub fn bare_type(&self) -> &str {
        self.type_name.split(['(', ' ']).next().unwrap_or_default()
    }

    pub(super) fn is_integer(&self) -> bool {
        matches!(self.bare_type(), "tinyint" | "smallint" | "mediumint" | "int" | "bigint")
    }

    /// What its type has in parentheses, such as `10,2`.
    pub(super) fn size(&self) -> &str {
        self.type_name.split(['(', ')']).nth(1).unwrap_or_default()
    }
}
