//! Reads the files in `cases`, whose README gives their format.

use std::fs;
use std::path::Path;

use ddlgate_sql::{Dialect, Limits, Session};

pub const LIMITS: Limits = Limits { nesting: 200, name_bytes: 256 };

const DIALECTS: [(&str, Dialect); 3] =
    [("mysql", Dialect::MySql), ("mariadb", Dialect::MariaDb), ("tidb", Dialect::TiDb)];

pub struct Case {
    pub sql: String,
    pub expected: String,
    settings: String,
}

impl Case {
    pub fn sessions(&self) -> Vec<Session<'_>> {
        let mut dialects = Vec::new();
        let (mut database, mut sql_mode) = ("app", "");
        for setting in self.settings.split_whitespace() {
            match setting.split_once('=') {
                Some(("database", value)) => database = value,
                Some(("mode", value)) => sql_mode = value,
                _ => dialects.push(DIALECTS.iter().find(|(name, _)| *name == setting).expect("a known setting").1),
            }
        }
        if dialects.is_empty() {
            dialects.extend(DIALECTS.map(|(_, dialect)| dialect));
        }
        dialects.into_iter().map(|dialect| Session { dialect, database, sql_mode }).collect()
    }
}

pub fn cases(folder: &str) -> Vec<Case> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(folder);
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
    paths.sort();
    assert!(!paths.is_empty());
    paths.iter().flat_map(|path| parse(&fs::read_to_string(path).unwrap())).collect()
}

fn parse(text: &str) -> Vec<Case> {
    let mut cases = Vec::new();
    let (mut settings, mut lines) = ("", Vec::new());
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with("//")) {
        if let Some(rest) = line.strip_prefix('%') {
            settings = rest;
        } else if let Some(expected) = line.strip_prefix("=> ") {
            cases.push(Case { sql: lines.join("\n"), expected: expected.into(), settings: settings.into() });
            (settings, lines) = ("", Vec::new());
        } else {
            lines.push(line);
        }
    }
    assert!(lines.is_empty(), "the last statement has no expected claims: {lines:?}");
    cases
}
