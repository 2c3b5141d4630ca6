//! The session that runs the statements, and the producer that registers them.

use std::time::{Duration, UNIX_EPOCH};

use ddlgate_client::{Client, Dialect, FeedOptions, Producer, Statement};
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
        Self { dialect, position: 0, script: Vec::new(), session, last: Statement::default(), variables, producer }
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
        match self.session.query_drop(sql).await {
            Ok(()) => self.script.push(logged),
            Err(mysql_async::Error::Server(_)) => return false,
            Err(error) => panic!("the server is gone: {error}\n{}{logged}", self.script.concat()),
        }
        statement.variables.extend(self.variables.clone());
        self.position += 1;
        self.producer.register_ddl(self.position, &statement).await.unwrap();
        self.producer.advance_watermark(self.position, "").await.unwrap();
        self.last = statement;
        true
    }
}
