//! What an ingress link needs of the place that its messages go to.

use std::time::Instant;

use bytes::Bytes;
use router_protocol::{
    Answer, CloseReason, Discarded,
    types::{definitions::Fields, performatives::Attach},
};
use router_routing::{Topic, avro::Schemas};

use crate::messages::{Ticket, TransactionGuard};

/// A received message, or what is known of one that was discarded as it arrived.
pub(crate) type Arrival = Result<Bytes, Box<Discarded>>;

/// The destination of an ingress link's messages. A sink's asynchronous results reach the link
/// actor as actor messages, whose handlers must end with [`super::IngressLink::advance`].
pub(crate) trait Sink: Unpin + 'static {
    /// Whether the sink takes Event Hubs batches. If not, a batch arrives as discarded.
    const TAKES_BATCHES: bool = false;

    /// The topic that a message would be written to, for its span.
    fn topic_of(&mut self, _message: &[u8]) -> Option<&Topic> {
        None
    }

    /// Called before each put, so that the sink can look up the permissions and schemas
    /// it needs. If it returns missing schemas, this message and all later ones wait,
    /// and the call is repeated.
    fn prepare_for(&mut self, _message: &[u8]) -> Option<Schemas> {
        None
    }

    fn put(&mut self, ticket: Ticket, message: Arrival, now: Instant);

    /// Takes an Event Hubs batch. Called only if [`Self::TAKES_BATCHES`] is true.
    fn put_batch(&mut self, ticket: Ticket, batch: Arrival, now: Instant) {
        self.put(ticket, batch, now);
    }

    /// Takes a message that was sent in a transaction. By default that transaction fails.
    fn put_in(&mut self, _guard: TransactionGuard, ticket: Ticket, message: Arrival, now: Instant) {
        self.put(ticket, message, now);
    }

    /// Ends a batch of [`Self::put`]s, and returns the events since the last call.
    fn flush(&mut self) -> Vec<SinkEvent>;

    /// The link is ending, so the sink must stop holding messages back to build larger batches.
    fn wind_up(&mut self) {}

    /// Takes the peer's attach, when the peer accepts a link that we began. An error ends the link.
    fn attached(&mut self, _theirs: &Attach) -> Result<(), CloseReason> {
        Ok(())
    }

    /// Takes the link properties from a sender's flow frame.
    fn notice(&mut self, _properties: &Fields) {}

    /// How many more messages the sink will ever take.
    fn capacity(&self) -> u32 {
        u32::MAX
    }

    /// Whether the messages in flight will not be stored soon, so the link need not wait for them.
    fn is_abandoned(&self) -> bool {
        false
    }
}

pub(crate) enum SinkEvent {
    /// The link may now send its attach.
    Ready,
    Stored(Ticket),
    /// Certainly not stored.
    Refused(Ticket, CloseReason),
    /// Not stored, and to be accepted all the same.
    Discarded(Ticket),
    /// Settle with this answer, though nothing is stored: for example, a message that waits for a
    /// commit, or a request such as a declare.
    Answered(Ticket, Answer),
    /// The link must end, and what is in flight stays unsettled.
    Failed(CloseReason),
}
