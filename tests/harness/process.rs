use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::LazyLock,
    time::Duration,
};

use tempfile::NamedTempFile;

use crate::until;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Cargo builds another package's programs for no test, so we ask for them, unless `TEST_PROGRAMS` names their folder.
pub static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(folder) = env::var_os("TEST_PROGRAMS") {
        return folder.into();
    }
    let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
    let mut build = Command::new(env!("CARGO"));
    build.current_dir(ROOT).args(["build", "--quiet", "--workspace", "--bins", "--examples", "--profile", profile]);
    // A build script that watches these would run again, and again for the next build outside a test.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        build.env_remove(name);
    }
    assert!(build.status().unwrap().success(), "the programs did not build");
    env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
});

/// One of the workspace's programs, free of any settings in the environment.
pub fn program(name: &str) -> Command {
    let mut command = Command::new(PROGRAMS.join(name));
    for (name, _) in env::vars().filter(|(name, _)| name.starts_with("DDLGATE_")) {
        command.env_remove(name);
    }
    command
}

/// Where a program that `tests/run` installs is.
pub fn tool(name: &str) -> PathBuf {
    let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    let mut folders = on_path.into_iter().chain([Path::new(ROOT).join(".tools/bin"), "/usr/sbin".into()]);
    let found = folders.find_map(|folder| Some(folder.join(name)).filter(|path| path.is_file()));
    found.unwrap_or_else(|| panic!("{name} is not installed; run tests/run, which installs it"))
}

/// The program of `command`, run by the launcher if there is one.
pub(crate) fn launched(launcher: &[String], command: Command) -> Command {
    let Some((first, rest)) = launcher.split_first() else { return command };
    let mut launched = Command::new(first);
    launched.args(rest).arg(command.get_program());
    launched
}

/// A launcher under which a system call on a path fails or is slow. The fault is in strace's words.
pub fn with_fault(path: &Path, call: &str, fault: &str) -> Vec<String> {
    let (strace, calls, fault) = (tool("strace"), format!("trace={call}"), format!("inject={call}:{fault}"));
    let quietly = [strace.to_str().unwrap(), "-D", "-f", "--seccomp-bpf", "-qq", "-o", "/dev/null"];
    quietly.into_iter().chain(["-P", path.to_str().unwrap(), "-e", &calls, "-e", &fault]).map(String::from).collect()
}

/// A line of a process's status in /proc, such as `VmHWM` for its peak. `None` once it has ended.
pub fn memory_bytes(process: u32, line: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kib: u64 = status.split_once(&format!("{line}:"))?.1.split_whitespace().next()?.parse().ok()?;
    Some(kib << 10)
}

/// How long these processes have run so far, in all their threads.
pub fn cpu_time(processes: &[u32]) -> Duration {
    processes.iter().map(|process| time_in_stat(*process, 14)).sum()
}

/// The same for the children that this process has waited for.
pub fn cpu_time_of_ended_children() -> Duration {
    time_in_stat(std::process::id(), 16)
}

/// The sum of a user time, whose field has this number in proc(5), and the system time after it.
fn time_in_stat(process: u32, field: usize) -> Duration {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let from_third = stat.rsplit_once(") ").unwrap().1.split(' ');
    TICK * from_third.skip(field - 3).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum()
}

pub struct Process {
    child: Child,
    name: String,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        Self::spawn_with(command.stdout(log.as_file().try_clone().unwrap()), log)
    }

    /// Its standard output goes to a file, and not into its log.
    pub fn spawn_into(command: &mut Command, output: fs::File) -> Self {
        Self::spawn_with(command.stdout(output), NamedTempFile::new().unwrap())
    }

    fn spawn_with(command: &mut Command, log: NamedTempFile) -> Self {
        let child = command.stdin(Stdio::null()).stderr(log.as_file().try_clone().unwrap()).spawn().unwrap();
        Self { child, name: format!("{command:?}"), log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into()
    }

    pub async fn until_logged(&self, text: &str) {
        until(text, async || self.log().contains(text)).await;
    }

    pub fn resident_bytes(&self) -> u64 {
        memory_bytes(self.child.id(), "VmRSS").expect("the process runs")
    }

    /// The most memory that it has had resident.
    pub fn peak_mib(&self) -> f64 {
        memory_bytes(self.child.id(), "VmHWM").expect("the process runs") as f64 / f64::from(1 << 20)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Sends SIGTERM.
    pub fn ask_to_stop(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        let pid = self.child.id().to_string();
        assert!(Command::new("sh").args(["-c", "kill -s $0 $1", name, &pid]).status().unwrap().success());
    }

    pub async fn exit_status(&mut self) -> ExitStatus {
        until("a process to end", async || !self.is_running()).await;
        self.child.wait().unwrap()
    }

    /// Waits for it to end with status 1, and returns what it printed.
    pub async fn failure(mut self) -> String {
        assert_eq!(self.exit_status().await.code(), Some(1));
        let log = self.log();
        assert!(!log.contains("panicked"), "{log}");
        log
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let last_lines: Vec<&str> = log.lines().rev().take(25).collect();
            eprintln!("--- {}\n{}", self.name, last_lines.into_iter().rev().collect::<Vec<_>>().join("\n"));
        }
    }
}
