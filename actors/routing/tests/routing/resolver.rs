//! The node that an attach gets, and the permissions that it needs.

use std::sync::Arc;

use router_protocol::{
    CloseReason, Condition, attach,
    types::{
        definitions::{Role, SenderSettleMode},
        messaging::{DistributionMode, Source, Target, TerminusDurability, TerminusExpiryPolicy},
        performatives::Attach,
        primitives::{Array, Symbol},
        transaction::Coordinator,
    },
};
use router_routing::{
    DestinationKind, Guarantee, HubResolver, NoLocal, Node, Ownership, Principal, Publisher,
    Resolution, Resolver, Scopes, SourceKind, Subscription, TemporaryAddress, Terms,
};

use crate::access::{billing, denial, role};

/// What a connection brings to each of its attaches.
pub(crate) struct Client {
    pub(crate) principal: Principal,
    pub(crate) ownership: Ownership,
    pub(crate) hubs: HubResolver,
}

impl Client {
    pub(crate) fn of(principal: Principal) -> Self {
        Self { principal, ownership: Ownership::Own, hubs: HubResolver::default() }
    }

    fn open(ownership: Ownership) -> Self {
        Self { ownership, ..Self::of(Principal::default()) }
    }

    pub(crate) fn resolve(&self, mut answer: Attach) -> Result<Resolution, CloseReason> {
        self.amend(&mut answer)
    }

    /// Resolves an attach, and leaves the router's final answer in `answer`.
    pub(crate) fn amend(&self, answer: &mut Attach) -> Result<Resolution, CloseReason> {
        let resolver = Resolver {
            policies: &Default::default(),
            principal: &self.principal,
            container_id: "shop",
            publisher: &Publisher::new(7, Some("shop")),
            ownership: &|_| self.ownership,
            name_length: 100,
            hubs: self.hubs,
        };
        resolver.resolve(answer)
    }

    pub(crate) fn node(&self, answer: Attach) -> Node {
        match self.resolve(answer) {
            Ok(Resolution::Node(node)) => node,
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn reads(&self, answer: Attach) -> Arc<Subscription> {
        let Node::Source(subscription, _) = self.node(answer) else { panic!("it is no source") };
        subscription
    }
}

pub(crate) fn capabilities(names: &[&str]) -> Option<Array<Symbol>> {
    Some(Array(names.iter().copied().map(Symbol::from).collect()))
}

pub(crate) fn source(address: &str) -> Source {
    Source::builder().address(address).build()
}

pub(crate) fn target(address: &str) -> Target {
    Target::builder().address(address).build()
}

/// The first answer to a receiver.
pub(crate) fn from(source: Source) -> Attach {
    attach::answer(&attach::request("link", Role::Receiver, source, Target::default()))
}

/// The first answer to a sender.
pub(crate) fn to(target: Target) -> Attach {
    attach::answer(&attach::request("link", Role::Sender, Source::default(), target))
}

fn to_coordinator() -> Attach {
    Attach { target: Some(Box::new(Coordinator::default().into())), ..to(Target::default()) }
}

fn temporary(kind: DestinationKind) -> TemporaryAddress {
    TemporaryAddress::new(kind, 1, [7; 16])
}

/// A durable subscription to `out` with no-local, as it is restored for a link of this name.
fn restored(name: &str) -> Attach {
    let mut answer = Attach { name: name.into(), ..from(Source::default()) };
    let terms = Terms { topic: "out".into(), selector: Some("a = 1".into()), no_local: true };
    Resolver::restore_source(&mut answer, &terms);
    answer
}

fn without_local(address: &str) -> Attach {
    from(Source { filter: restored("link").source.unwrap().filter, ..source(address) })
}

#[test]
fn every_kind_of_attach_needs_its_permission() {
    let is_allowed = |answer| denial(Client::of(billing()).resolve(answer)).is_empty();
    assert!(is_allowed(to(target("in"))) && !is_allowed(to(target("out"))));
    assert!(is_allowed(to(Target::default())) && is_allowed(to_coordinator()));
    assert!(is_allowed(from(source("out/group.id/ours"))));
    assert!(!is_allowed(from(source("in/group.id/ours"))));
    assert!(!is_allowed(Attach { source: None, ..from(Source::default()) }));
}

#[test]
fn a_signature_for_one_hub_opens_nothing_else() {
    let mut scopes = Scopes::default();
    scopes.add("hub", 1000, 0).unwrap();
    let (permissions, scopes) = (Some(vec![role("*", "*", "$Default")]), Some((scopes.into(), 0)));
    let hubs = HubResolver { has_put_token: true, ..HubResolver::default() };
    let client = Client { hubs, ..Client::of(Principal { permissions, scopes, ..billing() }) };
    let reader = |hub, group| from(source(&format!("{hub}/ConsumerGroups/{group}/Partitions/0")));
    for allowed in [to(target("hub")), to(target("$cbs")), reader("hub", "$Default")] {
        assert_eq!(denial(client.resolve(allowed)), "");
    }
    let others = [to(target("other")), reader("other", "$Default"), reader("hub", "theirs")];
    for denied in others.into_iter().chain([from(source("topic://hub")), to_coordinator()]) {
        assert_ne!(denial(client.resolve(denied)), "");
    }
    let at_a_reload = |answer| Client::open(Ownership::Own).node(answer).check(&client.principal);
    for attached in [to(Target::default()), to_coordinator(), from(source("topic://hub"))] {
        assert_ne!(denial(at_a_reload(attached)), "");
    }
    // An address that only looks like a path below the hub's is no hub.
    assert_ne!(denial(at_a_reload(from(source("hub/group.id/$Default")))), "");
    let sender = client.node(to(target("hub")));
    assert_ne!(denial(sender.check(&billing())), "");
}

#[test]
fn an_anonymous_client_that_is_locked_out_keeps_only_its_relay_and_coordinator() {
    let scopes = Some((Arc::default(), 0));
    let locked_out = Principal { name: None, permissions: Some(Vec::new()), scopes };
    let keeps = |answer| Client::open(Ownership::Own).node(answer).check(&locked_out).is_ok();
    assert!(keeps(to(Target::default())) && keeps(to_coordinator()) && !keeps(to(target("t"))));
}

#[test]
fn only_its_own_connection_receives_from_a_temporary_queue_and_any_may_send() {
    let address = temporary(DestinationKind::Queue);
    let conditions = |ownership| {
        [from(source(address.as_str())), to(target(address.as_str()))]
            .map(|it| Client::open(ownership).resolve(it).err().map(|it| it.condition))
    };
    assert_eq!(conditions(Ownership::Own), [None, None]);
    assert_eq!(conditions(Ownership::Foreign), [Some(Condition::UNAUTHORIZED_ACCESS), None]);
    assert_eq!(conditions(Ownership::Gone), [const { Some(Condition::NOT_FOUND) }; 2]);
}

#[test]
fn a_dynamic_terminus_gets_a_new_address_and_never_that_of_another_connection() {
    let (queue, topic) = (DestinationKind::Queue, DestinationKind::Topic);
    let capabilities = capabilities(&["temporary-topic"]);
    let receiver = from(Source { dynamic: true, ..Source::default() });
    let sender = to(Target { dynamic: true, capabilities, ..Target::default() });
    for (mut answer, kind) in [(receiver, queue), (sender, topic)] {
        let needs =
            |ownership, answer: &Attach| match Client::open(ownership).resolve(answer.clone()) {
                Ok(Resolution::NeedsTemporary(kind)) => Some(kind),
                other => other.map(|_| None).unwrap(),
            };
        assert_eq!(needs(Ownership::Own, &answer), Some(kind));
        Resolver::name_temporary(&mut answer, &temporary(kind));
        assert_eq!(needs(Ownership::Own, &answer), None);
        assert_eq!(needs(Ownership::Foreign, &answer), Some(kind));
    }
}

#[test]
fn a_link_without_a_source_finds_the_subscription_that_it_had() {
    let client = Client::open(Ownership::Own);
    let own = Some(NoLocal::ClientId("shop".into()));
    for (name, group, no_local) in [
        ("news", "amqp.subscription.shop.news", own.clone()),
        ("news|2", "amqp.subscription.shop.news", own),
        ("news|global", "amqp.subscription.news", None),
    ] {
        let asked = client.resolve(Attach { source: None, ..restored(name) });
        assert!(matches!(asked, Ok(Resolution::NeedsSource { group: it }) if it == group));
        let read = client.reads(restored(name));
        assert_eq!((read.group.as_str(), &read.no_local), (group, &no_local));
        assert_eq!(read.kind, SourceKind::Named { is_durable: true });
        assert_eq!(read.terms().selector.as_deref(), Some("a = 1"));
        let source = restored(name).source.unwrap();
        assert_eq!(source.durable, TerminusDurability::UnsettledState);
        assert_eq!(source.expiry_policy, TerminusExpiryPolicy::Never);
        assert_eq!(source.distribution_mode, Some(DistributionMode::Copy));
    }
}

#[test]
fn no_local_applies_to_topics_only() {
    let applies =
        |address: &str| Client::open(Ownership::Own).reads(without_local(address)).no_local.clone();
    assert_eq!(applies("topic://t"), Some(NoLocal::Connection(7)));
    assert_eq!(applies(temporary(DestinationKind::Topic).as_str()), Some(NoLocal::Connection(7)));
    assert_eq!(applies("queue://t"), None);
    assert_eq!(applies(temporary(DestinationKind::Queue).as_str()), None);
}

#[test]
fn a_receiver_creates_its_topic_only_if_it_could_do_so_by_sending() {
    let client =
        Client::of(Principal { permissions: Some(vec![role("a", "*", "*")]), ..billing() });
    let addresses = ["queue://a", "topic://a", "queue://b", "a/group.id/g"];
    let creates = addresses.map(|it| client.reads(from(source(it))).creates_topic);
    assert_eq!(creates, [true, true, false, false]);
}

#[test]
fn only_a_receiver_that_asks_for_settled_messages_gets_them_at_most_once() {
    for (snd_settle_mode, expected) in [
        (SenderSettleMode::Settled, Guarantee::AtMostOnce),
        (SenderSettleMode::Unsettled, Guarantee::AtLeastOnce),
        (SenderSettleMode::Mixed, Guarantee::AtLeastOnce),
    ] {
        let answer = Attach { snd_settle_mode, ..from(source("queue://t")) };
        let node = Client::open(Ownership::Own).node(answer);
        assert!(matches!(node, Node::Source(_, guarantee) if guarantee == expected));
    }
}

#[test]
fn a_target_is_a_topic_by_its_prefix_or_its_capability() {
    let is_topic = |address, asked: &[&str]| {
        let answer = to(Target { capabilities: capabilities(asked), ..target(address) });
        matches!(Client::open(Ownership::Own).node(answer), Node::Sink(Some(it)) if it.is_topic)
    };
    assert!(is_topic("topic://t", &[]) && is_topic("t", &["topic"]) && !is_topic("t", &["queue"]));
    assert!(is_topic("topic://t", &["topic"]));
}

#[test]
fn a_name_or_address_over_the_limit_is_refused() {
    let long = "x".repeat(101);
    let named = Attach { name: long.clone(), ..to(target("t")) };
    for answer in [named, to(target(&long)), from(source(&format!("topic://{long}")))] {
        let refusal = Client::open(Ownership::Own).resolve(answer).unwrap_err();
        assert_eq!(refusal.condition, Condition::RESOURCE_LIMIT_EXCEEDED);
    }
}
