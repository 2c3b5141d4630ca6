//! Finds the place in a source's log where a tier stands.

use ddlgate_binlog::{
    GtidPosition, POSITIONS_PER_TRANSACTION,
    failover::fingerprint::unless_unavailable,
    gtid::DomainGtid,
    source::{Source, Stream},
};
use ddlgate_mysql::{Database, charsets::Charsets};

use super::sources::ControlConnection;
use crate::{Error, error::Result};

const NEW_TIER: &str = "give a --source that has it, or go on without it in a new tier from `ddlgate tier create \
                        --initial-checkpoint`";

#[derive(Clone, Copy)]
pub(super) enum StartAt<'a> {
    After(&'a GtidPosition),
    /// As close before this position as a number can tell.
    Near(u64),
    /// The oldest file, which must reach back to this position. Zero asks nothing of it.
    Oldest(u64),
}

pub(super) struct Opened {
    pub stream: Stream,
    /// What the stream leaves out.
    pub after: GtidPosition,
    /// Where the log ends now.
    pub end: GtidPosition,
    pub charsets: Charsets,
}

/// `read` is how far the producer has read.
pub(super) async fn open(
    server_id: u32,
    control: &ControlConnection,
    read: Option<&GtidPosition>,
    place: StartAt<'_>,
) -> Result<Opened> {
    let log = Log { database: &control.database, server_id };
    let source = log.connect().await?;
    read.map_or(Ok(()), |read| source.ensure_same_spelling(read))?;
    let end = source.end.clone().with(&control.retired);
    match place {
        StartAt::After(after) if !source.reaches(after) && !end.contains_all(after) => {
            return Err(ends_before(&source, &after.to_string()));
        }
        StartAt::After(after) => {
            if let Some(last) = control.retired.iter().find(|last| !after.contains(**last)) {
                return Err(Error::Purged(format!(
                    "the tier stands at {after}, and the feed goes on to {last}, but the source's log has nothing of that \
                     domain. It was purged and deleted; {NEW_TIER}"
                )));
            }
        }
        // An import can put a feed's beginning, or its horizon, between two transactions.
        StartAt::Near(position) if position.saturating_sub(end.position()) >= POSITIONS_PER_TRANSACTION => {
            return Err(ends_before(&source, &format!("position {position}")));
        }
        _ => {}
    }
    let likely = match place {
        StartAt::Near(position) if control.has_one_writer() => end.wound_back_to(position),
        _ => None,
    };
    // Without GTIDs, all that tells the producer's log from another is where its transactions end.
    if let Some(read) = read.filter(|read| read.as_offset().is_some()) {
        source.ensure_reaches(read)?;
        source.stream_after(read).await?;
    }
    if let Some(likely) = likely
        && let Some(opened) = log.try_after(&likely).await?
    {
        return Ok(opened);
    }
    match place {
        StartAt::After(after) => log.after(after).await,
        StartAt::Near(position) | StartAt::Oldest(position) => log.at_oldest(position, &control.retired).await,
    }
}

struct Log<'a> {
    database: &'a Database,
    server_id: u32,
}

impl Log<'_> {
    async fn connect(&self) -> Result<Source> {
        Ok(Source::connect_as(self.database, self.server_id).await?)
    }

    /// `None` if the source does not have that place in its log.
    async fn try_after(&self, after: &GtidPosition) -> Result<Option<Opened>> {
        let source = self.connect().await?;
        let (end, charsets) = (source.end.clone(), source.charsets.clone());
        let stream = match source.stream_after(after).await {
            Err(withheld @ ddlgate_binlog::Error::GtidModeWithholds(_)) => return Err(withheld.into()),
            opened => unless_unavailable(opened)?,
        };
        Ok(stream.map(|stream| Opened { stream, after: after.clone(), end, charsets }))
    }

    async fn after(&self, after: &GtidPosition) -> Result<Opened> {
        self.try_after(after).await?.ok_or_else(|| {
            Error::Purged(format!(
                "the source's log does not have what follows {after}, where the tier stands. It was purged, or the \
                 server has another history, as after a failover that lost transactions; {NEW_TIER}"
            ))
        })
    }

    async fn at_oldest(&self, position: u64, retired: &[DomainGtid]) -> Result<Opened> {
        let oldest = self.connect().await?.beginning().await?.with(retired);
        if oldest.position() > position && position > 0 {
            return Err(Error::Purged(format!(
                "the tier stands at {position}, but the source's log was purged up to {} ({oldest}); {NEW_TIER}",
                oldest.position()
            )));
        }
        self.after(&oldest).await
    }
}

fn ends_before(source: &Source, tier: &str) -> Error {
    Error::OtherHistory(format!(
        "the source's log ends at {:?}, before {tier} where the tier stands. It is a replica that lags, lost \
         transactions, or is another server; check --source",
        source.end.to_string()
    ))
}
