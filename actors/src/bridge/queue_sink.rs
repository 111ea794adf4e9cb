//! The sink that writes a queue's messages to Kafka, in order, for as long as that takes.
//!
//! A message that Kafka refuses is held and written again. Returning it to the broker would count
//! as a failed delivery, and after a few of those a broker dead-letters the message or drops it.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{AsyncContext, Context, Handler};
use router_protocol::{
    CloseReason, Condition, Outcome,
    types::{definitions::Fields, performatives::Attach},
};
use router_routing::{
    Addressed, Topic,
    avro::Schemas,
    bridge::{Broker, Inbound, Intake, Oversize},
};

use crate::{
    amqp::link::{Arrival, ConnectionContext, IngressLink, Sink, SinkEvent},
    kafka::{KafkaServices, Outbox, Writer},
    messages::{ProducerEvent, Ticket},
    runtime::{Permit, back_off},
    telemetry::{BridgeStatus, LinkStatus},
};

/// How often the sink checks whether a pause is over, and updates the link's status.
const TICK: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Pace {
    Full,
    /// A write has failed. Nothing is written until this time has come and every result is in.
    Paused(Instant),
    /// The oldest message is being retried alone, so that no other can make Kafka refuse its batch.
    Trying,
}

pub(super) struct QueueSink {
    inbound: Inbound,
    oversize: Oversize,
    kafka: Arc<KafkaServices>,
    schemas: Schemas,
    outbox: Outbox,
    /// The messages that Kafka has not stored yet, in the order of the queue.
    unstored: BTreeMap<Ticket, Addressed>,
    unstored_weight: usize,
    /// Charges `unstored` to the memory budget during a pause or retry. Otherwise the outbox does.
    permit: Permit,
    pace: Pace,
    failures: u32,
    /// Why a message halts the bridge. The halt waits until all earlier messages are stored.
    halt: Option<String>,
    events: Vec<SinkEvent>,
    bridge: Arc<BridgeStatus>,
    link: Arc<LinkStatus>,
}

impl QueueSink {
    pub(super) fn open(
        inbound: Inbound,
        oversize: Oversize,
        connection: &ConnectionContext,
        bridge: Arc<BridgeStatus>,
        link: Arc<LinkStatus>,
        ctx: &mut Context<IngressLink<Self>>,
    ) -> Self {
        let owner = ctx.address().recipient();
        let outbox =
            Outbox::new(&connection.services.kafka, &connection.budget, Writer::Bridge, owner);
        ctx.run_interval(outbox.sweep_interval(), |link, ctx| {
            link.sink.outbox.sweep();
            link.shrink();
            link.advance(ctx);
        });
        ctx.run_interval(TICK, |link, ctx| {
            link.sink.link.activity().producers = link.sink.outbox.partitions();
            if link.sink.try_again(Instant::now()) {
                link.advance(ctx);
            }
        });
        Self {
            inbound,
            oversize,
            kafka: Arc::clone(&connection.services.kafka),
            schemas: Schemas::default(),
            outbox,
            unstored: BTreeMap::new(),
            unstored_weight: 0,
            permit: connection.budget.permit(0),
            pace: Pace::Full,
            failures: 0,
            halt: None,
            events: vec![SinkEvent::Ready],
            bridge,
            link,
        }
    }

    fn try_again(&mut self, now: Instant) -> bool {
        let is_due =
            matches!(self.pace, Pace::Paused(until) if until <= now) && self.outbox.is_idle();
        if is_due {
            self.pace = Pace::Trying;
            self.push_unstored(1, now);
        }
        is_due
    }

    fn push_unstored(&mut self, count: usize, now: Instant) {
        for (&ticket, addressed) in self.unstored.iter().take(count) {
            self.outbox.push(ticket, addressed.clone(), now);
        }
    }

    fn put_aside(&mut self, ticket: Ticket, why: String) {
        self.bridge.met_oversize(&why, self.oversize);
        match self.oversize {
            Oversize::Reject => {
                let reason = Condition::MESSAGE_SIZE_EXCEEDED.because(why);
                self.events.push(SinkEvent::Refused(ticket, reason));
            }
            Oversize::Discard => self.events.push(SinkEvent::Discarded(ticket)),
            Oversize::Stop => self.halt = Some(why),
        }
    }
}

impl Sink for QueueSink {
    fn topic_of(&mut self, _: &[u8]) -> Option<&Topic> {
        Some(&self.inbound.topic)
    }

    /// The sink also waits if the registry's subject is missing or not Avro, because that is not
    /// the messages' fault.
    fn prepare_for(&mut self, _: &[u8]) -> Option<Schemas> {
        self.schemas = self.kafka.schemas_to_write(|| Some(&self.inbound.topic));
        (!self.schemas.are_ready() || self.schemas.refusal().is_some())
            .then(|| self.schemas.clone())
    }

    fn put(&mut self, ticket: Ticket, message: Arrival, now: Instant) {
        if self.halt.is_some() {
            return;
        }
        match self.inbound.take(message, &self.schemas) {
            Intake::Record(addressed) => {
                if self.inbound.partition_by.is_some() && addressed.record.key.is_none() {
                    self.bridge.met_unkeyed();
                }
                if self.pace == Pace::Full {
                    self.outbox.push(ticket, addressed.clone(), now);
                }
                self.unstored_weight += addressed.record.weight();
                self.unstored.insert(ticket, addressed);
            }
            Intake::RejectedInVain(why) if self.oversize == Oversize::Reject => {
                self.bridge.rejected_in_vain(&why);
                let outcome = Outcome::Modified {
                    delivery_failed: false,
                    undeliverable_here: true,
                    annotations: None,
                };
                self.events.push(SinkEvent::Answered(ticket, outcome.into()));
            }
            Intake::Oversize(why) | Intake::RejectedInVain(why) => self.put_aside(ticket, why),
            // A schema mismatch follows `oversize` too, which says whether this queue keeps
            // rejected messages.
            Intake::Misfit { reason, was_rejected_in_vain: false }
                if self.oversize == Oversize::Reject =>
            {
                self.bridge.rejected_misfit(&reason);
                self.events.push(SinkEvent::Refused(ticket, reason));
            }
            Intake::Misfit { reason, .. } => self.halt = Some(reason.description),
            Intake::Unreadable(why) => self.halt = Some(why),
        }
    }

    fn flush(&mut self) -> Vec<SinkEvent> {
        for (ticket, result) in self.outbox.flush() {
            match result {
                Ok(()) => {
                    let stored = self.unstored.remove(&ticket);
                    self.unstored_weight -= stored.map_or(0, |it| it.record.weight());
                    self.events.push(SinkEvent::Stored(ticket));
                }
                Err(_) if matches!(self.pace, Pace::Paused(_)) => {}
                Err(error) => {
                    self.pace = Pace::Paused(Instant::now() + back_off(self.failures));
                    self.failures = self.failures.saturating_add(1);
                    self.bridge.write_failed(&error.reason);
                }
            }
        }
        if self.pace == Pace::Trying && self.outbox.is_idle() {
            (self.pace, self.failures) = (Pace::Full, 0);
            self.bridge.unblocked();
            self.push_unstored(usize::MAX, Instant::now());
            return self.flush();
        }
        self.permit.resize(if self.pace == Pace::Full { 0 } else { self.unstored_weight });
        if let Some(why) = self.halt.as_ref().filter(|_| self.unstored.is_empty()) {
            self.bridge.halt(why);
            self.events.push(SinkEvent::Failed(Condition::PRECONDITION_FAILED.because(why)));
        }
        std::mem::take(&mut self.events)
    }

    fn attached(&mut self, theirs: &Attach) -> Result<(), CloseReason> {
        self.inbound.broker.check_answer(theirs)
    }

    fn notice(&mut self, properties: &Fields) {
        match Broker::is_active(properties) {
            Some(true) => self.bridge.unblocked(),
            Some(false) => self.bridge.kept_waiting(),
            None => {}
        }
    }

    fn is_abandoned(&self) -> bool {
        matches!(self.pace, Pace::Paused(_))
    }
}

impl Handler<ProducerEvent> for IngressLink<QueueSink> {
    type Result = ();

    fn handle(&mut self, event: ProducerEvent, ctx: &mut Context<Self>) {
        self.sink.outbox.handle(event);
        self.advance(ctx);
    }
}
