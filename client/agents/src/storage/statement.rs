//! Reading the statements in schema files.

use ddlgate_client::Table;
use ddlgate_sql::{Claims, Dialect, Limits, Session, Token};

use super::names::qualified;

/// The coordinator has the limits that count.
const NO_LIMITS: Limits = Limits { nesting: usize::MAX, name_bytes: usize::MAX };

fn session(dialect: Dialect, database: &str) -> Session<'_> {
    Session { dialect, database, sql_mode: "" }
}

pub(super) fn tokens(sql: &str, dialect: Dialect) -> Vec<Token<'_>> {
    ddlgate_sql::tokens(sql, &session(dialect, ""))
}

pub(super) fn is_ddl(sql: &str) -> bool {
    ddlgate_sql::is_ddl(sql, &session(Dialect::TiDb, ""))
}

/// Empty for a statement that is not understood.
pub(super) fn claims(sql: &str, database: &str) -> Claims {
    ddlgate_sql::claims(sql, &session(Dialect::TiDb, database), &NO_LIMITS).unwrap_or_default()
}

pub(super) fn changed_tables(claims: &Claims) -> Vec<Table> {
    claims.changes.iter().map(|object| Table::new(&object.database, &object.name)).collect()
}

/// The statements of a text. A lone one is returned as it is.
pub(super) fn split(sql: &str) -> Vec<&str> {
    let (mut statements, mut start, mut has_words) = (Vec::new(), 0, false);
    for token in tokens(sql, Dialect::TiDb) {
        if token.is(";") {
            statements.extend(has_words.then(|| sql[start..token.span.start].trim()));
            start = token.span.end;
        }
        has_words = !token.is(";");
    }
    statements.extend(has_words.then(|| sql[start..].trim()));
    if statements.len() > 1 { statements } else { vec![sql] }
}

/// The old and new names in `RENAME TABLE` or `ALTER TABLE … RENAME`, if the statement does nothing else.
pub(super) fn renames(sql: &str, database: &str) -> Option<Vec<(Table, Table)>> {
    let tokens = tokens(sql, Dialect::TiDb);
    let mut rest = Rest { tokens: &tokens, database };
    let mut steps = Vec::new();
    while !rest.tokens.is_empty() {
        if rest.eat(&["ALTER"]) {
            let old = rest.eat(&["TABLE"]).then(|| rest.table())??;
            rest.eat(&["RENAME"]).then(|| rest.eat(&["TO", "AS", "="]))?;
            steps.push((old, rest.table()?));
        } else {
            let mut goes_on = (rest.eat(&["RENAME"]) && rest.eat(&["TABLE", "TABLES"])).then_some(true)?;
            while goes_on {
                let old = rest.table()?;
                steps.push((old, rest.eat(&["TO"]).then(|| rest.table())??));
                goes_on = rest.eat(&[","]);
            }
        }
        (rest.tokens.is_empty() || rest.eat(&[";"])).then_some(())?;
    }
    Some(steps).filter(|steps| !steps.is_empty())
}

pub(super) fn rename_all<'a>(steps: impl Iterator<Item = &'a (Table, Table)>) -> String {
    let steps: Vec<_> = steps.map(|(old, new)| format!("{} TO {}", qualified(old), qualified(new))).collect();
    format!("RENAME TABLE {}", steps.join(", "))
}

struct Rest<'a> {
    tokens: &'a [Token<'a>],
    database: &'a str,
}

impl Rest<'_> {
    fn eat(&mut self, any_of: &[&str]) -> bool {
        let is_next = self.tokens.first().is_some_and(|token| any_of.iter().any(|text| token.is(text)));
        self.tokens = &self.tokens[usize::from(is_next)..];
        is_next
    }

    fn name(&mut self) -> Option<String> {
        Some(self.tokens.split_off_first()?.name.as_deref()?.to_owned())
    }

    fn table(&mut self) -> Option<Table> {
        let first = self.name()?;
        Some(if self.eat(&["."]) { Table::new(first, self.name()?) } else { Table::new(self.database, first) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rename_is_read_in_any_spelling() {
        let step = (Table::new("d", "a`b"), Table::new("e", "to"));
        for sql in ["RENAME TABLE `d`.`a``b` TO `e`.`to`;", "alter table `a``b` /* c */ rename as e.to"] {
            assert_eq!(renames(sql, "d").unwrap(), std::slice::from_ref(&step), "{sql}");
        }
        assert_eq!(renames("RENAME TABLE a TO b, c TO a; RENAME TABLE b TO c", "d").unwrap().len(), 3);
        for sql in ["", "ALTER TABLE t RENAME INDEX a TO b", "ALTER TABLE t RENAME u, ADD c INT", "RENAME TABLE a TO"] {
            assert_eq!(renames(sql, "d"), None, "{sql}");
        }
    }

    #[test]
    fn only_a_semicolon_outside_quotes_splits() {
        assert_eq!(split("DROP TABLE `a;`; DROP TABLE b;; "), ["DROP TABLE `a;`", "DROP TABLE b"]);
        assert_eq!(split("ALTER TABLE t COMMENT ';';"), ["ALTER TABLE t COMMENT ';';"]);
    }
}
