//! What the pipeline needs of the place that its rows come from.

use ddlgate_binlog::GtidPosition;
use ddlgate_change::Sink;
use ddlgate_client::{Condition, proto::GetStatusResponse};

use super::{Options, delivery::Delivery, dispatch::Dispatcher, feed::Feed, holds::Lane, place::Place};
use crate::error::Result;

/// A reader of a feed's rows in the feed's order: of a binary log, or of Kafka topics.
///
/// The DDLs and schemas always come from the feed. The pipeline has one main reader, and opens a second one at an earlier
/// place for tables that were held. After a fault of the sink it drops a reader, and opens another where the sink stands.
pub(super) trait Source<'a>: Sized {
    /// Where it reads from.
    type Settings: 'a;

    /// Whether it can read a table's rows whenever the pipeline wants them. If not, it has only the snapshots that come.
    const TAKES_SNAPSHOTS: bool;

    /// Whether a process that finds the tier in use stands by. Otherwise it takes the tier, and the other process ends.
    const STANDS_BY: bool = false;

    /// The place at which a run without a tier begins, and a new tier that is to get existing rows.
    async fn present(settings: &Self::Settings, options: &Options, status: &GetStatusResponse) -> Result<Place>;

    /// Whether nothing was ever written, so that a run that is to catch up need not wait for the feed to begin.
    async fn is_empty(settings: &Self::Settings) -> Result<bool>;

    /// A reader of what follows a place. The feed and its catalog stand there.
    fn open<S: Sink>(
        settings: &'a Self::Settings,
        options: &'a Options,
        lane: Lane,
        start: (Place, Feed),
        delivery: &Delivery<'_, S>,
    ) -> Result<Self>;

    /// Takes over from the main reader before it what lasts for the whole run.
    fn succeed(&mut self, earlier: Self);

    fn feed(&self) -> &Feed;

    /// The feed, and where the source's log ended when the run began if it knows that.
    fn feed_mut(&mut self) -> (&mut Feed, Option<&GtidPosition>);

    /// Where it began.
    fn place(&self) -> &Place;

    /// The position through which it has given out or left out every transaction.
    fn position(&self) -> u64;

    /// The same as the source spells it, once it knows that.
    fn at(&self) -> Option<&GtidPosition>;

    /// Whether it has found its place, and has read all that lies at or before a position.
    fn has_read(&self, position: u64) -> bool;

    /// Connects the main reader, and refuses a source that does not fit the sink or the filter.
    async fn connect<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<()>;

    /// Connects a second reader. Says why, if the source no longer has what follows its place.
    async fn find_place(&mut self) -> Result<Option<String>>;

    /// Drops a connection that may have failed.
    fn disconnect(&mut self);

    /// Delivers the next transaction, if that can be had without waiting.
    async fn step<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<Step>;

    /// Waits until [`Self::step`] may have something. It is safe to cancel.
    async fn until_ready(&mut self);

    /// Takes over the tables of a sink that was seeded by other means.
    async fn adopt<S: Sink>(&mut self, delivery: &mut Delivery<'_, S>) -> Result<()>;

    /// Sees to the tables that the sink lacks, while the main reader stands between two transactions where the sink
    /// does. Says whether it delivered anything.
    async fn see_to_snapshots<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<bool>;

    /// What stands in its way, and does not pass by itself.
    fn obstacles(&self) -> Vec<Condition> {
        Vec::new()
    }

    /// Whether the main reader has given out all that the source had when the run began.
    fn has_reached_end(&self) -> bool;

    /// Whether a second reader stands where the main reader does.
    fn has_reached(&self, main: &Self) -> bool;
}

/// What came of a [`Source::step`].
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// There is nothing to deliver now.
    Idle,
    /// It has done a part of its work, and can go on at once.
    Busy,
    /// It has delivered or left out what lies at this position.
    Took(u64),
    /// The second reader's hold has stopped again, or has become part of another.
    Stopped,
    /// What comes next lies beyond the place to which this reader is to go.
    Beyond,
}
