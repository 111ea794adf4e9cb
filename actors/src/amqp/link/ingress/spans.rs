//! The spans of an ingress link's traced messages, from their arrival to their result.

use router_protocol::{
    Answer, Condition, Outcome,
    encoding::{Body, Sections},
};

use super::IngressLink;
use crate::{
    amqp::link::{Sink, SinkEvent},
    messages::Ticket,
};

impl<S: Sink> IngressLink<S> {
    /// Starts a span for a traced message. Each event of a batch has its own trace
    /// context and span.
    pub(super) fn start_spans(&mut self, ticket: Ticket, message: &[u8], is_batch: bool) {
        let Some(tracer) = &self.context.connection.services.telemetry.tracer else { return };
        let messages = match is_batch.then(|| Sections::scan(message)) {
            Some(Ok(Sections { body: Body::Data(first, further), .. })) => {
                [vec![first], further].concat()
            }
            _ => vec![message],
        };
        for message in messages {
            let sink = &mut self.sink;
            if let Some(span) = tracer.write(message, || sink.topic_of(message)) {
                self.spans.entry(ticket).or_default().push(span);
            }
        }
    }

    pub(super) fn end_spans(&mut self, event: &SinkEvent) {
        let (SinkEvent::Stored(ticket)
        | SinkEvent::Refused(ticket, _)
        | SinkEvent::Discarded(ticket)
        | SinkEvent::Answered(ticket, _)) = event
        else {
            return;
        };
        for span in self.spans.remove(ticket).into_iter().flatten() {
            match event {
                SinkEvent::Stored(_)
                | SinkEvent::Answered(_, Answer::Final(Outcome::Accepted) | Answer::Declared(_)) => {
                    span.succeed()
                }
                SinkEvent::Answered(_, Answer::Provisional(..)) => span.enlist(),
                SinkEvent::Refused(_, reason) => span.fail(&reason.condition),
                SinkEvent::Answered(_, Answer::Final(Outcome::Rejected(Some(reason)))) => {
                    span.fail(&reason.condition)
                }
                // A bridge discards or modifies a message only when it is too large to write.
                _ => span.fail(&Condition::MESSAGE_SIZE_EXCEEDED),
            }
        }
    }
}
