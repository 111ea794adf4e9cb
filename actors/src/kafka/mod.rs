//! The actors that talk to Kafka. Only `client` touches rdkafka.

mod authorities;
mod batch_limit;
mod client;
mod client_properties;
mod consumer;
mod direct_settings;
mod hubs;
mod known_topics;
mod lease;
mod login;
pub mod operator;
mod producer;
mod properties;
mod property_rules;
mod recent_commits;
mod record_limit;
mod rights;
mod scheduler;
mod services;
mod subscriptions;

use self::client_properties::Properties;
pub(crate) use self::{
    client::LagClient,
    consumer::ConsumerSupervisor,
    known_topics::KnownTopics,
    lease::Lease,
    producer::{Outbox, ProducerSupervisor, Writer},
    record_limit::RecordLimit,
    scheduler::Scheduler,
    services::KafkaServices,
    subscriptions::{InUse, SubscriptionStore},
};
pub use self::{
    client::{EmbeddedKafka, direct},
    direct_settings::DirectSettings,
    login::is_renewable,
    properties::KafkaSettings,
    property_rules::{KafkaClient, PropertyProblem},
    rights::{Finding, Need, Reach, RightsCheck},
};

/// How long an attach waits for Kafka before it is refused.
const ATTACH_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);
