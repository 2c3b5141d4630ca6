//! A feed's status, as `GetStatus` and a watch of the feed give it.

use std::collections::BTreeSet;

use super::{AlterView, DdlView, Page, Paging, UnknownTable};
use crate::{
    Dialect, Feed, Hold, Name, Pin, Policy, Position, Servers, TableName, TierMode, claims::Queue, limits, state::State,
};

/// A feed at one moment. Its lists are bounded, however large the feed is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    /// The SQL that the upstream speaks.
    pub dialect: Dialect,
    /// Whether names of databases and tables ignore letter case.
    pub ignore_name_case: bool,
    /// Where the feed begins.
    pub initial_watermark: Position,
    /// Changes when the feed is rewound, restored or made anew.
    pub incarnation: Name,
    /// The lowest watermark of the producers.
    pub stable_watermark: Position,
    /// Where the incarnation began, if a rewind began it.
    pub rewound_to: Option<Position>,
    /// The producers, sorted by name.
    pub producers: Vec<AgentStatus>,
    /// The tiers, sorted by name.
    pub tiers: Vec<TierStatus>,
    /// The ALTERs that are open, or whose abort a tier owes.
    pub unsettled_alters: Page<AlterView>,
    /// The crash reports that wait for the stable watermark.
    pub deferred_crashes: Vec<CrashReport>,
    /// The stable DDLs whose tables are not known.
    pub ddls_not_understood: Page<DdlView>,
    /// The first of the tables whose columns are unknown.
    pub unknown_tables: Vec<UnknownTable>,
    /// How many such tables there are.
    pub unknown_table_count: usize,
    /// The horizon: statements at or below it are gone.
    pub compacted_through: Position,
    /// What keeps the horizon from the stable watermark.
    pub history_pin: Option<Pin>,
    /// What the feed counts against the quota.
    pub counted_bytes: u64,
}

/// How far a producer or a consumer has got.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AgentStatus {
    /// Its name.
    pub name: Name,
    /// A producer's watermark, or a consumer's `seen_through`.
    pub reached: Position,
    /// That position as the upstream prints it.
    pub source_position: Name,
}

/// How far a tier has got.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TierStatus {
    /// Its name.
    pub name: Name,
    /// Whether the coordinator releases its work.
    pub mode: TierMode,
    /// It has applied everything at or below this.
    pub checkpoint: Position,
    /// Its consumers, sorted by name.
    pub consumers: Vec<AgentStatus>,
    /// How many dead ALTERs it has yet to abort.
    pub owed_aborts: usize,
    /// Set while it gets nothing until an operator resets it.
    pub hold: Option<Hold>,
    /// Which statements wait for an operator.
    pub policy: Policy,
    /// For a replica: its server and that server's source.
    pub servers: Servers,
    /// The first of the snapshots that an operator has asked for: each table's uid, and its name unless it is gone.
    pub requested_snapshots: Vec<(u64, Option<TableName>)>,
    /// How many such requests there are.
    pub requested_snapshot_count: usize,
    /// Whether it has asked the producer to count rows.
    pub wants_row_counts: bool,
}

/// A crash that was reported above the stable watermark.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CrashReport {
    /// The id of the server that crashed.
    pub origin_server: Name,
    /// The last surviving position that its crashed run wrote.
    pub last_position: Position,
}

impl Feed {
    /// The feed's status.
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
        let requested = &self.index().requested_snapshots;
        let listed = requested.all(tier).take(limits::LISTED_SNAPSHOT_REQUESTS);
        TierStatus {
            requested_snapshots: listed.map(|&uid| (uid, self.current_name_of(uid))).collect(),
            requested_snapshot_count: requested.count(tier),
            wants_row_counts: self.count_requests.contains_key(tier),
            name: tier.clone(),
            mode: self.tiers[tier].mode,
            checkpoint: self.checkpoint(tier),
            consumers: consumers.collect(),
            owed_aborts: self.index().owed_aborts.count(&(tier.clone(), Queue::All)),
            hold: self.tiers[tier].hold,
            policy: self.policy(tier),
            servers: self.tiers[tier].servers.clone(),
        }
    }
}
