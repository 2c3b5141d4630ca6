//! Turns a stream of events into what a feed must know. Reading does no I/O.

use std::collections::BTreeMap;

use ddlgate_binlog::{
    GtidPosition, Unreadable,
    event::{Content, Ddl, Event, GroupHeader, Phase, Query, RawEvent},
    failover::{Tracker, landmark::Landmark},
    gtid::{DomainGtid, Gtid},
    source::{Source, SystemZone},
};
use ddlgate_mysql::charsets::Charsets;
use ddlgate_sql::Dialect;

use super::{
    bookmark::Bookmark,
    ddl::{Changed, within_limit},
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

pub(crate) struct Reader {
    /// The end of the last whole group.
    at: GtidPosition,
    /// It trails `at` by `last_group`, since a copy of a large GTID set for each group would be slow.
    before_last_group: GtidPosition,
    last_group: Option<Gtid>,
    group: Option<Group>,
    restarted: Option<u32>,
    charsets: Charsets,
    /// Of the server that wrote the file at hand.
    version: String,
    /// That server's id, and when it began the file, in seconds since 1970.
    file_origin: (u32, u32),
    /// The same for the file in which `at` lies, and the number of that file. Only a log without GTIDs needs it.
    known_file: Option<(u32, (u32, u32))>,
    zone: Option<SystemZone>,
    ignores_name_case: bool,
    temporary: TemporaryTables,
    /// What lies within this is read a second time, and `temporary` has it already.
    replay_through: GtidPosition,
    tracker: Tracker,
    /// The source's settings that bear on a DDL and that its log lacks. A session may have had others.
    defaults: BTreeMap<String, String>,
    /// `None` where nobody wants table maps.
    seen_maps: Option<SeenMaps>,
    /// It passes over whatever it cannot read, until the next transaction or file that it can.
    is_passing: bool,
}

struct Group {
    header: GroupHeader,
    ddls: Vec<Ddl>,
    maps: Vec<Vec<u8>>,
    /// The temporary tables as this group leaves them, if it has a DDL.
    temporary: Option<TemporaryTables>,
}

impl Reader {
    pub fn new(after: GtidPosition, charsets: Charsets) -> Self {
        Self {
            at: after.clone(),
            before_last_group: after,
            last_group: None,
            group: None,
            restarted: None,
            charsets,
            version: String::new(),
            file_origin: (0, 0),
            known_file: None,
            zone: None,
            ignores_name_case: false,
            temporary: TemporaryTables::default(),
            replay_through: GtidPosition::default(),
            tracker: Tracker::default(),
            defaults: BTreeMap::new(),
            seen_maps: None,
            is_passing: false,
        }
    }

    /// Reads the source's log after `after`, which is the bookmark's own position or an earlier one.
    pub async fn resume(
        source: &mut Source,
        after: &GtidPosition,
        bookmark: &Bookmark,
    ) -> ddlgate_binlog::Result<Self> {
        Ok(Self {
            zone: Some(source.system_zone().await?),
            defaults: source.unlogged_defaults().await?,
            ignores_name_case: source.ignores_name_case,
            temporary: bookmark.temporary.clone(),
            replay_through: bookmark.at.clone(),
            tracker: Tracker::new(bookmark.trail.clone()),
            known_file: bookmark.at.as_offset().map(|at| at.file).zip(bookmark.file_origin),
            ..Self::new(after.clone(), source.charsets.clone())
        })
    }

    /// Makes it give [`Entry::TableMaps`].
    pub fn watch_table_maps(&mut self) {
        self.seen_maps = Some(SeenMaps::default());
    }

    /// Whether it has yet to reach the place from which it was resumed. The feed has all up to there.
    pub fn is_replaying(&self) -> bool {
        !self.at.contains_all(&self.replay_through)
    }

    /// Gives up the transaction at hand, after an event that it could not read. The transaction still counts.
    pub fn pass_unreadable(&mut self, raw: &RawEvent) -> Result<(), Unreadable> {
        self.is_passing = true;
        if let Some(Group { header, .. }) = self.group.take() {
            self.tracker.pass(&self.at, &header, raw);
            self.pass(raw.name_of_ended(&header))?;
        }
        // The event itself may be sound, and have come too early.
        self.read(raw).map(drop)
    }

    pub fn at(&self) -> &GtidPosition {
        &self.at
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            at: self.at.clone(),
            replay_after: self.last_group.map(|_| self.before_last_group.clone()),
            temporary: self.temporary.clone(),
            file_origin: self.known_file.map(|(_, origin)| origin),
            trail: self.tracker.trail(),
        }
    }

    pub fn landmark(&self) -> Option<Landmark> {
        self.tracker.landmark()
    }

    /// A group's entries come out when it ends, since only then is it sure to be whole.
    pub fn read(&mut self, raw: &RawEvent) -> Result<Vec<Entry>, Unreadable> {
        match self.read_strictly(raw) {
            Err(_) if self.is_passing => Ok(Vec::new()),
            entries => entries,
        }
    }

    fn read_strictly(&mut self, raw: &RawEvent) -> Result<Vec<Entry>, Unreadable> {
        self.tracker.see(raw);
        match Event::decode(raw)? {
            Event::FormatDescription { restarted, version } => {
                self.version = String::from_utf8_lossy(version).into();
                self.file_origin = (raw.header().server_id(), raw.header().timestamp());
                let known = self.known_file.filter(|(file, _)| raw.end.is_some_and(|end| end.file == *file));
                if known.is_some_and(|(_, origin)| origin != self.file_origin) {
                    return Err(Unreadable::AnotherFile);
                }
                self.restarted = restarted;
                if restarted.is_some() {
                    // The server died while it wrote this group, and rolled it back.
                    self.group = None;
                }
            }
            // The file's own list says where the last run ended, wherever we began to read.
            Event::FileBegins(mut before) => {
                // The list of a server that began from a backup lacks the domains that have been idle since.
                let is_listed = |gtid: &DomainGtid| before.gtids().any(|listed| listed.domain == gtid.domain);
                for idle in self.at.gtids().filter(|gtid| !is_listed(gtid)).collect::<Vec<_>>() {
                    before.raise_to(idle)?;
                }
                if let Some(server) = self.restarted.filter(|_| before.contains_all(&self.replay_through)) {
                    self.temporary.forget_server(server);
                }
                // The end of a log that goes by offsets moves with each new file, written to or not.
                if let Some(end) = raw.end.map(Gtid::Anonymous).filter(|end| !self.at.contains(*end)) {
                    self.pass(end)?;
                }
                let restart = |server| Entry::Restart { server, last_position: before.position() };
                return Ok(self.restarted.take().filter(|_| before.position() > 0).map(restart).into_iter().collect());
            }
            Event::GroupBegins(header) => self.begin_group(header)?,
            Event::Query(query) => return self.read_query(&query, raw),
            Event::Commits { .. } | Event::Prepares => return self.end_group(raw),
            Event::Content(_) if self.group.is_none() => return Err(Unreadable::OUTSIDE_A_GROUP),
            Event::Content(Content::TableMap) => {
                if let (Some(group), Some(seen)) = (&mut self.group, &mut self.seen_maps)
                    && group.ddls.is_empty()
                    && !self.replay_through.contains(group.header.gtid)
                    && seen.is_new(raw.data())
                {
                    group.maps.push(raw.data().to_vec());
                }
            }
            Event::Content(_) | Event::Housekeeping => {}
        }
        Ok(Vec::new())
    }

    fn begin_group(&mut self, header: GroupHeader) -> Result<(), Unreadable> {
        if self.group.is_some() {
            return Err(Unreadable::OVERLAPPING_GROUPS);
        }
        if self.restarted.is_some() {
            return Err(Unreadable::Misplaced("a file has no GTID list"));
        }
        if self.at.contains(header.gtid) {
            return Err(Unreadable::GtidOutOfOrder(header.gtid.to_string()));
        }
        self.group = Some(Group { header, ddls: Vec::new(), maps: Vec::new(), temporary: None });
        self.is_passing = false;
        Ok(())
    }

    /// The text decides what is a DDL. The group's DDL flag is missing on an ALTER that crash recovery logged.
    fn read_query(&mut self, query: &Query, raw: &RawEvent) -> Result<Vec<Entry>, Unreadable> {
        let group = self.group.as_mut().ok_or(Unreadable::OUTSIDE_A_GROUP)?;
        if query.ends_transaction() {
            return self.end_group(raw);
        }
        if let Some(Ddl { mut statement, flaw }) =
            query.ddl(&self.charsets, &self.version, !group.header.standalone).map(within_limit)
        {
            // The collations are logged with every statement that needs them, but for one that crash recovery logs.
            let is_unlogged = |name: &str| name != "character_set_collations" || statement.execute_time.is_none();
            statement.variables.extend(self.defaults.clone().into_iter().filter(|(name, _)| is_unlogged(name)));
            let (gtid, origin) = (raw.name_of_ended(&group.header), group.header.origin);
            if let Some(zone) = self.zone.as_ref().filter(|zone| zone.was_in_force(origin, self.file_origin.1)) {
                zone.resolve(&mut statement);
            }
            // Only a real table is altered in two phases.
            if group.header.phase.is_some() || self.replay_through.contains(gtid) {
                group.ddls.push(Ddl { statement, flaw });
            } else {
                let temporary = group.temporary.get_or_insert_with(|| self.temporary.clone());
                let mut session = temporary.session(origin, query.thread, self.ignores_name_case);
                let real = session.real_part(statement, raw.dialect, query.is_thread_specific);
                group.ddls.extend(real.map(|statement| Ddl { statement, flaw }));
            }
        }
        if group.header.standalone { self.end_group(raw) } else { Ok(Vec::new()) }
    }

    fn end_group(&mut self, raw: &RawEvent) -> Result<Vec<Entry>, Unreadable> {
        let Group { header, mut ddls, maps, temporary } = self.group.take().ok_or(Unreadable::OUTSIDE_A_GROUP)?;
        let last_position = self.at.position();
        let replaced =
            self.tracker.pass(&self.at, &header, raw).map(|server| Entry::Replaced { server, last_position });
        let (gtid, GroupHeader { origin, standalone, phase, .. }) = (raw.name_of_ended(&header), header);
        for ddl in &mut ddls {
            ddl.statement.source_position = gtid.to_string();
            self.forget_maps_of(ddl, raw.dialect);
        }
        // The DDL's own rows have no schema to be held against yet.
        let maps = Some(maps).filter(|maps| !maps.is_empty() && ddls.is_empty());
        let mut only_ddl = || ddls.pop().ok_or(Unreadable::Misplaced("a phase of an ALTER has no statement"));
        let changes = match phase {
            Some(Phase::Start) => vec![Change::Start(only_ddl()?)],
            Some(Phase::Commit { start_sequence }) => vec![Change::Commit { start_sequence, ddl: only_ddl()? }],
            Some(Phase::Rollback { start_sequence }) => vec![Change::Rollback { start_sequence }],
            None => (0..).zip(ddls).map(|(ordinal, ddl)| Change::Ddl { ordinal, ddl }).collect(),
        };
        self.pass(gtid)?;
        // At one position rows come before DDLs, but the rows of a CREATE TABLE … SELECT need their table first.
        let position = self.at.position() - u64::from(!standalone && phase.is_none());
        if let Some(temporary) = temporary {
            self.temporary = temporary;
        }
        Ok(replaced
            .into_iter()
            .chain(changes.into_iter().map(|change| Entry::Logged { position, gtid, origin, change }))
            .chain(maps.map(|maps| Entry::TableMaps { position: self.at.position(), maps }))
            .collect())
    }

    fn forget_maps_of(&mut self, ddl: &Ddl, dialect: Dialect) {
        if let Some(seen) = &mut self.seen_maps {
            seen.forget(Changed::by(&ddl.statement, dialect).tables.as_deref());
        }
    }

    fn pass(&mut self, gtid: Gtid) -> Result<(), Unreadable> {
        self.at.raise_to(gtid)?;
        if let Some(previous) = self.last_group.replace(gtid) {
            self.before_last_group.raise_to(previous)?;
        }
        if let Gtid::Anonymous(end) = gtid
            && self.known_file.is_none_or(|(file, _)| file < end.file)
        {
            self.known_file = Some((end.file, self.file_origin));
        }
        Ok(())
    }
}
