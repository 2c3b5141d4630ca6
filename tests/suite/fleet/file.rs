//! The file as people write and save it. Nothing is connected to.

use std::{fs, os::unix::fs::PermissionsExt};

use ddlgate_tests::*;

use super::File;

const FEED_A: &str = "[feed.a]\nsource = 'mysql://u@127.0.0.1:1'\n";

/// The exit status of `run --check`, and all that it printed.
fn check(file: &File) -> (Option<i32>, String) {
    let mut run = program("ddlgate");
    // The variables of single agents must not reach the file's tables.
    run.env("DDLGATE_SOURCE", "no URL").env("DDLGATE_SERVER_ID", "0");
    let output = run.args(["run", "--check", "--config"]).arg(&file.path).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_mistake_is_reported_with_its_line_and_without_its_value() {
    for (text, line, words) in [
        ("sorce = 'x'", 3, "unknown key \"sorce\"; did you mean source?"),
        ("max_silence = 5", 3, "did you mean max-silence?"),
        ("\n\nzzz = 1", 5, "the keys of this table are source, from,"),
        ("max-silence = 1", 3, "max-silence: the value will not do: 1 is not in 2..=86400"),
        ("from = 'mysql://u:s3cret@h'", 3, "from: the value will not do"),
        ("no-import = 'yes'", 3, "give true or false"),
        ("server-id = [1, 2]", 3, "not a TOML array"),
        ("allow-host = ['10.0.0.*']", 3, "a network such as"),
        ("password-file = 'missing'", 3, "cannot read the password file"),
        ("source = mysql://u:s3cret@h", 3, "must be TOML"),
        ("[feed.b]\nsource = 'mysql://u:1?s3cret@h'", 4, "source: the database URL cannot be read"),
        ("[feed.b]\nallow-host = 'h'", 3, "this table lacks source"),
        ("[feed.b]", 3, "this feed has no agent"),
        ("[feed.a]", 3, "duplicate key"),
        ("[[feed.a.replica]]\ntier = 'x'", 3, "begin it with [feed.NAME.replica.TIER]"),
        ("[feed.a.apply.x]\nroute = 'a=b'", 3, "this table lacks target"),
        ("[feed.a.apply.x]\ntarget = 'mysql://u@h'\nformat = 'avro'", 5, "give one of debezium, ddlgate, canal-json"),
        ("[feed.a.apply.x]\ntarget = 'mysql://u@h'\nuntil-caught-up = true", 5, "unknown key"),
        ("[feed.a.replica.x]\nreplica = 'mysql://u@h'\n[feed.a.apply.x]", 5, "another tier \"x\""),
    ] {
        let (status, printed) = check(&File::new(&format!("{FEED_A}{text}")));
        assert_contains(&printed, &[&format!("ddlgate.toml, line {line}: "), words]);
        assert!(status == Some(1) && !printed.contains("s3cret"), "{printed}");
    }
    assert_contains(&check(&File::new("")).1, &["has no feed"]);
}

#[test]
fn the_manuals_file_is_read_however_it_was_saved() {
    let text = block_of("docs/fleet.md", "toml", "[feed.");
    let file = File::new("");
    for name in text.split('"').filter(|name| name.ends_with(".password") || name.ends_with(".token")) {
        fs::write(file.folder.path().join(name), "secret").unwrap();
    }
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [text.as_bytes(), windows.as_bytes(), &utf16] {
        fs::write(&file.path, bytes).unwrap();
        let (status, printed) = check(&file);
        assert_contains(&printed, &["Feeds: 2. Declared tiers: 4."]);
        assert_eq!(status, Some(0));
    }
}

#[test]
fn init_writes_the_file_though_nothing_answers_and_adds_each_feed_once() {
    let (file, nobody) = (File::new(""), format!("127.0.0.1:{}", free_port()));
    fs::remove_file(&file.path).unwrap();
    let init = |feed: &str| {
        let mut init = program("ddlgate");
        init.args(["init", "--feed", feed, "--endpoint", &nobody, "--allow-host", "*.db.example"]);
        let output = init.arg("--config").arg(&file.path).arg(format!("mysql://u:s3cret@{nobody}")).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    for feed in ["a", "b.\"c\"]\n"] {
        let (status, printed) = init(feed);
        assert!(status == Some(0) && printed.contains("FAILURE") && !printed.contains("s3cret"), "{printed}");
    }
    let (status, printed) = init("a");
    assert!(status == Some(1) && printed.contains("already"), "{printed}");
    assert_contains(&check(&file).1, &["Feeds: 2."]);
    let (endpoint, allowed) = (format!("endpoint = \"{nobody}\""), r#"allow-host = ["127.0.0.1", "*.db.example"]"#);
    assert_contains(&fs::read_to_string(&file.path).unwrap(), &[&endpoint, allowed]);
    assert_eq!(fs::metadata(&file.path).unwrap().permissions().mode() & 0o077, 0);
}
