//! Which attaches have a meaning in Event Hubs, and what they are answered.

use router_protocol::{
    Condition, attach,
    types::{
        definitions::{ReceiverSettleMode, Role, SenderSettleMode},
        messaging::Target,
        performatives::Attach,
        primitives::{Symbol, Value},
    },
};
use router_routing::{
    HubResolver, Node, Principal, ReaderOptions, Resolution, Resolver, Seek, Start, Terms,
    hub::{MAX_BATCH_BYTES, MAX_REQUEST_BYTES},
};

use crate::resolver::{Client, capabilities, from, source, target, to};

const READER: &str = "hub/ConsumerGroups/$Default/Partitions/2";

fn client(hubs: HubResolver) -> Client {
    Client { hubs, ..Client::of(Principal::default()) }
}

fn with_token() -> HubResolver {
    HubResolver { has_put_token: true, ..HubResolver::default() }
}

#[test]
fn a_target_is_a_hub_only_after_a_token_and_in_event_hubs_own_forms() {
    let hub_of = |hubs, address| match client(hubs).resolve(to(target(address))) {
        Ok(Resolution::Node(Node::Hub(it))) => Some((it.topic.to_string(), it.partition)),
        _ => None,
    };
    let with_login = HubResolver { has_sasl_login: true, ..with_token() };
    assert_eq!(hub_of(with_token(), "hub"), Some(("hub".into(), None)));
    assert_eq!(hub_of(with_login, "hub/partitions/2"), Some(("hub".into(), Some(2))));
    assert_eq!(hub_of(with_login, "hub"), None);
    assert_eq!(hub_of(HubResolver::default(), "hub/Partitions/2"), None);
    for ordinary in ["hub?partition=2", "hub/shelves/2", ""] {
        let node = client(with_token()).node(to(target(ordinary)));
        assert!(matches!(node, Node::Sink(_)), "{ordinary}");
    }
}

#[test]
fn a_reader_gets_its_partition_from_the_start_and_its_group_in_one_case() {
    for (written, group) in [("%24default", "$Default"), ("Audit", "audit")] {
        let address = READER.replace("$Default", written);
        let read = client(with_token()).reads(from(source(&address)));
        assert_eq!(read.seek, Some(Seek { partition: 2, offset: None }));
        assert_eq!((read.start, &read.address), (Some(Start::Earliest), &address));
        assert_eq!(read.hub.as_ref().unwrap().consumer_group, group);
    }
    for word in ["ConsumerGroups", "Partitions"] {
        let other = client(with_token()).resolve(from(source(&READER.replace(word, "x"))));
        assert_eq!(other.unwrap_err().condition, router_routing::names::NO_GROUP_ID);
    }
}

#[test]
fn a_readers_selector_says_where_it_starts() {
    let selector = Some("amqp.annotation.x-opt-offset > '@latest'".into());
    let mut answer = from(source(READER));
    Resolver::restore_source(
        &mut answer,
        &Terms { topic: READER.into(), selector, no_local: false },
    );
    assert_eq!(client(with_token()).reads(answer).start, Some(Start::Latest));
}

#[test]
fn a_reader_is_sent_settled_messages_and_a_sender_gets_settled_outcomes() {
    let answer = |mut answer: Attach| {
        answer.snd_settle_mode = SenderSettleMode::Unsettled;
        answer.rcv_settle_mode = ReceiverSettleMode::Second;
        answer.max_message_size = Some(u64::MAX);
        client(with_token()).amend(&mut answer).unwrap();
        let is_settled = answer.snd_settle_mode == SenderSettleMode::Settled;
        (is_settled, answer.rcv_settle_mode, answer.max_message_size.unwrap())
    };
    let (first, second) = (ReceiverSettleMode::First, ReceiverSettleMode::Second);
    assert_eq!(answer(from(source(READER))), (true, second, u64::MAX));
    assert_eq!(answer(to(target("hub"))), (false, first.clone(), MAX_BATCH_BYTES as u64));
    assert_eq!(answer(to(target("$cbs"))), (false, first, MAX_REQUEST_BYTES as u64));
}

#[test]
fn a_service_bus_sdk_may_log_in_so_that_it_can_be_told_that_it_is_not_served() {
    let client = client(HubResolver { is_service_bus: true, ..with_token() });
    assert!(client.resolve(to(target("$cbs"))).is_ok());
    assert_eq!(client.resolve(to(target("hub"))).unwrap_err().condition, Condition::NOT_ALLOWED);
}

#[test]
fn a_readers_attach_names_its_owner_level_and_its_wish_for_the_last_event() {
    let mut theirs = attach::request("link", Role::Receiver, source(READER), Target::default());
    assert_eq!(ReaderOptions::of(&theirs), ReaderOptions::default());
    let epoch = (Symbol::from("com.microsoft:epoch"), Value::Long(3));
    theirs.properties = Some([epoch].into_iter().collect());
    theirs.desired_capabilities = capabilities(&["com.microsoft:enable-receiver-runtime-metric"]);
    let expected = ReaderOptions { owner_level: Some(3), tracks_last_event: true };
    assert_eq!(ReaderOptions::of(&theirs), expected);
}
