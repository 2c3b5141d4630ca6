//! Noticing a DDL that the tier is past, and that the target has not had: its file turned up after the checkpoint had
//! passed it, or the target was restored from a backup.

use std::{
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use ddlgate_change::Table;
use ddlgate_client::{Key, Reason, Verdict};
use ddlgate_ticdc::Entry;

use super::skips::was_skipped;
use crate::{
    shell,
    storage::{Options, context::Context, error::Result},
};

const KEYS_PER_CALL: usize = 10;
const NEVER_REGISTERED: &str = "turned up after the checkpoint had passed it, so it was never registered;";

#[derive(Default)]
pub(in crate::storage) struct LateDdls {
    /// Files that are not yet known to be registered, by version.
    unchecked: BTreeMap<u64, Vec<Rc<Entry>>>,
    /// With what to tell the operator.
    late: Vec<(Rc<Entry>, String)>,
}

impl LateDdls {
    pub fn watch(&mut self, entries: Vec<Rc<Entry>>) {
        for entry in entries.into_iter().filter(|entry| entry.statement.is_some()) {
            self.unchecked.entry(entry.version).or_default().push(entry);
        }
    }

    pub async fn check_through(&mut self, context: &Context, watermark: u64) -> Result<()> {
        let history = &context.changefeed.directory.history;
        self.late.retain(|(entry, _)| history.borrow().has(&entry.path, entry.version));
        if self.unchecked.range(..=watermark).next().is_none() {
            return Ok(());
        }
        let is_due = |version: &u64| *version > context.progress.start;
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
        for (key, verdict) in verdicts(context, &keys).await? {
            let Key::Ddl { position, ordinal } = key else { continue };
            if !matches!(verdict, None | Some(Verdict::UnknownKey | Verdict::AlreadyApplied | Verdict::Skip)) {
                continue;
            }
            if context.progress.has_ddl(&context.target, (position, ordinal)).await? {
                continue;
            }
            if verdict == Some(Verdict::Skip)
                || context.options.skip_ddls.contains(&position)
                || (verdict.is_none() && was_skipped(context, (position, ordinal)).await?)
            {
                context.progress.pass_ddl(&context.target, (position, ordinal)).await?;
                continue;
            }
            let cause = cause(context, verdict).await?;
            let entries = self.unchecked.remove(&position).into_iter().flatten();
            self.late.extend(entries.map(|entry| (entry, cause.clone())));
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

/// `None` for a DDL whose history is compacted. The keys are in order.
async fn verdicts(context: &Context, mut keys: &[Key]) -> Result<Vec<(Key, Option<Verdict>)>> {
    let mut verdicts = Vec::new();
    while !keys.is_empty() {
        // Each answer has its statement, of up to a megabyte.
        match context.client.preview(&context.consumer_name(), &keys[..keys.len().min(KEYS_PER_CALL)], 0).await {
            Err(error) if error.reason() == Some(Reason::Compacted) => {
                let horizon = context.horizon().await?;
                let is_gone = |key: &&Key| matches!(key, Key::Ddl { position, .. } if *position <= horizon);
                let gone = keys.iter().take_while(is_gone).count();
                verdicts.extend(keys[..gone].iter().map(|key| (key.clone(), None)));
                keys = &keys[gone..];
            }
            decisions => {
                let decisions = decisions?;
                keys = &keys[decisions.len()..];
                verdicts.extend(decisions.into_iter().map(|decision| (decision.key, Some(decision.verdict))));
            }
        }
    }
    Ok(verdicts)
}

/// What to say of a DDL that the tier is past, and of which the target has no record.
async fn cause(context: &Context, verdict: Option<Verdict>) -> Result<String> {
    if verdict == Some(Verdict::UnknownKey) {
        return Ok(NEVER_REGISTERED.into());
    }
    let (Options { feed, tier, .. }, start) = (&context.options, context.progress.start);
    let cure = match context.horizon().await? > start {
        true => format!("have the feed made anew with `ddlgate feed delete {} --reason restored`", shell::word(feed)),
        false => format!("take the tier back to its start with `{}`", shell::tier_reset(feed, tier, Some(start))),
    };
    Ok(format!(
        "lies behind the tier, but not by the target's own progress. If the target was restored, {cure}; otherwise"
    ))
}
