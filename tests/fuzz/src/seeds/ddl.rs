//! The parser's cases, the statements of a dump, and scripts from the grammar of the differential test.

use super::{grammar::Grammar, texts};
use crate::targets::ddl::{BETWEEN_STATEMENTS, MODES};

const SCRIPTS: u64 = 400;

pub fn all() -> Vec<Vec<u8>> {
    let claims = texts("server/sql/tests/cases", ".txt").into_iter().flat_map(|text| cases(&text, " "));
    let definitions = texts("server/sql/tests/definitions", ".txt");
    let definitions = definitions.iter().flat_map(|text| cases(text, BETWEEN_STATEMENTS));
    let dump = texts("client/agents/testdata", ".sql").concat();
    let dumped = dump.split("\n\n").map(|part| seed([1, 0, 0], &part.replace("CREATE TABLE", "!CREATE TABLE")));
    let grammar = texts("tests/suite/differential", "grammar.txt").concat();
    let grammar = Grammar::parse(&grammar);
    let drawn = (0..SCRIPTS).map(|number| {
        let mut random = fastrand::Rng::with_seed(number);
        let statements = ["create", "statement", "statement"].map(|rule| grammar.draw(rule, &mut random));
        seed([number as u8, 0, 0], &statements.join(BETWEEN_STATEMENTS))
    });
    claims.chain(definitions).chain(dumped).chain(drawn).collect()
}

fn seed(session: [u8; 3], text: &str) -> Vec<u8> {
    [&session, text.as_bytes()].concat()
}

/// server/sql/tests/cases/README.md gives the format.
fn cases(text: &str, between_lines: &str) -> Vec<Vec<u8>> {
    let (mut seeds, mut settings, mut lines) = (Vec::new(), "", Vec::new());
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with("//")) {
        if line.starts_with('%') {
            settings = line;
        } else if line.starts_with("=> ") {
            let server = ["mariadb", "mysql", "tidb"].iter().position(|name| settings.contains(name));
            let mode = MODES.iter().rposition(|mode| settings.contains(mode));
            let [server, mode] = [server, mode].map(|choice| choice.unwrap_or_default() as u8);
            // Of the bytes that choose this dialect, it takes one that leaves the version open.
            seeds.push(seed([server * 10 % 15, mode, 0], &lines.join(between_lines)));
            (settings, lines) = ("", Vec::new());
        } else {
            lines.push(line);
        }
    }
    seeds
}
