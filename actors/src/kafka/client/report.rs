//! What came of the records that were given to a producer.

use std::sync::{Arc, Mutex, PoisonError};

use rdkafka::error::RDKafkaErrorCode as Code;
use router_protocol::Condition;
use router_routing::{Record, TopicPartition};

use crate::{kafka::known_topics::WriteRules, messages::WriteError, runtime::lock};

/// The result of one attempt to write a record. A variant that holds the record means that it was
/// certainly not written.
#[derive(Debug)]
pub(in crate::kafka) enum Attempt {
    /// Written at this offset.
    Written(i64),
    Failed(Arc<WriteError>),
    /// Kafka refused the record's batch, which may be another record's fault.
    Refused(Refusal, Box<Record>),
    /// The client purged the record before sending it.
    Withdrawn(Box<Record>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::kafka) enum Refusal {
    TooLarge,
    Invalid,
}

impl Refusal {
    /// The error for `record`, if it is the one to blame.
    pub(in crate::kafka) fn error(
        self,
        partition: &TopicPartition,
        record: &Record,
        rules: WriteRules,
    ) -> Arc<WriteError> {
        let limit = rules.max_batch_size.map(|max| format!(" of {max}")).unwrap_or_default();
        match self {
            Self::TooLarge => {
                let limit = format!("the topic's max.message.bytes{limit}");
                WriteError::too_large(partition, record.wire_size(), &limit)
            }
            Self::Invalid if record.key.is_none() => WriteError::refused(
                partition,
                "Kafka finds the record invalid. It has no key, which a compacted topic needs",
            ),
            Self::Invalid => WriteError::refused(partition, "Kafka finds the record invalid"),
        }
    }
}

impl Attempt {
    /// Classifies an error of the client. `unwritten` is the record, or `None` if an earlier try
    /// may have reached the log.
    ///
    /// Only the errors named here are sure to leave the log untouched. Time-outs and fatal errors
    /// are not among them, and neither is any error that we do not know.
    pub(super) fn of(code: Code, partition: &TopicPartition, unwritten: Option<Record>) -> Self {
        match (code, unwritten.map(Box::new)) {
            (Code::MessageSizeTooLarge | Code::MessageBatchTooLarge, Some(record)) => {
                Self::Refused(Refusal::TooLarge, record)
            }
            (Code::InvalidRecord | Code::InvalidDifferentRecord, Some(record)) => {
                Self::Refused(Refusal::Invalid, record)
            }
            (Code::PurgeQueue, Some(record)) => Self::Withdrawn(record),
            (Code::ClusterAuthorizationFailed | Code::TopicAuthorizationFailed, Some(_)) => {
                let why =
                    format!("Kafka denies the router the right to write to {partition}: {code}");
                Self::Failed(WriteError::not_written(Condition::UNAUTHORIZED_ACCESS.because(why)))
            }
            (
                Code::InvalidRequiredAcks
                | Code::InvalidTimestamp
                | Code::InvalidTopic
                | Code::NotEnoughReplicas
                | Code::PolicyViolation
                | Code::UnknownPartition
                | Code::UnknownTopic
                | Code::UnknownTopicOrPartition
                | Code::UnsupportedCompressionType
                | Code::UnsupportedForMessageFormat,
                Some(_),
            ) => Self::Failed(WriteError::refused(partition, &code.to_string())),
            _ => Self::Failed(WriteError::unknown(partition, &code.to_string())),
        }
    }
}

/// Collects the results of some records, and passes them to `deliver` when the last `Arc` is
/// dropped.
pub(in crate::kafka) struct Report {
    pub(super) partition: TopicPartition,
    attempts: Mutex<Vec<Option<Attempt>>>,
    deliver: Option<Deliver>,
}

type Deliver = Box<dyn FnOnce(Vec<Attempt>) + Send + Sync>;

impl Report {
    pub(in crate::kafka) fn new(
        partition: TopicPartition,
        records: usize,
        deliver: Deliver,
    ) -> Arc<Self> {
        let attempts = Mutex::new((0..records).map(|_| None).collect());
        Arc::new(Self { partition, attempts, deliver: Some(deliver) })
    }

    pub(super) fn set(&self, index: usize, attempt: Attempt) {
        lock(&self.attempts)[index] = Some(attempt);
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        let attempts =
            std::mem::take(self.attempts.get_mut().unwrap_or_else(PoisonError::into_inner));
        let lost = || Attempt::Failed(WriteError::unknown(&self.partition, "its result was lost"));
        if let Some(deliver) = self.deliver.take() {
            deliver(attempts.into_iter().map(|attempt| attempt.unwrap_or_else(lost)).collect());
        }
    }
}
