//! Kafka's own transactions. Every call here blocks.

use std::{
    ffi::CStr,
    sync::mpsc,
    time::{Duration, Instant},
};

use rdkafka::bindings as rd;
use router_protocol::CloseReason;
use router_routing::{Offsets, TopicPartition, names::ERROR_TO_KAFKA};

use super::{
    Attempt, Producer, Refusal, Report, commits::commit_list, membership::NativeMembership,
    queries::left_until,
};
use crate::{
    kafka::{KafkaSettings, KnownTopics},
    messages::{Failure, Fate, GroupOffsets, Posted},
    runtime::fault,
};

/// Short, because an abort only unblocks consumers sooner than Kafka's own time-out would.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// A partition, and the channel on which the results of its records arrive together.
type Awaited = (TopicPartition, mpsc::Receiver<Vec<Attempt>>);

/// A producer with a transactional id. After any failure it is dropped, not repaired.
pub(in crate::kafka) struct Transactor {
    producer: Producer,
    /// False without a transactional id, as with the embedded Kafka. Then only the records are
    /// written.
    is_atomic: bool,
    batch_size: usize,
}

impl Transactor {
    /// A producer with a `name` fences every earlier producer of that name, and ends its
    /// transaction.
    pub(in crate::kafka) fn new(
        settings: &KafkaSettings,
        name: Option<&str>,
        deadline: Instant,
    ) -> Result<Self, Failure> {
        let properties = settings.transactor(name);
        let is_atomic = properties.contains_key("transactional.id");
        let producer =
            Producer::new(properties, |_| {}).map_err(refused).map_err(Failure::RolledBack)?;
        let transactor = Self { producer, is_atomic, batch_size: settings.batch_size() };
        // SAFETY: the client is alive.
        let begun =
            transactor.call(deadline, |it, ms| unsafe { rd::rd_kafka_init_transactions(it, ms) });
        begun.map(|()| transactor).map_err(refused).map_err(Failure::RolledBack)
    }

    /// Writes records and offsets in one transaction, and returns where the records end in each
    /// partition. Kafka must have them by `deadline`. The commit may then take `timeout`.
    pub(in crate::kafka) fn write(
        &self,
        posted: Vec<Posted>,
        offsets: &[GroupOffsets],
        topics: &KnownTopics,
        deadline: Instant,
        timeout: Duration,
    ) -> Result<Offsets, Failure> {
        let loses_answer = posted
            .iter()
            .filter_map(|it| it.record.value.as_deref())
            .any(|it| fault::is_wanted("commit", it));
        let mut ends = Offsets::new();
        if let Err(reason) = self.stage(posted, offsets, topics, &mut ends, deadline) {
            let deadline = Instant::now() + ABORT_TIMEOUT;
            // SAFETY: the client is alive.
            drop(self.call(deadline, |it, ms| unsafe { rd::rd_kafka_abort_transaction(it, ms) }));
            return Err(if self.is_atomic {
                Failure::RolledBack(reason)
            } else {
                Failure::Unknown(reason)
            });
        }
        // Call librdkafka directly, because rdkafka's commit first waits for up to 100 ms.
        // SAFETY: the client is alive.
        let committed = self.call(Instant::now() + timeout, |it, ms| unsafe {
            rd::rd_kafka_commit_transaction(it, ms)
        });
        let committed = if loses_answer { Err("a test asked".to_owned()) } else { committed };
        // Whatever the error, an earlier attempt may have reached Kafka.
        committed.map(|()| ends).map_err(|why| {
            Failure::Unknown(ERROR_TO_KAFKA.because(format!(
                "it is not known whether Kafka has committed the transaction: {why}"
            )))
        })
    }

    fn stage(
        &self,
        mut posted: Vec<Posted>,
        offsets: &[GroupOffsets],
        topics: &KnownTopics,
        ends: &mut Offsets,
        deadline: Instant,
    ) -> Result<(), CloseReason> {
        self.begin(deadline).map_err(refused)?;
        posted.sort_by(|a, b| a.partition.cmp(&b.partition));
        let mut unsent = Vec::from_iter(posted.chunk_by(|a, b| a.partition == b.partition));
        let mut reports = self.send_some(&mut unsent, topics)?;
        let sent = offsets.iter().try_for_each(|GroupOffsets { member, commits }| {
            let (list, member) = (commit_list(commits), NativeMembership::new(member));
            // SAFETY: the client, the list and the membership outlive the call.
            self.call(deadline, |it, ms| unsafe {
                rd::rd_kafka_send_offsets_to_transaction(it, list.ptr(), member.as_ptr(), ms)
            })
        });
        sent.map_err(|why| self.explain(&why, deadline))?;
        while !reports.is_empty() {
            self.await_all(reports, topics, ends, deadline)?;
            reports = self.send_some(&mut unsent, topics)?;
        }
        Ok(())
    }

    /// Sends as many of each partition's records as are sure not to make a batch that is too large
    /// for the topic. With Kafka's default limit that is all of them.
    fn send_some(
        &self,
        unsent: &mut Vec<&[Posted]>,
        topics: &KnownTopics,
    ) -> Result<Vec<Awaited>, CloseReason> {
        unsent.retain(|records| !records.is_empty());
        let send = |records: &mut &[Posted]| {
            let partition = records[0].partition.clone();
            let window = topics.rules(&partition.topic).window(self.batch_size);
            let mut bytes = 0;
            let fitting = records.iter().take_while(|it| {
                bytes += it.record.wire_size();
                bytes <= window
            });
            let batch;
            (batch, *records) = records.split_at(fitting.count().max(1));
            let (deliver, attempts) = mpsc::channel();
            let deliver = Box::new(move |all| drop(deliver.send(all)));
            let report = Report::new(partition.clone(), batch.len(), deliver);
            let mut all = batch.iter().enumerate();
            match all.all(|(at, it)| self.producer.try_send(&it.record, &report, at)) {
                true => Ok((partition, attempts)),
                false => Err(refused("the client's queue is full")),
            }
        };
        unsent.iter_mut().map(send).collect()
    }

    fn await_all(
        &self,
        reports: Vec<Awaited>,
        topics: &KnownTopics,
        ends: &mut Offsets,
        deadline: Instant,
    ) -> Result<(), CloseReason> {
        let mut is_whole = true;
        for (partition, attempts) in reports {
            let attempts = attempts.recv_timeout(left_until(deadline));
            is_whole &= attempts.is_ok();
            let mut suspects = Vec::new();
            // One refused record makes the client fail all the rest, so report that record's error.
            for attempt in attempts.into_iter().flatten() {
                match attempt {
                    Attempt::Written(offset) => _ = ends.insert(partition.clone(), offset + 1),
                    Attempt::Failed(error) if error.fate != Fate::Unknown => {
                        return Err(error.reason.clone());
                    }
                    Attempt::Refused(refusal, record) => suspects.push((refusal, record)),
                    Attempt::Failed(_) | Attempt::Withdrawn(_) => is_whole = false,
                }
            }
            let likeliest = suspects.iter().max_by_key(|(refusal, record)| {
                (*refusal == Refusal::Invalid && record.key.is_none(), record.wire_size())
            });
            if let Some((refusal, record)) = likeliest {
                let error = refusal.error(&partition, record, topics.rules(&partition.topic));
                return Err(error.reason.clone());
            }
        }
        if is_whole {
            return Ok(());
        }
        Err(self.explain("some of its records were not acknowledged", deadline))
    }

    /// Adds the transaction's first error to `why`, which may be only a consequence of that error.
    fn explain(&self, why: &str, deadline: Instant) -> CloseReason {
        // After a failure librdkafka answers any call with the cause, and `begin` is a harmless
        // call. If the transaction is still open, the error only says that `begin` is not valid
        // now.
        match self.begin(deadline) {
            Err(cause) if cause != why && !cause.starts_with("Operation not valid in state") => {
                refused(format!("{why}. {cause}"))
            }
            _ => refused(why),
        }
    }

    fn begin(&self, deadline: Instant) -> Result<(), String> {
        // SAFETY: the client is alive.
        self.call(deadline, |it, _| unsafe { rd::rd_kafka_begin_transaction(it) })
    }

    /// Makes a transactional call with the milliseconds left until `deadline`, and returns its
    /// error as text. It does nothing without a transactional id.
    fn call(
        &self,
        deadline: Instant,
        call: impl FnOnce(*mut rd::rd_kafka_t, i32) -> *mut rd::rd_kafka_error_t,
    ) -> Result<(), String> {
        if !self.is_atomic {
            return Ok(());
        }
        let left = left_until(deadline).as_millis();
        let error = call(self.producer.native(), i32::try_from(left).unwrap_or(i32::MAX));
        if error.is_null() {
            return Ok(());
        }
        // SAFETY: the error is ours, and its text is copied before it is destroyed.
        unsafe {
            let text = CStr::from_ptr(rd::rd_kafka_error_string(error)).to_string_lossy().into();
            rd::rd_kafka_error_destroy(error);
            Err(text)
        }
    }
}

fn refused(why: impl std::fmt::Display) -> CloseReason {
    ERROR_TO_KAFKA.because(format!("Kafka did not take it: {why}"))
}
