//! Cutting what the tiers have declared and done back to a position.

use crate::{
    DdlId, Position,
    claims::Queue,
    state::{
        AppliedFiles, Cursor, DdlProgress, Doubt, HighestMark, PendingFile, PendingRows, Ruling, State, Tier, TierAlter,
    },
};

impl State {
    /// The DDLs above the position must be gone already.
    pub(super) fn trim_tiers_to(&mut self, position: Position) {
        self.revise::<Tier>(|_, tier| {
            let doubt = tier.doubt.map(|doubt| Doubt { through: doubt.through.min(position), ..doubt });
            Some(Tier { base: tier.base.min(position), doubt, ..tier.clone() })
        });
        self.delete_where::<Ruling>(|(_, id), _| id.position > position);

        self.delete_where::<DdlProgress>(|(_, id), _| id.position > position);
        let above = self.cursors.iter().filter(|(_, cursor)| cursor.0.position > position);
        // A tier's floor is under `Queue::All`, which sorts before its other queues.
        for (tier, queue) in above.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let last = match queue {
                Queue::All => Some(DdlId::last_at(position)),
                _ => {
                    self.index().ddl_queues.range(&queue, ..).next_back().copied().filter(|id| *id > self.floor(&tier))
                }
            };
            match last {
                Some(id) => self.put((tier, queue), Cursor(id)),
                None => self.delete::<Cursor>((tier, queue)),
            }
        }

        self.delete_where::<TierAlter>(|(start, _), _| *start > position);
        self.revise::<TierAlter>(|_, one| (one.hold > position).then(|| TierAlter { hold: position, ..one.clone() }));

        self.delete_where::<PendingRows>(|(_, first), _| *first > position.0);
        self.revise::<PendingRows>(|_, run| {
            (run.last > position).then(|| PendingRows { last: position, ..run.clone() })
        });
        self.revise::<HighestMark>(|_, mark| (mark.0 > position).then_some(HighestMark(position)));

        self.delete_where::<AppliedFiles>(|(lane, _), _| lane.version > position);
        self.delete_where::<PendingFile>(|(lane, _), _| lane.version > position);
        self.revise::<PendingFile>(|_, file| {
            (file.hold > position).then(|| PendingFile { hold: position, ..file.clone() })
        });
    }
}
