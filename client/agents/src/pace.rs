//! Lets the guards of an idle feed look less often, if they share a process with its producer.

use std::{convert::Infallible, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

/// The longest pause between two looks at a server or at the coordinator, while the source is idle.
pub(crate) const IDLE_ROUND: Duration = Duration::from_secs(10);
/// A source is idle once it has logged nothing for so long.
const IDLE_AFTER: Duration = Duration::from_secs(10);
/// A source sends a heartbeat each second. One that has missed several may be gone.
const HEARD_WITHIN: Duration = Duration::from_secs(3);

/// Whether a feed's source is idle. Clones share it.
///
/// The producer tells it of each heartbeat, each transaction and each lost connection. A guard rests for longer only while
/// heartbeats alone arrive, and anything else wakes it at once. With no producer to tell it, the source is never idle.
#[derive(Debug, Clone)]
pub struct Pace {
    source: watch::Sender<Source>,
    /// Long rests end at multiples of their length from here, so that a feed's guards wake together, which costs less.
    began: Instant,
}

#[derive(Debug, Default)]
struct Source {
    /// The first and the last of the heartbeats between which nothing else has happened.
    heartbeats: Option<(Instant, Instant)>,
}

impl Source {
    fn is_idle(&self) -> bool {
        self.heartbeats.is_some_and(|(first, last)| last - first >= IDLE_AFTER && last.elapsed() < HEARD_WITHIN)
    }
}

impl Default for Pace {
    fn default() -> Self {
        Self { source: watch::Sender::default(), began: Instant::now() }
    }
}

impl Pace {
    pub(crate) fn note_heartbeat(&self) {
        let now = Instant::now();
        self.source.send_if_modified(|source| {
            let was_idle = source.is_idle();
            source.heartbeats.get_or_insert((now, now)).1 = now;
            if source.is_idle() && !was_idle {
                tracing::debug!("the source is idle");
            }
            false
        });
    }

    /// The source has logged something, or the producer no longer reads it.
    pub(crate) fn stir(&self) {
        if self.source.send_if_modified(|source| source.heartbeats.take().is_some()) {
            tracing::debug!("the source is busy, or away");
        }
    }

    /// Runs beside the producer, and wakes the guards when its heartbeats stop: the source may have vanished in silence, or
    /// the producer may be waiting for the coordinator and so not see a crash.
    pub(crate) async fn stir_at_silence(&self) -> Infallible {
        loop {
            let last = self.source.borrow().heartbeats.map_or_else(Instant::now, |(_, last)| last);
            match HEARD_WITHIN.checked_sub(last.elapsed()) {
                Some(left) => sleep(left).await,
                None => self.stir(),
            }
        }
    }

    /// Waits for the `usual` time. While the source is idle it waits until that ends instead, but no longer than `longest`.
    pub(crate) async fn rest(&self, usual: Duration, longest: Duration) {
        if longest <= usual || !self.linger(longest).await {
            sleep(usual).await;
        }
    }

    /// Waits for as long as the source is idle, but no longer than `longest`. Returns whether it was.
    pub(crate) async fn linger(&self, longest: Duration) -> bool {
        let mut changes = self.source.subscribe();
        let is_idle = changes.borrow_and_update().is_idle();
        if is_idle {
            let rests = self.began.elapsed().div_duration_f64(longest) as u32;
            let _ = timeout_at(self.began + longest * (rests + 1), changes.changed()).await;
        }
        is_idle
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3_600);

    #[tokio::test]
    async fn a_rest_is_long_only_while_heartbeats_alone_arrive_and_a_stir_ends_it() {
        let (pace, now) = (Pace::default(), Instant::now());
        let heard = |first, last| pace.source.send_replace(Source { heartbeats: Some((first, last)) });
        pace.note_heartbeat();
        assert!(!pace.source.borrow().is_idle());
        heard(now - 2 * IDLE_AFTER, now - HEARD_WITHIN);
        assert!(!pace.source.borrow().is_idle());

        heard(now, now + HOUR);
        let mut rest = pin!(pace.rest(Duration::ZERO, HOUR));
        assert!(tokio::time::timeout(Duration::from_millis(20), &mut rest).await.is_err());
        pace.stir();
        assert!(rest.now_or_never().is_some());

        heard(now - 2 * IDLE_AFTER, now - 2 * HEARD_WITHIN);
        assert!(pace.stir_at_silence().now_or_never().is_none());
        assert!(pace.source.borrow().heartbeats.is_none());
    }
}
