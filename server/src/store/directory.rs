//! The lock on a data directory, and the coming and going of its files.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions, TryLockError},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Advice, Mode, fadvise},
    process::umask,
};

use super::{Error, database, journal, marker};

/// One of these is there until a new directory is whole. Nothing in it has been acknowledged until then.
const CREATING: &str = "ddlgate.creating";
const RESTORING: &str = "ddlgate.restoring";
/// Bits of a mode.
const OF_OTHERS: u32 = 0o077;
const STICKY: u32 = 0o1000;

/// A data directory that this process has locked. The lock ends when this is dropped.
pub struct Directory {
    path: PathBuf,
    /// Holds the lock.
    handle: File,
    /// Whether it had none of the store's files.
    pub is_new: bool,
}

impl Directory {
    /// A new one must end with [`Directory::declare_whole`].
    pub fn open(path: &Path) -> Result<Self, Error> {
        let directory = Self::lock(path)?;
        if directory.has(RESTORING)? {
            return Err(Error::Unfilled);
        }
        directory.make_private()?;
        if directory.has(CREATING)? || directory.own_files()?.is_empty() {
            return Ok(directory.begin(CREATING)?);
        }
        // sled would make its file anew, and so stand in the way of putting the right one back.
        for name in [database::LOG_FILE].iter().chain(&journal::FILES) {
            if !directory.has(name)? {
                return Err(Error::Lost(format!("the file {name:?} is gone")));
            }
        }
        directory.read_from_disk()?;
        Ok(directory)
    }

    /// For a restore, which must end with [`Directory::declare_whole`].
    pub fn open_to_fill(path: &Path) -> Result<Self, Error> {
        let directory = Self::lock(path)?;
        let was_begun = directory.has(CREATING)? || directory.has(RESTORING)?;
        let may_be_there = |name: &str| match name {
            // A volume of its own has this from the start.
            "lost+found" | CREATING | RESTORING => true,
            _ => was_begun && is_own(name),
        };
        if let Some(name) = directory.names()?.into_iter().find(|name| !name.to_str().is_some_and(may_be_there)) {
            return Err(Error::NotEmpty(name));
        }
        directory.make_private()?;
        Ok(directory.begin(RESTORING)?)
    }

    pub fn declare_whole(&self) -> io::Result<()> {
        self.sync_all()?;
        // Any of these may be new too.
        let (path, device) = (self.path.canonicalize()?, self.handle.metadata()?.dev());
        for parent in path.ancestors().skip(1) {
            match File::open(parent) {
                // Then we did not create what is in it either.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => break,
                Ok(parent) if parent.metadata()?.dev() != device => break,
                parent => parent?.sync_all()?,
            }
        }
        for sign in [CREATING, RESTORING] {
            if self.has(sign)? {
                fs::remove_file(self.path.join(sign))?;
            }
        }
        self.handle.sync_all()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// sled creates and renames files at every start, and syncs neither all of them nor their directory.
    pub fn sync_all(&self) -> io::Result<()> {
        for path in self.own_files()? {
            File::open(path)?.sync_all()?;
        }
        self.handle.sync_all()
    }

    pub fn own_files(&self) -> io::Result<Vec<PathBuf>> {
        let names = self.names()?.into_iter().filter(|name| name.to_str().is_some_and(is_own));
        Ok(names.map(|name| self.path.join(name)).collect())
    }

    fn lock(path: &Path) -> Result<Self, Error> {
        fs::create_dir_all(path)?;
        let handle = File::open(path)?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        Ok(Self { path: path.into(), handle, is_new: false })
    }

    /// The files hold every statement, with the passwords in it.
    fn make_private(&self) -> io::Result<()> {
        // sled has no option for the mode of the files that it creates.
        umask(Mode::RWXG | Mode::RWXO);
        // One that is sticky, as /tmp is, is meant to be shared. A volume may belong to another user.
        let is_shared = self.handle.metadata()?.mode() & STICKY != 0;
        if !is_shared && shut_out_others(&self.path).is_ok() {
            // Nobody else can reach these now, so one that belongs to another user may stay as it is.
            self.own_files()?.iter().for_each(|path| drop(shut_out_others(path)));
            return Ok(());
        }
        tracing::info!("the data directory is shared or belongs to another user, so only its files are made private");
        self.own_files()?.iter().try_for_each(|path| shut_out_others(path))
    }

    /// Clears what an earlier attempt left.
    fn begin(self, sign: &str) -> io::Result<Self> {
        for leftover in self.own_files()? {
            if leftover.is_dir() { fs::remove_dir_all(leftover) } else { fs::remove_file(leftover) }?;
        }
        File::create(self.path.join(sign))?.sync_all()?;
        self.handle.sync_all()?;
        Ok(Self { is_new: true, ..self })
    }

    /// Makes the page cache agree with the disk. It may hold what a killed process never synced. After a failed sync
    /// it holds what the disk refused, and no later sync writes that.
    fn read_from_disk(&self) -> io::Result<()> {
        for path in self.own_files()?.into_iter().filter(|path| path.is_file()) {
            let mut file = File::open(path)?;
            file.sync_all()?;
            fadvise(&file, 0, None, Advice::DontNeed)?;
            // sled takes an error in reading for the end of its log, and wipes what follows.
            io::copy(&mut file, &mut io::sink())?;
        }
        self.handle.sync_all()
    }

    fn has(&self, name: &str) -> io::Result<bool> {
        self.path.join(name).try_exists()
    }

    fn names(&self) -> io::Result<Vec<OsString>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name())).collect()
    }
}

fn shut_out_others(path: &Path) -> io::Result<()> {
    let mode = fs::metadata(path)?.mode();
    if mode & OF_OTHERS == 0 { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(mode & !OF_OTHERS)) }
}

fn is_own(name: &str) -> bool {
    name == marker::FILE || journal::FILES.contains(&name) || database::is_sleds(name)
}
