//! The `CheckKeys` calls that wait on one feed, indexed by the signals that could end their wait.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Mutex, MutexGuard},
};

use ddlgate_core::{Position, Signal, Topic};
use tokio::sync::oneshot;

/// One feed's waiting calls. The coordinator adds a call and passes on each command's signals, both under the feed's
/// lock, so no call can miss a change.
#[derive(Default)]
pub struct Waiters(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    by_topic: BTreeMap<Topic, BTreeSet<(Position, u64)>>,
    by_id: HashMap<u64, (Vec<Signal>, oneshot::Sender<()>)>,
    last_id: u64,
}

/// One call's registration. Dropping it, as a caller that hangs up does, removes it.
pub struct Waiter<'a> {
    waiters: &'a Waiters,
    id: u64,
    woken: oneshot::Receiver<()>,
}

impl Waiters {
    /// Registers a call until one of these signals comes.
    pub fn add(&self, awaited: Vec<Signal>) -> Waiter<'_> {
        let (wake, woken) = oneshot::channel();
        let mut registry = self.registry();
        registry.last_id += 1;
        let id = registry.last_id;
        for signal in &awaited {
            registry.by_topic.entry(signal.topic.clone()).or_default().insert((signal.level, id));
        }
        registry.by_id.insert(id, (awaited, wake));
        Waiter { waiters: self, id, woken }
    }

    /// Wakes and removes the calls that wait for one of these topics at or below the signal's level.
    pub fn wake(&self, signals: &[Signal]) {
        let mut registry = self.registry();
        for signal in signals {
            while let Some(&(level, id)) = registry.by_topic.get(&signal.topic).and_then(BTreeSet::first)
                && level <= signal.level
            {
                let wake = registry.remove(id).expect("an indexed waiter is registered");
                // A waiter that is being dropped has no use for the news.
                let _ = wake.send(());
            }
        }
    }

    fn registry(&self) -> MutexGuard<'_, Registry> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Registry {
    fn remove(&mut self, id: u64) -> Option<oneshot::Sender<()>> {
        let (awaited, wake) = self.by_id.remove(&id)?;
        for signal in awaited {
            if let Some(waiters) = self.by_topic.get_mut(&signal.topic) {
                waiters.remove(&(signal.level, id));
                if waiters.is_empty() {
                    self.by_topic.remove(&signal.topic);
                }
            }
        }
        Some(wake)
    }
}

impl Waiter<'_> {
    pub async fn woken(mut self) {
        (&mut self.woken).await.expect("a waiter is only removed to be woken, or when it is dropped");
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.waiters.registry().remove(self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn watermark(level: u64) -> Signal {
        Signal { topic: Topic::StableWatermark, level: Position(level) }
    }

    #[test]
    fn a_signal_wakes_only_those_whose_topic_and_level_it_meets() {
        let waiters = Waiters::default();
        let alter = Signal::from(Topic::Alter { start: Position(5) });
        let mut near = waiters.add(vec![watermark(10), alter.clone()]);
        let mut far = waiters.add(vec![watermark(11)]);
        let mut elsewhere = waiters.add(vec![alter]);

        waiters.wake(&[watermark(9)]);
        assert!(near.woken.try_recv().is_err());
        waiters.wake(&[watermark(10)]);
        assert!(near.woken.try_recv().is_ok());
        assert!(far.woken.try_recv().is_err());
        assert!(elsewhere.woken.try_recv().is_err());

        drop((near, far, elsewhere));
        let registry = waiters.registry();
        assert!(registry.by_topic.is_empty() && registry.by_id.is_empty());
    }
}
