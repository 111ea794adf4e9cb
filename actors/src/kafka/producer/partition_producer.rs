//! The partition producer actor: gives one partition's records to the Kafka client, in order.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler};
use metrics::Histogram;
use router_routing::{Record, TopicId, TopicPartition};

use super::{
    pipeline::{Flight, Pipeline},
    supervisor::{ClientWanted, ProducerSupervisor, WritesStalled},
};
use crate::{
    kafka::{
        KafkaServices,
        client::{Attempt, Producer, Report},
    },
    messages::{Produce, ProducerEvent},
    runtime::{Exit, ExitGuard, Permit, Reply, Stop, fault, messages},
    telemetry::{ActorKind, Listed, Presence, ProducerStatus},
};

/// How long to wait when the client's queue is full, which only a limit set by the user can cause.
const FULL_QUEUE_PAUSE: Duration = Duration::from_millis(5);

/// Writes that go unanswered for this long may be for a topic that was deleted and recreated.
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// From the client's thread, when it has a result for every record of a flight.
struct Answered(Flight, Vec<Attempt>);

/// From the supervisor: the Kafka client to use, or `None` if the supervisor has failed.
pub(super) struct ClientLent(pub(super) Option<Arc<Producer>>);

messages!(Answered, ClientLent);

/// What is kept of a [`Produce`] until its records have their results.
struct Request {
    weight: usize,
    queued: Instant,
    permit: Permit,
    reply: Reply<ProducerEvent>,
}

/// A flight's records, of which the client has taken those before `next`.
struct Submission {
    records: Vec<Record>,
    next: usize,
    report: Arc<Report>,
}

enum Client {
    None,
    Wanted,
    /// With the id that the topic had when the client was lent.
    Lent(Arc<Producer>, Option<TopicId>),
}

pub(super) struct PartitionProducer {
    partition: TopicPartition,
    services: Arc<KafkaServices>,
    supervisor: Addr<ProducerSupervisor>,
    client: Client,
    pipeline: Pipeline<Request>,
    /// A flight that waits for room in the client's queue.
    interrupted: Option<Submission>,
    /// Whether records have been in flight since the last check, with no answer.
    is_unanswered: bool,
    stopping: bool,
    guard: ExitGuard<TopicPartition>,
    status: Listed<ProducerStatus>,
    ack_seconds: Histogram,
    _presence: Presence,
}

impl PartitionProducer {
    pub(super) fn new(
        partition: TopicPartition,
        services: Arc<KafkaServices>,
        supervisor: Addr<ProducerSupervisor>,
        guard: ExitGuard<TopicPartition>,
    ) -> Self {
        let telemetry = &services.telemetry;
        Self {
            status: telemetry.list_producer(partition.clone()),
            ack_seconds: telemetry.series.kafka_ack.clone(),
            _presence: telemetry.series.presence(ActorKind::PartitionProducer),
            pipeline: Pipeline::new(
                partition.clone(),
                services.settings.batch_size(),
                services.settings.message_timeout(),
            ),
            partition,
            services,
            supervisor,
            client: Client::None,
            interrupted: None,
            is_unanswered: false,
            stopping: false,
            guard,
        }
    }

    fn advance(&mut self, now: Instant, ctx: &mut Context<Self>) {
        self.reply(now);
        if !self.pipeline.is_empty() && self.has_usable_client(ctx) {
            while self.interrupted.is_none()
                && let Some((flight, records)) = self.pipeline.poll_flight(now)
            {
                let me = ctx.address();
                let deliver = Box::new(move |attempts| me.do_send(Answered(flight, attempts)));
                let report = Report::new(self.partition.clone(), records.len(), deliver);
                self.submit(Submission { records, next: 0, report }, ctx);
            }
            self.reply(now);
        }
        if self.stopping && self.pipeline.is_empty() {
            self.guard.set_exit(Exit::Clean);
            ctx.stop();
        }
    }

    /// Whether records can be sent now. A retired client is replaced only once it has answered for
    /// every record, which keeps their order.
    fn has_usable_client(&mut self, ctx: &mut Context<Self>) -> bool {
        match &self.client {
            Client::Lent(client, _) if !client.is_retired() => return true,
            Client::Wanted => {}
            _ if self.pipeline.has_flights() => {}
            _ => {
                self.client = Client::Wanted;
                let reply = Reply::new(ctx.address().recipient(), ClientLent(None));
                self.supervisor.do_send(ClientWanted(reply));
            }
        }
        false
    }

    fn submit(&mut self, mut flight: Submission, ctx: &mut Context<Self>) {
        let Client::Lent(client, _) = &self.client else { return };
        while let Some(record) = flight.records.get(flight.next) {
            fault::panic_if_wanted("producer", record.value.as_deref().unwrap_or_default());
            if !client.try_send(record, &flight.report, flight.next) {
                self.interrupted = Some(flight);
                ctx.run_later(FULL_QUEUE_PAUSE, |producer, ctx| {
                    if let Some(flight) = producer.interrupted.take() {
                        producer.submit(flight, ctx);
                    }
                    producer.advance(Instant::now(), ctx);
                });
                return;
            }
            flight.next += 1;
        }
    }

    fn reply(&mut self, now: Instant) {
        while let Some((request, found)) = self.pipeline.poll_finished() {
            let Request { weight, queued, permit, mut reply } = request;
            self.status.answered(found.len(), weight, now);
            self.ack_seconds.record_many(now - queued, found.len());
            drop(permit);
            reply.amend(|event| {
                if let ProducerEvent::Produced { results, .. } = event {
                    *results = found;
                }
            });
        }
    }

    /// Has the topic looked up if writes go unanswered, and withdraws the records if it was
    /// recreated. A client that knew the old topic may never find the leader of the new one.
    fn check_for_stall(&mut self, _: &mut Context<Self>) {
        let was_unanswered =
            std::mem::replace(&mut self.is_unanswered, self.pipeline.has_flights());
        let (Client::Lent(client, id), true) = (&self.client, was_unanswered) else { return };
        let topic = &self.partition.topic;
        if client.is_retired() && *id != self.services.known_topics.id(topic) {
            client.withdraw_unsent();
        } else {
            self.supervisor.do_send(WritesStalled(topic.clone()));
        }
    }
}

impl Actor for PartitionProducer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(STALL_CHECK_INTERVAL, Self::check_for_stall);
    }
}

impl Handler<Produce> for PartitionProducer {
    type Result = ();

    fn handle(&mut self, batch: Produce, ctx: &mut Context<Self>) {
        let Produce { records, writer, after_failure, weight, permit, reply } = batch;
        let now = Instant::now();
        self.status.queued(records.len(), weight, now);
        self.pipeline.follow(self.services.known_topics.rules(&self.partition.topic));
        let request = Request { weight, queued: now, permit, reply };
        self.pipeline.push(records, writer, after_failure, request, now);
        self.advance(now, ctx);
        self.pipeline.compact_newest();
    }
}

impl Handler<Answered> for PartitionProducer {
    type Result = ();

    fn handle(&mut self, Answered(flight, mut attempts): Answered, ctx: &mut Context<Self>) {
        if let Client::Lent(client, _) = &self.client {
            client.review(&self.partition, &mut attempts);
        }
        let (now, lacked_size_limit) = (Instant::now(), self.pipeline.lacks_size_limit());
        self.is_unanswered = false;
        self.pipeline.answered(flight, attempts, now);
        if self.pipeline.lacks_size_limit() && !lacked_size_limit {
            tracing::warn!(
                "{} has refused a batch for its size, and now gets small ones, in turn. To know \
                 its max.message.bytes, the router needs the right DescribeConfigs on the topic",
                self.partition
            );
        }
        self.advance(now, ctx);
    }
}

impl Handler<ClientLent> for PartitionProducer {
    type Result = ();

    fn handle(&mut self, ClientLent(client): ClientLent, ctx: &mut Context<Self>) {
        let Some(client) = client else {
            // The supervisor has failed. Writers are told that their results are unknown, and turn
            // to the next supervisor.
            self.guard.set_exit(Exit::Clean);
            return ctx.stop();
        };
        self.client = Client::Lent(client, self.services.known_topics.id(&self.partition.topic));
        self.advance(Instant::now(), ctx);
    }
}

impl Handler<Stop> for PartitionProducer {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.stopping = true;
        self.advance(Instant::now(), ctx);
    }
}
