//! Turns waiting records into messages for the links that have credit.

use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use router_protocol::Limit;

use super::{Dispatcher, Link, LinkKey, LinkLimits, Memory, Ownership, Partition};
use crate::{
    Delayed, Guarantee, OnReject, SourceKind, TopicPartition, consumer::partition::Stage,
    dead_letter::Cause, format::Attempt,
};

/// Messages share buffers of about this size. A message that waits for its socket keeps its whole
/// buffer allocated.
const BUFFER_BYTES: usize = 32 * 1024;

/// How many records a partition sends before its link's next partition has a turn.
const RECORDS_PER_TURN: usize = 64;

/// While `limits.memory` is used up, a link gets no more once it has this many unsettled.
const GUARANTEED_UNSETTLED: usize = 256;

/// How often a delayed message's wait is checked against the wall clock, which can be changed.
const CLOCK_CHECK: Duration = Duration::from_secs(10);

/// A message for a link. Its tag comes back in [`Dispatcher::settle`].
#[derive(Debug)]
pub struct Offer {
    pub tag: u64,
    pub message: Bytes,
}

/// How much a link may be offered. Both fields are running totals, so they stay valid while offers
/// are in flight. The last message may go over `bytes`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Allowed {
    pub messages: u64,
    pub bytes: u64,
}

impl Allowed {
    /// How many more messages a link may get, after those that it has been `offered`.
    pub(in crate::consumer) fn credit(self, offered: Self) -> usize {
        self.messages.saturating_sub(offered.messages) as usize
            * usize::from(offered.bytes < self.bytes)
    }
}

impl LinkLimits {
    /// The limit that keeps a link with this many unsettled records from getting more, if one does.
    pub(in crate::consumer) fn reached(self, unsettled: usize, memory: Memory) -> Option<Limit> {
        match unsettled {
            count if count >= self.unsettled => Some(Limit::LinkUnsettled),
            GUARANTEED_UNSETTLED.. if memory.is_used_up() => Some(Limit::Memory),
            _ => None,
        }
    }
}

/// The state of the next record that a partition would send to its link.
enum Next {
    Ready(i64),
    /// The record must be committed before it is sent.
    AwaitsCommit,
    /// The record may be sent at this time.
    Later(Instant),
    /// The record waits for something else, or is not for this link.
    Blocked,
    /// The record, or its body, has yet to be fetched.
    Unread,
}

impl Link {
    pub(super) fn credit(&self) -> usize {
        self.allowed.credit(self.offered) * usize::from(!self.is_failed)
    }
}

impl Partition {
    fn next(&self, end: i64, now: Instant) -> Next {
        if self.ownership != Ownership::Assigned {
            return Next::Blocked;
        }
        let Some((offset, record)) = self.state.next_waiting() else {
            return if self.state.read_to < end { Next::Unread } else { Next::Blocked };
        };
        let awaits_retry =
            self.retried.is_some_and(|it| it < offset && self.state.get(it).is_some());
        match record.due.filter(|&due| due > now) {
            _ if offset >= end || awaits_retry => Next::Blocked,
            Some(due) => Next::Later(due),
            None if record.body().is_none() => Next::Unread,
            None if offset >= self.state.commits.cleared_to => Next::AwaitsCommit,
            None => Next::Ready(offset),
        }
    }
}

impl Dispatcher {
    pub fn allow(&mut self, key: LinkKey, allowed: Allowed) {
        if let Some(link) = self.links.get_mut(&key) {
            link.allowed = allowed;
            self.to_serve.insert(key);
        }
    }

    /// The next link that has offers, and all of its offers. `unix_ms` is `now` on the wall clock.
    /// A record that cannot be sent gets a [`Verdict`](super::Verdict) instead.
    pub fn poll_offers(&mut self, now: Instant, unix_ms: i64) -> Option<(LinkKey, Vec<Offer>)> {
        while self.next_timer().is_some_and(|due| due <= now) {
            self.timers.pop_first().into_iter().for_each(|(_, name)| self.mark_changed(&name));
        }
        self.judge_refused(now, unix_ms);
        if self.is_queue {
            self.share_out(now, unix_ms);
            return self.offers.pop_first();
        }
        self.lend(now);
        while let Some(key) = self.to_serve.pop_first() {
            let offers = self.serve(key, now, unix_ms);
            if !offers.is_empty() {
                return Some((key, offers));
            }
        }
        None
    }

    /// Whether a link's next record waits for a commit, which should then be made at once.
    pub fn take_awaits_commit(&mut self) -> bool {
        std::mem::take(&mut self.awaits_commit)
    }

    /// A limit that has begun to hold a queue back since this was last asked.
    pub fn take_limit_met(&mut self) -> Option<Limit> {
        self.limit_met.take()
    }

    /// The limit on unsettled records that keeps a link from getting more, if one does.
    pub(super) fn limit_reached(&self, link: &Link) -> Option<Limit> {
        self.limits.reached(link.unsettled.len(), self.memory)
    }

    pub(super) fn room(&self, key: LinkKey) -> usize {
        let free = self.links.get(&key).filter(|link| self.limit_reached(link).is_none());
        free.map_or(0, |link| link.credit().min(self.limits.unsettled - link.unsettled.len()))
    }

    fn serve(&mut self, key: LinkKey, now: Instant, unix_ms: i64) -> Vec<Offer> {
        let mut offers = Vec::new();
        self.hungry.remove(&key);
        let mut active =
            if self.room(key) > 0 { self.order_of_service(key, now) } else { Vec::new() };
        let (mut uncommitted, mut wants_more) = (Vec::new(), false);
        while !active.is_empty() {
            active.retain(|name| {
                for _ in 0..RECORDS_PER_TURN {
                    let room = self.room(key);
                    let (Some(link), Some(partition), 1..) =
                        (self.links.get(&key), self.partitions.get(name), room)
                    else {
                        return false;
                    };
                    let end = link.end_of(name);
                    let needs_seek =
                        partition.fetch.is_paused || partition.state.wanted_seek().is_some();
                    match partition.next(end, now) {
                        Next::Ready(offset)
                            if self.offer(key, name, offset, now, unix_ms, &mut offers) =>
                        {
                            continue;
                        }
                        Next::AwaitsCommit => uncommitted.push(name.clone()),
                        Next::Later(due) => _ = self.timers.insert((due, name.clone())),
                        Next::Unread => {
                            wants_more = true;
                            self.touched.extend(needs_seek.then(|| name.clone()));
                        }
                        Next::Ready(_) | Next::Blocked => {}
                    }
                    return false;
                }
                true
            });
        }
        self.awaits_commit |= !uncommitted.is_empty();
        if (wants_more || !uncommitted.is_empty()) && self.claim(key, &uncommitted) > 0 {
            self.hungry.insert(key);
        }
        offers
    }

    /// At most once: reserves records for the next commit. A crash would lose them all, so it takes
    /// no more than the link has room for. Returns the room that is left.
    fn claim(&mut self, key: LinkKey, among: &[TopicPartition]) -> usize {
        let (mut room, Some(link)) = (self.room(key), self.links.get(&key)) else { return 0 };
        if self.guarantee == Some(Guarantee::AtMostOnce) {
            room = room.saturating_sub(
                link.partitions.iter().map(|it| self.partitions[it].state.claimed()).sum(),
            );
            for name in among {
                room -= self
                    .partitions
                    .get_mut(name)
                    .map_or(0, |it| it.state.claim(room, link.end_of(name)));
            }
        }
        room
    }

    /// The order in which to serve a link's partitions: round robin, but those with redeliveries
    /// first. A partition that is held for a move is left out.
    fn order_of_service(&mut self, key: LinkKey, now: Instant) -> Vec<TopicPartition> {
        let Some(link) = self.links.get_mut(&key) else { return Vec::new() };
        link.turn = (link.turn + 1) % link.partitions.len().max(1);
        let mut order = link.partitions.clone();
        order.rotate_left(link.turn);
        order.sort_by_key(|name| !self.partitions[name].state.has_returned());
        order.retain(|name| {
            let until = self.partitions[name].loan.held_until(now);
            self.timers.extend(until.map(|until| (until, name.clone())));
            until.is_none()
        });
        order
    }

    /// Offers one record to a link, or else delays, skips or refuses it. Returns false if the
    /// record is unchanged and must wait.
    pub(super) fn offer(
        &mut self,
        key: LinkKey,
        name: &TopicPartition,
        offset: i64,
        now: Instant,
        unix_ms: i64,
        offers: &mut Vec<Offer>,
    ) -> bool {
        let (Some(link), Some(partition)) = (self.links.get(&key), self.partitions.get(name))
        else {
            return false;
        };
        let Some((record, fetched)) =
            partition.state.get(offset).and_then(|it| Some((it, it.body()?)))
        else {
            return false;
        };
        if self.subscription.kind == SourceKind::Schedule
            && let Some(left_ms @ 1..) =
                Delayed::end_of_wait(&fetched.record).map(|it| it.saturating_sub(unix_ms))
        {
            let wait = Duration::from_millis(left_ms.cast_unsigned()).min(CLOCK_CHECK);
            self.update(name, offset, |record| record.due = Some(now + wait));
            return true;
        }
        let is_queued =
            !matches!(self.subscription.kind, SourceKind::Partitions | SourceKind::Schedule);
        if is_queued && partition.policy.format.is_expired(fetched, unix_ms) {
            match self.is_queue {
                true => self.refuse(Some(key), name, offset, Cause::Expired, now, unix_ms),
                false => self.finish(name, offset),
            }
            return true;
        }
        if !link.subscription.leaves_unselected()
            && !link.subscription.selects(&mut self.buffer, partition.policy.format, fetched)
        {
            self.finish(name, offset);
            return true;
        }
        // Earlier links, or another member, have used up the record's `max_deliveries`.
        if record.counts.failures > 0
            && record.counts.failures >= partition.policy.max_deliveries
            && self.guarantee.is_some()
            && self.policy_for(fetched) != OnReject::Detach
        {
            self.refuse(Some(key), name, offset, Cause::MaxDeliveries, now, unix_ms);
            return true;
        }
        let size =
            fetched.record.weight() + record.annotations.len() + link.subscription.address.len();
        if self.buffer.capacity() < size {
            self.buffer =
                BytesMut::with_capacity(size + partition.state.weights.waiting.min(BUFFER_BYTES));
        }
        let attempt = Attempt {
            unix_ms,
            delivery_count: record.counts.deliveries,
            annotations: &record.annotations,
        };
        match link.subscription.message(&mut self.buffer, &partition.policy, fetched, attempt) {
            Ok(message) => offers.extend(self.send(key, name, offset, message)),
            // Wait until the link has settled the earlier records. Detaching it now would have them
            // redelivered, and the same would happen at each attach.
            Err(_)
                if !link.unsettled.is_empty() && self.policy_for(fetched) == OnReject::Detach =>
            {
                return false;
            }
            Err(why) => {
                self.refuse(Some(key), name, offset, Cause::Unreadable(Box::new(why)), now, unix_ms)
            }
        }
        true
    }

    fn send(
        &mut self,
        key: LinkKey,
        name: &TopicPartition,
        offset: i64,
        message: Bytes,
    ) -> Option<Offer> {
        let link = self.links.get_mut(&key)?;
        let siblings = if self.is_queue { self.partitions.len() } else { link.partitions.len() };
        let partition = self.partitions.get_mut(name)?;
        link.offered.messages += 1;
        link.offered.bytes += message.len() as u64;
        let tag = link.offered.messages;
        link.unsettled.insert(tag, (name.clone(), offset));
        let weights = partition.state.weights;
        let keeps_body = self.memory.may_keep_sent_bodies()
            && (weights.all - weights.waiting) * siblings < self.limits.memory;
        let is_retry = partition.update(offset, |record| {
            record.stage = Stage::Sent { link: key, tag };
            if !keeps_body {
                record.is_parked = self.is_queue;
                record.set_body(None);
            }
            record.returns > 0
        })?;
        if is_retry && self.subscription.outbound.is_some() {
            partition.retried = Some(offset);
        }
        partition.fetch.note_sent(message.len());
        if !self.touched.contains(name) {
            self.touched.insert(name.clone());
        }
        Some(Offer { tag, message })
    }
}
