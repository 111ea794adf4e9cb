//! Turns an AMQP message into one that can be put on an IBM MQ queue.

use bytes::Bytes;
use libmqm_default::MQMD2_DEFAULT;
use libmqm_sys::{
    MQ_FORMAT_LENGTH, MQ_Q_MGR_NAME_LENGTH, MQ_Q_NAME_LENGTH, MQMD2, MQMF_MSG_IN_GROUP,
    MQMT_DATAGRAM, MQMT_REQUEST, MQPER_PERSISTENT, MQRO_PASS_CORREL_ID,
    MQRO_PASS_DISCARD_AND_EXPIRY, MQRO_PASS_MSG_ID,
};
use router_protocol::encoding::{Body, Kind, Malformed, Sections, View};

use super::{
    MqMessage,
    fields::{
        Content, FIELD_PREFIX, NO_ID, TEXT_FORMAT, USUAL_ENCODING, UTF_8, id_of, is_name, padded,
        spelt_id,
    },
    rfh2::{self, Property},
};
use crate::{
    format::{body_bytes, plain},
    key::value_named,
};

const DEFAULT_PRIORITY: i128 = 4;
const MAX_PRIORITY: i128 = 9;

/// The report options that only tell an application how to reply. The others would have the queue
/// manager put messages, on any queue that a record names and with the bridge's authority.
const HARMLESS_REPORTS: i32 = MQRO_PASS_MSG_ID | MQRO_PASS_CORREL_ID | MQRO_PASS_DISCARD_AND_EXPIRY;

/// Folders with these prefixes are reserved by IBM, and some hold instructions to the queue
/// manager.
const RESERVED_FOLDERS: [&str; 11] =
    ["body", "ibm", "jms", "mcd", "mq", "properties", "psc", "root", "sib", "usr", "wmq"];

/// The `mcd` properties that a record may set to describe its body. `mcd.Type` comes from the
/// subject.
const CONTENT_PROPERTIES: [&str; 3] = ["mcd.Msd", "mcd.Set", "mcd.Fmt"];

impl MqMessage {
    pub fn from_amqp(message: &Bytes) -> Result<Self, Malformed> {
        let sections = Sections::scan(message)?;
        let body = body_bytes(message, &sections.body)?;
        let content = content_of(&sections, body.as_deref().unwrap_or_default());
        let (mut descriptor, mut properties) = (MQMD2_DEFAULT, Vec::new());
        set_header(&mut descriptor, sections.header);
        set_ids(&mut descriptor, &sections, &mut properties)?;
        set_reply(&mut descriptor, &sections, &mut properties);
        for (name, value) in sections.application_properties.pairs() {
            if let Some(name) = name.text().filter(|it| !it.starts_with(FIELD_PREFIX)) {
                properties.push(property(path_of(name), value)?);
            }
        }

        let mut data = Vec::new();
        // Write an `MQRFH2` header only if there are properties, as some applications cannot read
        // it.
        match properties.is_empty() {
            true => content.describe_in(&mut descriptor),
            false => {
                add_jms_fields(&mut properties, &sections, &content, body.is_some());
                rfh2::write_header(&mut data, &properties, &content).describe_in(&mut descriptor);
            }
        }
        data.extend_from_slice(body.as_deref().unwrap_or_default());
        Ok(Self { descriptor, data })
    }
}

/// The application property that carries the descriptor field `name`.
fn field<'a>(sections: &Sections<'a>, name: &str) -> View<'a> {
    value_named(sections.application_properties, &format!("{FIELD_PREFIX}{name}"))
        .unwrap_or_default()
}

/// Reads an integer or its text, because a header from a Kafka producer has no type.
fn number(value: View<'_>) -> Option<i32> {
    value.text().map_or_else(|| value.integer()?.try_into().ok(), |text| text.parse().ok())
}

fn content_of(sections: &Sections<'_>, body: &[u8]) -> Content {
    let [.., content_type] = sections.properties.fields::<7>();
    let content_type =
        content_type.text().unwrap_or_default().split(';').next().unwrap_or_default();
    let says_text = content_type.starts_with("text/")
        || ["json", "xml"].iter().any(|it| content_type.trim_end().ends_with(it));
    let is_bytes = match &sections.body {
        Body::Value(value) => matches!(value.kind(), Kind::Null | Kind::Binary),
        body => !matches!(body, Body::Sequences(_)),
    };
    if !is_bytes {
        let format = TEXT_FORMAT.to_owned();
        return Content { format, character_set: UTF_8, encoding: USUAL_ENCODING };
    }
    let format = field(sections, "Format").text().filter(|it| is_name(it, MQ_FORMAT_LENGTH));
    let is_text = says_text && str::from_utf8(body).is_ok();
    Content {
        format: format.unwrap_or(if is_text { TEXT_FORMAT } else { "" }).to_owned(),
        character_set: number(field(sections, "CodedCharSetId")).unwrap_or(UTF_8),
        encoding: number(field(sections, "Encoding")).unwrap_or(USUAL_ENCODING),
    }
}

fn set_header(descriptor: &mut MQMD2, header: View<'_>) {
    let [_, priority, ttl] = header.fields();
    descriptor.Persistence = MQPER_PERSISTENT;
    descriptor.Priority =
        priority.integer().unwrap_or(DEFAULT_PRIORITY).clamp(0, MAX_PRIORITY) as i32;
    // A ttl of 0 means that the message never expires, and MQ counts in tenths of a second.
    if let Some(milliseconds @ 1..) = ttl.integer().and_then(|it| u32::try_from(it).ok()) {
        descriptor.Expiry = milliseconds.div_ceil(100) as i32;
    }
}

/// Sets the descriptor's ids and group fields. Values that do not fit there go to `properties`.
fn set_ids(
    descriptor: &mut MQMD2,
    sections: &Sections<'_>,
    properties: &mut Vec<Property>,
) -> Result<(), Malformed> {
    let [message_id, _, _, subject, _, correlation_id, _, _, _, _, group_id, sequence] =
        sections.properties.fields();
    match message_id.content().try_into() {
        Ok(id) if message_id.kind() == Kind::Binary => descriptor.MsgId = id,
        _ if message_id.is_null() => {}
        _ => properties.push(property("usr.AMQPMessageId".to_owned(), message_id)?),
    }
    descriptor.CorrelId = id_of(correlation_id).unwrap_or(NO_ID);
    if correlation_id.kind() == Kind::Binary && correlation_id.content().len() > NO_ID.len() {
        properties.push(property("usr.AMQPCorrelationId".to_owned(), correlation_id)?);
    }
    descriptor.GroupId = id_of(group_id).unwrap_or(NO_ID);
    let in_group = if descriptor.GroupId == NO_ID { 0 } else { MQMF_MSG_IN_GROUP };
    descriptor.MsgFlags = number(field(sections, "MsgFlags")).unwrap_or(in_group);
    descriptor.MsgSeqNumber = number(sequence).unwrap_or(1).max(1);
    descriptor.Offset = number(field(sections, "Offset")).unwrap_or(0);
    for (name, value) in [("mcd.Type", subject), ("jms.Cid", correlation_id), ("jms.Gid", group_id)]
    {
        if value.text().is_some_and(|it| spelt_id(it).is_none()) {
            properties.push(property(name.to_owned(), value)?);
        }
    }
    Ok(())
}

fn set_reply(descriptor: &mut MQMD2, sections: &Sections<'_>, properties: &mut Vec<Property>) {
    let [.., reply_to] = sections.properties.fields::<5>();
    let reply_to = reply_to.text();
    let queue = reply_to.map(|it| it.strip_prefix("queue://").unwrap_or(it));
    let queue = queue.filter(|it| is_name(it, MQ_Q_NAME_LENGTH));
    match (queue, reply_to) {
        (Some(queue), _) => {
            let manager = field(sections, "ReplyToQMgr").text();
            let manager = manager.filter(|it| is_name(it, MQ_Q_MGR_NAME_LENGTH));
            descriptor.ReplyToQ = padded(queue);
            descriptor.ReplyToQMgr = padded(manager.unwrap_or_default());
        }
        (None, Some(topic)) if topic.starts_with("topic://") => {
            properties.push(Property::string("jms.Rto", topic));
        }
        (None, other) => properties.extend(other.map(|it| Property::string("usr.AMQPReplyTo", it))),
    }
    let usual_type = if queue.is_some() { MQMT_REQUEST } else { MQMT_DATAGRAM };
    descriptor.MsgType = number(field(sections, "MsgType")).unwrap_or(usual_type);
    descriptor.Feedback = number(field(sections, "Feedback")).unwrap_or(0);
    descriptor.Report = number(field(sections, "Report")).unwrap_or(0) & HARMLESS_REPORTS;
}

/// Adds the message type and timestamp, which a JMS receiver reads from the `MQRFH2` header
/// whenever there is one.
fn add_jms_fields(
    properties: &mut Vec<Property>,
    sections: &Sections<'_>,
    content: &Content,
    has_body: bool,
) {
    let kind = match &*content.format {
        TEXT_FORMAT => "jms_text",
        _ if has_body => "jms_bytes",
        _ => "jms_none",
    };
    if !properties.iter().any(|it| it.name == "mcd.Msd") {
        properties.insert(0, Property::string("mcd.Msd", kind));
    }
    let [.., created] = sections.properties.fields::<10>();
    if let Some(created) = created.timestamp() {
        properties.push(Property::string("jms.Tms", created.to_string()));
    }
}

/// The `MQRFH2` path for a property. A dotted name gives its own folder, as in MQ's API, unless
/// that folder is reserved. Any other name goes in `usr`.
fn path_of(name: &str) -> String {
    let is_reserved = |folder: &str| {
        RESERVED_FOLDERS.iter().any(|it| folder.to_ascii_lowercase().starts_with(it))
    };
    match name.split_once('.') {
        _ if CONTENT_PROPERTIES.contains(&name) => name.to_owned(),
        Some((folder, _)) if !is_reserved(folder) => {
            Vec::from_iter(name.split('.').map(element_name)).join(".")
        }
        _ => format!("usr.{}", element_name(name)),
    }
}

/// Escapes a name for XML, so that `a b` becomes `a_x0020_b`. MQ refuses a whole message if one
/// name is illegal.
fn element_name(name: &str) -> String {
    let is_xml = name.get(..3).is_some_and(|it| it.eq_ignore_ascii_case("xml"));
    let escaped = name.chars().enumerate().map(|(index, c)| {
        let is_legal = match index {
            0 => (c.is_alphabetic() || c == '_') && !is_xml,
            _ => c.is_alphabetic() || c.is_ascii_digit() || matches!(c, '_' | '-'),
        };
        if is_legal { c.to_string() } else { format!("_x{:04X}_", u32::from(c)) }
    });
    if name.is_empty() { "_".to_owned() } else { escaped.collect() }
}

/// Converts an AMQP value to an MQ property. MQ has no unsigned integers, so they take the next
/// wider type. Other types that MQ lacks become strings.
fn property(name: String, value: View<'_>) -> Result<Property, Malformed> {
    let Some(bytes) = plain(value)? else {
        return Ok(Property { name, kind: Kind::Null, text: String::new() });
    };
    let text = String::from_utf8_lossy(&bytes).into_owned();
    let (kind, text) = match value.kind() {
        // A NUL would end the folder.
        kind if kind == Kind::Binary || text.contains('\0') => (Kind::Binary, hex::encode(bytes)),
        Kind::Boolean => (Kind::Boolean, u8::from(text == "true").to_string()),
        Kind::Byte => (Kind::Byte, text),
        Kind::Short | Kind::Ubyte => (Kind::Short, text),
        Kind::Int | Kind::Ushort => (Kind::Int, text),
        Kind::Long | Kind::Uint | Kind::Ulong if text.parse::<i64>().is_ok() => (Kind::Long, text),
        kind @ (Kind::Float | Kind::Double) if text.parse().is_ok_and(f64::is_finite) => {
            (kind, text)
        }
        _ => (Kind::String, text),
    };
    Ok(Property { name, kind, text })
}
