//! The partition producer actor: owns the order and the in-flight budget of one partition.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
use metrics::Histogram;
use router_routing::{Record, TopicPartition};

use super::{client::Report, lookup::Clients};
use crate::{
    budget::Permit,
    fault,
    messages::{Exit, ExitGuard, Produce, ProducerEvent, Reply, Stop, WriteResult, messages},
    telemetry::{ActorKind, Listed, Presence, ProducerStatus, Telemetry},
};

/// The client's queue is shared. This keeps a stuck partition from filling it, and is still more
/// than the five requests that may be in flight can carry.
const MAX_IN_FLIGHT_BYTES: usize = 8 * 1024 * 1024;

/// Only a user's own limit on the client's queue can make it full.
const FULL_QUEUE_PAUSE: Duration = Duration::from_millis(5);

/// From the client's thread, when it has a result for every record of a batch.
struct Acknowledged {
    results: Vec<WriteResult>,
    weight: usize,
    queued: Instant,
    permit: Permit,
    reply: Reply<ProducerEvent>,
}

messages!(Acknowledged);

/// A batch that the client has taken up to `next`.
struct Submission {
    records: Vec<Record>,
    next: usize,
    report: Arc<Report>,
}

pub(super) struct PartitionProducer {
    partition: TopicPartition,
    clients: Arc<Clients>,
    /// Each with the time at which it came.
    queue: VecDeque<(Produce, Instant)>,
    /// Waits for room in the client's queue.
    interrupted: Option<Submission>,
    in_flight_bytes: usize,
    stopping: bool,
    guard: ExitGuard<TopicPartition>,
    status: Listed<ProducerStatus>,
    ack_seconds: Histogram,
    _presence: Presence,
}

impl PartitionProducer {
    pub(super) fn new(
        partition: TopicPartition,
        clients: Arc<Clients>,
        telemetry: &Telemetry,
        guard: ExitGuard<TopicPartition>,
    ) -> Self {
        Self {
            status: telemetry.list_producer(partition.clone()),
            ack_seconds: telemetry.series.kafka_ack.clone(),
            partition,
            clients,
            queue: VecDeque::new(),
            interrupted: None,
            in_flight_bytes: 0,
            stopping: false,
            guard,
            _presence: telemetry.series.presence(ActorKind::PartitionProducer),
        }
    }

    fn advance(&mut self, ctx: &mut Context<Self>) {
        while self.interrupted.is_none()
            && self.in_flight_bytes < MAX_IN_FLIGHT_BYTES
            && let Some((Produce { records, weight, permit, reply }, queued)) =
                self.queue.pop_front()
        {
            self.in_flight_bytes += weight;
            let me = ctx.address();
            let deliver =
                move |results| me.do_send(Acknowledged { results, weight, queued, permit, reply });
            let report = Report::new(self.partition.clone(), records.len(), Box::new(deliver));
            self.submit(Submission { records, next: 0, report }, ctx);
        }
        if self.stopping && self.in_flight_bytes == 0 {
            self.guard.set_exit(Exit::Clean);
            ctx.stop();
        }
    }

    fn submit(&mut self, mut batch: Submission, ctx: &mut Context<Self>) {
        while let Some(record) = batch.records.get(batch.next) {
            fault::panic_if_wanted("producer", record.value.as_deref().unwrap_or_default());
            if !self.clients.producer.try_send(record, &batch.report, batch.next) {
                self.interrupted = Some(batch);
                ctx.run_later(FULL_QUEUE_PAUSE, |producer, ctx| {
                    if let Some(batch) = producer.interrupted.take() {
                        producer.submit(batch, ctx);
                    }
                    producer.advance(ctx);
                });
                return;
            }
            batch.next += 1;
        }
    }
}

impl Actor for PartitionProducer {
    type Context = Context<Self>;
}

impl Handler<Produce> for PartitionProducer {
    type Result = ();

    fn handle(&mut self, batch: Produce, ctx: &mut Context<Self>) {
        let now = Instant::now();
        self.status.queued(batch.records.len(), batch.weight, now);
        self.queue.push_back((batch, now));
        self.advance(ctx);
        if let Some((waiting, _)) = self.queue.back_mut() {
            waiting.records.iter_mut().for_each(Record::compact);
        }
    }
}

impl Handler<Acknowledged> for PartitionProducer {
    type Result = ();

    fn handle(&mut self, batch: Acknowledged, ctx: &mut Context<Self>) {
        let Acknowledged { results: found, weight, queued, permit, mut reply } = batch;
        let now = Instant::now();
        self.status.answered(found.len(), weight, now);
        self.ack_seconds.record_many(now - queued, found.len());
        self.in_flight_bytes -= weight;
        drop(permit);
        reply.amend(|event| {
            if let ProducerEvent::Produced { results, .. } = event {
                *results = found;
            }
        });
        drop(reply);
        self.advance(ctx);
    }
}

impl Handler<Stop> for PartitionProducer {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.stopping = true;
        self.advance(ctx);
    }
}
