//! One partition of a queue: which of its waiting records may go now, and to whom.
//!
//! A waiting record is in one of these places:
//!
//! | Place | It waits for |
//! |---|---|
//! | Behind an earlier record with its key | That record to be sent |
//! | `delayed` | Its redelivery delay |
//! | `ready`, in each lane that wants it | A link of that lane to have credit |
//! | `set_aside` | The link that holds its key to have credit, or to let go of the key |
//! | `unwanted` | A link with another selector |

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Instant,
};

use foldhash::HashMap;

use super::lanes::{LaneId, Lanes};
use crate::{
    consumer::{
        LinkKey,
        partition::{OpenRecord, PartitionState, Stage},
    },
    format::Format,
};

/// The fields of a record that decide its place in the backlog.
#[derive(Debug, Clone, Copy)]
pub(in crate::consumer::dispatcher) struct Status {
    key: Option<u64>,
    is_waiting: bool,
    link: Option<LinkKey>,
}

impl Status {
    pub(in crate::consumer::dispatcher) fn of(record: &OpenRecord) -> Self {
        let link = if let Stage::Sent { link, .. } = record.stage { Some(link) } else { None };
        Self { key: record.key, is_waiting: record.stage == Stage::Waiting, link }
    }
}

/// The open records that have one key.
#[derive(Debug, Default)]
struct KeyGroup {
    /// The link that has some of them unsettled, and how many.
    holder: Option<(LinkKey, usize)>,
    waiting: BTreeSet<i64>,
}

/// One lane's ready records in a partition, and how far it has been scanned for that lane.
#[derive(Debug, Default)]
pub(super) struct LaneBacklog {
    pub(super) ready: BTreeSet<i64>,
    /// No record before this offset that the lane wants has been passed over.
    pub(super) scanned_to: i64,
}

#[derive(Debug, Default)]
pub(in crate::consumer::dispatcher) struct Backlog {
    pub(super) lanes: BTreeMap<LaneId, LaneBacklog>,
    keys: HashMap<u64, KeyGroup>,
    set_aside: HashMap<LinkKey, BTreeSet<i64>>,
    pub(super) delayed: BTreeSet<(Instant, i64)>,
    pub(super) unwanted: BTreeSet<i64>,
    /// New or changed records that [`Self::file`] has yet to sort into their places.
    pub(super) unfiled: VecDeque<i64>,
    /// The size of the ack map, unless records have been finished since it was measured.
    pub(super) ack_map_size: Option<usize>,
    /// Whether the ack map is so large that no record above it may go.
    pub(super) is_full: bool,
    /// Whether a link has credit that only further records of this partition can use.
    pub(in crate::consumer::dispatcher) is_wanted: bool,
    /// When the search may next seek back, for a lane that is behind.
    pub(super) may_rewind_at: Option<Instant>,
    /// When to recheck the records that no lane wants, while they keep the ack map full.
    pub(super) review_at: Option<Instant>,
    /// Higher for a partition that has sent a record more recently.
    pub(super) last_turn: u64,
}

impl Backlog {
    /// Updates the backlog for a changed record. `before` is `None` for a newly read record, and
    /// `after` is `None` for a finished one.
    pub(in crate::consumer::dispatcher) fn change(
        &mut self,
        offset: i64,
        before: Option<Status>,
        after: Option<Status>,
    ) {
        if before.is_some_and(|it| it.is_waiting) {
            self.lanes.values_mut().for_each(|lane| _ = lane.ready.remove(&offset));
            self.unwanted.remove(&offset);
        }
        self.unfiled.extend(after.filter(|it| it.is_waiting).map(|_| offset));
        self.ack_map_size.take_if(|_| after.is_none());
        let Some(key) = before.or(after).and_then(|it| it.key) else { return };
        let group = self.keys.entry(key).or_default();
        let (holder, first) = (group.holder.map(|(link, _)| link), group.waiting.first().copied());
        let held = group.holder.map_or(0, |(_, count)| count)
            + usize::from(after.is_some_and(|it| it.link.is_some()))
            - usize::from(before.is_some_and(|it| it.link.is_some()));
        let link = after.and_then(|it| it.link).or(holder).filter(|_| held > 0);
        group.holder = link.map(|link| (link, held));
        match after.is_some_and(|it| it.is_waiting) {
            true => group.waiting.insert(offset),
            false => group.waiting.remove(&offset),
        };
        let next = group.waiting.first().copied();
        if group.holder.is_none() && next.is_none() {
            self.keys.remove(&key);
        }
        if (holder, first) != (link, next) {
            if let Some(first) = first {
                self.lanes.values_mut().for_each(|lane| _ = lane.ready.remove(&first));
                holder.and_then(|it| self.set_aside.get_mut(&it)).map(|it| it.remove(&first));
            }
            self.unfiled.extend(next);
        }
    }

    /// The link that has unsettled records with the same key as `record`.
    pub(super) fn holder(&self, record: &OpenRecord) -> Option<LinkKey> {
        Some(self.keys.get(&record.key?)?.holder?.0)
    }

    /// The waiting records with the same key as `record`, in order.
    pub(super) fn of_same_key(&self, record: &OpenRecord) -> impl Iterator<Item = i64> {
        record
            .key
            .and_then(|key| self.keys.get(&key))
            .into_iter()
            .flat_map(|it| &it.waiting)
            .copied()
    }

    /// Takes a record out of a lane. With a `holder`, it comes back when that link has credit.
    pub(super) fn set_aside(&mut self, lane: LaneId, offset: i64, holder: Option<LinkKey>) {
        self.lanes.entry(lane).or_default().ready.remove(&offset);
        holder.map(|link| self.set_aside.entry(link).or_default().insert(offset));
    }

    /// Returns up to `count` of the records set aside for a link to `unfiled`. True if there were
    /// any.
    pub(super) fn bring_back(&mut self, link: LinkKey, count: usize) -> bool {
        let Some(aside) = self.set_aside.get_mut(&link).filter(|it| !it.is_empty()) else {
            return false;
        };
        let lowest = std::iter::from_fn(|| aside.pop_first()).take(count);
        self.unfiled.extend(lowest);
        true
    }

    pub(super) fn forget_link(&mut self, link: LinkKey) {
        self.set_aside.remove(&link);
    }

    /// Finds the place of each record that has changed. Returns when the next delay is over.
    pub(super) fn file(
        &mut self,
        state: &PartitionState,
        format: Format,
        lanes: &mut Lanes,
        now: Instant,
    ) -> Option<Instant> {
        while self.delayed.first().is_some_and(|&(due, _)| due <= now) {
            self.unfiled.extend(self.delayed.pop_first().map(|(_, offset)| offset));
        }
        while let Some(offset) = self.unfiled.pop_front() {
            let may_go = |record: &&OpenRecord| {
                record.stage == Stage::Waiting
                    && self.of_same_key(record).next().is_none_or(|first| first == offset)
                    && !self.unwanted.contains(&offset)
            };
            let Some(record) = state.get(offset).filter(may_go) else { continue };
            if let Some(due) = record.due.filter(|&due| due > now) {
                self.delayed.insert((due, offset));
                continue;
            }
            let mut is_wanted = false;
            lanes.ask(&state.name, offset, format, record.body(), |id, wants| {
                let ready = &mut self.lanes.entry(id).or_default().ready;
                is_wanted |= wants;
                _ = if wants { ready.insert(offset) } else { ready.remove(&offset) };
            });
            if !is_wanted {
                // Take the record out of its key's order, so that later records with that key can
                // go to the lanes that want them.
                let status = Status::of(record);
                self.change(offset, Some(status), Some(Status { is_waiting: false, ..status }));
                self.unwanted.insert(offset);
            }
        }
        self.delayed.first().map(|&(due, _)| due)
    }

    /// Queues a waiting record to be filed again, even if no lane has wanted it so far.
    pub(super) fn reconsider(&mut self, offset: i64, record: &OpenRecord) {
        self.change(offset, Some(Status::of(record)), Some(Status::of(record)));
    }

    /// Rebuilds the backlog from the open records, after some have gone from the log.
    pub(in crate::consumer::dispatcher) fn rebuild(&mut self, state: &PartitionState) {
        *self = Self::default();
        state.from(0).for_each(|(at, record)| self.change(at, None, Some(Status::of(record))));
    }

    pub(in crate::consumer::dispatcher) fn shrink(&mut self) {
        self.keys.shrink_to(2 * self.keys.len());
        self.unfiled.shrink_to_fit();
    }

    /// The offset below which every record that a lane wants has been found.
    pub(super) fn scanned_to(&self, lane: LaneId, state: &PartitionState) -> i64 {
        self.lanes.get(&lane).map_or(0, |it| it.scanned_to).max(state.kept_to)
    }

    /// The offset from which no record is sent, because the ack map has no room to list it.
    pub(super) fn closed_from(&self, state: &PartitionState) -> i64 {
        if self.is_full { state.finished_to() } else { i64::MAX }
    }

    /// The offset of a lane's next record. It must not overtake a record that the search has yet to
    /// find for that lane.
    pub(super) fn next(&self, lane: LaneId, state: &PartitionState) -> Option<i64> {
        let before = self.scanned_to(lane, state).min(self.closed_from(state));
        self.lanes.get(&lane)?.ready.first().copied().filter(|&offset| offset < before)
    }
}
