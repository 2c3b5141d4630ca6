//! Finds the place in the source's log where a tier stands.

use super::Options;
use crate::{
    Error, GtidPosition,
    binlog::{
        self,
        source::{Source, Stream},
    },
    error::{Result, code},
};

pub(super) struct Opened {
    pub stream: Stream,
    /// What the stream leaves out.
    pub after: GtidPosition,
    /// Where the log ends now.
    pub end: GtidPosition,
}

async fn connect(options: &Options) -> Result<Source> {
    let mut reading = binlog::Options::new(&options.feed, options.source.clone());
    reading.server_id = options.server_id;
    Source::connect(&reading).await
}

pub(super) async fn end_of_log(options: &Options) -> Result<GtidPosition> {
    Ok(connect(options).await?.end)
}

/// `None` if the source does not have that place in its log.
async fn try_after(source: Source, after: &GtidPosition) -> Result<Option<Opened>> {
    let end = source.end.clone();
    match source.stream_after(after).await {
        Err(Error::Database { code: code::BINLOG_UNAVAILABLE, .. }) => Ok(None),
        stream => Ok(Some(Opened { stream: stream?, after: after.clone(), end })),
    }
}

pub(super) async fn after(options: &Options, after: &GtidPosition) -> Result<Opened> {
    let source = connect(options).await?;
    source.ensure_same_spelling(after)?;
    if !source.reaches(after) {
        return Err(ends_before(&source, &after.to_string()));
    }
    try_after(source, after).await?.ok_or_else(|| {
        Error::Unsuitable(format!(
            "the source's log no longer has what follows {after}. It was purged, or this is another server; {NEW_TIER}"
        ))
    })
}

/// `gtids` is the same place as the tier last spelled it. A number alone names it only in a log with one domain.
pub(super) async fn at_or_before(options: &Options, position: u64, gtids: Option<&GtidPosition>) -> Result<Opened> {
    if let Some(gtids) = gtids {
        return after(options, gtids).await;
    }
    let source = connect(options).await?;
    if source.end.position() < position {
        return Err(ends_before(&source, &format!("position {position}")));
    }
    if let Some(likely) = source.end.wound_back_to(position)
        && let Some(opened) = try_after(source, &likely).await?
    {
        return Ok(opened);
    }
    at_oldest(options, position).await
}

/// Position 0 is that of a feed which was promised no particular beginning.
pub(super) async fn at_oldest(options: &Options, position: u64) -> Result<Opened> {
    let oldest = connect(options).await?.beginning().await?;
    if oldest.position() > position && position > 0 {
        return Err(Error::Unsuitable(format!(
            "the tier stands at {position}, but the source's log was purged up to {} ({oldest}); {NEW_TIER}",
            oldest.position()
        )));
    }
    after(options, &oldest).await
}

const NEW_TIER: &str = "give a --source that has it, or go on without it in a new tier from `ddlgate tier create \
                        --initial-checkpoint`";

fn ends_before(source: &Source, tier: &str) -> Error {
    Error::Unsuitable(format!(
        "the source's log ends at {:?}, before {tier} where the tier stands. It is a replica that lags, lost \
         transactions, or is another server; check --source",
        source.end.to_string()
    ))
}
