//! Tells the coordinator what the reader found.

use std::{
    collections::{BTreeSet, HashMap},
    ops::RangeInclusive,
    time::Duration,
};

use ddlgate_binlog::{
    GtidPosition, POSITIONS_PER_TRANSACTION,
    event::{Ddl, Flaw},
    gtid::Gtid,
};
use ddlgate_client::{
    AgentSession, AlterState, Gap, Producer, Reason, RewindPoint, SourceDefinition, Statement, Table,
    proto::RewindResult,
};
use ddlgate_mysql::create_text;
use ddlgate_sql::Dialect;
use tokio::time::timeout;

use super::{
    Options,
    anchors::WantedAnchors,
    ddl::Changed,
    look_back::{LookBack, OlderStart},
    reader::{Change, Entry, Reader},
    resume_point::ResumePoint,
};
use crate::{Error, error::Result};

/// Begins a resume token while there may be schemas left to import.
const IMPORTING: &str = "importing ";
/// Begins a resume token, with a position, while the DDLs above that have not been held against the source.
const UNCHECKED: &str = "unchecked=";
const REGISTERED_WITHIN: Duration = Duration::from_secs(1);

pub(super) struct Reporter {
    producer: Producer,
    resume_at: ResumePoint,
    anchors: WantedAnchors,
    /// The position of each start that may yet end, by its domain and sequence number.
    starts: HashMap<(u32, u64), u64>,
    /// The servers that may have an ALTER open.
    origins: BTreeSet<u32>,
    pub import_is_incomplete: bool,
    /// A join takes back an import that the watermark has not reached.
    last_import: u64,
    dialect: Dialect,
    imports_schemas: bool,
    /// The position of the last report that changes the catalog.
    last_change: u64,
    /// The tables that changed above this have yet to be compared with the source's.
    unchecked_after: Option<u64>,
    /// Set until the log before the feed's beginning has been searched for ALTERs that were running then.
    look_back: Option<LookBack>,
    /// The search of the present connection has found all.
    search_is_over: bool,
}

impl Reporter {
    pub async fn join(session: &mut AgentSession, options: &Options, dialect: Dialect) -> Result<Self> {
        let (feed, producer) = (&options.feed, session.join_producer(&options.producer).await?);
        let (mut starts, mut origins) = (HashMap::new(), BTreeSet::new());
        // A commit that follows a wrong crash report still counts, so orphans may end too.
        for state in [AlterState::Open, AlterState::Orphaned] {
            for alter in session.client().alters(feed, 0, Some(state)).await? {
                if let Some(gtid) =
                    alter.statement.and_then(|statement| Gtid::of(&statement.parsed_source_position)?.in_domain())
                {
                    starts.insert((gtid.domain, gtid.sequence), alter.start_position);
                    origins.extend((state == AlterState::Open).then_some(gtid.server));
                }
            }
        }
        let (look_back, token) = LookBack::split_off(producer.resume_token());
        origins.extend(look_back.iter().flat_map(LookBack::writers));
        let unchecked = token.strip_prefix(UNCHECKED).and_then(|rest| rest.split_once(' '));
        let (unchecked_after, token) = unchecked.map_or((None, token), |(after, rest)| (after.parse().ok(), rest));
        let foreign = |_| {
            let cure = "check --feed and --producer, or give it a position of this source with `ddlgate feed rewind`";
            Error::Config(format!("another kind of producer left the token {token:?}; {cure}"))
        };
        let resume_at = token.trim_start_matches(IMPORTING).parse().map_err(foreign)?;
        // An operator's rewind leaves a bare position, and may have voided an import.
        let import_is_incomplete = !token.is_empty() && !token.starts_with("at=");
        // The watermark lacks an anchor after a rewind, after an operator's gap, and if an earlier release left it.
        let mut anchors = WantedAnchors::default();
        anchors.add(producer.watermark());
        Ok(Self {
            resume_at,
            anchors,
            import_is_incomplete,
            origins,
            last_import: 0,
            dialect,
            imports_schemas: options.import_schemas,
            last_change: producer.watermark(),
            unchecked_after,
            look_back,
            search_is_over: false,
            producer,
            starts,
        })
    }

    pub fn token_after_rewind(&self, resume_point: &ResumePoint) -> String {
        let look_back = self.look_back.as_ref().map_or(String::new(), |look| format!("{} ", look.after_rewind()));
        format!("{look_back}{IMPORTING}{resume_point}")
    }

    pub fn row_count_reporter(&self) -> ddlgate_client::RowCountReporter {
        self.producer.row_count_reporter()
    }

    pub fn watermark(&self) -> u64 {
        self.producer.watermark()
    }

    pub fn resume_at(&self) -> &ResumePoint {
        &self.resume_at
    }

    /// Where to resume, with a transaction to read again if there is none and an ALTER is open, as after a rewind.
    /// Only so is the reader sure to see a restart that followed the last transaction, and with it that ALTER's death.
    pub fn resume_with_replay(&self) -> ResumePoint {
        let mut resume_point = self.resume_at.clone();
        // A search for older ALTERs finds restarts by itself.
        if resume_point.replay_after.is_none() && self.look_back.is_none() && !self.origins.is_empty() {
            let newest = self.starts.iter().max_by_key(|(_, position)| **position);
            resume_point.replay_after = newest.and_then(|((domain, _), _)| resume_point.at.before_last_of(*domain));
        }
        resume_point
    }

    pub fn has_begun(&self) -> bool {
        !self.producer.resume_token().is_empty()
    }

    /// Stores the first resume point, so that a restart does not begin at a later "now".
    pub async fn begin(&mut self, after: GtidPosition) -> Result<()> {
        self.store(ResumePoint { at: after, ..ResumePoint::default() }).await
    }

    pub async fn advance(&mut self, resume_point: ResumePoint) -> Result<()> {
        if resume_point.at.position() > self.watermark() { self.store(resume_point).await } else { Ok(()) }
    }

    pub async fn heartbeat(&mut self) -> Result<()> {
        Ok(self.producer.heartbeat().await?)
    }

    /// Call it after each event, once that is reported. It gives an anchor to each change that the reader has reached.
    pub async fn anchor_changes(&mut self, reader: &Reader) -> Result<()> {
        if self.anchors.is_any_reached_at(reader.at()) {
            let read = reader.resume_point();
            self.anchor_up_to(&read);
            if self.producer.has_many_anchors() {
                self.advance(read).await?;
            }
        }
        Ok(())
    }

    fn anchor_up_to(&mut self, read: &ResumePoint) {
        for (position, logged) in self.anchors.take_reached(read) {
            self.producer.anchor(position, logged);
        }
    }

    /// Every watermark goes through here, and gets its anchor from the point that was read.
    async fn send_watermark(&mut self, watermark: u64, token: &str, shown: &str, read: &ResumePoint) -> Result<()> {
        self.anchors.add(watermark);
        self.anchor_up_to(read);
        self.producer.advance_watermark_to(watermark, token, shown).await?;
        Ok(())
    }

    /// Leaves out the last transaction, which is then read again after a restart.
    pub async fn advance_to_just_before(&mut self, read: &ResumePoint) -> Result<()> {
        let watermark = read.at.position().saturating_sub(2);
        if watermark > self.watermark() {
            let token = self.token(&self.resume_at, watermark);
            let shown = read.replay_after.as_ref().unwrap_or(&self.resume_at.at).to_string();
            self.send_watermark(watermark, &token, &shown, read).await?;
        }
        Ok(())
    }

    /// Stores the resume point even where it is the old one, since an import may have become whole or be waiting.
    pub async fn advance_after_import(&mut self, resume_point: ResumePoint) -> Result<()> {
        let is_ahead = resume_point.at.position() > self.resume_at.at.position();
        self.store(if is_ahead { resume_point } else { self.resume_at.clone() }).await
    }

    pub async fn import(&mut self, position: u64, statements: &[Statement]) -> ddlgate_client::Result<()> {
        if !statements.is_empty() {
            self.last_import = position;
            self.anchors.add(position);
        }
        self.producer.import_schema(position, statements).await
    }

    pub fn has_passed_its_imports(&self) -> bool {
        self.watermark() >= self.last_import
    }

    fn token(&self, resume_point: &ResumePoint, watermark: u64) -> String {
        let prefix = if self.import_is_incomplete || watermark < self.last_import { IMPORTING } else { "" };
        let unchecked = self.unchecked_after.map_or(String::new(), |after| format!("{UNCHECKED}{after} "));
        let look_back = self.look_back.as_ref().map_or(String::new(), |look| format!("{look} "));
        format!("{look_back}{unchecked}{prefix}{resume_point}")
    }

    /// For a feed that is about to begin there. Its first token says so.
    pub fn look_back_from(&mut self, beginning: GtidPosition) {
        let look = self.look_back.insert(LookBack::from(beginning));
        self.origins.extend(look.writers());
    }

    /// For each new connection. Gives the feed's beginning, if the log before it is to be searched.
    pub fn begin_search(&mut self) -> Option<GtidPosition> {
        self.search_is_over = false;
        self.look_back.as_ref().map(|look| look.beginning().clone())
    }

    /// Registers an ALTER that was running at the feed's beginning, unless the reader has met its end since.
    pub async fn report_older(&mut self, start: OlderStart) -> Result<()> {
        let OlderStart { position, gtid, ddl, died_at } = start;
        let Some(look) = self.look_back.as_ref().filter(|look| !look.has_ended(gtid)) else { return Ok(()) };
        let died_at = died_at.or(look.death_of(gtid.server));
        let refusal = match ddl.flaw {
            Some(Flaw::NotKept(cause)) => Some(cause),
            _ => match self.producer.start_older_alter(position, &ddl.statement, &gtid.server.to_string()).await {
                Err(error) if is_about_the_statement(&error) || error.reason() == Some(Reason::ConflictingDdl) => {
                    Some(error.to_string())
                }
                registered => registered.map(|()| None)?,
            },
        };
        if let Some(cause) = refusal {
            tracing::warn!(%gtid, cause, "an ALTER started that the feed cannot keep, so no guard can abort it");
            return Ok(());
        }
        tracing::info!(%gtid, "an ALTER was running when the feed began");
        self.starts.insert((gtid.domain, gtid.sequence), position);
        self.origins.insert(gtid.server);
        match died_at {
            Some(last_position) => self.report_end_of(gtid.server, last_position).await,
            None => Ok(()),
        }
    }

    pub async fn end_search(&mut self) -> Result<()> {
        self.search_is_over = true;
        self.store(self.resume_at.clone()).await
    }

    /// The position of the start that an end names. There is none if the feed does not know it, or not yet.
    fn take_start(&mut self, domain: u32, sequence: u64) -> Option<u64> {
        if let Some(look) = &mut self.look_back {
            look.note_end(domain, sequence);
        }
        self.starts.remove(&(domain, sequence))
    }

    pub fn last_change(&self) -> u64 {
        self.last_change
    }

    pub fn unchecked_after(&self) -> Option<u64> {
        self.unchecked_after
    }

    /// The tables that changed up to here have been compared with the source's. The next token says so.
    pub fn note_checked_through(&mut self, position: u64) {
        self.unchecked_after = (position < self.last_change).then_some(position);
    }

    fn note_change_at(&mut self, position: u64) {
        self.last_change = self.last_change.max(position);
        self.anchors.add(position);
        if self.imports_schemas {
            self.unchecked_after.get_or_insert(position.saturating_sub(1));
        }
    }

    /// Replacements go between the last transaction that is reported and the next. They wait if there is no room.
    /// Returns the tables to read again.
    pub async fn refresh(&mut self, read: RangeInclusive<u64>, all: &[SourceDefinition]) -> Result<Option<Vec<Table>>> {
        let position = self.watermark() + 1;
        let replaces = all.iter().any(|definition| definition.replaces);
        // The last two positions are kept for an operator's gap and for the next transaction.
        if replaces && position.saturating_sub(self.resume_at.at.position()) >= POSITIONS_PER_TRANSACTION - 2 {
            return Ok(None);
        }
        let changed_meanwhile = self.producer.refresh_schema(read, position, all).await?;
        if all.iter().filter(|definition| definition.replaces).count() > changed_meanwhile.len() {
            self.last_import = self.last_import.max(position);
            let (resume_point, token) = (self.resume_at.clone(), self.token(&self.resume_at, position));
            self.send_watermark(position, &token, &resume_point.at.to_string(), &resume_point).await?;
        }
        Ok(Some(changed_meanwhile))
    }

    pub async fn report_gap(
        &mut self,
        position: u64,
        ordinal: u32,
        gap: &Gap,
        gtid: &str,
    ) -> ddlgate_client::Result<()> {
        self.producer.register_gap(position, ordinal, gap, gtid).await?;
        self.note_change_at(position);
        let tables = gap.tables.as_ref().map(|tables| Vec::from_iter(tables.iter().take(20).map(Table::to_string)));
        tracing::warn!(position, cause = ?gap.cause, ?tables, "the feed has a gap; a tier that keeps these tables waits there");
        Ok(())
    }

    pub async fn report_unknown(&mut self, position: u64, tables: &[Table], why: &str) -> ddlgate_client::Result<()> {
        if !tables.is_empty() {
            self.producer.report_unknown_tables(position, tables, why).await?;
            self.note_change_at(position);
        }
        Ok(())
    }

    pub async fn store(&mut self, resume_point: ResumePoint) -> Result<()> {
        let ResumePoint { at, replay_after, .. } = &resume_point;
        // A reader that has no transaction to read again can miss a restart, which another search would find.
        if self.search_is_over && (replay_after.is_some() || self.starts.is_empty()) {
            self.look_back = None;
        }
        // An import on an idle source lies between two transactions.
        let is_before_the_next = self.last_import.saturating_sub(at.position()) < POSITIONS_PER_TRANSACTION - 1;
        let watermark = if is_before_the_next { at.position().max(self.last_import) } else { at.position() };
        let watermark = watermark.max(self.watermark());
        self.send_watermark(watermark, &self.token(&resume_point, watermark), &at.to_string(), &resume_point).await?;
        self.resume_at = resume_point;
        Ok(())
    }

    /// A statement that meets the quota waits for room, which the tiers can make only of what is stable. So when one
    /// takes long, the watermark first moves up to just before it.
    pub async fn report_after(&mut self, entry: Entry, before: impl FnOnce() -> Option<ResumePoint>) -> Result<()> {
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
            Entry::Replaced { .. } | Entry::TableMaps { .. } => Ok(()),
        }
    }

    /// Orphans the ALTERs that the server had open.
    pub async fn report_end_of(&mut self, server: u32, last_position: u64) -> Result<()> {
        if let Some(look) = &mut self.look_back {
            look.note_death(server, last_position);
        }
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
        match change {
            Change::Ddl { ordinal, ddl } => {
                tracing::debug!(%gtid, "DDL");
                self.register_ddl(position, ordinal, None, ddl).await
            }
            Change::Start(Ddl { flaw: Some(Flaw::NotKept(cause)), .. }) => {
                tracing::warn!(%gtid, cause, "an ALTER started that the feed cannot keep, so no guard can abort it");
                Ok(())
            }
            Change::Start(Ddl { statement, .. }) => {
                tracing::info!(%gtid, "ALTER started");
                self.starts.insert((domain, sequence), position);
                self.origins.insert(origin);
                self.producer.start_alter(position, &statement, &origin.to_string()).await
            }
            Change::Commit { start_sequence, ddl } => {
                tracing::info!(%gtid, start_sequence, "ALTER committed");
                let start = self.take_start(domain, start_sequence);
                self.register_ddl(position, 0, start, ddl).await
            }
            Change::Rollback { start_sequence } => {
                tracing::info!(%gtid, start_sequence, "ALTER rolled back");
                match self.take_start(domain, start_sequence) {
                    Some(start) => self.producer.rollback_alter(position, start).await,
                    None => Ok(()),
                }
            }
        }
    }

    /// Whether the catalog at a position has every name that the source had.
    pub fn has_every_name_through(&self, position: u64) -> bool {
        self.imports_schemas && !self.import_is_incomplete && self.last_import <= position
    }

    /// A gap takes the place of a statement that the coordinator cannot keep.
    async fn register_ddl(
        &mut self,
        at: u64,
        ordinal: u32,
        start: Option<u64>,
        mut ddl: Ddl,
    ) -> ddlgate_client::Result<()> {
        if self.has_every_name_through(at.saturating_sub(1))
            && ddl.statement.sql.to_ascii_uppercase().contains("EXISTS")
        {
            ddl.statement.variables.insert(crate::source_defaults::CATALOG_IS_COMPLETE.into(), "ON".into());
        }
        let cause = match &ddl.flaw {
            Some(Flaw::NotKept(cause)) => cause.clone(),
            flaw => {
                let registered = match start {
                    Some(start) => self.producer.commit_alter(at, start, &ddl.statement).await,
                    None => self.producer.register_ddl_with(at, ordinal, &ddl.statement, &[]).await.map(drop),
                };
                match (registered, flaw) {
                    (Err(refusal), _) if is_about_the_statement(&refusal) => {
                        format!("a DDL ran that the coordinator does not take ({refusal})")
                    }
                    (Ok(()), Some(Flaw::Unsettled(why))) => {
                        self.note_change_at(at);
                        return self
                            .report_unknown(
                                at,
                                &Changed::by(&ddl.statement, self.dialect).tables.unwrap_or_default(),
                                why,
                            )
                            .await;
                    }
                    (registered, _) => return registered.map(|()| self.note_change_at(at)),
                }
            }
        };
        let changed = Changed::by(&ddl.statement, self.dialect);
        self.report_gap(at, ordinal, &changed.gap(cause), &ddl.statement.source_position).await?;
        // Of a view the catalog keeps only the name.
        let view = changed.view.map(|view| Statement::new(create_text::view(&view.name)).in_database(view.database));
        self.producer.import_schema(at, view.as_slice()).await
    }
}

/// The same call would be refused again, and one with another statement would not.
pub(super) fn is_about_the_statement(error: &ddlgate_client::Error) -> bool {
    matches!(error.reason(), Some(Reason::InvalidField | Reason::NotDdl | Reason::LimitExceeded))
}
