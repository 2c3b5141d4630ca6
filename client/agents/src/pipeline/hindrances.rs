//! What may keep a transaction from being delivered, and how long it is waited out.

use std::time::Duration;

use ddlgate_binlog::{
    GtidPosition, Unreadable,
    gtid::before_next,
    transaction::{Ended, Outcome},
};
use ddlgate_mysql::Database;
use tokio::time::Instant;

use super::{Options, feed::Feed, statements::StatementScope};
use crate::{Error, error::Result, shell};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const WARN_EVERY: Duration = Duration::from_secs(30);
/// How long the producer gets to fill in a schema, once it has caught up.
const FILLED_IN_WITHIN: Duration = Duration::from_secs(20);
/// How long it gets for what it can only be doing already.
const FINISHED_WITHIN: Duration = Duration::from_secs(3);

/// Since when a schema is waited for.
pub(super) struct Patience(Instant);

impl Patience {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    /// Waits a moment, and says whether it is worth another try. `is_outdated` says that a later DDL has changed the
    /// table, and `end` is where the source's log ended when the pipeline began.
    pub async fn lasts(&mut self, is_outdated: bool, feed: &mut Feed, end: Option<&GtidPosition>) -> Result<bool> {
        if self.0.elapsed() >= if is_outdated { FINISHED_WITHIN } else { FILLED_IN_WITHIN } {
            return Ok(false);
        }
        let stable = feed.stable;
        feed.listen(LOOK_EVERY).await?;
        if feed.stable > stable && end.is_some_and(|end| !feed.has_reached(end)) {
            self.0 = Instant::now();
        }
        Ok(true)
    }
}

/// The wait at an event that cannot be read. The producer stops at the same event, unless it is of no use to it.
pub(super) struct EventWait {
    began: Instant,
    warn_at: Instant,
}

impl EventWait {
    pub fn new() -> Self {
        Self { began: Instant::now(), warn_at: Instant::now() + FINISHED_WITHIN }
    }

    /// Whether an operator has let the producer pass the event. `at` is the end of the transaction before.
    pub async fn is_over(
        &mut self,
        feed: &mut Feed,
        at: &GtidPosition,
        problem: &Unreadable,
        options: &Options,
    ) -> Result<bool> {
        let position = at.position();
        let unreadable = format!(
            "cannot read the binary log after position {position} ({:.200}): {problem}. Look at it with mariadb-binlog or mysqlbinlog",
            at.to_string()
        );
        if !problem.can_be_passed() {
            return Err(Error::StuckAtEvent(unreadable));
        }
        feed.listen(Duration::ZERO).await?;
        if feed.has_passed_event_after(position) {
            return Ok(true);
        }
        if feed.stable > before_next(position) {
            return Err(Error::StuckAtEvent(format!(
                "{unreadable}. The producer has read on. Give a --source that has it whole, or go on without that \
                 transaction in a new tier from `ddlgate tier create --initial-checkpoint`"
            )));
        }
        let pass = shell::producer_pass(&options.feed, "", feed.stable.max(position));
        let cure = format!("If the producer has stopped there too, `{pass}` lets both go on");
        if options.until_caught_up && self.began.elapsed() >= FINISHED_WITHIN {
            return Err(Error::StuckAtEvent(format!("{unreadable}. {cure}")));
        }
        if !options.until_caught_up && Instant::now() >= self.warn_at {
            tracing::warn!("waiting, since it {unreadable}. {cure}");
            self.warn_at = Instant::now() + WARN_EVERY;
        }
        Ok(false)
    }
}

pub(super) async fn ensure_no_statement_is_missed(
    reach: &mut StatementScope,
    ended: &Ended,
    feed: &mut Feed,
    source: &Database,
    skips_statements: bool,
) -> Result<()> {
    let (gtid, position) = (ended.gtid, ended.after.position());
    let Outcome::Commits(work) = &ended.outcome else { return Ok(()) };
    for logged in &work.statements {
        let Some(how) = reach.of(logged, work.schemas_at(feed.beginning), feed, source).await? else { continue };
        if skips_statements {
            tracing::warn!(%gtid, position, "leaving out row changes that were logged as statements: {how}");
            break;
        }
        return Err(Error::StuckAtEvent(format!(
            "stopped before position {position} ({gtid}): it logs row changes as statements, which do not hold the \
             rows, and {how}. Set binlog_format=ROW on the source; --skip-statements leaves such changes out"
        )));
    }
    Ok(())
}
