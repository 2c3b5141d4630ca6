//! The settings of a replica that decide whether it heals, and whether the tiers below it stay right.

use ddlgate_client::Dialect;
use ddlgate_mysql::{Database, replication::status_statement, text_in};
use mysql_async::Row;

use super::{Findings, Level, Settings};
use crate::error::Result;

/// The servers' default. Until then, a replica does not notice a source that has vanished in silence.
const LONGEST_NET_TIMEOUT: u64 = 60;

/// A row of the replica's status.
pub(super) struct Link(Row);

impl Link {
    /// Those that bring the feed: the one that is named, or else all.
    pub async fn all_of(database: &Database, connection: Option<&str>) -> Result<Vec<Self>> {
        let (mut session, ..) = database.connect_to_any().await?;
        let links = session.rows(status_statement(&session)).await?.into_iter().map(Self);
        Ok(links
            .filter(|link| connection.is_none_or(|name| link.get(&["Connection_name", "Channel_Name"]) == name))
            .collect())
    }

    pub fn source_id(&self) -> String {
        self.get(&["Master_Server_Id", "Source_Server_Id"])
    }

    /// The column with one of these names.
    fn get(&self, names: &[&str]) -> String {
        names.iter().find_map(|name| text_in(&self.0, name)).unwrap_or_default()
    }
}

/// `is_relay` says whether another of the given replicas follows this one.
pub(super) fn judge(settings: &Settings, links: &[Link], is_relay: bool, findings: &mut Findings) {
    let named = |new: &'static str, old: &'static str| if settings.has(new) { new } else { old };
    if settings.dialect == Dialect::Mariadb {
        if settings.get("binlog_format") == "STATEMENT" {
            let problem = "it is STATEMENT, so the guard holds back while the log has non-transactional changes";
            findings.add("binlog_format", Level::Warning, format!("{problem}; set it to ROW or MIXED"));
        }
        let problem = "a transaction that overtakes a recovered ALTER is logged out of order, and nothing stops";
        settings.want(("gtid_strict_mode", "ON", problem), Level::Warning, findings);
        judge_parallel_mode(settings, findings);
    }
    if is_relay {
        let problem = "the replicas that follow this one get nothing of the feed";
        let relays = named("log_replica_updates", "log_slave_updates");
        settings.want((relays, "ON", problem), Level::Warning, findings);
    }
    let problem = "the replica stays stopped when it restarts, and a guard starts no applier that it did not stop";
    settings.want((named("skip_replica_start", "skip_slave_start"), "OFF", problem), Level::Warning, findings);
    let problem = "the replica passes over a statement that fails, and its tables drift with no error";
    settings.want((named("replica_skip_errors", "slave_skip_errors"), "OFF", problem), Level::Warning, findings);

    let name = named("replica_net_timeout", "slave_net_timeout");
    match settings.get(name).parse::<u64>() {
        Ok(seconds) if seconds > LONGEST_NET_TIMEOUT => {
            let problem = "so a source that vanishes in silence goes unnoticed for that long, by the guard too";
            let message = format!("it is {seconds} s, {problem}; set it to {LONGEST_NET_TIMEOUT} or less");
            findings.add(name, Level::Warning, message);
        }
        Ok(seconds) => findings.add(name, Level::Fine, format!("{seconds} s")),
        Err(_) => {}
    }
    for link in links {
        judge_link(settings, link, findings);
    }
}

fn judge_parallel_mode(settings: &Settings, findings: &mut Findings) {
    let (mode, threads) = (settings.get("slave_parallel_mode"), settings.get("slave_parallel_threads"));
    let message = match threads {
        "0" => {
            "no parallel threads, so the replica runs each ALTER at its commit and is never left with an orphan".into()
        }
        _ => format!("{mode}, with {threads} threads; the guard makes the replica serial while its primary is away"),
    };
    findings.add("slave_parallel_mode", Level::Fine, message);
}

fn judge_link(settings: &Settings, link: &Link, findings: &mut Findings) {
    // MariaDB 10.11 and 11.8 do not show skip_slave_start, so only its effect can be seen.
    let threads = [["Slave_IO_Running", "Replica_IO_Running"], ["Slave_SQL_Running", "Replica_SQL_Running"]];
    if threads.iter().any(|names| link.get(names) == "No") {
        let problem =
            "a replication thread is stopped, by a person, an error or skip_slave_start, and no guard starts it";
        findings.add("replication_threads", Level::Warning, format!("{problem}; see SHOW REPLICA STATUS"));
    } else {
        findings.add("replication_threads", Level::Fine, "both run");
    }
    let cure = match (link.get(&["Using_Gtid"]).as_str(), link.get(&["Auto_Position"]).as_str()) {
        ("No", _) => Some("CHANGE MASTER TO master_use_gtid=slave_pos"),
        (_, "0") if settings.get("gtid_mode") == "ON" => Some("CHANGE REPLICATION SOURCE TO source_auto_position=1"),
        _ => None,
    };
    match cure {
        Some(cure) => {
            let problem = "it connects by file and offset, which mean nothing on a new primary";
            findings.add("replication_by_gtid", Level::Warning, format!("{problem}; stop it and run {cure}"));
        }
        None if settings.get("gtid_mode").starts_with("OFF") => {}
        None => findings.add("replication_by_gtid", Level::Fine, "it connects by GTID"),
    }
    match &ddlgate_mysql::replica_filters::in_status(&link.0)[..] {
        [] => findings.add("replication_filters", Level::Fine, "none"),
        set => {
            let problem =
                "so its tables may differ from the catalog, and the replicas below it lack what it leaves out";
            let cure = "never promote it";
            let message = format!("it has {}, {problem}; {cure}", set.join(" and "));
            findings.add("replication_filters", Level::Warning, message);
        }
    }
}
