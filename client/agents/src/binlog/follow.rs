//! One connection to one server: reading its log, and reporting what it holds.

use std::time::Duration;

use ddlgate_client::Client;
use tokio::time::{Instant, timeout_at};

use super::{
    Options,
    admission::{self, Admission},
    bookmark::Bookmark,
    import::Importer,
    lost_tail,
    reader::Reader,
    reporter::Reporter,
    source::{Source, Stream},
};
use crate::{
    Error, GtidPosition, POSITIONS_PER_TRANSACTION,
    error::Result,
    failover::{Lookout, Sources, landmark::unless_unavailable, lineage::Lineage, server::Server},
};

/// The watermark follows the log within this time, and costs one call for all that came meanwhile.
const BATCH_TIME: Duration = Duration::from_millis(50);

pub(super) struct Follower<'a> {
    pub client: &'a Client,
    pub sources: &'a Sources,
    pub reporter: Reporter,
    pub importer: Importer<'a>,
}

struct Reading {
    stream: Stream,
    reader: Reader,
    lookout: Lookout,
    /// Where the log ended when we connected. Imports wait until then, since the log may yet create the tables.
    backlog_end: GtidPosition,
    /// If the server replicates from nothing: its id, and the end of what others wrote in its log.
    alone_after: Option<(u32, GtidPosition)>,
}

impl Follower<'_> {
    /// Reads and reports until the connection is lost, or until it has rewound the feed.
    pub async fn follow(&mut self, options: &Options) -> Result<()> {
        loop {
            let chosen = self.sources.choose(&self.reporter.resume_at().progress()).await?;
            let (options, server) = (&Options { source: chosen.database.clone(), ..options.clone() }, &chosen.server);
            self.importer.options = options.clone();
            if let Some(loss) = self.loss_on(server, options).await? {
                return lost_tail::settle(self.client, &mut self.reporter, options, server, loss).await;
            }
            let bookmark = self.reporter.resume_at().moved_to(server);
            let (stream, reader, backlog_end) = resume(&bookmark, options).await?;
            if bookmark != *self.reporter.resume_at() {
                self.reporter.store(bookmark.clone()).await?;
            }
            tracing::info!(source = %options.source, after = %reader.at(), "reading the binary log");

            let by_others =
                Lineage::new(GtidPosition::default(), server.lineage.gtids().filter(|gtid| gtid.server != server.id));
            let alone_after = server.replicates_from_nothing().then_some((server.id, by_others.end));
            let lookout = self.sources.lookout(&chosen, bookmark.progress());
            let mut reading = Reading { stream, reader, lookout, backlog_end, alone_after };
            let ended = self.pump(&mut reading).await;
            // What came before the trouble is sound, and a crash report within it takes effect only with the watermark.
            let sound = match (&ended, reading.reader.bookmark()) {
                (Ok(()) | Err(Error::Disconnected(_) | Error::Unreadable { .. }), all) => Some(all),
                (Err(Error::EventRefused { .. }), all) => all.before_last(),
                _ => None,
            };
            if let Some(bookmark) = sound {
                self.reporter.advance(bookmark).await?;
            }
            ended?;
            tracing::info!(from = %options.source, "another server has become the primary");
        }
    }

    /// What it has of the feed and whether it lost the rest in a crash, unless it has all.
    async fn loss_on(&self, server: &Server, options: &Options) -> Result<Option<(GtidPosition, bool)>> {
        let (bookmark, watermark) = (self.reporter.resume_at(), self.reporter.watermark());
        // An import can put the watermark between two transactions.
        let is_beyond = |place: &GtidPosition| watermark.saturating_sub(place.position()) >= POSITIONS_PER_TRANSACTION;
        let read = match admission::admit(options, server, bookmark).await? {
            Admission::Lost { kept, by_crash } => return Ok(Some((kept, by_crash))),
            Admission::NeverWritten => None,
            Admission::GoesOn if !is_beyond(&bookmark.at) => return Ok(None),
            // What lies between the two is known only by its number, which on another server means something else.
            Admission::GoesOn if bookmark.trail.source.is_some_and(|id| id != server.id) => {
                return Ok(Some((bookmark.at.clone(), false)));
            }
            Admission::GoesOn if is_beyond(&server.lineage.end) => Some(&bookmark.at),
            Admission::GoesOn => return Ok(None),
        };
        Err(lost_tail::mistyped(self.client, options, watermark, &server.lineage.end, read).await?)
    }

    /// Returns when another server is to be read.
    async fn pump(&mut self, reading: &mut Reading) -> Result<()> {
        let Reading { stream, reader, lookout, backlog_end, alone_after } = reading;
        let (reporter, importer) = (&mut self.reporter, &mut self.importer);
        let (mut batch_ends, mut lacks_landmark) = (None::<Instant>, reporter.resume_at().trail.landmark.is_none());
        loop {
            // No end of another server's ALTER can follow, in whichever domain this one writes.
            if let Some((id, _)) = alone_after.take_if(|(_, end)| reader.at().contains_all(end)) {
                reporter.report_end_of_all_but(id, reader.at().position()).await?;
            }
            if importer.is_due(reporter) && reader.at().contains_all(backlog_end) {
                importer.fill_gaps(reporter, &reader.bookmark()).await?;
                reporter.advance_after_import(reader.bookmark()).await?;
            }
            let next = async {
                match batch_ends {
                    None => stream.next().await.map(Some),
                    Some(deadline) if Instant::now() >= deadline => Ok(None),
                    Some(deadline) => timeout_at(deadline, stream.next()).await.ok().transpose(),
                }
            };
            let event = tokio::select! {
                biased;
                () = lookout.promotion() => return Ok(()),
                event = next => event?,
            };
            let Some(event) = event else {
                reporter.advance(reader.bookmark()).await?;
                lookout.update(reporter.resume_at().progress());
                batch_ends = None;
                continue;
            };
            let entries =
                reader.read(&event).map_err(|problem| Error::Unreadable { after: reader.at().to_string(), problem })?;
            for entry in entries {
                reporter.report_after(entry, || reader.bookmark().before_last()).await?;
            }
            if lacks_landmark && let Some(landmark) = reader.landmark() {
                let mut bookmark = reporter.resume_at().clone();
                (bookmark.trail.landmark, lacks_landmark) = (Some(landmark), false);
                reporter.store(bookmark).await?;
            }
            if batch_ends.is_none() && reader.at().position() > reporter.watermark() {
                batch_ends = Some(Instant::now() + BATCH_TIME);
            } else if batch_ends.is_none() {
                reporter.heartbeat().await?;
            }
        }
    }
}

/// Also says where the log ends at present.
async fn resume(bookmark: &Bookmark, options: &Options) -> Result<(Stream, Reader, GtidPosition)> {
    let open_after = async |position: &GtidPosition, is_last_try: bool| {
        let mut source = Source::connect(options).await?;
        let (reader, end) = (Reader::resume(&mut source, position, bookmark).await?, source.end.clone());
        let mut stream = match is_last_try {
            true => admission::stream_after(source, options, position).await?,
            false => source.stream_after(position).await?,
        };
        stream.set_max_silence(options.max_silence);
        Ok((stream, reader, end))
    };
    if let Some(earlier) = &bookmark.replay_after
        && let Some(opened) = unless_unavailable(open_after(earlier, false).await)?
    {
        return Ok(opened);
    }
    let opened = open_after(&bookmark.at, true).await?;
    if bookmark.replay_after.is_some() {
        tracing::warn!(
            "the log with the last transaction read was purged, and a restart of the source may have gone with it; if \
             `ddlgate status` shows an open ALTER that no longer runs, use `ddlgate report-crash`"
        );
    }
    Ok(opened)
}
