//! Jobs: applying to the target what the coordinator has released.

mod copies;
mod feeder;
mod files;
mod keys;
mod late_files;
mod layout;
mod lineage;
mod merge;
mod pipeline;
mod preconditions;
mod replays;
mod rows;

use std::rc::Rc;

use ddlgate_client::{Statement, Table};

use self::feeder::Feeder;
use super::{
    context::Context,
    directory::Lane,
    format::Dialect,
    names::folded,
    sink::ddl::Ddl,
    trouble::{Result, Trouble, held},
};

/// A lane, with its dialect as it was when its keys were declared.
type Known = (Rc<Lane>, Rc<Dialect>);

pub(super) enum Job {
    Nothing,
    Held(String),
    /// By an operator, at the coordinator.
    SkippedDdl((u64, u32)),
    Ddl {
        id: (u64, u32),
        statement: Statement,
        is_in_doubt: bool,
    },
    Rows {
        lanes: Vec<Known>,
        through: u64,
    },
    Files {
        /// The oldest first.
        feeders: Vec<Feeder>,
        /// The table's lanes that have unread rows with a commit-ts.
        by_rows: Vec<Rc<Lane>>,
        /// The directory has been listed through this position.
        seen_through: u64,
    },
}

fn known(lane: Rc<Lane>) -> Result<Known> {
    let dialect = lane.dialect.borrow().clone();
    let dialect = dialect.unwrap_or_else(|| Err(format!("the files in {} have not been looked at yet", lane.folder)));
    Ok((lane, dialect.map_err(Trouble::Held)?))
}

impl Job {
    /// All of a table's rows at or below a commit-ts.
    pub fn rows(context: &Context, table: &Table, through: u64) -> Self {
        let lanes = context.directory.lanes_of(&folded(table)).into_iter();
        let lanes = lanes.filter(|lane| lane.may_hold_rows(through)).map(known);
        match lanes.collect::<Result<Vec<_>>>() {
            Ok(lanes) if lanes.is_empty() => Self::Nothing,
            Ok(lanes) => Self::Rows { lanes, through },
            Err(trouble) => Self::Held(trouble.to_string()),
        }
    }

    /// All unread files without commit-ts in a table's lanes up to a version, also those whose keys are not released
    /// yet: only the end of a replay shows that it is one. Call it between two rounds, when the listing is whole.
    pub fn files(context: &Context, table: &Table, version: u64, seen_through: u64) -> Self {
        let lanes = context.directory.lanes_of(&folded(table)).into_iter();
        // A lane that cannot be read may have been written before the others.
        let lanes = lanes.filter(|lane| lane.version <= version && lane.may_hold(u64::MAX)).map(known);
        match lanes.collect::<Result<Vec<_>>>() {
            Ok(lanes) => {
                let (by_files, by_rows): (Vec<_>, Vec<_>) =
                    lanes.into_iter().partition(|(lane, _)| lane.goes_by_files());
                let feeders = by_files.into_iter().map(Feeder::new).collect();
                Self::Files { feeders, by_rows: by_rows.into_iter().map(|(lane, _)| lane).collect(), seen_through }
            }
            Err(trouble) => Self::Held(trouble.to_string()),
        }
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Held(cause) => Err(Trouble::Held(cause)),
            Self::SkippedDdl(id) => context.progress.pass_ddl(&context.target, id).await,
            Self::Ddl { id, statement, is_in_doubt } => run_ddl(context, id, &statement, is_in_doubt).await,
            Self::Rows { lanes, through } => rows::apply(context, lanes, through).await,
            Self::Files { feeders, by_rows, seen_through } => {
                files::apply(context, feeders, &by_rows, seen_through).await
            }
        }
    }
}

async fn run_ddl(context: &Context, id: (u64, u32), statement: &Statement, is_in_doubt: bool) -> Result<()> {
    let (position, path) = (id.0, &statement.source_position);
    if position <= context.progress.start {
        return Ok(());
    }
    if context.options.skip_ddls.contains(&position) {
        tracing::warn!(position, file = path, "skipping a DDL, as told");
        return context.progress.pass_ddl(&context.target, id).await;
    }
    let file = context.directory.store.schema_file(path).await?;
    preconditions::prepare(context, id, statement, &file).await.map_err(|trouble| trouble.at(path))?;
    let lanes = context.directory.lanes_of(&folded(&file.head.name()));
    let has_later_files = lanes.iter().any(|lane| lane.version >= position && lane.is_stamped.get() == Some(false));
    match (Ddl { id, statement, file: &file, is_in_doubt, has_later_files })
        .apply(&context.target, &context.progress)
        .await
    {
        Err(trouble @ (Trouble::Held(_) | Trouble::Refused { .. })) => Err(held!(
            "{path}: {trouble}. Mend the target, or do the DDL's work by hand and give --skip-ddl {position}"
        )),
        applied => applied,
    }
}
