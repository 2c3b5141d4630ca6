//! Keeps a copy from the lines of `tail --snapshot` alone, as docs/lines.md tells. It never looks at any SQL.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::judge::{self, Cells, Column, Name, Tables, exact_json, plain, plain_json, plain_type};
use crate::{scripts::judge::printed_as, tail::type_cases::Printed};

type Result<T> = std::result::Result<T, String>;
/// Some of a row's values, by the column's place.
type Image = Vec<(usize, Option<String>)>;

struct Table {
    schema: Value,
    columns: Vec<Column>,
    rows: Vec<Cells>,
    is_complete: bool,
}

#[derive(Default)]
struct Reader {
    tables: BTreeMap<Name, Table>,
    /// The position of the last change, and for a DDL its ordinal.
    place: (u64, Option<u64>),
}

/// What the lines make. Its columns have only their name, their type and whether they are nullable.
pub fn rebuild(printed: &str) -> Result<Tables> {
    let (mut reader, mut transaction) = (Reader::default(), Vec::new());
    for (text, line) in printed.lines().filter_map(|text| Some((text, exact_json(text)?))) {
        if line["type"] == "watermark" {
            continue;
        }
        if number(&line["xoffset"]) == Some(0) {
            transaction.clear();
        }
        if number(&line["xoffset"]) != Some(transaction.len() as u64) {
            return Err(format!("a line is missing before {text:.600}"));
        }
        let is_last = line["commit"] == true;
        transaction.push((text, line));
        if is_last && reader.is_new(&transaction[0].1) {
            for (text, line) in transaction.drain(..) {
                reader.apply(&line).map_err(|problem| format!("{problem}: {text:.1500}"))?;
            }
        }
    }
    reader.tables.into_iter().map(|(name, table)| Ok((name, table.finish()?))).collect()
}

fn number(value: &Value) -> Option<u64> {
    value["#"].as_str()?.parse().ok()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn name(value: &Value) -> Name {
    (text(&value["database"]).into(), text(&value["table"]).into())
}

impl Reader {
    fn is_new(&mut self, first: &Value) -> bool {
        let place = (text(&first["position"]).parse().unwrap(), number(&first["ordinal"]));
        if text(&first["type"]).starts_with("bootstrap") {
            return true;
        }
        let is_new = place > self.place;
        self.place = self.place.max(place);
        is_new
    }

    fn apply(&mut self, line: &Value) -> Result<()> {
        match text(&line["type"]) {
            "ddl" => return self.change_tables(line),
            "bootstrap-start" => {
                self.tables.retain(|_, table| table.schema["uid"] != line["schema"]["uid"]);
                self.tables.insert(name(line), Table::new(&line["schema"], false));
                return Ok(());
            }
            _ => {}
        }
        let table = self.tables.get_mut(&name(line)).ok_or("there is no such table")?;
        match text(&line["type"]) {
            "bootstrap-complete" => table.is_complete = true,
            "insert" | "bootstrap-insert" => {
                let (mut row, data) = (vec![None; table.columns.len()], table.image(line, "data")?);
                if data.len() < row.len() {
                    set(&mut row, &table.image(&table.schema, "defaults")?);
                }
                set(&mut row, &data);
                table.rows.push(row);
            }
            "delete" => drop(table.rows.swap_remove(table.find(line)?)),
            "update" => {
                let (index, data) = (table.find(line)?, table.image(line, "data")?);
                set(&mut table.rows[index], &data);
            }
            "cascade" => {
                let (key, new) = (table.image(line, "where")?, table.image(line, "set")?);
                self.cascade(&name(line), &key, (line["action"] != "delete").then_some(&new));
            }
            _ => return Err("its type is unknown".into()),
        }
        Ok(())
    }

    fn change_tables(&mut self, line: &Value) -> Result<()> {
        let olds = Vec::from_iter(list(&line["tables"]).map(|change| self.tables.remove(&name(&change["before"]))));
        for (change, old) in list(&line["tables"]).zip(olds).filter(|(change, _)| !change["after"].is_null()) {
            let mut new = Table::new(&change["after"], change["rows"] != "changed");
            if change["rows"] == "same" {
                let old = old.ok_or("there is no such table")?;
                let ids = |table: &Table| Vec::from_iter(list(&table.schema["columns"]).map(|it| number(&it["id"])));
                let (old_ids, added) = (ids(&old), HashMap::<_, _>::from_iter(new.image(change, "old_rows_read")?));
                new.rows = vec![Vec::new(); old.rows.len()];
                for (index, id) in ids(&new).into_iter().enumerate() {
                    let from = old_ids.iter().position(|old| *old == id);
                    for (row, old) in new.rows.iter_mut().zip(&old.rows) {
                        let cell = from.map(|from| &old[from]).or(added.get(&index));
                        row.push(cell.ok_or("it does not say what old rows read")?.clone());
                    }
                }
                new.is_complete = old.is_complete;
            }
            self.tables.insert(name(&change["after"]), new);
        }
        Ok(())
    }

    /// Gives the rows that have the key new values, or deletes them, and goes on to their children.
    fn cascade(&mut self, table: &Name, key: &Image, new: Option<&Image>) {
        let rows = &mut self.tables.get_mut(table).unwrap().rows;
        let mut changes = Vec::from_iter(rows.extract_if(.., |row| has(row, key)).map(|row| (row, None)));
        for (old, changed) in &mut changes {
            if let Some(new) = new {
                set(changed.insert(old.clone()), new);
            }
            rows.extend(changed.clone());
        }
        let mut further = Vec::new();
        for (child_name, child) in &self.tables {
            for key in list(&child.schema["foreign_keys"]).filter(|key| name(&key["parent"]) == *table) {
                let own = child.places(&key["columns"]);
                let parents = self.tables[table].places(&key["parent_columns"]);
                let key_of =
                    |row: &Cells| Image::from_iter(own.iter().zip(&parents).map(|(own, at)| (*own, row[*at].clone())));
                for (old, changed) in &changes {
                    let (old, changed) = (key_of(old), changed.as_ref().map(key_of));
                    let new = match text(&key[if changed.is_some() { "on_update" } else { "on_delete" }]) {
                        _ if changed.as_ref() == Some(&old) || old.iter().any(|(_, cell)| cell.is_none()) => continue,
                        "cascade" => changed,
                        "set-null" => Some(own.iter().map(|own| (*own, None)).collect()),
                        _ => continue,
                    };
                    further.push((child_name.clone(), old, new));
                }
            }
        }
        further.iter().for_each(|(child, key, new)| self.cascade(child, key, new.as_ref()));
    }
}

fn set(row: &mut Cells, image: &Image) {
    image.iter().for_each(|(index, cell)| row[*index].clone_from(cell));
}

fn has(row: &Cells, image: &Image) -> bool {
    image.iter().all(|(index, cell)| row[*index] == *cell)
}

impl Table {
    fn new(schema: &Value, is_complete: bool) -> Self {
        let column = |column: &Value| Column {
            name: text(&column["name"]).into(),
            kind: if column["json"] == true { "json".into() } else { plain_type(text(&column["type"])) },
            is_nullable: column["nullable"] == true,
            ..Column::default()
        };
        Self {
            schema: schema.clone(),
            columns: list(&schema["columns"]).map(column).collect(),
            rows: vec![],
            is_complete,
        }
    }

    fn place(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    fn places(&self, names: &Value) -> Vec<usize> {
        list(names).map(|name| self.place(text(name)).unwrap()).collect()
    }

    /// The values in one field of an object.
    fn image(&self, object: &Value, field: &str) -> Result<Image> {
        let cell = |(name, value): (&String, &Value)| {
            let index = self.place(name).ok_or(format!("there is no column {name}"))?;
            let is_among = |note: &str| list(&object[note][field]).any(|own| own == name);
            let cell = match printed_as(&self.columns[index].kind) {
                _ if value.is_null() && !is_among("json_nulls") => None,
                Printed::Json if !is_among("invalid_json") => Some(plain_json(value.clone())),
                Printed::Members => Some(Vec::from_iter(list(value).map(text)).join(",")),
                // ST_AsText gives NULL for the value without any bytes.
                Printed::Geometry if value == "" => None,
                printed @ (Printed::Exact | Printed::Float | Printed::Double) => {
                    Some(plain(printed, value["#"].as_str().ok_or(format!("{name} is no number"))?))
                }
                printed => Some(plain(printed, value.as_str().ok_or(format!("{name} is no string"))?)),
            };
            Ok((index, cell))
        };
        object[field].as_object().into_iter().flatten().map(cell).collect()
    }

    /// The row that an update or a delete is about.
    fn find(&self, line: &Value) -> Result<usize> {
        let mut before = BTreeMap::from_iter([self.image(line, "data")?, self.image(line, "old")?].concat());
        let keys = list(&self.schema["keys"]).filter(|key| key["kind"] == "primary" || key["kind"] == "unique");
        let mut keys = keys.map(|key| self.places(&list(&key["parts"]).map(|part| part["column"].clone()).collect()));
        // With a minimal image, the other columns may have their new values.
        if let Some(key) = keys.find(|key| key.iter().all(|index| !self.columns[*index].is_nullable)) {
            before.retain(|index, _| key.contains(index));
        }
        let before = Image::from_iter(before);
        self.rows.iter().position(|row| has(row, &before)).ok_or("there is no such row".into())
    }

    fn finish(self) -> Result<judge::Table> {
        if !self.is_complete {
            return Err(format!("the snapshot of {:?} is not complete", name(&self.schema)));
        }
        let key = |key: &Value| {
            let part = |part: &Value| format!("{}({})", text(&part["column"]), text(&part["prefix_length"]["#"]));
            let is_unique = key["kind"] == "primary" || key["kind"] == "unique";
            (text(&key["name"]).into(), (is_unique, list(&key["parts"]).map(part).collect()))
        };
        let foreign_key = |key: &Value| {
            let pairs = list(&key["columns"]).zip(list(&key["parent_columns"]));
            let pairs = Vec::from_iter(pairs.map(|(own, parents)| format!("{}>{}", text(own), text(parents))));
            let rules = format!("{} {}", text(&key["on_update"]), text(&key["on_delete"]));
            let (database, parent) = name(&key["parent"]);
            format!("{database} {parent} {} {}", rules.replace('-', " ").to_uppercase(), pairs.join(","))
        };
        let mut foreign_keys = Vec::from_iter(list(&self.schema["foreign_keys"]).map(foreign_key));
        foreign_keys.sort();
        let keys = list(&self.schema["keys"]).map(key).collect();
        Ok(judge::Table { columns: self.columns, keys, foreign_keys, rows: self.rows })
    }
}
