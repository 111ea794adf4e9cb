//! Updates the figures that no single actor has: rates, end offsets and commits.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use router_routing::{FirstRecords, StoredCommits, Topic, TopicPartition};

use super::{Telemetry, groups::Pair, lock, logs::PartitionRanges};
use crate::runtime::fault;

/// How often the commits of a group with no member here are looked up; members look up their own.
/// Only a few groups are looked up in each sample, because each needs a new connection to Kafka.
const UNATTENDED_COMMITS_AGE: Duration = Duration::from_secs(10);
const UNATTENDED_PER_SAMPLE: usize = 5;

/// The topics and groups to ask Kafka about.
pub(crate) struct SampleTargets {
    pub(crate) topics: BTreeSet<Topic>,
    pub(crate) groups: Vec<Pair>,
}

impl Telemetry {
    /// Notes each link's throughput over the last `period`, and returns what to ask Kafka about.
    pub(crate) fn sample(&self, period: Duration, now: Instant) -> SampleTargets {
        let seconds = period.as_secs_f32();
        let mut topics = BTreeSet::new();
        for link in self.links.all() {
            let mut activity = link.activity();
            let count = activity.messages - activity.messages_at_sample;
            activity.messages_at_sample = activity.messages;
            activity.rates.push(count as f32 / seconds.max(f32::EPSILON));
            let member = activity.member.clone();
            drop(activity);
            if let Some(member) = member {
                fault::panic_if_wanted("registry", member.subscription.group.as_bytes());
                lock(&self.groups).watch(&member.subscription, &self.settings, now);
                topics.extend(member.subscription.topics.iter().cloned());
            }
        }
        let groups = lock(&self.groups).expire(self.settings.group_retention, now);
        topics.extend(groups.iter().map(|(_, topic)| topic.clone()));
        topics.extend(lock(&self.topics).lately_shown(now));
        lock(&self.groups).sample();
        SampleTargets { topics, groups }
    }

    /// Refreshes the offset ranges of `topics`. `ask` returns the range of each
    /// partition of a topic.
    pub(crate) fn update_logs(
        &self,
        topics: BTreeSet<Topic>,
        ask: impl Fn(&Topic) -> Option<Vec<Option<Range<i64>>>>,
    ) {
        let before = Arc::clone(&lock(&self.groups).logs);
        let mut logs = PartitionRanges::default();
        for topic in topics {
            let found = ask(&topic);
            logs.add(topic, found, &before, Instant::now());
        }
        lock(&self.topics).surveyed(&logs, Instant::now());
        lock(&self.groups).logs = Arc::new(logs);
    }

    /// Refreshes the lag of the groups that are due. `ask` returns a group's commits in
    /// some partitions. A subscription that `is_deleted` is forgotten.
    pub(crate) fn update_commits(
        &self,
        groups: Vec<Pair>,
        ask: impl Fn(&str, &[TopicPartition]) -> Option<StoredCommits>,
        is_deleted: impl Fn(&str, &Topic) -> bool,
    ) {
        let inquire =
            |pair| lock(&self.groups).inquire(pair, UNATTENDED_COMMITS_AGE, Instant::now());
        for inquiry in groups.into_iter().filter_map(inquire).take(UNATTENDED_PER_SAMPLE) {
            let is_unused =
                lock(&self.groups).is_unused_subscription(&inquiry.pair, Instant::now());
            if is_unused && is_deleted(&inquiry.pair.0, &inquiry.pair.1) {
                lock(&self.groups).forget(&inquiry.pair);
            } else if let Some(commits) = ask(&inquiry.pair.0, &inquiry.partitions) {
                lock(&self.groups).answer(&inquiry, &commits, FirstRecords::new());
            }
        }
    }
}
