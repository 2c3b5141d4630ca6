//! Jobs: applying to the target what the coordinator has released.

mod copies;
mod feeder;
mod files;
mod layout;
mod lineage;
mod merge;
mod pipeline;
mod rows;

use std::rc::Rc;

use ddlgate_client::{Statement, Table};
pub(super) use files::{FileRun, dismiss_lane};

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
    /// Each lane up to a file's number.
    Files {
        runs: Vec<(Known, u64)>,
        is_stale: bool,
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
        let lanes = lanes.filter(|lane| !lane.goes_by_files() && lane.may_hold(through)).map(known);
        match lanes.collect::<Result<Vec<_>>>() {
            Ok(lanes) if lanes.is_empty() => Self::Nothing,
            Ok(lanes) => Self::Rows { lanes, through },
            Err(trouble) => Self::Held(trouble.to_string()),
        }
    }

    pub fn files(context: &Context, table: &Table, version: u64, runs: Vec<FileRun>, is_stale: bool) -> Self {
        let prepare = || -> Result<_> {
            // A lane that cannot be read may have been written before these.
            let lanes = context.directory.lanes_of(&folded(table)).into_iter();
            let last_date = runs.iter().filter_map(|run| Some(&run.lane.as_ref().ok()?.date)).max();
            let is_earlier = |lane: &Lane| (lane.version, Some(&lane.date)) < (version, last_date);
            lanes.filter(|lane| is_earlier(lane) && lane.has_unread()).try_for_each(|lane| known(lane).map(drop))?;
            let mut ready = Vec::new();
            for FileRun { lane, last } in runs {
                match lane {
                    Ok(lane) if !lane.has_unread() => {}
                    Ok(lane) => ready.push((known(lane)?, last)),
                    Err(_) if context.options.dismisses_stale => {}
                    Err(name) => {
                        return Err(held!(
                            "file {last} of version {version}, lane {name}, has vanished from the directory; restore \
                             it, or drop it with --dismiss-stale"
                        ));
                    }
                }
            }
            // A lane that was taken for one without commit-ts, until its first file was mended, goes by its rows.
            ready.retain(|((_, dialect), _)| !dialect.is_stamped());
            Ok(ready)
        };
        match prepare() {
            Ok(runs) if runs.is_empty() => Self::Nothing,
            Ok(runs) => Self::Files { runs, is_stale },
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
            Self::Files { runs, is_stale } => files::apply(context, runs, is_stale).await,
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
