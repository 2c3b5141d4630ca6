//! Tells the coordinator what the reader found.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use ddlgate_client::{AlterState, Client, Producer, Reason, RewindPoint, Statement, proto::RewindResult};
use tokio::time::timeout;

use super::{
    bookmark::Bookmark,
    reader::{Change, Entry},
};
use crate::{
    Error, GtidPosition, POSITIONS_PER_TRANSACTION,
    error::Result,
    gtid::{DomainGtid, Gtid},
};

/// Begins a resume token while there may be schemas left to import.
const IMPORTING: &str = "importing ";
const REGISTERED_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Reporter {
    producer: Producer,
    resume_at: Bookmark,
    /// The position of each start that may yet end, by its domain and sequence number.
    starts: HashMap<(u32, u64), u64>,
    /// The servers that may have an ALTER open.
    origins: BTreeSet<u32>,
    pub import_is_incomplete: bool,
    /// A join takes back an import that the watermark has not reached.
    last_import: u64,
}

impl Reporter {
    pub async fn join(client: &Client, feed: &str, name: &str) -> Result<Self> {
        let producer = client.join_producer(feed, name).await?;
        let (mut starts, mut origins) = (HashMap::new(), BTreeSet::new());
        // A commit that follows a wrong crash report still counts, so orphans may end too.
        for state in [AlterState::Open, AlterState::Orphaned] {
            for alter in client.alters(feed, 0, Some(state)).await? {
                if let Some(gtid) =
                    alter.statement.and_then(|statement| statement.source_position.parse::<DomainGtid>().ok())
                {
                    starts.insert((gtid.domain, gtid.sequence), alter.start_position);
                    origins.extend((state == AlterState::Open).then_some(gtid.server));
                }
            }
        }
        let token = producer.resume_token();
        let foreign =
            |_| Error::Unsuitable(format!("another kind of producer left the token {token:?}; start a new feed"));
        let resume_at = token.trim_start_matches(IMPORTING).parse().map_err(foreign)?;
        // An operator's rewind leaves a bare position, and may have voided an import.
        let import_is_incomplete = !token.is_empty() && !token.starts_with("at=");
        Ok(Self { resume_at, import_is_incomplete, origins, last_import: 0, producer, starts })
    }

    pub fn token_after_rewind(bookmark: &Bookmark) -> String {
        format!("{IMPORTING}{bookmark}")
    }

    pub fn incarnation(&self) -> &str {
        self.producer.incarnation()
    }

    pub fn watermark(&self) -> u64 {
        self.producer.watermark()
    }

    pub fn resume_at(&self) -> &Bookmark {
        &self.resume_at
    }

    pub fn has_begun(&self) -> bool {
        !self.producer.resume_token().is_empty()
    }

    /// Stores the first bookmark, so that a restart does not begin at a later "now".
    pub async fn begin(&mut self, after: GtidPosition) -> Result<()> {
        self.store(Bookmark { at: after, ..Bookmark::default() }).await
    }

    pub async fn advance(&mut self, bookmark: Bookmark) -> Result<()> {
        if bookmark.at.position() > self.watermark() { self.store(bookmark).await } else { Ok(()) }
    }

    pub async fn heartbeat(&mut self) -> Result<()> {
        Ok(self.producer.heartbeat().await?)
    }

    /// Leaves out the last transaction, which is then read again after a restart.
    pub async fn advance_to_just_before(&mut self, read: &Bookmark) -> Result<()> {
        let watermark = read.at.position().saturating_sub(2);
        if watermark > self.watermark() {
            let token = self.token(&self.resume_at, watermark);
            let shown = read.replay_after.as_ref().unwrap_or(&self.resume_at.at).to_string();
            self.producer.advance_watermark_to(watermark, &token, &shown).await?;
        }
        Ok(())
    }

    /// Stores the bookmark even where it is the old one, since an import may have become whole or be waiting.
    pub async fn advance_after_import(&mut self, bookmark: Bookmark) -> Result<()> {
        let is_ahead = bookmark.at.position() > self.resume_at.at.position();
        self.store(if is_ahead { bookmark } else { self.resume_at.clone() }).await
    }

    pub async fn import(&mut self, position: u64, statements: &[Statement]) -> ddlgate_client::Result<()> {
        if !statements.is_empty() {
            self.last_import = position;
        }
        self.producer.import_schema(position, statements).await
    }

    pub fn has_passed_its_imports(&self) -> bool {
        self.watermark() >= self.last_import
    }

    fn token(&self, bookmark: &Bookmark, watermark: u64) -> String {
        let prefix = if self.import_is_incomplete || watermark < self.last_import { IMPORTING } else { "" };
        format!("{prefix}{bookmark}")
    }

    pub async fn store(&mut self, bookmark: Bookmark) -> Result<()> {
        let Bookmark { at, .. } = &bookmark;
        // An import on an idle source lies between two transactions.
        let is_before_the_next = self.last_import.saturating_sub(at.position()) < POSITIONS_PER_TRANSACTION - 1;
        let watermark = if is_before_the_next { at.position().max(self.last_import) } else { at.position() };
        let watermark = watermark.max(self.watermark());
        self.producer.advance_watermark_to(watermark, &self.token(&bookmark, watermark), &at.to_string()).await?;
        self.resume_at = bookmark;
        Ok(())
    }

    /// A statement that meets the quota waits for room, which the tiers can make only of what is stable. So when one
    /// takes long, the watermark first moves up to just before it.
    pub async fn report_after(&mut self, entry: Entry, before: impl FnOnce() -> Option<Bookmark>) -> Result<()> {
        // These two can be cancelled and repeated.
        if matches!(entry, Entry::Logged { change: Change::Ddl { .. } | Change::Start(_), .. }) {
            if let Ok(reported) = timeout(REGISTERED_WITHIN, self.report(entry.clone())).await {
                return reported;
            }
            if let Some(before) = before() {
                self.advance(before).await?;
            }
        }
        self.report(entry).await
    }

    pub async fn report(&mut self, entry: Entry) -> Result<()> {
        match entry {
            Entry::Logged { position, .. } if position <= self.watermark() => Ok(()),
            Entry::Logged { position, gtid, origin, change } => {
                self.register(position, gtid, origin, change).await.map_err(|refusal| match refusal.reason() {
                    Some(Reason::Fenced | Reason::FeedNotFound) => refusal.into(),
                    _ => Error::EventRefused { gtid: gtid.to_string(), refusal },
                })
            }
            Entry::Restart { server, last_position } => {
                tracing::info!(server, last_position, "the source restarted");
                self.report_end_of(server, last_position).await
            }
            Entry::Replaced { server, last_position } if self.origins.remove(&server) => {
                tracing::info!(server, last_position, "another server writes in this one's place");
                self.report_end_of(server, last_position).await
            }
            Entry::Replaced { .. } => Ok(()),
        }
    }

    /// Orphans the ALTERs that the server had open.
    pub async fn report_end_of(&mut self, server: u32, last_position: u64) -> Result<()> {
        for alter in self.producer.report_crash(&server.to_string(), last_position).await?.orphaned {
            let (gtid, tiers) = (alter.statement.unwrap_or_default().source_position, alter.tiers_owing_abort);
            tracing::warn!(gtid, ?tiers, "an ALTER died with the source; these tiers owe its abort");
        }
        Ok(())
    }

    pub async fn report_end_of_all_but(&mut self, survivor: u32, last_position: u64) -> Result<()> {
        for server in self.origins.clone().into_iter().filter(|server| *server != survivor && last_position > 0) {
            self.report(Entry::Replaced { server, last_position }).await?;
        }
        Ok(())
    }

    pub async fn report_lost_tail(
        &mut self,
        to: &RewindPoint,
        may_rewind: bool,
    ) -> ddlgate_client::Result<RewindResult> {
        self.producer.report_lost_tail(to, may_rewind).await
    }

    async fn register(&mut self, position: u64, gtid: Gtid, origin: u32, change: Change) -> ddlgate_client::Result<()> {
        // Only MariaDB alters in two phases.
        let (domain, sequence) = gtid.in_domain().map_or((0, 0), |gtid| (gtid.domain, gtid.sequence));
        let producer = &mut self.producer;
        match change {
            Change::Ddl { ordinal, statement } => {
                tracing::debug!(%gtid, "DDL");
                producer.register_ddl_with(position, ordinal, &statement, &[]).await.map(drop)
            }
            Change::Start(statement) => {
                tracing::info!(%gtid, "ALTER started");
                self.starts.insert((domain, sequence), position);
                self.origins.insert(origin);
                producer.start_alter(position, &statement, &origin.to_string()).await
            }
            Change::Commit { start_sequence, statement } => {
                tracing::info!(%gtid, start_sequence, "ALTER committed");
                match self.starts.remove(&(domain, start_sequence)) {
                    Some(start) => producer.commit_alter(position, start, &statement).await,
                    // It started before the feed did.
                    None => producer.register_ddl(position, &statement).await.map(drop),
                }
            }
            Change::Rollback { start_sequence } => {
                tracing::info!(%gtid, start_sequence, "ALTER rolled back");
                match self.starts.remove(&(domain, start_sequence)) {
                    Some(start) => producer.rollback_alter(position, start).await,
                    None => Ok(()),
                }
            }
        }
    }
}
