//! Offers what waits in the inboxes to their links, and takes the outcomes.

use std::{sync::Arc, time::Instant};

use bytes::{Bytes, BytesMut};
use router_protocol::{CloseReason, Limit, Outcome};

use super::{Entry, Fanout, InboxId, Link, inbox::Shared};
use crate::{
    Disposal, LinkKey, Offer, SourceKind, Subscription, Verdict, dead_letter::Cause,
    format::Attempt, hub_reader::as_event,
};

/// An encoded message contains its remaining time to live, so links share it only for this long.
const ENCODING_AGE_MS: i64 = 500;

/// An encoding is kept for sharing only up to this multiple of its record's weight. JSON can be far
/// larger than its Avro record, and only the record counts against the memory budget.
const MAX_SHARED_GROWTH: usize = 4;

impl Link {
    pub(super) fn credit(&self) -> usize {
        self.allowed.credit(self.offered)
    }

    pub(super) fn browses(&self) -> bool {
        matches!(self.subscription.kind, SourceKind::Temporary { browses: true, .. })
    }
}

/// What has come of a link's turn.
#[derive(PartialEq, Eq)]
enum Turn {
    Moved,
    /// The link has credit, and the inbox has no record for it.
    Hungry,
    Idle,
}

impl Fanout {
    /// The next link that has offers, and all of its offers. `unix_ms` is `now` on the wall clock.
    pub fn poll_offers(&mut self, now: Instant, unix_ms: i64) -> Option<(LinkKey, Vec<Offer>)> {
        while self.next_timer().is_some_and(|due| due <= now) {
            self.to_serve.extend(self.timers.pop_first().map(|(_, id)| id));
        }
        while self.offers.is_empty() {
            let id = self.to_serve.pop_first()?;
            self.serve(id, now, unix_ms);
        }
        self.offers.pop_first()
    }

    /// When [`Self::poll_offers`] should be called again, at the latest.
    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// The records that were given up since this was last asked.
    pub fn take_verdicts(&mut self) -> Vec<Verdict> {
        std::mem::take(&mut self.verdicts)
    }

    pub(super) fn limit_reached(&self, link: &Link) -> Option<Limit> {
        self.limits.reached(link.unsettled.len(), self.memory)
    }

    /// Serves an inbox's links in turn, until a whole round makes no progress.
    fn serve(&mut self, id: InboxId, now: Instant, unix_ms: i64) {
        let Some(count) = self.inboxes.get(&id).map(|it| it.links.len()) else { return };
        let (mut unmoved, mut is_hungry) = (0, false);
        while unmoved < count {
            let links = &mut self.inboxes.entry(id).or_default().links;
            let key = links[0];
            links.rotate_left(1);
            match self.take_turn(key, now, unix_ms) {
                Turn::Moved => (unmoved, is_hungry) = (0, false),
                turn => (unmoved, is_hungry) = (unmoved + 1, is_hungry || turn == Turn::Hungry),
            }
        }
        self.inboxes.entry(id).or_default().is_hungry = is_hungry;
        self.note_appetite(id);
    }

    fn take_turn(&mut self, key: LinkKey, now: Instant, unix_ms: i64) -> Turn {
        let link = &self.links[&key];
        let (id, inbox, format) = (link.inbox, &self.inboxes[&link.inbox], self.policy.format);
        if link.credit() == 0 || self.limit_reached(link).is_some() {
            return Turn::Idle;
        }
        let Some((number, entry @ Entry { record: Some(record), .. })) =
            inbox.first_from(link.seen_to)
        else {
            return Turn::Hungry;
        };
        if entry.time > now {
            self.timers.insert((entry.time, id));
            return Turn::Idle;
        }
        let (record, deliveries, browses) =
            (Arc::clone(record), entry.counts.deliveries, link.browses());
        let subscription = Arc::clone(&link.subscription);
        let is_selected = inbox.subscription.is_some()
            || subscription.selects(&mut self.scratch, format, &record.fetched);
        self.links.entry(key).and_modify(|link| link.seen_to = number + 1);
        let message = match format.is_expired(&record.fetched, unix_ms) {
            true => Err(Cause::Expired),
            false if !is_selected => return Turn::Moved,
            false => self
                .encode(&subscription, &record, deliveries, unix_ms)
                .map_err(|it| Cause::Unreadable(it.into())),
        };
        let entry = self.inboxes.get_mut(&id).filter(|_| !browses).and_then(|it| it.remove(number));
        match (message, entry) {
            (Ok(message), entry) => {
                self.send(key, message, entry.map(|it| (number, Entry { time: now, ..it })))
            }
            (Err(cause), Some(entry)) => self.give_up(key, &entry, cause),
            (Err(_), None) => {}
        }
        Turn::Moved
    }

    fn encode(
        &mut self,
        subscription: &Arc<Subscription>,
        record: &Shared,
        delivery_count: u32,
        unix_ms: i64,
    ) -> Result<Bytes, CloseReason> {
        if let Some((first, at, message)) = record.encoded.get()
            && delivery_count == 0
            && first.encodes_like(subscription)
            && unix_ms - at < ENCODING_AGE_MS
        {
            return Ok(message.clone());
        }
        let attempt = Attempt { unix_ms, delivery_count, annotations: &[] };
        // Use a separate buffer, so that a cached message does not keep other messages in memory.
        let mut out = BytesMut::with_capacity(record.fetched.record.weight());
        let message = subscription.message(&mut out, &self.policy, &record.fetched, attempt)?;
        let message = match subscription.hub {
            None => message,
            Some(_) => {
                let last =
                    self.partitions.get(&record.fetched.partition.index).and_then(|it| it.last);
                let last =
                    last.filter(|_| subscription.tracks_last_event()).map(|it| (it, unix_ms));
                as_event(&message, &record.fetched, last)
                    .map_err(|why| why.in_a("stored message"))?
            }
        };
        if delivery_count == 0 && message.len() <= record.weight() * MAX_SHARED_GROWTH {
            record.encoded.get_or_init(|| (Arc::clone(subscription), unix_ms, message.clone()));
        }
        Ok(message)
    }

    /// A browser's message has no `entry`.
    fn send(&mut self, key: LinkKey, message: Bytes, entry: Option<(u64, Entry)>) {
        let Some(link) = self.links.get_mut(&key) else { return };
        link.offered.messages += 1;
        link.offered.bytes += message.len() as u64;
        let tag = link.offered.messages;
        if let Some((number, mut entry)) = entry {
            let keeps_body =
                self.memory.may_keep_sent_bodies() && link.unsettled_weight < self.limits.memory;
            entry.record.take_if(|_| !keeps_body);
            link.unsettled_weight += entry.weight();
            link.unsettled.insert(tag, (number, entry));
        }
        self.offers.entry(key).or_default().push(Offer { tag, message });
    }

    pub fn settle(&mut self, key: LinkKey, tag: u64, outcome: Outcome, now: Instant) {
        let Some(link) = self.links.get_mut(&key) else { return };
        let Some((number, mut entry)) = link.unsettled.remove(tag) else { return };
        link.unsettled_weight -= entry.weight();
        let id = link.inbox;
        self.to_serve.insert(id);
        let has_failed = match outcome {
            Outcome::Accepted => return self.entries -= 1,
            Outcome::Rejected(error) => return self.give_up(key, &entry, Cause::Rejected(error)),
            Outcome::Modified { undeliverable_here: true, .. } => {
                return self.give_up(key, &entry, Cause::Undeliverable);
            }
            Outcome::Modified { delivery_failed, .. } => delivery_failed,
            Outcome::Released => false,
        };
        entry.counts.deliveries = entry.counts.deliveries.saturating_add(has_failed.into());
        entry.counts.failures += u32::from(has_failed);
        if entry.counts.failures >= self.policy.max_deliveries {
            return self.give_up(key, &entry, Cause::MaxDeliveries);
        }
        let time = now + self.policy.wait_after(entry.returns).unwrap_or_default();
        self.put_back(
            id,
            number,
            Entry { time, returns: entry.returns.saturating_add(1), ..entry },
        );
    }

    /// Drops an entry that cannot be delivered. It gets no dead letter, since the record stays in
    /// its topic and no commit passes it.
    fn give_up(&mut self, key: LinkKey, entry: &Entry, cause: Cause) {
        self.entries -= 1;
        let place = format!("{} offset {}", self.topic.at(entry.partition), entry.offset);
        let disposal = if cause == Cause::Expired { Disposal::Expired } else { Disposal::Skipped };
        self.verdicts.push(Verdict { link: Some(key), place, cause, disposal });
    }
}
