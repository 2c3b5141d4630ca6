//! The changes for which the feed has no statement. The tier passes one only if the sink has none of its tables, or after an
//! operator's skip.

use std::{collections::BTreeMap, time::Duration};

use ddlgate_binlog::gtid::before_next;
use ddlgate_change::Filter;
use ddlgate_client::{BlockerReason, Consumer, Gap, GapKind, Key, Reason};

use super::Options;
use crate::{Error, error::Result, shell};

/// The stable gaps that the tier has not marked.
pub(super) struct Gaps {
    feed: String,
    tier: String,
    /// By position and ordinal.
    all: BTreeMap<(u64, u32), Entry>,
    /// The pipeline has dealt with those below this position.
    cleared_below: u64,
}

struct Entry {
    is_passed_event: bool,
    /// What it is, if it may touch one of the sink's tables.
    problem: Option<String>,
}

impl Gaps {
    pub fn new(options: &Options) -> Self {
        Self { feed: options.feed.clone(), tier: options.tier.clone(), all: BTreeMap::new(), cleared_below: 0 }
    }

    pub fn add(&mut self, position: u64, ordinal: u32, gap: Gap, filter: &Filter) {
        let printed = gap.tables.as_ref().map_or(Some("any table".into()), |tables| {
            let table = tables.iter().find(|table| filter.admits(table))?;
            Some(format!("{}.{}", table.database.escape_debug(), table.name.escape_debug()))
        });
        let cause = gap.cause.trim_end_matches('.').replace(char::is_control, " ");
        let problem = printed.map(|table| format!("which may have changed {table}: {cause}"));
        self.all.insert((position, ordinal), Entry { is_passed_event: gap.kind == GapKind::PassedEvent, problem });
    }

    pub fn forget(&mut self, key: &Key) {
        if let Key::Ddl { position, ordinal } = *key {
            self.all.remove(&(position, ordinal));
        }
    }

    /// Whether an operator has let the producer pass what follows the transaction that ends here.
    pub fn has_passed_event_after(&self, position: u64) -> bool {
        let between = (position.saturating_add(1), 0)..=(before_next(position), u32::MAX);
        self.all.range(between).any(|(_, gap)| gap.is_passed_event)
    }

    /// Fails at the first gap up to a position that is on one of the sink's tables, and is not skipped.
    pub async fn clear_through(&mut self, through: u64, consumer: &mut Consumer) -> Result<()> {
        while let Some((&(position, ordinal), _)) = self.all.range((self.cleared_below, 0)..).next() {
            if position > through {
                break;
            }
            let here = self.all.range((position, ordinal)..=(position, u32::MAX));
            for (&(_, ordinal), _) in here.filter(|(_, gap)| gap.problem.is_some()) {
                let decisions = match consumer.wait_for(&[Key::Ddl { position, ordinal }], Duration::ZERO).await {
                    Err(error) if error.reason() == Some(Reason::Compacted) => continue,
                    decisions => decisions?,
                };
                if decisions
                    .iter()
                    .flat_map(|decision| &decision.blockers)
                    .any(|blocker| blocker.reason == BlockerReason::Gap)
                {
                    self.ensure_not_printed(position, ordinal)?;
                }
            }
            let Some(next) = position.checked_add(1) else { break };
            self.cleared_below = next;
        }
        Ok(())
    }

    pub fn ensure_not_printed(&self, position: u64, ordinal: u32) -> Result<()> {
        let Some(problem) = self.all.get(&(position, ordinal)).and_then(|gap| gap.problem.as_ref()) else {
            return Ok(());
        };
        Err(Error::Config(format!(
            "stopped at the gap at position {position}, {problem}. Check or reload what has taken these rows, then run \
             `{}` and start tail again",
            shell::ddl_skip(&self.feed, &self.tier, position, ordinal)
        )))
    }
}
