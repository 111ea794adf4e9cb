//! What Kafka has said of the topics that the router writes to.

use std::{collections::HashMap, sync::Mutex};

use router_routing::{Record, Topic, TopicId, TopicPartition};

use crate::{
    messages::{WriteError, WriteResult},
    runtime::lock,
};

/// The size of a record batch's header in Kafka's format.
const BATCH_HEADER_BYTES: usize = 61;

/// The topic settings that can make Kafka refuse a whole batch, whoever's records are in it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct WriteRules {
    /// The topic's `max.message.bytes`. `None` if Kafka does not show the router its settings.
    pub(super) max_batch_size: Option<usize>,
    pub(super) is_compacted: bool,
}

impl WriteRules {
    /// How many bytes of records are sure to fit in one batch.
    pub(super) fn room(self) -> usize {
        self.max_batch_size.map_or(usize::MAX, |max| max.saturating_sub(BATCH_HEADER_BYTES))
    }

    /// How many bytes of records the Kafka client may hold at once for one partition. The client
    /// joins whatever it holds into batches of up to `client_batch_size`.
    pub(super) fn window(self, client_batch_size: usize) -> usize {
        if self.room() < client_batch_size { self.room() } else { usize::MAX }
    }
}

/// What a look-up found out about a topic. A field is `None` if Kafka did not say.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct TopicFacts {
    pub(super) partitions: i32,
    pub(super) id: Option<TopicId>,
    pub(super) rules: Option<WriteRules>,
}

#[derive(Debug, Default)]
pub(crate) struct KnownTopics(Mutex<HashMap<Topic, TopicFacts>>);

impl KnownTopics {
    /// Fails if the topic's known settings would make Kafka refuse the record.
    pub(crate) fn check(&self, partition: &TopicPartition, record: &Record) -> WriteResult {
        let (rules, size) = (self.rules(&partition.topic), record.wire_size());
        if size > rules.room() {
            return Err(WriteError::too_large(partition, size, "the topic's max.message.bytes"));
        }
        if rules.is_compacted && record.key.is_none() {
            return Err(WriteError::refused(
                partition,
                "the topic is compacted, and the message has no key",
            ));
        }
        Ok(())
    }

    pub(super) fn id(&self, topic: &Topic) -> Option<TopicId> {
        lock(&self.0).get(topic)?.id
    }

    pub(super) fn rules(&self, topic: &Topic) -> WriteRules {
        lock(&self.0).get(topic).and_then(|facts| facts.rules).unwrap_or_default()
    }

    /// Stores a look-up's result. Returns true if the topic has gained partitions, or was
    /// recreated.
    pub(super) fn learn(&self, topic: &Topic, found: TopicFacts) -> bool {
        let mut all = lock(&self.0);
        let known = all.entry(topic.clone()).or_insert(found);
        let has_changed = match known.id.zip(found.id) {
            // A broker that lags behind may still give the count from before the topic grew.
            Some((old, new)) => old != new || found.partitions > known.partitions,
            None => found.partitions != known.partitions,
        };
        *known = TopicFacts {
            partitions: if has_changed { found.partitions } else { known.partitions },
            id: found.id.or(known.id),
            rules: found.rules.or(known.rules),
        };
        has_changed
    }
}
