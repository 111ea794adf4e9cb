//! The view by destination: each topic, with its queues, groups and subscriptions.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use router_routing::{Policies, SourceKind, Subscription, Topic};
use serde::Serialize;

use super::{
    GroupView, LinkView, Telemetry, lock,
    logs::PartitionRanges,
    samples::{Growth, Trend},
};

/// For how long Kafka is asked about a topic after the page last showed it.
const SHOWN_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize)]
pub struct TopicView {
    pub topic: String,
    /// 0 if the topic does not exist. `None` until Kafka has been asked.
    pub partitions: Option<usize>,
    /// Records written each second, by anyone.
    pub rates: Trend<f32>,
    /// How many links on this copy of the router are writing to the topic.
    pub senders: usize,
    /// `None` if the dead-letter topic's name would be too long.
    pub dead_letter_topic: Option<String>,
    /// How many records the dead-letter topic holds. `None` until Kafka has been asked.
    pub dead_letters: Option<i64>,
    pub consumers: Vec<ConsumerView>,
    /// `None` if no plain subscriber, browser or Event Hubs reader reads the topic.
    pub readers: Option<ReadersView>,
}

/// A Kafka group that reads the topic.
#[derive(Debug, Serialize)]
pub struct ConsumerView {
    pub kind: ConsumerKind,
    #[serde(flatten)]
    pub present: GroupView,
    #[serde(flatten)]
    pub history: GroupHistory,
    /// How many of its links on this copy are stalled.
    pub stalled: usize,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct GroupHistory {
    /// Records finished each second, on any copy.
    pub(super) rates: Trend<f32>,
    /// The group's lag or, for a queue or subscription, its depth.
    pub(super) lags: Trend<i64>,
    /// How many dead letters this copy has written for the group.
    pub(super) dead_letters: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConsumerKind {
    Queue,
    Subscription,
    Group,
    Bridge,
}

impl ConsumerKind {
    pub(super) fn of(subscription: &Subscription) -> Self {
        match subscription.kind {
            _ if subscription.outbound.is_some() => Self::Bridge,
            SourceKind::Queue => Self::Queue,
            SourceKind::Named { .. } => Self::Subscription,
            _ => Self::Group,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Subscription => "subscription",
            Self::Group => "group",
            Self::Bridge => "bridge",
        }
    }
}

impl Serialize for ConsumerKind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// The links that commit nothing: plain subscribers, browsers and Event Hubs readers.
#[derive(Debug, Default, Serialize)]
pub struct ReadersView {
    pub receivers: usize,
    pub stalled: usize,
    /// Deliveries each second to all of them, over the last minute.
    pub rates: Vec<f32>,
    /// The lag of the link that is furthest behind.
    pub lag: i64,
}

impl ReadersView {
    fn add(&mut self, link: &LinkView, lag: i64) {
        self.receivers += 1;
        self.stalled += usize::from(link.stalled);
        self.lag = self.lag.max(lag);
        let missing = link.rates.len().saturating_sub(self.rates.len());
        self.rates.splice(..0, std::iter::repeat_n(0.0, missing));
        self.rates.iter_mut().rev().zip(link.rates.iter().rev()).for_each(|(sum, it)| *sum += it);
    }
}

/// What is remembered of topics between samples: their write rates, and when the page showed them.
#[derive(Debug, Default)]
pub(super) struct Topics {
    writes: BTreeMap<Topic, (Growth, Trend<f32>)>,
    /// When the page last showed each topic. Kafka is otherwise asked only about topics
    /// with receivers.
    shown: BTreeMap<Topic, Instant>,
}

impl Topics {
    pub(super) fn lately_shown(&mut self, now: Instant) -> impl Iterator<Item = Topic> {
        self.shown.retain(|_, shown| now < *shown + SHOWN_FOR);
        self.shown.keys().cloned()
    }

    /// Updates each topic's write rate from the end offsets in `logs`.
    pub(super) fn surveyed(&mut self, logs: &PartitionRanges, now: Instant) {
        self.writes.retain(|topic, _| logs.of_topic(topic).is_some());
        for (topic, partitions) in logs.all() {
            let (growth, rates) = self.writes.entry(topic.clone()).or_default();
            growth.read(partitions.iter().map(|it| it.offsets.end).sum(), now);
            growth.per_second.into_iter().for_each(|rate| rates.push(rate));
        }
    }
}

impl Telemetry {
    /// The topics that this copy's links use, or have lately read as a group. Like
    /// [`Self::snapshot`], it must not run on an arbiter.
    pub fn destinations(&self, policies: &Policies) -> Vec<TopicView> {
        let snapshot = self.snapshot();
        let (mut senders, mut stalled) = (HashMap::new(), HashMap::new());
        let mut readers: HashMap<&str, ReadersView> = HashMap::new();
        for link in &snapshot.links {
            for topic in BTreeSet::from_iter(link.producers.iter().map(|it| &*it.topic)) {
                *senders.entry(topic).or_default() += 1;
            }
            let Some(member) = &link.member else { continue };
            let Subscription { topics, group, kind, .. } = &*member.subscription;
            for topic in topics.iter().map(Topic::as_str) {
                if member.commits {
                    *stalled.entry((&**group, topic)).or_default() += usize::from(link.stalled);
                } else if !matches!(kind, SourceKind::Temporary { .. }) {
                    let partitions = member.partitions.iter().filter(|it| it.topic == topic);
                    readers.entry(topic).or_default().add(link, partitions.map(|it| it.lag).sum());
                }
            }
        }
        let mut consumers: HashMap<&str, Vec<ConsumerView>> = HashMap::new();
        for present in &snapshot.groups {
            let Some((kind, history)) = lock(&self.groups).history(present) else { continue };
            let stalled = stalled.get(&(&*present.group, &*present.topic)).copied().unwrap_or(0);
            let view = ConsumerView { kind, present: present.clone(), history, stalled };
            consumers.entry(&present.topic).or_default().push(view);
        }
        let names = senders.keys().chain(readers.keys()).chain(consumers.keys());
        let topics = BTreeSet::from_iter(names.filter_map(|name| Topic::new(name).ok()));
        let logs = lock(&self.groups).logs.clone();
        let view = |topic: Topic| {
            let dead_letter_topic = policies.of(&topic).dead_letter.of(&topic).ok();
            let dead_letters = dead_letter_topic.as_ref().and_then(|it| logs.of_topic(it));
            let rates = lock(&self.topics).writes.get(&topic).map(|(_, rates)| rates.clone());
            TopicView {
                topic: topic.to_string(),
                partitions: logs.of_topic(&topic).map(<[_]>::len),
                rates: rates.unwrap_or_default(),
                senders: senders.get(topic.as_str()).copied().unwrap_or(0),
                dead_letters: dead_letters
                    .map(|all| all.iter().map(|it| it.offsets.end - it.offsets.start).sum()),
                dead_letter_topic: dead_letter_topic.map(|it| it.to_string()),
                consumers: consumers.remove(topic.as_str()).unwrap_or_default(),
                readers: readers.remove(topic.as_str()),
            }
        };
        topics.into_iter().map(view).collect()
    }

    /// Notes that the page showed these topics. For `SHOWN_FOR`, Kafka is also asked about them and
    /// their dead-letter topics.
    pub fn note_shown(&self, views: &[TopicView]) {
        let names = views.iter().flat_map(|it| it.dead_letter_topic.iter().chain([&it.topic]));
        let topics = names.filter_map(|name| Topic::new(name).ok());
        lock(&self.topics).shown.extend(topics.map(|topic| (topic, Instant::now())));
    }
}
