//! A schema file: a DDL, or only the shape of a table.

use ddlgate_change::Table;
use ddlgate_sql::write::SourceColumn;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    error::{Error, ErrorKind, Result},
    layout,
    store::Store,
};

/// TiDB's codes for kinds of DDL.
#[allow(missing_docs, reason = "each is named after its statement")]
pub mod action {
    pub const CREATE_DATABASE: u8 = 1;
    pub const DROP_DATABASE: u8 = 2;
    pub const CREATE_TABLE: u8 = 3;
    pub const DROP_TABLE: u8 = 4;
    pub const TRUNCATE_TABLE: u8 = 11;
    pub const MODIFY_COLUMN: u8 = 12;
    pub const CREATE_VIEW: u8 = 21;
    pub const TABLE_CHARSET: u8 = 22;
    pub const DROP_VIEW: u8 = 24;
    pub const RECOVER_TABLE: u8 = 25;
    pub const EXCHANGE_PARTITION: u8 = 42;
    pub const CREATE_TABLES: u8 = 60;
    pub const MULTI_CHANGE: u8 = 61;

    /// Whether such a DDL adds, drops or changes columns.
    pub fn changes_columns(action: u8) -> bool {
        matches!(action, 5 | 6 | MODIFY_COLUMN | 37 | 38 | MULTI_CHANGE)
    }

    /// Row-id sharding, TiFlash, id caches, attributes, placement, table caches, TTL, resource groups, and TiDB's own
    /// kinds of index. None changes a column or a row.
    pub fn is_only_for_tidb(action: u8) -> bool {
        matches!(action, 16 | 30 | 31 | 39 | 40 | 49..=59 | 65 | 67..=70 | 73 | 230 | 231)
    }
}

/// The fields that come before the columns.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Head {
    /// The table's name. It is empty for a database's DDL.
    pub table: String,
    /// The database's name.
    pub schema: String,
    /// The commit-ts of the DDL.
    pub table_version: u64,
    /// The DDL as TiCDC prints it. It is empty if the file only gives a shape.
    pub query: String,
    /// One of the codes in [`action`].
    #[serde(rename = "Type")]
    pub action: u8,
}

/// A whole schema file, whose checksum is right.
#[derive(Debug)]
pub struct SchemaFile {
    /// Its DDL.
    pub head: Head,
    /// The table's columns after the DDL, the virtual ones too.
    pub columns: Vec<Column>,
}

/// A column as a schema file describes it.
#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Column {
    /// Its name.
    #[serde(rename = "ColumnName")]
    pub name: String,
    /// Such as `BIGINT UNSIGNED`.
    #[serde(rename = "ColumnType")]
    pub type_name: String,
    /// Its default. That of a TIMESTAMP is in UTC.
    #[serde(rename = "ColumnDefault")]
    pub default: Option<Value>,
    /// Its length, or its number of digits.
    #[serde(rename = "ColumnPrecision")]
    pub precision: Option<String>,
    /// How many of the digits follow the point.
    #[serde(rename = "ColumnScale")]
    pub scale: Option<String>,
    #[serde(rename = "ColumnNullable")]
    nullable: Option<String>,
    #[serde(rename = "ColumnIsPk")]
    is_pk: Option<String>,
    /// Those of an ENUM or a SET, if the file lists them.
    #[serde(rename = "ColumnElems", default)]
    pub members: Vec<String>,
}

impl Column {
    /// Whether it takes NULL.
    pub fn is_nullable(&self) -> bool {
        self.nullable.as_deref() != Some("false")
    }

    /// Whether it is a part of the primary key.
    pub fn is_in_primary_key(&self) -> bool {
        self.is_pk.as_deref() == Some("true")
    }

    /// TiDB keeps each expression of an index in a virtual column, `_V$_{index}_{n}`, which only schema files show.
    fn is_hidden(&self) -> bool {
        let part = self.name.strip_prefix("_V$_").and_then(|rest| rest.rsplit_once('_'));
        part.and_then(|(_, number)| layout::number(number)).is_some()
    }

    /// In upper case, and without `UNSIGNED`.
    pub fn bare_type(&self) -> String {
        self.type_name.split([' ', '(']).next().unwrap_or_default().to_ascii_uppercase()
    }
}

impl Head {
    /// Reads also a file that is damaged further down, so that its DDL can hold back its own tables and no others.
    pub(crate) fn parse(path: &str, bytes: &[u8]) -> Result<Self> {
        let head = serde_json::from_slice::<Self>(bytes).or_else(|error| {
            let before_columns = memchr::memmem::find(bytes, b"\"TableColumns\"").map(|end| &bytes[..end]);
            let closed = before_columns.and_then(|text| serde_json::from_slice(&[text, b"\"\":0}"].concat()).ok());
            closed.ok_or_else(|| damaged(path, error))
        })?;
        if name_of(path).0 != head.table_version {
            return Err(damaged(path, format!("its TableVersion, {}, is not that of its name", head.table_version)));
        }
        if head.query.trim().is_empty() && head.action != 0 && head.action != action::EXCHANGE_PARTITION {
            return Err(damaged(path, format!("it is a DDL of type {}, yet its Query is empty", head.action)));
        }
        Ok(head)
    }

    /// The table that the file is about.
    pub fn name(&self) -> Table {
        Table::new(&self.schema, &self.table)
    }
}

impl SchemaFile {
    pub(crate) fn parse(path: &str, bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Body {
            #[serde(rename = "TableColumns")]
            columns: Option<Vec<Map<String, Value>>>,
        }
        let head = Head::parse(path, bytes)?;
        let body: Body = serde_json::from_slice(bytes).map_err(|error| damaged(path, error))?;
        let fields = body.columns.unwrap_or_default();
        if !checksums(&head, &fields).contains(&name_of(path).1) {
            return Err(damaged(path, "its names and columns do not have the checksum that is in its name"));
        }
        let columns = fields.into_iter().map(|fields| serde_json::from_value(fields.into()));
        let mut columns: Vec<Column> =
            columns.collect::<serde_json::Result<_>>().map_err(|error| damaged(path, error))?;
        columns.retain(|column| !column.is_hidden());
        Ok(Self { head, columns })
    }

    /// The columns for the writer of the target's statement.
    pub fn source_columns(&self) -> Vec<SourceColumn> {
        let columns = self.columns.iter().map(|column| SourceColumn {
            name: column.name.clone(),
            type_name: column.bare_type(),
            length: column.precision.as_ref().and_then(|digits| digits.parse().ok()),
            default: column.default.as_ref().and_then(Value::as_str).map(String::from),
            labels: column.members.clone(),
        });
        columns.collect()
    }
}

impl Store {
    /// Reads a schema file, and checks its checksum.
    pub async fn schema_file(&self, path: &str) -> Result<SchemaFile> {
        SchemaFile::parse(path, &self.schema_bytes(path).await?)
    }

    /// Reads only the DDL of a schema file, which may be damaged further down.
    pub async fn schema_head(&self, path: &str) -> Result<Head> {
        Head::parse(path, &self.schema_bytes(path).await?)
    }

    async fn schema_bytes(&self, path: &str) -> Result<bytes::Bytes> {
        self.read_whole(path)
            .await?
            .ok_or_else(|| Error::invalid(format!("the schema file {path} is missing; restore it")))
    }
}

fn name_of(path: &str) -> (u64, u32) {
    path.rsplit('/').next().and_then(layout::schema_name).unwrap_or_default()
}

fn damaged(path: &str, cause: impl std::fmt::Display) -> Error {
    ErrorKind::DamagedSchemaFile { path: path.into(), cause: cause.to_string() }.into()
}

/// One for each way in which the text may have been escaped: not at all, as Go does, and as Go does where a default
/// is not UTF-8. Before 1.22, Go also wrote a backspace and a form feed as numbers, and a BIT's default is raw bytes.
fn checksums(head: &Head, columns: &[Map<String, Value>]) -> [u32; 5] {
    const ORDER: [&str; 9] = ["Id", "Name", "Type", "Default", "Precision", "Scale", "Nullable", "IsPk", "Elems"];
    let rank = |field: &str| ORDER.iter().position(|name| field.strip_prefix("Column") == Some(name));
    let in_order = |column: &Map<String, Value>| {
        let mut fields: Vec<_> = column.clone().into_iter().collect();
        fields.sort_by_key(|(field, _)| rank(field).unwrap_or(ORDER.len()));
        Value::Object(fields.into_iter().collect())
    };
    let mut sorted: Vec<Value> = columns.iter().map(in_order).collect();
    sorted.sort_by(|one, other| one["ColumnName"].as_str().cmp(&other["ColumnName"].as_str()));
    let covered = json!({
        "Table": head.table, "Schema": head.schema, "Version": 0,
        "TableColumns": sorted, "TableColumnsTotal": columns.len(),
    });
    // A line break inside a string is escaped, so each line begins with its indentation.
    let widen = |line: &str| " ".repeat(line.len() - line.trim_start_matches(' ').len()) + line;
    let plain = format!("{covered:#}").split('\n').map(widen).collect::<Vec<_>>().join("\n");
    let escape = |text: String, letter: char| text.replace(letter, &format!("\\u{:04x}", letter as u32));
    let as_go = ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(plain.clone(), escape);
    let not_utf8 = escape(as_go.clone(), '\u{fffd}');
    let as_older_go = |text: &str| {
        let parts = text.split(r"\\").map(|part| part.replace(r"\b", r"\u0008").replace(r"\f", r"\u000c"));
        parts.collect::<Vec<_>>().join(r"\\")
    };
    [plain, as_older_go(&as_go), as_older_go(&not_utf8), as_go, not_utf8].map(|text| crc32fast::hash(text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = r#"{"Table":"t","Schema":"d","Version":1,"TableVersion":470000000000000201,"Query":"DROP TABLE t",
        "Type":4,"TableColumns":[{"ColumnName":"b","ColumnType":"INT"},{"ColumnType":"CHAR","ColumnName":"a<"}],
        "TableColumnsTotal":"2"}"#;
    const COVERED: &str = r#"{
    "Table": "t",
    "Schema": "d",
    "Version": 0,
    "TableColumns": [
        {
            "ColumnName": "a\u003c",
            "ColumnType": "CHAR"
        },
        {
            "ColumnName": "b",
            "ColumnType": "INT"
        }
    ],
    "TableColumnsTotal": 2
}"#;

    fn path() -> String {
        format!("d/t/meta/schema_470000000000000201_{:010}.json", crc32fast::hash(COVERED.as_bytes()))
    }

    #[test]
    fn the_checksum_covers_the_columns() {
        assert_eq!(SchemaFile::parse(&path(), TEXT.as_bytes()).unwrap().columns[1].name, "a<");
        let error = SchemaFile::parse(&path(), TEXT.replace("INT", "BIT").as_bytes()).unwrap_err();
        assert!(error.to_string().contains("checksum"), "{error}");
    }

    #[test]
    fn a_file_that_is_cut_in_its_columns_still_gives_its_statement() {
        let cut_at = |text| &TEXT.as_bytes()[..TEXT.find(text).unwrap()];
        assert_eq!(Head::parse(&path(), cut_at("CHAR")).unwrap().query, "DROP TABLE t");
        assert!(SchemaFile::parse(&path(), cut_at("CHAR")).is_err());
        assert!(Head::parse(&path(), cut_at("TABLE t")).is_err());
    }

    #[test]
    fn the_checksum_fits_the_escapes_of_any_go() {
        for default in [r"\b\f\\b", r"\u0008\u000c\\b", r"\\\u0008\ufffd"] {
            let field = format!(r#""ColumnDefault": "{default}""#);
            let covered = COVERED.replace(r#""INT""#, &format!("\"INT\",\n            {field}"));
            let path = format!("schema_470000000000000201_{:010}.json", crc32fast::hash(covered.as_bytes()));
            let text = TEXT.replace(r#""INT""#, &format!(r#""INT",{field}"#));
            assert!(SchemaFile::parse(&path, text.as_bytes()).is_ok(), "{default}");
        }
    }
}
