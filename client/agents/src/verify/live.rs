//! Reads tables from the information_schema of a MariaDB or MySQL server.

use std::collections::BTreeMap;

use ddlgate_change::for_parser;
use ddlgate_client::{
    Dialect, Table,
    proto::{
        Column, ForeignKey, Generation, GetStatusResponse, Index, IndexKind, IndexPart, TableName, TableSchema, Value,
    },
};
use ddlgate_mysql::{
    Database,
    dictionary::{Dictionary, LISTING_TIME, Shown, labels::ShownLabels},
    literal, literals, quoted,
};
use ddlgate_sql::{schema::binary_label, script::text_with_hex_literals};
use mysql_async::prelude::FromRow;

use super::defaults;
use crate::{Error, error::Result};

/// MariaDB makes a subquery of a longer list, and then opens every table of the database.
const NAMES_PER_LIST: usize = 500;

/// A table as information_schema shows it, which is not always what it is. [`compare`](super::compare) allows for that.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LiveTable {
    /// Without ids, versions, origin defaults and hidden columns. It has no columns if a DDL held the table, or if
    /// the user may not see them.
    pub schema: TableSchema,
    pub dialect: Dialect,
    pub ignores_name_case: bool,
    /// MariaDB hides the actions of foreign keys from a user who has only SELECT.
    pub shows_key_actions: bool,
    /// If not, as with a MERGE table that lacks a member, the server shows only its columns.
    pub can_be_opened: bool,
    /// A question mark in a label is one, and stands for no other character.
    pub has_real_labels: bool,
    /// How many of its unique keys MariaDB enforces through a hidden column. None if its engine has hashes of its own.
    pub hidden_hashes: Option<usize>,
    /// What SHOW CREATE TABLE says. None if that is not to be had, or is not understood.
    pub(super) shown: Option<ddlgate_sql::schema::Table>,
}

pub struct LiveServer {
    pub(super) dictionary: Dictionary,
}

type Tables = BTreeMap<String, LiveTable>;
type Text = Option<String>;
/// Older servers put raw bytes into a default or a label.
type RawText = Option<Vec<u8>>;
type ColumnRow = (String, u32, String, String, RawText, bool, RawText, Text, Text, Text, RawText);
type IndexPartRow = (String, String, u32, bool, String, Text, Option<u32>);

impl LiveServer {
    pub async fn connect(database: &Database) -> std::result::Result<Self, Error> {
        Ok(Self { dictionary: Dictionary::open(database).await? })
    }

    pub(super) fn ensure_dialect_of(&self, feed: &GetStatusResponse) -> Result<()> {
        if feed.dialect() != self.dictionary.dialect {
            let (dialect, version) = (feed.dialect().as_str_name(), &self.dictionary.version);
            let both = format!("the feed has {dialect}, and the server's version is {version:?}");
            return Err(Error::Config(format!("{both}; check --feed, and give a server of that feed")));
        }
        Ok(())
    }

    /// The tables and sequences of a database, by name. It takes several queries, so a DDL meanwhile can tear the result.
    pub async fn tables(&mut self, database: &str) -> std::result::Result<Vec<LiveTable>, Error> {
        Ok(self.read(&Scope { database, condition: String::new() }).await?.into_values().collect())
    }

    /// The same for some of them. A name that is a view, or nothing, is left out.
    pub async fn tables_named(&mut self, database: &str, names: &[&str]) -> std::result::Result<Vec<LiveTable>, Error> {
        let condition = match names {
            [] => return Ok(Vec::new()),
            // MariaDB then opens that one file, and does not list the directory.
            [name] => format!("AND table_name = {}", literal(name)),
            _ => {
                let list = |names: &[&str]| names.iter().map(|name| literal(name)).collect::<Vec<_>>().join(",");
                let lists = names.chunks(NAMES_PER_LIST).map(|names| format!("table_name IN ({})", list(names)));
                format!("AND ({})", lists.collect::<Vec<_>>().join(" OR "))
            }
        };
        let mut tables = self.read(&Scope { database, condition }).await?;
        if self.dictionary.ignores_name_case {
            return Ok(tables.into_values().collect());
        }
        // The condition ignores case and accents.
        Ok(names.iter().filter_map(|name| tables.remove(*name)).collect())
    }

    async fn read(&mut self, scope: &Scope<'_>) -> Result<Tables> {
        let mut tables = self.read_headers(scope).await?;
        if tables.is_empty() {
            return Ok(tables);
        }
        self.read_columns(scope, &mut tables).await?;
        self.read_indexes(scope, &mut tables).await?;
        // The server leaves out the keys of a table that it cannot open, and only warns of that.
        let has_warned = self.dictionary.session.one::<u64>("SELECT @@warning_count").await? > 0;
        self.read_foreign_keys(scope, &mut tables).await?;
        for (name, table) in &mut tables {
            let name = Table::new(scope.database, name);
            match self.dictionary.show_table(&name).await? {
                Shown::Definition(text) => {
                    let text = text_with_hex_literals(&text).unwrap_or_else(|| String::from_utf8_lossy(&text).into());
                    table.shown = ddlgate_sql::shown::table(&text, for_parser(table.dialect), &self.dictionary.version);
                }
                Shown::Broken(_) => table.can_be_opened = !(has_warned && table.schema.indexes.is_empty()),
                // A DDL has come in between.
                Shown::Locked | Shown::Absent | Shown::View => table.schema.columns.clear(),
                Shown::Denied => {}
            }
            table.has_real_labels = self.read_real_labels(&name, &mut table.schema.columns).await?;
        }
        Ok(tables)
    }

    /// False if some are not to be had, as for a user without the privileges.
    async fn read_real_labels(&mut self, table: &Table, columns: &mut [Column]) -> Result<bool> {
        for column in columns.iter_mut().filter(|column| column.labels.iter().any(|label| label.contains('?'))) {
            let (quoted_column, is_set) = (&quoted(&column.name), column.data_type == "set");
            let shown = ShownLabels { table, quoted_column, is_set, labels: &column.labels };
            column.labels = match self.dictionary.real_labels(&shown).await {
                Ok(Some(labels)) => labels.iter().map(|label| binary_label(label)).collect(),
                Ok(None) | Err(ddlgate_mysql::Error::Refused(_)) => return Ok(false),
                Err(other) => return Err(other.into()),
            };
            let labels: Vec<_> = column.labels.iter().map(|label| literal(label)).collect();
            column.r#type = format!("{}({})", column.data_type, labels.join(","));
        }
        Ok(true)
    }

    async fn read_headers(&mut self, scope: &Scope<'_>) -> Result<Tables> {
        let sql = scope.select("table_type, table_collation, engine", "tables WHERE table_schema");
        let rows: Vec<(String, String, Text, Text)> = self.rows(&sql).await?;
        let Dictionary { dialect, ignores_name_case, .. } = self.dictionary;
        let tables =
            rows.into_iter().filter(|(_, kind, ..)| !kind.ends_with("VIEW")).map(|(name, kind, collation, engine)| {
                let collation = collation.unwrap_or_default();
                let schema = TableSchema {
                    table: Some(TableName { database: scope.database.into(), name: name.clone() }),
                    charset: collation.split('_').next().unwrap_or_default().into(),
                    collation,
                    system_versioned: kind == "SYSTEM VERSIONED",
                    sequence: kind == "SEQUENCE",
                    engine: engine.as_deref().unwrap_or_default().to_lowercase(),
                    ..Default::default()
                };
                let hidden_hashes = (dialect == Dialect::Mariadb && engine.as_deref() != Some("MEMORY")).then_some(0);
                let (shows_key_actions, can_be_opened, has_real_labels) = (true, true, false);
                let table = LiveTable {
                    schema,
                    dialect,
                    ignores_name_case,
                    shows_key_actions,
                    can_be_opened,
                    has_real_labels,
                    hidden_hashes,
                    shown: None,
                };
                (name, table)
            });
        Ok(tables.collect())
    }

    async fn read_columns(&mut self, scope: &Scope<'_>, tables: &mut Tables) -> Result<()> {
        let fields = "ordinal_position, column_name, data_type, column_type, is_nullable = 'YES', column_default, \
                      character_set_name, collation_name, extra, generation_expression";
        let mut rows: Vec<ColumnRow> = self.rows(&scope.select(fields, "columns WHERE table_schema")).await?;
        rows.sort_by_key(|row| row.1);
        let text = |raw: RawText| String::from_utf8_lossy(&raw.unwrap_or_default()).into_owned();
        for (table, _, name, data_type, full_type, nullable, default, charset, collation, extra, expression) in rows {
            let Some(table) = tables.get_mut(&table) else { continue };
            let (full_type, extra) = (text(full_type), extra.unwrap_or_default().to_ascii_lowercase());
            let has_labels = matches!(data_type.as_str(), "enum" | "set");
            let generation_expression = text(expression);
            let on_update = extra.split_once("on update ").and_then(|(_, rest)| rest.split([',', ' ']).next());
            let sizes = ddlgate_sql::shown::column_type(&full_type).unwrap_or_default();
            let mut column = Column {
                name,
                length: sizes.length,
                scale: sizes.scale,
                zerofill: sizes.zerofill,
                nullable,
                unsigned: !has_labels && full_type.contains(" unsigned"),
                labels: if has_labels { literals::labels(&full_type) } else { Vec::new() },
                r#type: full_type,
                data_type,
                charset: charset.unwrap_or_default(),
                collation: collation.unwrap_or_default(),
                generation: generation(&extra, &generation_expression).into(),
                generation_expression,
                invisible: extra.contains("invisible"),
                auto_increment: extra.contains("auto_increment"),
                on_update: on_update.unwrap_or_default().into(),
                ..Default::default()
            };
            // MySQL shows only the mark for an expression that ALTER COLUMN gave a BLOB.
            let is_expression = extra.contains("default_generated");
            if default.is_some() || (is_expression && column.on_update.is_empty()) {
                let kind = defaults::read(table.dialect, &text(default), &column, is_expression);
                column.default_value = Some(Value { kind: Some(kind) });
            }
            table.schema.columns.push(column);
        }
        Ok(())
    }

    async fn read_indexes(&mut self, scope: &Scope<'_>, tables: &mut Tables) -> Result<()> {
        let fields = "index_name, seq_in_index, non_unique = 0, index_type, column_name, sub_part";
        let mut rows: Vec<IndexPartRow> = self.rows(&scope.select(fields, "statistics WHERE table_schema")).await?;
        rows.sort();
        for (table, name, place, is_unique, method, column, prefix) in rows {
            let Some(LiveTable { schema, hidden_hashes, .. }) = tables.get_mut(&table) else { continue };
            let kind = match method.as_str() {
                "FULLTEXT" => IndexKind::Fulltext,
                "SPATIAL" | "RTREE" => IndexKind::Spatial,
                "VECTOR" => IndexKind::Vector,
                _ if name == "PRIMARY" => IndexKind::Primary,
                _ if is_unique => IndexKind::Unique,
                _ => IndexKind::Plain,
            };
            if let Some(count) = hidden_hashes.as_mut().filter(|_| is_unique && method == "HASH" && place == 1) {
                *count += 1;
            }
            let column = column.unwrap_or_default();
            if kind == IndexKind::Primary {
                schema.primary_key.push(column.clone());
            }
            let part = IndexPart { column, prefix_length: prefix.unwrap_or(0), ..Default::default() };
            match schema.indexes.last_mut() {
                Some(index) if index.name == name => index.parts.push(part),
                _ => schema.indexes.push(Index { name, kind: kind.into(), parts: vec![part] }),
            }
        }
        Ok(())
    }

    async fn read_foreign_keys(&mut self, scope: &Scope<'_>, tables: &mut Tables) -> Result<()> {
        let fields = "constraint_name, ordinal_position, column_name, \
                      referenced_table_schema, referenced_table_name, referenced_column_name";
        let sql = scope.select(fields, "key_column_usage WHERE referenced_table_name IS NOT NULL AND table_schema");
        let mut rows: Vec<(String, String, u32, String, String, String, String)> = self.rows(&sql).await?;
        if rows.is_empty() {
            return Ok(());
        }
        rows.sort();
        let sql = scope
            .select("constraint_name, delete_rule, update_rule", "referential_constraints WHERE constraint_schema");
        let actions: Vec<(String, String, String, String)> = self.rows(&sql).await?;
        let mut actions: BTreeMap<_, _> =
            actions.into_iter().map(|(table, name, delete, update)| ((table, name), (delete, update))).collect();
        for (table_name, name, _, column, database, parent, parent_column) in rows {
            let Some(table) = tables.get_mut(&table_name) else { continue };
            match table.schema.foreign_keys.last_mut() {
                Some(key) if key.name == name => {
                    key.columns.push(column);
                    key.parent_columns.push(parent_column);
                }
                _ => {
                    let actions = actions.remove(&(table_name, name.clone()));
                    table.shows_key_actions &= actions.is_some();
                    let (on_delete, on_update) = actions.unwrap_or_default();
                    let (columns, parent_columns) = (vec![column], vec![parent_column]);
                    let parent = Some(TableName { database, name: parent });
                    let key = ForeignKey { name, columns, parent, parent_columns, on_delete, on_update };
                    table.schema.foreign_keys.push(key);
                }
            }
        }
        Ok(())
    }

    async fn rows<T: FromRow + Send + 'static>(&mut self, sql: &str) -> Result<Vec<T>> {
        Ok(self.dictionary.session.rows_within(LISTING_TIME, sql).await?)
    }
}

/// The tables to read.
struct Scope<'a> {
    database: &'a str,
    condition: String,
}

impl Scope<'_> {
    /// `source` ends with the column that holds the database's name.
    fn select(&self, fields: &str, source: &str) -> String {
        let Self { database, condition } = self;
        format!("SELECT table_name, {fields} FROM information_schema.{source} = {} {condition}", literal(database))
    }
}

fn generation(extra: &str, expression: &str) -> Generation {
    match expression {
        "ROW START" => Generation::RowStart,
        "ROW END" => Generation::RowEnd,
        _ if extra.contains("virtual generated") => Generation::Virtual,
        _ if extra.contains("stored generated") => Generation::Stored,
        _ => Generation::Unspecified,
    }
}
