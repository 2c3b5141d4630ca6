//! What a server's variables mean for the agents.

use std::collections::HashMap;

use ddlgate_client::{Dialect, proto::GetStatusResponse};
use ddlgate_mysql::{Database, log_filters::LogFilters, wire::Login};

use super::{
    Findings, Level, name_of,
    retention::{self, OnRds},
    schemas,
};
use crate::error::Result;

/// A variable, the value that it should have, and what happens otherwise. A server that lacks it is not judged.
type Advice = (&'static str, &'static str, &'static str);

const FOR_SOURCES: &[Advice] = &[
    ("binlog_format", "ROW", "tail stops at a write that is logged as a statement and can touch its tables"),
    ("binlog_row_image", "FULL", "tail prints only the columns that are logged"),
    ("binlog_checksum", "CRC32", "a damaged event can pass unnoticed"),
    ("sync_binlog", "1", "a crash of the machine can lose events that the feed has, which takes a rewind"),
    ("gtid_strict_mode", "ON", "a GTID can go backwards, which stops the producer"),
];

pub(super) struct Settings {
    pub dialect: Dialect,
    variables: HashMap<String, String>,
    /// `None` if the user may not see them.
    pub filters: Option<LogFilters>,
    pub on_rds: Option<OnRds>,
}

impl Settings {
    pub async fn of(database: &Database) -> Result<(Self, Login)> {
        let (mut session, dialect, _) = database.connect_to_any().await?;
        // A path among them need not be UTF-8.
        let variables = session.rows::<(String, Option<Vec<u8>>)>("SHOW GLOBAL VARIABLES").await?.into_iter();
        let variables =
            variables.map(|(name, value)| (name, String::from_utf8_lossy(&value.unwrap_or_default()).into()));
        let filters = LogFilters::of(&mut session).await?;
        let mut settings = Self { dialect, variables: variables.collect(), filters, on_rds: None };
        let is_rds = settings.get("basedir").starts_with("/rdsdbbin") || settings.has("aurora_version");
        settings.on_rds = OnRds::of(&mut session, is_rds).await;
        Ok((settings, session.login().clone()))
    }

    pub fn has(&self, name: &str) -> bool {
        self.variables.contains_key(name)
    }

    pub fn get(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn want(&self, (name, wanted, otherwise): Advice, level: Level, findings: &mut Findings) -> bool {
        match self.get(name) {
            "" => return true,
            value if value == wanted => findings.add(name, Level::Fine, value),
            value => findings.add(name, level, format!("it is {value}, so {otherwise}; set it to {wanted}")),
        }
        self.get(name) == wanted
    }

    /// Returns whether there is a log to read.
    pub fn judge_source(&self, is_one_of_several: bool, findings: &mut Findings) -> bool {
        if !self.want(("log_bin", "ON", "there is nothing to read"), Level::Failure, findings) {
            return false;
        }
        for advice in FOR_SOURCES {
            self.want(*advice, Level::Warning, findings);
        }
        let level = if is_one_of_several { Level::Failure } else { Level::Warning };
        self.want(("gtid_mode", "ON", "the feed cannot follow a failover"), level, findings);
        let relays = if self.has("log_replica_updates") { "log_replica_updates" } else { "log_slave_updates" };
        if self.get("wsrep_on") == "ON" {
            self.want((relays, "ON", "its log lacks what the other Galera nodes write"), Level::Failure, findings);
        } else if is_one_of_several {
            self.want((relays, "ON", "its log lacks what it applied before its promotion"), level, findings);
        }
        retention::judge(self, findings);
        schemas::judge(self, findings);
        const FRAGMENTS: &str = "binlog_row_event_fragment_threshold";
        if self.has(FRAGMENTS) {
            let message = format!("{}; tail joins the pieces of a larger rows event", self.get(FRAGMENTS));
            findings.add(FRAGMENTS, Level::Fine, message);
        }
        if self.get("binlog_storage_engine").is_empty() {
            return true;
        }
        let problem =
            "the log is kept in a storage engine, whose stream does not show where a file begins or a server crashed";
        findings.add(
            "binlog_storage_engine",
            Level::Failure,
            format!("{problem}; start the server without this option"),
        );
        false
    }

    pub fn hold_against(&self, feed: &GetStatusResponse, findings: &mut Findings) {
        let ignores_case = self.get("lower_case_table_names") != "0";
        if feed.dialect() != self.dialect {
            let (own, of_feed) = (name_of(self.dialect), name_of(feed.dialect()));
            let message = format!("the server is {own}, and the feed is for {of_feed}; give it a feed of its own");
            findings.add("feed_settings", Level::Failure, message);
        } else if feed.ignore_name_case != ignores_case {
            let message = "its lower_case_table_names does not fit the feed's ignore_name_case; check --feed, or \
                           use a server that is set as the feed's first source was";
            findings.add("feed_settings", Level::Warning, message);
        } else {
            findings.add("feed_settings", Level::Fine, "the dialect and the case of names are the feed's");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The servers that the suite runs have none of these.
    #[test]
    fn the_settings_of_mariadb_12_galera_percona_and_rds_are_judged() {
        let amiss = |variables: &[(&str, &str)], on_rds| {
            let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
            let mut findings = Findings::default();
            Settings { dialect: Dialect::Mariadb, variables, filters: None, on_rds }.judge_source(false, &mut findings);
            findings.amiss()
        };
        let defaults = [("binlog_storage_engine", ""), ("binlog_row_event_fragment_threshold", "1073741824")];
        assert_eq!(amiss(&defaults, Some(OnRds::Hours(24.0))), [""; 0]);
        assert_eq!(amiss(&[("binlog_storage_engine", "innodb")], None), ["binlog_storage_engine"]);
        assert_eq!(amiss(&[("wsrep_on", "ON"), ("log_slave_updates", "OFF")], None), ["log_slave_updates"]);
        assert_eq!(amiss(&[("binlog_space_limit", "1000")], None), ["log_size_limit"]);
        assert_eq!(amiss(&[], Some(OnRds::Hidden)), ["log_retention"]);
    }
}
