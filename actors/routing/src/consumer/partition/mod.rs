//! One partition that a consumer has: its unfinished records, and how far it has been read.

mod commits;
mod reading;
mod record;

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Range,
};

use rangemap::RangeSet;
use router_protocol::Sequence;

use self::commits::Commits;
pub use self::commits::{Commit, Guarantee};
pub(super) use self::record::{OVERHEAD_BYTES, OpenRecord, Stage};
use crate::{CommitNote, CountRun, TopicPartition};

/// Why reading starts where it does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StartOrigin {
    /// The group's committed offset.
    Committed,
    /// The earliest record, where the partition's next owner would start too.
    Earliest,
    /// The receiver named the offset, and the group's commit follows.
    Sought,
    /// An offset chosen at attach, such as the end of the log. It is committed before anything is
    /// sent, so that the partition's next owner starts no later.
    Chosen,
}

/// Where to start reading a partition.
#[derive(Debug, Clone)]
pub struct StartPosition {
    pub partition: TopicPartition,
    pub offset: i64,
    pub origin: StartOrigin,
    /// The topic's id, and the ack map of the group's commit.
    pub note: CommitNote,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Progress {
    pub partition: TopicPartition,
    /// The first offset that has not been read.
    pub position: i64,
    pub first_unfinished: Option<i64>,
}

/// A jump in the offsets that Kafka delivered. A forward gap is harmless, unless the log now begins
/// after `from`. A backward gap means that the log was truncated or the topic recreated.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OffsetGap {
    pub partition: TopicPartition,
    pub from: i64,
    pub to: i64,
}

/// The memory that a partition's open records use, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Weights {
    pub(super) all: usize,
    /// The part used by records that wait to be offered and have their bodies.
    pub(super) waiting: usize,
    pub(super) annotations: usize,
}

#[derive(Debug)]
pub(super) struct PartitionState {
    pub(super) name: TopicPartition,
    /// The open records (read and not finished), by offset. Finished records are forgotten, so
    /// memory does not grow behind a record that stays open.
    records: Sequence<OpenRecord>,
    /// The finished offsets above the first unfinished record. Only a queue adds to this set.
    finished: RangeSet<i64>,
    pub(super) is_queue: bool,
    /// Records from this offset on have never been offered. `i64::MAX` in a queue, whose records
    /// are sent in any order.
    first_fresh: i64,
    /// The waiting records below `first_fresh`: those to be redelivered or, in a queue, all.
    returned: BTreeSet<i64>,
    /// Records whose bodies were dropped and must now be fetched again.
    bodiless: BTreeSet<i64>,
    /// Every record before this offset has been read.
    pub(super) read_to: i64,
    /// Every unfinished record before this offset is in `records`. It is below `read_to` once a
    /// queue has passed over a record that no selector matches.
    pub(super) kept_to: i64,
    /// The next offset to scan for records. It is below `read_to` while a queue is scanned again.
    pub(super) scan_at: i64,
    /// The offset just after the last record that the scan found.
    record_end: i64,
    /// Whether the log has lost an open record, or was truncated, since this flag was cleared.
    pub(super) has_lost_records: bool,
    /// The offset that Kafka will give next. It differs from `scan_at` while bodies are read again.
    position: i64,
    /// Delivery counts from the commit, for records that are yet to be read.
    inherited: VecDeque<CountRun>,
    /// How many open records have a delivery count.
    counted: usize,
    /// How many open records are unsettled on a link.
    pub(super) unsettled: usize,
    pub(super) weights: Weights,
    pub(super) commits: Commits,
}

impl PartitionState {
    /// `epoch` distinguishes this assignment of the partition from earlier and later ones.
    pub(super) fn new(
        place: StartPosition,
        epoch: u64,
        guarantee: Option<Guarantee>,
        is_queue: bool,
    ) -> Self {
        // An at-most-once queue commits single records ahead (`claims`), not a range of offsets.
        let guarantee = guarantee.map(|it| if is_queue { Guarantee::AtLeastOnce } else { it });
        Self {
            commits: Commits::new(&place, epoch, guarantee),
            finished: place.note.finished,
            is_queue,
            kept_to: place.offset,
            scan_at: place.offset,
            record_end: place.offset,
            has_lost_records: false,
            records: Sequence::default(),
            first_fresh: if is_queue { i64::MAX } else { place.offset },
            returned: BTreeSet::new(),
            bodiless: BTreeSet::new(),
            read_to: place.offset,
            position: place.offset,
            inherited: place.note.counts.into(),
            counted: 0,
            unsettled: 0,
            weights: Weights::default(),
            name: place.partition,
        }
    }

    /// The waiting record to send next. It has the lowest offset, so redeliveries go first.
    pub(super) fn next_waiting(&self) -> Option<(i64, &OpenRecord)> {
        match self.returned.first() {
            Some(&offset) => Some((offset, self.get(offset)?)),
            None => self.from(self.first_fresh).next(),
        }
    }

    /// The offsets of all waiting records, in order.
    pub(super) fn waiting(&self) -> impl Iterator<Item = i64> {
        self.returned.iter().copied().chain(self.from(self.first_fresh).map(|(offset, _)| offset))
    }

    /// For a queue: the offsets of the waiting records, highest first.
    pub(super) fn waiting_from_last(&self) -> impl ExactSizeIterator<Item = i64> {
        self.returned.iter().rev().copied()
    }

    pub(super) fn has_returned(&self) -> bool {
        !self.returned.is_empty()
    }

    pub(super) fn get(&self, offset: i64) -> Option<&OpenRecord> {
        self.records.get(key(offset))
    }

    pub(super) fn from(&self, offset: i64) -> impl Iterator<Item = (i64, &OpenRecord)> {
        self.records.from(key(offset)).map(|(offset, record)| (offset.cast_signed(), record))
    }

    pub(super) fn first(&self) -> Option<(i64, &OpenRecord)> {
        self.records.first().map(|(offset, record)| (offset.cast_signed(), record))
    }

    /// Changes a record. Every change goes through here, to keep the offset sets and totals right.
    /// Of the records that were never offered, only the first may leave [`Stage::Waiting`].
    pub(super) fn update<T>(
        &mut self,
        offset: i64,
        change: impl FnOnce(&mut OpenRecord) -> T,
    ) -> Option<T> {
        let record = self.records.get_mut(key(offset))?;
        let before = record.summary();
        let result = change(record);
        let after = record.summary();
        self.leave(offset, before);
        if !after.is_waiting {
            self.first_fresh = self.first_fresh.max(offset.saturating_add(1));
        }
        self.enter(offset, after);
        Some(result)
    }

    /// Forgets a record, so that commits may pass it.
    pub(super) fn finish(&mut self, offset: i64) -> Option<OpenRecord> {
        let record = self.records.remove(key(offset))?;
        self.leave(offset, record.summary());
        self.commits.claims.remove(&offset);
        self.note_finished(record.covers_from..offset + 1);
        Some(record)
    }

    fn note_finished(&mut self, offsets: Range<i64>) {
        let floor = self.first().map_or(self.kept_to, |(first, _)| first.min(self.kept_to));
        if self.is_queue && floor < offsets.end {
            self.finished.insert(offsets);
        }
        if self.finished.first().is_some_and(|run| run.start < floor) {
            self.finished.remove(i64::MIN..floor);
        }
    }

    /// The offset just after the highest finished record above the commit, or 0 if there is none.
    pub(super) fn finished_to(&self) -> i64 {
        self.finished.last().map_or(0, |run| run.end)
    }

    pub(super) fn progress(&self) -> Progress {
        let first_unfinished = Some(self.first_unfinished()).filter(|&it| it < self.read_to);
        Progress { partition: self.name.clone(), position: self.read_to, first_unfinished }
    }

    /// Frees the spare capacity left by a burst of records.
    pub(super) fn shrink(&mut self) {
        self.records.shrink();
    }

    fn enter(&mut self, offset: i64, it: record::Summary) {
        self.weights.all += it.weight;
        self.weights.annotations += it.annotation_bytes;
        self.counted += usize::from(it.is_counted);
        self.unsettled += usize::from(it.is_sent);
        if it.is_waiting {
            self.weights.waiting += if it.has_body { it.weight } else { 0 };
            self.returned.extend((offset < self.first_fresh).then_some(offset));
        }
        self.bodiless.extend(it.needs_body.then_some(offset));
    }

    fn leave(&mut self, offset: i64, it: record::Summary) {
        self.weights.all -= it.weight;
        self.weights.annotations -= it.annotation_bytes;
        self.counted -= usize::from(it.is_counted);
        self.unsettled -= usize::from(it.is_sent);
        if it.is_waiting {
            self.weights.waiting -= if it.has_body { it.weight } else { 0 };
            self.returned.remove(&offset);
        }
        if it.needs_body {
            self.bodiless.remove(&offset);
        }
    }
}

/// Kafka gives no negative offset.
fn key(offset: i64) -> u64 {
    offset.cast_unsigned()
}
