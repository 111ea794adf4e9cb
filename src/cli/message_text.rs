//! A message as a line of the output of `receive` and `peek`.

use std::io::{IsTerminal, stdout};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use router_protocol::encoding::{Body, Kind, Malformed, Sections, View};
use router_routing::{
    format::{body_bytes, write_json},
    names::{ANNOTATION_PREFIX, SOURCE_ADDRESS_ANNOTATION, SOURCE_PARTITION_ANNOTATION},
};
use serde_json::{Map, Value as Json};

use crate::{Error, terminal::harmless};

/// The fields of the header (3.2.1) and of the properties (3.2.4), in their order.
const HEADER_FIELDS: [&str; 5] = ["durable", "priority", "ttl", "first_acquirer", "delivery_count"];
const PROPERTY_FIELDS: [&str; 13] = [
    "message_id",
    "user_id",
    "to",
    "subject",
    "reply_to",
    "correlation_id",
    "content_type",
    "content_encoding",
    "absolute_expiry_time",
    "creation_time",
    "group_id",
    "group_sequence",
    "reply_to_group_id",
];

#[derive(Debug, Clone, Copy)]
pub(super) struct Style {
    /// Whether the line is a JSON object. Otherwise it is the body alone.
    pub(super) is_json: bool,
    pub(super) is_terminal: bool,
}

impl Style {
    pub(super) fn of_stdout(is_json: bool) -> Self {
        Self { is_json, is_terminal: stdout().is_terminal() }
    }
}

/// Formats a message as a line, with its line break. A JSON line also gets the `further` members.
pub(super) fn line<const N: usize>(
    message: &Bytes,
    style: Style,
    further: [(&str, Json); N],
) -> Result<Vec<u8>, Error> {
    let text = || {
        let sections = Sections::scan(message)?;
        let body = body_bytes(message, &sections.body)?;
        if !style.is_json {
            return Ok(body.map(Vec::from).unwrap_or_default());
        }
        let mut object = head_as_json(&sections)?;
        object.extend(further.map(|(name, value)| (name.to_owned(), value)));
        match (&sections.body, body) {
            (&Body::Value(value), _) if !value.is_null() => insert(&mut object, "body", value)?,
            (_, Some(bytes)) => insert_bytes(&mut object, "body", &bytes),
            (_, None) => _ = object.insert("body".to_owned(), Json::Null),
        }
        Ok(Json::from(object).to_string().into_bytes())
    };
    let text = text().map_err(|why: Malformed| Error::Failed(why.in_a("message").to_string()))?;
    let mut line = if style.is_terminal { harmless(&text).into_bytes() } else { text };
    line.push(b'\n');
    Ok(line)
}

/// The sections other than the body, as a JSON object. Fields that the message lacks are left out.
fn head_as_json(sections: &Sections<'_>) -> Result<Map<String, Json>, Malformed> {
    let (mut object, mut annotations) = (Map::new(), Map::new());
    for (key, value) in sections.annotations.pairs() {
        let name = key.text().map_or_else(|| key.integer().unwrap_or(0).to_string(), str::to_owned);
        match name.strip_prefix(ANNOTATION_PREFIX) {
            // These only repeat the partition and the address.
            _ if [SOURCE_PARTITION_ANNOTATION, SOURCE_ADDRESS_ANNOTATION].contains(&&*name) => {}
            Some(own) => insert(&mut object, own, value)?,
            None => _ = annotations.insert(name, json_of(value)?),
        }
    }
    let header = HEADER_FIELDS.into_iter().zip(sections.header.items());
    for (name, value) in header.chain(PROPERTY_FIELDS.into_iter().zip(sections.properties.items()))
    {
        insert(&mut object, name, value)?;
    }
    if !annotations.is_empty() {
        object.insert("annotations".to_owned(), annotations.into());
    }
    for (name, map) in
        [("properties", sections.application_properties), ("footer", sections.footer)]
    {
        if map.pairs().next().is_some() {
            insert(&mut object, name, map)?;
        }
    }
    Ok(object)
}

fn insert(object: &mut Map<String, Json>, name: &str, value: View<'_>) -> Result<(), Malformed> {
    match value.kind() {
        Kind::Null => {}
        Kind::Binary => insert_bytes(object, name, value.content()),
        _ => _ = object.insert(name.to_owned(), json_of(value)?),
    }
    Ok(())
}

/// Bytes that are not UTF-8 go under `NAME_base64`.
pub(super) fn insert_bytes(object: &mut Map<String, Json>, name: &str, bytes: &[u8]) {
    match str::from_utf8(bytes) {
        Ok(text) => object.insert(name.to_owned(), text.into()),
        Err(_) => object.insert(format!("{name}_base64"), BASE64_STANDARD.encode(bytes).into()),
    };
}

fn json_of(value: View<'_>) -> Result<Json, Malformed> {
    let mut text = Vec::new();
    write_json(&mut text, value)?;
    // Parsing fails only for a decimal beyond the range of a double, which then becomes a string.
    Ok(serde_json::from_slice(&text).unwrap_or_else(|_| String::from_utf8_lossy(&text).into()))
}
