//! The keys under which files without commit-ts are declared.

use ddlgate_client::{File, Key};
use ddlgate_ticdc::Lane;

/// Well within the coordinator's limit for a lane's name.
const STEM_CHARS: usize = 100;

/// Begins with the date, so that the names of one writer's lanes sort as it wrote them.
pub(super) fn lane_name(lane: &Lane) -> String {
    let short = |text: &str| text.chars().filter(char::is_ascii_graphic).take(STEM_CHARS).collect::<String>();
    let id = crc32fast::hash(lane.id().as_bytes());
    format!("{}/{}/{}#{id:08x}", lane.date, short(&lane.partition), short(&lane.stem).replace('+', ""))
}

/// A `suffix` gives a key of its own to a file whose plain key may be marked already.
pub(super) fn file_key(lane: &Lane, version: u64, number: u64, suffix: Option<String>) -> Key {
    let name = lane_name(lane) + &suffix.map(|suffix| format!("+{suffix}")).unwrap_or_default();
    File::new(lane.table.clone(), version, number).in_lane(name).into()
}

pub(super) fn lane_name_in(file: &File) -> &str {
    file.lane.split('+').next().unwrap_or_default()
}
