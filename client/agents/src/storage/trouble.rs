//! What can go wrong, by what the agent does about it.

use ddlgate_mysql::Refusal;

use crate::Error;

#[derive(Debug, thiserror::Error)]
pub(super) enum Trouble {
    /// The work stays pending, and is tried again. The text names the cause and the next step.
    #[error("{0}")]
    Held(String),
    /// A value reads in two ways, and no file read so far shows which option the changefeed has.
    #[error("{0}")]
    Doubt(String),
    /// Rows have turned up late, and can neither be applied nor be shown to be replays. `--dismiss-stale` drops them.
    #[error("{0}")]
    Stale(String),
    /// The target refused a statement.
    #[error("{REFUSED}{code}: {message}")]
    Refused { code: u16, message: String },
    #[error("no connection to the target: {0}")]
    Disconnected(String),
    /// The agent stops.
    #[error(transparent)]
    Fatal(Error),
}

pub(super) type Result<T> = std::result::Result<T, Trouble>;

/// A [`Trouble::Held`], with the arguments of `format!`.
macro_rules! held {
    ($($text:tt)*) => { $crate::storage::trouble::Trouble::Held(format!($($text)*)) };
}
pub(super) use held;

impl Trouble {
    /// Says where it happened.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Held(_) | Self::Refused { .. } => held!("{place}: {self}"),
            Self::Doubt(cause) => Self::Doubt(format!("{place}: {cause}")),
            Self::Stale(cause) => Self::Stale(format!("{place}: {cause}")),
            Self::Disconnected(_) | Self::Fatal(_) => self,
        }
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        match error {
            Error::Disconnected(cause) => Self::Disconnected(cause),
            Error::Refused(Refusal { code, message, .. }) => Self::Refused { code, message },
            Error::Config(cause) => Self::Held(cause),
            other => Self::Fatal(other),
        }
    }
}

impl From<ddlgate_mysql::Error> for Trouble {
    fn from(error: ddlgate_mysql::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<mysql_async::Error> for Trouble {
    fn from(error: mysql_async::Error) -> Self {
        match error {
            mysql_async::Error::Server(_) => Error::from(error).into(),
            // The state of the connection is not known, so neither is the fate of its statement.
            other => Self::Disconnected(other.to_string()),
        }
    }
}

impl From<ddlgate_client::Error> for Trouble {
    fn from(error: ddlgate_client::Error) -> Self {
        Self::Fatal(error.into())
    }
}

impl From<Trouble> for Error {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Fatal(error) => error,
            Trouble::Disconnected(cause) => Self::Disconnected(cause),
            other => Self::Config(other.to_string()),
        }
    }
}

/// For every reader of the feed's status, who must not see the data of rows. In the cause of a hold, that stands within
/// double quotes, or anywhere in the target's own message.
pub(super) fn without_values(text: &str) -> String {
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

const REFUSED: &str = "the target refused it with error ";

/// The beginning of a value, quoted for a message.
pub(super) fn excerpt(value: &[u8]) -> String {
    const MOST: usize = 40;
    let dots = if value.len() > MOST { "…" } else { "" };
    format!("{:?}{dots}", String::from_utf8_lossy(&value[..value.len().min(MOST)]))
}

#[test]
fn a_hold_is_shown_without_the_data_of_rows() {
    let held = |trouble: Trouble| without_values(&format!("t is held: {}", trouble.at("f.csv, line 2")));
    let unfit = held!("the value {} of column {:?} is not hex", excerpt(br#"a\"secret\"#), "c");
    assert_eq!(held(unfit), r#"t is held: f.csv, line 2: the value "…" of column "…" is not hex"#);
    let refused = Trouble::Refused { code: 1526, message: "Table has no partition for value 7".into() };
    assert_eq!(held(refused), "t is held: f.csv, line 2: the target refused it with error 1526");
}
