//! Reads a file into its header and its steps.

use std::{fs, path::Path};

use ddlgate_tests::Flavor;

const KEYS: &str = "kind expected server options mariadb-options mysql-options producer tail line may-stop must-stop \
                    may-refuse verify keys";
const MARKS: [&str; 6] = ["fails", "bytes", "repeat", "rows", "only mariadb", "only mysql"];

pub struct Script {
    pub name: String,
    header: Vec<(String, String)>,
    pub steps: Vec<Step>,
}

#[derive(PartialEq)]
pub enum Step {
    Attach,
    Session(String),
    Restart,
    Crash,
    Verify,
    Run(Statement),
}

#[derive(PartialEq)]
pub struct Statement {
    pub sql: String,
    marks: Vec<String>,
}

impl Script {
    pub fn read(path: &Path) -> Self {
        let (name, text) = (path.file_stem().unwrap().to_str().unwrap().to_owned(), fs::read_to_string(path).unwrap());
        let mut lines = text.lines().peekable();
        let mut header = Vec::new();
        while let Some(line) = lines.next_if(|line| line.starts_with("-- ")) {
            if let Some((key, value)) = line[3..].split_once(": ").filter(|(key, _)| !key.contains(' ')) {
                assert!(KEYS.split(' ').any(|known| known == key), "{name}: no header is named {key}");
                header.push((key.to_owned(), value.to_owned()));
            }
        }
        let script = Self { steps: steps(&name, lines), name, header };
        assert!(Flavor::ALL.into_iter().any(|flavor| script.is_for(flavor)), "{}: no server plays it", script.name);
        script
    }

    pub fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        self.header.iter().filter(move |(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    pub fn flags(&self, key: &str) -> String {
        self.values(key).collect::<Vec<_>>().join(" ")
    }

    pub fn is_for(&self, flavor: Flavor) -> bool {
        self.flags("server").split(' ').any(|server| match server {
            "mariadb" => flavor.is_mariadb(),
            "mariadb-10.11" => flavor == Flavor::MariaDb,
            "mariadb-11.8" => flavor == Flavor::MariaDb11,
            "mysql" => flavor == Flavor::MySql,
            other => panic!("{}: the suite has no server {other:?}", self.name),
        })
    }

    /// Whether `agent apply` keeps a copy too.
    pub fn is_copied(&self) -> bool {
        ["tail", "may-stop", "must-stop", "may-refuse"].iter().all(|key| self.values(key).next().is_none())
    }

    pub fn server_options(&self, flavor: Flavor) -> Vec<String> {
        let both = [self.flags("options"), self.flags(&format!("{}-options", family(flavor)))].join(" ");
        both.split_whitespace().map(String::from).collect()
    }

    /// Whether the last error in a program's log has one of the header's alternatives.
    pub fn allows(&self, key: &str, log: &str) -> bool {
        let error = log.rfind("error: ").map_or("", |start| &log[start..]);
        self.values(key).flat_map(|value| value.split('|')).any(|part| error.contains(part))
    }
}

fn steps<'a>(name: &str, lines: impl Iterator<Item = &'a str>) -> Vec<Step> {
    let (mut steps, mut marks, mut pending, mut delimiter) = (Vec::new(), Vec::new(), String::new(), ";");
    for line in lines {
        let Some(directive) = line.strip_prefix("--@ ") else {
            pending = pending + line + "\n";
            if let Some(sql) = pending.trim().strip_suffix(delimiter) {
                steps.push(Step::Run(Statement { sql: sql.into(), marks: std::mem::take(&mut marks) }));
                pending.clear();
            }
            continue;
        };
        match directive.split_once(' ').unwrap_or((directive, "")) {
            ("attach", "") => steps.push(Step::Attach),
            ("restart", "") => steps.push(Step::Restart),
            ("crash", "") => steps.push(Step::Crash),
            ("verify", "") => steps.push(Step::Verify),
            ("session", session) => steps.push(Step::Session(session.into())),
            ("delimiter", text) => delimiter = text,
            _ if MARKS.contains(&directive) => marks.push(directive.into()),
            _ => panic!("{name}: no directive is named {directive}"),
        }
    }
    assert!(pending.trim().is_empty(), "{name}: the last statement has no end");
    if !steps.contains(&Step::Attach) {
        steps.insert(0, Step::Attach);
    }
    steps
}

fn family(flavor: Flavor) -> &'static str {
    if flavor.is_mariadb() { "mariadb" } else { "mysql" }
}

impl Statement {
    pub fn has(&self, mark: &str) -> bool {
        self.marks.iter().any(|own| own == mark)
    }

    pub fn is_for(&self, flavor: Flavor) -> bool {
        self.marks.iter().filter_map(|mark| mark.strip_prefix("only ")).all(|only| only == family(flavor))
    }

    pub fn may_change_rows(&self) -> bool {
        let sql = self.sql.strip_prefix("SET STATEMENT ").and_then(|rest| rest.split_once(" FOR "));
        let sql = sql.map_or(self.sql.as_str(), |(_, sql)| sql);
        let is_ddl =
            ["CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "OPTIMIZE"].iter().any(|verb| sql.starts_with(verb));
        self.has("rows") || !is_ddl
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut sql = self.sql.clone();
        while let Some((before, rest)) = sql.split_once("{{").filter(|_| self.has("repeat")) {
            let (inside, after) = rest.split_once("}}").unwrap();
            let (count, text) = inside.split_once(' ').unwrap();
            sql = [before, &text.repeat(count.parse().unwrap()), after].concat();
        }
        if !self.has("bytes") {
            return sql.into();
        }
        let mut parts = sql.split(r"\x");
        let first = parts.next().unwrap().bytes();
        first
            .chain(parts.flat_map(|part| hex::decode(&part[..2]).unwrap().into_iter().chain(part[2..].bytes())))
            .collect()
    }
}
