//! Turning decisions into work that a consumer can do without knowing the rules.

use crate::{Decision, Error, File, Key, Result, Rows, Statement, Verdict};

/// Work that was released to a consumer. Do the action, then hand the task to [`crate::Consumer::finish`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "a task stays pending until it is finished"]
pub struct Task {
    /// What to do.
    pub action: Action,
    /// What finishing the task marks.
    pub key: Key,
}

/// What a task asks for. Whatever needs a second look is a variant of its own, so that no `match` takes it for plain
/// work by accident.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Apply the consumer's rows in this range. There may be none, and they may have been applied before a crash.
    #[non_exhaustive]
    ApplyRows {
        /// The range.
        rows: Rows,
        /// The position of the last DDL before these rows that changed the table, or 0.
        schema_version: u64,
    },
    /// Apply this file. It may have been applied before a crash.
    ApplyFile(File),
    /// The tier is past this file: it is a replay, or it holds lost rows. Finishing the task dismisses it.
    ReviewStaleFile(File),
    /// Run this statement whole.
    RunDdl(Statement),
    /// Begin this two-phase ALTER, and finish the task once it is under way.
    StartAlter(Statement),
    /// Finish the two-phase ALTER that this consumer began.
    FinishAlter(Statement),
    /// Make sure that this two-phase ALTER is not running.
    AbortAlter(Statement),
    /// This was handed out before and never finished. Look at the target, and do only what is missing.
    InDoubt(Box<Action>),
    /// Someone else has settled this, as an operator does with a skip. Finish the task without doing it. Only
    /// [`crate::Consumer::start_tasks`] gives it, for a consumer that keeps its own record of such work.
    Pass,
}

impl Task {
    pub(crate) fn pass(key: Key) -> Self {
        Self { action: Action::Pass, key }
    }

    /// `None` if the decision releases nothing. `was_handed_out` tells whether this epoch has seen the key before.
    pub(crate) fn from_decision(decision: Decision, was_handed_out: bool) -> Result<Option<Self>> {
        let Decision { key, verdict, apply, schema_version, statement, finishes_started_alter, .. } = decision;
        let is_released = matches!(verdict, Verdict::Safe | Verdict::PartlySafe | Verdict::InDoubt);
        let action = match (&key, apply, statement) {
            (Key::File(file), ..) if verdict == Verdict::Stale => Action::ReviewStaleFile(file.clone()),
            _ if !is_released => return Ok(None),
            (Key::File(file), ..) => Action::ApplyFile(file.clone()),
            (Key::Rows(_), Some(rows), _) => {
                return Ok(Some(Self { key: rows.clone().into(), action: Action::ApplyRows { rows, schema_version } }));
            }
            (Key::Ddl { .. }, _, Some(statement)) if finishes_started_alter => Action::FinishAlter(statement),
            (Key::Ddl { .. }, _, Some(statement)) => Action::RunDdl(statement),
            (Key::AlterStart(_), _, Some(statement)) => Action::StartAlter(statement),
            (Key::AlterAbort(_), _, Some(statement)) => Action::AbortAlter(statement),
            _ => return Err(Error::Unexpected(format!("{key:?} was released without saying what to do"))),
        };
        let in_doubt = verdict == Verdict::InDoubt || was_handed_out;
        Ok(Some(Self { key, action: if in_doubt { Action::InDoubt(action.into()) } else { action } }))
    }

    /// Rows and files are released at least once. Everything else must not simply run again.
    pub(crate) fn runs_once(&self) -> bool {
        !matches!(self.key, Key::Rows(_) | Key::File(_))
    }
}
