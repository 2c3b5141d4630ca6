//! The gRPC API of ddlgate, generated from the `.proto` files beside this crate.
//!
//! Agents written in Rust will want `ddlgate-client`, which joins, retries and waits on top of these types.

mod reason;
mod source_position;
mod transaction;

/// The metadata with which a repair or `ReportLostTail` runs at most once. Its value is the same for every repeat of a
/// call, and for no other call.
pub const CALL_ID_HEADER: &str = "ddlgate-call-id";

pub use reason::{ERROR_DOMAIN, Reason};
pub use transaction::{Placement, Transaction};

/// The package `ddlgate.v1`. Messages gain fields over time, so build them with `..Default::default()`.
pub mod v1 {
    tonic::include_proto!("ddlgate.v1");
}

/// The encoded descriptors of the API, for server reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
