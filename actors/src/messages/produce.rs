//! Messages on the way into Kafka.

use std::sync::Arc;

use actix::Recipient;
use actix_rt::ArbiterHandle;
use router_protocol::{CloseReason, Condition};
use router_routing::{Record, Topic, TopicPartition, names::ERROR_TO_KAFKA};

use super::{Child, Reply, messages};
use crate::budget::Permit;

/// The writer's own number for a record.
pub(crate) type Ticket = u64;

/// To the producer supervisor.
pub(crate) enum ProducerRequest {
    /// Answered by [`ProducerEvent::LookedUp`].
    LookUp { topic: Topic, create: bool, reply: Reply<ProducerEvent> },
    /// Answered by [`ProducerEvent::Acquired`]. A producer that must be started runs on `arbiter`.
    Acquire { partition: TopicPartition, arbiter: ArbiterHandle, reply: Reply<ProducerEvent> },
}

impl ProducerRequest {
    /// With `create`, a missing topic is created even where asking for it would not do that.
    pub(crate) fn look_up(topic: &Topic, create: bool, asker: Recipient<ProducerEvent>) -> Self {
        let lost = ProducerEvent::LookedUp(topic.clone(), Err(supervisor_failed()));
        Self::LookUp { topic: topic.clone(), create, reply: Reply::new(asker, lost) }
    }
}

pub(crate) fn supervisor_failed() -> CloseReason {
    Condition::INTERNAL_ERROR.because("the router's producer supervisor failed; try again")
}

/// Shared by all who write to a partition. Its producer stops when the last of them lets go.
pub(crate) struct ProducerHandle {
    pub(crate) produce: Recipient<Produce>,
    pub(crate) child: Child,
}

/// To a partition producer. Answered by [`ProducerEvent::Produced`].
pub(crate) struct Produce {
    pub(crate) records: Vec<Record>,
    pub(crate) weight: usize,
    pub(crate) permit: Permit,
    pub(crate) reply: Reply<ProducerEvent>,
}

pub(crate) enum ProducerEvent {
    /// With the topic's number of partitions.
    LookedUp(Topic, Result<i32, CloseReason>),
    /// `None` if the supervisor failed.
    Acquired(TopicPartition, Option<Arc<ProducerHandle>>),
    /// A ticket beyond the end of `results` has an unknown result.
    Produced { partition: TopicPartition, tickets: Vec<Ticket>, results: Vec<WriteResult> },
}

pub(crate) type WriteResult = Result<(), Arc<WriteError>>;

#[derive(Debug)]
pub(crate) struct WriteError {
    pub(crate) fate: Fate,
    pub(crate) reason: CloseReason,
}

/// What is known about a record that was not acknowledged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    NotWritten,
    /// Not written, because it or the batch that it was in is too large.
    TooLarge,
    Unknown,
}

impl WriteError {
    pub(crate) fn not_written(reason: CloseReason) -> Arc<Self> {
        Arc::new(Self { fate: Fate::NotWritten, reason })
    }

    pub(crate) fn unknown(partition: &TopicPartition, cause: &str) -> Arc<Self> {
        let description = format!("it is not known whether {partition} has the message: {cause}");
        Arc::new(Self { fate: Fate::Unknown, reason: ERROR_TO_KAFKA.because(description) })
    }
}

messages!(ProducerRequest, Produce, ProducerEvent);
