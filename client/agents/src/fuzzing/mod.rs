//! The readers without their connections, for tests/fuzz.

mod binlog;

pub use self::binlog::{Log, read_binlog};
