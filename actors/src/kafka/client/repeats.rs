//! Recognises a record that librdkafka returns twice in a row.
//!
//! At a rebalance, librdkafka's own thread pauses every partition, and notes the offset at which to
//! resume. It can do so after a poll has taken a record, and before that poll has advanced the
//! offset. The record then comes again, which would look as if the log had been truncated.

use std::collections::BTreeMap;

use router_routing::TopicPartition;

use super::record_queue::{LeaderEpoch, Polled};

#[derive(Default)]
pub(super) struct Repeats {
    /// Each partition's last record. One that replaces it after a truncation has another epoch.
    last: BTreeMap<TopicPartition, (i64, LeaderEpoch)>,
}

impl Repeats {
    /// Returns `polled`, unless it is the record that its partition gave just before.
    pub(super) fn filter(&mut self, polled: Polled, epoch: LeaderEpoch) -> Option<Polled> {
        match &polled {
            Polled::End(partition, _) => self.forget(partition),
            Polled::Record(fetched) => {
                let place = (fetched.offset, epoch);
                match self.last.get_mut(&fetched.partition) {
                    Some(last) if *last == place => return None,
                    Some(last) => *last = place,
                    None => _ = self.last.insert(fetched.partition.clone(), place),
                }
            }
        }
        Some(polled)
    }

    /// Call this when a partition is repositioned, since its last record may be wanted again.
    pub(super) fn forget(&mut self, partition: &TopicPartition) {
        self.last.remove(partition);
    }
}

#[cfg(test)]
mod tests {
    use router_routing::{Fetched, Record, Topic};

    use super::*;

    fn partition(index: i32) -> TopicPartition {
        Topic::new("orders").unwrap().at(index)
    }

    fn passes(repeats: &mut Repeats, index: i32, offset: i64, epoch: LeaderEpoch) -> bool {
        let (partition, record, schemas) =
            (partition(index), Record::default(), Default::default());
        let fetched = Fetched { partition, offset, timestamp: None, record, schemas };
        repeats.filter(Polled::Record(fetched), epoch).is_some()
    }

    #[test]
    fn a_record_that_comes_twice_is_dropped_though_another_partition_came_between() {
        let repeats = &mut Repeats::default();
        let passed =
            [(0, 6), (0, 7), (1, 7), (0, 7), (0, 8)].map(|(at, n)| passes(repeats, at, n, 0));
        assert_eq!(passed, [true, true, true, false, true]);
    }

    #[test]
    fn an_offset_comes_again_after_a_truncation_a_seek_or_the_partitions_end() {
        let repeats = &mut Repeats::default();
        assert!(passes(repeats, 0, 0, 3) && passes(repeats, 0, 0, 4));
        repeats.forget(&partition(0));
        assert!(passes(repeats, 0, 0, 4));
        assert!(repeats.filter(Polled::End(partition(0), 0), -1).is_some());
        assert!(passes(repeats, 0, 0, 4));
    }
}
