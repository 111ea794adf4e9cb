//! The probe link actor: attaches, carries nothing, and reports what the peer says of the link.

use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler};
use router_protocol::{LinkFlow, LinkInput, LinkOutput, attach, types::definitions::Role};
use router_routing::bridge::Broker;
use tokio::sync::oneshot;

use super::{Handshake, Port, Started};
use crate::messages::{Child, Exit, InputsReceived, LinkAddress, Stop};

/// A broker may grant a link, and only then detach it or say that it must wait.
const AFTERTHOUGHTS: Duration = Duration::from_secs(1);

pub(crate) struct ProbeLink {
    port: Port,
    /// Whether the link would get messages, if the peer says. Dropped unused if it is refused.
    report: Option<oneshot::Sender<Option<bool>>>,
}

impl ProbeLink {
    pub(crate) fn start(
        mut port: Port,
        handshake: &Handshake,
        report: oneshot::Sender<Option<bool>>,
    ) -> Started {
        port.attach(&handshake.ours);
        port.flush();
        let link = Self { port, report: Some(report) }.start();
        (LinkAddress { inputs: link.clone().recipient(), written: None }, Child::new(link))
    }

    fn report(&mut self, is_active: Option<bool>) {
        if let Some(report) = self.report.take() {
            // With nobody waiting, the connection is being closed.
            _ = report.send(is_active);
        }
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
                    self.port.status.attached();
                    if theirs.role == Role::Sender {
                        self.port.outputs.push(LinkOutput::Flow(LinkFlow {
                            delivery_count: theirs.initial_delivery_count,
                            link_credit: Some(0),
                            drain: false,
                            echo: true,
                        }));
                    }
                    ctx.run_later(AFTERTHOUGHTS, |link, _| link.report(None));
                }
                LinkInput::Properties(properties) => {
                    if let is_active @ Some(_) = Broker::is_active(&properties) {
                        self.report(is_active);
                    }
                }
                LinkInput::Detached(error) => return self.port.exit(Exit::by_peer(error), ctx),
                _ => {}
            }
        }
        self.port.flush();
    }
}

impl Handler<Stop> for ProbeLink {
    type Result = ();

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) {
        self.port.exit(Exit::Clean, ctx);
    }
}
