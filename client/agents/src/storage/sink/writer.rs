//! Writing a batch with multi-row statements, in which every value is bound.

use std::time::Duration;

use mysql_async::{Value, prelude::Queryable};

use super::{
    TargetTable,
    batch::{Batch, Before, Entry, Rules, lost_key},
    code,
};
use crate::{
    database::{Session, quoted},
    storage::{
        format::weight,
        trouble::{Result, Trouble, held},
    },
};

/// Both ends keep a description of each parameter for as long as the statement is prepared.
const PARAMETERS: usize = 4096;
/// Below any server's `max_allowed_packet`. A larger row goes alone.
const STATEMENT_BYTES: usize = 1 << 20;
/// With many more, an optimizer gives up on the index.
const KEYS_PER_DELETE: usize = 256;
/// Only there to notice a target that has vanished without a word.
const STATEMENT_TIME: Duration = Duration::from_secs(3600);

pub(in crate::storage) struct Writer<'a> {
    pub session: &'a mut Session,
    pub table: &'a TargetTable,
}

/// A statement that takes a piece of SQL for each row.
struct Template {
    head: String,
    row: String,
    separator: &'static str,
    tail: &'static str,
    /// The columns whose values a row's piece binds.
    slots: Vec<usize>,
    most_rows: usize,
}

impl Template {
    /// Runs of rows whose lengths are powers of two, so that few statements need preparing.
    fn chunks<'a, 'b>(&self, mut rows: &'a [&'b Entry]) -> Vec<&'a [&'b Entry]> {
        let most = self.most_rows.min(PARAMETERS / self.slots.len().max(1));
        let mut chunks = Vec::new();
        while !rows.is_empty() {
            let mut bytes = 0;
            let fits = |entry: &&&Entry| (bytes += weight(&entry.row), bytes <= STATEMENT_BYTES).1;
            let (chunk, rest) = rows.split_at(1 << rows.iter().take(most).take_while(fits).count().max(1).ilog2());
            chunks.push(chunk);
            rows = rest;
        }
        chunks
    }

    fn bind(&self, rows: &[&Entry]) -> (String, Vec<Value>) {
        let sql = [&self.head, &vec![self.row.as_str(); rows.len()].join(self.separator), self.tail].concat();
        let mut values = Vec::with_capacity(rows.len() * self.slots.len());
        for entry in rows {
            values.extend(self.slots.iter().map(|slot| entry.row[*slot].clone().unwrap_or(Value::NULL)));
        }
        (sql, values)
    }
}

impl Writer<'_> {
    /// The caller has begun a transaction, and drops the session if this fails.
    pub async fn write(&mut self, batch: &Batch) -> Result<()> {
        let (rules, entries) = (&*batch.rules, &batch.entries);
        if rules.key.is_empty() {
            for entry in entries.iter().filter(|entry| entry.copies < 0) {
                self.delete_copies(entry, rules).await?;
            }
        } else {
            let having = |before| entries.iter().filter(move |entry| entry.before == before);
            self.delete(&having(Before::Certainly).collect::<Vec<_>>(), rules, true).await?;
            let is_replaced = |entry: &&Entry| rules.may_be_replay && entry.copies > 0;
            self.delete(&having(Before::Perhaps).filter(|entry| !is_replaced(entry)).collect::<Vec<_>>(), rules, false)
                .await?;
        }

        let rows: Vec<&Entry> = entries.iter().flat_map(|entry| (0..entry.copies).map(move |_| entry)).collect();
        let has_same_columns = |entry: &Entry, other: &Entry| {
            entry.row.iter().map(Option::is_some).eq(other.row.iter().map(Option::is_some))
        };
        for alike in rows.chunk_by(|one, other| has_same_columns(one, other)) {
            self.insert(alike, rules).await?;
        }
        Ok(())
    }

    async fn run(&mut self, template: &Template, rows: &[&Entry]) -> Result<u64> {
        let (sql, values) = template.bind(rows);
        let silent = |_| Trouble::Disconnected("no answer within an hour".into());
        tokio::time::timeout(STATEMENT_TIME, self.session.connection.exec_drop(sql, values))
            .await
            .map_err(silent)??;
        Ok(self.session.connection.affected_rows())
    }

    /// The columns for which a row has a value that can be written.
    fn slots_of(&self, entry: &Entry) -> Vec<usize> {
        (0..entry.row.len())
            .filter(|slot| entry.row[*slot].is_some() && !self.table.columns[*slot].is_generated)
            .collect()
    }

    /// `verb` comes before FROM.
    fn exactly(&self, verb: &str, slots: &[usize], tail: &'static str) -> Template {
        let (conditions, binds): (Vec<_>, Vec<_>) =
            slots.iter().map(|slot| self.table.columns[*slot].exact_match()).unzip();
        Template {
            head: format!("{verb} FROM {} WHERE ", self.table.name),
            row: format!("({})", conditions.join(" AND ")),
            separator: " OR ",
            tail,
            slots: slots.iter().zip(binds).flat_map(|(slot, binds)| std::iter::repeat_n(*slot, binds)).collect(),
            most_rows: KEYS_PER_DELETE,
        }
    }

    fn by_key(&self, verb: &str, key: &[usize]) -> Template {
        let template = self.exactly(verb, key, "");
        match (key, &template.slots[..]) {
            ([slot], [_]) => {
                let column = &self.table.columns[*slot];
                let head = format!("{}{} IN (", template.head, quoted(&column.name));
                Template { head, row: column.operand(), separator: ", ", tail: ")", ..template }
            }
            _ => template,
        }
    }

    async fn delete(&mut self, rows: &[&Entry], rules: &Rules, must_exist: bool) -> Result<()> {
        let template = self.by_key("DELETE", &rules.key);
        for chunk in template.chunks(rows) {
            let deleted = self.run(&template, chunk).await.map_err(|trouble| trouble.at(&chunk[0].origin))?;
            let is_short = must_exist && deleted < chunk.len() as u64;
            if is_short && rules.forgives_lost_keys {
                tracing::warn!(
                    from = chunk[0].origin.to_string(),
                    "an update found no row with its key, and was inserted. That is right for a replay; with \
                     output-raw-change-event, the row under its old key is left behind"
                );
            } else if is_short {
                self.session.run("ROLLBACK").await?;
                let search = self.by_key("SELECT 1", &rules.key);
                for entry in chunk {
                    let (sql, values) = search.bind(&[entry]);
                    if self.session.connection.exec_first::<i64, _, _>(sql, values).await?.is_none() {
                        return Err(lost_key(&entry.origin));
                    }
                }
                return Err(lost_key(&chunk[0].origin));
            }
        }
        Ok(())
    }

    async fn delete_copies(&mut self, entry: &Entry, rules: &Rules) -> Result<()> {
        let (template, copies) = (self.exactly("DELETE", &self.slots_of(entry), " LIMIT 1"), -entry.copies);
        for _ in 0..copies {
            let deleted = self.run(&template, &[entry]).await.map_err(|trouble| trouble.at(&entry.origin))?;
            if deleted == 0 && !rules.may_be_replay {
                let cause =
                    "the table has no key, and the target has no row equal to the one that is deleted or updated";
                return Err(held!("{}: {cause}; put that row there", entry.origin));
            }
        }
        Ok(())
    }

    /// REPLACE would drop a row in silence where the target's collation makes two keys one. So only replays use it.
    async fn insert(&mut self, rows: &[&Entry], rules: &Rules) -> Result<()> {
        let slots = self.slots_of(rows[0]);
        let columns = || slots.iter().map(|slot| &self.table.columns[*slot]);
        let names = columns().map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ");
        let verb = if rules.may_be_replay { "REPLACE" } else { "INSERT" };
        let template = Template {
            head: format!("{verb} INTO {} ({names}) VALUES ", self.table.name),
            row: format!("({})", columns().map(|column| column.placeholder.as_str()).collect::<Vec<_>>().join(",")),
            separator: ",",
            tail: "",
            slots: slots.clone(),
            most_rows: usize::MAX,
        };
        for chunk in template.chunks(rows) {
            let mut inserted = self.run(&template, chunk).await;
            // A seed that is a little newer than its position has some of the rows already.
            if inserted.as_ref().is_err_and(|trouble| trouble.code() == Some(code::DUPLICATE_KEY))
                && !rules.key.is_empty()
            {
                self.delete(chunk, rules, false).await?;
                inserted = self.run(&template, chunk).await;
            }
            if let Err(trouble) = inserted {
                return Err(self.blame(&template, chunk, trouble).await);
            }
        }
        Ok(())
    }

    /// Finds the row at fault by trying each alone. None of it is committed.
    async fn blame(&mut self, template: &Template, rows: &[&Entry], trouble: Trouble) -> Trouble {
        const LOCK_TROUBLE: [u16; 2] = [1205, 1213];
        let is_of_a_row = trouble.code().is_some_and(|code| !LOCK_TROUBLE.contains(&code));
        // The failure may have ended the transaction.
        if is_of_a_row && self.session.run("SET autocommit = 0").await.is_ok() {
            for entry in rows {
                if let Err(own) = self.run(template, &[entry]).await {
                    return own.at(&entry.origin);
                }
            }
        }
        trouble.at(&rows[0].origin)
    }
}
