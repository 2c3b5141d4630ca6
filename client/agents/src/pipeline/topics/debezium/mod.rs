//! A Debezium connector's topics. Nothing in them says that a row is not still on its way, so the feed's producer counts
//! the rows of each stretch of the log between two `marks`.
//!
//! The reader will `ingest` records until its `stretch` has as many distinct rows of each table as were counted, and then
//! `deliver` them in the log's order, as one transaction. It only notes where the records of the connector's `snapshots`
//! lie, and does a `load` of one when it stands at its place. Where it lacks a table's rows, it waits, or else takes the
//! table out by a `hold`.

mod awaited;
mod deliver;
mod hold;
mod ingest;
mod load;
mod marks;
mod snapshots;
mod stretch;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    sync::Arc,
};

use ddlgate_binlog::gtid::before_next;
use ddlgate_change::{Sink, Table};
use ddlgate_debezium::{Connector, Modes, Parser};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use self::{hold::Try, ingest::Change, load::Load, marks::Marks, snapshots::Snapshots, stretch::Stretch};
use super::reader::{Order, TopicReader};
use crate::{
    error::Result,
    pipeline::{
        delivery::Delivery,
        dispatch::{Dispatcher, Flow},
        holds::Lane,
        source::Step,
    },
};

type Reader<'a> = TopicReader<'a, Counted>;

#[derive(Default)]
pub(super) struct Counted {
    parser: Parser,
    marks: Marks,
    /// The rows between the first two marks.
    stretch: Option<Stretch>,
    snapshots: Snapshots,
    load: Option<Load>,
    /// The table of the last record.
    last_table: Option<Arc<Table>>,
    /// For each partition, whether its queue is out of the log's order, as it is once the connector has sent rows again.
    disorder: Vec<bool>,
    /// When it read the first change, and whether any was older than the first mark.
    first_change_at: Option<Instant>,
    has_seen_older_changes: bool,
    /// Since when it has waited for the snapshot of a table.
    awaiting_since: Option<Instant>,
    /// Since when rows of the stretch have been missing, though the connector has gone on.
    gone_on_at: Option<Instant>,
    /// Whether a second reader has taken a step, and since when it has looked for a snapshot that ends its hold.
    has_begun: bool,
    looking_since: Option<Instant>,
}

pub(super) struct Shared {
    connector: Option<Connector>,
    learned: Cell<Learned>,
    /// The tables of which a change has been read, so that the connector is known to send them.
    seen: RefCell<foldhash::HashSet<Arc<Table>>>,
    /// What the second readers have found, by their holds. The main reader forgets it when a record may change that.
    tries: RefCell<HashMap<u32, Try>>,
}

/// What the records have told of the connector. Times are when a record was sent, in milliseconds since 1970.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Learned {
    modes: Modes,
    first_change: Option<i64>,
    /// The last change whose converter left NULLs alone, and the last whose converter did not.
    kept_nulls: Option<i64>,
    hid_nulls: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// The position of the last mark that was passed. It is zero while the reader stands at the tier's first.
    mark: u64,
    /// The last snapshot for which the tables were voided, by the time of its last record.
    replaced_by: i64,
    learned: Learned,
}

/// What came of seeing to one thing before the next stretch.
#[derive(PartialEq)]
enum Turn {
    /// It is not in the way.
    Clear,
    /// The step ends with this.
    Ends(Step),
}

impl Shared {
    pub fn new(connector: Option<Connector>) -> Self {
        let modes = connector.as_ref().map(|connector| connector.modes).unwrap_or_default();
        let (learned, (seen, tries)) = (Cell::new(Learned { modes, ..Learned::default() }), Default::default());
        Self { connector, learned, seen, tries }
    }

    fn learn(&self, news: Learned) {
        let known = self.learned.get();
        self.learned.set(Learned {
            modes: known.modes.or(news.modes),
            first_change: known.first_change.into_iter().chain(news.first_change).min(),
            kept_nulls: known.kept_nulls.max(news.kept_nulls),
            hid_nulls: known.hid_nulls.max(news.hid_nulls),
        });
    }
}

impl Order for Counted {
    type Shared = Shared;
    type Item = Change;
    type Bookmark = Bookmark;

    fn opened<S: Sink>(reader: &mut Reader<'_>, _: &Delivery<'_, S>) {
        reader.job.shared.learn(reader.bookmark.learned);
    }

    async fn step<S: Sink>(reader: &mut Reader<'_>, dispatcher: &mut Dispatcher<'_, S>) -> Result<Step> {
        if reader.order.load.is_some() {
            return reader.load_some(dispatcher).await;
        }
        if reader.is_try_in_vain(&mut dispatcher.delivery) {
            return Ok(Step::Stopped);
        }
        if !reader.find_marks(&mut dispatcher.tier).await? {
            // A record cannot be placed yet, and must not wake it again at once.
            reader.ingest().await?;
            return Ok(Step::Idle);
        }
        let has_more = reader.ingest().await?;
        dispatcher.begin(reader).await?;
        let step = match reader.go_on(dispatcher).await? {
            Step::Idle if has_more => Step::Busy,
            step => step,
        };
        if let (Lane::CatchUp(id), Step::Beyond) = (reader.lane, &step) {
            reader.job.shared.tries.borrow_mut().remove(&id);
        }
        Ok(step)
    }
}

impl Reader<'_> {
    /// Does the next thing that can be done with the records in hand.
    async fn go_on<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<Step> {
        let (lane, before) = (self.lane, (self.point(&dispatcher.delivery), self.at.clone()));
        if dispatcher.take_ddls(self, lane, self.position, None).await? == Flow::Stop
            || dispatcher.hold_refused(&self.feed, (lane, self.position + 1), (before.0, before.1.as_ref())).await?
                == Flow::Stop
        {
            return Ok(Step::Stopped);
        }
        self.feed.settle_catalog(self.position).await?;
        if let Turn::Ends(step) = self.see_to_snapshots(dispatcher).await? {
            return Ok(step);
        }
        let (next, main) = (self.order.marks.next().map(|mark| mark.position), dispatcher.delivery.point(Lane::Main).0);
        if lane != Lane::Main && next.map_or(self.position >= main, |next| next > main) {
            return Ok(Step::Beyond);
        }
        self.note_if_at_end();
        if next.is_some() { self.take_stretch(dispatcher).await } else { Ok(Step::Idle) }
    }

    fn note_if_at_end(&mut self) {
        let has_no_rows_in_hand = self.order.stretch.as_ref().is_none_or(Stretch::is_empty);
        let goal = self.goal.as_ref().map(|(stable, _)| *stable);
        self.has_reached_end |= goal.is_some_and(|goal| before_next(self.position) >= goal)
            && has_no_rows_in_hand
            && !self.order.snapshots.has_any_beyond(self.position)
            && self.has_taken_all();
    }

    /// Has the next commit store the bookmark.
    fn note_bookmark<S: Sink>(&mut self, delivery: &mut Delivery<'_, S>) {
        self.bookmark.learned = self.job.shared.learned.get();
        let kept = |order: &Counted, index| {
            let of_stretch = order.stretch.as_ref().and_then(|stretch| stretch.first_offset(index));
            order.snapshots.first_offset(index).into_iter().chain(of_stretch).min()
        };
        self.note_place(kept, delivery);
    }
}
