//! The rules of `docs/protocol.md`, tried on the core alone.

mod anchors;
mod clearance;
mod compaction;
mod epochs;
mod format;
mod limits;
mod player;
mod properties;
mod records;
mod sharing;
mod twins;

use std::fs;

use player::Player;

#[test]
fn transcripts() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/transcripts")).unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    let mut mistakes = Vec::new();
    for path in paths {
        let found = Player::default().play(&fs::read_to_string(&path).unwrap());
        mistakes.extend(found.into_iter().map(|mistake| format!("{}, {mistake}", path.file_name().unwrap().display())));
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}
