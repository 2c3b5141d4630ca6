//! Keeps watches from crowding out calls. A change after a quiet spell is seen at once. Under a steady stream of
//! changes, a feed's watches together take about a tenth of its time, and each sees fewer of the states in between.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

const SHORTEST_REST: Duration = Duration::from_millis(5);
/// A read that was merely descheduled must not silence its watch for long.
const LONGEST_COST: Duration = Duration::from_millis(50);
/// What a read costs beside its time under the feed's lock: waking, encoding and sending.
const OVERHEAD: Duration = Duration::from_micros(20);
const FEED_SHARE: u32 = 10;
/// Smaller than the feed's share, so that one costly watch leaves room for the others.
const WATCH_SHARE: u32 = 20;
/// How much unused time the watches may save up.
const BURST: Duration = Duration::from_millis(500);

/// Shares out the time that the watches of one feed may spend on reading it.
#[derive(Default)]
pub struct Throttle {
    booked_until: Mutex<Option<Instant>>,
}

impl Throttle {
    /// Returns the earliest time at which a watch may read the feed again, given what its last read cost.
    pub fn rested(last_read: Instant, cost: Duration) -> Instant {
        last_read + SHORTEST_REST.max(cost.min(LONGEST_COST) * WATCH_SHARE)
    }

    /// Reserves time for one read among those of the feed's other watches, and returns when that read may begin.
    pub fn book(&self, now: Instant, cost: Duration) -> Instant {
        let mut booked_until = self.booked_until.lock().expect("a panic ends the process");
        let turn = booked_until.map_or(now, |booked| booked.max(now));
        *booked_until = Some(turn + (cost.min(LONGEST_COST) + OVERHEAD) * FEED_SHARE);
        now + (turn - now).saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_get_a_tenth_of_the_time() {
        let (throttle, now, cost) = (Throttle::default(), Instant::now(), Duration::from_millis(1) - OVERHEAD);
        let waits: Vec<u128> = (0..=150).map(|_| (throttle.book(now, cost) - now).as_millis()).collect();
        assert_eq!((waits[50], waits[51], waits[150]), (0, 10, 1_000));
        let later = now + Duration::from_secs(2);
        assert_eq!(throttle.book(later, cost), later);
    }
}
