//! Row changes that were logged as statements, and so cannot be decoded. They may be passed only if it is sure that they
//! changed no table of the sink's.

mod reach;
pub(super) mod triggers;

pub(super) use reach::StatementScope;
