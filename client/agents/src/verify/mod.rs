//! Compares a feed's catalog with the tables of a live server.

mod compare;
mod defaults;
mod difference;
mod literals;
mod live;

pub use compare::compare;
pub use difference::{Aspect, Difference};
pub use live::{LiveServer, LiveTable};
