//! The source's options, under the names that Spark's Kafka sources give them.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU64,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use router_actors::{DirectSettings, KafkaSettings, PropertyProblem, SchemaRegistry};
use router_protocol::quoted;
use router_routing::Topic;

use super::{
    avro::RegistryOptions,
    schema::{DECODE_AVRO, INCLUDE_HEADERS, INCLUDE_TIMESTAMP, Schema},
};
use crate::{
    Error,
    config::{brokers, duration, expand, flag, one_of, secret, unknown_key},
    terminal::harmless,
};

const NAMES: [&str; 17] = [
    "topics",
    "startingoffset",
    "startingTimestamp",
    INCLUDE_TIMESTAMP,
    INCLUDE_HEADERS,
    DECODE_AVRO,
    "failOnDecodeError",
    "schemaRegistry.url",
    "schemaRegistry.username",
    "schemaRegistry.password",
    "schemaRegistry.tls.ca",
    "schemaRegistry.tls.cert",
    "schemaRegistry.tls.key",
    "maxOffsetsPerTrigger",
    "failOnDataLoss",
    "brokerVersion",
    "kafkaConsumer.pollTimeoutMs",
];

const SERVERS: &str = "kafka.bootstrap.servers";
/// Spark's source for Kafka 0.8 had all these names for `kafka.bootstrap.servers`.
const OTHER_NAMES_OF_SERVERS: [&str; 3] =
    ["kafka.metadata.broker", "kafka.metadata.broker.list", "kafka.metadata.brokers.list"];

const FIXED_SCHEMA: &str = "the schema is fixed: key binary, value binary, topic string, \
    partition int, offset long; includeTimestamp and includeHeaders add to it";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StartingOffset {
    Smallest,
    Largest,
}

pub(crate) struct Options {
    pub(super) kafka: DirectSettings,
    /// Sorted, without duplicates.
    pub(super) topics: Vec<Topic>,
    pub(super) starting_offset: StartingOffset,
    /// In milliseconds since the Unix epoch. As in Spark, it wins over `starting_offset`.
    pub(super) starting_time: Option<i64>,
    pub(super) schema: Schema,
    /// `Some` exactly if the schema has JSON values, that is with `decodeAvro`.
    pub(super) registry: Option<Arc<SchemaRegistry>>,
    pub(super) fails_on_decode_error: bool,
    pub(super) max_offsets: Option<NonZeroU64>,
    pub(super) fails_on_data_loss: bool,
    /// How long Kafka, or the schema registry, may be silent.
    pub(super) patience: Duration,
}

impl Options {
    /// The error names every problem.
    pub(crate) fn parse(given: impl IntoIterator<Item = (String, String)>) -> Result<Self, Error> {
        let mut options = Self {
            kafka: DirectSettings::default(),
            topics: Vec::new(),
            starting_offset: StartingOffset::Largest,
            starting_time: None,
            schema: Schema::default(),
            registry: None,
            fails_on_decode_error: true,
            max_offsets: None,
            fails_on_data_loss: true,
            patience: Duration::from_secs(120),
        };
        let (mut seen, mut problems) = (BTreeMap::new(), Vec::new());
        let mut registry = RegistryOptions::default();
        for (written, value) in given {
            let name = written.trim().to_ascii_lowercase();
            let name = if OTHER_NAMES_OF_SERVERS.contains(&&*name) { SERVERS } else { &name };
            let result = match seen.insert(name.to_owned(), value.clone()) {
                Some(other) if other != value => Err("it is given twice, differently".to_owned()),
                _ => expand(&value).and_then(|value| options.set(name, &value, &mut registry)),
            };
            problems.extend(result.err().map(|why| format!("option {}: {why}", quoted(&written))));
        }
        if !seen.contains_key(SERVERS) {
            problems.push(format!(
                "option {SERVERS} (or kafka.metadata.broker, or --kafka) is required: \
                 it names the brokers, as in k1:9092,k2:9092"
            ));
        }
        if !seen.contains_key("topics") {
            problems.push("option topics (or --topics) is required, as in a,b".to_owned());
        }
        if options.starting_time.is_some() && options.kafka.has_old_brokers() {
            let why = "Kafka 0.8 and 0.9, which brokerVersion names, keep no timestamps";
            problems.push(format!("option startingTimestamp: {why}"));
        }
        if options.schema.has_json_values {
            match registry.client() {
                Ok(client) => options.registry = Some(client),
                Err(why) => problems.push(format!("option {DECODE_AVRO}: {why}")),
            }
        } else if registry != RegistryOptions::default() {
            problems.push(format!(
                "a schema registry is of use only with the option {DECODE_AVRO} (or --decode-avro)"
            ));
        }
        if problems.is_empty() { Ok(options) } else { Err(Error::Config(problems.join("\n"))) }
    }

    /// `name` is in lower case.
    fn set(
        &mut self,
        name: &str,
        value: &str,
        registry: &mut RegistryOptions,
    ) -> Result<(), String> {
        match name {
            "topics" => self.topics = topics(value)?,
            "startingoffset" => {
                use StartingOffset::{Largest, Smallest};
                let places = [
                    ("smallest", Smallest),
                    ("largest", Largest),
                    ("earliest", Smallest),
                    ("latest", Largest),
                ];
                self.starting_offset = one_of(value, &places)?;
            }
            "startingtimestamp" => self.starting_time = Some(time(value)?),
            "includetimestamp" => self.schema.has_timestamp = flag(value)?,
            "includeheaders" => self.schema.has_headers = flag(value)?,
            "decodeavro" => self.schema.has_json_values = flag(value)?,
            "failondecodeerror" => self.fails_on_decode_error = flag(value)?,
            "schemaregistry.url" => registry.url = Some(value.to_owned()),
            "schemaregistry.username" => registry.username = Some(secret(value)?),
            "schemaregistry.password" => registry.password = Some(secret(value)?),
            "schemaregistry.tls.ca" => registry.ca = Some(value.into()),
            "schemaregistry.tls.cert" => registry.cert = Some(value.into()),
            "schemaregistry.tls.key" => registry.key = Some(value.into()),
            "maxoffsetspertrigger" => self.max_offsets = Some(positive(value)?),
            "failondataloss" => self.fails_on_data_loss = flag(value)?,
            "brokerversion" => self.kafka.set_broker_version(&old_version(value)?),
            "kafkaconsumer.polltimeoutms" => {
                let milliseconds = format!("{}ms", positive(value)?);
                self.patience = duration(&milliseconds, Duration::from_secs(1))?;
            }
            SERVERS => self.set_property("bootstrap.servers", &brokers(value)?)?,
            _ => match (instead(name), name.strip_prefix("kafka.")) {
                (Some(why), _) => return Err(why.to_owned()),
                (None, Some(property)) => self.set_property(property, value)?,
                (None, None) => return Err(unknown_key(name, NAMES.into_iter().chain([SERVERS]))),
            },
        }
        Ok(())
    }

    fn set_property(&mut self, name: &str, value: &str) -> Result<(), String> {
        self.kafka.set(name, value).map_err(|problem| match problem {
            PropertyProblem::Unknown => unknown_key(name, KafkaSettings::well_known_names()),
            PropertyProblem::Refused(why) => harmless(why.as_bytes()),
        })
    }
}

/// What to say about an option that one of Spark's sources has, and this one does not.
fn instead(name: &str) -> Option<&'static str> {
    Some(match name {
        "schema" | "kafka.key.deserializer" | "kafka.value.deserializer" => FIXED_SCHEMA,
        "subscribe" | "subscribepattern" | "assign" => "use topics, a comma-separated list",
        "startingoffsets" | "startingoffsetsbytimestamp" => {
            "use startingoffset, which is earliest or latest, or startingTimestamp"
        }
        "startingoffsetsbytimestampstrategy" => {
            "leave it out: a partition with no record since startingTimestamp starts at its end"
        }
        "fetchoffset.numretries" | "fetchoffset.retryintervalms" => {
            "Kafka is tried again for as long as kafkaConsumer.pollTimeoutMs allows"
        }
        "kafka.zookeeper.connect" => {
            "ZooKeeper is not used: name brokers in kafka.bootstrap.servers"
        }
        _ => return None,
    })
}

fn topics(text: &str) -> Result<Vec<Topic>, String> {
    let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
    let topics: Result<BTreeSet<_>, _> = names.map(Topic::new).collect();
    match topics.map_err(|reason| reason.description)? {
        topics if topics.is_empty() => Err("it names no topic".to_owned()),
        topics => Ok(Vec::from_iter(topics)),
    }
}

/// Milliseconds since the Unix epoch, from that number or from an RFC 3339 time.
fn time(text: &str) -> Result<i64, String> {
    let time = match text.trim().parse() {
        Ok(milliseconds) => Timestamp::from_millisecond(milliseconds),
        Err(_) => text.trim().parse(),
    };
    // Kafka reads negative times as names for the two ends of the log.
    time.ok().map(Timestamp::as_millisecond).filter(|&time| time >= 0).ok_or_else(|| {
        format!(
            "{} is not a time from 1970 to 9999, such as 2025-06-01T12:00:00Z or, in \
             milliseconds, 1748779200000",
            quoted(text)
        )
    })
}

fn positive(text: &str) -> Result<NonZeroU64, String> {
    text.trim().parse().map_err(|_| format!("{} is not a whole number above 0", quoted(text)))
}

/// The version as librdkafka knows it.
fn old_version(text: &str) -> Result<String, String> {
    let numbers: Result<Vec<u8>, _> = text.trim().split('.').map(str::parse).collect();
    match numbers.as_deref() {
        Ok([0, 8]) => Ok("0.8.0".to_owned()),
        Ok([0, 8, patch @ 0..=2] | [0, 8, patch @ 0..=2, _]) => Ok(format!("0.8.{patch}")),
        Ok([0, 9] | [0, 9, 0] | [0, 9, 0, _]) => Ok("0.9.0".to_owned()),
        _ => Err(format!(
            "{} is not one of: 0.8.0, 0.8.1, 0.8.2, 0.9.0; leave it out for Kafka 0.10 and later",
            quoted(text)
        )),
    }
}
