//! The producer that reads a MariaDB or MySQL primary's binary log.

mod bookmark;
mod bytes;
pub(crate) mod event;
mod framing;
mod import;
pub(crate) mod query;
mod reader;
mod reporter;
pub(crate) mod source;
mod stream;
mod system_zone;
mod temporary;
#[cfg(test)]
mod tests;
mod unpack;

use std::{convert::Infallible, str::FromStr, time::Duration};

use ddlgate_client::{Client, Reason};
pub use event::Unreadable;
use tokio::time::{Instant, timeout_at};

use self::{
    bookmark::Bookmark,
    import::Importer,
    reader::Reader,
    reporter::Reporter,
    source::{Source, Stream},
};
use crate::{
    Database, Error, GtidPosition, InvalidGtid,
    database::until_connected,
    error::{Result, code},
    setup::{ensure_feed, feed_options},
};

/// The watermark follows the log within this time, and costs one call for all that came meanwhile.
const BATCH_TIME: Duration = Duration::from_millis(50);

/// Where a feed begins. A feed that has begun always resumes where it stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartAt {
    #[default]
    Now,
    /// The oldest binary log that the source still has.
    Earliest,
    After(GtidPosition),
}

impl FromStr for StartAt {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> std::result::Result<Self, InvalidGtid> {
        match text {
            "now" => Ok(Self::Now),
            "earliest" => Ok(Self::Earliest),
            "" => Err(InvalidGtid::Malformed),
            gtids => gtids.parse().map(Self::After),
        }
    }
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    /// Empty: the feed's only producer.
    pub producer: String,
    pub source: Database,
    pub start_at: StartAt,
    /// The id under which it reads. The source drops any other reader with the same one.
    pub server_id: u32,
    /// Whether to import the tables that predate the feed. Healing needs none.
    pub import_schemas: bool,
}

impl Options {
    pub fn new(feed: impl Into<String>, source: Database) -> Self {
        // Real servers rarely have ids in the upper half.
        let server_id = fastrand::u32(1 << 31..);
        Self {
            feed: feed.into(),
            producer: String::new(),
            source,
            start_at: StartAt::Now,
            server_id,
            import_schemas: true,
        }
    }
}

/// Runs until it meets something that needs a person. It can be dropped, or killed, at any point.
pub async fn run(client: Client, options: &Options) -> std::result::Result<Infallible, Error> {
    let client = client.with_patience(Duration::MAX);
    let mut importer = Importer::new(&client, options);
    let mut reporter = until_connected(&options.source, async || join(&client, options, &mut importer).await).await?;
    until_connected(&options.source, async || follow(&mut reporter, &mut importer, options).await).await
}

/// Joins the feed, and leaves it with a bookmark.
async fn join(client: &Client, options: &Options, importer: &mut Importer<'_>) -> Result<Reporter> {
    let source = Source::connect(options).await?;
    let mut feed = feed_options(source.ignores_name_case);
    feed.dialect = source.dialect;
    let is_now = options.start_at == StartAt::Now;
    let mut first_choice = None;
    if !feed_exists(client, &options.feed).await? {
        let first = importer.prepare(chosen_start(options).await?, is_now).await?;
        feed.producers.extend((!options.producer.is_empty()).then(|| options.producer.clone()));
        // After a kill, "now" is later, and the present tables cannot be read any more. So the feed is not tied to this
        // position until it has them all.
        if !(is_now && first.has_definitions()) {
            feed.initial_watermark = first.start.position();
        }
        first_choice = Some(first);
    }
    if !ensure_feed(client, &options.feed, &feed).await?.ignore_name_case && source.ignores_name_case {
        let cure = "create a feed with --ignore-name-case";
        return Err(Error::Unsuitable(format!("the source's table names ignore case, and the feed's do not; {cure}")));
    }

    let mut reporter = Reporter::join(client, &options.feed, &options.producer).await?;
    if reporter.has_begun() {
        tracing::info!(at = %reporter.resume_at().at, "the feed resumes where it stands; --from is for a new feed");
        importer.resume(&reporter);
        return Ok(reporter);
    }
    let watermark = reporter.watermark();
    let first = match first_choice.filter(|first| watermark == 0 || first.start.position() <= watermark) {
        Some(first) => first,
        None => importer.prepare(start_within(watermark, options).await?, is_now && watermark == 0).await?,
    };
    tracing::info!(after = %first.start, "beginning the feed");
    importer.begin(&mut reporter, first).await?;
    Ok(reporter)
}

/// Where to begin a feed that exists, and has this watermark.
async fn start_within(watermark: u64, options: &Options) -> Result<GtidPosition> {
    let start = chosen_start(options).await?;
    if watermark == 0 || start.position() <= watermark {
        return Ok(start);
    }
    // The feed was promised all that follows its watermark, and a position alone does not say which GTIDs that is.
    let start = Source::connect(options).await?.beginning().await?;
    if start.position() > watermark {
        let gap = format!("the feed stands at {watermark}, but the source's log begins after {start}");
        return Err(Error::Unsuitable(format!("{gap}; start a new feed")));
    }
    Ok(start)
}

async fn feed_exists(client: &Client, feed: &str) -> Result<bool> {
    match client.status(feed).await {
        Err(error) if error.reason() == Some(Reason::FeedNotFound) => Ok(false),
        status => Ok(status.map(|_| true)?),
    }
}

/// The position that `--from` means. The source must be able to serve it, since a watermark cannot be taken back.
async fn chosen_start(options: &Options) -> Result<GtidPosition> {
    let source = Source::connect(options).await?;
    match &options.start_at {
        StartAt::Now => Ok(source.end),
        StartAt::Earliest => source.beginning().await,
        StartAt::After(position) => {
            source.ensure_reaches(position)?;
            source.stream_after(position).await.map(|_| position.clone())
        }
    }
}

/// Reads and reports until the connection is lost.
async fn follow(reporter: &mut Reporter, importer: &mut Importer<'_>, options: &Options) -> Result<Infallible> {
    let (mut stream, mut reader, end) = resume(reporter.resume_at(), options).await?;
    tracing::info!(source = %options.source, after = %reader.at(), "reading the binary log");
    let Err(error) = pump(&mut stream, &mut reader, reporter, importer, &end).await;
    // What came before the trouble is sound, and a crash report within it takes effect only with the watermark.
    let sound = match (&error, reader.bookmark()) {
        (Error::Disconnected(_) | Error::Unreadable { .. }, all) => Some(all),
        (Error::EventRefused { .. }, all) => {
            all.replay_after.clone().map(|at| Bookmark { at, replay_after: None, ..all })
        }
        _ => None,
    };
    if let Some(bookmark) = sound {
        reporter.advance(bookmark).await?;
    }
    Err(error)
}

/// Also says where the log ends at present.
async fn resume(bookmark: &Bookmark, options: &Options) -> Result<(Stream, Reader, GtidPosition)> {
    let open_after = async |position: &GtidPosition| {
        let mut source = Source::connect(options).await?;
        source.ensure_reaches(&bookmark.at)?;
        let reader = Reader::resume(&mut source, position, bookmark).await?;
        let end = source.end.clone();
        Ok((source.stream_after(position).await?, reader, end))
    };
    if let Some(earlier) = &bookmark.replay_after {
        match open_after(earlier).await {
            Err(Error::Database { code: code::BINLOG_UNAVAILABLE, .. }) => tracing::warn!(
                "the log with the last transaction read was purged, and a restart of the source may have gone with it; \
                 if `ddlgate status` shows an open ALTER that no longer runs, use `ddlgate report-crash`"
            ),
            opened => return opened,
        }
    }
    open_after(&bookmark.at).await
}

/// Imports wait until the reader is past `backlog_end`, since the log may yet create the tables.
async fn pump(
    stream: &mut Stream,
    reader: &mut Reader,
    reporter: &mut Reporter,
    importer: &mut Importer<'_>,
    backlog_end: &GtidPosition,
) -> Result<Infallible> {
    let mut batch_ends: Option<Instant> = None;
    loop {
        if importer.is_due(reporter) && reader.at().contains_all(backlog_end) {
            importer.fill_gaps(reporter, &reader.bookmark()).await?;
            reporter.advance_after_import(reader.bookmark()).await?;
        }
        let event = match batch_ends {
            None => Some(stream.next().await?),
            Some(deadline) if Instant::now() >= deadline => None,
            Some(deadline) => timeout_at(deadline, stream.next()).await.ok().transpose()?,
        };
        let Some(event) = event else {
            reporter.advance(reader.bookmark()).await?;
            batch_ends = None;
            continue;
        };
        let entries =
            reader.read(&event).map_err(|problem| Error::Unreadable { after: reader.at().to_string(), problem })?;
        for entry in entries {
            reporter.report(entry).await?;
        }
        if batch_ends.is_none() && reader.at().position() > reporter.watermark() {
            batch_ends = Some(Instant::now() + BATCH_TIME);
        }
    }
}
