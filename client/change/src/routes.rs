//! The names that a source's tables have on a target.

use crate::{Table, filter::Pattern, fold_case, printable, same_name};

/// The most characters that a server takes in the name of a database or a table.
const LONGEST_NAME: usize = 64;

/// Rules of the form `FROM=TO`, of which the first that matches counts. Without a match, a name stays as it is.
///
/// Each side is `DATABASE` or `DATABASE.TABLE`. FROM is a pattern as in a [`Filter`](crate::Filter). If TO names no
/// table, a table keeps its own name.
#[derive(Debug, Clone, Default)]
pub struct Routes {
    routes: Vec<Route>,
    ignores_case: bool,
}

#[derive(Debug, Clone)]
struct Route {
    from: Pattern,
    database: String,
    table: Option<String>,
}

impl Routes {
    /// Reads the values of `--route`. The error is a sentence for the user.
    pub fn parse(rules: &[String]) -> Result<Self, String> {
        let parse =
            |rule: &String| Route::parse(rule).map_err(|why| format!("the route \"{}\" {why}", printable(rule)));
        Ok(Self { routes: rules.iter().map(parse).collect::<Result<_, _>>()?, ignores_case: false })
    }

    /// Whether every table keeps its name.
    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }

    /// The same routes for a source that does or does not ignore the case of names.
    pub fn ignoring_case(mut self, ignores_case: bool) -> Self {
        if ignores_case {
            self.routes.iter_mut().for_each(|route| route.from.fold_case());
        }
        Self { ignores_case, ..self }
    }

    /// The target's name for a table of the source. If the source ignores case, what no route names is in lower case.
    pub fn table(&self, table: &Table) -> Table {
        self.matched(table).unwrap_or_else(|| if self.ignores_case { table.folded() } else { table.clone() })
    }

    /// The same if a route matches the table.
    pub fn matched(&self, table: &Table) -> Option<Table> {
        let folded = self.ignores_case.then(|| table.folded());
        let table = folded.as_ref().unwrap_or(table);
        let route = self.routes.iter().find(|route| route.from.matches(table))?;
        Some(Table::new(&route.database, route.table.as_ref().unwrap_or(&table.name)))
    }

    /// The target's name for a database of the source. A route for only some of its tables does not count.
    pub fn database(&self, database: &str) -> String {
        // Only a pattern for every table matches the empty name.
        self.table(&Table::new(database, "")).database
    }

    /// Whether the routes lead all tables of a database into one database of the target, and none of another there.
    pub fn keep_whole(&self, database: &str) -> bool {
        let whole = Table::new(if self.ignores_case { fold_case(database) } else { database.into() }, "");
        let own = self.routes.iter().position(|route| route.from.matches_database(&whole.database));
        let routed = self.database(database);
        self.routes.iter().enumerate().all(|(index, route)| match Some(index) == own {
            true => route.from.is_one_database() && route.table.is_none(),
            false => !same_name(&route.database, &routed),
        })
    }
}

impl Route {
    fn parse(rule: &str) -> Result<Self, &'static str> {
        let [from, to] = rule.split('=').collect::<Vec<_>>()[..] else {
            return Err("needs exactly one \"=\"; write FROM=TO, as in shop=copy or shop.orders=copy.old_orders");
        };
        let (database, table) = to.split_once('.').map_or((to, None), |(database, table)| (database, Some(table)));
        if from.splitn(2, '.').chain([database]).chain(table).any(|name| name.is_empty() || name.trim() != name) {
            return Err("has a name that is empty or has blanks around it; each side is DATABASE or DATABASE.TABLE");
        }
        if to.contains(['*', '?']) {
            return Err("has a wildcard on the right; name only the database there, and each table keeps its name");
        }
        if rule.contains('`') || table.is_some_and(|table| table.contains('.')) {
            return Err(
                "has a backtick or a second dot; write each side as DATABASE or DATABASE.TABLE, without quotes",
            );
        }
        if [database].into_iter().chain(table).any(|name| name.chars().count() > LONGEST_NAME) {
            return Err("has a name on the right that no server takes; choose one of at most 64 characters");
        }
        Ok(Self { from: Pattern::parse(from), database: database.into(), table: table.map(Into::into) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes(rules: &[&str]) -> Result<Routes, String> {
        Routes::parse(&Vec::from_iter(rules.iter().map(ToString::to_string)))
    }

    #[test]
    fn the_first_match_names_a_table_and_only_a_route_of_all_its_tables_names_a_database() {
        let routes = routes(&["d.a=e.b", "d.log*=logs", "d=mirror", "Shard*.*=all", "f.t=g"]).unwrap();
        let table = |routes: &Routes, database, name| routes.table(&Table::new(database, name)).to_string();
        let found = [("d", "a"), ("d", "log1"), ("d", "x"), ("Shard7", "T"), ("shard7", "t"), ("f", "u")];
        let found = found.map(|(database, name)| table(&routes, database, name));
        assert_eq!(found, ["e.b", "logs.log1", "mirror.x", "all.T", "shard7.t", "f.u"]);
        assert_eq!(["d", "Shard1", "f"].map(|name| routes.database(name)), ["mirror", "all", "f"]);
        assert_eq!(table(&routes.ignoring_case(true), "SHARD7", "t"), "all.t");
    }

    #[test]
    fn a_database_stays_whole_unless_it_is_split_or_joined() {
        let routes = routes(&["d.a=e.b", "f=g", "shard*=all", "h=i", "j=i"]).unwrap();
        let databases = ["d", "e", "f", "shard1", "h", "other"];
        assert_eq!(databases.map(|name| routes.keep_whole(name)), [false, false, true, false, false, true]);
    }

    #[test]
    fn a_bad_route_is_named_with_its_fault() {
        let long = format!("d={}", "x".repeat(65));
        for (rules, fault) in [
            (&["d", "d=e=f", ""][..], "exactly one"),
            (&["=e", "d=", "d.=e", "d=.t", "d = e"], "empty"),
            (&["d.*=e.*"], "wildcard"),
            (&["`d`=e", "d.t=a.b.c"], "without quotes"),
            (&[&long], "64"),
        ] {
            for rule in rules {
                let error = routes(&["a=b", rule]).unwrap_err();
                assert!(error.contains(rule) && error.contains(fault), "{error}");
            }
        }
    }
}
