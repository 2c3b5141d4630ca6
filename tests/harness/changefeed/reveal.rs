//! The order in which a reader comes to see the sink's writes.
//!
//! A listing is not a snapshot, so it can show a file and miss an earlier one elsewhere. All that a reader may rely on
//! is the order within a lane, and that a checkpoint comes after everything below it.

use fastrand::Rng;

use super::Draw;

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Write { path: String, bytes: Vec<u8> },
    Checkpoint(u64),
}

struct Hidden {
    lane: String,
    /// The lowest commit-ts that needs it.
    due: u64,
    step: Step,
}

pub(super) struct Reveal {
    rng: Rng,
    hidden: Vec<Hidden>,
    steps: Vec<Step>,
}

impl Reveal {
    pub fn new(rng: Rng) -> Self {
        Self { rng, hidden: Vec::new(), steps: Vec::new() }
    }

    pub fn write(&mut self, lane: &str, due: u64, path: String, bytes: Vec<u8>) {
        self.hidden.push(Hidden { lane: lane.into(), due, step: Step::Write { path, bytes } });
    }

    /// A write that is still hidden turns out to be needed by an earlier commit-ts.
    pub fn hurry(&mut self, lane: &str, due: u64) {
        self.hidden.iter_mut().filter(|write| write.lane == lane).for_each(|write| write.due = write.due.min(due));
    }

    /// Shows what the checkpoint promises and some more, mostly from the newest lane backwards.
    pub fn checkpoint(&mut self, ts: u64) {
        while self.hidden.iter().any(|write| write.due < ts) || (!self.hidden.is_empty() && self.rng.percent(70)) {
            let mut lanes: Vec<&Hidden> = self.hidden.iter().collect();
            if self.rng.percent(60) {
                lanes.retain(|write| write.due < ts);
            }
            let drawn = if self.rng.percent(60) { lanes.pop() } else { self.rng.choice(lanes) };
            let Some(drawn) = drawn else { continue };
            let first_of_lane = self.hidden.iter().position(|write| write.lane == drawn.lane).unwrap();
            self.steps.push(self.hidden.remove(first_of_lane).step);
        }
        self.steps.push(Step::Checkpoint(ts));
    }

    pub fn finish(self) -> Vec<Step> {
        assert!(self.hidden.is_empty(), "the last checkpoint leaves files hidden");
        self.steps
    }
}
