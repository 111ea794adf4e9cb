//! Names and ids of Kafka topics and partitions.

use std::{cmp::Ordering, collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use router_protocol::{CloseReason, Condition, quoted};

use crate::names::PARTITION_NOT_EXISTS;

const MAX_NAME_LENGTH: usize = 249;

/// A legal Kafka topic name. No legal name is one that librdkafka would take for a pattern.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Topic(Arc<str>);

impl Topic {
    /// Checks `name` after turning every `/` into `.`.
    pub fn new(name: &str) -> Result<Self, CloseReason> {
        let dotted = name.replace('/', ".");
        let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        let problem = if let Some(illegal) = dotted.chars().find(|&c| !is_legal(c)) {
            format!("it holds {illegal:?}, and only letters, digits, '.', '_' and '-' are allowed")
        } else if dotted.len() > MAX_NAME_LENGTH {
            format!("it has {} characters, and the limit is {MAX_NAME_LENGTH}", dotted.len())
        } else if matches!(dotted.as_str(), "" | "." | "..") {
            "it cannot be empty, \".\" or \"..\"".to_owned()
        } else {
            return Ok(Self(dotted.into()));
        };
        Err(Condition::INVALID_FIELD
            .because(format!("{} is not a legal Kafka topic name: {problem}", quoted(name))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Kafka keeps its own state in topics named like this.
    pub fn is_internal(&self) -> bool {
        self.0.starts_with("__")
    }

    /// Partition `wanted`, if it is among the `count` that this topic has.
    pub fn partition(&self, wanted: i128, count: i32) -> Result<TopicPartition, CloseReason> {
        match i32::try_from(wanted) {
            Ok(index) if (0..count).contains(&index) => Ok(self.at(index)),
            _ => Err(PARTITION_NOT_EXISTS.because(match count {
                0 => format!("there is no partition {wanted}: topic {self} does not exist"),
                _ => format!("there is no partition {wanted}: topic {self} has 0 to {}", count - 1),
            })),
        }
    }

    pub fn at(&self, index: i32) -> TopicPartition {
        TopicPartition { index, topic: self.clone() }
    }
}

/// Orders by name. Pointers are compared first, because each record's topic is looked up several
/// times, mostly with a clone of the same `Arc`.
impl Ord for Topic {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl PartialOrd for Topic {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Kafka's id for a topic, which tells it from an earlier topic of the same name. It is displayed
/// as in Kafka's tools.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TopicId(pub [u8; 16]);

impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64.encode(self.0))
    }
}

impl FromStr for TopicId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = BASE64.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| format!("{} is not a topic id", quoted(text)))
    }
}

/// The id of each topic. A topic has none if it does not exist, or if Kafka is older than 2.8.
pub type TopicIds = BTreeMap<Topic, TopicId>;

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    /// Declared first, so that most comparisons never reach the topic's name.
    pub index: i32,
    pub topic: Topic,
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.topic, self.index)
    }
}

/// An offset for each of some partitions.
pub type Offsets = BTreeMap<TopicPartition, i64>;
