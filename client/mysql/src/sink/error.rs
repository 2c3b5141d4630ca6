//! Why a change was not applied, sorted by what the agent does about it.

use std::fmt;

use ddlgate_change::Table;

use crate::{Error, Recovery, Refusal, code, qualified};

/// [`without_values`] cuts a text after this and the code.
const REFUSED: &str = "the target refused it with error ";

/// Why a change was not applied.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ApplyError {
    /// The work stays pending until a person or the source removes the cause, and is tried again meanwhile.
    #[error(transparent)]
    Held(#[from] Hold),
    /// The target refused a statement. Unless the caller expects this code, it is a hold.
    #[error("{REFUSED}{code}: {message}")]
    Refused {
        /// The server's number for the error.
        code: u16,
        /// The server's message, which may quote a row's values.
        message: String,
    },
    /// The target is down, or the connection broke. The fate of the last statement is not known.
    #[error("no connection to the target: {0}")]
    Disconnected(String),
    /// A setting rules out all work, so the agent stops. The text says what to change.
    #[error("{0}")]
    Fatal(String),
}

/// The result of work on a target.
pub type Result<T> = std::result::Result<T, ApplyError>;

/// Why work is held, and where in the source that work is.
#[derive(Debug, Clone, thiserror::Error)]
pub struct Hold {
    /// Such as a file and a line, or a table and a key. It may be empty.
    pub place: String,
    /// What stands in the way.
    pub cause: Cause,
}

/// What stands in the way of held work. Its text names the next step too.
///
/// In that text a row's values stand only within double quotes, or in the target's own message at the end.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Cause {
    /// The target refused a statement.
    #[error("{REFUSED}{code}: {message}")]
    Refused { code: u16, message: String },
    /// The target lacks a table for which there are rows.
    #[error("the target table {} does not exist (error 1146); create and seed it", qualified(.0))]
    MissingTable(Table),
    /// The target's table lacks a column that the rows have. `table` is its name as SQL.
    #[error("the target table {table} has no column {}; add it there", crate::quoted(.column))]
    MissingColumn { table: String, column: String },
    /// A row has no value for a column by which it must be found.
    #[error("the row lacks the column {}, by which the target finds it", crate::quoted(.column))]
    MissingKey { column: String },
    /// No SQL stands for a value, such as a FLOAT that is not a number.
    #[error("the value of column {} is {what}, which no target can store", crate::quoted(.column))]
    UnwritableValue { column: String, what: &'static str },
    /// A value or a statement is larger than the target takes.
    #[error(
        "the row needs a packet of {needed} bytes, but the target's max_allowed_packet is {allowed}; raise that with \
         SET GLOBAL"
    )]
    PacketTooLarge { needed: usize, allowed: usize },
    /// No statement does on the target what a DDL did on the source.
    #[error(transparent)]
    UnwritableDdl(#[from] ddlgate_sql::write::Error),
    /// A DDL names the progress database.
    #[error("it would change the database in which the agent keeps its progress")]
    ChangesProgress,
    /// A cause on which no program branches.
    #[error("{0}")]
    Other(String),
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.place.is_empty() { write!(f, "{}", self.cause) } else { write!(f, "{}: {}", self.place, self.cause) }
    }
}

impl ApplyError {
    /// A hold whose cause is only for people to read.
    pub fn held(cause: impl Into<String>) -> Self {
        Cause::Other(cause.into()).into()
    }

    /// Says where in the source the work is. A refusal becomes a hold by that.
    pub fn at(self, place: impl fmt::Display) -> Self {
        let (place, cause) = match self {
            Self::Held(hold) if hold.place.is_empty() => (place.to_string(), hold.cause),
            Self::Held(hold) => (format!("{place}: {}", hold.place), hold.cause),
            Self::Refused { code, message } => (place.to_string(), Cause::Refused { code, message }),
            Self::Disconnected(_) | Self::Fatal(_) => return self,
        };
        Self::Held(Hold { place, cause })
    }

    /// The server's number for a refusal that has not been made a hold.
    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    /// Whether the target refused a row because another has the same value in a unique key.
    pub fn is_duplicate(&self) -> bool {
        self.code() == Some(code::DUPLICATE_KEY)
    }

    /// Whether the target lacks the table or its database.
    pub fn is_missing(&self) -> bool {
        matches!(self.code(), Some(code::NO_SUCH_TABLE | code::NO_SUCH_DATABASE))
    }

    /// Whether the target takes no writes for now, as during a failover.
    pub fn is_read_only(&self) -> bool {
        matches!(self.code(), Some(1290 | 1836))
    }

    /// Whether another transaction's locks were in the way, so that the same work may succeed when it is tried again.
    pub fn is_lock_conflict(&self) -> bool {
        matches!(self.code(), Some(code::LOCK_WAIT_TIMEOUT | code::DEADLOCK))
    }
}

impl From<Cause> for ApplyError {
    fn from(cause: Cause) -> Self {
        Self::Held(Hold { place: String::new(), cause })
    }
}

impl From<Error> for ApplyError {
    fn from(error: Error) -> Self {
        match error {
            Error::Disconnected(cause) => Self::Disconnected(cause),
            Error::Refused(Refusal { code, message, .. }) => Self::Refused { code, message },
            other if other.kind().recovery() == Recovery::Stop => Self::Fatal(other.to_string()),
            other => Self::held(other.to_string()),
        }
    }
}

impl From<mysql_async::Error> for ApplyError {
    fn from(error: mysql_async::Error) -> Self {
        match error {
            mysql_async::Error::Server(_) => Error::from(error).into(),
            // The state of the connection is not known, so neither is the fate of its statement.
            other => Self::Disconnected(other.to_string()),
        }
    }
}

/// Takes the values of rows out of a text of the form `SUBJECT is held: CAUSE`, for readers of a feed's status who may
/// not see the data. It blanks what the cause has within double quotes, and cuts off the target's own message.
pub fn without_values(text: &str) -> String {
    let Some((subject, cause)) = text.split_once(" is held: ") else { return text.into() };
    let (mut shown, mut letters) = (format!("{subject} is held: "), cause.chars());
    while let Some(letter) = letters.next() {
        shown.push(letter);
        if letter == '"' {
            while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
                if letter == '\\' {
                    letters.next();
                }
            }
            shown.push_str("…\"");
        } else if shown.ends_with(REFUSED) {
            shown.extend(letters.take_while(char::is_ascii_digit));
            break;
        }
    }
    shown
}

#[test]
fn a_hold_is_shown_without_the_data_of_rows() {
    use ddlgate_change::excerpt;

    let held = |error: ApplyError| without_values(&format!("t is held: {}", error.at("f.csv, line 2")));
    let unfit = ApplyError::held(format!("the value {} of column {:?} is not hex", excerpt(br#"a\"secret\"#), "c"));
    assert_eq!(held(unfit), r#"t is held: f.csv, line 2: the value "…" of column "…" is not hex"#);
    let refused = ApplyError::Refused { code: 1526, message: "Table has no partition for value 7".into() };
    assert_eq!(held(refused), "t is held: f.csv, line 2: the target refused it with error 1526");
}
