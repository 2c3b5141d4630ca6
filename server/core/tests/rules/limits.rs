//! The core's limits, at them and one past them.

use ddlgate_core::{limits::*, *};

use crate::player::Player;

fn feed_after(calls: &str) -> Feed {
    Player::after(calls.split("; ")).feed().clone()
}

fn ddl(position: usize, statement: Statement) -> RegisterDdl {
    let (id, statement) = (DdlId { position: Position(position as u64), ordinal: 0 }, statement.into());
    RegisterDdl { producer: ProducerId::default(), id, statement, also_changes: Vec::new() }
}

fn advance(feed: &mut Feed, watermark: u64) {
    let (resume_token, source_position, producer) = Default::default();
    feed.execute(&AdvanceWatermark {
        producer,
        watermark: Position(watermark),
        resume_token,
        source_position,
        anchors: Vec::new(),
    })
    .unwrap();
}

fn of_bytes(bytes: usize) -> Statement {
    let sql = format!("TRUNCATE t{}", " ".repeat(bytes - "TRUNCATE t".len()));
    Statement { sql, database: "d".into(), ..Statement::default() }
}

fn field_at_fault<Reply>(result: Result<Reply, Error>) -> Option<String> {
    match result {
        Ok(_) => None,
        Err(Error::LimitExceeded { field, .. } | Error::InvalidField { field, .. }) => Some(field),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn limits_are_exact_for_the_fields_of_a_statement() {
    let at_fault = |statement| field_at_fault(feed_after("feed mysql").execute(&ddl(1, statement)));
    let zone = |bytes| Statement { time_zone: "z".repeat(bytes).into(), ..of_bytes(10) };
    let ran_at = |seconds, nanos| Statement { execute_time: Some(Timestamp { seconds, nanos }), ..of_bytes(10) };
    assert_eq!([zone(NAME_BYTES), ran_at(0, 999_999_999)].map(at_fault), [None, None]);
    assert_eq!(at_fault(zone(NAME_BYTES + 1)).unwrap(), "statement.time_zone");
    for statement in [ran_at(0, 1_000_000_000), ran_at(i64::MAX, 0)] {
        assert_eq!(at_fault(statement).unwrap(), "statement.execute_time");
    }
    assert!(validate::key_count(KEYS_PER_CALL).is_ok() && validate::key_count(KEYS_PER_CALL + 1).is_err());
}

#[test]
fn limits_are_exact_for_the_statements_in_a_reply_and_in_a_page() {
    let mut feed = feed_after("feed mysql; tier x; tier y");
    // The name of its database counts too.
    let half_a_page = PAGE_BYTES / 2 - 1;
    (1..=2).for_each(|position| drop(feed.execute(&ddl(position, of_bytes(half_a_page))).unwrap()));
    feed.execute(&ddl(3, of_bytes(half_a_page + 1))).unwrap();
    advance(&mut feed, 3);

    let listed_from = |from| feed.list_ddls(&ListDdls { from: Position(from), ..Default::default() }).unwrap();
    assert_eq!([1, 2].map(|from| listed_from(from).items.len()), [2, 1]);
    let mut ask = |times| {
        let check = Player::default().check(&format!("check x seen=3: {}", vec!["ddl 1"; times].join(", ")));
        field_at_fault(feed.execute(&check))
    };
    let most = REPLY_STATEMENT_BYTES / (PAGE_BYTES / 2);
    assert_eq!([ask(most), ask(most + 1)], [None, Some("keys".into())]);
}

#[test]
fn limits_are_exact_for_tiers_and_added_agents() {
    let names = |count: usize| Vec::from_iter((0..count).map(|n| format!("a{n}"))).join(",");
    let mut feed = feed_after(&format!("feed mysql producers={0}; tier x consumers={0}", names(AGENTS - 1)));
    let mut add = |call: &str| field_at_fault(feed.execute(&Player::default().repair_of(call)));
    assert_eq!([add("add-producer last"), add("add-producer extra")], [None, Some("producer".into())]);
    assert_eq!([add("add x/last"), add("add x/extra")], [None, Some("consumer".into())]);

    let tier = |n: usize| {
        let (consumers, initial_checkpoint) = Default::default();
        CreateTier { tier: n.to_string().into(), mode: TierMode::Gated, consumers, initial_checkpoint }
    };
    assert_eq!((1..).take_while(|n| feed.execute(&tier(*n)).is_ok()).count(), TIERS - 1);
}

#[test]
fn limits_cut_the_locks_that_are_named_to_one_that_waits() {
    let (statement, (also_changes, request_id, holder, id, attempt)) = (of_bytes(10).into(), Default::default());
    let request = LockRequest { id, statement, also_changes, request_id, holder, attempt };
    let (claim, mut queue) = (feed_after("feed mysql").claim_lock(&request).unwrap().unwrap(), LockQueue::default());
    for before in 0..LOCKS_AHEAD + 3 {
        let ticket = queue.enter(claim.clone()).unwrap();
        let (named, has_more) = queue.ahead_of(ticket);
        assert_eq!((named.len(), has_more), (before.min(LOCKS_AHEAD), before > LOCKS_AHEAD));
    }
}

#[test]
fn limits_keep_a_large_command_off_the_threads_that_others_wait_for() {
    let feed = feed_after("feed mysql; tier x");
    let check = Player::default().check(&format!("check x: {}", vec!["ddl 1"; 1_000].join(", ")));
    let mark = MarkApplied { consumer: check.consumer.clone(), keys: check.keys.clone() };
    assert!(!feed.is_brief(&check) && !feed.is_brief(&mark) && !feed.is_brief(&ddl(1, of_bytes(100_000))));
}

#[test]
fn limits_cut_a_page_of_keys_by_the_bytes_of_their_names() {
    let (mut feed, name) = (feed_after("feed mysql; tier x"), "n".repeat(NAME_BYTES));
    let keys = Vec::from_iter((1..2_000).map(|n| format!("rows {name}.{name} {0} {0} {name}", 2 * n)));
    feed.execute(&Player::default().check(&format!("check x: {}", keys.join(", ")))).unwrap();
    let paging = Paging { size: PAGE_ITEMS, after: None };
    let page = feed.list_pending_keys(&ListPendingKeys { tier: "x".into(), consumer: "".into(), paging }).unwrap();
    assert_eq!(page.items.len(), PAGE_BYTES / (3 * NAME_BYTES));
}

#[test]
fn limits_cut_the_alters_of_a_status_and_say_that_more_follow() {
    let mut feed = feed_after("feed mariadb");
    for n in 1..=DEFAULT_PAGE_ITEMS + 1 {
        let RegisterDdl { producer, id, .. } = ddl(n, Statement::default());
        let statement = Statement { sql: format!("ALTER TABLE d.t{n} FORCE"), ..Statement::default() }.into();
        feed.execute(&StartAlter { producer, position: id.position, statement, origin_server: "1".into() }).unwrap();
    }
    advance(&mut feed, u64::MAX);
    let page = feed.status().unsettled_alters;
    assert_eq!((page.items.len(), page.next.is_some()), (DEFAULT_PAGE_ITEMS, true));
}

#[test]
fn limits_make_a_feed_forget_its_oldest_request() {
    let mut feed = feed_after("feed mysql");
    let claim = |feed: &Feed, n: usize| {
        let (statement, (also_changes, holder, id, attempt)) = (of_bytes(10).into(), Default::default());
        let request = LockRequest { id, statement, also_changes, request_id: n.to_string().into(), holder, attempt };
        feed.claim_lock(&request).unwrap().unwrap()
    };
    (0..=REMEMBERED_REQUESTS).for_each(|n| drop(feed.execute(&claim(&feed, n)).unwrap()));
    assert_eq!([1, 0].map(|n| feed.execute(&claim(&feed, n)).unwrap().reply.unwrap().in_doubt), [true, false]);
}
