//! The settings that apply to a topic.

use std::{str::FromStr, time::Duration};

use globset::{Glob, GlobMatcher};
use router_protocol::{CloseReason, quoted};

use crate::{OwnTopic, Spread, Topic, format::Format};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicPolicy {
    pub format: Format,
    /// The content type that receivers get for a record that has none.
    pub content_type: Option<String>,
    /// Whether Kafka holds Avro for what AMQP clients see as JSON.
    pub has_avro_values: bool,
    pub has_avro_keys: bool,
    /// Where the key comes from when a message has no key annotation.
    pub key: Option<KeyField>,
    /// `None` uses the defaults, which keys already in Kafka depend on: raw from a link, and hex
    /// from a bridge.
    pub binary_keys: Option<BinaryKeys>,
    pub spread: Spread,
    /// The kind of destination for a receiver whose address is a bare name, and whose source has
    /// neither the capability `queue` nor `topic`.
    pub receive: Option<DestinationKind>,
    pub on_reject: OnReject,
    pub dead_letter: DeadLetterTopic,
    pub max_deliveries: u32,
    /// The delay before a record's second redelivery. It doubles for each later one.
    pub redelivery_delay: Duration,
    pub max_redelivery_delay: Duration,
}

impl Default for TopicPolicy {
    fn default() -> Self {
        Self {
            format: Format::Headers,
            content_type: None,
            has_avro_values: false,
            has_avro_keys: false,
            key: None,
            binary_keys: None,
            spread: Spread::RoundRobin,
            receive: None,
            on_reject: OnReject::DeadLetter,
            dead_letter: DeadLetterTopic(None),
            max_deliveries: 10,
            redelivery_delay: Duration::from_millis(25),
            // Shorter than the five seconds that a drain may take.
            max_redelivery_delay: Duration::from_secs(2),
        }
    }
}

impl TopicPolicy {
    /// The delay before a redelivery. The first has none, and from the second on the delay doubles.
    pub(crate) fn wait_after(&self, earlier_returns: u32) -> Option<Duration> {
        let doublings = earlier_returns.checked_sub(1)?.min(31);
        Some(self.redelivery_delay.saturating_mul(1 << doublings).min(self.max_redelivery_delay))
    }
}

/// Policies by glob. The first match applies.
#[derive(Debug, Clone, Default)]
pub struct Policies {
    rules: Vec<(GlobMatcher, TopicPolicy)>,
    otherwise: TopicPolicy,
}

impl Policies {
    pub fn push(&mut self, pattern: &Glob, policy: TopicPolicy) {
        self.rules.push((pattern.compile_matcher(), policy));
    }

    /// The policy for `topic`. The router's own topics always get the default.
    pub fn of(&self, topic: &Topic) -> &TopicPolicy {
        let rule = self.rules.iter().find(|(pattern, _)| pattern.is_match(topic.as_str()));
        let rule = rule.filter(|_| OwnTopic::of(topic).is_none());
        rule.map_or(&self.otherwise, |(_, policy)| policy)
    }
}

/// The two kinds of destination that JMS and brokers have.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DestinationKind {
    Queue,
    Topic,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnReject {
    DeadLetter,
    Skip,
    Detach,
}

/// A topic name in which `{topic}` stands for the record's own topic. `None` if no setting names
/// one, and the default applies.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetterTopic(Option<String>);

impl DeadLetterTopic {
    /// The dead-letter topic for `origin`. Fails if the name is too long.
    pub fn of(&self, origin: &Topic) -> Result<Topic, CloseReason> {
        let pattern = self.0.as_deref().unwrap_or("{topic}.dlq");
        Topic::new(&pattern.replace("{topic}", origin.as_str()))
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }
}

impl FromStr for DeadLetterTopic {
    type Err = String;

    fn from_str(pattern: &str) -> Result<Self, String> {
        if pattern == "{topic}" {
            return Err("a topic cannot be its own dead-letter topic".to_owned());
        }
        Topic::new(&pattern.replace("{topic}", "topic")).map_err(|reason| reason.description)?;
        Ok(Self(Some(pattern.to_owned())))
    }
}

/// How a binary field is written as a record key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BinaryKeys {
    Raw,
    Hex,
}

/// A field of a message that can serve as the record key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KeyField {
    MessageId,
    CorrelationId,
    GroupId,
    Subject,
    Property(String),
    Annotation(String),
    /// A JSON pointer into the body.
    Json(String),
}

impl FromStr for KeyField {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.split_once(':')) {
            ("message-id", _) => Ok(Self::MessageId),
            ("correlation-id", _) => Ok(Self::CorrelationId),
            ("group-id", _) => Ok(Self::GroupId),
            ("subject", _) => Ok(Self::Subject),
            (_, Some(("property", name))) if !name.is_empty() => Ok(Self::Property(name.into())),
            (_, Some(("annotation", name))) if !name.is_empty() => {
                Ok(Self::Annotation(name.into()))
            }
            (_, Some(("json", pointer))) if pointer.starts_with('/') => {
                Ok(Self::Json(pointer.into()))
            }
            _ => Err(format!(
                "{} is not one of message-id, correlation-id, group-id, subject, property:NAME, \
                 annotation:NAME, json:/POINTER",
                quoted(text)
            )),
        }
    }
}
