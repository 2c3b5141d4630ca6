//! The progress that an ordered sink keeps in the target's progress database.

use std::collections::BTreeMap;

use ddlgate_change::Progress;

use crate::{
    Session, literal, quoted,
    sink::{ApplyError, ProgressSchema, ProgressStore, Result, Schemas, Target, TargetSession},
};

const ENTRIES_PER_STATEMENT: usize = 100;
/// A table that stays locked for longer is held, so that the others go on. No connection ends for being idle, since the
/// next process ends those that it finds.
const SETTINGS: &str = "lock_wait_timeout = 5, innodb_lock_wait_timeout = 5, wait_timeout = 2000000";

const SCHEMA: ProgressSchema = ProgressSchema {
    tables: &[
        (
            "positions",
            "tier INT NOT NULL PRIMARY KEY, epoch BIGINT UNSIGNED NOT NULL, commits BIGINT UNSIGNED NOT NULL, \
             incarnation VARBINARY(64) NOT NULL, position BIGINT UNSIGNED NOT NULL, ddls INT UNSIGNED NOT NULL",
        ),
        (
            "states",
            "tier INT NOT NULL, name VARBINARY(1040) NOT NULL, state MEDIUMBLOB NOT NULL, PRIMARY KEY (tier, name)",
        ),
        Schemas::ORIGINS,
    ],
    added_columns: &[],
};

/// The right to commit a tier's work, which lasts until it is taken again.
#[derive(Clone)]
pub struct Epoch {
    store: ProgressStore,
    number: u64,
}

impl Epoch {
    /// Finds the tier's records in the progress database, and makes them if it is new.
    pub async fn store(session: &mut Session, database: &str, (feed, tier): (&str, &str)) -> Result<ProgressStore> {
        loop {
            match ProgressStore::find(session, database, SCHEMA, feed, tier).await? {
                Some(store) => return Ok(store),
                None => ProgressStore::register(session, database, feed, tier, 0).await?,
            }
        }
    }

    /// Opens the tier's connection of this number for rows, and ends the one that an earlier process has left.
    pub async fn connection(target: &Target, store: &ProgressStore, number: usize) -> Result<TargetSession> {
        let mut session = target.connect().await?;
        target.lock(&mut session, &store.lock(format!("the rows of connection {number}"))).await?;
        session.run(&format!("SET {SETTINGS}, autocommit = 0")).await?;
        session.run(&format!("USE {}", quoted(&store.database))).await?;
        Ok(session)
    }

    /// Waits for any commit that is under way, fences all that would follow it, and reads the progress.
    pub async fn take(session: &mut Session, store: &ProgressStore) -> Result<(Self, Progress)> {
        let (positions, tier) = (store.table("positions"), store.tier_id());
        session.run("BEGIN").await?;
        session
            .run(&format!(
                "INSERT INTO {positions} VALUES ({tier}, 1, 0, '', 0, 0) ON DUPLICATE KEY UPDATE epoch = epoch + 1"
            ))
            .await?;
        let own = format!("SELECT epoch, incarnation, position, ddls FROM {positions} WHERE tier = {tier}");
        let (number, incarnation, position, ddls) = session.one(&own).await?;
        let states = format!("SELECT name, state FROM {} WHERE tier = {tier}", store.table("states"));
        let tables = BTreeMap::from_iter(session.rows::<(String, String)>(&states).await?);
        session.run("COMMIT").await?;
        Ok((Self { store: store.clone(), number }, Progress { incarnation, position, ddls, tables }))
    }

    /// Stores the progress in the session's transaction, and commits that.
    pub async fn commit(
        &self,
        session: &mut Session,
        Progress { incarnation, position, ddls, tables }: &Progress,
    ) -> Result<()> {
        let (positions, states, tier) =
            (self.store.table("positions"), self.store.table("states"), self.store.tier_id());
        let values = format!(
            "commits = commits + 1, incarnation = {}, position = {position}, ddls = {ddls}",
            literal(incarnation)
        );
        session
            .run(&format!("UPDATE {positions} SET {values} WHERE tier = {tier} AND epoch = {}", self.number))
            .await?;
        if session.connection.affected_rows() != 1 {
            return Err(ApplyError::Disconnected(
                "another process has taken over the tier's progress on the target".into(),
            ));
        }
        let (deleted, saved): (Vec<_>, Vec<_>) = tables.iter().partition(|(_, state)| state.is_empty());
        for entries in deleted.chunks(ENTRIES_PER_STATEMENT) {
            let names = Vec::from_iter(entries.iter().map(|(name, _)| literal(name))).join(", ");
            session.run(&format!("DELETE FROM {states} WHERE tier = {tier} AND name IN ({names})")).await?;
        }
        for entries in saved.chunks(ENTRIES_PER_STATEMENT) {
            let rows = entries.iter().map(|(name, state)| format!("({tier}, {}, {})", literal(name), literal(state)));
            session.run(&format!("REPLACE INTO {states} VALUES {}", Vec::from_iter(rows).join(", "))).await?;
        }
        Ok(session.run("COMMIT").await?)
    }
}
