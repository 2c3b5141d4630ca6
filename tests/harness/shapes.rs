//! Tables as information_schema shows them, in a form that is alike on every kind of server.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_change::{Routes, Table};
use mysql_async::{Conn, Row, prelude::Queryable};

/// The tables of some databases of one server.
pub struct Shapes {
    is_mariadb: bool,
    collations: BTreeSet<String>,
    tables: BTreeMap<Table, Shape>,
}

#[derive(Default)]
struct Shape {
    columns: Vec<Column>,
    /// Each part of each index.
    keys: BTreeSet<Vec<String>>,
    /// The names of the indexes of a kind that the other dialect lacks.
    own_keys: BTreeSet<String>,
    /// The parent, and the rest of each part.
    foreign_keys: Vec<(Table, Vec<String>)>,
}

#[derive(Debug, Clone, PartialEq)]
struct Column {
    name: String,
    kind: String,
    is_nullable: bool,
    collation: String,
    default: String,
    traits: Vec<&'static str>,
}

async fn texts(session: &mut Conn, sql: &str) -> Vec<Vec<String>> {
    let text =
        |field: Option<Vec<u8>>| field.map_or("NULL".into(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
    let rows: Vec<Row> = session.query(sql).await.unwrap();
    rows.into_iter().map(|row| row.unwrap().into_iter().map(mysql_async::from_value).map(text).collect()).collect()
}

impl Shapes {
    pub async fn of(session: &mut Conn, databases: &[&str]) -> Self {
        let is_mariadb = texts(session, "SELECT VERSION()").await[0][0].contains("MariaDB");
        let column = if is_mariadb { "full_collation_name" } else { "collation_name" };
        let collations = format!("SELECT {column} FROM information_schema.collation_character_set_applicability");
        let collations = texts(session, &collations).await.into_iter().flatten().collect();
        let mut tables = BTreeMap::<Table, Shape>::new();
        for database in databases {
            let mut listed = async |fields: &str, view: &str, rest: &str| {
                let sql = format!("SELECT table_name, {fields} FROM information_schema.{view} = '{database}' {rest}");
                texts(session, &sql).await.into_iter().map(|mut row| (Table::new(*database, row.remove(0)), row))
            };
            let names = listed("1", "tables WHERE table_schema", "AND table_type <> 'VIEW'").await;
            tables.extend(names.map(|(name, _)| (name, Shape::default())));
            let fields = "column_name, column_type, is_nullable, collation_name, column_default, extra";
            for (name, row) in listed(fields, "columns WHERE table_schema", "ORDER BY ordinal_position").await {
                tables.entry(name).and_modify(|table| table.columns.push(Column::of(row, is_mariadb)));
            }
            let fields = "index_name, seq_in_index, non_unique, column_name, sub_part, collation <=> 'D', \
                          column_name IS NULL OR index_type = 'HASH' AND NOT non_unique";
            for (name, mut row) in listed(fields, "statistics WHERE table_schema", "").await {
                let table = tables.entry(name).or_default();
                table.own_keys.extend(row.pop().filter(|is_own| is_own == "1").map(|_| row[0].clone()));
                table.keys.insert(row);
            }
            let fields = "r.unique_constraint_schema, r.referenced_table_name, column_name, referenced_column_name, update_rule, delete_rule";
            let view = "key_column_usage JOIN information_schema.referential_constraints r \
                        USING (constraint_schema, table_name, constraint_name) WHERE table_schema";
            for (name, row) in listed(fields, view, "AND referenced_column_name IS NOT NULL").await {
                let rest = row[2..].iter().map(|field| field.replace("NO ACTION", "RESTRICT").to_lowercase()).collect();
                tables.entry(name).or_default().foreign_keys.push((Table::new(&row[0], &row[1]), rest));
            }
        }
        Self { is_mariadb, collations, tables }
    }

    /// The first way in which a copy differs from this source, beyond what its kind of server cannot help.
    pub fn difference(&self, copy: &Self, routes: &Routes) -> Option<String> {
        let wanted: BTreeMap<Table, &Shape> =
            self.tables.iter().map(|(name, shape)| (routes.table(name), shape)).collect();
        if !wanted.keys().eq(copy.tables.keys()) {
            return Some(format!("it has the tables {:?}, not {:?}", copy.tables.keys(), wanted.keys()));
        }
        let is_kin = self.is_mariadb == copy.is_mariadb;
        for ((name, wanted), got) in wanted.iter().zip(copy.tables.values()) {
            if wanted.columns.len() != got.columns.len() {
                return Some(format!("{name} has the columns {:?}, not {:?}", got.columns, wanted.columns));
            }
            if let Some((wanted, got)) =
                wanted.columns.iter().zip(&got.columns).find(|(wanted, got)| !wanted.fits(got, is_kin, copy))
            {
                return Some(format!("{name} has {got:?}, not {wanted:?}"));
            }
            if wanted.keys.symmetric_difference(&got.keys).any(|part| is_kin || !wanted.own_keys.contains(&part[0])) {
                let [excess, lack] = [&got.keys - &wanted.keys, &wanted.keys - &got.keys];
                return Some(format!("{name} has the key parts {excess:?}, not {lack:?}"));
            }
            let routed = wanted.foreign_keys.iter().map(|(parent, rest)| (routes.table(parent), rest.clone()));
            let has_parent = |(parent, _): &(Table, Vec<String>)| copy.tables.contains_key(parent);
            let has_orphan = !routed.clone().all(|key| has_parent(&key));
            let wanted: BTreeSet<_> = routed.filter(has_parent).collect();
            let got: BTreeSet<_> = got.foreign_keys.iter().filter(|key| has_parent(key)).cloned().collect();
            // MariaDB can lose track of a parent that is renamed, and the copy need not.
            if !wanted.is_subset(&got) || wanted != got && !has_orphan {
                return Some(format!("{name} has the foreign keys {got:?}, not {wanted:?}"));
            }
        }
        None
    }
}

impl Column {
    fn of(row: Vec<String>, is_mariadb: bool) -> Self {
        let [name, mut kind, nullable, collation, mut default, extra] = row.try_into().unwrap();
        if let Some((bare, width)) = kind.split_once('(').filter(|(bare, _)| bare.ends_with("int") || *bare == "year") {
            kind = format!("{bare}{}", width.split_once(')').unwrap().1);
        }
        if let Some(text) = default.strip_prefix('\'').and_then(|text| text.strip_suffix('\'')).filter(|_| is_mariadb) {
            default = text.replace("''", "'");
        }
        let traits = ["auto_increment", "on update", "virtual", "stored", "invisible"];
        Self {
            name,
            kind: kind.replace("geomcollection", "geometrycollection"),
            is_nullable: nullable == "YES",
            collation,
            default: default
                .replace("current_timestamp()", "CURRENT_TIMESTAMP")
                .replace("current_timestamp", "CURRENT_TIMESTAMP"),
            traits: traits.into_iter().filter(|word| extra.to_lowercase().contains(word)).collect(),
        }
    }

    fn fits(&self, got: &Self, is_kin: bool, copy: &Shapes) -> bool {
        let mut got = got.clone();
        let charset = |column: &Self| column.collation.split('_').next().map(str::to_owned);
        if !copy.collations.contains(&self.collation) && charset(self) == charset(&got) {
            got.collation = self.collation.clone();
        }
        let is_lacking = ["json", "uuid", "inet4", "inet6"].contains(&&*self.kind) || self.kind.contains("COMPRESSED");
        if !is_kin && is_lacking {
            (got.kind, got.collation) = (self.kind.clone(), self.collation.clone());
        }
        // The servers print bytes, expressions, fractions and escapes each in its own way, and MySQL prints a TIMESTAMP
        // in the zone of the session that set it.
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" -:,_".contains(&byte));
        let has_own_spelling = ["binary", "blob"].iter().any(|word| self.kind.contains(word))
            || !(is_kin || is_plain(&self.default) && is_plain(&got.default))
            || self.kind.starts_with("timestamp") && self.default.starts_with(['1', '2']);
        if has_own_spelling && (self.default == "NULL") == (got.default == "NULL") {
            got.default = self.default.clone();
        }
        // MariaDB has no generated column that is NOT NULL.
        got.is_nullable &= self.is_nullable || !(self.traits.contains(&"virtual") || self.traits.contains(&"stored"));
        // These are the period of a system-versioned table, whose copy is a plain one.
        if self.kind == "timestamp(6)" && !self.is_nullable && self.traits.contains(&"stored") {
            got.traits = self.traits.clone();
        }
        *self == got
    }
}
