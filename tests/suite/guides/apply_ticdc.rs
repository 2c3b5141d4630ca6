use ddlgate_tests::{changefeed::*, *};

use super::{Guide, until_gives};
use crate::storage::insert;

#[tokio::test]
async fn a_seeded_table_gets_its_rows_before_and_after_a_rename() {
    let (mut guide, target) = tokio::join!(Guide::open("apply-ticdc"), fast_server());
    let directory = Directory::new(Options::default());
    let cart = Shape::new("shop", "cart", [Column::key("id", "INT"), Column::new("v", "VARCHAR")]);
    let orders = cart.renamed("orders");
    directory.shape_only(&cart, 10);
    directory.rows(&cart, 10, &[insert(20, 2, "b")]);
    directory.ddl(&orders, 30, Action::Rename, "RENAME TABLE shop.cart TO shop.orders");
    directory.rows(&orders, 30, &[insert(40, 3, "c")]);
    directory.checkpoint(41);
    guide.server("copy", &target);
    guide.replace("/mnt/changefeed", directory.path().to_str().unwrap());

    guide.sql(&[&target]).await;
    let seed = "CREATE TABLE shop.cart (id INT PRIMARY KEY, v VARCHAR(200)); INSERT INTO shop.cart VALUES (1, 'a')";
    target.run(&format!("CREATE DATABASE shop COLLATE utf8mb4_bin; {seed}")).await;
    guide.shell().await;
    until_gives(&target, "SELECT GROUP_CONCAT(v ORDER BY id) FROM shop.orders", "a,b,c").await;
    assert_contains(&guide.shell().await, &["copy", "RENAME TABLE `shop`.`cart`"]);
}
