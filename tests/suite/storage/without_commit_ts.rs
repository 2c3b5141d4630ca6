//! TiCDC's default options, with which rows carry no commit-ts.

use ddlgate_tests::{changefeed::*, *};

use super::{Rig, at, insert, row, update};

fn formats() -> [Options; 2] {
    [Format::Csv(Csv::default()), Format::Canal(Canal::default())].map(|format| Options {
        format,
        commit_ts: false,
        ..Options::default()
    })
}

fn with_n(shape: &Shape) -> Shape {
    Shape { columns: [&shape.columns[..], &[Column::new("n", "INT")]].concat(), ..shape.clone() }
}

#[tokio::test]
async fn a_file_after_a_later_ddl_is_passed_if_it_is_a_replay_and_else_applied() {
    for options in formats() {
        let rig = Rig::new(options).await;
        let [a, b, c, d, e] = ["a", "b", "c", "d", "e"].map(|name| rig.create(name, true));
        let history = [insert(at(1), 1, "a"), update(at(2), 1, "a", "b")];
        for shape in [&a, &b] {
            rig.rows(shape, &history);
        }
        rig.directory.ddl(&a.renamed("z"), at(10), Action::Rename, "RENAME TABLE d.a TO d.z");
        rig.directory.rows(&a.renamed("z"), at(10), &[update(at(11), 1, "b", "c")]);
        rig.directory.ddl(&with_n(&b), at(12), Action::AddColumn, "ALTER TABLE b ADD n INT DEFAULT 7");
        let halves = "PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (5), PARTITION p1 VALUES LESS THAN (99))";
        rig.directory.ddl(&c, at(3), Action::PartitionBy, &format!("ALTER TABLE c {halves}"));
        let [p0, p1] = [101, 102].map(|id| format!("{}/{id}", at(3)));
        rig.rows_in(&c, &p0, &[insert(at(4), 1, "a")]);
        rig.rows_in(&c, &p1, &[insert(at(4), 6, "a"), (at(5), Change::Delete(row(6, "a")))]);
        rig.rows(&d, &[insert(at(4), 2, "b")]);
        rig.directory.ddl(
            &c,
            at(13),
            Action::ExchangePartition,
            "ALTER TABLE c EXCHANGE PARTITION `p0` WITH TABLE d.d",
        );
        rig.directory.shape_only(&d, at(13));
        rig.directory.ddl(&e, at(6), Action::AddIndex, "ALTER TABLE e ADD UNIQUE (v)");
        let handover = [insert(at(7), 1, "a"), (at(8), Change::Delete(row(1, "a"))), insert(at(9), 2, "a")];
        rig.directory.rows(&e, at(6), &handover);
        rig.catch_up(at(20), "").await;
        rig.gate.run(&format!("feed compact --feed {FEED} --reason test"));

        rig.rows(&a, &history[..1]);
        rig.rows(&b, &history);
        // The exchanged partition and its counterpart replay. The other partition goes on, with a row that it had before.
        rig.rows_in(&c, &p0, &[insert(at(4), 1, "a")]);
        rig.rows(&d, &[insert(at(4), 2, "b")]);
        rig.rows_in(&c, &p1, &[insert(at(21), 6, "a")]);
        rig.catch_up(at(25), "").await;
        rig.rows(&a, &history[1..]);
        rig.rows(&b, &[insert(at(26), 2, "c")]);
        // In this replay, the first row collides with the last.
        handover.chunks(1).for_each(|change| drop(rig.directory.rows(&e, at(6), change)));
        rig.catch_up(at(30), "").await;
        for (table, rows) in [("z", "1c"), ("b", "1b 2c"), ("c", "2b 6a"), ("d", "1a"), ("e", "2a")] {
            rig.assert_holds(table, rows).await;
        }
        assert_eq!(rig.target.value("SELECT GROUP_CONCAT(n) FROM d.b").await, "7,7");
    }
}

#[tokio::test]
async fn what_csv_leaves_open_is_held_and_the_commit_time_of_canal_json_decides() {
    for (options, has_times) in formats().into_iter().zip([false, true]) {
        let rig = Rig::new(options).await;
        let [a, b, c, e] = ["a", "b", "c", "e"].map(|name| rig.create(name, true));
        let d = rig.create("d", false);
        rig.rows(&a, &[insert(at(1), 1, "a"), (at(2), Change::Delete(row(1, "a")))]);
        rig.rows(&b, &[insert(at(1), 1, "a")]);
        for (shape, version) in [(&a, at(10)), (&b, at(11))] {
            rig.directory.ddl(shape, version, Action::Comment, &format!("ALTER TABLE {} COMMENT 'x'", shape.table));
        }
        rig.directory.rows(&b, at(11), &[update(at(12), 1, "a", "b")]);
        rig.catch_up(at(20), "").await;

        // A row that an earlier file has too, and one that the later version has changed too.
        rig.rows(&a, &[insert(at(21), 1, "a")]);
        rig.rows(&b, &[update(at(21), 1, "b", "c")]);
        for (dispatcher, change) in [("9", insert(at(21), 1, "a")), ("1", update(at(22), 1, "a", "b"))] {
            rig.directory.data("d/c/12", Some(dispatcher), rig.directory.options.encode(&c, &[change], 0));
        }
        rig.rows(&d, &[insert(at(21), 1, "a")]);
        if has_times {
            // A slow clock, and a row above the checkpoint.
            rig.rows_in(&e, "14/2026-03-11", &[insert(at(21), 1, "a"), update(at(23), 1, "b", "c")]);
            rig.rows_in(&e, "14/2026-03-10", &[update(at(22), 1, "a", "b"), update(at(40), 1, "c", "d")]);
        }
        rig.directory.checkpoint(at(30));
        let mut agent = rig.spawn("");
        agent.until_logged("line 1: the table is split between dispatchers and the row has no commit-ts").await;
        agent.until_logged("line 1: the table has no key and the row has no commit-ts").await;
        if !has_times {
            agent.until_logged("it is new or begins a replay").await;
            agent.until_logged("changes the same row").await;
        }
        let rows = if has_times { ["1a", "1c", "", "", "1c"] } else { ["", "1b", "", "", ""] };
        for (table, rows) in ["a", "b", "c", "d", "e"].into_iter().zip(rows) {
            rig.until_holds(table, rows).await;
        }
        assert!(agent.is_running());
    }
}
