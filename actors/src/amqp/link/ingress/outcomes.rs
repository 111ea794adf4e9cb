//! Tells an ingress link's sender what has become of its deliveries.

use router_protocol::{Answer, CloseReason, Outcome};

use super::IngressLink;
use crate::{
    amqp::link::{Sink, SinkEvent, window::InFlight},
    messages::Ticket,
    runtime::Totals,
    telemetry::Counted,
};

impl<S: Sink> IngressLink<S> {
    /// Acts on one event from the sink. An error ends the link.
    pub(super) fn handle_sink_event(&mut self, event: SinkEvent) -> Result<(), CloseReason> {
        self.end_spans(&event);
        match event {
            SinkEvent::Ready => {
                if let Some(handshake) = &self.handshake {
                    self.context.attach(&handshake.ours);
                }
                if self.handshake.take_if(|handshake| handshake.theirs.is_some()).is_some() {
                    self.context.status.attached();
                }
            }
            SinkEvent::Stored(ticket) => self.window.accept(ticket),
            SinkEvent::Refused(ticket, reason) => return self.refuse(ticket, reason),
            SinkEvent::Discarded(ticket) => {
                if let Some((delivery, receiver)) =
                    self.window.remove(ticket).zip(self.receiver.as_ref())
                {
                    let series = &self.context.connection.services.telemetry.series;
                    series.count(Counted::IngressDiscarded, 1, delivery.size as u64);
                    self.context.outputs.push(receiver.settle(delivery.id, Outcome::Accepted));
                }
            }
            SinkEvent::Answered(ticket, answer) => {
                match (self.window.remove(ticket).filter(|it| !it.settled), &self.receiver, answer)
                {
                    // A coordinator that cannot reject must detach with the error (4.2, 4.3).
                    (it, _, Answer::Final(Outcome::Rejected(Some(reason))))
                        if it.is_none() || !self.may_reject =>
                    {
                        return Err(*reason);
                    }
                    (Some(it), Some(receiver), answer) => {
                        self.context.outputs.push(receiver.settle(it.id, answer))
                    }
                    _ => {}
                }
            }
            SinkEvent::Failed(reason) => return Err(reason),
        }
        Ok(())
    }

    /// Rejects a delivery. If it is pre-settled, or its sender does not support `rejected`, returns
    /// the error, which must end the link instead.
    fn refuse(&mut self, ticket: Ticket, reason: CloseReason) -> Result<(), CloseReason> {
        let services = &self.context.connection.services;
        let reason = services.error_prefix.apply(reason);
        let delivery = self.window.remove(ticket);
        let size = delivery.map_or(0, |delivery| delivery.size as u64);
        services.telemetry.series.count(Counted::IngressRejected, 1, size);
        let Some((delivery, receiver)) = delivery.zip(self.receiver.as_ref()) else {
            return Err(reason);
        };
        if delivery.settled || !self.may_reject {
            return Err(reason.for_delivery(delivery.tag));
        }
        services.telemetry.limit_met(reason.limit);
        let answer = match delivery.transaction {
            // Every outcome of a transactional transfer names its transaction (4.4.1).
            Some(id) => Answer::Provisional(id, Outcome::rejected(reason.brief())),
            None => Outcome::rejected(reason).into(),
        };
        self.context.outputs.push(receiver.settle(delivery.id, answer));
        Ok(())
    }

    pub(super) fn report_accepted(&mut self, all: bool) {
        let Some(receiver) = &self.receiver else { return };
        let mut accepted = Totals::default();
        self.window.report_accepted(all, |InFlight { id, settled, size, .. }| {
            accepted.add(size);
            self.context.outputs.extend((!settled).then(|| receiver.settle(id, Outcome::Accepted)));
        });
        if accepted.messages > 0 {
            self.context.status.activity().rejections = None;
        }
        self.context.connection.services.telemetry.series.count(
            Counted::IngressAccepted,
            accepted.messages,
            accepted.bytes,
        );
    }
}
