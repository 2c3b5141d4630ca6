//! The test producer itself: that it keeps the format's promises, and that what it writes can break a consumer.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use ddlgate_tests::changefeed::*;
use mysql_async::{Conn, prelude::Queryable};
use serde_json::Value as Json;

/// Rename, rows, rename back. Each call writes what one scan round finds.
pub const RENAME_AND_BACK: [fn(&Directory); 2] = [
    |directory| {
        directory.ddl(&Shape::of_database("d"), 10, Action::CreateDatabase, "CREATE DATABASE `d`");
        directory.ddl(&table("a"), 20, Action::CreateTable, "CREATE TABLE `a` (`id` INT PRIMARY KEY)");
        directory.ddl(&table("b"), 30, Action::Rename, "RENAME TABLE `d`.`a` TO `d`.`b`");
        directory.checkpoint(31);
    },
    |directory| {
        directory.rows(&table("b"), 30, &[(40, Change::Insert(vec![7.into()]))]);
        directory.ddl(&table("a"), 50, Action::Rename, "RENAME TABLE `d`.`b` TO `d`.`a`");
        directory.checkpoint(51);
    },
];

fn table(name: &str) -> Shape {
    Shape::new("d", name, [Column::key("id", "INT")])
}

/// In the order of an object store's listing.
fn listing(folder: &Path) -> Vec<PathBuf> {
    let entries: BTreeSet<PathBuf> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.into_iter().flat_map(|path| if path.is_dir() { listing(&path) } else { vec![path] }).collect()
}

/// The version of a schema file or a data file, and what a naive consumer runs for it.
fn naive_statement(path: &Path) -> Option<(u64, String)> {
    let text = fs::read_to_string(path).unwrap();
    match path.extension()?.to_str()? {
        "json" => {
            let file: Json = serde_json::from_str(&text).unwrap();
            let first = if file["Table"] == "" { "" } else { "USE d;" };
            Some((file["TableVersion"].as_u64()?, format!("{first}{}", file["Query"].as_str()?)))
        }
        "csv" => {
            let fields: Vec<&str> = text.trim().split(',').map(|field| field.trim_matches('"')).collect();
            Some((fields[3].parse().ok()?, format!("INSERT INTO d.{} VALUES ({})", fields[1], fields[4])))
        }
        _ => None,
    }
}

/// Applies each round's new files. Only the first round is ever sorted by version, unless `always_sorts`.
async fn consume_naively(session: &mut Conn, always_sorts: bool) -> mysql_async::Result<()> {
    let (directory, mut seen) = (Directory::new(Options::default()), BTreeSet::new());
    Contents::wipe(session).await;
    for (round, write) in RENAME_AND_BACK.iter().enumerate() {
        write(&directory);
        let new = listing(&directory.path()).into_iter().filter(|path| seen.insert(path.clone()));
        let mut statements: Vec<_> = new.filter_map(|path| naive_statement(&path)).collect();
        if always_sorts || round == 0 {
            statements.sort();
        }
        for (_, sql) in statements {
            // The second result would hold the error.
            for statement in sql.split(';') {
                session.query_drop(statement).await?;
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn rename_and_back_in_listing_order_fails_with_1146() {
    let server = fast_server().await;
    let mut session = server.connect().await;
    match consume_naively(&mut session, false).await {
        Err(mysql_async::Error::Server(error)) => assert_eq!(error.code, 1146, "{error}"),
        other => panic!("{other:?}"),
    }
    consume_naively(&mut session, true).await.unwrap();
    assert_eq!(server.value("SELECT id FROM d.a").await, "7");
}

/// The commit-ts of each whole line of a canal-json file.
fn commit_times(bytes: &[u8]) -> Vec<u64> {
    let lines = bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Json>(line).ok());
    lines.map(|line| line["_tidb"]["commitTs"].as_u64().unwrap()).collect()
}

/// Checks the format's promises, and names the liberties that the steps take.
fn liberties(steps: &[Step]) -> BTreeSet<&'static str> {
    let (mut taken, mut checkpoint) = (BTreeSet::new(), 0);
    let (mut rows, mut versions) = (BTreeSet::new(), BTreeMap::<String, BTreeSet<u64>>::new());
    let mut newest_rows = BTreeMap::new();
    for step in steps {
        let (path, bytes) = match step {
            Step::Checkpoint(ts) => {
                checkpoint = checkpoint.max(*ts);
                for (table, version, ts) in &rows {
                    let has_shape = versions.get(table).is_some_and(|versions| versions.contains(version));
                    assert!(*ts >= checkpoint || has_shape, "{table} has no schema file for {version}");
                }
                continue;
            }
            Step::Write { path, bytes } => (path, bytes),
        };
        let segments: Vec<&str> = path.split('/').collect();
        let (table, name) = (segments[..2].join("/"), segments[segments.len() - 1]);
        if name.starts_with("schema_") {
            let file: Json = serde_json::from_slice(bytes).unwrap();
            let version = file["TableVersion"].as_u64().unwrap();
            if versions.entry(table).or_default().insert(version) && version < checkpoint {
                assert_eq!(file["Query"], "", "{path} comes after the checkpoint {checkpoint}");
                taken.insert("a late shape");
            }
        } else if name.ends_with(".json") {
            let (version, times) = (segments[2].parse::<u64>().unwrap(), commit_times(bytes));
            assert!(times.is_sorted() && times.iter().all(|ts| *ts > version), "{path}: {times:?}");
            taken.extend((!bytes.ends_with(b"\n")).then_some("an unfinished file"));
            let next_version = versions.get(&table).and_then(|versions| versions.range(version + 1..).next());
            for ts in times {
                let is_new = rows.insert((table.clone(), version, ts));
                assert!(!is_new || ts >= checkpoint, "{path} has new rows below the checkpoint {checkpoint}");
                let newest = newest_rows.entry((table.clone(), version)).or_insert(ts);
                taken.extend((!is_new && ts < *newest).then_some("a replay"));
                *newest = ts.max(*newest);
                taken.extend(next_version.and_then(|next| match ts.cmp(next) {
                    std::cmp::Ordering::Less => (!is_new && ts < checkpoint).then_some("a replay into an old version"),
                    std::cmp::Ordering::Equal => Some("rows at a DDL's commit-ts"),
                    std::cmp::Ordering::Greater => Some("later rows in an old version"),
                }));
            }
        }
    }
    taken
}

#[tokio::test]
async fn the_producer_keeps_the_formats_promises_and_takes_its_liberties() {
    let server = fast_server().await;
    let (mut taken, mut actions) = (BTreeSet::new(), BTreeSet::new());
    for seed in 0..8 {
        let options = Options { format: Format::Canal(Canal::default()), commit_ts: true, ..Options::draw(seed) };
        let options = Options { switches_commit_ts: false, by_table_id: false, clock_goes_back: false, ..options };
        let history = History::run(&server, seed, options).await;
        taken.extend(liberties(&history.steps()));
        actions.extend(history.schema_files().map(|file| file.action));
    }
    assert_eq!(taken.len(), 6, "{taken:?}");
    use Action::*;
    let wanted = [DropDatabase, DropTable, AddColumn, DropColumn, Truncate, ModifyColumn, Rename, CreateView];
    for action in wanted.into_iter().chain([ExchangePartition, SetTtl]) {
        assert!(actions.contains(&action), "no {action:?} in {actions:?}");
    }
}

#[tokio::test]
async fn a_seed_always_gives_the_same_steps_and_a_wrong_target_shows() {
    let server = fast_server().await;
    let first = History::run(&server, 1, Options::draw(1)).await;
    let second = History::run(&server, 1, Options::draw(1)).await;
    assert!(first.steps() == second.steps());
    assert_eq!(first.differences(u64::MAX, &server).await, [""; 0]);
    first.seed_target(&server).await;
    assert_eq!(first.differences(0, &server).await, [""; 0]);
    assert_ne!(first.differences(u64::MAX, &server).await, [""; 0]);
}
