//! Finds the offset that is safe to commit in one partition.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

/// Offsets have holes, so this never waits for an offset that it was not given. It remembers
/// only unfinished records, so one that stays unfinished costs nothing as others pass it.
#[derive(Debug, Default)]
pub struct OffsetTracker {
    /// With a count, because a log that was cut back gives an offset a second time.
    unfinished: BTreeMap<i64, u32>,
    next: Option<i64>,
}

impl OffsetTracker {
    pub fn starting_at(next: Option<i64>) -> Self {
        Self { unfinished: BTreeMap::new(), next }
    }

    pub fn take(&mut self, offset: i64) {
        *self.unfinished.entry(offset).or_default() += 1;
        self.next = Some(offset.saturating_add(1));
    }

    pub fn finish(&mut self, offset: i64) {
        if let Entry::Occupied(mut count) = self.unfinished.entry(offset) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }

    pub(super) fn first_unfinished(&self) -> Option<i64> {
        self.unfinished.keys().next().copied()
    }

    /// The first unfinished offset, or else the one after the last that was taken.
    pub fn committable(&self) -> Option<i64> {
        self.first_unfinished().into_iter().chain(self.next).min()
    }

    /// What [`Self::committable`] would be if each of `finished` were finished once.
    pub(super) fn committable_after(&self, finished: &BTreeSet<i64>) -> Option<i64> {
        let left = self.unfinished.iter().find(|&(it, &count)| count > 1 || !finished.contains(it));
        left.map(|(&offset, _)| offset).into_iter().chain(self.next).min()
    }
}
