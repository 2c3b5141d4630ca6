use std::collections::BTreeSet;

use super::{AlterView, DdlView, Page, Paging, UnknownTable};
use crate::{Dialect, Feed, Hold, Name, Pin, Position, Servers, TierMode, claims::Queue, limits, state::State};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub dialect: Dialect,
    pub ignore_name_case: bool,
    pub initial_watermark: Position,
    pub incarnation: Name,
    pub stable_watermark: Position,
    /// Where the incarnation began, if a rewind began it.
    pub rewound_to: Option<Position>,
    pub producers: Vec<AgentStatus>,
    pub tiers: Vec<TierStatus>,
    /// Open, or with an abort that a tier owes.
    pub unsettled_alters: Page<AlterView>,
    pub deferred_crashes: Vec<CrashReport>,
    pub ddls_not_understood: Page<DdlView>,
    /// The first of them.
    pub unknown_tables: Vec<UnknownTable>,
    pub unknown_table_count: usize,
    pub compacted_through: Position,
    pub history_pin: Option<Pin>,
    /// Against the quota.
    pub counted_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentStatus {
    pub name: Name,
    /// A producer's watermark, or a consumer's `seen_through`.
    pub reached: Position,
    pub source_position: Name,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TierStatus {
    pub name: Name,
    pub mode: TierMode,
    pub checkpoint: Position,
    pub consumers: Vec<AgentStatus>,
    pub owed_aborts: usize,
    pub hold: Option<Hold>,
    pub needs_approval: bool,
    pub servers: Servers,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CrashReport {
    pub origin_server: Name,
    pub last_position: Position,
}

impl Feed {
    pub fn status(&self) -> Status {
        let (state, header, index) = (&self.state, self.state.header(), self.state.index());
        let producers = state.producers.iter().map(|(name, producer)| AgentStatus {
            name: name.clone(),
            reached: producer.watermark,
            source_position: producer.source_position.clone(),
        });
        let crashes = state.deferred_crashes.keys().cloned();
        let enough = limits::DEFAULT_PAGE_ITEMS + 1;
        let owed_from =
            |start| index.aborts_in_order.range(&(), (start, Name::default())..).next().map(|(start, _)| *start);
        let owed =
            std::iter::successors(owed_from(Position::ZERO), |start| owed_from(Position(start.0.checked_add(1)?)))
                .take(enough);
        let unsettled: BTreeSet<Position> = state.open_alters().take(enough).chain(owed).collect();
        let not_understood = index.ddl_queues.all(&Queue::NotUnderstood).copied();
        Status {
            dialect: header.dialect,
            ignore_name_case: header.ignore_name_case,
            initial_watermark: state.beginning(),
            incarnation: header.incarnation.clone(),
            stable_watermark: state.stable_watermark(),
            rewound_to: header.last_rewind.as_ref().map(|rewind| rewind.to),
            producers: producers.collect(),
            tiers: state.tiers.keys().map(|tier| state.tier_status(tier)).collect(),
            unsettled_alters: state.first_page_of_alters(unsettled.into_iter()),
            deferred_crashes: crashes
                .map(|(last_position, origin_server)| CrashReport { origin_server, last_position })
                .collect(),
            ddls_not_understood: state.page_of_ddls(&Paging::default(), not_understood),
            unknown_tables: state.first_unknown_tables(),
            unknown_table_count: state.count_unknown_tables(),
            compacted_through: state.horizon(),
            history_pin: state.history_pin().1,
            counted_bytes: self.counted_bytes(),
        }
    }
}

impl State {
    fn tier_status(&self, tier: &Name) -> TierStatus {
        let consumers = self.consumers_of(tier).map(|(name, consumer)| AgentStatus {
            name: name.clone(),
            reached: consumer.seen_through,
            source_position: consumer.source_position.clone(),
        });
        TierStatus {
            name: tier.clone(),
            mode: self.tiers[tier].mode,
            checkpoint: self.checkpoint(tier),
            consumers: consumers.collect(),
            owed_aborts: self.index().owed_aborts.count(&(tier.clone(), Queue::All)),
            hold: self.tiers[tier].hold,
            needs_approval: self.tiers[tier].needs_approval,
            servers: self.tiers[tier].servers.clone(),
        }
    }
}
