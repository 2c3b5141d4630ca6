use serde_json::{Map, Serializer, Value as Json, json, ser::PrettyFormatter};

use super::value::escaped_as_in_go;

/// TiDB's codes for the kinds of DDL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    ShapeOnly = 0,
    CreateDatabase = 1,
    DropDatabase = 2,
    CreateTable = 3,
    DropTable = 4,
    AddColumn = 5,
    DropColumn = 6,
    AddIndex = 7,
    DropIndex = 8,
    Truncate = 11,
    ModifyColumn = 12,
    Rename = 14,
    SetDefault = 15,
    ShardRowId = 16,
    Comment = 17,
    CreateView = 21,
    TruncatePartition = 23,
    DropView = 24,
    DatabaseCharset = 26,
    AddPrimaryKey = 32,
    DropPrimaryKey = 33,
    ExchangePartition = 42,
    MultiChange = 61,
    SetTtl = 65,
    RemoveTtl = 67,
    PartitionBy = 71,
    RemovePartitioning = 72,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Column {
    pub name: String,
    /// As in a schema file: `BIGINT UNSIGNED`.
    pub kind: String,
    /// As in `information_schema`: `bigint(20) unsigned`.
    pub full_type: String,
    pub id: Option<usize>,
    pub default: Option<String>,
    pub precision: Option<String>,
    pub scale: Option<String>,
    pub members: Vec<String>,
    pub not_null: bool,
    pub in_primary_key: bool,
    pub is_generated: bool,
    /// In the schema file, but not in the rows.
    pub is_virtual: bool,
}

impl Column {
    pub fn new(name: &str, kind: &str) -> Self {
        Self { name: name.into(), kind: kind.into(), full_type: kind.to_lowercase(), ..Self::default() }
    }

    pub fn key(name: &str, kind: &str) -> Self {
        Self { not_null: true, in_primary_key: true, ..Self::new(name, kind) }
    }

    fn json(&self) -> Json {
        let fields = [
            ("ColumnId", json!(self.id.map(|id| id.to_string()))),
            ("ColumnName", json!(self.name)),
            ("ColumnType", json!(self.kind)),
            ("ColumnDefault", json!(self.default)),
            ("ColumnPrecision", json!(self.precision)),
            ("ColumnScale", json!(self.scale)),
            ("ColumnNullable", json!(self.not_null.then_some("false"))),
            ("ColumnIsPk", json!(self.in_primary_key.then_some("true"))),
            ("ColumnElems", json!(Some(&self.members).filter(|members| !members.is_empty()))),
        ];
        let present = fields.into_iter().filter(|(_, value)| !value.is_null());
        present.map(|(name, value)| (name.into(), value)).collect::<Map<_, _>>().into()
    }
}

/// A table's name and columns, or a database's name alone.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shape {
    pub database: String,
    pub table: String,
    pub columns: Vec<Column>,
    /// The columns of each unique key. The first is the one by which TiCDC tells rows apart.
    pub keys: Vec<Vec<String>>,
}

impl Shape {
    pub fn new(database: &str, table: &str, columns: impl Into<Vec<Column>>) -> Self {
        let mut shape = Self { table: table.into(), columns: columns.into(), ..Self::of_database(database) };
        shape.keys.extend(Some(shape.primary_key()).filter(|key| !key.is_empty()));
        shape
    }

    pub fn of_database(database: &str) -> Self {
        Self { database: database.into(), ..Self::default() }
    }

    pub fn renamed(&self, table: &str) -> Self {
        Self { table: table.into(), ..self.clone() }
    }

    pub fn folder(&self) -> String {
        if self.table.is_empty() { self.database.clone() } else { format!("{}/{}", self.database, self.table) }
    }

    pub(super) fn primary_key(&self) -> Vec<String> {
        self.columns.iter().filter(|column| column.in_primary_key).map(|column| column.name.clone()).collect()
    }

    /// The columns that a row has.
    pub(super) fn stored(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.is_virtual)
    }

    pub fn checksum(&self) -> u32 {
        let mut columns: Vec<&Column> = self.columns.iter().collect();
        columns.sort_by_key(|column| &column.name);
        crc32fast::hash(&indented(&json!({
            "Table": self.table,
            "Schema": self.database,
            "Version": 0,
            "TableColumns": columns.into_iter().map(Column::json).collect::<Vec<_>>(),
            "TableColumnsTotal": self.columns.len(),
        })))
    }
}

#[derive(Debug, Clone)]
pub struct SchemaFile {
    /// After the DDL.
    pub shape: Shape,
    pub version: u64,
    pub action: Action,
    pub query: String,
}

impl SchemaFile {
    pub fn new(shape: &Shape, version: u64, action: Action, query: &str) -> Self {
        Self { shape: shape.clone(), version, action, query: query.into() }
    }

    pub fn path(&self) -> String {
        self.path_in(&self.shape.folder())
    }

    /// With `use-table-id-as-path`, the folder is the table's id.
    pub fn path_in(&self, folder: &str) -> String {
        format!("{folder}/meta/schema_{}_{:010}.json", self.version, self.shape.checksum())
    }

    pub fn bytes(&self) -> Vec<u8> {
        let columns: Vec<Json> = self.shape.columns.iter().map(Column::json).collect();
        indented(&json!({
            "Table": self.shape.table,
            "Schema": self.shape.database,
            "Version": 1,
            "TableVersion": self.version,
            "Query": self.query,
            "Type": self.action as u8,
            "TableColumns": Some(&columns).filter(|columns| !columns.is_empty()),
            "TableColumnsTotal": columns.len(),
        }))
    }
}

fn indented(json: &Json) -> Vec<u8> {
    let mut writer = Serializer::with_formatter(Vec::new(), PrettyFormatter::with_indent(b"    "));
    serde::Serialize::serialize(json, &mut writer).unwrap();
    escaped_as_in_go(&String::from_utf8(writer.into_inner()).unwrap()).into()
}
