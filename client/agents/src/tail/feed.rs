//! The tier's dealings with the coordinator: how far the order of DDLs is final, and how far the tier has got.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use ddlgate_client::{
    Client, Consumer, ConsumerName, Dialect, Key, Reason, TierMode, TierOptions, Verdict, proto::GetStatusResponse,
};
use tokio::time::{Instant, sleep, timeout};

use super::{Options, transactions::Ended};
use crate::{Error, GtidPosition, error::Result, gtid::Gtid};

/// A producer that was started a moment ago may not have created the feed yet.
const FEED_APPEARS_WITHIN: Duration = Duration::from_secs(5);
const EXPLAINED_WITHIN: Duration = Duration::from_secs(2);
const WARN_AFTER: Duration = Duration::from_secs(5);
const WARN_EVERY: Duration = Duration::from_secs(30);
/// Of DDLs on one table only the first is released, so a long list would be asked about in vain.
const DDLS_PER_CALL: usize = 16;

pub(super) struct Feed {
    pub client: Client,
    name: String,
    tier: String,
    pub consumer: Consumer,
    pub ignores_name_case: bool,
    pub initial_watermark: u64,
    /// Where the tier stood when this run began.
    pub began_after: u64,
    pub began_after_gtids: Option<GtidPosition>,
    stable: u64,
    /// The stable watermark as GTIDs, if the producer gives them.
    stable_gtids: Option<GtidPosition>,
    /// The stable DDLs that the tier has not passed, with their GTIDs.
    ahead: VecDeque<(u64, u32, Option<Gtid>)>,
    positions_ahead: HashMap<Gtid, u64>,
    /// Those that it has passed, and not yet marked.
    passed: VecDeque<Key>,
    has_passed_any: bool,
    has_passed_a_ddl: bool,
    warn_at: Option<Instant>,
}

impl Feed {
    pub async fn join(client: Client, options: &Options) -> Result<Self> {
        let Options { feed, tier, .. } = options;
        let status = status_of_new_feed(&client, feed).await?;
        if !matches!(status.dialect(), Dialect::Mariadb | Dialect::Mysql) {
            return Err(Error::Unsuitable(format!(
                "feed {feed:?} is not that of a MariaDB or MySQL server; check --feed"
            )));
        }
        match status.tiers.iter().find(|one| one.tier == *tier) {
            Some(found) if found.mode() == TierMode::Gated && found.consumers.len() == 1 => {}
            Some(_) => {
                let need = "a gated tier with one consumer; give it a tier of its own";
                return Err(Error::Unsuitable(format!("tier {tier:?} is of another kind, and tail needs {need}")));
            }
            None => {
                let mut new = TierOptions::new(TierMode::Gated);
                new.initial_checkpoint = status.initial_watermark;
                client.create_tier(feed, tier, &new).await?;
            }
        }
        let consumer = client.join_consumer(&ConsumerName::new(feed, tier)).await?;

        // Only now is an earlier run fenced, and its progress final.
        let status = client.status(feed).await?;
        ensure_not_held(&status, tier)?;
        let own = status.tiers.into_iter().find(|one| one.tier == *tier).unwrap_or_default();
        let began_after = consumer.seen_through().max(status.initial_watermark);
        let gtids = own.consumers.first().and_then(|one| one.source_position.parse::<GtidPosition>().ok());
        let mut feed = Self {
            client,
            name: feed.clone(),
            tier: tier.clone(),
            consumer,
            ignores_name_case: status.ignore_name_case,
            initial_watermark: status.initial_watermark,
            began_after,
            began_after_gtids: gtids.filter(|gtids| gtids.position() == began_after && began_after > 0),
            stable: own.checkpoint,
            stable_gtids: None,
            ahead: VecDeque::new(),
            positions_ahead: HashMap::new(),
            passed: VecDeque::new(),
            has_passed_any: false,
            has_passed_a_ddl: false,
            warn_at: None,
        };
        feed.refresh().await?;
        feed.pass_through(began_after);
        Ok(feed)
    }

    async fn refresh(&mut self) -> Result<()> {
        let status = self.client.status(&self.name).await?;
        if status.incarnation != self.consumer.incarnation() {
            return Err(Error::Unsuitable(format!("feed {:?} was rewound or made anew; start tail again", self.name)));
        }
        self.initial_watermark = status.initial_watermark;
        if status.stable_watermark > self.stable {
            let ddls = self.client.ddls(&self.name, self.stable + 1).await?;
            for ddl in ddls.into_iter().filter(|ddl| ddl.position <= status.stable_watermark) {
                let gtid = ddl.statement.and_then(|statement| statement.source_position.parse().ok());
                self.positions_ahead.extend(gtid.map(|gtid| (gtid, ddl.position)));
                self.ahead.push_back((ddl.position, ddl.ordinal, gtid));
            }
            self.stable = status.stable_watermark;
        }
        let gtids =
            status.producers.iter().filter_map(|producer| producer.source_position.parse::<GtidPosition>().ok());
        self.stable_gtids = { gtids }.find(|gtids| gtids.position() == self.stable);
        Ok(())
    }

    /// The producer has read this transaction, and all that may come before it.
    pub fn covers(&self, ended: &Ended) -> bool {
        ended.after.position() <= self.stable
            && self.stable_gtids.as_ref().is_none_or(|read| read.contains_all(&ended.after))
    }

    /// Waits a while for the stable watermark to move.
    pub async fn wait(&mut self, longest: Duration) -> Result<()> {
        let (watermark, watch) = (self.stable, self.consumer.watch());
        let has_moved = timeout(longest, watch.until_perhaps(|tier| tier.stable_watermark > watermark)).await.is_ok();
        if has_moved || !watch.is_connected() {
            self.refresh().await?;
        }
        self.consumer.heartbeat().await?;
        if self.stable > watermark {
            self.warn_at = None;
        } else if Instant::now() >= *self.warn_at.get_or_insert_with(|| Instant::now() + WARN_AFTER) {
            let advice = "check that `ddlgate agent binlog` runs, and reads this log";
            tracing::warn!(watermark, "waiting for the feed's producer; {advice}");
            self.warn_at = Some(Instant::now() + WARN_EVERY);
        }
        Ok(())
    }

    /// A rewind fences the tier as a second tail does. `printed` may lie beyond what the coordinator was told.
    pub async fn explain(&self, error: Error, printed: u64) -> Error {
        let Ok(Ok(status)) = timeout(EXPLAINED_WITHIN, self.client.status(&self.name)).await else { return error };
        if let Err(held) = ensure_not_held(&status, &self.tier) {
            return held;
        }
        if status.incarnation == self.consumer.incarnation() {
            return error;
        }
        let (name, to) = (&self.name, status.rewound_to);
        Error::Unsuitable(match to {
            None => format!("feed {name:?} was made anew; start tail again"),
            Some(to) if printed > to => format!(
                "the feed was rewound to {to}, and tail had printed rows up to {printed}; check what took them, and then \
                 start tail again"
            ),
            Some(to) => format!("the feed was rewound to {to}. Nothing beyond that was printed; start tail again"),
        })
    }

    /// A producer may choose where the feed begins only after it has created it. Nothing is printed until then.
    pub async fn until_begun(&mut self) -> Result<()> {
        while self.stable == 0 {
            self.wait(WARN_AFTER).await?;
        }
        if self.began_after < self.initial_watermark {
            (self.began_after, self.began_after_gtids) = (self.initial_watermark, None);
            self.consumer.check(&[], self.began_after).await?;
        }
        Ok(())
    }

    /// A feed that imported nothing may not know where its producer began, so its first DDL need not be the log's.
    fn lacks_ddl(&self, ended: &Ended) -> bool {
        let has_begun = self.initial_watermark > 0 || self.has_passed_a_ddl;
        ended.has_ddl && has_begun && self.stable_gtids.is_some() && !self.positions_ahead.contains_key(&ended.gtid)
    }

    /// A replica may log the domains in another order than its primary, or lack a DDL. As long as each DDL has the
    /// position that it has in the feed, every row lies on the right side of each.
    pub fn ensure_same_order(&self, ended: &Ended) -> Result<()> {
        let (here, own) = (ended.after.position(), ended.gtid);
        // What the log has before the place where this run began was not compared on the way.
        let near = self.ahead.iter().take_while(|(position, ..)| *position <= here || !self.has_passed_any);
        let missed = near
            .filter_map(|&(position, _, gtid)| Some((position, gtid?)))
            .find(|&(position, gtid)| gtid != own && (position <= here || ended.after.contains(gtid)));
        let problem = match (missed, self.positions_ahead.get(&own)) {
            (Some((position, gtid)), _) => format!("the feed has the DDL {gtid} at {position}, and this log does not"),
            (None, Some(&position)) if position > here => format!("the feed has this DDL at {position}"),
            (None, None) if self.lacks_ddl(ended) => "the feed does not have this DDL".into(),
            _ => return Ok(()),
        };
        Err(Error::Unsuitable(format!(
            "stopped before position {here} ({own}): {problem}, so the schemas may not fit the rows. The source \
             orders its GTID domains differently from the producer's, or has other contents; give the --source that the \
             producer reads. A tier that has read another server may then miss or repeat rows, which a new tier does not"
        )))
    }

    pub fn pass(&mut self, ended: &Ended) {
        self.has_passed_any = true;
        self.pass_through(ended.after.position());
    }

    fn pass_through(&mut self, through: u64) {
        while let Some(&(position, ordinal, gtid)) = self.ahead.front().filter(|(position, ..)| *position <= through) {
            self.ahead.pop_front();
            self.has_passed_a_ddl = true;
            gtid.and_then(|gtid| self.positions_ahead.remove(&gtid));
            self.passed.push_back(Key::Ddl { position, ordinal });
        }
    }

    /// Fails if another run or a rewind has taken the tier.
    pub async fn ensure_not_fenced(&mut self) -> Result<()> {
        Ok(self.consumer.heartbeat().await?)
    }

    /// Promises that all lines up to `done` are out, and marks the DDLs on the way. It may be cancelled.
    pub async fn report(&mut self, done: Option<&GtidPosition>) -> Result<()> {
        if let Some(done) = done.filter(|done| done.position() > self.consumer.seen_through()) {
            self.consumer.report_position(done.position(), &done.to_string()).await?;
        }
        while !self.passed.is_empty() {
            let keys: Vec<_> = self.passed.iter().take(DDLS_PER_CALL).cloned().collect();
            let decisions = self.consumer.check(&keys, 0).await?;
            let is_released = |verdict| matches!(verdict, Verdict::Safe | Verdict::InDoubt | Verdict::AlreadyApplied);
            let released = decisions.iter().take_while(|decision| is_released(decision.verdict)).count();
            if released == 0 {
                let cause = decisions[0].blockers.first().map_or("", |blocker| &blocker.message);
                let cure = "Another program has left work in this tier; give tail a tier of its own";
                return Err(Error::Unsuitable(format!("a DDL that tail has passed is not released. {cause} {cure}")));
            }
            self.consumer.mark(&keys[..released]).await?;
            self.passed.drain(..released);
        }
        Ok(())
    }
}

fn ensure_not_held(status: &GetStatusResponse, tier: &str) -> Result<()> {
    match status.tiers.iter().find(|one| one.tier == tier).and_then(|own| own.hold.as_ref()) {
        None => Ok(()),
        Some(hold) => Err(Error::Unsuitable(format!(
            "the feed was rewound to {}, and tier {tier:?} may have printed rows beyond that; check what took them, and \
             then run `ddlgate tier reset`",
            hold.rewound_to
        ))),
    }
}

async fn status_of_new_feed(client: &Client, feed: &str) -> Result<GetStatusResponse> {
    let give_up = Instant::now() + FEED_APPEARS_WITHIN;
    loop {
        match client.status(feed).await {
            Err(error) if error.reason() != Some(Reason::FeedNotFound) => return Err(error.into()),
            Err(_) if Instant::now() < give_up => sleep(Duration::from_millis(100)).await,
            Err(_) => {
                let cure = "check --feed, and start `ddlgate agent binlog`, which creates it";
                return Err(Error::Unsuitable(format!("there is no feed {feed:?}; {cure}")));
            }
            Ok(status) => return Ok(status),
        }
    }
}
