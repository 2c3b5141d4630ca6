//! How long a source keeps its log. An agent that is down for longer cannot go on.

use ddlgate_mysql::Session;

use super::{Findings, Level, Settings};

const DAY_SECONDS: f64 = 86_400.0;
const RDS_SETTING: &str = "binlog retention hours";

/// What Amazon RDS or Aurora is set to keep. They purge by themselves, whatever the server's variables say.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum OnRds {
    Hours(f64),
    Unset,
    /// The user may not read it.
    Hidden,
}

impl OnRds {
    /// `None` on any other server.
    pub async fn of(session: &mut Session, is_rds: bool) -> Option<Self> {
        let sql = format!("SELECT value FROM mysql.rds_configuration WHERE name = '{RDS_SETTING}'");
        match session.rows::<Option<String>>(&sql).await {
            Ok(mut rows) => {
                Some(rows.pop().flatten().and_then(|hours| hours.parse().ok()).map_or(Self::Unset, Self::Hours))
            }
            Err(_) => is_rds.then_some(Self::Hidden),
        }
    }
}

pub(super) fn judge(settings: &Settings, findings: &mut Findings) {
    let number = |name| settings.get(name).parse::<f64>().ok().filter(|number| *number > 0.0);
    let seconds = number("binlog_expire_logs_seconds").or(number("expire_logs_days").map(|days| days * DAY_SECONDS));
    let seconds = seconds.filter(|_| settings.get("binlog_expire_logs_auto_purge") != "OFF");
    let on_rds = format!("CALL mysql.rds_set_configuration('{RDS_SETTING}', 168)");
    match settings.on_rds {
        None => judge_time(seconds, "raise binlog_expire_logs_seconds", findings),
        Some(OnRds::Hours(hours)) => judge_time(Some(hours * 3600.0), &on_rds, findings),
        Some(OnRds::Unset) => {
            let problem = "RDS drops logs as soon as it can, so an agent that restarts may find its place gone";
            findings.add("log_retention", Level::Warning, format!("{problem}; {on_rds}"));
        }
        Some(OnRds::Hidden) => {
            let problem = "RDS drops logs as soon as it can unless it is told otherwise, which this user may not see";
            findings.add("log_retention", Level::Warning, format!("{problem}; as the master user, {on_rds}"));
        }
    }

    // The second is Percona Server's name for it.
    let limit = ["max_binlog_total_size", "binlog_space_limit"].into_iter().find(|name| !settings.get(name).is_empty());
    let bytes = limit.and_then(number);
    match (limit, bytes) {
        (None, _) => {}
        (Some(_), None) => findings.add("log_size_limit", Level::Fine, "none"),
        (Some(name), Some(bytes)) => {
            let problem = "so a burst of writes purges logs of any age, and an agent that is down cannot go on";
            let cure = "set it to 0, or above what is written in your longest outage";
            findings.add("log_size_limit", Level::Warning, format!("{name} is {bytes}, {problem}; {cure}"));
        }
    }
}

/// MariaDB 11.4 and later keep a log that is due to go while too few replicas are connected. `replicas` is how many of
/// those that were given follow this server.
pub(super) fn judge_readers(settings: &Settings, replicas: usize, findings: &mut Findings) {
    const READERS: &str = "slave_connections_needed_for_purge";
    let Ok(needed) = settings.get(READERS).parse::<usize>() else { return };
    let limits = ["binlog_expire_logs_seconds", "expire_logs_days", "max_binlog_total_size"];
    let purges = limits.iter().any(|name| settings.get(name).parse::<f64>().is_ok_and(|limit| limit > 0.0));
    let (counted, replicas) = ("the producer and each tail count as replicas", replicas.max(1));
    if purges && (1..=replicas).contains(&needed) {
        let problem = "so the server will purge logs that an absent replica needs";
        let cure = format!("set it to {}, and to one more for each tail that reads this server", replicas + 1);
        findings.add(READERS, Level::Warning, format!("it is {needed}, and {counted}, {problem}; {cure}"));
    } else {
        findings.add(READERS, Level::Fine, format!("{needed}; {counted}"));
    }
}

fn judge_time(seconds: Option<f64>, cure: &str, findings: &mut Findings) {
    match seconds {
        None => findings.add("log_retention", Level::Fine, "logs do not expire"),
        Some(seconds) if seconds >= DAY_SECONDS => {
            findings.add("log_retention", Level::Fine, format!("{:.0} days", seconds / DAY_SECONDS));
        }
        Some(seconds) => {
            let problem = "an agent that is down for longer cannot go on";
            findings.add(
                "log_retention",
                Level::Warning,
                format!("logs expire after {seconds} s, and {problem}; {cure}"),
            );
        }
    }
}
