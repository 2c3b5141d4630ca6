//! Writing a batch with multi-row statements, in which every value is bound.

use std::{collections::HashMap, time::Duration};

use ddlgate_mysql::{Session, quoted};
use mysql_async::{Value, prelude::Queryable};

use super::{
    SQL_MODE, TargetTable,
    batch::{Batch, Before, Entry, Rules, lost_key},
    code,
};
use crate::storage::{
    format::{Cell, weight},
    trouble::{Result, Trouble, held},
};

/// Both ends keep a description of each parameter for as long as the statement is prepared.
const PARAMETERS: usize = 4096;
/// A larger row goes alone.
const STATEMENT_BYTES: usize = 1 << 20;
/// With many more, an optimizer gives up on the index.
const KEYS_PER_DELETE: usize = 256;
/// Only there to notice a target that has vanished without a word.
const STATEMENT_TIME: Duration = Duration::from_secs(3600);

/// For the rows that wait for the rest of a replay.
const POSTPONED_BYTES: usize = 64 << 20;

/// Writes the batches of one job.
pub(in crate::storage) struct Writer<'a> {
    pub session: &'a mut Session,
    table: &'a TargetTable,
    /// The session's `max_allowed_packet`. A server hangs up on a larger statement, which would look like an outage.
    packet_bytes: usize,
    /// By their identity, the rows that collide with another on a unique key. In a replay, the other row took the value
    /// later, so a later change replaces this one. If none does, the target's key is looser than the upstream's.
    postponed: HashMap<Vec<u8>, Entry>,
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
    fn chunks<'a, 'b>(&self, mut rows: &'a [&'b Entry], packet_bytes: usize) -> Vec<&'a [&'b Entry]> {
        let most = self.most_rows.min(PARAMETERS / self.slots.len().max(1));
        // A key may be bound twice, and its conditions take room too.
        let (most_bytes, mut chunks) = (STATEMENT_BYTES.min(packet_bytes / 8), Vec::new());
        while !rows.is_empty() {
            let mut bytes = 0;
            let fits = |entry: &&&Entry| (bytes += weight(&entry.row), bytes <= most_bytes).1;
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

impl<'a> Writer<'a> {
    pub async fn new(session: &'a mut Session, table: &'a TargetTable) -> Result<Self> {
        let packet_bytes = session.one("SELECT @@max_allowed_packet").await?;
        Ok(Self { session, table, packet_bytes, postponed: HashMap::new() })
    }

    /// The caller has begun a transaction, and drops the session if this fails.
    pub async fn write(&mut self, batch: &Batch) -> Result<()> {
        let (rules, entries) = (&*batch.rules, &batch.entries);
        if rules.key.is_empty() {
            for entry in entries.iter().filter(|entry| entry.copies < 0) {
                self.delete_copies(entry).await?;
            }
        } else {
            if !self.postponed.is_empty() {
                entries.iter().for_each(|entry| drop(self.postponed.remove(&rules.identity(&entry.row))));
            }
            let lowest = if rules.is_key_unenforced { Before::Perhaps } else { Before::Nothing };
            for before in [Before::Certainly, Before::Perhaps] {
                let rows: Vec<_> = entries.iter().filter(|entry| entry.before.max(lowest) == before).collect();
                self.delete(&rows, rules, before == Before::Certainly).await?;
            }
        }

        let rows: Vec<&Entry> = entries.iter().flat_map(|entry| (0..entry.copies).map(move |_| entry)).collect();
        let has_same_columns = |entry: &Entry, other: &Entry| {
            entry.row.iter().map(Option::is_some).eq(other.row.iter().map(Option::is_some))
        };
        for alike in rows.chunk_by(|one, other| has_same_columns(one, other)) {
            self.insert(alike, rules).await?;
        }
        if self.postponed.values().map(|entry| weight(&entry.row)).sum::<usize>() > POSTPONED_BYTES {
            return self.insert_postponed().await;
        }
        Ok(())
    }

    /// Whether the target has all that was written. If not, the transaction must stay open for later changes.
    pub async fn is_complete(&mut self) -> Result<bool> {
        for (identity, entry) in std::mem::take(&mut self.postponed) {
            if self.collides(&entry).await? {
                self.postponed.insert(identity, entry);
            }
        }
        Ok(self.postponed.is_empty())
    }

    /// Fails with the first row that still collides.
    pub async fn insert_postponed(&mut self) -> Result<()> {
        let mut entries: Vec<Entry> = self.postponed.drain().map(|(_, entry)| entry).collect();
        entries.sort_by_key(|entry| (entry.origin.file, entry.origin.line));
        for entry in &entries {
            let template = self.insertion("INSERT", "", &entry.row);
            self.run(&template, &[entry]).await.map_err(|trouble| refusal_of(entry, trouble))?;
        }
        Ok(())
    }

    /// Inserts one row, unless it collides with another.
    async fn collides(&mut self, entry: &Entry) -> Result<bool> {
        match self.run(&self.insertion("INSERT", "", &entry.row), &[entry]).await {
            Err(trouble) if is_duplicate(&trouble) => Ok(true),
            inserted => inserted.map(|_| false).map_err(|trouble| trouble.at(&entry.origin)),
        }
    }

    /// Whether the target would put a row in a partition. It tries, and takes that back. No transaction may be open,
    /// and the session must be dropped after a failure.
    pub async fn belongs_in(&mut self, partition: &str, row: &[Cell]) -> Result<bool> {
        let template = self.insertion("REPLACE", &format!("PARTITION ({})", quoted(partition)), row);
        let values: Vec<_> = template.slots.iter().filter_map(|slot| row[*slot].clone()).collect();
        // The row may have only its key.
        self.session.set("sql_mode", SQL_MODE.replace("STRICT_ALL_TABLES,", "")).await?;
        self.session.run("BEGIN").await?;
        let belongs = match self.execute(template.head + &template.row, values).await {
            Err(trouble) if trouble.code() == Some(code::ROW_IN_OTHER_PARTITION) => false,
            written => written.map(|_| true)?,
        };
        self.session.run("ROLLBACK").await?;
        self.session.set("sql_mode", SQL_MODE).await?;
        Ok(belongs)
    }

    /// A lax session upstream can leave an ENUM without any of its members, which strict mode refuses. Such rows are
    /// written outside strict mode, and stay only if each warning is about one of those values.
    async fn run(&mut self, template: &Template, rows: &[&Entry]) -> Result<u64> {
        let refusal = match self.run_once(template, rows).await {
            Err(refusal) if refusal.code() == Some(code::DATA_TRUNCATED) => refusal,
            ran => return ran,
        };
        let cells = rows.iter().flat_map(|entry| template.slots.iter().map(|slot| (*slot, &entry.row[*slot])));
        let expected = cells.filter(|(slot, cell)| self.table.columns[*slot].is_no_member(cell.as_ref())).count();
        if expected == 0 {
            return Err(refusal);
        }
        self.session.run("SAVEPOINT lax").await?;
        self.session.set("sql_mode", SQL_MODE.replace("STRICT_ALL_TABLES,", "")).await?;
        let ran = self.run_once(template, rows).await;
        let is_exact = usize::from(self.session.connection.get_warnings()) == expected;
        self.session.set("sql_mode", SQL_MODE).await?;
        if ran.is_ok() && !is_exact {
            self.session.run("ROLLBACK TO lax").await?;
            return Err(refusal);
        }
        ran
    }

    async fn run_once(&mut self, template: &Template, rows: &[&Entry]) -> Result<u64> {
        let (sql, values) = template.bind(rows);
        self.execute(sql, values).await
    }

    async fn execute(&mut self, sql: String, values: Vec<Value>) -> Result<u64> {
        // Each value comes with its type and a bit for NULL, after the packet's own fields.
        let bound = values.iter().map(|value| value.bin_len() as usize + 3).sum::<usize>() + 32;
        let (needed, allowed) = (bound.max(sql.len() + 32), self.packet_bytes);
        if needed > allowed {
            return Err(held!(
                "the row needs a packet of {needed} bytes, but the target's max_allowed_packet is {allowed}; raise that \
                 with SET GLOBAL"
            ));
        }
        let silent = |_| Trouble::Disconnected("no answer within an hour".into());
        tokio::time::timeout(STATEMENT_TIME, self.session.connection.exec_drop(sql, values))
            .await
            .map_err(silent)??;
        Ok(self.session.connection.affected_rows())
    }

    /// The columns for which a row has a value that can be written.
    fn slots_of(&self, row: &[Cell]) -> Vec<usize> {
        (0..row.len()).filter(|slot| row[*slot].is_some() && !self.table.columns[*slot].is_generated).collect()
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
        for chunk in template.chunks(rows, self.packet_bytes) {
            let deleted = self.run(&template, chunk).await.map_err(|trouble| trouble.at(&chunk[0].origin))?;
            let is_short = must_exist && deleted < chunk.len() as u64;
            if is_short && rules.forgives_lost_keys() {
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

    async fn delete_copies(&mut self, entry: &Entry) -> Result<()> {
        let (template, copies) = (self.exactly("DELETE", &self.slots_of(&entry.row), " LIMIT 1"), -entry.copies);
        for _ in 0..copies {
            let deleted = self.run(&template, &[entry]).await.map_err(|trouble| trouble.at(&entry.origin))?;
            if deleted == 0 {
                let cause =
                    "the table has no key, and the target has no row equal to the one that is deleted or updated";
                return Err(held!("{}: {cause}; put that row there", entry.origin));
            }
        }
        Ok(())
    }

    /// For rows that have the same columns as this one. `partitions` comes after the table's name.
    fn insertion(&self, verb: &str, partitions: &str, row: &[Cell]) -> Template {
        let slots = self.slots_of(row);
        let columns = || slots.iter().map(|slot| &self.table.columns[*slot]);
        let names = columns().map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ");
        Template {
            head: format!("{verb} INTO {} {partitions} ({names}) VALUES ", self.table.name),
            row: format!("({})", columns().map(|column| column.placeholder.as_str()).collect::<Vec<_>>().join(",")),
            separator: ",",
            tail: "",
            slots: slots.clone(),
            most_rows: usize::MAX,
        }
    }

    /// A row takes the place only of one with the very same key. REPLACE would also drop, in silence, each row that it
    /// collides with under a looser collation or on another unique key.
    async fn insert(&mut self, rows: &[&Entry], rules: &Rules) -> Result<()> {
        let template = self.insertion("INSERT", "", &rows[0].row);
        for chunk in template.chunks(rows, self.packet_bytes) {
            let mut inserted = self.run(&template, chunk).await;
            // The target has some of the rows already after a replay, or a seed that is newer than its position.
            if inserted.as_ref().is_err_and(is_duplicate) && !rules.key.is_empty() {
                self.delete(chunk, rules, false).await?;
                inserted = self.run(&template, chunk).await;
            }
            match inserted {
                Err(trouble) if is_duplicate(&trouble) && rules.may_be_replay.get() => {
                    for entry in chunk {
                        if self.collides(entry).await? {
                            self.postponed.insert(rules.identity(&entry.row), Entry::clone(entry));
                        }
                    }
                }
                Err(trouble) => return Err(self.blame(&template, chunk, trouble).await),
                Ok(_) => {}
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
                    return refusal_of(entry, own);
                }
            }
        }
        trouble.at(&rows[0].origin)
    }
}

fn is_duplicate(trouble: &Trouble) -> bool {
    trouble.code() == Some(code::DUPLICATE_KEY)
}

fn refusal_of(entry: &Entry, trouble: Trouble) -> Trouble {
    if !is_duplicate(&trouble) {
        return trouble.at(&entry.origin);
    }
    held!(
        "{}: the row collides with another on a unique key of the target. Unless TiCDC is amid a replay, give the table \
         the upstream's keys and collations; {trouble}",
        entry.origin
    )
}
