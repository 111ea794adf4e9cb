//! The stored formats: how a message becomes a record, and a record a message.
//!
//! `docs/stored-format.md` specifies them. Records outlive releases, so what a released format
//! means can never change.

mod envelope;
mod headers;
mod json;
mod origin;
mod plain;
mod raw;
mod text;

use bytes::{Bytes, BytesMut};
use router_protocol::{
    CloseReason, Condition,
    encoding::{Malformed, Sections},
};

use self::origin::Origin;
pub(crate) use self::{headers::is_expired, plain::plain_bytes, text::text_of};
pub use self::{json::write_json, plain::body_bytes};
use crate::{Fetched, Record, Subscription};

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

impl Format {
    /// The record for `message`, whose sections these are. It has no key yet.
    pub(crate) fn store(
        self,
        message: &Bytes,
        sections: &Sections<'_>,
    ) -> Result<Record, Malformed> {
        let value = match self {
            Self::Headers => return headers::store(message, sections),
            Self::Body => body_bytes(message, &sections.body)?,
            Self::Json => Some(envelope::store(message, sections)?),
            Self::Amqp if message.is_empty() => None,
            Self::Amqp => Some(message.clone()),
        };
        Ok(Record { value, ..Record::default() })
    }

    /// The encoded message for a receiver, after `delivery_count` failed deliveries. Only `json`
    /// and `amqp` can find a record unreadable.
    pub fn load(
        self,
        fetched: &Fetched,
        subscription: &Subscription,
        delivery_count: u32,
    ) -> Result<Bytes, CloseReason> {
        self.load_in(&mut BytesMut::new(), fetched, subscription, delivery_count)
    }

    /// The same, in memory that is split off from `out`.
    pub(crate) fn load_in(
        self,
        out: &mut BytesMut,
        fetched: &Fetched,
        subscription: &Subscription,
        delivery_count: u32,
    ) -> Result<Bytes, CloseReason> {
        let origin = Origin { fetched, subscription, delivery_count };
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
        match subscription.outbound {
            Some(outbound) => outbound.put(out).map_err(|why| why.in_a("stored message")),
            None => Ok(out.split().freeze()),
        }
    }
}
