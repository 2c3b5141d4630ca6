//! What a tier's watch promises, held against what `CheckKeys` answers.

use ddlgate_core::*;

use crate::player::Player;

fn table(name: &str) -> TableName {
    let (database, name) = name.split_once('.').unwrap();
    TableName { database: database.into(), name: name.into() }
}

/// For each table: what the watch promises, and what a call gives.
fn promised_and_given(feed: &Feed, tier: &str, consumer: &str, tables: &[&str]) -> Vec<(Position, Position)> {
    let Clearance { clear_through, held_tables } = feed.tier_state(&tier.into()).unwrap().clearance;
    let promised = |table: TableName| {
        let database = TableName { name: "".into(), ..table.clone() };
        [table, database].iter().filter_map(|name| held_tables.get(name).copied()).fold(clear_through, Position::min)
    };
    let at = Position(feed.status().compacted_through.0 + 1);
    let rows = |table| Key::Rows(RowsKey { table, first: at, last: at, lane: "".into() });
    let check = CheckKeys {
        consumer: ConsumerId { tier: tier.into(), name: consumer.into(), ..Default::default() },
        keys: tables.iter().map(|name| rows(table(name))).collect(),
        dry_run: true,
        ..Default::default()
    };
    let decisions = feed.clone().execute(&check).unwrap().reply.decisions;
    tables.iter().zip(decisions).map(|(name, decision)| (promised(table(name)), decision.clear_through)).collect()
}

/// Within its limits the watch is exact, for the tables given and for two that no statement names.
pub fn hold_against_check_keys(feed: &Feed, tier: &str, consumer: &str, tables: &[&str]) {
    let tables = [tables, &["d.unnamed", "unnamed.t"]].concat();
    for (name, (promised, given)) in tables.iter().zip(promised_and_given(feed, tier, consumer, &tables)) {
        assert_eq!(promised, given, "{name}");
    }
}

/// No change to a tier's state goes untold, and no key that its consumer did not declare comes as routine.
pub fn hold_reach_against_the_change(before: &Feed, after: &Feed, notify_scope: Option<&NotifyScope>, agent: &str) {
    let (tier, consumer) = agent.split_once('/').unwrap_or((agent, ""));
    let [old, new] = [before, after].map(|feed| feed.tier_state(&tier.into()).unwrap());
    let notify_scope =
        notify_scope.filter(|notify_scope| notify_scope.only_tier.as_ref().is_none_or(|only| only == tier));
    assert!(notify_scope.is_some() || old == new, "the watch of {tier} was not told");

    let list = ListPendingKeys { tier: tier.into(), consumer: consumer.into(), paging: Paging::default() };
    let [old_keys, new_keys] = [before, after].map(|feed| feed.list_pending_keys(&list).unwrap().items);
    let has_work = new_keys.iter().any(|key| !matches!(key, Key::Rows(_) | Key::File(_)) && !old_keys.contains(key));
    let is_told =
        notify_scope.is_some_and(|notify_scope| !notify_scope.is_routine) || old.last_stable_ddl != new.last_stable_ddl;
    assert!(is_told || !has_work, "{agent} was not told of its work");
}

fn feed_with(statements: impl Iterator<Item = String>) -> Feed {
    let mut player = Player::default();
    player.call("feed mariadb");
    player.call("tier x");
    let mut feed = player.feed().clone();
    for (position, sql) in (1..).map(Position).zip(statements) {
        let statement = Statement { sql, database: "d".into(), ..Default::default() }.into();
        let (producer, id) = (ProducerId::default(), DdlId { position, ordinal: 0 });
        feed.execute(&RegisterDdl { producer, id, statement, also_changes: Vec::new() }).unwrap();
    }
    let (producer, resume_token, source_position) = Default::default();
    feed.execute(&AdvanceWatermark {
        producer,
        watermark: Position(100_000),
        resume_token,
        source_position,
        anchors: Vec::new(),
    })
    .unwrap();
    feed
}

fn numbers(feed: &Feed, tables: &[&str]) -> Vec<(u64, u64)> {
    promised_and_given(feed, "x", "", tables).into_iter().map(|(promised, given)| (promised.0, given.0)).collect()
}

#[test]
fn past_the_limit_of_tables_it_promises_less() {
    let feed = feed_with((1..=300).map(|n| format!("TRUNCATE t{n}")));
    assert_eq!(feed.tier_state(&"x".into()).unwrap().clearance.held_tables.len(), limits::HELD_TABLES);
    let tables = ["d.t1", "d.t256", "d.t257", "d.t300", "d.u"];
    assert_eq!(numbers(&feed, &tables), [(1, 1), (256, 256), (257, 257), (257, 300), (257, 100_000)]);

    let many: Vec<String> = (1..=300).map(|n| format!("t{n}")).collect();
    let feed = feed_with(["TRUNCATE a".into(), format!("DROP TABLE {}", many.join(", "))].into_iter());
    assert_eq!(numbers(&feed, &["d.a", "d.t300", "d.u"]), [(1, 1), (2, 2), (2, 100_000)]);
}

#[test]
fn it_steps_over_applied_ddls_but_not_for_ever() {
    let last = limits::CLEARANCE_DDLS as u64 + 5;
    let mut feed = feed_with((1..=last).map(|n| format!("TRUNCATE t{n}")));
    let consumer = ConsumerId { tier: "x".into(), ..Default::default() };
    for position in (2..=last).map(Position) {
        let keys = vec![Key::Ddl(DdlId { position, ordinal: 0 })];
        let check = CheckKeys { consumer: consumer.clone(), keys: keys.clone(), ..Default::default() };
        feed.execute(&CheckKeys { seen_through: Position(last), ..check }).unwrap();
        feed.execute(&MarkApplied { consumer: consumer.clone(), keys }).unwrap();
    }
    assert_eq!(numbers(&feed, &["d.t1", "d.t2"]), [(1, 1), (last - 4, 100_000)]);
}
