//! The probe link actor: attaches, carries nothing, and reports what the peer says of the link.

use actix::{Actor, Context, Handler};
use router_protocol::{
    LinkFlow, LinkInput, LinkOutput, attach,
    types::{definitions::Role, performatives::Attach},
};
use router_routing::bridge::Broker;
use tokio::sync::oneshot;

use super::{Handshake, LinkContext, Started};
use crate::{
    messages::{InputsReceived, LinkAddress},
    runtime::{Child, Exit, Stop},
};

/// If the link ends before a result is known, that result's channel is dropped unused.
pub(crate) struct ProbeLink {
    context: LinkContext,
    /// Gets the peer's attach, if the peer accepts the link.
    answer: Option<oneshot::Sender<Box<Attach>>>,
    /// Gets whether the link is its queue's active consumer, if the peer says so in a flow frame.
    is_active: Option<oneshot::Sender<bool>>,
}

impl ProbeLink {
    pub(crate) fn start(
        mut context: LinkContext,
        handshake: &Handshake,
        answer: oneshot::Sender<Box<Attach>>,
        is_active: oneshot::Sender<bool>,
    ) -> Started {
        context.attach(&handshake.ours);
        context.flush();
        let link = Self { context, answer: Some(answer), is_active: Some(is_active) }.start();
        (LinkAddress { inputs: link.clone().recipient(), written: None }, Child::new(link))
    }
}

fn report<T>(channel: &mut Option<oneshot::Sender<T>>, finding: T) {
    if let Some(channel) = channel.take() {
        // The send fails only if nobody is waiting, and then the connection is being closed.
        drop(channel.send(finding));
    }
}

impl Actor for ProbeLink {
    type Context = Context<Self>;
}

impl Handler<InputsReceived> for ProbeLink {
    type Result = ();

    fn handle(&mut self, InputsReceived(inputs, _): InputsReceived, ctx: &mut Context<Self>) {
        for input in inputs {
            match input {
                LinkInput::Attached(theirs) if !attach::is_refusal(&theirs) => {
                    self.context.status.attached();
                    if theirs.role == Role::Sender {
                        self.context.outputs.push(LinkOutput::Flow(LinkFlow {
                            delivery_count: theirs.initial_delivery_count,
                            link_credit: Some(0),
                            drain: false,
                            echo: true,
                        }));
                    }
                    report(&mut self.answer, theirs);
                }
                LinkInput::Properties(properties) => {
                    if let Some(is_active) = Broker::is_active(&properties) {
                        report(&mut self.is_active, is_active);
                    }
                }
                LinkInput::Detached(error) => return self.context.exit(Exit::by_peer(error), ctx),
                _ => {}
            }
        }
        self.context.flush();
    }
}

impl Handler<Stop> for ProbeLink {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.context.exit(Exit::Clean, ctx);
    }
}
