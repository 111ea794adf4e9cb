//! Asks Kafka how far topics and groups have got, without being in any group.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use router_routing::{Offsets, Start, Topic, TopicPartition};

use super::{DropsAside, Properties, Queries, config, consumer::Callbacks};
use crate::KafkaSettings;

/// A partition without a leader costs this much.
const TIMEOUT: Duration = Duration::from_secs(2);

/// Every method blocks, and gives `None` if Kafka did not answer.
pub(crate) struct Surveyor {
    settings: KafkaSettings,
    /// Built when it is first needed, so that a router with no receivers has no such client.
    client: Option<DropsAside<Queries>>,
}

impl Surveyor {
    pub(crate) fn new(settings: KafkaSettings) -> Self {
        Self { settings, client: None }
    }

    /// The offsets that each partition holds. A topic that does not exist has no partitions.
    pub(crate) fn log(&mut self, topic: &Topic) -> Option<Vec<Range<i64>>> {
        if self.client.is_none() {
            self.client = connect(self.settings.surveyor());
        }
        let kafka = self.client.as_deref()?;
        // Its queue holds only log lines and errors, which must not pile up.
        while kafka.0.poll(Duration::from_millis(1)).is_some() {}
        let deadline = Instant::now() + TIMEOUT;
        let count = kafka.partition_count(topic, deadline).ok()?.unwrap_or(0);
        let partitions: Vec<_> = (0..count).map(|index| topic.at(index)).collect();
        let starts = kafka.offsets_at(&partitions, Start::Earliest, deadline).ok()?;
        let ends = kafka.offsets_at(&partitions, Start::Latest, deadline).ok()?;
        partitions.iter().map(|it| Some(*starts.get(it)?..*ends.get(it)?)).collect()
    }

    /// This takes a consumer of its own. librdkafka's admin call for it would not, but that aborts
    /// the process if the group's coordinator goes away at the wrong moment.
    pub(crate) fn commits(&self, group: &str, partitions: &[TopicPartition]) -> Option<Offsets> {
        connect(self.settings.consumer(group))?.committed(partitions, Instant::now() + TIMEOUT).ok()
    }
}

fn connect(properties: Properties) -> Option<DropsAside<Queries>> {
    let client = config(properties).create_with_context(Callbacks::default()).ok()?;
    Some(DropsAside::new(Queries(Arc::new(client))))
}
