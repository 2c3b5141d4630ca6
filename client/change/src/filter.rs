//! Which tables a pipeline takes.

use std::{fmt, sync::Arc};

use wildmatch::WildMatch;

use crate::{Table, fold_case, is_system};

/// Patterns are `DATABASE.TABLE` or `DATABASE`, where `*` stands for any text and `?` for one character.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
    ignores_case: bool,
    only: Vec<Only>,
}

/// A further test that a table has to pass.
#[derive(Clone)]
struct Only(Arc<dyn Fn(&Table) -> bool + Send + Sync>);

impl fmt::Debug for Only {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Only")
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    text: String,
    database: WildMatch,
    table: WildMatch,
}

impl Pattern {
    pub fn parse(text: &str) -> Self {
        let (database, table) = text.split_once('.').unwrap_or((text, "*"));
        Self { text: text.into(), database: WildMatch::new(database), table: WildMatch::new(table) }
    }

    pub fn fold_case(&mut self) {
        for part in [&mut self.database, &mut self.table] {
            *part = WildMatch::new(&fold_case(&part.to_string()));
        }
    }

    pub fn matches(&self, table: &Table) -> bool {
        self.matches_database(&table.database) && self.table.matches(&table.name)
    }

    pub fn matches_database(&self, database: &str) -> bool {
        self.database.matches(database)
    }

    /// Whether it stands for all tables of one database, and for no others.
    pub fn is_one_database(&self) -> bool {
        matches!(&*self.table.to_string(), "*") && !self.database.to_string().contains(['*', '?'])
    }
}

impl Filter {
    /// Without `include` every table is included. A system database is included only by its own name, with no
    /// wildcard. `exclude` has the last word.
    pub fn new(include: &[String], exclude: &[String]) -> Self {
        let parse = |text: &String| Pattern::parse(text);
        let (include, exclude) = (include.iter().map(parse).collect(), exclude.iter().map(parse).collect());
        Self { include, exclude, ignores_case: false, only: Vec::new() }
    }

    /// The same filter for a source that does or does not ignore the case of names.
    pub fn ignoring_case(mut self, ignores_case: bool) -> Self {
        if ignores_case {
            self.include.iter_mut().chain(&mut self.exclude).for_each(Pattern::fold_case);
        }
        Self { ignores_case, ..self }
    }

    /// The patterns of `include` and of `exclude`.
    pub fn patterns(&self) -> [Vec<String>; 2] {
        [&self.include, &self.exclude].map(|patterns| patterns.iter().map(|pattern| pattern.text.clone()).collect())
    }

    /// Each included pattern with what it names without a wildcard: a table, or with an empty name its database.
    pub fn exact_names(&self) -> impl Iterator<Item = (&str, Table)> {
        let exact = |part: &WildMatch| Some(part.to_string()).filter(|part| !part.contains(['*', '?']));
        self.include.iter().filter_map(move |Pattern { text, database, table }| {
            let name = Table::new(exact(database)?, exact(table).unwrap_or_default());
            (!name.name.is_empty() || !is_system(&name.database)).then_some((text.as_str(), name))
        })
    }

    /// Whether some table of the database would be taken.
    pub fn admits_some_of(&self, database: &str) -> bool {
        let database = &if self.ignores_case { fold_case(database) } else { database.into() };
        let is_included = if is_system(database) {
            self.include.iter().any(|pattern| pattern.database.to_string() == *database)
        } else {
            self.include.is_empty() || self.include.iter().any(|pattern| pattern.database.matches(database))
        };
        let is_whole =
            |pattern: &Pattern| pattern.database.matches(database) && matches!(&*pattern.table.to_string(), "*");
        is_included && !self.exclude.iter().any(is_whole)
    }

    /// The same filter, which also leaves out the database of exactly this name.
    pub fn without_database(mut self, database: &str) -> Self {
        self.exclude.push(Pattern {
            text: database.into(),
            database: WildMatch::new(database),
            table: WildMatch::new("*"),
        });
        self
    }

    /// The same filter, which also leaves out the tables that fail this test, such as those that a source does not send.
    pub fn only(mut self, test: impl Fn(&Table) -> bool + Send + Sync + 'static) -> Self {
        self.only.push(Only(Arc::new(test)));
        self
    }

    /// Whether the table is taken.
    pub fn admits(&self, table: &Table) -> bool {
        let folded = self.ignores_case.then(|| table.folded());
        let table @ Table { database, .. } = folded.as_ref().unwrap_or(table);
        let matches = |pattern: &Pattern| pattern.matches(table);
        let is_included = if is_system(database) {
            self.include.iter().any(|pattern| matches(pattern) && pattern.database.to_string() == *database)
        } else {
            self.include.is_empty() || self.include.iter().any(matches)
        };
        is_included && !self.exclude.iter().any(matches) && self.only.iter().all(|Only(test)| test(table))
    }
}
