//! The workload's transactions. Every table has the column `id`; some have `k` in their primary key, or a unique `u`.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Change, Column, Draw, Row, Shape, Value,
    changes::Effect,
    column_types::literals,
    contents::{Object, read_rows},
    quoted,
    upstream::{Batch, Upstream},
};

/// Partition `p0` has the ids below this, `p1` as many again, and `p2` the rest.
pub const IDS_PER_PARTITION: i128 = 10;

impl Upstream {
    /// Changes this table, and perhaps others.
    pub(super) async fn transaction(&mut self, first: usize) {
        let mut statements = Vec::new();
        for n in 0..self.rng.usize(1..6) {
            let at = if n == 0 || self.rng.percent(60) { first } else { self.some_table() };
            statements.extend(self.statements(at).into_iter().map(|sql| (at, sql)));
        }
        self.commit(statements).await;
    }

    pub(super) async fn commit(&mut self, statements: Vec<(usize, String)>) {
        self.tick().await;
        self.must("BEGIN").await;
        for (_, sql) in &statements {
            self.attempt(sql).await;
        }
        self.must("COMMIT").await;
        for at in (0..self.tables.len()).filter(|at| statements.iter().any(|(table, _)| table == at)) {
            self.capture(at).await;
        }
        self.record_state();
    }

    fn statements(&mut self, at: usize) -> Vec<String> {
        let (shape, name) = (self.tables[at].shape.clone(), self.tables[at].name());
        let ids: Vec<i128> = self.contents.0[&self.tables[at].key()].rows.iter().map(|row| id(&shape, row)).collect();
        let columns: Vec<&Column> = shape.columns.iter().filter(|column| !column.is_generated).collect();
        let list = columns.iter().map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ");
        let kind = if ids.len() < 3 { 0 } else { self.rng.u8(..14) };
        if kind < 4 {
            let verb = self.rng.one_of(&["INSERT", "INSERT", "REPLACE"]);
            let insert = |_| {
                let values: Vec<String> = columns.iter().map(|column| self.literal(column)).collect();
                format!("{verb} INTO {name} ({list}) VALUES ({})", values.join(", "))
            };
            return (0..4).map(insert).collect();
        }
        let (a, b, column) = (self.rng.one_of(&ids), self.rng.one_of(&ids), self.rng.one_of(&columns));
        let assignment = format!("{} = {}", quoted(&column.name), self.literal(column));
        let update = |set: &str, id: i128| format!("UPDATE {name} SET {set} WHERE id = {id} LIMIT 1");
        let twin = format!("INSERT INTO {name} ({list}) SELECT {list} FROM {name} WHERE id = {a} LIMIT 1");
        match kind {
            4..7 if shape.keys.is_empty() => {
                // Rows that are equal, and rows that only a careless comparison finds equal.
                let text = columns.iter().find(|column| column.kind.ends_with("CHAR") || column.kind.ends_with("TEXT"));
                let near_twin = text.map(|column| update(&format!("{0} = UPPER({0})", quoted(&column.name)), a));
                [twin.clone(), twin].into_iter().chain(near_twin).collect()
            }
            4..6 if shape.columns.iter().any(|column| column.name == "u") => {
                let read =
                    format!("SELECT MAX(IF(id = {a}, u, NULL)), MAX(IF(id = {b}, u, NULL)) INTO @a, @b FROM {name}");
                vec![read, update("u = NULL", a), update("u = @a", b), update("u = @b", a)]
            }
            4..8 => vec![update(&assignment, a)],
            8 => vec![format!("UPDATE {name} SET {assignment} WHERE id % 2 = {}", a % 2)],
            9 => vec![update("id = 99", a), update(&format!("id = {a}"), b), update(&format!("id = {b}"), 99)],
            10 => vec![format!("UPDATE {name} SET id = id + 1 WHERE id >= {a} ORDER BY id DESC")],
            11 => vec![format!("DELETE FROM {name} WHERE id BETWEEN {a} AND {a} + 3")],
            _ => vec![format!("DELETE FROM {name} WHERE id = {a} LIMIT 1")],
        }
    }

    fn literal(&mut self, column: &Column) -> String {
        match &*column.name {
            "id" if self.rng.percent(10) => "0".into(),
            "id" => self.rng.i128(0..3 * IDS_PER_PARTITION).to_string(),
            _ if !column.not_null && self.rng.percent(20) => "NULL".into(),
            "u" => self.rng.u8(..20).to_string(),
            _ => self.rng.one_of(literals(column)).into(),
        }
    }

    /// Turns the difference that a transaction made to a table into what TiCDC would send.
    async fn capture(&mut self, at: usize) {
        let (shape, key) = (self.tables[at].shape.clone(), self.tables[at].key());
        let after = read_rows(self.session(), &shape).await;
        let (table, before, options) = (&self.tables[at], self.contents.0[&key].clone(), &self.history.options);
        let effect = Effect { shape: &shape, clustered: table.clustered, raw: options.raw_changes };
        for (part, &physical) in table.parts.iter().enumerate() {
            let last_part = table.parts.len() as i128 - 1;
            let in_part = |rows: &[Row]| {
                let is_here = |row: &&Row| (id(&shape, row) / IDS_PER_PARTITION).min(last_part) == part as i128;
                rows.iter().filter(is_here).cloned().collect()
            };
            let mut spans = BTreeMap::<u64, Vec<Change>>::new();
            for change in effect.changes(in_part(&before.rows), in_part(&after), &mut self.rng) {
                let span = match options.spans {
                    // Equal rows of a keyless table in two spans would look like a replay.
                    Some(count) if options.commit_ts && !shape.keys.is_empty() => self.rng.u64(..count),
                    _ => 0,
                };
                spans.entry(span).or_default().push(change);
            }
            for (span, changes) in spans {
                let (ts, shape, is_partition) = (self.now, shape.clone(), last_part > 0);
                self.history.batches.push(Batch { ts, shape, physical, is_partition, span, changes });
            }
        }
        self.contents.0.insert(key, Arc::new(Object { definition: before.definition.clone(), rows: after }));
    }
}

fn id(shape: &Shape, row: &Row) -> i128 {
    match shape.stored().zip(row).find(|(column, _)| column.name == "id") {
        Some((_, Value::Integer(id))) => *id,
        other => panic!("a row's id is {other:?}"),
    }
}
