//! Builds the dead letter for a record that a receiver refused, and finds a dead letter's origin.

use router_protocol::CloseReason;

use crate::{Fetched, Policies, Record, Topic, TopicPartition};

const PREFIX: &str = "amqp.dead-letter.";
const ORIGIN_TOPIC: &str = "amqp.dead-letter.topic";
const ORIGIN_PARTITION: &str = "amqp.dead-letter.partition";
const ORIGIN_OFFSET: &str = "amqp.dead-letter.offset";
const POINTER: &str = "amqp.dead-letter.pointer";

/// The longest key that a pointer keeps, because the pointer must fit where its record did not.
const MAX_POINTER_KEY_BYTES: usize = 256;

/// Why a record is not delivered again.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    Rejected(Option<Box<CloseReason>>),
    Undeliverable,
    MaxDeliveries,
    /// The record expired before it could be delivered. No dead letter is written.
    Expired,
    /// The record cannot be read in its topic's format, so it was never delivered.
    Unreadable(Box<CloseReason>),
    /// An operator asked for the record to be dead-lettered.
    Operator,
}

impl Cause {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Rejected(_) => "rejected",
            Self::Undeliverable => "undeliverable-here",
            Self::MaxDeliveries => "max-deliveries",
            Self::Expired => "expired",
            Self::Unreadable(_) => "unreadable",
            Self::Operator => "operator",
        }
    }
}

/// The record with its key, value and headers, and further headers for its origin and `cause`.
pub fn copy(fetched: &Fetched, group: &str, cause: &Cause) -> Record {
    let mut letter = without_marks(fetched.record.clone());
    letter.headers.add(ORIGIN_TOPIC, fetched.partition.topic.as_str());
    letter.headers.add(ORIGIN_PARTITION, fetched.partition.index.to_string());
    letter.headers.add(ORIGIN_OFFSET, fetched.offset.to_string());
    letter.headers.add("amqp.dead-letter.group", group);
    letter.headers.add("amqp.dead-letter.reason", cause.name());
    if let Cause::Rejected(Some(error)) | Cause::Unreadable(error) = cause {
        letter.headers.add("amqp.dead-letter.error", error.to_string());
    }
    letter
}

/// The record without the headers that make it a dead letter.
pub fn without_marks(mut record: Record) -> Record {
    record.headers.retain(|header| !header.name.starts_with(PREFIX.as_bytes()));
    record
}

/// The partition and offset of the original record, according to a dead letter's headers.
pub fn place_of_origin(letter: &Fetched) -> Option<(TopicPartition, i64)> {
    let text = |name| str::from_utf8(letter.record.header(name)?).ok();
    let partition = origin(letter)?.at(text(ORIGIN_PARTITION)?.parse().ok()?);
    Some((partition, text(ORIGIN_OFFSET)?.parse().ok()?))
}

/// Whether a letter was made by [`shrink_to_pointer`].
pub fn is_pointer(letter: &Record) -> bool {
    letter.header(POINTER).is_some()
}

/// Reduces an oversized dead letter to a pointer: the headers that locate the original record. The
/// value is empty, because null would delete the key from a compacted topic.
pub fn shrink_to_pointer(letter: &mut Record) {
    letter.key.take_if(|key| key.len() > MAX_POINTER_KEY_BYTES);
    letter.value = Some(bytes::Bytes::new());
    letter.headers.retain(|header| header.name.starts_with(PREFIX.as_bytes()));
    letter.headers.add(POINTER, "true");
}

/// Whether a record is in the last dead-letter topic that the settings give it.
///
/// The origin header alone does not prove that: a dead letter keeps the header when someone copies
/// it to another topic for a retry. Also, a dead-letter topic with its own `dead_letter` setting is
/// only one step in a chain of retries.
pub(crate) fn is_in_last_topic(fetched: &Fetched, policies: &Policies) -> bool {
    let here = &fetched.partition.topic;
    let sends_here = |topic| policies.of(topic).dead_letter.of(topic).as_ref() == Ok(here);
    let onward = &policies.of(here).dead_letter;
    let goes_on = |origin| onward.is_set() && *onward != policies.of(origin).dead_letter;
    sends_here(here) || origin(fetched).as_ref().is_some_and(|it| sends_here(it) && !goes_on(it))
}

/// The topic of the original record, according to a dead letter's header.
fn origin(fetched: &Fetched) -> Option<Topic> {
    Topic::new(str::from_utf8(fetched.record.header(ORIGIN_TOPIC)?).ok()?).ok()
}
