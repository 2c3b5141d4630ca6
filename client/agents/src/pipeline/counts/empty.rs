//! Finds the tables that have no rows. A connector sends nothing of such a table, and nothing of one that it leaves out.

use ddlgate_binlog::source::end_of_log;
use ddlgate_change::{Table, is_system};
use ddlgate_client::Client;
use ddlgate_mysql::{Database, Error as ServerError, dictionary::Dictionary, qualified};

use crate::{
    error::Result,
    pipeline::{Options, feed::Feed, place::Place},
};

/// Their uids. A table that cannot be read at once, or that a DDL changes meanwhile, is not among them.
pub(super) async fn tables(client: &Client, options: &Options, source: &Database) -> Result<Vec<u64>> {
    let status = client.status(&options.feed).await?;
    let (position, mut empty) = (status.stable_watermark, Vec::new());
    let session = &mut Dictionary::open(source).await?.session;
    for listed in client.tables(&options.feed, "", position).await? {
        let table = Table::from_wire(listed.table.unwrap_or_default());
        if is_system(&table.database) {
            continue;
        }
        match session.rows::<u8>(&format!("SELECT 1 FROM {} LIMIT 1", qualified(&table))).await {
            Ok(rows) => empty.extend(rows.is_empty().then_some((table, listed.table_uid))),
            Err(ServerError::Refused(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let (end, mut feed) =
        (end_of_log(session).await?, Feed::open(client, options, &Place::new(&status, position, None)).await?);
    feed.until_reached(&end, session).await?;
    Ok(empty.into_iter().filter(|(table, _)| feed.changes.last_of(table) <= position).map(|(_, uid)| uid).collect())
}
