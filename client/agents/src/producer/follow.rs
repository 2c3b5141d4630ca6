//! One connection to one server: reading its log, and reporting what it holds.

use std::time::Duration;

use ddlgate_binlog::{
    GtidPosition, POSITIONS_PER_TRANSACTION,
    event::RawEvent,
    failover::{
        FailoverWatcher, Sources,
        executed::{ExecutedGtids, Writer},
        fingerprint::unless_unavailable,
        server::Server,
    },
    source::Stream,
};
use ddlgate_change::for_parser;
use ddlgate_client::{Client, ConditionKind, TierMode, proto::AgentServer};
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::charsets::CharsetDecoders;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Options, admission,
    admission::Admission,
    import::Importer,
    look_back,
    look_back::Found,
    lost_tail,
    passed::is_passed,
    reader::{Entry, Reader},
    refresh::{Batch, News, Refresher, Request},
    reporter::Reporter,
    resume_point::ResumePoint,
    steps::{Step, Steps},
    table_maps::MapChecker,
};
use crate::{
    Error,
    error::Result,
    shell,
    source_defaults::{self, CATALOG_IS_COMPLETE},
};

/// At the quota a refresh would wait for room, which the tiers can make only while the watermark moves.
const REFRESHED_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct Follower<'a> {
    pub client: &'a Client,
    pub sources: &'a Sources,
    pub reporter: Reporter,
    pub importer: Importer<'a>,
}

struct Reading<'a> {
    stream: Stream,
    reader: Reader,
    maps: MapChecker<'a>,
    news: mpsc::UnboundedSender<News>,
    requests: mpsc::UnboundedReceiver<Request>,
    older: mpsc::UnboundedReceiver<Found>,
    watcher: FailoverWatcher,
    /// Where the log ended when we connected. Imports wait until then, since the log may yet create the tables.
    backlog_end: GtidPosition,
    /// If the server replicates from nothing: its id, and the end of what others wrote in its log.
    alone_after: Option<(u32, GtidPosition)>,
}

/// Tells the coordinator what `ddlgate check` is to assume of a session on the source.
async fn describe_source(options: &Options) -> Result<()> {
    let (mut session, ..) = options.source.connect_to_any().await?;
    let described = AgentServer { address: options.source.to_string(), ..source_defaults::read(&mut session).await? };
    options.conditions.edit_server(|source| *source = described);
    Ok(())
}

impl Follower<'_> {
    /// Reads and reports until the connection is lost, or until it has rewound the feed.
    pub async fn follow(&mut self, options: &Options) -> Result<()> {
        loop {
            let chosen = self.sources.choose(&self.reporter.resume_at().progress()).await?;
            let (options, server) = (&Options { source: chosen.database.clone(), ..options.clone() }, &chosen.server);
            self.importer.options = options.clone();
            if let Some(loss) = self.loss_on(server, options).await? {
                return lost_tail::settle(self.client, &mut self.reporter, options, self.sources, server, loss).await;
            }
            let resume_point = self.reporter.resume_with_replay().moved_to(server);
            let (stream, mut reader, backlog_end, maps) = resume(self.client, &resume_point, options).await?;
            if options.import_schemas {
                reader.watch_table_maps();
            }
            if resume_point != *self.reporter.resume_at() {
                self.reporter.store(resume_point.clone()).await?;
            }
            if let Err(error) = describe_source(options).await {
                tracing::debug!(%error, "cannot read the source's defaults");
            }
            tracing::info!(source = %options.source, after = %reader.at(), "reading the binary log");
            options.conditions.clear(ConditionKind::SourceUnreachable, "");
            if let Writer::Uuid(uuid) = server.writer {
                options.conditions.set_source_uuid(uuid.to_string());
            }

            let by_others = ExecutedGtids::new(
                GtidPosition::default(),
                server.executed.gtids().filter(|gtid| gtid.server != server.id),
            );
            let alone_after = server.replicates_from_nothing().then_some((server.id, by_others.end));
            let watcher = self.sources.watcher(&chosen, resume_point.progress());
            let ((news, for_refresher), (from_refresher, requests)) =
                (mpsc::unbounded_channel(), mpsc::unbounded_channel());
            let refresher = Refresher::new(self.client, options, from_refresher).run(for_refresher);
            let (found, older) = mpsc::unbounded_channel();
            let look_back = look_back::run(options, self.reporter.begin_search(), found);
            let mut reading =
                Reading { stream, reader, maps, news, requests, older, watcher, backlog_end, alone_after };
            let ended = tokio::select! {
                ended = self.pump(&mut reading, options) => ended,
                never = refresher => match never {},
                never = look_back => match never {},
            };
            options.pace.stir();
            // What came before the trouble is sound, and a crash report within it takes effect only with the watermark.
            let sound = match (&ended, reading.reader.resume_point()) {
                (
                    Ok(())
                    | Err(Error::Server(ServerError::Disconnected(_)) | Error::Log(ddlgate_binlog::Error::Unreadable(_))),
                    all,
                ) => Some(all),
                (Err(Error::EventRefused { .. }), all) => all.before_last(),
                _ => None,
            };
            if let Some(resume_point) = sound {
                self.reporter.advance(resume_point).await?;
            }
            ended.map_err(|error| self.with_cure(error, options))?;
            tracing::info!(from = %options.source, "another server has become the primary");
        }
    }

    /// The command that passes an event names the watermark, which is final only now.
    fn with_cure(&self, error: Error, options: &Options) -> Error {
        let Error::Log(ddlgate_binlog::Error::Unreadable(event)) = &error else { return error };
        let pass = shell::producer_pass(&options.feed, &options.producer, self.reporter.watermark());
        Error::StuckAtEvent(match event.problem.can_be_passed() {
            true => format!("{error}. To go on without it, run `{pass}`"),
            false => format!("{error}. The feed's positions mean nothing in the log from here on, so start a new feed"),
        })
    }

    /// Returns `None` if the server has every transaction that was read. Otherwise it returns what the server has of the
    /// feed, and whether a crash took the rest.
    async fn loss_on(&self, server: &Server, options: &Options) -> Result<Option<(GtidPosition, bool)>> {
        let (resume_point, watermark) = (self.reporter.resume_at(), self.reporter.watermark());
        // An import can put the watermark between two transactions.
        let is_beyond = |place: &GtidPosition| watermark.saturating_sub(place.position()) >= POSITIONS_PER_TRANSACTION;
        let read = match admission::admit(options, server, resume_point).await? {
            Admission::Lost { kept, by_crash } => return Ok(Some((kept, by_crash))),
            Admission::NeverWritten => None,
            Admission::GoesOn if !is_beyond(&resume_point.at) => return Ok(None),
            // What lies between the two is known only by its number, which on another server means something else.
            Admission::GoesOn if resume_point.failover.source.is_some_and(|id| id != server.id) => {
                return Ok(Some((resume_point.at.clone(), false)));
            }
            Admission::GoesOn if is_beyond(&server.executed.end) => Some(&resume_point.at),
            Admission::GoesOn => return Ok(None),
        };
        Err(lost_tail::mistyped(self.client, options, watermark, &server.executed.end, read).await?)
    }

    /// Returns when another server is to be read.
    async fn pump(&mut self, reading: &mut Reading<'_>, options: &Options) -> Result<()> {
        let mut lacks_fingerprint = self.reporter.resume_at().failover.fingerprint.is_none();
        let (mut step, mut announced, mut waiting) = (None::<Step>, None, None::<Batch>);
        let (mut steps, mut has_every_name) = (Steps::new(Instant::now()), None);
        loop {
            let Reading { stream, reader, news, requests, older, watcher, backlog_end, alone_after, .. } = reading;
            let (reporter, importer) = (&mut self.reporter, &mut self.importer);
            // No end of another server's ALTER can follow, in whichever domain this one writes.
            if let Some((id, _)) = alone_after.take_if(|(_, end)| reader.at().contains_all(end)) {
                reporter.report_end_of_all_but(id, reader.at().position()).await?;
            }
            if importer.is_due(reporter) && reader.at().contains_all(backlog_end) {
                importer.import_the_rest(reporter, &reader.resume_point()).await?;
                reporter.advance_after_import(reader.resume_point()).await?;
            }
            if let Some(batch) = waiting.take_if(|batch| reader.at().contains_all(&batch.read_through)) {
                reporter.advance(reader.resume_point()).await?;
                let sent = reporter.refresh(batch.read_after..=reporter.watermark(), &batch.definitions);
                let _ = batch.reply.send(timeout(REFRESHED_WITHIN, sent).await.unwrap_or(Ok(None)));
            }
            let is_complete = reporter.has_every_name_through(reporter.watermark());
            if has_every_name.replace(is_complete) != Some(is_complete) {
                options.conditions.edit_server(|source| match is_complete {
                    true => drop(source.variables.insert(CATALOG_IS_COMPLETE.into(), "ON".into())),
                    false => drop(source.variables.remove(CATALOG_IS_COMPLETE)),
                });
            }
            let stable_change = Some(reporter.last_change()).filter(|change| *change <= reporter.watermark());
            if options.import_schemas && stable_change > announced && reader.at().contains_all(backlog_end) {
                let _ = news.send(News::Changes { unchecked_after: reporter.unchecked_after() });
                announced = stable_change;
            }
            let event = tokio::select! {
                biased;
                () = watcher.promotion() => return Ok(()),
                Some(request) = requests.recv() => {
                    match request {
                        Request::Send(batch) => waiting = Some(batch),
                        Request::CheckedThrough(position) => reporter.note_checked_through(position),
                    }
                    continue;
                }
                Some(found) = older.recv() => {
                    match found {
                        Found::Start(start) => reporter.report_older(*start).await?,
                        Found::NoMore => reporter.end_search().await?,
                    }
                    continue;
                }
                event = next_before(step, stream) => event?,
            };
            let Some(event) = event else {
                reporter.advance(reader.resume_point()).await?;
                watcher.update(reporter.resume_at().progress());
                step = None;
                if steps.wants_tiers(Instant::now()) {
                    let tiers = self.client.status(&options.feed).await?.tiers;
                    steps.set_tiers(Instant::now(), tiers.iter().any(|tier| tier.mode() == TierMode::Gated));
                }
                continue;
            };
            self.take_in(&event, reading, &options.feed).await?;
            let (reporter, reader) = (&mut self.reporter, &reading.reader);
            if lacks_fingerprint && let Some(fingerprint) = reader.fingerprint() {
                let mut resume_point = reporter.resume_at().clone();
                (resume_point.failover.fingerprint, lacks_fingerprint) = (Some(fingerprint), false);
                reporter.store(resume_point).await?;
            }
            if step.is_none() && reader.at().position() > reporter.watermark() {
                step = Some(steps.plan(Instant::now(), !reader.at().contains_all(&reading.backlog_end)));
                options.pace.stir();
            } else if step.is_none() {
                options.pace.note_heartbeat();
                reporter.heartbeat().await?;
            }
        }
    }

    /// Reports what one event completes.
    async fn take_in(&mut self, event: &RawEvent, reading: &mut Reading<'_>, feed: &str) -> Result<()> {
        let (Reading { reader, maps: checker, news, .. }, reporter) = (reading, &mut self.reporter);
        let entries = match reader.read(event) {
            Err(problem)
                if problem.can_be_passed()
                    && (reader.is_replaying() || is_passed(self.client, feed, reader.at()).await?) =>
            {
                tracing::warn!(after = %reader.at(), %problem, "passing an event that cannot be read");
                reader.pass_unreadable(event).map(|()| Vec::new())
            }
            entries => entries,
        };
        for entry in entries.map_err(|problem| problem.after(reader.at()))? {
            let before = || reader.resume_point().before_last();
            match entry {
                Entry::TableMaps { position, maps } if position > reporter.watermark() + 1 => {
                    if let Some(before) = (reporter.last_change() > reporter.watermark()).then(before).flatten() {
                        reporter.advance(before).await?;
                    }
                    for table in checker.check(reporter, position, &maps).await? {
                        let _ = news.send(News::LacksCharset(table));
                    }
                }
                entry => reporter.report_after(entry, before).await?,
            }
        }
        reporter.anchor_changes(reader).await
    }
}

/// The next event, or `None` if it is time for the step. It is safe to cancel.
async fn next_before(step: Option<Step>, stream: &mut Stream) -> ddlgate_binlog::Result<Option<RawEvent>> {
    let Some(Step { earliest, latest }) = step else { return stream.next().await.map(Some) };
    let now = Instant::now();
    if now >= latest {
        return Ok(None);
    }
    // A timer, even one that is due, waits for the runtime's next tick.
    let until_due = async {
        if now < earliest {
            sleep_until(earliest.min(latest)).await;
        }
    };
    tokio::select! {
        biased;
        event = stream.next() => event.map(Some),
        () = until_due => Ok(None),
    }
}

/// Also says where the log ends at present.
async fn resume<'a>(
    client: &'a Client,
    resume_point: &ResumePoint,
    options: &'a Options,
) -> Result<(Stream, Reader, GtidPosition, MapChecker<'a>)> {
    let open_after = async |position: &GtidPosition| {
        let mut source = options.connect().await?;
        let (reader, end) = (Reader::resume(&mut source, position, resume_point).await?, source.end.clone());
        let decoders = CharsetDecoders::new(options.source.clone(), source.charsets.clone());
        let maps = MapChecker { client, feed: &options.feed, dialect: for_parser(source.dialect), decoders };
        let mut stream = source.stream_after(position).await?;
        stream.set_max_silence(options.max_silence);
        Ok((stream, reader, end, maps))
    };
    if let Some(earlier) = &resume_point.replay_after
        && let Some(opened) = unless_unavailable(open_after(earlier).await)?
    {
        return Ok(opened);
    }
    let opened = admission::explain_refusal(open_after(&resume_point.at).await, options, &resume_point.at).await?;
    if resume_point.replay_after.is_some() {
        tracing::warn!(
            "the log with the last transaction read was purged, and a restart of the source may have gone with it; if \
             `ddlgate status` shows an open ALTER that no longer runs, use `ddlgate report-crash`"
        );
    }
    Ok(opened)
}
