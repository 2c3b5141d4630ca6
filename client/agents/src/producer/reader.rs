//! Turns a stream of events into what a feed must know. Reading does no I/O.

use std::collections::BTreeMap;

use ddlgate_binlog::{
    GtidPosition, Unreadable,
    event::{Content, Ddl, Phase, Query, RawEvent, TransactionHeader},
    failover::{FailoverTracker, fingerprint::Fingerprint},
    gtid::Gtid,
    source::{Source, SystemZone},
    transaction::{Assembled, Assembler, Ending, Part, Piece},
};
use ddlgate_mysql::charsets::Charsets;

use super::{
    ddl::{Changed, within_limit},
    resume_point::ResumePoint,
    table_maps::SeenMaps,
    temporary::TemporaryTables,
};

#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "nearly all entries are of the large kind")]
pub(crate) enum Entry {
    Logged {
        position: u64,
        gtid: Gtid,
        /// The id of the server on which it ran first.
        origin: u32,
        change: Change,
    },
    /// The transaction at this position has rows, with these table maps that are new.
    TableMaps { position: u64, maps: Vec<Vec<u8>> },
    /// Whatever the server had open when its last run ended is dead. A clean stop leaves nothing open.
    Restart { server: u32, last_position: u64 },
    /// Another server has begun to write in its place, so none of its ALTERs can end any more.
    Replaced { server: u32, last_position: u64 },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Change {
    Ddl { ordinal: u32, ddl: Ddl },
    Start(Ddl),
    Commit { start_sequence: u64, ddl: Ddl },
    Rollback { start_sequence: u64 },
}

/// Reads a log for the producer. It keeps each transaction's DDLs and new table maps, and no rows.
pub(crate) struct Reader {
    assembler: Assembler<Body>,
    context: Context,
    tracker: FailoverTracker,
}

/// What the reading of an event depends on, beside its own transaction.
#[derive(Default)]
struct Context {
    charsets: Charsets,
    /// Of the server that wrote the file at hand.
    version: String,
    /// That server's id, and when it began the file, in seconds since 1970.
    file_origin: (u32, u32),
    /// The same for the file in which the position lies, and the number of that file. Only a log without GTIDs needs it.
    known_file: Option<(u32, (u32, u32))>,
    zone: Option<SystemZone>,
    ignores_name_case: bool,
    temporary: TemporaryTables,
    /// What lies within this is read a second time, and `temporary` has it already.
    replay_through: GtidPosition,
    /// The source's settings that bear on a DDL and that its log lacks. A session may have had others.
    defaults: BTreeMap<String, String>,
    /// `None` where nobody wants table maps.
    seen_maps: Option<SeenMaps>,
}

#[derive(Default)]
struct Body {
    ddls: Vec<Ddl>,
    maps: Vec<Vec<u8>>,
    /// The temporary tables as this transaction leaves them, if it has a DDL.
    temporary: Option<TemporaryTables>,
}

impl Reader {
    pub fn new(after: GtidPosition, charsets: Charsets) -> Self {
        let context = Context { charsets, ..Context::default() };
        Self { assembler: Assembler::new(after), context, tracker: FailoverTracker::default() }
    }

    /// Reads the source's log after `after`, which is the resume point's own position or an earlier one.
    pub async fn resume(
        source: &mut Source,
        after: &GtidPosition,
        resume_point: &ResumePoint,
    ) -> ddlgate_binlog::Result<Self> {
        let Self { assembler, context, .. } = Self::new(after.clone(), source.charsets.clone());
        let context = Context {
            zone: Some(source.system_zone().await?),
            defaults: source.unlogged_defaults().await?,
            ignores_name_case: source.ignores_name_case,
            temporary: resume_point.temporary.clone(),
            replay_through: resume_point.at.clone(),
            known_file: resume_point.at.as_offset().map(|at| at.file).zip(resume_point.file_origin),
            ..context
        };
        Ok(Self { assembler, context, tracker: FailoverTracker::new(resume_point.failover.clone()) })
    }

    /// Makes it give [`Entry::TableMaps`].
    pub fn watch_table_maps(&mut self) {
        self.context.seen_maps = Some(SeenMaps::default());
    }

    /// Whether it has yet to reach the place from which it was resumed. The feed has all up to there.
    pub fn is_replaying(&self) -> bool {
        !self.at().contains_all(&self.context.replay_through)
    }

    pub fn at(&self) -> &GtidPosition {
        self.assembler.at()
    }

    pub fn resume_point(&self) -> ResumePoint {
        ResumePoint {
            at: self.at().clone(),
            replay_after: self.assembler.before_last().cloned(),
            temporary: self.context.temporary.clone(),
            file_origin: self.context.known_file.map(|(_, origin)| origin),
            failover: self.tracker.failover(),
        }
    }

    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.tracker.fingerprint()
    }

    /// A transaction's entries come out when it ends, since only then is it sure to be whole.
    pub fn read(&mut self, raw: &RawEvent) -> Result<Vec<Entry>, Unreadable> {
        self.tracker.see(raw);
        let (context, mut restart) = (&mut self.context, None);
        let assembled = self.assembler.read(raw, |part, at| match part {
            Part::Format(version) => context.begin_file(version, raw),
            Part::FileBegins(before, Some(server)) => context.restart(server, before, at).map(|entry| restart = entry),
            Part::FileBegins(_, None) => Ok(()),
            Part::Within(header, body, piece) => context.take(header, body, piece, raw),
        })?;
        let entries = assembled.map_or(Vec::new(), |assembled| self.entries_of(assembled, raw));
        Ok(restart.into_iter().chain(entries).collect())
    }

    /// Gives up the transaction at hand, after an event that it could not read. The transaction still counts.
    pub fn pass_unreadable(&mut self, raw: &RawEvent) -> Result<(), Unreadable> {
        if let Some(assembled) = self.assembler.pass_over(raw)? {
            self.entries_of(assembled, raw);
        }
        self.read(raw).map(drop)
    }

    fn entries_of(&mut self, Assembled { gtid, header, ending, body }: Assembled<Body>, raw: &RawEvent) -> Vec<Entry> {
        let (context, end) = (&mut self.context, self.assembler.at().position());
        if let Gtid::Anonymous(end) = gtid
            && context.known_file.is_none_or(|(file, _)| file < end.file)
        {
            context.known_file = Some((end.file, context.file_origin));
        }
        let Some(before) = self.assembler.before_last().filter(|_| ending != Ending::NewFile) else {
            return Vec::new();
        };
        let last_position = before.position();
        let replaced = self.tracker.pass(before, &header, raw).map(|server| Entry::Replaced { server, last_position });
        if ending == Ending::Passed {
            return Vec::new();
        }
        let (Body { mut ddls, maps, temporary }, TransactionHeader { origin, standalone, phase, .. }) = (body, header);
        for Ddl { statement, .. } in &mut ddls {
            statement.source_position = gtid.to_string();
            if let Some(seen) = &mut context.seen_maps {
                seen.forget(Changed::by(statement, raw.dialect).tables.as_deref());
            }
        }
        if let Some(temporary) = temporary {
            context.temporary = temporary;
        }
        // The DDL's own rows have no schema to be held against yet.
        let maps = Some(maps).filter(|maps| !maps.is_empty() && ddls.is_empty());
        let changes: Vec<Change> = match phase {
            Some(Phase::Start) => ddls.pop().map(Change::Start).into_iter().collect(),
            Some(Phase::Commit { start_sequence }) => {
                ddls.pop().map(|ddl| Change::Commit { start_sequence, ddl }).into_iter().collect()
            }
            Some(Phase::Rollback { start_sequence }) => vec![Change::Rollback { start_sequence }],
            None => (0..).zip(ddls).map(|(ordinal, ddl)| Change::Ddl { ordinal, ddl }).collect(),
        };
        // At one position rows come before DDLs, but the rows of a CREATE TABLE … SELECT need their table first.
        let position = end - u64::from(!standalone && phase.is_none());
        replaced
            .into_iter()
            .chain(changes.into_iter().map(|change| Entry::Logged { position, gtid, origin, change }))
            .chain(maps.map(|maps| Entry::TableMaps { position: end, maps }))
            .collect()
    }
}

impl Context {
    fn begin_file(&mut self, version: &[u8], raw: &RawEvent) -> Result<(), Unreadable> {
        self.version = String::from_utf8_lossy(version).into();
        self.file_origin = (raw.header().server_id(), raw.header().timestamp());
        let known = self.known_file.filter(|(file, _)| raw.end.is_some_and(|end| end.file == *file));
        if known.is_some_and(|(_, origin)| origin != self.file_origin) { Err(Unreadable::AnotherFile) } else { Ok(()) }
    }

    /// The file's own list, `before`, says where the server's last run ended, wherever we began to read.
    fn restart(
        &mut self,
        server: u32,
        mut before: GtidPosition,
        at: &GtidPosition,
    ) -> Result<Option<Entry>, Unreadable> {
        // The list of a server that began from a backup lacks the domains that have been idle since.
        for idle in at.gtids().filter(|gtid| !before.has_domain(gtid.domain)).collect::<Vec<_>>() {
            before.raise_to(idle)?;
        }
        if before.contains_all(&self.replay_through) {
            self.temporary.forget_server(server);
        }
        Ok(Some(before.position())
            .filter(|last| *last > 0)
            .map(|last_position| Entry::Restart { server, last_position }))
    }

    fn take(
        &mut self,
        header: &TransactionHeader,
        body: &mut Body,
        piece: Piece,
        raw: &RawEvent,
    ) -> Result<(), Unreadable> {
        match piece {
            Piece::Statement(query) => self.take_statement(header, body, query, raw),
            Piece::Content(Content::TableMap) if body.ddls.is_empty() && !self.replay_through.contains(header.gtid) => {
                if self.seen_maps.as_mut().is_some_and(|seen| seen.is_new(raw.data())) {
                    body.maps.push(raw.data().to_vec());
                }
            }
            Piece::End if body.ddls.is_empty() && matches!(header.phase, Some(Phase::Start | Phase::Commit { .. })) => {
                return Err(Unreadable::Misplaced("a phase of an ALTER has no statement"));
            }
            Piece::Begin | Piece::Content(_) | Piece::End => {}
        }
        Ok(())
    }

    /// The text decides what is a DDL. The transaction's DDL flag is missing on an ALTER that crash recovery logged.
    fn take_statement(&self, header: &TransactionHeader, body: &mut Body, query: &Query, raw: &RawEvent) {
        let Some(ddl) = query.ddl(&self.charsets, &self.version, !header.standalone) else { return };
        let Ddl { mut statement, flaw } = within_limit(ddl);
        // The collations are logged with every statement that needs them, but for one that crash recovery logs.
        let is_unlogged = |name: &str| name != "character_set_collations" || statement.execute_time.is_none();
        statement.variables.extend(self.defaults.clone().into_iter().filter(|(name, _)| is_unlogged(name)));
        if let Some(zone) = self.zone.as_ref().filter(|zone| zone.was_in_force(header.origin, self.file_origin.1)) {
            zone.resolve(&mut statement);
        }
        // Only a real table is altered in two phases.
        if header.phase.is_some() || self.replay_through.contains(raw.name_of_ended(header)) {
            body.ddls.push(Ddl { statement, flaw });
        } else {
            let temporary = body.temporary.get_or_insert_with(|| self.temporary.clone());
            let mut session = temporary.session(header.origin, query.thread, self.ignores_name_case);
            let real = session.real_part(statement, raw.dialect, query.is_thread_specific);
            body.ddls.extend(real.map(|statement| Ddl { statement, flaw }));
        }
    }
}
