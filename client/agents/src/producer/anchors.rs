//! Works out the feed's anchors: what the log has up to each position at which the catalog changes. It does no I/O.

use std::collections::BTreeSet;

use ddlgate_binlog::{GtidPosition, gtid::before_next};

use super::resume_point::ResumePoint;

/// The positions that are to get an anchor once the reader has reached them.
#[derive(Debug, Default)]
pub(super) struct WantedAnchors(BTreeSet<u64>);

impl WantedAnchors {
    pub fn add(&mut self, position: u64) {
        self.0.insert(position);
    }

    /// Whether one lies before the transaction that follows this place.
    pub fn is_any_reached_at(&self, at: &GtidPosition) -> bool {
        self.0.first().is_some_and(|first| *first <= before_next(at.position()))
    }

    /// Gives out those that a reader at this point has reached. One that lies before its last transaction but one is
    /// dropped, since the point does not tell what the log had there.
    pub fn take_reached(&mut self, read: &ResumePoint) -> Vec<(u64, String)> {
        let mut anchors = Vec::new();
        while self.is_any_reached_at(&read.at)
            && let Some(position) = self.0.pop_first()
        {
            let logged = [&read.at].into_iter().chain(&read.replay_after).find(|place| place.position() <= position);
            anchors.extend(logged.map(|logged| (position, read.failover.executed(logged).to_string())));
        }
        anchors
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_anchor_has_the_transactions_at_or_below_it_with_every_earlier_writer() {
        let mut wanted = WantedAnchors::default();
        [79, 80, 99, 100, 101, 110].into_iter().for_each(|position| wanted.add(position));
        let read = "at=0-2-7,1-1-3 replay=0-2-6,1-1-3 trail=earlier=0-1-5".parse().unwrap();
        let (before, after) = ("0-1-5,0-2-6,1-1-3", "0-1-5,0-2-7,1-1-3");
        assert_eq!(wanted.take_reached(&read), [(99, before.into()), (100, after.into()), (101, after.into())]);
        assert_eq!(wanted.0, BTreeSet::from([110]));
    }
}
