//! A guard must be there at the next crash, so it outlives whatever may pass: an outage, a full disk, a lost tmpdir.

use std::time::Duration;

use ddlgate_client::{Backoff, Condition, ConditionKind};
use ddlgate_mysql::{Error as ServerError, Refusal};

use super::Options;
use crate::{Error, conditions::PATIENCE, error::Result};

/// The guard makes each of its queries several times within this, so work that lasts so long is past its error.
const RECOVERED_AFTER: Duration = Duration::from_secs(3);

/// Runs `work` again after each error that may pass.
pub(super) async fn persist<T>(options: &Options, mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let Options { conditions, replica, .. } = options;
    // It lasts for as long as the refusals do.
    let mut backoff: Option<Backoff> = None;
    loop {
        let attempt = async || {
            let mut work = std::pin::pin!(work());
            let ended = match tokio::time::timeout(RECOVERED_AFTER, &mut work).await {
                Ok(failure @ Err(Error::Server(ServerError::Refused(_)))) => return failure,
                Ok(ended) => Some(ended),
                Err(_) => None,
            };
            conditions.clear(ConditionKind::Retrying, "");
            if backoff.take().is_some() {
                tracing::info!("the error has passed");
            }
            match ended {
                Some(ended) => ended,
                None => work.await,
            }
        };
        let (code, error) = match conditions.until_connected(ConditionKind::ReplicaUnreachable, replica, attempt).await
        {
            Err(error @ Error::Server(ServerError::Refused(Refusal { code, .. }))) if error.may_pass() => (code, error),
            ended => return ended,
        };
        let backoff = backoff.get_or_insert_default();
        if backoff.is_news(&code.to_string()) {
            tracing::warn!("{error}; trying again");
        }
        let cause = format!("The guard cannot do its work for now, and tries again: {error}.");
        let retrying = Condition::new(ConditionKind::Retrying, cause, "").with_error(code);
        conditions.set(retrying.needing_person_after(PATIENCE));
        backoff.pause().await;
    }
}
