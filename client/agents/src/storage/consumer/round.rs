//! A round: read the checkpoint, list the directory, register its DDLs, and declare its rows and files.

use std::{
    cell::RefCell,
    collections::HashMap,
    rc::Rc,
    time::{Duration, Instant},
};

use ddlgate_change::Table;
use ddlgate_client::{AgentSession, Consumer, Key, Reason, Rows, TierMode, TierOptions, TierStart};
use ddlgate_ticdc::{Cursor, Discovered, End, Lane, commit_ts::COUNTER_BITS};

use super::{expiry::Expiry, file_keys::file_key};
use crate::{
    retry::until_connected,
    storage::{
        context::Context,
        error::{Result, WorkError},
        producer::{Imports, LateDdls, Reporter},
        setup::below_horizon,
        sink::SavedLane,
    },
};

/// The folders that TiCDC has left for good are listed only this often.
const THOROUGH_EVERY: Duration = Duration::from_secs(600);
const DECLARE_WITHIN: Duration = Duration::from_secs(10);
/// A stray file can have any number. The job that reads a lane's last file reads all before it.
const FILES_DECLARED_AT_ONCE: usize = 100_000;

/// What the rounds of one run remember from one to the next.
pub(super) struct Rounds<'a> {
    session: &'a mut AgentSession,
    /// The directory is complete at and below it.
    pub through: u64,
    /// `None` until the feed has reached the tier's start.
    pub consumer: Option<Consumer>,
    pub late: LateDdls,
    pub reporter: Reporter,
    imports: Imports,
    /// The progress of the lanes that no listing has shown yet.
    saved: HashMap<String, SavedLane>,
    last_thorough: Option<Instant>,
    is_listed: bool,
    is_whole: bool,
    expiry: Expiry,
}

impl<'a> Rounds<'a> {
    pub async fn new(context: &Context, session: &'a mut AgentSession) -> Result<Self> {
        let read = async || -> Result<_> {
            let mut session = context.target.session().await?;
            let saved = SavedLane::load(&context.progress, &mut session, None).await?;
            context.target.give_back(session);
            Ok(saved)
        };
        let mut rounds = Self {
            session,
            through: 0,
            consumer: None,
            late: LateDdls::default(),
            reporter: Reporter::default(),
            imports: Imports::default(),
            saved: until_connected(&context.options.target, async || Ok(read().await?)).await?,
            last_thorough: None,
            is_listed: false,
            is_whole: false,
            expiry: Expiry::default(),
        };
        rounds.join(context).await?;
        Ok(rounds)
    }

    /// Whether the last round declared all that there is below the checkpoint.
    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// A job takes the listing for complete, so none starts after one that failed.
    pub fn consumer_if_listed(&mut self) -> Option<&mut Consumer> {
        self.consumer.as_mut().filter(|_| self.is_listed)
    }

    pub async fn run(&mut self, context: &Context) -> Result<()> {
        (self.is_listed, self.is_whole) = (false, false);
        if let Some(consumer) = &mut self.consumer {
            // A process that has been replaced ends here, also if it has nothing to do.
            consumer.heartbeat().await?;
        }
        self.list(context).await?;
        // An earlier process has seen a checkpoint above it.
        self.through = self.through.max(self.consumer.as_ref().map_or(0, Consumer::seen_through));
        // Until the tier exists, nothing keeps compaction from passing its start.
        if self.consumer.is_none() {
            match self.reporter.report_through(context, self.through.min(context.progress.start)).await {
                Err(fatal @ WorkError::Fatal(_)) => return Err(fatal),
                _ => self.join(context).await?,
            }
        }
        let reported = match self.reporter.report_through(context, self.through).await {
            Err(fatal @ WorkError::Fatal(_)) => return Err(fatal),
            reported => reported,
        };
        let stable = self.through.min(self.reporter.watermark);
        self.imports.import_through(context, stable).await?;
        self.join(context).await?;
        if self.consumer.is_none() {
            reported?;
            return Err(WorkError::held(format!(
                "the checkpoint is still below the tier's start, {}",
                context.progress.start
            )));
        }
        self.expiry.check(context, self.through, self.saved.keys()).await?;
        self.late.check_through(context, stable).await?;
        context.changefeed.find_dialects(stable, self.through).await;
        self.declare(context, stable).await?;
        (self.is_listed, self.is_whole) = (true, reported.is_ok());
        reported
    }

    async fn list(&mut self, context: &Context) -> Result<()> {
        let checkpoint = context.changefeed.directory.checkpoint().await?;
        let is_thorough = self.last_thorough.is_none_or(|at| at.elapsed() >= THOROUGH_EVERY);
        let discovered = RefCell::new(Discovered::default());
        let scanned = context.changefeed.directory.scan(is_thorough, &discovered).await;
        let Discovered { lanes, schema_files } = discovered.into_inner();
        for (lane, saved) in lanes.iter().filter_map(|lane| Some((lane, self.saved.remove(&lane.id())?))) {
            lane.cursor.set(saved.cursor());
            lane.is_stamped.set(Some(saved.is_stamped));
        }
        self.imports.watch(&schema_files);
        self.late.watch(schema_files);
        scanned?;
        self.last_thorough = self.last_thorough.filter(|_| !is_thorough).or(Some(Instant::now()));
        // TiCDC's own guard against going back does not survive its restart.
        self.through = self.through.max(checkpoint.saturating_sub((!context.options.includes_checkpoint).into()));
        context.changefeed.directory.history.borrow_mut().complete_through = self.through;
        Ok(())
    }

    async fn join(&mut self, context: &Context) -> Result<()> {
        if self.consumer.is_some() {
            return Ok(());
        }
        let (tier, start) = (&context.options.tier, context.progress.start);
        match self.session.ensure_tier_at(tier, &TierOptions::new(TierMode::Gated), TierStart::Exactly(start)).await {
            Err(error) if error.reason() == Some(Reason::NotStable) => return Ok(()),
            Err(error) if error.reason() == Some(Reason::Compacted) => {
                return Err(below_horizon(start, context.horizon().await?));
            }
            ensured => ensured?,
        };
        let consumer = self.consumer.insert(self.session.join_consumer(tier, "").await?);
        let (source, target) = (&context.options.source, &context.options.target);
        tracing::info!(seen_through = consumer.seen_through(), "applying {source} to {target}");
        Ok(())
    }

    async fn declare(&mut self, context: &Context, through: u64) -> Result<()> {
        let Some(consumer) = &mut self.consumer else { return Ok(()) };
        let (seen, mut keys, mut rows) = (consumer.seen_through(), Vec::new(), HashMap::<Table, Rows>::new());
        let mut with_files = Vec::new();
        for lane in context.changefeed.directory.lanes(|lane| lane.version <= through && lane.has_unread()) {
            if lane.goes_by_files() {
                keys.extend(undeclared_files(context, &lane, seen).await?);
                with_files.push(lane);
            } else if through > seen && lane.may_hold(through) {
                // A lane whose dialect is not known yet counts too, so that no DDL passes it.
                let first = lane.version.max(seen) + 1;
                let all = rows.entry(lane.table.folded()).or_insert(Rows::new(lane.table.clone(), first, through));
                all.first_position = all.first_position.min(first);
            }
        }
        keys.extend(rows.into_values().map(Key::from));
        for keys in keys.chunks(1_000) {
            // Past the quota the call waits for room, which only the jobs for what is pending can make.
            let Ok(declared) = tokio::time::timeout(DECLARE_WITHIN, consumer.check(keys, 0)).await else {
                consumer.refresh_pending().await?;
                self.is_listed = true;
                return Err(WorkError::held(
                    "the coordinator took no new rows for a while; if it is at its quota, make room",
                ));
            };
            match declared {
                // The horizon has just moved, or a table is not imported yet. The next round sorts that out.
                Err(error) if error.reason() == Some(Reason::Compacted) => {
                    return Err(WorkError::held(format!("{error}")));
                }
                declared => declared?,
            };
        }
        with_files.iter().for_each(|lane| lane.declared.set(lane.end.get()));
        if through > seen {
            consumer.report_position(through, &in_words(through)).await?;
        }
        if through > seen || !keys.is_empty() || consumer.has_pending().is_none() {
            consumer.refresh_pending().await?;
        }
        Ok(())
    }
}

async fn undeclared_files(context: &Context, lane: &Rc<Lane>, seen: u64) -> Result<Vec<Key>> {
    let (cursor, end) = (lane.cursor.get(), lane.end.get());
    // The seed has all that came before a DDL which it has.
    let next_ddl = context.changefeed.directory.history.borrow().next_ddl_of(&lane.table, lane.version);
    if next_ddl.is_some_and(|version| version <= context.progress.start) {
        lane.cursor.set(Cursor::start_of(end.file.saturating_add(1)));
        return Ok(Vec::new());
    }
    let declared = lane.declared.get();
    if declared == end {
        return Ok(Vec::new());
    }
    // The coordinator takes no key from before a DDL that it has compacted. A job reads the older lanes too.
    let horizon = if next_ddl.is_some_and(|version| version <= seen) { context.horizon().await? } else { 0 };
    let version = if next_ddl.is_some_and(|version| version <= horizon) { horizon } else { lane.version };
    let first = cursor.next_file().max(declared.file.saturating_add(1));
    let numbers = (first..end.file).take(FILES_DECLARED_AT_ONCE).chain((first <= end.file).then_some(end.file));
    let mut keys: Vec<Key> = numbers.map(|number| file_key(lane, version, number, None)).collect();
    // The coordinator may know the number as applied: if the file has grown, or was once taken for one with commit-ts.
    if keys.is_empty() || (declared == End::default() && cursor.file > 1) {
        keys.push(file_key(lane, version, end.file, Some(format!("{}-{}", cursor.file, end.size))));
    }
    Ok(keys)
}

pub(super) fn in_words(commit_ts: u64) -> String {
    let time = jiff::Timestamp::from_millisecond((commit_ts >> COUNTER_BITS).cast_signed());
    time.map_or_else(|_| commit_ts.to_string(), |time| time.to_string())
}
