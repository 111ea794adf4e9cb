//! The Kafka client that all partition producers share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use rdkafka::{
    ClientContext, bindings,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::{BorrowedMessage, Header, Message as _, OwnedHeaders},
    producer::{
        BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer,
    },
};
use router_routing::{Record, TopicPartition};

use super::{
    Attempt, DropsAside, Log, Logged, Properties, Report, create,
    rebootstrap::Rebootstrap,
    record_queue,
    throttle::{Throttled, report_throttling},
};
use crate::{kafka::RecordLimit, messages::WriteError, runtime::fault};

/// librdkafka raises its producer epoch at each batch that Kafka refuses. After 32,767 the epoch
/// wraps to 0, and Kafka refuses every write. One report can cover several batches.
const MAX_FAILED_REPORTS: u32 = 1000;

/// What a producer tells its owner, on one of its own threads.
pub(in crate::kafka) enum ProducerNews {
    /// The client reported an error. Most are transient; [`Producer::failure`] returns a fatal one.
    Erred,
    Throttled(Duration),
}

/// Why a client sends nothing more.
pub(in crate::kafka) enum ProducerFailure {
    /// Kafka lets the router write to no topic, and so gives it no producer id.
    Denied,
    Other(String),
}

struct Callbacks {
    log: Log,
    rebootstrap: Rebootstrap,
    tell: Box<dyn Fn(ProducerNews) + Send + Sync>,
}

impl Logged for Callbacks {
    fn own_log(&self) -> &Log {
        &self.log
    }
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        // The producer's owner logs a fatal error itself, in words that fit the cause.
        if facility != "FATAL" {
            self.log.log(level, facility, text);
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.log.error(error, reason);
        (self.tell)(ProducerNews::Erred);
    }
}

impl Throttled for Callbacks {
    fn throttled(&self, pause: Duration) {
        (self.tell)(ProducerNews::Throttled(pause));
    }
}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = Box<(Arc<Report>, usize)>;

    fn delivery(&self, result: &DeliveryResult<'_>, opaque: Self::DeliveryOpaque) {
        let (report, index) = *opaque;
        let attempt = match result {
            Ok(message) if message.offset() >= 0 => Attempt::Written(message.offset()),
            // Success without an offset: librdkafka inferred it from a later request's success.
            // That proves nothing, as Kafka lets a producer that is new to a partition begin at any
            // sequence number.
            Ok(_) => {
                let cause = "its write failed, and Kafka took a later one";
                Attempt::Failed(WriteError::unknown(&report.partition, cause))
            }
            Err((error, message)) => {
                Attempt::of(code_of(error), &report.partition, unwritten_record(message))
            }
        };
        report.set(index, attempt);
    }
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

/// A copy of a record that was certainly not written. `None` if any try may have reached the log,
/// whatever became of the last one.
fn unwritten_record(message: &BorrowedMessage<'_>) -> Option<Record> {
    // SAFETY: the pointer is valid for as long as `message` is borrowed.
    unsafe {
        let status = bindings::rd_kafka_message_status(message.ptr());
        let is_unwritten =
            status == bindings::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED;
        is_unwritten.then(|| record_queue::copy(message.ptr()).ok())?
    }
}

pub(in crate::kafka) struct Producer {
    client: DropsAside<ThreadedProducer<Callbacks>>,
    record_limit: RecordLimit,
    is_retired: AtomicBool,
    failed_reports: AtomicU32,
}

impl Producer {
    pub(in crate::kafka) fn new(
        properties: Properties,
        tell: impl Fn(ProducerNews) + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let callbacks = Callbacks {
            log: Log::default(),
            rebootstrap: Rebootstrap::default(),
            tell: Box::new(tell),
        };
        let record_limit = RecordLimit::of(properties.get(RecordLimit::PROPERTY));
        let client: ThreadedProducer<_> = create(properties, callbacks)?;
        report_throttling(client.client());
        let client = DropsAside::new(client);
        Ok(Self { client, record_limit, is_retired: false.into(), failed_reports: 0.into() })
    }

    /// Queues record `index` of a report. False if the client's queue is full; any other failure
    /// goes into the report.
    pub(in crate::kafka) fn try_send(
        &self,
        record: &Record,
        report: &Arc<Report>,
        index: usize,
    ) -> bool {
        if fault::is_wanted("kafka-client", record.value.as_deref().unwrap_or_default()) {
            self.raise_fatal_error();
        }
        let headers = (!record.headers.is_empty()).then(|| {
            let all = OwnedHeaders::new_with_capacity(record.headers.len());
            record.headers.iter().fold(all, |all, header| {
                let key = &String::from_utf8_lossy(header.name);
                all.insert(Header { key, value: header.value })
            })
        });
        let partition = &report.partition;
        let sent = self.client.send(BaseRecord {
            topic: partition.topic.as_str(),
            partition: Some(partition.index),
            payload: record.value.as_deref(),
            key: record.key.as_deref(),
            timestamp: None,
            headers,
            delivery_opaque: Box::new((Arc::clone(report), index)),
        });
        let attempt = match sent.map_err(|(error, _)| code_of(&error)) {
            Ok(()) => return true,
            Err(Code::QueueFull) => return false,
            Err(Code::MessageSizeTooLarge) => {
                let limit = self.record_limit.to_string();
                Attempt::Failed(WriteError::too_large(partition, record.wire_size(), &limit))
            }
            Err(Code::Fatal) if self.is_denied() => denial(partition, record),
            Err(code) => Attempt::of(code, partition, Some(record.clone())),
        };
        report.set(index, attempt);
        true
    }

    /// Call this with each report. It retires the client after too many failed reports. If Kafka
    /// denies the client, it also fails the withdrawn records, since no other client could send
    /// them.
    pub(in crate::kafka) fn review(&self, partition: &TopicPartition, attempts: &mut [Attempt]) {
        if attempts.iter().all(|attempt| matches!(attempt, Attempt::Written(_))) {
            return;
        }
        if self.failed_reports.fetch_add(1, Relaxed) >= MAX_FAILED_REPORTS {
            self.retire();
        }
        if self.is_denied() {
            for attempt in attempts {
                if let Attempt::Withdrawn(record) = attempt {
                    *attempt = denial(partition, record);
                }
            }
        }
    }

    /// Marks the client so that its users move to another. It still sends the records that it has.
    pub(in crate::kafka) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    pub(in crate::kafka) fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed) || self.failure().is_some()
    }

    /// Purges every queued record that is not in flight to a broker.
    pub(in crate::kafka) fn withdraw_unsent(&self) {
        self.client.purge(PurgeConfig::default().queue().non_blocking());
    }

    /// Call this about once a second, or a client that has forgotten every broker never reconnects.
    pub(in crate::kafka) fn stay_in_touch(&self) {
        self.client.context().rebootstrap.check(self.client.client());
    }

    pub(in crate::kafka) fn failure(&self) -> Option<ProducerFailure> {
        self.client.client().fatal_error().map(|(code, reason)| match code {
            Code::ClusterAuthorizationFailed => ProducerFailure::Denied,
            _ => ProducerFailure::Other(format!("{code}: {reason}")),
        })
    }

    fn is_denied(&self) -> bool {
        matches!(self.failure(), Some(ProducerFailure::Denied))
    }

    pub(super) fn native(&self) -> *mut bindings::rd_kafka_t {
        self.client.client().native_ptr()
    }

    fn raise_fatal_error(&self) {
        let code = bindings::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
        // SAFETY: the client outlives the call, and the reason is a C string.
        unsafe {
            bindings::rd_kafka_test_fatal_error(self.native(), code, c"a test asked".as_ptr())
        };
    }
}

fn denial(partition: &TopicPartition, record: &Record) -> Attempt {
    Attempt::of(Code::ClusterAuthorizationFailed, partition, Some(record.clone()))
}
