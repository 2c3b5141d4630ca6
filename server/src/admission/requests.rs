//! Reads requests message by message, within a budget of memory that all calls share.

use std::sync::{Arc, LazyLock, Mutex};

use bytes::{Bytes, BytesMut};
use ddlgate_core::{Error, limits};
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use prost::encoding::{self, DecodeContext};
use tokio::sync::{Semaphore, SemaphorePermit};
use tonic::{Status, body::Body};

use crate::{memory, refusal::Refusal};

/// Before each gRPC message: a byte that says whether it is compressed, and four for its length.
pub const PREFIX_BYTES: usize = 5;

static BUDGET: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(memory::LIMIT.for_buffers(limits::LARGE_REQUESTS_BYTES)));

/// What one call has taken of the memory for large requests. It goes back when the call has dropped this and its
/// request.
#[derive(Clone, Default)]
pub struct BudgetPermit(Arc<Mutex<Option<SemaphorePermit<'static>>>>);

/// Each frame of the new body is one whole message, with its prefix, that `check` has allowed.
pub fn whole_messages(
    body: Body,
    share: Option<BudgetPermit>,
    check: impl Fn(&[u8]) -> Result<(), Status> + Send + 'static,
) -> Body {
    let messages = stream::try_unfold(
        (MessageReader { body, share, unread: Bytes::new() }, check),
        async |(mut reader, check)| {
            let Some(message) = reader.next_message().await? else { return Ok(None) };
            ensure_few_fields(&message[PREFIX_BYTES..])?;
            check(&message[PREFIX_BYTES..])?;
            Ok::<_, Status>(Some((Frame::data(message), (reader, check))))
        },
    );
    Body::new(StreamBody::new(messages))
}

struct MessageReader {
    body: Body,
    share: Option<BudgetPermit>,
    unread: Bytes,
}

impl MessageReader {
    /// The codes are those of tonic's decoder, so these refusals get the same reasons as its own.
    async fn next_message(&mut self) -> Result<Option<Bytes>, Status> {
        self.fill(PREFIX_BYTES).await?;
        if self.unread.is_empty() {
            return Ok(None);
        }
        let &[is_compressed, ref length @ ..] = self.unread.first_chunk::<PREFIX_BYTES>().ok_or_else(cut_short)?;
        let length = u32::from_be_bytes(*length);
        if is_compressed != 0 {
            return Err(Status::internal("the message is compressed, and the coordinator takes only plain ones"));
        }
        if length as usize > limits::REQUEST_BYTES {
            return Err(Status::out_of_range("the message is too long"));
        }
        if let Some(BudgetPermit(share)) = self.share.as_ref().filter(|_| length as usize > limits::SMALL_REQUEST_BYTES)
        {
            let taken =
                BUDGET.try_acquire_many(length).map_err(|_| Refusal::Overloaded("too many large calls are open"));
            *share.lock().expect("a panic ends the process") = Some(taken?);
        }
        let end = PREFIX_BYTES + length as usize;
        self.fill(end).await?;
        if self.unread.len() < end { Err(cut_short()) } else { Ok(Some(self.unread.split_to(end))) }
    }

    /// Most messages come in one frame, and are not copied.
    async fn fill(&mut self, bytes: usize) -> Result<(), Status> {
        let mut joined = BytesMut::new();
        while self.unread.len() + joined.len() < bytes
            && let Some(frame) = self.body.frame().await.transpose()?
        {
            let data = frame.into_data().unwrap_or_default();
            if self.unread.is_empty() && joined.is_empty() {
                self.unread = data;
            } else {
                joined.reserve(bytes.saturating_sub(joined.len()));
                joined.extend_from_slice(&std::mem::take(&mut self.unread));
                joined.extend_from_slice(&data);
            }
        }
        if !joined.is_empty() {
            self.unread = joined.freeze();
        }
        Ok(())
    }
}

fn cut_short() -> Status {
    Status::internal("the message was cut short")
}

/// An empty key takes two bytes on the wire and a hundred once it is decoded. What is malformed is left to the decoder.
fn ensure_few_fields(mut message: &[u8]) -> Result<(), Refusal> {
    if message.len() <= 2 * limits::REQUEST_FIELDS {
        return Ok(());
    }
    let mut skip_field = || {
        let (number, kind) = encoding::decode_key(&mut message).ok()?;
        encoding::skip_field(kind, number, &mut message, DecodeContext::default()).ok()
    };
    if (0..=limits::REQUEST_FIELDS).any(|_| skip_field().is_none()) {
        return Ok(());
    }
    let (field, limit) = ("the request".into(), limits::REQUEST_FIELDS);
    Err(Error::LimitExceeded { field, limit, unit: "fields and list items", advice: "split the call" }.into())
}
