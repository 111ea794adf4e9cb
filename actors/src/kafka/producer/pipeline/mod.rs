//! Decides which of a partition's records the Kafka client gets next. It does no I/O.
//!
//! The client joins the records of all links into batches, and Kafka refuses a whole batch for one
//! bad record. The records behind that batch are then written first, so sending the good ones again
//! would break their order. So a record that Kafka may refuse is sent alone, with nothing else in
//! flight, and the client never has more than fits in one of the topic's batches.
//!
//! A batch can be refused all the same, as when the topic's settings have just changed. Its records
//! are then tried one by one, apart from those that a later record of their link has overtaken.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use router_routing::{Record, TopicPartition};

use crate::{
    kafka::{
        client::{Attempt, Refusal},
        known_topics::WriteRules,
    },
    messages::{AfterFailure, Fate, WriteError, WriteResult, WriterId},
};

/// All partitions share the client's queue. This limit keeps a stuck partition from filling it, and
/// is still more than the five requests that may be in flight can carry.
const MAX_IN_FLIGHT_BYTES: usize = 8 * 1024 * 1024;

/// For this long after a compacted topic has refused a record with no key, other such records fail
/// without being sent. Each refusal holds up every partition of the client for a moment.
const KEYLESS_REFUSAL_STANDS: Duration = Duration::from_secs(1);

const OVERDUE: &str = "it has waited for longer than message.timeout.ms, and was never sent";

enum Slot {
    Waiting(Record),
    /// Kafka refused a batch that held this record, so the record is retried alone.
    Suspect(Record),
    Sent,
    Done(WriteResult),
}

/// The records of one [`Pipeline::push`].
struct Batch<T> {
    writer: WriterId,
    after_failure: AfterFailure,
    slots: Vec<Slot>,
    unanswered: usize,
    pushed: Instant,
    /// The failure of an earlier record, which these must not overtake.
    halted_by: Option<Arc<WriteError>>,
    owner: T,
}

impl<T> Batch<T> {
    fn finish(&mut self, index: usize, result: WriteResult) {
        self.slots[index] = Slot::Done(result);
        self.unanswered -= 1;
    }
}

/// A flight: records given to the client together. The caller returns it to [`Pipeline::answered`].
#[derive(Debug)]
pub(super) struct Flight {
    batch: u64,
    first: usize,
    bytes: usize,
    has_keyless: bool,
    is_alone: bool,
}

/// What is known of how the topic treats a record with no key.
enum Keyless {
    Untried,
    Taken,
    Refused { until: Instant, error: Arc<WriteError> },
}

/// One partition's records, in order. `T` is what the caller keeps with each batch.
pub(super) struct Pipeline<T> {
    partition: TopicPartition,
    client_batch_size: usize,
    rules: WriteRules,
    /// The rules under which Kafka refused a batch as too large, and a guess at a size that fits.
    /// Until the rules change, there is one flight at a time, and each refusal halves the guess.
    guessed_limit: Option<(WriteRules, usize)>,
    /// How long a record may wait here, behind others that Kafka does not answer.
    patience: Duration,
    keyless: Keyless,
    batches: VecDeque<Batch<T>>,
    /// The number of the first of `batches`.
    first_batch: u64,
    /// The batch number and index of the next record to send. No earlier record waits, unless
    /// `has_returned` is set.
    next: (u64, usize),
    /// Whether records have come back unwritten. Nothing is sent until all flights are answered.
    has_returned: bool,
    bytes_in_flight: usize,
    has_lone_flight: bool,
}

impl<T> Pipeline<T> {
    pub(super) fn new(
        partition: TopicPartition,
        client_batch_size: usize,
        patience: Duration,
    ) -> Self {
        Self {
            partition,
            client_batch_size,
            rules: WriteRules::default(),
            guessed_limit: None,
            patience,
            keyless: Keyless::Untried,
            batches: VecDeque::new(),
            first_batch: 0,
            next: (0, 0),
            has_returned: false,
            bytes_in_flight: 0,
            has_lone_flight: false,
        }
    }

    pub(super) fn follow(&mut self, rules: WriteRules) {
        if rules.is_compacted && !self.rules.is_compacted {
            self.keyless = Keyless::Untried;
        }
        self.rules = rules;
    }

    pub(super) fn push(
        &mut self,
        records: Vec<Record>,
        writer: WriterId,
        after_failure: AfterFailure,
        owner: T,
        now: Instant,
    ) {
        let slots: Vec<_> = records.into_iter().map(Slot::Waiting).collect();
        let unanswered = slots.len();
        self.batches.push_back(Batch {
            writer,
            after_failure,
            slots,
            unanswered,
            pushed: now,
            halted_by: None,
            owner,
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(super) fn has_flights(&self) -> bool {
        self.bytes_in_flight > 0
    }

    /// Copies the newest batch's waiting records, so that they do not keep whole socket reads in
    /// memory.
    pub(super) fn compact_newest(&mut self) {
        for slot in self.batches.back_mut().into_iter().flat_map(|batch| &mut batch.slots) {
            if let Slot::Waiting(record) = slot {
                record.compact();
            }
        }
    }

    /// The records to give to the client now.
    pub(super) fn poll_flight(&mut self, now: Instant) -> Option<(Flight, Vec<Record>)> {
        if self.has_lone_flight || (self.has_returned && self.has_flights()) {
            return None;
        }
        if std::mem::take(&mut self.has_returned) {
            self.fail_overtaken();
            self.next = (self.first_batch, 0);
        }
        self.skip_to_waiting(now)?;
        let (number, first) = self.next;
        let (mut count, mut bytes) = self.measure_run();
        let is_alone = count == 0;
        if is_alone && self.has_flights() {
            return None;
        }
        let slots = &mut self.batches[(number - self.first_batch) as usize].slots[first..];
        count = count.max(1);
        let take = |slot: &mut Slot| match std::mem::replace(slot, Slot::Sent) {
            Slot::Waiting(record) | Slot::Suspect(record) => Some(record),
            Slot::Sent | Slot::Done(_) => None,
        };
        let mut records = Vec::with_capacity(count);
        records.extend(slots[..count].iter_mut().filter_map(take));
        if is_alone {
            bytes = records[0].wire_size();
        }
        self.next.1 += count;
        self.bytes_in_flight += bytes;
        self.has_lone_flight = is_alone;
        let has_keyless = records.iter().any(|record| record.key.is_none());
        Some((Flight { batch: number, first, bytes, has_keyless, is_alone }, records))
    }

    /// Applies the result of each record of a flight.
    pub(super) fn answered(&mut self, flight: Flight, attempts: Vec<Attempt>, now: Instant) {
        let halved = self.guess().unwrap_or(usize::MAX).min(self.bytes_in_flight / 2);
        self.bytes_in_flight -= flight.bytes;
        self.has_lone_flight = false;
        let at = (flight.batch - self.first_batch) as usize;
        for (index, attempt) in (flight.first..).zip(attempts) {
            let slot = match attempt {
                Attempt::Written(_) => {
                    if flight.is_alone && flight.has_keyless {
                        self.keyless = Keyless::Taken;
                    }
                    self.batches[at].finish(index, Ok(()));
                    continue;
                }
                Attempt::Failed(error) => {
                    self.fail(at, index, error);
                    continue;
                }
                Attempt::Refused(refusal, record) if flight.is_alone => {
                    let error = refusal.error(&self.partition, &record, self.rules);
                    if refusal == Refusal::Invalid && flight.has_keyless && self.rules.is_compacted
                    {
                        let (until, error) = (now + KEYLESS_REFUSAL_STANDS, Arc::clone(&error));
                        self.keyless = Keyless::Refused { until, error };
                    }
                    self.fail(at, index, error);
                    continue;
                }
                Attempt::Refused(Refusal::TooLarge, record) => {
                    self.guessed_limit = Some((self.rules, halved));
                    Slot::Suspect(*record)
                }
                Attempt::Refused(Refusal::Invalid, record) => {
                    self.keyless = Keyless::Untried;
                    Slot::Suspect(*record)
                }
                Attempt::Withdrawn(record) => Slot::Waiting(*record),
            };
            self.batches[at].slots[index] = slot;
            self.has_returned = true;
        }
    }

    /// The oldest batch, once each of its records has a result.
    pub(super) fn poll_finished(&mut self) -> Option<(T, Vec<WriteResult>)> {
        let batch = self.batches.pop_front_if(|batch| batch.unanswered == 0)?;
        self.first_batch += 1;
        self.next = self.next.max((self.first_batch, 0));
        let mut results = Vec::with_capacity(batch.slots.len());
        results.extend(batch.slots.into_iter().filter_map(|slot| match slot {
            Slot::Done(result) => Some(result),
            _ => None,
        }));
        Some((batch.owner, results))
    }

    fn guess(&self) -> Option<usize> {
        self.guessed_limit.filter(|&(rules, _)| rules == self.rules).map(|(_, size)| size)
    }

    /// Whether flights go one at a time, because the topic's size limit is not known.
    pub(super) fn lacks_size_limit(&self) -> bool {
        self.guess().is_some() && self.rules.max_batch_size.is_none()
    }

    /// Moves `next` to the next record to send, and fails the records on the way that must not be
    /// sent.
    fn skip_to_waiting(&mut self, now: Instant) -> Option<()> {
        loop {
            let (at, index) = ((self.next.0 - self.first_batch) as usize, self.next.1);
            let batch = self.batches.get(at)?;
            match batch.slots.get(index) {
                None => {
                    self.next = (self.next.0 + 1, 0);
                    continue;
                }
                Some(Slot::Waiting(record) | Slot::Suspect(record)) => {
                    let needs_key = match &self.keyless {
                        Keyless::Refused { until, error } if now < *until => Some(error),
                        _ => None,
                    };
                    let error =
                        batch.halted_by.as_ref().or(needs_key.filter(|_| record.key.is_none()));
                    let is_overdue = now.saturating_duration_since(batch.pushed) > self.patience;
                    let overdue = || WriteError::refused(&self.partition, OVERDUE);
                    match error.cloned().or_else(|| is_overdue.then(overdue)) {
                        Some(error) => self.fail(at, index, error),
                        None => return Some(()),
                    }
                }
                Some(Slot::Sent | Slot::Done(_)) => {}
            }
            self.next.1 += 1;
        }
    }

    /// How many records from `next` on may join those in flight, and their size.
    fn measure_run(&self) -> (usize, usize) {
        let window = match self.guess() {
            Some(_) if self.has_flights() => 0,
            Some(size) => size,
            None => self.rules.window(self.client_batch_size).min(MAX_IN_FLIGHT_BYTES),
        };
        let room = window.saturating_sub(self.bytes_in_flight);
        let takes_keyless = matches!(self.keyless, Keyless::Taken);
        let (mut count, mut bytes) = (0, 0);
        let batch = &self.batches[(self.next.0 - self.first_batch) as usize];
        while let Some(Slot::Waiting(record)) = batch.slots.get(self.next.1 + count) {
            let size = record.wire_size();
            if bytes + size > room
                || size > self.rules.room()
                || (record.key.is_none() && !takes_keyless)
            {
                break;
            }
            (count, bytes) = (count + 1, bytes + size);
        }
        (count, bytes)
    }

    fn fail(&mut self, at: usize, index: usize, error: Arc<WriteError>) {
        let batch = &mut self.batches[at];
        let writer = batch.writer;
        if batch.after_failure.halts_at(&error) && batch.halted_by.is_none() {
            for later in self.batches.range_mut(at..).filter(|it| it.writer == writer) {
                later.halted_by.get_or_insert_with(|| Arc::clone(&error));
            }
        }
        self.batches[at].finish(index, Err(error));
    }

    /// Fails each record that came back unwritten, if a later record of its writer may be in the
    /// log.
    fn fail_overtaken(&mut self) {
        let mut have_written = HashSet::new();
        for at in (0..self.batches.len()).rev() {
            let writer = self.batches[at].writer;
            for index in (0..self.batches[at].slots.len()).rev() {
                match &self.batches[at].slots[index] {
                    Slot::Done(Err(error)) if error.fate != Fate::Unknown => {}
                    Slot::Done(_) => _ = have_written.insert(writer),
                    _ if have_written.contains(&writer) => {
                        self.fail(at, index, WriteError::overtaken(&self.partition));
                    }
                    _ => {}
                }
            }
        }
    }
}

#[cfg(test)]
mod tests;
