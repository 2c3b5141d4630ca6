//! Finds the two-phase ALTERs that were running when a feed began.
//!
//! Their starts lie in the log before the feed's beginning, at any distance. The search runs beside the reader, which
//! never waits for it, and goes back file by file as far as the primary's last start. Meanwhile the reader may meet the
//! end of such an ALTER, or the crash that kills it, so it keeps a note of those in its resume token.

mod notes;
mod search;

use std::{convert::Infallible, future::pending, time::Duration};

use ddlgate_binlog::{GtidPosition, event::Ddl, gtid::DomainGtid, source::Source};
use ddlgate_change::printable;
use ddlgate_client::Backoff;
use ddlgate_client::Dialect;
use tokio::{sync::mpsc, time::sleep};

pub(super) use self::notes::LookBack;
use super::{Options, StartAt};
use crate::error::Result;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// A server that is mostly idle shows that within so many glances.
const GLANCES: usize = 12;
const BETWEEN_GLANCES: Duration = Duration::from_millis(10);
/// A reader of the log counts as one for a moment before it counts as running, so one glance proves nothing.
const IDLE_GLANCES: usize = 3;

/// What the search tells the reader.
pub(super) enum Found {
    Start(Box<OlderStart>),
    NoMore,
}

/// A start whose end is not in the log before the feed's beginning.
pub(super) struct OlderStart {
    pub position: u64,
    pub gtid: DomainGtid,
    pub ddl: Ddl,
    /// The last position of its server's run, if that ended just where the feed begins.
    pub died_at: Option<u64>,
}

/// Whether an ALTER can have been running at `beginning`. The source must have been connected before that was chosen.
pub(super) async fn is_needed(source: &mut Source, start_at: &StartAt, beginning: &GtidPosition) -> bool {
    if source.dialect != Dialect::Mariadb || beginning.position() == 0 {
        return false;
    }
    match start_at {
        StartAt::Earliest => false,
        // The session still answers, so there was no crash, and an ALTER that no longer runs has its end in the log.
        StartAt::Now => !runs_nothing(source).await.unwrap_or(false),
        StartAt::After(_) => true,
    }
}

/// Whether the server is a primary in which no thread is at work but ours and those that send the log.
///
/// `binlog_alter_two_phase` would not tell, since a session can set its own, and the producer may not list threads.
async fn runs_nothing(source: &mut Source) -> Result<bool> {
    let id = source.id().await?;
    if source.end.gtids().any(|last| last.server != id) {
        return Ok(false);
    }
    let mut idle = 0;
    for _ in 0..GLANCES {
        let [running, readers] = source.counters(["Threads_running", "Slaves_connected"]).await?;
        idle += usize::from(running == readers + 1);
        if idle == IDLE_GLANCES {
            return Ok(true);
        }
        sleep(BETWEEN_GLANCES).await;
    }
    Ok(false)
}

/// Does nothing without a beginning. It can be dropped at any point, and may tell of a start more than once.
pub(super) async fn run(
    options: &Options,
    beginning: Option<GtidPosition>,
    found: mpsc::UnboundedSender<Found>,
) -> Infallible {
    let Some(beginning) = beginning else { return pending().await };
    tracing::info!(before = %beginning, "looking for ALTERs that were running when the feed began");
    let (mut search, mut backoff) = (search::Search::new(options, beginning, &found), Backoff::up_to(LONGEST_PAUSE));
    while let Err(error) = search.go_on().await {
        let cause = printable(&error.to_string());
        if backoff.is_news(&cause) {
            tracing::warn!(cause, "cannot read the log before the feed's beginning for now");
        }
        backoff.pause().await;
    }
    tracing::info!("the search for older ALTERs is over");
    let _ = found.send(Found::NoMore);
    pending().await
}
