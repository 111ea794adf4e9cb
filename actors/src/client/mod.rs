//! An AMQP client with one link, made of the same actors that serve the router's peers.
//!
//! All of it must run inside an actix system.

mod probe;
mod receive;
mod send;

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, Recipient};
use metrics::NoopRecorder;
use router_protocol::CloseReason;
use tokio::sync::{mpsc, watch};

pub(crate) use self::probe::Probe;
pub use self::{
    receive::{Batch, Receiving, receive},
    send::send,
};
use crate::{
    amqp::{
        connection::{Connection, Purpose},
        link::LinkRequest,
        services::Services,
    },
    kafka::KafkaServices,
    runtime::{Child, Exit, ExitGuard, Exited, Limits, Monitoring, Peer, Stop},
    telemetry::Telemetry,
};

/// A connection in the client role. Dropping it closes the connection.
struct Dialled {
    connection: Child,
    exits: mpsc::UnboundedReceiver<Exited<usize>>,
    exit: Option<Exit>,
}

impl Dialled {
    async fn connect(peer: &Peer, request: LinkRequest) -> Result<Self, CloseReason> {
        let (socket, address) = peer.connect().await?;
        let telemetry = Arc::new(Telemetry::new(NoopRecorder, Monitoring::default()));
        let (_, security) = watch::channel(Arc::default());
        let (limits, policies) = (Limits::default(), Arc::default());
        // No Kafka actor runs behind these services, and a client's link needs none.
        let kafka = KafkaServices::new(
            Default::default(),
            Arc::clone(&policies),
            None,
            limits.clone(),
            Arc::clone(&telemetry),
        );
        let services =
            Services::new(limits, policies, Default::default(), kafka, telemetry, security);
        let purpose = Purpose::Request(peer.clone(), Box::new(request));
        let (parent, exits) = mailbox();
        let guard = ExitGuard::of(0, parent);
        let connection = Connection::new(socket, address, purpose, services, guard).start();
        Ok(Self { connection: Child::new(connection), exits, exit: None })
    }

    /// Waits until the connection has closed, which it does when its link ends.
    async fn closed(&mut self) -> Result<(), CloseReason> {
        if self.exit.is_none() {
            self.exit = self.exits.recv().await.map(|exited| exited.exit);
        }
        match self.exit.clone().unwrap_or(Exit::Panicked) {
            Exit::ByPeer(reason) => Err(reason),
            exit => exit.error_for_peer("client").map_or(Ok(()), Err),
        }
    }

    /// After the link has ended unexpectedly, waits for the connection to close and returns why.
    async fn cause_of_end(&mut self) -> CloseReason {
        self.closed().await.err().unwrap_or_else(|| Exit::Clean.cause())
    }

    async fn close(mut self) -> Result<(), CloseReason> {
        self.connection.stop(Stop::Now);
        self.closed().await
    }
}

/// An address whose messages come out of a channel, so that plain async code can be a recipient.
fn mailbox<M: Message<Result = ()> + Send + 'static>() -> (Recipient<M>, mpsc::UnboundedReceiver<M>)
{
    let (sender, receiver) = mpsc::unbounded_channel();
    (Mailbox(sender).start().recipient(), receiver)
}

struct Mailbox<M>(mpsc::UnboundedSender<M>);

impl<M: 'static> Actor for Mailbox<M> {
    type Context = Context<Self>;
}

impl<M: Message<Result = ()> + 'static> Handler<M> for Mailbox<M> {
    type Result = ();

    fn handle(&mut self, message: M, _: &mut Context<Self>) {
        // If the receiver is gone, the message is dropped, like any message to a stopped actor.
        drop(self.0.send(message));
    }
}
