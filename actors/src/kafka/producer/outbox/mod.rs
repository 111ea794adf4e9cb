//! An actor's records on their way to partition producers: each gets a partition, then joins a
//! batch.

mod placer;
mod queues;
mod route;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::Recipient;
use router_routing::{Addressed, Record, Topic, TopicPartition};

use self::{
    placer::{Placed, Placer},
    queues::PartitionQueues,
};
use crate::{
    kafka::KafkaServices,
    messages::{AfterFailure, ProducerEvent, Ticket, WriteError, WriteResult, supervisor_failed},
    runtime::{Budget, Permit},
};

/// Whose outbox it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writer {
    Sender,
    /// Writes dead letters, and creates their topic if it is missing.
    DeadLetters,
    /// A record that has failed is written again later, and others may overtake it.
    Scheduler,
    /// A bridge retries failed records, and no record may overtake them. So a partition has one
    /// batch in flight, and after a failure the records that wait here are dropped without a
    /// result.
    Bridge,
}

impl Writer {
    fn after_failure(self) -> AfterFailure {
        match self {
            // An unknown result ends the link, and the sender will send all unsettled messages
            // again.
            Self::Sender => AfterFailure::HaltIfUnknown,
            Self::DeadLetters | Self::Scheduler => AfterFailure::GoOn,
            Self::Bridge => AfterFailure::Halt,
        }
    }
}

/// The owner passes its [`ProducerEvent`]s to `handle`, and calls `flush` after every change.
pub(crate) struct Outbox {
    writer: Writer,
    sweep_interval: Duration,
    placer: Placer,
    queues: PartitionQueues,
    results: Vec<(Ticket, WriteResult)>,
    /// The tickets of records that only need a partition. Once they have one, they go to `placed`.
    to_place: BTreeSet<Ticket>,
    placed: Vec<(Ticket, TopicPartition, Record)>,
    /// Counts the records that are still in the outbox against the budget.
    permit: Permit,
}

impl Outbox {
    pub(crate) fn new(
        services: &Arc<KafkaServices>,
        budget: &Budget,
        writer: Writer,
        owner: Recipient<ProducerEvent>,
    ) -> Self {
        Self {
            writer,
            sweep_interval: services.limits.producer_idle / 2,
            placer: Placer::new(Arc::clone(services), owner.clone(), writer == Writer::DeadLetters),
            queues: PartitionQueues::new(Arc::clone(services), budget.clone(), writer, owner),
            results: Vec::new(),
            to_place: BTreeSet::new(),
            placed: Vec::new(),
            permit: budget.permit(0),
        }
    }

    pub(crate) fn push(&mut self, ticket: Ticket, addressed: Addressed, now: Instant) {
        let (placer, next_step) = self.placer_and_next_step();
        placer.push(ticket, addressed, now, next_step);
    }

    /// Chooses a record's partition without writing it. [`Self::take_placed`] returns the record,
    /// or [`Self::flush`] returns an error if it has no partition.
    pub(crate) fn place_only(&mut self, ticket: Ticket, addressed: Addressed, now: Instant) {
        self.to_place.insert(ticket);
        self.push(ticket, addressed, now);
    }

    pub(crate) fn take_placed(&mut self) -> Vec<(Ticket, TopicPartition, Record)> {
        std::mem::take(&mut self.placed)
    }

    /// Asks about `topic`, unless that is under way. The owner gets [`ProducerEvent::LookedUp`].
    pub(crate) fn look_up(&mut self, topic: &Topic) {
        self.placer.look_up(topic);
    }

    pub(crate) fn handle(&mut self, event: ProducerEvent) {
        match event {
            ProducerEvent::LookedUp(topic, found) => {
                let (placer, next_step) = self.placer_and_next_step();
                placer.looked_up(&topic, found, next_step);
            }
            ProducerEvent::Acquired(partition, producer) => {
                let unsent = self.queues.acquired(partition, producer).into_iter();
                let failed = |ticket| (ticket, Err(WriteError::not_written(supervisor_failed())));
                self.results.extend(unsent.map(failed));
            }
            ProducerEvent::Produced { partition, tickets, results } => {
                self.queues.answered(&partition);
                let lost = || Err(WriteError::unknown(&partition, "its producer failed"));
                let results = results.into_iter().chain(std::iter::repeat_with(lost));
                self.results.extend(tickets.into_iter().zip(results));
            }
        }
    }

    /// Sends one batch to each partition that has records, and returns the results so far.
    pub(crate) fn flush(&mut self) -> Vec<(Ticket, WriteResult)> {
        let halts = |error: &Arc<WriteError>| self.writer.after_failure().halts_at(error);
        if self.results.iter().any(|(_, result)| result.as_ref().is_err_and(halts)) {
            self.placer.drop_waiting();
            self.queues.drop_waiting();
        }
        self.queues.flush();
        self.permit.resize(self.placer.held_weight + self.queues.held_weight);
        std::mem::take(&mut self.results)
    }

    /// Sends the small batches that wait, and any later ones at once.
    pub(crate) fn stop_gathering(&mut self) {
        self.queues.stop_gathering();
    }

    /// Whether no record waits here, or for its result.
    pub(crate) fn is_idle(&self) -> bool {
        self.placer.held_weight == 0 && self.results.is_empty() && self.queues.is_idle()
    }

    /// The partitions that have been written to lately.
    pub(crate) fn partitions(&self) -> Vec<TopicPartition> {
        self.queues.partitions()
    }

    pub(crate) fn sweep_interval(&self) -> Duration {
        self.sweep_interval
    }

    /// Drops the queues that were not used since the last sweep, and unused routes if there are
    /// many. A partition producer stops once no outbox holds it.
    pub(crate) fn sweep(&mut self) {
        self.queues.sweep();
        self.placer.sweep();
    }

    /// The placer, and what is done with each record that leaves it.
    fn placer_and_next_step(&mut self) -> (&mut Placer, impl Placed) {
        let Self { placer, queues, results, to_place, placed, .. } = self;
        let next_step = |ticket, record, place| match (place, to_place.remove(&ticket)) {
            (Ok(partition), true) => placed.push((ticket, partition, record)),
            (Ok(partition), false) => queues.push(partition, ticket, record),
            (Err(reason), _) => results.push((ticket, Err(WriteError::not_written(reason)))),
        };
        (placer, next_step)
    }
}
