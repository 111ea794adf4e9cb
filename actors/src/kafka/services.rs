//! What the Kafka actors of one router share, and how others reach them.

use std::sync::{Arc, Mutex, atomic::AtomicBool};

use router_routing::{Fetched, Policies, Topic, avro::Schemas};
use tokio::sync::Semaphore;

use super::{
    KafkaSettings, KnownTopics, LagClient, SubscriptionStore, hubs::HubQuestions,
    recent_commits::RecentCommits,
};
use crate::{
    messages::{FindConsumers, OpenSource, OpenTemporary, ProducerRequest, ScheduleFound},
    runtime::{Budget, Limits, SchemaRegistry, SchemaWait, Service},
    telemetry::Telemetry,
};

/// How many group members get a `fetch.queue.backoff.ms` of 1 in place of 10. That lets many
/// links receive faster, and wakes a member with a backlog ten times as often.
const SHORT_REST_MEMBERS: usize = 32;

pub(crate) struct KafkaServices {
    pub(crate) settings: KafkaSettings,
    pub(crate) producers: Service<ProducerRequest>,
    pub(crate) consumers: Service<OpenSource>,
    pub(crate) temporaries: Service<OpenTemporary>,
    pub(crate) group_consumers: Service<FindConsumers>,
    pub(crate) scheduler: Service<ScheduleFound>,
    pub(crate) subscriptions: SubscriptionStore,
    /// Whether a scheduler has found the schedule. If so, a restarted scheduler must look for it
    /// too.
    pub(super) has_schedule: AtomicBool,
    pub(super) short_rest_permits: Arc<Semaphore>,
    pub(super) recent_commits: RecentCommits,
    pub(crate) lag_client: LagClient,
    pub(super) hubs: HubQuestions,
    /// Each direction has half of `limits.memory`, so that neither can starve the other.
    pub(crate) ingress_budget: Budget,
    pub(super) egress_budget: Budget,
    pub(super) policies: Arc<Policies>,
    schema_registry: Option<Arc<SchemaRegistry>>,
    pub(super) limits: Limits,
    /// The bridges' topics. They do not count against `limits.topics`, so that clients cannot crowd
    /// out a bridge.
    pub(crate) bridge_topics: Mutex<Vec<Topic>>,
    pub(crate) known_topics: Arc<KnownTopics>,
    pub(super) telemetry: Arc<Telemetry>,
}

impl KafkaServices {
    pub(crate) fn new(
        settings: KafkaSettings,
        policies: Arc<Policies>,
        schema_registry: Option<Arc<SchemaRegistry>>,
        limits: Limits,
        telemetry: Arc<Telemetry>,
    ) -> Arc<Self> {
        Arc::new(Self {
            lag_client: LagClient::new(settings.clone()),
            hubs: HubQuestions::default(),
            settings,
            producers: Service::default(),
            consumers: Service::default(),
            temporaries: Service::default(),
            group_consumers: Service::default(),
            scheduler: Service::default(),
            subscriptions: SubscriptionStore::default(),
            has_schedule: false.into(),
            short_rest_permits: Arc::new(Semaphore::new(SHORT_REST_MEMBERS)),
            recent_commits: RecentCommits::default(),
            ingress_budget: Budget::new(limits.memory / 2),
            egress_budget: Budget::new(limits.memory / 2),
            policies,
            schema_registry,
            limits,
            bridge_topics: Mutex::default(),
            known_topics: Arc::default(),
            telemetry,
        })
    }

    /// The schemas that a message must fit. `topic` is called only if there is a schema registry.
    pub(crate) fn schemas_to_write<'a>(
        &self,
        topic: impl FnOnce() -> Option<&'a Topic>,
    ) -> Schemas {
        let found = self.schema_registry.as_ref().and_then(|it| Some((it, topic()?)));
        found
            .map(|(registry, topic)| registry.for_writing(topic, &self.policies))
            .unwrap_or_default()
    }

    /// Gives a record its schemas. If this returns a wait, the caller must put the record back
    /// until the wait is over.
    pub(super) fn add_schemas(&self, fetched: &mut Fetched) -> Option<SchemaWait> {
        let registry = self.schema_registry.as_ref()?;
        // A record that was put back has its schemas already.
        if fetched.schemas == Schemas::default() {
            let policy = self.policies.of(&fetched.partition.topic);
            fetched.schemas = registry.for_reading(&fetched.record, policy);
        }
        SchemaWait::of(&fetched.schemas)
    }
}
