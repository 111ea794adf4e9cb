//! The format `json`: the JSON object of the original bridge's JSON converter.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use bytes::{Bytes, BytesMut};
use router_protocol::{
    encoding::{
        Body, Kind, Malformed, Section, Sections, View,
        write::{self, Compound},
    },
    quoted,
};
use serde_json::{Map, Value as Json};

use super::{json::write_json, plain::body_bytes};

/// Decodes with or without padding, because later releases of the original bridge left it out.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The JSON name of each field of the properties section. The user id, at 1, is not stored.
const PROPERTIES: [Option<&str>; 6] =
    [Some("messageId"), None, Some("to"), Some("subject"), Some("replyTo"), Some("correlationId")];

pub(super) fn store(message: &Bytes, sections: &Sections<'_>) -> Result<Bytes, Malformed> {
    let fields = PROPERTIES.into_iter().zip(sections.properties.items());
    let fields = fields.filter_map(|(name, value)| Some((name?, json_of(value)?)));
    let properties = object(fields)?.map(Ok);
    let members = [
        ("properties", properties),
        ("applicationProperties", json_of(sections.application_properties)),
        ("messageAnnotations", json_of(sections.annotations)),
        ("body", body(message, &sections.body)?.map(Ok)),
    ];
    let members = members.into_iter().filter_map(|(name, json)| Some((name, json?)));
    let text = object(members)?.unwrap_or_else(|| b"{}".to_vec());
    // Reject a message that could not be loaded again now, while its sender can still be told.
    Sections::scan(&load(&text)?)?;
    Ok(text.into())
}

type JsonText = Result<Vec<u8>, Malformed>;

/// The JSON text of `value`, or `None` for null.
fn json_of(value: View<'_>) -> Option<JsonText> {
    let mut text = Vec::new();
    (!value.is_null()).then(|| write_json(&mut text, value).map(|()| text))
}

/// Builds a JSON object, or `None` if there are no members. The names must need no escaping.
fn object(
    members: impl Iterator<Item = (&'static str, JsonText)>,
) -> Result<Option<Vec<u8>>, Malformed> {
    let members =
        members.map(|(name, json)| Ok([format!("\"{name}\":").into_bytes(), json?].concat()));
    let members = members.collect::<Result<Vec<_>, Malformed>>()?;
    Ok((!members.is_empty()).then(|| [b"{", &members.join(&b',')[..], b"}"].concat()))
}

fn body(message: &Bytes, body: &Body<'_>) -> Result<Option<Vec<u8>>, Malformed> {
    let bytes = || body_bytes(message, body).map(Option::unwrap_or_default);
    let (kind, section) = match *body {
        Body::None => return Ok(None),
        Body::Value(value) if value.kind() != Kind::Binary || value.is_described() => {
            ("amqpValue", json_of(value).unwrap_or_else(|| Ok(b"null".to_vec()))?)
        }
        Body::Sequences(_) => ("amqpValue", bytes()?.into()),
        // Base64 twice: the original bridge did so by accident, and its readers expect it.
        _ => ("data", format!("\"{}\"", BASE64.encode(BASE64.encode(bytes()?))).into_bytes()),
    };
    object([("type", Ok(format!("\"{kind}\"").into_bytes())), ("section", Ok(section))].into_iter())
}

/// The encoded message that a record's value stands for.
pub(super) fn load(value: &[u8]) -> Result<BytesMut, Malformed> {
    let mut members: Map<String, Json> =
        serde_json::from_slice(value).map_err(|error| Malformed::Invalid(error.to_string()))?;
    let mut member = |name: &str| match members.remove(name) {
        Some(Json::Object(member)) => Ok(Some(member)),
        None | Some(Json::Null) => Ok(None),
        Some(_) => Err(Malformed::Invalid(format!("its {name} is not an object"))),
    };
    let mut out = BytesMut::new();
    if let Some(annotations) = member("messageAnnotations")? {
        write_map(Section::MessageAnnotations.start(&mut out), &annotations, write::symbol);
    }
    if let Some(properties) = member("properties")? {
        write_properties(&mut out, &properties)?;
    }
    if let Some(properties) = member("applicationProperties")? {
        write_map(Section::ApplicationProperties.start(&mut out), &properties, write::string);
    }
    if let Some(body) = member("body")? {
        write_body(&mut out, &body)?;
    }
    refuse_others(&members, &[])?;
    Ok(out)
}

/// Fails on a member that is not `known`. Otherwise unrelated JSON would be delivered as an empty
/// message, and its content lost.
fn refuse_others(members: &Map<String, Json>, known: &[Option<&str>]) -> Result<(), Malformed> {
    match members.keys().find(|name| !known.contains(&Some(name))) {
        Some(name) => Err(Malformed::Invalid(format!("it has a member {}", quoted(name)))),
        None => Ok(()),
    }
}

fn write_properties(out: &mut BytesMut, properties: &Map<String, Json>) -> Result<(), Malformed> {
    refuse_others(properties, &PROPERTIES)?;
    let mut list = Compound::list(Section::Properties.start(out));
    for name in PROPERTIES.map(Option::unwrap_or_default) {
        let value = properties.get(name).unwrap_or(&Json::Null);
        match (value, value.as_u64()) {
            (Json::Null | Json::String(_), _) => write_value(list.item(), value),
            (_, Some(id)) if name.ends_with("Id") => write::value(list.item(), &id),
            _ => return Err(Malformed::Invalid(format!("its {name} is not a string"))),
        }
    }
    Ok(())
}

fn write_body(out: &mut BytesMut, body: &Map<String, Json>) -> Result<(), Malformed> {
    refuse_others(body, &[Some("type"), Some("section")])?;
    let decoded = |text: &str| BASE64.decode(BASE64.decode(text).ok()?).ok();
    match (body.get("type").and_then(Json::as_str), body.get("section")) {
        (Some("amqpValue"), Some(section)) => write_value(Section::Value.start(out), section),
        (Some("data"), section) => {
            let bytes = section.and_then(Json::as_str).and_then(decoded);
            let bytes = bytes
                .ok_or_else(|| Malformed::Invalid("its data is not base64, twice over".into()))?;
            write::binary(Section::Data.start(out), &bytes);
        }
        // The original bridge wrote these for bodies that it could not convert.
        (Some("amqpValue"), None) => {}
        (None, None) if body.is_empty() => {}
        _ => return Err(Malformed::Invalid("its body's type is not amqpValue or data".into())),
    }
    Ok(())
}

/// Writes JSON as an AMQP value. A number gets the narrowest type that fits, as with the original
/// bridge's JSON parser.
fn write_value(out: &mut BytesMut, value: &Json) {
    match value {
        Json::Null => write::null(out),
        &Json::Bool(flag) => write::boolean(out, flag),
        Json::String(text) => write::string(out, text),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(long), _) => match i32::try_from(long) {
                Ok(int) => write::int(out, int),
                Err(_) => write::long(out, long),
            },
            (None, Some(ulong)) => write::value(out, &ulong),
            (None, None) => write::value(out, &number.as_f64()),
        },
        Json::Array(items) => {
            let mut list = Compound::list(out);
            items.iter().for_each(|item| write_value(list.item(), item));
        }
        Json::Object(members) => write_map(out, members, write::string),
    }
}

fn write_map(out: &mut BytesMut, members: &Map<String, Json>, write_key: fn(&mut BytesMut, &str)) {
    let mut map = Compound::map(out);
    for (name, value) in members {
        write_key(map.item(), name);
        write_value(map.item(), value);
    }
}
