//! The tier's consumer. Rounds find and declare what is new, and jobs apply what the coordinator releases.

mod expiry;
mod file_keys;
mod holds;
mod jobs;
mod round;

use std::{rc::Rc, time::Duration};

use ddlgate_client::{AgentSession, ConditionKind, Consumer};
use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep_until};

use self::{holds::Subject, jobs::Jobs, round::Rounds};
use crate::{
    Error,
    storage::{Load, context::Context, error::WorkError},
};

const SHOW_EVERY: Duration = Duration::from_millis(200);

pub(super) async fn follow(
    context: Rc<Context>,
    session: &mut AgentSession,
    watcher: Option<&dyn Fn(Load)>,
) -> Result<(), Error> {
    let options = &context.options;
    let (mut rounds, mut jobs) = (Rounds::new(&context, session).await?, Jobs::new(context.clone()));
    let (mut next_round, mut next_show, mut stuck_since) = (Instant::now(), Instant::now(), None);
    loop {
        // A goal that stands still can be reached however busy the changefeed is.
        let has_goal = options.until_caught_up && rounds.is_whole() && jobs.holds.is_empty() && jobs.is_busy();
        if Instant::now() >= next_round {
            let began = Instant::now();
            if !has_goal {
                match rounds.run(&context).await {
                    Err(WorkError::Fatal(error)) => return Err(error),
                    outcome => jobs.holds.note(Subject::Directory, outcome, Duration::ZERO),
                }
                jobs.holds.after_round(rounds.late.obstacles());
            }
            rounds.reporter.role.heartbeat(&context.client, &context.options.feed).await?;
            options.conditions.replace(&[ConditionKind::TableHeld], jobs.holds.conditions());
            // Listing a large directory must leave time for starting jobs.
            next_round = Instant::now() + options.poll_interval.max(began.elapsed());
        }
        if let Some(consumer) = rounds.consumer_if_listed() {
            jobs.start_released(consumer).await?;
        }
        if !jobs.is_busy() {
            if let Some(cause) = jobs.holds.final_cause() {
                return Err(Error::UnreadableData(cause));
            }
            let is_idle = rounds.consumer.as_ref().and_then(Consumer::has_pending) == Some(false);
            if options.until_caught_up && rounds.is_whole() && is_idle && jobs.holds.is_empty() {
                tracing::info!(position = rounds.through, rows = context.rows_applied.get(), "caught up");
                watcher.inspect(|watcher| watcher(load(&context, &jobs)));
                return Ok(());
            }
            if options.until_caught_up
                && stuck_since.get_or_insert_with(Instant::now).elapsed() >= options.give_up_after
            {
                let (feed, tier) = (&options.feed, &options.tier);
                let waits = || format!("nothing is released; see `ddlgate explain --feed {feed} --tier {tier}`");
                let cause = jobs.holds.first_cause().unwrap_or_else(waits);
                return Err(Error::Unfinished(format!("gave up before catching up: {cause}")));
            }
        }
        loop {
            if let Some(watcher) = watcher.filter(|_| Instant::now() >= next_show) {
                watcher(load(&context, &jobs));
                next_show = Instant::now() + SHOW_EVERY;
            }
            let wake = if watcher.is_some() { next_round.min(next_show) } else { next_round };
            tokio::select! {
                () = jobs.until_ended() => break,
                // An operator's approval or repair need not wait for the next round.
                Some(()) = OptionFuture::from(rounds.consumer.as_mut().map(Consumer::until_work)) => break,
                () = sleep_until(wake) => if wake == next_round { break },
            }
        }
        if let Some(consumer) = rounds.consumer.as_mut()
            && jobs.settle(consumer).await?
        {
            stuck_since = None;
        }
    }
}

fn load(context: &Context, jobs: &Jobs) -> Load {
    let mut load = Load { rows: context.rows_applied.get(), held: jobs.holds.len(), ..Load::default() };
    for lane in context.changefeed.directory.lanes(|_| true) {
        let cursor = lane.cursor.get();
        load.files = load.files.saturating_add(lane.end.get().file);
        load.files_done += (cursor.file - 1) as f64 + cursor.offset as f64 / cursor.size.max(1) as f64;
    }
    load
}
