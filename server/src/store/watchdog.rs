//! Ends the process in the two cases where sled would hang.
//!
//! If a write fails on one of sled's own threads, nothing wakes the `flush()` that waits for it. And if damage has
//! taken a page out of its tree, a look-up tries again for ever.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use super::{Error, stop_for};

const TICK: Duration = Duration::from_millis(250);
/// In ticks and not by the clock, so that a pause of the whole process counts as one.
const TICKS_FOR_AN_ENTRY: u32 = 20;
const UNLIMITED: u32 = u32::MAX;

/// A thread that ends the process if sled makes no progress. It stops when this is dropped.
pub struct Watchdog {
    ticks_left: Arc<AtomicU32>,
    _alive: mpsc::Sender<()>,
}

impl Watchdog {
    pub fn start(sled: sled::Config) -> io::Result<Self> {
        let (ticks_left, (_alive, dropped)) = (Arc::new(AtomicU32::new(UNLIMITED)), mpsc::channel());
        let watchdog = Self { ticks_left: ticks_left.clone(), _alive };
        thread::Builder::new().name("watchdog".into()).spawn(move || {
            while dropped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = sled.global_error() {
                    stop_for(&error.into());
                }
                let count_down = |left: u32| (left != UNLIMITED).then_some(left.saturating_sub(1));
                if ticks_left.fetch_update(Relaxed, Relaxed, count_down) == Ok(0) {
                    stop_for(&Error::Unreadable);
                }
            }
        })?;
        Ok(watchdog)
    }

    /// For reading one entry, from files that were just read into the page cache.
    pub fn limit<T>(&self, read: impl FnOnce() -> T) -> T {
        self.ticks_left.store(TICKS_FOR_AN_ENTRY, Relaxed);
        let result = read();
        self.ticks_left.store(UNLIMITED, Relaxed);
        result
    }
}
