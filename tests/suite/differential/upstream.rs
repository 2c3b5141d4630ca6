//! The session that runs the statements, and the producer that registers them.

use std::time::{Duration, UNIX_EPOCH};

use ddlgate_client::{Client, Dialect, FeedOptions, Producer, Statement, proto::CheckedStatement};
use ddlgate_tests::FEED;
use fastrand::Rng;
use mysql_async::{Conn, Opts, prelude::Queryable};

use super::generator::{DATABASES, Generator, Grammar};

const VARIABLES: [&str; 3] = ["explicit_defaults_for_timestamp", "foreign_key_checks", "collation_server"];

pub struct Upstream {
    pub dialect: Dialect,
    pub position: u64,
    /// What the server has accepted, each after its settings.
    pub script: Vec<String>,
    pub session: Conn,
    /// The last of them, as it was registered.
    pub last: Statement,
    /// Variables that each statement is registered with.
    pub variables: Vec<(String, String)>,
    /// If set, each statement is checked before it runs.
    pub checker: Option<Client>,
    /// What the check said of the last statement.
    pub checked: Option<CheckedStatement>,
    producer: Producer,
}

impl Upstream {
    pub async fn connect(options: Opts, client: &Client) -> Self {
        let mut session = Conn::new(options).await.unwrap();
        let version: String = session.query_first("SELECT VERSION()").await.unwrap().unwrap();
        let dialect = if version.contains("MariaDB") { Dialect::Mariadb } else { Dialect::Mysql };
        session.query_drop("SET NAMES utf8mb4, sql_log_bin = 0").await.unwrap();
        if dialect == Dialect::Mariadb {
            session.query_drop("SET system_versioning_alter_history = KEEP").await.unwrap();
        }
        client.create_feed(FEED, &FeedOptions::new(dialect)).await.unwrap();
        let producer = client.join_producer(FEED, "").await.unwrap();
        let variables = vec![("version".into(), version)];
        let (script, last, checker, checked) = Default::default();
        Self { dialect, position: 0, script, session, last, variables, checker, checked, producer }
    }

    /// Runs a statement with random settings, and registers it if the server accepts it.
    pub async fn run(&mut self, sql: &str, grammar: &Grammar, rng: &mut Rng) -> bool {
        // The server reads the time as a double, which holds these fractions exactly.
        let time = Duration::from_micros(rng.u64(1_600_000_000_000_000..1_700_000_000_000_000) / 15_625 * 15_625);
        let mut generator = Generator::new(grammar, rng, vec![]);
        let mut statement = Statement::new(sql).in_database(DATABASES[0]);
        (statement.sql_mode, statement.time_zone) = (generator.rule("sql_mode"), generator.rule("time_zone"));
        statement.execute_time = Some(UNIX_EPOCH + time);
        statement.variables = VARIABLES.map(|name| (name.to_owned(), generator.rule(name))).into();
        if sql.starts_with("DROP DATABASE") || sql.contains("REFERENCES absent") {
            statement.variables.insert("foreign_key_checks".into(), "OFF".into());
        }
        let variables: String = statement.variables.iter().map(|(name, value)| format!(", {name}='{value}'")).collect();
        let (mode, zone, time) = (&statement.sql_mode, &statement.time_zone, time.as_secs_f64());
        let settings = format!("SET sql_mode='{mode}', time_zone='{zone}', timestamp={time}{variables}");
        if let Err(error) = self.session.query_drop(&settings).await {
            // An older server lacks some modes.
            assert!(error.to_string().contains("1231") && !mode.is_empty(), "{error}");
            return Box::pin(self.run(sql, grammar, rng)).await;
        }
        let logged = format!("  {settings};\n{sql};\n");
        statement.variables.extend(self.variables.clone());
        // The coordinator hears of the statement only afterwards, so both can work at once.
        let check =
            async { self.checker.as_ref()?.check_ddl(FEED, &[statement.clone()]).await.unwrap().statements.pop() };
        let ran;
        (ran, self.checked) = tokio::join!(self.session.query_drop(sql), check);
        match ran {
            Ok(()) => self.script.push(logged),
            Err(mysql_async::Error::Server(_)) => return false,
            Err(error) => panic!("the server is gone: {error}\n{}{logged}", self.script.concat()),
        }
        self.position += 1;
        self.producer.register_ddl(self.position, &statement).await.unwrap();
        self.producer.advance_watermark(self.position, "").await.unwrap();
        self.last = statement;
        true
    }
}
