//! Gathers records that have a partition into batches, and sends each to its partition's producer.

use std::{collections::BTreeMap, sync::Arc};

use actix::Recipient;
use actix_rt::Arbiter;
use router_routing::{Record, TopicPartition};

use super::Writer;
use crate::{
    kafka::KafkaServices,
    messages::{Produce, ProducerEvent, ProducerHandle, ProducerRequest, Ticket, WriterId},
    runtime::{Budget, Reply},
};

/// A connection with this much in flight is busy: it waits for Kafka anyway. Spread over many links
/// and partitions, its records would travel one to a batch, and a batch costs as much as several
/// records.
const BUSY_BYTES: usize = 1024 * 1024;

/// On a busy connection, a batch below both of these limits waits for the result of its queue's
/// previous batch.
const SMALL_BATCH_RECORDS: usize = 32;
const SMALL_BATCH_BYTES: usize = 64 * 1024;

/// The most records for which a new batch reserves capacity. No budget counts that capacity.
const MAX_RESERVED: usize = 128;

/// One partition's unsent records, and its producer.
#[derive(Default)]
struct PartitionQueue {
    producer: Option<Arc<ProducerHandle>>,
    is_acquiring: bool,
    tickets: Vec<Ticket>,
    records: Vec<Record>,
    /// How many of the waiting records have been through `Record::compact`.
    compacted: usize,
    /// The last batch's number of records, as an estimate for the next.
    last_batch_records: usize,
    batches_in_flight: usize,
    was_used: bool,
}

impl PartitionQueue {
    /// Removes the tickets and records, and returns them with the records' weight.
    fn take(&mut self) -> (Vec<Ticket>, Vec<Record>, usize) {
        let weight = self.records.iter().map(Record::weight).sum();
        (self.compacted, self.last_batch_records) = (0, self.records.len().min(MAX_RESERVED));
        (std::mem::take(&mut self.tickets), std::mem::take(&mut self.records), weight)
    }

    fn is_small(&self) -> bool {
        self.records.len() < SMALL_BATCH_RECORDS
            && self.records.iter().map(Record::weight).sum::<usize>() < SMALL_BATCH_BYTES
    }

    fn keep_waiting(&mut self) {
        self.records[self.compacted..].iter_mut().for_each(Record::compact);
        self.compacted = self.records.len();
    }
}

pub(super) struct PartitionQueues {
    services: Arc<KafkaServices>,
    owner: Recipient<ProducerEvent>,
    writer: Writer,
    id: WriterId,
    /// Whether small batches may wait to grow.
    gathers: bool,
    queues: BTreeMap<TopicPartition, PartitionQueue>,
    /// The partitions whose queues have records and may be able to send them.
    loaded: Vec<TopicPartition>,
    budget: Budget,
    /// The weight of the records that wait here. A batch that has been sent has its own permit.
    pub(super) held_weight: usize,
}

impl PartitionQueues {
    pub(super) fn new(
        services: Arc<KafkaServices>,
        budget: Budget,
        writer: Writer,
        owner: Recipient<ProducerEvent>,
    ) -> Self {
        Self {
            services,
            owner,
            writer,
            id: WriterId::new(),
            gathers: writer == Writer::Sender,
            queues: BTreeMap::new(),
            loaded: Vec::new(),
            budget,
            held_weight: 0,
        }
    }

    pub(super) fn push(&mut self, partition: TopicPartition, ticket: Ticket, record: Record) {
        let queue = match self.queues.get_mut(&partition) {
            Some(queue) => queue,
            None => self.queues.entry(partition.clone()).or_default(),
        };
        if queue.records.is_empty() {
            queue.tickets.reserve(queue.last_batch_records);
            queue.records.reserve(queue.last_batch_records);
        }
        let is_due = queue.records.len() == queue.compacted;
        self.loaded.extend(is_due.then_some(partition));
        self.held_weight += record.weight();
        queue.was_used = true;
        queue.tickets.push(ticket);
        queue.records.push(record);
    }

    /// Sets a queue's producer. If there is none, drops the queue's records and returns their
    /// tickets.
    pub(super) fn acquired(
        &mut self,
        partition: TopicPartition,
        producer: Option<Arc<ProducerHandle>>,
    ) -> Vec<Ticket> {
        let Some(queue) = self.queues.get_mut(&partition) else { return Vec::new() };
        (queue.producer, queue.is_acquiring) = (producer, false);
        if queue.producer.is_some() {
            self.loaded.push(partition);
            return Vec::new();
        }
        let (tickets, _, weight) = queue.take();
        self.held_weight -= weight;
        tickets
    }

    pub(super) fn answered(&mut self, partition: &TopicPartition) {
        if let Some(queue) = self.queues.get_mut(partition) {
            queue.batches_in_flight -= 1;
            self.loaded.extend((!queue.records.is_empty()).then(|| partition.clone()));
        }
    }

    /// Sends one batch to each partition that has records.
    pub(super) fn flush(&mut self) {
        std::mem::take(&mut self.loaded).into_iter().for_each(|it| self.send_batch(it));
    }

    pub(super) fn stop_gathering(&mut self) {
        if std::mem::take(&mut self.gathers) {
            self.partitions().into_iter().for_each(|partition| self.send_batch(partition));
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.held_weight == 0 && self.queues.values().all(|queue| queue.batches_in_flight == 0)
    }

    pub(super) fn partitions(&self) -> Vec<TopicPartition> {
        self.queues.keys().cloned().collect()
    }

    pub(super) fn sweep(&mut self) {
        self.queues.retain(|_, queue| {
            // A batch can be caught in the mailbox of a producer as it fails. Letting go of the
            // address frees that mailbox, and the batch is then reported as unknown.
            queue.producer.take_if(|producer| !producer.produce.connected());
            std::mem::take(&mut queue.was_used) || queue.batches_in_flight > 0 || queue.is_acquiring
        });
    }

    pub(super) fn drop_waiting(&mut self) {
        self.queues.values_mut().for_each(|queue| drop(queue.take()));
        self.held_weight = 0;
    }

    fn send_batch(&mut self, partition: TopicPartition) {
        let Some(queue) = self.queues.get_mut(&partition).filter(|it| !it.records.is_empty())
        else {
            return;
        };
        if queue.batches_in_flight > 0 {
            if self.writer == Writer::Bridge {
                return;
            }
            if self.gathers && self.budget.used() > BUSY_BYTES && queue.is_small() {
                return queue.keep_waiting();
            }
        }
        let Some(producer) = queue.producer.clone().filter(|it| it.produce.connected()) else {
            queue.keep_waiting();
            if !std::mem::replace(&mut queue.is_acquiring, true) {
                let lost = ProducerEvent::Acquired(partition.clone(), None);
                let (arbiter, reply) = (Arbiter::current(), Reply::new(self.owner.clone(), lost));
                self.services.producers.request(ProducerRequest::Acquire {
                    partition,
                    arbiter,
                    reply,
                });
            }
            return;
        };
        let (tickets, records, weight) = queue.take();
        let unknown = ProducerEvent::Produced { partition, tickets, results: Vec::new() };
        queue.batches_in_flight += 1;
        self.held_weight -= weight;
        let (permit, reply) = (self.budget.permit(weight), Reply::new(self.owner.clone(), unknown));
        let (writer, after_failure) = (self.id, self.writer.after_failure());
        producer.produce.do_send(Produce { records, writer, after_failure, weight, permit, reply });
    }
}
