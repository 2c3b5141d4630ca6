//! What a feed's status says of its producers.

use ddlgate_client::proto::GetStatusResponse;

use crate::GtidPosition;

/// Where the feed's producers stand in their sources' logs. One that has not said so, or has an empty log, is left out.
pub(crate) fn positions(feed: &GetStatusResponse) -> impl Iterator<Item = GtidPosition> {
    let texts = feed.producers.iter().map(|producer| &producer.source_position);
    texts.filter(|text| !text.is_empty()).filter_map(|text| text.parse().ok())
}

/// False between a feed's creation and its producer's first report, when nothing tells yet whose log the feed follows.
pub(crate) fn have_reported(feed: &GetStatusResponse) -> bool {
    feed.stable_watermark > feed.initial_watermark || feed.producers.iter().any(|one| !one.source_position.is_empty())
}

/// Whether the feed's positions are offsets in the files of a MySQL, as they are if it began without GTIDs.
pub(crate) fn count_by_offsets(feed: &GetStatusResponse) -> bool {
    positions(feed).any(|read| read.as_offset().is_some())
}
