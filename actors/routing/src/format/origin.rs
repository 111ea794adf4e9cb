//! What the router adds to a message in every format: where its record is from.

use bytes::BytesMut;
use router_protocol::encoding::{
    Section, View,
    write::{self, Compound},
};

use super::{Attempt, Recipient, annotations::write_merged, expiry::ttl_left};
use crate::{Fetched, names};

const METADATA_PROPERTIES: [&str; 5] =
    ["kafka_topic", "kafka_partition", "kafka_offset", "kafka_key", "kafka_timestamp"];

pub(super) struct Origin<'a> {
    pub(super) fetched: &'a Fetched,
    pub(super) recipient: Recipient<'a>,
    pub(super) attempt: Attempt<'a>,
}

impl Origin<'_> {
    pub(super) fn write_ttl(&self, out: &mut BytesMut, stored_ms: u32) {
        write::uint(out, ttl_left(stored_ms, self.fetched, self.attempt.unix_ms));
    }

    /// Writes the message annotations: the router's, the sender's from `stored`, and the
    /// receiver's.
    pub(super) fn write_annotations(&self, out: &mut BytesMut, stored: View<'_>) {
        let mut map = Compound::map(Section::MessageAnnotations.start(out));
        let names = [
            names::TOPIC_ANNOTATION,
            names::PARTITION_ANNOTATION,
            names::OFFSET_ANNOTATION,
            names::KEY_ANNOTATION,
        ];
        self.write_place(&mut map, write::symbol, names);
        write::symbol(map.item(), names::SOURCE_PARTITION_ANNOTATION);
        write::int(map.item(), self.fetched.partition.index);
        if self.recipient.has_bare_address {
            write::symbol(map.item(), names::SOURCE_ADDRESS_ANNOTATION);
            write::string(map.item(), self.recipient.address);
        }
        write_merged(&mut map, stored, self.attempt.annotations);
    }

    /// The application properties that [`Self::write_metadata`] may write.
    pub(super) fn metadata_names(&self) -> &'static [&'static str] {
        if self.recipient.metadata_as_properties { &METADATA_PROPERTIES } else { &[] }
    }

    pub(super) fn write_metadata(&self, map: &mut Compound<'_>) {
        let &[topic, partition, offset, key, timestamp] = self.metadata_names() else { return };
        self.write_place(map, write::string, [topic, partition, offset, key]);
        if let Some(milliseconds) = self.fetched.timestamp {
            write::string(map.item(), timestamp);
            // JMS has no property of type timestamp.
            write::long(map.item(), milliseconds);
        }
    }

    fn write_place(&self, map: &mut Compound<'_>, name: fn(&mut BytesMut, &str), names: [&str; 4]) {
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
}
