//! Positions in the source's own form.

use std::collections::HashMap;

use ddlgate_agents::{GtidPosition, POSITIONS_PER_TRANSACTION};
use ddlgate_client::{Dialect, proto::GetStatusResponse};
use jiff::{SignedDuration, Timestamp};

/// A TiDB timestamp is Unix milliseconds, and this many bits of a counter.
const TSO_COUNTER_BITS: u32 = 18;

pub fn parse(dialect: Dialect, text: &str) -> Result<u64, String> {
    let (own_form, example) = match dialect {
        Dialect::Mariadb => (mariadb_gtids(text), ", or a GTID position such as 0-1-12"),
        Dialect::Mysql => (mysql_gtid_set(text).or_else(|| mysql_file_offset(text)), ", a GTID set, or FILE:OFFSET"),
        _ => (None, ", such as a commit TSO"),
    };
    text.parse()
        .ok()
        .or(own_form)
        .ok_or_else(|| format!("{text:?} is no position of this feed; give a number{example}"))
}

fn mariadb_gtids(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.trim().is_empty()).as_ref().map(GtidPosition::position)
}

/// `UUID[:TAG]:1-5:7,UUID:…`
fn mysql_gtid_set(text: &str) -> Option<u64> {
    let mut transactions = 0u64;
    for server in text.split(',') {
        let (uuid, parts) = server.trim().split_once(':')?;
        if uuid.len() != 36 || !uuid.chars().all(|letter| letter.is_ascii_hexdigit() || letter == '-') {
            return None;
        }
        let is_tag = |part: &&str| part.starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '_');
        for interval in parts.split(':').filter(|part| !is_tag(part)) {
            let (first, last) = interval.split_once('-').unwrap_or((interval, interval));
            let length = last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)?;
            transactions = transactions.checked_add(length)?.checked_add(1)?;
        }
    }
    transactions.checked_mul(POSITIONS_PER_TRANSACTION)
}

fn mysql_file_offset(text: &str) -> Option<u64> {
    let (file, offset) = text.rsplit_once(':')?;
    let number: u32 = file.rsplit_once('.')?.1.parse().ok()?;
    Some(u64::from(number) << 32 | u64::from(offset.parse::<u32>().ok()?))
}

/// Shows the positions of one feed. A sum of GTIDs cannot be taken apart, so it relies on what agents have reported.
pub struct Positions {
    dialect: Dialect,
    reported: HashMap<u64, String>,
}

impl Positions {
    pub fn of(status: &GetStatusResponse) -> Self {
        let mut positions = Self { dialect: status.dialect(), reported: HashMap::new() };
        for consumer in status.tiers.iter().flat_map(|tier| &tier.consumers) {
            positions.learn(consumer.seen_through, &consumer.source_position);
        }
        for producer in &status.producers {
            positions.learn(producer.watermark, &producer.source_position);
        }
        positions
    }

    fn learn(&mut self, position: u64, own_form: &str) {
        if !own_form.is_empty() {
            self.reported.insert(position, own_form.into());
        }
    }

    /// `reported` is what came with this very position, and may be empty.
    pub fn own_form(&self, position: u64, reported: &str) -> Option<String> {
        let as_time = || Timestamp::from_millisecond((position >> TSO_COUNTER_BITS) as i64).ok();
        match self.reported.get(&position) {
            _ if !reported.is_empty() => Some(reported.into()),
            Some(known) => Some(known.clone()),
            None if self.dialect == Dialect::Tidb && position >> TSO_COUNTER_BITS > 0 => Some(as_time()?.to_string()),
            None => None,
        }
    }

    pub fn show(&self, position: u64, reported: &str) -> String {
        match self.own_form(position, reported) {
            Some(own_form) => format!("{position} ({own_form})"),
            None if self.dialect == Dialect::Mariadb && position >= POSITIONS_PER_TRANSACTION => {
                format!("{position} (transaction {})", position / POSITIONS_PER_TRANSACTION)
            }
            None => position.to_string(),
        }
    }

    pub fn show_lag(&self, lag: u64) -> String {
        match (self.dialect, lag.div_ceil(POSITIONS_PER_TRANSACTION)) {
            (_, 0) => "none".into(),
            (Dialect::Mariadb, 1) => "1 transaction".into(),
            (Dialect::Mariadb, transactions) => format!("{transactions} transactions"),
            (Dialect::Tidb, _) if lag >> TSO_COUNTER_BITS > 0 => {
                format!("{:#}", SignedDuration::from_millis((lag >> TSO_COUNTER_BITS) as i64))
            }
            _ => lag.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn each_dialect_reads_its_own_form_and_a_number() {
        assert_eq!(parse(Dialect::Tidb, "464822157439664147"), Ok(464_822_157_439_664_147));
        assert_eq!(parse(Dialect::Mariadb, "0-1-12,1-2-3"), Ok(150));
        assert_eq!(parse(Dialect::Mysql, &format!("{UUID}:1-5:7:tag:1-2,\n{UUID}:9")), Ok(90));
        assert_eq!(parse(Dialect::Mysql, "my.host-bin.1000000:154"), Ok((1_000_000 << 32) + 154));
    }

    #[test]
    fn another_dialects_form_is_refused() {
        let backwards = format!("{UUID}:5-1");
        for (dialect, text) in [
            (Dialect::Tidb, "0-1-12"),
            (Dialect::Mariadb, "bin.000001:4"),
            (Dialect::Mariadb, ""),
            (Dialect::Mysql, &backwards),
        ] {
            assert!(parse(dialect, text).unwrap_err().contains("is no position"), "{text}");
        }
    }

    #[test]
    fn a_tso_shows_as_a_time() {
        let positions = Positions { dialect: Dialect::Tidb, reported: HashMap::new() };
        assert_eq!(positions.show(1_700_000_000_500 << 18 | 7, ""), "445644800131072007 (2023-11-14T22:13:20.5Z)");
        assert_eq!(positions.show_lag(90_000 << 18), "1m 30s");
    }
}
