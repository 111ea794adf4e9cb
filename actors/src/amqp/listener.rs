//! The listener actor: accepts sockets, and supervises their connections.

use std::{
    collections::HashMap,
    future::poll_fn,
    io,
    net::SocketAddr,
    sync::Arc,
    task::{self, Poll},
    time::Duration,
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
use actix_rt::ArbiterHandle;
use router_protocol::{CloseReason, Condition, Limit};
use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};

use super::{
    connection::{Connection, Purpose, drive},
    services::Services,
    transport::proxy_header,
};
use crate::{
    access::Admitted,
    runtime::{Child, Exit, ExitGuard, Exited, RootChild, Stop, fault, messages},
    telemetry::LogLimiter,
};

/// How long accepting pauses after an error, such as no file descriptors, that would
/// repeat at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Listener {
    listener: usize,
    /// `None` once the listener is stopping.
    socket: Option<TcpListener>,
    paused: bool,
    services: Arc<Services>,
    arbiters: Vec<ArbiterHandle>,
    accepted: usize,
    connections: HashMap<usize, (SocketAddr, Child, Admitted)>,
    log: LogLimiter,
    closes: LogLimiter<100>,
    guard: ExitGuard<RootChild>,
}

impl Listener {
    pub(crate) fn new(
        listener: usize,
        socket: &std::net::TcpListener,
        services: Arc<Services>,
        arbiters: Vec<ArbiterHandle>,
        guard: ExitGuard<RootChild>,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let socket = Some(TcpListener::from_std(socket.try_clone()?)?);
        let (connections, log, closes) = Default::default();
        Ok(Self {
            listener,
            socket,
            paused: false,
            services,
            arbiters,
            accepted: 0,
            connections,
            log,
            closes,
            guard,
        })
    }

    fn poll_accept(&mut self, ctx: &mut Context<Self>, cx: &mut task::Context<'_>) {
        while let Some(socket) = self.socket.as_ref().filter(|_| !self.paused)
            && let Poll::Ready(accepted) = socket.poll_accept(cx)
        {
            if let Err(error) = accepted.and_then(|(socket, peer)| self.greet(socket, peer, ctx)) {
                self.services.telemetry.accept_failed(&error, &mut self.log);
                self.paused = true;
                ctx.run_later(ACCEPT_PAUSE, |_, ctx| ctx.address().do_send(Resume));
            }
        }
    }

    fn greet(
        &mut self,
        socket: TcpStream,
        peer: SocketAddr,
        ctx: &mut Context<Self>,
    ) -> io::Result<()> {
        if !self.services.security.borrow().listeners[self.listener].proxy_protocol {
            return self.serve(socket, peer, ctx);
        }
        // The header is read in its own task, because an actor polls all its futures on each wake.
        let (header, me) = (read_proxy_header(socket, Arc::clone(&self.services)), ctx.address());
        actix_rt::spawn(async move { me.do_send(HeaderRead(peer, header.await)) });
        Ok(())
    }

    fn serve(
        &mut self,
        socket: TcpStream,
        peer: SocketAddr,
        ctx: &mut Context<Self>,
    ) -> io::Result<()> {
        let Services { admission, limits, telemetry, .. } = &*self.services;
        let admitted = match admission.admit(Some(peer.ip()), limits) {
            Ok(admitted) => admitted,
            Err(reason) => {
                telemetry.connection_dropped(peer, &reason, &mut self.log);
                return Ok(());
            }
        };
        // Count the refusal now and not at the close, because the client may leave
        // before it is told.
        let mut refusal = admitted.refusal.clone();
        telemetry.limit_met(refusal.as_mut().and_then(|reason| reason.limit.take()));
        let permit = Box::new(admission.handshake_permit(limits));
        let purpose = Purpose::Admit { listener: self.listener, refusal, permit };
        let socket = socket.into_std()?;
        self.accepted += 1;
        let arbiter = &self.arbiters[self.accepted % self.arbiters.len()];
        let guard = ExitGuard::of(self.accepted, ctx.address().recipient());
        let services = Arc::clone(&self.services);
        let connection = Connection::start_in_arbiter(arbiter, move |_| {
            Connection::new(socket, peer, purpose, services, guard)
        });
        self.connections.insert(self.accepted, (peer, Child::new(connection), admitted));
        Ok(())
    }

    fn stop_if_drained(&mut self, ctx: &mut Context<Self>) {
        if self.socket.is_none() && self.connections.is_empty() {
            self.guard.set_exit(Exit::Clean);
            ctx.stop();
        }
    }
}

/// A socket and its client's address. `None` if the socket closed first, as in a health check.
type Proxied = Option<(TcpStream, Option<SocketAddr>)>;

async fn read_proxy_header(
    mut socket: TcpStream,
    services: Arc<Services>,
) -> Result<Proxied, CloseReason> {
    let Services { admission, limits, .. } = &*services;
    let (_admitted, mut permit) =
        (admission.admit(None, limits)?, admission.handshake_permit(limits));
    let read = tokio::select! {
        read = proxy_header::read(&mut socket) => read,
        reason = poll_fn(|cx| permit.poll_pushed_out(cx)) => return Err(reason),
        () = sleep(limits.handshake_timeout) => return Err(Limit::HandshakeTimeout.exceeded("no PROXY header came in time")),
    };
    match read {
        Ok(client) => Ok(Some((socket, client))),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(Condition::FRAMING_ERROR.because(error.to_string()))
        }
        Err(_) => Ok(None),
    }
}

impl Actor for Listener {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(drive(Self::poll_accept));
    }
}

/// Ends a pause in accepting. This is a message because the socket is polled after each message,
/// but not always after a timer.
struct Resume;

/// The result of reading a PROXY header from the load balancer at this address.
struct HeaderRead(SocketAddr, Result<Proxied, CloseReason>);

messages!(Resume, HeaderRead);

impl Handler<HeaderRead> for Listener {
    type Result = ();

    fn handle(&mut self, HeaderRead(peer, read): HeaderRead, ctx: &mut Context<Self>) {
        match read {
            Ok(Some((socket, client))) if self.socket.is_some() => {
                if let Err(error) = self.serve(socket, client.unwrap_or(peer), ctx) {
                    self.services.telemetry.accept_failed(&error, &mut self.log);
                }
            }
            Ok(_) => {}
            Err(why) => self.services.telemetry.connection_dropped(peer, &why, &mut self.log),
        }
    }
}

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
        self.connections.values().for_each(|(_, connection, _)| connection.stop(how));
        self.stop_if_drained(ctx);
    }
}

impl Handler<Exited<usize>> for Listener {
    type Result = ();

    fn handle(&mut self, Exited { id, exit }: Exited<usize>, ctx: &mut Context<Self>) {
        if let Exit::ByPeer(reason) = &exit {
            fault::panic_if_wanted("listener", reason.description.as_bytes());
        }
        if let Some((peer, ..)) = self.connections.remove(&id) {
            self.services.telemetry.connection_closed(peer, &exit, &mut self.closes);
        }
        self.stop_if_drained(ctx);
    }
}
