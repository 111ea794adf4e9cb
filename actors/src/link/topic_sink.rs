//! The sink that writes an ingress link's messages to Kafka.

use std::{sync::Arc, time::Instant};

use actix::{AsyncContext, Context, Handler};
use bytes::Bytes;
use router_protocol::CloseReason;
use router_routing::{Addresser, SendAddress};

use super::{IngressLink, Sink, SinkEvent, Site};
use crate::{
    kafka::Outbox,
    messages::{Fate, ProducerEvent, Ticket},
    telemetry::{LinkStatus, Throttle},
};

pub(super) struct TopicSink {
    addresser: Addresser,
    outbox: Outbox,
    /// The link's target, until Kafka has said that it exists.
    unverified: Option<SendAddress>,
    events: Vec<SinkEvent>,
    status: Arc<LinkStatus>,
    log: Throttle,
}

impl TopicSink {
    pub(super) fn open(
        target: Option<SendAddress>,
        site: &Site,
        status: Arc<LinkStatus>,
        ctx: &mut Context<IngressLink<Self>>,
    ) -> Self {
        let settings = &site.services.settings;
        let mut outbox =
            Outbox::new(&site.services, &site.budget, false, ctx.address().recipient());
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
        let addresser = Addresser::new(target.clone(), Arc::clone(&settings.policies));
        Self { addresser, outbox, unverified: target, events, status, log: Throttle::default() }
    }

    fn publish_producers(&self) {
        self.status.activity().producers = self.outbox.partitions();
    }

    fn refuse(&mut self, ticket: Ticket, reason: CloseReason) {
        self.status.rejected(&reason, &mut self.log);
        self.events.push(SinkEvent::Refused(ticket, reason));
    }
}

impl Sink for TopicSink {
    fn put(&mut self, ticket: Ticket, message: Result<Bytes, CloseReason>, now: Instant) {
        match message.and_then(|message| self.addresser.address(&message)) {
            Ok(addressed) => self.outbox.push(ticket, addressed, now),
            Err(reason) => self.refuse(ticket, reason),
        }
    }

    fn flush(&mut self) -> Vec<SinkEvent> {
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
        let is_new_producer = matches!(event, ProducerEvent::Acquired(..));
        sink.outbox.handle(event);
        if is_new_producer {
            sink.publish_producers();
        }
        self.advance(ctx);
    }
}
