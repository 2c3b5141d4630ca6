//! Counts the replies that each connection has yet to read. If they take too much memory together, the connections
//! with the most are closed. Refusing calls instead would let one reader that has stopped shut out all others.

use std::{
    pin::Pin,
    sync::{
        Arc, LazyLock, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use ddlgate_core::limits;
use futures_util::task::AtomicWaker;
use http_body::{Body as _, Frame};
use tonic::{Status, body::Body};

use crate::memory;

/// About what an open stream takes beside its reply.
const STREAM_BYTES: usize = 16 << 10;

static MOST_UNREAD_BYTES: LazyLock<usize> = LazyLock::new(|| memory::LIMIT.for_buffers(limits::UNREAD_REPLIES_BYTES));
static UNREAD_BYTES: AtomicUsize = AtomicUsize::new(0);
static READERS: Mutex<Vec<Weak<UnreadReplies>>> = Mutex::new(Vec::new());

type Polled = Poll<Option<Result<Frame<Bytes>, Status>>>;

/// The bytes that one connection has been sent and has not read. The access layer counts each reply with it, and the
/// connection fails its next read or write once it is evicted.
#[derive(Debug, Default)]
pub struct UnreadReplies {
    unread_bytes: AtomicUsize,
    is_evicted: AtomicBool,
    connection: AtomicWaker,
}

impl UnreadReplies {
    pub fn new() -> Arc<Self> {
        let (reader, mut readers) = (Arc::default(), readers());
        if readers.len() == readers.capacity() {
            readers.retain(|reader| reader.strong_count() > 0);
        }
        readers.push(Arc::downgrade(&reader));
        reader
    }

    /// Whether the connection must close. If not, its task is woken when it must.
    pub fn is_evicted(&self, context: &Context) -> bool {
        self.connection.register(context.waker());
        self.is_evicted.load(Relaxed)
    }

    /// Wraps a reply, so that its frames count until HTTP/2 has sent them.
    pub fn counting(self: Arc<Self>, body: Body) -> Body {
        // A refusal has its status in the headers, and must stay without a body.
        if body.is_end_stream() {
            return body;
        }
        let mut counted = Counted { reader: self, body, first: Poll::Pending };
        // Until it is encoded, a reply's size is not known.
        counted.first = Pin::new(&mut counted).poll_frame(&mut Context::from_waker(Waker::noop()));
        Body::new(counted)
    }
}

fn readers() -> MutexGuard<'static, Vec<Weak<UnreadReplies>>> {
    READERS.lock().expect("a panic ends the process")
}

fn evict_slowest_readers() {
    let readers: Vec<_> = readers().iter().filter_map(Weak::upgrade).collect();
    let remaining = readers.iter().filter(|reader| !reader.is_evicted.load(Relaxed));
    let mut remaining: Vec<_> = remaining.map(|reader| (reader.unread_bytes.load(Relaxed), reader)).collect();
    remaining.sort_unstable_by_key(|(bytes, _)| *bytes);
    let mut kept_bytes = 0;
    for (bytes, reader) in remaining {
        kept_bytes += bytes;
        if kept_bytes > *MOST_UNREAD_BYTES && !reader.is_evicted.swap(true, Relaxed) {
            tracing::warn!(unread_bytes = bytes, "closing a connection that does not read its replies");
            reader.connection.wake();
        }
    }
}

struct Counted {
    reader: Arc<UnreadReplies>,
    body: Body,
    first: Polled,
}

impl http_body::Body for Counted {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        if self.first.is_ready() {
            return std::mem::replace(&mut self.first, Poll::Pending);
        }
        let polled = Pin::new(&mut self.body).poll_frame(context);
        polled.map_ok(|frame| frame.map_data(|data| Bytes::from_owner(Unread::new(data, self.reader.clone()))))
    }
}

/// HTTP/2 drops it once it is sent.
struct Unread(Bytes, Arc<UnreadReplies>);

impl Unread {
    fn new(data: Bytes, reader: Arc<UnreadReplies>) -> Self {
        let bytes = data.len() + STREAM_BYTES;
        reader.unread_bytes.fetch_add(bytes, Relaxed);
        if UNREAD_BYTES.fetch_add(bytes, Relaxed) + bytes > *MOST_UNREAD_BYTES {
            evict_slowest_readers();
        }
        Self(data, reader)
    }
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let bytes = self.0.len() + STREAM_BYTES;
        self.1.unread_bytes.fetch_sub(bytes, Relaxed);
        UNREAD_BYTES.fetch_sub(bytes, Relaxed);
    }
}
