//! How a connection begins: its transport's handshakes, and then the client's login.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    sync::Arc,
    task::{self, Poll},
    time::{Duration, Instant},
};

use actix::Context;
use actix_rt::task::{JoinHandle, spawn_blocking};
use futures_util::{FutureExt, future::LocalBoxFuture};
use router_protocol::{
    self as protocol, CloseReason, Condition, ConnectionSettings, LoginAnswer, LoginStep,
    ScramStep, Side,
};

use super::Connection;
use crate::{
    access::{HandshakePermit, Identity, Login, ScramClient},
    amqp::{
        link::{ConnectionContext, LinkRequest},
        transport::{self, Opened},
    },
    runtime::{Exit, Peer, Stop},
};

/// The longest idle time-out toward a broker. A bridge cannot reconnect until it notices silence.
const REQUEST_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) enum Purpose {
    /// Serve a client that this listener accepted, or only tell it the `refusal`.
    Admit { listener: usize, refusal: Option<CloseReason>, permit: Box<HandshakePermit> },
    /// Serve whatever links a server that we dialled attaches.
    Serve(Peer),
    /// Be the client for one link, and close when it ends.
    Request(Peer, Box<LinkRequest>),
}

impl Purpose {
    /// The identity of a peer that we dialled. `None` for an accepted client, which must log in.
    pub(super) fn identity(&self) -> Option<Identity> {
        match self {
            Self::Admit { .. } => None,
            Self::Serve(_) => Some(Identity::Dialled),
            Self::Request(..) => Some(Identity::Server),
        }
    }
}

/// The handshakes that come before AMQP's open frames: TLS, WebSocket and SASL.
#[derive(Default)]
pub(super) struct Entry {
    opening: Option<LocalBoxFuture<'static, io::Result<Opened>>>,
    /// `None` for a connection that we dialled, and while `answering` owns the login.
    login: Option<Box<Login>>,
    answering: Option<LocalBoxFuture<'static, (Box<Login>, LoginAnswer)>>,
    /// Set for a connection that we dialled with a password, except while `hashing` owns it.
    scram: Option<Box<ScramClient>>,
    hashing: Option<JoinHandle<(Box<ScramClient>, ScramAnswer)>>,
}

type ScramAnswer = Result<Vec<u8>, CloseReason>;

impl Entry {
    pub(super) fn begin(
        socket: TcpStream,
        address: SocketAddr,
        purpose: &Purpose,
        ConnectionContext { services, identity, .. }: &ConnectionContext,
    ) -> (Self, protocol::Connection) {
        let mut entry = Self::default();
        let (side, settings) = match purpose {
            &Purpose::Admit { listener, .. } => {
                let way_in = services.security.borrow().listeners[listener].clone();
                entry.opening =
                    Some(Box::pin(transport::accept(socket, way_in, Arc::clone(identity))));
                entry.login = Some(Box::new(Login::new(
                    services.security.clone(),
                    Arc::clone(&services.passwords),
                    Arc::clone(&services.issuer_keys),
                    Arc::clone(&services.telemetry),
                    listener,
                    address.ip(),
                )));
                (Side::Server, Arc::clone(&services.connection_settings))
            }
            Purpose::Serve(peer) | Purpose::Request(peer, _) => {
                entry.opening = Some(Box::pin(transport::connect(socket, peer.clone())));
                entry.scram = peer.credentials.clone().map(|it| Box::new(ScramClient::new(it)));
                let mut settings = ConnectionSettings::clone(&services.connection_settings);
                settings.container_id = peer.container_id.clone().unwrap_or(settings.container_id);
                if matches!(purpose, Purpose::Request(..)) {
                    settings.offered_capabilities = &[];
                    settings.idle_timeout =
                        settings.idle_timeout.map(|it| it.min(REQUEST_IDLE_TIMEOUT));
                }
                (peer.side(), Arc::new(settings))
            }
        };
        (entry, protocol::Connection::new(side, settings, Instant::now()))
    }

    pub(super) fn take_step(&mut self, step: LoginStep) {
        if let Some(login) = self.login.take() {
            self.answering = Some(Box::pin(login.answer(step)));
        }
    }

    pub(super) fn take_scram_step(&mut self, step: ScramStep) {
        if let Some(mut client) = self.scram.take() {
            self.hashing = Some(spawn_blocking(move || {
                let answer = client.answer(step);
                (client, answer)
            }));
        }
    }
}

impl Connection {
    pub(super) fn poll_opening(&mut self, cx: &mut task::Context<'_>, now: Instant) {
        if let Some(Poll::Ready(reason)) =
            self.handshake_permit.as_mut().map(|it| it.poll_pushed_out(cx))
        {
            self.handshake_permit = None;
            // Drop the connection at once, since a close handshake would keep its socket open.
            self.machine.handle_transport_error(&reason.description, now);
            self.close(Stop::Now, Exit::Failed(reason));
        }
        let Some(Poll::Ready(opened)) = self.entry.opening.as_mut().map(|it| it.as_mut().poll(cx))
        else {
            return;
        };
        self.entry.opening = None;
        match opened {
            Ok(Opened { socket, certified }) => {
                self.transport.open(socket);
                if let Some(login) = &mut self.entry.login {
                    login.certified = certified;
                    self.machine.offer(login.mechanisms());
                }
            }
            Err(error) => self.machine.handle_transport_error(&error.to_string(), now),
        }
    }

    /// Adds to `reason` why the client's certificate did not log it in. A client that sees no
    /// EXTERNAL on offer often leaves without trying to log in.
    pub(super) fn with_login_remark(&self, mut reason: CloseReason) -> CloseReason {
        // The reason for a failed login has the remark already.
        if let Some(login) = &self.entry.login
            && reason.condition != Condition::UNAUTHORIZED_ACCESS
        {
            reason.description.push_str(&login.remark_on_certificate());
        }
        reason
    }

    pub(super) fn poll_login(&mut self, ctx: &mut Context<Self>, cx: &mut task::Context<'_>) {
        // Once the handshake has timed out, cancel a login check that is still waiting to run.
        self.entry.answering.take_if(|_| !self.machine.awaits_login_answer());
        while let Some(answering) = &mut self.entry.answering
            && let Poll::Ready((mut login, answer)) = answering.as_mut().poll(cx)
        {
            self.entry.answering = None;
            match login.identity.take() {
                Some(identity) => _ = self.context.identity.set(identity),
                None => self.entry.login = Some(login),
            }
            self.machine.answer_login(answer, Instant::now());
            self.dispatch(ctx);
            // The socket was not read during the login check, so poll it again.
            cx.waker().wake_by_ref();
        }
        self.poll_scram(ctx, cx);
    }

    fn poll_scram(&mut self, ctx: &mut Context<Self>, cx: &mut task::Context<'_>) {
        while let Some(hashing) = &mut self.entry.hashing
            && let Poll::Ready(finished) = hashing.poll_unpin(cx)
        {
            self.entry.hashing = None;
            let answer = match finished {
                Ok((client, answer)) => {
                    self.entry.scram = Some(client);
                    answer
                }
                Err(panic) => Err(Condition::INTERNAL_ERROR.because(panic.to_string())),
            };
            self.machine.answer_scram(answer, Instant::now());
            self.dispatch(ctx);
            cx.waker().wake_by_ref();
        }
    }
}
