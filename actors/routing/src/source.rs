//! Reads the source of a receiver's attach: its address, options, capabilities and filters.

use std::str::FromStr;

use router_protocol::{
    CloseReason, Condition, Limit, quoted,
    types::messaging::{DistributionMode, Source, TerminusDurability},
};

use crate::{
    DestinationKind, OwnTopic, Policies, Seek, SourceKind, Start, Subscription, TemporaryAddress,
    Topic,
    address::{Parts, decode, has_capability, invalid_option},
    filter::Filters,
    names::{NO_GROUP_ID, NO_PARTITION_FILTER, QUEUE_GROUPS, WRONG_FILTER},
};

/// The most topics in one address. Each is looked up before the attach is answered.
const MAX_TOPICS: usize = 100;
const MAX_GROUP_BYTES: usize = 255;

impl Subscription {
    /// Reads a source, and removes from it the filters that are not applied. A named subscription
    /// has no group yet, since that comes from the link's name.
    pub fn read(source: &mut Source, policies: &Policies) -> Result<Self, CloseReason> {
        let address = source.address.clone().unwrap_or_default();
        let parts = Parts::of(&address);
        let mut read = without_options(&address, &parts, source, policies)?;
        let for_senders: &[_] = if parts.group.is_none() { &["key"] } else { &[] };
        let [partition, offset, mode, from, until, commit, metadata] = parts.options(
            ["partition", "offset", "mode", "from", "until", "commit", "metadata"],
            for_senders,
        )?;
        let filters =
            Filters::read(source.filter.as_ref(), partition.as_deref(), offset.as_deref())?;
        read.seek = seek(&filters, read.topics.len())?;
        read.selector = filters.selector;
        source.filter = Some(filters.applied).filter(|applied| !applied.is_empty());
        let from = from.map(|it| it.parse().map_err(|why| invalid_option("from", why)));
        read.start = from.transpose()?.or(read.start);
        read.until_end = choice("until", until, &["end"])?.is_some();
        read.metadata_as_properties = choice("metadata", metadata, &["properties"])?.is_some();
        let is_queue = choice("mode", mode, &["queue"])?.is_some();
        let only_looks = choice("commit", commit, &["true", "false"])? == Some("false");
        if matches!(read.kind, SourceKind::Partitions | SourceKind::Queue) {
            read.kind = if is_queue { SourceKind::Queue } else { read.kind };
            read.commits = !only_looks && !browses(source);
        } else {
            let ends_plain = read.until_end && read.kind == SourceKind::Plain;
            let unfit = [("mode", is_queue), ("commit", only_looks), ("until", ends_plain)];
            if let Some((name, _)) = unfit.into_iter().find(|&(_, is_given)| is_given) {
                return Err(invalid_option(name, "it does not apply to this kind of subscription"));
            }
        }
        (read.has_bare_address, read.address) = (parts.is_bare(), address);
        read.check_filters().map(|()| read)
    }

    fn check_filters(&self) -> Result<(), CloseReason> {
        match self.kind {
            SourceKind::Partitions if self.commits && self.selector.is_some() => {
                Err(Condition::NOT_IMPLEMENTED.because(
                    "a selector would make the group's commit pass records that nobody has got: \
                     add ?mode=queue or ?commit=false to the address",
                ))
            }
            SourceKind::Partitions => Ok(()),
            SourceKind::Queue if !self.commits => Ok(()),
            _ if self.seek.is_some() => Err(WRONG_FILTER.because(
                "a queue or a subscription has all partitions of its topic: to look at one, \
                 add commit=false to the address queue://NAME?partition=N",
            )),
            _ => Ok(()),
        }
    }
}

/// Whether the source is a queue browser. A durable subscription also has distribution mode `copy`,
/// but expects its position to be kept.
fn browses(source: &Source) -> bool {
    source.distribution_mode == Some(DistributionMode::Copy)
        && source.durable == TerminusDurability::None
}

fn without_options(
    address: &str,
    parts: &Parts<'_>,
    source: &Source,
    policies: &Policies,
) -> Result<Subscription, CloseReason> {
    if let Some(address) = TemporaryAddress::parse(address) {
        let kind = SourceKind::Temporary { address, browses: browses(source) };
        let read = Subscription::of(kind, vec![OwnTopic::Temporary.topic().clone()], String::new());
        return Ok(Subscription { start: Some(Start::Latest), ..read });
    }
    if let Some(group) = parts.group {
        let (topics, group) = topics_and_group(address, parts.topics, group)?;
        return Ok(Subscription {
            start: None,
            ..Subscription::of(SourceKind::Partitions, topics, group)
        });
    }
    let topic = decode(parts.topics).and_then(|name| Topic::new(&name));
    let asked = parts.prefix.or(DestinationKind::among(source.capabilities.as_ref()));
    match (asked.or_else(|| policies.of(topic.as_ref().ok()?).receive), topic) {
        (Some(_), Err(illegal)) => Err(illegal),
        (Some(DestinationKind::Queue), Ok(topic)) => {
            let group = format!("{QUEUE_GROUPS}{topic}");
            Ok(Subscription::of(SourceKind::Queue, vec![topic], group))
        }
        (Some(DestinationKind::Topic), Ok(topic)) => {
            let is_durable = source.durable != TerminusDurability::None;
            let is_named = is_durable || has_capability(source.capabilities.as_ref(), "shared");
            let kind = if is_named { SourceKind::Named { is_durable } } else { SourceKind::Plain };
            Ok(Subscription {
                start: Some(Start::Latest),
                ..Subscription::of(kind, vec![topic], String::new())
            })
        }
        (None, _) => Err(NO_GROUP_ID.because(format!(
            "the address {} has no group: write queue://NAME, topic://NAME or \
             TOPIC/group.id/GROUP, give the source the capability queue or topic, or set `receive` \
             under [[topic]]",
            quoted(address)
        ))),
    }
}

fn topics_and_group(
    address: &str,
    names: &str,
    group: &str,
) -> Result<(Vec<Topic>, String), CloseReason> {
    let lacks = |what| {
        NO_GROUP_ID.because(format!(
            "the address {} has no {what}: write TOPIC/group.id/GROUP",
            quoted(address)
        ))
    };
    if group.is_empty() {
        return Err(lacks("group"));
    }
    let mut topics = Vec::new();
    for name in names.split(',') {
        if name.is_empty() {
            return Err(lacks("topic"));
        }
        let topic = Topic::new(&decode(name)?)?;
        if !topics.contains(&topic) {
            topics.push(topic);
        }
        if topics.len() > MAX_TOPICS {
            return Err(Limit::Topics
                .exceeded_fixed(format!("a link can read at most {MAX_TOPICS} topics")));
        }
    }
    let group = decode(group)?;
    if group.len() > MAX_GROUP_BYTES || group.contains(char::is_control) {
        return Err(Condition::INVALID_FIELD.because(format!(
            "the group {} has control characters or more than {MAX_GROUP_BYTES} bytes",
            quoted(&group)
        )));
    }
    Ok((topics, group))
}

fn seek(filters: &Filters, topic_count: usize) -> Result<Option<Seek>, CloseReason> {
    match (filters.partition, filters.offset) {
        (None, None) => Ok(None),
        (None, Some(offset)) => {
            Err(NO_PARTITION_FILTER.because(format!("offset {offset} needs a partition")))
        }
        (Some(partition @ ..0), _) => {
            Err(WRONG_FILTER.because(format!("partition {partition} is negative")))
        }
        (_, Some(offset @ ..0)) => {
            Err(WRONG_FILTER.because(format!("offset {offset} is negative")))
        }
        (Some(partition), _) if topic_count > 1 => Err(WRONG_FILTER.because(format!(
            "partition {partition} needs a single topic, and the address has {topic_count}"
        ))),
        (Some(partition), offset) => Ok(Some(Seek { partition, offset })),
    }
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.parse::<jiff::Timestamp>()) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            // Kafka reads negative times as names for the two ends of the log.
            (_, Ok(time)) => Ok(Self::Time(time.as_millisecond().max(0))),
            (_, Err(_)) => Err(format!(
                "{} is not earliest, latest or an RFC 3339 time, such as 2030-01-31T09:30:00Z",
                quoted(text)
            )),
        }
    }
}

fn choice(
    name: &str,
    value: Option<String>,
    allowed: &[&'static str],
) -> Result<Option<&'static str>, CloseReason> {
    let chosen = value.map(|value| {
        allowed.iter().copied().find(|&allowed| allowed == value).ok_or_else(|| {
            invalid_option(name, format!("{} is not {}", quoted(&value), allowed.join(" or ")))
        })
    });
    chosen.transpose()
}
