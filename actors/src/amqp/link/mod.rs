//! The link actors and their supervisor.

mod coordinator;
mod egress;
mod enlisted;
mod hub;
mod ingress;
mod names;
mod opening;
mod probe;
mod sink;
mod supervisor;
mod temporaries;
mod topic_sink;
mod unsettled;
mod window;

use std::{
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, Instant},
};

use actix::{ActorContext, Recipient, WeakRecipient};
use router_protocol::{
    CloseReason, Condition, Limit, LinkId, LinkOutput, PeerOpen, types::performatives::Attach,
};
use router_routing::{Publisher, SendRules};

pub(crate) use self::{
    egress::EgressLink,
    hub::{LoginChanged, Owners},
    ingress::{IngressLimits, IngressLink},
    names::LinkNames,
    probe::ProbeLink,
    sink::{Arrival, Sink, SinkEvent},
    supervisor::{LinkRequest, LinkSupervisor, Opening, PeerClosed, StartLink, Started},
    temporaries::Temporaries,
};
use super::{
    services::Services,
    tenants::{Tenant, TenantPermit},
    transaction::Directory,
};
use crate::{
    access::{Identity, UserLimits},
    messages::SendOutputs,
    runtime::{Budget, Exit, ExitGuard, Quota, QuotaPermit},
    telemetry::{LinkStatus, Listed, Presence},
};

/// How long a client waits for the answer to its begin or attach.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// The most links, and the most sessions, that a connection may have before it puts a token on
/// `$cbs`. An Event Hubs SDK needs four at most.
pub(super) const MAX_BEFORE_TOKEN: usize = 8;

pub(crate) fn unanswered(frame: &str) -> CloseReason {
    Condition::FRAMING_ERROR
        .because(format!("the peer did not answer our {frame} in {ANSWER_TIMEOUT:?}"))
}

/// The router's role on a connection, whichever side dialled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ConnectionRole {
    /// The router serves the links that its peer attaches.
    Server,
    /// The router attaches one link, as a bridge does, and the connection ends with that link.
    Client,
}

/// What a link needs to know of the connection that it is on.
pub(crate) struct ConnectionContext {
    pub(crate) role: ConnectionRole,
    /// A random id that is unique to this connection, even across copies of the router.
    pub(crate) number: u64,
    publisher: OnceLock<Arc<Publisher>>,
    /// Set when SASL is over. [`Self::login`] also takes later tokens into account.
    pub(crate) identity: Arc<OnceLock<Identity>>,
    /// `None` until a token on `$cbs` or `$management` has been accepted.
    tokens: Mutex<Option<Box<hub::Tokens>>>,
    /// Tokens are checked one at a time, so that one connection cannot crowd out other logins.
    token_turn: tokio::sync::Mutex<()>,
    reply_links: hub::ReplyLinks,
    /// The connection's actor.
    pub(super) owner: OnceLock<WeakRecipient<LoginChanged>>,
    /// Set once the peer has opened and has a login name.
    tenant: OnceLock<(Arc<Tenant>, TenantPermit)>,
    /// Set when the peer has sent its open frame.
    pub(crate) peer: OnceLock<PeerOpen>,
    /// When the peer last sent anything.
    pub(crate) last_heard: Mutex<Instant>,
    /// The memory budget for this connection's messages on their way to Kafka.
    pub(crate) budget: Budget,
    /// The memory budget for this connection's partly received messages.
    assembly_budget: Budget,
    links: Arc<Quota>,
    pub(crate) transactions: Directory,
    pub(crate) services: Arc<Services>,
}

impl ConnectionContext {
    pub(crate) fn new(services: Arc<Services>, identity: Option<Identity>) -> Self {
        let role = match identity {
            Some(Identity::Server) => ConnectionRole::Client,
            _ => ConnectionRole::Server,
        };
        let limits = &services.limits;
        let assembly_budget = match role {
            // The only link has at most one partial message, which must not be discarded because
            // other connections have used up the budget.
            ConnectionRole::Client => Budget::new(usize::MAX),
            ConnectionRole::Server => {
                services.assembly_budget.part(limits.connection_memory.max(limits.message_size))
            }
        };
        let (max, what) = (limits.connection_links, "links on this connection");
        Self {
            role,
            number: fastrand::u64(..),
            publisher: OnceLock::new(),
            identity: Arc::new(identity.map_or_else(OnceLock::new, OnceLock::from)),
            tokens: Mutex::default(),
            token_turn: tokio::sync::Mutex::default(),
            reply_links: hub::ReplyLinks::default(),
            owner: OnceLock::new(),
            tenant: OnceLock::new(),
            peer: OnceLock::new(),
            last_heard: Mutex::new(Instant::now()),
            budget: services.kafka.ingress_budget.part(limits.connection_memory),
            assembly_budget,
            links: Quota::new(Limit::ConnectionLinks, max, what, Some(&services.links)),
            transactions: Directory::new(&services),
            services,
        }
    }

    /// Counts this connection toward the per-user limits, if `login` has a name.
    pub(super) fn join_tenant(&self, login: &Identity) -> Result<(), CloseReason> {
        let services = &self.services;
        let Some(tenant) = services.tenants.of(login, services).filter(|_| self.tenant().is_none())
        else {
            return Ok(());
        };
        let permit =
            tenant.take_connection(services.security.borrow().limits_of(login).connections)?;
        self.budget.join(&tenant.ingress_budget);
        self.assembly_budget.join(&tenant.assembly_budget);
        self.transactions.budget.join(&tenant.transaction_budget);
        self.tenant.get_or_init(|| (tenant, permit));
        Ok(())
    }

    pub(super) fn tenant(&self) -> Option<&Arc<Tenant>> {
        self.tenant.get().map(|(tenant, _)| tenant)
    }

    /// Refuses another link or session if the connection, which has `count` of them, is at the
    /// limit that applies before its first token.
    pub(super) fn check_before_token(
        &self,
        count: usize,
        limit: Limit,
        what: &str,
    ) -> Result<(), CloseReason> {
        match count >= MAX_BEFORE_TOKEN && self.awaits_token() {
            true => Err(limit.exceeded_fixed(format!(
                "a connection with no login may have {MAX_BEFORE_TOKEN} {what}"
            ))),
            false => Ok(()),
        }
    }

    /// Records for the status page that `limit` has held this connection's user back.
    pub(super) fn held_back(&self, limit: Limit, now: Instant) {
        self.tenant().into_iter().for_each(|tenant| tenant.status.held_back(limit, now));
    }

    pub(super) fn user_limits(&self) -> UserLimits {
        self.login().map(|it| self.services.security.borrow().limits_of(&it)).unwrap_or_default()
    }

    pub(super) fn take_link(&self) -> Result<LinkPermit, CloseReason> {
        self.check_before_token(self.links.used(), Limit::ConnectionLinks, "links")?;
        let of_user = self.tenant().map(|it| it.take_link(self.user_limits().links));
        Ok(LinkPermit { _of_user: of_user.transpose()?, _of_connection: self.links.take()? })
    }

    fn container_id(&self) -> &str {
        self.peer.get().map_or("", |peer| &peer.container_id)
    }

    fn publisher(&self) -> Arc<Publisher> {
        let client_id =
            self.peer.get().filter(|it| it.has_client_id()).map(|it| it.container_id.as_str());
        Arc::clone(self.publisher.get_or_init(|| Arc::new(Publisher::new(self.number, client_id))))
    }

    fn send_rules(&self) -> SendRules {
        let limits = &self.services.limits;
        SendRules {
            principal: self.principal(),
            bounds: limits.bounds(),
            name_length: limits.name_length,
            publisher: self.publisher(),
        }
    }
}

/// Counts a link toward the user's, connection's and router's limits, until this is dropped.
pub(super) struct LinkPermit {
    _of_user: Option<TenantPermit>,
    _of_connection: QuotaPermit,
}

/// A link's attach frames.
pub(crate) struct Handshake {
    pub(crate) ours: Box<Attach>,
    /// `None` if ours goes first.
    pub(crate) theirs: Option<Box<Attach>>,
}

/// What a link actor needs to reach its session and its supervisor.
pub(crate) struct LinkContext {
    id: LinkId,
    pub(crate) status: Listed<LinkStatus>,
    pub(crate) connection: Arc<ConnectionContext>,
    session: Recipient<SendOutputs>,
    outputs: Vec<LinkOutput>,
    guard: ExitGuard<LinkId>,
    _presence: Presence,
}

impl LinkContext {
    fn attach(&mut self, ours: &Attach) {
        self.outputs.push(LinkOutput::Attach(Box::new(ours.clone())));
    }

    fn flush(&mut self) {
        if !self.outputs.is_empty() {
            self.session.do_send(SendOutputs(self.id, std::mem::take(&mut self.outputs)));
        }
    }

    /// Stops the actor. Its supervisor then detaches the link.
    fn exit(&mut self, exit: Exit, ctx: &mut impl ActorContext) {
        self.flush();
        self.guard.set_exit(exit);
        ctx.stop();
    }
}

/// How long a shutdown waits for settlements. A client may never settle what it has prefetched.
fn settling_time(deadline: Instant) -> Duration {
    Duration::from_secs(5).min(deadline.saturating_duration_since(Instant::now()) / 2)
}
