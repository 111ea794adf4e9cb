//! Asks whether Kafka is there, and creates topics.

use std::{ptr, time::Duration};

use rdkafka::{
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    bindings,
    error::RDKafkaErrorCode,
    producer::{DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};
use router_routing::Topic;

use super::{DropsAside, Log, Properties, config, describe};

/// Leaves the number of partitions or replicas to the broker's settings.
const BROKER_DEFAULT: i32 = -1;

pub(in crate::kafka) struct Admin {
    /// It never produces, so it knows no topic, and asking for metadata fetches only brokers.
    probe: DropsAside<ThreadedProducer<Log>>,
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
        let probe = config(properties.clone()).create_with_context(Log::default());
        Ok(Self { probe: DropsAside::new(probe.map_err(describe)?), properties })
    }

    /// Blocks.
    pub(in crate::kafka) fn count_brokers(&self, timeout: Duration) -> Result<usize, String> {
        let mut metadata = ptr::null();
        let (client, timeout) = (self.probe.client().native_ptr(), timeout.as_millis() as i32);
        // SAFETY: the client outlives the call. On success librdkafka hands over `metadata`, which
        // is read and then destroyed once. The safe wrapper can only ask for one topic or for all.
        let answer = unsafe {
            let code =
                bindings::rd_kafka_metadata(client, 0, ptr::null_mut(), &mut metadata, timeout);
            match RDKafkaErrorCode::from(code) {
                RDKafkaErrorCode::NoError => {
                    let count = (*metadata).broker_cnt as usize;
                    bindings::rd_kafka_metadata_destroy(metadata);
                    Ok(count)
                }
                code => Err(code),
            }
        };
        // librdkafka does not repeat itself, so the cause is kept for as long as the outage lasts.
        let mut cause = self.probe.context().last_failure();
        cause.take_if(|_| answer.is_ok());
        match answer.map_err(|code| cause.clone().unwrap_or_else(|| code.to_string()))? {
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
