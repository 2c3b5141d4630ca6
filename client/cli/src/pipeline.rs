//! The flags that `tail`, `agent apply` and `agent publish` share, and the progress bar of their snapshots.

use std::time::Duration;

use clap::builder::{FalseyValueParser, NonEmptyStringValueParser};
use ddlgate_agents::pipeline::{Binlog, Load, Options};
use ddlgate_change::Filter;
use indicatif::HumanCount;
use tokio::sync::watch;

use crate::{Result, bar, login::Login};

// The URLs are plain strings here, since clap would print a value that it cannot parse, password and all.
#[derive(Clone, PartialEq, clap::Args)]
#[group(id = "pipeline")]
pub struct Args {
    /// The feed that `ddlgate agent binlog` produces from the source
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The server whose binary log is read, as mysql://USER@HOST:PORT. Repeat it, or put commas between URLs, to add
    /// servers with the same transactions
    #[arg(long, env = "DDLGATE_SOURCE", hide_env_values = true, value_name = "URL", required = true)]
    pub source: Vec<String>,
    /// End at the position that the source has now
    #[arg(long, env = "DDLGATE_UNTIL_CAUGHT_UP", value_parser = FalseyValueParser::new())]
    until_caught_up: bool,
    /// Take only these tables: DATABASE.TABLE or DATABASE, with * and ? [default: all but the system databases]
    #[arg(long, env = "DDLGATE_INCLUDE", value_name = "PATTERN", value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    include: Vec<String>,
    /// Leave out these tables, even if they are included
    #[arg(long, env = "DDLGATE_EXCLUDE", value_name = "PATTERN", value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    exclude: Vec<String>,
    /// Warn of row changes that were logged as statements and leave them out, where it would otherwise stop
    #[arg(long, env = "DDLGATE_SKIP_STATEMENTS", value_parser = FalseyValueParser::new())]
    skip_statements: bool,
    /// The server id under which it reads; no other reader of the source may have it [default: random, from 2^31]
    #[arg(long, env = "DDLGATE_SERVER_ID", value_name = "ID", value_parser = clap::value_parser!(u32).range(1..))]
    server_id: Option<u32>,
    /// Connect again when the source has sent nothing for this long, not even its heartbeat of each second
    #[arg(long, env = "DDLGATE_MAX_SILENCE", default_value_t = 30, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u64).range(2..=86_400))]
    max_silence: u64,
}

impl Args {
    pub fn options(&self, tier: Option<String>) -> Options {
        let mut options = Options::new(&self.feed, "");
        (options.tier, options.until_caught_up) = (tier, self.until_caught_up);
        options.filter = Filter::new(&self.include, &self.exclude);
        options.watcher = bar::is_wanted().then(show_snapshots);
        options
    }

    pub fn binlog(&self, login: &Login) -> Result<Binlog> {
        let (first, others) = login.databases(&self.source)?;
        let mut binlog = Binlog::new(first);
        (binlog.other_sources, binlog.skip_statements) = (others, self.skip_statements);
        binlog.server_id = self.server_id.unwrap_or(binlog.server_id);
        binlog.max_silence = Duration::from_secs(self.max_silence);
        Ok(binlog)
    }
}

fn show_snapshots() -> watch::Sender<Load> {
    let (sender, mut loads) = watch::channel(Load::default());
    tokio::spawn(async move {
        while loads.changed().await.is_ok() {
            let Load { tables, tables_done, rows, held, .. } = *loads.borrow();
            match tables_done < tables as f64 {
                true => bar::show(tables_done, tables, &format!("tables, {} rows", HumanCount(rows)), held),
                false => bar::clear(),
            }
        }
    });
    sender
}
