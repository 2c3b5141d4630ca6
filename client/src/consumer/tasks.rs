//! Finding a consumer's next tasks among its pending keys.

use std::time::Duration;

use ddlgate_proto::v1 as proto;
use tokio::time::{Instant, sleep};

use crate::{Consumer, Decision, Key, Reason, Result, Task, Watch, producer::HEARTBEAT};

/// One call waits for the oldest page of keys only, and nothing tells of the release of a later one.
const LOOK_BEHIND_FIRST_PAGE_EVERY: Duration = Duration::from_secs(1);

enum Pending {
    Released(Vec<Task>),
    /// Every key waits.
    Waiting {
        oldest: Vec<Key>,
        has_more: bool,
    },
}

impl Consumer {
    /// The oldest work that is released now. If there is none, waits for some, and gives nothing after `wait`.
    ///
    /// The tasks of one call do not depend on each other, except that the rows of one table and lane must be applied
    /// in the order given. A task that was not finished comes again, a statement as [`crate::Action::InDoubt`].
    pub async fn next_tasks(&mut self, wait: Duration) -> Result<Vec<Task>> {
        let began = Instant::now();
        loop {
            self.watching.forget_if_ended();
            // Read before the list, so that whatever becomes pending in between ends the wait.
            let revision = self.watching.watch.as_ref().and_then(Watch::latest).map(|state| state.work_revision);
            let (oldest, has_more) = match self.look_through_pending().await? {
                Pending::Released(tasks) => return Ok(tasks),
                Pending::Waiting { oldest, has_more } => (oldest, has_more),
            };
            let Some(left) = wait.checked_sub(began.elapsed()) else { return Ok(Vec::new()) };
            let left = left.min(if has_more { LOOK_BEHIND_FIRST_PAGE_EVERY } else { HEARTBEAT });

            let watch =
                self.watching.watch.get_or_insert_with(|| self.client.watch_tier(&self.name.feed, &self.name.tier));
            let one_is_released = async {
                if oldest.is_empty() {
                    sleep(left).await;
                    return Ok(());
                }
                let request = proto::CheckKeysRequest { dry_run: true, ..self.name.check_request(0, &oldest, 0) };
                self.client.check_waiting(request, left).await.map(drop)
            };
            tokio::select! {
                biased;
                () = watch.until_perhaps(|state| Some(state.work_revision) != revision) => {}
                checked = one_is_released => match checked {
                    Err(error) if error.reason() == Some(Reason::Compacted) => {}
                    checked => checked?,
                },
            }
        }
    }

    async fn look_through_pending(&mut self) -> Result<Pending> {
        let (mut oldest, mut has_more, mut refused) = (None, false, None);
        let (mut page_size, mut page_token) = (1_000, Some(String::new()));
        while let Some(token) = page_token.take() {
            let (keys, next) = self.client.page_of_pending_keys(&self.name, page_size, token.clone()).await?;
            // Without keys too, since this is how an idle consumer learns that it is fenced.
            match self.wait_for(&keys, Duration::ZERO).await {
                // Their statements do not fit in one reply.
                Err(error) if error.reason() == Some(Reason::LimitExceeded) && page_size > 1 => {
                    (page_size, page_token) = (keys.len() / 2, Some(token));
                }
                // Since the listing, someone else has settled a key, and it has been compacted.
                Err(error) if error.reason() == Some(Reason::Compacted) && refused.as_ref() != Some(&keys) => {
                    (refused, page_token) = (Some(keys), Some(token));
                }
                decisions => {
                    let tasks = self.hand_out(decisions?)?;
                    if !tasks.is_empty() {
                        return Ok(Pending::Released(tasks));
                    }
                    oldest.get_or_insert(keys);
                    has_more |= next.is_some();
                    page_token = next;
                }
            }
        }
        Ok(Pending::Waiting { oldest: oldest.unwrap_or_default(), has_more })
    }

    pub(super) fn hand_out(&mut self, decisions: Vec<Decision>) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for decision in decisions {
            let was_handed_out = self.handed_out.contains(&decision.key);
            tasks.extend(Task::from_decision(decision, was_handed_out)?);
        }
        self.handed_out.extend(tasks.iter().filter(|task| task.runs_once()).map(|task| task.key.clone()));
        Ok(tasks)
    }
}
