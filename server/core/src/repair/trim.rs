//! Cutting what the tiers have declared and done back to a position.

use crate::{
    DdlId, Position,
    claims::Queue,
    state::{
        AppliedFiles, Cursor, DdlProgress, HighestMark, Override, PendingFile, PendingRows, RestoreWindow, State, Tier,
        TierAlter,
    },
};

impl State {
    /// The DDLs above the position must be gone already.
    pub(super) fn trim_tiers_to(&mut self, position: Position) {
        self.revise::<Tier>(|_, tier| {
            let restore_window = tier.restore_window.map(|restore_window| RestoreWindow {
                through: restore_window.through.min(position),
                ..restore_window
            });
            Some(Tier { base: tier.base.min(position), restore_window, ..tier.clone() })
        });
        self.delete_where::<Override>(|(_, id), _| id.position > position);
        self.forget_snapshots_above(position, |_| true);
        self.forget_row_counts(|_| true);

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
        self.revise::<TierAlter>(|_, one| {
            (one.checkpoint_cap > position).then(|| TierAlter { checkpoint_cap: position, ..one.clone() })
        });

        self.delete_where::<PendingRows>(|(_, first), _| *first > position.0);
        self.revise::<PendingRows>(|_, run| {
            (run.last > position).then(|| PendingRows { last: position, ..run.clone() })
        });
        self.revise::<HighestMark>(|_, mark| (mark.0 > position).then_some(HighestMark(position)));

        self.delete_where::<AppliedFiles>(|(lane, _), _| lane.version > position);
        self.delete_where::<PendingFile>(|(lane, _), _| lane.version > position);
        self.revise::<PendingFile>(|_, file| {
            (file.checkpoint_cap > position).then(|| PendingFile { checkpoint_cap: position, ..file.clone() })
        });
    }
}
