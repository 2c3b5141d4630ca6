//! A table as the target has it. Schema files lack generated columns and unique keys.

use ddlgate_client::Table;
use ddlgate_mysql::{Session, quoted};
use mysql_async::{Row, Value};

use super::{Server, code, text};
use crate::storage::{
    names::{qualified, same},
    trouble::{Result, Trouble, held},
};

#[derive(Debug)]
pub(in crate::storage) struct TargetTable {
    /// As SQL.
    pub name: String,
    pub columns: Vec<TargetColumn>,
    /// The unique keys without a nullable column: the primary key first, and then the shortest.
    pub keys: Vec<Vec<usize>>,
}

#[derive(Debug)]
pub(in crate::storage) struct TargetColumn {
    pub name: String,
    /// Such as `decimal(10,2) unsigned`.
    type_name: String,
    is_nullable: bool,
    pub is_generated: bool,
    pub is_virtual: bool,
    /// The SQL in which a value for it is bound.
    pub(super) placeholder: String,
}

pub(super) fn is_missing(trouble: &Trouble) -> bool {
    matches!(trouble.code(), Some(code::NO_SUCH_TABLE | code::NO_SUCH_DATABASE))
}

/// Its CREATE statement, or `None` if the target has nothing of that name.
pub(in crate::storage) async fn definition(session: &mut Session, table: &Table) -> Result<Option<String>> {
    match session.one::<Row>(&format!("SHOW CREATE TABLE {}", qualified(table))).await.map_err(Trouble::from) {
        Ok(row) => Ok(Some(text(&row, 1))),
        Err(trouble) if is_missing(&trouble) => Ok(None),
        Err(trouble) => Err(trouble),
    }
}

impl TargetTable {
    pub async fn describe(session: &mut Session, server: Server, table: &Table) -> Result<Self> {
        let missing = || {
            held!(
                "the target table {} does not exist (error 1146). A table that predates the changefeed has no CREATE \
                 in it; create and seed it",
                qualified(table)
            )
        };
        Self::find(session, server, table).await?.ok_or_else(missing)
    }

    pub async fn find(session: &mut Session, server: Server, table: &Table) -> Result<Option<Self>> {
        let name = qualified(table);
        let columns = match session.rows::<Row>(&format!("SHOW COLUMNS FROM {name}")).await.map_err(Trouble::from) {
            Err(trouble) if is_missing(&trouble) => return Ok(None),
            rows => rows?.iter().map(|row| TargetColumn::new(row, server)).collect(),
        };
        let mut table = Self { name, columns, keys: Vec::new() };
        let mut parts = session.rows::<Row>(&format!("SHOW INDEX FROM {}", table.name)).await?;
        parts.retain(|part| text(part, 1) == "0");
        let mut indexes: Vec<_> = parts.chunk_by(|one, other| text(one, 2) == text(other, 2)).collect();
        indexes.sort_by_key(|parts| (text(&parts[0], 2) != "PRIMARY", parts.len()));
        let column = |part: &Row| table.slot(&text(part, 4)).filter(|slot| !table.columns[*slot].is_nullable);
        table.keys = indexes.into_iter().filter_map(|parts| parts.iter().map(column).collect()).collect();
        Ok(Some(table))
    }

    pub fn slot(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| same(&column.name, name)))
    }

    pub fn is_virtual(&self, name: &str) -> bool {
        self.slot(name).is_some_and(|slot| self.columns[slot].is_virtual)
    }
}

impl TargetColumn {
    fn new(row: &Row, server: Server) -> Self {
        let (type_name, extra) = (text(row, 1).to_ascii_lowercase(), text(row, 5).to_ascii_uppercase());
        let is_virtual = extra.contains("VIRTUAL GENERATED");
        let placeholder = match (type_name.split(['(', ' ']).next().unwrap_or_default(), server) {
            ("vector", Server::MariaDb) => "VEC_FromText(?)",
            ("vector", Server::MySql) => "STRING_TO_VECTOR(?)",
            _ => "?",
        };
        Self {
            name: text(row, 0),
            type_name,
            is_nullable: text(row, 2) == "YES",
            is_generated: is_virtual || extra.contains("STORED GENERATED"),
            is_virtual,
            placeholder: placeholder.into(),
        }
    }

    pub fn bare_type(&self) -> &str {
        self.type_name.split(['(', ' ']).next().unwrap_or_default()
    }

    /// Whether it is an ENUM, and the value is the empty one that stands for none of its members.
    pub(super) fn is_no_member(&self, value: Option<&Value>) -> bool {
        let has_empty_member = || ["('',", ",'',", ",'')", "('')"].iter().any(|text| self.type_name.contains(text));
        self.bare_type() == "enum"
            && match value {
                Some(Value::Bytes(label)) => label.is_empty() && !has_empty_member(),
                number => matches!(number, Some(Value::Int(0) | Value::UInt(0))),
            }
    }

    /// What a bound value is compared as. As text, a long decimal would be compared as a double.
    pub(super) fn operand(&self) -> String {
        let size = self.type_name.strip_prefix("decimal(").and_then(|rest| rest.split_once(')'));
        match (size, self.bare_type()) {
            (Some((size, _)), _) => format!("CAST(? AS DECIMAL({size}))"),
            (_, "json") => "CAST(? AS JSON)".into(),
            _ => self.placeholder.clone(),
        }
    }

    /// A condition that holds only for the very value, whatever the collation, and how often it binds that.
    pub(super) fn exact_match(&self) -> (String, usize) {
        let name = quoted(&self.name);
        let equal = format!("{name} <=> {}", self.operand());
        match self.bare_type() {
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                (format!("{equal} AND CAST(CONVERT({name} USING utf8mb4) AS BINARY) <=> CAST(? AS BINARY)"), 2)
            }
            _ => (equal, 1),
        }
    }
}
