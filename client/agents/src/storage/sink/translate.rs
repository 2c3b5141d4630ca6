//! Adapting TiDB's DDL to a target that is not TiDB.

use ddlgate_sql::Dialect;

use super::Server;
use crate::storage::{directory::action, statement::tokens};

/// `None` if the statement means nothing to the server.
pub(super) fn translate(sql: &str, action: u8, server: Server) -> Option<String> {
    if server == Server::TiDb {
        return Some(sql.into());
    }
    if action::is_only_for_tidb(action) {
        return None;
    }
    // TiCDC puts TiDB's own clauses in comments, which leaves their commas behind.
    let tokens = tokens(sql, Dialect::MySql);
    let is = |index: usize, text: &str| tokens.get(index).is_some_and(|token| token.is(text));
    let mut edits = Vec::new();
    if is(0, "ALTER") && is(1, "TABLE") {
        let first = if is(3, ".") { 5 } else { 3 };
        let last = (first..tokens.len()).rfind(|index| !is(*index, ",") && !is(*index, ";"))?;
        let is_stray = |index: &usize| is(*index, ",") && (*index == first || *index > last || is(index - 1, ","));
        edits.extend((first..tokens.len()).filter(is_stray).map(|index| (index, "")));
        if server == Server::MariaDb {
            match action {
                // MariaDB has this clause only from 11.4, and always validates before that.
                action::EXCHANGE_PARTITION if is(last, "VALIDATION") => edits.extend([(last - 1, ""), (last, "")]),
                action::INDEX_VISIBILITY if is(last, "INVISIBLE") => edits.push((last, "IGNORED")),
                action::INDEX_VISIBILITY if is(last, "VISIBLE") => edits.push((last, "NOT IGNORED")),
                _ => {}
            }
        }
    }
    edits.sort();
    let mut text = sql.to_owned();
    for (index, replacement) in edits.into_iter().rev() {
        text.replace_range(tokens[index].span.clone(), replacement);
    }
    Some(text).filter(|_| !tokens.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_tidb_has_is_left_out() {
        let ttl = "/*T![ttl] TTL = `c` + INTERVAL 1 DAY */";
        let for_mariadb = |sql: &str, action| translate(sql, action, Server::MariaDb);
        assert_eq!(for_mariadb("ALTER TABLE `t` REMOVE TTL", 67), None);
        assert_eq!(for_mariadb(&format!("ALTER TABLE `d`.`t` {ttl}, {ttl}"), 61), None);
        assert_eq!(
            for_mariadb(&format!("ALTER TABLE t {ttl}, ADD a ENUM(',',''), {ttl}, ADD b INT, {ttl}"), 61).unwrap(),
            format!("ALTER TABLE t {ttl} ADD a ENUM(',',''), {ttl} ADD b INT {ttl}")
        );
        assert!(translate("ALTER TABLE `t` REMOVE TTL", 67, Server::TiDb).is_some());
    }

    #[test]
    fn mariadb_gets_its_own_words() {
        let hide = "ALTER TABLE t ALTER INDEX `visible` INVISIBLE";
        assert_eq!(translate(hide, 41, Server::MariaDb).unwrap(), "ALTER TABLE t ALTER INDEX `visible` IGNORED");
        assert_eq!(translate(hide, 41, Server::MySql).unwrap(), hide);
        let exchange = "ALTER TABLE p EXCHANGE PARTITION p0 WITH TABLE t";
        let translated = translate(&format!("{exchange} WITHOUT VALIDATION"), 42, Server::MariaDb);
        assert_eq!(translated.unwrap().trim_end(), exchange);
    }
}
