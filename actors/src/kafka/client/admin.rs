//! Asks whether Kafka is there, and creates topics.

use std::{sync::Mutex, time::Duration};

use rdkafka::{
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    error::RDKafkaErrorCode,
    producer::{DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};
use router_routing::Topic;

use super::{DropsAside, Log, Properties, config, describe, lifeline::Lifeline};
use crate::lock;

/// Leaves the number of partitions or replicas to the broker's settings.
const BROKER_DEFAULT: i32 = -1;

pub(in crate::kafka) struct Admin {
    probe: DropsAside<ThreadedProducer<Log>>,
    lifeline: Lifeline,
    /// librdkafka cannot ask for the brokers alone, and all topics can be megabytes. So it asks
    /// about one topic, which an answer about all of them has shown to exist and be permitted.
    sample: Mutex<Option<String>>,
    properties: Properties,
}

impl ProducerContext for Log {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

impl Admin {
    /// Takes the producer's properties, so that it reaches Kafka exactly when the producer does.
    pub(in crate::kafka) fn new(mut properties: Properties) -> Result<Self, String> {
        properties.remove("enable.idempotence");
        properties.remove("enable.gapless.guarantee");
        let mut probe = config(properties.clone());
        probe.set("allow.auto.create.topics", "false");
        let probe = DropsAside::new(probe.create_with_context(Log::default()).map_err(describe)?);
        Ok(Self { probe, lifeline: Lifeline::default(), sample: Mutex::default(), properties })
    }

    /// Blocks.
    pub(in crate::kafka) fn count_brokers(&self, timeout: Duration) -> Result<usize, String> {
        let client = self.probe.client();
        self.lifeline.check(client);
        let sample = lock(&self.sample).clone();
        let answer = client.fetch_metadata(sample.as_deref(), timeout).map(|metadata| {
            let topics = metadata.topics().iter().filter(|topic| topic.error().is_none());
            let smallest = topics.min_by_key(|topic| topic.partitions().len());
            *lock(&self.sample) = smallest.map(|topic| topic.name().to_owned());
            metadata.brokers().len()
        });
        // librdkafka does not repeat itself, so the cause is kept for as long as the outage lasts.
        let mut cause = self.probe.context().last_failure();
        cause.take_if(|_| answer.is_ok());
        match answer.map_err(|error| cause.clone().unwrap_or_else(|| describe(error)))? {
            // One that is starting, or that its controller has fenced.
            0 => Err("a broker answers, and knows of none that is live".to_owned()),
            count => Ok(count),
        }
    }

    /// Blocks. It is rare enough to use a client of its own.
    pub(in crate::kafka) fn create_topic(
        &self,
        topic: &Topic,
        timeout: Duration,
    ) -> Result<(), String> {
        let admin: AdminClient<Log> = config(self.properties.clone())
            .create_with_context(Log::default())
            .map_err(describe)?;
        let topic =
            NewTopic::new(topic.as_str(), BROKER_DEFAULT, TopicReplication::Fixed(BROKER_DEFAULT));
        let options = AdminOptions::new().request_timeout(Some(timeout));
        let results =
            tokio::runtime::Handle::current().block_on(admin.create_topics([&topic], &options));
        match results.map_err(describe)?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                Err(code.to_string())
            }
            _ => Ok(()),
        }
    }
}
