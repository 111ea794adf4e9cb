//! The sink that writes an Event Hubs sender's events and batches to Kafka.
//!
//! A batch is accepted if Kafka has all of it, and rejected if Kafka has none. Otherwise the link
//! ends, and its SDK sends the whole batch again.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use actix::{AsyncContext, Context, Handler};
use router_protocol::{CloseReason, Condition};
use router_routing::{
    Addressed, Placement, Record, Topic,
    avro::Schemas,
    hub::{HubTarget, SERVER_BUSY, translated},
    names::ERROR_TO_KAFKA,
};

use crate::{
    amqp::link::{Arrival, ConnectionContext, IngressLink, Sink, SinkEvent},
    kafka::{Outbox, Writer},
    messages::{Fate, ProducerEvent, Ticket, TransactionGuard, WriteError, WriteResult},
    telemetry::{LinkStatus, LogLimiter},
};

/// The progress of one delivery's records while they are written to Kafka.
struct Batch {
    delivery: Ticket,
    unanswered: usize,
    has_written: bool,
    refusal: Option<Arc<WriteError>>,
}

pub(in crate::amqp) struct HubSink {
    target: HubTarget,
    connection: Arc<ConnectionContext>,
    schemas: Schemas,
    outbox: Outbox,
    is_verified: bool,
    /// The batches in flight, by the ticket of their first record.
    batches: BTreeMap<Ticket, Batch>,
    next_record: Ticket,
    /// Batches with no key go to the partitions in turn.
    turn: u32,
    events: Vec<SinkEvent>,
    status: Arc<LinkStatus>,
    log: LogLimiter,
}

impl HubSink {
    pub(in crate::amqp) fn open(
        target: HubTarget,
        connection: &Arc<ConnectionContext>,
        status: Arc<LinkStatus>,
        ctx: &mut Context<IngressLink<Self>>,
    ) -> Self {
        let kafka = &connection.services.kafka;
        let mut outbox =
            Outbox::new(kafka, &connection.budget, Writer::Sender, ctx.address().recipient());
        outbox.look_up(&target.topic);
        ctx.run_interval(outbox.sweep_interval(), |link, ctx| {
            link.sink.outbox.sweep();
            link.sink.status.activity().producers = link.sink.outbox.partitions();
            link.shrink();
            link.advance(ctx);
        });
        Self {
            target,
            connection: Arc::clone(connection),
            schemas: Schemas::default(),
            outbox,
            is_verified: false,
            batches: BTreeMap::new(),
            next_record: 0,
            turn: fastrand::u32(..),
            events: Vec::new(),
            status,
            log: LogLimiter::default(),
        }
    }

    /// Turns a delivery into records. Any error that can be foreseen refuses the whole batch here,
    /// before a record is written.
    fn read(
        &self,
        message: Arrival,
        is_batch: bool,
    ) -> Result<(Placement, Vec<Record>), CloseReason> {
        let (services, topic) = (&self.connection.services, &self.target.topic);
        let (message, format) =
            (message.map_err(|lost| lost.reason)?, services.policies.of(topic).format);
        let (placement, records) = self.target.records(
            &message,
            is_batch,
            format,
            &self.schemas,
            &self.connection.send_rules(),
        )?;
        let limit = services.kafka.settings.record_limit();
        for record in &records {
            limit.check(record).map_err(|why| Condition::MESSAGE_SIZE_EXCEEDED.because(why))?;
            // The topic's rules are the same in all of its partitions.
            services
                .kafka
                .known_topics
                .check(&topic.at(0), record)
                .map_err(|error| lasting(&error))?;
        }
        Ok((placement, records))
    }

    fn write(&mut self, delivery: Ticket, message: Arrival, is_batch: bool, now: Instant) {
        let (mut placement, records) = match self.read(message, is_batch) {
            Ok(read) => read,
            Err(reason) => return self.refuse(delivery, reason),
        };
        if placement == Placement::Any {
            self.turn = self.turn.wrapping_add(1);
            placement = Placement::Hash(self.turn);
        }
        self.batches.insert(
            self.next_record,
            Batch { delivery, unanswered: records.len(), has_written: false, refusal: None },
        );
        for record in records {
            self.outbox.push(
                self.next_record,
                Addressed { topic: self.target.topic.clone(), placement, record },
                now,
            );
            self.next_record += 1;
        }
    }

    fn refuse(&mut self, delivery: Ticket, reason: CloseReason) {
        let reason = translated(reason, SERVER_BUSY);
        self.status.rejected(&reason, &mut self.log);
        self.events.push(SinkEvent::Refused(delivery, reason));
    }

    fn answered(&mut self, record: Ticket, result: WriteResult) {
        let Some((&first, batch)) = self.batches.range_mut(..=record).next_back() else { return };
        match result {
            Ok(()) => batch.has_written = true,
            Err(error) if error.fate == Fate::Unknown => {
                return self.events.push(SinkEvent::Failed(error.reason.clone()));
            }
            Err(error) => _ = batch.refusal.get_or_insert(error),
        }
        batch.unanswered -= 1;
        let is_done = batch.unanswered == 0;
        let Some(Batch { delivery, has_written, refusal, .. }) =
            is_done.then(|| self.batches.remove(&first)).flatten()
        else {
            return;
        };
        match refusal {
            None => self.events.push(SinkEvent::Stored(delivery)),
            Some(error) if has_written => {
                let why = format!(
                    "Kafka has only a part of a batch, and the rest was {}",
                    error.reason.description
                );
                self.events.push(SinkEvent::Failed(ERROR_TO_KAFKA.because(why)));
            }
            Some(error) if error.fate == Fate::TooLarge => self.refuse(delivery, lasting(&error)),
            Some(error) => self.refuse(delivery, error.reason.clone()),
        }
    }
}

/// The error for a refusal that no retry can change.
fn lasting(error: &WriteError) -> CloseReason {
    let condition = if error.fate == Fate::TooLarge {
        Condition::MESSAGE_SIZE_EXCEEDED
    } else {
        Condition::NOT_ALLOWED
    };
    condition.because(&error.reason.description)
}

impl Sink for HubSink {
    const TAKES_BATCHES: bool = true;

    fn topic_of(&mut self, _: &[u8]) -> Option<&Topic> {
        Some(&self.target.topic)
    }

    fn prepare_for(&mut self, _: &[u8]) -> Option<Schemas> {
        self.schemas = self.connection.services.kafka.schemas_to_write(|| Some(&self.target.topic));
        (!self.schemas.are_ready()).then(|| self.schemas.clone())
    }

    fn put(&mut self, ticket: Ticket, message: Arrival, now: Instant) {
        self.write(ticket, message, false, now);
    }

    fn put_batch(&mut self, ticket: Ticket, batch: Arrival, now: Instant) {
        self.write(ticket, batch, true, now);
    }

    /// Dropping the guard fails the transaction.
    fn put_in(&mut self, _: TransactionGuard, ticket: Ticket, _: Arrival, _: Instant) {
        let why = "an event hub takes no part in transactions: send to queue://NAME instead";
        self.refuse(ticket, Condition::NOT_IMPLEMENTED.because(why));
    }

    fn wind_up(&mut self) {
        self.outbox.stop_gathering();
    }

    fn flush(&mut self) -> Vec<SinkEvent> {
        self.outbox.flush().into_iter().for_each(|(record, result)| self.answered(record, result));
        std::mem::take(&mut self.events)
    }
}

impl Handler<ProducerEvent> for IngressLink<HubSink> {
    type Result = ();

    fn handle(&mut self, event: ProducerEvent, ctx: &mut Context<Self>) {
        let sink = &mut self.sink;
        if let ProducerEvent::LookedUp(topic, found) = &event
            && !std::mem::replace(&mut sink.is_verified, true)
        {
            let verified = found
                .clone()
                .and_then(|count| topic.partition(sink.target.partition.unwrap_or(0), count));
            sink.events.push(verified.map_or_else(SinkEvent::Failed, |_| SinkEvent::Ready));
        }
        let is_new_producer = matches!(event, ProducerEvent::Acquired(..));
        sink.outbox.handle(event);
        if is_new_producer {
            sink.status.activity().producers = sink.outbox.partitions();
        }
        self.advance(ctx);
    }
}
