//! The dialer actor: keeps a connection to an AMQP router, and serves the links that it attaches.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use actix_rt::ArbiterHandle;
use tokio::net::TcpStream;

use crate::{
    Peer,
    connection::{Connection, Purpose},
    messages::{Child, Exit, ExitGuard, Exited, Part, Stop},
    services::Services,
    supervision::back_off,
    telemetry::Throttle,
};

/// A connection that lasted this long was no failed attempt, so the next is made at once.
const STABLE: Duration = Duration::from_secs(10);

pub(crate) struct Dialer {
    peer: Peer,
    services: Arc<Services>,
    arbiter: ArbiterHandle,
    connection: Option<(SocketAddr, Instant, Child)>,
    failures: u32,
    log: Throttle,
    stopping: bool,
    guard: ExitGuard<Part>,
}

impl Dialer {
    pub(crate) fn new(
        peer: Peer,
        services: Arc<Services>,
        arbiter: ArbiterHandle,
        guard: ExitGuard<Part>,
    ) -> Self {
        let log = Throttle::default();
        Self { peer, services, arbiter, connection: None, failures: 0, log, stopping: false, guard }
    }

    fn dial(&mut self, ctx: &mut Context<Self>) {
        let peer = self.peer.clone();
        ctx.spawn(async move { peer.connect().await }.into_actor(self).map(
            |socket, dialer, ctx| {
                if let Err(error) = socket.and_then(|socket| dialer.serve(socket, ctx)) {
                    if dialer.log.admit().is_some() {
                        tracing::warn!("waiting for the AMQP router at {}: {error}", dialer.peer);
                    }
                    dialer.redial(ctx);
                }
            },
        ));
    }

    fn serve(&mut self, socket: TcpStream, ctx: &mut Context<Self>) -> io::Result<()> {
        let (address, socket) = (socket.peer_addr()?, socket.into_std()?);
        let (purpose, services) = (Purpose::Serve(self.peer.side()), Arc::clone(&self.services));
        let guard = ExitGuard::of(0, ctx.address().recipient());
        let connection = Connection::start_in_arbiter(&self.arbiter, move |_| {
            Connection::new(TcpStream::from_std(socket), address, purpose, services, guard)
        });
        self.connection = Some((address, Instant::now(), Child::new(connection)));
        Ok(())
    }

    fn redial(&mut self, ctx: &mut Context<Self>) {
        if self.stopping {
            self.guard.set_exit(Exit::Clean);
            return ctx.stop();
        }
        ctx.run_later(back_off(self.failures), Self::dial);
        self.failures = self.failures.saturating_add(1);
    }
}

impl Actor for Dialer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.dial(ctx);
    }
}

impl Handler<Exited<usize>> for Dialer {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<usize>, ctx: &mut Context<Self>) {
        if let Some((address, since, _)) = self.connection.take() {
            self.services.telemetry.connection_closed(address, &exit);
            if since.elapsed() >= STABLE {
                self.failures = 0;
            }
        }
        self.redial(ctx);
    }
}

impl Handler<Stop> for Dialer {
    type Result = ();

    fn handle(&mut self, how: Stop, ctx: &mut Context<Self>) {
        self.stopping = true;
        match &self.connection {
            Some((_, _, connection)) => connection.stop(how),
            None => self.redial(ctx),
        }
    }
}
