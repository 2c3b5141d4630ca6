//! Jobs: applying to the target what the coordinator has released.

mod files;
mod keys;
mod late_files;
mod layout;

mod pipeline;
mod preconditions;

mod rows;

use std::rc::Rc;

use ddlgate_change::Table;
use ddlgate_client::{Statement, proto::source_position};
use ddlgate_mysql::sink::ApplyError;
use ddlgate_ticdc::{KnownLane, Lane, LaneReader};

use crate::storage::{
    context::Context,
    error::{Result, WorkError},
    sink::TidbDdl,
};

/// One piece of released work, which has its own connection to the target.
pub(super) enum Job {
    Nothing,
    Held(WorkError),
    /// By an operator, at the coordinator.
    SkippedDdl((u64, u32)),
    Ddl {
        id: (u64, u32),
        statement: Statement,
        is_in_doubt: bool,
    },
    Rows {
        lanes: Vec<KnownLane>,
        through: u64,
    },
    Files {
        /// The oldest first.
        lane_readers: Vec<LaneReader>,
        /// The table's lanes that have unread rows with a commit-ts.
        by_rows: Vec<Rc<Lane>>,
        /// The directory has been listed through this position.
        seen_through: u64,
    },
}

impl Job {
    /// All of a table's rows at or below a commit-ts.
    pub fn rows(context: &Context, table: &Table, through: u64) -> Self {
        let lanes = context.changefeed.directory.lanes_of(&table.folded()).into_iter();
        let lanes = lanes.filter(|lane| lane.may_hold_rows(through)).map(Lane::known);
        match lanes.collect::<ddlgate_ticdc::Result<Vec<_>>>() {
            Ok(lanes) if lanes.is_empty() => Self::Nothing,
            Ok(lanes) => Self::Rows { lanes, through },
            Err(error) => Self::Held(error.into()),
        }
    }

    /// All unread files without commit-ts in a table's lanes up to a version, also those whose keys are not released
    /// yet: only the end of a replay shows that it is one. Call it between two rounds, when the listing is whole.
    pub fn files(context: &Context, table: &Table, version: u64, seen_through: u64) -> Self {
        let lanes = context.changefeed.directory.lanes_of(&table.folded()).into_iter();
        // A lane that cannot be read may have been written before the others.
        let lanes = lanes.filter(|lane| lane.version <= version && lane.may_hold(u64::MAX)).map(Lane::known);
        match lanes.collect::<ddlgate_ticdc::Result<Vec<_>>>() {
            Ok(lanes) => {
                let (by_files, by_rows): (Vec<_>, Vec<_>) =
                    lanes.into_iter().partition(|(lane, _)| lane.goes_by_files());
                let lane_readers = by_files.into_iter().map(LaneReader::new).collect();
                Self::Files { lane_readers, by_rows: by_rows.into_iter().map(|(lane, _)| lane).collect(), seen_through }
            }
            Err(error) => Self::Held(error.into()),
        }
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Held(cause) => Err(cause),
            Self::SkippedDdl(id) => Ok(context.progress.pass_ddl(&context.target, id).await?),
            Self::Ddl { id, statement, is_in_doubt } => run_ddl(context, id, &statement, is_in_doubt).await,
            Self::Rows { lanes, through } => rows::apply(context, lanes, through).await,
            Self::Files { lane_readers, by_rows, seen_through } => {
                files::apply(context, lane_readers, &by_rows, seen_through).await
            }
        }
    }
}

async fn run_ddl(context: &Context, id: (u64, u32), statement: &Statement, is_in_doubt: bool) -> Result<()> {
    let position = id.0;
    if position <= context.progress.start {
        return Ok(());
    }
    if context.options.skip_ddls.contains(&position) {
        tracing::warn!(position, file = statement.source_position, "skipping a DDL, as told");
        return Ok(context.progress.pass_ddl(&context.target, id).await?);
    }
    let Some(source_position::Kind::SchemaFile(path)) =
        &statement.parsed_source_position().and_then(|place| place.kind)
    else {
        return Err(WorkError::held(format!(
            "it names no schema file, so another kind of producer has registered it. Give the changefeed a feed of its own, \
             or do the DDL's work by hand and give --skip-ddl {position}"
        )));
    };
    let file = context.changefeed.directory.store.schema_file(path).await?;
    preconditions::prepare(context, id, statement, path, &file).await.map_err(|error| error.at(path))?;
    let lanes = context.changefeed.directory.lanes_of(&file.head.name().folded());
    let has_later_files = lanes.iter().any(|lane| lane.version >= position && lane.is_stamped.get() == Some(false));
    match (TidbDdl { id, statement, file: &file, is_in_doubt, has_later_files, route: &Table::clone })
        .apply(&context.target, &context.progress)
        .await
    {
        Err(error @ (ApplyError::Held(_) | ApplyError::Refused { .. })) => Err(WorkError::held(format!(
            "{path}: {error}. Mend the target, or do the DDL's work by hand and give --skip-ddl {position}"
        ))),
        applied => Ok(applied?),
    }
}
