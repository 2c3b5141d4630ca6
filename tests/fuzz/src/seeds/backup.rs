//! The frozen fixtures, and the feeds that the core's transcripts pass through.

#[path = "../../../../server/core/tests/rules/player/mod.rs"]
#[allow(dead_code, reason = "only the records are wanted, and not the answers")]
mod player;

use ddlgate_migrations::Format;
use player::Player;

use super::{files, texts};
use crate::targets::backup::AFTER_FIELD;

const CHECKSUM_BYTES: usize = 32;
const CALLS_PER_SEED: usize = 8;

pub fn all() -> Vec<Vec<u8>> {
    let mut seeds = files(&format!("migrations/fixtures/format-{}", Format::CURRENT), "backup");
    seeds.iter_mut().for_each(|file| file.truncate(file.len() - CHECKSUM_BYTES));
    for records in texts("migrations/fixtures", &format!("format-{}.txt", Format::CURRENT)) {
        seeds
            .push(seed(records.lines().flat_map(|line| line.split(' ')).map(|field| hex::decode(field).expect(field))));
    }
    for transcript in texts("server/core/tests/transcripts", ".txt") {
        let mut player = Player::default();
        for (number, call) in (1..).zip(transcript.lines().filter_map(|line| line.strip_prefix("> "))) {
            player.call(call);
            if number % CALLS_PER_SEED == 0 {
                seeds.push(seed(player.records.clone().into_iter().flat_map(<[_; 2]>::from)));
            }
        }
    }
    seeds
}

fn seed(fields: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    fields.flat_map(|field| [&field, AFTER_FIELD].concat()).collect()
}
