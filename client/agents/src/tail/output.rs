//! Where the lines go.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::FileTypeExt,
    sync::Arc,
    time::Duration,
};

use tokio::{io::Interest, net::unix::pipe::Sender, task::spawn_blocking, time::timeout};

const BUFFER_BYTES: usize = 256 << 10;
/// A write to a pipe succeeds before anyone has read it. This is how long a reader such as `head` gets to leave.
const READER_LEAVES_WITHIN: Duration = Duration::from_millis(20);

pub(super) struct Output {
    /// Whole lines that are not written yet.
    pub lines: Vec<u8>,
    file: Arc<File>,
    /// Only watched. Writing through it would need a mode that other processes on the pipe would share.
    pipe: Option<Arc<Sender>>,
    is_on_disk: bool,
    is_secured: bool,
}

impl Output {
    pub fn new(file: File) -> Self {
        let (kind, file) = (file.metadata().ok().map(|about| about.file_type()), Arc::new(file));
        let watch = || file.try_clone().and_then(Sender::from_file_unchecked).ok().map(Arc::new);
        let pipe = kind.filter(FileTypeExt::is_fifo).and_then(|_| watch());
        Self { lines: Vec::new(), file, pipe, is_on_disk: kind.is_some_and(|kind| kind.is_file()), is_secured: true }
    }

    /// Ready once the output is a pipe that nobody reads.
    pub fn reader_left(&self) -> impl Future<Output = ()> + use<> {
        let pipe = self.pipe.clone();
        async move {
            match pipe {
                Some(pipe) if pipe.ready(Interest::ERROR).await.is_ok() => {}
                _ => std::future::pending().await,
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.lines.len() >= BUFFER_BYTES
    }

    /// It must not be cancelled.
    pub async fn flush(&mut self) -> io::Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let lines = std::mem::take(&mut self.lines);
        self.is_secured = false;
        self.blocking(move |mut file| file.write_all(&lines)).await
    }

    /// Makes as sure as it can that what was flushed will not be lost.
    pub async fn secure(&mut self) -> io::Result<()> {
        if self.is_secured {
            return Ok(());
        }
        if self.is_on_disk {
            self.blocking(File::sync_data).await?;
        } else if self.pipe.is_some() && timeout(READER_LEAVES_WITHIN, self.reader_left()).await.is_ok() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.is_secured = true;
        Ok(())
    }

    /// A slow reader must not hold up the connections' keep-alives, or a signal.
    async fn blocking(&self, work: impl FnOnce(&File) -> io::Result<()> + Send + 'static) -> io::Result<()> {
        let file = self.file.clone();
        spawn_blocking(move || work(&file)).await?
    }
}
