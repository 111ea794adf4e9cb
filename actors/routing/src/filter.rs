//! Reads the filters of a source, in every spelling that clients use.

use router_protocol::{
    CloseReason, Condition, quoted,
    types::{
        messaging::FilterSet,
        primitives::{Symbol, Value},
    },
};
use serde_amqp::{described::Described, descriptor::Descriptor};

use crate::{
    Selector,
    names::{WRONG_FILTER, WRONG_OFFSET_FILTER, WRONG_PARTITION_FILTER},
};

const NO_LOCAL_CODE: u64 = 0x0000_468c_0000_0003;
const SELECTOR_CODE: u64 = 0x0000_468c_0000_0004;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Meaning {
    Partition,
    Offset,
    Selector,
    NoLocal,
}

impl Meaning {
    fn of(name: &str) -> Option<Self> {
        if matches!(name, "apache.org:selector-filter:string" | "jms-selector" | "selector") {
            return Some(Self::Selector);
        }
        if matches!(name, "apache.org:no-local-filter:list" | "no-local") {
            return Some(Self::NoLocal);
        }
        let mut parts = name.split(':');
        let (prefix, filter, kind) = (parts.next()?, parts.next()?, parts.next()?);
        let is_ours = matches!(prefix, "enmasse" | "io.strimzi" | "rhiot.io")
            && matches!(kind, "int" | "uint" | "long" | "ulong")
            && parts.next().is_none();
        match filter {
            "partition-filter" if is_ours => Some(Self::Partition),
            "offset-filter" if is_ours => Some(Self::Offset),
            _ => None,
        }
    }
}

/// What a receiver asked for, through filters or address options.
#[derive(Debug, Default)]
pub(crate) struct Filters {
    pub(crate) partition: Option<i128>,
    pub(crate) offset: Option<i128>,
    pub(crate) selector: Option<Selector>,
    /// The entries that were understood, as the client wrote them.
    pub(crate) applied: FilterSet,
}

impl Filters {
    pub(crate) fn read(
        set: Option<&FilterSet>,
        partition_option: Option<&str>,
        offset_option: Option<&str>,
    ) -> Result<Self, CloseReason> {
        let entries = || set.into_iter().flat_map(FilterSet::iter);
        let mut filters = Self::default();
        for (meaning, option) in
            [(Meaning::Partition, partition_option), (Meaning::Offset, offset_option)]
        {
            if let Some(text) = option {
                filters.set(meaning, text.parse().map_err(|_| quoted(text)))?;
            }
            for (key, entry) in entries() {
                if let Some(value) = value_if(meaning, key.as_str(), entry) {
                    filters.set(meaning, integer(value).ok_or_else(|| shown(value)))?;
                    filters.applied.insert(key.clone(), entry.clone());
                }
            }
        }
        for (key, entry) in entries() {
            match value_if(Meaning::Selector, key.as_str(), entry) {
                None => continue,
                Some(Value::String(text)) if text.trim().is_empty() => continue,
                Some(Value::String(text)) if filters.selector.is_none() => {
                    filters.selector = Some(Selector::parse(text)?);
                }
                Some(other) => {
                    return Err(Condition::INVALID_FIELD.because(format!(
                        "a source can have one selector, which is a string, and {} is not that",
                        shown(other)
                    )));
                }
            }
            filters.applied.insert(key.clone(), entry.clone());
        }
        Ok(filters)
    }

    fn set(&mut self, meaning: Meaning, number: Result<i128, String>) -> Result<(), CloseReason> {
        let (slot, what, condition) = match meaning {
            Meaning::Partition => (&mut self.partition, "partition", WRONG_PARTITION_FILTER),
            _ => (&mut self.offset, "offset", WRONG_OFFSET_FILTER),
        };
        let number = number
            .map_err(|value| condition.because(format!("{what} {value} is not an integer")))?;
        match slot.replace(number) {
            Some(other) if other != number => {
                Err(WRONG_FILTER.because(format!("{what} is given as both {other} and {number}")))
            }
            _ => Ok(()),
        }
    }
}

/// The entry that asks for `no-local`, as the client wrote it.
pub(crate) fn no_local_entry(set: Option<&FilterSet>) -> Option<(Symbol, Value)> {
    let asks = |(key, entry): &(&Symbol, &Value)| {
        value_if(Meaning::NoLocal, key.as_str(), entry).is_some()
    };
    set?.iter().find(asks).map(|(key, entry)| (key.clone(), entry.clone()))
}

/// The first entry that is a selector, as the client wrote it, and its text.
pub(crate) fn selector_entry(set: Option<&FilterSet>) -> Option<(Symbol, Value, String)> {
    set?.iter().find_map(|(key, entry)| match value_if(Meaning::Selector, key.as_str(), entry)? {
        Value::String(text) => Some((key.clone(), entry.clone(), text.clone())),
        _ => None,
    })
}

/// The filters of a stored subscription, as Qpid JMS writes them.
pub(crate) fn filters_of(selector: Option<&str>, no_local: bool) -> FilterSet {
    let entry = |key: &str, code, value| {
        let descriptor = Descriptor::Code(code);
        (Symbol::from(key), Value::Described(Box::new(Described { descriptor, value })))
    };
    let selector =
        selector.map(|text| entry("jms-selector", SELECTOR_CODE, Value::String(text.into())));
    let no_local = no_local.then(|| entry("no-local", NO_LOCAL_CODE, Value::List(Vec::new())));
    selector.into_iter().chain(no_local).collect()
}

/// The value of a filter entry, if it is not null and the filter is of the `wanted` kind. The
/// descriptor decides the kind, and failing that the key.
fn value_if<'a>(wanted: Meaning, key: &str, entry: &'a Value) -> Option<&'a Value> {
    let (meaning, value) = match entry {
        Value::Described(described) => match &described.descriptor {
            Descriptor::Name(name) => (Meaning::of(name.as_str()), &described.value),
            Descriptor::Code(SELECTOR_CODE) => (Some(Meaning::Selector), &described.value),
            Descriptor::Code(NO_LOCAL_CODE) => (Some(Meaning::NoLocal), &described.value),
            Descriptor::Code(_) => (None, &described.value),
        },
        bare => (None, bare),
    };
    (meaning.or_else(|| Meaning::of(key)) == Some(wanted) && *value != Value::Null).then_some(value)
}

pub(crate) fn integer(value: &Value) -> Option<i128> {
    Some(match *value {
        Value::Ubyte(number) => number.into(),
        Value::Ushort(number) => number.into(),
        Value::Uint(number) => number.into(),
        Value::Ulong(number) => number.into(),
        Value::Byte(number) => number.into(),
        Value::Short(number) => number.into(),
        Value::Int(number) => number.into(),
        Value::Long(number) => number.into(),
        _ => return None,
    })
}

fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => quoted(text),
        other => quoted(&other.to_string()),
    }
}
