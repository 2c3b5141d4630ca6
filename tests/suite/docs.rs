//! What the manual says is what the programs do.

use std::{env, fs, process::Command};

use ddlgate_client::DEFAULT_ENDPOINT;
use ddlgate_tests::*;

fn read(path: &str) -> String {
    fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Runs the README's block of grpcurl calls. Each `# -> TEXT` line names something that the calls before it print.
#[tokio::test]
async fn the_readmes_calls_make_a_rename_wait_and_release_it() {
    let gate = Gate::start().await;
    let readme = read("README.md");
    let block =
        readme.split("```").find(|block| block.starts_with("sh\n") && block.contains("grpcurl -plaintext")).unwrap();
    let script = block["sh\n".len()..].replace(DEFAULT_ENDPOINT, &gate.address).replace("\n# -> ", "\necho EXPECT ");
    let grpcurl = tool("grpcurl");
    let path = format!("{}:{}", grpcurl.parent().unwrap().display(), env::var("PATH").unwrap());
    let output = Command::new("sh").args(["-ec", &script]).env("PATH", path).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let (mut printed, mut verdicts) = (String::new(), Vec::new());
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        match line.strip_prefix("EXPECT ") {
            Some(expected) => {
                let parts: Vec<&str> = expected.split(", ").collect();
                assert_contains(&std::mem::take(&mut printed), &parts);
                verdicts.push(parts[0].to_owned());
            }
            None => printed += line,
        }
    }
    assert_eq!(verdicts, ["VERDICT_WAIT", "VERDICT_SAFE"]);

    // An error's details are readable too.
    let mut unknown_feed = Command::new(grpcurl);
    unknown_feed.args(["-plaintext", "-d", r#"{"feed":"x"}"#, &gate.address, "ddlgate.v1.QueryService/GetStatus"]);
    assert_contains(
        &String::from_utf8(unknown_feed.output().unwrap().stderr).unwrap(),
        &[r#""reason": "FEED_NOT_FOUND""#],
    );
}

#[test]
fn the_table_of_limits_has_every_limit_with_its_value() {
    let (source, table) = (read("server/core/src/limits.rs"), read("docs/limits.md"));
    let constants: Vec<_> =
        source.lines().filter_map(|line| line.strip_prefix("pub const ")?.split_once(": ")).collect();
    for (name, rest) in &constants {
        let value = match rest.split_once(" = ").unwrap().1.trim_end_matches(';') {
            "KIB" => "1 KiB".into(),
            "MIB" => "1 MiB".into(),
            other => other
                .replace(" * KIB", " KiB")
                .replace(" * MIB", " MiB")
                .replace("Duration::from_secs(", "")
                .replace(')', " s"),
        };
        assert_contains(&table, &[&format!("| {} | `{name}` |", value.replace('_', ","))]);
    }
    assert_eq!(table.lines().filter(|line| line.ends_with("` |")).count(), constants.len());
}
