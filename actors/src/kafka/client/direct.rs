//! Reads partitions from given offsets, in no consumer group.
//!
//! rdkafka's `assign` needs a group, and calls its coordinator. librdkafka's simple consumer does
//! neither, which is also what Kafka 0.8 needs, but it has no safe wrapper.

use std::{
    collections::BTreeMap,
    ffi::{CString, c_void},
    ops::Range,
    ptr::{self, NonNull},
    rc::Rc,
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    bindings as rd,
    consumer::Consumer as _,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use router_routing::{Headers, Offsets, Start, Topic, TopicIds, TopicPartition};

use super::{
    Queries, QueryError,
    consumer::{Callbacks, serve_log},
    create, describe, record_queue,
};
use crate::{DirectSettings, kafka::batch_limit::BatchLimit};

/// The offsets that each partition holds.
pub type Extents = BTreeMap<TopicPartition, Range<i64>>;

#[derive(Debug)]
pub enum DirectError {
    /// Trying again may help.
    Transient(String),
    Permanent(String),
}

impl From<QueryError> for DirectError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Unanswered => Self::Transient("it does not answer".to_owned()),
            QueryError::Other(why) => Self::Transient(why),
            QueryError::Denied(why) => Self::Permanent(why),
        }
    }
}

/// What a [`Delivery`] says of its partition.
pub enum News<'a> {
    Record {
        offset: i64,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
    },
    /// There are no more records below this offset, and as yet none above it.
    End(i64),
    /// The partition does not have the offset that was asked for. A deleted topic reports nothing
    /// at all.
    Missing,
    Failed(DirectError),
}

/// Who gave a record its timestamp: its producer, or the broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

/// A consumer that reads partitions in no group. Every method may block.
pub struct DirectReader {
    queue: NonNull<rd::rd_kafka_queue_t>,
    has_old_brokers: bool,
    batch_limit: BatchLimit,
    kafka: Queries,
}

impl DirectReader {
    /// Builds the client without waiting for Kafka. Fails if the properties conflict.
    pub fn new(settings: &DirectSettings) -> Result<Self, String> {
        let properties = settings.properties();
        crate::kafka::login::check(&properties)?;
        let batch_limit = BatchLimit::of(&properties);
        let client = create(properties, Callbacks::default())?;
        let kafka = Queries(Arc::new(client));
        // SAFETY: the client is alive, and outlives the queue, which `drop` destroys.
        let queue = unsafe { rd::rd_kafka_queue_new(kafka.0.client().native_ptr()) };
        let queue = NonNull::new(queue).ok_or("librdkafka gave no queue")?;
        Ok(Self { queue, has_old_brokers: settings.has_old_brokers(), batch_limit, kafka })
    }

    /// The range of offsets in each wanted partition of `topics`. A missing topic has no
    /// partitions.
    pub fn extents(
        &self,
        topics: &[Topic],
        is_wanted: impl Fn(&TopicPartition) -> bool,
        timeout: Duration,
    ) -> Result<Extents, DirectError> {
        let deadline = Instant::now() + timeout;
        let mut partitions = self.partitions(topics, deadline)?;
        partitions.retain(is_wanted);
        let starts = self.kafka.offsets_at(&partitions, Start::Earliest, deadline)?;
        let ends = self.kafka.offsets_at(&partitions, Start::Latest, deadline)?;
        let extent =
            |partition: TopicPartition| match (starts.get(&partition), ends.get(&partition)) {
                (Some(&start), Some(&end)) => Ok((partition, start.min(end)..end)),
                _ => Err(DirectError::Transient(format!("it gave no offsets for {partition}"))),
            };
        partitions.into_iter().map(extent).collect()
    }

    /// The offset of each partition's first record at or after a time, in milliseconds since the
    /// Unix epoch. For a partition that has no such record, it is the end.
    pub fn offsets_at_time(
        &self,
        partitions: &[TopicPartition],
        time: i64,
        timeout: Duration,
    ) -> Result<Offsets, DirectError> {
        let found =
            self.kafka.offsets_at(partitions, Start::Time(time), Instant::now() + timeout)?;
        match partitions.iter().find(|partition| !found.contains_key(partition)) {
            Some(partition) => {
                Err(DirectError::Transient(format!("it gave no offset for {partition}")))
            }
            None => Ok(found),
        }
    }

    /// The ids of those topics that exist. Brokers before 2.8 have none.
    pub fn topic_ids(&self, topics: &[Topic], timeout: Duration) -> Result<TopicIds, DirectError> {
        // An old broker would create the topics.
        if self.has_old_brokers {
            return Ok(TopicIds::new());
        }
        Ok(describe::topic_ids(self.kafka.0.client(), topics, Instant::now() + timeout)?)
    }

    fn partitions(
        &self,
        topics: &[Topic],
        deadline: Instant,
    ) -> Result<Vec<TopicPartition>, DirectError> {
        // An old broker creates any topic that it is asked about by name.
        let questions = match self.has_old_brokers {
            true => vec![None],
            false => topics.iter().map(|topic| Some(topic.as_str())).collect(),
        };
        let mut partitions = Vec::new();
        for name in questions {
            let timeout = deadline.saturating_duration_since(Instant::now());
            let metadata = self.kafka.0.fetch_metadata(name, timeout).map_err(QueryError::from)?;
            for found in metadata.topics() {
                let Some(topic) = topics.iter().find(|it| it.as_str() == found.name()) else {
                    continue;
                };
                match found.error().map(Code::from) {
                    None => {
                        partitions.extend(found.partitions().iter().map(|it| topic.at(it.id())))
                    }
                    Some(Code::UnknownTopicOrPartition) => {}
                    Some(code @ Code::TopicAuthorizationFailed) => {
                        return Err(DirectError::Permanent(format!("topic {topic}: {code}")));
                    }
                    Some(code) => Err(QueryError::from(KafkaError::MetadataFetch(code)))?,
                }
            }
        }
        Ok(partitions)
    }

    /// The cluster's id, known once Kafka has answered. Brokers before 0.10.1 have none.
    pub fn cluster_id(&self) -> Option<String> {
        self.kafka.0.client().fetch_cluster_id(Duration::ZERO)
    }

    /// Logs the client's log lines and errors, and gives it the bootstrap servers again if it has
    /// forgotten every broker. Call this regularly.
    pub fn serve_log(&self) {
        serve_log(&self.kafka.0);
    }

    /// Why the client last failed to reach a broker, as of [`Self::serve_log`].
    pub fn last_failure(&self) -> Option<String> {
        self.kafka.0.context().log.last_failure().clone()
    }

    /// Begins to fetch a partition that is not being fetched already.
    pub fn fetch(
        self: &Rc<Self>,
        partition: &TopicPartition,
        offset: i64,
    ) -> Result<Fetch, String> {
        let name = CString::new(partition.topic.as_str()).map_err(|it| it.to_string())?;
        // SAFETY: the `Fetch` keeps the client and the queue alive, and releases the topic handle.
        unsafe {
            let client = self.kafka.0.client().native_ptr();
            let failure = || Code::from(rd::rd_kafka_last_error()).to_string();
            let topic = rd::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut());
            let topic = NonNull::new(topic).ok_or_else(failure)?;
            let (index, queue) = (partition.index, self.queue.as_ptr());
            if rd::rd_kafka_consume_start_queue(topic.as_ptr(), index, offset, queue) != 0 {
                let why = failure();
                rd::rd_kafka_topic_destroy(topic.as_ptr());
                return Err(why);
            }
            Ok(Fetch { topic, index, reader: Rc::clone(self) })
        }
    }

    /// The next record or event of any [`Fetch`]. Within a partition they come in order.
    pub fn poll(&self, timeout: Duration) -> Option<Delivery<'_>> {
        let timeout = timeout.as_millis().try_into().unwrap_or(i32::MAX);
        // SAFETY: the queue is alive.
        let message = unsafe { rd::rd_kafka_consume_queue(self.queue.as_ptr(), timeout) };
        Some(Delivery { message: NonNull::new(message)?, reader: self })
    }
}

impl Drop for DirectReader {
    fn drop(&mut self) {
        // SAFETY: the queue is ours, and all that borrowed from it is gone.
        unsafe { rd::rd_kafka_queue_destroy(self.queue.as_ptr()) }
    }
}

/// A partition that is being fetched. Dropping this discards what was read ahead.
pub struct Fetch {
    topic: NonNull<rd::rd_kafka_topic_t>,
    index: i32,
    reader: Rc<DirectReader>,
}

impl Fetch {
    pub fn is_by(&self, reader: &Rc<DirectReader>) -> bool {
        Rc::ptr_eq(&self.reader, reader)
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        // SAFETY: the reference to the topic is ours, and the partition was started.
        unsafe {
            rd::rd_kafka_consume_stop(self.topic.as_ptr(), self.index);
            rd::rd_kafka_topic_destroy(self.topic.as_ptr());
        }
    }
}

/// A record or an event, still in librdkafka's memory.
pub struct Delivery<'a> {
    message: NonNull<rd::rd_kafka_message_t>,
    reader: &'a DirectReader,
}

impl Delivery<'_> {
    pub fn is_from(&self, fetch: &Fetch) -> bool {
        let message = self.message();
        message.partition == fetch.index && message.rkt == fetch.topic.as_ptr()
    }

    pub fn news(&self) -> News<'_> {
        let message = self.message();
        let bytes = |data: *mut c_void, length| {
            // SAFETY: each pointer and length pair belongs to the message, which `self` keeps.
            (!data.is_null()).then(|| unsafe { slice::from_raw_parts(data.cast::<u8>(), length) })
        };
        match Code::from(message.err) {
            Code::NoError => News::Record {
                offset: message.offset,
                key: bytes(message.key, message.key_len),
                value: bytes(message.payload, message.len),
            },
            Code::PartitionEOF => News::End(message.offset),
            Code::AutoOffsetReset | Code::LogTruncation => News::Missing,
            // librdkafka would skip what it cannot read.
            Code::BadCompression => {
                News::Failed(DirectError::Permanent(self.reader.batch_limit.explain_failure()))
            }
            code @ (Code::BadMessage
            | Code::InvalidMessage
            | Code::NotImplemented
            | Code::TopicAuthorizationFailed) => {
                News::Failed(DirectError::Permanent(code.to_string()))
            }
            code => News::Failed(DirectError::Transient(code.to_string())),
        }
    }

    /// A record's time, in milliseconds since the Unix epoch. Before Kafka 0.10 there is none.
    pub fn timestamp(&self) -> Option<(i64, TimestampType)> {
        use rd::rd_kafka_timestamp_type_t as Type;
        let mut kind = Type::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE;
        // SAFETY: the message is ours until `drop`.
        let time = unsafe { rd::rd_kafka_message_timestamp(self.message.as_ptr(), &mut kind) };
        let kind = match kind {
            Type::RD_KAFKA_TIMESTAMP_NOT_AVAILABLE => return None,
            Type::RD_KAFKA_TIMESTAMP_CREATE_TIME => TimestampType::CreateTime,
            Type::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME => TimestampType::LogAppendTime,
        };
        (time >= 0).then_some((time, kind))
    }

    /// A copy of a record's headers.
    pub fn headers(&self) -> Result<Headers, String> {
        // SAFETY: the message is ours until `drop`.
        unsafe { record_queue::copy_headers(self.message.as_ptr()) }.map_err(|it| it.to_string())
    }

    fn message(&self) -> &rd::rd_kafka_message_t {
        // SAFETY: the message is ours until `drop`.
        unsafe { self.message.as_ref() }
    }
}

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        // SAFETY: the message is ours, and is destroyed once.
        unsafe { rd::rd_kafka_message_destroy(self.message.as_ptr()) }
    }
}
