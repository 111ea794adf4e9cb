//! Which Kafka header holds which field or application property.

use std::borrow::Cow;

use router_protocol::encoding::Kind;

pub(super) const META: &str = "amqp.meta";
pub(super) const TTL: &str = "amqp.ttl";
pub(super) const EXPIRY_TIME: &str = "amqp.absolute-expiry-time";
pub(in crate::format) const GROUP_ID: &str = "amqp.group-id";
pub(in crate::format) const CONTENT_TYPE: &str = "content-type";
const RESERVED: &str = "amqp.";
const ESCAPE: &str = "amqp.property.";
const CLOUD_EVENTS_KAFKA: &str = "ce_";
const CLOUD_EVENTS_AMQP: [&str; 2] = ["cloudEvents_", "cloudEvents:"];

#[derive(Debug, Clone, Copy)]
pub(super) enum Field {
    /// Not stored, because the router sets the field on delivery.
    Unstored,
    Typed(&'static str, Kind),
    /// Not stored when the value is the standard's default, whose text is given here.
    Defaulted(&'static str, Kind, &'static str),
    /// An id, which may have any simple type, like an application property.
    Id(&'static str),
}

impl Field {
    pub(super) fn header(self) -> Option<&'static str> {
        match self {
            Self::Unstored => None,
            Self::Typed(name, _) | Self::Defaulted(name, ..) | Self::Id(name) => Some(name),
        }
    }
}

/// The fields of the header section, in order, without the delivery count.
pub(super) const HEADER_FIELDS: [Field; 4] = [
    Field::Defaulted("amqp.durable", Kind::Boolean, "false"),
    Field::Defaulted("amqp.priority", Kind::Ubyte, "4"),
    Field::Typed(TTL, Kind::Uint),
    Field::Defaulted("amqp.first-acquirer", Kind::Boolean, "false"),
];

/// The fields of the properties section, in order.
pub(super) const PROPERTY_FIELDS: [Field; 13] = [
    Field::Id("amqp.message-id"),
    Field::Typed("amqp.user-id", Kind::Binary),
    Field::Unstored,
    Field::Typed("amqp.subject", Kind::String),
    Field::Typed("amqp.reply-to", Kind::String),
    Field::Id("amqp.correlation-id"),
    Field::Typed(CONTENT_TYPE, Kind::Symbol),
    Field::Typed("amqp.content-encoding", Kind::Symbol),
    Field::Typed(EXPIRY_TIME, Kind::Timestamp),
    Field::Typed("amqp.creation-time", Kind::Timestamp),
    Field::Typed(GROUP_ID, Kind::String),
    Field::Typed("amqp.group-sequence", Kind::Uint),
    Field::Typed("amqp.reply-to-group-id", Kind::String),
];

/// The header name for an application property. `None` if the property's name needs no mapping.
pub(super) fn header_for(property: &str) -> Option<String> {
    if property.starts_with(RESERVED) || property == CONTENT_TYPE || property.contains('\0') {
        return Some(escaped(property));
    }
    let attribute = CLOUD_EVENTS_AMQP.iter().find_map(|prefix| property.strip_prefix(prefix));
    match attribute {
        Some(attribute) => Some(format!("{CLOUD_EVENTS_KAFKA}{attribute}")),
        None => property.starts_with(CLOUD_EVENTS_KAFKA).then(|| property.to_owned()),
    }
}

/// A header name for `property` that cannot clash with a field's. NUL is escaped, because
/// librdkafka would truncate the name there.
pub(super) fn escaped(property: &str) -> String {
    format!("{ESCAPE}{}", property.replace('%', "%25").replace('\0', "%00"))
}

/// The application property for a header, unless `amqp.meta` names another.
pub(super) fn property_for(header: Cow<'_, str>) -> Cow<'_, str> {
    if let Some(name) = header.strip_prefix(ESCAPE) {
        percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned().into()
    } else if let Some(attribute) = header.strip_prefix(CLOUD_EVENTS_KAFKA) {
        format!("{}{attribute}", CLOUD_EVENTS_AMQP[0]).into()
    } else {
        header
    }
}
