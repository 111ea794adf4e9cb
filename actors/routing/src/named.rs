//! Durable and shared subscriptions: their Kafka groups, and what is stored of each.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use router_protocol::{CloseReason, Condition, quoted};
use serde::{Deserialize, Serialize};

use crate::names::SUBSCRIPTION_GROUPS;

const VERSION: u32 = 1;

/// Kafka's tools and logs must be able to show a group's name.
const MAX_GROUP_BYTES: usize = 1024;

const IN_NAME: &AsciiSet = &CONTROLS.add(b'%');
const BEFORE_DOT: &AsciiSet = &IN_NAME.add(b'.').add(b'|');

/// The Kafka group of a subscription. `client_id` is `None` for a global subscription.
///
/// Two subscriptions never share a group: only a client id adds a dot after the prefix, and only a
/// non-durable subscription has a `|`.
pub(crate) fn group_of(
    client_id: Option<&str>,
    link_name: &str,
    is_durable: bool,
) -> Result<String, CloseReason> {
    let name = link_name.split('|').next().unwrap_or_default();
    let identity = match client_id {
        Some(id) => format!(
            "{}.{}",
            utf8_percent_encode(id, BEFORE_DOT),
            utf8_percent_encode(name, IN_NAME)
        ),
        None => utf8_percent_encode(name, BEFORE_DOT).to_string(),
    };
    if name.is_empty() || identity.len() > MAX_GROUP_BYTES {
        return Err(Condition::INVALID_FIELD.because(format!(
            "a subscription's name cannot be empty, or have more than {MAX_GROUP_BYTES} bytes with its client id: {}",
            quoted(name)
        )));
    }
    Ok(format!("{SUBSCRIPTION_GROUPS}{identity}{}", if is_durable { "" } else { "|volatile" }))
}

/// What a subscription reads. Attaching to it with different terms replaces the subscription.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub topic: String,
    pub selector: Option<String>,
    pub no_local: bool,
}

/// The value of a record in the subscriptions topic, whose key is the group. This is a stored
/// format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSubscription {
    version: u32,
    #[serde(flatten)]
    pub terms: Terms,
    pub created_ms: i64,
    /// The id of the topic that the offsets in `start` belong to.
    pub topic_id: Option<String>,
    /// The start offset for each partition that existed at creation. Partitions added later are
    /// read from the beginning.
    pub start: BTreeMap<i32, i64>,
}

impl StoredSubscription {
    pub fn new(
        terms: Terms,
        created_ms: i64,
        topic_id: Option<String>,
        start: BTreeMap<i32, i64>,
    ) -> Self {
        Self { version: VERSION, terms, created_ms, topic_id, start }
    }

    /// Parses a stored subscription. On an error, the caller must leave the subscription unchanged.
    pub fn read(value: &[u8]) -> Result<Self, String> {
        let read: Self = serde_json::from_slice(value).map_err(|error| error.to_string())?;
        match read.version {
            VERSION => Ok(read),
            other => Err(format!("it is of version {other}")),
        }
    }

    pub fn write(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it has only strings and numbers")
    }
}
