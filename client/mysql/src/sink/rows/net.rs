//! Writes the net effect of many changes of one table in few statements.

use super::Row;
use crate::sink::{ApplyError, Result, TargetSession, TargetTable};

/// What becomes of a table's rows. No key comes twice in one list.
#[derive(Debug, Clone, Default)]
pub struct NetEffect<'r, 'v> {
    /// The slots of the key by which rows are found.
    pub key: &'r [usize],
    /// These go first.
    pub deleted: Vec<&'r Row<'v>>,
    /// These have values in the same slots, as an INSERT would need, and keep theirs in every unique key.
    pub updated: Vec<&'r Row<'v>>,
    /// For each slot, whether one of the updates changes it. It is empty if that is not known.
    pub changed: &'r [bool],
    /// These come last.
    pub inserted: Vec<&'r Row<'v>>,
}

/// Which statements write a [`NetEffect`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// Those that cost the target least. A server refuses some of them if it logs statements, or has run out of prepared
    /// ones.
    Cheapest,
    /// Only text that names each row.
    Plain,
}

impl TargetSession {
    /// Writes all of the effect, or returns false and has written nothing. It fails only if the caller's transaction may
    /// have ended.
    pub async fn try_net(&mut self, table: &TargetTable, effect: NetEffect<'_, '_>, manner: Manner) -> Result<bool> {
        self.run("SAVEPOINT net").await?;
        match self.write_net(table, effect, manner).await {
            Ok(true) => Ok(true),
            Err(error) if error.is_lock_conflict() || matches!(error, ApplyError::Disconnected(_)) => Err(error),
            Ok(false) | Err(_) => Ok(self.run("ROLLBACK TO net").await.map(|()| false)?),
        }
    }

    /// Returns whether the target had each deleted row, and each updated one with other values. If it returns false or
    /// fails, take its work back.
    pub async fn write_net(&mut self, table: &TargetTable, effect: NetEffect<'_, '_>, manner: Manner) -> Result<bool> {
        let NetEffect { key, mut deleted, mut updated, changed, inserted } = effect;
        let is_plain = manner == Manner::Plain;
        Ok((is_plain || self.delete_spans(table, key, &mut deleted).await?)
            && self.delete(table, key, &deleted).await? == deleted.len() as u64
            && (is_plain || changed.is_empty() || self.update_spans(table, (key, changed), &mut updated).await?)
            && self.update_all(table, key, &updated, manner).await?
            && self.insert_all("", table, &inserted, manner).await? == inserted.len() as u64)
    }

    /// Each update is an INSERT that meets its row.
    async fn update_all(
        &mut self,
        table: &TargetTable,
        key: &[usize],
        rows: &[&Row<'_>],
        manner: Manner,
    ) -> Result<bool> {
        let Some(first) = rows.first() else { return Ok(true) };
        let assignments = table
            .columns
            .iter()
            .enumerate()
            .filter(|(slot, column)| !column.is_generated && first[*slot].is_some())
            .map(|(slot, column)| {
                let name = &column.quoted_name;
                // If the row is missing and another has one of its unique values, the NULL fails the statement.
                match key.contains(&slot) {
                    true => format!("{name} = IF({name} = VALUES({name}), {name}, NULL)"),
                    false => format!("{name} = VALUES({name})"),
                }
            });
        let tail = format!(" ON DUPLICATE KEY UPDATE {}", Vec::from_iter(assignments).join(", "));
        // A row that is changed counts twice, and one that is inserted once.
        Ok(self.insert_all(&tail, table, rows, manner).await? == 2 * rows.len() as u64)
    }

    /// Returns how many rows the statements affected.
    async fn insert_all(
        &mut self,
        tail: &str,
        table: &TargetTable,
        mut rows: &[&Row<'_>],
        manner: Manner,
    ) -> Result<u64> {
        let mut affected = 0;
        while !rows.is_empty() {
            if let Some(bulk) = (manner == Manner::Cheapest).then(|| self.bulk(tail, table, rows)).flatten() {
                rows = &rows[bulk.rows.len()..];
                affected += self.execute_bulk(bulk).await?;
            } else {
                let statement = self.insertion_with((&format!("INSERT INTO {}", table.name), tail), table, rows)?;
                rows = &rows[statement.rows..];
                affected += self.execute(&statement).await?;
            }
        }
        Ok(affected)
    }
}
