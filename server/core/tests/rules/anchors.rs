//! Seeded logs, in which each transaction is placed on its own side of every DDL.

use ddlgate_core::{Error, Position, Unresolved};

use crate::player::Player;

#[test]
fn a_transaction_lies_between_its_own_ddls_however_the_watermark_moves() {
    for seed in 0..40 {
        let (mut random, mut player) = (fastrand::Rng::with_seed(seed), Player::after(["feed mariadb"]));
        // The text of an anchor is the number of its transactions.
        let (mut ddls, mut waiting, mut horizon) = (Vec::new(), String::from("0:0"), 0);
        for read in 1..=60 {
            let (at, is_ddl, ends_batch) = (read * 10, random.u8(..5) == 0, random.u8(..3) == 0);
            if is_ddl {
                player.call(&format!("ddl {at}: TRUNCATE t"));
                ddls.push(at);
            }
            if is_ddl || ends_batch {
                waiting += &format!(",{at}:{read}");
            }
            if !ends_batch {
                continue;
            }
            assert!(player.call(&format!("watermark {at} anchors={}", waiting.trim_start_matches(','))).is_empty());
            waiting.clear();
            if random.u8(..8) == 0 {
                horizon = random.u64(horizon + 1..=at);
                player.call(&format!("compact through={horizon}"));
                assert_placed(&player, &ddls, horizon, read);
                player.call("sweep");
            }
            assert_placed(&player, &ddls, horizon, read);
            let kept = ddls.iter().filter(|at| **at > horizon).count();
            assert!(player.stored_anchors() <= kept + 2, "seed {seed}: {} for {kept}", player.stored_anchors());
        }
    }
}

fn assert_placed(player: &Player, ddls: &[u64], horizon: u64, read: u64) {
    let around = |at: u64| {
        let kept = ddls.iter().copied().filter(|ddl| *ddl > horizon);
        (kept.clone().rfind(|ddl| *ddl < at), kept.clone().find(|ddl| *ddl >= at))
    };
    for number in 1..=read + 1 {
        let at = number * 10;
        match player.feed().resolve_position(|text| Ok(text.parse::<u64>().unwrap() >= number)) {
            Err(Error::Unresolved(Unresolved::Compacted(_))) if at <= horizon => {}
            Err(Error::Unresolved(Unresolved::NotReached(_))) if number > read => {}
            answer => {
                let interval = answer.unwrap();
                let [previous, next] = [interval.previous_ddl, interval.next_ddl].map(|id| id.map(|id| id.position.0));
                assert_eq!((previous, next), around(at));
                assert!((Position(horizon + 1)..=Position(read * 10)).contains(&interval.position));
                let ddls_below = |position| ddls.iter().filter(|ddl| **ddl < position).count();
                assert_eq!(ddls_below(interval.position.0), ddls_below(at));
            }
        }
    }
}
