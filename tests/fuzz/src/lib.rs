//! Feeds ddlgate's readers arbitrary bytes. `run` does so with libFuzzer, and `tests/bad_input.rs` without it.

mod seeds;
pub mod targets;

pub struct Target {
    pub name: &'static str,
    /// Gives the number of things that the reader accepted. It panics only if it has found a fault.
    pub read: fn(&[u8]) -> usize,
    /// Inputs that are made from the project's cases and fixtures.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static TARGETS: [Target; 5] = [
    Target { name: "ddl", read: targets::ddl::read, seeds: seeds::ddl::all },
    Target { name: "binlog", read: targets::binlog::read, seeds: seeds::binlog::all },
    Target { name: "csv", read: targets::data_file::read_csv, seeds: seeds::data_file::csv },
    Target { name: "canal-json", read: targets::data_file::read_canal_json, seeds: seeds::data_file::canal_json },
    Target { name: "backup", read: targets::backup::read, seeds: seeds::backup::all },
];

impl Target {
    pub fn named(name: &str) -> &'static Self {
        TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("there is no target {name:?}"))
    }
}
