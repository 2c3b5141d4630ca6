//! Where the lines go, and how it is known that they have arrived.

mod unread;
mod writer;

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, FileTypeExt},
    },
    sync::Arc,
    time::Duration,
};

use tokio::{
    io::Interest,
    net::unix::pipe::Sender,
    sync::watch,
    task::spawn_blocking,
    time::{Instant, sleep, timeout},
};

use self::{unread::Channel, writer::Writer};

const FILE_BUFFER_BYTES: usize = 256 << 10;
/// The tier cannot move while a write waits, so a slow reader's steps are twice this much and what its pipe holds.
const CHANNEL_BUFFER_BYTES: usize = 24 << 10;
/// A reader such as `head` takes more than it uses. This is how long it gets to leave before the tier passes that.
const READER_LEAVES_WITHIN: Duration = Duration::from_millis(20);
const LOOK_AT_LEAST_EVERY: Duration = Duration::from_millis(50);
/// How long a reader may keep a stop waiting, in all.
const STOP_WAITS_FOR_READER: Duration = Duration::from_secs(5);

pub(super) struct Output {
    /// Whole lines that are not written yet.
    pub buffer: Vec<u8>,
    /// An empty buffer, which takes the place of that one while it is written.
    spare: Vec<u8>,
    file: Arc<File>,
    writer: Writer,
    /// Lines are missing from the output, so no later flush may succeed.
    has_failed: bool,
    /// Set for a pipe or a socket. It is only watched: a non-blocking mode would be shared with other processes.
    channel: Option<(Channel, Arc<Sender>)>,
    is_on_disk: bool,
    is_secured: bool,
    patience: Patience,
}

impl Output {
    pub fn new(file: File, is_stopping: watch::Receiver<bool>) -> io::Result<Self> {
        let (about, file) = (file.metadata()?, Arc::new(file));
        let channel = match Channel::of(&file, &about) {
            Some(channel) => Some((channel, Arc::new(Sender::from_file_unchecked(file.try_clone()?)?))),
            None => None,
        };
        let is_on_disk = about.is_file();
        Ok(Self {
            buffer: if is_on_disk && ends_within_a_line(&file, about.len()) { b"\n".into() } else { Vec::new() },
            spare: Vec::new(),
            has_failed: false,
            writer: Writer::start(file.clone(), about.file_type().is_fifo())?,
            file,
            channel,
            is_on_disk,
            is_secured: true,
            patience: Patience { is_stopping, left: STOP_WAITS_FOR_READER },
        })
    }

    /// Ready once the output is a pipe whose other end is closed, or a socket that was reset.
    pub fn reader_left(&self) -> impl Future<Output = ()> + use<> {
        let watched = self.channel.as_ref().map(|(_, watched)| watched.clone());
        async move {
            match watched {
                Some(watched) if watched.ready(Interest::ERROR).await.is_ok() => {}
                _ => std::future::pending().await,
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= if self.channel.is_some() { CHANNEL_BUFFER_BYTES } else { FILE_BUFFER_BYTES }
    }

    /// Begins to write the buffer, once the last write has ended. So lines are made while earlier ones are written.
    pub async fn pass_on(&mut self) -> io::Result<()> {
        self.until_written().await?;
        if self.buffer.is_empty() {
            return Ok(());
        }
        self.is_secured = false;
        self.writer.begin(std::mem::replace(&mut self.buffer, std::mem::take(&mut self.spare)))
    }

    /// Writes the buffer, and waits for that.
    pub async fn flush(&mut self) -> io::Result<()> {
        self.pass_on().await?;
        self.until_written().await
    }

    async fn until_written(&mut self) -> io::Result<()> {
        if self.has_failed {
            return Err(io::Error::other("an earlier write has failed"));
        }
        let written = self.writer.until_idle();
        let written = if self.is_on_disk { written.await } else { self.patience.wait(written).await };
        self.has_failed = written.is_err();
        if let Some(emptied) = written.map_err(plainly)? {
            self.spare = emptied;
        }
        Ok(())
    }

    /// Waits until what was flushed is on the disk, or its reader has taken it.
    pub async fn secure(&mut self) -> io::Result<()> {
        if self.is_secured {
            return Ok(());
        }
        if self.is_on_disk {
            let file = self.file.clone();
            spawn_blocking(move || file.sync_data()).await??;
        } else if let Some((channel, _)) = &self.channel {
            let (file, reader_left) = (&self.file, self.reader_left());
            let read = async {
                tokio::select! {
                    biased;
                    () = reader_left => Err(closed()),
                    read = until_read(channel, file) => read,
                }
            };
            self.patience.wait(read).await.map_err(plainly)?;
        }
        self.is_secured = true;
        Ok(())
    }
}

async fn until_read(channel: &Channel, mut file: &File) -> io::Result<()> {
    let mut pause = Duration::from_millis(1);
    while channel.has_unread(file)? {
        sleep(pause).await;
        pause = LOOK_AT_LEAST_EVERY.min(pause * 2);
    }
    sleep(READER_LEAVES_WITHIN).await;
    // A socket forgets what was unread when its reader closes. It then refuses even a write of nothing.
    file.write(&[]).map(drop)
}

/// Bounds the waits for a reader, from the moment that a stop is asked for.
struct Patience {
    is_stopping: watch::Receiver<bool>,
    left: Duration,
}

impl Patience {
    async fn wait<T>(&mut self, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        tokio::pin!(work);
        tokio::select! {
            result = &mut work => return result,
            _ = self.is_stopping.wait_for(|is_stopping| *is_stopping) => {}
        }
        let since = Instant::now();
        let result = timeout(self.left, work).await;
        self.left = self.left.saturating_sub(since.elapsed());
        result.unwrap_or_else(|_| {
            let seconds = STOP_WAITS_FOR_READER.as_secs();
            Err(io::Error::other(format!("the stop has waited {seconds} s for its reader. {COMES_AGAIN}")))
        })
    }
}

const COMES_AGAIN: &str = "The tier has passed no line that was left unread, so its next run prints those again";

/// The failure of an output whose reader has left.
pub(super) fn closed() -> io::Error {
    io::Error::other(format!("its reader has closed it. {COMES_AGAIN}"))
}

fn plainly(error: io::Error) -> io::Error {
    if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) { closed() } else { error }
}

/// A kill or a full disk may have cut the last run's last line short. This run's first must not be joined to that.
fn ends_within_a_line(file: &File, length: u64) -> bool {
    let mut last = [0];
    // The output itself is open only for writing.
    let readable = File::open(format!("/proc/self/fd/{}", file.as_raw_fd()));
    length > 0 && readable.and_then(|file| file.read_exact_at(&mut last, length - 1)).is_ok() && last != *b"\n"
}
