//! Every statement in `cases` has the claims written beneath it.

mod support;

use ddlgate_sql::{Claims, Error, Namespace, ObjectName, claims, is_ddl};
use support::{LIMITS, cases};

#[test]
fn statements_have_their_expected_claims() {
    let mut failures = Vec::new();
    for case in cases("cases") {
        for session in case.sessions() {
            let actual = describe(claims(&case.sql, &session, &LIMITS));
            if actual != case.expected {
                failures.push(format!("{}\n  in {session:?}\n  expected {}\n  got {actual}", case.sql, case.expected));
            }
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
fn is_ddl_agrees() {
    for case in cases("cases") {
        let expected = !["NotDdl", "Empty"].contains(&case.expected.as_str());
        for session in case.sessions() {
            assert_eq!(is_ddl(&case.sql, &session), expected, "{}", case.sql);
        }
    }
}

fn describe(result: Result<Claims, Error>) -> String {
    let claims = match result {
        Ok(claims) => claims,
        Err(error) => return format!("{error:?}"),
    };
    let lists = [
        ("changes", claims.changes.iter().map(describe_object).collect()),
        ("reads", claims.reads.iter().map(describe_object).collect()),
        ("changes database", claims.changed_databases),
        ("drops database", claims.dropped_databases),
    ];
    let filled = lists.iter().filter(|(_, names)| !names.is_empty());
    let mut parts: Vec<_> = filled.map(|(label, names)| format!("{label} {}", names.join(" "))).collect();
    parts.extend(claims.everything.then(|| "everything".into()));
    parts.extend(claims.runs_beside_alter.then(|| "beside alter".into()));
    if parts.is_empty() { "nothing".into() } else { parts.join("; ") }
}

fn describe_object(object: &ObjectName) -> String {
    let prefix = match object.namespace {
        Namespace::Table => String::new(),
        other => format!("{other:?}:").to_lowercase(),
    };
    format!("{prefix}{}.{}", object.database, object.name)
}
