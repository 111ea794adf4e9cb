//! The stored formats: how a message becomes a record, and a record a message.
//!
//! `docs/stored-format.md` specifies them. Records outlive releases, so what a released format
//! means can never change.

mod annotations;
mod envelope;
mod expiry;
mod headers;
mod json;
mod native;
mod origin;
mod plain;
mod raw;
mod text;

use bytes::{Bytes, BytesMut};
use router_protocol::{
    CloseReason, Condition,
    encoding::{Malformed, Sections},
};

pub(crate) use self::{
    annotations::merge_annotations,
    plain::{plain, plain_bytes},
    text::write_parsed,
};
use self::{expiry::Expiry, origin::Origin};
pub use self::{json::write_json, plain::body_bytes, text::text_of};
use crate::{Fetched, Record, avro::Schemas};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The body as the value, and all else in headers.
    Headers,
    /// The body alone.
    Body,
    /// A JSON object, as the original bridge wrote it.
    Json,
    /// The encoded message.
    Amqp,
}

/// What differs from one delivery of a record to the next.
#[derive(Debug, Clone, Copy, Default)]
pub struct Attempt<'a> {
    /// The time of this delivery.
    pub unix_ms: i64,
    /// How many earlier deliveries have failed.
    pub delivery_count: u32,
    /// The encoded map of annotations that the receiver has added, or nothing.
    pub annotations: &'a [u8],
}

/// The details of the receiving link that affect a delivered message.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Recipient<'a> {
    pub(crate) address: &'a str,
    pub(crate) has_bare_address: bool,
    pub(crate) metadata_as_properties: bool,
}

impl Format {
    /// The record for `message`, which was scanned as `sections`. The record has no key yet, and is
    /// not yet converted to Avro.
    pub(crate) fn store(
        self,
        message: &Bytes,
        sections: &Sections<'_>,
        schemas: &Schemas,
    ) -> Result<Record, Malformed> {
        let value = match self {
            Self::Headers => return headers::store(message, sections, schemas.value.is_some()),
            Self::Body => body_bytes(message, &sections.body)?,
            Self::Json => Some(envelope::store(message, sections)?),
            Self::Amqp if message.is_empty() => None,
            Self::Amqp => Some(message.clone()),
        };
        Ok(Record { value, ..Record::default() })
    }

    /// Whether the message's time to live or expiry time has passed at `unix_ms`.
    pub fn is_expired(self, fetched: &Fetched, unix_ms: i64) -> bool {
        let expiry = match self {
            Self::Headers => headers::expiry(&fetched.record),
            Self::Amqp => {
                let message = fetched.record.value.as_deref().unwrap_or_default();
                Expiry::of(&Sections::scan_head(message))
            }
            // These formats store neither field.
            Self::Body | Self::Json => Expiry::default(),
        };
        expiry.has_passed(fetched, unix_ms)
    }

    /// The key by which a queue keeps records in order: the record key, or else the `group-id`.
    pub(crate) fn order_key(self, record: &Record) -> Option<&[u8]> {
        record.key.as_deref().or_else(|| match self {
            Self::Headers => record.header(headers::GROUP_ID),
            Self::Amqp => {
                let head = Sections::scan_head(record.value.as_deref()?);
                let [.., group_id] = head.properties.fields::<11>();
                group_id.text().map(str::as_bytes)
            }
            // These formats do not store the `group-id`.
            Self::Body | Self::Json => None,
        })
    }

    /// The message as selectors see it, written to `out`. `None` if the record is unreadable.
    pub(crate) fn head<'a>(self, out: &'a mut BytesMut, fetched: &Fetched) -> Option<Sections<'a>> {
        let recipient =
            Recipient { address: "", has_bare_address: false, metadata_as_properties: true };
        self.load(out, fetched, recipient, Attempt::default()).ok()?;
        Some(Sections::scan_head(out))
    }

    /// Writes the message for a receiver to `out`. Only the formats `json` and `amqp` can fail.
    pub(crate) fn load(
        self,
        out: &mut BytesMut,
        fetched: &Fetched,
        recipient: Recipient<'_>,
        attempt: Attempt<'_>,
    ) -> Result<(), CloseReason> {
        let origin = Origin { fetched, recipient, attempt };
        out.clear();
        let unreadable = |name, why: Malformed| {
            Condition::DECODE_ERROR.because(format!("the record is not in format {name}: {why}"))
        };
        match (self, &fetched.record.value) {
            (Self::Headers, _) => headers::load(out, &origin),
            (Self::Json, Some(value)) => {
                let message = envelope::load(value).map_err(|why| unreadable("json", why))?;
                raw::load(out, &origin, &message).map_err(|why| unreadable("json", why))?;
            }
            (Self::Amqp, Some(value)) if value.is_empty() => {
                return Err(unreadable("amqp", Malformed::Invalid("it is empty".into())));
            }
            (Self::Amqp, Some(value)) => {
                raw::load(out, &origin, value).map_err(|why| unreadable("amqp", why))?;
            }
            (_, value) => raw::load_body(out, &origin, value.as_deref()),
        }
        Ok(())
    }
}
