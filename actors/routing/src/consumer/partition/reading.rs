//! Takes a partition's records from Kafka, and says at which offset to fetch next.

use std::time::Instant;

use super::{OffsetGap, OpenRecord, PartitionState, key};
use crate::Fetched;

/// To get past fewer offsets than this, reading on is quicker than a seek.
const SEEK_DISTANCE: i64 = 10_000;

impl PartitionState {
    /// Takes the next record from Kafka, which may be an open record whose body was dropped. A new
    /// record that fails `is_wanted` stays unfinished, and is not kept in memory. Returns the gap
    /// in the offsets before the record, if any.
    pub(in crate::consumer) fn take(
        &mut self,
        fetched: Fetched,
        now: Instant,
        is_wanted: impl FnOnce(&Self, &Fetched) -> bool,
    ) -> Option<OffsetGap> {
        let offset = fetched.offset;
        let gap = self.reach(offset);
        self.position = offset.saturating_add(1);
        let covers_from = (offset == self.scan_at)
            .then(|| std::mem::replace(&mut self.record_end, self.position));
        // An earlier open record may be gone from the log. Finishing this record must not finish
        // that one too.
        let after_open = |from: i64| {
            self.from(from).map(|(at, _)| at + 1).take_while(|&end| end <= offset).last()
        };
        let covers_from = covers_from.map(|from| after_open(from).unwrap_or(from));
        let is_open = offset < self.read_to && self.get(offset).is_some();
        match (covers_from, self.finished.get(&offset).map(|run| run.end)) {
            (None, _) => self.restore_body(fetched),
            (Some(_), _) if is_open => {
                self.scan_over(self.position);
                self.restore_body(fetched);
            }
            (Some(covers_from), Some(end)) => {
                self.scan_over(if end - offset > SEEK_DISTANCE { end } else { self.position });
                self.note_finished(covers_from..self.position);
            }
            (Some(covers_from), None) => {
                while self.inherited.pop_front_if(|run| run.offsets.end <= offset).is_some() {}
                let run = self.inherited.front().filter(|run| run.offsets.contains(&offset));
                let counts = run.map(|it| it.counts);
                // Only an open record can keep its counts.
                if is_wanted(self, &fetched) || counts.is_some() {
                    let record =
                        OpenRecord::new(fetched, covers_from, counts.unwrap_or_default(), now);
                    self.enter(offset, record.summary());
                    self.records.insert(key(offset), record);
                    self.scan_over(self.position);
                } else {
                    (self.scan_at, self.read_to) = (self.position, self.read_to.max(self.position));
                }
            }
        }
        gap
    }

    /// Drops a queue's record from memory. It stays unfinished, and a later scan finds it again.
    pub(in crate::consumer) fn pass_over(&mut self, offset: i64) {
        if let Some(record) = self.records.remove(key(offset)) {
            self.leave(offset, record.summary());
            self.commits.claims.remove(&offset);
            self.kept_to = self.kept_to.min(offset);
        }
    }

    fn restore_body(&mut self, fetched: Fetched) {
        if self.bodiless.contains(&fetched.offset) {
            self.update(fetched.offset, |record| record.set_body(Some(fetched)));
        }
    }

    /// Advances the scan to `offset`, when no unfinished record on the way was left out of memory.
    fn scan_over(&mut self, offset: i64) {
        if self.kept_to >= self.scan_at {
            self.kept_to = self.kept_to.max(offset);
        }
        self.scan_at = self.scan_at.max(offset);
        self.read_to = self.read_to.max(offset);
    }

    /// Moves the scan to an offset that has been read before, unless the scan will soon reach it.
    pub(in crate::consumer) fn scan_from(&mut self, offset: i64) {
        if !(self.scan_at..self.scan_at + SEEK_DISTANCE).contains(&offset) {
            (self.scan_at, self.record_end) = (offset, offset);
        }
    }

    /// Notes that Kafka has no record between the last one it delivered and `offset`. Returns the
    /// gap, if there is one.
    pub(in crate::consumer) fn reach(&mut self, offset: i64) -> Option<OffsetGap> {
        let expected = std::mem::replace(&mut self.position, offset);
        if offset == expected {
            return None;
        }
        // Bodies awaited from skipped offsets are gone, and so are records in a truncated tail.
        let gone: Vec<_> = match offset > expected {
            true => self.bodiless.range(expected..offset).copied().collect(),
            false => self.from(offset).map(|(it, _)| it).collect(),
        };
        let from = match offset > expected {
            true => gone.first().copied().unwrap_or(self.scan_at.max(expected).min(offset)),
            false => self.read_to,
        };
        self.has_lost_records |= !gone.is_empty() || offset < expected;
        gone.into_iter().for_each(|it| drop(self.finish(it)));
        if offset < expected {
            self.rewind(offset);
        } else if expected <= self.scan_at {
            self.scan_over(offset);
        }
        (from != offset).then(|| OffsetGap { partition: self.name.clone(), from, to: offset })
    }

    /// Moves every position back to `offset`, because the log was truncated there.
    fn rewind(&mut self, offset: i64) {
        for mark in [&mut self.read_to, &mut self.kept_to, &mut self.scan_at, &mut self.record_end]
        {
            *mark = offset.min(*mark);
        }
        if !self.is_queue {
            self.first_fresh = self.first_fresh.min(offset);
        }
        self.log_ends_at(offset);
        self.inherited.clear();
        self.commits.rewind(offset);
    }

    /// Forgets finished offsets past the log's end. They were truncated, and new records will reuse
    /// them.
    pub(in crate::consumer) fn log_ends_at(&mut self, offset: i64) {
        if self.finished_to() > offset {
            self.finished.remove(offset..i64::MAX);
        }
    }

    /// The offset to seek to, or `None` if the consumer is there already or will soon reach it.
    pub(in crate::consumer) fn wanted_seek(&self) -> Option<i64> {
        let wanted = self.next_to_read();
        let is_on_the_way =
            self.awaits_body() && (self.position..self.position + SEEK_DISTANCE).contains(&wanted);
        (wanted != self.position && !is_on_the_way).then_some(wanted)
    }

    /// Returns the offset to seek to, and assumes that the caller seeks there.
    pub(in crate::consumer) fn seek(&mut self) -> i64 {
        self.position = self.next_to_read();
        self.position
    }

    fn next_to_read(&self) -> i64 {
        self.bodiless.first().copied().unwrap_or(self.scan_at)
    }

    pub(in crate::consumer) fn awaits_body(&self) -> bool {
        !self.bodiless.is_empty()
    }

    /// Whether the partition is blocked until a body is fetched again. In a queue any awaited body
    /// counts, since a queue asks only for those of records whose turn has come.
    pub(in crate::consumer) fn is_stuck_without_body(&self) -> bool {
        let is_next = |&offset: &i64| self.next_waiting().is_none_or(|(next, _)| offset <= next);
        self.bodiless.first().is_some_and(|it| self.is_queue || is_next(it))
    }
}
