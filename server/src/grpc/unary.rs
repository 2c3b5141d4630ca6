//! A unary call whose handler chooses how its request is decoded, and encodes its own reply.

use std::convert::Infallible;

use bytes::{Buf, BufMut};
use ddlgate_core::limits;
use futures_util::future::{BoxFuture, FutureExt};
use prost::DecodeError;
use tonic::{
    Request, Status,
    body::Body,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    server::Grpc,
};
use tower::service_fn;

use super::{Api, Reply};

/// Each call has two buffers, which grow if they must. tonic's own take 8 KiB.
const BUFFER_BYTES: usize = 256;

type Decode<Message> = fn(&[u8]) -> Result<Message, DecodeError>;

pub(super) fn unary<Message: Send + 'static, Answer: Future<Output = Reply<Vec<u8>>> + Send + 'static>(
    api: Api,
    request: http::Request<Body>,
    decode: Decode<Message>,
    answer: fn(Api, Message) -> Answer,
) -> BoxFuture<'static, Result<http::Response<Body>, Infallible>> {
    let handler = service_fn(move |request: Request<Message>| answer(api.clone(), request.into_inner()));
    let mut grpc = Grpc::new(Decoding(decode)).max_decoding_message_size(limits::REQUEST_BYTES);
    async move { Ok(grpc.unary(handler, request).await) }.boxed()
}

struct Decoding<Message>(Decode<Message>);

struct Encoded;

impl<Message: Send + 'static> Codec for Decoding<Message> {
    type Encode = Vec<u8>;
    type Decode = Message;
    type Encoder = Encoded;
    type Decoder = Self;

    fn encoder(&mut self) -> Encoded {
        Encoded
    }

    fn decoder(&mut self) -> Self {
        Self(self.0)
    }
}

impl<Message> Decoder for Decoding<Message> {
    type Item = Message;
    type Error = Status;

    /// The code is that of tonic's own decoder, so the refusal gets the same reason.
    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Message>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        self.0(&bytes).map(Some).map_err(|error| Status::internal(error.to_string()))
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, BUFFER_BYTES)
    }
}

impl Encoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, reply: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&reply);
        Ok(())
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(BUFFER_BYTES, BUFFER_BYTES)
    }
}
