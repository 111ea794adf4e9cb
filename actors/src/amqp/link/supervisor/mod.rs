//! The link supervisor: starts a session's links, and is the one place that detaches them.
//!
//! Messages do not pass through the supervisor.

mod dismissals;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Recipient, SpawnHandle};
use actix_rt::Arbiter;
use futures_util::FutureExt;
use router_protocol::{CloseReason, Condition, LinkId, attach, types::performatives::Attach};
use router_routing::{
    Node, ReaderOptions,
    hub::{MAX_BATCH_BYTES, MAX_REQUEST_BYTES, translated},
};

use super::{
    ConnectionContext, EgressLink, Handshake, IngressLimits, IngressLink, LinkContext,
    coordinator::Coordinator,
    hub::{HubSink, OwnerEntry, RequestSink},
    names::LinkName,
    opening::{self, Resolved},
    topic_sink::TopicSink,
};
use crate::{
    messages::{LinkAddress, LinkNews, OpenSource, SendOutputs},
    runtime::{Child, Exit, ExitGuard, Exited, Stop, fault, messages},
    telemetry::{ActorKind, Initiator, LinkStatus, Listed, SessionStatus},
};

/// Session to supervisor.
pub(crate) struct StartLink(pub(crate) LinkId, pub(crate) Opening);

/// Session to supervisor: the peer has closed this link for good, and has not only detached it.
pub(crate) struct PeerClosed(pub(crate) LinkId);

/// An attach that has been resolved, or has been refused.
struct Opened(LinkId, Listed<LinkStatus>, Handshake, Result<Resolved, CloseReason>);

/// An ended link has left its subscription, so its detach can now be sent.
struct Left(LinkId, Arc<LinkStatus>, Exit);

messages!(StartLink, PeerClosed, Opened, Left);

pub(crate) enum Opening {
    /// The peer sent this attach.
    Answer(Box<Attach>),
    /// The peer sent this attach, but a limit on links refuses it.
    Refuse(Box<Attach>, CloseReason),
    Request(Box<LinkRequest>),
}

/// A link that we attach, as a client.
pub(crate) struct LinkRequest {
    pub(crate) attach: Box<Attach>,
    pub(crate) start: Box<dyn FnOnce(LinkContext, Handshake) -> Started + Send>,
}

pub(crate) type Started = (LinkAddress, Child);

struct Supervised {
    status: Arc<LinkStatus>,
    child: Child,
    /// `None` for a link that we attached.
    resolved: Option<Resolved>,
    /// `None` for a link that we attached.
    name: Option<LinkName>,
    /// Set for an Event Hubs reader: its entry among the partition's readers.
    owner_entry: Option<Box<OwnerEntry>>,
    /// Whether the link's peer is being given time to answer a challenge.
    is_challenged: bool,
    /// Why the link has been told to stop.
    dismissal: Option<CloseReason>,
}

pub(crate) struct LinkSupervisor {
    connection: Arc<ConnectionContext>,
    session: Listed<SessionStatus>,
    news: Recipient<LinkNews>,
    outputs: Recipient<SendOutputs>,
    /// Boxed, because the smallest hash table has room for four, and most sessions have one link.
    links: HashMap<LinkId, Box<Supervised>>,
    /// How many links wait for Kafka before they start, or before their detach is answered.
    waiting: usize,
    closed: HashSet<LinkId>,
    /// Fires when the first of the connection's shared-access signatures expires.
    expiry_timer: Option<SpawnHandle>,
    stopping: Option<Stop>,
    guard: ExitGuard<()>,
}

impl LinkSupervisor {
    pub(crate) fn new(
        connection: Arc<ConnectionContext>,
        session: Listed<SessionStatus>,
        news: Recipient<LinkNews>,
        outputs: Recipient<SendOutputs>,
        guard: ExitGuard<()>,
    ) -> Self {
        Self {
            connection,
            session,
            news,
            outputs,
            links: HashMap::new(),
            waiting: 0,
            closed: HashSet::new(),
            expiry_timer: None,
            stopping: None,
            guard,
        }
    }

    fn context(
        &self,
        id: LinkId,
        status: Listed<LinkStatus>,
        ctx: &mut Context<Self>,
    ) -> LinkContext {
        LinkContext {
            id,
            status,
            connection: Arc::clone(&self.connection),
            session: self.outputs.clone(),
            outputs: Vec::new(),
            guard: ExitGuard::of(id, ctx.address().recipient()),
            _presence: self.connection.services.telemetry.series.presence(ActorKind::Link),
        }
    }

    /// Only an attach that must wait for Kafka becomes a task, so the others keep their order.
    fn open(
        &mut self,
        id: LinkId,
        listed: Listed<LinkStatus>,
        mut handshake: Handshake,
        options: ReaderOptions,
        ctx: &mut Context<Self>,
    ) {
        let (connection, me) = (Arc::clone(&self.connection), ctx.address());
        let owner = me.clone().recipient();
        let mut opening = Box::pin(async move {
            let resolved = opening::resolve(&connection, &mut handshake.ours, options, owner).await;
            Opened(id, listed, handshake, resolved)
        });
        self.waiting += 1;
        match opening.as_mut().now_or_never() {
            Some(opened) => self.handle(opened, ctx),
            None => drop(actix_rt::spawn(async move { me.do_send(opening.await) })),
        }
    }

    fn supervise(
        &mut self,
        id: LinkId,
        status: Arc<LinkStatus>,
        (address, child): Started,
        resolved: Option<Resolved>,
        name: Option<LinkName>,
    ) {
        self.stopping.into_iter().for_each(|how| child.stop(how));
        self.links.insert(
            id,
            Box::new(Supervised {
                status,
                child,
                resolved,
                name,
                owner_entry: None,
                is_challenged: false,
                dismissal: None,
            }),
        );
        self.news.do_send(LinkNews::Started(id, address));
    }

    fn serve(&self, node: &Node, context: LinkContext, handshake: Handshake) -> Started {
        let limits = &self.connection.services.limits;
        let ingress_limits =
            IngressLimits { credit: limits.link_credit, message_size: limits.message_size };
        match node {
            Node::Coordinator => IngressLink::start(context, handshake, ingress_limits, |ctx| {
                Coordinator::open(&self.connection, ctx)
            }),
            Node::Sink(target) => {
                let status = Arc::clone(&context.status);
                IngressLink::start(context, handshake, ingress_limits, |ctx| {
                    TopicSink::open(target.clone(), &self.connection, status, ctx)
                })
            }
            Node::Hub(target) => {
                let (status, message_size) =
                    (Arc::clone(&context.status), limits.message_size.min(MAX_BATCH_BYTES));
                IngressLink::start(
                    context,
                    handshake,
                    IngressLimits { message_size, ..ingress_limits },
                    |ctx| HubSink::open(target.clone(), &self.connection, status, ctx),
                )
            }
            &Node::Requests(node) => {
                let limits =
                    IngressLimits { credit: RequestSink::CREDIT, message_size: MAX_REQUEST_BYTES };
                IngressLink::start(context, handshake, limits, |ctx| {
                    RequestSink::open(node, &self.connection, &self.session, ctx)
                })
            }
            Node::Replies(node, target) => EgressLink::start(context, handshake, |link| {
                self.connection.reply_links.open(*node, self.session.id, target.clone(), link);
            }),
            &Node::Source(ref subscription, guarantee) => {
                EgressLink::start(context, handshake, |link| {
                    let (subscription, arbiter) = (Arc::clone(subscription), Arbiter::current());
                    let open = OpenSource { subscription, guarantee, link, arbiter };
                    self.connection.services.kafka.consumers.request(open);
                })
            }
        }
    }

    fn detach(&mut self, id: LinkId, status: &LinkStatus, exit: Exit) {
        self.closed.remove(&id);
        let exit = match exit {
            Exit::Failed(reason)
                if self.connection.has_put_token() && !self.connection.has_sasl_login() =>
            {
                Exit::Failed(translated(reason, Condition::DETACH_FORCED))
            }
            Exit::Failed(reason) => {
                Exit::Failed(self.connection.services.error_prefix.apply(reason))
            }
            other => other,
        };
        self.connection.services.telemetry.link_detached(status, &exit);
        self.news.do_send(LinkNews::Detach(id, exit));
    }

    fn stop_if_drained(&mut self, ctx: &mut Context<Self>) {
        if self.stopping.is_some() && self.links.is_empty() && self.waiting == 0 {
            self.guard.set_exit(Exit::Clean);
            ctx.stop();
        }
    }
}

impl Actor for LinkSupervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.session.supervisor.get_or_init(|| ctx.address().recipient().downgrade());
        self.follow_permissions(ctx);
    }
}

impl Handler<StartLink> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, StartLink(id, opening): StartLink, ctx: &mut Context<Self>) {
        self.closed.remove(&id);
        let handshake = match &opening {
            Opening::Request(request) => Handshake { ours: request.attach.clone(), theirs: None },
            Opening::Answer(theirs) | Opening::Refuse(theirs, _) => Handshake {
                ours: Box::new(attach::answer(theirs)),
                theirs: Some(Box::new(attach::essentials(theirs))),
            },
        };
        fault::panic_if_wanted("link-supervisor", handshake.ours.name.as_bytes());
        let initiator =
            if handshake.theirs.is_some() { Initiator::Peer } else { Initiator::Router };
        let listed =
            self.connection.services.telemetry.list_link(&self.session, &handshake.ours, initiator);
        let status = Arc::clone(&listed);
        match opening {
            Opening::Request(request) => {
                Self::await_answer(id, ctx);
                let started = (request.start)(self.context(id, listed, ctx), handshake);
                self.supervise(id, status, started, None, None);
            }
            Opening::Refuse(_, reason) => self.detach(id, &status, Exit::Failed(reason)),
            Opening::Answer(theirs) => {
                self.open(id, listed, handshake, ReaderOptions::of(&theirs), ctx)
            }
        }
    }
}

impl Handler<Opened> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, Opened(id, listed, handshake, resolved): Opened, ctx: &mut Context<Self>) {
        self.waiting -= 1;
        // Check the permissions again: a reload may have changed them during the wait.
        let allowed =
            resolved.and_then(|it| it.node.check(&self.connection.principal()).map(|()| it));
        let status = Arc::clone(&listed);
        let allowed = allowed.and_then(|resolved| {
            let Node::Source(reader, _) = &resolved.node else { return Ok((resolved, None)) };
            let entry = self.connection.services.owners.take(
                reader,
                status.id,
                id,
                ctx.address().recipient(),
            )?;
            Ok((resolved, entry))
        });
        match allowed {
            Ok((resolved, owner_entry)) => {
                let name = LinkName::take(
                    &self.connection,
                    &handshake.ours,
                    status.id,
                    id,
                    ctx.address().recipient(),
                );
                let started = self.serve(&resolved.node, self.context(id, listed, ctx), handshake);
                self.supervise(id, status, started, Some(resolved), Some(name));
                self.links.entry(id).and_modify(|it| it.owner_entry = owner_entry.map(Box::new));
                self.follow_signatures(ctx);
            }
            Err(reason) => self.detach(id, &status, Exit::Failed(reason)),
        }
        self.stop_if_drained(ctx);
    }
}

impl Handler<PeerClosed> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, PeerClosed(id): PeerClosed, _: &mut Context<Self>) {
        if self.links.contains_key(&id) || self.waiting > 0 {
            self.closed.insert(id);
        }
    }
}

impl Handler<Exited<LinkId>> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, Exited { id, exit }: Exited<LinkId>, ctx: &mut Context<Self>) {
        let Some(Supervised { status, dismissal, resolved, .. }) =
            self.links.remove(&id).map(|it| *it)
        else {
            return;
        };
        let exit = dismissal.map_or(exit, Exit::Failed);
        // Dropping `resolved` deletes a temporary queue, before its client gets the detach.
        let Some(used) = resolved.and_then(|it| it.subscription) else {
            self.detach(id, &status, exit);
            return self.stop_if_drained(ctx);
        };
        // Only a clean close unsubscribes: clients also close a link after an error.
        let was_closed = self.closed.contains(&id) && exit == Exit::Clean;
        let (kafka, me) = (Arc::clone(&self.connection.services.kafka), ctx.address());
        self.waiting += 1;
        actix_rt::spawn(async move {
            let left = kafka.leave_subscription(used, was_closed).await;
            me.do_send(Left(id, status, left.map_or_else(Exit::Failed, |()| exit)));
        });
    }
}

impl Handler<Left> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, Left(id, status, exit): Left, ctx: &mut Context<Self>) {
        self.waiting -= 1;
        self.detach(id, &status, exit);
        self.stop_if_drained(ctx);
    }
}

impl Handler<Stop> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, how: Stop, ctx: &mut Context<Self>) {
        self.stopping = Some(how);
        self.links.values().for_each(|link| link.child.stop(how));
        self.stop_if_drained(ctx);
    }
}
