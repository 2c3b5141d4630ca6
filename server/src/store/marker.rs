//! The file that says which store a directory holds, and how many commits at least.
//!
//! Neither sled nor the journal can show that it is an older copy of itself, or that its last write is gone.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::FileExt,
    path::Path,
};

use ddlgate_migrations::Format;
use uuid::Uuid;

use super::Error;

pub const FILE: &str = "ddlgate.marker";

/// The open marker file, which the store updates after each commit.
pub struct Marker {
    file: File,
    store: Uuid,
}

/// What the marker file says.
#[derive(Clone, Copy)]
pub struct Noted {
    pub store: Uuid,
    pub commits: u64,
}

impl Marker {
    /// `None` if the file is missing or empty.
    pub fn read(directory: &Path) -> Result<Option<Noted>, Error> {
        let bytes = match fs::read(directory.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        if bytes.is_empty() {
            return Ok(None);
        }
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.lines();
        let mut field = |name: &str| lines.next().and_then(|line| line.strip_prefix(name));
        let unreadable = || Error::Damaged(format!("the file {FILE:?} cannot be understood"));
        // Every format keeps the first line as it is, so that an older release can say why it refuses.
        let format = Format(field("format ").and_then(|number| number.parse().ok()).ok_or_else(unreadable)?);
        format.ensure_readable()?;
        let store = field("store ").and_then(|id| id.parse().ok()).ok_or_else(unreadable)?;
        let commits = field("commits ").and_then(|number| number.parse().ok()).ok_or_else(unreadable)?;
        let noted = Noted { store, commits };
        if text == noted.text(format) { Ok(Some(noted)) } else { Err(unreadable()) }
    }

    pub fn write(directory: &Path, Noted { store, commits }: Noted) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(directory.join(FILE))?;
        let marker = Self { file, store };
        marker.note(commits)?;
        marker.sync()?;
        Ok(marker)
    }

    /// Needs no sync: after a power cut the marker may be behind, which only weakens the check. Its length is fixed
    /// and within one sector, so it is never torn.
    pub fn note(&self, commits: u64) -> io::Result<()> {
        self.file.write_all_at(Noted { store: self.store, commits }.text(Format::CURRENT).as_bytes(), 0)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

impl Noted {
    fn text(self, format: Format) -> String {
        let lines = format!("format {format}\nstore {}\ncommits {:020}\n", self.store, self.commits);
        format!("{lines}checksum {:08x}\n", crc32fast::hash(lines.as_bytes()))
    }
}
