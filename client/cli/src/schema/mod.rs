//! `ddlgate schema`: the feed's catalog, at any position.

mod diff;
mod history;
mod import;
mod show;

use clap::Subcommand;
use ddlgate_client::{Client, proto::GetStatusResponse};

pub use self::{
    diff::{Change, changes_between},
    show::{column_definition, name_json, name_of, schema_json, version_json},
};
use crate::{Result, output::Report, positions};

#[derive(Subcommand)]
pub enum Verb {
    /// Show a table's schema, or list the tables
    Show(show::Args),
    /// List the versions of a table, with the statement that made each
    History(history::Args),
    /// Show what changed between two positions, in one table or in all
    Diff(diff::Args),
    /// Tell the catalog about tables that predate the feed, from a dump
    Import(import::Args),
}

pub async fn run(client: &Client, verb: Verb) -> Result<Report> {
    match verb {
        Verb::Show(args) => show::run(client, args).await,
        Verb::History(args) => history::run(client, args).await,
        Verb::Diff(args) => diff::run(client, args).await,
        Verb::Import(args) => import::run(client, args).await,
    }
}

/// The position that a flag means. Without the flag, that is the stable watermark.
async fn position_or_stable(
    client: &Client,
    feed: &str,
    status: &GetStatusResponse,
    flag: Option<&str>,
) -> Result<u64> {
    Ok(positions::of_flag(client, feed, status, flag).await?.unwrap_or(status.stable_watermark))
}
