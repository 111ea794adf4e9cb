//! The session actor: passes batches between its connection and its links.

use std::{sync::Arc, task};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Recipient};
use foldhash::HashMap;
use router_protocol::{
    self as protocol, Condition, LinkId, LinkInput, LinkOutput, SessionEvent, SessionFrame,
    SessionId, SessionStart, types::performatives::Attach,
};

use super::{
    connection::drive,
    link::{
        ConnectionContext, LinkPermit, LinkRequest, LinkSupervisor, Opening, PeerClosed, StartLink,
    },
};
use crate::{
    amqp::link::ConnectionRole,
    messages::{
        FramesReceived, InputsReceived, LinkAddress, LinkNews, SendOutputs, TransactionGuard,
        TransactionGuards, WriteFrames, Written,
    },
    runtime::{Child, Exit, ExitGuard, Exited, Reply, Stop, fault},
    telemetry::{ActorKind, Listed, Presence, SessionStatus},
};

/// A refused link keeps its handle until the peer answers the detach. A peer that goes on attaching
/// past a limit, and leaves this many unanswered, loses its session.
const MAX_REFUSED_LINKS: usize = 64;

#[derive(Default)]
struct LinkEntry {
    /// `None` until the link's actor has started. What arrives before that waits in `inbox`.
    address: Option<LinkAddress>,
    inbox: Vec<LinkInput>,
    guards: TransactionGuards,
    framed_bytes: usize,
    is_touched: bool,
    /// The peer has sent a pre-settled message on this link, so only an error can report its loss.
    has_presettled: bool,
}

pub(crate) struct Session {
    id: SessionId,
    machine: protocol::Session,
    connection: Recipient<WriteFrames>,
    supervisor: Addr<LinkSupervisor>,
    supervisor_child: Child,
    links: HashMap<LinkId, Box<LinkEntry>>,
    /// Links with something in their inbox, or with bytes in the output.
    touched: Vec<LinkId>,
    context: Arc<ConnectionContext>,
    /// One permit for each link that the peer has attached, until both sides have detached it.
    permits: Vec<LinkPermit>,
    /// Set once the session is to end, which it does when its links have stopped.
    ending: Option<Exit>,
    /// The stop to pass on to the links, once each has been given the input in its inbox.
    pending_stop: Option<Stop>,
    /// The peer has ended the session or its connection, as opposed to a shutdown of the router.
    is_peer_leaving: bool,
    guard: ExitGuard<SessionId>,
    _presence: Presence,
}

impl Session {
    pub(crate) fn start(
        start: SessionStart,
        request: Option<Box<LinkRequest>>,
        context: &Arc<ConnectionContext>,
        status: Listed<SessionStatus>,
        connection: Recipient<WriteFrames>,
        guard: ExitGuard<SessionId>,
    ) -> Addr<Self> {
        Self::create(|ctx| {
            let address = ctx.address();
            let supervisor = LinkSupervisor::new(
                Arc::clone(context),
                status,
                address.clone().recipient(),
                address.clone().recipient(),
                ExitGuard::of((), address.recipient()),
            )
            .start();
            let mut session = Self {
                id: start.id,
                machine: protocol::Session::new(start),
                connection,
                supervisor_child: Child::new(supervisor.clone()),
                supervisor,
                links: HashMap::default(),
                touched: Vec::new(),
                context: Arc::clone(context),
                permits: Vec::new(),
                ending: None,
                pending_stop: None,
                is_peer_leaving: false,
                guard,
                _presence: context.services.telemetry.series.presence(ActorKind::Session),
            };
            if let Some(request) = request {
                session.request_link(request);
            }
            session
        })
    }

    fn request_link(&mut self, request: Box<LinkRequest>) {
        match self.machine.open_link() {
            Some(id) => self.start_link(id, Opening::Request(request)),
            None => {
                let reason = Condition::RESOURCE_LIMIT_EXCEEDED.because("the peer allows no link");
                self.end(Stop::Now, Exit::Failed(reason));
            }
        }
    }

    fn admit_link(&mut self, id: LinkId, attach: Box<Attach>, refused: &mut usize) {
        match self.context.take_link() {
            Ok(permit) => {
                self.permits.push(permit);
                self.start_link(id, Opening::Answer(attach));
            }
            Err(reason) if *refused >= MAX_REFUSED_LINKS => {
                self.links.remove(&id);
                self.end(Stop::Now, Exit::Failed(reason));
            }
            Err(reason) => {
                *refused += 1;
                self.start_link(id, Opening::Refuse(attach, reason));
            }
        }
    }

    fn start_link(&mut self, id: LinkId, opening: Opening) {
        if self.ending.is_none() {
            self.links.entry(id).or_default();
            self.supervisor.do_send(StartLink(id, opening));
        } else {
            self.links.remove(&id);
        }
    }

    fn touch(&mut self, id: LinkId) -> Option<&mut LinkEntry> {
        let link = self.links.get_mut(&id)?;
        if !std::mem::replace(&mut link.is_touched, true) {
            self.touched.push(id);
        }
        Some(link)
    }

    /// Forwards the state machine's output: one batch to each link, and one to the connection.
    /// `guards` are the transaction guards that came with the latest frames.
    fn flush(&mut self, guards: TransactionGuards) {
        let split = |id| guards.get(id).map(TransactionGuard::split);
        let frames = self.machine.poll_output();
        let (mut failure, mut attached, mut closed) = (None, Vec::new(), Vec::new());
        while let Some(event) = self.machine.poll_event() {
            match event {
                SessionEvent::Attached(id, attach) => {
                    self.links.insert(id, Box::default());
                    attached.push((id, attach));
                }
                SessionEvent::Input(id, input @ LinkInput::Detached(_)) => {
                    closed.extend(self.machine.has_peer_closed(id).then_some(id));
                    if let Some(link) = self.touch(id) {
                        link.inbox.push(input);
                    }
                }
                SessionEvent::Input(id, input) => match (self.touch(id), input.transaction()) {
                    (Some(link), transaction) => {
                        if let Some(transaction) = transaction {
                            link.guards.include(transaction, || split(transaction));
                        }
                        link.has_presettled |=
                            matches!(&input, LinkInput::Transfer(it) if it.settled);
                        link.inbox.push(input);
                    }
                    (None, transaction) => drop(transaction.and_then(split)),
                },
                SessionEvent::TransactionWorkLost(transaction) => drop(split(transaction)),
                SessionEvent::Framed(id, bytes) => {
                    if let Some(link) = self.touch(id) {
                        link.framed_bytes += bytes;
                    }
                }
                SessionEvent::Failed(reason) => failure = Some(reason),
            }
        }
        guards.finish();
        let earlier = self.machine.link_count().saturating_sub(attached.len());
        self.permits.truncate(earlier);
        let mut refused = earlier - self.permits.len();
        attached.into_iter().for_each(|(id, attach)| self.admit_link(id, attach, &mut refused));
        closed.into_iter().for_each(|id| self.supervisor.do_send(PeerClosed(id)));
        let mut write =
            WriteFrames { session: self.id, frames, message_bytes: 0, receipts: Vec::new() };
        for id in self.touched.drain(..) {
            let Some(link) = self.links.get_mut(&id) else { continue };
            link.is_touched = false;
            let Some(address) = &link.address else { continue };
            if !link.inbox.is_empty() {
                let guards = std::mem::take(&mut link.guards);
                address.inputs.do_send(InputsReceived(std::mem::take(&mut link.inbox), guards));
            }
            if let Some(written) = address.written.as_ref().filter(|_| link.framed_bytes > 0) {
                let bytes = std::mem::take(&mut link.framed_bytes);
                write.message_bytes += bytes;
                write.receipts.push(Reply::new(written.clone(), Written(bytes)));
            }
        }
        if !write.frames.is_empty() {
            self.connection.do_send(write);
        }
        if let Some(reason) = failure {
            self.end(Stop::Now, Exit::Failed(reason));
        }
        self.stop_links();
    }

    fn end(&mut self, how: Stop, exit: Exit) {
        // In the client role, report the link's error even if the session had begun to end.
        self.ending
            .take_if(|first| self.context.role == ConnectionRole::Client && *first == Exit::Clean);
        self.ending.get_or_insert(exit);
        if self.pending_stop != Some(Stop::Now) {
            self.pending_stop = Some(how);
        }
        self.stop_links();
    }

    /// A link that is still starting must first get the frames that followed its attach.
    fn stop_links(&mut self) {
        if let Some(how) =
            self.pending_stop.take_if(|_| self.links.values().all(|link| link.inbox.is_empty()))
        {
            self.supervisor_child.stop(how);
        }
    }
}

impl Actor for Session {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(drive(|session: &mut Self, _, _: &mut task::Context<'_>| {
            session.flush(TransactionGuards::default())
        }));
    }
}

impl Handler<FramesReceived> for Session {
    type Result = ();

    fn handle(&mut self, FramesReceived(frames, guards): FramesReceived, _: &mut Context<Self>) {
        for frame in frames {
            if let SessionFrame::Transfer(transfer) = &frame {
                fault::panic_if_wanted("session", &transfer.payload);
            }
            self.machine.handle_frame(frame);
        }
        self.flush(guards);
    }
}

impl Handler<SendOutputs> for Session {
    type Result = ();

    fn handle(&mut self, SendOutputs(id, outputs): SendOutputs, _: &mut Context<Self>) {
        self.machine.reserve_for(&outputs);
        let has_messages = matches!(outputs.first(), Some(LinkOutput::Deliver { .. }));
        outputs.into_iter().for_each(|output| self.machine.handle_link_output(id, output));
        // Only transfers are flushed at once. Outcomes wait for those of other links, to share a
        // write and perhaps a frame.
        if has_messages {
            self.flush(TransactionGuards::default());
        }
    }
}

impl Handler<LinkNews> for Session {
    type Result = ();

    fn handle(&mut self, news: LinkNews, _: &mut Context<Self>) {
        match news {
            LinkNews::Started(id, address) => {
                if let Some(link) = self.touch(id) {
                    link.address = Some(address);
                }
            }
            LinkNews::Challenge(id) => {
                self.touch(id).into_iter().for_each(|link| link.inbox.push(LinkInput::EchoWanted));
            }
            LinkNews::Detach(id, exit) => {
                let has_presettled = self.links.remove(&id).is_some_and(|it| it.has_presettled);
                let error = exit.error_for_peer("link");
                // A client that has sent its end or close may ignore the detach, so our end or
                // close must carry the error too.
                if let Some(error) =
                    error.as_ref().filter(|_| has_presettled && self.is_peer_leaving)
                    && self.ending == Some(Exit::Clean)
                {
                    self.ending = Some(Exit::Failed(error.clone()));
                }
                if self.context.has_put_token() {
                    self.machine.refuse_without_termini(id);
                }
                // An end detaches every link. A client that saw a detach first might not reattach.
                if self.ending.is_none() || error.is_some() || self.machine.has_peer_detached(id) {
                    self.machine.detach(id, error.as_ref());
                }
                if self.context.role == ConnectionRole::Client {
                    self.end(Stop::Now, exit);
                }
            }
        }
        self.flush(TransactionGuards::default());
    }
}

impl Handler<Stop> for Session {
    type Result = ();

    fn handle(&mut self, how: Stop, _: &mut Context<Self>) {
        self.is_peer_leaving |= how == Stop::Now;
        self.end(how, Exit::Clean);
    }
}

/// The link supervisor has stopped, and so have its links.
impl Handler<Exited<()>> for Session {
    type Result = ();

    fn handle(&mut self, Exited { exit, .. }: Exited<()>, ctx: &mut Context<Self>) {
        self.flush(TransactionGuards::default());
        self.guard.set_exit(self.ending.take().filter(|_| exit == Exit::Clean).unwrap_or(exit));
        ctx.stop();
    }
}
