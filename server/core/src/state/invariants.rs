//! What no command may do to a record, whatever rule it follows.
//!
//! These are asserted in release builds too. A panic ends the server before the command is stored or answered, which
//! does less harm than a wrong SAFE. Each check costs a look-up or two for a record that has changed.

use super::{AlterState, DdlProgress, Entry, State, TierMode};
use crate::Position;

impl State {
    /// Checks one record that the running command has changed, given what it held before.
    pub(super) fn assert_invariants(&self, before: &Entry) {
        // Deleting a feed drops all of its records, and leaves its watermark at zero.
        let is_deleted = || self.header().is_deleted;
        let is_stable = |position: Position| position <= self.stable_watermark();
        match before {
            Entry::Header((), Some(before)) => {
                let now = self.header();
                assert!(now.last_epoch >= before.last_epoch, "an epoch could be given out twice");
                assert!(now.is_deleted || is_stable(now.compaction.through), "unstable history was compacted");
                let has_gone_back = now.compaction.through < before.compaction.through;
                assert!(!has_gone_back || before.is_deleted, "the horizon went back");
            }
            Entry::Producer(name, Some(before)) => {
                let Some(now) = self.producers.get(name).filter(|now| now.epoch == before.epoch) else { return };
                assert!(now.watermark >= before.watermark || is_deleted(), "a watermark went back within an epoch");
            }
            Entry::Consumer(id, Some(before)) => {
                let Some(now) = self.consumers.get(id).filter(|now| now.epoch == before.epoch) else { return };
                let is_replica = || self.tiers[&id.0].mode == TierMode::Replica;
                assert!(now.seen_through >= before.seen_through || is_replica(), "a gated consumer went back");
            }
            Entry::Ddl(id, None) => {
                let was_stable = self.reserved.last_stable_watermark().is_some_and(|stable| id.position <= stable);
                assert!(!was_stable, "a DDL was added to the stable history");
            }
            Entry::Ddl(id, Some(_)) if !self.ddls.contains_key(id) => {
                let is_compacted = id.position <= self.header().compaction.through;
                assert!(is_compacted || !is_stable(id.position), "a DDL was taken out of the stable history");
            }
            Entry::DdlProgress((_, id), None) => {
                assert!(is_stable(id.position), "a DDL was released before it was stable");
            }
            Entry::DdlProgress(key, Some(DdlProgress::Applied)) => {
                assert!(!self.ddl_progress.contains_key(key), "a DDL that was applied was released again");
            }
            Entry::Alter(start, _) => {
                let has_ended = self.alters.get(start).is_some_and(|alter| alter.state != AlterState::Open);
                assert!(!has_ended || is_stable(*start), "an ALTER ended before its start was stable");
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{panic, sync::Arc};

    use crate::{state::*, *};

    const STABLE: DdlId = DdlId { position: Position(5), ordinal: 0 };
    const UNSTABLE: DdlId = DdlId { position: Position(15), ordinal: 0 };

    fn state() -> State {
        let (producers, ignore_name_case, initial_watermark) = Default::default();
        let settings = FeedSettings { dialect: Dialect::MySql, producers, ignore_name_case, initial_watermark };
        let mut feed = Feed::create(&settings, "first".into()).unwrap().reply;
        let statement = Arc::new(Statement { sql: "TRUNCATE d.t".into(), ..Statement::default() });
        for id in [STABLE, UNSTABLE] {
            let (producer, also_changes) = Default::default();
            feed.execute(&RegisterDdl { producer, id, statement: statement.clone(), also_changes }).unwrap();
        }
        let (producer, resume_token, source_position) = Default::default();
        feed.execute(&AdvanceWatermark {
            producer,
            watermark: Position(10),
            resume_token,
            source_position,
            anchors: Vec::new(),
        })
        .unwrap();
        let (consumers, initial_checkpoint) = (Vec::new(), Position(3));
        feed.execute(&CreateTier { tier: "x".into(), mode: TierMode::Gated, consumers, initial_checkpoint }).unwrap();
        feed.state
    }

    #[test]
    fn a_write_that_breaks_an_invariant_is_never_committed() {
        let panic_of = |write: fn(&mut State)| {
            let mut state = state();
            write(&mut state);
            *panic::catch_unwind(panic::AssertUnwindSafe(|| state.commit())).unwrap_err().downcast::<&str>().unwrap()
        };
        let panics = [
            panic_of(|state| state.put("default".into(), Producer::default())),
            panic_of(|state| state.put(("x".into(), "default".into()), Consumer::default())),
            panic_of(|state| state.put(DdlId { ordinal: 1, ..STABLE }, state.ddls[&STABLE].clone())),
            panic_of(|state| state.delete::<Ddl>(STABLE)),
            panic_of(|state| state.put(("x".into(), UNSTABLE), DdlProgress::Applied)),
        ];
        let expected = [
            "a watermark went back within an epoch",
            "a gated consumer went back",
            "a DDL was added to the stable history",
            "a DDL was taken out of the stable history",
            "a DDL was released before it was stable",
        ];
        assert_eq!(panics, expected);
    }
}
