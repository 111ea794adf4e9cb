//! Translates the properties of Kafka's Java clients into librdkafka's.

use std::collections::BTreeMap;

use router_actors::{KafkaSettings, PropertyProblem};

use super::entries::{Entries, Entry, Family};
use crate::config::{
    reader::unknown_key,
    values::{brokers, kafka_client},
};

const JAVA_ONLY: &str = "buffer.memory config.providers default.api.timeout.ms exclude.internal.topics \
    interceptor.classes key.deserializer key.serializer max.block.ms max.poll.records \
    metadata.max.idle.ms metric.reporters metrics \
    partitioner.adaptive.partitioning.enable value.deserializer value.serializer";

const RENAMED: [(&str, &str); 7] = [
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("max.request.size", "message.max.bytes"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.truststore.certificates", "ssl.ca.pem"),
];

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
        let set = |(name, value): (&str, String)| match settings.set(client, name, &value) {
            Err(PropertyProblem::Unknown) => {
                Err(unknown_key(name, KafkaSettings::well_known_names()))
            }
            Err(PropertyProblem::Refused(why)) => Err(why),
            Ok(()) => Ok(()),
        };
        if let Err(problem) =
            translate(key, name, value, &all).and_then(|it| it.into_iter().try_for_each(set))
        {
            entries.complain(origin, &problem);
        }
    }
    if let Err(problem) = settings.check() {
        entries.complain_of_all(&problem);
    }
    settings
}

/// The librdkafka properties that stand for the Java property `name`, which is the end of `key`.
fn translate<'a>(
    key: &str,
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
        "sasl.jaas.config" => login(value),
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
        "ssl.protocol" | "ssl.enabled.protocols" => {
            Err("the TLS version cannot be chosen here; remove this, and set it on the brokers"
                .into())
        }
        "ssl.truststore.type" | "ssl.truststore.password" | "ssl.keystore.type" => Ok(Vec::new()),
        "ssl.endpoint.identification.algorithm" if value.is_empty() => one(name, "none"),
        "partition.assignment.strategy" => {
            let short = |text: String, (class, name)| text.replace(class, name);
            one(name, &ASSIGNORS.into_iter().fold(value.replace(' ', ""), short))
        }
        _ => {
            one(RENAMED.into_iter().find(|&(java, _)| java == name).map_or(name, |it| it.1), value)
        }
    }
}

/// The user name and password of a JAAS line. An error never repeats the line.
fn login(line: &str) -> Result<Vec<(&'static str, String)>, String> {
    let option = |name: &str| {
        let value = line.match_indices(name).find_map(|(at, _)| {
            let is_word = line[..at].ends_with(char::is_whitespace);
            line[at + name.len()..].trim_start().strip_prefix('=').filter(|_| is_word)
        });
        let value = value?.trim_start();
        let quote = value.chars().next().filter(|first| matches!(first, '"' | '\''))?;
        // An escape would need Java's rules, and a wrong guess at a password is hard to find.
        Some(value[1..].split_once(quote)?.0.to_owned()).filter(|text| !text.contains('\\'))
    };
    let is_known = line.contains("PlainLoginModule") || line.contains("ScramLoginModule");
    match option("username").zip(option("password")).filter(|_| is_known) {
        Some((user, password)) => Ok(vec![("sasl.username", user), ("sasl.password", password)]),
        None => Err("only a PLAIN or SCRAM login with quoted values and no escapes can be read; \
                     set kafka.sasl.username and kafka.sasl.password"
            .to_owned()),
    }
}
