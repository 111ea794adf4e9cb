//! librdkafka's mock cluster, as a Kafka for trying things out.

use rdkafka::{
    ClientConfig, bindings,
    producer::{Producer, ThreadedProducer},
};
use router_routing::OwnTopic;

use super::{Log, describe};
use crate::kafka::KafkaSettings;

/// A Kafka in this process's memory. It keeps about 5 MiB for each partition.
pub struct EmbeddedKafka {
    /// The cluster belongs to this client, and ends with it.
    _owner: ThreadedProducer<Log>,
    address: String,
}

impl EmbeddedKafka {
    pub fn start() -> Result<Self, String> {
        let owner: ThreadedProducer<Log> = ClientConfig::new()
            .set("test.mock.num.brokers", "1")
            .set("log_level", "4")
            .create_with_context(Log::default())
            .map_err(describe)?;
        let cluster = owner.client().mock_cluster().ok_or("the cluster did not start")?;
        let address = cluster.bootstrap_servers();
        // The mock cluster does not support CreateTopics, and would auto-create these topics with
        // too few partitions.
        for own in OwnTopic::ALL {
            cluster.create_topic(own.topic().as_str(), own.partitions(), 1).map_err(describe)?;
        }
        drop(cluster);
        // SAFETY: `owner` is alive and has a mock cluster, so the pointer is valid. Both calls take
        // the cluster's own lock.
        unsafe {
            let cluster = bindings::rd_kafka_handle_mock_cluster(owner.client().native_ptr());
            bindings::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 0);
            // This is also how long a member waits for an answer before it joins again.
            bindings::rd_kafka_mock_set_group_consumer_heartbeat_interval_ms(cluster, 500);
        }
        Ok(Self { _owner: owner, address })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// Points `settings` at this cluster.
    pub fn apply_to(&self, settings: &mut KafkaSettings) {
        settings.embed(&self.address);
    }
}
