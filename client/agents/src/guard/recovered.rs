//! The ALTERs that a primary's crash recovery completed, and what each means for its direct replica.
//!
//! MariaDB logs such an ALTER without a time and without the flag of a DDL. So an optimistic applier runs it beside the
//! transactions that follow. It then hangs, or stops with error 1677, or lets one of them commit first and stops with
//! error 1950. Only the last does lasting harm: the ALTER is then missing from the replica's own log.

use std::{sync::Arc, time::Duration};

use ddlgate_binlog::{GtidPosition, POSITIONS_PER_TRANSACTION, gtid::Gtid};
use ddlgate_client::{Client, Condition, ConditionKind, Statement, TierState, Watch};
use ddlgate_mysql::quoted;
use ddlgate_sql::mask_passwords;
use tokio::time::timeout;

use super::{
    Options, logged,
    server::{Replica, Snapshot},
};
use crate::error::Result;

/// The applier's rows do not fit the table, since they were read before the ALTER had run.
const ROWS_DO_NOT_FIT: u16 = 1677;
const GTID_OUT_OF_ORDER: u16 = 1950;
/// No ALTER is overtaken by more transactions than this.
const LOOK_BACK: u64 = 10_000 * POSITIONS_PER_TRANSACTION;
/// The receiver must be watched even while the coordinator is away.
const ANSWERS_WITHIN: Duration = Duration::from_secs(2);
/// A cure has room for a statement of so many bytes.
const LONGEST_QUOTED: usize = 6 << 10;

pub(super) enum Remedy {
    None,
    /// A serial applier gets through this ALTER.
    Serial(Gtid),
    /// What a person has to do.
    ByHand(Condition),
}

pub(super) struct RecoveredAlters<'a> {
    client: &'a Client,
    feed: &'a str,
    watch: Watch<TierState>,
    /// The tier as it was when the DDLs were last listed.
    listed: Option<Arc<TierState>>,
    /// Those that the replica has not left behind in good order, oldest first.
    open: Vec<(Gtid, Statement)>,
}

impl<'a> RecoveredAlters<'a> {
    pub fn new(client: &'a Client, options: &'a Options) -> Self {
        let watch = client.watch_tier(&options.feed, &options.tier);
        Self { client, feed: &options.feed, watch, listed: None, open: Vec::new() }
    }

    /// The end of the last transaction that the producer has read, or 0 if that is not known.
    pub fn feed_position(&self) -> u64 {
        self.watch.latest().map_or(0, |tier| tier.stable_watermark - tier.stable_watermark % POSITIONS_PER_TRANSACTION)
    }

    pub fn has_news(&self) -> bool {
        let revision = |tier: &TierState| (tier.incarnation.clone(), tier.work_revision);
        !self.open.is_empty() || self.watch.latest().as_deref().map(revision) != self.listed.as_deref().map(revision)
    }

    /// For a replica that none of them can harm.
    pub fn pass_over_all(&mut self) {
        (self.listed, self.open) = (self.watch.latest(), Vec::new());
    }

    pub async fn is_ahead_of(&mut self, applied: &GtidPosition) -> bool {
        self.list_new(applied).await;
        self.open.iter().any(|(gtid, _)| !applied.contains(*gtid))
    }

    pub async fn remedy(&mut self, replica: &mut Replica, applied: &GtidPosition) -> Result<Remedy> {
        self.list_new(applied).await;
        if self.open.is_empty() {
            return Ok(Remedy::None);
        }
        let snapshot = replica.snapshot().await?;
        let Some(applier) = &snapshot.applier else { return Ok(Remedy::None) };
        for (gtid, statement) in &self.open {
            let (is_applied, workers) = (snapshot.applied.contains(*gtid), snapshot.matching_workers(statement));
            // One that is at work is left alone, and one that is overtaken would be lost if it were interrupted.
            let may_be_stopped = workers.is_empty() || workers.iter().any(|worker| worker.is_stuck());
            match applier.error_code {
                GTID_OUT_OF_ORDER if applier.gtid_in_error == Some(*gtid) => {
                    return Ok(Remedy::ByHand(advice(gtid, statement)));
                }
                ROWS_DO_NOT_FIT if is_applied && !snapshot.has_overtaken(*gtid) => return Ok(Remedy::Serial(*gtid)),
                0 if applier.is_running && !is_applied && may_be_stopped => return Ok(Remedy::Serial(*gtid)),
                _ => {}
            }
        }
        // The position can pass an ALTER that is still at work, and an error can follow one that is done.
        let has_gone_well = |gtid: Gtid, statement: &Statement| {
            let has_gone_on = snapshot.has_overtaken(gtid) || snapshot.applied.contains(gtid) && snapshot.is_drained();
            applier.is_running
                && applier.error_code == 0
                && has_gone_on
                && snapshot.matching_workers(statement).is_empty()
        };
        self.open.retain(|(gtid, statement)| !has_gone_well(*gtid, statement));
        Ok(Remedy::None)
    }

    async fn list_new(&mut self, applied: &GtidPosition) {
        let Some(tier) = self.watch.latest() else { return };
        let listed = self.listed.as_ref().filter(|listed| listed.incarnation == tier.incarnation);
        if listed.is_some_and(|listed| listed.work_revision == tier.work_revision) || !self.watch.is_connected() {
            return;
        }
        let from =
            listed.map_or(0, |listed| listed.stable_watermark + 1).max(applied.position().saturating_sub(LOOK_BACK));
        let recovered = logged::recovered_alters(self.client, self.feed, from);
        let Ok(Ok(recovered)) = timeout(ANSWERS_WITHIN, recovered).await else { return };
        if listed.is_none() {
            self.open.clear();
        }
        let watched = recovered.into_iter().filter(|alter| alter.position <= tier.stable_watermark);
        self.open.extend(watched.filter_map(|alter| Some((alter.gtid?, alter.statement))));
        self.listed = Some(tier);
    }
}

impl Snapshot {
    /// Whether the replica has applied a later transaction of this one's domain.
    pub fn has_overtaken(&self, gtid: Gtid) -> bool {
        let mut applied = self.applied.gtids();
        gtid.in_domain()
            .is_some_and(|gtid| applied.any(|last| last.domain == gtid.domain && last.sequence > gtid.sequence))
    }
}

fn advice(gtid: &Gtid, alter: &Statement) -> Condition {
    let cause = format!(
        "The applier has run the recovered ALTER {gtid} and stopped with error {GTID_OUT_OF_ORDER}, so the replica's own log \
         lacks that ALTER for good. Leave the applier stopped."
    );
    let database =
        if alter.database.is_empty() { String::new() } else { format!("USE {};\n", quoted(&alter.database)) };
    // Every role reads a cure, and a statement that is cut or masked must not look like one that can be run.
    let sql = if alter.sql.len() <= LONGEST_QUOTED && mask_passwords(&alter.sql) == alter.sql {
        format!("{};", alter.sql)
    } else {
        format!("-- The statement of {gtid}, from the primary's log.")
    };
    let cure = format!(
        "On each replica below this one, from the top down, wait until it has applied all that its source has, and run:\n\
         SET sql_log_bin = 0;\n{database}{sql}\nThen run START SLAVE on this one."
    );
    Condition::new(ConditionKind::GuardHoldsBack, cause, cure).with_error(GTID_OUT_OF_ORDER).needing_person()
}
