//! What a sender means by a message, however its values are encoded.

use std::collections::HashSet;

use router_protocol::encoding::{Body, Kind, Sections, View};

#[derive(Debug, PartialEq)]
pub(super) enum Value {
    Described(Box<[Self; 2]>),
    Compound(Kind, Vec<Self>),
    Number(Kind, i128),
    /// Its text keeps neither sign nor payload.
    NotANumber(Kind),
    Bytes(Kind, Vec<u8>),
}

impl Value {
    fn of(view: View<'_>) -> Self {
        let (kind, bytes) = (view.kind(), view.content());
        match (view.described(), view.integer().or(view.boolean().map(i128::from)), kind) {
            (Some((name, value)), ..) => Self::Described(Box::new([name, value].map(Self::of))),
            (_, Some(number), _) => Self::Number(kind, number),
            _ if kind.is_compound() => Self::Compound(kind, view.items().map(Self::of).collect()),
            (.., Kind::Float) if f32::from_be_bytes(bytes.try_into().unwrap()).is_nan() => {
                Self::NotANumber(kind)
            }
            (.., Kind::Double) if f64::from_be_bytes(bytes.try_into().unwrap()).is_nan() => {
                Self::NotANumber(kind)
            }
            _ => Self::Bytes(kind, bytes.to_vec()),
        }
    }
}

/// A message without what the router sets or drops.
#[derive(Debug, PartialEq)]
pub(super) struct Meaning {
    header: [Value; 4],
    annotations: Vec<[Value; 2]>,
    properties: [Value; 13],
    pub(super) application_properties: Vec<Value>,
    /// Each section's descriptor code and value.
    pub(super) body: Vec<(u8, Value)>,
    footer: Vec<Value>,
}

impl Meaning {
    pub(super) fn of(message: &Sections<'_>) -> Self {
        let [durable, priority, ttl, first_acquirer] = message.header.fields();
        let or = |field: View<'_>, kind, default| match field.is_null() {
            true => Value::Number(kind, default),
            false => Value::of(field),
        };
        let mut properties = message.properties.fields();
        properties[2] = View::NULL;
        let is_own = |key: View<'_>| !key.text().is_some_and(|it| it.starts_with("x-opt-bridge."));
        let annotations = message.annotations.pairs().filter(|&(key, _)| is_own(key));
        let data = |bytes: &&[u8]| (0x75, Value::Bytes(Kind::Binary, bytes.to_vec()));
        Self {
            header: [
                or(durable, Kind::Boolean, 0),
                or(priority, Kind::Ubyte, 4),
                Value::of(ttl),
                or(first_acquirer, Kind::Boolean, 0),
            ],
            annotations: annotations.map(|(key, value)| [key, value].map(Value::of)).collect(),
            properties: properties.map(Value::of),
            application_properties: message.application_properties.items().map(Value::of).collect(),
            body: match &message.body {
                Body::None => Vec::new(),
                Body::Data(first, further) => {
                    [first].into_iter().chain(further).map(data).collect()
                }
                Body::Sequences(all) => all.iter().map(|&it| (0x76, Value::of(it))).collect(),
                &Body::Value(value) => vec![(0x77, Value::of(value))],
            },
            footer: message.footer.items().map(Value::of).collect(),
        }
    }
}

/// The router takes some messages that the standard forbids (1.6, 3.2), and mends them on the way.
pub(super) fn is_standard(message: &Sections<'_>) -> bool {
    let is_ascii = |it: View<'_>| it.kind() != Kind::Symbol || it.content().is_ascii();
    let is_field = |it: View<'_>| !it.is_described() && is_ascii(it);
    let has_text_of_its_type = |(place, it): (usize, View<'_>)| match it.kind() {
        Kind::String => !matches!(place, 6 | 7),
        Kind::Symbol => matches!(place, 6 | 7),
        _ => true,
    };
    let mut annotations = message.annotations.pairs().chain(message.footer.pairs());
    message.header.items().chain(message.properties.items()).all(is_field)
        && message.properties.items().enumerate().all(has_text_of_its_type)
        && annotations.all(|(key, _)| matches!(key.kind(), Kind::Symbol | Kind::Ulong))
        && has_distinct_names(message.application_properties)
        && message.application_properties.items().all(is_ascii)
}

pub(super) fn has_distinct_names(properties: View<'_>) -> bool {
    let mut names = HashSet::new();
    properties.pairs().all(|(name, _)| {
        name.kind() == Kind::String && !name.is_described() && names.insert(name.content())
    })
}
