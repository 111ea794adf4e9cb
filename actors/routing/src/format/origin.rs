//! What the router adds to a message in every format: where its record is from.

use bytes::BytesMut;
use router_protocol::encoding::{
    Kind, Section, View,
    write::{self, Compound},
};

use crate::{Fetched, Subscription, names};

const METADATA_PROPERTIES: [&str; 5] =
    ["kafka_topic", "kafka_partition", "kafka_offset", "kafka_key", "kafka_timestamp"];

pub(super) struct Origin<'a> {
    pub(super) fetched: &'a Fetched,
    pub(super) subscription: &'a Subscription,
    pub(super) delivery_count: u32,
}

impl Origin<'_> {
    /// The annotations section: the router's, and then the sender's own from `stored`.
    pub(super) fn write_annotations(&self, out: &mut BytesMut, stored: View<'_>) {
        let mut map = Compound::map(Section::MessageAnnotations.start(out));
        let names = [
            names::TOPIC_ANNOTATION,
            names::PARTITION_ANNOTATION,
            names::OFFSET_ANNOTATION,
            names::KEY_ANNOTATION,
        ];
        self.write_place(&mut map, write::symbol, names);
        let is_key = |key: &View<'_>| key.text().is_some() || key.kind() == Kind::Ulong;
        for (key, value) in own_annotations(stored).filter(|(key, _)| is_key(key)) {
            key.write_to(map.item());
            value.write_to(map.item());
        }
    }

    /// The application properties that [`Self::write_metadata`] may write.
    pub(super) fn metadata_names(&self) -> &'static [&'static str] {
        if self.subscription.metadata_as_properties { &METADATA_PROPERTIES } else { &[] }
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

/// The entries of an annotation map that are the sender's own.
pub(super) fn own_annotations(map: View<'_>) -> impl Iterator<Item = (View<'_>, View<'_>)> {
    map.pairs().filter(|(key, _)| !key.content().starts_with(names::ANNOTATION_PREFIX.as_bytes()))
}
