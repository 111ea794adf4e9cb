//! Translates the properties of Kafka's Java clients into librdkafka's.

use std::{collections::BTreeMap, ops::RangeInclusive};

use router_actors::{KafkaClient, KafkaSettings, PropertyProblem, is_renewable};

use super::{
    entries::{Entries, Entry, Family},
    jaas, tls,
};
use crate::config::{
    reader::unknown_key,
    values::{brokers, kafka_client},
};

/// Properties that only Java's clients have. Each name also covers `NAME.*`.
const JAVA_ONLY: &str = "auto.include.jmx.reporter bootstrap.resolve.timeout.ms buffer.memory \
    compression.gzip compression.lz4 compression.zstd config.providers default.api.timeout.ms \
    exclude.internal.topics interceptor.classes key.deserializer key.serializer max.block.ms \
    max.poll.records metadata.cluster.check.enable metadata.max.idle.ms metric.reporters metrics \
    partitioner.adaptive.partitioning.enable partitioner.availability.timeout.ms \
    partitioner.rack.aware sasl.kerberos.ticket sasl.login.connect sasl.login.read \
    sasl.login.refresh sasl.login.retry sasl.oauthbearer.allow.unverified \
    sasl.oauthbearer.assertion.algorithm sasl.oauthbearer.assertion.claim sasl.oauthbearer.clock \
    sasl.oauthbearer.expected sasl.oauthbearer.header sasl.oauthbearer.jwks \
    sasl.oauthbearer.jwt.validator sasl.oauthbearer.scope.claim sasl.oauthbearer.sub.claim \
    share.acquire.mode socket.connection.setup.timeout.max.ms ssl.keymanager.algorithm \
    ssl.secure.random.implementation ssl.trustmanager.algorithm \
    transaction.two.phase.commit.enable value.deserializer value.serializer";

const RENAMED: [(&str, &str); 7] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
];

/// Properties for which Java accepts numbers that librdkafka does not: the name, Java's minimum and
/// librdkafka's range. Java's -1 and librdkafka's 0 both mean the system's default, or no limit.
const RANGES: [(&str, i64, RangeInclusive<i64>); 11] = [
    ("batch.size", 0, 1..=i32::MAX as i64),
    ("connections.max.idle.ms", -1, 0..=i32::MAX as i64),
    ("fetch.max.bytes", 0, 0..=2_147_483_135),
    ("max.partition.fetch.bytes", 0, 1..=1_000_000_000),
    ("max.poll.interval.ms", 1, 1..=86_400_000),
    ("max.request.size", 0, 1000..=1_000_000_000),
    ("metadata.max.age.ms", 0, 1..=86_400_000),
    ("receive.buffer.bytes", -1, 0..=100_000_000),
    ("request.timeout.ms", 0, 1..=900_000),
    ("retry.backoff.ms", 0, 1..=300_000),
    ("send.buffer.bytes", -1, 0..=100_000_000),
];

/// The range of `socket.timeout.ms`, to which a consumer's `request.timeout.ms` is translated.
const CONSUMER_TIMEOUT_RANGE: RangeInclusive<i64> = 10..=300_000;

const DEFAULT_PARTITIONER: &str = "org.apache.kafka.clients.producer.internals.DefaultPartitioner";

const ASSIGNORS: [(&str, &str); 3] = [
    ("org.apache.kafka.clients.consumer.RangeAssignor", "range"),
    ("org.apache.kafka.clients.consumer.RoundRobinAssignor", "roundrobin"),
    ("org.apache.kafka.clients.consumer.CooperativeStickyAssignor", "cooperative-sticky"),
];

pub(super) fn read(entries: &mut Entries) -> KafkaSettings {
    let is_java_only = |key: &str| {
        let name = key.strip_prefix("kafka.").map(|path| kafka_client(path).1).unwrap_or_default();
        JAVA_ONLY.split_whitespace().any(|it| name == it || name.starts_with(&format!("{it}.")))
    };
    entries.ignore(is_java_only, "only Kafka's Java clients have it");

    let mut all = entries.take_all(|key| key.starts_with("kafka."));
    if let Some(id) = entries.take_all(|key| key == "bridge.id").into_values().next() {
        all.entry("kafka.client.id".to_owned()).or_insert(id);
    }
    if entries.family != Family::EnMasse {
        let key = "kafka.auto.offset.reset";
        all.entry(key.to_owned()).or_insert(Entry { value: "latest".into(), origin: key.into() });
    }

    // In this order the consumer's and the producer's own settings beat the common ones.
    let mut ordered: Vec<_> = all.iter().collect();
    ordered.sort_by_key(|(key, _)| {
        key.starts_with("kafka.producer.") || key.starts_with("kafka.consumer.")
    });
    let mut settings = KafkaSettings::default();
    for (key, Entry { value, origin }) in ordered {
        let (client, name) = kafka_client(&key["kafka.".len()..]);
        if (name, value.as_str()) == ("acks", "1") {
            entries.notice("acks=1 is raised to acks=all, so that no accepted message is lost");
            continue;
        }
        if let Some(why) = why_ignored(client, name, value) {
            entries.notice_of(origin, &format!("is ignored: {why}"));
            continue;
        }
        if name == "ssl.cipher.suites" && tls::names_tls_13_suite(value) {
            entries.notice_of(origin, "limits only TLS 1.2: every suite of TLS 1.3 is offered");
        }
        let nearest = nearest_number(client, name, value);
        if let Some(nearest) = &nearest {
            entries
                .notice_of(origin, &format!("is taken as {nearest}, librdkafka's nearest value"));
        }
        let value = nearest.as_ref().unwrap_or(value);
        let set = |(name, value): (&str, String)| match settings.set(client, name, &value) {
            Err(PropertyProblem::Unknown) => {
                Err(unknown_key(name, KafkaSettings::well_known_names()))
            }
            Err(PropertyProblem::Refused(why)) => Err(why),
            Ok(()) => Ok(()),
        };
        if let Err(problem) = translate(key, client, name, value, &all)
            .and_then(|it| it.into_iter().try_for_each(set))
        {
            entries.complain(origin, &problem);
        }
    }
    if let Err(problem) = settings.check() {
        entries.complain_of_all(&problem);
    }
    settings
}

/// Why a property has no effect here, if the router does no harm by going on without it.
fn why_ignored(client: KafkaClient, name: &str, value: &str) -> Option<&'static str> {
    let allows_tls_12 = value.split(',').any(|version| version.trim() == "TLSv1.2");
    Some(match name {
        "allow.auto.create.topics" if client == KafkaClient::Consumer => {
            "a receiver never creates a topic"
        }
        "auto.commit.interval.ms" => "the router commits what receivers have settled",
        "partitioner.class" if value == DEFAULT_PARTITIONER => "keys are placed in that way anyway",
        "partitioner.ignore.keys" if value.eq_ignore_ascii_case("false") => "keys always count",
        // In Java this is the newest version to use, and older ones stay allowed.
        "ssl.protocol" => "TLS 1.2 and 1.3 are offered",
        "ssl.enabled.protocols" if allows_tls_12 => "TLS 1.2 and 1.3 are offered",
        _ => return None,
    })
}

/// The number to use in place of one that Java takes and librdkafka does not.
fn nearest_number(client: KafkaClient, name: &str, value: &str) -> Option<String> {
    let (_, least_in_java, range) = RANGES.into_iter().find(|it| it.0 == name)?;
    let range = match (client, name) {
        (KafkaClient::Consumer, "request.timeout.ms") => CONSUMER_TIMEOUT_RANGE,
        _ => range,
    };
    let number = value.parse().ok().filter(|it| *it >= least_in_java && !range.contains(it))?;
    Some(i64::clamp(number, *range.start(), *range.end()).to_string())
}

/// The librdkafka properties that stand for the Java property `name`, which is the end of `key`.
fn translate<'a>(
    key: &str,
    client: KafkaClient,
    name: &'a str,
    value: &str,
    all: &BTreeMap<String, Entry>,
) -> Result<Vec<(&'a str, String)>, String> {
    let store_is = |kind: &str| {
        let stated = [key, &format!("kafka.{name}")]
            .into_iter()
            .find_map(|key| all.get(&key.replace(".location", ".type")));
        stated.is_some_and(|entry| entry.value.eq_ignore_ascii_case(kind))
    };
    let one = |name, value: &str| Ok(vec![(name, value.to_owned())]);
    match name {
        "bootstrap.servers" => one(name, &brokers(value)?),
        "sasl.jaas.config" => jaas::translate(value),
        "sasl.login.callback.handler.class"
        | "sasl.client.callback.handler.class"
        | "sasl.oauthbearer.jwt.retriever.class" => jaas::translate_handler(value),
        // Only the handler shows that the token is AWS's.
        "sasl.mechanism" if all.values().any(|it| it.value.ends_with(jaas::IAM_OVER_OAUTH)) => {
            one(name, "AWS_MSK_IAM")
        }
        // In Java this is only the path of the program.
        "sasl.kerberos.kinit.cmd" if !value.contains(' ') => Ok(Vec::new()),
        "ssl.truststore.location" if store_is("PEM") => one("ssl.ca.location", value),
        "ssl.truststore.location" => {
            Err("a Java trust store cannot be read; set kafka.ssl.ca.location to a PEM file".into())
        }
        "ssl.keystore.location" if store_is("PEM") => {
            Ok(["ssl.certificate.location", "ssl.key.location"]
                .map(|it| (it, value.to_owned()))
                .into())
        }
        "ssl.keystore.location" if !store_is("PKCS12") => Err(
            "only a PKCS12 or PEM key store can be read; or set kafka.ssl.certificate.location \
             and kafka.ssl.key.location"
                .into(),
        ),
        "ssl.enabled.protocols" => {
            Err("the TLS version cannot be chosen here; remove this, and set it on the brokers"
                .into())
        }
        "ssl.truststore.type" | "ssl.truststore.password" | "ssl.keystore.type" => Ok(Vec::new()),
        "ssl.endpoint.identification.algorithm" if value.is_empty() => one(name, "none"),
        "ssl.cipher.suites" => one(name, &tls::cipher_list(value)),
        "request.timeout.ms" if client == KafkaClient::Consumer => one("socket.timeout.ms", value),
        "partition.assignment.strategy" => one(name, &assignors(value)),
        "partitioner.class" | "partitioner.ignore.keys" => {
            Err("the router places records itself, as Java's default partitioner does".into())
        }
        _ => match RENAMED.into_iter().find(|&(java, _)| java == name).map_or(name, |it| it.1) {
            name @ ("ssl.ca.pem" | "ssl.certificate.pem" | "ssl.key.pem") => {
                one(name, &tls::pem_with_line_breaks(value))
            }
            name => one(name, value),
        },
    }
}

/// Java rebalances eagerly if any of its assignors does, and librdkafka refuses such a mixture.
fn assignors(classes: &str) -> String {
    let short = |class| ASSIGNORS.into_iter().find(|it| it.0 == class).map_or(class, |it| it.1);
    let mut names = Vec::from_iter(classes.split(',').map(str::trim).map(short));
    if names.iter().any(|name| ["range", "roundrobin"].contains(name)) {
        names.retain(|name| *name != "cooperative-sticky");
    }
    names.join(",")
}

/// Whether a reload applies this Java property.
pub(super) fn is_renewed(name: &str, value: &str) -> bool {
    (name == "sasl.jaas.config" && !value.contains("Krb5LoginModule"))
        || name.starts_with("ssl.truststore.")
        || is_renewable(name)
}
