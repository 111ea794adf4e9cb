//! Turns a record into a message.
//!
//! Anyone may have written the record, so nothing here fails. What `amqp.meta` says is used only
//! where it agrees with the record, which a stream processor may have changed since.

use std::{borrow::Cow, collections::HashSet};

use bytes::{Bytes, BytesMut};
use router_protocol::encoding::{
    Body, Kind, Section, Sections, View, scan,
    write::{self, Compound},
};

use super::{
    fields::{self, EXPIRY_TIME, Field, HEADER_FIELDS, META, PROPERTY_FIELDS, TTL},
    meta::{BodyForm, Meta, ValueForm},
    store::{body_bytes, own_annotations, plain_bytes},
    text::{parse_time, write_parsed},
};
use crate::{Fetched, Subscription, names};

const METADATA_PROPERTIES: [&str; 5] =
    ["kafka_topic", "kafka_partition", "kafka_offset", "kafka_key", "kafka_timestamp"];

/// The encoded message for a receiver, after `delivery_count` failed deliveries.
pub fn load(fetched: &Fetched, subscription: &Subscription, delivery_count: u32) -> Bytes {
    let record = &fetched.record;
    let meta = record.header(META).and_then(Meta::parse);
    let used = if meta.is_some() { vec![META] } else { Vec::new() };
    let mut load = Load { fetched, meta: meta.unwrap_or_default(), used };

    let mut out = BytesMut::with_capacity(record.weight() + subscription.address.len());
    load.header(&mut out, delivery_count);
    load.annotations(&mut out);
    load.properties(&mut out, &subscription.address);
    load.application_properties(&mut out, subscription.metadata_as_properties);
    load.body(&mut out);
    if let Some(footer) = annotation_map(&load.meta.footer) {
        footer.write_to(Section::Footer.start(&mut out));
    }
    out.freeze()
}

/// Whether the message's time to live or expiry time has passed at `now`, in Unix milliseconds.
pub(crate) fn is_expired(fetched: &Fetched, now: i64) -> bool {
    let text = |name| str::from_utf8(fetched.record.header(name)?).ok();
    let by_ttl = || fetched.timestamp?.checked_add(text(TTL)?.parse::<u32>().ok()?.into());
    let by_time = text(EXPIRY_TIME).and_then(parse_time).filter(|&time| time > 0);
    by_time.into_iter().chain(by_ttl()).any(|expiry| expiry <= now)
}

/// The map in `encoded`, if it is one with keys that annotations may have.
fn annotation_map(encoded: &[u8]) -> Option<View<'_>> {
    let (map, _) = scan(encoded).ok()?;
    let is_key = |key: View<'_>| key.text().is_some() || key.kind() == Kind::Ulong;
    (map.kind() == Kind::Map && !map.is_described() && map.pairs().all(|(key, _)| is_key(key)))
        .then_some(map)
}

struct Load<'a> {
    fetched: &'a Fetched,
    meta: Meta<'a>,
    /// Headers that have found their place. All others become application properties.
    used: Vec<&'static str>,
}

impl Load<'_> {
    fn header(&mut self, out: &mut BytesMut, delivery_count: u32) {
        let (start, used) = (out.len(), self.used.len());
        let mut list = Compound::list(Section::Header.start(out));
        HEADER_FIELDS.into_iter().for_each(|field| self.field(list.item(), field));
        write::uint(list.item(), delivery_count);
        drop(list);
        if self.used.len() == used && delivery_count == 0 {
            out.truncate(start);
        }
    }

    fn annotations(&self, out: &mut BytesMut) {
        let mut map = Compound::map(Section::MessageAnnotations.start(out));
        let names = [
            names::TOPIC_ANNOTATION,
            names::PARTITION_ANNOTATION,
            names::OFFSET_ANNOTATION,
            names::KEY_ANNOTATION,
        ];
        self.origin(&mut map, write::symbol, names);
        for (key, value) in
            annotation_map(&self.meta.annotations).into_iter().flat_map(own_annotations)
        {
            key.write_to(map.item());
            value.write_to(map.item());
        }
    }

    /// Writes the record's topic, partition, offset and key under these names.
    fn origin(&self, map: &mut Compound<'_>, name: fn(&mut BytesMut, &str), names: [&str; 4]) {
        let [topic, partition, offset, key] = names;
        name(map.item(), topic);
        write::string(map.item(), self.fetched.partition.topic.as_str());
        name(map.item(), partition);
        write::int(map.item(), self.fetched.partition.index);
        name(map.item(), offset);
        write::long(map.item(), self.fetched.offset);
        if let Some(bytes) = &self.fetched.record.key {
            name(map.item(), key);
            write::string_or_binary(map.item(), bytes);
        }
    }

    fn properties(&mut self, out: &mut BytesMut, to: &str) {
        let mut list = Compound::list(Section::Properties.start(out));
        for field in PROPERTY_FIELDS {
            match field {
                Field::Unstored => write::string(list.item(), to),
                _ => self.field(list.item(), field),
            }
        }
    }

    fn field(&mut self, out: &mut BytesMut, field: Field) {
        let written = field.header().and_then(|name| {
            let bytes = self.fetched.record.header(name)?;
            match field {
                Field::Typed(_, kind) | Field::Defaulted(_, kind, _) => {
                    write_parsed(out, kind, bytes)?;
                }
                _ => self.any_value(out, name, Some(bytes)),
            }
            Some(name)
        });
        match written {
            Some(name) => self.used.push(name),
            None => write::null(out),
        }
    }

    fn application_properties(&self, out: &mut BytesMut, with_metadata: bool) {
        let headers = &self.fetched.record.headers;
        let headers: Vec<_> = headers
            .iter()
            .filter(|header| !self.used.iter().any(|&name| header.name == name))
            .map(|header| (String::from_utf8_lossy(&header.name), header.value.as_deref()))
            .collect();
        if headers.is_empty() && !with_metadata {
            return;
        }
        // A map's keys must differ, so of headers that share a name the last one counts.
        let mut taken: HashSet<Cow<'_, str>> = HashSet::new();
        if with_metadata {
            taken.extend(METADATA_PROPERTIES.map(Cow::from));
        }
        let mut properties = Vec::with_capacity(headers.len());
        for (header, value) in headers.iter().rev() {
            let property = match self.meta.property_names.get(header) {
                Some(name) => Cow::from(&**name),
                None => fields::property_for(header),
            };
            if taken.insert(property.clone()) {
                properties.push((property, header, *value));
            }
        }

        let mut map = Compound::map(Section::ApplicationProperties.start(out));
        for (property, header, value) in properties.into_iter().rev() {
            write::string(map.item(), &property);
            self.any_value(map.item(), header, value);
        }
        if with_metadata {
            let [origin @ .., timestamp] = METADATA_PROPERTIES;
            self.origin(&mut map, write::string, origin);
            if let Some(milliseconds) = self.fetched.timestamp {
                write::string(map.item(), timestamp);
                // JMS has no property of type timestamp.
                write::long(map.item(), milliseconds);
            }
        }
    }

    fn any_value(&self, out: &mut BytesMut, header: &str, bytes: Option<&[u8]>) {
        let restored = match (self.meta.values.get(header), bytes) {
            (Some(&ValueForm::Parsed(kind)), Some(bytes)) => write_parsed(out, kind, bytes),
            (Some(ValueForm::Encoded(encoded)), _) => write_if_text_is(out, encoded, bytes),
            _ => None,
        };
        match (restored, bytes) {
            (Some(()), _) => {}
            (None, Some(bytes)) => write::string_or_binary(out, bytes),
            (None, None) => write::null(out),
        }
    }

    fn body(&self, out: &mut BytesMut) {
        let Some(value) = &self.fetched.record.value else {
            if self.meta.body != BodyForm::None {
                write::null(Section::Value.start(out));
            }
            return;
        };
        let total = |lengths: &[usize]| lengths.iter().try_fold(0, |sum, &n| n.checked_add(sum));
        match &self.meta.body {
            BodyForm::String => write::string_or_binary(Section::Value.start(out), value),
            BodyForm::Binary => write::binary(Section::Value.start(out), value),
            BodyForm::Parts(lengths) if total(lengths) == Some(value.len()) => {
                let mut rest = &value[..];
                for &length in lengths {
                    let part;
                    (part, rest) = rest.split_at(length);
                    write::binary(Section::Data.start(out), part);
                }
            }
            BodyForm::Encoded(encoded) if write_body_if_json_is(out, encoded, value).is_some() => {}
            _ => write::binary(Section::Data.start(out), value),
        }
    }
}

fn write_if_text_is(out: &mut BytesMut, encoded: &[u8], text: Option<&[u8]>) -> Option<()> {
    let encoded = Bytes::copy_from_slice(encoded);
    let (value, _) = scan(&encoded).ok()?;
    (plain_bytes(&encoded, value).ok()?.as_deref() == text).then(|| value.write_to(out))
}

fn write_body_if_json_is(out: &mut BytesMut, encoded: &[u8], json: &Bytes) -> Option<()> {
    let encoded = Bytes::copy_from_slice(encoded);
    let body = Sections::scan(&encoded).ok()?.body;
    body_bytes(&encoded, &body).ok()?.filter(|text| text == json)?;
    match body {
        Body::Value(value) => value.write_to(Section::Value.start(out)),
        Body::Sequences(all) => all.iter().for_each(|it| it.write_to(Section::Sequence.start(out))),
        Body::None | Body::Data(..) => return None,
    }
    Some(())
}
