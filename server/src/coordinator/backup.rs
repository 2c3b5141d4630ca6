//! A consistent backup that holds no feed's lock for long.
//!
//! A feed's records are read piece by piece while it goes on changing, and then come the changes that were made
//! meanwhile. Together they are the feed as it was when the last piece was read.

use std::{
    collections::{BTreeMap, btree_map},
    sync::{Arc, Mutex, Weak},
};

use ddlgate_core::ChangeSet;
use ddlgate_migrations::backup::Writer;
use tokio::sync::OwnedSemaphorePermit;

use super::{Coordinator, LiveFeed, Refusal, Slot};

const PIECE_BYTES: usize = 64 << 10;

type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// The backups that are reading a feed, each of which collects the feed's changes. One that is given up drops out by
/// itself.
#[derive(Default)]
pub(super) struct RunningBackups(Vec<Weak<Mutex<Changes>>>);

impl RunningBackups {
    pub fn tell(&mut self, changes: &ChangeSet) {
        self.0.retain(|backup| {
            let Some(backup) = backup.upgrade() else { return false };
            let changes = changes.iter().map(|change| (change.key.into(), change.value.map(Vec::from)));
            backup.lock().expect("a panic ends the process").extend(changes);
            true
        });
    }
}

/// One `Backup` call. Its handler calls [`Backup::next_piece`] until that gives `None`.
pub struct Backup {
    coordinator: Arc<Coordinator>,
    /// The last is the one that is being written.
    feeds: Vec<Arc<Slot>>,
    phase: Phase,
    /// `None` once the file is whole.
    writer: Option<Writer>,
    _permit: OwnedSemaphorePermit,
}

/// How far the backup has got with the current feed.
enum Phase {
    Unread,
    Reading { last_key: Vec<u8>, meanwhile: Arc<Mutex<Changes>> },
    CatchingUp(btree_map::IntoIter<Vec<u8>, Option<Vec<u8>>>),
}

impl Backup {
    pub fn begin(coordinator: Arc<Coordinator>) -> Result<Self, Refusal> {
        let permit = coordinator.admission.backups.clone().try_acquire_owned();
        let _permit = permit.map_err(|_| Refusal::Overloaded("other backups are being taken"))?;
        let feeds = coordinator.feeds().values().rev().cloned().collect();
        Ok(Self { coordinator, feeds, phase: Phase::Unread, writer: Some(Writer::default()), _permit })
    }

    pub async fn next_piece(&mut self) -> Result<Option<Vec<u8>>, Refusal> {
        while let (Some(slot), Some(writer)) = (self.feeds.last(), &mut self.writer) {
            if *self.coordinator.stopping.borrow() {
                return Err(self.coordinator.refusal_once_stopped());
            }
            let mut has_room_after = |key: &[u8], value: Option<&[u8]>| {
                writer.add(&[&slot.key_prefix, key].concat(), value);
                writer.piece_bytes() < PIECE_BYTES
            };
            if let Phase::CatchingUp(changes) = &mut self.phase {
                if changes.all(|(key, value)| has_room_after(&key, value.as_deref())) {
                    self.phase = Phase::Unread;
                    self.feeds.pop();
                }
            } else {
                let read = |live: &mut LiveFeed| {
                    self.phase.read_on(live, has_room_after);
                    Ok(())
                };
                self.coordinator.reply_when_durable(slot.live.lock().await, read).await?;
                tokio::task::yield_now().await;
            }
            if writer.piece_bytes() >= PIECE_BYTES {
                return Ok(Some(writer.take_piece()));
            }
        }
        self.coordinator.confirm().await?;
        Ok(self.writer.take().map(Writer::finish))
    }
}

impl Phase {
    fn read_on(&mut self, live: &mut LiveFeed, mut has_room_after: impl FnMut(&[u8], Option<&[u8]>) -> bool) {
        if let Self::Unread = self {
            let meanwhile = Arc::default();
            live.backups.0.push(Arc::downgrade(&meanwhile));
            *self = Self::Reading { last_key: Vec::new(), meanwhile };
        }
        let Self::Reading { last_key, meanwhile } = self else { return };
        match live.feed.records_after(last_key).find(|(key, value)| !has_room_after(key, Some(value))) {
            Some((key, _)) => *last_key = key,
            None => {
                let changes = std::mem::take(&mut *meanwhile.lock().expect("a panic ends the process"));
                *self = Self::CatchingUp(changes.into_iter());
            }
        }
    }
}
