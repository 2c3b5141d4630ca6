//! The upgrade of a data directory, with steps that only these tests have, under `kill -9`.

use std::{
    env,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use ddlgate_core::ChangeSet;
use ddlgate_migrations::{Format, Records};
use tempfile::TempDir;

use super::{
    Store, Upgrades,
    tests::{contents, reopen_with},
    upgrade::read_format,
};

const RECORDS: u32 = 150;
/// So that each step is staged in several parts.
const VALUE_BYTES: usize = 20_000;
const DIRECTORY_VARIABLE: &str = "DDLGATE_TEST_UPGRADE";

/// Replaces every key and value, and fails unless they are all of one format.
fn step<const FROM: u8>(records: &Records) -> Result<Records, String> {
    if *records == records_of(FROM) { Ok(records_of(FROM + 1)) } else { Err("the records are mixed".into()) }
}

const STEPS: Upgrades = Upgrades(&[step::<1>, step::<2>, step::<3>]);

fn records_of(format: u8) -> Records {
    (0..RECORDS).map(|n| ([&[format][..], &n.to_be_bytes()].concat(), vec![format; VALUE_BYTES])).collect()
}

fn first_format_in(folder: &Path) -> TempDir {
    let dir = TempDir::new_in(folder).unwrap();
    let mut store = Store::open_with(dir.path(), Upgrades(&[])).unwrap();
    let mut changes = ChangeSet::default();
    records_of(1).iter().for_each(|(key, value)| changes.push(key, Some(value)));
    store.commit(&changes).unwrap();
    store.records.read(|_| Ok(())).unwrap();
    dir
}

/// Gives how long it ran, and whether it finished.
fn upgrade_in_a_process(dir: &TempDir, kill_after: Option<Duration>) -> (Duration, bool) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["an_upgrade_survives_a_kill", "--nocapture"]).env(DIRECTORY_VARIABLE, dir.path());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.find(|line| line.as_ref().unwrap() == "opening");
    let began = Instant::now();
    if let Some(delay) = kill_after {
        std::thread::sleep(delay);
        child.kill().unwrap();
    }
    let status = child.wait().unwrap();
    assert!(status.success() || status.code().is_none(), "the upgrade failed");
    (began.elapsed(), status.success())
}

/// Each directory is hit four times, so also while it recovers.
fn interrupt_upgrades(folder: &Path, times: u32, after_each_kill: impl Fn()) {
    let (whole, _) = upgrade_in_a_process(&first_format_in(folder), None);
    let (mut rng, mut kills) = (fastrand::Rng::with_seed(1), 0);
    while kills < times {
        let dir = first_format_in(folder);
        for _ in 0..4 {
            kills += u32::from(!upgrade_in_a_process(&dir, Some(whole.mul_f64(rng.f64() / 2.0))).1);
            after_each_kill();
        }
        let store = reopen_with(dir.path(), STEPS).unwrap();
        assert!(contents(&store).unwrap() == records_of(4));
        assert_eq!(store.records.read(|database| read_format(database, STEPS)).unwrap(), Some(Format(4)));
    }
    println!("{kills} upgrades were interrupted");
}

#[test]
fn an_upgrade_survives_a_kill_at_any_step() {
    // The test runs itself as the process to kill.
    if let Some(path) = env::var_os(DIRECTORY_VARIABLE) {
        println!("\nopening");
        return drop(reopen_with(Path::new(&path), STEPS).unwrap());
    }
    interrupt_upgrades(&env::temp_dir(), 12, || {});
}

#[test]
#[ignore = "it needs root; tests/power-cuts runs it"]
fn an_upgrade_survives_power_cuts() {
    let cuts: u32 = env::var("POWER_CUTS").expect("tests/power-cuts sets it").parse().unwrap();
    let (folder, script) = (TempDir::new().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/loop-disk"));
    let disk = |verb| assert!(Command::new(script).arg(verb).arg(folder.path()).status().unwrap().success());
    disk("create");
    let result =
        std::panic::catch_unwind(|| interrupt_upgrades(&folder.path().join("mounted"), cuts / 4, || disk("cut")));
    disk("remove");
    result.unwrap();
}

#[test]
fn a_step_that_fails_leaves_the_format_before_it() {
    let dir = first_format_in(&env::temp_dir());
    let error = reopen_with(dir.path(), Upgrades(&[step::<1>, step::<9>])).err().unwrap();
    assert!(error.to_string().contains("cannot be upgraded from format 2: the records are mixed"), "{error}");
    assert!(contents(&reopen_with(dir.path(), Upgrades(&[step::<1>])).unwrap()).unwrap() == records_of(2));
    assert!(reopen_with(dir.path(), Upgrades(&[])).err().unwrap().to_string().contains("newer release"));
}
