//! Makes the record that stands in a dead-letter topic for one that a receiver refused.

use router_protocol::CloseReason;

use crate::{Fetched, Header, Record};

const PREFIX: &str = "amqp.dead-letter.";
const ORIGIN_TOPIC: &str = "amqp.dead-letter.topic";

/// A pointer must fit where its record did not.
const MAX_POINTER_KEY_BYTES: usize = 256;

/// Why a record is not delivered again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    Rejected(Option<Box<CloseReason>>),
    Undeliverable,
    MaxDeliveries,
    /// The topic's format cannot read it, so it was never delivered.
    Unreadable(Box<CloseReason>),
}

impl Cause {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Rejected(_) => "rejected",
            Self::Undeliverable => "undeliverable-here",
            Self::MaxDeliveries => "max-deliveries",
            Self::Unreadable(_) => "unreadable",
        }
    }
}

/// The record with its key, value and headers, and further headers for its origin and `cause`.
pub fn copy(fetched: &Fetched, group: &str, cause: &Cause) -> Record {
    let mut letter = fetched.record.clone();
    letter.headers.retain(|header| !header.name.starts_with(PREFIX.as_bytes()));
    letter.headers.extend([
        Header::new(ORIGIN_TOPIC, fetched.partition.topic.to_string()),
        Header::new("amqp.dead-letter.partition", fetched.partition.index.to_string()),
        Header::new("amqp.dead-letter.offset", fetched.offset.to_string()),
        Header::new("amqp.dead-letter.group", group.to_owned()),
        Header::new("amqp.dead-letter.reason", cause.name()),
    ]);
    if let Cause::Rejected(Some(error)) | Cause::Unreadable(error) = cause {
        letter.headers.push(Header::new("amqp.dead-letter.error", error.to_string()));
    }
    letter
}

/// Cuts a letter that is too large down to the headers that say where its record is. The value
/// is empty, because null would delete the key from a compacted topic.
pub fn shrink_to_pointer(letter: &mut Record) {
    letter.key.take_if(|key| key.len() > MAX_POINTER_KEY_BYTES);
    letter.value = Some(bytes::Bytes::new());
    letter.headers.retain(|header| header.name.starts_with(PREFIX.as_bytes()));
    letter.headers.push(Header::new("amqp.dead-letter.pointer", "true"));
}

/// A letter that someone copied back to its own topic is an ordinary record again.
pub(crate) fn is_one(fetched: &Fetched) -> bool {
    let topic = fetched.partition.topic.as_str().as_bytes();
    fetched.record.header(ORIGIN_TOPIC).is_some_and(|origin| origin != topic)
}
