//! Noticing that TiCDC may have removed files before the tier had read them.
//!
//! With `file-expiration-days`, TiCDC removes the folder of each day that lies further back than that from its
//! checkpoint. Nothing records what it has removed. A file that a listing has shown is missed when its turn comes, so
//! the danger lies in the time for which no process has listed the directory.

use std::collections::HashSet;

use ddlgate_ticdc::{
    ChangefeedConfig, Lane, action,
    commit_ts::{COUNTER_BITS, HOUR},
    is_day,
};

use crate::storage::{
    context::Context,
    error::{Result, WorkError},
};

/// No zone's clocks are further behind UTC.
const WESTERNMOST: u64 = 12 * HOUR;

#[derive(Default)]
pub(super) struct Expiry {
    /// This process has listed all files with rows at or below it, before any of them could expire.
    listed_through: u64,
}

impl Expiry {
    /// The directory has just been listed `through` a position. `unlisted` are the ids of the lanes from which the
    /// target has rows, and which no listing has shown.
    pub async fn check(
        &mut self,
        context: &Context,
        through: u64,
        unlisted: impl Iterator<Item = &String>,
    ) -> Result<()> {
        if through.saturating_sub(self.listed_through) < HOUR {
            return Ok(());
        }
        let Context { client, options, progress, target, .. } = context;
        let tiers = client.status(&options.feed).await?.tiers;
        let checkpoint = tiers.iter().find(|tier| tier.tier == options.tier).map_or(0, |tier| tier.checkpoint);
        // The target keeps it too, since the coordinator may lose the feed.
        let mut session = target.session().await?;
        let checkpoint = progress.raise_checkpoint(&mut session, checkpoint).await?;
        target.give_back(session);
        let beginning =
            context.changefeed.directory.history.borrow().entries().next().map_or(through, |entry| entry.version);
        let safe = self.listed_through.max(checkpoint).max(progress.start).max(beginning).max(options.skip_expired);

        let days = options.config.as_ref().and_then(ChangefeedConfig::expiration_days);
        if through.saturating_sub(safe) > u64::from(days.unwrap_or(1)).saturating_mul(24 * HOUR) {
            let sign = match removed_folder(context, unlisted).await? {
                Some(folder) => Some(format!("the files in {folder} are gone")),
                None => days.map(|days| format!("file-expiration-days is {days}")),
            };
            if let Some(sign) = sign
                && !has_files_as_old_as(context, safe).await?
            {
                return Err(WorkError::held(format!(
                    "files may have expired unread: the tier has the rows through {}, no file is left of that day, and \
                     {sign}. Seed the target anew, and give its --start-ts and a new --tier. If nothing is missing, or \
                     to go on without it, give --skip-expired {through}",
                    super::round::in_words(safe)
                )));
            }
        }
        self.listed_through = through;
        Ok(())
    }
}

async fn is_there(context: &Context, lane: &Lane) -> Result<bool> {
    Ok(context.changefeed.directory.store.size(&lane.path(lane.end.get().file)).await?.is_some())
}

/// A folder whose data files are known to have been removed.
async fn removed_folder(context: &Context, unlisted: impl Iterator<Item = &String>) -> Result<Option<String>> {
    let folders = unlisted.filter_map(|id| Some(id.rsplit_once('/')?.0));
    if let Some(folder) = folders.filter(|folder| folder.rsplit('/').next().is_some_and(is_day)).max() {
        return Ok(Some(folder.into()));
    }
    let dated = context.changefeed.directory.lanes(|lane| is_day(&lane.date));
    let Some(oldest) = dated.iter().min_by_key(|lane| &lane.date) else { return Ok(None) };
    if !is_there(context, oldest).await? {
        return Ok(Some(oldest.folder.clone()));
    }
    // TiCDC writes a shape only with a version's first rows, or for an exchange.
    let with_rows: HashSet<_> = dated.iter().map(|lane| (lane.table.folded(), lane.version)).collect();
    let history = context.changefeed.directory.history.borrow();
    let is_exchange = |version| history.at(version).iter().any(|entry| entry.action == action::EXCHANGE_PARTITION);
    let mut shapes = history.entries().filter(|entry| entry.action == 0 && !is_exchange(entry.version));
    let emptied = shapes.find(|entry| !with_rows.contains(&(entry.table.folded(), entry.version)));
    Ok(emptied.and_then(|entry| Some(format!("{}/{}", entry.path.rsplit_once("/meta/")?.0, entry.version))))
}

/// Days expire in order. So while a file is left of the day of a position, or of an earlier day, none with later rows
/// has expired.
async fn has_files_as_old_as(context: &Context, position: u64) -> Result<bool> {
    let mut session = context.target.session().await?;
    // The session has TiCDC's zone, or UTC if that is not given.
    let day = |position: u64| {
        format!("IFNULL(DATE_FORMAT(FROM_UNIXTIME({}), '%Y-%m-%d'), '')", (position >> COUNTER_BITS) / 1000)
    };
    let earliest = position.saturating_sub(if context.options.time_zone.is_empty() { WESTERNMOST } else { 0 });
    let (day, earliest): (String, String) =
        session.one(&format!("SELECT {}, {}", day(position), day(earliest))).await?;
    context.target.give_back(session);
    let is_old = |lane: &Lane| lane.date <= earliest || (lane.date <= day && lane.is_stamped.get().is_some());
    let mut lanes = context.changefeed.directory.lanes(|lane| is_day(&lane.date) && is_old(lane));
    lanes.sort_by(|one, other| other.date.cmp(&one.date));
    for lane in lanes {
        if is_there(context, &lane).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
