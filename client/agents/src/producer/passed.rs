//! Events that an operator has let the readers of a log pass.

use ddlgate_binlog::{GtidPosition, POSITIONS_PER_TRANSACTION};
use ddlgate_client::{Client, GapKind};

use crate::error::Result;

/// Whether `ddlgate producer pass` has put a gap between this place and the next transaction.
pub(crate) async fn is_passed(client: &Client, feed: &str, after: &GtidPosition) -> Result<bool> {
    let between = after.position() + 1..after.position() + POSITIONS_PER_TRANSACTION;
    let kept_from = client.status(feed).await?.compacted_through + 1;
    let ddls = client.ddls(feed, between.start.max(kept_from)).await?;
    let mut gaps = ddls.iter().take_while(|ddl| between.contains(&ddl.position)).filter_map(|ddl| ddl.gap.as_ref());
    Ok(gaps.any(|gap| gap.kind() == GapKind::PassedEvent))
}
