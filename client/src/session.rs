//! An agent's life at the coordinator: setting up, joining, and joining again.

use std::time::Duration;

use ddlgate_proto::v1::{GetStatusResponse, TierHold, TierMode, TierStatus};

use crate::{Backoff, Client, Consumer, ConsumerName, Error, FeedOptions, Producer, Reason, Result, TierOptions};

/// What an agent that runs for a long time needs around its [`Producer`] or [`Consumer`].
///
/// Its calls, and those of the handles that it gives, wait out any outage of the coordinator. An agent goes round this
/// loop:
///
/// 1. It gets the feed with [`ensure_feed`](Self::ensure_feed) if it is a producer, or else with
///    [`wait_for_feed`](Self::wait_for_feed). A consumer then calls [`ensure_tier`](Self::ensure_tier).
/// 2. It joins, which fences any earlier process, and works from where the handle says.
/// 3. When a call fails, it asks [`may_rejoin`](Self::may_rejoin). If so, it drops all that it has cached and begins
///    again at the first step. If not, it stops with that error.
///
/// ```no_run
/// # use ddlgate_client::*;
/// # async fn work(_: Consumer) -> Result<()> { Ok(()) }
/// # async fn example(client: Client) -> Result<()> {
/// let mut session = client.session("shop");
/// loop {
///     session.ensure_tier("lake", &TierOptions::new(TierMode::Gated)).await?;
///     match work(session.join_consumer("lake", "").await?).await {
///         Err(error) if session.may_rejoin(&error).await? => {}
///         ended => return ended,
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct AgentSession {
    client: Client,
    feed: String,
    /// The incarnation of the last join.
    incarnation: Option<String>,
    /// The tier of the last join, if that was a consumer's.
    tier: Option<String>,
    /// The tier's hold as it was last seen.
    hold: Option<TierHold>,
}

/// Where a new gated tier begins. It counts everything at or below that position as applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TierStart {
    /// At this position, or at the nearest one of the feed's stable history.
    Near(u64),
    /// At this very position, as for a target that was seeded there. The coordinator refuses one that is
    /// [not stable](Reason::NotStable) yet, or is [compacted](Reason::Compacted).
    Exactly(u64),
}

/// Why an agent that has lost its place may join again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RejoinCause {
    /// The feed was restored, or a new one has its name.
    NewIncarnation,
    /// The feed was rewound to this position.
    Rewound(u64),
    /// An operator has ended the tier's hold.
    TierReset,
}

impl Client {
    /// Begins an agent's session with a feed, which need not exist yet. It makes no call.
    pub fn session(&self, feed: &str) -> AgentSession {
        let client = self.clone().with_patience(Duration::MAX);
        AgentSession { client, feed: feed.into(), incarnation: None, tier: None, hold: None }
    }
}

impl AgentSession {
    /// A client that never gives up on the coordinator.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The feed's status, or `None` if there is no such feed.
    pub async fn status(&self) -> Result<Option<GetStatusResponse>> {
        let status = match self.client.status(&self.feed).await {
            Err(error) if error.reason() == Some(Reason::FeedNotFound) => return Ok(None),
            status => status?,
        };
        // Such a coordinator leaves out more that agents rely on, such as the lengths of columns.
        if status
            .producers
            .iter()
            .any(|one| !one.source_position.trim().is_empty() && one.parsed_source_position.is_none())
        {
            return Err(Error::OlderCoordinator);
        }
        Ok(Some(status))
    }

    /// Creates the feed if it is missing, and returns its status. One that exists keeps its own options, so check
    /// those that matter to the agent.
    pub async fn ensure_feed(&self, options: &FeedOptions) -> Result<GetStatusResponse> {
        loop {
            unless_it_exists(self.client.create_feed(&self.feed, options).await)?;
            // A restore or a deletion may come between the two calls.
            if let Some(status) = self.status().await? {
                return Ok(status);
            }
        }
    }

    /// Waits for as long as the feed's producer has not created it, and returns its status.
    pub async fn wait_for_feed(&self) -> Result<GetStatusResponse> {
        let (feed, mut backoff) = (&self.feed, Backoff::new());
        loop {
            if let Some(status) = self.status().await? {
                return Ok(status);
            }
            if backoff.is_news("") {
                tracing::warn!(
                    "there is no feed {feed:?}; waiting for its producer to create it. If that runs, check --feed"
                );
            }
            backoff.pause().await;
        }
    }

    /// Waits for the feed, creates the tier if it is missing, and returns its status. One that exists keeps its own
    /// options, so check its mode and its consumers. A gated tier without an initial checkpoint begins where the feed's
    /// history does.
    pub async fn ensure_tier(&self, tier: &str, options: &TierOptions) -> Result<TierStatus> {
        let start = match options.initial_checkpoint {
            0 if options.mode == TierMode::Gated => TierStart::Near(0),
            position => TierStart::Exactly(position),
        };
        loop {
            self.wait_for_feed().await?;
            match self.ensure_tier_at(tier, options, start).await {
                Err(error) if error.reason() == Some(Reason::FeedNotFound) => {}
                ensured => return ensured,
            }
        }
    }

    /// The same for a feed that must exist, with `start` in the place of the options' initial checkpoint.
    pub async fn ensure_tier_at(&self, tier: &str, options: &TierOptions, start: TierStart) -> Result<TierStatus> {
        let mut options = options.clone();
        loop {
            let feed = self.client.status(&self.feed).await?;
            if let Some(found) = feed.tiers.into_iter().find(|one| one.tier == tier) {
                return Ok(found);
            }
            let beginning = feed.initial_watermark.max(feed.compacted_through);
            options.initial_checkpoint = match start {
                TierStart::Near(position) => position.min(feed.stable_watermark).max(beginning),
                TierStart::Exactly(position) => position,
            };
            match unless_it_exists(self.client.create_tier(&self.feed, tier, &options).await) {
                // Compaction has moved on since the status was read.
                Err(error) if error.reason() == Some(Reason::Compacted) && matches!(start, TierStart::Near(_)) => {}
                created => created?,
            }
        }
    }

    /// Joins as a producer. An empty name means the feed's only one.
    pub async fn join_producer(&mut self, producer: &str) -> Result<Producer> {
        let joined = self.client.join_producer(&self.feed, producer).await?;
        (self.incarnation, self.tier, self.hold) = (Some(joined.incarnation().into()), None, None);
        Ok(joined)
    }

    /// Joins as a consumer. An empty name means the tier's only one.
    pub async fn join_consumer(&mut self, tier: &str, consumer: &str) -> Result<Consumer> {
        // The hold is looked at first, since a reset after the join would end it unseen and fence this agent.
        self.observe(tier, consumer).await?;
        let joined = self.client.join_consumer(&ConsumerName::new(&self.feed, tier).named(consumer)).await?;
        self.incarnation = Some(joined.incarnation().into());
        Ok(joined)
    }

    /// The same for a standby, as [`Client::join_consumer_if_free`] joins.
    pub async fn join_consumer_if_free(
        &mut self,
        tier: &str,
        consumer: &str,
        silence: Duration,
    ) -> Result<Option<Consumer>> {
        self.observe(tier, consumer).await?;
        let name = ConsumerName::new(&self.feed, tier).named(consumer);
        let joined = self.client.join_consumer_if_free(&name, silence).await?;
        joined.iter().for_each(|joined| self.incarnation = Some(joined.incarnation().into()));
        Ok(joined)
    }

    /// Acts as a consumer without joining, as [`Client::unjoined_consumer`] does.
    pub async fn observe(&mut self, tier: &str, consumer: &str) -> Result<Consumer> {
        let status = self.client.status(&self.feed).await?;
        self.tier = Some(tier.into());
        self.note(&status);
        self.incarnation = Some(status.incarnation);
        Ok(self.client.unjoined_consumer(&ConsumerName::new(&self.feed, tier).named(consumer)))
    }

    /// Takes the place of a join for an agent that only reads the feed, from this status on.
    pub fn observe_feed(&mut self, status: &GetStatusResponse) {
        (self.incarnation, self.tier, self.hold) = (Some(status.incarnation.clone()), None, None);
    }

    /// Remembers whether the tier is held. The join does so too, but a rewind may come just after it has looked, so a
    /// consumer that waits out a hold passes in each status that it reads.
    pub fn note(&mut self, status: &GetStatusResponse) {
        self.hold = self.hold_in(status);
    }

    /// The tier's hold, as the join or [`Self::note`] last saw it.
    pub fn hold(&self) -> Option<TierHold> {
        self.hold
    }

    /// The one rule for an agent whose call has failed. It may join again if it lost its place because the feed has a
    /// new incarnation, after a rewind, a restore or a new feed of this name, or because an operator has ended its
    /// tier's hold.
    ///
    /// Otherwise it must stop. If it was fenced, another process or an operator has taken over, and joining again would
    /// fence that in turn. If its feed or tier is gone, an operator has deleted it.
    pub async fn may_rejoin(&self, error: &Error) -> Result<bool> {
        let has_lost_its_place = matches!(
            error.reason(),
            Some(Reason::Fenced | Reason::FeedNotFound | Reason::TierNotFound | Reason::AgentNotFound)
        );
        if !has_lost_its_place || self.incarnation.is_none() {
            return Ok(false);
        }
        let Some(status) = self.status().await? else { return Ok(false) };
        match self.rejoin_cause(&status) {
            None => return Ok(false),
            Some(RejoinCause::TierReset) => tracing::info!("the tier was reset; joining again"),
            Some(_) => tracing::info!(rewound_to = status.rewound_to, "the feed has a new incarnation; joining again"),
        }
        Ok(true)
    }

    /// What a status shows to have happened since the join, by the rule of [`may_rejoin`](Self::may_rejoin). It is for an
    /// agent that notices the change in another way than by a refusal, or cannot go on after each of them.
    pub fn rejoin_cause(&self, status: &GetStatusResponse) -> Option<RejoinCause> {
        if status.incarnation != *self.incarnation.as_ref()? {
            return Some(status.rewound_to.map_or(RejoinCause::NewIncarnation, RejoinCause::Rewound));
        }
        let has_its_tier = status.tiers.iter().any(|one| Some(&one.tier) == self.tier.as_ref());
        (self.hold.is_some() && has_its_tier && self.hold_in(status).is_none()).then_some(RejoinCause::TierReset)
    }

    fn hold_in(&self, status: &GetStatusResponse) -> Option<TierHold> {
        status.tiers.iter().find(|one| Some(&one.tier) == self.tier.as_ref())?.hold
    }
}

fn unless_it_exists(created: Result<()>) -> Result<()> {
    created.or_else(|error| if error.reason() == Some(Reason::ConflictingSettings) { Ok(()) } else { Err(error) })
}
