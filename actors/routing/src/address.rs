//! Splits addresses into their parts, and parses a sender's address.

use percent_encoding::percent_decode_str;
use router_protocol::{
    CloseReason, Condition, Limit, quoted,
    types::primitives::{Array, Symbol},
};

use crate::{DestinationKind, KeyField, OwnTopic, TemporaryAddress, Topic};

const GROUP_MARK: &str = "/group.id/";
const RECEIVER_OPTIONS: [&str; 6] = ["mode", "offset", "from", "until", "commit", "metadata"];

impl DestinationKind {
    const PREFIXES: [(&str, Self); 2] = [("queue://", Self::Queue), ("topic://", Self::Topic)];

    /// The kind that a terminus asks for by a capability.
    pub(crate) fn among(capabilities: Option<&Array<Symbol>>) -> Option<Self> {
        [("queue", Self::Queue), ("topic", Self::Topic)]
            .into_iter()
            .find_map(|(name, kind)| has_capability(capabilities, name).then_some(kind))
    }
}

pub(crate) fn has_capability(capabilities: Option<&Array<Symbol>>, name: &str) -> bool {
    capabilities.is_some_and(|all| all.iter().any(|it| it.as_str() == name))
}

/// An address in its parts, still percent-encoded.
#[derive(Debug)]
pub(crate) struct Parts<'a> {
    pub(crate) prefix: Option<DestinationKind>,
    pub(crate) topics: &'a str,
    pub(crate) group: Option<&'a str>,
    query: &'a str,
}

impl<'a> Parts<'a> {
    pub(crate) fn of(address: &'a str) -> Self {
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        let (prefix, path) = DestinationKind::PREFIXES
            .into_iter()
            .find_map(|(prefix, kind)| Some((Some(kind), path.strip_prefix(prefix)?)))
            .unwrap_or((None, path));
        match path.split_once(GROUP_MARK) {
            Some((topics, group)) => Self { prefix, topics, group: Some(group), query },
            None => Self { prefix, topics: path, group: None, query },
        }
    }

    /// Whether the address is only a name, with no `queue://`, `topic://` or group.
    pub(crate) fn is_bare(&self) -> bool {
        self.prefix.is_none() && self.group.is_none()
    }

    /// The decoded value of each `known` option. The `ignored` options are meant for the other
    /// role, because one address can serve both a sender and a receiver.
    pub(crate) fn options<const N: usize>(
        &self,
        known: [&str; N],
        ignored: &[&str],
    ) -> Result<[Option<String>; N], CloseReason> {
        let mut values = [const { None }; N];
        for option in self.query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let name = decode(name)?;
            if ignored.contains(&name.as_str()) {
                continue;
            }
            let index = known.iter().position(|&known| known == name).ok_or_else(|| {
                invalid_option(&name, format!("it is not one of {}", known.join(", ")))
            })?;
            if values[index].replace(decode(value)?).is_some() {
                return Err(invalid_option(&name, "it is given twice"));
            }
        }
        Ok(values)
    }
}

/// Refuses a name or address that is longer than `max` bytes.
pub fn check_length(what: &str, name: &str, max: usize) -> Result<(), CloseReason> {
    let length = name.len();
    (length <= max).then_some(()).ok_or_else(|| {
        Limit::NameLength.exceeded(format!("the {what} has {length} bytes, and the limit is {max}"))
    })
}

pub(crate) fn decode(part: &str) -> Result<String, CloseReason> {
    percent_decode_str(part).decode_utf8().map(Into::into).map_err(|_| {
        Condition::INVALID_FIELD.because(format!("{} does not decode to UTF-8", quoted(part)))
    })
}

pub(crate) fn invalid_option(name: &str, problem: impl std::fmt::Display) -> CloseReason {
    Condition::INVALID_FIELD.because(format!("address option {}: {problem}", quoted(name)))
}

/// Where a sender's messages go: a link's target address, or a message's `to`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SendAddress {
    pub topic: Topic,
    pub partition: Option<i128>,
    pub key: Option<KeyField>,
    /// Whether the sender marked the address as a JMS topic, which may have subscribers.
    pub is_topic: bool,
    /// Set for a temporary queue or topic. `topic` is then the Kafka topic that they all share.
    pub temporary: Option<TemporaryAddress>,
}

impl From<TemporaryAddress> for SendAddress {
    fn from(address: TemporaryAddress) -> Self {
        let topic = OwnTopic::Temporary.topic().clone();
        Self { topic, partition: None, key: None, is_topic: false, temporary: Some(address) }
    }
}

impl SendAddress {
    pub fn parse(address: &str) -> Result<Self, CloseReason> {
        if let Some(temporary) = TemporaryAddress::parse(address) {
            return Ok(temporary.into());
        }
        let parts = Parts::of(address);
        let topic = Topic::new(&decode(parts.topics)?)?;
        let for_receivers: &[_] = if parts.is_bare() { &[] } else { &RECEIVER_OPTIONS };
        let [partition, key] = parts.options(["partition", "key"], for_receivers)?;
        let partition = partition.map(|text| {
            let not_a_number = |_| format!("{} is not an integer", quoted(&text));
            text.parse().map_err(|error| invalid_option("partition", not_a_number(error)))
        });
        let key = key.map(|text| text.parse().map_err(|error| invalid_option("key", error)));
        Ok(Self {
            topic,
            partition: partition.transpose()?,
            key: key.transpose()?,
            is_topic: parts.prefix == Some(DestinationKind::Topic),
            temporary: None,
        })
    }
}
