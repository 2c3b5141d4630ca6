//! `ddlgate-server restore`: checks a backup file, fences the agents of its feeds, and fills a new data directory.

use std::{
    error::Error,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use ddlgate_core::{Action, Change, Feed, Name, Repair, Restore};
use ddlgate_migrations::{UnreadableFormat, Upgrades, backup};

use crate::{
    clock::{new_incarnation, now},
    coordinator::{FeedCopies, key_prefix},
    panics::exit_on_panic,
    store::{self, Store},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What `ddlgate backup` wrote, or - for standard input
    file: PathBuf,
    /// Only check the file, and say what it holds
    #[arg(long)]
    dry_run: bool,
}

/// Restores the backup, and returns the lines to print.
pub fn run(args: &Args, data_dir: &Path) -> Result<Vec<String>, Box<dyn Error>> {
    let mut feeds = read(&args.file).map_err(|problem| format!("the file {:?} {problem}", args.file))?;
    let mut lines = Vec::new();
    for (name, feed) in feeds.iter_mut().filter(|(_, feed)| !feed.is_deleted()) {
        let action = Restore { new_incarnation: new_incarnation(), now: now() };
        let (operator, reason) = (Name::new_static("ddlgate-server"), action.name().to_lowercase());
        let stable = feed.execute(&Repair { action, operator, reason, dry_run: false, now: now() })?.reply.reply;
        lines.push(format!("Feed {name:?}: stable watermark {stable}, tiers {}", feed.status().tiers.len()));
    }
    if args.dry_run {
        lines.push(format!("The backup is sound. Feeds: {}.", lines.len()));
        return Ok(lines);
    }
    let records = feeds.iter().flat_map(|(name, feed)| {
        let prefix = key_prefix(name);
        feed.records_after(&[]).map(move |(key, value)| ([&prefix[..], &key].concat(), value))
    });
    // sled panics if the disk fails as it is closed.
    exit_on_panic(format!("the data directory {data_dir:?} cannot be written; check its disk, and restore again"));
    Store::create(data_dir, records).map_err(|problem| problem.of(data_dir))?;
    lines.push(format!(
        "Restored into {data_dir:?}. Feeds: {}. Stop the old coordinator, and start this one.",
        lines.len()
    ));
    Ok(lines)
}

fn read(file: &Path) -> Result<Vec<(Name, Feed)>, Box<dyn Error>> {
    let input: Box<dyn Read> = match file == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(file).map_err(backup::Error::Io)?),
    };
    let reader = backup::Reader::new(input)?;
    let format = reader.format;
    format.ensure_readable()?;
    let records = Upgrades::RELEASED.run::<UnreadableFormat>(format, reader.records()?, |_| Ok(()))?;
    let mut copies = FeedCopies::default();
    let applied =
        records.into_iter().try_for_each(|(key, value)| copies.apply(Change { key: &key, value: Some(&value) }));
    let damaged = |problem| format!("is damaged: {problem}; take another backup");
    let feeds = applied.and_then(|()| copies.into_feeds()).map_err(|error| match error {
        store::Error::Damaged(problem) => damaged(problem),
        other => other.to_string(),
    })?;
    for (name, feed) in &feeds {
        feed.ensure_consistent().map_err(|problem| damaged(format!("in feed {name:?}, {problem}")))?;
    }
    Ok(feeds)
}
