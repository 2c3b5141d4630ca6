//! Versions share what they have in common, on disk too.

use crate::player::Player;

fn stored_bytes(player: &Player) -> usize {
    player.records.iter().map(|(key, value)| key.len() + value.len()).sum()
}

#[test]
fn a_version_of_a_wide_table_and_a_copy_of_it_cost_only_what_they_change() {
    let mut player = Player::default();
    player.call("feed mariadb");
    let columns: Vec<String> = (0..500).map(|n| format!("column_{n} VARCHAR(20) NOT NULL DEFAULT 'text'")).collect();
    player.call(&format!("ddl 1: CREATE TABLE t ({}) CHARSET latin1", columns.join(", ")));
    player.call("watermark 1");
    for (position, ddl) in
        (2..).zip(["ALTER TABLE t ADD a INT", "ALTER TABLE t DROP column_7", "CREATE TABLE u LIKE t"])
    {
        let before = stored_bytes(&player);
        player.call(&format!("ddl {position}: {ddl}"));
        player.call(&format!("watermark {position}"));
        assert!(stored_bytes(&player) - before < 300, "{ddl}");
    }
    assert!(player.call("schema u")[0].ends_with("column_499, 501:a"));
}
