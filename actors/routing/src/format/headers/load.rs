//! Turns a record into a message.
//!
//! Anyone may have written the record, so nothing here fails. What `amqp.meta` says is used only
//! where it agrees with the record, which a stream processor may have changed since.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use router_protocol::encoding::{
    Bounds, Kind, MAX_DEPTH, Scanner, Section, Sections, View, scan,
    write::{self, Compound},
};

use super::{
    fields::{self, EXPIRY_TIME, Field, HEADER_FIELDS, META, PROPERTY_FIELDS, TTL},
    meta::{BodyForm, Meta, ValueForm},
};
use crate::{
    Fetched, Header, Record,
    format::{
        expiry::Expiry,
        origin::Origin,
        plain::{body_bytes, plain},
        text::{parse_time, write_parsed},
    },
    names::PUBLISHER_HEADER,
};

pub(in crate::format) fn load(out: &mut BytesMut, origin: &Origin<'_>) {
    let fetched = origin.fetched;
    if let Some(value) = &fetched.record.value
        && fetched.record.headers.is_empty()
        && origin.attempt.delivery_count == 0
        && origin.metadata_names().is_empty()
    {
        return load_bare(out, origin, value);
    }
    let mut unplaced = Unplaced(Vec::with_capacity(fetched.record.headers.len()));
    unplaced.0.extend(fetched.record.headers.iter());
    let meta = unplaced.take(META, Meta::parse).unwrap_or_default();
    unplaced.take(PUBLISHER_HEADER, Some);
    let mut load = Load { fetched, meta, unplaced };

    load.header(out, origin);
    origin.write_annotations(out, annotation_map(&load.meta.annotations).unwrap_or_default());
    load.properties(out, origin.recipient.address);
    load.application_properties(out, origin);
    load.body(out);
    if let Some(footer) = annotation_map(&load.meta.footer) {
        footer.write_to(Section::Footer.start(out));
    }
}

/// A fast path of [`load`] for a record with no headers.
fn load_bare(out: &mut BytesMut, origin: &Origin<'_>, value: &[u8]) {
    origin.write_annotations(out, View::NULL);
    let mut fields = Compound::list(Section::Properties.start(out));
    write::null(fields.item());
    write::null(fields.item());
    write::string(fields.item(), origin.recipient.address);
    drop(fields);
    write::binary(Section::Data.start(out), value);
}

pub(in crate::format) fn expiry(record: &Record) -> Expiry {
    let time = record.header(EXPIRY_TIME).and_then(|it| parse_time(str::from_utf8(it).ok()?));
    Expiry { ttl_ms: record.header(TTL).and_then(parse_ttl), time }
}

/// Whether the record's body loads as data sections. Only those have a content type (3.2.4).
pub(in crate::format) fn has_data_body(record: &Record) -> bool {
    let form = record.header(META).and_then(Meta::parse).unwrap_or_default().body;
    record.value.is_some() && matches!(form, BodyForm::Plain | BodyForm::Parts(_))
}

fn parse_ttl(header: &[u8]) -> Option<u32> {
    str::from_utf8(header).ok()?.parse().ok()
}

/// The map in `encoded`, if it is a map and all its keys are valid for annotations.
fn annotation_map(encoded: &[u8]) -> Option<View<'_>> {
    let (map, _) = (!encoded.is_empty()).then(|| scan(encoded).ok())??;
    let is_key = |key: View<'_>| key.text().is_some() || key.kind() == Kind::Ulong;
    (map.kind() == Kind::Map && !map.is_described() && map.pairs().all(|(key, _)| is_key(key)))
        .then_some(map)
}

/// The headers not yet used for a message field. Any that remain become application properties.
struct Unplaced<'a>(Vec<Header<'a>>);

impl<'a> Unplaced<'a> {
    /// Passes the value of the last header called `name` to `place`. If `place` succeeds, the
    /// header is removed.
    #[inline]
    fn take<T>(&mut self, name: &str, place: impl FnOnce(&'a [u8]) -> Option<T>) -> Option<T> {
        let at = self.0.iter().rposition(|header| header.name == name.as_bytes())?;
        let placed = place(self.0[at].value?)?;
        self.0.remove(at);
        Some(placed)
    }
}

struct Load<'a> {
    fetched: &'a Fetched,
    meta: Meta<'a>,
    unplaced: Unplaced<'a>,
}

impl Load<'_> {
    fn header(&mut self, out: &mut BytesMut, origin: &Origin<'_>) {
        let delivery_count = origin.attempt.delivery_count;
        let (start, unplaced) = (out.len(), self.unplaced.0.len());
        let mut list = Compound::list(Section::Header.start(out));
        for field in HEADER_FIELDS {
            match field {
                Field::Typed(TTL, _) if let Some(ttl) = self.unplaced.take(TTL, parse_ttl) => {
                    origin.write_ttl(list.item(), ttl);
                }
                _ => self.field(list.item(), field),
            }
        }
        write::uint(list.item(), delivery_count);
        drop(list);
        if self.unplaced.0.len() == unplaced && delivery_count == 0 {
            out.truncate(start);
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
            self.unplaced.take(name, |bytes| match field {
                Field::Typed(_, kind) | Field::Defaulted(_, kind, _) => {
                    write_parsed(out, kind, bytes)
                }
                _ => {
                    write_value(out, self.meta.take_value(name), Some(bytes));
                    Some(())
                }
            })
        });
        written.unwrap_or_else(|| write::null(out));
    }

    fn application_properties(&mut self, out: &mut BytesMut, origin: &Origin<'_>) {
        let (headers, metadata) = (&self.unplaced.0, origin.metadata_names());
        if headers.is_empty() && metadata.is_empty() {
            return;
        }
        // A map's keys must differ, so of headers that share a name the last one gets it.
        let mut taken: HashSet<Cow<'_, str>> =
            HashSet::with_capacity(headers.len() + metadata.len());
        taken.extend(metadata.iter().map(|&it| it.into()));
        let named = headers.iter().rev().map(|&Header { name, value }| {
            let header = String::from_utf8_lossy(name);
            let (property, form) =
                (self.meta.take_property_name(&header), self.meta.take_value(&header));
            let property = property.unwrap_or_else(|| fields::property_for(header));
            (taken.insert(property.clone()), property, form, value)
        });
        let named: Vec<_> = named.collect();

        let mut map = Compound::map(Section::ApplicationProperties.start(out));
        let mut repeats: HashMap<Cow<'_, str>, usize> = HashMap::new();
        for (mut is_unique, property, form, value) in named.into_iter().rev() {
            let mut name = property.clone();
            while !is_unique {
                let number = repeats.entry(property.clone()).or_default();
                *number += 1;
                name = format!("{property}#{number}").into();
                is_unique = taken.insert(name.clone());
            }
            write::string(map.item(), &name);
            write_value(map.item(), form, value);
        }
        origin.write_metadata(&mut map);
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

fn write_value(out: &mut BytesMut, form: Option<ValueForm>, bytes: Option<&[u8]>) {
    let restored = match (form, bytes) {
        (Some(ValueForm::Parsed(kind)), Some(bytes)) => write_parsed(out, kind, bytes),
        (Some(ValueForm::Encoded(encoded)), _) => write_if_text_is(out, &encoded, bytes),
        _ => None,
    };
    match (restored, bytes) {
        (Some(()), _) => {}
        (None, Some(bytes)) => write::string_or_binary(out, bytes),
        (None, None) => write::null(out),
    }
}

fn write_if_text_is(out: &mut BytesMut, encoded: &[u8], text: Option<&[u8]>) -> Option<()> {
    // The section that holds the value adds one level of nesting.
    let bounds = Bounds { depth: MAX_DEPTH - 1, ..Bounds::WIDEST };
    let (value, _) = Scanner::new(bounds).scan(encoded).ok()?;
    (plain(value).ok()?.as_deref() == text).then(|| value.write_to(out))
}

fn write_body_if_json_is(out: &mut BytesMut, encoded: &[u8], json: &Bytes) -> Option<()> {
    let encoded = Bytes::copy_from_slice(encoded);
    let body = Sections::scan(&encoded).ok()?.body;
    (body_bytes(&encoded, &body).ok()?? == json).then(|| body.write_to(out))
}
