//! The connection actor: owns a socket and supervises its sessions.

mod entry;
mod io;
mod tenancy;

use std::{
    net::{SocketAddr, TcpStream},
    sync::Arc,
    time::Instant,
};

use actix::{Actor, Addr, AsyncContext, Context, Handler, SpawnHandle};
use foldhash::HashMap;
use router_protocol::{
    self as protocol, CloseReason, Condition, ConnectionEvent, Limit, PeerOpen, RollbackWatch,
    SessionFrame, SessionId, SessionStart,
};
use router_routing::check_length;

use self::{entry::Entry, io::Transport, tenancy::SendThrottle};
pub(crate) use self::{entry::Purpose, io::drive};
use super::{
    client_ids::ClientId,
    link::{ANSWER_TIMEOUT, ConnectionContext, LinkRequest, unanswered},
    services::Services,
    session::Session,
};
use crate::{
    access::{HandshakePermit, Identity},
    amqp::link::ConnectionRole,
    messages::{FramesReceived, TransactionGuards, WriteFrames},
    runtime::{Child, Exit, ExitGuard, Exited, QuotaPermit, Stop},
    telemetry::{ActorKind, ConnectionStatus, Listed, Presence},
};

struct SessionEntry {
    address: Addr<Session>,
    child: Child,
    inbox: Vec<SessionFrame>,
    guards: TransactionGuards,
    rollbacks: RollbackWatch,
    _permit: QuotaPermit,
}

pub(crate) struct Connection {
    machine: protocol::Connection,
    transport: Transport,
    entry: Entry,
    context: Arc<ConnectionContext>,
    /// Why the connection is to be closed as soon as it is open.
    refusal: Option<CloseReason>,
    /// Counts toward `limits.handshakes` until the client has logged in and sent its open frame.
    handshake_permit: Option<Box<HandshakePermit>>,
    throttle: Option<Box<SendThrottle>>,
    expiry_timer: Option<SpawnHandle>,
    client_id: Option<ClientId>,
    status: Listed<ConnectionStatus>,
    /// The link to attach, until there is a session for it.
    request: Option<Box<LinkRequest>>,
    sessions: HashMap<SessionId, Box<SessionEntry>>,
    /// Set once the connection is to close, which it does when its sessions have stopped.
    closing: Option<Exit>,
    guard: ExitGuard<usize>,
    _presence: Presence,
}

impl Connection {
    pub(crate) fn new(
        socket: TcpStream,
        peer: SocketAddr,
        purpose: Purpose,
        services: Arc<Services>,
        guard: ExitGuard<usize>,
    ) -> Self {
        let context = Arc::new(ConnectionContext::new(services, purpose.identity()));
        let (entry, machine) = Entry::begin(socket, peer, &purpose, &context);
        let (request, refusal, handshake_permit) = match purpose {
            Purpose::Admit { refusal, permit, .. } => (None, refusal, Some(permit)),
            Purpose::Serve(_) => (None, None, None),
            Purpose::Request(_, request) => (Some(request), None, None),
        };
        Self {
            machine,
            transport: Transport::new(),
            entry,
            refusal,
            handshake_permit,
            throttle: None,
            expiry_timer: None,
            client_id: None,
            sessions: HashMap::default(),
            closing: None,
            _presence: context.services.telemetry.series.presence(ActorKind::Connection),
            status: context.services.telemetry.list_connection(peer),
            context,
            request,
            guard,
        }
    }

    /// Handles the state machine's events, and sends each session its frames in one batch.
    fn dispatch(&mut self, ctx: &mut Context<Self>) {
        let (mut touched, mut sent_bytes) = (Vec::new(), None);
        let handle_max = self.context.services.connection_settings.session.handle_max;
        while let Some(event) = self.machine.poll_event() {
            if let ConnectionEvent::Frame(id, frame) = event {
                if let Some(bytes) = tenancy::sent_in(&frame) {
                    *sent_bytes.get_or_insert(0) += bytes;
                }
                let guard = |transaction| self.context.transactions.guard(transaction);
                match self.sessions.get_mut(&id) {
                    Some(session) => {
                        if let Some(transaction) = frame.transaction() {
                            session.guards.include(transaction, || guard(transaction));
                        }
                        // Announce a rollback now, or links would act on later frames before the
                        // coordinator has handled it.
                        if let Some(transaction) = session.rollbacks.read(&frame, handle_max) {
                            self.context.transactions.announce_rollback(transaction);
                        }
                        touched.extend(session.inbox.is_empty().then_some(id));
                        session.inbox.push(frame);
                    }
                    None => drop(frame.transaction().and_then(guard)),
                }
            } else {
                // A session must see the frames that came before its end.
                self.forward(&mut touched);
                self.handle_event(event, ctx);
            }
        }
        self.forward(&mut touched);
        if let Some(bytes) = sent_bytes {
            self.charge(bytes);
        }
    }

    fn forward(&mut self, touched: &mut Vec<SessionId>) {
        for id in touched.drain(..) {
            if let Some(session) = self.sessions.get_mut(&id) {
                let guards = std::mem::take(&mut session.guards);
                session.address.do_send(FramesReceived(std::mem::take(&mut session.inbox), guards));
            }
        }
    }

    fn handle_event(&mut self, event: ConnectionEvent, ctx: &mut Context<Self>) {
        match event {
            ConnectionEvent::Login(step) => self.entry.take_step(step),
            ConnectionEvent::Scram(step) => self.entry.take_scram_step(step),
            // A client that has not logged in must neither hold a client id nor learn
            // which ids are in use.
            ConnectionEvent::Claimed(peer) if self.context.awaits_token() => {
                self.machine.answer_claim(peer, true, Instant::now())
            }
            ConnectionEvent::Claimed(peer) => {
                self.client_id = ClientId::take(&self.context, &peer, true);
                self.machine.answer_claim(peer, self.client_id.is_some(), Instant::now());
            }
            ConnectionEvent::Opened(peer) => self.opened(peer, ctx),
            ConnectionEvent::Begun(start) => self.start_session(start, ctx),
            ConnectionEvent::Ended(id, error) => {
                match self.sessions.get(&id) {
                    Some(session) => session.child.stop(Stop::Now),
                    None => self.machine.end(id, None),
                }
                if self.context.role == ConnectionRole::Client && error.is_some() {
                    self.close(Stop::Now, Exit::by_peer(error));
                }
            }
            ConnectionEvent::Closed(error) => self.close(Stop::Now, Exit::by_peer(error)),
            ConnectionEvent::Failed(reason) => {
                self.close(Stop::Now, Exit::Failed(self.with_login_remark(reason)))
            }
            ConnectionEvent::TransactionWorkLost(transaction) => {
                drop(self.context.transactions.guard(transaction))
            }
            ConnectionEvent::Frame(..) => {}
        }
    }

    fn opened(&mut self, peer: PeerOpen, ctx: &mut Context<Self>) {
        let container_id = &peer.container_id;
        let too_long =
            check_length("container id", container_id, self.context.services.limits.name_length)
                .err();
        let was_in_handshake = self.handshake_permit.is_some();
        let refusal = self.refusal.take().or(too_long);
        if let Some(reason) =
            refusal.or_else(|| was_in_handshake.then(|| self.begin_tenancy(ctx))?.err())
        {
            return self.close(Stop::Now, Exit::Failed(reason));
        }
        let telemetry = &self.context.services.telemetry;
        let user = self.context.identity.get().and_then(Identity::user);
        match self.context.role {
            ConnectionRole::Server => telemetry.connection_opened(&self.status, container_id, user),
            // A bridge logs the result of each connection attempt itself.
            ConnectionRole::Client => self.status.set_names(container_id, None),
        }
        if self.client_id.is_none()
            && self.context.role == ConnectionRole::Server
            && !self.context.awaits_token()
        {
            self.client_id = ClientId::take(&self.context, &peer, false);
        }
        self.context.peer.get_or_init(|| peer);
        if self.context.role == ConnectionRole::Client {
            self.machine.begin();
            ctx.run_later(ANSWER_TIMEOUT, |connection, ctx| {
                if connection.request.is_some() {
                    connection.close(Stop::Now, Exit::Failed(unanswered("begin")));
                    // The socket is polled after each message, but not always after a timer.
                    ctx.address().do_send(Stop::Now);
                }
            });
        }
    }

    fn start_session(&mut self, start: SessionStart, ctx: &mut Context<Self>) {
        if self.closing.is_some() {
            return;
        }
        let id = start.id;
        let allowed = self.context.check_before_token(
            self.sessions.len(),
            Limit::ConnectionSessions,
            "sessions",
        );
        let _permit = match allowed.and_then(|()| self.context.services.sessions.take()) {
            Ok(permit) => permit,
            Err(reason) if self.context.role == ConnectionRole::Client => {
                return self.close(Stop::Now, Exit::Failed(reason));
            }
            Err(reason) => {
                self.context.services.telemetry.session_failed(self.status.peer, &reason);
                return self.machine.end(id, Some(&reason));
            }
        };
        let guard = ExitGuard::of(id, ctx.address().recipient());
        let connection = ctx.address().recipient();
        let status = self.context.services.telemetry.list_session(&self.status);
        let request = self.request.take();
        let address = Session::start(start, request, &self.context, status, connection, guard);
        let child = Child::new(address.clone());
        self.sessions.insert(
            id,
            Box::new(SessionEntry {
                address,
                child,
                inbox: Vec::new(),
                guards: TransactionGuards::default(),
                rollbacks: RollbackWatch::default(),
                _permit,
            }),
        );
    }

    /// Begins to close. The first `exit` is kept, but a later `Stop::Now` still cuts a drain short.
    fn close(&mut self, how: Stop, exit: Exit) {
        // As a client, let an error replace a clean exit: a broker may close cleanly right after
        // the detach that carries the error.
        self.closing
            .take_if(|first| self.context.role == ConnectionRole::Client && *first == Exit::Clean);
        if let Exit::Failed(reason) = self.closing.get_or_insert(exit) {
            self.status.failure.get_or_init(|| reason.clone());
        }
        self.sessions.values().for_each(|session| session.child.stop(how));
        self.close_if_quiet();
    }

    fn close_if_quiet(&mut self) {
        if let Some(exit) = self.closing.as_ref().filter(|_| self.sessions.is_empty()) {
            // Free the client id first: the client may reconnect as soon as it gets our close.
            self.client_id = None;
            // In the client role, the error is the link's, and the peer already knows it.
            let error = exit
                .error_for_peer("connection")
                .filter(|_| self.context.role == ConnectionRole::Server);
            self.machine.close(error.as_ref(), Instant::now());
        }
    }
}

impl Actor for Connection {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(drive(Self::poll_io));
    }
}

impl Handler<WriteFrames> for Connection {
    type Result = ();

    fn handle(&mut self, write: WriteFrames, _: &mut Context<Self>) {
        self.machine.send(write.session, write.frames);
        self.transport.expect(self.machine.output().len(), write.message_bytes, write.receipts);
    }
}

impl Handler<Stop> for Connection {
    type Result = ();

    fn handle(&mut self, how: Stop, _: &mut Context<Self>) {
        let exit = match how {
            _ if self.context.role == ConnectionRole::Client => Exit::Clean,
            Stop::Now => Exit::Failed(Condition::INTERNAL_ERROR.because("its supervisor failed")),
            Stop::DrainBy(_) => {
                Exit::Failed(Condition::CONNECTION_FORCED.because("the router is shutting down"))
            }
        };
        self.close(how, exit);
    }
}

impl Handler<Exited<SessionId>> for Connection {
    type Result = ();

    fn handle(&mut self, Exited { id, exit }: Exited<SessionId>, _: &mut Context<Self>) {
        self.sessions.remove(&id);
        let error = exit.error_for_peer("session");
        if let Some(error) = error.as_ref().filter(|_| self.context.role == ConnectionRole::Server)
        {
            self.context.services.telemetry.session_failed(self.status.peer, error);
            // The peer has sent its close, and would take a close without an error for success.
            if self.closing == Some(Exit::Clean) {
                self.closing = Some(Exit::Failed(error.clone()));
            }
        }
        // A close ends every session. A client that saw an end first might not reconnect.
        if self.closing.is_none() || error.is_some() || self.machine.has_peer_ended(id) {
            self.machine.end(id, error.as_ref());
        }
        if self.context.role == ConnectionRole::Client {
            self.close(Stop::Now, exit);
        }
        self.close_if_quiet();
    }
}
