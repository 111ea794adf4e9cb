//! Takes records from the two consumers into the inboxes, and says where each is to read.

use std::{
    collections::btree_map::Entry::Vacant,
    ops::Range,
    time::{Duration, Instant},
};

use super::{
    Fanout, InboxId, Partition,
    inbox::{Entry, Inbox, Shared},
};
use crate::{FetchChange, Fetched, LastEvent};

/// How many bytes may wait in an inbox while memory is ample.
const INBOX_BYTES: usize = 2 * 1024 * 1024;

/// How many entries may wait in all inboxes together. Each inbox may always have [`INBOX_ENTRIES`].
const ALL_ENTRIES: usize = 200_000;
const INBOX_ENTRIES: usize = 32;

/// To get past fewer offsets than this, reading on is quicker than a seek.
const SEEK_DISTANCE: i64 = 1000;

/// How long the catch-up consumer reads on from one offset while inboxes wait at other offsets.
const TURN: Duration = Duration::from_millis(100);

/// Which of the two consumers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    Tail,
    CatchUp,
}

/// The catch-up consumer's position in one partition.
#[derive(Debug, Default)]
pub(super) struct CatchUp {
    /// The offset that the consumer delivers next, and the time of its last seek. `None` while the
    /// partition is paused.
    run: Option<(i64, Instant)>,
    /// Whether its last record was of use to no inbox.
    is_idle: bool,
}

impl Fanout {
    /// Adds a partition, unless it is known. A partition that appears while there are inboxes is
    /// read from offset 0, since all of its records are new to them.
    pub fn add_partition(&mut self, index: i32, end: i64) {
        let tail = if self.inboxes.is_empty() { end } else { 0 };
        if let Vacant(entry) = self.partitions.entry(index) {
            entry.insert(Partition { tail, catch_up: CatchUp::default(), last: None });
            self.jumps.insert(index);
            self.to_serve.extend(self.inboxes.keys());
        }
    }

    /// Forgets all offsets, after the topic was deleted and recreated. Records that wait in inboxes
    /// are still delivered.
    pub fn forget_partitions(&mut self) {
        Vec::from_iter(self.partitions.keys().copied())
            .into_iter()
            .for_each(|it| self.forget_offsets(it));
        self.partitions.clear();
        self.jumps.clear();
    }

    fn forget_offsets(&mut self, partition: i32) {
        self.partitions.entry(partition).and_modify(|it| it.last = None);
        for id in Vec::from_iter(self.inboxes.keys().copied()) {
            self.give_up_bodies(id, partition, 0..i64::MAX);
            let inbox = self.inboxes.entry(id).or_default();
            inbox.starts.remove(&partition);
            inbox.behind.remove(&partition);
            self.to_serve.insert(id);
        }
    }

    /// Prepares a partition for a new inbox that begins at `start`. Returns true if the tail
    /// consumer is already past that offset.
    pub(super) fn begin_at(&mut self, index: i32, start: i64) -> bool {
        let Some(Partition { tail, .. }) = self.partitions.get_mut(&index) else { return false };
        // The tail consumer is far behind `start`. It skips ahead so that the new inbox need not
        // wait, and the other inboxes catch up later.
        if start > *tail + SEEK_DISTANCE {
            for (&id, inbox) in self.inboxes.iter_mut().filter(|(_, it)| it.reads(index)) {
                inbox.behind.entry(index).or_insert(*tail);
                self.to_serve.insert(id);
            }
            *tail = start;
            self.jumps.insert(index);
        }
        start < *tail
    }

    pub fn wants_records(&self, reading: Reading) -> bool {
        match reading {
            Reading::Tail => !self.hungry.is_empty(),
            Reading::CatchUp => !self.catching_up.is_empty(),
        }
    }

    /// The seeks and pauses that one of the two consumers must now make, by partition.
    pub fn steer(&mut self, reading: Reading, now: Instant) -> Vec<(i32, FetchChange)> {
        if reading == Reading::CatchUp {
            return self.steer_catch_up(now);
        }
        let jumps = std::mem::take(&mut self.jumps).into_iter();
        jumps.map(|index| (index, FetchChange::ResumeAt(self.partitions[&index].tail))).collect()
    }

    /// Moves the catch-up consumer in turn among the offsets that inboxes are waiting at.
    fn steer_catch_up(&mut self, now: Instant) -> Vec<(i32, FetchChange)> {
        let mut changes = Vec::new();
        for (&index, Partition { catch_up, .. }) in &mut self.partitions {
            let needs = self.catching_up.iter().filter_map(|id| self.inboxes[id].need(index));
            let (position, since) = catch_up.run.unzip();
            let is_near =
                |need: &i64| position.is_some_and(|it| (it..it + SEEK_DISTANCE).contains(need));
            let elsewhere = needs.clone().filter(|it| !is_near(it));
            let next = elsewhere.min_by_key(|&need| (Some(need) < position, need));
            let has_turn =
                since.is_some_and(|it| now < it + TURN) && needs.clone().any(|it| is_near(&it));
            let change = match next {
                Some(need) if !has_turn => FetchChange::ResumeAt(need),
                None if catch_up.is_idle && needs.clone().next().is_none() => FetchChange::Pause,
                _ => continue,
            };
            let run =
                if let FetchChange::ResumeAt(need) = change { Some((need, now)) } else { None };
            *catch_up = CatchUp { run, is_idle: false };
            changes.push((index, change));
        }
        changes
    }

    /// Notes that the catch-up consumer has been closed.
    pub fn catch_up_stopped(&mut self) {
        self.partitions.values_mut().for_each(|it| it.catch_up = CatchUp::default());
    }

    /// Takes a consumer's next record. Returns false if the record has filled an inbox, so that the
    /// caller should serve the links before it reads on.
    pub fn take(&mut self, reading: Reading, fetched: Fetched, now: Instant) -> bool {
        let (index, offset) = (fetched.partition.index, fetched.offset);
        self.reach(reading, index, offset);
        let record = Shared::new(fetched, &self.record_weight);
        let Some(Partition { tail, catch_up, last }) = self.partitions.get_mut(&index) else {
            return true;
        };
        *last = Some(LastEvent::of(&record.fetched)).max(*last);
        let ids = match (reading, &mut catch_up.run) {
            (Reading::Tail, _) => {
                *tail = offset + 1;
                let keys = [Some(None), record.fetched.record.key.clone().map(Some)];
                Vec::from_iter(
                    keys.iter().flatten().filter_map(|it| self.by_key.get(it)).flatten().copied(),
                )
            }
            (Reading::CatchUp, Some((position, _))) => {
                *position = offset + 1;
                let is_here = |id: &&InboxId| self.inboxes[*id].need(index) == Some(offset);
                let ids = Vec::from_iter(self.catching_up.iter().filter(is_here).copied());
                catch_up.is_idle = ids.is_empty();
                ids
            }
            (Reading::CatchUp, None) => return true,
        };
        let (tail, mut has_room) = (*tail, true);
        let (mut scratch, fetched) = (std::mem::take(&mut self.scratch), &record.fetched);
        let has_selector =
            |id| self.inboxes[id].subscription.as_ref().is_some_and(|it| it.selector.is_some());
        let head = if ids.iter().any(has_selector) {
            self.policy.format.head(&mut scratch, fetched)
        } else {
            None
        };
        for id in ids {
            let inbox = &self.inboxes[&id];
            if let Some(&number) = inbox.bodiless.get(&(index, offset)) {
                let inbox = self.inboxes.entry(id).or_default();
                let entry =
                    inbox.remove(number).map(|it| Entry { record: Some(record.clone()), ..it });
                entry.into_iter().for_each(|it| inbox.insert(number, it));
                self.to_serve.insert(id);
                continue;
            }
            if reading == Reading::Tail
                && (inbox.behind.contains_key(&index) || !inbox.reads(index))
            {
                continue;
            }
            let is_wanted = inbox.starts.get(&index).is_none_or(|&start| start <= offset)
                && (inbox.key.is_none() || inbox.key == fetched.record.key)
                && inbox
                    .subscription
                    .as_ref()
                    .is_none_or(|it| it.selects_with(head.as_ref(), fetched));
            let fits = self.has_room(inbox);
            let inbox = self.inboxes.entry(id).or_default();
            if is_wanted && fits {
                inbox.push(&record, now);
                self.entries += 1;
                self.to_serve.insert(id);
            }
            let next = if is_wanted && !fits { offset } else { offset + 1 };
            self.note_position(id, index, next, tail);
            has_room &= !(is_wanted && fits) || self.has_room(&self.inboxes[&id]);
        }
        self.scratch = scratch;
        has_room
    }

    /// Notes that a consumer has no record between the last one it delivered and `offset`.
    pub fn reach(&mut self, reading: Reading, index: i32, offset: i64) {
        let Some(Partition { tail, catch_up, .. }) = self.partitions.get_mut(&index) else {
            return;
        };
        let position = match (reading, &mut catch_up.run) {
            (Reading::Tail, _) => &mut *tail,
            (Reading::CatchUp, Some((position, _))) => position,
            (Reading::CatchUp, None) => return,
        };
        let from = std::mem::replace(position, offset);
        let tail = *tail;
        match reading {
            // The log was truncated.
            Reading::Tail if offset < from => self.forget_offsets(index),
            Reading::CatchUp if offset != from => {
                // After a step back, what was to be read is no longer there.
                let passed = from..if offset > from { offset } else { i64::MAX };
                for id in Vec::from_iter(self.catching_up.iter().copied()) {
                    self.give_up_bodies(id, index, passed.clone());
                    if self.inboxes[&id].behind.get(&index).is_some_and(|it| passed.contains(it)) {
                        self.note_position(id, index, offset, tail);
                    }
                }
            }
            _ => {}
        }
    }

    /// Notes that an inbox has been given all of a partition before `next`.
    fn note_position(&mut self, id: InboxId, index: i32, next: i64, tail: i64) {
        let inbox = self.inboxes.entry(id).or_default();
        let was_behind = match next < tail {
            true => inbox.behind.insert(index, next).is_some(),
            false => inbox.behind.remove(&index).is_some(),
        };
        if next > tail {
            inbox.starts.insert(index, next);
        }
        if was_behind != (next < tail) {
            self.to_serve.insert(id);
        }
    }

    /// Kafka no longer has these records, so the entries that wait for them are dropped.
    fn give_up_bodies(&mut self, id: InboxId, index: i32, offsets: Range<i64>) {
        let inbox = self.inboxes.entry(id).or_default();
        let gone = inbox.bodiless.range((index, offsets.start)..(index, offsets.end));
        for number in Vec::from_iter(gone.map(|(_, &number)| number)) {
            self.entries -= usize::from(inbox.remove(number).is_some());
            self.to_serve.insert(id);
        }
    }

    fn has_room(&self, inbox: &Inbox) -> bool {
        let entries = (ALL_ENTRIES / self.inboxes.len()).max(INBOX_ENTRIES);
        let is_queue = inbox.subscription.is_none();
        match self.memory.is_ample() {
            // No link's selector matches what waits in this queue, and a match may come later in
            // the log, so the queue gets more room.
            true if inbox.is_hungry && is_queue => inbox.weight < self.limits.memory,
            true => inbox.weight < INBOX_BYTES.min(self.limits.memory) && inbox.len() < entries,
            false => inbox.is_hungry && inbox.weight < INBOX_BYTES / 32,
        }
    }

    /// Notes which of the two consumers an inbox needs records from, after its links were served.
    pub(super) fn note_appetite(&mut self, id: InboxId) {
        let inbox = &self.inboxes[&id];
        let takes = inbox.is_hungry && self.has_room(inbox);
        let has_one = inbox.subscription.as_ref().is_some_and(|it| it.seek.is_some());
        let at_end = takes && inbox.behind.len() < if has_one { 1 } else { self.partitions.len() };
        let before_end =
            (takes && !inbox.behind.is_empty()) || (inbox.is_hungry && !inbox.bodiless.is_empty());
        for (set, is_member) in [(&mut self.hungry, at_end), (&mut self.catching_up, before_end)] {
            _ = if is_member { set.insert(id) } else { set.remove(&id) };
        }
    }
}
