//! Reads the files before a feed's beginning, newest first, since a running ALTER is most often a recent one.

use std::collections::{BTreeMap, HashSet};

use ddlgate_binlog::{
    GtidPosition, Result,
    event::{Event, RawEvent, kind},
    failover::fingerprint::{file_of, unless_unavailable},
    gtid::FileOffset,
    source::{Source, Stream},
};
use ddlgate_mysql::Database;
use tokio::sync::mpsc;

use super::{Found, OlderStart};
use crate::producer::{
    Options,
    reader::{Change, Entry, Reader},
    resume_point::ResumePoint,
};

pub(super) struct Search<'a> {
    source: Database,
    beginning: GtidPosition,
    found: &'a mpsc::UnboundedSender<Found>,
    /// The file to read next, once it is known.
    file: Option<FileOffset>,
    /// The starts that have an end in the files that were read, and are not in those files themselves.
    ended: HashSet<(u32, u64)>,
    /// The server that restarted just where the feed begins, with the last position of its run before.
    death: Option<(u32, u64)>,
}

/// The first events of a file.
struct Head {
    events: Vec<RawEvent>,
    /// What the log held before it.
    before: GtidPosition,
    /// The server whose start opened it.
    restarted: Option<u32>,
}

impl<'a> Search<'a> {
    pub fn new(options: &Options, beginning: GtidPosition, found: &'a mpsc::UnboundedSender<Found>) -> Self {
        Self { source: options.source.clone(), beginning, found, file: None, ended: HashSet::new(), death: None }
    }

    /// Returns when there is nothing more to find. After an error it goes on with the file at hand.
    pub async fn go_on(&mut self) -> Result<()> {
        if self.file.is_none() {
            self.file = unless_unavailable(self.newest_file().await)?.flatten();
        }
        let mut source = Source::connect(&self.source).await?;
        while let Some(file) = self.file {
            // The search ends at a file that was purged.
            let Some(mut stream) = unless_unavailable(source.stream_at(file).await)? else { break };
            let head = Head::of(&mut stream).await?;
            for start in self.open_starts(&mut source, stream, &head).await? {
                let _ = self.found.send(Found::Start(Box::new(start)));
            }
            // No ALTER outlives the run of its server. A relay's restart ends none.
            if let Some(server) = head.restarted.filter(|id| self.beginning.gtids().any(|last| last.server == *id)) {
                if !head.before.contains_all(&self.beginning) {
                    break;
                }
                self.death = Some((server, head.before.position()));
            }
            self.file = file.previous_file().filter(|_| head.before.position() > 0);
        }
        Ok(())
    }

    /// The one with which the server begins when it is asked for what follows the feed's beginning.
    async fn newest_file(&self) -> Result<Option<FileOffset>> {
        let mut stream = Source::connect(&self.source).await?.stream_after(&self.beginning).await?;
        Ok(file_of(&stream.next().await?))
    }

    /// Reads to the end of the file, or to the feed's beginning.
    async fn open_starts(&mut self, source: &mut Source, mut stream: Stream, head: &Head) -> Result<Vec<OlderStart>> {
        let (id, resume_point) =
            (source.id().await?, ResumePoint { at: head.before.clone(), ..ResumePoint::default() });
        let mut reader = Reader::resume(source, &head.before, &resume_point).await?;
        for event in &head.events {
            entries_of(&mut reader, event);
        }
        let mut open = BTreeMap::new();
        while !reader.at().contains_all(&self.beginning) {
            let Some(event) = unless_unavailable(stream.next().await)? else { break };
            if matches!(event.header().event_type_raw(), kind::FORMAT_DESCRIPTION | kind::HEARTBEAT) {
                break;
            }
            for entry in entries_of(&mut reader, &event) {
                let Entry::Logged { position, gtid, change, .. } = entry else { continue };
                let Some(gtid) = gtid.in_domain() else { continue };
                match change {
                    Change::Start(ddl) => {
                        let died_at = self.death.filter(|(server, _)| *server == gtid.server).map(|(_, at)| at);
                        open.insert((gtid.domain, gtid.sequence), OlderStart { position, gtid, ddl, died_at });
                    }
                    Change::Commit { start_sequence, .. } | Change::Rollback { start_sequence } => {
                        if open.remove(&(gtid.domain, start_sequence)).is_none() {
                            self.ended.insert((gtid.domain, start_sequence));
                        }
                    }
                    Change::Ddl { .. } => {}
                }
            }
        }
        // The ALTERs of a primary that was replaced before the feed began have no end in its successor's log.
        let may_run = |OlderStart { gtid, .. }: &OlderStart| {
            let is_writer = self.beginning.gtids().any(|last| (last.domain, last.server) == (gtid.domain, gtid.server));
            self.beginning.contains(*gtid) && (is_writer || gtid.server == id)
        };
        open.retain(|name, start| !self.ended.contains(name) && may_run(start));
        Ok(open.into_values().collect())
    }
}

/// What cannot be read is passed over, since the feed has promised nothing about this part of the log.
fn entries_of(reader: &mut Reader, event: &RawEvent) -> Vec<Entry> {
    reader.read(event).unwrap_or_else(|problem| {
        tracing::debug!(after = %reader.at(), %problem, "passing an event before the feed's beginning");
        let _ = reader.pass_unreadable(event);
        Vec::new()
    })
}

impl Head {
    async fn of(stream: &mut Stream) -> Result<Self> {
        let mut head = Self { events: Vec::new(), before: GtidPosition::default(), restarted: None };
        loop {
            let event = stream.next().await?;
            let is_last = match Event::decode(&event) {
                Ok(Event::FormatDescription { restarted, .. }) => {
                    head.restarted = restarted;
                    false
                }
                Ok(Event::FileBegins(before)) => {
                    head.before = before;
                    true
                }
                // A file that a crash left empty has no list, and the next one's serves.
                Ok(_) => false,
                Err(problem) => return Err(problem.after(&"")),
            };
            head.events.push(event);
            if is_last {
                return Ok(head);
            }
        }
    }
}
