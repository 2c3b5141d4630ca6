//! Which of the servers is read, and how much of its log is known to be the feed's.
//!
//! Unlike the producer, a pipeline need not find the primary. Any server will do, for the transactions that the producer has
//! read too. Numbers cannot show which those are: an old primary and its successor give the same ones to other rows.

use std::{cmp::Reverse, time::Duration};

use ddlgate_binlog::{
    GtidPosition,
    failover::{
        executed::{ExecutedGtids, Writer},
        offsets_need_one_source,
        server::Server,
    },
    gtid::{DomainGtid, Gtid},
    transaction::Ended,
};
use ddlgate_mysql::{Database, Session};
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::{
    Binlog,
    feed::Feed,
    start,
    start::{Opened, StartAt},
};
use crate::{Error, ErrorKind, error::Result};

const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// How long an old primary gets to follow its successor, before its log counts as another history.
const DIVERGENCE_LASTS: Duration = Duration::from_secs(5);

/// A second connection to a server, which is older than the stream of its log. While it answers, the server has not
/// restarted, and so has not lost what the stream has brought and given its GTIDs to other transactions.
pub(super) struct ControlConnection {
    pub index: usize,
    pub database: Database,
    session: Session,
    server: Server,
    /// What the server and the feed both have.
    shared: GtidPosition,
    /// The feed's last GTID of each domain that has ended, and that the server's log no longer tells of. `server`
    /// counts them in, as the feed's positions do.
    pub retired: Vec<DomainGtid>,
}

impl ControlConnection {
    /// `passed` is known to be the feed's, and is not needed any more.
    async fn new(
        index: usize,
        database: &Database,
        read: Option<&GtidPosition>,
        passed: &GtidPosition,
    ) -> Result<Self> {
        let database = database.counting_by_offsets(read.unwrap_or(passed).as_offset().is_some());
        let (mut session, ..) = database.connect_to_any().await?;
        let mut server = look_at(&mut session).await?;
        let retired = add_retired(&mut server, read, passed);
        Ok(Self { index, database, session, shared: shared(&server, read), server, retired })
    }

    /// `read` is how far the producer has read, if it says so.
    pub async fn look(&mut self, read: Option<&GtidPosition>) -> Result<()> {
        self.server = look_at(&mut self.session).await?;
        self.retired = add_retired(&mut self.server, read, &self.shared);
        // It shrinks while the server has nothing yet of the feed's new writer.
        let now = shared(&self.server, read);
        if now.position() >= self.shared.position() {
            self.shared = now;
        }
        Ok(())
    }

    pub fn vouches_for(&self, gtid: Gtid) -> bool {
        self.shared.contains(gtid)
    }

    pub fn has_more_of_the_feed_than(&self, position: u64) -> bool {
        self.shared.position().min(self.server.logged.position()) > position
    }

    /// Whether a transaction that it does not vouch for may just be one that it has replicated late.
    fn may_lag_with(&self, gtid: Gtid, watermark: u64) -> bool {
        let writer = match gtid {
            Gtid::MariaDb(gtid) => Writer::Id(gtid.server),
            Gtid::MySql(tsid, _) => Writer::Uuid(tsid.server),
            Gtid::Anonymous(_) => return false,
        };
        writer != self.server.writer && self.server.logged.position() < watermark
    }

    /// On MariaDB a number names a GTID only if one server wrote all.
    pub fn has_one_writer(&self) -> bool {
        self.server.executed.gtids().count() <= 1
    }
}

/// Since when the feed is past the number of the next transaction, and is not known to have it.
#[derive(Default)]
pub(super) struct Divergence(Option<Instant>);

impl Divergence {
    pub fn judge(&mut self, control: &ControlConnection, next: &Ended, feed: &Feed) -> Result<()> {
        let (source, gtid, position) = (&control.database, next.gtid, next.after.position());
        let Some(read) = feed.read.as_ref().filter(|read| read.position() >= position) else { return Ok(()) };
        let since = *self.0.get_or_insert_with(|| {
            tracing::warn!(%source, %gtid, feed = %read, "the feed is not known to have this transaction; waiting");
            Instant::now()
        });
        if since.elapsed() < DIVERGENCE_LASTS || control.may_lag_with(gtid, read.position()) {
            return Ok(());
        }
        Err(Error::OtherHistory(format!(
            "stopped before position {position} ({gtid}): the history of {source} differs from the feed's, which ends at \
             {read}. If it is an old primary, or a replica that was written to, give the --source that the producer \
             reads. If it is the new primary and lacks the feed's end, the producer says how to rewind the feed"
        )))
    }
}

async fn look_at(session: &mut Session) -> Result<Server> {
    let silent = |_| Error::outage(format!("no answer within {} s", ANSWER_WITHIN.as_secs()));
    Ok(timeout(ANSWER_WITHIN, Server::look(session, false)).await.map_err(silent)??)
}

/// As after `FLUSH BINARY LOGS DELETE_DOMAIN_ID`. A replica may also lack a domain because it lags, so there must be a
/// sign that the server once had it.
fn add_retired(server: &mut Server, read: Option<&GtidPosition>, passed: &GtidPosition) -> Vec<DomainGtid> {
    let of_feed = read.into_iter().flat_map(GtidPosition::gtids);
    let (logged, mut retired): (Vec<_>, Vec<_>) = of_feed.partition(|last| server.logged.has_domain(last.domain));
    retired.retain(|last| {
        !logged.is_empty()
            && (last.server == server.id || server.executed.end.contains(*last) || passed.contains(*last))
    });
    if !retired.is_empty() {
        server.logged = server.logged.clone().with(&retired);
        server.executed = ExecutedGtids::new(server.logged.clone(), server.executed.gtids());
    }
    retired
}

fn shared(server: &Server, read: Option<&GtidPosition>) -> GtidPosition {
    match read {
        Some(read) if read.as_offset().is_none() => server.executed.common_with(&ExecutedGtids::new(read.clone(), [])),
        Some(read) if server.logged.contains_all(read) => read.clone(),
        _ => server.logged.clone(),
    }
}

async fn probe(binlog: &Binlog, read: Option<&GtidPosition>, passed: &GtidPosition) -> Vec<Result<ControlConnection>> {
    join_all(
        binlog.servers().enumerate().map(|(index, database)| ControlConnection::new(index, database, read, passed)),
    )
    .await
}

/// Opens the log of the preferred server, or else of the one that has most of the feed, among those that have the place.
pub(super) async fn open(
    binlog: &Binlog,
    server_id: u32,
    read: Option<&GtidPosition>,
    place: StartAt<'_>,
    preferred: Option<usize>,
) -> Result<(ControlConnection, Opened)> {
    let (mut controls, mut failures) = (Vec::new(), Vec::new());
    let passed = if let StartAt::After(after) = place { after } else { &GtidPosition::default() };
    for (database, answer) in binlog.servers().zip(probe(binlog, read, passed).await) {
        match answer {
            Ok(control) if control.server.logged.as_offset().is_some() && !binlog.other_sources.is_empty() => {
                return Err(offsets_need_one_source(database).into());
            }
            Ok(control) => controls.push(control),
            Err(error) => failures.push((database.to_string(), error)),
        }
    }
    controls.sort_by_key(|ControlConnection { index, shared, server, .. }| {
        Reverse((Some(*index) == preferred, shared.position(), server.logged.position()))
    });
    for control in controls {
        match start::open(server_id, &control, read, place).await {
            Ok(opened) => {
                failures.iter().for_each(|(source, error)| tracing::warn!(source, %error, "passing over a source"));
                return Ok((control, opened));
            }
            Err(error) => failures.push((control.database.to_string(), error)),
        }
    }
    let reasons = failures.iter().map(|(source, error)| format!("{source}: {error}")).collect::<Vec<_>>().join(". ");
    let none = format!("none of the sources will do. {reasons}");
    Err(match failures.iter().any(|(_, error)| error.is_disconnected()) {
        _ if failures.len() == 1 => failures.remove(0).1,
        // The one that is away may come back.
        true => Error::outage(reasons),
        false if failures.iter().any(|(_, error)| error.kind() == ErrorKind::BrokenLog) => Error::OtherHistory(none),
        false => Error::Config(none),
    })
}

/// Where the log ends now, on the server that has most.
pub(super) async fn end(binlog: &Binlog, read: Option<&GtidPosition>) -> Result<GtidPosition> {
    let answers = probe(binlog, read, &GtidPosition::default()).await;
    let ends = answers.into_iter().map(|answer| answer.map(|control| control.server.logged));
    ends.rev().max_by_key(|end| end.as_ref().ok().map(GtidPosition::position)).expect("there is a first source")
}

/// The next server in turn that has some of the feed beyond a position.
pub(super) async fn further(
    binlog: &Binlog,
    read: Option<&GtidPosition>,
    than: &ControlConnection,
    position: u64,
) -> Option<usize> {
    if binlog.other_sources.is_empty() {
        return None;
    }
    let others = probe(binlog, read, &GtidPosition::default())
        .await
        .into_iter()
        .flatten()
        .filter(|other| other.index != than.index);
    let further = others.filter(|other| other.has_more_of_the_feed_than(position)).map(|other| other.index);
    further.min_by_key(|index| (*index < than.index, *index))
}
