//! The coordinator beside etcd and a bare echo, through one client.

mod calls;
mod cluster;
pub mod echo;
mod etcd;
mod feed;
mod measure;
mod size;

pub use calls::{RATIOS as CALLS, compare as calls};
pub use cluster::compare as cluster;
pub use size::compare as size;

/// By name. Higher is better for ddlgate.
pub type Ratios = Vec<(&'static str, f64)>;
