//! Reading and listing files, on a disk or in a bucket. Paths are relative to the changefeed's directory.

mod bucket;
mod source;

pub use source::Source;
use std::{
    fs, io,
    ops::Range,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use object_store::{ObjectStore, ObjectStoreExt, list::PaginatedListOptions, local::LocalFileSystem, path::Path};

use self::{
    bucket::{Bucket, BucketClient},
    source::Location,
};
use crate::error::{Error, ErrorKind, Result};

/// Far above a schema file with the longest statement and the most columns.
const WHOLE_FILE_BYTES: u64 = 32 << 20;
/// A folder that changed this recently may change again without a new modification time.
const CLOCK_GRAIN: Duration = Duration::from_secs(3);

/// Reads and lists the files of a changefeed's directory, by their paths within it.
pub struct Store(Backend);

enum Backend {
    Local { files: LocalFileSystem, root: PathBuf },
    Bucket(Box<Bucket>),
}

/// Takes a folder's entries, in any order.
pub(crate) trait Visitor {
    fn folder(&mut self, name: &str);

    /// A disk's listing gives no sizes.
    fn file(&mut self, name: &str, size: Option<u64>);

    /// A name up to which the entries after `last` are known, so that a sorted listing can leap over them.
    fn known_through(&self, _last: &str) -> Option<String> {
        None
    }
}

#[derive(Default)]
pub(crate) struct Entries {
    pub(crate) folders: Vec<String>,
    pub schema_files: Vec<String>,
}

impl Visitor for Entries {
    fn folder(&mut self, name: &str) {
        self.folders.push(name.into());
    }

    fn file(&mut self, name: &str, _: Option<u64>) {
        if name.starts_with("schema_") {
            self.schema_files.push(name.into());
        }
    }
}

pub(crate) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

impl Store {
    /// Fails if a local directory cannot be read, or a bucket's settings are wrong. It sends no request.
    pub fn open(source: &Source) -> Result<Self> {
        match &source.0 {
            Location::Local(root) => {
                let unreadable = |cause: String| {
                    ErrorKind::Config(format!("cannot read {source}: {cause}; give the changefeed's directory"))
                };
                fs::read_dir(root).map_err(|error| unreadable(error.to_string()))?;
                let files = LocalFileSystem::new_with_prefix(root).map_err(|error| unreadable(error.to_string()))?;
                Ok(Self(Backend::Local { files, root: root.clone() }))
            }
            Location::Bucket(uri) => Ok(Self(Backend::Bucket(Bucket::new(uri)?.into()))),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.0, Backend::Local { .. })
    }

    async fn locate(&self, path: &str) -> Result<(&dyn ObjectStore, Path)> {
        let (store, location): (&dyn ObjectStore, _) = match &self.0 {
            Backend::Local { files, .. } => (files, Path::parse(path)),
            Backend::Bucket(bucket) => (bucket.client().await?, Path::parse(join(&bucket.prefix, path))),
        };
        Ok((store, location.map_err(|error| unreadable(path, error))?))
    }

    /// `None` if there is no such file.
    pub async fn size(&self, path: &str) -> Result<Option<u64>> {
        let (store, location) = self.locate(path).await?;
        match store.head(&location).await {
            Ok(file) => Ok(Some(file.size)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(unreadable(path, error)),
        }
    }

    /// Fails unless the file has all of the range.
    pub async fn read(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let (store, location) = self.locate(path).await?;
        let bytes = store.get_range(&location, range.clone()).await.map_err(|error| unreadable(path, error))?;
        if bytes.len() as u64 == range.end - range.start { Ok(bytes) } else { Err(unreadable(path, "it has shrunk")) }
    }

    /// A small file without its byte-order mark, or `None` if there is no such file.
    pub(crate) async fn read_whole(&self, path: &str) -> Result<Option<Bytes>> {
        let (store, location) = self.locate(path).await?;
        let bytes = match store.get(&location).await {
            Ok(file) if file.meta.size > WHOLE_FILE_BYTES => return Err(unreadable(path, "it is over 32 MiB")),
            Ok(file) => file.bytes().await.map_err(|error| unreadable(path, error))?,
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            Err(error) => return Err(unreadable(path, error)),
        };
        Ok(Some(bytes.slice_ref(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))))
    }

    /// Stays the same for as long as the folder gains no entry. `None` if that cannot be told.
    pub(crate) fn stamp(&self, folder: &str) -> Option<SystemTime> {
        let Backend::Local { root, .. } = &self.0 else { return None };
        // Opening it makes NFS ask the server.
        let modified = fs::File::open(root.join(folder)).ok()?.metadata().ok()?.modified().ok()?;
        modified.elapsed().is_ok_and(|age| age > CLOCK_GRAIN).then_some(modified)
    }

    pub(crate) async fn entries(&self, folder: &str) -> Result<Entries> {
        let mut entries = Entries::default();
        self.list(folder, &mut entries).await?;
        Ok(entries)
    }

    /// A folder that does not exist is empty.
    pub(crate) async fn list(&self, folder: &str, visitor: &mut impl Visitor) -> Result<()> {
        let failed = |cause: String| Error::from(ErrorKind::Io(format!("cannot list the folder {folder:?}: {cause}")));
        match &self.0 {
            Backend::Local { root, .. } => match list_on_disk(root.join(folder), visitor) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && !root.join(folder).exists() => {
                    if root.exists() { Ok(()) } else { Err(failed(error.to_string())) }
                }
                listed => listed.map_err(|error| failed(error.to_string())),
            },
            Backend::Bucket(bucket) => {
                let prefix = [&bucket.prefix, folder].into_iter().filter(|part| !part.is_empty());
                let prefix: String = prefix.flat_map(|part| [part, "/"]).collect();
                list_in_bucket(bucket.client().await?, &prefix, visitor)
                    .await
                    .map_err(|error| failed(error.to_string()))
            }
        }
    }
}

fn unreadable(path: &str, cause: impl std::fmt::Display) -> Error {
    ErrorKind::Io(format!("cannot read {path}: {cause}")).into()
}

/// object_store's own listing would ask for the size of every file, and keep them all.
fn list_on_disk(folder: PathBuf, visitor: &mut impl Visitor) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        if kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()) {
            visitor.folder(&name.to_string_lossy());
        } else {
            visitor.file(&name.to_string_lossy(), None);
        }
    }
    Ok(())
}

async fn list_in_bucket(
    bucket: &dyn BucketClient,
    prefix: &str,
    visitor: &mut impl Visitor,
) -> object_store::Result<()> {
    let (mut after, mut page_token) = (visitor.known_through(""), None);
    let mut furthest = after.clone();
    loop {
        let offset = after.map(|name| format!("{prefix}{name}"));
        let options = PaginatedListOptions { offset, delimiter: Some("/".into()), page_token, ..Default::default() };
        let page = bucket.list_paginated(Some(prefix), options).await?;
        let within = |path: &'_ Path| Some(path.as_ref().strip_prefix(prefix)?.to_owned());
        page.result.common_prefixes.iter().filter_map(within).for_each(|name| visitor.folder(&name));
        let mut last = None;
        for file in &page.result.objects {
            last = within(&file.location).inspect(|name| visitor.file(name, Some(file.size)));
        }
        if page.page_token.is_none() {
            return Ok(());
        }
        // A server that ignores the offset would otherwise give the same page for ever.
        after = last.and_then(|last| visitor.known_through(&last)).filter(|name| Some(name) > furthest.as_ref());
        furthest = furthest.max(after.clone());
        page_token = page.page_token.filter(|_| after.is_none());
    }
}
