//! A queue's depth and its oldest open record, worked out from its group's commits.

use router_routing::{FirstRecords, StoredCommit, StoredCommits, TopicPartition};
use serde::Serialize;

use super::logs::PartitionRanges;

#[derive(Debug, Clone, Serialize)]
pub struct QueueView {
    /// The records that are not finished, whether or not a receiver has them.
    pub depth: i64,
    /// The largest ack map among its partitions.
    pub ack_map_bytes: usize,
    pub oldest_open: Option<OpenRecordView>,
}

#[derive(Debug, Clone, Serialize)]
pub struct OpenRecordView {
    pub partition: i32,
    pub offset: i64,
    /// The time since the record was written. `None` unless this copy has read the record.
    pub age_seconds: Option<f64>,
}

#[derive(Debug, Default)]
pub(super) struct QueueFigures {
    pub(super) depth: i64,
    ack_map_bytes: usize,
    /// The first open offset of each partition that has one.
    heads: Vec<(TopicPartition, i64)>,
    /// Each partition's first open record, as a member reported it. An entry outlives that member,
    /// and is valid until the commit passes it.
    first_records: FirstRecords,
}

impl QueueFigures {
    pub(super) fn update(
        &mut self,
        partitions: &[TopicPartition],
        commits: &StoredCommits,
        first_records: FirstRecords,
        logs: &PartitionRanges,
    ) {
        self.first_records.extend(first_records);
        (self.depth, self.ack_map_bytes, self.heads) = (0, 0, Vec::new());
        let none = StoredCommit::default();
        for (partition, log) in partitions.iter().filter_map(|it| Some((it, logs.of(it)?))) {
            let commit = commits.get(partition).unwrap_or(&none);
            let open = commit.unfinished(&log.offsets);
            self.depth += commit.count_unfinished(&log.offsets);
            self.heads.extend(open.first().map(|run| (partition.clone(), run.start)));
            let metadata = commit.note.write(partition.index, commit.offset);
            self.ack_map_bytes = self.ack_map_bytes.max(metadata.len());
        }
    }

    pub(super) fn view(&self, unix_ms: i64) -> QueueView {
        let view = |(partition, head): &(TopicPartition, i64)| {
            let first = self.first_records.get(partition).filter(|it| it.offset >= *head);
            OpenRecordView {
                partition: partition.index,
                offset: first.map_or(*head, |it| it.offset),
                age_seconds: first
                    .map(|it| unix_ms.saturating_sub(it.timestamp).max(0) as f64 / 1e3),
            }
        };
        let age = |it: &OpenRecordView| it.age_seconds.unwrap_or(-1.0);
        let oldest_open = self.heads.iter().map(view).max_by(|a, b| age(a).total_cmp(&age(b)));
        QueueView { depth: self.depth, ack_map_bytes: self.ack_map_bytes, oldest_open }
    }
}
