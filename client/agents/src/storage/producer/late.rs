//! Noticing a DDL that the tier is past, and that the target has not had: its file turned up after the checkpoint had
//! passed it, or the target was restored from a backup.

use std::{
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use ddlgate_client::{Key, Table, Verdict};

use crate::storage::{context::Context, directory::Entry, trouble::Result};

const KEYS_PER_CALL: usize = 10;
const NEVER_REGISTERED: &str = "turned up after the checkpoint had passed it, so it was never registered;";
const NOT_ON_TARGET: &str = "is applied in this tier, but not by the target's own progress. If the target was restored, \
    reset the tier to its start with `ddlgate tier reset --checkpoint`; otherwise";

#[derive(Default)]
pub(in crate::storage) struct LateDdls {
    /// Files that are not yet known to be registered, by version.
    unchecked: BTreeMap<u64, Vec<Rc<Entry>>>,
    /// With what to tell the operator.
    late: Vec<(Rc<Entry>, &'static str)>,
}

impl LateDdls {
    pub fn watch(&mut self, entries: Vec<Rc<Entry>>) {
        for entry in entries.into_iter().filter(|entry| entry.statement.is_some()) {
            self.unchecked.entry(entry.version).or_default().push(entry);
        }
    }

    pub async fn check_through(&mut self, context: &Context, watermark: u64) -> Result<()> {
        let history = &context.directory.history;
        self.late.retain(|(entry, _)| history.borrow().has(&entry.path, entry.version));
        if self.unchecked.range(..=watermark).next().is_none() {
            return Ok(());
        }
        let known_after = context.horizon().await?.max(context.progress.start);
        let is_due = |version: &u64| *version > known_after;
        let last_at = |position: u64| {
            // All renames of a version are one statement.
            let history = history.borrow();
            let ddls = history.at(position).iter().filter(|entry| entry.statement.is_some());
            let statements: HashSet<_> =
                ddls.map(|entry| entry.statement.filter(|_| entry.renames.is_empty())).collect();
            Some(Key::Ddl { position, ordinal: u32::try_from(statements.len()).ok()?.checked_sub(1)? })
        };
        let versions = self.unchecked.range(..=watermark).map(|(version, _)| *version);
        let keys: Vec<Key> = versions.filter(is_due).filter_map(last_at).collect();
        // Each answer has its statement, of up to a megabyte.
        for keys in keys.chunks(KEYS_PER_CALL) {
            for decision in context.client.preview(&context.consumer_name(), keys, 0).await? {
                let Key::Ddl { position, ordinal } = decision.key else { continue };
                let cause = match decision.verdict {
                    Verdict::UnknownKey => NEVER_REGISTERED,
                    Verdict::AlreadyApplied => NOT_ON_TARGET,
                    _ => continue,
                };
                if context.options.skip_ddls.contains(&position) {
                    context.progress.pass_ddl(&context.target, (position, ordinal)).await?;
                }
                if context.progress.has_ddl(&context.target, (position, ordinal)).await? {
                    continue;
                }
                if cause == NOT_ON_TARGET && was_skipped(context, position).await? {
                    context.progress.pass_ddl(&context.target, (position, ordinal)).await?;
                    continue;
                }
                self.late.extend(self.unchecked.remove(&position).into_iter().flatten().map(|entry| (entry, cause)));
            }
        }
        self.unchecked.retain(|version, _| *version > watermark);
        Ok(())
    }

    /// Each table that such a DDL names, folded, with what to tell the operator.
    pub fn obstacles(&self) -> impl Iterator<Item = (Table, String)> {
        self.late.iter().flat_map(|(entry, cause)| {
            let (path, version) = (&entry.path, entry.version);
            let cause =
                format!("the DDL in {path} {cause} bring the target in line by hand and give --skip-ddl {version}");
            entry.names().map(move |name| (name, cause.clone()))
        })
    }
}

/// A DDL that an operator skips can count as applied without any consumer hearing of it. Only the audit log tells, and
/// only in words; if those change, the DDL is held.
async fn was_skipped(context: &Context, position: u64) -> Result<bool> {
    let (start, position) = (format!("Tier {:?} skips ", context.options.tier), position.to_string());
    let entries = context.client.audit_entries(&context.options.feed).await?;
    let skips = entries.iter().filter(|entry| entry.action == "SkipDdl");
    let mut subjects = skips.filter_map(|entry| entry.summary.strip_prefix(&start));
    Ok(subjects.any(|subject| {
        subject.split(|letter: char| !letter.is_ascii_digit()).find(|word| !word.is_empty()) == Some(&position)
    }))
}
