//! Reading one call of a transcript.

use std::sync::Arc;

use ddlgate_core::*;

pub struct Step<'a> {
    pub verb: &'a str,
    words: Vec<&'a str>,
    pub text: &'a str,
}

impl<'a> Step<'a> {
    pub fn parse(call: &'a str) -> Self {
        let (head, text) = call.split_once(": ").unwrap_or((call, ""));
        let mut words = head.split(' ');
        Self { verb: words.next().unwrap(), words: words.collect(), text }
    }

    pub fn argument(&self, n: usize) -> &'a str {
        self.words[n]
    }

    pub fn table(&self) -> TableName {
        table(self.argument(0))
    }

    pub fn tables(&self) -> Vec<TableName> {
        self.text.split_terminator(", ").map(table).collect()
    }

    pub fn has(&self, flag: &str) -> bool {
        self.words.contains(&flag)
    }

    pub fn option(&self, name: &str) -> Option<&'a str> {
        self.words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn name(&self, option: &str) -> Name {
        self.option(option).unwrap_or_default().into()
    }

    pub fn names(&self, option: &str) -> Vec<Name> {
        self.option(option).into_iter().flat_map(|list| list.split(',')).map(Name::from).collect()
    }

    pub fn position(&self, option: &str) -> Position {
        Position(self.option(option).map_or(0, |number| number.parse().unwrap()))
    }

    pub fn statement(&self, sql: &str) -> Arc<Statement> {
        let (database, sql_mode) = (self.option("in").unwrap_or("d").into(), self.name("mode"));
        let variables =
            self.option("server").map(|name| ("collation_server".into(), name.into())).into_iter().collect();
        let execute_time = self.option("ran").map(|seconds| Timestamp { seconds: seconds.parse().unwrap(), nanos: 0 });
        Arc::new(Statement { sql: sql.into(), database, sql_mode, variables, execute_time, ..Default::default() })
    }

    pub fn keys(&self) -> Vec<Key> {
        self.text.split_terminator(", ").map(key).collect()
    }
}

pub fn table(text: &str) -> TableName {
    let (database, name) = text.split_once('.').unwrap_or(("d", text));
    TableName { database: database.into(), name: name.into() }
}

/// `ddl POSITION [ORDINAL]`, `rows TABLE FIRST LAST [LANE]`, `file TABLE VERSION SEQUENCE [LANE]`, `start POSITION`
/// or `abort POSITION`.
fn key(text: &str) -> Key {
    let words: Vec<&str> = text.split(' ').collect();
    let number = |n: usize| words.get(n).map_or(0, |word| word.parse::<u64>().unwrap());
    let (at, lane) = (|n| Position(number(n)), words.get(4).copied().unwrap_or_default().into());
    match words[0] {
        "ddl" => Key::Ddl(DdlId { position: at(1), ordinal: number(2) as u32 }),
        "rows" => Key::Rows(RowsKey { table: table(words[1]), first: at(2), last: at(3), lane }),
        "file" => Key::File(FileKey { table: table(words[1]), version: at(2), sequence: number(3), lane }),
        "start" => Key::AlterStart(at(1)),
        "abort" => Key::AlterAbort(at(1)),
        other => panic!("no kind of key {other:?}"),
    }
}
