//! What a server's variables mean for the agents.

use std::collections::HashMap;

use ddlgate_client::{Dialect, proto::GetStatusResponse};
use mysql_async::Row;

use super::{Findings, Level, name_of};
use crate::{Database, error::Result};

const DAY_SECONDS: f64 = 86_400.0;

/// A variable, the value that it should have, and what happens otherwise. A server that lacks it is not judged.
type Advice = (&'static str, &'static str, &'static str);

const FOR_SOURCES: &[Advice] = &[
    ("binlog_format", "ROW", "tail stops at rows that are logged as statements"),
    ("binlog_row_image", "FULL", "tail prints only the columns that are logged"),
    ("binlog_checksum", "CRC32", "a damaged event can pass unnoticed"),
    ("sync_binlog", "1", "a crash of the machine can lose events that the feed has, which takes a rewind"),
    ("gtid_strict_mode", "ON", "a GTID can go backwards, which stops the producer"),
];

pub(super) struct Settings {
    dialect: Dialect,
    variables: HashMap<String, String>,
    /// `None` if the user may not see them.
    filters: Option<String>,
}

impl Settings {
    pub async fn of(database: &Database) -> Result<Self> {
        let (mut session, dialect, _) = database.connect_to_any().await?;
        // A path among them need not be UTF-8.
        let variables = session.rows::<(String, Option<Vec<u8>>)>("SHOW GLOBAL VARIABLES").await?.into_iter();
        let variables =
            variables.map(|(name, value)| (name, String::from_utf8_lossy(&value.unwrap_or_default()).into()));
        let is_new = dialect == Dialect::Mysql && session.0.server_version() >= (8, 2, 0);
        let status = session.rows::<Row>(if is_new { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" }).await;
        let filters = status.ok().and_then(|mut rows| rows.pop()).map(|row| {
            let lists = ["Binlog_Do_DB", "Binlog_Ignore_DB"].map(|name| (name, row.get_opt::<String, _>(name)));
            let set =
                lists.into_iter().filter_map(|(name, list)| Some((name, list?.ok().filter(|list| !list.is_empty())?)));
            set.map(|(name, list)| format!("{}={list}", name.to_lowercase())).collect::<Vec<_>>().join(" and ")
        });
        Ok(Self { dialect, variables: variables.collect(), filters })
    }

    pub fn get(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    fn want(&self, (name, wanted, otherwise): Advice, level: Level, findings: &mut Findings) -> bool {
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
        if is_one_of_several {
            let name =
                if self.get("log_replica_updates").is_empty() { "log_slave_updates" } else { "log_replica_updates" };
            self.want((name, "ON", "its log lacks what it applied before its promotion"), level, findings);
        }
        self.judge_retention(findings);
        match self.filters.as_deref() {
            Some("") => findings.add("binlog_filters", Level::Fine, "none"),
            Some(filters) => {
                let problem = "leaves DDLs out of the log by their session's database, so schemas can go wrong";
                findings.add("binlog_filters", Level::Warning, format!("{filters} {problem}; filter on the replicas"));
            }
            None => findings.add("binlog_filters", Level::Fine, "not checked, since that takes REPLICATION CLIENT"),
        }
        true
    }

    fn judge_retention(&self, findings: &mut Findings) {
        let number = |name| self.get(name).parse::<f64>().ok().filter(|number| *number > 0.0);
        let seconds =
            number("binlog_expire_logs_seconds").or(number("expire_logs_days").map(|days| days * DAY_SECONDS));
        match seconds.filter(|_| self.get("binlog_expire_logs_auto_purge") != "OFF") {
            None => findings.add("log_retention", Level::Fine, "logs do not expire"),
            Some(seconds) if seconds >= DAY_SECONDS => {
                findings.add("log_retention", Level::Fine, format!("{:.0} days", seconds / DAY_SECONDS));
            }
            Some(seconds) => {
                let problem = "an agent that is down for longer cannot go on; raise binlog_expire_logs_seconds";
                findings.add("log_retention", Level::Warning, format!("logs expire after {seconds} s, and {problem}"));
            }
        }
    }

    pub fn judge_replica(&self, findings: &mut Findings) {
        if self.dialect == Dialect::Mariadb && self.get("binlog_format") == "STATEMENT" {
            let problem = "it is STATEMENT, so the guard holds back while the log has non-transactional changes";
            findings.add("binlog_format", Level::Warning, format!("{problem}; set it to ROW or MIXED"));
        }
    }

    pub fn hold_against(&self, feed: &GetStatusResponse, findings: &mut Findings) {
        let ignores_case = self.get("lower_case_table_names") != "0";
        if feed.dialect() != self.dialect {
            let (own, of_feed) = (name_of(self.dialect), name_of(feed.dialect()));
            let message = format!("the server is {own}, and the feed is for {of_feed}; give it a feed of its own");
            findings.add("feed_settings", Level::Failure, message);
        } else if feed.ignore_name_case != ignores_case {
            let message = "its lower_case_table_names does not fit the feed's ignore_name_case; start a new feed";
            findings.add("feed_settings", Level::Warning, message);
        } else {
            findings.add("feed_settings", Level::Fine, "the dialect and the case of names are the feed's");
        }
    }
}
