//! The readers without their connections, for tests/fuzz.

pub use crate::{
    binlog::fuzzing::{Log, read_binlog},
    storage::fuzzing::{DataFile, read_data_file},
};
