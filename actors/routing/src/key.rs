//! Makes a record's key from a field of its message.

use bytes::Bytes;
use router_protocol::encoding::{Kind, Malformed, Sections, View};

use crate::{
    BinaryKeys, KeyField,
    format::{body_bytes, plain_bytes},
    json_text,
};

/// The value for `name` in an AMQP map. A null value counts as absent.
pub(crate) fn value_named<'a>(map: View<'a>, name: &str) -> Option<View<'a>> {
    let (_, value) = map.pairs().find(|(key, _)| key.content() == name.as_bytes())?;
    (!value.is_null()).then_some(value)
}

/// The AMQP value of `field`. Null if it is absent, or is a JSON pointer into the body.
pub(crate) fn field_of<'a>(sections: &Sections<'a>, field: &KeyField) -> View<'a> {
    let [message_id, _, _, subject, _, correlation_id, _, _, _, _, group_id] =
        sections.properties.fields();
    match field {
        KeyField::MessageId => message_id,
        KeyField::CorrelationId => correlation_id,
        KeyField::GroupId => group_id,
        KeyField::Subject => subject,
        KeyField::Property(name) => {
            value_named(sections.application_properties, name).unwrap_or(View::NULL)
        }
        KeyField::Annotation(name) => value_named(sections.annotations, name).unwrap_or(View::NULL),
        KeyField::Json(_) => View::NULL,
    }
}

/// The record key made from a `field` of `message`. `None` if the field is absent or null.
pub(crate) fn key_of(
    message: &Bytes,
    sections: &Sections<'_>,
    field: &KeyField,
    binary_keys: BinaryKeys,
) -> Result<Option<Bytes>, Malformed> {
    match field {
        KeyField::Json(pointer) => {
            Ok(body_bytes(message, &sections.body)?.and_then(|body| json_key(&body, pointer)))
        }
        _ => key_from(message, field_of(sections, field), binary_keys),
    }
}

/// A `value` of `message` as a record key.
pub(crate) fn key_from(
    message: &Bytes,
    value: View<'_>,
    binary_keys: BinaryKeys,
) -> Result<Option<Bytes>, Malformed> {
    match (value.kind(), binary_keys) {
        (Kind::Binary, BinaryKeys::Hex) => Ok(Some(hex::encode(value.content()).into())),
        _ => plain_bytes(message, value),
    }
}

/// The key at `pointer` in a JSON body. A string loses its quotes, and a number stays as written.
/// Members are sorted, so that equal objects make equal keys.
fn json_key(body: &[u8], pointer: &str) -> Option<Bytes> {
    let found = json_text::pointed_at(json_text::parse(body).ok()?, pointer)?;
    let key = match found.get().as_bytes()[0] {
        b'n' => return None,
        b'"' => json_text::string(found)?,
        b'{' | b'[' => {
            let mut value: serde_json::Value = serde_json::from_str(found.get()).ok()?;
            value.sort_all_objects();
            value.to_string()
        }
        _ => found.get().to_owned(),
    };
    Some(key.into())
}
