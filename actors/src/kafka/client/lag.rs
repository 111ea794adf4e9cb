//! Asks Kafka for topic ids, log offsets and groups' commits, without joining a group.

use std::{
    collections::BTreeMap,
    ops::{Deref, Range},
    slice,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use rdkafka::consumer::Consumer as _;
use router_routing::{Start, StoredCommits, Topic, TopicId, TopicIds, TopicPartition};

use super::{
    DropsAside, Properties, Queries, QueryError,
    consumer::{Callbacks, serve_log},
    create,
    describe::topic_ids,
};
use crate::{kafka::KafkaSettings, runtime::lock};

/// For how long it is remembered that a topic does not exist.
const MISSING_KEPT: Duration = Duration::from_secs(10);

/// The client for queries about offsets and topic ids. Its queries block.
pub(crate) struct LagClient {
    settings: KafkaSettings,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Built when it is first needed, so that a router with no receivers has no such client.
    client: Option<Arc<DropsAside<Queries>>>,
    /// The id of each topic that was asked about, and when.
    seen: BTreeMap<Topic, Sighting>,
}

struct Sighting {
    id: Option<TopicId>,
    asked: Instant,
}

impl State {
    fn recall(&self, topics: &[Topic], max_age: Duration) -> Option<TopicIds> {
        let mut ids = TopicIds::new();
        for topic in topics {
            let seen = self.seen.get(topic).filter(|seen| seen.asked.elapsed() < max_age)?;
            ids.extend(seen.id.map(|id| (topic.clone(), id)));
        }
        Some(ids)
    }

    fn note(&mut self, topic: &Topic, sighting: Sighting) {
        match self.seen.get(topic) {
            Some(last) if last.asked > sighting.asked => return,
            // The topic was deleted or recreated. Drop the client, which would keep asking the old
            // topic's leaders.
            Some(last) if last.id.is_some() && last.id != sighting.id => *self = Self::default(),
            Some(_) => {}
            None => self.seen.retain(|_, it| it.id.is_some() || it.asked.elapsed() < MISSING_KEPT),
        }
        self.seen.insert(topic.clone(), sighting);
    }
}

impl LagClient {
    /// For a query whose answer is only for the metrics.
    pub(in crate::kafka) const TIMEOUT: Duration = Duration::from_secs(2);

    pub(crate) fn new(settings: KafkaSettings) -> Self {
        Self { settings, state: Mutex::default() }
    }

    fn client(&self) -> Result<Arc<DropsAside<Queries>>, QueryError> {
        let mut state = lock(&self.state);
        let kafka = match &state.client {
            Some(client) => Arc::clone(client),
            None => Arc::clone(state.client.insert(Arc::new(connect(self.settings.lag_client())?))),
        };
        drop(state);
        let Queries(consumer) = &**kafka;
        serve_log(consumer);
        Ok(kafka)
    }

    /// Replaces the client if that is due. The old one stays until a new one has reached Kafka,
    /// because it knows every broker, and a new one knows only the bootstrap servers.
    pub(crate) fn renew(&self) {
        let is_due = |Queries(old): &Queries| old.context().log.is_due_for_replacement();
        if !lock(&self.state).client.as_ref().is_some_and(|it| is_due(it)) {
            return;
        }
        let Ok(new) = connect(self.settings.lag_client()) else { return };
        let Queries(consumer) = &*new;
        if consumer.client().fetch_cluster_id(Self::TIMEOUT).is_some() {
            lock(&self.state).client = Some(Arc::new(new));
        }
    }

    /// Runs a query that is not about a group's commits. On a fetching consumer's connections, the
    /// query would wait behind the open fetch.
    pub(in crate::kafka) fn ask<T>(
        &self,
        question: impl FnOnce(&Queries) -> Result<T, QueryError>,
    ) -> Result<T, QueryError> {
        question(&*self.client()?)
    }

    /// The ids of those `topics` that exist, as Kafka had them at most `max_age` ago.
    pub(in crate::kafka) fn topic_ids(
        &self,
        topics: &[Topic],
        max_age: Duration,
        deadline: Instant,
    ) -> Result<TopicIds, QueryError> {
        if let Some(ids) = lock(&self.state).recall(topics, max_age) {
            return Ok(ids);
        }
        let asked = Instant::now();
        let Queries(consumer) = &**self.client()?;
        let ids = topic_ids(consumer.client(), topics, deadline)?;
        let mut state = lock(&self.state);
        for topic in topics {
            state.note(topic, Sighting { id: ids.get(topic).copied(), asked });
        }
        Ok(ids)
    }

    /// The topics' ids as last seen, without blocking. The registry refreshes them for topics in
    /// use.
    pub(in crate::kafka) fn last_topic_ids(&self, topics: &[Topic]) -> TopicIds {
        let seen = &lock(&self.state).seen;
        topics.iter().filter_map(|it| Some((it.clone(), seen.get(it)?.id?))).collect()
    }

    /// The offsets that each partition holds, or `None` for one without a leader. A topic that
    /// does not exist has no partitions. `None` if Kafka did not answer.
    pub(crate) fn log(&self, topic: &Topic) -> Option<Vec<Option<Range<i64>>>> {
        let deadline = Instant::now() + Self::TIMEOUT;
        self.topic_ids(slice::from_ref(topic), Duration::ZERO, deadline).ok()?;
        let kafka = self.client().ok()?;
        let leaders = kafka.leaders(topic, deadline).ok()?;
        let all = || (0..).map(|index| topic.at(index)).zip(&leaders);
        // One partition without a leader would fail the request for all partitions.
        let led: Vec<_> =
            all().filter_map(|(partition, &is_led)| is_led.then_some(partition)).collect();
        let starts = kafka.offsets_at(&led, Start::Earliest, deadline).ok()?;
        let ends = kafka.offsets_at(&led, Start::Latest, deadline).ok()?;
        Some(all().map(|(it, _)| Some(*starts.get(&it)?..*ends.get(&it)?)).collect())
    }

    /// A group's commits in some partitions of one topic, or `None` if Kafka did not answer.
    ///
    /// librdkafka's admin call for this would need no consumer, but it aborts the process if the
    /// group's coordinator goes away at the wrong moment.
    pub(crate) fn commits(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Option<StoredCommits> {
        let deadline = Instant::now() + Self::TIMEOUT;
        let topic = slice::from_ref(&partitions.first()?.topic);
        let ids = self.topic_ids(topic, Self::TIMEOUT, deadline).ok()?;
        Some(self.visit(group).ok()?.committed(partitions, &ids, deadline).ok()?.valid)
    }

    /// Builds a consumer that can read and write the commits of `group` without joining it.
    pub(in crate::kafka) fn visit(
        &self,
        group: &str,
    ) -> Result<impl Deref<Target = Queries>, QueryError> {
        connect(self.settings.consumer(group))
    }
}

fn connect(properties: Properties) -> Result<DropsAside<Queries>, QueryError> {
    let client = create(properties, Callbacks::default()).map_err(QueryError::Other)?;
    Ok(DropsAside::new(Queries(Arc::new(client))))
}

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;

    use super::{super::MISSING_NAMES_KEPT, *};

    #[test]
    fn a_partition_without_a_leader_does_not_hide_the_others() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("t", 3, 1).unwrap();
        cluster.partition_leader("t", 1, None).unwrap();
        let mut settings = KafkaSettings::default();
        settings.set_servers(&cluster.bootstrap_servers());
        let log = LagClient::new(settings).log(&Topic::new("t").unwrap());
        assert_eq!(log, Some(vec![Some(0..0), None, Some(0..0)]));
    }

    #[test]
    fn a_client_is_replaced_only_by_one_that_reaches_kafka() {
        let cluster = MockCluster::new(2).unwrap();
        let mut settings = KafkaSettings::default();
        settings.set_servers(cluster.bootstrap_servers().split(',').next().unwrap());
        let lag = LagClient::new(settings);
        let old = lag.client().unwrap();
        let Queries(consumer) = &**old;
        consumer.context().log.first_miss.set(Instant::now() - MISSING_NAMES_KEPT).unwrap();
        let is_replaced = || {
            lag.renew();
            !Arc::ptr_eq(&old, &lag.client().unwrap())
        };
        cluster.broker_down(1).unwrap();
        assert!(!is_replaced());
        cluster.broker_up(1).unwrap();
        assert!((0..30).any(|_| is_replaced()));
    }
}
