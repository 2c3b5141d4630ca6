//! Damaged statements never cause a panic, and their results keep the promises of the API.

#[path = "support/memory.rs"]
mod memory;
#[expect(dead_code, reason = "the expected claims do not hold for a damaged statement")]
mod support;

use ddlgate_sql::{Claims, Error, Session, claims, is_ddl};
use fastrand::Rng;
use memory::Memory;
use support::{LIMITS, cases};

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "'", "\"", "`", "[", "]", "\\", "(", ")", ",", ";", ".", ":", "@", "$$", "{", "#", "-- ", "\n", "\0", "é", "\u{feff}",
    "/*", "*/", "/*!", "/*!50100", "/*M!999999", "/*T![", "0x", "1e", "x'", " BEGIN ", " END ", " WITH a AS (", " TABLE ",
    " RENAME ", " FROM ", " LANGUAGE a AS $",
];

const MODES: &[&str] = &["", "ANSI", "NO_BACKSLASH_ESCAPES", "MSSQL", "ORACLE"];

#[test]
fn every_truncation() {
    for case in cases("cases") {
        let session = case.sessions()[0];
        for (end, _) in case.sql.char_indices() {
            check(&case.sql[..end], &session);
        }
    }
}

#[test]
fn seeded_mutations() {
    let cases = cases("cases");
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let case = rng.choice(&cases).unwrap();
        let mut sql = case.sql.clone();
        for _ in 0..rng.usize(1..=3) {
            let donor = &rng.choice(&cases).unwrap().sql;
            mutate(&mut sql, donor, &mut rng);
        }
        check(&sql, &Session { sql_mode: rng.choice(MODES).unwrap(), ..rng.choice(case.sessions()).unwrap() });
    }
}

#[test]
fn damaged_definitions() {
    let scripts = cases("definitions");
    let mut rng = Rng::with_seed(2);
    for _ in 0..5_000 {
        let (script, mut catalog) = (rng.choice(&scripts).unwrap(), Memory::default());
        let session = rng.choice(script.sessions()).unwrap();
        for mut sql in script.sql.lines().map(String::from) {
            if rng.bool() {
                mutate(&mut sql, &rng.choice(&scripts).unwrap().sql, &mut rng);
            }
            let refusal = catalog.apply(&sql, &session).err();
            assert_eq!(refusal, claims(&sql, &session, &LIMITS).err(), "{sql}");
        }
    }
}

fn mutate(sql: &mut String, donor: &str, rng: &mut Rng) {
    let at = boundary(sql, rng);
    match rng.u8(..3) {
        0 => sql.insert_str(at, rng.choice(FRAGMENTS).unwrap()),
        1 => sql.insert_str(at, &donor[boundary(donor, rng)..]),
        _ => sql.replace_range(at..at + boundary(&sql[at..], rng), ""),
    }
}

fn boundary(text: &str, rng: &mut Rng) -> usize {
    (0..=rng.usize(..=text.len())).rev().find(|&at| text.is_char_boundary(at)).unwrap()
}

fn check(sql: &str, session: &Session) {
    let result = claims(sql, session, &LIMITS);
    assert_eq!(is_ddl(sql, session), !matches!(result, Err(Error::NotDdl | Error::Empty)), "{sql}");
    let Ok(claims) = result else { return };
    if claims.everything {
        assert_eq!(claims, Claims { everything: true, ..Claims::default() }, "{sql}");
    }
    for names in [&claims.changes, &claims.reads] {
        assert!(names.is_sorted_by(|left, right| left < right), "{sql}");
        assert!(names.iter().all(|name| !name.database.is_empty() && !name.name.is_empty()), "{sql}");
    }
}
