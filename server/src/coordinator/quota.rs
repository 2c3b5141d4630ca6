//! Shares the quota among the feeds, and gives up history before it lets one of them be refused.

use std::{
    cmp::Reverse,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use ddlgate_core::{Fullness, GiveUpHistory, NotifyScope, Pin, Share};

use super::{Coordinator, LiveFeed, Refusal, Slot};

const ROUND: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(600);

/// The sum of what all feeds count against `--quota`. The coordinator updates it after each command that changed a
/// feed.
pub(super) struct Quota {
    pub bytes: u64,
    /// Whether history may go before its retention is over.
    takes_history: bool,
    feeds: AtomicUsize,
    used_bytes: AtomicU64,
    /// The same, with each feed counted up to the quota. One that is far above it, as after the quota was lowered,
    /// would otherwise stop all others.
    capped_bytes: AtomicU64,
}

/// One feed's part of the quota. It can be read without the feed's lock.
#[derive(Default)]
pub(super) struct Account {
    bytes: AtomicU64,
    /// It is full, and no more history can go.
    is_refused: AtomicBool,
    last_logged_loss: Mutex<Option<Instant>>,
}

/// What a feed's status says of the quota.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct QuotaStatus {
    pub quota_bytes: u64,
    pub is_reached: bool,
}

impl Quota {
    pub fn new(bytes: u64, takes_history: bool) -> Self {
        let (feeds, used_bytes, capped_bytes) = Default::default();
        Self { bytes, takes_history, feeds, used_bytes, capped_bytes }
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes.load(Relaxed)
    }

    pub fn open_account(&self, bytes: u64) -> Account {
        let account = Account::default();
        self.feeds.fetch_add(1, Relaxed);
        self.count(&account, bytes);
        account
    }

    /// Under the feed's lock.
    pub fn count(&self, account: &Account, bytes: u64) {
        let before = account.bytes.swap(bytes, Relaxed);
        // They wrap around, and so subtract if the feed shrank.
        self.used_bytes.fetch_add(bytes.wrapping_sub(before), Relaxed);
        self.capped_bytes.fetch_add(bytes.min(self.bytes).wrapping_sub(before.min(self.bytes)), Relaxed);
    }

    /// `None` stands for a feed that is yet to be created.
    pub fn fullness(&self, account: Option<&Account>) -> Fullness {
        let (own_bytes, feeds) =
            account.map_or((0, 0), |account| (account.bytes.load(Relaxed), self.feeds.load(Relaxed)));
        let others_bytes = self.capped_bytes.load(Relaxed).saturating_sub(own_bytes.min(self.bytes));
        Share { quota_bytes: self.bytes, own_bytes, others_bytes, feeds }.fullness()
    }
}

impl Coordinator {
    pub fn quota_status(&self, feed: &str) -> QuotaStatus {
        let is_reached = |slot: &Slot| slot.account.is_refused.load(Relaxed) && !self.has_room(Some(slot));
        QuotaStatus { quota_bytes: self.quota.bytes, is_reached: self.slot(feed).is_ok_and(|slot| is_reached(&slot)) }
    }

    pub(super) fn has_room(&self, slot: Option<&Slot>) -> bool {
        self.quota.fullness(slot.map(|slot| &slot.account)) == Fullness::HasRoom
    }

    /// Gives up history until the feed has room, or none is left. Returns whether any went, or the feed had room anyway.
    pub(super) async fn make_room(&self, needy: Option<&Slot>) -> Result<bool, Refusal> {
        let mut has_freed = false;
        if self.quota.takes_history && !self.has_room(needy) {
            // A small feed keeps its history, since that would free little, and another feed is at fault.
            let least_bytes = self.quota.used_bytes() / 2 / self.quota.feeds.load(Relaxed).max(1) as u64;
            let is_giver = |slot: &Slot| {
                slot.account.bytes.load(Relaxed) >= least_bytes || needy.is_some_and(|needy| needy.name == slot.name)
            };
            let mut givers: Vec<_> = self.feeds().values().filter(|slot| is_giver(slot)).cloned().collect();
            givers.sort_by_cached_key(|slot| Reverse(slot.account.bytes.load(Relaxed)));
            for giver in givers {
                while !self.has_room(needy) && self.give_up_history(&giver).await? {
                    has_freed = true;
                }
            }
        }
        if let Some(slot) = needy {
            self.note_room(slot).await;
        }
        Ok(has_freed || self.has_room(needy))
    }

    /// Keeps every feed's status true while no call asks for room. Never returns.
    pub(super) async fn keep_making_room(&self) {
        loop {
            let slots: Vec<_> = self.feeds().values().cloned().collect();
            // What one full feed could not get from the others, the next cannot either.
            let mut others_may_give = true;
            for slot in slots {
                if others_may_give || slot.live.lock().await.feed.has_history_to_give_up() {
                    let _ = self.make_room(Some(&slot)).await;
                    others_may_give &= self.has_room(Some(&slot));
                } else {
                    self.note_room(&slot).await;
                }
            }
            tokio::time::sleep(ROUND).await;
        }
    }

    async fn give_up_history(&self, slot: &Slot) -> Result<bool, Refusal> {
        self.ensure_running()?;
        let live = slot.live.lock().await;
        if !live.feed.has_history_to_give_up() {
            return Ok(false);
        }
        drop(live);
        let step = |live: &mut LiveFeed| self.run(slot, live, &GiveUpHistory);
        let has_freed = self.reply_when_durable(slot.live.lock().await, step).await?;
        let mut last_logged = slot.account.last_logged_loss.lock().expect("a panic ends the process");
        if has_freed && last_logged.is_none_or(|last| last.elapsed() >= LOG_EVERY) {
            *last_logged = Some(Instant::now());
            let quota = ByteSize(self.quota.bytes);
            tracing::warn!(feed = ?slot.name, %quota, "at the quota: history that no tier needs goes before its retention is over");
        }
        Ok(has_freed)
    }

    /// Tells the watchers and the log if the feed's work begins or ceases to be refused.
    async fn note_room(&self, slot: &Slot) {
        let has_room = self.has_room(Some(slot));
        if slot.account.is_refused.swap(!has_room, Relaxed) != has_room {
            return;
        }
        slot.watchers.tell(&NotifyScope { only_tier: None, is_routine: true });
        if has_room {
            return tracing::info!(feed = ?slot.name, "the feed is within the quota again");
        }
        let cure = match slot.live.lock().await.feed.status().history_pin {
            Some(Pin::Tier(tier)) => format!("let tier {tier:?} catch up or delete it"),
            Some(Pin::NotUnderstood(id)) => format!("name the tables of the DDL at {}", id.position),
            None => "compact or delete what is unused".into(),
        };
        let (takes, quota) = (ByteSize(slot.account.bytes.load(Relaxed)), ByteSize(self.quota.bytes));
        tracing::error!(feed = ?slot.name, %takes, %quota, "the feed's new work is refused for the quota; {cure}, or raise the quota");
    }
}
