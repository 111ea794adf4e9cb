//! Kafka's own transactions. Every call here blocks.

use std::{
    ffi::CStr,
    ptr::NonNull,
    sync::mpsc,
    time::{Duration, Instant},
};

use rdkafka::{
    Offset, bindings as rd,
    consumer::{BaseConsumer, Consumer as _},
};
use router_protocol::CloseReason;
use router_routing::{Offsets, names::ERROR_TO_KAFKA};

use super::{Producer, Properties, Queries, Report, consumer::Callbacks, queries::list};
use crate::{
    fault,
    messages::{Failure, Fate, Posted},
};

/// An abort only lets readers go on sooner than Kafka's own time-out would.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Who a consumer is in its group. By this Kafka refuses the offsets of one that has been replaced.
pub(crate) struct Membership(NonNull<rd::rd_kafka_consumer_group_metadata_t>);

// SAFETY: it is a plain copy, which nothing else refers to.
unsafe impl Send for Membership {}

impl Drop for Membership {
    fn drop(&mut self) {
        // SAFETY: the copy is ours.
        unsafe { rd::rd_kafka_consumer_group_metadata_destroy(self.0.as_ptr()) }
    }
}

impl Membership {
    pub(super) fn of(client: &BaseConsumer<Callbacks>) -> Option<Self> {
        // SAFETY: the client is alive.
        let copy = unsafe { rd::rd_kafka_consumer_group_metadata(client.client().native_ptr()) };
        NonNull::new(copy).map(Self)
    }

    pub(super) fn generation(&self) -> i32 {
        // SAFETY: the copy is alive.
        unsafe { rd::rd_kafka_consumer_group_metadata_generation_id(self.0.as_ptr()) }
    }

    fn has_member_id(&self) -> bool {
        // SAFETY: the id is read while the copy that holds it is alive.
        unsafe {
            let id = rd::rd_kafka_consumer_group_metadata_member_id(self.0.as_ptr());
            !id.is_null() && *id != 0
        }
    }
}

impl Queries {
    /// `None` for a consumer that should be a member and has lost its place. Kafka would take it
    /// for one that is in no group, and accept its offsets unchecked.
    pub(in crate::kafka) fn membership(&self, joins_group: bool) -> Option<Membership> {
        let membership = Membership::of(&self.0)?;
        let has_place = membership.generation() >= 0 && membership.has_member_id();
        (!joins_group || (has_place && !self.0.assignment_lost())).then_some(membership)
    }
}

/// A producer with a transactional id. After any failure it is dropped, not repaired.
pub(in crate::kafka) struct Transactor {
    producer: Producer,
    /// Without an id, as for the embedded Kafka, it only writes the records.
    is_atomic: bool,
}

impl Transactor {
    pub(in crate::kafka) fn new(
        properties: Properties,
        deadline: Instant,
    ) -> Result<Self, Failure> {
        let is_atomic = properties.contains_key("transactional.id");
        let producer =
            Producer::new(properties, || {}).map_err(refused).map_err(Failure::RolledBack)?;
        let transactor = Self { producer, is_atomic };
        // SAFETY: the client is alive.
        let begun =
            transactor.call(deadline, |it, ms| unsafe { rd::rd_kafka_init_transactions(it, ms) });
        begun.map(|()| transactor).map_err(refused).map_err(Failure::RolledBack)
    }

    /// The records and offsets must be with Kafka by `deadline`. The commit then has `timeout`.
    pub(in crate::kafka) fn write(
        &self,
        posted: Vec<Posted>,
        offsets: &[(Membership, Offsets)],
        deadline: Instant,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let loses_answer = posted
            .iter()
            .filter_map(|it| it.record.value.as_deref())
            .any(|it| fault::is_wanted("commit", it));
        if let Err(reason) = self.stage(posted, offsets, deadline) {
            let deadline = Instant::now() + ABORT_TIMEOUT;
            // SAFETY: the client is alive.
            drop(self.call(deadline, |it, ms| unsafe { rd::rd_kafka_abort_transaction(it, ms) }));
            return Err(if self.is_atomic {
                Failure::RolledBack(reason)
            } else {
                Failure::Unknown(reason)
            });
        }
        // rdkafka's own commit first waits for up to 100 ms.
        // SAFETY: the client is alive.
        let committed = self.call(Instant::now() + timeout, |it, ms| unsafe {
            rd::rd_kafka_commit_transaction(it, ms)
        });
        let committed = if loses_answer { Err("a test asked".to_owned()) } else { committed };
        // Whatever the error, an earlier attempt may have reached Kafka.
        committed.map_err(|why| {
            Failure::Unknown(ERROR_TO_KAFKA.because(format!(
                "it is not known whether Kafka has committed the transaction: {why}"
            )))
        })
    }

    fn stage(
        &self,
        mut posted: Vec<Posted>,
        offsets: &[(Membership, Offsets)],
        deadline: Instant,
    ) -> Result<(), CloseReason> {
        self.begin(deadline).map_err(refused)?;
        let (deliver, reports) = mpsc::channel();
        let mut batches = 0;
        posted.sort_by(|a, b| a.partition.cmp(&b.partition));
        for batch in posted.chunk_by(|a, b| a.partition == b.partition) {
            let deliver = deliver.clone();
            let deliver = Box::new(move |results| drop(deliver.send(results)));
            let report = Report::new(batch[0].partition.clone(), batch.len(), deliver);
            if !batch
                .iter()
                .enumerate()
                .all(|(at, it)| self.producer.try_send(&it.record, &report, at))
            {
                return Err(refused("the client's queue is full"));
            }
            batches += 1;
        }
        let sent = offsets.iter().try_for_each(|(member, offsets)| {
            let list = list(offsets.iter().map(|(partition, &at)| (partition, Offset::Offset(at))));
            // SAFETY: the client, the list and the membership outlive the call.
            self.call(deadline, |it, ms| unsafe {
                rd::rd_kafka_send_offsets_to_transaction(it, list.ptr(), member.0.as_ptr(), ms)
            })
        });
        sent.map_err(|why| self.explain(&why, deadline))?;
        let mut is_whole = true;
        for _ in 0..batches {
            let results = reports.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            is_whole &= results.is_ok();
            for error in results.into_iter().flatten().filter_map(Result::err) {
                is_whole = false;
                // One refusal makes the client give up on all the rest, and that one is the cause.
                if error.fate != Fate::Unknown {
                    return Err(error.reason.clone());
                }
            }
        }
        if is_whole {
            return Ok(());
        }
        Err(self.explain("some of its records were not acknowledged", deadline))
    }

    /// Adds the transaction's first error, of which `why` may be only a consequence.
    fn explain(&self, why: &str, deadline: Instant) -> CloseReason {
        // A transaction that has failed answers any call with its cause, and this one does no harm.
        // One that librdkafka still holds open only objects to the call.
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

    /// Makes a call with the milliseconds that are left, and gives the text of its error.
    fn call(
        &self,
        deadline: Instant,
        call: impl FnOnce(*mut rd::rd_kafka_t, i32) -> *mut rd::rd_kafka_error_t,
    ) -> Result<(), String> {
        if !self.is_atomic {
            return Ok(());
        }
        let left = deadline.saturating_duration_since(Instant::now()).as_millis();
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
