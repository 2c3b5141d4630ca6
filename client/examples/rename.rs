// A producer and a consumer: the rename at 20 waits for the row before it, and the row after it for the rename.
// Start `cargo run --release`, then run `cargo run -p ddlgate-client --example rename`.
use std::time::Duration;

use ddlgate_client::*;

#[tokio::main]
async fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let client = Client::new([std::env::var("DDLGATE_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.into())])?;
    client.create_feed("example", &FeedOptions::new(Dialect::Mysql)).await?;
    client.create_tier("example", "warehouse", &TierOptions::new(TierMode::Gated)).await?;

    let mut producer = client.join_producer("example", "").await?;
    producer.register_ddl(20, &Statement::new("RENAME TABLE cart TO orders").in_database("shop")).await?;
    producer.advance_watermark(30, "").await?;

    // The consumer's rows, in the order in which its queue happened to deliver them.
    let queue = [(30, Table::new("shop", "orders")), (10, Table::new("shop", "cart"))];
    let mut consumer = client.join_consumer(&ConsumerName::new("example", "warehouse")).await?;
    let keys = queue.clone().map(|(position, table)| Rows::new(table, position, position).into());
    consumer.check(&keys, 30).await?;

    let mut checkpoint = consumer.mark(&[]).await?;
    while checkpoint < 30 {
        for task in consumer.next_tasks(Duration::from_secs(5)).await? {
            match &task.action {
                Action::ApplyRows { rows, .. } => {
                    for (position, table) in queue.iter().filter(|(at, to)| *to == rows.table && rows.contains(*at)) {
                        println!("row {position} into {}", table.name);
                    }
                }
                Action::RunDdl(statement) => println!("{}", statement.sql),
                other => return Err(format!("this consumer cannot handle {other:?}").into()),
            }
            checkpoint = consumer.finish(task).await?;
        }
    }
    println!("checkpoint {checkpoint}");
    Ok(())
}
