//! When the stable watermark reached each position, which turns a lag in positions into one in seconds.

use std::time::Instant;

use ddlgate_core::Position;

/// Steps are merged while together they span less than this part of their age. A year then takes about 2,000.
const PRECISION: u32 = 64;

/// A history of the stable watermark, which grows coarser with age so that it stays small.
#[derive(Default)]
pub struct WatermarkTimes {
    /// Ascending in position and in time.
    steps: Vec<Step>,
    merge_at: usize,
}

/// The positions above the previous step's, up to `through`, became stable between these times.
struct Step {
    through: Position,
    first: Instant,
    last: Instant,
}

impl WatermarkTimes {
    /// Records where the watermark stands now.
    pub fn note(&mut self, stable: Position, now: Instant) {
        let at = self.steps.partition_point(|step| step.through < stable);
        self.steps.truncate(at + 1);
        match self.steps.get_mut(at) {
            // It stood still, or was rewound.
            Some(step) => step.through = stable,
            None => self.steps.push(Step { through: stable, first: now, last: now }),
        }
        if self.steps.len() > self.merge_at {
            self.steps.dedup_by(|later, earlier| {
                let is_close = later.last - earlier.first < (now - later.last) / PRECISION;
                if is_close {
                    (earlier.through, earlier.last) = (later.through, later.last);
                }
                is_close
            });
            self.merge_at = self.steps.len() + PRECISION as usize;
        }
    }

    /// Returns when the watermark first went above the position, or `None` if it has not.
    pub fn first_above(&self, position: Position) -> Option<Instant> {
        self.steps.get(self.steps.partition_point(|step| step.through <= position)).map(|step| step.first)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_week_of_steps_stays_small_and_within_two_percent() {
        const WEEK: u64 = 7 * 24 * 3_600;
        let (mut watermark_times, began) = (WatermarkTimes::default(), Instant::now());
        let at = |second| began + Duration::from_secs(second);
        (1..=WEEK).for_each(|second| watermark_times.note(Position(second), at(second)));
        assert!(watermark_times.steps.len() < 1_500, "{} steps", watermark_times.steps.len());
        for lag in [1, 50, 1_000, 86_400, WEEK - 1] {
            let found = (at(WEEK) - watermark_times.first_above(Position(WEEK - lag - 1)).unwrap()).as_secs();
            assert!((lag..=lag + lag / 50).contains(&found), "{found} for {lag}");
        }
        assert_eq!(watermark_times.first_above(Position(WEEK)), None);

        watermark_times.note(Position(100), at(WEEK + 1));
        assert_eq!(watermark_times.first_above(Position(100)), None);
        watermark_times.note(Position(101), at(WEEK + 2));
        assert_eq!(watermark_times.first_above(Position(100)), Some(at(WEEK + 2)));
    }
}
