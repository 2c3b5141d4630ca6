//! How many rows the source's log has, for a tier that takes them from a queue and must know when it has them all.

use ddlgate_proto::v1::{self as proto, ListRowCountsResponse, Mark, PlacedOffset};

use crate::{Client, Result, connection::call};

impl Client {
    /// Up to so many of a tier's marks, from the last one at or below a position on, or else from the first. With them
    /// come the offsets that the tier has [asked for](crate::Consumer::request_row_counts).
    pub async fn row_counts(&self, feed: &str, tier: &str, from: u64, marks: u16) -> Result<ListRowCountsResponse> {
        let (feed, tier, page_size) = (feed.into(), tier.into(), marks.into());
        let request = proto::ListRowCountsRequest { feed, tier, page_size, from_position: from };
        call!(self.connection, row_count.list_row_counts, request).await
    }
}

/// Reports row counts under the epoch of a [`crate::Producer`], while that goes on with its own calls.
#[derive(Debug, Clone)]
pub struct RowCountReporter {
    pub(crate) client: Client,
    pub(crate) request: proto::ReportRowCountsRequest,
}

impl RowCountReporter {
    /// Stores stable marks for a tier and answers its offsets, all or none. Returns how many marks the tier has.
    pub async fn report(&self, tier: &str, marks: Vec<Mark>, offsets: Vec<PlacedOffset>) -> Result<u64> {
        let request = proto::ReportRowCountsRequest { tier: tier.into(), marks, offsets, ..self.request.clone() };
        Ok(call!(self.client.connection, row_count.report_row_counts, request).await?.marks)
    }
}
