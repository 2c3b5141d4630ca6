//! Crash reports, which turn the ALTERs that a server had open into orphans.

use crate::{
    AlterState, AlterView, Command, Error, Name, Page, Position,
    command::sealed::Run,
    limits,
    state::{DeferredCrash, State},
    validate,
};

/// Says that a server crashed. The ALTERs that it had open become orphans, whose aborts the tiers then owe.
#[derive(Debug, Clone)]
pub struct ReportCrash {
    /// The server's id.
    pub origin_server: Name,
    /// The last surviving position that the crashed run of the server wrote.
    pub last_position: Position,
}

/// The reply to [`ReportCrash`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CrashReported {
    /// The server's orphaned ALTERs that were open at `last_position`.
    pub orphaned: Page<AlterView>,
    /// Whether the report waits for the stable watermark to reach its position.
    pub deferred: bool,
    /// The ALTERs of any server that are still open.
    pub still_open: Page<AlterView>,
}

impl Command for ReportCrash {
    type Reply = CrashReported;
}

impl Run<CrashReported> for ReportCrash {
    fn run(&self, state: &mut State) -> Result<CrashReported, Error> {
        validate::name("origin_server", &self.origin_server)?;
        validate::position("last_position", self.last_position)?;

        // Below the stable watermark a commit may still be on its way, so the report has to wait.
        let deferred = self.last_position > state.stable_watermark();
        if deferred {
            state.put((self.last_position, self.origin_server.clone()), DeferredCrash);
            let (count, advice) = (state.deferred_crashes.len(), "let the watermark catch up first");
            validate::at_most("last_position", count, limits::DEFERRED_CRASHES, "deferred crash reports", advice)?;
        } else {
            state.orphan_crashed(&self.origin_server, self.last_position);
        }

        let orphans = state.index().alters_by_state.range(&AlterState::Orphaned, ..=self.last_position).copied();
        let orphaned = orphans.filter(|start| {
            let alter = &state.alters[start];
            alter.origin_server == self.origin_server && alter.orphaned_at >= Some(self.last_position)
        });
        Ok(CrashReported {
            orphaned: state.first_page_of_alters(orphaned),
            deferred,
            still_open: state.first_page_of_alters(state.open_alters()),
        })
    }
}
