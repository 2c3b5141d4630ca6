//! Where in a feed a reader begins.

use ddlgate_binlog::GtidPosition;
use ddlgate_change::{Dialect, Naming, Progress, for_parser};
use ddlgate_client::proto::GetStatusResponse;

/// How far some tables have got: they have every row through the position, and that many of its DDLs. Points compare
/// in the feed's order. The rows at a position have the point `(position, 0)`, and a DDL its ordinal plus one.
pub(super) type Point = (u64, u32);

/// The point of a position that has nothing more to come.
pub(super) fn all_of(position: u64) -> Point {
    (position, Progress::ALL_DDLS)
}

#[derive(Clone)]
pub(super) struct Place {
    pub incarnation: String,
    pub dialect: Dialect,
    pub naming: Naming,
    /// The reader takes the transactions above this position.
    pub rows_after: u64,
    /// That place or an earlier one, as the source spells it.
    pub gtids: Option<GtidPosition>,
    /// It takes the DDLs above this position, which is not above the other.
    pub ddls_after: u64,
}

impl Place {
    pub fn new(status: &GetStatusResponse, position: u64, gtids: Option<GtidPosition>) -> Self {
        Self {
            incarnation: status.incarnation.clone(),
            dialect: status.dialect(),
            naming: Naming { dialect: for_parser(status.dialect()), ignores_case: status.ignore_name_case },
            rows_after: position,
            gtids: gtids.filter(|gtids| gtids.position() == position && position > 0),
            ddls_after: position,
        }
    }

    /// The place of what follows a point in the same feed.
    pub fn after(&self, point: Point, gtids: Option<GtidPosition>) -> Self {
        let (position, _) = point;
        Self {
            rows_after: position,
            gtids: gtids.filter(|gtids| (1..=position).contains(&gtids.position())),
            ddls_after: if point == all_of(position) { position } else { position.saturating_sub(1) },
            ..self.clone()
        }
    }
}

/// The feed has no history at or below this position.
pub(super) fn beginning(status: &GetStatusResponse) -> u64 {
    status.initial_watermark.max(status.compacted_through)
}
