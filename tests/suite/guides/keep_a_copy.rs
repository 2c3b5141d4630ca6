use ddlgate_tests::*;

use super::{Guide, assert_copy_follows, source_and_target, until_gives};

#[tokio::test]
async fn the_copy_gets_the_rows_is_repaired_by_a_snapshot_and_follows_a_rename() {
    let (mut guide, (source, target)) = tokio::join!(Guide::open("keep-a-copy"), source_and_target());
    guide.server("db", &source);
    guide.server("copy", &target);
    guide.sql(&[&source]).await;
    guide.sql(&[&target]).await;
    guide.shell().await;
    until_gives(&target, "SELECT COUNT(*) FROM shop.orders JOIN shop.users ON users.id = user", "2").await;
    assert_contains(&guide.shell().await, &["gated", "2 tables match the source"]);
    guide.shell().await;

    target.run("UPDATE shop.orders SET note = 'wrong' WHERE id = 2").await;
    guide.shell().await;
    until_gives(&target, "SELECT note FROM shop.orders WHERE id = 2", "gift").await;
    assert_copy_follows(&source, &target).await;
}
