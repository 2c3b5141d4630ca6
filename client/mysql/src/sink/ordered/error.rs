//! The sink's errors, each with what the pipeline is to do about it.

use ddlgate_change::{Fault, Table, Value, excerpt};

use super::shape::Shape;
use crate::{
    code,
    sink::{ApplyError, Cause, Hold, Row, TargetColumn},
};

/// The errors whose messages name a column, a table or a constraint, and never a value.
const QUOTE_NO_VALUE: [u16; 11] = [1048, 1054, 1114, 1142, 1146, 1264, 1265, 1364, 1406, 3819, 4025];
/// The errors for a time or a text that its column cannot hold.
const INCORRECT_VALUE: [u16; 2] = [1292, 1366];

/// Why an [`OrderedSink`](super::OrderedSink) did not take a change.
#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct SinkError {
    pub(super) fault: Fault,
    text: String,
    /// A statement has waited too long for a lock, or met a deadlock. Another connection of the sink may have had it.
    pub(super) is_lock_wait: bool,
}

pub(super) type Result<T> = std::result::Result<T, SinkError>;

impl SinkError {
    pub(super) fn new(fault: Fault, text: impl Into<String>) -> Self {
        Self { fault, text: text.into(), is_lock_wait: false }
    }

    /// For work on the progress database, without which nothing goes on.
    pub(super) fn of_progress(error: ApplyError) -> Self {
        match Self::of_everything(&error) {
            Some(error) => error,
            None if error.is_lock_conflict() => Self::new(Fault::Outage, error.to_string()),
            None => Self::new(
                Fault::Fatal,
                format!("cannot keep the progress on the target: {error}; check the user's grants"),
            ),
        }
    }

    /// For a DDL, or the creation of a table, which leaves all earlier work as it is.
    pub(super) fn of_call(error: ApplyError) -> Self {
        let hold = |cause| Self::new(Fault::Hold { table: None, position: None, cause }, error.to_string());
        Self::of_everything(&error).unwrap_or_else(|| match refusal(&error) {
            // A DDL fails on a row as an INSERT does.
            Some((code @ (code::DUPLICATE_KEY | 1292 | 1366 | 1526), _)) => {
                hold(format!("the target refuses it with error {code}"))
            }
            _ => hold(error.to_string()),
        })
    }

    /// For rows of the transaction at a position, or of a snapshot. `row` is the one at fault, if that is known.
    pub(super) fn of_rows(
        error: ApplyError,
        table: &Table,
        position: Option<u64>,
        row: Option<(&Shape, &Row)>,
    ) -> Self {
        if let Some(error) = Self::of_everything(&error) {
            return error;
        }
        let unfit = row.zip(refusal(&error)).and_then(|((shape, _), refusal)| unfit_column(shape, refusal));
        let row = row.map_or("a row".into(), |(shape, row)| named(shape, row));
        let cause = match refusal(&error) {
            Some((code::DEADLOCK, _)) => {
                return Self { is_lock_wait: true, ..Self::new(Fault::Again, error.to_string()) };
            }
            Some((code::LOCK_WAIT_TIMEOUT, _)) => {
                "another session keeps the table or a row of it locked on the target".into()
            }
            Some((code::DUPLICATE_KEY, _)) => format!(
                "{row} collides with another on a unique key of the target (error 1062). Remove or change the other row there"
            ),
            Some((code, message)) if QUOTE_NO_VALUE.contains(&code) => {
                format!("the target refuses {row} with error {code}: {message}")
            }
            Some((code, _)) => match unfit {
                Some(column) => format!("{row} has a value in {column} that the target cannot store (error {code})"),
                None => format!("the target refuses {row} with error {code}, whose message is in the agent's log"),
            },
            None => format!("{row} cannot be written: {error}"),
        };
        let message = refusal(&error).map(|(_, message)| message).filter(|message| !cause.contains(message));
        let text = message.map_or(cause.clone(), |message| format!("{cause} ({message})"));
        let is_lock_wait = error.code() == Some(code::LOCK_WAIT_TIMEOUT);
        Self { fault: Fault::Hold { table: Some(table.clone()), position, cause }, text, is_lock_wait }
    }

    /// For a row that is to be changed or deleted, and is not there.
    pub(super) fn of_missing(shape: &Shape, position: Option<u64>, row: &Row) -> Self {
        let cause = format!(
            "{} is missing on the target. Put it there, or have the table copied again with `ddlgate tier snapshot`",
            named(shape, row)
        );
        Self::new(Fault::Hold { table: Some(shape.name.clone()), position, cause: cause.clone() }, cause)
    }

    /// The error for one that concerns no single table.
    fn of_everything(error: &ApplyError) -> Option<Self> {
        match error {
            ApplyError::Disconnected(cause) => Some(Self::new(Fault::Outage, cause)),
            ApplyError::Fatal(cause) => Some(Self::new(Fault::Fatal, cause)),
            _ => error.is_read_only().then(|| Self::new(Fault::Outage, error.to_string())),
        }
    }
}

fn refusal(error: &ApplyError) -> Option<(u16, &str)> {
    match error {
        ApplyError::Refused { code, message }
        | ApplyError::Held(Hold { cause: Cause::Refused { code, message }, .. }) => Some((*code, message)),
        _ => None,
    }
}

/// The column that a refusal names after a value which it cannot hold.
fn unfit_column<'s>(shape: &'s Shape, (code, message): (u16, &str)) -> Option<&'s str> {
    let (before, _) = message.rsplit_once(" at row ").filter(|_| INCORRECT_VALUE.contains(&code))?;
    let is_named = |column: &&TargetColumn| {
        ['\'', '`'].iter().any(|mark| before.ends_with(&format!("{mark}{}{mark}", column.name)))
    };
    shape.target.columns.iter().find(is_named).map(|column| &*column.quoted_name)
}

/// A row by its key, such as `the row with id = 7`.
fn named(shape: &Shape, row: &Row) -> String {
    let part = |slot: &usize| {
        let value = match &row[*slot] {
            Some(Value::Signed(number)) => number.to_string(),
            Some(Value::Unsigned(number)) => number.to_string(),
            Some(Value::Decimal(digits)) => digits.to_string(),
            Some(Value::Text(text)) => excerpt(text.as_bytes()),
            Some(Value::Binary(bytes)) => format!("0x{:.80}", hex::encode(bytes)),
            other => format!("{other:?}"),
        };
        format!("{} = {value}", shape.target.columns[*slot].name.escape_debug())
    };
    match shape.key_within(row) {
        [] => "a row without a key".into(),
        key => format!("the row with {}", Vec::from_iter(key.iter().map(part)).join(" and ")),
    }
}
