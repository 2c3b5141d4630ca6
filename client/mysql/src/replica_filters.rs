//! A replica's replication filters.

use ddlgate_change::{Dialect, Filter, Table};
use mysql_async::Row;

use crate::{Result, Session, code, replication::status_statement, text_in};

/// They leave out, or move, changes of some tables. MariaDB and MySQL name them alike.
const COLUMNS: [&str; 7] = [
    "Replicate_Do_DB",
    "Replicate_Ignore_DB",
    "Replicate_Do_Table",
    "Replicate_Ignore_Table",
    "Replicate_Wild_Do_Table",
    "Replicate_Wild_Ignore_Table",
    "Replicate_Rewrite_DB",
];

/// Those that a row of the replica's status has, each as `name=value`.
pub fn in_status(status: &Row) -> Vec<String> {
    let set = |column: &&str| {
        let value = text_in(status, column).filter(|value| !value.is_empty())?;
        Some(format!("{}={value}", column.to_lowercase()))
    };
    COLUMNS.iter().filter_map(set).collect()
}

/// The filters of one replication connection.
#[derive(Debug, Clone, Default)]
pub struct ReplicaFilters {
    /// The first six settings, each as the tables that it names. `None` if it is not set.
    rules: [Option<Filter>; 6],
    /// The databases at either end of a rewrite.
    rewritten: Option<Filter>,
}

impl ReplicaFilters {
    /// One for each of a server's replication connections. `None` if the user may not see them.
    pub async fn of(session: &mut Session) -> Result<Option<Vec<Self>>> {
        let ignores_case = session.ignores_name_case().await?;
        match session.rows::<Row>(status_statement(session)).await {
            Ok(links) => {
                Ok(Some(links.iter().map(|link| Self::read(|name| text_in(link, name), ignores_case)).collect()))
            }
            // Anyone may read those of MariaDB's default connection as variables.
            Err(error) if error.code() == Some(code::PRIVILEGE_NEEDED) && session.dialect() == Dialect::Mariadb => {
                let all: Vec<(String, String)> = session.rows("SHOW GLOBAL VARIABLES LIKE 'replicate%'").await?;
                let value =
                    |name: &str| all.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|one| one.1.clone());
                Ok(Some(vec![Self::read(value, ignores_case)]))
            }
            Err(error) if error.code() == Some(code::PRIVILEGE_NEEDED) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn read(setting: impl Fn(&str) -> Option<String>, ignores_case: bool) -> Self {
        let [rules @ .., rewritten] = COLUMNS.map(|column| {
            let list = setting(column).unwrap_or_default();
            let list = match column {
                // MariaDB prints `a->b`, and MySQL `(a,b)`.
                "Replicate_Rewrite_DB" => list.replace("->", ",").replace(['(', ')'], ""),
                _ if column.contains("Wild") => from_like(&list),
                _ => list,
            };
            let patterns =
                Vec::from_iter(list.split(',').map(str::trim).filter(|one| !one.is_empty()).map(String::from));
            (!patterns.is_empty()).then(|| Filter::new(&patterns, &[]).ignoring_case(ignores_case))
        });
        Self { rules, rewritten }
    }

    /// Whether the replica gets the table's rows under the table's own name. The rules count in the server's order.
    pub fn pass(&self, table: &Table) -> bool {
        let names = |rule: &Option<Filter>| rule.as_ref().map(|filter| filter.admits(table));
        let [do_db, ignore_db, do_table, ignore_table, wild_do, wild_ignore] = self.rules.each_ref().map(names);
        let passes_database = do_db.unwrap_or(ignore_db != Some(true));
        let verdicts = [(do_table, true), (ignore_table, false), (wild_do, true), (wild_ignore, false)];
        let first = verdicts.into_iter().find_map(|(names_it, passes)| (names_it == Some(true)).then_some(passes));
        names(&self.rewritten) != Some(true) && passes_database && first.unwrap_or(do_table.or(wild_do).is_none())
    }
}

/// The wildcards of LIKE, as a [`Filter`] spells them.
fn from_like(pattern: &str) -> String {
    let mut letters = pattern.chars();
    let respelled = std::iter::from_fn(|| match letters.next()? {
        '\\' => letters.next(),
        '%' => Some('*'),
        '_' => Some('?'),
        other => Some(other),
    });
    respelled.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rules_count_in_the_servers_order() {
        for (settings, passed) in [
            ("", "a.t a.u_1 a.uv1 b.t"),
            ("Do_DB=a Ignore_DB=a", "a.t a.u_1 a.uv1"),
            ("Ignore_DB=a,c", "b.t"),
            ("Do_Table=a.t Wild_Ignore_Table=%.t", "a.t"),
            ("Wild_Do_Table=a.% Ignore_Table=a.t", "a.u_1 a.uv1"),
            ("Wild_Ignore_Table=a.u\\_%", "a.t a.uv1 b.t"),
            ("Rewrite_DB=(b,c)", "a.t a.u_1 a.uv1"),
            ("Rewrite_DB=c->a", "b.t"),
        ] {
            let setting = |name: &str| {
                let name = name.strip_prefix("Replicate_")?;
                settings.split(' ').find_map(|one| Some(one.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
            };
            let filters = ReplicaFilters::read(setting, false);
            let tables = [("a", "t"), ("a", "u_1"), ("a", "uv1"), ("b", "t")].map(|(db, name)| Table::new(db, name));
            let found = Vec::from_iter(tables.iter().filter(|table| filters.pass(table)).map(Table::to_string));
            assert_eq!(found.join(" "), passed, "{settings}");
        }
    }
}
