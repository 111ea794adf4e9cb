//! Foresees what Kafka would refuse, since one refused record fails a whole transaction.

use std::slice;

use router_routing::{Record, Topic, TopicPartition};

use super::{Operator, ask};
use crate::kafka::{
    KnownTopics, RecordLimit,
    client::{Admin, QueryError, Right},
};

pub struct WriteCheck {
    /// Uses the producer's login, which may have other rights than the consumer's.
    admin: Admin,
    record_limit: RecordLimit,
    is_embedded: bool,
    pub(super) topics: KnownTopics,
}

impl Operator {
    pub fn write_check(&self) -> Result<WriteCheck, String> {
        Ok(WriteCheck {
            admin: Admin::new(self.settings.producer())?,
            record_limit: self.settings.record_limit(),
            is_embedded: self.settings.is_embedded(),
            topics: KnownTopics::default(),
        })
    }
}

impl WriteCheck {
    /// Learns a topic's settings, and gives its number of partitions. The inner error says why
    /// nothing can be written there.
    pub fn topic(&self, topic: &Topic) -> Result<Result<i32, String>, String> {
        let denied = || Err(format!("Kafka denies Write on topic {topic}"));
        ask(&format!("topic {topic}"), |deadline| {
            match self.admin.partition_count(topic, deadline) {
                Ok(0) => return Ok(Err(format!("topic {topic} does not exist"))),
                Ok(count) if self.is_embedded => return Ok(Ok(count)),
                Err(QueryError::Denied(_)) => return Ok(denied()),
                other => other?,
            };
            let found = self.admin.describer(topic, deadline)?.topics(slice::from_ref(topic))?;
            if found.get(topic).is_some_and(|it| it.rights.lack(Right::Write)) {
                return Ok(denied());
            }
            let facts = self.admin.look_up(topic, deadline)?.ok_or(QueryError::Unanswered)?;
            self.topics.learn(topic, facts);
            Ok(Ok(facts.partitions))
        })
    }

    pub fn is_compacted(&self, topic: &Topic) -> bool {
        self.topics.rules(topic).is_compacted
    }

    /// Fails if Kafka would refuse the record. Call [`Self::topic`] for its topic first.
    pub fn record(&self, partition: &TopicPartition, record: &Record) -> Result<(), String> {
        self.record_limit.check(record)?;
        self.topics.check(partition, record).map_err(|it| it.reason.description.clone())
    }
}
