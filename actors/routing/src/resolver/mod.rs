//! Turns an attach into the node that it asks for, or into the reason why it may not have one.

mod hub_start;
mod hubs;

use std::sync::Arc;

use router_protocol::{
    CloseReason, Condition, offer_transactions,
    types::{
        definitions::{Role, SenderSettleMode},
        messaging::{
            DistributionMode, Source, Target, TargetArchetype, TerminusDurability,
            TerminusExpiryPolicy,
        },
        performatives::Attach,
        primitives::{Array, Symbol},
    },
};

pub use self::hubs::HubResolver;
use crate::{
    DestinationKind, Guarantee, NoLocal, Ownership, Policies, Principal, Publisher, SendAddress,
    SourceKind, Subscription, TemporaryAddress, Terms,
    address::has_capability,
    check_length,
    filter::{filters_of, no_local_entry},
    hub::{HubTarget, RequestNode},
    named::group_of,
};

/// What a link is attached to.
#[derive(Debug, Clone)]
pub enum Node {
    /// Takes a sender's messages. The address is `None` for an anonymous relay.
    Sink(Option<SendAddress>),
    Source(Arc<Subscription>, Guarantee),
    Coordinator,
    /// Takes the events and batches of an Event Hubs SDK.
    Hub(HubTarget),
    Requests(RequestNode),
    /// Sends replies. Holds the link's target address, which requests give as their `reply-to`.
    Replies(RequestNode, Option<String>),
}

impl Node {
    /// Checks that `principal` may use this node. Called at attach and after each reload. An
    /// anonymous relay's messages are checked one by one instead.
    pub fn check(&self, principal: &Principal) -> Result<(), CloseReason> {
        match self {
            // Each request is checked by itself.
            Self::Requests(_) | Self::Replies(..) => return Ok(()),
            // An anonymous client that a reload has locked out keeps its relay and coordinator
            // links, but has no permissions on them.
            Self::Sink(None) | Self::Coordinator if principal.name.is_none() => return Ok(()),
            Self::Hub(target) => principal.check_token_scope(&target.path)?,
            Self::Source(it, _) if it.hub.is_some() => principal.check_token_scope(&it.address)?,
            _ => principal.check_token_scope("")?,
        }
        match self {
            Self::Hub(target) => principal.may_send(&target.topic),
            Self::Sink(target) => target.iter().try_for_each(|it| principal.may_reach(it)),
            Self::Source(subscription, _) => principal.may_receive(subscription),
            Self::Coordinator | Self::Requests(_) | Self::Replies(..) => Ok(()),
        }
    }
}

/// The node for an attach, or what the caller must supply before resolving it again.
#[derive(Debug)]
pub enum Resolution {
    Node(Node),
    /// The caller must create a temporary queue or topic, and call [`Resolver::name_temporary`].
    NeedsTemporary(DestinationKind),
    /// The attach has no source. The caller must look up the durable subscription of this group,
    /// and call [`Resolver::restore_source`].
    NeedsSource {
        group: String,
    },
}

/// Everything that is needed to resolve an attach, apart from the attach itself.
#[derive(Clone, Copy)]
pub struct Resolver<'a> {
    pub policies: &'a Policies,
    pub principal: &'a Principal,
    pub container_id: &'a str,
    pub publisher: &'a Publisher,
    pub ownership: &'a dyn Fn(&TemporaryAddress) -> Ownership,
    /// The setting `limits.name_length`.
    pub name_length: usize,
    pub hubs: HubResolver,
}

impl Resolver<'_> {
    /// Resolves an attach. `answer` begins as a copy of the client's attach, and its termini are
    /// trimmed to what the router really does.
    pub fn resolve(&self, answer: &mut Attach) -> Result<Resolution, CloseReason> {
        self.check_lengths(answer)?;
        if let Some(node) = self.hubs.resolve(answer)? {
            return node.check(self.principal).map(|()| Resolution::Node(node));
        }
        self.principal.check_token_scope("")?;
        let resolution = match answer.role {
            Role::Sender => self.source(answer)?,
            Role::Receiver => self.target(answer)?,
        };
        match &resolution {
            Resolution::Node(node) => node.check(self.principal)?,
            Resolution::NeedsSource { group } => self.principal.may_join(group)?,
            Resolution::NeedsTemporary(_) => {}
        }
        Ok(resolution)
    }

    pub fn name_temporary(answer: &mut Attach, address: &TemporaryAddress) {
        let address = Some(address.as_str().to_owned());
        match (&answer.role, answer.source.as_deref_mut(), answer.target.as_deref_mut()) {
            (Role::Sender, Some(source), _) => source.address = address,
            (Role::Receiver, _, Some(TargetArchetype::Target(target))) => target.address = address,
            _ => {}
        }
    }

    pub fn restore_source(answer: &mut Attach, terms: &Terms) {
        let others = ["shared", "global"].into_iter().filter(|_| is_global(&answer.name));
        answer.source = Some(Box::new(Source {
            address: Some(terms.topic.clone()),
            durable: TerminusDurability::UnsettledState,
            expiry_policy: TerminusExpiryPolicy::Never,
            distribution_mode: Some(DistributionMode::Copy),
            filter: Some(filters_of(terms.selector.as_deref(), terms.no_local)),
            capabilities: Some(Array(
                ["topic"].into_iter().chain(others).map(Symbol::from).collect(),
            )),
            ..Source::default()
        }));
    }

    fn check_lengths(&self, answer: &Attach) -> Result<(), CloseReason> {
        check_length("link's name", &answer.name, self.name_length)?;
        let of_target = match answer.target.as_deref() {
            Some(TargetArchetype::Target(target)) => target.address.as_deref(),
            _ => None,
        };
        let of_source = answer.source.as_ref().and_then(|source| source.address.as_deref());
        let mut addresses = of_source.into_iter().chain(of_target);
        addresses.try_for_each(|address| check_length("address", address, self.name_length))
    }

    fn source(&self, answer: &mut Attach) -> Result<Resolution, CloseReason> {
        let Some(source) = answer.source.as_deref_mut() else {
            let client_id = Some(self.container_id).filter(|_| !is_global(&answer.name));
            return Ok(Resolution::NeedsSource { group: group_of(client_id, &answer.name, true)? });
        };
        if source.dynamic && !self.is_own(source.address.as_deref()) {
            return Ok(Resolution::NeedsTemporary(temporary_kind(source.capabilities.as_ref())));
        }
        let no_local = no_local_entry(source.filter.as_ref());
        let mut read = Subscription::read(source, self.policies)?;
        let is_global = has_capability(source.capabilities.as_ref(), "global");
        let client_id = Some(self.container_id).filter(|_| !is_global);
        let of_connection = || no_local.as_ref().map(|_| self.publisher.exclude_own());
        match &read.kind {
            SourceKind::Plain => read.no_local = of_connection(),
            &SourceKind::Named { is_durable } => {
                read.group = group_of(client_id, &answer.name, is_durable)?;
                read.no_local = client_id
                    .filter(|_| of_connection().is_some())
                    .map(|it| NoLocal::ClientId(it.into()));
            }
            SourceKind::Temporary { address, .. } => match (self.ownership)(address) {
                Ownership::Own if address.kind() == DestinationKind::Topic => {
                    read.no_local = of_connection()
                }
                Ownership::Own => {}
                Ownership::Gone => return Err(address.gone()),
                Ownership::Foreign => {
                    let why =
                        format!("only the connection that has made {address} may receive from it");
                    return Err(Condition::UNAUTHORIZED_ACCESS.because(why));
                }
            },
            SourceKind::Partitions | SourceKind::Queue | SourceKind::Schedule => {}
        }
        if let Some((key, entry)) = no_local.filter(|_| read.no_local.is_some()) {
            source.filter.get_or_insert_default().insert(key, entry);
        }
        // Brokers create a queue for its first receiver. Here the receiver needs send permission.
        read.creates_topic = (read.competes() || read.kind == SourceKind::Plain)
            && matches!(&read.topics[..], [only] if self.principal.may_send(only).is_ok());
        let guarantee = match answer.snd_settle_mode {
            SenderSettleMode::Settled => Guarantee::AtMostOnce,
            _ => Guarantee::AtLeastOnce,
        };
        Ok(Resolution::Node(Node::Source(Arc::new(read), guarantee)))
    }

    fn target(&self, answer: &mut Attach) -> Result<Resolution, CloseReason> {
        let anonymous = || Box::new(TargetArchetype::Target(Target::default()));
        let target = match &mut **answer.target.get_or_insert_with(anonymous) {
            TargetArchetype::Coordinator(asked) => {
                return offer_transactions(asked).map(|()| Resolution::Node(Node::Coordinator));
            }
            TargetArchetype::Target(target) => target,
        };
        if target.dynamic && !self.is_own(target.address.as_deref()) {
            return Ok(Resolution::NeedsTemporary(temporary_kind(target.capabilities.as_ref())));
        }
        let address = target.address.as_deref().filter(|address| !address.is_empty());
        let mut address = address.map(SendAddress::parse).transpose()?;
        if let Some(address) = &mut address {
            address.is_topic |= has_capability(target.capabilities.as_ref(), "topic");
            if let Some(gone) =
                address.temporary.as_ref().filter(|it| (self.ownership)(it) == Ownership::Gone)
            {
                return Err(gone.gone());
            }
        }
        Ok(Resolution::Node(Node::Sink(address)))
    }

    fn is_own(&self, address: Option<&str>) -> bool {
        address
            .and_then(TemporaryAddress::parse)
            .is_some_and(|it| (self.ownership)(&it) == Ownership::Own)
    }
}

/// Whether a link's name marks a global subscription, which has no client id. An attach without a
/// source shows that in no other way.
fn is_global(link_name: &str) -> bool {
    link_name.split_once('|').is_some_and(|(_, suffix)| suffix.starts_with("global"))
}

fn temporary_kind(capabilities: Option<&Array<Symbol>>) -> DestinationKind {
    match has_capability(capabilities, "temporary-topic") {
        true => DestinationKind::Topic,
        false => DestinationKind::Queue,
    }
}
