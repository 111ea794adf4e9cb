//! The consumer groups that have had a receiver lately, and their lag.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use router_routing::{
    FirstRecords, SourceKind, StoredCommits, Subscription, Topic, TopicPartition,
};
use serde::Serialize;

use super::{
    destinations::{ConsumerKind, GroupHistory},
    logs::PartitionRanges,
    queues::{QueueFigures, QueueView},
    samples::Growth,
};
use crate::runtime::{Monitoring, unix_ms};

/// A group that had a receiver this recently is in use. This must be longer than the interval
/// between the registry's samples, each of which notes every receiver.
const IN_USE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Serialize)]
pub struct GroupView {
    pub group: String,
    pub topic: String,
    /// How many of the group's links are on this copy of the router.
    pub receivers: usize,
    /// Records past the group's commits, whichever client committed. `None` until
    /// Kafka has answered.
    pub lag: Option<i64>,
    /// For a group that is read as a queue, once Kafka has answered.
    pub queue: Option<QueueView>,
}

/// A group, and one of its topics.
pub(super) type Pair = (String, Topic);

#[derive(Debug)]
struct TrackedGroup {
    last_seen: Instant,
    last_asked: Instant,
    /// The partitions that the links' filters name. `None` once any link has named no partition.
    only: Option<BTreeSet<i128>>,
    lag: Option<i64>,
    /// `None` unless the group is read as a queue.
    queue: Option<QueueFigures>,
    /// How the group's latest link reads it.
    kind: ConsumerKind,
    finished: Growth,
    history: GroupHistory,
}

impl TrackedGroup {
    /// How many records are unfinished: the lag, or for a queue the depth. A queue also finishes
    /// records above its commit, so its lag overstates what is left.
    fn unfinished(&self) -> Option<i64> {
        self.lag.map(|lag| self.queue.as_ref().map_or(lag, |queue| queue.depth))
    }
}

/// The commits to ask Kafka for.
pub(crate) struct Inquiry {
    pub(super) pair: Pair,
    pub(crate) partitions: Vec<TopicPartition>,
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    watched: BTreeMap<Pair, TrackedGroup>,
    pub(super) logs: Arc<PartitionRanges>,
}

impl Groups {
    /// Notes that the group has a receiver now. At `max_groups`, the group that has been without a
    /// receiver longest is evicted.
    pub(super) fn watch(
        &mut self,
        subscription: &Subscription,
        settings: &Monitoring,
        now: Instant,
    ) {
        for topic in subscription
            .topics
            .iter()
            .filter(|_| subscription.commits && subscription.kind != SourceKind::Schedule)
        {
            let key = (subscription.group.clone(), topic.clone());
            if self.watched.len() >= settings.max_groups && !self.watched.contains_key(&key) {
                let oldest = self.watched.iter().min_by_key(|(_, it)| it.last_seen);
                // Groups in use are never evicted, or they would keep evicting each other.
                match oldest.filter(|(_, it)| it.last_seen + IN_USE < now) {
                    Some((key, _)) => self.watched.remove(&key.clone()),
                    None => continue,
                };
            }
            let kind = ConsumerKind::of(subscription);
            let new = TrackedGroup {
                last_seen: now,
                last_asked: now,
                only: Some(BTreeSet::new()),
                lag: None,
                queue: None,
                kind,
                finished: Growth::default(),
                history: GroupHistory::default(),
            };
            let watched = self.watched.entry(key).or_insert(new);
            (watched.last_seen, watched.kind) = (now, kind);
            if subscription.competes() {
                watched.queue.get_or_insert_default();
            }
            match (subscription.seek, &mut watched.only) {
                (Some(seek), Some(only)) => _ = only.insert(seek.partition),
                (_, only) => *only = None,
            }
        }
    }

    /// Forgets the groups with no receiver within `retention`. Returns the rest, starting with the
    /// group that Kafka was asked about longest ago.
    pub(super) fn expire(&mut self, retention: Duration, now: Instant) -> Vec<Pair> {
        self.watched.retain(|_, it| now.saturating_duration_since(it.last_seen) <= retention);
        let mut rest: Vec<_> = self.watched.iter().collect();
        rest.sort_by_key(|(_, watched)| watched.last_asked);
        rest.into_iter().map(|(pair, _)| pair.clone()).collect()
    }

    /// Whether the group is a subscription's, and has no receiver on this copy of the router.
    pub(super) fn is_unused_subscription(&self, pair: &Pair, now: Instant) -> bool {
        let watched = self.watched.get(pair);
        watched
            .is_some_and(|it| it.kind == ConsumerKind::Subscription && it.last_seen + IN_USE < now)
    }

    pub(super) fn forget(&mut self, pair: &Pair) {
        self.watched.remove(pair);
    }

    /// Returns the commits that the caller must look up, or `None` if someone asked
    /// within `max_age`.
    pub(super) fn inquire(
        &mut self,
        pair: Pair,
        max_age: Duration,
        now: Instant,
    ) -> Option<Inquiry> {
        let count = self.logs.of_topic(&pair.1)?.len() as i32;
        let watched = self.watched.get_mut(&pair).filter(|it| it.last_asked + max_age <= now)?;
        watched.last_asked = now;
        let is_read =
            |&index: &i32| watched.only.as_ref().is_none_or(|it| it.contains(&index.into()));
        let partitions = (0..count).filter(is_read).map(|index| pair.1.at(index)).collect();
        Some(Inquiry { partitions, pair })
    }

    /// Computes the group's lag from `commits` at once. Later end offsets would overstate the lag.
    pub(super) fn answer(
        &mut self,
        inquiry: &Inquiry,
        commits: &StoredCommits,
        first_records: FirstRecords,
    ) {
        let lag = |partition| {
            let log = &self.logs.of(partition)?.offsets;
            Some(
                (log.end - commits.get(partition).map_or(log.start, |it| it.offset.max(log.start)))
                    .max(0),
            )
        };
        if let Some(watched) = self.watched.get_mut(&inquiry.pair) {
            watched.lag = Some(inquiry.partitions.iter().filter_map(lag).sum());
            if let Some(queue) = &mut watched.queue {
                queue.update(&inquiry.partitions, commits, first_records, &self.logs);
            }
            let logs = inquiry.partitions.iter().filter_map(|it| self.logs.of(it));
            let written: i64 = logs.map(|log| log.offsets.end).sum();
            watched.finished.read(written - watched.unfinished().unwrap_or(0), watched.last_asked);
        }
    }

    /// Adds each group's latest figures to its history.
    pub(super) fn sample(&mut self) {
        for watched in self.watched.values_mut() {
            watched.unfinished().into_iter().for_each(|it| watched.history.lags.push(it));
            watched.finished.per_second.into_iter().for_each(|it| watched.history.rates.push(it));
        }
    }

    pub(super) fn count_dead_letter(&mut self, pair: &Pair) {
        if let Some(watched) = self.watched.get_mut(pair) {
            watched.history.dead_letters += 1;
        }
    }

    pub(super) fn history(&self, of: &GroupView) -> Option<(ConsumerKind, GroupHistory)> {
        let watched = self.watched.get(&(of.group.clone(), Topic::new(&of.topic).ok()?))?;
        Some((watched.kind, watched.history.clone()))
    }

    pub(super) fn views(&self, receivers: impl Fn(&Pair) -> usize) -> Vec<GroupView> {
        let view = |(pair, watched): (&Pair, &TrackedGroup)| GroupView {
            group: pair.0.clone(),
            topic: pair.1.to_string(),
            receivers: receivers(pair),
            lag: watched.lag,
            queue: watched.lag.and(watched.queue.as_ref()).map(|it| it.view(unix_ms())),
        };
        self.watched.iter().map(view).collect()
    }
}
