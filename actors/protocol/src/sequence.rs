//! An ordered map for keys that are inserted in rising order, and mostly removed in that order.

use std::{collections::VecDeque, ops::RangeInclusive};

/// For keys in order, operations take constant time, and are several times faster than in a B-tree.
/// An entry that outlives later ones costs only its own slot.
#[derive(Debug)]
pub struct Sequence<T> {
    /// Sorted by key. The first slot is never vacant.
    slots: VecDeque<(u64, Option<T>)>,
    len: usize,
    /// How many vacant slots `retain` has visited since they were last removed.
    wasted: usize,
}

impl<T> Default for Sequence<T> {
    fn default() -> Self {
        Self { slots: VecDeque::new(), len: 0, wasted: 0 }
    }
}

impl<T> Sequence<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Inserts or replaces an entry. May take linear time unless `key` is the highest.
    pub fn insert(&mut self, key: u64, value: T) {
        self.len += 1;
        match self.find(key) {
            Ok(at) => self.len -= usize::from(self.slots[at].1.replace(value).is_some()),
            Err(at) if at == self.slots.len() => self.slots.push_back((key, Some(value))),
            Err(at) => self.slots.insert(at, (key, Some(value))),
        }
    }

    pub fn get(&self, key: u64) -> Option<&T> {
        self.slots[self.find(key).ok()?].1.as_ref()
    }

    pub fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        let at = self.find(key).ok()?;
        self.slots[at].1.as_mut()
    }

    pub fn remove(&mut self, key: u64) -> Option<T> {
        let at = self.find(key).ok()?;
        let value = self.slots[at].1.take()?;
        self.len -= 1;
        self.tidy();
        Some(value)
    }

    /// Calls `keep` for each entry in `keys`, and removes the entry if it returns false.
    pub fn retain(&mut self, keys: RangeInclusive<u64>, mut keep: impl FnMut(u64, &mut T) -> bool) {
        let start = self.find(*keys.start()).unwrap_or_else(|at| at);
        for (key, slot) in self.slots.range_mut(start..).take_while(|it| it.0 <= *keys.end()) {
            self.wasted += usize::from(slot.is_none());
            self.len -= usize::from(slot.take_if(|value| !keep(*key, value)).is_some());
        }
        self.tidy();
    }

    pub fn first(&self) -> Option<(u64, &T)> {
        self.slots.front().and_then(|(key, slot)| Some((*key, slot.as_ref()?)))
    }

    /// The entries from `key` on.
    pub fn from(&self, key: u64) -> impl Iterator<Item = (u64, &T)> {
        let slots = self.slots.range(self.find(key).unwrap_or_else(|at| at)..);
        slots.filter_map(|(key, slot)| Some((*key, slot.as_ref()?)))
    }

    /// Frees the capacity left over from a burst. Call it from a timer, not after every removal.
    pub fn shrink(&mut self) {
        if self.slots.len() < self.slots.capacity() / 8 {
            self.slots.shrink_to(2 * self.slots.len());
        }
    }

    #[inline]
    fn find(&self, key: u64) -> Result<usize, usize> {
        let first = self.slots.front().map_or(0, |&(first, _)| first);
        let guess = key.wrapping_sub(first) as usize;
        match self.slots.get(guess) {
            Some(&(found, _)) if found == key => Ok(guess),
            _ if self.slots.back().is_none_or(|&(last, _)| last < key) => Err(self.slots.len()),
            _ => self.slots.binary_search_by_key(&key, |&(key, _)| key),
        }
    }

    fn tidy(&mut self) {
        while self.slots.front().is_some_and(|(_, slot)| slot.is_none()) {
            self.slots.pop_front();
        }
        if self.slots.len() + self.wasted > 2 * self.len + 16 {
            self.wasted = 0;
            self.slots.retain(|(_, slot)| slot.is_some());
        }
    }
}
