//! The consumer groups that have had a receiver lately, and what Kafka last said of their topics.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use router_routing::{Offsets, Subscription, Topic};
use serde::Serialize;

use crate::Monitoring;

/// For each topic, the offsets that each of its partitions holds. A missing topic has none.
pub(crate) type Logs = BTreeMap<Topic, Vec<Range<i64>>>;

#[derive(Debug, Serialize)]
pub struct GroupView {
    pub group: String,
    pub topic: String,
    /// Links of this router, not of its other copies.
    pub receivers: usize,
    /// Records past the group's commits, whoever made those. `None` until Kafka has answered.
    pub lag: Option<i64>,
}

#[derive(Debug)]
struct Watched {
    last_seen: Instant,
    lag: Option<i64>,
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    watched: BTreeMap<(String, Topic), Watched>,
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
            self.watched.entry(key).or_insert(Watched { last_seen: now, lag: None }).last_seen =
                now;
        }
    }

    /// Forgets the groups whose time is up, and returns the rest.
    pub(super) fn expire(&mut self, retention: Duration, now: Instant) -> Vec<(String, Topic)> {
        self.watched.retain(|_, it| now.saturating_duration_since(it.last_seen) <= retention);
        self.watched.keys().cloned().collect()
    }

    /// Figures that Kafka did not give this time stay as they were.
    pub(super) fn update(&mut self, logs: Logs, commits: &BTreeMap<String, Offsets>) {
        for ((group, topic), watched) in &mut self.watched {
            if let (Some(partitions), Some(commits)) = (logs.get(topic), commits.get(group)) {
                let lag = |(index, log): (i32, &Range<i64>)| {
                    let commit = commits.get(&topic.at(index)).copied().unwrap_or(log.start);
                    (log.end - commit.max(log.start)).max(0)
                };
                watched.lag = Some((0..).zip(partitions).map(lag).sum());
            }
        }
        self.logs = Arc::new(logs);
    }

    pub(super) fn views(&self, receivers: impl Fn(&str, &Topic) -> usize) -> Vec<GroupView> {
        let view = |((group, topic), watched): (&(String, Topic), &Watched)| GroupView {
            group: group.clone(),
            topic: topic.to_string(),
            receivers: receivers(group, topic),
            lag: watched.lag,
        };
        self.watched.iter().map(view).collect()
    }
}

/// Longer than the time between two of the registry's samples, each of which notes every receiver.
const IN_USE: Duration = Duration::from_secs(5);
