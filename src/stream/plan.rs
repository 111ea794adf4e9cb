//! Chooses a batch's offset ranges, and finds what Kafka has lost. It does no I/O.

use std::{fmt, num::NonZeroU64, ops::Range};

use router_actors::direct::Extents;
use router_routing::{Topic, TopicId, TopicPartition};

use super::{positions::Positions, topic_ids::Ids};

/// What Kafka holds at one moment.
pub(super) struct Holdings {
    pub(super) extents: Extents,
    pub(super) ids: Ids,
}

/// For each partition, the offsets from `from` up to, and not including, `until`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Batch {
    pub(super) from: Positions,
    pub(super) until: Positions,
    /// The ids of the topics that these offsets belong to.
    pub(super) ids: Ids,
}

/// Where the records that were read for a batch came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    AsPlanned,
    /// A topic was created anew during the read. librdkafka then goes on at the same offset of the
    /// new topic, so some records may be the new topic's, which a later batch will have too.
    Mixed,
}

impl Batch {
    /// How many offsets the batch spans. Some may hold no record, as after compaction.
    pub(super) fn offsets(&self) -> u64 {
        self.from.distance_to(&self.until)
    }

    /// The ranges that are not empty. A range that runs backwards means that data was lost.
    pub(super) fn ranges(&self) -> impl Iterator<Item = (&TopicPartition, Range<i64>)> {
        let ranges = self.until.iter().map(|(it, &until)| (it, self.from.of(it)..until));
        ranges.filter(|(_, range)| range.start != range.end)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Loss {
    Expired(TopicPartition, Range<i64>),
    Shrunk { partition: TopicPartition, reached: i64, end: i64 },
    Gone(TopicPartition),
    Recreated { topic: Topic, old: TopicId, new: TopicId },
}

impl Loss {
    /// Whether the loss may be false: a broker that has just started or become
    /// leader can report it.
    pub(super) fn may_be_stale_news(&self) -> bool {
        !matches!(self, Self::Expired(..))
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expired(partition, Range { start, end }) => write!(
                f,
                "offsets {start} to {} of {partition} were deleted before they were read",
                end - 1
            ),
            Self::Shrunk { partition, reached, end } => write!(
                f,
                "{partition} had reached offset {reached} and now ends at {end}: it was \
                 truncated, or its topic was created anew"
            ),
            Self::Gone(partition) => write!(f, "{partition} no longer exists"),
            Self::Recreated { topic, old, new } => write!(
                f,
                "topic {topic} was deleted and created anew: its id was {old}, and is now {new}"
            ),
        }
    }
}

/// A loss for each topic whose id is no longer the `known` one.
pub(super) fn recreations<'a>(known: &'a Ids, now: &'a Ids) -> impl Iterator<Item = Loss> {
    known.recreated(now).map(|it| Loss::Recreated {
        topic: it.clone(),
        old: known[it],
        new: now[it],
    })
}

/// What Kafka still has of the range `wanted`. The rest is added to `losses`.
pub(super) fn remainder(
    partition: &TopicPartition,
    wanted: Range<i64>,
    extents: &Extents,
    losses: &mut Vec<Loss>,
) -> Range<i64> {
    let Some(held) = extents.get(partition) else {
        losses.push(Loss::Gone(partition.clone()));
        return 0..0;
    };
    let expired = wanted.start..held.start.min(wanted.end);
    if !expired.is_empty() {
        losses.push(Loss::Expired(partition.clone(), expired));
    }
    let (reached, end) = (wanted.start.max(wanted.end), held.end.min(wanted.end));
    if end < reached {
        losses.push(Loss::Shrunk { partition: partition.clone(), reached, end });
    }
    wanted.start.max(held.start).min(end)..end
}

/// The batch that follows `position`: all that Kafka has, but nothing past `target`, and no more
/// than `limit` offsets. Lost data is skipped and added to `losses`. A topic whose id differs from
/// that in `ids` is read from its beginning.
pub(super) fn next_batch(
    position: &Positions,
    ids: &Ids,
    holdings: &Holdings,
    target: Option<&Positions>,
    limit: Option<NonZeroU64>,
    losses: &mut Vec<Loss>,
) -> Batch {
    let extents = &holdings.extents;
    losses.extend(recreations(ids, &holdings.ids));
    let kept = position.iter().filter(|(it, _)| !ids.is_recreated(&it.topic, &holdings.ids));
    let position: Positions =
        kept.map(|(partition, &offset)| (partition.clone(), offset)).collect();
    let gone = position.keys().filter(|partition| !extents.contains_key(partition));
    losses.extend(gone.cloned().map(Loss::Gone));
    let (mut starts, mut backlogs) = (Vec::new(), Vec::new());
    for (partition, held) in extents {
        let left = remainder(partition, position.of(partition)..held.end, extents, losses);
        let end = target.map_or(left.end, |it| it.of(partition).clamp(left.start, left.end));
        starts.push((partition.clone(), left.start));
        backlogs.push(end.abs_diff(left.start));
    }
    let sizes = shares(&backlogs, limit.map_or(u64::MAX, NonZeroU64::get));
    let ends = starts.iter().zip(sizes);
    let until = ends.map(|((it, start), size)| (it.clone(), start.saturating_add_unsigned(size)));
    let ids = holdings.ids.or(ids).only(|topic| extents.contains_key(&topic.at(0)));
    Batch { until: until.collect(), from: starts.into_iter().collect(), ids }
}

/// Divides `limit` in proportion to the backlogs. If `limit` is large enough, each backlog gets one
/// offset first, so that a quiet partition does not wait for ever behind a busy one.
fn shares(backlogs: &[u64], limit: u64) -> Vec<u64> {
    let waiting = backlogs.iter().filter(|&&backlog| backlog > 0).count() as u64;
    let least = u64::from(waiting <= limit);
    let rest = |backlog: u64| u128::from(backlog.saturating_sub(least));
    let mut total: u128 = backlogs.iter().copied().map(rest).sum();
    let mut left = u128::from(limit - waiting * least).min(total);
    let share = |&backlog: &u64| {
        let share = (left * rest(backlog)).checked_div(total).unwrap_or(0);
        (left, total) = (left - share, total - rest(backlog));
        backlog.min(least) + share as u64
    };
    backlogs.iter().map(share).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use router_routing::TopicIds;

    use super::*;

    fn at(index: i32) -> TopicPartition {
        Topic::new("t").unwrap().at(index)
    }

    fn numbered<T, C: FromIterator<(TopicPartition, T)>>(all: impl IntoIterator<Item = T>) -> C {
        (0..).map(at).zip(all).collect()
    }

    fn id(byte: u8) -> Ids {
        TopicIds::from([(at(0).topic, TopicId([byte; 16]))]).into()
    }

    #[test]
    fn a_limit_is_shared_by_backlog_and_starves_no_partition() {
        assert_eq!(shares(&[301, 0, 101], 42), [31, 0, 11]);
        assert_eq!(shares(&[1, 1_000_000, 1], 10), [1, 8, 1]);
        assert_eq!(shares(&[i64::MAX as u64; 3], u64::MAX), [u64::MAX / 3; 3]);
    }

    #[test]
    fn each_kind_of_loss_is_named_and_stepped_over() {
        let (position, extents) = (numbered([2, 9, 4]), numbered([5..8, 0..3]));
        let mut losses = Vec::new();
        let holdings = Holdings { extents, ids: id(1) };
        let batch = next_batch(&position, &id(1), &holdings, None, None, &mut losses);
        assert_eq!(batch, Batch { from: numbered([5, 3]), until: numbered([8, 3]), ids: id(1) });
        let shrunk = Loss::Shrunk { partition: at(1), reached: 9, end: 3 };
        assert_eq!(losses, [Loss::Gone(at(2)), Loss::Expired(at(0), 2..5), shrunk]);
    }

    #[test]
    fn a_topic_with_another_id_is_one_loss_and_is_read_from_its_beginning() {
        let holdings = Holdings { extents: numbered([0..8, 0..3]), ids: id(2) };
        let mut losses = Vec::new();
        let batch = next_batch(&numbered([2, 9, 4]), &id(1), &holdings, None, None, &mut losses);
        assert_eq!(batch, Batch { from: numbered([0, 0]), until: numbered([8, 3]), ids: id(2) });
        let (topic, old, new) = (at(0).topic, TopicId([1; 16]), TopicId([2; 16]));
        assert_eq!(losses, [Loss::Recreated { topic, old, new }]);
    }

    #[test]
    fn an_id_that_only_one_side_knows_is_kept_and_is_no_loss() {
        for (known, now) in [(Ids::default(), id(1)), (id(1), Ids::default())] {
            let holdings = Holdings { extents: numbered([0..8, 0..3]), ids: now };
            let mut losses = Vec::new();
            let batch = next_batch(&numbered([2, 3]), &known, &holdings, None, None, &mut losses);
            assert_eq!((batch.from, batch.ids, losses), (numbered([2, 3]), id(1), vec![]));
        }
    }

    #[test]
    fn a_range_that_has_wholly_expired_leaves_nothing_and_loses_only_itself() {
        let mut losses = Vec::new();
        assert!(remainder(&at(0), 2..4, &Extents::from([(at(0), 7..9)]), &mut losses).is_empty());
        assert_eq!(losses, [Loss::Expired(at(0), 2..4)]);
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn full_batches_tile_the_log_up_to_the_target(
            logs in vec((0..40_i64, 0..40_i64), 1..8),
            limit in 1..50_u64,
        ) {
            let target: Positions = numbered(logs.iter().map(|(end, _)| *end));
            let extents = numbered(logs.iter().map(|(end, later)| 0..end + later));
            let holdings = Holdings { extents, ids: id(1) };
            let (mut position, mut losses) = (Positions::default(), Vec::new());
            while let left @ 1.. = position.distance_to(&target) {
                let cap = NonZeroU64::new(limit);
                let batch =
                    next_batch(&position, &id(1), &holdings, Some(&target), cap, &mut losses);
                prop_assert_eq!(batch.offsets(), left.min(limit));
                for (partition, range) in batch.ranges() {
                    prop_assert_eq!(range.start, position.of(partition));
                    prop_assert!(range.start < range.end && range.end <= target.of(partition));
                }
                position = batch.until;
            }
            prop_assert_eq!(losses, []);
        }
    }
}
