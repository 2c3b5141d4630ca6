//! Positions in the source's own form.

use std::collections::HashMap;

use ddlgate_agents::known_positions;
use ddlgate_binlog::{GtidPosition, POSITIONS_PER_TRANSACTION, gtid::KnownPositions};
use ddlgate_client::{Client, Dialect, proto::GetStatusResponse};
use jiff::{SignedDuration, Timestamp};

use crate::Result;

/// A TiDB timestamp is Unix milliseconds, and this many bits of a counter.
const TSO_COUNTER_BITS: u32 = 18;

/// A position as a person gave it.
pub struct Given {
    pub position: u64,
    /// Unless it was a number.
    pub place: Option<GtidPosition>,
}

impl Given {
    /// Refuses what does not fit the feed's history and spelling.
    pub async fn in_feed(client: &Client, feed: &str, status: &GetStatusResponse, text: &str) -> Result<Self> {
        Self::checked(client, feed, status, text, false).await
    }

    /// The same for a position that a server printed.
    pub async fn in_dump(client: &Client, feed: &str, status: &GetStatusResponse, text: &str) -> Result<Self> {
        Self::checked(client, feed, status, text, true).await
    }

    /// For a feed that has no history yet.
    pub fn in_new_feed(dialect: Dialect, text: &str) -> Result<Self> {
        Self::parse(dialect, text)?.against(&KnownPositions::default(), text, false)
    }

    async fn checked(
        client: &Client,
        feed: &str,
        status: &GetStatusResponse,
        text: &str,
        is_whole: bool,
    ) -> Result<Self> {
        let given = Self::parse(status.dialect(), text)?;
        let ddls = if given.place.is_some() { client.kept_ddls(feed, 0).await? } else { Vec::new() };
        given.against(&known_positions(status, &ddls), text, is_whole)
    }

    fn against(self, known: &KnownPositions, text: &str, is_whole: bool) -> Result<Self> {
        let Some(place) = self.place else { return Ok(self) };
        let place = known
            .place(place, is_whole)
            .map_err(|problem| format!("{text:?} is no position of this feed: {problem}"))?;
        Ok(Self { position: place.position(), place: Some(place) })
    }

    fn parse(dialect: Dialect, text: &str) -> Result<Self> {
        if let Ok(position) = text.parse() {
            return Ok(Self { position, place: None });
        }
        let in_log = |is_of_mysql| {
            let place = text.parse::<GtidPosition>().ok().filter(|_| !text.trim().is_empty());
            place.filter(|place| place.is_of_mysql() == is_of_mysql)
        };
        let (place, example) = match dialect {
            Dialect::Mariadb => (in_log(false), ", or a GTID position such as 0-1-12"),
            Dialect::Mysql => (in_log(true), ", a GTID set, or FILE:OFFSET"),
            _ => (None, ", such as a commit TSO"),
        };
        let place = place.ok_or_else(|| format!("{text:?} is no position of this feed; give a number{example}"))?;
        Ok(Self { position: place.position(), place: Some(place) })
    }
}

/// The position that a flag means, if it is given.
pub async fn of_flag(
    client: &Client,
    feed: &str,
    status: &GetStatusResponse,
    flag: Option<&str>,
) -> Result<Option<u64>> {
    let Some(text) = flag else { return Ok(None) };
    Ok(Some(Given::in_feed(client, feed, status, text).await?.position))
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

    fn parse(dialect: Dialect, text: &str) -> std::result::Result<u64, String> {
        Given::in_new_feed(dialect, text).map(|given| given.position).map_err(|error| error.to_string())
    }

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
