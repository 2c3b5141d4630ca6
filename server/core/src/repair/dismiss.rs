//! Taking a pending key for done, whatever holds it back.

use crate::{
    Error, Key, Name, Position, RowsKey,
    state::{PendingRows, Stage, State},
    validate,
};

impl State {
    /// Only rows need the consumer's name.
    pub(super) fn dismiss(&mut self, tier: &Name, consumer: &Name, key: &Key) -> Result<String, Error> {
        validate::key(key).map_err(|error| error.within("key"))?;
        self.tier(tier)?;
        let mut consequence = "";
        match key {
            Key::Ddl(_) => return Err(Error::invalid("key", "is a DDL, which must keep its turn; skip it instead")),
            Key::Rows(rows) => self.dismiss_rows(tier, consumer, rows)?,
            Key::File(file) => {
                let lane = self.file_lane(tier, file);
                if self.pending_files.contains_key(&(lane.clone(), file.sequence)) {
                    self.record_file_applied(lane, file.sequence);
                }
            }
            &Key::AlterStart(start) => {
                let is_pending = matches!(self.stage_of(tier, start), Some(Stage::Asked | Stage::StartReleased(_)));
                if is_pending && self.call_off_early_start(tier, start) {
                    consequence = " It may be running, so the tier owes its abort.";
                }
            }
            &Key::AlterAbort(start) => {
                if let Some(Stage::AbortOwed { .. } | Stage::AbortReleased(_)) = self.stage_of(tier, start) {
                    self.set_stage(tier, start, Stage::Aborted);
                }
            }
        }
        Ok(match self.has_changed() {
            true => format!("Tier {tier:?} no longer waits for {key}.{consequence}"),
            false => format!("Tier {tier:?} does not wait for {key}."),
        })
    }

    fn dismiss_rows(&mut self, tier: &Name, consumer: &Name, rows: &RowsKey) -> Result<(), Error> {
        let lane = self.row_lane(&self.caller(tier, consumer)?, rows);
        let last_run = self.runs_touching::<PendingRows>(&lane, rows.first.0..=rows.last.0).next_back();
        if let Some(last) = last_run.map(|(_, run)| Position::min(run.last, rows.last)) {
            self.record_rows_applied(lane, rows.first, last);
        }
        Ok(())
    }
}
