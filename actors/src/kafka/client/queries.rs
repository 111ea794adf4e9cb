//! The calls of a consumer that block.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _},
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use router_protocol::{CloseReason, Condition};
use router_routing::{Offsets, OwnTopic, Start, Topic, TopicPartition};

use super::{code_in, consumer::Callbacks, describe, describe::Describer};

#[derive(Debug)]
pub(in crate::kafka) enum QueryError {
    Unanswered,
    Denied(String),
    Other(String),
}

impl From<KafkaError> for QueryError {
    fn from(error: KafkaError) -> Self {
        match code_in(&error) {
            Some(Code::OperationTimedOut | Code::BrokerTransportFailure | Code::AllBrokersDown) => {
                Self::Unanswered
            }
            Some(Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed) => {
                Self::Denied(describe(error))
            }
            _ => Self::Other(describe(error)),
        }
    }
}

impl fmt::Display for QueryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unanswered => f.write_str("Kafka did not answer"),
            Self::Denied(why) | Self::Other(why) => f.write_str(why),
        }
    }
}

impl QueryError {
    /// Like [`Self::refusal`], for a topic. If one of the router's own topics is denied, the error
    /// also says which rights it needs and how to create it.
    pub(in crate::kafka) fn topic_refusal(
        &self,
        condition: Condition,
        topic: &Topic,
    ) -> CloseReason {
        let refusal = self.refusal(condition, &format!("topic {topic}"));
        match (self, OwnTopic::of(topic)) {
            (Self::Denied(_), Some(own)) => refusal.condition.because(format!(
                "Kafka denies the router topic {topic}: allow it Read and Write there, and Create or else {}",
                own.recipe()
            )),
            _ => refusal,
        }
    }

    /// The error for a link that this failed query kept from opening. `subject` names what was
    /// queried.
    pub(in crate::kafka) fn refusal(&self, condition: Condition, subject: &str) -> CloseReason {
        let timeout = crate::kafka::ATTACH_TIMEOUT;
        match self {
            Self::Unanswered => {
                condition.because(format!("Kafka did not answer about {subject} in {timeout:?}"))
            }
            Self::Denied(why) => Condition::UNAUTHORIZED_ACCESS
                .because(format!("Kafka denies the router {subject}: {why}")),
            Self::Other(why) => condition.because(format!("Kafka failed on {subject}: {why}")),
        }
    }
}

/// A consumer's blocking queries.
pub(in crate::kafka) struct Queries(pub(super) Arc<BaseConsumer<Callbacks>>);

impl Queries {
    /// Whether each of a topic's partitions has a leader. A missing topic has no partitions.
    pub(in crate::kafka) fn leaders(
        &self,
        topic: &Topic,
        deadline: Instant,
    ) -> Result<Vec<bool>, QueryError> {
        super::leaders(self.0.client(), topic, left_until(deadline))
    }

    pub(in crate::kafka) fn topic_settings(
        &self,
        topic: &Topic,
        deadline: Instant,
    ) -> Result<BTreeMap<String, String>, QueryError> {
        Describer::new(self.0.client(), topic, deadline)?.topic_settings(topic)
    }

    /// How many members a group of the classic protocol has. Any other group seems to have none.
    pub(in crate::kafka) fn count_members(
        &self,
        group: &str,
        deadline: Instant,
    ) -> Result<usize, QueryError> {
        let found = self.0.fetch_group_list(Some(group), left_until(deadline))?;
        Ok(found.groups().first().map_or(0, |group| group.members().len()))
    }

    /// The offset of `start` in each partition. A time after the last record gives the partition's
    /// end.
    pub(in crate::kafka) fn offsets_at(
        &self,
        partitions: &[TopicPartition],
        start: Start,
        deadline: Instant,
    ) -> Result<Offsets, QueryError> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let time = match start {
            Start::Earliest => Offset::Beginning,
            Start::Latest => Offset::End,
            Start::Time(milliseconds) => Offset::Offset(milliseconds),
        };
        // Ask for the end first, so that a record written between the two requests is not skipped.
        let mut found = match start {
            Start::Time(_) => self.offsets_at(partitions, Start::Latest, deadline)?,
            _ => Offsets::new(),
        };
        let asked = list(partitions.iter().map(|partition| (partition, time)));
        found.extend(offsets(&self.0.offsets_for_times(asked, left_until(deadline))?, partitions)?);
        Ok(found)
    }
}

pub(super) fn list<'a>(
    entries: impl Iterator<Item = (&'a TopicPartition, Offset)>,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in entries {
        // Only a negative offset can be refused, and Kafka gives none.
        drop(list.add_partition(partition.topic.as_str(), partition.index).set_offset(offset));
    }
    list
}

pub(super) fn offsets(
    answer: &TopicPartitionList,
    asked: &[TopicPartition],
) -> Result<Offsets, QueryError> {
    let mut offsets = Offsets::new();
    for partition in asked {
        let Some(entry) = answer.find_partition(partition.topic.as_str(), partition.index) else {
            continue;
        };
        entry.error()?;
        if let Offset::Offset(offset) = entry.offset() {
            offsets.insert(partition.clone(), offset);
        }
    }
    Ok(offsets)
}

pub(super) fn left_until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}
