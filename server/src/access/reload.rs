//! Files that are read again when they change.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use tokio::sync::watch;

/// Contents are compared, since mounted secrets change by a swap of links that no file's time or event shows.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// While a file is broken, a revocation in it has no effect, which must not scroll out of sight.
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
const FILE_BYTES: u64 = 8 << 20;

/// A file as it was read at one moment.
#[derive(PartialEq)]
pub struct Contents {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

impl Contents {
    pub fn read(path: &Path) -> Result<Self, String> {
        let read = || {
            // A pipe could be read only once.
            if !fs::metadata(path)?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let mut bytes = Vec::new();
            if File::open(path)?.take(FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES {
                return Err(io::Error::other(format!("it is larger than {} MiB", FILE_BYTES >> 20)));
            }
            Ok(bytes)
        };
        let bytes = read().map_err(|error| format!("cannot read {path:?}: {error}; check the path and its mode"))?;
        Ok(Self { path: path.into(), bytes })
    }
}

/// What `load` makes of the files, now and after each change. Only the first failure is an error.
pub fn follow<T: Send + Sync + 'static>(
    what: &'static str,
    paths: Vec<PathBuf>,
    load: fn(&[Contents]) -> Result<T, String>,
) -> Result<watch::Receiver<T>, String> {
    let read = move || paths.iter().map(|path| Contents::read(path)).collect::<Result<Vec<_>, _>>();
    let first = read()?;
    let (sender, receiver) = watch::channel(load(&first)?);
    let (mut handled, mut unsettled) = (Ok(first), None);
    let mut complained: Option<Instant> = None;
    let watch = move || {
        while !sender.is_closed() {
            thread::sleep(LOOK_EVERY);
            let (seen, before) = (read(), unsettled.take());
            if seen == handled && complained.is_none_or(|at| at.elapsed() < COMPLAIN_EVERY) {
                continue;
            }
            // Only what is seen twice counts: a file may be half written, or a key newer than its certificate.
            if before.as_ref() != Some(&seen) {
                unsettled = Some(seen);
                continue;
            }
            handled = seen;
            complained = match handled.as_deref().map_err(String::clone).and_then(load) {
                Ok(loaded) => {
                    sender.send_replace(loaded);
                    tracing::info!("reloaded the {what}");
                    None
                }
                Err(problem) => {
                    tracing::error!("keeping the old {what}: {problem}");
                    Some(Instant::now())
                }
            };
        }
    };
    thread::Builder::new().name(what.into()).spawn(watch).map_err(|error| format!("cannot start a thread: {error}"))?;
    Ok(receiver)
}
