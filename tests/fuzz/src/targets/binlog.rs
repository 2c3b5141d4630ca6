//! A byte that chooses the kind of log, and then events. Their sizes and checksums are put right, unless that byte has
//! its highest bit set.

use ddlgate_agents::fuzzing::{Log, read_binlog};

use super::{pick, split};

pub const BETWEEN_EVENTS: &[u8] = b"\xFE\xED\xFE";
pub const HEADER_BYTES: usize = 19;
pub const SIZE: std::ops::Range<usize> = 9..13;
const KIND: usize = 4;
const FLAGS: usize = 17;
const FORMAT_DESCRIPTION: u8 = 15;

/// Gives the number of DDLs, restarts and rows that came out.
pub fn read(input: &[u8]) -> usize {
    let Some((&choice, events)) = input.split_first() else { return 0 };
    let mut has_checksums = false;
    let events = split(events, BETWEEN_EVENTS).map(<[u8]>::to_vec).map(|mut event| {
        if choice < 0x80 && event.len() >= HEADER_BYTES {
            mend(&mut event, &mut has_checksums);
        }
        event
    });
    read_binlog(pick(&[Log::MariaDb, Log::MySql, Log::MySqlWithoutGtids], choice & 0x7F), events)
}

fn mend(event: &mut [u8], has_checksums: &mut bool) {
    let size = event.len();
    event[SIZE].copy_from_slice(&(size as u32).to_le_bytes());
    if event[KIND] == FORMAT_DESCRIPTION {
        *has_checksums = event[size - 5] == 1;
        // The checksum leaves out the flag of a file that is in use.
        event[FLAGS] &= !1;
    }
    if *has_checksums {
        let (checked, sum) = event.split_at_mut(size - 4);
        sum.copy_from_slice(&crc32fast::hash(checked).to_le_bytes());
    }
}
