//! The librdkafka properties of each Kafka client: the user's, laid over the router's defaults.

use std::{fmt, sync::Arc, time::Duration};

use router_routing::{
    Start,
    names::{OWN_GROUPS, SCHEDULER_GROUP},
};

use super::{
    Properties, RecordLimit,
    batch_limit::BatchLimit,
    client,
    login::{Login, Values, can_renew},
    property_rules::{
        self, KafkaClient, MAX_IN_FLIGHT, PropertyProblem, canonical, objection, owner,
    },
};

const PRODUCER_DEFAULTS: &[(&str, &str)] = &[
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("allow.auto.create.topics", "true"),
    // Any linger would delay every message of a sender that waits for each outcome, as JMS does.
    // Under load, batches form by themselves behind the requests that are in flight.
    ("linger.ms", "0"),
    ("message.timeout.ms", "120000"),
    // The router's own budgets bound this queue, partition by partition.
    ("queue.buffering.max.messages", "0"),
];

/// A short back-off: Kafka tells a transaction that closely follows another to retry, and an AMQP
/// client is waiting for the commit.
const TRANSACTOR_DEFAULTS: &[(&str, &str)] = &[("retry.backoff.ms", "10")];

const QUEUE_REST: &str = "fetch.queue.backoff.ms";

const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("check.crcs", "true"),
    ("allow.auto.create.topics", "false"),
    // There may be a thousand consumers, so each may prefetch only a little...
    ("queued.max.messages.kbytes", "1024"),
    // ...and must then fetch again soon after its queue has emptied. While the queue is full, a
    // thread wakes this often.
    (QUEUE_REST, "10"),
    // A partition that is resumed or newly assigned waits for the fetch that is open.
    ("fetch.wait.max.ms", "250"),
    // This is how soon a new topic or partition is noticed.
    ("topic.metadata.refresh.interval.ms", "2000"),
    ("metadata.max.age.ms", "900000"),
];

/// With these, the partitions of a killed copy of the router move within 15 s. Under the `consumer`
/// protocol the broker sets them. A user who sets one of them gets librdkafka's default for the
/// other.
const SESSION_DEFAULTS: [(&str, &str); 2] =
    [("session.timeout.ms", "10000"), ("heartbeat.interval.ms", "3000")];

/// These override the user's settings for the groups of bridges, so that another copy takes over
/// soon after a crash.
const OWN_GROUP_PROPERTIES: [(&str, &str); 4] = [
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "range"),
    ("session.timeout.ms", "8000"),
    ("heartbeat.interval.ms", "1000"),
];

/// The default `transaction.timeout.ms`. A Kafka transaction is open only during a commit. If the
/// router dies then, consumers wait this long.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);

/// librdkafka's default.
const SESSION_TIMEOUT_MS: u32 = 45_000;

/// Twice what a member may take to hand its partitions over.
const MIN_REBALANCE_TIMEOUT_MS: u32 = 15_000;

/// librdkafka's default for `batch.size`.
const BATCH_SIZE: usize = 1_000_000;

pub(super) const SHARED_DEFAULTS: &[(&str, &str)] = &[
    ("bootstrap.servers", "localhost:9092"),
    ("client.id", "amqp-kafka-router"),
    ("socket.keepalive.enable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
];

#[derive(Clone, Default)]
pub struct KafkaSettings {
    both: Values,
    producer: Values,
    consumer: Values,
    /// Clones share the logins, so a renewal reaches every client. Producers and consumers may log
    /// in as different users.
    producer_login: Arc<Login>,
    consumer_login: Arc<Login>,
    /// Whether the brokers are librdkafka's mock cluster.
    is_embedded: bool,
}

/// Values are left out, because some are secrets.
impl fmt::Debug for KafkaSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [&self.both, &self.producer, &self.consumer];
        f.debug_set().entries(all.into_iter().flat_map(Values::keys)).finish()
    }
}

impl KafkaSettings {
    pub fn set(&mut self, to: KafkaClient, name: &str, value: &str) -> Result<(), PropertyProblem> {
        let name = canonical(name);
        let refused = |why: &str| Err(PropertyProblem::Refused(why.to_owned()));
        if let Some(why) = objection(name, value) {
            return refused(why);
        }
        client::check_property(name, value)?;
        let properties = match (to, owner(name)) {
            (KafkaClient::Producer, KafkaClient::Consumer) => {
                return refused("it applies to consumers only: move it to [kafka.consumer]");
            }
            (KafkaClient::Consumer, KafkaClient::Producer) => {
                return refused("it applies to the producer only: move it to [kafka.producer]");
            }
            (KafkaClient::Producer, _) | (_, KafkaClient::Producer) => &mut self.producer,
            (KafkaClient::Consumer, _) | (_, KafkaClient::Consumer) => &mut self.consumer,
            _ => &mut self.both,
        };
        properties.insert(name.to_owned(), value.to_owned());
        Ok(())
    }

    /// Points every client at these brokers.
    pub fn set_servers(&mut self, servers: &str) {
        self.producer.remove("bootstrap.servers");
        self.consumer.remove("bootstrap.servers");
        self.both.insert("bootstrap.servers".to_owned(), servers.to_owned());
    }

    pub fn servers(&self) -> String {
        self.producer().remove("bootstrap.servers").unwrap_or_default()
    }

    /// The largest record that the producer takes, key and headers included.
    pub fn max_record_size(&self) -> usize {
        self.record_limit().0
    }

    pub(crate) fn record_limit(&self) -> RecordLimit {
        let name = RecordLimit::PROPERTY;
        RecordLimit::of(self.producer.get(name).or(self.both.get(name)))
    }

    /// The largest batch that the producer makes of several records.
    pub(super) fn batch_size(&self) -> usize {
        let set = self.producer.get("batch.size").and_then(|size| size.trim().parse().ok());
        set.unwrap_or(BATCH_SIZE).min(self.max_record_size())
    }

    /// Property names to suggest for a misspelt one.
    pub fn well_known_names() -> impl Iterator<Item = &'static str> {
        property_rules::well_known_names()
    }

    /// Finds what is wrong with the properties taken together, without reaching Kafka.
    pub fn check(&self) -> Result<(), String> {
        let producer = self.producer();
        let is = |name: &str, value: &str| {
            producer.get(name).is_some_and(|it| it.eq_ignore_ascii_case(value))
        };
        if is("acks", "1") && !(is("enable.idempotence", "false") && is(MAX_IN_FLIGHT, "1")) {
            return Err(format!(
                "acks=1 cannot be idempotent, and keeps order only with one request in flight: \
                 remove enable.idempotence and {MAX_IN_FLIGHT}"
            ));
        }
        if !is("acks", "1") && is("enable.idempotence", "false") {
            return Err("enable.idempotence=false lets retries duplicate and reorder".to_owned());
        }
        client::check_clients(&producer, &self.consumer("check"))
    }

    /// Makes every client use the passwords, certificates and OAuth client of `new` from its next
    /// connection on. Returns false if those cannot be used before a restart.
    pub fn renew_secrets(&self, new: &Self) -> bool {
        let pairs = [(self.producer(), new.producer()), (self.consumer(""), new.consumer(""))];
        let fits = pairs.iter().all(|(old, new)| can_renew(old, new));
        pairs.iter().filter(|_| fits).for_each(|(old, new)| old.login.renew(new));
        fits
    }

    /// What the user should know about these properties.
    pub fn warning(&self) -> Option<&'static str> {
        self.has_single_ack().then_some(
            "acks=1: accepted messages can be lost when a broker fails; idempotence is off, \
             and one request is in flight at a time",
        )
    }

    /// Asks Kafka for its brokers, and says how many there are. Blocks.
    pub fn probe(&self) -> Result<usize, String> {
        client::Admin::new(self.producer())?.count_brokers(super::ATTACH_TIMEOUT)
    }

    pub(super) fn producer(&self) -> Properties {
        let single_ack = [("enable.idempotence", "false"), (MAX_IN_FLIGHT, "1")];
        let single_ack = if self.has_single_ack() { &single_ack[..] } else { &[] };
        self.layered(&[PRODUCER_DEFAULTS, single_ack], KafkaClient::Producer)
    }

    /// How long a write may take. librdkafka takes 0 to mean for ever.
    pub(super) fn message_timeout(&self) -> Duration {
        let set = self.producer().get("message.timeout.ms").and_then(|it| it.trim().parse().ok());
        set.filter(|&it| it > 0).map_or(Duration::MAX, Duration::from_millis)
    }

    pub(crate) fn transaction_timeout(&self) -> Duration {
        let set = self.producer.get("transaction.timeout.ms").and_then(|it| it.trim().parse().ok());
        set.map_or(TRANSACTION_TIMEOUT, Duration::from_millis)
    }

    /// The properties of a new transactional producer. Without a `name` its id is random, so no
    /// copy of the router can fence another's producer; the group refuses a stale member's offsets
    /// instead.
    pub(super) fn transactor(&self, name: Option<&str>) -> Properties {
        let mut properties =
            self.layered(&[PRODUCER_DEFAULTS, TRANSACTOR_DEFAULTS], KafkaClient::Producer);
        // These must agree with the transaction's time-out, or do not apply to it.
        let is_replaced = ["socket.timeout.ms", "message.timeout.ms", "queue.buffering.max."];
        properties.retain(|name, _| !is_replaced.iter().any(|it| name.starts_with(it)));
        let name = name.map_or_else(|| format!("{:032x}", fastrand::u128(..)), str::to_owned);
        let id = format!("{}-{name}", properties["client.id"]);
        let own = [
            ("transactional.id", id),
            ("transaction.timeout.ms", self.transaction_timeout().as_millis().to_string()),
            ("queue.buffering.max.messages", "0".to_owned()),
            ("acks", "all".to_owned()),
            ("enable.idempotence", "true".to_owned()),
        ];
        properties.extend(own.map(|(name, value)| (name.to_owned(), value)));
        // The embedded Kafka cannot roll back, and no consumer can read its commit markers.
        properties.retain(|name, _| !(self.is_embedded && name == "transactional.id"));
        properties
    }

    pub(crate) fn is_embedded(&self) -> bool {
        self.is_embedded
    }

    pub(super) fn consumer(&self, group: &str) -> Properties {
        let mut properties = self.layered(&[CONSUMER_DEFAULTS], KafkaClient::Consumer);
        if group.starts_with(OWN_GROUPS) {
            let is_replaced = ["group.", "max.poll.interval.ms"];
            properties.retain(|name, _| !is_replaced.iter().any(|it| name.starts_with(it)));
            properties.extend(OWN_GROUP_PROPERTIES.map(|(name, it)| (name.into(), it.into())));
        }
        let is_classic = properties
            .get("group.protocol")
            .is_none_or(|it| it.trim().eq_ignore_ascii_case("classic"));
        if is_classic && SESSION_DEFAULTS.iter().all(|(name, _)| !properties.contains_key(*name)) {
            properties.extend(SESSION_DEFAULTS.map(|(name, it)| (name.into(), it.into())));
        }
        // The router keeps polling whatever its AMQP clients do. So `max.poll.interval.ms` only
        // decides how long a rebalance waits for a member, and how long a member waits on a join
        // that Kafka has lost.
        let session = properties.get("session.timeout.ms").and_then(|it| it.trim().parse().ok());
        let patience = session.unwrap_or(SESSION_TIMEOUT_MS).max(MIN_REBALANCE_TIMEOUT_MS);
        properties.entry("max.poll.interval.ms".to_owned()).or_insert(patience.to_string());
        // librdkafka counts only values toward the prefetch's size. One record for each KiB of it
        // keeps those with large keys or headers from piling up.
        let kibibytes = properties["queued.max.messages.kbytes"].clone();
        properties.entry("queued.min.messages".to_owned()).or_insert(kibibytes);
        properties.insert("group.id".to_owned(), group.to_owned());
        if group == SCHEDULER_GROUP {
            // A delayed message of a transaction that was rolled back must never be delivered.
            properties.insert("isolation.level".to_owned(), "read_committed".to_owned());
        }
        // The router itself chooses where a group with no commit starts. So this applies only when
        // retention has deleted the committed offset, and then no further record may be skipped.
        properties.insert("auto.offset.reset".to_owned(), "earliest".to_owned());
        BatchLimit::set_default(&mut properties);
        properties
    }

    /// Like [`Self::consumer`], but it fetches again sooner after its queue was full, unless the
    /// user has set `fetch.queue.backoff.ms`.
    pub(super) fn short_rest_consumer(&self, group: &str) -> Properties {
        let mut properties = self.consumer(group);
        if !self.consumer.contains_key(QUEUE_REST) {
            properties.set(QUEUE_REST, "1");
        }
        properties
    }

    /// For a consumer that has no group.
    pub(super) fn groupless(&self) -> Properties {
        let mut properties = self.consumer("");
        // librdkafka would judge the group's other settings by the rules of its default protocol.
        let of_group = ["group.", "session.", "heartbeat.", "max.poll.interval.ms"];
        properties.retain(|name, _| !of_group.iter().any(|it| name.starts_with(it)));
        properties
    }

    /// For a client that sees what consumers see, and is in no group.
    pub(super) fn lag_client(&self) -> Properties {
        let mut properties = self.layered(&[], KafkaClient::Consumer);
        properties.retain(|name, _| owner(name) == KafkaClient::Both || name == "isolation.level");
        // This property must fit `fetch.max.bytes`, which was removed above. The client fetches
        // nothing.
        properties.remove("receive.message.max.bytes");
        properties
    }

    /// Where a group with no commit starts, unless its address says otherwise.
    pub(super) fn start(&self) -> Start {
        let reset = self.consumer.get("auto.offset.reset").map(|it| it.to_ascii_lowercase());
        match reset.as_deref() {
            Some("latest" | "largest" | "end") => Start::Latest,
            _ => Start::Earliest,
        }
    }

    /// Points every client at librdkafka's mock cluster, and works around that cluster's limits.
    pub(super) fn embed(&mut self, address: &str) {
        self.set_servers(address);
        self.is_embedded = true;
        // The mock cluster has neither TLS nor logins.
        let of_login = ["security.protocol", "sasl.", "ssl."];
        for values in [&mut self.both, &mut self.producer, &mut self.consumer] {
            values.retain(|name, _| !of_login.iter().any(|it| name.starts_with(it)));
        }
        // The mock cluster never assigns a topic that was created after the member joined.
        self.consumer.insert("allow.auto.create.topics".to_owned(), "true".to_owned());
        // Under the classic protocol, each of its rebalances takes a whole session time-out.
        let classic = ["group.protocol", "session.", "heartbeat.", "partition.assignment."];
        if !self.consumer.keys().any(|name| classic.iter().any(|it| name.starts_with(it))) {
            self.consumer.insert("group.protocol".to_owned(), "consumer".to_owned());
        }
    }

    fn has_single_ack(&self) -> bool {
        self.producer.get("acks").is_some_and(|acks| acks == "1")
    }

    fn layered(&self, defaults: &[&[(&str, &str)]], client: KafkaClient) -> Properties {
        let (own, login) = match client {
            KafkaClient::Consumer => (&self.consumer, &self.consumer_login),
            _ => (&self.producer, &self.producer_login),
        };
        let defaults = SHARED_DEFAULTS.iter().chain(defaults.iter().copied().flatten());
        let defaults = defaults.map(|&(name, value)| (name.to_owned(), value.to_owned()));
        Properties::new(defaults.chain(self.both.clone()).chain(own.clone()).collect(), login)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_is_given_up_about_as_soon_as_a_session_unless_the_user_says_otherwise() {
        let patience = |settings: &KafkaSettings, group| {
            settings.consumer(group)["max.poll.interval.ms"].clone()
        };
        let mut settings = KafkaSettings::default();
        assert_eq!(patience(&settings, "billing"), "15000");
        for (name, value) in [("session.timeout.ms", "90000"), ("max.poll.interval.ms", "99000")] {
            settings.set(KafkaClient::Both, name, value).unwrap();
            assert_eq!(patience(&settings, "billing"), value);
            assert_eq!(patience(&settings, "amqp-kafka-router.lease.in"), "15000");
        }
    }

    #[test]
    fn a_short_rest_consumer_keeps_the_rest_that_the_user_has_set() {
        let mut settings = KafkaSettings::default();
        assert_eq!(settings.short_rest_consumer("g")[QUEUE_REST], "1");
        settings.set(KafkaClient::Both, QUEUE_REST, "300").unwrap();
        assert_eq!(settings.short_rest_consumer("g")[QUEUE_REST], "300");
    }
}
