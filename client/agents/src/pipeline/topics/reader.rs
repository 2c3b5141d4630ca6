//! What reading topics as a [`Source`] takes in any format.

use std::time::Duration;

use ddlgate_binlog::{GtidPosition, gtid::before_next};
use ddlgate_change::Sink;
use ddlgate_client::{Condition, ConditionKind::SourceUnreachable, proto::GetStatusResponse};
use ddlgate_kafka::Partition;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use super::{
    Topics,
    partitions::{Offsets, Partitions},
    tables::Tables,
};
use crate::{
    Error,
    error::Result,
    pipeline::{
        Options,
        delivery::Delivery,
        dispatch::Dispatcher,
        feed::Feed,
        holds::Lane,
        place::{Place, Point, all_of, beginning},
        snapshot::seeded,
        source::{Source, Step},
    },
};

/// The offsets may lag, since a record that comes again is dropped.
const NOTE_OFFSETS_EVERY: Duration = Duration::from_millis(200);
const DISCOVER_EVERY: Duration = Duration::from_secs(2);
/// How often it looks again while it waits for something that has no notice, and while it does not.
const LOOK_WHILE_BEHIND_EVERY: Duration = Duration::from_millis(20);
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// A format's way to put records in the source's order. The value is what it has in hand, and can be read again.
pub(super) trait Order: Default {
    /// What all readers of a run share.
    type Shared;
    /// What a record is queued as.
    type Item;
    /// What it needs beside the offsets in order to go on. Its names are part of the format of the sink's progress.
    type Bookmark: Default + Serialize + DeserializeOwned;

    /// The header that it reads of each record.
    const HEADER: Option<&'static str> = None;

    /// Is called for each new reader.
    fn opened<S: Sink>(reader: &mut TopicReader<'_, Self>, delivery: &Delivery<'_, S>);

    /// As [`Source::step`].
    async fn step<S: Sink>(reader: &mut TopicReader<'_, Self>, dispatcher: &mut Dispatcher<'_, S>) -> Result<Step>;
}

pub(super) struct Job<'a, Shared> {
    pub topics: &'a Topics,
    pub shared: Shared,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored<Offsets, Bookmark> {
    offsets: Offsets,
    bookmark: Bookmark,
}

pub(super) struct TopicReader<'a, F: Order> {
    pub job: &'a Job<'a, F::Shared>,
    pub options: &'a Options,
    pub lane: Lane,
    place: Place,
    pub feed: Feed,
    /// The position through which it has delivered every row.
    pub position: u64,
    /// That place or an earlier one, as the source spells it.
    pub at: Option<GtidPosition>,
    pub partitions: Partitions<'a, F::Item>,
    pub tables: Tables,
    pub order: F,
    pub bookmark: F::Bookmark,
    /// Those that go with the bookmark, and when they were taken.
    offsets: (Offsets, Option<Instant>),
    /// Why it has waited for long.
    pub obstacle: Option<Condition>,
    /// The stable watermark when the run began, and those ends of the partitions then that it has not passed.
    pub goal: Option<(u64, Vec<(Partition, i64)>)>,
    pub has_reached_end: bool,
}

impl<F: Order> TopicReader<'_, F> {
    /// Has the next commit store the bookmark. `kept` names a record of a partition that is needed beside those queued.
    pub fn note_place<S: Sink>(&mut self, kept: impl Fn(&F, usize) -> Option<i64>, delivery: &mut Delivery<'_, S>) {
        if self.offsets.1.is_none_or(|at| at.elapsed() >= NOTE_OFFSETS_EVERY) {
            self.offsets = (self.partitions.offsets(|index| kept(&self.order, index)), Some(Instant::now()));
        }
        let stored = Stored { offsets: &self.offsets.0, bookmark: &self.bookmark };
        delivery.holds.set_offsets(self.lane, serde_json::to_string(&stored).expect("its maps have strings as keys"));
    }

    /// Notes that the sink has every row through a position.
    pub fn pass<S: Sink>(&mut self, position: u64, dispatcher: &mut Dispatcher<'_, S>) {
        self.position = self.position.max(position);
        self.feed.changes.forget_through(self.position);
        self.obstacle = None;
        if self.lane == Lane::Main {
            dispatcher.done = Some((self.position, self.at.clone()));
        }
    }

    /// How far its tables have got.
    pub fn point<S: Sink>(&self, delivery: &Delivery<'_, S>) -> Point {
        delivery.point(self.lane).max(all_of(self.position))
    }

    /// Whether the topics had no more when the run began than what is taken from the queues.
    pub fn has_taken_all(&mut self) -> bool {
        self.goal.as_mut().is_some_and(|(_, ends)| {
            self.partitions.drop_passed(ends);
            ends.is_empty() && !self.partitions.names().is_empty()
        })
    }
}

impl<'a, F: Order<Shared: 'a>> Source<'a> for TopicReader<'a, F> {
    type Settings = Job<'a, F::Shared>;

    const TAKES_SNAPSHOTS: bool = false;
    const STANDS_BY: bool = true;

    /// The topics may have any of the feed's rows.
    async fn present(_: &Self::Settings, _: &Options, status: &GetStatusResponse) -> Result<Place> {
        Ok(Place::new(status, beginning(status), None))
    }

    async fn is_empty(_: &Self::Settings) -> Result<bool> {
        Ok(false)
    }

    fn open<S: Sink>(
        job: &'a Self::Settings,
        options: &'a Options,
        lane: Lane,
        (place, feed): (Place, Feed),
        delivery: &Delivery<'_, S>,
    ) -> Result<Self> {
        let Stored::<Offsets, F::Bookmark> { offsets, bookmark } = match delivery.holds.offsets(lane) {
            "" => Stored::default(),
            stored => serde_json::from_str(stored).map_err(|_| {
                Error::UnfitProgress("the target's progress is that of another --format; give a new tier".into())
            })?,
        };
        let mut reader = Self {
            job,
            options,
            lane,
            position: place.rows_after.max(delivery.point(lane).0),
            at: place.gtids.clone(),
            place,
            feed,
            partitions: Partitions::new(job.topics, F::HEADER, offsets.clone()),
            tables: Tables::default(),
            order: F::default(),
            bookmark,
            offsets: (offsets, None),
            obstacle: None,
            goal: None,
            has_reached_end: false,
        };
        F::opened(&mut reader, delivery);
        Ok(reader)
    }

    fn succeed(&mut self, earlier: Self) {
        self.goal = earlier.goal;
    }

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn feed_mut(&mut self) -> (&mut Feed, Option<&GtidPosition>) {
        (&mut self.feed, None)
    }

    fn place(&self) -> &Place {
        &self.place
    }

    fn position(&self) -> u64 {
        self.position
    }

    fn at(&self) -> Option<&GtidPosition> {
        self.at.as_ref()
    }

    fn has_read(&self, position: u64) -> bool {
        before_next(self.position) >= position
    }

    async fn connect<S: Sink>(&mut self, _: &mut Dispatcher<'_, S>) -> Result<()> {
        let ends = self.partitions.ends().await?;
        tracing::info!(source = %self.job.topics, partitions = ends.len(), after = self.position, "reading the topics");
        self.options.conditions.clear(SourceUnreachable, "");
        if self.options.until_caught_up {
            self.goal.get_or_insert((self.feed.stable, ends));
        }
        Ok(())
    }

    async fn find_place(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    fn disconnect(&mut self) {
        self.partitions = Partitions::new(self.job.topics, F::HEADER, self.offsets.0.clone());
        self.order = F::default();
    }

    async fn step<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<Step> {
        let step = F::step(self, dispatcher).await?;
        if step == Step::Idle {
            self.partitions.discover(DISCOVER_EVERY).await?;
            self.partitions.pass_markers();
            self.feed.listen(Duration::ZERO).await?;
        }
        Ok(step)
    }

    async fn until_ready(&mut self) {
        let is_behind = self.feed.stable > before_next(self.position) && self.obstacle.is_none();
        tokio::select! {
            () = self.partitions.until_record() => {}
            () = self.feed.until_moved() => {}
            () = sleep(if is_behind { LOOK_WHILE_BEHIND_EVERY } else { LOOK_EVERY }) => {}
        }
    }

    async fn adopt<S: Sink>(&mut self, delivery: &mut Delivery<'_, S>) -> Result<()> {
        let Self { feed, tables, .. } = self;
        for table in seeded::take_over(feed, delivery).await? {
            let created = match tables.version(&table, feed).await? {
                Ok(version) => version.replace(feed, delivery).await?.map(|()| version),
                Err(why) => Err(why),
            };
            match created {
                Ok(version) => version.complete(feed.catalog.position, delivery).await?,
                Err(why) => seeded::give_up(&table, &why, delivery),
            }
        }
        Ok(())
    }

    /// The snapshots come with the other records.
    async fn see_to_snapshots<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<bool> {
        dispatcher.snapshots.list(&self.feed, &mut dispatcher.delivery).await.map(|()| false)
    }

    fn obstacles(&self) -> Vec<Condition> {
        let mut obstacles = self.partitions.obstacles();
        obstacles.extend(self.obstacle.clone().filter(|_| !self.partitions.names().is_empty()));
        obstacles
    }

    fn has_reached_end(&self) -> bool {
        self.has_reached_end
    }

    /// It has to make sure that its tables lack no snapshot, and then takes a step [beyond](Step::Beyond).
    fn has_reached(&self, _: &Self) -> bool {
        false
    }
}
