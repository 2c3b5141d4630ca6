//! The DDLs and writes of MariaDB's own regression suite, played on a real server with the coordinator, the producer,
//! `verify` and `tail` attached. `tests/regression` gets the scripts and runs this; the suite only tries the judge.

mod pipeline;
mod player;
mod rows;
mod script;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
    time::Instant,
};

use player::Player;

/// The others are about clusters, backups, plugins or settings, or repeat a few statements many times.
#[rustfmt::skip]
const FOLDERS: &[&str] = &[
    "main", "include", "suite/binlog", "suite/compat", "suite/csv", "suite/funcs_1", "suite/gcol", "suite/heap",
    "suite/innodb", "suite/innodb_fts", "suite/innodb_gis", "suite/innodb_zip", "suite/jp", "suite/json",
    "suite/maria", "suite/parts", "suite/period", "suite/sql_sequence", "suite/vcol", "suite/versioning",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    ProducerStopped,
    CatalogDiffers,
    RowsDiffer,
    TailPanicked,
    TailStopped,
    StayedUnknown,
    Corrected,
    FilledIn,
    SessionLost,
    ServerLost,
}

impl Finding {
    fn fails_the_run(self) -> bool {
        self <= Self::TailPanicked
    }

    fn name(self) -> &'static str {
        match self {
            Self::ProducerStopped => "FAULT: the producer stopped",
            Self::CatalogDiffers => "FAULT: the catalog differs from the server",
            Self::RowsDiffer => "FAULT: tail's rows differ from SELECT",
            Self::TailPanicked => "FAULT: tail panicked",
            Self::TailStopped => "tail stopped and said why",
            Self::StayedUnknown => "a table stayed unknown",
            Self::Corrected => "a table differed until the producer healed it",
            Self::FilledIn => "a table was unknown until the producer healed it",
            Self::SessionLost => "a statement ended its session, or did not end",
            Self::ServerLost => "the server crashed, or could not drop a database",
        }
    }
}

#[derive(Default)]
struct Outcome {
    counts: BTreeMap<&'static str, usize>,
    findings: Vec<(Finding, String)>,
}

impl Outcome {
    fn count(&mut self, what: &'static str, times: usize) {
        *self.counts.entry(what).or_default() += times;
    }
}

fn scripts_in(path: &Path, found: &mut Vec<PathBuf>) {
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| scripts_in(&entry.unwrap().path(), found));
    } else if path.extension().is_some_and(|extension| extension == "test" || extension == "inc") {
        found.push(path.into());
    }
}

#[tokio::main(flavor = "current_thread")]
async fn work(root: &Path, queue: &Mutex<Vec<PathBuf>>, total: &Mutex<Outcome>) {
    let (mut player, next) = (Player::start().await, || queue.lock().unwrap().pop());
    while let Some(path) = next() {
        let script = script::read(&fs::read(&path).unwrap());
        if !script.iter().any(|statement| statement.text.starts_with("create")) {
            continue;
        }
        let began = Instant::now();
        let outcome = match player.play(&script).await {
            Some(outcome) => outcome,
            None => {
                player = Player::start().await;
                Outcome { findings: vec![(Finding::ServerLost, String::new())], ..Outcome::default() }
            }
        };
        let (mut total, name) = (total.lock().unwrap(), path.strip_prefix(root).unwrap().display());
        let ddls = outcome.counts.get("DDLs").unwrap_or(&0);
        println!("played {name}: {ddls} DDLs in {:.1} s", began.elapsed().as_secs_f64());
        outcome.counts.into_iter().chain([("scripts", 1)]).for_each(|(what, times)| total.count(what, times));
        for (finding, what) in outcome.findings {
            println!("{name}: {}: {what}", finding.name());
            total.findings.push((finding, what));
        }
    }
}

#[test]
#[ignore = "it is long, and needs MariaDB's scripts: run tests/regression"]
fn mariadbs_own_scripts_leave_no_silent_difference() {
    let root = PathBuf::from(env::var_os("REGRESSION_SCRIPTS").expect("REGRESSION_SCRIPTS names the scripts' folder"));
    let words = env::var("REGRESSION_ONLY").unwrap_or_default();
    let mut scripts = Vec::new();
    FOLDERS.iter().for_each(|folder| scripts_in(&root.join(folder), &mut scripts));
    let is_wanted = |name: &str| words.is_empty() || words.split(' ').any(|word| name.contains(word));
    scripts.retain(|path| is_wanted(&path.strip_prefix(&root).unwrap().to_string_lossy()));
    scripts.sort_by(|one, other| other.cmp(one));

    let (began, queue, total) = (Instant::now(), Mutex::new(scripts), Mutex::default());
    let players = env::var("REGRESSION_PLAYERS").map_or(3, |number| number.parse().unwrap());
    thread::scope(|scope| (0..players).for_each(|_| _ = scope.spawn(|| work(&root, &queue, &total))));
    let Outcome { counts, mut findings } = total.into_inner().unwrap();
    println!("\nin {} s:", began.elapsed().as_secs());
    counts.iter().for_each(|(what, count)| println!("{count:8} {what}"));
    findings.sort();
    for same in findings.chunk_by(|one, other| one.0 == other.0) {
        println!("{:8} times {}", same.len(), same[0].0.name());
    }
    assert!(counts.contains_key("DDLs"), "no script with a DDL has one of those words in its path");
    assert!(!findings.iter().any(|(finding, _)| finding.fails_the_run()), "see the lines with FAULT");
}

#[tokio::test]
async fn the_judge_passes_a_sound_script_and_sees_what_the_log_lacks() {
    let mut player = Player::start().await;
    let sound = "CREATE TABLE t (a INT, f FLOAT, s SET('x','y'), b BLOB, j JSON); \
        INSERT t VALUES (1, 0.1, 'x,y', 'z', '[1]'), (2, NULL, '', '', 'null'); UPDATE t SET a = 3 WHERE a = 1; \
        ALTER TABLE t DROP b; DELETE FROM t WHERE a = 2; CREATE TABLE u SELECT * FROM t";
    let outcome = player.play(&script::read(sound.as_bytes())).await.unwrap();
    assert_eq!(outcome.findings, []);
    assert_eq!((outcome.counts["DDLs"], outcome.counts["lines that matched SELECT"]), (3, 5));

    player.source.run("GRANT BINLOG ADMIN ON *.* TO player").await;
    for (unlogged, expected) in
        [("INSERT t VALUES (1)", Finding::RowsDiffer), ("CREATE TABLE u (a INT)", Finding::CatalogDiffers)]
    {
        let script = format!("CREATE TABLE t (a INT); SET sql_log_bin = 0; {unlogged}");
        let findings = player.play(&script::read(script.as_bytes())).await.unwrap().findings;
        assert!(matches!(findings[..], [(finding, _)] if finding == expected), "{findings:?}");
    }
}
