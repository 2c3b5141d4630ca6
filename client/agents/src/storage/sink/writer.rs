//! Writing net changes: all rows that go are deleted first, and then all that come are inserted.
//!
//! That is right whatever the target has. A MariaDB that has exactly the rows which the changes expect is written in a
//! cheaper way, which is tried first.

use std::collections::HashMap;

use ddlgate_change::{Dialect, Value};
use ddlgate_mysql::sink::{ApplyError, Manner, NetEffect, Result, TargetSession, TargetTable, weight};

use super::batch::{Batch, Before, Entry, Rules, lost_key};

/// For the rows that wait for the rest of a replay.
const POSTPONED_BYTES: usize = 64 << 20;
/// With fewer rows, the cheaper way saves less than its savepoint costs.
const FEWEST_AS_EXPECTED: usize = 16;
/// After so many batches in a row were not as expected, a job takes itself for a replay.
const MOST_SURPRISES: u32 = 2;

/// Writes the batches of one job to one table, within the caller's transaction.
pub(crate) struct Writer<'a> {
    pub session: &'a mut TargetSession,
    table: &'a TargetTable,
    /// By their identity, the rows that collide with another on a unique key. In a replay, the other row took the value
    /// later, so a later change replaces this one. If none does, the target's key is looser than the upstream's.
    postponed: HashMap<Vec<u8>, Entry>,
    /// For how many batches in a row the cheaper way has failed.
    surprises: u32,
}

impl<'a> Writer<'a> {
    pub fn new(session: &'a mut TargetSession, table: &'a TargetTable) -> Self {
        Self { session, table, postponed: HashMap::new(), surprises: 0 }
    }

    /// The caller has begun a transaction, and drops the session if this fails.
    pub async fn write(&mut self, batch: &Batch) -> Result<()> {
        let (rules, entries) = (&*batch.rules, &batch.entries);
        if self.write_as_expected(batch).await? {
            return Ok(());
        }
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
        self.insert(&rows, rules).await?;
        if self.postponed.values().map(|entry| weight(&entry.row)).sum::<usize>() > POSTPONED_BYTES {
            return self.insert_postponed().await;
        }
        Ok(())
    }

    /// Updates rows in place, and inserts in bulk. If it returns false, the whole batch is still to be written.
    async fn write_as_expected(&mut self, Batch { rules, entries, .. }: &Batch) -> Result<bool> {
        let (table, key) = (self.table, &rules.key);
        let is_its_key = |own: &Vec<usize>| own.len() == key.len() && own.iter().all(|slot| key.contains(slot));
        let is_worth_trying = entries.len() >= FEWEST_AS_EXPECTED && self.surprises < MOST_SURPRISES;
        let is_possible = self.session.dialect() == Dialect::Mariadb && table.keys.iter().any(is_its_key);
        if !(is_worth_trying && is_possible && self.postponed.is_empty()) {
            return Ok(false);
        }
        let (mut effect, mut passing) = (NetEffect { key, ..NetEffect::default() }, Vec::new());
        for entry @ Entry { row, .. } in entries {
            // A key of text could meet another row under the target's collation, and a column that the row lacks would
            // keep its value instead of getting its default.
            let may_stay = || {
                key.iter().all(|slot| matches!(row[*slot], Some(Value::Signed(_) | Value::Unsigned(_))))
                    && table.columns.iter().zip(row).all(|(column, value)| column.is_generated || value.is_some())
            };
            match (entry.is_expected, entry.copies > 0) {
                (true, true) if may_stay() => effect.updated.push(row),
                (false, false) => passing.push(entry),
                (goes, comes) => {
                    effect.deleted.extend(goes.then_some(&row[..]));
                    effect.inserted.extend(comes.then_some(&row[..]));
                }
            }
        }
        // A row that comes and goes is there only after a replay, or in a seed that is newer than its position.
        self.delete(&passing, rules, false).await?;
        let written = self.session.try_net(table, effect, Manner::Cheapest).await;
        let is_written = written.map_err(|error| error.at(&entries[0].origin))?;
        self.surprises = if is_written { 0 } else { self.surprises + 1 };
        Ok(is_written)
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
            self.insert_one(entry).await.map_err(|error| refusal_of(entry, error))?;
        }
        Ok(())
    }

    async fn insert_one(&mut self, entry: &Entry) -> Result<()> {
        Ok(self.session.insert(self.table, &[entry]).await?)
    }

    /// Inserts one row, unless it collides with another.
    async fn collides(&mut self, entry: &Entry) -> Result<bool> {
        match self.insert_one(entry).await {
            Err(error) if error.is_duplicate() => Ok(true),
            inserted => inserted.map(|()| false).map_err(|error| error.at(&entry.origin)),
        }
    }

    async fn delete(&mut self, rows: &[&Entry], rules: &Rules, must_exist: bool) -> Result<()> {
        let deleted = self.session.delete(self.table, &rules.key, rows).await;
        let deleted = deleted.map_err(|failure| failure.error.at(&rows[failure.rows.start].origin))?;
        if !must_exist || deleted >= rows.len() as u64 {
            return Ok(());
        }
        if rules.forgives_lost_keys() {
            tracing::warn!(
                from = rows[0].origin.to_string(),
                "an update found no row with its key, and was inserted. That is right for a replay; with \
                 output-raw-change-event, the row under its old key is left behind"
            );
            return Ok(());
        }
        self.session.run("ROLLBACK").await?;
        for entry in rows {
            if !self.session.contains(self.table, &rules.key, &entry.row).await? {
                return Err(lost_key(&entry.origin));
            }
        }
        Err(lost_key(&rows[0].origin))
    }

    async fn delete_copies(&mut self, entry: &Entry) -> Result<()> {
        for _ in 0..-entry.copies {
            if !self.session.delete_one(self.table, &[], &entry.row).await.map_err(|error| error.at(&entry.origin))? {
                let cause = "the table has no key, and the target has no row equal to the one that is deleted or updated; \
                             put that row there";
                return Err(ApplyError::held(cause).at(&entry.origin));
            }
        }
        Ok(())
    }

    /// A row takes the place only of one with the very same key. REPLACE would also drop, in silence, each row that it
    /// collides with under a looser collation or on another unique key.
    async fn insert(&mut self, mut rows: &[&Entry], rules: &Rules) -> Result<()> {
        while let Some(first) = rows.first() {
            let statement = self.session.insertion(self.table, rows).map_err(|error| error.at(&first.origin))?;
            let chunk;
            (chunk, rows) = rows.split_at(statement.rows);
            let mut inserted = self.session.execute(&statement).await;
            // The target has some of the rows already after a replay, or a seed that is newer than its position.
            if inserted.as_ref().is_err_and(ApplyError::is_duplicate) && !rules.key.is_empty() {
                self.delete(chunk, rules, false).await?;
                inserted = self.session.execute(&statement).await;
            }
            match inserted {
                Err(error) if error.is_duplicate() && rules.may_be_replay.get() => {
                    for entry in chunk {
                        if self.collides(entry).await? {
                            self.postponed.insert(rules.identity(&entry.row), Entry::clone(entry));
                        }
                    }
                }
                Err(error) => return Err(self.find_row_at_fault(chunk, error).await),
                Ok(_) => {}
            }
        }
        Ok(())
    }

    /// Tries each row alone. None of it is committed.
    async fn find_row_at_fault(&mut self, rows: &[&Entry], error: ApplyError) -> ApplyError {
        let is_of_a_row = error.code().is_some() && !error.is_lock_conflict();
        // The failure may have ended the transaction.
        if is_of_a_row && self.session.run("SET autocommit = 0").await.is_ok() {
            for entry in rows {
                if let Err(own) = self.insert_one(entry).await {
                    return refusal_of(entry, own);
                }
            }
        }
        error.at(&rows[0].origin)
    }
}

fn refusal_of(entry: &Entry, error: ApplyError) -> ApplyError {
    if !error.is_duplicate() {
        return error.at(&entry.origin);
    }
    let cause = format!(
        "the row collides with another on a unique key of the target. Unless TiCDC is amid a replay, give the table the \
         upstream's keys and collations; {error}"
    );
    ApplyError::held(cause).at(&entry.origin)
}
