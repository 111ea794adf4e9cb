//! The link actors and their supervisor.

mod egress;
mod ingress;
mod supervisor;
mod topic_sink;
mod window;

use std::sync::Arc;

use actix::{ActorContext, Recipient};
use router_protocol::{LinkId, LinkOutput, types::performatives::Attach};

pub(crate) use self::{
    egress::EgressLink,
    ingress::{IngressLink, Sink, SinkEvent},
    supervisor::{LinkRequest, LinkSupervisor, Opening, StartLink, Started},
};
use crate::{
    budget::Budget,
    messages::{Exit, ExitGuard, SendOutputs},
    services::Services,
    telemetry::{LinkStatus, Listed, Presence},
};

/// What a link needs to know of the connection that it is on.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) has_one_link: bool,
    /// For the messages that this connection has on their way into Kafka.
    pub(crate) budget: Budget,
    /// For those that it has received in part.
    pub(crate) assembly_budget: Budget,
    pub(crate) services: Arc<Services>,
}

/// A link's attach frames.
pub(crate) struct Handshake {
    pub(crate) ours: Box<Attach>,
    /// `None` if ours goes first.
    pub(crate) theirs: Option<Box<Attach>>,
}

/// A link actor's way to its session and its supervisor.
pub(crate) struct Port {
    id: LinkId,
    status: Listed<LinkStatus>,
    services: Arc<Services>,
    assembly_budget: Budget,
    session: Recipient<SendOutputs>,
    outputs: Vec<LinkOutput>,
    guard: ExitGuard<LinkId>,
    _presence: Presence,
}

impl Port {
    fn attach(&mut self, ours: &Attach) {
        self.status.attached();
        self.outputs.push(LinkOutput::Attach(Box::new(ours.clone())));
    }

    fn flush(&mut self) {
        if !self.outputs.is_empty() {
            self.session.do_send(SendOutputs(self.id, std::mem::take(&mut self.outputs)));
        }
    }

    /// Stops the actor. Its supervisor then detaches the link.
    fn exit(&mut self, exit: Exit, ctx: &mut impl ActorContext) {
        self.flush();
        self.guard.set_exit(exit);
        ctx.stop();
    }
}
