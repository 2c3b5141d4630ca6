//! Drives compaction, one small command at a time. Each waits for the disk like any call, and so leaves room for others.

use std::{sync::Arc, time::Duration};

use ddlgate_core::{CompactionStep, Name};

use super::Coordinator;
use crate::{clock::now, store::Records};

const ROUND: Duration = Duration::from_secs(1);
const PAUSE_FOR_SLED: Duration = Duration::from_millis(10);

impl Coordinator {
    /// Never returns.
    pub async fn keep_compacting(self: Arc<Self>, retention: Option<Duration>, records: &Records) {
        let mut unfinished: Vec<Name> = Vec::new();
        let mut is_compacting = false;
        let mut rounds = tokio::time::interval(ROUND);
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            // Feeds take turns, so one with a long history cannot keep the others from theirs.
            tokio::select! {
                biased;
                _ = rounds.tick() => unfinished = self.feeds().keys().cloned().collect(),
                () = tokio::task::yield_now(), if !unfinished.is_empty() => {}
            }
            // Deletions are made faster than sled takes them, and once it is far behind, every feed's writes wait.
            while is_compacting && records.is_busy() {
                tokio::time::sleep(PAUSE_FOR_SLED).await;
            }
            let was_compacting = std::mem::take(&mut is_compacting);
            for feed in std::mem::take(&mut unfinished) {
                // A feed that is deleted, or a disk that is behind, is left for the next round.
                if let Ok(true) = self.execute(&feed, &CompactionStep { retention, now: now() }).await {
                    tracing::debug!(?feed, "compacting");
                    unfinished.push(feed);
                    is_compacting = true;
                }
            }
            if was_compacting && !is_compacting {
                tracing::debug!("the compaction is done");
            }
        }
    }
}
