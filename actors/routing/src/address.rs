//! The syntax of addresses, and the meaning of a sender's.

use percent_encoding::percent_decode_str;
use router_protocol::{CloseReason, Condition, Limit, quoted};

use crate::{KeyField, Topic};

const GROUP_MARK: &str = "/group.id/";

/// An address in its parts, still percent-encoded.
#[derive(Debug)]
pub(crate) struct Parts<'a> {
    pub(crate) topics: &'a str,
    pub(crate) group: Option<&'a str>,
    query: &'a str,
}

impl<'a> Parts<'a> {
    pub(crate) fn of(address: &'a str) -> Self {
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        match path.split_once(GROUP_MARK) {
            Some((topics, group)) => Self { topics, group: Some(group), query },
            None => Self { topics: path, group: None, query },
        }
    }

    /// The decoded value of each of the `known` options.
    pub(crate) fn options<const N: usize>(
        &self,
        known: [&str; N],
    ) -> Result<[Option<String>; N], CloseReason> {
        let mut values = [const { None }; N];
        for option in self.query.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let name = decode(name)?;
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
}

impl SendAddress {
    pub fn parse(address: &str) -> Result<Self, CloseReason> {
        let parts = Parts::of(address);
        if parts.group.is_some() {
            return Err(Condition::INVALID_FIELD.because(format!(
                "{} is a receiver's address; send to the topic alone",
                quoted(address)
            )));
        }
        let topic = Topic::new(&decode(parts.topics)?)?;
        let [partition, key] = parts.options(["partition", "key"])?;
        let partition = partition.map(|text| {
            let not_a_number = |_| format!("{} is not an integer", quoted(&text));
            text.parse().map_err(|error| invalid_option("partition", not_a_number(error)))
        });
        let key = key.map(|text| text.parse().map_err(|error| invalid_option("key", error)));
        Ok(Self { topic, partition: partition.transpose()?, key: key.transpose()? })
    }
}
