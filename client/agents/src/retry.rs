//! Waiting for a database that is away.

use std::fmt;

use ddlgate_client::Backoff;
use ddlgate_mysql::Error as ServerError;

use crate::{Error, error::Result};

/// Runs `work` again whenever it loses the database, however long that stays away.
pub(crate) async fn until_connected<T>(
    database: &impl fmt::Display,
    mut work: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let mut backoff = Backoff::new();
    loop {
        match work().await {
            Err(Error::Server(ServerError::Disconnected(cause))) => {
                if backoff.is_news(&cause) {
                    tracing::warn!(cause, "no connection to {database}; trying again");
                }
                backoff.pause().await;
            }
            result => return result,
        }
    }
}
