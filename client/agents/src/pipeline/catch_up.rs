//! The second reader, which takes the log again for the tables of one hold until it stands where the main reader does.
//!
//! The two readers take turns in one task, and the sink is synced between turns. So they share the sink, a fault undoes
//! only one reader's work, and the main reader stands still while the second reaches it.

use std::time::Duration;

use ddlgate_binlog::source::random_server_id;
use ddlgate_change::{Fault, Sink};
use ddlgate_mysql::Error as ServerError;
use tokio::time::{Instant, timeout_at};

use super::{
    Options,
    decoder::Decoder,
    delivery::fault_of,
    dispatch::{Dispatcher, Flow, Refusal},
    feed::Feed,
    holds::{Cause, Lane},
    reader::Reader,
};
use crate::{Error, error::Result};

const TURN: Duration = Duration::from_millis(250);

pub(super) struct CatchUp<'a> {
    id: u32,
    reader: Reader<'a>,
    /// The position of the first transaction that it has read.
    first: Option<u64>,
}

impl<'a> CatchUp<'a> {
    /// For the hold that has waited longest of those that are worth another try.
    pub async fn next<S: Sink>(
        options: &'a Options,
        main: &Reader<'_>,
        dispatcher: &mut Dispatcher<'_, S>,
    ) -> Result<Option<Self>> {
        let Dispatcher { delivery, tier, .. } = dispatcher;
        let mut due = Vec::from_iter(delivery.holds.all().filter(|(_, hold)| hold.is_due()));
        due.sort_by_key(|(_, hold)| hold.retry_at);
        let places =
            due.into_iter().map(|(id, hold)| (id, hold.cause.clone(), main.place.after(hold.at, hold.gtids())));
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
            let mut feed = Feed::open(&main.feed.client, options, &place).await?;
            feed.load_catalog(Some(&main.feed.catalog)).await?;
            let decoder = Decoder::new(&feed, options, S::TAKES_STORED_VALUES);
            return Ok(Some(Self {
                id,
                reader: Reader::new(options, random_server_id(), place, feed, decoder),
                first: None,
            }));
        }
        Ok(None)
    }

    /// Works for a while, and says whether it wants another turn.
    pub async fn turn<S: Sink>(&mut self, main: &Reader<'_>, dispatcher: &mut Dispatcher<'_, S>) -> Result<bool> {
        dispatcher.report(&main.feed.catalog).await?;
        let worked = async {
            let flow = self.work(main, dispatcher).await?;
            dispatcher.report(&main.feed.catalog).await.map(|()| flow == Flow::Go)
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
            (Some((Fault::Hold { table: Some(table), position: Some(position), cause }, text)), _) => {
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

    async fn work<S: Sink>(&mut self, main: &Reader<'_>, dispatcher: &mut Dispatcher<'_, S>) -> Result<Flow> {
        let (lane, reader) = (Lane::CatchUp(self.id), &mut self.reader);
        let (goal, _) = dispatcher.delivery.point(Lane::Main);
        if dispatcher.take_ddls(reader, lane, reader.position(), None).await? == Flow::Stop {
            return Ok(Flow::Stop);
        }
        let has_arrived = |reader: &Reader| {
            reader.position() >= main.position()
                || reader.at().zip(main.at()).is_some_and(|(own, main)| own.contains_all(main))
        };
        let mut lost = None;
        if !has_arrived(reader)
            && let Err(error) = reader.source().await
        {
            let Error::Config(cause) = error else { return Err(error) };
            lost = Some(format!("the changes that were held cannot be read again: {cause}"));
        }
        let (deadline, void) = (Instant::now() + TURN, |dispatcher: &mut Dispatcher<'_, S>, why: &String| {
            dispatcher
                .delivery
                .holds
                .tables_of(self.id)
                .iter()
                .for_each(|table| dispatcher.delivery.copies.void(table, why));
        });
        while lost.is_none() && !has_arrived(reader) {
            if Instant::now() >= deadline {
                return Ok(Flow::Go);
            }
            match reader.next().await? {
                Some(ended) if ended.after.position() > goal => break,
                Some(mut ended) => {
                    self.first.get_or_insert(ended.after.position());
                    if dispatcher.take(reader, lane, &mut ended).await? == Flow::Stop {
                        return Ok(Flow::Stop);
                    }
                }
                None => drop(timeout_at(deadline, reader.until_ready()).await),
            }
        }
        // A DDL may create a table whose rows are lost too.
        lost.as_ref().inspect(|why| void(dispatcher, why));
        reader.feed.listen(Duration::ZERO).await?;
        if reader.feed.stable < goal {
            reader.feed.refresh().await?;
        }
        if dispatcher.take_ddls(reader, lane, goal, None).await? == Flow::Go {
            lost.as_ref().inspect(|why| void(dispatcher, why));
            let tables =
                Vec::from_iter(dispatcher.delivery.holds.tables_of(self.id).iter().take(3).map(ToString::to_string));
            tracing::info!(position = goal, "the hold of {} has ended", tables.join(", "));
            dispatcher.delivery.holds.end(self.id);
            dispatcher.delivery.copies.revision += 1;
        }
        Ok(Flow::Stop)
    }
}
