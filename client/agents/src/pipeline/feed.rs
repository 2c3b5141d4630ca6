//! What one reader knows of the feed: how far the order of DDLs is final, which DDLs lie ahead of it, and the tables
//! where it stands.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::RangeInclusive,
    time::Duration,
};

use ddlgate_binlog::{GtidPosition, gtid::before_next, transaction::Ended};
use ddlgate_change::{Dialect, Filter, Naming};
use ddlgate_client::{
    Client, Gap, GapKind, Table, TierState, Watch,
    proto::{self, GetStatusResponse},
};
use ddlgate_mysql::Session;
use futures_util::future::OptionFuture;
use tokio::time::{Instant, timeout};

use super::{
    Options,
    catalog::{Catalog, Move, Version},
    changes::Changes,
    order::{Ddl, Order},
    place::{Place, beginning},
};
use crate::{Error, error::Result};

const PING_EVERY: Duration = Duration::from_millis(500);
const WARN_AFTER: Duration = Duration::from_secs(5);
const WARN_EVERY: Duration = Duration::from_secs(30);

pub(super) struct Feed {
    pub client: Client,
    pub name: String,
    pub incarnation: String,
    pub dialect: Dialect,
    pub naming: Naming,
    /// In the feed's letter case.
    pub filter: Filter,
    watermark: Watermark,
    /// The feed has no history below this.
    pub beginning: u64,
    pub stable: u64,
    /// The stable watermark as the source spells it, if the producer gives that.
    pub read: Option<GtidPosition>,
    pub order: Order,
    pub changes: Changes,
    pub catalog: Catalog,
    /// The stable versions that the catalog has not reached.
    versions: VecDeque<Version>,
    /// The positions of the events that an operator has let the producer pass.
    passed_events: BTreeSet<u64>,
    warn_at: Option<Instant>,
}

/// The DDLs and the versions of tables that have become stable since a reader last asked.
type History = (Vec<proto::Ddl>, Vec<proto::TableVersion>);

/// A tier's watch is the lighter one.
enum Watermark {
    OfTier(Watch<TierState>),
    OfFeed(Watch<GetStatusResponse>),
}

impl Feed {
    /// Its catalog is empty until [`Self::load_catalog`].
    pub async fn open(client: &Client, options: &Options, place: &Place) -> Result<Self> {
        let (name, naming, after) = (&options.feed, place.naming, place.ddls_after);
        let mut feed = Self {
            client: client.clone(),
            name: name.clone(),
            incarnation: place.incarnation.clone(),
            dialect: place.dialect,
            naming,
            filter: options.filter.clone().ignoring_case(naming.ignores_case),
            watermark: match &options.tier {
                Some(tier) => Watermark::OfTier(client.watch_tier(name, tier)),
                None => Watermark::OfFeed(client.watch_feed(name)),
            },
            beginning: 0,
            stable: after,
            read: None,
            order: Order::after(place.rows_after),
            changes: Changes::new(naming, after),
            catalog: Catalog::new(client.clone(), name, naming),
            versions: VecDeque::new(),
            passed_events: BTreeSet::new(),
            warn_at: None,
        };
        let status = feed.status().await?;
        // A tier's pending work is never compacted, so what is gone was none of this reader's.
        feed.stable = after.max(status.compacted_through).min(status.stable_watermark);
        feed.catalog.position = feed.stable;
        feed.take(status, None).await?;
        Ok(feed)
    }

    /// Reads the tables as they are before the first DDL ahead. Another reader's catalog saves most of the calls.
    pub async fn load_catalog(&mut self, like: Option<&Catalog>) -> Result<()> {
        let position = self.catalog.position.max(self.beginning);
        self.catalog = like.unwrap_or(&self.catalog).clone();
        self.versions.retain(|version| version.position > position);
        self.catalog.move_to(position).await
    }

    pub async fn refresh(&mut self) -> Result<()> {
        // A listing that begins after the watch has told of a watermark is complete up to there. So it need not wait for
        // the status, unless that has moved on.
        let told = self.told_watermark().filter(|told| *told > self.stable);
        let (status, history) = tokio::join!(self.status(), OptionFuture::from(told.map(|_| self.history())));
        let status = status?;
        let history = history.and_then(Result::ok).filter(|_| told == Some(status.stable_watermark));
        self.take(status, history).await
    }

    /// The stable watermark that the watch has last told of, unless that is another incarnation's.
    fn told_watermark(&self) -> Option<u64> {
        let own = |watermark: u64, incarnation: &str| (incarnation == self.incarnation).then_some(watermark);
        match &self.watermark {
            Watermark::OfTier(watch) => watch.latest().and_then(|tier| own(tier.stable_watermark, &tier.incarnation)),
            Watermark::OfFeed(watch) => watch.latest().and_then(|feed| own(feed.stable_watermark, &feed.incarnation)),
        }
    }

    async fn history(&self) -> Result<History> {
        let Self { client, name, stable, .. } = self;
        Ok(tokio::try_join!(client.ddls(name, stable + 1), client.table_versions_after(name, *stable))?)
    }

    async fn status(&self) -> Result<GetStatusResponse> {
        let status = self.client.status(&self.name).await?;
        if status.incarnation != self.incarnation {
            return Err(Error::Rewound(format!("feed {:?} was rewound or made anew; start again", self.name)));
        }
        Ok(status)
    }

    async fn take(&mut self, status: GetStatusResponse, history: Option<History>) -> Result<()> {
        self.beginning = beginning(&status);
        if status.stable_watermark > self.stable {
            let (ddls, versions) = match history {
                Some(history) => history,
                None => self.history().await?,
            };
            self.stable = status.stable_watermark;
            for version in versions.into_iter().map(Version::from).filter(|version| version.position <= self.stable) {
                self.changes.note_version(&version.table, version.position);
                self.versions.push_back(version);
            }
            for ddl in ddls.into_iter().filter(|ddl| ddl.position <= self.stable) {
                let (position, statement, gap) =
                    (ddl.position, ddl.statement.unwrap_or_default(), ddl.gap.map(Gap::from));
                match &gap {
                    Some(gap) => self.changes.note_gap(position, gap),
                    None => self.changes.note(position, &statement),
                }
                if gap.as_ref().is_some_and(|gap| gap.kind == GapKind::PassedEvent) {
                    self.passed_events.insert(position);
                }
                let (ordinal, is_understood) = (ddl.ordinal, !ddl.not_understood);
                self.order.expect(Ddl { position, ordinal, statement: statement.into(), gap, is_understood });
            }
        }
        let slowest = status.producers.iter().filter(|producer| producer.watermark == self.stable);
        let read = slowest.filter_map(|producer| GtidPosition::of(&producer.parsed_source_position).ok());
        self.read = { read }.find(|read| read.position() > 0);
        Ok(())
    }

    /// Moves the catalog on to a position, or to the stable watermark if that is lower.
    pub async fn advance_catalog(&mut self, through: u64) -> Result<Vec<Move>> {
        let through = through.min(self.stable).max(self.catalog.position);
        let count = self.versions.iter().take_while(|version| version.position <= through).count();
        if count == 0 {
            self.catalog.position = through;
            return Ok(Vec::new());
        }
        self.catalog.take(self.versions.drain(..count).collect(), through).await
    }

    /// For a reader that has no use for the catalog.
    pub fn forget_versions(&mut self) {
        self.versions.clear();
    }

    /// Moves the catalog past the imports that lie between this position and the next transaction.
    pub async fn settle_catalog(&mut self, at: u64) -> Result<()> {
        let before_ddl = self.order.next().map_or(u64::MAX, |ddl| ddl.position - 1);
        self.advance_catalog(before_next(at).min(before_ddl)).await.map(drop)
    }

    /// The producer has read as far as this transaction, and all that may come before it.
    pub fn covers(&self, ended: &Ended) -> bool {
        // That it has read what was passed is known, and a large GTID set is slow to compare.
        let has_all = |read: &GtidPosition| match self.order.has_passed_a_transaction {
            true => read.contains(ended.gtid),
            false => read.contains_all(&ended.after),
        };
        ended.after.position() <= self.stable && self.read.as_ref().is_none_or(has_all)
    }

    pub fn has_reached(&self, end: &GtidPosition) -> bool {
        end.position() <= self.stable && self.read.as_ref().is_none_or(|read| read.contains_all(end))
    }

    /// Waits until the producer has read to an end of the log that this session has seen.
    pub async fn until_reached(&mut self, end: &GtidPosition, source: &mut Session) -> Result<()> {
        while !self.has_reached(end) {
            self.wait(PING_EVERY).await?;
            // A server that has died may have lost that end.
            source.run("DO 0").await?;
        }
        Ok(())
    }

    /// The table has one and the same schema from the first of these positions to the last.
    pub fn unchanged(&self, table: &Table) -> RangeInclusive<u64> {
        self.changes.last_schema_of(&self.naming.table(&table.database, &table.name))..=self.stable
    }

    /// Whether an operator has let the producer pass what follows the transaction that ends here.
    pub fn has_passed_event_after(&self, position: u64) -> bool {
        self.passed_events.range(position.saturating_add(1)..=before_next(position)).next().is_some()
    }

    /// Waits until the stable watermark may have moved. It is safe to cancel.
    pub async fn until_moved(&self) {
        match &self.watermark {
            Watermark::OfTier(watch) => {
                watch.until_perhaps(|tier| self.is_behind(tier.stable_watermark, &tier.incarnation)).await
            }
            Watermark::OfFeed(watch) => {
                watch.until_perhaps(|feed| self.is_behind(feed.stable_watermark, &feed.incarnation)).await
            }
        }
    }

    fn is_behind(&self, watermark: u64, incarnation: &str) -> bool {
        watermark > self.stable || incarnation != self.incarnation
    }

    /// Waits a while for the stable watermark to move. Fails if the feed was rewound.
    pub async fn listen(&mut self, longest: Duration) -> Result<()> {
        let has_moved = timeout(longest, self.until_moved()).await.is_ok();
        let is_watched = match &self.watermark {
            Watermark::OfTier(watch) => watch.is_connected(),
            Watermark::OfFeed(watch) => watch.is_connected(),
        };
        if has_moved || !is_watched { self.refresh().await } else { Ok(()) }
    }

    /// As [`Self::listen`], for when there is a transaction to deliver.
    pub async fn wait(&mut self, longest: Duration) -> Result<()> {
        let watermark = self.stable;
        self.listen(longest).await?;
        if self.stable > watermark {
            self.warn_at = None;
        } else if Instant::now() >= *self.warn_at.get_or_insert_with(|| Instant::now() + WARN_AFTER) {
            let advice = "check that `ddlgate agent binlog` runs, and reads this log";
            tracing::warn!(watermark, "waiting for the feed's producer; {advice}");
            self.warn_at = Some(Instant::now() + WARN_EVERY);
        }
        Ok(())
    }

    pub fn ensure_same_order(&self, ended: &Ended) -> Result<()> {
        let is_whole = !self.has_passed_event_after(ended.before.position());
        self.order.ensure_same(ended, self.read.is_some() && is_whole, self.beginning > 0)
    }

    pub fn pass(&mut self, ended: &Ended) {
        self.order.pass(ended);
        self.changes.forget_through(ended.before.position());
    }
}
