//! What a writer knows of one topic, and the records that wait for a look-up of that topic.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use router_protocol::{CloseReason, Condition};
use router_routing::{Addressed, Partitioner, Placement, Record, Spread, Topic, TopicPartition};

use crate::messages::Ticket;

/// How long a topic's number of partitions is used before it is asked for again.
const FRESH: Duration = Duration::from_secs(10);

/// A partition count older than this is looked up again before a key is hashed to a partition.
const STALE: Duration = Duration::from_secs(30);

pub(super) struct Route {
    /// The number of partitions, and when Kafka was last asked.
    known: Option<(Result<i32, CloseReason>, Instant)>,
    /// Records that wait for a partition. They leave in order.
    waiting: VecDeque<(Ticket, Placement, Record)>,
    /// The number of records that have left `waiting`.
    placed: u64,
    /// How many records had arrived when the last finished look-up began. Only those may fail by
    /// its result. Later ones need a new look-up, since the topic or partition may have been
    /// created since.
    answer_covers: u64,
    /// The value that `answer_covers` gets when the running look-up ends. `None` if none is
    /// running.
    look_up_covers: Option<u64>,
    partitioner: Partitioner,
    was_used: bool,
}

impl Route {
    pub(super) fn new(spread: Spread) -> Self {
        Self {
            known: None,
            waiting: VecDeque::new(),
            placed: 0,
            answer_covers: 0,
            look_up_covers: None,
            partitioner: Partitioner::new(spread, fastrand::u32(..)),
            was_used: true,
        }
    }

    pub(super) fn push(&mut self, ticket: Ticket, placement: Placement, record: Record) {
        self.was_used = true;
        self.waiting.push_back((ticket, placement, record));
    }

    /// The oldest record, with its partition or the reason why it has none, unless it must wait.
    pub(super) fn next(
        &mut self,
        topic: &Topic,
        now: Instant,
    ) -> Option<(Ticket, Record, Result<TopicPartition, CloseReason>)> {
        let (_, placement, record) = self.waiting.front()?;
        let place = match self.count_for(*placement, now)? {
            Err(reason) => Err(reason.clone()),
            &Ok(count) => {
                topic.partition(self.partitioner.choose(*placement, record, count), count)
            }
        };
        let may_leave = place.is_ok() || self.placed < self.answer_covers;
        let (ticket, _, record) = self.waiting.pop_front_if(|_| may_leave)?;
        self.placed += 1;
        Some((ticket, record, place))
    }

    /// The fast path: a record's partition, unless the record must wait or a look-up is due.
    pub(super) fn place_at_once(&mut self, addressed: &Addressed, now: Instant) -> Option<i32> {
        let Addressed { placement, record, .. } = addressed;
        let &count = self.count_for(*placement, now)?.as_ref().ok()?;
        if !self.is_clear() || self.needs_look_up(now) {
            return None;
        }
        self.was_used = true;
        let index = self.partitioner.choose(*placement, record, count).try_into().ok();
        index.filter(|it| (0..count).contains(it))
    }

    /// The last look-up's partition count or error, unless that is too old for this `placement`.
    fn count_for(&self, placement: Placement, now: Instant) -> Option<&Result<i32, CloseReason>> {
        let (count, asked) = self.known.as_ref()?;
        let is_stale =
            matches!(placement, Placement::Hash(_)) && count.is_ok() && now > *asked + STALE;
        (!is_stale).then_some(count)
    }

    pub(super) fn is_clear(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn compact_newest(&mut self) {
        self.waiting.back_mut().into_iter().for_each(|(_, _, record)| record.compact());
    }

    pub(super) fn drop_waiting(&mut self) {
        self.placed += self.waiting.drain(..).count() as u64;
    }

    /// Whether the last look-up failed, and no other is running.
    pub(super) fn leads_nowhere(&self) -> bool {
        matches!(self.known, Some((Err(_), _))) && self.look_up_covers.is_none()
    }

    pub(super) fn needs_look_up(&self, now: Instant) -> bool {
        let is_old = self.known.as_ref().is_none_or(|(_, asked)| now > *asked + FRESH);
        self.look_up_covers.is_none() && (is_old || !self.waiting.is_empty())
    }

    /// Notes that a look-up begins. Returns false if one is running already.
    pub(super) fn begin_look_up(&mut self) -> bool {
        let is_first = self.look_up_covers.is_none();
        self.look_up_covers.get_or_insert(self.placed + self.waiting.len() as u64);
        is_first
    }

    pub(super) fn end_look_up(&mut self, found: Result<i32, CloseReason>, now: Instant) {
        self.answer_covers = self.look_up_covers.take().unwrap_or_default();
        // In an outage the last count stands, and its records wait for Kafka to return.
        let is_outage = found.as_ref().is_err_and(|it| it.condition != Condition::NOT_FOUND);
        let last = self.known.take().and_then(|(last, _)| last.ok()).filter(|_| is_outage);
        self.known = Some((last.map_or(found, Ok), now));
    }

    /// Frees spare capacity, and returns whether the route was used since the last sweep.
    pub(super) fn sweep(&mut self) -> bool {
        self.waiting.shrink_to_fit();
        std::mem::take(&mut self.was_used) || self.look_up_covers.is_some()
    }
}
