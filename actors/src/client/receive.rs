//! Receives messages, as the sink of an ingress link.

use std::time::Instant;

use actix::{AsyncContext, Context, Handler, Recipient};
use bytes::Bytes;
use router_protocol::{
    CloseReason, attach,
    types::{
        definitions::Role,
        messaging::{Source, Target},
        performatives::Attach,
    },
};
use tokio::sync::{mpsc, watch};

use super::{Dialled, Peer};
use crate::{
    amqp::link::{Arrival, IngressLimits, IngressLink, LinkRequest, Sink, SinkEvent},
    messages::Ticket,
    runtime::messages,
};

/// The server limits the size of messages, so `message_size` only has to be above its limit.
const TERMS: IngressLimits = IngressLimits { credit: 2048, message_size: 1024 * 1024 * 1024 };

/// Messages that have arrived. They stay unsettled unless the batch is accepted.
pub struct Batch {
    pub messages: Vec<Bytes>,
    tickets: Vec<Ticket>,
    link: Recipient<Accepted>,
}

impl Batch {
    pub fn accept(self) {
        self.link.do_send(Accepted(self.tickets));
    }
}

struct Accepted(Vec<Ticket>);

messages!(Accepted);

pub struct Receiving {
    dialled: Dialled,
    batches: mpsc::UnboundedReceiver<Batch>,
    address: watch::Receiver<String>,
}

/// Attaches to `source`. With a `count`, the link takes no more than that many, and then closes.
pub async fn receive(
    peer: &Peer,
    source: Source,
    count: Option<u64>,
) -> Result<Receiving, CloseReason> {
    let (caller, batches) = mpsc::unbounded_channel();
    let (report_address, address) = watch::channel(String::new());
    let request = LinkRequest {
        attach: Box::new(attach::request("receive", Role::Receiver, source, Target::default())),
        start: Box::new(move |context, handshake| {
            IngressLink::start(context, handshake, TERMS, |ctx| CallerSink {
                caller,
                report_address,
                link: ctx.address().recipient(),
                arrived: Vec::new(),
                events: vec![SinkEvent::Ready],
                capacity: count.unwrap_or(u64::MAX),
            })
        }),
    };
    Ok(Receiving { dialled: Dialled::connect(peer, request).await?, batches, address })
}

impl Receiving {
    /// Waits for the server to grant the link, and gives the address that it chose for the source.
    pub(crate) async fn address(&mut self) -> Result<String, CloseReason> {
        match self.address.changed().await {
            Ok(()) => Ok(self.address.borrow().clone()),
            Err(_) => Err(self.dialled.cause_of_end().await),
        }
    }

    /// The next batch, or `None` when the link has closed without an error. This is cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Batch>, CloseReason> {
        match self.batches.recv().await {
            Some(batch) => Ok(Some(batch)),
            None => self.dialled.closed().await.map(|()| None),
        }
    }

    /// Closes the connection. What has not been accepted is left for another receiver.
    pub async fn close(mut self) -> Result<(), CloseReason> {
        self.batches.close();
        self.dialled.close().await
    }
}

struct CallerSink {
    caller: mpsc::UnboundedSender<Batch>,
    report_address: watch::Sender<String>,
    link: Recipient<Accepted>,
    arrived: Vec<(Ticket, Bytes)>,
    events: Vec<SinkEvent>,
    capacity: u64,
}

impl Sink for CallerSink {
    fn put(&mut self, ticket: Ticket, message: Arrival, _: Instant) {
        self.capacity = self.capacity.saturating_sub(1);
        match message {
            Ok(message) => self.arrived.push((ticket, message)),
            // End the link: a rejection would dead-letter a message that is not at fault.
            Err(lost) => self.events.push(SinkEvent::Failed(lost.reason)),
        }
    }

    fn flush(&mut self) -> Vec<SinkEvent> {
        if !self.arrived.is_empty() {
            let (tickets, messages) = self.arrived.drain(..).unzip();
            // If the caller has stopped listening, the messages stay unsettled.
            drop(self.caller.send(Batch { messages, tickets, link: self.link.clone() }));
        }
        std::mem::take(&mut self.events)
    }

    fn attached(&mut self, theirs: &Attach) -> Result<(), CloseReason> {
        let address = theirs.source.as_ref().and_then(|source| source.address.clone());
        self.report_address.send_replace(address.unwrap_or_default());
        Ok(())
    }

    fn capacity(&self) -> u32 {
        u32::try_from(self.capacity).unwrap_or(u32::MAX)
    }

    fn is_abandoned(&self) -> bool {
        self.caller.is_closed()
    }
}

impl Handler<Accepted> for IngressLink<CallerSink> {
    type Result = ();

    fn handle(&mut self, Accepted(tickets): Accepted, ctx: &mut Context<Self>) {
        self.sink.events.extend(tickets.into_iter().map(SinkEvent::Stored));
        self.advance(ctx);
    }
}
