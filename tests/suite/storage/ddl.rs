//! TiDB's statements, as TiCDC prints them, on real targets. The cases are in `ddl_cases.txt`, which explains its format.

use ddlgate_tests::{changefeed::*, *};
use mysql_async::prelude::Queryable;

use super::{Rig, insert};

/// The agent gets the statements of all cases in these three parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Creation,
    /// After a case has put its rows on the target.
    Change,
    /// The statements that must be held.
    Refusal,
}

/// A line of a case, with the case's own database in the place of `db`.
struct Line {
    case: &'static str,
    database: String,
    phase: Phase,
    /// The first word, such as `ddl`.
    kind: &'static str,
    text: String,
}

fn lines(flavor: Flavor) -> Vec<Line> {
    let (own, other) = if flavor.is_mariadb() { ("mariadb ", "mysql ") } else { ("mysql ", "mariadb ") };
    let mut lines = Vec::new();
    for (number, case) in include_str!("ddl_cases.txt").split("\n# ").skip(1).enumerate() {
        let ((name, body), mut phase) = (case.split_once('\n').unwrap(), Phase::Creation);
        let database = format!("case{number}x");
        let first = ["ddl : CREATE DATABASE `db`"].into_iter().filter(|_| !body.contains("CREATE DATABASE `db`"));
        for line in first.chain(body.lines()).filter(|line| !line.is_empty() && !line.starts_with(other)) {
            let (kind, text) = line.strip_prefix(own).unwrap_or(line).split_once(' ').unwrap();
            let text =
                text.replace("`db", &format!("`{database}")).replace("`DB", &format!("`{}", database.to_uppercase()));
            phase = match kind {
                "run" => Phase::Change,
                "held" => Phase::Refusal,
                _ => phase,
            };
            lines.push(Line { case: name, database: database.clone(), phase, kind, text });
        }
    }
    lines
}

fn action_of(query: &str) -> Action {
    let kinds = [
        ("CREATE DATABASE", Action::CreateDatabase),
        ("DROP DATABASE", Action::DropDatabase),
        ("ALTER DATABASE", Action::DatabaseCharset),
        ("CREATE TABLE", Action::CreateTable),
        ("DROP TABLE", Action::DropTable),
        ("DROP VIEW", Action::DropView),
        (" VIEW ", Action::CreateView),
        ("RENAME TABLE", Action::Rename),
        ("EXCHANGE", Action::ExchangePartition),
    ];
    kinds.into_iter().find(|(words, _)| query.contains(words)).map_or(Action::MultiChange, |(_, action)| action)
}

/// `table (name TYPE length = default, …): query`.
fn write_schema_file(directory: &Directory, line: &Line, version: u64) {
    let (head, query) = line.text.split_once(": ").unwrap();
    let (name, columns) = head.trim_end_matches(')').split_once(" (").unwrap_or((head, ""));
    let columns = columns.split(", ").filter(|column| !column.is_empty()).map(|column| {
        let (column, default) =
            column.split_once(" = ").map_or((column, None), |(column, value)| (column, Some(value.into())));
        let words: Vec<&str> = column.split(' ').collect();
        Column { default, precision: words.get(2).map(|&length| length.into()), ..Column::new(words[0], words[1]) }
    });
    let (database, table) =
        name.split_once('.').map_or((&*line.database, name), |(own, table)| (own.trim_matches('`'), table));
    directory.ddl(&Shape::new(database, table, columns.collect::<Vec<_>>()), version, action_of(query), query);
}

/// Such as `1 a, 2 NULL`.
async fn answer(session: &mut mysql_async::Conn, sql: &str) -> String {
    let show = |row: mysql_async::Row| {
        let fields = (0..row.len()).map(|at| row.get::<Option<String>, _>(at).unwrap().unwrap_or("NULL".into()));
        fields.collect::<Vec<_>>().join(" ")
    };
    session.query_map(sql, show).await.map_or_else(|error| error.to_string(), |rows| rows.join(", "))
}

async fn each_statement_means_what_tidb_meant(flavor: Flavor) {
    // The server's own defaults are as far from TiDB's as they can be.
    let mut flags = vec!["--skip-log-bin", "--default-storage-engine=MyISAM", "--innodb-flush-log-at-trx-commit=0"];
    flags.extend(flavor.is_mariadb().then_some("--debug-no-sync"));
    let (gate, target) = tokio::join!(Gate::start(), MariaDb::new_as(flavor, &flags));
    let rig = Rig { gate, target, directory: Directory::new(Options::default()) };
    let (lines, mut version, mut reached, mut failures) = (lines(flavor), 0, 0, Vec::new());
    rig.gate.run(&format!("feed create {FEED} --dialect tidb"));
    rig.gate.run(&format!("tier create lake --feed {FEED}"));
    let agent = rig.spawn("");
    let mut session = rig.target.connect().await;
    let settings = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'STRICT_ALL_TABLES', foreign_key_checks = 0";
    session.query_drop(settings).await.unwrap();
    for phase in [Phase::Creation, Phase::Change, Phase::Refusal] {
        for line in lines.iter().filter(|line| line.phase == phase) {
            if line.kind == "ddl" {
                version += 1;
                write_schema_file(&rig.directory, line, version);
            } else if line.kind == "run" {
                let ran = session
                    .query_drop(format!("USE {}", line.database))
                    .await
                    .and(session.query_drop(&line.text).await);
                failures.extend(ran.err().map(|error| format!("{}: {error}", line.case)));
            }
        }
        rig.directory.checkpoint(version + 1);
        // A slow machine gets its time for each statement, and not for all together.
        while phase != Phase::Refusal && reached < version {
            let what = format!("the DDL after {reached}");
            until(&what, async || rig.gate.status().await.tiers[0].checkpoint > reached).await;
            reached = rig.gate.status().await.tiers[0].checkpoint;
        }
    }
    for Line { case, database, kind, text, .. } in &lines {
        if *kind == "held" {
            let is_its_hold = |line: &str| line.contains(&format!("{database}/")) && line.contains(text);
            until(&format!("the hold in {case:?}"), async || agent.log().lines().any(is_its_hold)).await;
        }
        if let Some((sql, expected)) = text.split_once(" =>").filter(|_| ["ask", "has", "lacks"].contains(kind)) {
            let (sql, expected) =
                (if *kind == "ask" { sql.into() } else { format!("SHOW CREATE {sql}") }, expected.trim());
            answer(&mut session, &format!("USE {database}")).await;
            let found = answer(&mut session, &sql).await;
            let is_right = match *kind {
                "ask" => found == expected,
                _ => found.contains("CREATE") && found.contains(expected) == (*kind == "has"),
            };
            failures.extend((!is_right).then(|| format!("{case}: {kind} {expected:?}, but {sql} gives {found:?}")));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn each_statement_means_on_mariadb_what_tidb_meant() {
    each_statement_means_what_tidb_meant(Flavor::MariaDb).await;
}

#[tokio::test]
async fn each_statement_means_on_mysql_what_tidb_meant() {
    each_statement_means_what_tidb_meant(Flavor::MySql).await;
}

#[tokio::test]
async fn a_rename_that_fits_two_databases_waits_until_its_file_names_one() {
    let rig = Rig::new(Options::default()).await;
    let a = rig.create("a", true);
    rig.rows(&a, &[insert(20, 1, "a")]);
    rig.directory.ddl(&Shape::of_database("e"), 2, Action::CreateDatabase, "CREATE DATABASE `e`");
    let twin = Shape { database: "e".into(), ..a.clone() };
    rig.directory.ddl(&twin, 11, Action::CreateTable, "CREATE TABLE `e`.`a` LIKE `d`.`a`");
    rig.directory.ddl(&a.renamed("b"), 30, Action::Rename, "RENAME TABLE `a` TO `d`.`b`");
    assert_contains(&rig.refusal(31, "").await, &["both `d`.`a` and `e`.`a` fit", "Put the database in the Query"]);
    rig.directory.ddl(&a.renamed("b"), 30, Action::Rename, "RENAME TABLE `d`.`a` TO `d`.`b`");
    rig.catch_up(31, "").await;
    rig.assert_holds("b", "1a").await;
}

#[tokio::test]
async fn a_row_older_than_a_timestamp_column_gets_the_instant_that_tidb_stored() {
    let rig = Rig::new(Options::default()).await;
    let a = rig.create("a", true);
    let sent = Column { default: Some("2020-01-01 00:00:00".into()), ..Column::new("sent", "TIMESTAMP") };
    let wider = Shape::new("d", "a", [a.columns.clone(), vec![sent]].concat());
    let query = "ALTER TABLE `a` ADD COLUMN `sent` TIMESTAMP DEFAULT _UTF8MB4'2020-01-01 08:00:00'";
    rig.directory.ddl(&wider, 30, Action::AddColumn, query);
    rig.rows(&a, &[insert(20, 1, "before"), insert(40, 2, "after")]);
    rig.catch_up(41, "").await;
    assert_eq!(rig.target.value("SELECT GROUP_CONCAT(UNIX_TIMESTAMP(sent)) FROM d.a").await, "1577836800,1577836800");
}

#[tokio::test]
async fn an_enum_without_a_member_is_written_and_nothing_is_cut_with_it() {
    let rig = Rig::new(Options::default()).await;
    for (name, version, note) in [("a", 10, "ok"), ("b", 11, "too long")] {
        let columns = [Column::key("id", "INT"), Column::new("size", "ENUM"), Column::new("v", "VARCHAR")];
        let shape = Shape::new("d", name, columns);
        let query = format!("CREATE TABLE `{name}` (`id` INT PRIMARY KEY,`size` ENUM('s','m'),`v` VARCHAR(2))");
        rig.directory.ddl(&shape, version, Action::CreateTable, &query);
        rig.rows(&shape, &[(20, Change::Insert(vec![1.into(), Value::Members(String::new(), 0), note.into()]))]);
    }
    assert_contains(&rig.refusal(21, "").await, &["d/b/11/", "the target refused it"]);
    assert_eq!(rig.target.value("SELECT CONCAT(size + 0, v) FROM d.a").await, "0ok");
    rig.assert_holds("b", "").await;
}
