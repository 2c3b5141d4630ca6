//! The statements that the writer gives a target. The README in `targets` has the format of the cases.

#[expect(dead_code, reason = "the writer sets no limits")]
mod support;

use ddlgate_sql::schema::TableName;
use ddlgate_sql::write::{Source, Target, write};
use ddlgate_sql::{Dialect, Session};
use support::{Case, cases};

fn target_and_statement(case: &Case) -> (Target, &str) {
    let mut lines = case.sql.lines();
    let (name, version) = lines.next().unwrap().strip_prefix("TO ").unwrap().split_once(' ').unwrap();
    let dialects = [Dialect::MySql, Dialect::MariaDb, Dialect::TiDb];
    let dialect = dialects.into_iter().find(|dialect| format!("{dialect:?}").eq_ignore_ascii_case(name)).unwrap();
    let (mut target, sql) = (Target::new(dialect, version), lines.next_back().unwrap());
    for definition in lines.map(|line| line.strip_prefix("HAS ").unwrap()) {
        let name = TableName { database: "app".into(), name: definition.split(' ').nth(2).unwrap().into() };
        target.tables.push((name, definition.into()));
    }
    (target, sql)
}

#[test]
fn each_statement_is_written_for_its_target() {
    let mut failures = Vec::new();
    for case in cases("targets") {
        let (target, sql) = target_and_statement(&case);
        let found = match write(sql, &Source::new(case.sessions()[0]), &target) {
            Ok(plan) if plan.statements.is_empty() => "nothing".into(),
            Ok(plan) => {
                [plan.statements, Vec::from_iter(plan.cleanup)].concat().join("; ").replace('`', "").replace("app.", "")
            }
            Err(error) => format!("error: {error}"),
        };
        let is_right =
            case.expected.strip_prefix("error: ").map_or(found == case.expected, |part| found.contains(part));
        failures.extend((!is_right).then(|| format!("{sql}\n  gives    {found}\n  expected {}", case.expected)));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Whatever a user wrote as a name or a string must stay one, so the target reads a single statement.
#[test]
fn a_cut_statement_gives_an_error_or_statements_that_the_target_can_read() {
    let all = [cases("cases"), cases("definitions"), cases("targets")];
    let mut written = 0;
    for (session, line) in all.iter().flatten().flat_map(|case| case.sql.lines().map(|line| (case.sessions()[0], line)))
    {
        let dialect = if session.dialect == Dialect::MariaDb { Dialect::MySql } else { Dialect::MariaDb };
        let mut target = Target::new(dialect, "");
        let definition = "CREATE TABLE t (a int, b text, KEY i (a)) PARTITION BY KEY (a) PARTITIONS 3";
        target.tables.push((TableName { database: "app".into(), name: "t".into() }, definition.into()));
        for end in line.char_indices().map(|(end, _)| end).chain([line.len()]) {
            for sql in write(&line[..end], &Source::new(session), &target).unwrap_or_default().statements {
                let session = Session { dialect, sql_mode: "", ..session };
                assert_eq!(ddlgate_sql::split(&sql, &session).len(), 1, "{line}");
                written += 1;
            }
        }
    }
    assert!(written > 1000, "{written}");
}
