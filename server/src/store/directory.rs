//! The lock on a data directory, and the marker file that outlives sled's own files.
//!
//! A sled database that lost data opens without complaint, as an empty or an older one. Nor does a journal
//! show that it was cut short. The marker says how many commits and batches they must hold at least.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use ddlgate_migrations::Format;

use super::{Error, journal};

pub const MARKER: &str = "ddlgate.marker";
/// Is there while a restore fills the directory.
const UNFILLED: &str = "ddlgate.restoring";

pub struct Directory {
    path: PathBuf,
    /// Holds the lock.
    handle: File,
    marker: File,
    /// What the marker said at the start. `None` if sled's files were there without a marker.
    expected: Option<Counts>,
    noted: Mutex<Counts>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Counts {
    /// The journal's frames.
    commits: u64,
    /// sled's.
    batches: u64,
}

impl Directory {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let handle = lock(path)?;
        if path.join(UNFILLED).try_exists()? { Err(Error::Unfilled) } else { Self::open_locked(path, handle) }
    }

    /// For a restore, which must end with [`Directory::declare_filled`].
    pub fn open_to_fill(path: &Path) -> Result<Self, Error> {
        let handle = lock(path)?;
        let was_begun = path.join(UNFILLED).try_exists()?;
        let mut leftovers = Vec::new();
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name();
            match name.to_str().unwrap_or_default() {
                // A volume of its own has this from the start.
                "lost+found" | UNFILLED => {}
                MARKER | "db" | "conf" | "blobs" if was_begun => leftovers.push(path.join(name)),
                file if was_begun && journal::FILES.contains(&file) => leftovers.push(path.join(name)),
                snapshot if was_begun && snapshot.starts_with("snap.") => leftovers.push(path.join(name)),
                _ => return Err(Error::NotEmpty(name)),
            }
        }
        for leftover in leftovers {
            if leftover.is_dir() { fs::remove_dir_all(leftover) } else { fs::remove_file(leftover) }?;
        }
        File::create(path.join(UNFILLED))?.sync_all()?;
        handle.sync_all()?;
        Self::open_locked(path, handle)
    }

    pub fn declare_filled(&self) -> io::Result<()> {
        self.sync_all()?;
        fs::remove_file(self.path.join(UNFILLED))?;
        self.handle.sync_all()
    }

    fn open_locked(path: &Path, handle: File) -> Result<Self, Error> {
        let marker = OpenOptions::new().write(true).create(true).truncate(false).open(path.join(MARKER))?;
        let expected = read_marker(&fs::read(path.join(MARKER))?)?;
        let noted = Mutex::new(expected.unwrap_or_default());
        let mut directory = Self { path: path.into(), handle, marker, expected, noted };

        match (expected, directory.sled_log().try_exists()?) {
            // The marker is written before sled's files are, so a directory that is merely new has none of them.
            (None, false) if !path.join("conf").try_exists()? => {
                directory.note_commits(0)?;
                directory.marker.sync_all()?;
                directory.handle.sync_all()?;
                directory.expected = Some(Counts::default());
            }
            (_, false) if expected != Some(Counts::default()) => {
                return Err(Error::Lost("the file \"db\" is gone".into()));
            }
            _ => {}
        }
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn sled_log(&self) -> PathBuf {
        self.path.join("db")
    }

    pub fn ensure_nothing_lost(&self, commits: u64, batches: u64) -> Result<(), Error> {
        let lost = |what, held, holds| Err(Error::Lost(format!("it held {held} {what}, and now holds {holds}")));
        match self.expected {
            Some(expected) if commits < expected.commits => lost("commits", expected.commits, commits),
            Some(expected) if batches < expected.batches => lost("batches in sled", expected.batches, batches),
            None if batches == 0 => Err(Error::Lost("it has a file \"db\", but nothing of ddlgate's in it".into())),
            _ => Ok(self.note(|noted| *noted = Counts { commits, batches })?),
        }
    }

    pub fn note_commits(&self, commits: u64) -> io::Result<()> {
        self.note(|noted| noted.commits = commits)
    }

    pub fn note_batches(&self, batches: u64) -> io::Result<()> {
        self.note(|noted| noted.batches = batches)
    }

    /// Needs no sync: after a power cut the marker may be behind, which only weakens the check. Its length is
    /// fixed and within one sector, so it is never torn.
    fn note(&self, change: impl FnOnce(&mut Counts)) -> io::Result<()> {
        let mut noted = self.noted.lock().expect("a panic ends the process");
        change(&mut noted);
        let Counts { commits, batches } = *noted;
        let text = format!("format {}\ncommits {commits:020}\nbatches {batches:020}\n", Format::CURRENT);
        self.marker.write_all_at(text.as_bytes(), 0)
    }

    /// sled creates and renames files at every start, and syncs neither them nor their directory.
    pub fn sync_all(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                File::open(entry.path())?.sync_all()?;
            }
        }
        self.handle.sync_all()?;
        match File::open(self.path.join("..")) {
            // Then we did not create the directory either, and whoever did answers for its entry.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            parent => parent?.sync_all(),
        }
    }
}

fn lock(path: &Path) -> Result<File, Error> {
    fs::create_dir_all(path)?;
    let handle = File::open(path)?;
    handle.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::InUse,
        TryLockError::Error(error) => error.into(),
    })?;
    Ok(handle)
}

/// Every format keeps the first line as it is, so that an older release can say why it refuses.
fn read_marker(bytes: &[u8]) -> Result<Option<Counts>, Error> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.lines();
    let mut field = |name: &str| lines.next().and_then(|line| line.strip_prefix(name));
    let unreadable = || Error::Damaged(format!("the file {MARKER:?} cannot be understood"));
    Format(field("format ").and_then(|number| number.parse().ok()).ok_or_else(unreadable)?).ensure_readable()?;
    let mut count = |name| field(name).and_then(|number| number.parse().ok()).ok_or_else(unreadable);
    Ok(Some(Counts { commits: count("commits ")?, batches: count("batches ")? }))
}
