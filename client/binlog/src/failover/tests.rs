use ddlgate_mysql::replication::{Link, LinkState};
use uuid::Uuid;

use super::{
    FailoverState, Progress,
    choice::{Passed, choose},
    executed::{Writer, tests::executed},
    server::Server,
};

/// `ID GTIDS [ro] [LINK…]`. A link is `up=ID`, `retrying=ID`, `stopped=ID` or `named=ID`.
fn server(text: &str) -> Server {
    let words: Vec<&str> = text.split(' ').collect();
    let (id, executed) = (words[0].parse().unwrap(), executed(words[1]));
    let link = |word: &&str| {
        let (kind, source_id) = word.split_once('=')?;
        let state = match kind {
            "retrying" => LinkState::Retrying,
            "stopped" => LinkState::Stopped,
            _ => LinkState::Connected,
        };
        Some(Link {
            name: if kind == "named" { kind } else { "" }.into(),
            source_id: source_id.parse().unwrap(),
            state,
        })
    };
    Server {
        id,
        writer: if executed.end.is_of_mysql() { Writer::Uuid(Uuid::from_u128(id.into())) } else { Writer::Id(id) },
        is_read_only: words.contains(&"ro"),
        logs_what_it_applies: true,
        logged: executed.end.clone(),
        executed,
        links: Some(words.iter().filter_map(link).collect()),
    }
}

/// The id of the chosen server, or why the last one was passed over. `?` is a server that does not answer.
fn chosen(feed: &str, failover: &str, servers: &[&str]) -> Result<u32, Passed> {
    let (feed, mut failover) = (executed(feed), failover.parse::<FailoverState>().unwrap());
    failover.learn_writers(&feed, &feed.end);
    let answered: Vec<Server> = servers.iter().filter(|text| **text != "?").map(|text| server(text)).collect();
    let progress = Progress { at: feed.end, failover };
    let choice = choose(&answered.iter().collect::<Vec<_>>(), &progress, answered.len() == servers.len());
    choice.chosen.map(|n| answered[n].id).ok_or(*choice.passed.last().unwrap())
}

#[test]
fn a_leader_that_is_gone_is_replaced_only_by_a_server_that_was_promoted_and_writes() {
    for (feed, b, expected) in [
        ("0-1-10", "2 0-1-15 up=1", Err(Passed::Idle)),
        ("0-1-10", "2 0-1-8 retrying=1", Err(Passed::Idle)),
        ("0-1-10", "2 0-1-10", Err(Passed::Idle)),
        ("0-1-10", "2 0-1-10,0-2-11", Ok(2)),
        ("0-1-10", "2 0-1-8,0-2-10", Ok(2)),
        ("0-1-10", "2 0-1-10,2-2-1", Ok(2)),
        ("0-1-10", "2 0-1-10,0-2-11 retrying=1", Ok(2)),
        ("0-1-10", "2 0-1-10,0-2-11,5-9-3 named=9", Ok(2)),
        ("0-1-10", "2 0-1-10,0-2-11 ro", Err(Passed::ReadOnly)),
        ("0-1-10", "2 0-1-10,0-2-11 up=1", Err(Passed::Attached)),
        ("0-1-10", "2 0-1-10,0-2-11 up=7", Err(Passed::Attached)),
        ("0-1-10", "2 0-1-10,2-2-1 retrying=1", Err(Passed::Attached)),
        ("0-1-10", "2 0-2-99", Err(Passed::Unrelated)),
        ("0-1-10,2-2-3", "2 2-2-4", Err(Passed::LeftBehind)),
        ("0-2-8,0-1-10", "2 0-1-5,0-2-9", Err(Passed::LeftBehind)),
        ("0-2-8,0-1-10", "2 0-1-9,0-2-10", Ok(2)),
        ("A:1-10", "2 A:1-9,B:1", Ok(2)),
        ("A:1-10", "2 A:1-10,B:1 stopped=1", Ok(2)),
        ("A:1-10", "2 A:1-10,B:1 retrying=1", Err(Passed::Attached)),
        ("A:1-10,B:1-5", "2 B:1-6", Err(Passed::LeftBehind)),
    ] {
        assert_eq!(chosen(feed, "source=1", &["?", b]), expected, "{feed} {b}");
    }
}

#[test]
fn a_leader_that_answers_is_left_only_when_it_has_given_way() {
    for (a, b, expected) in [
        ("1 0-1-10", "2 0-1-10,0-2-11 up=1", Ok(1)),
        ("1 0-1-10", "2 0-1-10,0-2-11 stopped=1", Ok(1)),
        ("1 0-1-12", "2 0-1-10,0-2-11", Ok(1)),
        ("1 0-1-12 ro", "2 0-1-10,0-2-11", Ok(2)),
        ("1 0-1-10", "2 0-1-10,0-2-11", Ok(2)),
        ("1 0-1-10,0-2-11 up=2", "2 0-1-10,0-2-11 up=1", Ok(2)),
        ("1 0-1-10,2-2-1 up=2", "2 0-1-10,2-2-1 up=1", Ok(1)),
        ("1 0-1-8", "2 0-1-10 up=1", Ok(1)),
        ("1 0-1-8 ro", "2 0-1-10 up=1", Err(Passed::Idle)),
    ] {
        assert_eq!(chosen("0-1-10", "source=1", &[a, b]), expected, "{a} {b}");
    }
}

#[test]
fn the_writer_of_what_came_through_the_leader_takes_over() {
    let ring = ["1 0-1-10,0-2-11 up=2", "2 0-1-10,0-2-11 up=1"];
    assert_eq!(chosen("0-1-10,0-2-11", "source=1;heir=2", &ring), Ok(2));
    assert_eq!(chosen("0-1-10,0-2-11", "source=2", &ring), Ok(2));
    for (a, expected) in [("1 A:1,B:1 up=2", 1), ("1 A:1,B:1 ro up=2", 2)] {
        assert_eq!(chosen("A:1,B:1", "source=1;heir=2", &[a, "2 A:1,B:1 up=1"]), Ok(expected));
    }
}

#[test]
fn a_relay_is_left_for_the_primary_above_it() {
    assert_eq!(chosen("0-1-10", "source=3", &["3 0-1-10 up=2", "1 0-1-10"]), Ok(1));
    assert_eq!(chosen("0-1-10,0-3-11", "source=3", &["3 0-1-10,0-3-11 up=2", "1 0-1-10"]), Ok(3));
}

#[test]
fn of_two_that_were_promoted_only_one_that_has_all_of_the_other_will_do() {
    let b = "2 0-1-10,0-2-11";
    assert_eq!(chosen("0-1-10", "source=1", &["?", b, "3 0-1-10,0-2-11,0-3-12"]), Ok(3));
    assert_eq!(chosen("0-1-10", "source=1", &["?", b, "3 0-1-10,0-3-11"]), Err(Passed::Rival));
    assert_eq!(chosen("0-1-8", "", &["1 0-1-10", "2 0-1-8,0-2-9"]), Err(Passed::Rival));
}

#[test]
fn a_new_feed_begins_on_the_primary_in_whatever_order_they_are_given() {
    for (servers, expected) in [
        (["2 0-1-5 up=1", "1 0-1-5"], Ok(1)),
        (["?", "2 0-1-5 retrying=1"], Err(Passed::Idle)),
        (["?", "2 0-1-5 up=1"], Err(Passed::Idle)),
        (["2 0-1-5 up=1", "1 0-1-5 up=2"], Ok(1)),
        (["2 0-9-5 up=1", "1 0-9-5 up=9"], Ok(1)),
        (["2 A:1-5 ro up=1", "1 A:1-5 up=2"], Ok(1)),
    ] {
        assert_eq!(chosen("", "", &servers), expected, "{servers:?}");
    }
}

#[test]
fn a_failover_survives_as_text_whatever_its_file_is_called() {
    let text = "source=1;heir=2;earlier=0-3-4,1-3-1;time=77;landmark=5:6:7:8:a b;c=d.000001";
    assert_eq!(text.parse::<FailoverState>().unwrap().to_string(), text);
    assert!("source=x".parse::<FailoverState>().is_err());
}
