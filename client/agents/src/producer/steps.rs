//! When the watermark takes its next step. It does no I/O.
//!
//! A pipeline gives out a transaction only once the watermark has passed it, so the step is taken as soon as the source
//! pauses. But each step is a synced write and a message to every watch, so a busy source's transactions share steps.

use std::time::Duration;

use tokio::time::Instant;

/// No transaction waits longer for its step. It is also the pace of a busy feed that has no gated tier.
const LONGEST_WAIT: Duration = Duration::from_millis(50);
/// The pace of a busy feed that has a gated tier.
const QUICK_PACE: Duration = Duration::from_millis(10);
/// A quiet spell saves up the steps of so much time.
const SAVED_UP: Duration = Duration::from_secs(10);
const ASK_FOR_TIERS_EVERY: Duration = Duration::from_secs(5);

/// The times between which one step is taken: from the first on if the source pauses, and else at the last.
#[derive(Debug, Clone, Copy)]
pub(super) struct Step {
    pub earliest: Instant,
    pub latest: Instant,
}

/// Plans the steps of one connection.
pub(super) struct Steps {
    pace: Duration,
    /// Where the steps so far would have ended at their pace.
    booked_until: Instant,
    asked_for_tiers: Option<Instant>,
}

impl Steps {
    pub fn new(now: Instant) -> Self {
        Self { pace: LONGEST_WAIT, booked_until: now, asked_for_tiers: None }
    }

    /// The step for a transaction that has just been read. A pause within a backlog is not worth a step.
    pub fn plan(&mut self, now: Instant, is_in_backlog: bool) -> Step {
        let latest = now + LONGEST_WAIT;
        if is_in_backlog {
            return Step { earliest: latest, latest };
        }
        let turn = self.booked_until.max(now);
        self.booked_until = turn + self.pace;
        Step { earliest: now + (turn - now).saturating_sub(SAVED_UP), latest }
    }

    /// Whether the pace holds steps back, and [`Self::set_tiers`] has not been called for a while.
    pub fn wants_tiers(&self, now: Instant) -> bool {
        self.booked_until > now + SAVED_UP && self.asked_for_tiers.is_none_or(|at| now >= at + ASK_FOR_TIERS_EVERY)
    }

    pub fn set_tiers(&mut self, now: Instant, has_gated_tier: bool) {
        (self.pace, self.asked_for_tiers) = (if has_gated_tier { QUICK_PACE } else { LONGEST_WAIT }, Some(now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays a source that logs a transaction so long after each step, and gives the wait of each in milliseconds.
    fn waits(pause: u64, has_gated_tier: bool) -> Vec<u128> {
        let mut now = Instant::now();
        let mut steps = Steps::new(now);
        let wait = |_| {
            now += Duration::from_millis(pause);
            let Step { earliest, latest } = steps.plan(now, false);
            let wait = earliest.min(latest) - now;
            now += wait;
            if steps.wants_tiers(now) {
                steps.set_tiers(now, has_gated_tier);
            }
            wait.as_millis()
        };
        (0..2_000).map(wait).collect()
    }

    #[test]
    fn a_quiet_source_and_a_burst_do_not_wait() {
        assert_eq!(waits(50, false), [0; 2_000]);
        assert_eq!(waits(0, false)[..200], [0; 200]);
    }

    #[test]
    fn a_busy_source_gets_the_pace_of_its_tiers() {
        assert_eq!(waits(1, false)[1_000..], [49; 1_000]);
        assert_eq!(waits(1, true)[1_000..], [9; 1_000]);
    }

    #[test]
    fn a_backlog_takes_whole_steps() {
        let now = Instant::now();
        assert_eq!(Steps::new(now).plan(now, true).earliest, now + LONGEST_WAIT);
    }
}
