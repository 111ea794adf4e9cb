//! What waits for one plain subscriber, or in one temporary queue.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use bytes::Bytes;

use crate::{DeliveryCounts, Fetched, LinkKey, Subscription};

/// A record shared by any number of inboxes. Its memory is counted once.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) fetched: Fetched,
    /// The record's first encoding, with the subscription it was made for and the Unix time in ms.
    pub(super) encoded: OnceLock<(Arc<Subscription>, i64, Bytes)>,
    total: Arc<AtomicUsize>,
}

impl Shared {
    pub(super) fn new(fetched: Fetched, total: &Arc<AtomicUsize>) -> Arc<Self> {
        let shared = Self { fetched, encoded: OnceLock::new(), total: Arc::clone(total) };
        total.fetch_add(shared.weight(), Relaxed);
        Arc::new(shared)
    }

    /// The record's memory in bytes, doubled to allow for its encoding.
    pub(super) fn weight(&self) -> usize {
        2 * self.fetched.record.weight()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.total.fetch_sub(self.weight(), Relaxed);
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) partition: i32,
    pub(super) offset: i64,
    /// `None` if it was dropped after sending, to save memory.
    pub(super) record: Option<Arc<Shared>>,
    pub(super) counts: DeliveryCounts,
    pub(super) returns: u32,
    /// While it is with a link, when it was sent. Otherwise the earliest time to send it.
    pub(super) time: Instant,
}

impl Entry {
    pub(super) fn weight(&self) -> usize {
        self.record.as_ref().map_or(0, |it| it.weight())
    }
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    /// For a temporary queue or topic: the key of its records.
    pub(super) key: Option<Bytes>,
    /// For a subscriber: the subscription that selects its records. `None` for a temporary queue,
    /// which takes all records and lets each link select.
    pub(super) subscription: Option<Arc<Subscription>>,
    /// By partition: the inbox takes no records before this offset.
    pub(super) starts: BTreeMap<i32, i64>,
    /// By partition: the offset at which the inbox fell behind, and from which it must catch up.
    pub(super) behind: BTreeMap<i32, i64>,
    /// The waiting entries, numbered in order of arrival. A redelivered entry keeps its number.
    waiting: BTreeMap<u64, Entry>,
    /// The numbers of the entries whose records must be fetched again, by partition and offset.
    pub(super) bodiless: BTreeMap<(i32, i64), u64>,
    pub(super) weight: usize,
    last_number: u64,
    /// The inbox's links, in turn order. The first is served next.
    pub(super) links: VecDeque<LinkKey>,
    /// Whether a link has credit that nothing here can use.
    pub(super) is_hungry: bool,
}

impl Inbox {
    pub(super) fn new(key: Option<Bytes>, subscription: Option<Arc<Subscription>>) -> Self {
        Self { key, subscription, ..Self::default() }
    }

    /// Whether the inbox reads this partition. An Event Hubs reader reads only one.
    pub(super) fn reads(&self, partition: i32) -> bool {
        self.subscription.as_ref().is_none_or(|it| it.reads(partition))
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn push(&mut self, record: &Arc<Shared>, now: Instant) {
        let Fetched { partition, offset, .. } = &record.fetched;
        self.last_number += 1;
        let (record, counts) = (Some(Arc::clone(record)), DeliveryCounts::default());
        let entry = Entry {
            partition: partition.index,
            offset: *offset,
            record,
            counts,
            returns: 0,
            time: now,
        };
        self.insert(self.last_number, entry);
    }

    pub(super) fn insert(&mut self, number: u64, entry: Entry) {
        self.weight += entry.weight();
        if entry.record.is_none() {
            self.bodiless.insert((entry.partition, entry.offset), number);
        }
        self.waiting.insert(number, entry);
    }

    pub(super) fn remove(&mut self, number: u64) -> Option<Entry> {
        let entry = self.waiting.remove(&number)?;
        self.weight -= entry.weight();
        self.bodiless.remove(&(entry.partition, entry.offset));
        Some(entry)
    }

    pub(super) fn first_from(&self, number: u64) -> Option<(u64, &Entry)> {
        self.waiting.range(number..).next().map(|(&number, entry)| (number, entry))
    }

    /// The next offset that the inbox needs from the catch-up consumer in a partition.
    pub(super) fn need(&self, partition: i32) -> Option<i64> {
        let first = self.bodiless.range((partition, 0)..(partition, i64::MAX)).next();
        first.map(|(&(_, offset), _)| offset).or(self.behind.get(&partition).copied())
    }
}
