use std::{fmt, str::FromStr};

use ddlgate_binlog::{
    GtidPosition, InvalidGtid,
    failover::{FailoverState, Progress, server::Server},
};

use super::temporary::TemporaryTables;

/// Where to read on. Its text is the producer's resume token.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ResumePoint {
    /// Everything up to here is reported.
    pub at: GtidPosition,
    /// One transaction before `at`.
    ///
    /// Asked for what follows a GTID, the server begins with the newest file that it can. If it restarted and then
    /// rotated without a write, that skips the only file that tells of the restart. Asking for the last transaction
    /// again makes it send every file from that one on.
    pub replay_after: Option<GtidPosition>,
    /// Those that are open at `at`.
    pub temporary: TemporaryTables,
    /// If `at` is an offset: the id of the server that began its file, and the time. Any log may have a file of that name.
    pub file_origin: Option<(u32, u32)>,
    pub failover: FailoverState,
}

impl ResumePoint {
    /// Leaves out the last transaction that was read.
    pub fn before_last(self) -> Option<Self> {
        self.replay_after.clone().map(|at| Self { at, replay_after: None, ..self })
    }

    pub fn progress(&self) -> Progress {
        Progress { at: self.at.clone(), failover: self.failover.clone() }
    }

    /// Another server may have ordered domains differently, so in its log nothing is read a second time.
    pub fn moved_to(&self, server: &Server) -> Self {
        let replay_after = self.replay_after.clone().filter(|_| self.failover.source.is_none_or(|id| id == server.id));
        Self { replay_after, failover: self.failover.moved_to(server.id, &server.executed, &self.at), ..self.clone() }
    }
}

impl fmt::Display for ResumePoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The prefix keeps the token of an empty log from being empty, which would mean "not begun".
        write!(f, "at={}", self.at)?;
        self.replay_after.as_ref().map_or(Ok(()), |earlier| write!(f, " replay={earlier}"))?;
        self.file_origin.map_or(Ok(()), |(server, time)| write!(f, " file={server}:{time}"))?;
        if !self.temporary.is_empty() {
            write!(f, " temporary={}", self.temporary)?;
        }
        if self.failover == FailoverState::default() { Ok(()) } else { write!(f, " trail={}", self.failover) }
    }
}

impl FromStr for ResumePoint {
    type Err = InvalidGtid;

    /// Takes a bare GTID position too, which is what a person would store.
    fn from_str(token: &str) -> Result<Self, InvalidGtid> {
        let token = token.strip_prefix("at=").unwrap_or(token);
        let (token, failover) = token.split_once(" trail=").unwrap_or((token, ""));
        let (token, temporary) = token.split_once(" temporary=").unwrap_or((token, ""));
        let temporary = temporary.parse().map_err(|_| InvalidGtid::Malformed)?;
        let (token, file) = token.split_once(" file=").unwrap_or((token, ""));
        let file_origin = file.split_once(':').and_then(|(server, time)| server.parse().ok().zip(time.parse().ok()));
        let (at, earlier) = token.split_once(" replay=").map_or((token, None), |(at, earlier)| (at, Some(earlier)));
        Ok(Self {
            at: at.parse()?,
            replay_after: earlier.map(str::parse).transpose()?,
            temporary,
            file_origin,
            failover: failover.parse()?,
        })
    }
}
