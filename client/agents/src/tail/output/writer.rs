//! Writes on a thread of its own, so that a slow reader holds up no keep-alive, no signal and not the program's end.

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use tokio::sync::oneshot;

/// Linux puts a write of up to this much into a pipe whole or not at all.
const PIPE_BUF: usize = 4096;

type Job = (Vec<u8>, oneshot::Sender<io::Result<Vec<u8>>>);

pub(super) struct Writer {
    jobs: mpsc::Sender<Job>,
    /// The result of the write that is under way.
    writing: Option<oneshot::Receiver<io::Result<Vec<u8>>>>,
}

impl Writer {
    pub fn start(file: Arc<File>, is_pipe: bool) -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::Builder::new().name("output".into()).spawn(move || {
            for (mut lines, reply) in jobs {
                let result = write(&file, &lines, is_pipe);
                lines.clear();
                // One huge row must not keep its memory.
                lines.shrink_to(1 << 20);
                drop(reply.send(result.map(|()| lines)));
            }
        })?;
        Ok(Self { jobs: sender, writing: None })
    }

    /// Begins a write. Call [`Self::until_idle`] first.
    pub fn begin(&mut self, lines: Vec<u8>) -> io::Result<()> {
        let (reply, result) = oneshot::channel();
        self.writing = Some(result);
        self.jobs.send((lines, reply)).map_err(io::Error::other)
    }

    /// Waits for the write that is under way, if there is one, and gives its buffer back empty. It is safe to cancel.
    pub async fn until_idle(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(result) = &mut self.writing else { return Ok(None) };
        let result = result.await;
        self.writing = None;
        result.map_err(io::Error::other)?.map(Some)
    }
}

fn write(mut file: &File, mut lines: &[u8], is_pipe: bool) -> io::Result<()> {
    while !lines.is_empty() {
        match file.write(if is_pipe { whole_lines(lines) } else { lines }) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => lines = &lines[count..],
            // Whoever made the pipe or the socket may have made it non-blocking.
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(Duration::from_millis(1)),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// As many as a pipe takes at once, so that the process cannot end within one of them. A longer line comes alone.
fn whole_lines(lines: &[u8]) -> &[u8] {
    let end = memchr::memrchr(b'\n', &lines[..lines.len().min(PIPE_BUF)]).or_else(|| memchr::memchr(b'\n', lines));
    end.map_or(lines, |end| &lines[..=end])
}
