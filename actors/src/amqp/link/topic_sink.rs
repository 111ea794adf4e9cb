//! The sink that writes an ingress link's messages to Kafka.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use actix::{AsyncContext, Context, Handler};
use router_protocol::{Answer, CloseReason, Outcome, encoding::Malformed};
use router_routing::{
    Addressed, Addresser, Delayed, OwnTopic, Ownership, Routed, SendAddress, Topic, avro::Schemas,
};
use tokio::sync::watch;

use super::{Arrival, ConnectionContext, IngressLink, Sink, SinkEvent};
use crate::{
    access::Security,
    kafka::{Outbox, Writer},
    messages::{Fate, Posted, ProducerEvent, ScheduleFound, Ticket, TransactionGuard, Work},
    runtime::unix_ms,
    telemetry::{LinkStatus, LogLimiter},
};

struct Posting {
    guard: TransactionGuard,
    message_size: usize,
    needs_right: Option<Topic>,
}

pub(super) struct TopicSink {
    connection: Arc<ConnectionContext>,
    /// Tells of a reload.
    security: watch::Receiver<Arc<Security>>,
    addresser: Addresser,
    /// The schemas for the next message to be put.
    schemas: Schemas,
    outbox: Outbox,
    /// The link's target, until Kafka has confirmed that the topic exists.
    unverified: Option<SendAddress>,
    /// Messages in transactions, until each has its partition.
    posting: BTreeMap<Ticket, Posting>,
    /// When each delayed message is due, until it has a partition in its destination topic.
    delayed: BTreeMap<Ticket, i64>,
    events: Vec<SinkEvent>,
    status: Arc<LinkStatus>,
    log: LogLimiter,
}

impl TopicSink {
    pub(super) fn open(
        target: Option<SendAddress>,
        connection: &Arc<ConnectionContext>,
        status: Arc<LinkStatus>,
        ctx: &mut Context<IngressLink<Self>>,
    ) -> Self {
        let services = &connection.services;
        let mut outbox = Outbox::new(
            &connection.services.kafka,
            &connection.budget,
            Writer::Sender,
            ctx.address().recipient(),
        );
        ctx.run_interval(outbox.sweep_interval(), |link, ctx| {
            link.sink.outbox.sweep();
            link.sink.publish_producers();
            link.shrink();
            link.advance(ctx);
        });
        let mut events = Vec::new();
        match &target {
            Some(target) => outbox.look_up(&target.topic),
            None => events.push(SinkEvent::Ready),
        }
        let mut security = connection.services.security.clone();
        security.mark_unchanged();
        let rules = connection.send_rules();
        Self {
            connection: Arc::clone(connection),
            security,
            addresser: Addresser::new(target.clone(), Arc::clone(&services.policies), rules),
            schemas: Schemas::default(),
            outbox,
            unverified: target,
            posting: BTreeMap::new(),
            delayed: BTreeMap::new(),
            events,
            status,
            log: LogLimiter::default(),
        }
    }

    fn publish_producers(&self) {
        self.status.activity().producers = self.outbox.partitions();
    }

    fn address(&mut self, ticket: Ticket, message: Arrival) -> Option<Addressed> {
        let addressed = match message {
            // An empty payload would become a tombstone that nobody asked for.
            Ok(nothing) if nothing.is_empty() => {
                Err(Malformed::Invalid("its transfer has no payload".into()).in_a("message"))
            }
            Ok(message) => self
                .addresser
                .address(&message, &self.schemas)
                .and_then(|it| self.check(ticket, it)),
            Err(lost) => Err(lost.reason),
        };
        addressed.map_err(|reason| self.refuse(ticket, reason)).ok()
    }

    /// Refuses a message for a deleted temporary queue or topic. Notes a delayed message's due
    /// time, and the topic whose permission a transaction must check again at its commit.
    fn check(&mut self, ticket: Ticket, routed: Routed) -> Result<Addressed, CloseReason> {
        let Routed { addressed, delivery_time, temporary } = routed;
        if let Some(posting) = self.posting.get_mut(&ticket).filter(|_| temporary.is_none()) {
            posting.needs_right = Some(addressed.topic.clone());
        }
        if let Some(gone) = temporary.filter(|it| self.connection.ownership(it) == Ownership::Gone)
        {
            return Err(gone.gone());
        }
        if let Some(due_ms) = delivery_time.filter(|&it| it > unix_ms()) {
            Delayed::check_time(due_ms, unix_ms())?;
            self.delayed.insert(ticket, due_ms);
        }
        Ok(addressed)
    }

    fn push(&mut self, ticket: Ticket, addressed: Addressed, now: Instant) {
        match self.posting.contains_key(&ticket) || self.delayed.contains_key(&ticket) {
            true => self.outbox.place_only(ticket, addressed, now),
            false => self.outbox.push(ticket, addressed, now),
        }
    }

    /// Writes a delayed message to the schedule. It has been given a partition by now, which shows
    /// that its destination topic exists.
    fn schedule(&mut self, ticket: Ticket, delayed: Delayed) {
        match self.connection.services.kafka.known_topics.check(&delayed.partition, &delayed.record)
        {
            Ok(()) => {
                // A schedule level's wait must begin when the record is written, and a transaction
                // may commit at any time. So a transactional message gets the shortest level.
                let by_ms = if self.posting.contains_key(&ticket) { 0 } else { delayed.due_ms };
                self.push(ticket, delayed.wait(by_ms, unix_ms()), Instant::now());
            }
            Err(error) => self.refuse(ticket, error.reason.clone()),
        }
    }

    /// Rejects a message and fails its transaction, since JMS commits without waiting for outcomes.
    fn refuse(&mut self, ticket: Ticket, reason: CloseReason) {
        self.delayed.remove(&ticket);
        if let Some(Posting { guard, .. }) = self.posting.remove(&ticket) {
            let description = format!("one of its messages was rejected with {reason}");
            guard.hand_in(Work::Failed(reason.condition.clone().because(description)));
            guard.finish();
        }
        self.status.rejected(&reason, &mut self.log);
        self.events.push(SinkEvent::Refused(ticket, reason));
    }

    /// Hands each transaction its records, in one batch.
    fn post(&mut self) {
        let mut batches: BTreeMap<_, (TransactionGuard, Vec<Posted>)> = BTreeMap::new();
        let mut placed = VecDeque::from(self.outbox.take_placed());
        while let Some((ticket, partition, record)) = placed.pop_front() {
            if let Some(due_ms) = self.delayed.remove(&ticket) {
                self.schedule(ticket, Delayed { due_ms, partition, record });
                placed.extend(self.outbox.take_placed());
                continue;
            }
            let Some(Posting { guard, message_size, needs_right }) = self.posting.remove(&ticket)
            else {
                continue;
            };
            let answer = Answer::Provisional(guard.id(), Outcome::Accepted);
            self.events.push(SinkEvent::Answered(ticket, answer));
            let (_, batch) =
                batches.entry(guard.id()).or_insert_with(|| (guard.split(), Vec::new()));
            batch.push(Posted { partition, record, message_size, needs_right });
            guard.finish();
        }
        for (guard, batch) in batches.into_values() {
            self.status.activity().rejections = None;
            guard.hand_in(Work::Sent(batch));
            guard.finish();
        }
    }
}

impl Sink for TopicSink {
    fn topic_of(&mut self, message: &[u8]) -> Option<&Topic> {
        self.addresser.topic_of(message)
    }

    fn prepare_for(&mut self, message: &[u8]) -> Option<Schemas> {
        // Permissions also affect the choice of topic, and so of schemas. They must therefore not
        // change between this call and the put.
        if self.security.has_changed().unwrap_or(false) {
            self.security.mark_unchanged();
            self.addresser.set_principal(self.connection.principal());
        }
        let (kafka, addresser) = (&self.connection.services.kafka, &mut self.addresser);
        self.schemas = kafka.schemas_to_write(|| addresser.topic_of(message));
        (!self.schemas.are_ready()).then(|| self.schemas.clone())
    }

    fn put(&mut self, ticket: Ticket, message: Arrival, now: Instant) {
        if let Some(addressed) = self.address(ticket, message) {
            self.push(ticket, addressed, now);
        }
    }

    fn put_in(&mut self, guard: TransactionGuard, ticket: Ticket, message: Arrival, now: Instant) {
        let message_size = message.as_ref().map_or(0, |it| it.len());
        self.posting.insert(ticket, Posting { guard, message_size, needs_right: None });
        self.put(ticket, message, now);
    }

    fn wind_up(&mut self) {
        self.outbox.stop_gathering();
    }

    fn flush(&mut self) -> Vec<SinkEvent> {
        self.post();
        for (ticket, result) in self.outbox.flush() {
            match result {
                Ok(()) => self.events.push(SinkEvent::Stored(ticket)),
                Err(error) if error.fate == Fate::Unknown => {
                    self.events.push(SinkEvent::Failed(error.reason.clone()));
                }
                Err(error) => self.refuse(ticket, error.reason.clone()),
            }
        }
        std::mem::take(&mut self.events)
    }
}

impl Handler<ProducerEvent> for IngressLink<TopicSink> {
    type Result = ();

    fn handle(&mut self, event: ProducerEvent, ctx: &mut Context<Self>) {
        let sink = &mut self.sink;
        if let ProducerEvent::LookedUp(topic, found) = &event
            && let Some(target) = sink.unverified.take()
        {
            let verified = found.clone().and_then(|count| {
                target.partition.map(|partition| topic.partition(partition, count)).transpose()
            });
            sink.events.push(verified.map_or_else(SinkEvent::Failed, |_| SinkEvent::Ready));
        }
        if matches!(&event, ProducerEvent::LookedUp(topic, Ok(_)) if topic == OwnTopic::Schedule.topic())
        {
            sink.connection.services.kafka.scheduler.request(ScheduleFound::Yes);
        }
        let is_new_producer = matches!(event, ProducerEvent::Acquired(..));
        sink.outbox.handle(event);
        if is_new_producer {
            sink.publish_producers();
        }
        self.advance(ctx);
    }
}
