use std::{cell::Cell, time::Duration};

use mysql_async::prelude::Queryable;
use tokio::time::sleep;

use crate::{Gate, MariaDb};

/// How many tables [`under_ddls`] has between two of its rounds.
pub const CHURNED_TABLES: usize = 9;

const TABLES: &str = "CREATE DATABASE d; CREATE DATABASE e; USE d;
    CREATE TABLE quiet (id INT PRIMARY KEY);
    CREATE TABLE altered (id INT PRIMARY KEY, c0 INT); INSERT INTO altered VALUES (1, 1);
    CREATE TABLE r1 (one INT); CREATE TABLE r2 (two TEXT); CREATE TABLE r3 (three DATE);
    CREATE TABLE mover (id INT); CREATE TABLE fresh0 (v0 INT);
    CREATE TABLE parent0 (id INT PRIMARY KEY); CREATE TABLE child (p INT, FOREIGN KEY (p) REFERENCES parent0 (id))";

/// Each gives the nth statement of one session. No statement can be left out or applied twice without a trace.
const WORKERS: [fn(usize) -> String; 5] = [
    |n| format!("ALTER TABLE altered CHANGE c{n} c{} INT, ALGORITHM={}", n + 1, ["COPY", "INPLACE"][n % 2]),
    |_| "RENAME TABLE r1 TO spare, r2 TO r1, r3 TO r2, spare TO r3".into(),
    |n| format!("ALTER TABLE {}.mover COMMENT '{n}', RENAME TO {}.mover", ["d", "e"][n % 2], ["e", "d"][n % 2]),
    |n| format!("CREATE TABLE fresh{0} (v{0} INT); DROP TABLE fresh{n}", n + 1),
    |n| format!("RENAME TABLE parent{n} TO parent{}", n + 1),
];

/// Creates the databases `d` and `e`, and has five sessions run DDLs in them for as long as `work` takes. Each round
/// waits for the gate's feed, so that a slow machine does not fall ever further behind.
pub async fn under_ddls<T>(server: &MariaDb, gate: &Gate, work: impl Future<Output = T>) -> T {
    server.run(TABLES).await;
    let is_over = Cell::new(false);
    let rounds = async {
        let mut random = fastrand::Rng::with_seed(1);
        for round in (0..).take_while(|_| !is_over.get()) {
            let mut running = Vec::new();
            for statement in WORKERS {
                let (mut session, pause) = (server.connect().await, Duration::from_millis(random.u64(..50)));
                running.push(tokio::spawn(async move {
                    sleep(pause).await;
                    session.query_drop(format!("USE d; {}", statement(round))).await.unwrap();
                    session.disconnect().await.unwrap();
                }));
            }
            for session in running {
                session.await.unwrap();
            }
            gate.until_read(server).await;
        }
    };
    let work = async {
        let result = work.await;
        is_over.set(true);
        result
    };
    tokio::join!(rounds, work).1
}
