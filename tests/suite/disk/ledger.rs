//! Writers that remember what was acknowledged, and the check that a server holds just that.

use std::{cell::Cell, time::Duration};

use ddlgate_client::{Client, ConsumerName, Dialect, FeedOptions, Key, Table, TierMode, TierOptions};
use ddlgate_core::limits;
use ddlgate_proto::v1::{AdvanceWatermarkRequest, CheckKeysRequest, MarkAppliedRequest, RegisterDdlRequest, Statement};
use ddlgate_tests::*;
use tonic::Status;

use crate::raw::{Raw, TIER, check, rows};

/// Each feed with the size of its statements.
const FEEDS: [(&str, usize); 2] = [("small", 100), ("large", limits::STATEMENT_BYTES)];
/// Enough for several parts.
const BATCH_KEYS: usize = 2_000;

/// Each writer takes steps in pairs: it registers and advances, or declares and marks. These count the steps done.
#[derive(Default)]
pub struct Ledger {
    ddl_steps: [Cell<u64>; 2],
    batch_steps: Cell<u64>,
    pub acknowledged: Cell<u64>,
}

fn sql(position: u64, bytes: usize) -> String {
    let start = format!("CREATE OR REPLACE TABLE d.t (c{position} INT) /*");
    format!("{start}{}*/", " ".repeat(bytes - start.len() - 2))
}

async fn register(raw: &Raw, (feed, bytes): (&str, usize), position: u64) -> Result<bool, Status> {
    let statement = Some(Statement { sql: sql(position, bytes), ..Default::default() });
    let request = RegisterDdlRequest { feed: feed.into(), position, statement, ..Default::default() };
    Ok(raw.producer().register_ddl(request).await?.get_ref().already_registered)
}

impl Ledger {
    pub async fn create(client: &Client) -> Self {
        for feed in FEEDS.map(|(feed, _)| feed).into_iter().chain([FEED]) {
            client.create_feed(feed, &FeedOptions::new(Dialect::Mariadb)).await.unwrap();
        }
        client.create_tier(FEED, TIER, &TierOptions::new(TierMode::Gated)).await.unwrap();
        client.join_producer(FEED, "").await.unwrap().advance_watermark(u64::MAX, "").await.unwrap();
        Self::default()
    }

    pub fn small_ddls(&self) -> u64 {
        self.ddl_steps[0].get() / 2
    }

    /// Each writer stops after so many steps, or when its call fails.
    pub async fn write(&self, raw: &Raw, small_steps: u64, large_steps: u64) {
        let _ = tokio::join!(
            self.write_ddls(raw, 0, small_steps),
            self.write_ddls(raw, 1, large_steps),
            self.write_batches(raw, large_steps)
        );
    }

    async fn write_ddls(&self, raw: &Raw, writer: usize, most_steps: u64) -> Result<(), Status> {
        let (steps, feed) = (&self.ddl_steps[writer], FEEDS[writer]);
        for _ in 0..most_steps {
            let position = steps.get() / 2 + 1;
            if steps.get().is_multiple_of(2) {
                register(raw, feed, position).await?;
            } else {
                let request =
                    AdvanceWatermarkRequest { feed: feed.0.into(), watermark: position, ..Default::default() };
                raw.producer().advance_watermark(request).await?;
            }
            self.count(steps);
        }
        Ok(())
    }

    async fn write_batches(&self, raw: &Raw, most_steps: u64) -> Result<(), Status> {
        for _ in 0..most_steps {
            let position = self.batch_steps.get() / 2 + 1;
            let keys = (0..BATCH_KEYS).map(|n| rows(&format!("{n:0250}"), position)).collect();
            let request = check(keys, position, Duration::ZERO);
            if self.batch_steps.get().is_multiple_of(2) {
                raw.check(request).await?;
            } else {
                let CheckKeysRequest { feed, tier, keys, .. } = request;
                raw.consumer().mark_applied(MarkAppliedRequest { feed, tier, keys, ..Default::default() }).await?;
            }
            self.count(&self.batch_steps);
        }
        Ok(())
    }

    fn count(&self, steps: &Cell<u64>) {
        steps.update(|steps| steps + 1);
        self.acknowledged.update(|count| count + 1);
    }

    /// A writer's last call may have taken effect unacknowledged. What a reply has shown counts as acknowledged too.
    pub async fn verify(&self, gate: &Gate) {
        let (client, raw) = (&gate.client, Raw::to(gate));
        let settle = |steps: &Cell<u64>, found: u64| {
            let known = steps.replace(found);
            assert!((known..=known + 1).contains(&found), "acknowledged_writes_are_durable: {found} steps of {known}");
        };
        for (steps, (feed, bytes)) in self.ddl_steps.iter().zip(FEEDS) {
            let status = client.status(feed).await.unwrap();
            let stable = status.stable_watermark;
            settle(steps, 2 * stable + u64::from(register(&raw, (feed, bytes), stable + 1).await.unwrap()));
            steps.set(2 * stable + 1);

            let kept = client.kept_ddls(feed, 0).await.unwrap().into_iter().map(|ddl| ddl.statement.unwrap().sql);
            let is_whole = kept.eq((status.compacted_through + 1..=stable).map(|position| sql(position, bytes)));
            assert!(is_whole, "acknowledged_writes_are_durable: the DDLs of {feed}");
            if stable > 0 {
                let schema = client.schema(feed, &Table::new("d", "t"), stable).await.unwrap();
                assert_eq!(schema.columns[0].name, format!("c{stable}"), "change_sets_are_atomic");
            }
        }
        let declared = gate.status().await.tiers[0].consumers[0].seen_through;
        let pending = client.pending_keys(&ConsumerName::new(FEED, TIER), usize::MAX).await.unwrap();
        let is_last_batch = |key: &Key| matches!(key, Key::Rows(rows) if rows.first_position == declared);
        let is_whole = [0, BATCH_KEYS].contains(&pending.len()) && pending.iter().all(is_last_batch);
        assert!(is_whole, "change_sets_are_atomic: {} keys at {declared}", pending.len());
        settle(&self.batch_steps, 2 * declared - u64::from(!pending.is_empty()));
    }
}
