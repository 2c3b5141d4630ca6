use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use super::{Action, Change, Options, SchemaFile, Shape, Step};
use crate::{FEED, Gate, MariaDb};

/// A sink's directory in a temporary folder. Each file appears whole, as it does in an object store.
pub struct Directory {
    pub options: Options,
    folder: TempDir,
}

impl Directory {
    pub fn new(options: Options) -> Self {
        let directory = Self { options, folder: TempDir::new().unwrap() };
        fs::create_dir(directory.path()).unwrap();
        fs::write(directory.config_path(), directory.options.toml()).unwrap();
        directory
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("sink")
    }

    /// The changefeed's TOML, which lies outside the directory.
    pub fn config_path(&self) -> PathBuf {
        self.folder.path().join("changefeed.toml")
    }

    /// Any file, with any contents.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let (path, unfinished) = (self.path().join(path), self.folder.path().join("unfinished"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&unfinished, bytes).unwrap();
        fs::rename(unfinished, &path).unwrap();
        path
    }

    /// Promises that everything below `ts` is written.
    pub fn checkpoint(&self, ts: u64) {
        self.write("metadata", format!("{{\"checkpoint-ts\":{ts}}}"));
    }

    /// `shape` is the table after the DDL, or [`Shape::of_database`].
    pub fn ddl(&self, shape: &Shape, version: u64, action: Action, query: &str) -> PathBuf {
        let file = SchemaFile::new(shape, version, action, query);
        self.write(file.path(), file.bytes())
    }

    pub fn shape_only(&self, shape: &Shape, version: u64) -> PathBuf {
        self.ddl(shape, version, Action::ShapeOnly, "")
    }

    /// The next data file of a version, with these changes at their commit-ts, and then the index.
    pub fn rows(&self, shape: &Shape, version: u64, changes: &[(u64, Change)]) -> PathBuf {
        self.data(&format!("{}/{version}", shape.folder()), None, self.options.encode(shape, changes, 0))
    }

    /// The next data file of a folder such as `d/t/10/117/2031-04-09`, and then the index.
    pub fn data(&self, folder: &str, dispatcher: Option<&str>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let mut names = (1..).map(|number| self.options.file_names(dispatcher, number));
        let (name, index) = names.find(|(name, _)| !self.path().join(folder).join(name).exists()).unwrap();
        let path = self.write(format!("{folder}/{name}"), bytes);
        self.write(format!("{folder}/{index}"), name + "\n");
        path
    }

    /// `ddlgate agent storage` for this directory.
    pub fn agent(&self, gate: &Gate, tier: &str, target: &MariaDb) -> Command {
        let mut agent = gate.cli(&format!("agent storage --feed {FEED} --tier {tier} --target {}", target.url("root")));
        agent.arg("--source").arg(self.path()).args(["--poll-ms", "30"]);
        if !self.options.time_zone.is_empty() {
            agent.args(["--time-zone", self.options.time_zone]);
        }
        if self.options.gives_config {
            agent.arg("--changefeed-config").arg(self.config_path());
        }
        agent
    }

    pub fn take(&self, step: &Step) {
        match step {
            Step::Write { path, bytes } => drop(self.write(path, bytes)),
            Step::Checkpoint(ts) => self.checkpoint(*ts),
        }
    }

    /// Leaves the files on disk, for a look at them after a failure.
    pub fn keep(self) -> PathBuf {
        self.folder.keep()
    }
}
