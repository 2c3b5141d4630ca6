use std::collections::BTreeSet;

use super::*;

const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
const B: &str = "7e11fa47-71ca-11e1-9e33-c80aa9429562";

/// `A:` and `B:` stand for two servers.
fn spelled_out(text: &str) -> String {
    text.replace("A:", &format!("{A}:")).replace("B:", &format!("{B}:"))
}

pub fn at(text: &str) -> GtidPosition {
    spelled_out(text).parse().unwrap()
}

pub fn gtid(text: &str) -> Gtid {
    spelled_out(text).parse().unwrap()
}

#[test]
fn each_spelling_has_its_position_and_prints_as_the_server_does() {
    for (text, position, printed) in [
        ("", 0, ""),
        ("0-1-12", 120, "0-1-12"),
        ("2-7-3,\n0-1-12", 150, "0-1-12,2-7-3"),
        ("B:9,\nA:Tag:1-2, A:4-5:1-4:7:_z:3", 100, "A:1-5:7:_z:3:tag:1-2,B:9"),
        ("B:only:4", 10, "B:only:4"),
        ("bin.000007:1234", (7 << 32) + 1234, "bin.000007:1234"),
        ("my.host-bin.1000000:4", (1_000_000 << 32) + 4, "my.host-bin.1000000:4"),
    ] {
        assert_eq!((at(text).position(), at(text).to_string()), (position, spelled_out(printed)));
    }
}

#[test]
fn passing_an_event_is_decided_by_its_own_gtid() {
    for (reached, within, beyond) in [
        ("0-1-500,1-1-2", "1-9-2", ["1-1-3", "2-1-1", "A:1"]),
        ("A:1-500:502:t:1,B:2", "A:t:1", ["A:501", "A:t:2", "B:1"]),
        ("bin.1000000:200", "bin.999999:900", ["bin.1000000:201", "bin.1000001:4", "0-1-1"]),
    ] {
        assert!(at(reached).contains(gtid(within)) && at(reached).contains_all(&at(within)), "{within}");
        for text in beyond {
            assert!(!at(reached).contains(gtid(text)) && !at(reached).contains_all(&at(text)), "{text}");
            assert_eq!(gtid(text).to_string(), spelled_out(text));
        }
    }
}

#[test]
fn a_set_counts_each_transaction_once_in_whatever_order_they_come() {
    let mut random = fastrand::Rng::with_seed(5);
    let (mut set, mut seen) = (GtidPosition::default(), BTreeSet::new());
    for _ in 0..500 {
        let next = format!("{}{}", ["A:", "A:t:", "B:"][random.usize(..3)], random.u64(1..80));
        let before = set.clone();
        set.raise_to(gtid(&next)).unwrap();
        assert_eq!(before.contains_all(&set), !seen.insert(next));
        assert!(set.contains_all(&before));
        assert_eq!((set.position(), &at(&set.to_string())), (10 * seen.len() as u64, &set));
    }
    assert_eq!(set.raise_to(gtid("0-1-1")), Err(InvalidGtid::OtherKind));
}

#[test]
fn a_number_is_wound_back_only_where_it_tells_the_place() {
    for (end, position, earlier) in [
        ("0-1-9", 59, Some("0-1-5")),
        ("A:1-9", 50, Some("A:1-5")),
        ("bin.000009:500", (7 << 32) + 300, Some("bin.000007:4")),
        ("bin.000009:500", 0, None),
        ("0-1-9,1-1-1", 50, None),
        ("A:1-9:11", 50, None),
        ("A:1-9:t:1", 50, None),
        ("A:1-9", 9, None),
    ] {
        assert_eq!(at(end).wound_back_to(position), earlier.map(at), "{end}");
    }
}

#[test]
fn what_is_no_position_is_refused() {
    let of_mariadb = "12 0-1 0-1-2-3 0-1-x 0-1-2,0-2-3 , 0-1--2 0-1-2'";
    let of_mysql = "A: A:0 A:5-1 A:1- A:t A:1:t A:t-x:1 A:1,,B:1 A:1,0-1-2 A:9223372036854775807 3e11:1 : bin:4 .1:4 \
                    bin.1:3 bin.1:4294967296 bin.4294967296:4 ../bin.1:4 bin.x:4";
    for text in of_mariadb.split(' ').chain(of_mysql.split(' ')) {
        assert_eq!(spelled_out(text).parse::<GtidPosition>(), Err(InvalidGtid::Malformed), "{text}");
    }
    for text in [format!("0-1-{}", u64::MAX / 9), format!("{A}:1-{}", u64::MAX / 9)] {
        assert_eq!(text.parse::<GtidPosition>(), Err(InvalidGtid::TooLarge));
    }
    for text in ["", "0-1-2,1-1-1", "A:1-2", "A:1:t:1"] {
        assert_eq!(spelled_out(text).parse::<Gtid>(), Err(InvalidGtid::Malformed), "{text}");
    }
}
