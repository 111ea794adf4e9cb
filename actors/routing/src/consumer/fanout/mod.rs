//! Gives one topic's records to plain subscribers and temporary queues, which have no Kafka group.
//!
//! Each subscriber or temporary queue has an inbox. The tail consumer reads the end of the log for
//! all inboxes, at the pace of the fastest. A full inbox falls behind. When its links have credit
//! again, the catch-up consumer reads what it missed.

mod inbox;
mod reading;
mod sending;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use router_protocol::Sequence;

use self::inbox::{Entry, Inbox};
pub use self::reading::Reading;
use super::{
    Allowed, LinkKey, LinkLimits, LinkReport, Memory, Offer, OldestRecord, Progress, Verdict,
};
use crate::{
    DestinationKind, LastEvent, Offsets, SourceKind, Start, Subscription, TemporaryAddress, Topic,
    TopicPartition, TopicPolicy,
};

type InboxId = u64;

/// The memory that an inbox entry uses, including the B-tree's overhead.
const ENTRY_BYTES: usize = size_of::<Entry>() * 2;

#[derive(Debug)]
struct Link {
    subscription: Arc<Subscription>,
    inbox: InboxId,
    /// The link has already considered the inbox's entries before this number.
    seen_to: u64,
    allowed: Allowed,
    offered: Allowed,
    /// The unsettled entries by delivery tag, each with its number in the inbox.
    unsettled: Sequence<(u64, Entry)>,
    unsettled_weight: usize,
}

/// How far a partition has been read.
#[derive(Debug)]
struct Partition {
    /// The offset that the tail consumer delivers next.
    tail: i64,
    catch_up: reading::CatchUp,
    /// The newest record that is known of.
    last: Option<LastEvent>,
}

#[derive(Debug)]
pub struct Fanout {
    topic: Topic,
    policy: TopicPolicy,
    limits: LinkLimits,
    memory: Memory,
    partitions: BTreeMap<i32, Partition>,
    inboxes: HashMap<InboxId, Inbox>,
    /// The inboxes for records with each key, and under `None` those for all records.
    by_key: HashMap<Option<Bytes>, BTreeSet<InboxId>>,
    /// The inbox of each temporary queue.
    queues: HashMap<TemporaryAddress, InboxId>,
    links: HashMap<LinkKey, Link>,
    /// Inboxes that may have something to offer.
    to_serve: BTreeSet<InboxId>,
    /// Inboxes whose links have unused credit, and that would take a record from the tail consumer.
    hungry: BTreeSet<InboxId>,
    /// Inboxes whose links have unused credit, and that need a record from the catch-up consumer.
    catching_up: BTreeSet<InboxId>,
    timers: BTreeSet<(Instant, InboxId)>,
    offers: BTreeMap<LinkKey, Vec<Offer>>,
    verdicts: Vec<Verdict>,
    /// Partitions in which the tail consumer must seek.
    jumps: BTreeSet<i32>,
    record_weight: Arc<AtomicUsize>,
    /// How many entries wait or are unsettled.
    entries: usize,
    scratch: BytesMut,
    last_inbox: InboxId,
}

impl Fanout {
    pub fn new(topic: Topic, policy: TopicPolicy, limits: LinkLimits) -> Self {
        Self {
            topic,
            policy,
            limits,
            memory: Memory::default(),
            partitions: BTreeMap::new(),
            inboxes: HashMap::default(),
            by_key: HashMap::default(),
            queues: HashMap::default(),
            links: HashMap::default(),
            to_serve: BTreeSet::new(),
            hungry: BTreeSet::new(),
            catching_up: BTreeSet::new(),
            timers: BTreeSet::new(),
            offers: BTreeMap::new(),
            verdicts: Vec::new(),
            jumps: BTreeSet::new(),
            record_weight: Arc::default(),
            entries: 0,
            scratch: BytesMut::new(),
            last_inbox: 0,
        }
    }

    /// Links that a lack of memory has stopped are served again once it is over.
    pub fn set_memory(&mut self, memory: Memory) {
        if self.memory.is_used_up() && !memory.is_used_up() {
            let stopped = self.links.values().filter(|it| self.limit_reached(it).is_some());
            let inboxes = Vec::from_iter(stopped.map(|it| it.inbox));
            self.to_serve.extend(inboxes);
        }
        if !self.memory.is_ample() && memory.is_ample() {
            let cramped = self.inboxes.iter().filter(|(_, it)| it.is_hungry && it.weight > 0);
            self.to_serve.extend(cramped.map(|(&id, _)| id));
        }
        self.memory = memory;
    }

    /// The memory that all records and inbox entries use, in bytes.
    pub fn weight(&self) -> usize {
        self.record_weight.load(Relaxed) + self.entries * ENTRY_BYTES
    }

    /// Adds a temporary queue, which keeps the records sent to it from `ends` on until a link takes
    /// them.
    pub fn add_queue(&mut self, address: TemporaryAddress, ends: &Offsets) {
        let inbox = self.add_inbox(Inbox::new(Some(address.key()), None), ends);
        self.queues.insert(address, inbox);
    }

    /// Removes a temporary queue. Its links must have been removed first.
    pub fn remove_queue(&mut self, address: &TemporaryAddress) {
        self.queues.remove(address).into_iter().for_each(|it| self.remove_inbox(it));
    }

    /// Adds a link. A subscriber gets an inbox of its own, which begins at `starts`.
    pub fn add_link(&mut self, key: LinkKey, subscription: Arc<Subscription>, starts: &Offsets) {
        if let Some((seek, last)) =
            subscription.seek.zip(subscription.hub.as_ref().and_then(|it| it.last_event))
        {
            self.note_last(seek.partition as i32, last);
        }
        let temporary = match &subscription.kind {
            SourceKind::Temporary { address, .. } => Some(address),
            _ => None,
        };
        let inbox = match temporary.filter(|it| it.kind() == DestinationKind::Queue) {
            Some(address) => self.queues.get(address).copied(),
            None => {
                let (key, subscription) =
                    (temporary.map(|it| it.key()), Some(Arc::clone(&subscription)));
                Some(self.add_inbox(Inbox::new(key, subscription), starts))
            }
        };
        let Some(inbox) = inbox else { return };
        self.inboxes.entry(inbox).or_default().links.push_back(key);
        let (allowed, offered, unsettled) = Default::default();
        let link = Link {
            subscription,
            inbox,
            seen_to: 0,
            allowed,
            offered,
            unsettled,
            unsettled_weight: 0,
        };
        self.links.insert(key, link);
    }

    /// Removes a link, whose peer has seen the first `seen` of its offers. A temporary queue gets
    /// the link's unsettled records back.
    pub fn remove_link(&mut self, key: LinkKey, seen: u64, now: Instant) {
        let Some(mut link) = self.links.remove(&key) else { return };
        self.offers.remove(&key);
        self.inboxes.entry(link.inbox).or_default().links.retain(|&it| it != key);
        while let Some((tag, _)) = link.unsettled.first()
            && let Some((number, mut entry)) = link.unsettled.remove(tag)
        {
            entry.counts.deliveries = entry.counts.deliveries.saturating_add((tag <= seen).into());
            self.put_back(link.inbox, number, Entry { time: now, ..entry });
        }
        self.to_serve.insert(link.inbox);
        if self.inboxes[&link.inbox].subscription.is_some() {
            self.remove_inbox(link.inbox);
        }
    }

    pub fn allow(&mut self, key: LinkKey, allowed: Allowed) {
        if let Some(link) = self.links.get_mut(&key) {
            link.allowed = allowed;
            self.to_serve.insert(link.inbox);
        }
    }

    /// Whether a link has been offered all that it is to get before these offsets.
    pub fn has_offered_all_before(&self, key: LinkKey, ends: &Offsets) -> bool {
        let Some(link) = self.links.get(&key) else { return true };
        let inbox = &self.inboxes[&link.inbox];
        let is_read = |(partition, &end): (&TopicPartition, &i64)| {
            !inbox.reads(partition.index) || self.position(inbox, partition.index) >= end
        };
        inbox.first_from(link.seen_to).is_none() && ends.iter().all(is_read)
    }

    /// Reports on one link. Without a `key`, returns the report shared by all links for which
    /// [`Self::is_active`] is false.
    pub fn report(&self, key: Option<LinkKey>) -> LinkReport {
        let link = key.and_then(|key| self.links.get(&key));
        let inbox = link.map(|it| &self.inboxes[&it.inbox]);
        let progress = |(&index, partition): (&i32, &Partition)| Progress {
            partition: self.topic.at(index),
            position: inbox.map_or(partition.tail, |it| self.position(it, index)),
            first_unfinished: None,
        };
        let oldest = link.and_then(|it| it.unsettled.first()).map(|(_, (_, entry))| OldestRecord {
            partition: self.topic.at(entry.partition),
            offset: entry.offset,
            taken: entry.time,
            waits_for_kafka: false,
        });
        LinkReport {
            partitions: self
                .partitions
                .iter()
                .filter(|&(&index, _)| inbox.is_none_or(|it| it.reads(index)))
                .map(progress)
                .collect(),
            has_waiting: link.zip(inbox).is_some_and(|(link, it)| {
                it.first_from(link.seen_to).is_some() || !it.behind.is_empty()
            }),
            has_room: link.map_or(!self.hungry.is_empty(), |it| it.credit() > 0),
            limit: link.and_then(|it| self.limit_reached(it)),
            oldest,
            ..LinkReport::default()
        }
    }

    /// The partitions whose last record an Event Hubs reader tracks, each with its newest known
    /// offset.
    pub fn tracked(&self) -> BTreeMap<i32, Option<i64>> {
        let seeks = self
            .links
            .values()
            .filter(|it| it.subscription.tracks_last_event())
            .filter_map(|it| it.subscription.seek);
        let indexes = seeks.filter_map(|it| i32::try_from(it.partition).ok());
        indexes
            .map(|index| (index, self.partitions.get(&index).and_then(|it| Some(it.last?.offset))))
            .collect()
    }

    pub fn note_last(&mut self, index: i32, last: LastEvent) {
        self.partitions.entry(index).and_modify(|it| it.last = it.last.max(Some(last)));
    }

    /// Whether a link has unsettled deliveries, or records wait for it.
    pub fn is_active(&self, key: LinkKey) -> bool {
        self.links.get(&key).is_some_and(|link| {
            let inbox = &self.inboxes[&link.inbox];
            !link.unsettled.is_empty() || inbox.len() > 0 || !inbox.behind.is_empty()
        })
    }

    /// The offset before which an inbox has been given all of a partition.
    fn position(&self, inbox: &Inbox, partition: i32) -> i64 {
        let at_end = || self.partitions.get(&partition).map_or(0, |it| it.tail);
        let start = inbox.starts.get(&partition).copied().unwrap_or(0);
        inbox.behind.get(&partition).copied().unwrap_or_else(at_end).max(start)
    }

    fn add_inbox(&mut self, mut inbox: Inbox, starts: &Offsets) -> InboxId {
        let seek = inbox.subscription.as_ref().and_then(|it| it.seek);
        for (partition, &start) in starts
            .iter()
            .filter(|(it, _)| seek.is_none_or(|seek| seek.partition == it.index.into()))
        {
            // An offset that Kafka no longer has means the earliest.
            let start = seek.and_then(|it| it.offset?.try_into().ok()).unwrap_or(0).max(start);
            let is_before_end = self.begin_at(partition.index, start);
            inbox.starts.insert(partition.index, start);
            // A subscriber that starts at `latest` does not catch up: the records read since its
            // start was looked up came before its attach was answered.
            if is_before_end
                && inbox.subscription.as_ref().is_some_and(|it| it.start != Some(Start::Latest))
            {
                inbox.behind.insert(partition.index, start);
            }
        }
        self.last_inbox += 1;
        self.by_key.entry(inbox.key.clone()).or_default().insert(self.last_inbox);
        self.inboxes.insert(self.last_inbox, inbox);
        self.last_inbox
    }

    fn remove_inbox(&mut self, id: InboxId) {
        let Some(inbox) = self.inboxes.remove(&id) else { return };
        self.entries -= inbox.len();
        if self.by_key.get_mut(&inbox.key).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
            self.by_key.remove(&inbox.key);
        }
        for set in [&mut self.to_serve, &mut self.hungry, &mut self.catching_up] {
            set.remove(&id);
        }
    }

    fn put_back(&mut self, id: InboxId, number: u64, entry: Entry) {
        let inbox = self.inboxes.entry(id).or_default();
        inbox.insert(number, entry);
        for key in &inbox.links {
            if let Some(link) = self.links.get_mut(key).filter(|it| !it.browses()) {
                link.seen_to = link.seen_to.min(number);
            }
        }
    }
}
