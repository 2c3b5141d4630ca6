//! The feed and tier that a request names, read from its bytes by the rules of the handler's own decoder.

use prost::{
    DecodeError,
    encoding::{self, DecodeContext},
};
use prost_types::{
    FieldDescriptorProto,
    field_descriptor_proto::{Label, Type},
};

/// What a request is about. A name is empty if the request gives none.
#[derive(Debug, Default, PartialEq)]
pub struct Target {
    pub feed: String,
    pub tier: String,
    pub dry_run: bool,
}

/// The numbers of the fields, in one type of request.
#[derive(Debug, Clone, Copy)]
pub struct TargetFields {
    feed: Option<u32>,
    tier: Option<u32>,
    dry_run: Option<u32>,
}

impl TargetFields {
    /// A list, or a field that another of its oneof could displace, counts as naming nothing, which is the side on
    /// which limited tokens are refused.
    pub fn among(fields: &[FieldDescriptorProto]) -> Self {
        let number = |name, kind| {
            let field = fields.iter().find(|field| field.name() == name && field.r#type() == kind)?;
            let is_plain = field.label() != Label::Repeated && (field.oneof_index.is_none() || field.proto3_optional());
            field.number().try_into().ok().filter(|_| is_plain)
        };
        Self {
            feed: number("feed", Type::String),
            tier: number("tier", Type::String),
            dry_run: number("dry_run", Type::Bool),
        }
    }

    /// A field may come several times, and then its last value counts.
    pub fn read(self, mut message: &[u8]) -> Result<Target, DecodeError> {
        let mut target = Target::default();
        while !message.is_empty() {
            let ((number, kind), context) = (encoding::decode_key(&mut message)?, DecodeContext::default());
            match Some(number) {
                field if field == self.feed => encoding::string::merge(kind, &mut target.feed, &mut message, context),
                field if field == self.tier => encoding::string::merge(kind, &mut target.tier, &mut message, context),
                field if field == self.dry_run => {
                    encoding::bool::merge(kind, &mut target.dry_run, &mut message, context)
                }
                _ => encoding::skip_field(kind, number, &mut message, context),
            }?;
        }
        Ok(target)
    }
}

#[cfg(test)]
mod tests {
    use ddlgate_proto::v1::CheckKeysRequest;
    use prost::Message;

    use super::{super::methods::served_methods, *};

    #[test]
    fn it_sees_what_the_handler_sees_however_the_message_is_put_together() {
        let fields = served_methods().unwrap()["/ddlgate.v1.ConsumerService/CheckKeys"].fields;
        let named = |name: &str| CheckKeysRequest { feed: name.into(), tier: name.repeat(2), ..Default::default() };
        let pieces: [&[u8]; 10] = [
            &named("a").encode_to_vec(),
            &named("b").encode_to_vec(),
            // An empty feed, an empty tier, and a feed whose key and length are padded.
            b"\x0a\x00",
            b"\x12\x00",
            b"\x8a\x00\x81\x00c",
            // dry_run on and off.
            b"\x38\x01",
            b"\x38\x00",
            // A feed inside an unknown field, inside an unknown group, and cut short.
            b"\xa2\x06\x03\x0a\x01d",
            b"\xa3\x06\x0a\x01e\xa4\x06",
            b"\x0a\x02f",
        ];
        let mut decoded = 0;
        for choice in 0..10_000_usize {
            let message = [1, 10, 100, 1_000].map(|place| pieces[choice / place % 10]).concat();
            if let Ok(CheckKeysRequest { feed, tier, dry_run, .. }) = CheckKeysRequest::decode(&message[..]) {
                assert_eq!(fields.read(&message), Ok(Target { feed, tier, dry_run }), "{message:?}");
                decoded += 1;
            }
        }
        assert!(decoded >= 9_usize.pow(4));
    }
}
