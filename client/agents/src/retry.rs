//! Waiting for a database that is away.

use std::{fmt, time::Duration};

use tokio::time::{Instant, sleep};

use crate::{Error, error::Result};

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
const WARN_EVERY: Duration = Duration::from_secs(30);

/// Runs `work` again whenever it loses the database, however long that stays away.
pub(crate) async fn until_connected<T>(
    database: &impl fmt::Display,
    mut work: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let mut warned: Option<(Instant, String)> = None;
    loop {
        match work().await {
            Err(Error::Disconnected(cause)) => {
                if warned.as_ref().is_none_or(|(at, about)| *about != cause || at.elapsed() >= WARN_EVERY) {
                    tracing::warn!(cause, "no connection to {database}; trying again");
                    warned = Some((Instant::now(), cause));
                }
                sleep(RECONNECT_PAUSE).await;
            }
            result => return result,
        }
    }
}
