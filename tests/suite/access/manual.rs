//! The commands in docs/access.md work as they stand.

use std::{env, path::Path, process::Command};

use ddlgate_tests::*;
use tempfile::TempDir;

#[tokio::test]
async fn each_block_of_the_page_ends_in_a_call_that_gets_in() {
    let page = manual("docs/access.md");
    let blocks: Vec<&str> = page.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect();
    assert_eq!(blocks.len(), 2);
    let programs = [program("ddlgate").get_program().into(), tool("grpcurl"), tool("openssl")];
    let folders = programs.each_ref().map(|program| Path::parent(program).unwrap().display().to_string());
    for block in blocks {
        let (folder, port) = (TempDir::new().unwrap(), free_port().to_string());
        let until_serving = " &\ntrap 'kill $!' EXIT\nuntil ddlgate-server health; do kill -0 $!; sleep 0.1; done\n";
        let mut shell = Command::new("sh");
        shell.args(["-ec", &block.replace("7450", &port).replace(" &\n", until_serving)]).current_dir(folder.path());
        shell.env_clear().env("PATH", format!("{}:{}", folders.join(":"), env::var("PATH").unwrap()));
        shell.envs(["DDLGATE_LISTEN", "DDLGATE_ENDPOINT"].map(|name| (name, format!("127.0.0.1:{port}"))));
        let mut shell = Process::spawn(&mut shell);
        assert!(shell.exit_status().await.success(), "{}", shell.log());
    }
}
