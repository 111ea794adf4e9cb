//! librdkafka's property names: their aliases, which client each is for, and which are refused.

/// Which of the router's Kafka clients a property is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KafkaClient {
    Both,
    Producer,
    Consumer,
}

#[derive(Debug, PartialEq, Eq)]
pub enum PropertyProblem {
    Unknown,
    Refused(String),
}

const ALIASES: &[(&str, &str)] = &[
    ("auto.commit.enable", "enable.auto.commit"),
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.in.flight", MAX_IN_FLIGHT),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"),
    ("sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"),
];

pub(super) const MAX_IN_FLIGHT: &str = "max.in.flight.requests.per.connection";

const PRODUCER_ONLY: &str = "acks allow.auto.create.topics batch.num.messages batch.size \
    compression.level compression.type enable.gapless.guarantee enable.idempotence linger.ms \
    message.timeout.ms queue.buffering.backpressure.threshold queue.buffering.max.kbytes \
    queue.buffering.max.messages request.timeout.ms retries transaction.timeout.ms";

const CONSUMER_ONLY: &str = "auto.offset.reset check.crcs coordinator.query.interval.ms \
    enable.auto.commit enable.auto.offset.store fetch.error.backoff.ms fetch.max.bytes \
    fetch.min.bytes fetch.queue.backoff.ms fetch.wait.max.ms group.protocol group.protocol.type \
    group.remote.assignor heartbeat.interval.ms isolation.level max.partition.fetch.bytes \
    max.poll.interval.ms partition.assignment.strategy queued.max.messages.kbytes \
    queued.min.messages session.timeout.ms";

/// Used only to suggest a name for a misspelt one. librdkafka decides which properties exist.
const COMMONLY_SHARED: &str = "bootstrap.servers client.id client.rack debug message.max.bytes \
    max.in.flight.requests.per.connection reconnect.backoff.max.ms reconnect.backoff.ms \
    retry.backoff.ms sasl.mechanism sasl.password sasl.username security.protocol \
    sasl.kerberos.keytab sasl.kerberos.principal sasl.kerberos.service.name https.ca.location \
    sasl.oauthbearer.client.id sasl.oauthbearer.client.secret sasl.oauthbearer.extensions \
    sasl.oauthbearer.scope sasl.oauthbearer.token.endpoint.url \
    socket.timeout.ms ssl.ca.location ssl.certificate.location ssl.key.location ssl.key.password \
    ssl.endpoint.identification.algorithm topic.metadata.refresh.interval.ms";

pub(super) fn well_known_names() -> impl Iterator<Item = &'static str> {
    [COMMONLY_SHARED, PRODUCER_ONLY, CONSUMER_ONLY].into_iter().flat_map(str::split_whitespace)
}

/// A property's canonical name. librdkafka has aliases, and accepts `topic.` before topic
/// properties.
pub(super) fn canonical(name: &str) -> &str {
    let is_prefix = |rest: &&str| !rest.starts_with("metadata.") && *rest != "blacklist";
    let name = name.strip_prefix("topic.").filter(is_prefix).unwrap_or(name);
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name)
}

pub(super) fn owner(name: &str) -> KafkaClient {
    let lists = [(PRODUCER_ONLY, KafkaClient::Producer), (CONSUMER_ONLY, KafkaClient::Consumer)];
    let list = lists.into_iter().find(|(list, _)| list.split_whitespace().any(|it| it == name));
    list.map_or(KafkaClient::Both, |(_, owner)| owner)
}

/// Why a property would break a guarantee or have no effect.
pub(super) fn objection(name: &str, value: &str) -> Option<&'static str> {
    // librdkafka reads these values in any letter case.
    Some(match (name, value.to_ascii_lowercase().as_str()) {
        ("enable.auto.commit" | "enable.auto.offset.store", "false")
        | ("enable.idempotence", "true" | "false")
        | ("acks", "all" | "-1" | "1") => return None,
        ("enable.idempotence", _) => "it must be true or false",
        ("acks", "0") => "with acks=0 a message would be accepted before Kafka has it",
        ("acks", _) => "it must be \"all\" or 1",
        ("enable.auto.commit" | "enable.auto.offset.store" | "auto.commit.interval.ms", _) => {
            "automatic commits would pass records that no receiver has settled"
        }
        ("auto.offset.reset", "error") => "it must be earliest or latest",
        ("group.id", _) => "each receiver names its group in its address",
        ("group.instance.id", _) => "all links would share one id, and push each other out",
        ("transactional.id", _) => {
            "each transactional producer gets its own, which begins with client.id"
        }
        ("partitioner" | "sticky.partitioning.linger.ms", _) => {
            "the router places records itself; see `spread` under [[topic]]"
        }
        ("queuing.strategy", _) => "it could change the order of messages",
        ("test.mock.num.brokers", _) => "for a Kafka in memory, use --embedded",
        (
            "delivery.report.only.error"
            | "enable.partition.eof"
            | "offset.store.method"
            | "offset.store.path"
            | "enabled_events"
            | "enable_sasl_queue"
            | "statistics.interval.ms",
            _,
        ) => "the router needs to decide this itself",
        _ => return None,
    })
}
