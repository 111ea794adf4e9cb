//! Takes records from Kafka, and decides which partitions are fetched.
//!
//! All partitions share the consumer's one prefetch queue, which is read while any link has credit
//! and no record to send. Records for other links then pile up here, so their partitions are
//! paused.

use std::{
    cmp::max_by_key,
    time::{Duration, Instant},
};

use super::{Dispatcher, Ownership, Partition, pause_delay::DRAINED_BYTES};
use crate::{Fetched, TopicPartition, consumer::OffsetGap};

/// How many bytes may wait in one partition while memory is ample. A pause throws away what Kafka
/// has sent ahead, so this is the size of a whole fetch.
const AMPLE_BUFFER_BYTES: usize = 1024 * 1024;

/// How many bytes may wait for one link while memory is scarce.
const SCARCE_BUFFER_BYTES: usize = 64 * 1024;

/// A fast link may buffer as many bytes as it consumes in this time. That covers the delay after a
/// pause, when the next fetch must wait for the one in flight to end.
const PACE_WINDOW: Duration = Duration::from_millis(500);

/// How much of the memory for all receivers is in use, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Memory {
    pub used: usize,
    pub limit: usize,
}

impl Default for Memory {
    fn default() -> Self {
        Self { used: 0, limit: usize::MAX }
    }
}

impl Memory {
    /// Whether sent records keep their bodies. A kept body only saves a fetch on redelivery, so
    /// these bodies are the first thing to give up.
    pub(in crate::consumer) fn may_keep_sent_bodies(self) -> bool {
        self.used < self.limit / 4
    }

    pub fn is_ample(self) -> bool {
        self.used < self.limit / 2
    }

    pub(in crate::consumer) fn is_used_up(self) -> bool {
        self.used >= self.limit
    }
}

/// What the Kafka consumer is to do with a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FetchChange {
    Pause,
    /// Fetch from this offset, and drop what was prefetched from any other.
    ResumeAt(i64),
}

#[derive(Debug, Default)]
pub(super) struct Fetch {
    /// Whether the partition's records are ignored until the next seek.
    pub(super) is_paused: bool,
    /// Whether the consumer has yet to be told to pause the partition.
    is_pause_due: bool,
    /// Whether Kafka has delivered a record since it last reported the partition's end.
    is_short_of_end: bool,
    /// The bytes sent in the last complete [`PACE_WINDOW`]. The next two fields track the current
    /// one.
    pace: usize,
    window: Option<Instant>,
    sent_in_window: usize,
}

impl Fetch {
    pub(super) fn note_sent(&mut self, bytes: usize) {
        self.sent_in_window += bytes;
    }

    fn update_pace(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(*self.window.get_or_insert(now));
        if elapsed >= PACE_WINDOW {
            let sent = std::mem::take(&mut self.sent_in_window) as f64;
            (self.pace, self.window) =
                ((sent * PACE_WINDOW.div_duration_f64(elapsed)) as usize, Some(now));
        }
    }
}

impl Dispatcher {
    pub fn set_memory(&mut self, memory: Memory) {
        if std::mem::replace(&mut self.memory, memory).is_used_up() && !memory.is_used_up() {
            self.to_serve.extend(self.active_links());
        }
    }

    /// The memory that all open records use, in bytes.
    pub fn weight(&self) -> usize {
        self.partitions.values().map(|it| it.state.weights.all).sum()
    }

    /// The memory used by the records that wait to be offered, in bytes.
    pub fn waiting_weight(&self) -> usize {
        self.partitions.values().map(|it| it.state.weights.waiting).sum()
    }

    /// Whether Kafka's next record is of use now. If not, it is left in the consumer's queue.
    pub fn wants_records(&self) -> bool {
        (!self.hungry.is_empty() || !self.refused.is_empty()) && !self.pause_delay.is_waiting()
    }

    /// Whether to read records that no link wants yet, until `bytes` of them are waiting.
    pub fn may_read_ahead(&self, bytes: usize) -> bool {
        bytes > 0 && !self.pause_delay.is_waiting() && self.waiting_weight() < bytes
    }

    /// Takes Kafka's next record. Returns false once the partition's buffer is full.
    pub fn take(&mut self, fetched: Fetched, now: Instant) -> bool {
        let name = fetched.partition.clone();
        let is_unwanted = self.is_unwanted(&name);
        let limit = self.partitions.get(&name).map_or(0, |it| self.buffer_limit(it));
        let Some(partition) = self.partitions.get_mut(&name).filter(|it| it.is_fetched()) else {
            return true;
        };
        if is_unwanted {
            (partition.fetch.is_paused, partition.fetch.is_pause_due) = (true, true);
            self.touched.insert(name);
            return false;
        }
        partition.fetch.is_short_of_end = true;
        let gap = match self.is_queue {
            true => partition.search(fetched, &mut self.lanes, limit / 4, now),
            false => partition.state.take(fetched, now, |_, _| true),
        };
        let has_room = partition.state.weights.waiting <= limit;
        let link = partition.loan.link;
        self.mark_changed_with(&name, link);
        self.note_gap(&name, gap);
        has_room
    }

    /// Notes that the partition ends at `offset`, and that Kafka has delivered all records before
    /// it.
    pub fn reached_end(&mut self, name: &TopicPartition, offset: i64) {
        if let Some(partition) = self.partitions.get_mut(name).filter(|it| it.is_fetched()) {
            partition.state.log_ends_at(offset);
            self.reach(name, offset);
        }
    }

    fn reach(&mut self, name: &TopicPartition, offset: i64) {
        if let Some(partition) = self.partitions.get_mut(name).filter(|it| it.is_fetched()) {
            partition.fetch.is_short_of_end = false;
            let (from, gap) = (partition.state.scan_at, partition.state.reach(offset));
            if self.is_queue {
                partition.note_searched(from, &[]);
            }
            self.mark_changed(name);
            self.note_gap(name, gap);
        }
    }

    /// The partitions in which Kafka has delivered a record since it last reported the end. Only in
    /// these is the consumer's position sure to belong to the current assignment.
    pub fn partitions_short_of_end(&self) -> Vec<TopicPartition> {
        let short = self.partitions.iter().filter(|(_, it)| it.fetch.is_short_of_end);
        short.map(|(name, _)| name.clone()).collect()
    }

    /// The consumer has gone past the markers of transactions, up to `offset`.
    pub fn passed_markers(&mut self, name: &TopicPartition, offset: i64) {
        if self.partitions.get(name).is_some_and(|it| it.state.read_to < offset) {
            self.reach(name, offset);
        }
    }

    pub fn poll_fetch_change(&mut self, now: Instant) -> Option<(TopicPartition, FetchChange)> {
        self.pause_delay.advance(now);
        while let Some(name) = self.touched.pop_first() {
            let Some(limit) = self.partitions.get(&name).map(|it| self.buffer_limit(it)) else {
                continue;
            };
            let (others_want_records, is_unwanted) =
                (self.wants_records(), self.is_unwanted(&name));
            let has_refused = self.has_refused_in(&name);
            let is_crowded = self.is_crowded(&self.partitions[&name]);
            let may_drain = self.may_drain_soon(&self.partitions[&name]);
            let Some(partition) = self.partitions.get_mut(&name) else { continue };
            let room = if partition.fetch.is_paused { limit / 2 } else { limit };
            if partition.backlog.is_wanted && !is_crowded && partition.state.weights.waiting > room
            {
                partition.park(limit / 2);
            }
            let Partition { state, ownership, fetch, .. } = partition;
            if state.weights.waiting <= limit.saturating_sub(DRAINED_BYTES) {
                self.pause_delay.drained(&name, now);
            }
            // A revoked partition is read only for the bodies that its dead letters need.
            if *ownership == Ownership::Suspended
                || (*ownership == Ownership::Revoked && !has_refused)
            {
                continue;
            }
            fetch.update_pace(now);
            let has_room = state.weights.waiting <= room && !is_crowded;
            let may_fetch = has_refused || state.is_stuck_without_body() || has_room;
            let is_pause_due = std::mem::take(&mut fetch.is_pause_due);
            if may_fetch && !is_unwanted && (fetch.is_paused || state.wanted_seek().is_some()) {
                fetch.is_paused = false;
                return Some((name, FetchChange::ResumeAt(state.seek())));
            }
            let is_in_the_way = !may_fetch && !fetch.is_paused && others_want_records;
            if is_in_the_way
                && may_drain
                && let Some(until) = self.pause_delay.wait_for(&name, now)
            {
                self.timers.insert((until, name));
            } else if is_pause_due || is_in_the_way {
                fetch.is_paused = true;
                return Some((name, FetchChange::Pause));
            }
        }
        None
    }

    /// Whether a partition's link has been taking its records, and has no room for more just now.
    fn may_drain_soon(&self, Partition { fetch, loan, .. }: &Partition) -> bool {
        self.memory.is_ample()
            && fetch.pace + fetch.sent_in_window > 0
            && loan.link.is_some_and(|key| self.room(key) == 0)
    }

    /// Whether a partition must not be read, because memory is scarce and no link has credit for
    /// it.
    fn is_unwanted(&self, name: &TopicPartition) -> bool {
        let is_wanted = |it: &Partition| match self.is_queue {
            true => it.backlog.is_wanted || it.state.awaits_body(),
            false => it.loan.link.is_some_and(|key| self.room(key) > 0),
        };
        !self.memory.is_ample()
            && !self.partitions.get(name).is_some_and(is_wanted)
            && !self.has_refused_in(name)
    }

    fn has_refused_in(&self, name: &TopicPartition) -> bool {
        self.refused.range((name.clone(), 0)..).next().is_some_and(|((it, _), _)| it == name)
    }

    /// The consumer could not carry out a change. It is asked again after `retry_at`.
    pub fn fetch_change_failed(&mut self, name: TopicPartition, retry_at: Instant) {
        if let Some(partition) = self.partitions.get_mut(&name) {
            partition.fetch.is_paused = true;
            self.timers.insert((retry_at, name));
        }
    }

    /// Takes the offset gaps, at most one for each partition: a backward gap, or else the widest.
    pub fn take_gaps(&mut self) -> Vec<OffsetGap> {
        std::mem::take(&mut self.gaps).into_values().collect()
    }

    /// Whether there has been a gap backward since this was last asked.
    pub fn take_went_back(&mut self) -> bool {
        std::mem::take(&mut self.went_back)
    }

    fn note_gap(&mut self, name: &TopicPartition, gap: Option<OffsetGap>) {
        let Some(gap) = gap else { return };
        self.went_back |= gap.to < gap.from;
        self.refused.retain(|(name, offset), _| {
            self.partitions.get(name).is_some_and(|it| it.state.get(*offset).is_some())
        });
        let kept = self.gaps.remove(name).unwrap_or_else(|| gap.clone());
        let gravest = max_by_key(kept, gap, |it| (it.to < it.from, it.to.abs_diff(it.from)));
        self.gaps.insert(name.clone(), gravest);
        self.move_if_free(name);
    }

    /// How many bytes of records may wait in a partition.
    fn buffer_limit(&self, partition: &Partition) -> usize {
        let link = partition.loan.link.and_then(|key| self.links.get(&key));
        let siblings = link.map_or(self.partitions.len(), |it| it.partitions.len()).max(1);
        match self.memory.is_ample() {
            true => partition.fetch.pace.max(AMPLE_BUFFER_BYTES).min(self.limits.memory / siblings),
            false => SCARCE_BUFFER_BYTES / siblings,
        }
    }
}

impl Partition {
    /// Whether the partition's incoming records are used. They are ignored while it is suspended or
    /// paused.
    fn is_fetched(&self) -> bool {
        self.ownership != Ownership::Suspended && !self.fetch.is_paused
    }
}
