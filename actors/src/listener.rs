//! The listener actor: accepts sockets and supervises their connections.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::Arc,
    task::{self, Poll},
    time::Duration,
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
use actix_rt::ArbiterHandle;
use router_protocol::Side;
use tokio::net::{TcpListener, TcpStream};

use crate::{
    connection::{Connection, Purpose, drive},
    fault,
    messages::{Child, Exit, ExitGuard, Exited, Part, Stop, messages},
    services::Services,
};

/// After an error such as running out of file descriptors, which would repeat at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Listener {
    /// `None` once the listener is stopping.
    socket: Option<TcpListener>,
    paused: bool,
    services: Arc<Services>,
    arbiters: Vec<ArbiterHandle>,
    accepted: usize,
    connections: HashMap<usize, (SocketAddr, Child)>,
    guard: ExitGuard<Part>,
}

impl Listener {
    pub(crate) fn new(
        socket: &std::net::TcpListener,
        services: Arc<Services>,
        arbiters: Vec<ArbiterHandle>,
        guard: ExitGuard<Part>,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let socket = Some(TcpListener::from_std(socket.try_clone()?)?);
        let connections = HashMap::new();
        Ok(Self { socket, paused: false, services, arbiters, accepted: 0, connections, guard })
    }

    fn poll_accept(&mut self, ctx: &mut Context<Self>, cx: &mut task::Context<'_>) {
        while let Some(socket) = self.socket.as_ref().filter(|_| !self.paused)
            && let Poll::Ready(accepted) = socket.poll_accept(cx)
        {
            if let Err(error) = accepted.and_then(|(socket, peer)| self.serve(socket, peer, ctx)) {
                tracing::warn!("cannot accept a connection: {error}");
                self.paused = true;
                ctx.run_later(ACCEPT_PAUSE, |_, ctx| ctx.address().do_send(Resume));
            }
        }
    }

    fn serve(
        &mut self,
        socket: TcpStream,
        peer: SocketAddr,
        ctx: &mut Context<Self>,
    ) -> io::Result<()> {
        let socket = socket.into_std()?;
        self.accepted += 1;
        let arbiter = &self.arbiters[self.accepted % self.arbiters.len()];
        let guard = ExitGuard::of(self.accepted, ctx.address().recipient());
        let services = Arc::clone(&self.services);
        let connection = Connection::start_in_arbiter(arbiter, move |_| {
            Connection::new(
                TcpStream::from_std(socket),
                peer,
                Purpose::Serve(Side::Server),
                services,
                guard,
            )
        });
        self.connections.insert(self.accepted, (peer, Child::new(connection)));
        Ok(())
    }

    fn stop_if_drained(&mut self, ctx: &mut Context<Self>) {
        if self.socket.is_none() && self.connections.is_empty() {
            self.guard.set_exit(Exit::Clean);
            ctx.stop();
        }
    }
}

impl Actor for Listener {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(drive(Self::poll_accept));
    }
}

/// A message, because the socket is polled after the mailbox but perhaps before a timer.
struct Resume;

messages!(Resume);

impl Handler<Resume> for Listener {
    type Result = ();

    fn handle(&mut self, _: Resume, _: &mut Context<Self>) {
        self.paused = false;
    }
}

impl Handler<Stop> for Listener {
    type Result = ();

    fn handle(&mut self, how: Stop, ctx: &mut Context<Self>) {
        self.socket = None;
        self.connections.values().for_each(|(_, connection)| connection.stop(how));
        self.stop_if_drained(ctx);
    }
}

impl Handler<Exited<usize>> for Listener {
    type Result = ();

    fn handle(&mut self, Exited { id, exit }: Exited<usize>, ctx: &mut Context<Self>) {
        if let Exit::ByPeer(reason) = &exit {
            fault::panic_if_wanted("listener", reason.description.as_bytes());
        }
        if let Some((peer, _)) = self.connections.remove(&id) {
            self.services.telemetry.connection_closed(peer, &exit);
        }
        self.stop_if_drained(ctx);
    }
}
