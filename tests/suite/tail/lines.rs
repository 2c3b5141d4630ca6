//! The lines of DDLs, cascades and snapshots, field by field. `copies` rebuilds whole databases from them.

use ddlgate_tests::*;
use serde_json::{Value, json};

on_every_flavor!(ddls_cascades_and_snapshots_have_the_fields_of_the_manual);

async fn ddls_cascades_and_snapshots_have_the_fields_of_the_manual(flavor: Flavor) {
    let (source, gate) = (MariaDb::new_as(flavor, &[]).await, Gate::start().await);
    let existing = "CREATE DATABASE d; CREATE TABLE d.shop (id INT PRIMARY KEY); INSERT INTO d.shop VALUES (1)";
    source.run(existing).await;
    let tailed = Tailed { producer: gate.producer(&source, "").await, source, gate };
    let lines = async |work: &str| {
        tailed.run(work).await;
        let words =
            format!("tail --feed {FEED} --tier x --snapshot --until-caught-up --source {}", tailed.source.url("root"));
        let printed = tailed.gate.run(&words);
        assert!(!printed.contains("sesame"));
        Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()))
    };

    let snapshot = lines("DO 0").await;
    let kinds = Vec::from_iter(snapshot.iter().map(|line| line["type"].as_str().unwrap()));
    assert_eq!(kinds, ["bootstrap-start", "bootstrap-insert", "bootstrap-complete"]);
    let schema = &snapshot[0]["schema"];
    assert_eq!((&schema["table"], &schema["columns"][0]["name"]), (&json!("shop"), &json!("id")));
    assert_eq!(schema["keys"], json!([{"name": "PRIMARY", "kind": "primary", "parts": [{"column": "id"}]}]));
    assert_eq!((&snapshot[1]["data"], &snapshot[2]["commit"]), (&json!({"id": 1}), &json!(true)));

    // What old rows read is printed as a row's line prints it.
    let added = "ADD a FLOAT DEFAULT 1.23456, ADD b DECIMAL(6,2) ZEROFILL DEFAULT 1.5, ADD c BIT(9) DEFAULT 257, \
                 ADD e SET('x', 'y') DEFAULT 'y,x', ADD f BINARY(3) DEFAULT 'a', ADD g JSON NOT NULL, ADD h YEAR NOT NULL, \
                 ADD i TIMESTAMP(3) NULL DEFAULT '2020-01-02 03:04:05', ADD j INT ZEROFILL DEFAULT 7, ADD k TEXT, \
                 ADD l POINT NOT NULL, ADD m DOUBLE DEFAULT 1e20, ADD n ENUM('x', 'y') NOT NULL";
    let added = if flavor.is_mariadb() {
        added.replace("JSON NOT NULL", "JSON DEFAULT 'null'")
    } else {
        added.replace("POINT NOT NULL", "POINT")
    };
    let work = format!("SET time_zone = '+02:00'; ALTER TABLE shop {added}; UPDATE shop SET id = 2");
    let altered = lines(&work).await;
    let [ddl, row] = &altered[..] else { panic!("{}", json!(altered)) };
    let (change, mut read) = (&ddl["tables"][0], row["data"].clone());
    read.as_object_mut().unwrap().remove("id");
    assert_eq!((&change["rows"], &change["old_rows_read"]), (&json!("same"), &read));
    assert_eq!(change["json_nulls"], json!({"old_rows_read": ["g"]}));
    assert_eq!((&change["before"], &change["after"]["defaults"]["c"]), (schema, &json!(257)));
    assert_eq!((&ddl["table"], &ddl["ordinal"], &ddl["commit"]), (&json!("shop"), &json!(0), &json!(true)));

    let work = "CREATE TABLE cart (owner INT, CONSTRAINT k FOREIGN KEY (owner) REFERENCES shop (id) ON UPDATE CASCADE \
                ON DELETE SET NULL); UPDATE shop SET id = 3; DELETE FROM shop; TRUNCATE cart; \
                RENAME TABLE cart TO basket; DROP TABLE basket";
    let (lines, remote) =
        (lines(work).await, lines("CREATE TABLE far (n INT) CONNECTION 'mysql://app:sesame@db/d/t'").await);
    let fields = |line: &Value, names: &str| Value::from_iter(names.split(' ').map(|name| line[name].clone()));
    let cascade = "type table foreign_key action where set xoffset commit";
    assert_eq!(
        fields(&lines[2], cascade),
        json!(["cascade", "cart", "k", "update", {"owner": 2}, {"owner": 3}, 1, true])
    );
    assert_eq!(
        fields(&lines[4], cascade),
        json!(["cascade", "cart", "k", "set-null", {"owner": 3}, {"owner": null}, 1, true])
    );
    let changes = lines.iter().filter(|line| line["type"] == "ddl").map(|line| &line["tables"][0]);
    let changes = changes.map(|change| json!([change["before"]["table"], change["after"]["table"], change["rows"]]));
    let wanted =
        json!([[null, "cart", "gone"], ["cart", "cart", "gone"], ["cart", "basket", "same"], ["basket", null, "gone"]]);
    assert_eq!(Value::from_iter(changes), wanted);

    // A table that names a connection may begin with another server's rows.
    assert_eq!((&remote[0]["tables"][0]["rows"], &remote[1]["type"]), (&json!("changed"), &json!("bootstrap-start")));
    assert_contains(remote[0]["sql"].as_str().unwrap(), &["app:***@db"]);
}

#[tokio::test]
async fn a_cascade_that_it_cannot_tell_stops_it() {
    let tailed = Tailed::start(Log::MariaDb).await;
    tailed
        .run(
            "CREATE TABLE top (id INT PRIMARY KEY); \
             CREATE TABLE middle (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE); \
             CREATE TABLE leaf (id INT, FOREIGN KEY (id) REFERENCES middle (id) ON DELETE CASCADE); \
             INSERT INTO top VALUES (1); INSERT INTO middle VALUES (1); INSERT INTO leaf VALUES (1); DELETE FROM top",
        )
        .await;
    let message = Process::spawn(&mut tailed.tail("t", "--include d.leaf --until-caught-up")).failure().await;
    assert_contains(&message, &["a copy of d.leaf would be wrong", "--skip-statements"]);
    assert_contains(&tailed.all_lines("u", "--include d.leaf,d.middle").await, &[r#""type":"cascade""#]);
    assert!(!tailed.all_lines("t", "--include d.leaf --skip-statements").await.contains("cascade\""));
}
