//! Epochs are never reused, not even by a feed that has forgotten its past.

use ddlgate_core::{JoinProducer, Timestamp};

use crate::player::Player;

#[test]
fn a_feed_that_is_made_anew_gives_a_higher_epoch_a_microsecond_later() {
    let first_epoch_at = |seconds, nanos| {
        let mut player = Player::default();
        player.call("feed mysql");
        player.execute(&JoinProducer { producer: "".into(), now: Timestamp { seconds, nanos } }).unwrap().reply.epoch
    };
    let epochs = [(1_000, 0), (1_000, 1_000), (1_000, 999_999_000), (1_001, 0)].map(|(s, n)| first_epoch_at(s, n));
    assert!(epochs.is_sorted_by(|earlier, later| earlier < later), "{epochs:?}");
}
