//! Row changes that were logged as statements, and so cannot be printed. They may be passed only if it is sure that they
//! changed no table that is printed.

mod cascades;
mod reach;
mod triggers;

pub(super) use reach::Reach;
