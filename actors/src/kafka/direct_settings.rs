//! The librdkafka properties of a client that reads partitions directly, in no group.

use std::sync::Arc;

use super::{
    Properties,
    batch_limit::BatchLimit,
    client,
    login::{Login, Values},
    properties::SHARED_DEFAULTS,
    property_rules::{KafkaClient, PropertyProblem, canonical, objection, owner},
};

const DEFAULTS: &[(&str, &str)] = &[
    ("allow.auto.create.topics", "false"),
    // The reader's caller decides what to do about records that are gone.
    ("auto.offset.reset", "error"),
    ("check.crcs", "true"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // A range may end in offsets that hold no record. Only the end-of-partition event then shows
    // that it has been read.
    ("enable.partition.eof", "true"),
    // This bounds both what is read ahead and the size of one fetch. It is about 10 ms of work...
    ("queued.max.messages.kbytes", "2048"),
    // ...so librdkafka must check a full queue again well before it has run dry.
    ("fetch.queue.backoff.ms", "2"),
    // Only records that are known to exist are fetched, and an open fetch delays the next request.
    ("fetch.wait.max.ms", "5"),
];

const OLD_BROKER_DEFAULTS: &[(&str, &str)] = &[
    ("api.version.request", "false"),
    // Old brokers cannot be told not to create topics, and with `false` librdkafka would warn at
    // every start.
    ("allow.auto.create.topics", "true"),
    // Old brokers have no limit on a whole fetch. librdkafka raises this limit for a larger record.
    ("max.partition.fetch.bytes", "262144"),
    // Without a rack, librdkafka sets aside too little memory to parse a very small cluster's
    // metadata, and rejects it.
    ("client.rack", "none"),
];

const BROKER_VERSION: &str = "broker.version.fallback";

/// The user's properties for a direct reader. It has no `Debug`, because some values are secrets.
#[derive(Default)]
pub struct DirectSettings(Values, Arc<Login>);

impl DirectSettings {
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), PropertyProblem> {
        let name = canonical(name);
        let why = match name {
            "group.id" | "group.instance.id" => {
                Some("partitions are read directly, in no consumer group")
            }
            "auto.offset.reset" => Some("use startingoffset, which is smallest or largest"),
            "enable.auto.commit" | "enable.auto.offset.store" | "auto.commit.interval.ms" => {
                objection(name, value).and(Some("nothing is committed to Kafka"))
            }
            "api.version.request" | BROKER_VERSION => Some("use brokerVersion"),
            "allow.auto.create.topics" => Some("a topic is never created by reading it"),
            "test.mock.num.brokers" => Some("there would be nothing to read"),
            _ if owner(name) == KafkaClient::Producer => Some("it applies to producers only"),
            _ => objection(name, value),
        };
        if let Some(why) = why {
            return Err(PropertyProblem::Refused(why.to_owned()));
        }
        client::check_property(name, value)?;
        self.0.insert(name.to_owned(), value.to_owned());
        Ok(())
    }

    /// Sets the version of brokers before 0.10, which do not support the ApiVersions request.
    pub fn set_broker_version(&mut self, version: &str) {
        self.0.insert(BROKER_VERSION.to_owned(), version.to_owned());
    }

    pub fn servers(&self) -> &str {
        self.0.get("bootstrap.servers").map_or("", String::as_str)
    }

    pub fn has_old_brokers(&self) -> bool {
        self.0.contains_key(BROKER_VERSION)
    }

    pub(super) fn properties(&self) -> Properties {
        let old = if self.has_old_brokers() { OLD_BROKER_DEFAULTS } else { &[] };
        let defaults = [SHARED_DEFAULTS, DEFAULTS, old].into_iter().flatten();
        let defaults = defaults.map(|&(name, value)| (name.to_owned(), value.to_owned()));
        let mut properties = Properties::new(defaults.chain(self.0.clone()).collect(), &self.1);
        BatchLimit::set_default(&mut properties);
        properties
    }
}
