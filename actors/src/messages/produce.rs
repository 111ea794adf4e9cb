//! Messages on the way into Kafka.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use actix::Recipient;
use actix_rt::ArbiterHandle;
use router_protocol::{CloseReason, Condition};
use router_routing::{Record, Topic, TopicPartition, names::ERROR_TO_KAFKA};

use super::{GroupOffsets, Posted, Transacted};
use crate::runtime::{Child, Permit, Reply, messages};

/// The writer's own number for a record.
pub(crate) type Ticket = u64;

/// To the producer supervisor.
pub(crate) enum ProducerRequest {
    /// Answered by [`ProducerEvent::LookedUp`].
    LookUp { topic: Topic, create: bool, reply: Reply<ProducerEvent> },
    /// Answered by [`ProducerEvent::Acquired`]. A producer that must be started runs on `arbiter`.
    Acquire { partition: TopicPartition, arbiter: ArbiterHandle, reply: Reply<ProducerEvent> },
    /// Asks whether the schedule's topic exists, and does not create it.
    FindSchedule(Reply<ScheduleFound>),
    /// Writes the records and commits the offsets, all or none.
    Transact { posted: Vec<Posted>, offsets: Vec<GroupOffsets>, reply: Reply<Transacted> },
}

impl ProducerRequest {
    /// With `create`, a missing topic is created even if the cluster does not auto-create topics.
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
    pub(crate) _child: Child,
}

/// To a partition producer. Answered by [`ProducerEvent::Produced`].
pub(crate) struct Produce {
    pub(crate) records: Vec<Record>,
    pub(crate) writer: WriterId,
    pub(crate) after_failure: AfterFailure,
    pub(crate) weight: usize,
    pub(crate) permit: Permit,
    pub(crate) reply: Reply<ProducerEvent>,
}

/// Identifies a link or group member, whose records keep their order within a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct WriterId(u64);

impl WriterId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What becomes of a writer's unsent records when an earlier one has failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AfterFailure {
    GoOn,
    /// The unsent records are not sent if the earlier record's result is unknown.
    HaltIfUnknown,
    Halt,
}

impl AfterFailure {
    pub(crate) fn halts_at(self, error: &WriteError) -> bool {
        self == Self::Halt || (self == Self::HaltIfUnknown && error.fate == Fate::Unknown)
    }
}

pub(crate) enum ProducerEvent {
    /// With the topic's number of partitions.
    LookedUp(Topic, Result<i32, CloseReason>),
    /// The partition's producer, or `None` if the supervisor failed.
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
    /// Not written, because it is too large.
    TooLarge,
    Unknown,
}

impl WriteError {
    pub(crate) fn not_written(reason: CloseReason) -> Arc<Self> {
        Arc::new(Self { fate: Fate::NotWritten, reason })
    }

    pub(crate) fn refused(partition: &TopicPartition, cause: &str) -> Arc<Self> {
        Self::not_written(ERROR_TO_KAFKA.because(format!("not written to {partition}: {cause}")))
    }

    /// `limit` names the setting that the record's `size` is over.
    pub(crate) fn too_large(partition: &TopicPartition, size: usize, limit: &str) -> Arc<Self> {
        let why = format!(
            "not written to {partition}: a record of {size} bytes is too large for {limit}"
        );
        Arc::new(Self { fate: Fate::TooLarge, reason: ERROR_TO_KAFKA.because(why) })
    }

    pub(crate) fn overtaken(partition: &TopicPartition) -> Arc<Self> {
        let cause = "Kafka did not take the batch that it was in, and has taken a later message of \
                     this link. It can be sent again";
        Self::refused(partition, cause)
    }

    pub(crate) fn unknown(partition: &TopicPartition, cause: &str) -> Arc<Self> {
        let description = format!("it is not known whether {partition} has the message: {cause}");
        Arc::new(Self { fate: Fate::Unknown, reason: ERROR_TO_KAFKA.because(description) })
    }
}

/// To the scheduler: whether the schedule's topic exists. A sender's link also sends `Yes` when it
/// has a delayed message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ScheduleFound {
    Yes,
    No,
    Denied,
}

messages!(ScheduleFound, ProducerRequest, Produce, ProducerEvent);
