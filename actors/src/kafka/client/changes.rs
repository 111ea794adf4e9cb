//! Changes that the router makes in Kafka for its own state. Each is rare enough to use a client of
//! its own, and every function blocks.

use std::{sync::mpsc, time::Duration};

use rdkafka::{
    ClientContext, Offset,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext},
};
use router_routing::{Offsets, OwnTopic, Topic};

use super::{Log, Logged, Properties, QueryError, create, describe, queries::list};

/// Leaves the number of partitions or replicas to the broker's settings.
const BROKER_DEFAULT: i32 = -1;

fn ask<F: Future>(
    properties: Properties,
    timeout: Duration,
    request: impl FnOnce(&AdminClient<Log>, &AdminOptions) -> F,
) -> Result<F::Output, KafkaError> {
    let admin = create(properties, Log::default()).map_err(KafkaError::ClientCreation)?;
    let options = AdminOptions::new().request_timeout(Some(timeout));
    Ok(tokio::runtime::Handle::current().block_on(request(&admin, &options)))
}

/// Creates a topic, unless it exists. One of the router's own topics gets the settings it needs.
pub(in crate::kafka) fn create_topic(
    properties: Properties,
    topic: &Topic,
    timeout: Duration,
) -> Result<(), String> {
    let own = OwnTopic::of(topic);
    let partitions = own.map_or(BROKER_DEFAULT, OwnTopic::partitions);
    let mut new =
        NewTopic::new(topic.as_str(), partitions, TopicReplication::Fixed(BROKER_DEFAULT));
    new.config.extend(own.iter().flat_map(|it| it.settings()));
    let results = ask(properties, timeout, |admin, options| admin.create_topics([&new], options));
    let why = match results.flatten().map(|mut all| all.pop()) {
        Err(error) => describe(error),
        Ok(Some(Err((_, code)))) if code != Code::TopicAlreadyExists => code.to_string(),
        Ok(_) => return Ok(()),
    };
    Err(own.map_or(why.clone(), |own| format!("{why}; {}", own.recipe())))
}

/// Deletes a consumer group. Returns false if it has members. A missing group is no error.
pub(in crate::kafka) fn delete_group(
    properties: Properties,
    group: &str,
    timeout: Duration,
) -> Result<bool, QueryError> {
    match ask(properties, timeout, |admin, options| admin.delete_groups(&[group], options))??.pop()
    {
        Some(Err((_, Code::NonEmptyGroup))) => Ok(false),
        Some(Err((_, code))) if code != Code::GroupIdNotFound => {
            Err(KafkaError::AdminOp(code).into())
        }
        _ => Ok(true),
    }
}

pub(in crate::kafka) fn delete_records(
    properties: Properties,
    before: &Offsets,
    timeout: Duration,
) -> Result<(), QueryError> {
    let offsets =
        list(before.iter().map(|(partition, &offset)| (partition, Offset::Offset(offset))));
    let answer =
        ask(properties, timeout, |admin, options| admin.delete_records(&offsets, options))??;
    Ok(answer.elements().iter().try_for_each(|it| it.error())?)
}

struct Reporter(Log, mpsc::Sender<Result<(), KafkaError>>);

impl Logged for Reporter {
    fn own_log(&self) -> &Log {
        &self.0
    }
}

impl ClientContext for Reporter {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        self.0.log(level, facility, text);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.error(error, reason);
    }
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        // Sending fails only if `write_state` has returned already.
        drop(self.1.send(result.as_ref().map(drop).map_err(|(error, _)| error.clone())));
    }
}

/// Writes one record to the first partition of a compacted topic. Without a `value` it writes a
/// tombstone.
pub(in crate::kafka) fn write_state(
    mut properties: Properties,
    topic: &Topic,
    key: &str,
    value: Option<&[u8]>,
    timeout: Duration,
) -> Result<(), QueryError> {
    let (report, reports) = mpsc::channel();
    // Writing the same state twice does no harm, and an idempotent producer is slow to start.
    properties
        .set("acks", "all")
        .set("enable.idempotence", "false")
        .set("allow.auto.create.topics", "false");
    properties.set("message.timeout.ms", &timeout.as_millis().to_string()).set("linger.ms", "0");
    let producer: BaseProducer<_> =
        create(properties, Reporter(Log::default(), report)).map_err(QueryError::Other)?;
    let record =
        BaseRecord { payload: value, ..BaseRecord::to(topic.as_str()).partition(0).key(key) };
    producer.send(record).map_err(|(error, _)| error)?;
    while producer.in_flight_count() > 0 {
        producer.poll(Duration::from_millis(2));
    }
    Ok(reports.try_recv().or(Err(QueryError::Unanswered))??)
}
