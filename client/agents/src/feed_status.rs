//! What a feed's status says of its source's log.

use ddlgate_binlog::{
    GtidPosition,
    gtid::{Gtid, KnownPositions},
    source::end_of_log_by,
};
use ddlgate_client::{
    TierMode,
    proto::{Ddl, GetStatusResponse},
};
use ddlgate_mysql::Session;

use crate::error::Result;

/// Where the feed's producers stand in their sources' logs. One that has not said so, or has an empty log, is left out.
pub(crate) fn positions(feed: &GetStatusResponse) -> impl Iterator<Item = GtidPosition> {
    let reported = feed.producers.iter().map(|producer| &producer.parsed_source_position);
    reported.filter(|position| position.is_some()).filter_map(|position| GtidPosition::of(position).ok())
}

/// False between a feed's creation and its producer's first report, when nothing tells yet whose log the feed follows.
pub(crate) fn have_reported(feed: &GetStatusResponse) -> bool {
    feed.stable_watermark > feed.initial_watermark
        || feed.producers.iter().any(|one| one.parsed_source_position.is_some())
}

/// Whether the feed's positions are offsets in the files of a MySQL, as they are if it began without GTIDs.
pub(crate) fn count_by_offsets(feed: &GetStatusResponse) -> bool {
    positions(feed).any(|read| read.as_offset().is_some())
}

/// The end of a server's log, as this feed counts it.
pub(crate) async fn end_of_log(session: &mut Session, feed: &GetStatusResponse) -> Result<GtidPosition> {
    Ok(end_of_log_by(session, count_by_offsets(feed)).await?)
}

/// What a feed knows of its log, against which a position that a person gives is checked.
pub fn known_positions(status: &GetStatusResponse, ddls: &[Ddl]) -> KnownPositions {
    let place = |position| GtidPosition::of(position).ok().filter(|place| place.position() > 0);
    let read: Vec<_> = status.producers.iter().filter_map(|producer| place(&producer.parsed_source_position)).collect();
    let consumers = status.tiers.iter().filter(|tier| tier.mode() == TierMode::Gated).flat_map(|tier| &tier.consumers);
    let gtid = |ddl: &Ddl| Some((ddl.position, Gtid::of(&ddl.statement.as_ref()?.parsed_source_position)?));
    let servers = status.tiers.iter().flat_map(|tier| [&tier.server, &tier.source_server]);
    KnownPositions {
        beginning: status.initial_watermark,
        end: read.iter().max_by_key(|place| place.position()).cloned(),
        places: consumers.filter_map(|consumer| place(&consumer.parsed_source_position)).chain(read).collect(),
        ddls: ddls.iter().filter_map(gtid).collect(),
        servers: servers.filter_map(|id| id.parse().ok()).collect(),
    }
}
