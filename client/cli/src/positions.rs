//! Positions in the source's own form.

use std::collections::HashMap;

use ddlgate_agents::{GtidPosition, POSITIONS_PER_TRANSACTION};
use ddlgate_client::{Dialect, proto::GetStatusResponse};
use jiff::{SignedDuration, Timestamp};

/// A TiDB timestamp is Unix milliseconds, and this many bits of a counter.
const TSO_COUNTER_BITS: u32 = 18;

pub fn parse(dialect: Dialect, text: &str) -> Result<u64, String> {
    let in_log = |is_of_mysql| {
        let place = text.parse::<GtidPosition>().ok().filter(|_| !text.trim().is_empty());
        place.filter(|place| place.is_of_mysql() == is_of_mysql).as_ref().map(GtidPosition::position)
    };
    let (own_form, example) = match dialect {
        Dialect::Mariadb => (in_log(false), ", or a GTID position such as 0-1-12"),
        Dialect::Mysql => (in_log(true), ", a GTID set, or FILE:OFFSET"),
        _ => (None, ", such as a commit TSO"),
    };
    text.parse()
        .ok()
        .or(own_form)
        .ok_or_else(|| format!("{text:?} is no position of this feed; give a number{example}"))
}

/// Shows the positions of one feed. A sum of GTIDs cannot be taken apart, so it relies on what agents have reported.
pub struct Positions {
    dialect: Dialect,
    /// A MySQL feed may go by offsets, and only what an agent has reported tells.
    counts_transactions: bool,
    reported: HashMap<u64, String>,
}

impl Positions {
    pub fn of(status: &GetStatusResponse) -> Self {
        let mut positions = Self {
            dialect: status.dialect(),
            counts_transactions: status.dialect() == Dialect::Mariadb,
            reported: HashMap::new(),
        };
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
            // A file's name has a dot, and a GTID set has none.
            self.counts_transactions |=
                self.dialect == Dialect::Mysql && own_form.contains(':') && !own_form.contains('.');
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
            None if self.counts_transactions && position >= POSITIONS_PER_TRANSACTION => {
                format!("{position} (transaction {})", position / POSITIONS_PER_TRANSACTION)
            }
            None => position.to_string(),
        }
    }

    pub fn show_lag(&self, lag: u64) -> String {
        match (self.dialect, lag.div_ceil(POSITIONS_PER_TRANSACTION)) {
            (_, 0) => "none".into(),
            (_, 1) if self.counts_transactions => "1 transaction".into(),
            (_, transactions) if self.counts_transactions => format!("{transactions} transactions"),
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
        let positions = Positions { dialect: Dialect::Tidb, counts_transactions: false, reported: HashMap::new() };
        assert_eq!(positions.show(1_700_000_000_500 << 18 | 7, ""), "445644800131072007 (2023-11-14T22:13:20.5Z)");
        assert_eq!(positions.show_lag(90_000 << 18), "1m 30s");
    }
}
