//! The kinds of error that this crate, the binlog's reader and the agents have between them, and what to do about each.

/// What sort of cause an error has. Each of the three crates' errors gives its own with `kind()`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A database or the coordinator is down or busy, or a connection broke.
    Outage,
    /// A database has said no for a cause that may pass, such as a full disk.
    PassingRefusal,
    /// A database does not let the user in, or lacks a grant for it, or the two sides disagree on TLS.
    Access,
    /// A database's setting, version or contents rule out the work.
    UnfitServer,
    /// A replica does not follow the feed's source. That can also be a failover which the producer has yet to follow.
    OtherChain,
    /// The program's own options, or the feed or tier that they name, do not fit the job.
    Config,
    /// The source's log is another one, or lacks a part that is needed, or has an event that cannot be read.
    BrokenLog,
    /// A row or a file of the source cannot be read.
    BadData,
    /// What a target has got does not fit the feed, as after a rewind.
    Progress,
    /// A run that was to reach an end has not.
    Unfinished,
    /// The coordinator has refused a call, as it does when another process has taken over.
    Coordinator,
    /// The program's output or its temporary file has failed.
    Output,
    /// A statement did not run, or it is not known whether it did.
    Statement,
}

/// What a program does about an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// It tries again after a pause, since the cause may pass by itself. A program that ends instead says that a
    /// restart can help.
    Retry,
    /// A person can mend the cause on the server while the program runs. So it holds the work concerned, shows why, and
    /// looks again. A program that has no other work may end instead.
    Hold,
    /// It ends, since a person has to decide how to go on.
    Stop,
}

impl ErrorKind {
    /// The one rule for all agents.
    pub fn recovery(self) -> Recovery {
        match self {
            Self::Outage | Self::PassingRefusal => Recovery::Retry,
            Self::Access | Self::UnfitServer | Self::OtherChain => Recovery::Hold,
            Self::Config
            | Self::BrokenLog
            | Self::BadData
            | Self::Progress
            | Self::Unfinished
            | Self::Coordinator
            | Self::Output
            | Self::Statement => Recovery::Stop,
        }
    }
}
