//! Names of Kafka topics and partitions.

use std::{collections::BTreeMap, fmt, sync::Arc};

use router_protocol::{CloseReason, Condition, quoted};

use crate::names::PARTITION_NOT_EXISTS;

const MAX_NAME_LENGTH: usize = 249;

/// A legal Kafka topic name. That also keeps out what librdkafka would take for a pattern.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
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

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    /// First, so that most comparisons never reach the name.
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
