//! Turns a message into a record.
//!
//! Each encoded value for `amqp.meta` is scanned again on its own, as it will be when loaded. An
//! array of nulls can pass the scanner's limit on elements per byte within a message, and fail
//! alone.

use std::collections::BTreeSet;

use bytes::{Bytes, BytesMut};
use router_protocol::{
    encoding::{Body, Kind, Malformed, Sections, View, scan, write::Compound},
    quoted,
};

use super::{
    fields::{self, CONTENT_TYPE, Field, HEADER_FIELDS, META, PROPERTY_FIELDS},
    meta::{BodyForm, MetaWriter, ValueForm},
};
use crate::{
    Header, Headers, Record,
    format::{
        annotations::own_annotations,
        plain::{body_bytes, is_stored_bare, plain},
        text::READABLE_KINDS,
    },
    names::JMS_KIND_ANNOTATION,
};

/// For sizing the buffer: a typical message's number of headers, and the bytes of their names.
const TYPICAL_HEADERS: usize = 12;
const NAMES_BYTES: usize = 192;

pub(in crate::format) fn store(
    message: &Bytes,
    sections: &Sections<'_>,
    becomes_avro: bool,
) -> Result<Record, Malformed> {
    let value = body_bytes(message, &sections.body)?;
    let headers = Store { headers: room_for(sections), meta: MetaWriter::default(), becomes_avro }
        .all(sections)?;
    Ok(Record { key: None, value, headers })
}

/// Empty headers with an estimated capacity, so that the buffer rarely grows. A header's name can
/// be longer than its value.
fn room_for(sections: &Sections<'_>) -> Headers {
    let sizes = [sections.properties, sections.application_properties].map(|it| it.content().len());
    match sizes.iter().sum::<usize>() {
        0 => Headers::default(),
        size => Headers::with_capacity(TYPICAL_HEADERS, size + size.min(NAMES_BYTES)),
    }
}

fn body_form(body: &Body<'_>) -> Result<BodyForm, Malformed> {
    Ok(match body {
        Body::None => BodyForm::None,
        Body::Data(_, further) if further.is_empty() => BodyForm::Plain,
        Body::Data(first, further) => {
            BodyForm::Parts([first].into_iter().chain(further).map(|part| part.len()).collect())
        }
        &Body::Value(value) if is_stored_bare(value) => match value.kind() {
            Kind::String => BodyForm::String,
            Kind::Binary => BodyForm::Binary,
            _ => BodyForm::Plain,
        },
        Body::Value(_) | Body::Sequences(_) => {
            let mut sections = BytesMut::new();
            body.write_to(&mut sections);
            Sections::scan(&sections)?;
            BodyForm::Encoded(sections.into())
        }
    })
}

struct Store {
    headers: Headers,
    meta: MetaWriter,
    /// Whether the body is converted to Avro. Its AMQP form and content type are then not stored.
    becomes_avro: bool,
}

impl Store {
    fn all(mut self, sections: &Sections<'_>) -> Result<Headers, Malformed> {
        if !self.becomes_avro {
            self.meta.body(&body_form(&sections.body)?);
        }
        let header = HEADER_FIELDS.into_iter().zip(sections.header.items());
        let properties = PROPERTY_FIELDS.into_iter().zip(sections.properties.items());
        for (field, value) in header.chain(properties).filter(|(_, value)| !value.is_null()) {
            self.field(field, value)?;
        }
        self.application_properties(sections.application_properties)?;
        let annotations = own_annotations(sections.annotations)
            .filter(|(key, _)| !(self.becomes_avro && key.text() == Some(JMS_KIND_ANNOTATION)));
        if let Some(map) = encoded_map(annotations)? {
            self.meta.annotations(&map);
        }
        if let Some(map) = encoded_map(sections.footer.pairs())? {
            self.meta.footer(&map);
        }
        if let Some(meta) = self.meta.finish() {
            self.headers.add(META, meta);
        }
        Ok(self.headers)
    }

    fn field(&mut self, field: Field, value: View<'_>) -> Result<(), Malformed> {
        let is_text = |kind| matches!(kind, Kind::String | Kind::Symbol);
        let (name, kind, default) = match field {
            Field::Unstored => return Ok(()),
            Field::Typed(CONTENT_TYPE, _) if self.becomes_avro => return Ok(()),
            Field::Id(name) => return self.any_value(name, value),
            Field::Typed(name, kind) => (name, kind, None),
            Field::Defaulted(name, kind, default) => (name, kind, Some(default)),
        };
        if value.kind() != kind && !(is_text(kind) && is_text(value.kind())) {
            let field = name.trim_start_matches("amqp.");
            let (found, wanted) = (value.kind().name(), kind.name());
            return Err(Malformed::Invalid(format!("its {field} is a {found}, not a {wanted}")));
        }
        let value = plain(value)?;
        if value.as_deref() != default.map(str::as_bytes) {
            self.headers.push(Header { name: name.as_bytes(), value: value.as_deref() });
        }
        Ok(())
    }

    fn application_properties(&mut self, map: View<'_>) -> Result<(), Malformed> {
        let mut renamed = BTreeSet::new();
        for (key, value) in map.pairs() {
            let property = key.text().ok_or_else(|| {
                let kind = key.kind().name();
                Malformed::Invalid(format!("the {kind} name of a property is not valid text"))
            })?;
            let stored = match fields::header_for(property) {
                None => self.any_value(property, value),
                Some(mut header) => {
                    // Three spellings of a CloudEvents attribute share one header name.
                    if !renamed.insert(header.clone()) {
                        header = fields::escaped(property);
                    }
                    if fields::property_for(header.as_str().into()) != property {
                        self.meta.property_name(&header, property);
                    }
                    self.any_value(&header, value)
                }
            };
            stored.map_err(|malformed| {
                Malformed::Invalid(format!("in property {}, {malformed}", quoted(property)))
            })?;
        }
        Ok(())
    }

    /// Stores a value whose type does not follow from the header's name, and notes the type in
    /// `amqp.meta` if needed.
    fn any_value(&mut self, header: &str, value: View<'_>) -> Result<(), Malformed> {
        match value.kind() {
            Kind::Null | Kind::String if !value.is_described() => {}
            kind if READABLE_KINDS.contains(&kind) && !value.is_described() => {
                self.meta.value(header, &ValueForm::Parsed(kind));
            }
            _ => {
                let mut encoded = Vec::new();
                value.write_to(&mut encoded);
                scan(&encoded)?;
                self.meta.value(header, &ValueForm::Encoded(encoded));
            }
        }
        self.headers.push(Header { name: header.as_bytes(), value: plain(value)?.as_deref() });
        Ok(())
    }
}

fn encoded_map<'a>(
    pairs: impl Iterator<Item = (View<'a>, View<'a>)>,
) -> Result<Option<BytesMut>, Malformed> {
    let mut pairs = pairs.peekable();
    if pairs.peek().is_none() {
        return Ok(None);
    }
    let mut out = BytesMut::new();
    let mut map = Compound::map(&mut out);
    for (key, value) in pairs {
        key.write_to(map.item());
        value.write_to(map.item());
    }
    drop(map);
    scan(&out)?;
    Ok(Some(out))
}
