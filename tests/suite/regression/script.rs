//! Reads a script of MariaDB's test runner, and keeps the statements that are safe to play.
//!
//! It follows none of the runner's commands, so a loop's body is played once and an included file is a script of its
//! own. What keeps a statement from the server's files and settings is that the player has no privilege for them. This
//! leaves out what would only fail, wait or take long.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It may change what tables there are, or their definitions.
    Ddl,
    Write,
    /// It concerns the session or its transaction.
    Other,
}

#[derive(Debug)]
pub struct Statement {
    /// In the character set that the script has set.
    pub sql: Vec<u8>,
    /// The same in lower case, to search in.
    pub text: String,
    pub kind: Kind,
}

impl Statement {
    /// Whether the name stands in it as a whole word.
    pub fn names(&self, name: &str) -> bool {
        let (name, is_word) = (name.to_lowercase(), |letter: char| letter.is_ascii_alphanumeric() || letter == '_');
        let is_whole = |(at, _): (usize, &str)| {
            !self.text[..at].ends_with(is_word) && !self.text[at + name.len()..].starts_with(is_word)
        };
        // A name outside ASCII is spelled in the script's own character set.
        !name.is_ascii() || self.text.match_indices(&name).any(is_whole)
    }

    pub fn is_about_a_program(&self) -> bool {
        self.text.split_whitespace().take(4).any(|word| PROGRAMS.contains(&word))
    }
}

const VERBS: &[(Kind, &[&str])] = &[
    (Kind::Ddl, &["create", "alter", "drop", "rename", "truncate", "optimize", "repair"]),
    (Kind::Write, &["insert", "update", "delete", "replace"]),
    (Kind::Other, &["set", "use", "begin", "start", "commit", "rollback", "savepoint"]),
];

#[rustfmt::skip]
const UNSAFE: &[&str] = &[
    // Files, other servers, accounts and the whole server.
    "outfile", "dumpfile", "load_file", "directory", "tablespace", "soname", "connection", "federated", "spider",
    "sphinx", " user ", " role ", " server ", "password", "global", "debug", "slave", "replica", "gtid",
    // Time.
    "sleep(", "benchmark(", "get_lock", "max_statement_time", "timeout",
];

const PROGRAMS: &[&str] = &["procedure", "function", "trigger", "event", "package"];
/// The text after these commands, up to a line `EOF`, is no SQL.
const COMMANDS_WITH_TEXT: &[&str] = &["perl", "write_file", "append_file"];

pub fn read(mut script: &[u8]) -> Vec<Statement> {
    let (mut statements, mut delimiter) = (Vec::new(), b";".to_vec());
    loop {
        script = script.trim_ascii_start();
        let command = match script {
            [] => return statements,
            [b'{' | b'}', rest @ ..] => {
                script = rest;
                continue;
            }
            [b'#', ..] => {
                take_until(&mut script, b"\n");
                continue;
            }
            [b'-', b'-', ..] => take_until(&mut script, b"\n")[2..].trim_ascii(),
            _ if ["if", "while"].contains(&first_word(script).as_str()) => take_until(&mut script, b"{"),
            _ => {
                let command = take_command(&mut script, &delimiter);
                statements.extend(statement(command));
                command
            }
        };
        match first_word(command).as_str() {
            word @ "delimiter" if command.len() > word.len() + 1 => {
                delimiter = command[word.len()..].trim_ascii().into()
            }
            word if COMMANDS_WITH_TEXT.contains(&word) => _ = take_until(&mut script, b"\nEOF"),
            _ => {}
        }
    }
}

fn first_word(text: &[u8]) -> String {
    let letters = text.iter().take_while(|byte| byte.is_ascii_alphabetic() || **byte == b'_');
    letters.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

fn take_until<'a>(script: &mut &'a [u8], end: &[u8]) -> &'a [u8] {
    let length = script.windows(end.len()).position(|window| window == end).unwrap_or(script.len());
    take(script, length, end)
}

fn take<'a>(script: &mut &'a [u8], length: usize, end: &[u8]) -> &'a [u8] {
    let (taken, rest) = script.split_at(length.min(script.len()));
    *script = rest.strip_prefix(end).unwrap_or(rest);
    taken
}

/// Up to the first delimiter outside quotes.
fn take_command<'a>(script: &mut &'a [u8], delimiter: &[u8]) -> &'a [u8] {
    let (mut at, mut quote) = (0, None);
    while at < script.len() && (quote.is_some() || !script[at..].starts_with(delimiter)) {
        match (script[at], quote) {
            (b'\\', Some(b'\'' | b'"')) => at += 1,
            (byte @ (b'\'' | b'"' | b'`'), None) => quote = Some(byte),
            (byte, Some(open)) if byte == open => quote = None,
            _ => {}
        }
        at += 1;
    }
    take(script, at, delimiter).trim_ascii()
}

fn statement(mut sql: &[u8]) -> Option<Statement> {
    if first_word(sql) == "eval" && !sql.contains(&b'$') {
        sql = sql["eval".len()..].trim_ascii();
    }
    let text = String::from_utf8_lossy(sql).to_lowercase();
    let inner = text.strip_prefix("set statement").map_or(Some(&*text), |rest| Some(rest.split_once(" for ")?.1))?;
    let verb = first_word(inner.trim_start().as_bytes());
    let (kind, _) = *VERBS.iter().find(|(_, verbs)| verbs.contains(&verb.as_str()))?;
    // A block or a list of statements could mix DDLs with writes.
    let is_program = verb == "create" && PROGRAMS.iter().any(|program| text.contains(program));
    let is_single = !text.contains("not atomic") && (is_program || !text.contains(';'));
    let is_large = text.split("seq_").skip(1).any(|name| name.split('_').take(3).any(has_four_digits));
    let is_safe = is_single && !is_large && !UNSAFE.iter().any(|word| text.contains(word));
    is_safe.then(|| Statement { sql: sql.into(), text, kind })
}

fn has_four_digits(word: &str) -> bool {
    word.bytes().take_while(u8::is_ascii_digit).count() >= 4
}

#[test]
fn only_the_safe_statements_of_a_script_are_kept() {
    let script = "# it's a comment\n--error 1064\nCREATE TABLE t (a CHAR DEFAULT '\\'');\nSELECT 1;\n\
        if ($x) {\n eval INSERT t VALUES (1);\n eval INSERT t VALUES ($x);\n}\n--perl\ndrop table t;\nEOF\n\
        delimiter //;\nCREATE PROCEDURE p() BEGIN DO 1; END//\nDROP TABLE a; DROP TABLE b//\n--delimiter ;\n\
        SET GLOBAL x = 1; SHUTDOWN; INSERT t SELECT * FROM seq_1_to_10000; SET STATEMENT a=1 FOR DROP TABLE t; COMMIT";
    let kept: Vec<_> = read(script.as_bytes()).iter().map(|one| format!("{:?} {}", one.kind, one.text)).collect();
    let expected = [
        "Ddl create table t (a char default '\\'')",
        "Write insert t values (1)",
        "Ddl create procedure p() begin do 1; end",
        "Ddl set statement a=1 for drop table t",
        "Other commit",
    ];
    assert_eq!(kept, expected);
}
