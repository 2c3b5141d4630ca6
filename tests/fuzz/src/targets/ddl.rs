//! Three bytes that choose the session, and then statements. One that begins with `!` is imported.

use std::sync::Arc;

use ddlgate_core::*;
use ddlgate_sql::{self as sql, script};

use super::{feed, pick, split};

pub const BETWEEN_STATEMENTS: &str = ";\n";

const DIALECTS: [(Dialect, sql::Dialect); 3] = [
    (Dialect::MariaDb, sql::Dialect::MariaDb),
    (Dialect::MySql, sql::Dialect::MySql),
    (Dialect::TiDb, sql::Dialect::TiDb),
];
pub const MODES: [&str; 8] = [
    "",
    "ANSI",
    "NO_BACKSLASH_ESCAPES",
    "MSSQL",
    "ORACLE",
    "MAXDB",
    "TRADITIONAL,EMPTY_STRING_IS_NULL",
    "TIME_ROUND_FRACTIONAL,TIME_TRUNCATE_FRACTIONAL",
];
const VERSIONS: [&str; 5] = ["", "5.7.44", "9.1.0", "10.3.39-MariaDB", "11.8.2-MariaDB"];
const MOMENTS: [(&str, i64); 4] =
    [("+02:00", 1_600_000_000), ("", -62_135_596_800), ("America/New_York", 253_402_300_799), ("-13:59", 0)];

/// Gives the number of statements that the feed took.
pub fn read(input: &[u8]) -> usize {
    let &[server, mode, moment, ref text @ ..] = input else { return 0 };
    let (dialect, sql_dialect) = pick(&DIALECTS, server);
    let session = sql::Session { dialect: sql_dialect, database: "app", sql_mode: pick(&MODES, mode) };
    let mut dump = script::Script::new(text);
    while let Ok(Some(_)) = dump.next(&session) {}
    script::text_with_hex_literals(text);

    let (time_zone, seconds) = pick(&MOMENTS, moment);
    let variables = [("version", pick(&VERSIONS, server)), ("collation_server", "utf8mb4_general_ci")];
    let blank = Statement {
        database: session.database.into(),
        sql_mode: session.sql_mode.into(),
        execute_time: Some(Timestamp { seconds, nanos: 999_999_999 }),
        time_zone: time_zone.into(),
        variables: variables.map(|(name, value)| (name.into(), value.into())).into(),
        ..Statement::default()
    };
    let settings =
        FeedSettings { dialect, producers: Vec::new(), ignore_name_case: server > 127, initial_watermark: Position(0) };
    let mut feed = Feed::create(&settings, "first".into()).expect("the settings are valid").reply;
    let producer = ProducerId { name: Name::default(), epoch: Epoch::default() };
    let (mut taken, mut position) = (0, Position::ZERO);
    for sql in split(text, BETWEEN_STATEMENTS.as_bytes()).map(String::from_utf8_lossy) {
        skim(&sql, &session);
        position.0 += 1;
        let producer = producer.clone();
        let statement = Arc::new(Statement { sql: sql.trim_start_matches('!').into(), ..blank.clone() });
        taken += usize::from(if sql.starts_with('!') {
            feed.execute(&ImportSchema { producer, position, statements: vec![statement] }).is_ok()
        } else {
            let id = DdlId { position, ordinal: 0 };
            feed.execute(&RegisterDdl { producer, id, statement, also_changes: Vec::new() }).is_ok()
        });
    }
    let (resume_token, source_position) = Default::default();
    feed.execute(&AdvanceWatermark {
        producer,
        watermark: position,
        resume_token,
        source_position,
        anchors: Vec::new(),
    })
    .expect("no statement keeps the watermark from rising");
    feed::read_catalog(&feed);
    feed::assert_survives_restart(&feed);
    taken
}

/// What the agents ask of a statement.
fn skim(text: &str, session: &sql::Session) {
    sql::tokens(text, session);
    sql::is_ddl(text, session);
    sql::is_definition(text, session);
    sql::table_use(text, session);
    script::command(text, session);
    script::completed(text, "KEY (a)", session);
}
