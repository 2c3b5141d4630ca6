//! A replica with several replication connections. They share one pool of workers, and the server does not say whose a
//! worker is. No I/O.

use ddlgate_change::fold_case;
use ddlgate_client::Statement;
use ddlgate_mysql::charsets;
use ddlgate_sql::{Dialect, Session, TableUse, table_use};

use super::server::{Applier, Snapshot, Worker};
use crate::{Error, error::Result};

/// Takes the feed's connection out of all that the replica has.
pub(super) fn take_own<T>(all: &mut Vec<T>, name: fn(&T) -> &String, wanted: Option<&str>) -> Result<Option<T>> {
    let Some(wanted) = wanted else {
        return match all.len() {
            0 | 1 => Ok(all.pop()),
            _ => Err(name_one("the replica has several replication connections", all.iter().map(name))),
        };
    };
    Ok(all.iter().position(|one| is_same_name(name(one), wanted)).map(|index| all.remove(index)))
}

pub(super) fn name_one<'a>(problem: &str, names: impl Iterator<Item = &'a String>) -> Error {
    let names: Vec<&String> = names.collect();
    Error::Config(format!("{problem}; give --connection the one of {names:?} that brings this feed"))
}

fn is_same_name(one: &str, other: &str) -> bool {
    fold_case(one) == fold_case(other)
}

impl Snapshot {
    /// Some session's STOP SLAVE of the feed's connection has not returned.
    pub fn stop_is_pending(&self) -> bool {
        let is_for_another = |sql: &String| {
            let name = sql.split(['\'', '"']).nth(1).unwrap_or_default();
            let stops_all = sql.split_whitespace().nth(1).is_some_and(|word| word.eq_ignore_ascii_case("ALL"));
            !stops_all && self.others.iter().any(|other| is_same_name(&other.connection_name, name))
        };
        !self.threads.pending_stops.iter().all(is_for_another)
    }

    /// Whether a worker that waits for a lock is to be taken for one of the feed's connection. A connection that has
    /// run all of its relay log has no worker. While one has not, only what waits for the orphan's own table counts.
    pub fn is_own_waiter(&self, worker: &Worker, orphan: Option<&Statement>) -> bool {
        let is_at_work = |other: &Applier| other.is_running && !other.is_drained(&self.applied);
        !self.others.iter().any(is_at_work) || orphan.is_some_and(|orphan| worker.names_table_of(orphan))
    }
}

impl Worker {
    fn names_table_of(&self, alter: &Statement) -> bool {
        let session = Session { dialect: Dialect::MariaDb, database: &alter.database, sql_mode: &alter.sql_mode };
        let Some(TableUse::Changes { table: (database, table), .. }) = table_use(&alter.sql, &session) else {
            return false;
        };
        let (database, table) = (fold_case(&database), fold_case(&table));
        // A worker in a row event has no default database.
        let may_be_in_database = self.database.is_empty() || fold_case(&self.database) == database;
        let is_in_name = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '$' | '.');
        charsets::readings(&self.text, &table).any(|text| {
            let text = fold_case(&text).replace(['`', '"'], "");
            let has = |name: &str| {
                let stands_alone =
                    |at| !text[..at].ends_with(is_in_name) && !text[at + name.len()..].starts_with(is_in_name);
                text.match_indices(name).any(|(at, _)| stands_alone(at))
            };
            has(&format!("{database}.{table}")) || (may_be_in_database && has(&table))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beside(name: &str, has_run_its_relay_log: bool) -> Snapshot {
        let other =
            Applier { connection_name: name.into(), is_running: true, has_run_its_relay_log, ..Applier::default() };
        Snapshot { others: vec![other], ..Snapshot::default() }
    }

    #[test]
    fn beside_a_busy_connection_only_a_waiter_for_the_orphans_table_is_ours() {
        let orphan = Statement::new("CREATE INDEX i ON `t 1` (c)").in_database("d");
        for (database, text, is_ours) in [
            ("", "INSERT INTO `d`.`T 1` VALUES (1)", true),
            ("", "insert into `t 1`(c) values (1)", true),
            ("d", "DROP TABLE `t 1`", true),
            ("o", "DROP TABLE `t 1`", false),
            ("", "INSERT INTO o.`t 1` VALUES (1)", false),
            ("", "INSERT INTO `t 12` VALUES (1)", false),
            ("", "", false),
        ] {
            let worker = Worker { database: database.into(), text: text.into(), ..Worker::default() };
            assert_eq!(beside("o", false).is_own_waiter(&worker, Some(&orphan)), is_ours, "{text}");
            assert!(beside("o", true).is_own_waiter(&worker, Some(&orphan)));
        }
    }

    #[test]
    fn a_stop_of_another_connection_is_not_ours() {
        for (other, sql, is_ours) in [
            ("o", "STOP SLAVE 'O' SQL_THREAD", false),
            ("o", "stop replica for channel \"o\"", false),
            ("o", "STOP SLAVE 'a'", true),
            ("o", "STOP SLAVE", true),
            ("", "STOP SLAVE", false),
            ("", "stop all slaves", true),
        ] {
            let mut snapshot = beside(other, true);
            snapshot.threads.pending_stops.push(sql.into());
            assert_eq!(snapshot.stop_is_pending(), is_ours, "{sql}");
        }
    }
}
