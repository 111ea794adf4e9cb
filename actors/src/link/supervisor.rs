//! The link supervisor: starts a session's links, and is the one place that detaches them.
//!
//! It is off the data path.

use std::{collections::HashMap, sync::Arc};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Recipient};
use actix_rt::Arbiter;
use router_protocol::{
    CloseReason, Condition, LinkId, attach,
    types::{
        definitions::{Role, SenderSettleMode},
        messaging::{Target, TargetArchetype},
        performatives::Attach,
    },
};
use router_routing::{Guarantee, SendAddress, Subscription};

use super::{EgressLink, Handshake, IngressLink, Port, Site, topic_sink::TopicSink};
use crate::{
    fault,
    messages::{
        Child, Exit, ExitGuard, Exited, LinkAddress, LinkNews, OpenMember, SendOutputs, Stop,
        messages,
    },
    telemetry::{ActorKind, LinkStatus, Listed, SessionStatus},
};

/// Session to supervisor.
pub(crate) struct StartLink(pub(crate) LinkId, pub(crate) Opening);

messages!(StartLink);

pub(crate) enum Opening {
    /// The peer sent this attach.
    Answer(Box<Attach>),
    Request(Box<LinkRequest>),
}

/// A link that we attach, as a client.
pub(crate) struct LinkRequest {
    pub(crate) attach: Box<Attach>,
    pub(crate) start: Box<dyn FnOnce(Port, Handshake) -> Started + Send>,
}

pub(crate) type Started = (LinkAddress, Child);

/// What an attach asks for, once it has been found valid.
enum Plan {
    Ingress(Option<SendAddress>),
    Egress(Subscription),
}

pub(crate) struct LinkSupervisor {
    site: Site,
    session: Listed<SessionStatus>,
    news: Recipient<LinkNews>,
    outputs: Recipient<SendOutputs>,
    links: HashMap<LinkId, (Arc<LinkStatus>, Child)>,
    stopping: bool,
    guard: ExitGuard<()>,
}

impl LinkSupervisor {
    pub(crate) fn new(
        site: Site,
        session: Listed<SessionStatus>,
        news: Recipient<LinkNews>,
        outputs: Recipient<SendOutputs>,
        guard: ExitGuard<()>,
    ) -> Self {
        Self { site, session, news, outputs, links: HashMap::new(), stopping: false, guard }
    }

    fn port(&self, id: LinkId, status: Listed<LinkStatus>, ctx: &mut Context<Self>) -> Port {
        Port {
            id,
            status,
            services: Arc::clone(&self.site.services),
            assembly_budget: self.site.assembly_budget.clone(),
            session: self.outputs.clone(),
            outputs: Vec::new(),
            guard: ExitGuard::of(id, ctx.address().recipient()),
            _presence: self.site.services.telemetry.series.presence(ActorKind::Link),
        }
    }

    /// Checks the termini of `ours`, which begins as a copy of the peer's, and trims them to
    /// what we really do.
    fn plan(&self, ours: &mut Attach) -> Result<Plan, CloseReason> {
        let unsupported = |why| Err(Condition::NOT_IMPLEMENTED.because(why));
        if self.site.has_one_link {
            return unsupported("this client serves no links");
        }
        if ours.role == Role::Sender {
            return Subscription::read(ours.source.get_or_insert_default()).map(Plan::Egress);
        }
        ours.max_message_size = Some(self.site.services.settings.limits.message_size as u64);
        let anonymous = || Box::new(TargetArchetype::Target(Target::default()));
        match &**ours.target.get_or_insert_with(anonymous) {
            TargetArchetype::Coordinator(_) => {
                unsupported("transactions are not offered: use a session that is not transacted")
            }
            TargetArchetype::Target(Target { dynamic: true, .. }) => {
                unsupported("temporary queues are not offered: send to a topic")
            }
            TargetArchetype::Target(Target { address, .. }) => {
                let address = address.as_deref().filter(|address| !address.is_empty());
                address.map(SendAddress::parse).transpose().map(Plan::Ingress)
            }
        }
    }

    fn serve(&self, plan: Plan, port: Port, handshake: Handshake) -> Started {
        match plan {
            Plan::Ingress(target) => {
                let status = Arc::clone(&port.status);
                IngressLink::start(port, handshake, |ctx| {
                    TopicSink::open(target, &self.site, status, ctx)
                })
            }
            Plan::Egress(subscription) => {
                let guarantee = match handshake.ours.snd_settle_mode {
                    SenderSettleMode::Settled => Guarantee::AtMostOnce,
                    _ => Guarantee::AtLeastOnce,
                };
                EgressLink::start(port, handshake, |link| {
                    let (subscription, arbiter) = (Arc::new(subscription), Arbiter::current());
                    let open = OpenMember { subscription, guarantee, link, arbiter };
                    self.site.services.groups.request(open);
                })
            }
        }
    }

    fn detach(&self, id: LinkId, status: &LinkStatus, exit: Exit) {
        let exit = match exit {
            Exit::Failed(reason) => {
                Exit::Failed(self.site.services.settings.error_prefix.apply(reason))
            }
            other => other,
        };
        self.site.services.telemetry.link_detached(status, &exit);
        self.news.do_send(LinkNews::Detach(id, exit));
    }

    fn stop_if_drained(&mut self, ctx: &mut Context<Self>) {
        if self.stopping && self.links.is_empty() {
            self.guard.set_exit(Exit::Clean);
            ctx.stop();
        }
    }
}

impl Actor for LinkSupervisor {
    type Context = Context<Self>;
}

impl Handler<StartLink> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, StartLink(id, opening): StartLink, ctx: &mut Context<Self>) {
        let mut handshake = match &opening {
            Opening::Request(request) => Handshake { ours: request.attach.clone(), theirs: None },
            Opening::Answer(theirs) => {
                Handshake { ours: Box::new(attach::answer(theirs)), theirs: Some(theirs.clone()) }
            }
        };
        fault::panic_if_wanted("link-supervisor", handshake.ours.name.as_bytes());
        let listed = self.site.services.telemetry.list_link(&self.session, &handshake.ours);
        let status = Arc::clone(&listed);
        let (address, child) = match opening {
            Opening::Request(request) => (request.start)(self.port(id, listed, ctx), handshake),
            Opening::Answer(_) => match self.plan(&mut handshake.ours) {
                Ok(plan) => self.serve(plan, self.port(id, listed, ctx), handshake),
                Err(reason) => return self.detach(id, &status, Exit::Failed(reason)),
            },
        };
        self.links.insert(id, (status, child));
        self.news.do_send(LinkNews::Started(id, address));
    }
}

impl Handler<Exited<LinkId>> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, Exited { id, exit }: Exited<LinkId>, ctx: &mut Context<Self>) {
        if let Some((status, _)) = self.links.remove(&id) {
            self.detach(id, &status, exit);
        }
        self.stop_if_drained(ctx);
    }
}

impl Handler<Stop> for LinkSupervisor {
    type Result = ();

    fn handle(&mut self, how: Stop, ctx: &mut Context<Self>) {
        self.stopping = true;
        self.links.values().for_each(|(_, link)| link.stop(how));
        self.stop_if_drained(ctx);
    }
}
