//! The dialer actor: keeps a connection open to one of a list of servers, and redials when it ends.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use actix_rt::ArbiterHandle;
use futures_util::future::LocalBoxFuture;
use router_protocol::CloseReason;

use super::{
    connection::{Connection, Purpose},
    services::Services,
};
use crate::{
    runtime::{Child, Exit, ExitGuard, Exited, Peer, RootChild, Stop, back_off, fault},
    telemetry::LogLimiter,
};

/// A connection that lasted this long does not count as a failed attempt, and resets the back-off.
const STABLE: Duration = Duration::from_secs(10);

/// Starts the actor of a connection that has been made.
pub(crate) type StartConnection =
    Box<dyn FnOnce(Arc<Services>, &ArbiterHandle, ExitGuard<usize>) -> Child>;

pub(crate) type Attempt = LocalBoxFuture<'static, Result<StartConnection, CloseReason>>;

/// Connects to `peer`, to speak AMQP with it.
pub(crate) async fn dial_amqp(
    peer: &Peer,
    purpose: Purpose,
) -> Result<StartConnection, CloseReason> {
    let (socket, address) = peer.connect().await?;
    Ok(Box::new(move |services, arbiter, guard| {
        Child::new(Connection::start_in_arbiter(arbiter, move |_| {
            Connection::new(socket, address, purpose, services, guard)
        }))
    }))
}

/// How a dialer's connections are made, and what they are for.
pub(crate) trait DialHandler: Unpin + 'static {
    fn dial(&self, peer: Peer) -> Attempt;

    /// Called when an attempt fails or a connection ends by itself. `Break` stops the dialer.
    fn ended(&mut self, peer: &Peer, exit: Exit) -> ControlFlow<()>;
}

/// The original bridge's client mode: serve the links that an AMQP router attaches.
#[derive(Default)]
pub(crate) struct ServeRouter(LogLimiter);

impl DialHandler for ServeRouter {
    fn dial(&self, peer: Peer) -> Attempt {
        Box::pin(async move { dial_amqp(&peer, Purpose::Serve(peer.clone())).await })
    }

    fn ended(&mut self, peer: &Peer, exit: Exit) -> ControlFlow<()> {
        if self.0.admit().is_some() {
            tracing::warn!("waiting for the AMQP router at {peer}: {}", exit.cause().summary());
        }
        ControlFlow::Continue(())
    }
}

pub(crate) struct Dialer<E> {
    /// The servers, which are tried in turn. The first is the current one.
    peers: Vec<Peer>,
    handler: E,
    services: Arc<Services>,
    arbiter: ArbiterHandle,
    connection: Option<(Instant, Child)>,
    failures: u32,
    stopping: bool,
    guard: ExitGuard<RootChild>,
}

impl<E: DialHandler> Dialer<E> {
    pub(crate) fn new(
        peers: Vec<Peer>,
        handler: E,
        services: Arc<Services>,
        arbiter: ArbiterHandle,
        guard: ExitGuard<RootChild>,
    ) -> Self {
        Self {
            peers,
            handler,
            services,
            arbiter,
            connection: None,
            failures: 0,
            stopping: false,
            guard,
        }
    }

    fn dial(&mut self, ctx: &mut Context<Self>) {
        let attempt = self.handler.dial(self.peers[0].clone());
        ctx.spawn(attempt.into_actor(self).map(|connected, dialer, ctx| match connected {
            Ok(start) => {
                let guard = ExitGuard::of(0, ctx.address().recipient());
                let connection = start(Arc::clone(&dialer.services), &dialer.arbiter, guard);
                dialer.connection = Some((Instant::now(), connection));
            }
            Err(reason) => dialer.redial(Exit::Failed(reason), ctx),
        }));
    }

    fn redial(&mut self, exit: Exit, ctx: &mut Context<Self>) {
        fault::panic_if_armed("dialer");
        if self.stopping || self.handler.ended(&self.peers[0], exit).is_break() {
            self.guard.set_exit(Exit::Clean);
            return ctx.stop();
        }
        self.peers.rotate_left(1);
        // The back-off grows per round, not per attempt, so that a long list is tried quickly too.
        ctx.run_later(back_off(self.failures / self.peers.len() as u32), Self::dial);
        self.failures = self.failures.saturating_add(1);
    }
}

impl<E: DialHandler> Actor for Dialer<E> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.dial(ctx);
    }
}

impl<E: DialHandler> Handler<Exited<usize>> for Dialer<E> {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<usize>, ctx: &mut Context<Self>) {
        if self.connection.take().is_some_and(|(since, _)| since.elapsed() >= STABLE) {
            self.failures = 0;
        }
        self.redial(exit, ctx);
    }
}

impl<E: DialHandler> Handler<Stop> for Dialer<E> {
    type Result = ();

    fn handle(&mut self, how: Stop, ctx: &mut Context<Self>) {
        self.stopping = true;
        match &self.connection {
            Some((_, connection)) => connection.stop(how),
            None => self.redial(Exit::Clean, ctx),
        }
    }
}
