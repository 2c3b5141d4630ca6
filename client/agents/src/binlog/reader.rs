//! Turns a stream of events into what a feed must know. Reading does no I/O.

use ddlgate_client::Statement;
use mysql_async::binlog::events::Event as RawEvent;

use super::{
    bookmark::Bookmark,
    event::{Event, GroupHeader, Phase, Unreadable},
    query::Query,
    source::Source,
    system_zone::SystemZone,
    temporary::TemporaryTables,
};
use crate::{Error, GtidPosition, charsets::Charsets, gtid::Gtid};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Entry {
    Logged {
        position: u64,
        gtid: Gtid,
        change: Change,
    },
    /// Whatever the server had open when its last run ended is dead. A clean stop leaves nothing open.
    Restart {
        server: u32,
        last_position: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Change {
    Ddl { ordinal: u32, statement: Statement },
    Start(Statement),
    Commit { start_sequence: u64, statement: Statement },
    Rollback { start_sequence: u64 },
}

pub(super) struct Reader {
    /// The end of the last whole group.
    at: GtidPosition,
    before_last_group: Option<GtidPosition>,
    group: Option<Group>,
    restarted: Option<u32>,
    charsets: Charsets,
    /// Of the server that wrote the file at hand.
    version: String,
    /// When that server began the file, in seconds since 1970.
    file_began: u32,
    zone: Option<SystemZone>,
    ignores_name_case: bool,
    temporary: TemporaryTables,
    /// What lies within this is read a second time, and `temporary` has it already.
    replay_through: GtidPosition,
}

struct Group {
    header: GroupHeader,
    ddls: Vec<Statement>,
    /// The temporary tables as this group leaves them, if it has a DDL.
    temporary: Option<TemporaryTables>,
}

impl Reader {
    pub fn new(after: GtidPosition, charsets: Charsets) -> Self {
        Self {
            at: after,
            before_last_group: None,
            group: None,
            restarted: None,
            charsets,
            version: String::new(),
            file_began: 0,
            zone: None,
            ignores_name_case: false,
            temporary: TemporaryTables::default(),
            replay_through: GtidPosition::default(),
        }
    }

    /// Reads the source's log after `after`, which is the bookmark's own position or an earlier one.
    pub async fn resume(source: &mut Source, after: &GtidPosition, bookmark: &Bookmark) -> Result<Self, Error> {
        Ok(Self {
            zone: Some(source.system_zone().await?),
            ignores_name_case: source.ignores_name_case,
            temporary: bookmark.temporary.clone(),
            replay_through: bookmark.at.clone(),
            ..Self::new(after.clone(), source.charsets.clone())
        })
    }

    pub fn at(&self) -> &GtidPosition {
        &self.at
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            at: self.at.clone(),
            replay_after: self.before_last_group.clone(),
            temporary: self.temporary.clone(),
        }
    }

    /// A group's entries come out when it ends, since only then is it sure to be whole.
    pub fn read(&mut self, raw: &RawEvent) -> Result<Vec<Entry>, Unreadable> {
        match Event::decode(raw)? {
            Event::FormatDescription { restarted, version } => {
                (self.version, self.file_began) = (String::from_utf8_lossy(version).into(), raw.header().timestamp());
                self.restarted = restarted;
                if restarted.is_some() {
                    // The server died while it wrote this group, and rolled it back.
                    self.group = None;
                }
            }
            // The file's own list says where the last run ended, wherever we began to read.
            Event::FileBegins(before) => {
                if let Some(server) = self.restarted.filter(|_| before.contains_all(&self.replay_through)) {
                    self.temporary.forget_server(server);
                }
                let restart = |server| Entry::Restart { server, last_position: before.position() };
                return Ok(self.restarted.take().filter(|_| before.position() > 0).map(restart).into_iter().collect());
            }
            Event::GroupBegins(header) => self.begin_group(header)?,
            Event::Query(query) => return self.read_query(&query),
            Event::GroupEnds { .. } => return self.end_group(),
            Event::Content(_) if self.group.is_none() => return Err(Unreadable::OUTSIDE_A_GROUP),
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
        if self.at.contains(header.gtid) || header.gtid.sequence == 0 {
            return Err(Unreadable::GtidOutOfOrder(header.gtid.to_string()));
        }
        self.group = Some(Group { header, ddls: Vec::new(), temporary: None });
        Ok(())
    }

    /// The text decides what is a DDL. The group's DDL flag is missing on an ALTER that crash recovery logged.
    fn read_query(&mut self, query: &Query) -> Result<Vec<Entry>, Unreadable> {
        let group = self.group.as_mut().ok_or(Unreadable::OUTSIDE_A_GROUP)?;
        if query.ends_transaction() {
            return self.end_group();
        }
        if let Some(mut statement) = query.ddl(&self.charsets, &self.version)? {
            let gtid = group.header.gtid;
            statement.source_position = gtid.to_string();
            if let Some(zone) = self.zone.as_ref().filter(|zone| zone.was_in_force(gtid.server, self.file_began)) {
                zone.resolve(&mut statement);
            }
            // Only a real table is altered in two phases.
            if group.header.phase.is_some() || self.replay_through.contains(gtid) {
                group.ddls.push(statement);
            } else {
                let temporary = group.temporary.get_or_insert_with(|| self.temporary.clone());
                let mut session = temporary.session(gtid.server, query.thread, self.ignores_name_case);
                group.ddls.extend(session.real_part(statement, query.is_thread_specific));
            }
        }
        if group.header.standalone { self.end_group() } else { Ok(Vec::new()) }
    }

    fn end_group(&mut self) -> Result<Vec<Entry>, Unreadable> {
        let Group { header: GroupHeader { gtid, standalone, phase, .. }, mut ddls, temporary } =
            self.group.take().ok_or(Unreadable::OUTSIDE_A_GROUP)?;
        let mut only_ddl = || ddls.pop().ok_or(Unreadable::Misplaced("a phase of an ALTER has no statement"));
        let changes = match phase {
            Some(Phase::Start) => vec![Change::Start(only_ddl()?)],
            Some(Phase::Commit { start_sequence }) => vec![Change::Commit { start_sequence, statement: only_ddl()? }],
            Some(Phase::Rollback { start_sequence }) => vec![Change::Rollback { start_sequence }],
            None => (0..).zip(ddls).map(|(ordinal, statement)| Change::Ddl { ordinal, statement }).collect(),
        };
        let mut after = self.at.clone();
        after.raise_to(gtid)?;
        // At one position rows come before DDLs, but the rows of a CREATE TABLE … SELECT need their table first.
        let position = after.position() - u64::from(!standalone && phase.is_none());
        if let Some(temporary) = temporary {
            self.temporary = temporary;
        }
        self.before_last_group = Some(std::mem::replace(&mut self.at, after));
        Ok(changes.into_iter().map(|change| Entry::Logged { position, gtid, change }).collect())
    }
}
