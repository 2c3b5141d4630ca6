//! How far each lane has been applied. It is stored on the target, in the transaction that it describes.

use std::collections::HashMap;

use ddlgate_mysql::{
    Session, literal,
    sink::{ProgressSchema, ProgressStore, Result},
};
use ddlgate_ticdc::{Cursor, End};

/// The agent's own table in the progress database.
pub(in crate::storage) const LANES: ProgressSchema = ProgressSchema {
    tables: &[(
        "lanes",
        "tier INT NOT NULL, lane VARBINARY(2048) NOT NULL, file BIGINT UNSIGNED NOT NULL, \
         bytes_done BIGINT UNSIGNED NOT NULL, has_commit_ts BOOL NOT NULL, PRIMARY KEY (tier, lane)",
    )],
    added_columns: &[("lanes", "bytes_passed", "BIGINT UNSIGNED NULL")],
};

/// A row of the table `lanes`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::storage) struct SavedLane {
    file: u64,
    /// The file's size if all of it is applied, and otherwise 0.
    bytes_done: u64,
    /// The records before this offset in the file have been dealt with. `None` if an earlier release saved the lane.
    bytes_passed: Option<u64>,
    /// Whether all rows that were applied from the lane had a commit-ts.
    pub is_stamped: bool,
}

impl SavedLane {
    pub fn new(cursor: Cursor, is_stamped: bool) -> Self {
        let bytes_done = if cursor.offset == cursor.size { cursor.size } else { 0 };
        Self { file: cursor.file, bytes_done, bytes_passed: Some(cursor.offset), is_stamped }
    }

    /// The file and offset before which a record that is not above the table's last commit-ts has been dealt with.
    pub fn passed(self) -> (u64, u64) {
        let unknown = if self.bytes_done > 0 { self.bytes_done } else { u64::MAX };
        (self.file, self.bytes_passed.unwrap_or(unknown))
    }

    pub fn cursor(self) -> Cursor {
        Cursor::end_of(End { file: self.file, size: self.bytes_done })
    }

    /// Reads one lane or all, by their ids.
    pub async fn load(
        progress: &ProgressStore,
        session: &mut Session,
        id: Option<&str>,
    ) -> Result<HashMap<String, SavedLane>> {
        let (lanes, tier) = (progress.table("lanes"), progress.tier_id());
        let only = id.map(|id| format!("AND lane = {}", literal(id))).unwrap_or_default();
        let sql = format!(
            "SELECT lane, file, bytes_done, bytes_passed, has_commit_ts FROM {lanes} WHERE tier = {tier} {only}"
        );
        let saved = |(id, file, bytes_done, bytes_passed, is_stamped)| {
            (id, SavedLane { file, bytes_done, bytes_passed, is_stamped })
        };
        Ok(session.rows(&sql).await?.into_iter().map(saved).collect())
    }

    pub async fn save(progress: &ProgressStore, session: &mut Session, lanes: &[(String, SavedLane)]) -> Result<()> {
        for lanes in lanes.chunks(200) {
            let row = |(id, lane @ SavedLane { file, bytes_done, is_stamped, .. }): &(String, SavedLane)| {
                format!(
                    "({}, {}, {file}, {bytes_done}, {is_stamped}, {})",
                    progress.tier_id(),
                    literal(id),
                    lane.passed().1
                )
            };
            let (table, rows) = (progress.table("lanes"), lanes.iter().map(row).collect::<Vec<_>>().join(", "));
            let update = "file = VALUES(file), bytes_done = VALUES(bytes_done), bytes_passed = VALUES(bytes_passed), \
                          has_commit_ts = has_commit_ts AND VALUES(has_commit_ts)";
            session.run(&format!("INSERT INTO {table} VALUES {rows} ON DUPLICATE KEY UPDATE {update}")).await?;
        }
        Ok(())
    }
}
