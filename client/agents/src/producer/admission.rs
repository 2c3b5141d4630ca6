//! Whether a server's log is the feed's, and goes on from where the feed stands.

use ddlgate_binlog::{
    GtidPosition, Unreadable,
    event::Event,
    failover::{
        executed::ExecutedGtids,
        fingerprint::{Sought, unless_unavailable},
        server::Server,
    },
    gtid::DomainGtid,
    source::Source,
};
use ddlgate_client::Dialect;

use super::{Options, resume_point::ResumePoint};
use crate::{Error, error::Result};

pub(super) enum Admission {
    GoesOn,
    /// It lacks part of the feed, and will never get it.
    Lost {
        /// What it has of the feed.
        kept: GtidPosition,
        /// It lost the rest itself, in a crash.
        by_crash: bool,
    },
    /// The feed is ahead of the server that writes it, and no producer has read that far.
    NeverWritten,
}

pub(super) async fn admit(options: &Options, server: &Server, resume_point: &ResumePoint) -> Result<Admission> {
    let (ResumePoint { at, failover, .. }, database) = (resume_point, &options.source);
    let (mut source, feed) = (options.connect().await?, failover.executed(at));
    source.ensure_same_spelling(at)?;
    let by_offsets = at.as_offset().is_some();
    let another_log = |evidence: String| {
        Error::Log(ddlgate_binlog::Error::OtherLog(format!(
            "the log of {database} is not the one that the feed has read: {evidence}. The server lost transactions, was \
             reset, or belongs to another feed; check --source and --feed. If the feed's log is gone, start a new feed"
        )))
    };

    if let Some(fingerprint) = failover.fingerprint.filter(|_| failover.source == Some(server.id)) {
        match fingerprint.seek(&mut source).await? {
            // A log that is reset in the second in which it was begun starts with the very same bytes.
            Sought::Found if server.executed.end.position() == 0 && at.position() > 0 => {}
            Sought::Found => return ensure_forward(options, &source, at).map(|()| Admission::GoesOn),
            Sought::CutOff(end) if by_offsets => return Ok(Admission::Lost { kept: end, by_crash: true }),
            Sought::CutOff(end) => {
                // What a relay lost, it fetches again.
                let relayed = server.executed.gtids().filter(|gtid| gtid.server != server.id);
                let survived = ExecutedGtids::new(end, relayed);
                if feed.has_more_by(server.writer, &survived) {
                    return Ok(Admission::Lost { kept: survived.common_with(&feed), by_crash: true });
                }
            }
            // The reader checks the file in which an offset lies.
            Sought::Missing if by_offsets => {}
            Sought::Missing => {
                if !options.connect().await?.beginning().await?.contains_all(at) {
                    let file = fingerprint.file_name();
                    return Err(another_log(format!("it has the same server id, but not the same {file}")));
                }
            }
        }
    }
    if server.executed.has_all_of(&feed) || source.dialect == Dialect::Mysql && source.reaches(at) {
        let is_not_logged = |domain| !server.logged.gtids().any(|logged| logged.domain == domain);
        let is_beyond = |domain| server.executed.end.gtids().any(|last| last.domain == domain && !at.contains(last));
        // MariaDB passes over a domain that its log lacks without a word.
        if at.gtids().any(|last| is_not_logged(last.domain) && is_beyond(last.domain)) {
            return Err(purged(options, at).await?);
        }
        if failover.source != Some(server.id)
            && let Some(evidence) = compare_last_transaction(options, resume_point).await?
        {
            return Err(another_log(evidence));
        }
        return Ok(Admission::GoesOn);
    }

    let kept = server.executed.common_with(&feed);
    let lacks_its_own = by_offsets || feed.has_more_by(server.writer, &server.executed);
    if lacks_its_own && failover.source.is_none() {
        Ok(Admission::NeverWritten)
    } else if kept.position() == 0 {
        Err(another_log(format!("it ends at {:?}, and has nothing of {at}", server.logged.to_string())))
    } else if lacks_its_own && failover.source == Some(server.id)
        || server.has_written_beyond(&feed) && !server.is_read_only
    {
        Ok(Admission::Lost { kept, by_crash: failover.source == Some(server.id) })
    } else {
        Err(Error::outage(format!(
            "it lacks part of the feed, which stands at {at}. It has written nothing in its place, so it may be a \
             replica that lags; if it stays behind, give the primary as --source"
        )))
    }
}

/// The log has the last transaction that was read, and so cannot end before it.
fn ensure_forward(options: &Options, source: &Source, at: &GtidPosition) -> Result<()> {
    let went_back = |now: &DomainGtid| at.gtids().any(|read| read.domain == now.domain && read.sequence > now.sequence);
    let Some(gtid) = source.end.gtids().find(went_back) else { return Ok(()) };
    let problem = Unreadable::GtidOutOfOrder(gtid.to_string());
    Err(Error::StuckAtEvent(format!(
        "the feed stands at {at}, and on {}, {problem}. Once that domain has a higher number again, start the \
         producer, which then says how to pass the transactions in between",
        options.source
    )))
}

/// Two chains can have the same server ids, and then only what a GTID stands for tells them apart. Says what differs.
async fn compare_last_transaction(options: &Options, resume_point: &ResumePoint) -> Result<Option<String>> {
    let Some(before) = &resume_point.replay_after else { return Ok(None) };
    let Some(last) = resume_point.at.gtids().find(|gtid| !before.contains(*gtid)) else { return Ok(None) };
    let mut source = options.connect().await?;
    let time = if source.keeps_times().await? { resume_point.failover.time } else { None };
    // A replica that began from a backup may have applied it before its log began.
    if !source.end.contains(last) {
        return Ok(None);
    }
    let compared = async {
        let (mut stream, mut is_within) = (source.stream_after(before).await?, false);
        loop {
            let raw = stream.next().await?;
            let event = Event::decode(&raw).map_err(|problem| problem.after(before))?;
            match event {
                Event::TransactionBegins(_) | Event::Housekeeping if is_within => break,
                Event::TransactionBegins(header) => {
                    match header.gtid.in_domain().filter(|gtid| gtid.domain == last.domain) {
                        Some(gtid) if gtid != last => return Ok(Some(format!("it has {gtid} in the place of {last}"))),
                        found => is_within = found.is_some(),
                    }
                }
                _ => {}
            }
            if is_within && time.is_none_or(|time| time == raw.header().timestamp()) {
                return Ok(None);
            }
        }
        Ok(Some(format!("its {last} ran at another time")))
    };
    Ok(unless_unavailable(compared.await)?.flatten())
}

/// Takes the result of opening the log after a position, and says so if it was refused because of a purge.
pub(super) async fn explain_refusal<T>(
    opened: ddlgate_binlog::Result<T>,
    options: &Options,
    after: &GtidPosition,
) -> Result<T> {
    let refusal = match opened {
        Err(refusal) if refusal.is_unavailable() => refusal,
        opened => return Ok(opened?),
    };
    let is_purged = !after.contains_all(&options.connect().await?.beginning().await?);
    Err(if is_purged { purged(options, after).await? } else { refusal.into() })
}

async fn purged(options: &Options, after: &GtidPosition) -> Result<Error> {
    let beginning = options.connect().await?.beginning().await?;
    Ok(Error::Purged(format!(
        "what follows {:?} was purged from the log of {}, which begins after {:?}. Give as the only --source a server \
         that still has it until the feed has caught up, or start a new feed; and keep logs for longer than the \
         producer can be down",
        after.to_string(),
        options.source,
        beginning.to_string(),
    )))
}
