//! Adapts a record from a native Kafka producer for AMQP receivers: adds the topic's content type,
//! and converts Avro to JSON.

use std::borrow::Cow;

use router_protocol::CloseReason;

use super::{
    Format,
    headers::{CONTENT_TYPE, has_data_body},
};
use crate::{Fetched, Headers, Record};

impl Format {
    /// The record that a receiver is to see, and the format to read that in.
    pub(crate) fn present<'a>(
        self,
        fetched: &'a Fetched,
        content_type: Option<&str>,
    ) -> Result<(Self, Cow<'a, Fetched>), CloseReason> {
        let Fetched { record, schemas, .. } = fetched;
        let content_type =
            content_type.filter(|it| record.value.as_ref().is_some_and(|value| fits(it, value)));
        let content_type = match content_type {
            _ if schemas.value.is_some() => Some("application/json"),
            Some(_) if self == Self::Body => content_type,
            _ => content_type
                .filter(|_| record.header(CONTENT_TYPE).is_none() && has_data_body(record)),
        };
        if content_type.is_none() && schemas.key.is_none() {
            return Ok((self, Cow::Borrowed(fetched)));
        }
        let is_replaced = |name: &[u8]| content_type.is_some() && name == CONTENT_TYPE.as_bytes();
        let kept =
            record.headers.iter().filter(|it| self == Self::Headers && !is_replaced(it.name));
        let mut headers = Headers::from_iter(kept);
        content_type.into_iter().for_each(|it| headers.add(CONTENT_TYPE, it));
        let record = Record {
            key: record.key.as_ref().map(|it| schemas.decode_key(it)).transpose()?,
            value: record.value.as_ref().map(|it| schemas.decode_value(it)).transpose()?,
            headers,
        };
        let (partition, schemas) = (fetched.partition.clone(), Default::default());
        Ok((Self::Headers, Cow::Owned(Fetched { record, partition, schemas, ..*fetched })))
    }
}

/// Whether `value` may be given `content_type`. UTF-8 text must be valid: Qpid JMS acknowledges a
/// text message before decoding it, and so loses one that it cannot decode.
fn fits(content_type: &str, value: &[u8]) -> bool {
    let name = content_type.to_ascii_lowercase();
    let is_text = ["text/", "json", "xml", "script"].iter().any(|it| name.contains(it));
    let is_utf8 = !name.contains("charset") || name.contains("utf-8");
    !(is_text && is_utf8) || str::from_utf8(value).is_ok()
}
