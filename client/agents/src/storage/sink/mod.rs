//! What the agent adds to [`ddlgate_mysql::sink`]: a writer of net changes, TiDB's DDLs, and the progress of lanes.

mod batch;
mod ddl;
mod lanes;
mod writer;

pub(crate) use batch::{BATCH_BYTES, Batch, Origin, Part, Rules, weight_of};
pub(crate) use ddl::TidbDdl;
pub(super) use lanes::{LANES, SavedLane};
pub(crate) use writer::Writer;
