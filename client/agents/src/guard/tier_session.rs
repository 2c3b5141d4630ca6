//! The guard's place in its tier, which lasts for one incarnation of the feed.

use std::{sync::Arc, time::Duration};

use ddlgate_client::{
    AgentSession, Client, Condition, ConditionKind, Consumer, ConsumerName, Dialect, Reason, TierMode, TierOptions,
    TierState, proto::GetStatusResponse,
};
use ddlgate_mysql::{Session, replication::links};
use tokio::time::{Instant, sleep};

use super::{IDLE_ROUND, Options, connections};
use crate::{
    Conditions, Error,
    conditions::PATIENCE,
    error::Result,
    feed_status,
    pace::Pace,
    setup::{ensure_dialect, server_name},
    shell,
};

/// While nothing moves, the guard still calls this often, which shows that it is alive.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);
/// The subject of a condition.
const DETACHED: &str = "replication";

pub(super) struct TierSession {
    pub client: Client,
    pub name: ConsumerName,
    pub consumer: Consumer,
    observes: bool,
    conditions: Conditions,
    pace: Pace,
    session: AgentSession,
    /// As of the last check-in.
    is_behind: bool,
    /// The server ids that were last reported, the replica's and its source's.
    servers: Option<(u32, u32)>,
    status: Option<KnownStatus>,
    /// What `check_in` has reported since the status was read.
    checked_in: Option<(u64, String)>,
    checked_in_at: Instant,
}

struct KnownStatus {
    feed: Arc<GetStatusResponse>,
    read_at: Instant,
    /// The stable watermark and the work revision that the tier's watch had before it was read.
    watched: Option<(u64, u64)>,
}

/// Waits for the feed, which is its producer's to create, and creates the tier if that is missing.
pub(super) async fn prepare(client: &Client, options: &Options, dialect: Dialect) -> Result<()> {
    let Options { feed, tier, .. } = options;
    let session = client.session(feed);
    let status = session.wait_for_feed().await?;
    ensure_dialect(feed, &status, dialect, server_name(dialect))?;
    // An observer may speak for a tier that no guard has reported on.
    if status.tiers.iter().all(|one| one.tier != *tier || one.server.is_empty()) {
        options.conditions.set_muted(false);
    }
    // A replica tier whose consumer has another name will do.
    if session.ensure_tier(tier, &TierOptions::new(TierMode::Replica)).await?.mode() != TierMode::Replica {
        // The tier is another agent's to speak for.
        options.conditions.set_muted(true);
        return Err(Error::Config(format!("tier {tier:?} is gated; give the replica a tier of its own")));
    }
    Ok(())
}

impl TierSession {
    pub async fn take(client: &Client, options: &Options) -> Result<Self> {
        let Options { feed, tier, observe, .. } = options;
        let (name, mut session) = (ConsumerName::new(feed, tier), client.session(feed));
        let consumer =
            if *observe { session.observe(tier, "").await? } else { session.join_consumer(tier, "").await? };
        let tier_session = Self {
            client: client.clone(),
            name,
            consumer,
            observes: *observe,
            conditions: options.conditions.clone(),
            pace: options.pace.clone(),
            session,
            is_behind: false,
            servers: None,
            status: None,
            checked_in: None,
            checked_in_at: Instant::now(),
        };
        tier_session.warn_of_hold();
        Ok(tier_session)
    }

    /// The feed's status, which is read again only when the tier's watch has news.
    pub async fn feed(&mut self) -> Result<Arc<GetStatusResponse>> {
        let watched = self.watched().map(|tier| (tier.stable_watermark, tier.work_revision));
        let is_current = |known: &&KnownStatus| watched.is_some() && known.watched == watched;
        if let Some(known) = self.status.as_ref().filter(is_current)
            && known.read_at.elapsed() < ASK_AGAIN_AFTER
            && feed_status::have_reported(&known.feed)
        {
            return Ok(known.feed.clone());
        }
        let feed = Arc::new(self.client.status(&self.name.feed).await?);
        (self.status, self.checked_in) =
            (Some(KnownStatus { feed: feed.clone(), read_at: Instant::now(), watched }), None);
        Ok(feed)
    }

    pub fn may_owe_aborts(&mut self) -> bool {
        self.watched().is_none_or(|tier| tier.owed_aborts > 0)
    }

    /// Ends early if the tier comes to owe an abort, and lasts longer if the replica has all of an idle source.
    pub async fn rest(&mut self, usual: Duration) {
        if self.may_owe_aborts() {
            return sleep(usual).await;
        }
        let pace = if self.is_behind { &Pace::default() } else { &self.pace };
        tokio::select! {
            () = self.consumer.watch().until_perhaps(|tier| tier.owed_aborts > 0) => {}
            () = pace.rest(usual, IDLE_ROUND) => {}
        }
    }

    fn watched(&mut self) -> Option<Arc<TierState>> {
        let watch = self.consumer.watch();
        watch.latest().filter(|_| watch.is_connected())
    }

    /// Reports the replica's position, and returns whether the tier may act, which a held one may not.
    pub async fn check_in(&mut self, feed: &GetStatusResponse, position: u64, own_form: &str) -> Result<bool> {
        // Until a producer has reported, the replica may yet turn out to be of another chain.
        let (position, own_form) = if feed_status::have_reported(feed) { (position, own_form) } else { (0, "") };
        // A reset fences us, and the hold must still be remembered then.
        let place = Some((position, own_form.to_owned()));
        if self.checked_in != place || self.checked_in_at.elapsed() >= ASK_AGAIN_AFTER {
            self.report(position, own_form).await?;
            (self.checked_in, self.checked_in_at) = (place, Instant::now());
        }
        let was_held = self.session.hold().is_some();
        self.session.note(feed);
        if !was_held {
            self.warn_of_hold();
        }
        self.is_behind = position < feed.stable_watermark;
        Ok(self.session.hold().is_none())
    }

    pub async fn report(&mut self, position: u64, own_form: &str) -> Result<()> {
        let result = self.consumer.report_position(position, own_form).await;
        self.unless_observing(result)
    }

    /// Says which server the replica follows, if that has changed.
    pub async fn report_source(&mut self, replica: &mut Session, connection: Option<&str>) -> Result<()> {
        let source = connections::take_own(&mut links(replica).await?, |link| &link.name, connection).ok().flatten();
        if source.is_none() && self.is_behind {
            let cause = "The server is behind the feed, and replicates from nothing.";
            let cure = "Make it a replica again, or delete its tier with `ddlgate tier delete`.";
            let detached = Condition::new(ConditionKind::Other, cause, cure).about(DETACHED);
            self.conditions.set(detached.needing_person_after(PATIENCE));
        } else {
            self.conditions.clear(ConditionKind::Other, DETACHED);
        }
        let (own, source) = (replica.one("SELECT @@server_id").await?, source.map_or(0, |link| link.source_id));
        if self.servers.replace((own, source)) == Some((own, source)) {
            return Ok(());
        }
        let source = if source == 0 { String::new() } else { source.to_string() };
        let result = self.consumer.report_source(&own.to_string(), &source).await;
        self.unless_observing(result)
    }

    /// An observer reports only for as long as the tier has had no real guard.
    fn unless_observing(&self, result: ddlgate_client::Result<()>) -> Result<()> {
        let is_displaced = self.observes && result.as_ref().is_err_and(|error| error.reason() == Some(Reason::Fenced));
        self.conditions.set_muted(is_displaced);
        if is_displaced { Ok(()) } else { Ok(result?) }
    }

    /// Whether a rewind, a new feed, the end of a hold or another chain caused this error. If another guard did, this
    /// one must go.
    pub async fn may_be_taken_again(&self, error: &Error) -> Result<bool> {
        match error {
            Error::Coordinator(refusal) => Ok(self.session.may_rejoin(refusal).await?),
            other => Ok(matches!(other, Error::OtherChain(_))),
        }
    }

    fn warn_of_hold(&self) {
        let ConsumerName { feed, tier, .. } = &self.name;
        if let Some(hold) = self.session.hold() {
            tracing::warn!(
                "the tier is held, and no ALTER is aborted on it: the feed was rewound to {}, and the replica had \
                 applied through {}. Rebuild the replica, or check that it has nothing that its primary lacks, and then \
                 run `ddlgate tier reset {tier} --feed {feed} --reason checked`",
                hold.rewound_to,
                hold.reached,
                tier = shell::word(tier),
                feed = shell::word(feed),
            );
        }
    }
}
