//! Decides where a member starts in each partition. The queries here block.
//!
//! A start such as `latest` applies only to a group that has no commit at all. Any other group
//! reads a partition without a commit from its beginning, since that partition was added later.

use std::time::{Duration, Instant};

use router_routing::{
    Commit, CommitNote, OffsetGap, Offsets, Start, StartOrigin, StartPosition, Subscription,
    TopicIds, TopicPartition,
};

use super::preflight;
use crate::kafka::{
    ATTACH_TIMEOUT, LagClient,
    client::{Queries, QueryError},
};

const LIST_TIMEOUT: Duration = Duration::from_secs(2);
const EARLIEST_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Places {
    pub(super) places: Vec<StartPosition>,
    /// The commits that were ignored, because they belong to an earlier topic of the same name.
    pub(super) outdated: Vec<OffsetGap>,
}

impl Places {
    /// Starts from these commits instead, which Kafka may not have yet.
    pub(super) fn prefer(&mut self, commits: Vec<Commit>) {
        for Commit { partition, offset, note, .. } in commits {
            let is_same = |it: &&mut StartPosition| {
                it.partition == partition && it.note.topic_id == note.topic_id
            };
            if let Some(place) = self.places.iter_mut().find(is_same) {
                (place.offset, place.note) = (offset, note);
            }
        }
    }
}

/// What decides the start offset in a partition for which the group has no commit.
#[derive(Debug, Clone, Default)]
pub(super) struct Starts {
    /// The start offsets for a group that had no commit. They are fixed at attach, so that nothing
    /// sent after the attach is skipped.
    pub(super) chosen: Offsets,
    /// Whether a successor that found no commit could start later than the earliest record.
    pub(super) may_skip: bool,
    /// Whether a commit below `chosen` belongs to an earlier subscription. The embedded Kafka keeps
    /// such commits.
    pub(super) has_stale_commits: bool,
}

/// A start offset that does not come from a commit, and so has no ack map.
pub(in crate::kafka) fn new_place(
    partition: TopicPartition,
    offset: i64,
    origin: StartOrigin,
    ids: &TopicIds,
) -> StartPosition {
    let note = CommitNote { topic_id: ids.get(&partition.topic).copied(), ..CommitNote::default() };
    StartPosition { partition, offset, origin, note }
}

/// Finds an explicit start offset for each partition. librdkafka is never left to do that: if a
/// rebalance interrupts its search for the start or end of a log, it searches again after it has
/// begun to fetch, and jumps to what it finds.
pub(super) fn places(
    kafka: &Queries,
    partitions: Vec<TopicPartition>,
    starts: &Starts,
    ids: &TopicIds,
) -> Result<Places, QueryError> {
    let mut committed = kafka.committed(&partitions, ids, Instant::now() + ATTACH_TIMEOUT)?;
    if starts.has_stale_commits {
        committed.valid.retain(|partition, it| Some(&it.offset) >= starts.chosen.get(partition));
    }
    let is_fresh =
        |it: &&TopicPartition| !committed.valid.contains_key(it) && !starts.chosen.contains_key(it);
    let fresh: Vec<_> = partitions.iter().filter(is_fresh).cloned().collect();
    // A partition without a leader must not hold up the rest. Offset 0 leads to its start too.
    let earliest = kafka.offsets_at(&fresh, Start::Earliest, Instant::now() + EARLIEST_TIMEOUT);
    let earliest = earliest.unwrap_or_default();
    let mut found = Places { places: Vec::new(), outdated: Vec::new() };
    for partition in partitions {
        let outdated = committed.outdated.get(&partition).copied();
        let (offset, origin) =
            match (committed.valid.get(&partition), starts.chosen.get(&partition)) {
                (Some(commit), _) => (commit.offset, StartOrigin::Committed),
                (None, Some(&chosen)) => (chosen, StartOrigin::Chosen),
                (None, None) => {
                    let must_commit = starts.may_skip || outdated.is_some();
                    let origin =
                        if must_commit { StartOrigin::Chosen } else { StartOrigin::Earliest };
                    (earliest.get(&partition).copied().unwrap_or(0), origin)
                }
            };
        found.outdated.extend(outdated.map(|from| OffsetGap {
            partition: partition.clone(),
            from,
            to: offset,
        }));
        let mut place = new_place(partition, offset, origin, ids);
        let stored = committed.valid.remove(&place.partition).unwrap_or_default().note;
        place.note = CommitNote { topic_id: place.note.topic_id, ..stored };
        found.places.push(place);
    }
    Ok(found)
}

/// Commits the start offset of each partition that has no commit, and returns `None` if that fails.
/// It is for a member that may never have been assigned a partition, as when its topic is new.
pub(super) fn place_group(
    lag_client: &LagClient,
    subscription: &Subscription,
    starts: &Starts,
) -> Option<()> {
    let deadline = Instant::now() + LIST_TIMEOUT;
    let ids = lag_client.topic_ids(&subscription.topics, Duration::ZERO, deadline).ok()?;
    let kafka = lag_client.visit(&subscription.group).ok()?;
    let all = preflight::partitions(&kafka, &subscription.topics, deadline);
    let own = preflight::filtered(subscription, all.ok()?).ok().filter(|own| !own.is_empty())?;
    let mut places = places(&kafka, own, starts, &ids).ok()?.places;
    places.retain(|place| place.origin != StartOrigin::Committed);
    kafka.commit(&Vec::from_iter(places.into_iter().map(Commit::of_start))).ok()
}
