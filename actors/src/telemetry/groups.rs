//! The consumer groups that have had a receiver lately, and what Kafka last said of their topics.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use router_routing::{Offsets, Subscription, Topic, TopicPartition};
use serde::Serialize;

use crate::Monitoring;

/// Longer than the time between two of the registry's samples, each of which notes every receiver.
const IN_USE: Duration = Duration::from_secs(5);

/// For each topic, the offsets that each of its partitions holds. A missing topic has none.
pub(super) type Logs = BTreeMap<Topic, Vec<Range<i64>>>;

#[derive(Debug, Serialize)]
pub struct GroupView {
    pub group: String,
    pub topic: String,
    /// Links of this router, not of its other copies.
    pub receivers: usize,
    /// Records past the group's commits, whoever made those. `None` until Kafka has answered.
    pub lag: Option<i64>,
}

/// A group, and one of its topics.
pub(super) type Pair = (String, Topic);

#[derive(Debug)]
struct Watched {
    last_seen: Instant,
    last_asked: Instant,
    commits: Option<Offsets>,
}

/// The commits to ask Kafka for.
pub(crate) struct Inquiry {
    pub(super) pair: Pair,
    pub(crate) partitions: Vec<TopicPartition>,
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    watched: BTreeMap<Pair, Watched>,
    pub(super) logs: Arc<Logs>,
}

impl Groups {
    /// Notes that a receiver is there now. At the cap, the group longest without one makes room.
    pub(super) fn watch(
        &mut self,
        subscription: &Subscription,
        settings: &Monitoring,
        now: Instant,
    ) {
        for topic in subscription.topics.iter().filter(|_| subscription.commits) {
            let key = (subscription.group.clone(), topic.clone());
            if self.watched.len() >= settings.max_groups && !self.watched.contains_key(&key) {
                let oldest = self.watched.iter().min_by_key(|(_, it)| it.last_seen);
                // Groups that are in use keep their place, or they would take turns to vanish.
                match oldest.filter(|(_, it)| it.last_seen + IN_USE < now) {
                    Some((key, _)) => self.watched.remove(&key.clone()),
                    None => continue,
                };
            }
            let new = Watched { last_seen: now, last_asked: now, commits: None };
            self.watched.entry(key).or_insert(new).last_seen = now;
        }
    }

    /// Forgets the groups whose time is up. Returns the rest, the one longest unasked first.
    pub(super) fn expire(&mut self, retention: Duration, now: Instant) -> Vec<Pair> {
        self.watched.retain(|_, it| now.saturating_duration_since(it.last_seen) <= retention);
        let mut rest: Vec<_> = self.watched.iter().collect();
        rest.sort_by_key(|(_, watched)| watched.last_asked);
        rest.into_iter().map(|(pair, _)| pair.clone()).collect()
    }

    /// Takes on the job of asking, unless somebody has asked within `max_age`.
    pub(super) fn inquire(
        &mut self,
        pair: Pair,
        max_age: Duration,
        now: Instant,
    ) -> Option<Inquiry> {
        let count = self.logs.get(&pair.1)?.len() as i32;
        self.watched.get_mut(&pair).filter(|it| it.last_asked + max_age <= now)?.last_asked = now;
        Some(Inquiry { partitions: (0..count).map(|index| pair.1.at(index)).collect(), pair })
    }

    pub(super) fn answer(&mut self, inquiry: &Inquiry, commits: Offsets) {
        if let Some(watched) = self.watched.get_mut(&inquiry.pair) {
            watched.commits = Some(commits);
        }
    }

    pub(super) fn views(&self, receivers: impl Fn(&Pair) -> usize) -> Vec<GroupView> {
        let view = |(pair, watched): (&Pair, &Watched)| GroupView {
            group: pair.0.clone(),
            topic: pair.1.to_string(),
            receivers: receivers(pair),
            lag: watched.commits.as_ref().and_then(|commits| self.lag(&pair.1, commits)),
        };
        self.watched.iter().map(view).collect()
    }

    fn lag(&self, topic: &Topic, commits: &Offsets) -> Option<i64> {
        let of_partition = |(index, log): (i32, &Range<i64>)| {
            let commit = commits.get(&topic.at(index)).copied().unwrap_or(log.start);
            (log.end - commit.max(log.start)).max(0)
        };
        Some((0..).zip(self.logs.get(topic)?).map(of_partition).sum())
    }
}
