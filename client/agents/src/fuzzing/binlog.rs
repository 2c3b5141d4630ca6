//! Events from memory, through the producer's reader and through `tail`'s.

use ddlgate_binlog::{
    event::{Framing, Unpacker},
    gtid::FileOffset,
};
use ddlgate_mysql::charsets::Charsets;
use ddlgate_sql::Dialect;

use crate::{
    producer::{reader::Reader, resume_point::ResumePoint},
    tail::fuzzing::Lines,
};

#[derive(Debug, Clone, Copy)]
pub enum Log {
    MariaDb,
    MySql,
    MySqlWithoutGtids,
}

/// Gives the number of entries and lines that came out. Each reader stops at its first refusal, as the agents do.
pub fn read_binlog(log: Log, mut events: impl Iterator<Item = Vec<u8>>) -> usize {
    let (dialect, offset) = match log {
        Log::MariaDb => (Dialect::MariaDb, None),
        Log::MySql => (Dialect::MySql, None),
        Log::MySqlWithoutGtids => (Dialect::MySql, FileOffset::beginning_of("bin.000001").ok()),
    };
    let (mut unpacker, mut framing) = (Unpacker::default(), Framing::new(dialect, offset, Default::default()));
    let collations = [(8, "latin1"), (13, "sjis"), (28, "gbk"), (32, "armscii8"), (45, "utf8mb4"), (63, "binary")];
    let charsets = Charsets::new(collations.map(|(id, set)| (id, format!("{set}_bin"), set.into())).into());
    let mut reader = Reader::new(Default::default(), charsets);
    let mut lines = Lines::new();
    let (mut is_producing, mut is_tailing, mut count) = (true, true, 0);
    while is_producing || is_tailing {
        let Some(event) = framing.pop() else {
            let event = match unpacker.is_inflating() {
                true => Some(unpacker.inflate()),
                false => events.next().map(|event| unpacker.unpack(event.into())),
            };
            let Some(event) = event else { break };
            framing.push(event);
            continue;
        };
        is_producing = is_producing && reader.read(&event).map(|entries| count += entries.len()).is_ok();
        is_tailing = is_tailing && lines.read(&event).map(|lines| count += lines).is_some();
    }
    let token = reader.resume_point().to_string();
    assert!(token.parse::<ResumePoint>().is_ok(), "a producer could not resume from {token:?}");
    count
}
