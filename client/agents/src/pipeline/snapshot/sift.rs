//! Sorts the changes of a table whose snapshot is under way. One of a row that the sink has goes to the sink. One of a
//! range that has been read is laid over that range, unless its read view has it. Any other is left to a later range.

use ddlgate_binlog::gtid::Gtid;
use ddlgate_change::{
    Image, RowChange, Table, Value,
    schema::{Generation, TableSchema},
};
use ddlgate_mysql::{Database, Session, unexpected_answer};
use mysql_async::Row;

use super::{Snapshotter, table::Laid};
use crate::{
    error::Result,
    pipeline::{
        copies::{Copies, Copy},
        key::{Key, KeyColumns},
    },
};

/// Where a key lies.
#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Copied,
    /// In the overtaken range with this index.
    Range(usize),
    Elsewhere,
}

impl Snapshotter {
    /// Returns what the sink is to get of the change.
    pub async fn sift<'a>(
        &mut self,
        (table, schema, key): (&Table, &TableSchema, Option<&KeyColumns>),
        RowChange { before, after }: RowChange<'a>,
        gtid: Gtid,
        copies: &mut Copies,
        source: &Database,
    ) -> Result<Option<RowChange<'a>>> {
        let keys = key.and_then(|key| {
            let of = |image: &Option<Image>| image.as_ref().map_or(Some(None), |image| key.key(image).map(Some));
            Some((key, of(&before)?, of(&after)?))
        });
        let Some((key, old, new)) = keys else {
            self.disturb(table, gtid);
            copies.void(table, "the log names one of its rows by another key than the snapshot's");
            return Ok(None);
        };

        // Each slot with its last key.
        let mut slots = Vec::new();
        if let Copy::Through(last) = copies.of(table) {
            slots.push((Slot::Copied, Some(last)));
        }
        let mut reading = self.readings.get_mut(table);
        for (index, range) in reading.iter_mut().flat_map(|reading| reading.ranges.iter_mut()).enumerate() {
            let slot = if range.is_overtaken_by(gtid) { Slot::Range(index) } else { Slot::Elsewhere };
            slots.push((slot, range.through().flatten()));
        }
        while slots.pop_if(|(slot, _)| *slot == Slot::Elsewhere).is_some() {}
        let from = slot_of(old.as_ref(), key, &slots, &mut self.comparer, source).await?;
        let to = if new == old { from } else { slot_of(new.as_ref(), key, &slots, &mut self.comparer, source).await? };

        let is_whole = after.as_ref().is_some_and(|row| is_whole(row, schema, before.is_none() && to == Slot::Copied));
        let has_edits = after.iter().flatten().any(|value| matches!(value, Some(Value::Edits(_))));
        let laid = match &after {
            Some(row) if is_whole => Some(Laid::Whole(row)),
            Some(row) if old == new && !has_edits => Some(Laid::Patch(row)),
            _ => None,
        };
        let old = old.filter(|old| Some(old) != new.as_ref());
        for (slot, key, laid) in [(from, old, Some(Laid::Gone)), (to, new, laid)] {
            if let (Slot::Range(index), Some(key), Some(reading)) = (slot, key, &mut reading)
                && let Some(range) = reading.ranges.get_mut(index)
                && !laid.is_some_and(|laid| range.lay_over(key, laid))
            {
                reading.spoil(index);
            }
        }
        Ok(match (from == Slot::Copied, to == Slot::Copied) {
            (true, true) => Some(RowChange { before, after }),
            (true, false) => Some(RowChange { before, after: None }),
            (false, true) if is_whole => Some(RowChange { before: None, after }),
            (false, true) => {
                copies
                    .void(table, "a row has moved into the part that was copied, and the log lacks some of its values");
                None
            }
            (false, false) => None,
        })
    }

    /// Drops the ranges that may lack a change of unknown rows.
    pub fn disturb(&mut self, table: &Table, gtid: Gtid) {
        if let Some(reading) = self.readings.get_mut(table)
            && let Some(index) = reading.ranges.iter_mut().position(|range| range.is_overtaken_by(gtid))
        {
            reading.spoil(index);
        }
    }
}

/// What an insert leaves out has its default, which a sink can fill in.
fn is_whole(row: &Image, schema: &TableSchema, has_defaults: bool) -> bool {
    let mut columns =
        schema.columns.iter().zip(row).filter(|(column, _)| column.generation() == Generation::Unspecified);
    has_defaults || columns.all(|(_, value)| !matches!(value, None | Some(Value::Edits(_))))
}

/// Where only the source knows the order of two keys, it is asked.
async fn slot_of(
    key: Option<&Key>,
    columns: &KeyColumns,
    slots: &[(Slot, Option<&Key>)],
    session: &mut Option<Session>,
    source: &Database,
) -> Result<Slot> {
    let Some(key) = key else { return Ok(Slot::Elsewhere) };
    let is_within = |last: &Option<&Key>| last.map_or(Some(true), |last| Some(columns.compare(key, last)?.is_le()));
    let mut within: Vec<Option<bool>> = slots.iter().map(|(_, last)| is_within(last)).collect();
    if within.contains(&None) {
        let tests = slots.iter().map(|(_, last)| last.map_or("TRUE".into(), |last| columns.sql_at_most(key, last)));
        let mut open = match session.take() {
            Some(open) => open,
            None => source.connect_to_any().await?.0,
        };
        let answers: Row = open.one(&format!("SELECT {}", Vec::from_iter(tests).join(", "))).await?;
        *session = Some(open);
        within = (0..slots.len()).map(|index| answers.get_opt(index)?.ok()).collect();
    }
    match within.iter().position(|is_within| *is_within != Some(false)) {
        Some(index) if within[index].is_none() => Err(unexpected_answer("a comparison of two keys").into()),
        first => Ok(first.map_or(Slot::Elsewhere, |index| slots[index].0)),
    }
}
