//! An offset for each partition, and its form in JSON: `{"orders":{"0":17,"1":4}}`.

use std::{collections::BTreeMap, ops::Deref};

use router_routing::{Offsets, Topic, TopicPartition};
use serde::{Deserialize, Serialize};

type ByTopic = BTreeMap<String, BTreeMap<i32, i64>>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "ByTopic", into = "ByTopic")]
pub(super) struct Positions(Offsets);

impl Positions {
    /// The partition's offset, or 0 if it has no entry: it was added later, and none of
    /// it has been read.
    pub(super) fn of(&self, partition: &TopicPartition) -> i64 {
        self.get(partition).copied().unwrap_or(0)
    }

    /// How many offsets lie between these positions and those of `ends` that are further on.
    pub(super) fn distance_to(&self, ends: &Self) -> u64 {
        let gaps = ends.iter().map(|(partition, &end)| (end - self.of(partition)).max(0));
        gaps.map(i64::unsigned_abs).fold(0, u64::saturating_add)
    }
}

impl Deref for Positions {
    type Target = Offsets;

    fn deref(&self) -> &Offsets {
        &self.0
    }
}

impl FromIterator<(TopicPartition, i64)> for Positions {
    fn from_iter<I: IntoIterator<Item = (TopicPartition, i64)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl From<Positions> for ByTopic {
    fn from(positions: Positions) -> Self {
        let mut topics = Self::new();
        for (partition, offset) in positions.0 {
            topics.entry(partition.topic.to_string()).or_default().insert(partition.index, offset);
        }
        topics
    }
}

impl TryFrom<ByTopic> for Positions {
    type Error = String;

    fn try_from(topics: ByTopic) -> Result<Self, String> {
        let mut offsets = Offsets::new();
        for (name, partitions) in topics {
            let topic = Topic::new(&name).map_err(|reason| reason.description)?;
            for (index, offset) in partitions {
                if index < 0 || offset < 0 {
                    return Err(format!("{} cannot be at offset {offset}", topic.at(index)));
                }
                offsets.insert(topic.at(index), offset);
            }
        }
        Ok(Self(offsets))
    }
}
