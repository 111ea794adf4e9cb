//! What a receiver's outcome, or the end of its link, means for its records.

use std::time::Instant;

use router_protocol::{CloseReason, Condition, Limit, Outcome};

use super::{Dispatcher, LinkKey};
use crate::{
    Addressed, Fetched, Guarantee, OnReject, Placement, TopicPartition,
    bridge::OnRefusal,
    consumer::partition::{OpenRecord, Stage},
    dead_letter::{self, Cause},
    format::merge_annotations,
};

/// The most bytes of annotations that `modified` outcomes may add to one link's records. That is
/// 400 bytes for each of the 10,000 records that a link may hold by default.
const MAX_ANNOTATION_BYTES: usize = 4 * 1024 * 1024;

/// A record that could not be delivered, and what is to be done about it.
#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The link that refused the record, unless that link has ended.
    pub link: Option<LinkKey>,
    /// The record's position, such as `orders[2] offset 17`.
    pub place: String,
    pub cause: Cause,
    pub disposal: Disposal,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Disposal {
    /// Write the `letter`, and then pass the ticket to [`Dispatcher::dead_letter_written`].
    DeadLetter { ticket: u64, letter: Addressed },
    /// Finished, by policy or because it is a dead letter already.
    Skipped,
    /// Finished, because it is past its expiry.
    Expired,
    /// Not finished. The link must end.
    Detach(CloseReason),
    /// Not finished. A bridge keeps it, and tries again.
    Kept,
}

/// Who ended a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndedBy {
    Client,
    /// A client that is known to have settled all that its application has seen.
    ReleasingClient,
    /// The router, for a reason that does not count as a failure of the link's records.
    Router,
}

/// The partitions that a link had when it ended.
#[derive(Debug, Default)]
pub struct Departure(pub(super) Vec<TopicPartition>);

impl Dispatcher {
    pub fn poll_verdict(&mut self) -> Option<Verdict> {
        self.verdicts.pop_front()
    }

    /// The partition and offset of a link's unsettled delivery. `None` once the record is no longer
    /// with that link, so that settling it has no effect.
    pub fn delivery(&self, key: LinkKey, tag: u64) -> Option<&(TopicPartition, i64)> {
        let place = self.links.get(&key)?.unsettled.get(tag)?;
        self.is_with(key, tag, place).then_some(place)
    }

    fn is_with(&self, link: LinkKey, tag: u64, (name, offset): &(TopicPartition, i64)) -> bool {
        let record = self.partitions.get(name).and_then(|it| it.state.get(*offset));
        record.is_some_and(|it| it.stage == Stage::Sent { link, tag })
    }

    /// Applies a receiver's outcome to a delivery, unless its partition is gone. `unix_ms` is `now`
    /// on the wall clock.
    pub fn settle(&mut self, key: LinkKey, tag: u64, outcome: Outcome, now: Instant, unix_ms: i64) {
        let Some(link) = self.links.get_mut(&key) else { return };
        link.rolled_back.remove(&tag);
        let Some(place) = link.unsettled.remove(tag) else { return };
        self.to_serve.insert(key);
        if !self.is_with(key, tag, &place) {
            return;
        }
        let (name, offset) = place;
        let cause = match outcome {
            Outcome::Accepted => {
                self.finish(&name, offset);
                None
            }
            // A full broker is not the record's fault, so the record must not be dead-lettered.
            Outcome::Rejected(error)
                if self
                    .subscription
                    .outbound
                    .is_some_and(|it| it.broker.is_full(error.as_deref())) =>
            {
                self.back_off(&name, offset, now);
                None
            }
            Outcome::Rejected(error) => Some(Cause::Rejected(error)),
            Outcome::Modified { undeliverable_here: true, .. } => Some(Cause::Undeliverable),
            returned => self.take_back_record(key, tag, &name, offset, &returned, now),
        };
        if let Some(cause) = cause {
            self.refuse(Some(key), &name, offset, cause, now, unix_ms);
        }
        self.move_if_free(&name);
    }

    /// Marks deliveries as rolled back. They count as failed even if the link ends before it
    /// reports them.
    pub fn roll_back(&mut self, key: LinkKey, tags: impl Iterator<Item = u64>) {
        if let Some(link) = self.links.get_mut(&key) {
            link.rolled_back.extend(tags);
        }
    }

    /// Ends a link, whose peer got the first `sent` of its offers. Their records wait for the next
    /// link with their counts raised. Only the oldest counts as a failure, so that a client which
    /// crashes does not dead-letter its whole prefetch.
    pub fn remove_link(&mut self, key: LinkKey, sent: u64, ended_by: EndedBy) -> Departure {
        let Some(link) = self.links.get(&key) else { return Departure::default() };
        let partitions = self.partitions_of(link).map(|it| it.state.name.clone()).collect();
        let Some(link) = self.links.get_mut(&key) else { return Departure::default() };
        let (unsettled, lane) = (std::mem::take(&mut link.unsettled), link.lane);
        let rolled_back = std::mem::take(&mut link.rolled_back);
        let mut is_oldest = ended_by == EndedBy::Client;
        for (tag, place) in unsettled.from(0) {
            let (name, offset) = (&place.0, place.1);
            if !self.is_with(key, tag, place) {
                continue;
            }
            if self.guarantee == Some(Guarantee::AtMostOnce) {
                self.finish(name, offset);
                continue;
            }
            // A bridge's link ends when its broker is unreachable, which is not the record's fault.
            let was_delivered = tag <= sent
                && self.subscription.outbound.is_none()
                && ended_by != EndedBy::ReleasingClient;
            let is_rolled_back = rolled_back.contains(&tag);
            let has_failed = (was_delivered && std::mem::take(&mut is_oldest)) || is_rolled_back;
            let was_delivered = was_delivered || is_rolled_back;
            self.update(name, offset, |record| {
                (record.stage, record.due) = (Stage::Waiting, None);
                record.counts.deliveries =
                    record.counts.deliveries.saturating_add(was_delivered.into());
                record.counts.failures = record.counts.failures.saturating_add(has_failed.into());
            });
        }
        match self.is_queue {
            true => self.leave_lane(key, lane),
            false => self.end_loans(key),
        }
        self.links.remove(&key);
        self.by_load.remove(&(0, key));
        self.hungry.remove(&key);
        Departure(partitions)
    }

    /// The original record of a dead letter, as long as that record is open.
    pub fn dead_letter_record(&self, ticket: u64) -> Option<&(TopicPartition, i64)> {
        self.dead_letters.get(&ticket).filter(|(name, offset)| {
            let record = self.partitions.get(name).and_then(|it| it.state.get(*offset));
            record.is_some_and(|it| it.stage == Stage::Disposing { ticket })
        })
    }

    /// Whether a dead letter holds up one of this link's partitions. In a queue every partition
    /// counts.
    pub fn is_dead_letter_of(&self, link: Option<LinkKey>, ticket: u64) -> bool {
        let partition =
            self.dead_letters.get(&ticket).and_then(|(name, _)| self.partitions.get(name));
        partition.is_some_and(|it| self.is_queue || (link.is_some() && it.loan.link == link))
    }

    pub fn dead_letter_written(&mut self, ticket: u64) {
        let is_wanted = self.dead_letter_record(ticket).is_some();
        if let Some((name, offset)) = self.dead_letters.remove(&ticket).filter(|_| is_wanted) {
            self.finish(&name, offset);
        }
    }

    /// Whether a record that was refused is still open, in the partitions that a link had.
    pub fn is_disposing_after(&self, departure: &Departure) -> bool {
        self.disposing().any(|name| departure.0.contains(name))
    }

    /// Whether a refused record is still open in the partitions of an attached link.
    pub fn is_disposing_for(&self, key: LinkKey) -> bool {
        self.disposing()
            .any(|name| self.partitions.get(name).is_some_and(|it| it.loan.link == Some(key)))
    }

    fn disposing(&self) -> impl Iterator<Item = &TopicPartition> {
        self.refused.keys().chain(self.dead_letters.values()).map(|(name, _)| name)
    }

    /// Whether a record that was refused waits for its body, to make its dead letter.
    pub fn has_refused_records(&self) -> bool {
        !self.refused.is_empty()
    }

    /// Schedules the redelivery of a released or modified record. If the record has failed too
    /// often, returns the cause for refusing it instead.
    fn take_back_record(
        &mut self,
        key: LinkKey,
        tag: u64,
        name: &TopicPartition,
        offset: i64,
        outcome: &Outcome,
        now: Instant,
    ) -> Option<Cause> {
        let has_failed = matches!(outcome, Outcome::Modified { delivery_failed: true, .. });
        let link = self.links.get_mut(&key)?;
        let is_behind_failure = tag <= link.failed_through;
        if has_failed {
            link.failed_through = link.offered.messages;
            let failures = self.update(name, offset, |OpenRecord { counts, .. }| {
                counts.deliveries = counts.deliveries.saturating_add(1);
                counts.failures = counts.failures.saturating_add(1);
                counts.failures
            })?;
            if failures >= self.policies.of(&name.topic).max_deliveries {
                return Some(Cause::MaxDeliveries);
            }
        }
        self.annotate(key, name, offset, outcome.annotations());
        if self.is_queue {
            // A queue's receivers release their prefetch when they close or roll back. That must
            // not delay those records, so a release causes a delay only when the same link repeats
            // it.
            let released_by = (!has_failed).then_some(key);
            self.update(name, offset, |record| {
                let is_again =
                    std::mem::replace(&mut record.released_by, released_by) == released_by;
                record.returns = match has_failed {
                    true => record.counts.failures - 1,
                    false => record.returns * u32::from(is_again && !is_behind_failure),
                };
            });
        }
        self.back_off(name, offset, now);
        None
    }

    /// Keeps the annotations of a `modified` outcome for the record's next deliveries (AMQP 3.4.5).
    fn annotate(
        &mut self,
        key: LinkKey,
        name: &TopicPartition,
        offset: i64,
        added: &[u8],
    ) -> Option<()> {
        let link = self.links.get(&key).filter(|_| !added.is_empty())?;
        let own = &self.partitions.get(name)?.state.get(offset)?.annotations;
        let of_link = self.partitions_of(link).map(|it| it.state.weights.annotations);
        let of_others = of_link.sum::<usize>() - own.len();
        match merge_annotations(own, added)
            .filter(|it| of_others + it.len() <= MAX_ANNOTATION_BYTES)
        {
            Some(merged) => self.update(name, offset, |record| record.annotations = merged),
            None => {
                let place = place_of(name, offset);
                let disposal = Disposal::Detach(Limit::LinkMemory.exceeded(format!(
                    "{place} stays in Kafka: the annotations that `modified` outcomes add to a \
                     link's unfinished messages may take {MAX_ANNOTATION_BYTES} bytes"
                )));
                self.pronounce(Verdict {
                    link: Some(key),
                    place,
                    cause: Cause::Rejected(None),
                    disposal,
                });
                None
            }
        }
    }

    fn back_off(&mut self, name: &TopicPartition, offset: i64, now: Instant) {
        let returns =
            self.partitions.get(name).and_then(|it| it.state.get(offset)).map(|it| it.returns);
        let wait = returns.and_then(|it| self.policies.of(&name.topic).wait_after(it));
        self.update(name, offset, |record| {
            record.due = wait.map(|wait| now + wait);
            record.returns = record.returns.saturating_add(1);
            record.stage = Stage::Waiting;
        });
    }

    /// Dead-letters, skips or keeps a record, as its topic's policy says. If the body was dropped,
    /// the decision waits until the body is fetched again.
    pub(super) fn refuse(
        &mut self,
        link: Option<LinkKey>,
        name: &TopicPartition,
        offset: i64,
        cause: Cause,
        now: Instant,
        unix_ms: i64,
    ) {
        let Some(partition) = self.partitions.get(name) else { return };
        let Some(fetched) = partition.state.get(offset).and_then(OpenRecord::body) else {
            self.update(name, offset, |record| record.stage = Stage::Refused(Box::new(cause)));
            self.refused.insert((name.clone(), offset), link);
            return;
        };
        let is_expired = matches!(cause, Cause::Undeliverable | Cause::Expired)
            && self.subscription.outbound.is_none()
            && partition.policy.format.is_expired(fetched, unix_ms);
        let (place, ticket) = (place_of(name, offset), self.counter + 1);
        let disposal = if is_expired {
            Disposal::Expired
        } else {
            self.dispose(fetched, &place, &cause, ticket)
        };
        match disposal {
            Disposal::Skipped | Disposal::Expired => self.finish(name, offset),
            Disposal::Kept => self.back_off(name, offset, now),
            Disposal::DeadLetter { .. } => {
                self.counter = ticket;
                self.dead_letters.insert(ticket, (name.clone(), offset));
                self.update(name, offset, |record| record.stage = Stage::Disposing { ticket });
            }
            // Reset the failures, so that the next link gets `max_deliveries` attempts too.
            Disposal::Detach(_) => {
                self.update(name, offset, |it| {
                    (it.stage, it.counts.failures) = (Stage::Waiting, 0)
                });
            }
        }
        self.pronounce(Verdict { link, place, cause, disposal });
    }

    /// Decides on the refused records whose bodies have been read again.
    pub(super) fn judge_refused(&mut self, now: Instant, unix_ms: i64) {
        let partitions = &self.partitions;
        let has_body = |(name, offset): &(TopicPartition, i64), _: &mut _| {
            partitions
                .get(name)
                .and_then(|it| it.state.get(*offset))
                .is_none_or(|it| it.body().is_some())
        };
        for ((name, offset), link) in Vec::from_iter(self.refused.extract_if(.., has_body)) {
            let stage =
                self.update(&name, offset, |it| std::mem::replace(&mut it.stage, Stage::Waiting));
            if let Some(Stage::Refused(cause)) = stage {
                self.refuse(link, &name, offset, *cause, now, unix_ms);
            }
        }
    }

    /// The `on_reject` policy for a refused record. A bridge commits a record only once the broker
    /// or the dead-letter topic has it, so for a bridge `Detach` means to keep it and retry.
    pub(super) fn policy_for(&self, fetched: &Fetched) -> OnReject {
        let policy = self.policies.of(&fetched.partition.topic);
        let is_letter = || dead_letter::is_in_last_topic(fetched, &self.policies);
        match self.subscription.outbound.map(|outbound| outbound.on_refusal) {
            Some(OnRefusal::DeadLetter) if !is_letter() => OnReject::DeadLetter,
            Some(_) => OnReject::Detach,
            None if policy.on_reject != OnReject::DeadLetter => policy.on_reject,
            // A link that commits nothing leaves the record to those that do.
            None if !self.subscription.commits || is_letter() => OnReject::Skip,
            None => OnReject::DeadLetter,
        }
    }

    fn dispose(&self, fetched: &Fetched, place: &str, cause: &Cause, ticket: u64) -> Disposal {
        let origin = &fetched.partition.topic;
        let policy = match cause {
            Cause::Operator => OnReject::DeadLetter,
            _ => self.policy_for(fetched),
        };
        let why = match (policy, self.policies.of(origin).dead_letter.of(origin)) {
            (OnReject::Skip, _) => return Disposal::Skipped,
            (OnReject::DeadLetter, Ok(topic)) => {
                let record = dead_letter::copy(fetched, &self.subscription.group, cause);
                let placement = Placement::by_key(record.key.as_deref());
                return Disposal::DeadLetter {
                    ticket,
                    letter: Addressed { topic, placement, record },
                };
            }
            (OnReject::DeadLetter, Err(_)) => "its dead-letter topic's name would be too long",
            (OnReject::Detach, _) => "the topic has on_reject = \"detach\"",
        };
        if self.subscription.outbound.is_some() {
            return Disposal::Kept;
        }
        let description =
            format!("{place} was refused ({}) and stays in Kafka: {why}", cause.name());
        Disposal::Detach(Condition::PRECONDITION_FAILED.because(description))
    }

    fn pronounce(&mut self, verdict: Verdict) {
        if let Some(link) = verdict.link.and_then(|key| self.links.get_mut(&key)) {
            link.is_failed |= matches!(verdict.disposal, Disposal::Detach(_));
        }
        self.verdicts.push_back(verdict);
    }

    pub(super) fn update<T>(
        &mut self,
        name: &TopicPartition,
        offset: i64,
        change: impl FnOnce(&mut OpenRecord) -> T,
    ) -> Option<T> {
        self.mark_changed(name);
        self.partitions.get_mut(name)?.update(offset, change)
    }

    pub(super) fn finish(&mut self, name: &TopicPartition, offset: i64) {
        if let Some(partition) = self.partitions.get_mut(name) {
            partition.finish(offset);
            let link = partition.loan.link;
            self.mark_changed_with(name, link);
        }
    }
}

fn place_of(partition: &TopicPartition, offset: i64) -> String {
    format!("{partition} offset {offset}")
}
