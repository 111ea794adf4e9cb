//! How a connection begins: its transport's handshakes, and then the client's login.

use std::{
    io,
    net::{SocketAddr, TcpStream},
    sync::Arc,
    task::{self, Poll},
    time::{Duration, Instant},
};

use actix::Context;
use futures_util::future::LocalBoxFuture;
use router_protocol::{
    self as protocol, CloseReason, ConnectionSettings, LoginAnswer, LoginStep, Side,
};

use super::Connection;
use crate::{
    Peer,
    access::{Identity, Login},
    link::{LinkRequest, Site},
    transport::{self, Opened},
};

/// How long a broker may be silent. A bridge can only start afresh once it has noticed.
const REQUEST_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) enum Purpose {
    /// Serve a client that came in through this listener, or only tell it why not.
    Admit { entrance: usize, refusal: Option<CloseReason> },
    /// Serve whatever links a server that we dialled attaches.
    Serve(Peer),
    /// Be the client for one link, and close when it ends.
    Request(Peer, Box<LinkRequest>),
}

impl Purpose {
    /// A client has none before its login.
    pub(super) fn identity(&self) -> Option<Identity> {
        match self {
            Self::Admit { .. } => None,
            Self::Serve(_) => Some(Identity::Dialled),
            Self::Request(..) => Some(Identity::Server),
        }
    }
}

/// What is still to be done before AMQP's own open frames.
#[derive(Default)]
pub(super) struct Entry {
    opening: Option<LocalBoxFuture<'static, io::Result<Opened>>>,
    /// `None` for a client's connection, and while `answering` has it.
    login: Option<Box<Login>>,
    answering: Option<LocalBoxFuture<'static, (Box<Login>, LoginAnswer)>>,
}

impl Entry {
    pub(super) fn begin(
        socket: TcpStream,
        address: SocketAddr,
        purpose: &Purpose,
        Site { services, identity, .. }: &Site,
    ) -> (Self, protocol::Connection) {
        let mut entry = Self::default();
        let (side, settings) = match purpose {
            &Purpose::Admit { entrance, .. } => {
                let way_in = services.security.borrow().entrances[entrance].clone();
                entry.opening =
                    Some(Box::pin(transport::accept(socket, way_in, Arc::clone(identity))));
                entry.login =
                    Some(Box::new(Login::new(Arc::clone(services), entrance, address.ip())));
                (Side::Server, Arc::clone(&services.connection_settings))
            }
            Purpose::Serve(peer) | Purpose::Request(peer, _) => {
                entry.opening = Some(Box::pin(transport::connect(socket, peer.clone())));
                let mut settings = ConnectionSettings::clone(&services.connection_settings);
                settings.container_id = peer.container_id.clone().unwrap_or(settings.container_id);
                if matches!(purpose, Purpose::Request(..)) {
                    settings.offers_anonymous_relay = false;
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
}

impl Connection {
    pub(super) fn poll_opening(&mut self, cx: &mut task::Context<'_>, now: Instant) {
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

    pub(super) fn poll_login(&mut self, ctx: &mut Context<Self>, cx: &mut task::Context<'_>) {
        // Once the handshake has timed out, a check that waits for its turn gives that up.
        self.entry.answering.take_if(|_| !self.machine.awaits_login_answer());
        while let Some(answering) = &mut self.entry.answering
            && let Poll::Ready((mut login, answer)) = answering.as_mut().poll(cx)
        {
            self.entry.answering = None;
            match login.identity.take() {
                Some(identity) => _ = self.site.identity.set(identity),
                None => self.entry.login = Some(login),
            }
            self.machine.answer_login(answer, Instant::now());
            self.dispatch(ctx);
            // The socket was not read meanwhile.
            cx.waker().wake_by_ref();
        }
    }
}
