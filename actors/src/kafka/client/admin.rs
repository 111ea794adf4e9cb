//! Asks whether Kafka is there and what topics it has, and creates topics.

use std::{
    slice,
    sync::{Mutex, OnceLock},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext,
    client::Client,
    producer::{DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};
use router_routing::{OwnTopic, Topic};

use super::{
    DropsAside, Log, Properties, QueryError, Right, changes, create, describe, describe::Describer,
    queries::left_until, rebootstrap::Rebootstrap,
};
use crate::{
    kafka::known_topics::{TopicFacts, WriteRules},
    runtime::lock,
};

/// How long a look-up waits for a topic's id and settings. A broker that answers only with the
/// partitions must not hold up the topic's writers for long.
const DETAILS_TIMEOUT: Duration = Duration::from_secs(2);

/// A client used only for queries. It is a threaded producer, whose own thread polls its log.
struct Asker {
    client: DropsAside<ThreadedProducer<Log>>,
    rebootstrap: Rebootstrap,
}

impl Asker {
    fn new(properties: &Properties, creates_topics: bool) -> Result<Self, String> {
        let mut properties = properties.clone();
        if !creates_topics {
            properties.set("allow.auto.create.topics", "false");
        }
        let client = create(properties, Log::default())?;
        Ok(Self { client: DropsAside::new(client), rebootstrap: Rebootstrap::default() })
    }

    fn client(&self) -> &Client<Log> {
        self.rebootstrap.check(self.client.client());
        self.client.client()
    }

    fn partition_count(&self, topic: &Topic, deadline: Instant) -> Result<i32, QueryError> {
        Ok(super::leaders(self.client(), topic, left_until(deadline))?.len() as i32)
    }
}

pub(in crate::kafka) struct Admin {
    asker: Asker,
    /// A client whose metadata requests create the topic, if the cluster auto-creates topics. It is
    /// built the first time a topic is missing.
    creator: OnceLock<Result<Asker, String>>,
    /// The topic that `count_brokers` asks about: one that Kafka has shown to exist and be
    /// permitted. librdkafka cannot ask for the brokers alone, and all topics' metadata can be
    /// megabytes.
    sample: Mutex<Option<String>>,
    properties: Properties,
}

impl ProducerContext for Log {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

impl Admin {
    /// Takes another client's properties, so that it reaches Kafka exactly when that one does.
    pub(in crate::kafka) fn new(mut properties: Properties) -> Result<Self, String> {
        properties.remove("enable.idempotence");
        properties.remove("enable.gapless.guarantee");
        let asker = Asker::new(&properties, false)?;
        Ok(Self { asker, creator: OnceLock::new(), sample: Mutex::default(), properties })
    }

    /// Blocks. A replacement that has reached Kafka, if one is due.
    pub(in crate::kafka) fn renewed(&self, timeout: Duration) -> Option<Self> {
        if !self.asker.client().context().is_due_for_replacement() {
            return None;
        }
        let new = Self::new(self.properties.clone()).ok()?;
        lock(&new.sample).clone_from(&lock(&self.sample));
        new.count_brokers(timeout).is_ok().then_some(new)
    }

    /// Blocks.
    pub(in crate::kafka) fn count_brokers(&self, timeout: Duration) -> Result<usize, String> {
        let client = self.asker.client();
        let sample = lock(&self.sample).clone();
        let answer = client.fetch_metadata(sample.as_deref(), timeout).map(|metadata| {
            let topics = metadata.topics().iter().filter(|topic| topic.error().is_none());
            let smallest = topics.min_by_key(|topic| topic.partitions().len());
            *lock(&self.sample) = smallest.map(|topic| topic.name().to_owned());
            metadata.brokers().len()
        });
        // librdkafka reports a connection failure only once, so keep it until the outage ends.
        let mut cause = client.context().last_failure();
        cause.take_if(|_| answer.is_ok());
        match answer.map_err(|error| cause.clone().unwrap_or_else(|| describe(error)))? {
            // The broker is starting, or its controller has fenced it.
            0 => Err("a broker answers, and knows of none that is live".to_owned()),
            count => Ok(count),
        }
    }

    /// Blocks. A topic's partition count, id and write rules, or `None` if it is missing. Asking
    /// creates the topic, if the cluster auto-creates topics.
    pub(in crate::kafka) fn look_up(
        &self,
        topic: &Topic,
        deadline: Instant,
    ) -> Result<Option<TopicFacts>, QueryError> {
        let mut partitions = self.partition_count(topic, deadline)?;
        // The router's own topics must not get the cluster's default settings.
        if partitions == 0 && OwnTopic::of(topic).is_none() {
            let creator = self.creator.get_or_init(|| Asker::new(&self.properties, true));
            let creator = creator.as_ref().map_err(|why| QueryError::Other(why.clone()))?;
            partitions = creator.partition_count(topic, deadline)?;
        }
        if partitions == 0 {
            return Ok(None);
        }
        let mut facts = TopicFacts { partitions, ..TopicFacts::default() };
        // Use at most half of the time left, so that the result still reaches the caller in time.
        let deadline = Instant::now() + DETAILS_TIMEOUT.min(left_until(deadline) / 2);
        drop(self.add_details(topic, &mut facts, deadline));
        Ok(Some(facts))
    }

    fn add_details(
        &self,
        topic: &Topic,
        facts: &mut TopicFacts,
        deadline: Instant,
    ) -> Result<(), QueryError> {
        let kafka = self.describer(topic, deadline)?;
        let Some(found) = kafka.topics(slice::from_ref(topic))?.remove(topic) else {
            return Ok(());
        };
        facts.id = found.id;
        // Asking without the right would put a line in the log of Kafka's authorizer each time.
        if !found.rights.lack(Right::DescribeConfigs) {
            let settings = kafka.topic_settings(topic)?;
            facts.rules = Some(WriteRules {
                max_batch_size: settings.get("max.message.bytes").and_then(|it| it.parse().ok()),
                is_compacted: settings
                    .get("cleanup.policy")
                    .is_some_and(|it| it.contains("compact")),
            });
        }
        Ok(())
    }

    /// Blocks. Whether asking about a missing topic creates it. False also if Kafka does not show
    /// the router the broker's settings.
    pub(in crate::kafka) fn creates_topics(&self, missing: &Topic, deadline: Instant) -> bool {
        let is_on =
            |value: Option<&String>| value.is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let deadline = deadline.min(Instant::now() + DETAILS_TIMEOUT);
        let settings = || self.describer(missing, deadline)?.broker_settings();
        is_on(self.properties.get("allow.auto.create.topics"))
            && settings().is_ok_and(|all| is_on(all.get("auto.create.topics.enable")))
    }

    /// Blocks. Returns 0 for a missing topic, and does not create it.
    pub(in crate::kafka) fn partition_count(
        &self,
        topic: &Topic,
        deadline: Instant,
    ) -> Result<i32, QueryError> {
        self.asker.partition_count(topic, deadline)
    }

    /// Blocks. Leaves out Kafka's internal topics.
    pub(in crate::kafka) fn all_topics(&self, deadline: Instant) -> Result<Vec<Topic>, QueryError> {
        let metadata = self.asker.client().fetch_metadata(None, left_until(deadline))?;
        let topics = metadata.topics().iter().filter_map(|topic| Topic::new(topic.name()).ok());
        Ok(topics.filter(|topic| !topic.is_internal()).collect())
    }

    /// A describer for the consumer group queries in `groups.rs`.
    pub(in crate::kafka) fn groups(&self, deadline: Instant) -> Describer<'_, impl ClientContext> {
        Describer::of_groups(self.asker.client(), deadline)
    }

    /// Whether the brokers that have answered are librdkafka's mock cluster.
    pub(in crate::kafka) fn is_embedded(&self) -> bool {
        let id = self.asker.client().fetch_cluster_id(Duration::ZERO);
        id.is_some_and(|it| it.starts_with("mockCluster"))
    }

    /// Blocks. See [`Describer::new`].
    pub(in crate::kafka) fn describer(
        &self,
        topic: &Topic,
        deadline: Instant,
    ) -> Result<Describer<'_, impl ClientContext>, QueryError> {
        Describer::new(self.asker.client(), topic, deadline)
    }

    /// Blocks.
    pub(in crate::kafka) fn create_topic(
        &self,
        topic: &Topic,
        timeout: Duration,
    ) -> Result<(), String> {
        changes::create_topic(self.properties.clone(), topic, timeout)
    }
}
