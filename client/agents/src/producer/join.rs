//! Joining a feed, and creating or beginning it if need be.

use ddlgate_binlog::{
    GtidPosition, POSITIONS_PER_TRANSACTION,
    failover::{Progress, Sources},
};
use ddlgate_change::for_parser;
use ddlgate_client::{AgentSession, Dialect};

use super::{Options, StartAt, admission, import::Importer, look_back, lost_tail, reporter::Reporter};
use crate::{
    Error,
    error::Result,
    feed_status,
    setup::{ensure_feed, feed_options},
};

/// Joins the feed, and leaves it with a resume point.
pub(super) async fn join(
    session: &mut AgentSession,
    options: &Options,
    sources: &Sources,
    importer: &mut Importer<'_>,
) -> Result<Reporter> {
    let (client, status) = (&session.client().clone(), session.status().await?);
    let sources = sources.counting_by_offsets(status.as_ref().is_some_and(feed_status::count_by_offsets));
    let is_ours = |name: &String| options.producer.is_empty() || *name == options.producer;
    let mut all = status.iter().flat_map(|feed| &feed.producers);
    // Only the join tells which server a feed has been reading. For what comes before, any of them will do.
    let source = match all.any(|one| is_ours(&one.producer) && one.parsed_source_position.is_some()) {
        true => sources.any().await?,
        false => sources.choose(&Progress::default()).await?.database,
    };
    let options = &Options { source, ..options.clone() };
    importer.options = options.clone();
    let mut source = options.connect().await?;
    if options.import_schemas {
        source.ensure_logs_every_ddl().await?;
    }
    // Before the feed has a position, with which a guard would compare offsets of another log.
    if source.dialect == Dialect::Mysql {
        options.conditions.set_source_uuid(source.uuid().await?);
    }
    let mut feed = feed_options(source.ignores_name_case);
    feed.dialect = source.dialect;
    let is_now = options.start_at == StartAt::Now;
    let mut first_choice = None;
    if status.is_none() {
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
        return Err(Error::Config(format!("the source's table names ignore case, and the feed's do not; {cure}")));
    }

    let mut reporter = Reporter::join(session, options, for_parser(source.dialect)).await?;
    if reporter.has_begun() {
        tracing::info!(at = %reporter.resume_at().at, "the feed resumes where it stands; --from is for a new feed");
        importer.resume(&reporter);
        return Ok(reporter);
    }
    let watermark = reporter.watermark();
    if watermark.saturating_sub(source.end.position()) >= POSITIONS_PER_TRANSACTION && first_choice.is_none() {
        return Err(lost_tail::mistyped(client, options, watermark, &source.end, None).await?);
    }
    if status.is_some_and(|feed| feed.rewound_to.is_some()) {
        let start = beginning_within(watermark, options).await?;
        tracing::info!(after = %start, watermark, "looking for the position that the feed was rewound to");
        reporter.import_is_incomplete = options.import_schemas;
        reporter.begin(start).await?;
        importer.resume(&reporter);
        return Ok(reporter);
    }
    let first = match first_choice.filter(|first| watermark == 0 || first.start.position() <= watermark) {
        Some(first) => first,
        None => importer.prepare(start_within(watermark, options).await?, is_now && watermark == 0).await?,
    };
    tracing::info!(after = %first.start, "beginning the feed");
    if watermark.saturating_sub(first.start.position()) >= POSITIONS_PER_TRANSACTION {
        // The reader reports nothing up to the watermark, so that is where this feed really begins.
        let beginning = source.end.wound_back_to(watermark).filter(|place| !place.is_of_mysql());
        beginning.into_iter().for_each(|place| reporter.look_back_from(place));
    } else if look_back::is_needed(&mut source, &options.start_at, &first.start).await {
        reporter.look_back_from(first.start.clone());
    }
    importer.begin(&mut reporter, first).await?;
    Ok(reporter)
}

/// Where to begin a feed that exists, and has this watermark.
async fn start_within(watermark: u64, options: &Options) -> Result<GtidPosition> {
    let start = chosen_start(options).await?;
    if watermark == 0 || start.position() <= watermark {
        return Ok(start);
    }
    beginning_within(watermark, options).await
}

/// The feed was promised all that follows its watermark, and a position alone does not say which GTIDs that is.
async fn beginning_within(watermark: u64, options: &Options) -> Result<GtidPosition> {
    let start = options.connect().await?.beginning().await?;
    if start.position() > watermark {
        let gap = format!("the feed stands at {watermark}, but the source's log begins after {start}");
        return Err(Error::Purged(format!("{gap}; start a new feed")));
    }
    Ok(start)
}

/// The position that `--from` means. The source must be able to serve it, since a watermark cannot be taken back.
async fn chosen_start(options: &Options) -> Result<GtidPosition> {
    let source = options.connect().await?;
    match &options.start_at {
        StartAt::Now => Ok(source.end),
        StartAt::Earliest => Ok(source.beginning().await?),
        StartAt::After(position) => {
            let refused = |problem| Error::Config(format!("--from {position} will not do: {problem}"));
            let position = &position.as_start_before(&source.end).map_err(refused)?;
            source.ensure_reaches(position)?;
            admission::explain_refusal(source.stream_after(position).await, options, position).await?;
            Ok(position.clone())
        }
    }
}
