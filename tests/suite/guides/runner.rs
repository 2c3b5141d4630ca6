//! Plays a page of `docs/guides` as its reader would, against a coordinator of its own.

use std::{collections::VecDeque, env, path::Path, process::Command};

use ddlgate_client::DEFAULT_ENDPOINT;
use ddlgate_tests::*;
use tempfile::TempDir;

/// A comment under a command, which names a part of what the command prints.
const PRINTS: &str = "# -> ";

/// A guide's `sql` and `sh` blocks, which a test runs in the page's order with [`Guide::sql`] and [`Guide::shell`].
/// Between them the test does what the page takes for granted, and checks what the page promises. It fails if it
/// drops the guide before every block has run.
pub struct Guide {
    pub gate: Gate,
    /// The commands that ended in `&`, in their order. They are killed with the guide.
    pub jobs: Vec<Process>,
    /// The `DDLGATE_LOG` of the commands that have not run.
    pub log: &'static str,
    blocks: VecDeque<(String, String)>,
    replacements: Vec<(String, String)>,
    /// The variables and functions that the page has defined so far.
    definitions: String,
    folder: TempDir,
}

impl Guide {
    /// The password `'...'` and the coordinator's address are replaced already.
    pub async fn open(name: &str) -> Self {
        let mut blocks = VecDeque::from(blocks_of(&format!("docs/guides/{name}.md")));
        blocks.retain(|(language, _)| language == "sql" || language == "sh");
        let (gate, folder) = (Gate::start().await, TempDir::new().unwrap());
        let replacements =
            vec![("'...'".into(), format!("'{PASSWORD}'")), (DEFAULT_ENDPOINT.into(), gate.address.clone())];
        Self { gate, jobs: Vec::new(), log: "info", blocks, replacements, definitions: String::new(), folder }
    }

    /// Puts something real in the place of the page's example, in all blocks that have not run.
    pub fn replace(&mut self, example: &str, real: &str) {
        assert!(self.blocks.iter().any(|(_, text)| text.contains(example)), "the guide has no {example:?}");
        self.replacements.push((example.into(), real.into()));
    }

    /// The same for the page's `HOST:3306`.
    pub fn server(&mut self, host: &str, server: &MariaDb) {
        self.replace(&format!("@{host}:3306"), &format!("@127.0.0.1:{}", server.port));
    }

    /// Runs the next block on each of these servers.
    pub async fn sql(&mut self, servers: &[&MariaDb]) {
        let block = self.next_block("sql");
        for server in servers {
            server.run(&block).await;
        }
    }

    /// Runs the next block in an empty folder, and returns what its commands printed. Each must succeed. One with
    /// `# -> TEXT` lines under it is repeated until it succeeds and prints them all, as a reader would wait for it.
    pub async fn shell(&mut self) -> String {
        let mut printed = String::new();
        for (command, expected) in commands(&self.next_block("sh")) {
            let first_word = command.split(' ').next().unwrap();
            if first_word == "export" || first_word.contains('=') || first_word.ends_with("()") {
                self.definitions += &format!("{command}\n");
            } else if let Some(job) = command.strip_suffix(" &") {
                self.jobs.push(self.spawn(&format!("exec {job}")));
            } else {
                printed += &self.complete(&command, &expected).await;
            }
        }
        printed
    }

    async fn complete(&mut self, command: &str, expected: &[String]) -> String {
        // It is kept until the next attempt, so that a failure shows what it printed.
        let mut attempt = None;
        until(&format!("{command} to print {expected:?}"), async || {
            assert!(self.jobs.iter_mut().all(Process::is_running), "a command that ends in & has exited");
            let process = attempt.insert(self.spawn(command));
            let has_succeeded = process.exit_status().await.success();
            assert!(has_succeeded || !expected.is_empty(), "{command} has failed");
            has_succeeded && expected.iter().all(|text| process.log().contains(text))
        })
        .await;
        attempt.unwrap().log()
    }

    fn next_block(&mut self, wanted: &str) -> String {
        let (language, text) = self.blocks.pop_front().expect("the guide has no more blocks");
        assert_eq!(language, wanted, "the guide's next block is:\n{text}");
        self.replacements.iter().fold(text, |text, (example, real)| text.replace(example, real))
    }

    fn spawn(&self, command: &str) -> Process {
        let programs = [program("ddlgate").get_program().into(), tool("grpcurl"), tool("curl")];
        let folders = programs.each_ref().map(|program| Path::parent(program).unwrap().display().to_string());
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{}{command}", self.definitions)]).current_dir(&self.folder).env_clear();
        shell.env("PATH", format!("{}:{}", folders.join(":"), env::var("PATH").unwrap()));
        Process::spawn(shell.env("DDLGATE_ENDPOINT", &self.gate.address).env("DDLGATE_LOG", self.log))
    }
}

impl Drop for Guide {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert!(self.blocks.is_empty(), "these blocks have not run: {:#?}", self.blocks);
            assert!(self.jobs.iter_mut().all(Process::is_running), "a command that ends in & has exited");
        }
    }
}

/// A block's commands, each with what it must print. An indented line continues the command before it.
pub fn commands(block: &str) -> Vec<(String, Vec<String>)> {
    let mut commands: Vec<(String, Vec<String>)> = Vec::new();
    for line in block.lines().filter(|line| !line.is_empty()) {
        match (commands.last_mut(), line.strip_prefix(PRINTS)) {
            (Some((_, expected)), Some(text)) => expected.push(text.into()),
            (Some((command, _)), None) if line.starts_with(' ') => *command += &format!("\n{line}"),
            _ => commands.push((line.into(), Vec::new())),
        }
    }
    commands
}
