//! The one module that touches rdkafka.
//!
//! A call that waits on the network says that it blocks, and must not run on an arbiter.

#![expect(unsafe_code, reason = "some calls of librdkafka have no safe wrapper")]

mod admin;
mod certificates;
pub(super) mod changes;
mod commits;
mod consumer;
mod describe;
pub mod direct;
mod embedded;
mod failures;
mod groupless;
mod groups;
mod lag;
mod login;
mod membership;
mod producer;
mod queries;
mod rebootstrap;
mod record_queue;
mod repeats;
mod report;
mod throttle;
mod transaction;

use std::{
    ops::Deref,
    sync::{Mutex, MutexGuard, OnceLock},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, ClientContext,
    client::Client,
    config::RDKafkaLogLevel,
    consumer::BaseConsumer,
    error::{KafkaError, RDKafkaErrorCode},
    metadata::Metadata,
    producer::BaseProducer,
    types::RDKafkaConfRes,
};
use router_routing::{OwnTopic, Topic};

pub(crate) use self::lag::LagClient;
use self::login::{Logged, LoginHandle, create, offline};
pub(super) use self::{
    admin::Admin,
    certificates::LatestCertificates,
    commits::CommitError,
    consumer::{Consumer, ConsumerEvent},
    describe::Right,
    groupless::GrouplessConsumer,
    producer::{Producer, ProducerFailure, ProducerNews},
    queries::{Queries, QueryError},
    record_queue::Polled,
    report::{Attempt, Refusal, Report},
    transaction::Transactor,
};
pub use self::{
    embedded::EmbeddedKafka,
    groups::{GroupDescription, MemberDescription},
};
use super::{Properties, login::is_own_property, property_rules::PropertyProblem};
use crate::runtime::lock;

/// For how long a client may keep the name of a missing topic. See [`Log::is_due_for_replacement`].
const MISSING_NAMES_KEPT: Duration = Duration::from_secs(30);

pub(super) fn check_property(name: &str, value: &str) -> Result<(), PropertyProblem> {
    match ClientConfig::new().set(name, value).create_native_config() {
        Ok(_) => Ok(()),
        _ if is_own_property(name) => Ok(()),
        _ if name.starts_with("sasl.oauthbearer.") && name.contains(".assertion.") => Err(
            PropertyProblem::Refused("only OAuth's client credentials grant is offered".to_owned()),
        ),
        Err(KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, ..)) => {
            Err(PropertyProblem::Unknown)
        }
        Err(error) => Err(PropertyProblem::Refused(describe(error))),
    }
}

/// Finds what is wrong with two clients' properties taken together, without reaching any server.
pub(super) fn check_clients(producer: &Properties, consumer: &Properties) -> Result<(), String> {
    [producer, consumer].into_iter().try_for_each(|it| super::login::check(it))?;
    let principals = [producer, consumer].map(|it| it.get(login::PRINCIPAL));
    if principals[0] != principals[1] {
        return Err("producers and consumers share one ticket cache, so they need the same Kerberos principal".to_owned());
    }
    offline(producer).create::<BaseProducer>().map_err(describe)?;
    offline(consumer).create::<BaseConsumer>().map_err(describe)?;
    Ok(())
}

/// The text of an error. rdkafka's own text for a bad property repeats its value, which may be a
/// secret.
fn describe(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why) => why,
        other => code_in(&other).map_or_else(|| other.to_string(), |it| it.to_string()),
    }
}

/// The code of an error. `rdkafka_error_code` misses that of an admin request.
fn code_in(error: &KafkaError) -> Option<RDKafkaErrorCode> {
    match error {
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    }
}

/// Drops its value on a thread of its own. Dropping a client blocks, and the last user to let go
/// of one is often an actor.
struct DropsAside<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> DropsAside<T> {
    fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send + 'static> Deref for DropsAside<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value is taken only when this is dropped")
    }
}

impl<T: Send + 'static> Drop for DropsAside<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        // If the thread cannot be started, the value is dropped here after all.
        drop(std::thread::Builder::new().name("kafka-close".into()).spawn(|| drop(value)));
    }
}

/// Blocks. Fetches a topic's metadata, and notes if the client has asked for a missing topic.
fn metadata_of(
    client: &Client<impl Logged>,
    topic: &Topic,
    timeout: Duration,
) -> Result<Metadata, QueryError> {
    let metadata = client.fetch_metadata(Some(topic.as_str()), timeout)?;
    // The router's own topics are few, and a new client would soon ask for them again.
    if metadata.topics().iter().any(|it| it.error().is_some()) && OwnTopic::of(topic).is_none() {
        client.context().own_log().first_miss.get_or_init(Instant::now);
    }
    Ok(metadata)
}

/// Blocks. Whether each of a topic's partitions has a leader. The list is empty for a topic that
/// does not exist, or is being created.
fn leaders(
    client: &Client<impl Logged>,
    topic: &Topic,
    timeout: Duration,
) -> Result<Vec<bool>, QueryError> {
    let metadata = metadata_of(client, topic, timeout)?;
    let Some(found) = metadata.topics().first() else { return Ok(Vec::new()) };
    match found.error().map(RDKafkaErrorCode::from) {
        None => {
            let mut partitions = Vec::from_iter(found.partitions());
            partitions.sort_by_key(|partition| partition.id());
            Ok(partitions.iter().map(|partition| partition.leader() >= 0).collect())
        }
        Some(RDKafkaErrorCode::UnknownTopicOrPartition | RDKafkaErrorCode::LeaderNotAvailable) => {
            Ok(Vec::new())
        }
        Some(code) => Err(KafkaError::MetadataFetch(code).into()),
    }
}

/// Passes a client's log on, and remembers why it last failed to reach a broker.
#[derive(Default)]
struct Log {
    last_failure: Mutex<Option<String>>,
    /// Set once the client has been built.
    login: OnceLock<LoginHandle>,
    /// When the client first asked for a topic that is missing or denied.
    first_miss: OnceLock<Instant>,
}

impl Logged for Log {
    fn own_log(&self) -> &Log {
        self
    }
}

impl Log {
    fn last_failure(&self) -> MutexGuard<'_, Option<String>> {
        lock(&self.last_failure)
    }

    /// librdkafka never forgets a topic's name, and asks Kafka about each missing one every second.
    /// Only a new client ends that.
    fn is_due_for_replacement(&self) -> bool {
        self.first_miss.get().is_some_and(|it| it.elapsed() > MISSING_NAMES_KEPT)
    }
}

impl ClientContext for Log {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, text: &str) {
        // The prefix names one of librdkafka's threads.
        let text =
            text.strip_prefix("[thrd:").and_then(|it| it.split_once("]: ")).map_or(text, |it| it.1);
        let text = text.replace(router_protocol::is_unsafe_to_show, " ");
        match (level, facility) {
            // Each of perhaps a thousand clients would log these. The health probe reports an
            // outage once.
            (_, "FAIL" | "REQTMOUT" | "SESSTMOUT" | "COMMITFAIL" | "GETPID" | "CONFWARN") => {
                tracing::debug!("Kafka client: {text}");
            }
            (RDKafkaLogLevel::Debug | RDKafkaLogLevel::Info | RDKafkaLogLevel::Notice, _) => {
                tracing::info!("Kafka client: {facility}: {text}");
            }
            _ => tracing::warn!("Kafka client: {text}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("Kafka client: {error}: {reason}");
        // "All brokers are down" follows the failure that explains it.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            let reason = reason.replace(router_protocol::is_unsafe_to_show, " ");
            *self.last_failure() = Some(reason);
        }
    }
}
