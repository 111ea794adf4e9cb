//! The MQ connection actor, which stands in for the AMQP connection and session of a bridge's link.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
use router_protocol::{LinkId, LinkOutput};

use super::{Assignment, LinkEnd, Opened, Thread};
use crate::{
    access::Identity,
    amqp::{
        link::{ConnectionContext, LinkRequest, LinkSupervisor, Opening, StartLink},
        services::Services,
    },
    bridge::dial::max_message_size,
    messages::{LinkNews, SendOutputs},
    runtime::{Child, Exit, ExitGuard, Exited, Peer, Stop},
    telemetry::{ActorKind, BridgeStatus, ConnectionStatus, Listed, Presence},
};

/// How long to wait for the MQ thread's last commit or backout. A call on an unresponsive
/// connection returns only after minutes.
const PARTING_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct MqConnection {
    bridge: Arc<BridgeStatus>,
    services: Arc<Services>,
    /// The MQ thread, while it waits for its assignment. `None` once the link has started.
    idle_thread: Option<(Opened, mpsc::Receiver<Vec<LinkOutput>>)>,
    is_thread_working: bool,
    /// Carries the link's outputs to the MQ thread. Dropping it tells the thread that
    /// the link ended.
    outputs: Option<mpsc::Sender<Vec<LinkOutput>>>,
    /// The link supervisor, or `None` once it has stopped.
    supervisor: Option<Child>,
    /// The first failure, of the link or of the thread.
    exit: Exit,
    status: Listed<ConnectionStatus>,
    guard: ExitGuard<usize>,
    _presence: Presence,
}

impl MqConnection {
    pub(super) fn new(
        opened: Opened,
        peer: &Peer,
        request: Box<LinkRequest>,
        bridge: Arc<BridgeStatus>,
        services: Arc<Services>,
        guard: ExitGuard<usize>,
        ctx: &mut Context<Self>,
    ) -> Self {
        let (telemetry, me) = (&services.telemetry, ctx.address());
        let status = telemetry.list_connection(opened.address);
        status.set_names(peer.queue_manager.as_ref().map_or("", |it| &it.name), None);
        let supervisor = LinkSupervisor::new(
            Arc::new(ConnectionContext::new(Arc::clone(&services), Some(Identity::Server))),
            telemetry.list_session(&status),
            me.clone().recipient(),
            me.clone().recipient(),
            ExitGuard::of((), me.recipient()),
        )
        .start();
        supervisor.do_send(StartLink(LinkId::default(), Opening::Request(request)));
        let (outputs, for_thread) = mpsc::channel();
        Self {
            bridge,
            idle_thread: Some((opened, for_thread)),
            is_thread_working: false,
            outputs: Some(outputs),
            supervisor: Some(Child::new(supervisor)),
            exit: Exit::Clean,
            status,
            guard,
            _presence: telemetry.series.presence(ActorKind::Connection),
            services,
        }
    }

    fn end(&mut self, exit: Exit, ctx: &mut Context<Self>) {
        if self.exit == Exit::Clean {
            if let Exit::Failed(reason) = &exit {
                self.status.failure.get_or_init(|| reason.clone());
            }
            self.exit = exit;
        }
        match &self.supervisor {
            Some(supervisor) => supervisor.stop(Stop::Now),
            None if self.is_thread_working => _ = ctx.run_later(PARTING_TIMEOUT, Self::finish),
            None => self.finish(ctx),
        }
    }

    fn finish(&mut self, ctx: &mut Context<Self>) {
        self.guard.set_exit(self.exit.clone());
        ctx.stop();
    }
}

impl Actor for MqConnection {
    type Context = Context<Self>;
}

impl Handler<LinkNews> for MqConnection {
    type Result = ();

    fn handle(&mut self, news: LinkNews, ctx: &mut Context<Self>) {
        match news {
            LinkNews::Started(_, address) => {
                let Some((thread, outputs)) = self.idle_thread.take() else { return };
                let max_message_size = max_message_size(&self.services);
                self.is_thread_working = true;
                // If the thread is gone, the assignment is dropped and its guard reports the exit.
                drop(thread.assignments.send(Assignment {
                    link: LinkEnd { address, outputs, max_message_size },
                    status: Arc::clone(&self.bridge),
                    guard: ExitGuard::of(Thread, ctx.address().recipient()),
                }));
            }
            LinkNews::Challenge(_) => {}
            LinkNews::Detach(_, exit) => self.end(exit, ctx),
        }
    }
}

impl Handler<SendOutputs> for MqConnection {
    type Result = ();

    fn handle(&mut self, SendOutputs(_, outputs): SendOutputs, _: &mut Context<Self>) {
        // A failed send can be ignored: a dead thread settles nothing, and its guard reports it.
        drop(self.outputs.as_ref().map(|thread| thread.send(outputs)));
    }
}

impl Handler<Stop> for MqConnection {
    type Result = ();

    fn handle(&mut self, how: Stop, _: &mut Context<Self>) {
        self.supervisor.iter().for_each(|supervisor| supervisor.stop(how));
    }
}

/// The link supervisor has stopped, and so has the link.
impl Handler<Exited<()>> for MqConnection {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<()>, ctx: &mut Context<Self>) {
        (self.supervisor, self.outputs) = (None, None);
        self.end(exit, ctx);
    }
}

impl Handler<Exited<Thread>> for MqConnection {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<Thread>, ctx: &mut Context<Self>) {
        self.is_thread_working = false;
        self.end(exit, ctx);
    }
}
