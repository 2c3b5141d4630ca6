//! Creating the feed if it is missing. Any of its producers may be the first to start.

use ddlgate_client::{Client, Dialect, FeedOptions, proto::GetStatusResponse};

use crate::{Error, error::Result};

/// A feed that exists keeps its settings, as long as it has the same dialect.
pub(crate) async fn ensure_feed(client: &Client, feed: &str, options: &FeedOptions) -> Result<GetStatusResponse> {
    ensure_feed_of(client, feed, options, server_name(options.dialect)).await
}

pub(crate) fn server_name(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Mysql { "MySQL" } else { "MariaDB" }
}

/// The same for any dialect. `upstream` names the source to people.
pub(crate) async fn ensure_feed_of(
    client: &Client,
    feed: &str,
    options: &FeedOptions,
    upstream: &str,
) -> Result<GetStatusResponse> {
    let status = client.session(feed).ensure_feed(options).await?;
    ensure_dialect(feed, &status, options.dialect, upstream)?;
    Ok(status)
}

pub(crate) fn ensure_dialect(feed: &str, status: &GetStatusResponse, dialect: Dialect, upstream: &str) -> Result<()> {
    if status.dialect() != dialect {
        let dialect = status.dialect().as_str_name();
        return Err(Error::Config(format!("feed {feed:?} has {dialect}; give this {upstream} a feed of its own")));
    }
    Ok(())
}

pub(crate) fn feed_options(ignore_name_case: bool) -> FeedOptions {
    let mut options = FeedOptions::new(Dialect::Mariadb);
    options.ignore_name_case = ignore_name_case;
    options
}
