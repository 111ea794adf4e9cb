//! Fuzzes the reader of the original bridge's `.properties` files. The input is the file.
//!
//! The reader resolves hosts, opens certificates and builds Kafka clients, whose properties can
//! name files, libraries and commands. So it is only given files that are [`is_harmless`].

use std::{env, fs, net::IpAddr, process};

use amqp_kafka_router::{Config, Error};
use java_properties::{LineContent, PropertiesIter};

use crate::support::check_problem;

const SECRET: &str = "s3cret";
const NOWHERE: &str = "no-such-file";

/// The properties that may have any value. Kafka's clients are checked without their brokers.
const INERT: &str = "acks auto.commit.enable auto.offset.reset autoOffsetReset batch.size \
    bootstrap.servers bootstrapServers buffer.memory client.id compression.codec compression.type \
    delivery.timeout.ms enable.auto.commit enable.idempotence enableAutoCommit fetch.max.bytes \
    fetch.max.wait.ms group.id group.protocol heartbeat.interval.ms isolation.level key.serializer \
    linger.ms max.in.flight max.poll.interval.ms max.poll.records max.request.size \
    partition.assignment.strategy partitioner receive.buffer.bytes retries sasl.jaas.config \
    sasl.password sasl.username session.timeout.ms ssl.endpoint.identification.algorithm \
    ssl.keystore.type ssl.protocol ssl.truststore.password ssl.truststore.type transactional.id";

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let rhiot = "bootstrap.servers=a:9092, [::1]\nacks=1\nbind.host=::1\nbind.port=5673\n\
        flow.credit=10\nmessage.converter=io.rhiot.kafka.bridge.JsonMessageConverter\n";
    let enmasse = "\u{feff}# A comment\nkafka.bootstrapServers : SSL://k\namqp.mode CLIENT\r\n\
        amqp.host=0.0.0.0\namqp.certDir=\nkafka.consumer.autoOffsetReset=\\\n  l\\u0061test\n";
    let strimzi = "bridge.id=b\namqp.enabled=true\nhttp.enabled=true\nhttp.host=127.0.0.1\n\
        http.port=1\nlogging.level=x\nkafka.producer.linger.ms=5\nkafka.buffer.memory=1\n\
        kafka.consumer.partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor";
    let login = "kafka.security.protocol=SASL_PLAINTEXT\nkafka.sasl.mechanism=PLAIN\n\
        kafka.sasl.jaas.config=PlainLoginModule required username='ann' password=\"s3cret\";\n";
    let stores = "kafka.ssl.truststore.type=PEM\nkafka.ssl.truststore.location=no-such-file\n\
        kafka.ssl.keystore.type=PEM\nkafka.producer.ssl.keystore.location=no-such-file\n\
        kafka.ssl.truststore.password=s3cret\n";
    let latin1 = b"# \xe9\nkafka.sasl.password=s3cret".into();
    let utf16 = enmasse.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let texts = [rhiot, enmasse, strimzi, login, stores].map(Vec::from);
    texts.into_iter().chain([latin1, utf16]).collect()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let text = text_of(input);
    let pairs = pairs(&text);
    if !pairs.iter().all(|(key, value)| is_harmless(key, value)) {
        return false;
    }
    let path = env::temp_dir().join(format!("router-fuzz-{}.properties", process::id()));
    fs::write(&path, input).unwrap();
    let read = Config::from_file(&path);
    fs::remove_file(&path).unwrap();

    let shown = match &read {
        Ok(config) => format!("{config:?}"),
        Err(Error::Config(problems)) => {
            let lines = 1 + text.matches(['\n', '\r']).count();
            problems.split('\n').for_each(|it| check_problem(it, path.to_str().unwrap(), lines));
            problems.clone()
        }
        Err(other) => panic!("{other:?}"),
    };
    let is_secret = |key: &str| key.ends_with(".password") || key.ends_with(".jaas.config");
    if !pairs.iter().any(|(key, it)| key.contains(SECRET) || it.contains(SECRET) && !is_secret(key))
    {
        assert!(!shown.contains(SECRET), "{shown}");
    }
    if read.is_ok() {
        check_accepted(&pairs);
    }
    read.is_ok()
}

/// What `docs/moving-over.md` says is refused, if no later line can have replaced it.
fn check_accepted(pairs: &[(String, String)]) {
    let last = |word: &str| pairs.iter().rfind(|(key, _)| key.to_lowercase().contains(word));
    let is = |word, keys: &[&str], refused: &str| {
        last(word)
            .is_some_and(|(key, it)| keys.contains(&&**key) && it.eq_ignore_ascii_case(refused))
    };
    assert!(!is("acks", &["acks", "kafka.acks", "kafka.producer.acks"], "0"));
    assert!(!is("commit", &["enable.auto.commit", "kafka.consumer.enable.auto.commit"], "true"));
    assert!(!is("amqp.enabled", &["amqp.enabled"], "false"));
    assert!(
        pairs.iter().all(|(key, _)| key != "kafka.group.id" && key != "kafka.consumer.group.id")
    );
}

/// The file's text, as the reader takes it.
fn text_of(file: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (units, []) = bytes.as_chunks() else { return None };
        String::from_utf16(&Vec::from_iter(units.iter().copied().map(unit))).ok()
    };
    let text = match file {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => str::from_utf8(file).ok().map(str::to_owned),
    };
    text.unwrap_or_else(|| file.iter().copied().map(char::from).collect())
}

fn pairs(text: &str) -> Vec<(String, String)> {
    let text = format!("{}\n", text.strip_prefix('\u{feff}').unwrap_or(text));
    let lines = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
    let pair = |content| match content {
        LineContent::KVPair(key, value) => Some((key.trim().to_owned(), value.trim().to_owned())),
        LineContent::Comment(_) => None,
    };
    lines.flatten().filter_map(|line| pair(line.consume_content())).collect()
}

fn is_harmless(key: &str, value: &str) -> bool {
    let Some(name) = key.strip_prefix("kafka.") else {
        return match key {
            _ if key.ends_with(".host") => value.parse::<IpAddr>().is_ok(),
            "amqp.certDir" => value.is_empty() || value == NOWHERE,
            _ => true,
        };
    };
    let name =
        ["producer.", "consumer."].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    match name.strip_prefix("topic.").unwrap_or(name) {
        // With TLS, a client would read the system's certificates.
        "security.protocol" => !value.to_ascii_lowercase().contains("ssl"),
        "sasl.mechanism" => value == "PLAIN" || value.starts_with("SCRAM"),
        "ssl.truststore.location" | "ssl.keystore.location" => value == NOWHERE,
        // librdkafka has no name with a capital letter, so these stand for the unknown ones.
        name if name.starts_with(|first: char| first.is_ascii_uppercase()) => true,
        name => INERT.split_whitespace().any(|inert| inert == name),
    }
}

#[test]
fn a_file_that_could_reach_outside_is_never_read() {
    for line in [
        "bind.host=localhost",
        "amqp\\u002ehost : localhost",
        "http.\\\n host localhost",
        "amqp.certDir=.",
        "kafka.producer.plugin.library.paths=no-such-file",
        "kafka.ssl.ca.location=no-such-file",
        "kafka.security.protocol=SSL",
    ] {
        let utf16 =
            Vec::from_iter(format!("\u{feff}{line}").encode_utf16().flat_map(u16::to_le_bytes));
        for file in [line.as_bytes(), &utf16] {
            assert!(pairs(&text_of(file)).iter().any(|(key, it)| !is_harmless(key, it)), "{line}");
        }
    }
}
