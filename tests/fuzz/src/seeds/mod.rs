//! The inputs from which the fuzzer starts.

pub mod backup;
pub mod binlog;
pub mod data_file;
pub mod ddl;
mod grammar;

use std::{
    fs,
    path::{Path, PathBuf},
};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The contents of the files whose names have this in them, in the order of their names.
fn files(folder: &str, in_name: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(in_project(folder)).expect(folder).map(|entry| entry.expect(folder));
    let entries = entries.filter(|entry| entry.file_name().to_string_lossy().contains(in_name));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    assert!(!paths.is_empty(), "{folder} has no {in_name}");
    paths.iter().map(|path| fs::read(path).expect(folder)).collect()
}

fn texts(folder: &str, in_name: &str) -> Vec<String> {
    files(folder, in_name).iter().map(|file| String::from_utf8_lossy(file).into()).collect()
}
