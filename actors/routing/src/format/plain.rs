//! A value or a body as Kafka's consumers read it, with no AMQP type bytes.

use std::borrow::Cow;

use bytes::Bytes;
use router_protocol::encoding::{Body, Kind, Malformed, View};

use super::{json, text::text_of};

/// A value as a header or key holds it: binary as it is, null as null, the rest as text.
pub(crate) fn plain(value: View<'_>) -> Result<Option<Cow<'_, [u8]>>, Malformed> {
    Ok(Some(match value.kind() {
        Kind::Null => return Ok(None),
        Kind::String | Kind::Symbol | Kind::Binary => value.content().into(),
        Kind::List | Kind::Map | Kind::Array => {
            json_text(|out| json::write_json(out, value))?.into()
        }
        _ => text_of(value)?.into_bytes().into(),
    }))
}

/// Like [`plain`], for a value within `message`. The result may be a slice of `message`.
pub(crate) fn plain_bytes(message: &Bytes, value: View<'_>) -> Result<Option<Bytes>, Malformed> {
    Ok(plain(value)?.map(|bytes| match bytes {
        Cow::Borrowed(part) => message.slice_ref(part),
        Cow::Owned(text) => text.into(),
    }))
}

/// The body of `message` as a record's value holds it.
pub fn body_bytes(message: &Bytes, body: &Body<'_>) -> Result<Option<Bytes>, Malformed> {
    Ok(Some(match body {
        Body::None => return Ok(None),
        Body::Data(only, further) if further.is_empty() => message.slice_ref(only),
        Body::Data(first, further) => [*first, &further.concat()].concat().into(),
        &Body::Value(value) if is_stored_bare(value) => return plain_bytes(message, value),
        &Body::Value(value) => json_text(|out| json::write_json(out, value))?.into(),
        Body::Sequences(all) => {
            json_text(|out| json::write_array(out, all.iter().flat_map(View::items)))?.into()
        }
    }))
}

pub(super) fn is_stored_bare(value: View<'_>) -> bool {
    !value.is_described() && matches!(value.kind(), Kind::Null | Kind::Binary | Kind::String)
}

fn json_text(
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), Malformed>,
) -> Result<Vec<u8>, Malformed> {
    let mut text = Vec::new();
    write(&mut text).map(|()| text)
}
