//! Plays each SQL file of `files` on real servers with the producer, `tail` and `agent apply` attached. `README.md` has
//! the format.

pub mod judge;
mod play;
mod script;

use std::{collections::BTreeMap, env, fs, panic::AssertUnwindSafe};

use ddlgate_tests::*;
use futures_util::FutureExt;

use self::script::Script;

const SETTINGS: [&str; 3] = ["--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0"];

on_every_flavor!(each_file_gives_the_right_rows_and_catalog);

async fn each_file_gives_the_right_rows_and_catalog(flavor: Flavor) {
    let mut by_options = BTreeMap::<_, Vec<_>>::new();
    for script in chosen_scripts().into_iter().filter(|script| script.is_for(flavor)) {
        by_options.entry(script.server_options(flavor)).or_default().push(script);
    }
    let mut failed = Vec::new();
    for (options, scripts) in by_options {
        let by_default = flavor.is_mariadb().then_some("--binlog-alter-two-phase=OFF");
        let flags: Vec<_> = SETTINGS.into_iter().chain(by_default).chain(options.iter().map(String::as_str)).collect();
        let (mut clean, mut clean_target) = (None, None);
        for script in scripts {
            let mut source = match clean.take() {
                Some(source) => source,
                None => MariaDb::new_as(flavor, &flags).await,
            };
            let target = match clean_target.take_if(|_| script.is_copied()) {
                None if script.is_copied() => {
                    Some(MariaDb::new_as(flavor, &[&flags[..], &["--server-id=2"]].concat()).await)
                }
                target => target,
            };
            eprintln!("playing {}", script.name);
            match AssertUnwindSafe(play::play(&script, &mut source, target.as_ref())).catch_unwind().await {
                Ok(()) => {
                    clean = Some(emptied(source).await);
                    if let Some(target) = target {
                        clean_target = Some(emptied(target).await);
                    }
                }
                Err(_) => failed.push(script.name),
            }
        }
    }
    assert!(failed.is_empty(), "these files failed: {failed:#?}");
}

fn chosen_scripts() -> Vec<Script> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/suite/scripts/files")).unwrap();
    let mut scripts: Vec<_> = files.map(|file| Script::read(&file.unwrap().path())).collect();
    let words = env::var("SCRIPTS").unwrap_or_default();
    scripts.retain(|script| words.split(',').any(|word| script.name.contains(word)));
    assert!(!scripts.is_empty(), "no file has {words:?} in its name");
    scripts.sort_by(|one, other| one.name.cmp(&other.name));
    scripts
}

/// With no database of the last file, and an empty log.
pub async fn emptied(source: MariaDb) -> MariaDb {
    until("the last file's sessions to end", async || {
        let others = source.threads("user IN ('producer', 'root')").await;
        for id in &others {
            // It may have ended meanwhile.
            let _ = source.try_rows(&format!("KILL {id}")).await;
        }
        others.is_empty()
    })
    .await;
    for database in judge::databases(&mut source.connect().await).await {
        source.run(&format!("SET foreign_key_checks = 0; DROP DATABASE {}", judge::quoted(&database))).await;
    }
    if source.try_rows("RESET BINARY LOGS AND GTIDS").await.is_err() {
        source.run("RESET MASTER").await;
    }
    source
}
