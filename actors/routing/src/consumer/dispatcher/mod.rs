//! Decides which link gets which record: by lending each link whole partitions, or in a queue
//! record by record.

mod commits;
mod fetching;
mod lending;
mod offers;
mod operator;
mod outcomes;
mod pause_delay;
mod queue;
mod reports;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Instant,
};

use bytes::BytesMut;
use foldhash::HashMap;
use router_protocol::{Limit, Sequence, TransactionId};

pub use self::{
    commits::{LinkSettlements, Preparation},
    fetching::{FetchChange, Memory},
    offers::{Allowed, Offer},
    outcomes::{Departure, Disposal, EndedBy, Verdict},
    reports::{Blockage, BlockageCause, FirstRecord, FirstRecords, LinkReport, OldestRecord},
};
use self::{
    fetching::Fetch,
    lending::Loan,
    pause_delay::PauseDelay,
    queue::{Backlog, LaneId, Lanes, Status},
};
use super::partition::{Commit, Guarantee, OffsetGap, OpenRecord, PartitionState, StartPosition};
use crate::{MAX_NOTE_BYTES, Offsets, Policies, Subscription, Topic, TopicPartition, TopicPolicy};

/// A link's number. Later links have higher ones.
pub type LinkKey = u64;

/// When to look at a partition again, the soonest first.
type Timers = BTreeSet<(Instant, TopicPartition)>;

/// The settings `link_unsettled` and `link_memory`.
#[derive(Debug, Clone, Copy)]
pub struct LinkLimits {
    pub unsettled: usize,
    pub memory: usize,
}

/// Whether this member owns a partition, or is giving it up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Ownership {
    Assigned,
    /// Being handed over. Nothing more is sent, but settlements are still committed.
    Revoked,
    /// Given up, though the group may assign it here again. Settlements are noted, and nothing is
    /// committed.
    Suspended,
}

#[derive(Debug)]
struct Partition {
    state: PartitionState,
    ownership: Ownership,
    policy: TopicPolicy,
    /// Only for lending.
    loan: Loan,
    /// Only for a queue.
    backlog: Backlog,
    fetch: Fetch,
    /// The record that a bridge last resent. No later record is sent until it is finished.
    retried: Option<i64>,
}

impl Partition {
    /// Every change to a record's stage or delay goes through here, so that the backlog follows.
    fn update<T>(&mut self, offset: i64, change: impl FnOnce(&mut OpenRecord) -> T) -> Option<T> {
        let (before, result, after) =
            self.state.update(offset, |it| (Status::of(it), change(it), Status::of(it)))?;
        if self.state.is_queue {
            self.backlog.change(offset, Some(before), Some(after));
        }
        Some(result)
    }

    fn finish(&mut self, offset: i64) {
        if let Some(record) = self.state.finish(offset).filter(|_| self.state.is_queue) {
            self.backlog.change(offset, Some(Status::of(&record)), None);
        }
    }
}

#[derive(Debug)]
struct Link {
    subscription: Arc<Subscription>,
    /// For `until=end`: the link gets only records before these offsets, and none from a partition
    /// that is not listed.
    end: Option<Offsets>,
    partitions: Vec<TopicPartition>,
    /// How many partitions the link will have once all planned moves are done.
    load: usize,
    /// How many of those are still with other links.
    incoming: usize,
    /// Which of `partitions` is served first next time.
    turn: usize,
    /// In a queue: its lane, and whether it is waiting there for its turn.
    lane: LaneId,
    is_lined_up: bool,
    /// In a queue: whether `Backlog::set_aside` may still hold records for this link.
    has_set_aside: bool,
    /// The last tag that the link had been offered when it last reported a failed delivery.
    failed_through: u64,
    /// The deliveries that its client has rolled back, until the link has reported them.
    rolled_back: BTreeSet<u64>,
    allowed: Allowed,
    /// Running totals. The number of messages is also the last tag.
    offered: Allowed,
    /// Where each delivery came from, by tag. An entry outlasts a partition that has gone.
    unsettled: Sequence<(TopicPartition, i64)>,
    /// Whether it is being ended, and gets nothing more.
    is_failed: bool,
}

#[derive(Debug)]
pub struct Dispatcher {
    /// What all links have in common: the group, the topics, and whether they commit.
    subscription: Arc<Subscription>,
    policies: Arc<Policies>,
    /// `None` if the links do not commit.
    guarantee: Option<Guarantee>,
    /// Whether its links compete for each record.
    is_queue: bool,
    lanes: Lanes,
    /// A queue's offers, until they are polled.
    offers: BTreeMap<LinkKey, Vec<Offer>>,
    /// How many bytes of metadata Kafka takes in a commit.
    note_limit: usize,
    /// A limit that has begun to hold a queue back, kept for [`Self::take_limit_met`].
    limit_met: Option<Limit>,
    limits: LinkLimits,
    memory: Memory,
    partitions: BTreeMap<TopicPartition, Partition>,
    links: HashMap<LinkKey, Link>,
    by_load: BTreeSet<(usize, LinkKey)>,
    /// Whether partitions or links have come or gone since the partitions were last shared out.
    needs_lending: bool,
    /// Links that may have something to be offered.
    to_serve: BTreeSet<LinkKey>,
    /// Links that would take a record, and have none waiting.
    hungry: BTreeSet<LinkKey>,
    /// Partitions whose fetching may have to change.
    touched: BTreeSet<TopicPartition>,
    pause_delay: PauseDelay,
    timers: Timers,
    /// Refused records whose bodies are being fetched again, each with the link that refused it.
    refused: BTreeMap<(TopicPartition, i64), Option<LinkKey>>,
    /// The records whose dead letters are being written, by ticket.
    dead_letters: BTreeMap<u64, (TopicPartition, i64)>,
    verdicts: VecDeque<Verdict>,
    /// Each partition's most serious offset gap. It is kept after the partition is released,
    /// because the handover's commit may hide the gap from the next owner.
    gaps: BTreeMap<TopicPartition, OffsetGap>,
    went_back: bool,
    awaits_commit: bool,
    /// The transactions that are committing, with what each takes to Kafka for one link.
    prepared: BTreeMap<(LinkKey, TransactionId), Vec<Commit>>,
    /// The buffer for encoding offers. They are soon written out, so a batch can share it.
    buffer: BytesMut,
    /// The source of epochs and tickets.
    counter: u64,
}

impl Dispatcher {
    pub fn new(
        subscription: Arc<Subscription>,
        policies: Arc<Policies>,
        guarantee: Guarantee,
        limits: LinkLimits,
    ) -> Self {
        Self {
            guarantee: subscription.commits.then_some(guarantee),
            is_queue: subscription.competes(),
            lanes: Lanes::default(),
            offers: BTreeMap::new(),
            note_limit: MAX_NOTE_BYTES,
            limit_met: None,
            subscription,
            policies,
            limits,
            memory: Memory::default(),
            partitions: BTreeMap::new(),
            links: HashMap::default(),
            by_load: BTreeSet::new(),
            needs_lending: false,
            to_serve: BTreeSet::new(),
            hungry: BTreeSet::new(),
            touched: BTreeSet::new(),
            pause_delay: PauseDelay::FRESH,
            timers: BTreeSet::new(),
            refused: BTreeMap::new(),
            dead_letters: BTreeMap::new(),
            verdicts: VecDeque::new(),
            gaps: BTreeMap::new(),
            went_back: false,
            awaits_commit: false,
            prepared: BTreeMap::new(),
            buffer: BytesMut::new(),
            counter: 0,
        }
    }

    /// With `end`, the link gets only what lies before those offsets.
    pub fn add_link(
        &mut self,
        key: LinkKey,
        subscription: Arc<Subscription>,
        end: Option<Offsets>,
    ) {
        let link = Link {
            subscription,
            end,
            partitions: Vec::new(),
            load: 0,
            incoming: 0,
            turn: 0,
            lane: 0,
            is_lined_up: false,
            has_set_aside: false,
            failed_through: 0,
            rolled_back: BTreeSet::new(),
            allowed: Allowed::default(),
            offered: Allowed::default(),
            unsettled: Sequence::default(),
            is_failed: false,
        };
        self.links.insert(key, link);
        if self.is_queue {
            return self.join_lane(key);
        }
        self.by_load.insert((0, key));
        self.needs_lending = true;
    }

    /// The partitions that the Kafka consumer has, in order.
    pub fn assigned_partitions(&self) -> Vec<TopicPartition> {
        let assigned =
            self.partitions.iter().filter(|(_, it)| it.ownership != Ownership::Suspended);
        assigned.map(|(name, _)| name.clone()).collect()
    }

    /// Adds partitions, and returns the offset to fetch from in each. A suspended partition goes on
    /// where it was if it is among `places`, and is released if it is not.
    pub fn assign(&mut self, places: Vec<StartPosition>) -> Offsets {
        let mut starts = Offsets::new();
        for place in places {
            let name = place.partition.clone();
            let known = self.partitions.get_mut(&name);
            if !known.is_some_and(|it| {
                it.ownership == Ownership::Suspended && it.state.resumes_at(&place)
            }) {
                self.release(std::slice::from_ref(&name));
                self.counter += 1;
            }
            let partition = self.partitions.entry(name.clone()).or_insert_with(|| Partition {
                policy: self.policies.of(&name.topic).clone(),
                state: PartitionState::new(place, self.counter, self.guarantee, self.is_queue),
                backlog: Backlog::default(),
                ownership: Ownership::Assigned,
                loan: Loan::default(),
                fetch: Fetch::default(),
                retried: None,
            });
            (partition.ownership, partition.fetch) = (Ownership::Assigned, Fetch::default());
            partition.state.commits.note_limit = self.note_limit;
            starts.insert(name.clone(), partition.state.seek());
            self.mark_changed(&name);
        }
        let mut elsewhere = Vec::from_iter(self.partitions.keys().cloned());
        elsewhere.retain(|name| self.partitions[name].ownership == Ownership::Suspended);
        self.release(&elsewhere);
        self.needs_lending = true;
        starts
    }

    /// Stops sending these partitions.
    pub(super) fn revoke(&mut self, partitions: &[TopicPartition]) {
        self.lower_ownership(partitions, Ownership::Revoked);
    }

    /// Stops both sending and committing these partitions.
    pub(super) fn suspend(&mut self, partitions: &[TopicPartition]) {
        self.lower_ownership(partitions, Ownership::Suspended);
    }

    fn lower_ownership(&mut self, partitions: &[TopicPartition], ownership: Ownership) {
        for name in partitions {
            if let Some(partition) = self.partitions.get_mut(name)
                && partition.ownership != Ownership::Suspended
            {
                partition.ownership = ownership;
                partition.state.give_up_claims();
                self.mark_changed(name);
            }
        }
    }

    /// Forgets these partitions. Later settlements of their records are ignored.
    pub fn release(&mut self, partitions: &[TopicPartition]) {
        for name in partitions {
            self.take_back(name);
            if self.partitions.remove(name).is_some() {
                self.refused.retain(|(partition, _), _| partition != name);
                self.dead_letters.retain(|_, (partition, _)| partition != name);
            }
        }
    }

    /// Releases the partitions of a topic that was recreated, and forgets all of its offsets.
    pub fn forget_topic(&mut self, topic: &Topic) {
        let partitions = self.partitions.keys().filter(|it| it.topic == *topic);
        self.release(&Vec::from_iter(partitions.cloned()));
        self.gaps.retain(|partition, _| partition.topic != *topic);
        let ends = self.links.values_mut().filter_map(|link| link.end.as_mut());
        for end in ends.chain(self.lanes.ends()) {
            end.retain(|partition, _| partition.topic != *topic);
        }
    }

    /// Whether a settlement could still move the commit of a partition that is being handed over.
    pub(super) fn awaits_settlements(&self) -> bool {
        let is_awaited =
            |it: &Partition| it.ownership == Ownership::Revoked && it.state.unsettled > 0;
        self.guarantee == Some(Guarantee::AtLeastOnce) && self.partitions.values().any(is_awaited)
    }

    /// When [`Self::poll_offers`] should be called again, at the latest.
    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// Frees the spare capacity left by a burst of records.
    pub fn shrink(&mut self) {
        for partition in self.partitions.values_mut() {
            partition.state.shrink();
            partition.backlog.shrink();
            let link = partition.loan.link.and_then(|key| self.links.get_mut(&key));
            link.into_iter().for_each(|link| link.unsettled.shrink());
        }
        let competing = self.links.values_mut().take_while(|_| self.is_queue);
        competing.for_each(|link| link.unsettled.shrink());
        self.buffer = BytesMut::new();
    }

    /// The partitions whose records a link gets.
    fn partitions_of(&self, link: &Link) -> impl Iterator<Item = &Partition> {
        let lent = link.partitions.iter().map(|name| &self.partitions[name]);
        lent.chain(self.partitions.values().take_while(|_| self.is_queue))
    }

    /// Marks a partition as changed, so that its link's offers and its fetching are checked again.
    fn mark_changed(&mut self, name: &TopicPartition) {
        self.mark_changed_with(name, self.partitions.get(name).and_then(|it| it.loan.link));
    }

    /// [`Self::mark_changed`] for a caller that already knows the partition's `link`.
    fn mark_changed_with(&mut self, name: &TopicPartition, link: Option<LinkKey>) {
        self.to_serve.extend(link);
        self.lanes.needs_serving = true;
        if !self.touched.contains(name) {
            self.touched.insert(name.clone());
        }
    }
}

impl Link {
    /// The offset at which the link stops in `partition`, or `i64::MAX` if it has no end.
    fn end_of(&self, partition: &TopicPartition) -> i64 {
        end_in(self.end.as_ref(), partition)
    }
}

/// Where `until=end` stops in `partition`. A partition that was added later gives nothing.
fn end_in(ends: Option<&Offsets>, partition: &TopicPartition) -> i64 {
    ends.map_or(i64::MAX, |ends| ends.get(partition).copied().unwrap_or(0))
}
