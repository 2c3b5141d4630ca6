//! The second reader, which takes the log again for the tables of one hold until it stands where the main reader does.
//!
//! The two readers take turns in one task, and the sink is synced between turns. So they share the sink, a fault undoes
//! only one reader's work, and the main reader stands still while the second reaches it.

use std::time::Duration;

use ddlgate_change::{Fault, Sink};
use ddlgate_mysql::Error as ServerError;
use tokio::time::{Instant, timeout_at};

use super::{
    Options,
    copies::Copy,
    delivery::{Delivery, failed, fault_of},
    dispatch::{Dispatcher, Flow, Refusal},
    feed::Feed,
    holds::{Cause, Lane},
    source::{Source, Step},
};
use crate::{Error, error::Result};

const TURN: Duration = Duration::from_millis(250);

pub(super) struct CatchUp<R> {
    id: u32,
    reader: R,
    /// The position of the first transaction that it has delivered.
    first: Option<u64>,
}

impl<'a, R: Source<'a>> CatchUp<R> {
    /// For the hold that has waited longest of those that are worth another try.
    pub async fn next<S: Sink>(
        settings: &'a R::Settings,
        options: &'a Options,
        main: &R,
        dispatcher: &mut Dispatcher<'_, S>,
    ) -> Result<Option<Self>> {
        let Dispatcher { delivery, tier, .. } = dispatcher;
        let mut due = Vec::from_iter(delivery.holds.all().filter(|(_, hold)| hold.is_due()));
        due.sort_by_key(|(_, hold)| hold.retry_at);
        let places =
            due.into_iter().map(|(id, hold)| (id, hold.cause.clone(), main.place().after(hold.at, hold.gtids())));
        for (id, cause, place) in Vec::from_iter(places) {
            match cause {
                Cause::Running(position, ordinal) if delivery.sink.is_running(position, ordinal) => continue,
                Cause::Unreleased(position, ordinal, _) => {
                    if let Some(why) = tier.wait_at(position, ordinal).await? {
                        delivery.holds.stop(id, Cause::Unreleased(position, ordinal, why));
                        continue;
                    }
                }
                _ => {}
            }
            if let Some(cause) = build_indexes(id, delivery).await? {
                delivery.holds.stop(id, cause);
                continue;
            }
            let mut feed = Feed::open(&main.feed().client, options, &place).await?;
            feed.load_catalog(Some(&main.feed().catalog)).await?;
            let reader = R::open(settings, options, Lane::CatchUp(id), (place, feed), delivery)?;
            return Ok(Some(Self { id, reader, first: None }));
        }
        Ok(None)
    }

    /// Works for a while, and says whether it wants another turn.
    pub async fn turn<S: Sink>(&mut self, main: &R, dispatcher: &mut Dispatcher<'_, S>) -> Result<bool> {
        dispatcher.report(&main.feed().catalog).await?;
        let worked = async {
            let flow = self.work(main, dispatcher).await?;
            dispatcher.report(&main.feed().catalog).await.map(|()| flow == Flow::Go)
        };
        let error = match worked.await {
            Ok(goes_on) => {
                if goes_on && self.first.is_some() {
                    dispatcher.delivery.holds.note_progress(self.id);
                }
                return Ok(goes_on);
            }
            Err(error) => error,
        };
        let cause = match (fault_of(&error), &error) {
            (None, Error::Server(ServerError::Disconnected(_))) | (Some((Fault::Again, _)), _) => Cause::Behind,
            (Some((Fault::Hold { table: Some(table), position, cause }, text)), _) => {
                let position = position.unwrap_or(0);
                tracing::warn!(position, "{table} is held: {text}");
                if self.first.is_some_and(|first| first < position) {
                    dispatcher.note_refusal(Refusal { table: table.clone(), position, cause: cause.clone() });
                }
                Cause::Refused(Some(table), cause)
            }
            _ => return Err(error),
        };
        dispatcher.delivery.load().await?;
        dispatcher.delivery.holds.stop(self.id, cause);
        Ok(false)
    }

    async fn work<S: Sink>(&mut self, main: &R, dispatcher: &mut Dispatcher<'_, S>) -> Result<Flow> {
        let (lane, reader) = (Lane::CatchUp(self.id), &mut self.reader);
        let (goal, _) = dispatcher.delivery.point(Lane::Main);
        if dispatcher.take_ddls(reader, lane, reader.position(), None).await? == Flow::Stop {
            return Ok(Flow::Stop);
        }
        let lost = if reader.has_reached(main) { None } else { reader.find_place().await? };
        let lost = lost.map(|cause| format!("the changes that were held cannot be read again: {cause}"));
        let (deadline, void) = (Instant::now() + TURN, |dispatcher: &mut Dispatcher<'_, S>, why: &String| {
            dispatcher
                .delivery
                .holds
                .tables_of(self.id)
                .iter()
                .for_each(|table| dispatcher.delivery.copies.void(table, why));
        });
        while lost.is_none() && !reader.has_reached(main) {
            if Instant::now() >= deadline {
                return Ok(Flow::Go);
            }
            match reader.step(dispatcher).await? {
                Step::Beyond => break,
                Step::Busy => {}
                Step::Stopped => return Ok(Flow::Stop),
                Step::Took(position) => _ = self.first.get_or_insert(position),
                Step::Idle => drop(timeout_at(deadline, reader.until_ready()).await),
            }
        }
        // A DDL may create a table whose rows are lost too.
        lost.as_ref().inspect(|why| void(dispatcher, why));
        let (feed, _) = reader.feed_mut();
        feed.listen(Duration::ZERO).await?;
        if feed.stable < goal {
            feed.refresh().await?;
        }
        if dispatcher.take_ddls(reader, lane, goal, None).await? == Flow::Go {
            lost.as_ref().inspect(|why| void(dispatcher, why));
            // The sink may yet refuse the rows.
            dispatcher.delivery.sync().await?;
            let tables =
                Vec::from_iter(dispatcher.delivery.holds.tables_of(self.id).iter().take(3).map(ToString::to_string));
            tracing::info!(position = goal, "the hold of {} has ended", tables.join(", "));
            dispatcher.delivery.holds.end(self.id);
            dispatcher.delivery.copies.revision += 1;
        }
        Ok(Flow::Stop)
    }
}

/// Has the sink build the indexes that the snapshots of a hold's tables have deferred. Says why they must wait, if they
/// must. Every hold is asked, since its cause is not stored.
async fn build_indexes<S: Sink>(id: u32, delivery: &mut Delivery<'_, S>) -> Result<Option<Cause>> {
    let tables = delivery.holds.tables_of(id).into_iter();
    let tables = Vec::from_iter(tables.filter(|table| *delivery.copies.of(table) == Copy::Complete));
    let Err(error) = delivery.sink.build_indexes(&tables).await.map_err(failed::<S>) else { return Ok(None) };
    match fault_of(&error) {
        Some((Fault::Running, _)) => Ok(Some(Cause::Indexing)),
        Some((Fault::Hold { table: None, cause, .. }, _)) => {
            Ok(Some(Cause::Refused(None, format!("its indexes cannot be built: {cause}"))))
        }
        _ => Err(error),
    }
}
