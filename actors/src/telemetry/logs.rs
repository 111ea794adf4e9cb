//! The offset ranges that Kafka last reported for the topics that receivers read.

use std::{collections::BTreeMap, ops::Range, time::Instant};

use router_routing::{Topic, TopicPartition};

#[derive(Debug, Clone, Default)]
pub(super) struct PartitionRange {
    /// The offsets that the partition held when it last had a leader.
    pub(super) offsets: Range<i64>,
    pub(super) leaderless_since: Option<Instant>,
}

#[derive(Debug, Default)]
pub(super) struct PartitionRanges(BTreeMap<Topic, Vec<PartitionRange>>);

impl PartitionRanges {
    /// The topic's partitions: empty if it does not exist, and `None` if Kafka has not been asked.
    pub(super) fn of_topic(&self, topic: &Topic) -> Option<&[PartitionRange]> {
        self.0.get(topic).map(Vec::as_slice)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&Topic, &Vec<PartitionRange>)> {
        self.0.iter()
    }

    pub(super) fn of(&self, partition: &TopicPartition) -> Option<&PartitionRange> {
        self.of_topic(&partition.topic)?.get(usize::try_from(partition.index).ok()?)
    }

    /// Adds the offset ranges `found` for a topic. Where Kafka gave none, those in
    /// `before` are kept.
    pub(super) fn add(
        &mut self,
        topic: Topic,
        found: Option<Vec<Option<Range<i64>>>>,
        before: &Self,
        now: Instant,
    ) {
        let merge = |(index, offsets): (i32, Option<Range<i64>>)| match offsets {
            Some(offsets) => PartitionRange { offsets, leaderless_since: None },
            None => {
                let last = before.of(&topic.at(index)).cloned().unwrap_or_default();
                PartitionRange { leaderless_since: last.leaderless_since.or(Some(now)), ..last }
            }
        };
        let logs = found.map(|found| (0..).zip(found).map(merge).collect());
        if let Some(logs) = logs.or_else(|| before.0.get(&topic).cloned()) {
            self.0.insert(topic, logs);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_partition_keeps_its_offsets_and_the_time_at_which_it_lost_its_leader() {
        let (topic, start) = (Topic::new("t").unwrap(), Instant::now());
        let surveys = [
            Some(vec![Some(0..5), Some(0..5)]),
            Some(vec![None, Some(0..6)]),
            None,
            Some(vec![None, Some(0..7)]),
        ];
        let logs =
            (0..).zip(surveys).fold(PartitionRanges::default(), |before, (second, found)| {
                let mut logs = PartitionRanges::default();
                logs.add(topic.clone(), found, &before, start + Duration::from_secs(second));
                logs
            });
        let found =
            logs.of_topic(&topic).unwrap().iter().map(|it| (it.offsets.end, it.leaderless_since));
        assert_eq!(Vec::from_iter(found), [(5, Some(start + Duration::from_secs(1))), (7, None)]);
    }
}
