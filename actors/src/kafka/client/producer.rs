//! The Kafka client that all partition producers share.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use rdkafka::{
    ClientContext, bindings,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::{BorrowedMessage, Header, Message as _, OwnedHeaders},
    producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer},
};
use router_routing::{Record, Topic, TopicPartition, names::ERROR_TO_KAFKA};

use super::{DropsAside, Log, Properties, QueryError, config, describe, lifeline::Lifeline};
use crate::{
    fault,
    messages::{Fate, WriteError, WriteResult},
};

/// Collects the results of one batch. When the last clone is dropped, it hands them over.
pub(in crate::kafka) struct Report {
    partition: TopicPartition,
    results: Mutex<Vec<Option<WriteResult>>>,
    deliver: Option<Deliver>,
}

type Deliver = Box<dyn FnOnce(Vec<WriteResult>) + Send + Sync>;

impl Report {
    pub(in crate::kafka) fn new(
        partition: TopicPartition,
        records: usize,
        deliver: Deliver,
    ) -> Arc<Self> {
        Arc::new(Self {
            partition,
            results: Mutex::new(vec![None; records]),
            deliver: Some(deliver),
        })
    }

    fn set(&self, index: usize, result: WriteResult) {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)[index] = Some(result);
    }

    fn fail(&self, index: usize, error: &KafkaError, was_never_stored: bool) {
        let partition = &self.partition;
        let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
        let error = match fate(code) {
            fate @ (Fate::NotWritten | Fate::TooLarge) if was_never_stored => {
                let reason = ERROR_TO_KAFKA.because(format!("not written to {partition}: {code}"));
                Arc::new(WriteError { fate, reason })
            }
            _ => WriteError::unknown(partition, &code.to_string()),
        };
        self.set(index, Err(error));
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        let results =
            std::mem::take(self.results.get_mut().unwrap_or_else(PoisonError::into_inner));
        let lost = || Err(WriteError::unknown(&self.partition, "its result was lost"));
        let results = results.into_iter().map(|result| result.unwrap_or_else(lost)).collect();
        if let Some(deliver) = self.deliver.take() {
            deliver(results);
        }
    }
}

/// Only these errors are sure to leave the log untouched. Time-outs, purges and fatal errors are
/// not among them, and neither is any error that we do not know.
fn fate(code: Code) -> Fate {
    match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Fate::TooLarge,
        Code::ClusterAuthorizationFailed
        | Code::InvalidRecord
        | Code::InvalidRequiredAcks
        | Code::InvalidTimestamp
        | Code::InvalidTopic
        | Code::NotEnoughReplicas
        | Code::PolicyViolation
        | Code::TopicAuthorizationFailed
        | Code::UnknownPartition
        | Code::UnknownTopic
        | Code::UnknownTopicOrPartition
        | Code::UnsupportedCompressionType
        | Code::UnsupportedForMessageFormat => Fate::NotWritten,
        _ => Fate::Unknown,
    }
}

/// False if an earlier attempt may have reached the log, whatever became of the last one.
fn was_never_stored(message: &BorrowedMessage<'_>) -> bool {
    // SAFETY: the pointer is valid for as long as `message` is borrowed.
    let status = unsafe { bindings::rd_kafka_message_status(message.ptr()) };
    status == bindings::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED
}

struct Callbacks {
    log: Log,
    lifeline: Lifeline,
    on_error: Box<dyn Fn() + Send + Sync>,
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.log.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.log.error(error, reason);
        (self.on_error)();
    }
}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = Box<(Arc<Report>, usize)>;

    fn delivery(&self, result: &DeliveryResult<'_>, opaque: Self::DeliveryOpaque) {
        let (report, index) = *opaque;
        match result {
            Ok(message) if message.offset() >= 0 => report.set(index, Ok(())),
            // librdkafka takes the success of a later request as proof for one that failed. It is
            // none: Kafka lets a producer that is new to a partition begin at any sequence number.
            Ok(_) => {
                let cause = "its write failed, and Kafka took a later one";
                report.set(index, Err(WriteError::unknown(&report.partition, cause)));
            }
            Err((error, message)) => report.fail(index, error, was_never_stored(message)),
        }
    }
}

pub(in crate::kafka) struct Producer(DropsAside<ThreadedProducer<Callbacks>>);

impl Producer {
    /// `on_error` is called for any error of the client. [`Self::fatal_error`] tells the bad ones.
    pub(in crate::kafka) fn new(
        properties: Properties,
        on_error: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let callbacks = Callbacks {
            log: Log::default(),
            lifeline: Lifeline::default(),
            on_error: Box::new(on_error),
        };
        Ok(Self(DropsAside::new(
            config(properties).create_with_context(callbacks).map_err(describe)?,
        )))
    }

    /// Queues record `index` of a batch. False if the client's queue is full; any other failure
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
                let key = &String::from_utf8_lossy(&header.name);
                all.insert(Header { key, value: header.value.as_deref() })
            })
        });
        let sent = self.0.send(BaseRecord {
            topic: report.partition.topic.as_str(),
            partition: Some(report.partition.index),
            payload: record.value.as_deref(),
            key: record.key.as_deref(),
            timestamp: None,
            headers,
            delivery_opaque: Box::new((Arc::clone(report), index)),
        });
        match sent {
            Ok(()) => {}
            Err((KafkaError::MessageProduction(Code::QueueFull), _)) => return false,
            Err((error, _)) => report.fail(index, &error, true),
        }
        true
    }

    /// Blocks. 0 for a missing topic. Asking creates it, if the cluster is set to do that.
    pub(in crate::kafka) fn partition_count(
        &self,
        topic: &Topic,
        timeout: Duration,
    ) -> Result<i32, QueryError> {
        Ok(super::leaders(self.0.client(), topic, timeout)?.len() as i32)
    }

    /// To be called every second or so, or the client may lose Kafka for good.
    pub(in crate::kafka) fn stay_in_touch(&self) {
        self.0.context().lifeline.check(self.0.client());
    }

    /// After such an error the client sends nothing more.
    pub(in crate::kafka) fn fatal_error(&self) -> Option<String> {
        self.0.client().fatal_error().map(|(code, reason)| format!("{code}: {reason}"))
    }

    pub(super) fn native(&self) -> *mut bindings::rd_kafka_t {
        self.0.client().native_ptr()
    }

    fn raise_fatal_error(&self) {
        let code = bindings::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
        // SAFETY: the client outlives the call, and the reason is a C string.
        unsafe {
            bindings::rd_kafka_test_fatal_error(self.native(), code, c"a test asked".as_ptr())
        };
    }
}
