//! Calls by a release's own description of the API, and their answers as lines of text.

use std::fmt;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor, Value};
use tonic::{Request, Status, Streaming, client::Grpc, transport::Channel};
use tonic_types::StatusExt;

use crate::raw::Verbatim;

/// These differ from run to run, or are sentences for people, which a later release may word otherwise.
const FREE_FIELDS: [&str; 7] =
    ["incarnation", "stored_bytes", "quota_bytes", "message", "summary", "why_unknown", "time"];

/// What an agent learns from a call, or from the first message of a stream.
#[derive(PartialEq)]
pub enum Answer {
    Reply(DynamicMessage),
    /// With its reason.
    Refusal(String),
}

impl Answer {
    pub fn of(method: &MethodDescriptor, reply: &Result<Vec<u8>, Status>) -> Self {
        match reply {
            Ok(bytes) => {
                let mut message = DynamicMessage::decode(method.output(), &bytes[..]).unwrap();
                clear_free_fields(&mut message);
                Self::Reply(message)
            }
            Err(status) => Self::Refusal(status.get_details_error_info().expect("a refusal has a reason").reason),
        }
    }

    pub fn parse(method: &MethodDescriptor, line: &str) -> Self {
        match line.split_at(1) {
            ("!", reason) => Self::Refusal(reason.into()),
            (_, text) => Self::Reply(DynamicMessage::parse_text_format(method.output(), text).unwrap()),
        }
    }
}

/// The text leaves out the fields that the release does not know.
impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reply(message) => write!(f, "={}", message.to_text_format()),
            Self::Refusal(reason) => write!(f, "!{reason}"),
        }
    }
}

fn clear_free_fields(message: &mut DynamicMessage) {
    FREE_FIELDS.iter().for_each(|name| message.clear_field_by_name(name));
    for (_, value) in message.fields_mut() {
        match value {
            Value::Message(inner) => clear_free_fields(inner),
            Value::List(items) => items.iter_mut().filter_map(Value::as_message_mut).for_each(clear_free_fields),
            _ => {}
        }
    }
}

pub fn method_at(api: &DescriptorPool, path: &str) -> MethodDescriptor {
    let (service, method) = path[1..].split_once('/').unwrap();
    api.get_service_by_name(service).unwrap().methods().find(|one| one.name() == method).unwrap()
}

/// Returns the first message of the reply, and the rest.
pub async fn send(
    channel: Channel,
    path: &str,
    request: &DynamicMessage,
) -> Result<(Vec<u8>, Streaming<Vec<u8>>), Status> {
    let mut grpc = Grpc::new(channel);
    grpc.ready().await.unwrap();
    let reply = grpc.server_streaming(Request::new(request.encode_to_vec()), path.parse().unwrap(), Verbatim);
    let mut messages = reply.await?.into_inner();
    Ok((messages.message().await?.expect("a reply has a message"), messages))
}
