//! `file` keys: numbered batches of which only the schema version is known.

use std::sync::Arc;

use super::{Caller, Marked, rows::spelling};
use crate::{
    Blocker, DdlId, Decision, FileKey, Key, Name, Verdict,
    claims::Queue,
    state::{AppliedFiles, FileLane, PendingFile, State},
};

impl State {
    pub(crate) fn file_lane(&self, tier: &Name, file: &FileKey) -> Arc<FileLane> {
        let table = self.header().fold_table(&file.table);
        Arc::new(FileLane { tier: tier.clone(), table, version: file.version, lane: file.lane.clone() })
    }

    fn is_file_applied(&self, lane: &Arc<FileLane>, sequence: u64) -> bool {
        self.runs_touching::<AppliedFiles>(lane, sequence..=sequence).next().is_some()
    }

    pub(super) fn declare_file(&mut self, caller: &Caller, file: &FileKey) {
        let key = (self.file_lane(&caller.tier, file), file.sequence);
        if self.pending_files.contains_key(&key) || self.is_file_applied(&key.0, file.sequence) {
            return;
        }
        // The DDLs of one table are released in order, so the first after the version speaks for them all.
        let next_in = |queue| self.next_in_queue(queue, DdlId::last_at(file.version));
        let next_ddl = Queue::naming(&key.0.table).iter().filter_map(next_in).min();
        let pending = PendingFile {
            owner: caller.consumer.clone(),
            checkpoint_cap: file.version.max(caller.seen_through),
            stale: next_ddl.is_some_and(|ddl| self.progress_of(&caller.tier, ddl).is_some()),
            spelling: spelling(&file.table, &key.0.table),
        };
        self.put(key, pending);
    }

    /// The file has been declared, so it is pending or applied.
    pub(super) fn judge_file(&self, caller: &Caller, file: &FileKey) -> Decision {
        let lane = self.file_lane(&caller.tier, file);
        let Some(pending) = self.pending_files.get(&(lane.clone(), file.sequence)) else {
            return Verdict::AlreadyApplied.into();
        };
        if pending.stale && pending.owner == caller.consumer {
            return Verdict::Stale.into();
        }
        let mut blockers = self.file_blockers(caller, file, &lane);
        blockers.extend(self.owed_abort(&caller.tier, &Queue::changing(&lane.table)));
        Decision::safe_unless(blockers)
    }

    /// What holds back both the release and the mark of a file.
    fn file_blockers(&self, caller: &Caller, file: &FileKey, lane: &Arc<FileLane>) -> Vec<Blocker> {
        let mut blockers = self.lagging_producers(file.version);
        let next_ddl = self.next_ddl_of(caller, &lane.table);
        let earlier = next_ddl.filter(|ddl| ddl.position <= file.version);
        blockers.extend(earlier.map(|ddl| self.earlier_ddl(&caller.tier, ddl)));
        let owner = self.pending_files.get(&(lane.clone(), file.sequence)).map(|pending| &pending.owner);
        blockers.extend(caller.other_owner(Key::File(file.clone()), owner));
        blockers
    }

    pub(super) fn mark_file(&mut self, caller: &Caller, file: &FileKey) -> Marked {
        let lane = self.file_lane(&caller.tier, file);
        if self.is_file_applied(&lane, file.sequence) {
            return Ok(());
        }
        let blockers = self.file_blockers(caller, file, &lane);
        if !blockers.is_empty() {
            return Err(Decision::safe_unless(blockers).into());
        }
        self.record_file_applied(lane, file.sequence);
        Ok(())
    }

    pub(crate) fn record_file_applied(&mut self, lane: Arc<FileLane>, sequence: u64) {
        // A record in a compacted lane would stay for ever, and pass for a sign that its version goes on.
        if !self.is_lane_compacted(&lane) {
            self.add_run(&lane, sequence, AppliedFiles { last: sequence });
        }
        self.delete::<PendingFile>((lane, sequence));
    }
}
