//! Repairs a message whose strings are not valid UTF-8, without losing their bytes.
//!
//! RabbitMQ sends such messages: strings of AMQP 0-9-1 may hold any bytes, and it passes them on
//! as strings of AMQP 1.0.

use std::fmt::Write;

use bytes::{BufMut, Bytes, BytesMut};

use super::{
    Bounds, Kind, Scanner, Section, View,
    write::{self, Compound},
};

/// The positions of message-id, user-id and correlation-id among the properties. The other fields
/// cannot be binary.
const BINARY_FIELDS: [usize; 3] = [0, 1, 5];

/// What takes the place of text that is not UTF-8.
#[derive(Clone, Copy)]
enum Substitute {
    Binary,
    /// For a name, or a field that must be text.
    PercentEncoded,
}

/// Returns `message` with its invalid strings and symbols replaced. Other faults are left as they
/// are.
pub fn repair_text(mut message: &[u8]) -> Bytes {
    let mut scanner = Scanner::admitting_any_text(Bounds::WIDEST);
    let mut out = BytesMut::with_capacity(message.len());
    while let Ok((section, rest)) = scanner.scan(message) {
        let name = section.described().and_then(|(descriptor, _)| Section::named_by(descriptor));
        write_value(&mut out, section, Substitute::Binary, |index| match name {
            Some(Section::Properties) if !BINARY_FIELDS.contains(&index) => {
                Substitute::PercentEncoded
            }
            _ => Substitute::Binary,
        });
        message = rest;
    }
    out.put_slice(message);
    out.freeze()
}

/// Whether `value` contains invalid text. The scanner's depth limit bounds the recursion.
fn has_invalid_text(value: View<'_>) -> bool {
    match value.kind() {
        Kind::String | Kind::Symbol => value.text().is_none(),
        _ => value.items().any(has_invalid_text),
    }
}

/// Writes `value` with invalid text replaced by `substitute`. For a list, `of_element` gives the
/// substitute for each position.
fn write_value(
    out: &mut BytesMut,
    value: View<'_>,
    substitute: Substitute,
    of_element: impl Fn(usize) -> Substitute,
) {
    if !has_invalid_text(value) {
        return value.write_to(out);
    }
    out.put_slice(value.descriptors);
    match (value.kind(), substitute) {
        (Kind::Map, _) => {
            let mut map = Compound::map(out);
            for (key, value) in value.pairs() {
                write_nested(map.item(), key, Substitute::PercentEncoded);
                write_nested(map.item(), value, Substitute::Binary);
            }
        }
        // An array becomes a list, because its elements may now differ in type.
        (Kind::List | Kind::Array, _) => {
            let mut list = Compound::list(out);
            for (index, element) in value.items().enumerate() {
                write_nested(list.item(), element, of_element(index));
            }
        }
        (_, Substitute::Binary) => write::binary(out, value.content()),
        (Kind::Symbol, _) => write::symbol(out, &percent_encoded(value.content())),
        _ => write::string(out, &percent_encoded(value.content())),
    }
}

fn write_nested(out: &mut BytesMut, value: View<'_>, substitute: Substitute) {
    write_value(out, value, substitute, |_| Substitute::Binary);
}

fn percent_encoded(bytes: &[u8]) -> String {
    let mut text = String::new();
    for &byte in bytes {
        match byte {
            b'%' | 0x80.. => _ = write!(text, "%{byte:02X}"),
            ascii => text.push(ascii.into()),
        }
    }
    text
}
