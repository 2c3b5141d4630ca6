//! Using a feed as a coordinator would. A refusal is as good as an answer.

use std::{sync::Arc, time::Duration};

use ddlgate_core::*;

const NOW: Timestamp = Timestamp { seconds: 1_800_000_000, nanos: 0 };
/// Of agents, tables and the like. With more, the target itself would take time out of proportion.
const FEW: usize = 4;

pub fn assert_survives_restart(feed: &Feed) {
    let loaded = Feed::load(feed.records_after(&[])).expect("a feed's own records can be loaded");
    assert!(loaded.records_after(&[]).eq(feed.records_after(&[])), "a restart changes the records");
}

pub fn read_catalog(feed: &Feed) {
    let tables = feed.list_tables(&ListTables::default()).map_or(Vec::new(), |(page, _)| page.items);
    for VersionView { name, uid, .. } in tables.into_iter().take(FEW) {
        _ = feed.list_versions(&Subject::Uid(uid.unwrap_or_default()), &Paging::default());
        let versions = feed.list_versions(&Subject::Name(name.clone()), &Paging::default());
        for old in versions.iter().flat_map(|page| &page.items).take(FEW) {
            _ = feed.projection(&name, old.version, Position::ZERO);
        }
    }
}

pub fn read_everything(feed: &Feed) {
    read_catalog(feed);
    feed.progress_sample();
    _ = feed.list_alters(&ListAlters::default());
    _ = feed.list_ddls(&ListDdls::default());
    _ = feed.list_audit_entries(&Paging::default());
    for tier in feed.metrics().status.tiers.iter().take(FEW) {
        _ = feed.tier_state(&tier.name);
    }
}

pub fn repair<A>(action: A) -> Repair<A> {
    Repair { action, operator: "fuzzer".into(), reason: "none".into(), dry_run: false, now: NOW }
}

pub fn restore(feed: &mut Feed) -> bool {
    feed.execute(&repair(Restore { new_incarnation: "restored".into(), now: NOW })).is_ok()
}

/// The producers report a crash and some DDLs, and move on.
pub fn produce(feed: &mut Feed) {
    let status = feed.status();
    let last = status.producers.iter().map(|producer| producer.reached.0).max().unwrap_or_default();
    let at = |step| Position(last.saturating_add(step));
    let statement = |sql: String| Arc::new(Statement { sql, database: "d".into(), ..Statement::default() });
    let tables = feed.list_tables(&ListTables::default()).map_or(Vec::new(), |(page, _)| page.items);
    let changes = tables.iter().take(FEW).map(|table| {
        format!("ALTER TABLE `{}`.`{}` ADD fresh INT DEFAULT 1, ADD KEY (fresh)", table.name.database, table.name.name)
    });
    let changes: Vec<_> = changes.chain(["CREATE TABLE fresh (a INT)".into()]).map(statement).collect();
    _ = feed.execute(&ReportCrash { origin_server: "1".into(), last_position: status.stable_watermark });
    for AgentStatus { name, .. } in status.producers.into_iter().take(FEW) {
        let Ok(joined) = feed.execute(&JoinProducer { producer: name.clone(), now: NOW }) else { continue };
        let producer = || ProducerId { name: name.clone(), epoch: joined.reply.epoch };
        for (ordinal, statement) in (0..).zip(changes.iter().cloned()) {
            let id = DdlId { position: at(1), ordinal };
            _ = feed.execute(&RegisterDdl { producer: producer(), id, statement, also_changes: Vec::new() });
        }
        for alter in status.unsettled_alters.items.iter().take(1) {
            let (start, statement) = (alter.start, alter.statement.clone());
            _ = feed.execute(&CommitAlter { producer: producer(), position: at(2), start, statement });
        }
        let statements = vec![statement("CREATE TABLE imported (a INT)".into())];
        _ = feed.execute(&ImportSchema { producer: producer(), position: at(3), statements });
        let (resume_token, source_position) = Default::default();
        _ = feed.execute(&AdvanceWatermark {
            producer: producer(),
            watermark: at(50),
            resume_token,
            source_position,
            anchors: Vec::new(),
        });
    }
}

/// Each consumer asks about its pending keys, and marks them.
pub fn consume(feed: &mut Feed) {
    let Status { tiers, stable_watermark: seen_through, .. } = feed.status();
    for TierStatus { name: tier, consumers, .. } in tiers.into_iter().take(FEW) {
        for AgentStatus { name, .. } in consumers.into_iter().take(FEW) {
            let join = JoinConsumer { tier: tier.clone(), consumer: name.clone(), now: NOW };
            let list = ListPendingKeys { tier: tier.clone(), consumer: name.clone(), paging: Paging::default() };
            let (Ok(joined), Ok(pending)) = (feed.execute(&join), feed.list_pending_keys(&list)) else { continue };
            let consumer = ConsumerId { tier: tier.clone(), name, epoch: joined.reply.epoch };
            for key in pending.items.into_iter().take(4 * FEW) {
                let (consumer, keys) = (consumer.clone(), vec![key]);
                let check = CheckKeys { consumer, keys, seen_through, will_wait: true, ..CheckKeys::default() };
                _ = feed.execute(&check);
                _ = feed.execute(&MarkApplied { consumer: check.consumer, keys: check.keys });
            }
        }
    }
}

/// Repairs that are undone, so that each meets the feed as it was.
pub fn try_repairs(feed: &mut Feed) {
    fn dry<A>(action: A) -> Repair<A> {
        Repair { dry_run: true, ..repair(action) }
    }
    let status = feed.status();
    let position = Position(status.stable_watermark.0 / 2);
    let to = RewindPoint { position, new_incarnation: "rewound".into(), ..RewindPoint::default() };
    _ = feed.execute(&dry(Rewind { to, incarnation: Name::default() }));
    for DdlView { id, .. } in status.ddls_not_understood.items.into_iter().take(1) {
        _ = feed.execute(&dry(Fix::NameDdlTables { id, tables: Vec::new() }));
    }
    for tier in status.tiers.into_iter().take(FEW).map(|tier| tier.name) {
        _ = feed.execute(&dry(ResetTier { tier: tier.clone(), request_id: "reset".into(), ..ResetTier::default() }));
        _ = feed.execute(&dry(Fix::DeleteTier { tier }));
    }
}

pub fn compact(feed: &mut Feed) {
    let step = CompactionStep { retention: Some(Duration::ZERO), now: NOW };
    while feed.execute(&step).is_ok_and(|more| more.reply) {}
}
