//! Writes any AMQP value as JSON text. Descriptors are left out.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use router_protocol::encoding::{Kind, Malformed, View};

use super::text::text_of;

pub fn write_json(out: &mut Vec<u8>, value: View<'_>) -> Result<(), Malformed> {
    match value.kind() {
        Kind::List | Kind::Array => write_array(out, value.items()),
        Kind::Map if !has_object_keys(value) => {
            write_joined(out, b"[]", value.pairs(), |out, pair| write_array(out, [pair.0, pair.1]))
        }
        Kind::Map => write_joined(out, b"{}", value.pairs(), |out, (key, value)| {
            write_string(out, &simple_text(key)?);
            out.push(b':');
            write_json(out, value)
        }),
        kind => {
            let text = simple_text(value)?;
            let is_literal = match kind {
                Kind::Null | Kind::Boolean => true,
                Kind::Float
                | Kind::Double
                | Kind::Decimal32
                | Kind::Decimal64
                | Kind::Decimal128 => text.ends_with(|last: char| last.is_ascii_digit()),
                _ => value.integer().is_some(),
            };
            if is_literal {
                out.extend(text.bytes())
            } else {
                write_string(out, &text)
            }
            Ok(())
        }
    }
}

/// Whether a map can be a JSON object: its keys must differ as text, which 1 and "1" do not.
/// Compound keys never qualify, because their quotes would be escaped again at every level.
fn has_object_keys(map: View<'_>) -> bool {
    let mut names = HashSet::new();
    map.pairs().all(|(key, _)| key.kind() == Kind::String)
        || map.pairs().all(|(key, _)| {
            !key.kind().is_compound() && simple_text(key).is_ok_and(|name| names.insert(name))
        })
}

pub(super) fn write_array<'a>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = View<'a>>,
) -> Result<(), Malformed> {
    write_joined(out, b"[]", items, write_json)
}

fn write_joined<T>(
    out: &mut Vec<u8>,
    brackets: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    write_item: fn(&mut Vec<u8>, T) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    out.push(brackets[0]);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_item(out, item)?;
    }
    out.push(brackets[1]);
    Ok(())
}

fn simple_text(value: View<'_>) -> Result<String, Malformed> {
    match value.kind() {
        Kind::Null => Ok("null".to_owned()),
        Kind::Binary => Ok(BASE64_STANDARD.encode(value.content())),
        _ => text_of(value),
    }
}

fn write_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("writing a string to memory cannot fail");
}
