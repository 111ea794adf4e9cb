//! Turns a message read from IBM MQ into an AMQP message.

use std::collections::HashSet;

use bytes::{Bytes, BytesMut};
use libmqm_sys::{MQMD2, MQMT_DATAGRAM, MQMT_REQUEST, MQPER_PERSISTENT};
use router_protocol::{
    encoding::{
        Kind, Section,
        write::{self, Compound},
    },
    types::primitives::Timestamp,
};

use super::{
    MqMessage,
    fields::{
        Content, FIELD_PREFIX, NO_ID, TEXT_FORMAT, USUAL_ENCODING, UTF_8, id_of_text, spelt_id,
        trimmed,
    },
    rfh2::{self, Property},
};
use crate::format::write_parsed;

/// JMS properties that only repeat the descriptor or the queue's name, and so are dropped.
const REPEATED: [&str; 5] = ["jms.Dst", "jms.Dlv", "jms.Exp", "jms.Pri", "jms.Seq"];

impl MqMessage {
    pub fn to_amqp(&self) -> Bytes {
        let (mut content, mut body) = (Content::of(&self.descriptor), &self.data[..]);
        let mut properties = rfh2::take_headers(&mut content, &mut body);
        // MQ does not convert an empty body, which therefore keeps its original character set.
        let is_text =
            content.format == TEXT_FORMAT && (content.character_set == UTF_8 || body.is_empty());
        let text = str::from_utf8(body).ok().filter(|_| is_text);
        let is_plain = |kind: &str| matches!(kind, "jms_text" | "jms_bytes");
        let is_none = |kind: &str| kind == "jms_none" && body.is_empty();
        let kind = take(&mut properties, "mcd.Msd", |it| is_plain(it) || is_none(it));
        properties.retain(|it| !REPEATED.contains(&&*it.name));

        let mut out = BytesMut::with_capacity(self.data.len() + 512);
        write_header(&mut out, &self.descriptor);
        write_properties(&mut out, &self.descriptor, &mut properties);
        let content = Some(&content).filter(|_| text.is_none());
        properties.extend(field_properties(&self.descriptor, content));
        write_application_properties(&mut out, &properties);
        match text {
            _ if kind.as_deref().is_some_and(is_none) => {
                write::null(Section::Value.start(&mut out))
            }
            Some(text) => write::string(Section::Value.start(&mut out), text),
            None => write::binary(Section::Data.start(&mut out), body),
        }
        out.freeze()
    }
}

/// Removes the first property of this name and returns its text, if `is_wanted` accepts the text.
fn take(all: &mut Vec<Property>, name: &str, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    let index = all.iter().position(|it| it.name == name).filter(|&it| is_wanted(&all[it].text))?;
    Some(all.remove(index).text)
}

fn write_header(out: &mut BytesMut, descriptor: &MQMD2) {
    let mut header = Compound::list(Section::Header.start(out));
    write::boolean(header.item(), descriptor.Persistence == MQPER_PERSISTENT);
    write::value(header.item(), &u8::try_from(descriptor.Priority).ok());
    // In tenths of a second, and negative for a message that never expires.
    let ttl = u32::try_from(descriptor.Expiry).ok().and_then(|it| it.checked_mul(100));
    write::value(header.item(), &ttl);
}

/// Writes the properties section, and removes from `properties` the JMS properties that it uses.
fn write_properties(out: &mut BytesMut, descriptor: &MQMD2, properties: &mut Vec<Property>) {
    let MQMD2 { MsgId: message_id, CorrelId: correlation_id, GroupId: group_id, .. } = *descriptor;
    let present = |text: String| Some(text).filter(|it| !it.is_empty());
    let mut take = |name, is_wanted: &dyn Fn(&str) -> bool| take(properties, name, is_wanted);
    let mut list = Compound::list(Section::Properties.start(out));
    let binary = |out: &mut BytesMut, bytes: &[u8]| match bytes.iter().any(|&it| it != 0) {
        true => write::binary(out, bytes),
        false => write::null(out),
    };

    binary(list.item(), &message_id);
    binary(list.item(), trimmed(&descriptor.UserIdentifier).as_bytes());
    write::null(list.item());
    write::value(list.item(), &take("mcd.Type", &|_| true));
    let reply_to = take("jms.Rto", &|_| true);
    write::value(list.item(), &present(trimmed(&descriptor.ReplyToQ)).or(reply_to));
    // JMS keeps the full text in `jms.Cid` when it had to truncate or pad the `CorrelId`.
    match take("jms.Cid", &|it| id_of_text(it) == correlation_id) {
        Some(text) if spelt_id(&text).is_none() => write::string(list.item(), &text),
        _ => binary(list.item(), &correlation_id),
    }
    // The content type, the content encoding and the time of expiry.
    (0..3).for_each(|_| write::null(list.item()));
    let sent = take("jms.Tms", &|it| it.parse::<i64>().is_ok()).and_then(|it| it.parse().ok());
    write::value(list.item(), &sent.or_else(|| put_time(descriptor)).map(Timestamp::from));
    let group = take("jms.Gid", &|it| id_of_text(it) == group_id);
    if group_id != NO_ID {
        let spelt = || format!("ID:{}", hex::encode(group_id));
        write::string(list.item(), &group.unwrap_or_else(spelt));
        write::value(list.item(), &u32::try_from(descriptor.MsgSeqNumber).ok());
    }
}

/// The put time in Unix milliseconds. MQ writes `YYYYMMDD` and `HHMMSSTH`, in UTC.
fn put_time(descriptor: &MQMD2) -> Option<i64> {
    let (date, time) = (trimmed(&descriptor.PutDate), trimmed(&descriptor.PutTime));
    let (seconds, hundredths) = time.split_at_checked(6)?;
    let time: jiff::Timestamp = format!("{date}T{seconds}.{hundredths}Z").parse().ok()?;
    Some(time.as_millisecond())
}

/// Properties for the descriptor fields that AMQP lacks, unless a field has its default value.
/// `content` is `None` for a text body.
fn field_properties(descriptor: &MQMD2, content: Option<&Content>) -> Vec<Property> {
    let expects_reply = !trimmed(&descriptor.ReplyToQ).is_empty();
    let numbers = [
        (
            "MsgType",
            Some(descriptor.MsgType),
            if expects_reply { MQMT_REQUEST } else { MQMT_DATAGRAM },
        ),
        ("Report", Some(descriptor.Report), 0),
        ("Feedback", Some(descriptor.Feedback), 0),
        ("MsgFlags", Some(descriptor.MsgFlags), 0),
        ("Offset", Some(descriptor.Offset), 0),
        ("PutApplType", Some(descriptor.PutApplType), 0),
        ("CodedCharSetId", content.map(|it| it.character_set), UTF_8),
        ("Encoding", content.map(|it| it.encoding), USUAL_ENCODING),
    ];
    let numbers = numbers.map(|(name, number, usual)| {
        (name, Kind::Int, number.filter(|&it| it != usual).map(|it| it.to_string()))
    });
    let texts = [
        ("Format", content.map(|it| it.format.clone())),
        ("ReplyToQMgr", expects_reply.then(|| trimmed(&descriptor.ReplyToQMgr))),
        ("ApplIdentityData", Some(trimmed(&descriptor.ApplIdentityData))),
        ("PutApplName", Some(trimmed(&descriptor.PutApplName))),
        ("ApplOriginData", Some(trimmed(&descriptor.ApplOriginData))),
    ];
    let texts = texts.map(|(name, text)| (name, Kind::String, text.filter(|it| !it.is_empty())));
    let token = Some(descriptor.AccountingToken).filter(|it| *it != [0; 32]).map(hex::encode);
    let all = numbers.into_iter().chain(texts).chain([("AccountingToken", Kind::Binary, token)]);
    all.filter_map(|(name, kind, text)| {
        Some(Property { name: format!("usr.{FIELD_PREFIX}{name}"), kind, text: text? })
    })
    .collect()
}

fn write_application_properties(out: &mut BytesMut, properties: &[Property]) {
    let mut map = Compound::map(Section::ApplicationProperties.start(out));
    let (mut taken, mut names) = (HashSet::new(), Vec::new());
    // An AMQP map's keys must differ. The last duplicate keeps the name, as with Kafka's headers.
    for (index, property) in properties.iter().enumerate().rev() {
        let name = property.name.strip_prefix("usr.").unwrap_or(&property.name);
        names.push(if taken.insert(name) { name.to_owned() } else { format!("{name}#{index}") });
    }
    for (Property { kind, text, .. }, name) in properties.iter().zip(names.iter().rev()) {
        write::string(map.item(), name);
        let out = map.item();
        match (*kind, text.trim()) {
            (Kind::Null, _) => write::null(out),
            (Kind::Boolean, flag @ ("0" | "1")) => write::boolean(out, flag == "1"),
            (Kind::Binary, digits) if let Ok(bytes) = hex::decode(digits) => {
                write::binary(out, &bytes);
            }
            (Kind::String | Kind::Binary, _) => write::string(out, text),
            // A value that is not of its stated type stays text.
            (kind, number) => write_parsed(out, kind, number.as_bytes())
                .unwrap_or_else(|| write::string(out, text)),
        }
    }
}
