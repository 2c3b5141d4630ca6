//! A binary log as the pipeline's [`Source`].

use std::time::Duration;

use ddlgate_binlog::{GtidPosition, failover::Sources, gtid::before_next, source::random_server_id};
use ddlgate_change::Sink;
use ddlgate_client::{ConditionKind::SourceUnreachable, proto::GetStatusResponse};
use ddlgate_mysql::{Database, wire::SILENCE};

use super::{
    Options, Snapshots,
    delivery::Delivery,
    dispatch::{Dispatcher, Flow},
    feed::Feed,
    holds::Lane,
    included,
    place::Place,
    reader::Reader,
    snapshot::seeded,
    source::{Source, Step},
    sources,
};
use crate::{Error, ErrorKind, error::Result};

/// The binary log that a pipeline reads.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Binlog {
    /// The server to read.
    pub source: Database,
    /// More servers with the same transactions, which are read when that one cannot be.
    pub other_sources: Vec<Database>,
    /// Warn of row changes that were logged as statements and may touch one of the sink's tables, and go on without them.
    pub skip_statements: bool,
    /// The id under which it reads. The source drops any other reader with the same one.
    pub server_id: u32,
    /// After this long without a heartbeat, a connection counts as lost.
    pub max_silence: Duration,
}

impl Binlog {
    /// The log of one server, which is read under a random id.
    pub fn new(source: Database) -> Self {
        let (other_sources, server_id) = (Vec::new(), random_server_id());
        Self { source, other_sources, skip_statements: false, server_id, max_silence: SILENCE }
    }

    pub(crate) fn servers(&self) -> impl Iterator<Item = &Database> {
        [&self.source].into_iter().chain(&self.other_sources)
    }

    pub(super) fn sources(&self) -> Sources {
        Sources::new(&self.source, &self.other_sources)
    }
}

impl<'a> Source<'a> for Reader<'a> {
    type Settings = Binlog;

    const TAKES_SNAPSHOTS: bool = true;

    /// The place where the source's log ends now.
    async fn present(binlog: &Binlog, options: &Options, status: &GetStatusResponse) -> Result<Place> {
        let slowest = status.producers.iter().filter(|producer| producer.watermark == status.stable_watermark);
        let read = { slowest }.find_map(|producer| GtidPosition::of(&producer.parsed_source_position).ok());
        let (read, all) = (read.filter(|read| read.position() > 0), binlog.sources());
        let end = async || sources::end(binlog, read.as_ref()).await;
        Ok(match options.conditions.until_connected(SourceUnreachable, &all, end).await? {
            end if end.position() >= status.stable_watermark => Place::new(status, end.position(), Some(end)),
            _ => Place::new(status, status.stable_watermark, read),
        })
    }

    async fn is_empty(binlog: &Binlog) -> Result<bool> {
        Ok(sources::end(binlog, None).await?.position() == 0)
    }

    fn open<S: Sink>(
        binlog: &'a Binlog,
        options: &'a Options,
        lane: Lane,
        (place, feed): (Place, Feed),
        _: &Delivery<'_, S>,
    ) -> Result<Self> {
        Ok(Self::new(binlog, options, lane, place, feed, S::TAKES_STORED_VALUES))
    }

    fn succeed(&mut self, earlier: Self) {
        (self.end, self.has_checked_names) = (earlier.end, earlier.has_checked_names);
    }

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn feed_mut(&mut self) -> (&mut Feed, Option<&GtidPosition>) {
        (&mut self.feed, self.end.as_ref())
    }

    fn place(&self) -> &Place {
        &self.place
    }

    fn position(&self) -> u64 {
        self.position()
    }

    fn at(&self) -> Option<&GtidPosition> {
        self.at()
    }

    fn has_read(&self, position: u64) -> bool {
        self.at().is_some_and(|at| before_next(at.position()) >= position)
    }

    async fn connect<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<()> {
        let (options, source) = (self.options, self.source().await?.database.clone());
        tracing::info!(%source, after = self.position(), "reading the binary log");
        options.conditions.clear(SourceUnreachable, "");
        let (sink_at, _) = dispatcher.delivery.point(Lane::Main);
        if let Some(end) =
            self.end.as_ref().filter(|end| before_next(end.position()) < sink_at && self.feed.stable < sink_at)
        {
            return Err(Error::UnfitProgress(format!(
                "the sink has changes through {sink_at}, but the source's log ends at {}, so the sink is a copy of another \
                 source or history; check --source, or fill a new sink",
                end.position()
            )));
        }
        if !self.has_checked_names {
            let end = self.end.as_ref().filter(|_| options.until_caught_up);
            included::until_all_exist(options, &mut self.feed, &source, end).await?;
            if options.snapshots == Snapshots::On {
                included::ensure_all_known(&mut self.feed, &source).await?;
            }
            self.has_checked_names = true;
        }
        Ok(())
    }

    async fn find_place(&mut self) -> Result<Option<String>> {
        match self.source().await {
            Err(error) if error.kind() == ErrorKind::BrokenLog => Ok(Some(error.to_string())),
            opened => opened.map(|_| None),
        }
    }

    fn disconnect(&mut self) {
        self.disconnect();
    }

    async fn step<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<Step> {
        let Some(mut ended) = self.next().await? else { return Ok(Step::Idle) };
        let position = ended.after.position();
        let is_beyond = match self.lane {
            // Reading may have gone on past the end, where all before it was left out.
            Lane::Main => {
                let is_past_the_end = self.end.as_ref().is_some_and(|end| ended.before.contains_all(end));
                self.options.until_caught_up && is_past_the_end && !dispatcher.delivery.copies.takes_snapshots()
            }
            Lane::CatchUp(_) => position > dispatcher.delivery.point(Lane::Main).0,
        };
        if is_beyond {
            return Ok(Step::Beyond);
        }
        match dispatcher.take(self, self.lane, &mut ended).await {
            Ok(Flow::Go) => Ok(Step::Took(position)),
            Ok(Flow::Stop) => Ok(Step::Stopped),
            Err(error) => {
                self.take_back(ended);
                Err(error)
            }
        }
    }

    async fn until_ready(&mut self) {
        self.until_ready().await;
    }

    async fn adopt<S: Sink>(&mut self, delivery: &mut Delivery<'_, S>) -> Result<()> {
        seeded::adopt(self, delivery).await
    }

    async fn see_to_snapshots<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<bool> {
        dispatcher.snapshots.step(self, &mut dispatcher.delivery).await
    }

    fn has_reached_end(&self) -> bool {
        self.at().zip(self.end.as_ref()).is_some_and(|(at, end)| at.contains_all(end))
    }

    fn has_reached(&self, main: &Self) -> bool {
        self.position() >= main.position() || self.at().zip(main.at()).is_some_and(|(own, main)| own.contains_all(main))
    }
}
