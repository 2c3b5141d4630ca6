//! The time zone of the source's machine, which the log calls SYSTEM.

use std::{collections::BTreeMap, time::SystemTime};

use ddlgate_change::Statement;
use ddlgate_mysql::{Session, numbers::numbers_below};

use crate::Result;

const DAY: u64 = 86_400;
const QUARTER_HOUR: u64 = 900;
/// FROM_UNIXTIME works up to January 2038 on every server.
const DAYS: u64 = 24_854;
/// The start of a run is worked out from two whole seconds.
const ROUNDING: i64 = 2;

/// The zone of one run of one server. It is tabulated in advance, since a statement is often read when its server has
/// just crashed.
pub struct SystemZone {
    server: u32,
    run_began: i64,
    /// The offset in seconds from each time on, or `None` where it is not known.
    offsets: BTreeMap<u64, Option<i64>>,
}

impl SystemZone {
    /// Asks the server for its zone's offsets.
    pub async fn of(session: &mut Session) -> Result<Self> {
        let run = "SELECT @@server_id, UNIX_TIMESTAMP(), @@system_time_zone";
        let (server, now, name): (u32, i64, Option<String>) = session.one(run).await?;
        let (_, uptime): (String, i64) = session.one("SHOW GLOBAL STATUS LIKE 'Uptime'").await?;
        let offsets = if name.as_deref() == Some("UTC") { [(0, Some(0))].into() } else { tabulate(session).await? };
        Ok(Self { server, run_began: now - uptime, offsets })
    }

    /// Another server may have another zone, and so may an earlier run of this one.
    pub fn was_in_force(&self, origin_server: u32, file_began: u32) -> bool {
        origin_server == self.server && i64::from(file_began) + ROUNDING >= self.run_began
    }

    /// Puts an offset in the place of SYSTEM, if that leaves the statement's meaning as it is.
    pub fn resolve(&self, statement: &mut Statement) {
        // A TIMESTAMP literal is read with the offset of its own date.
        if statement.time_zone != "SYSTEM" || self.offsets.len() > 1 && may_hold_a_date(&statement.sql) {
            return;
        }
        let since_epoch = statement.execute_time.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        let offset = since_epoch.and_then(|time| *self.offsets.range(..=time.as_secs()).next_back()?.1);
        if let Some(seconds) = offset.filter(|seconds| seconds % 60 == 0) {
            let (sign, minutes) = (if seconds < 0 { '-' } else { '+' }, seconds.abs() / 60);
            statement.time_zone = format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60);
        }
    }
}

/// Finds the days on which the offset changes, and then the quarter hours.
async fn tabulate(session: &mut Session) -> Result<BTreeMap<u64, Option<i64>>> {
    let offset = |time: &str| format!("TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME({time})) - ({time})");
    session.run("SET time_zone = 'SYSTEM'").await?;
    let mut offsets = BTreeMap::from([(0, session.one(&format!("SELECT {}", offset("0"))).await?)]);

    let (morning, next_morning) = (offset(&format!("n * {DAY}")), offset(&format!("(n + 1) * {DAY}")));
    let days = format!("SELECT n FROM {} days WHERE {morning} <> {next_morning}", numbers_below(DAYS));
    let days: Vec<u64> = session.rows(&days).await?;
    if days.is_empty() {
        return Ok(offsets);
    }
    let days: Vec<_> = days.iter().map(|day| format!("SELECT {} AS morning", day * DAY)).collect();
    let times = format!(
        "SELECT morning + n * {QUARTER_HOUR} AS t FROM ({}) days, {} quarters",
        days.join(" UNION ALL "),
        numbers_below(DAY / QUARTER_HOUR)
    );
    let [first, last, next] = [0, QUARTER_HOUR - 1, QUARTER_HOUR].map(|second| offset(&format!("t + {second}")));
    let changes = format!("SELECT t, {first} = {last}, {next} FROM ({times}) times WHERE {first} <> {next} ORDER BY t");
    for (time, changes_at_its_end, after) in session.rows::<(u64, bool, i64)>(&changes).await? {
        if !changes_at_its_end {
            offsets.insert(time, None);
        }
        offsets.insert(time + QUARTER_HOUR, Some(after));
    }
    offsets.insert(DAYS * DAY, None);
    Ok(offsets)
}

/// Three numbers with a mark between each two, or six digits in a row.
fn may_hold_a_date(sql: &str) -> bool {
    let sql = sql.replace("0000-00-00 00:00:00", "");
    let is_mark = |c: char| c.is_ascii_punctuation() && !"'\"()".contains(c);
    sql.split(|c: char| !c.is_ascii_digit() && !is_mark(c)).any(|run| {
        let numbers = || run.split(is_mark).filter(|number| !number.is_empty());
        numbers().count() >= 3 || numbers().any(|number| number.len() >= 6)
    })
}
