//! What a client may send to, receive from and claim to be.

use std::sync::Arc;

use globset::{Glob, GlobSet};
use router_protocol::{CloseReason, Condition};
use router_routing::{
    Addresser, DestinationKind, OwnTopic, Permissions, Principal, Scopes, SendAddress, SendRules,
    TemporaryAddress, Topic,
};

use crate::subscription;

pub(crate) fn role(send: &str, receive: &str, groups: &str) -> Arc<Permissions> {
    let set = |pattern| GlobSet::new([Glob::new(pattern).unwrap()]).unwrap();
    Arc::new(Permissions { send: set(send), receive: set(receive), groups: set(groups) })
}

/// It may send to `in`, and receive from `out` in the groups that begin with `ours`.
pub(crate) fn billing() -> Principal {
    let permissions = Some(vec![role("in", "out", "ours*")]);
    Principal { name: Some("billing".into()), permissions, scopes: None }
}

/// The description of a denial, or nothing if it is allowed.
pub(crate) fn denial<T>(result: Result<T, CloseReason>) -> String {
    let Err(reason) = result else { return String::new() };
    assert_eq!(reason.condition, Condition::UNAUTHORIZED_ACCESS, "{reason}");
    reason.description
}

fn topic(name: &str) -> Topic {
    Topic::new(name).unwrap()
}

#[test]
fn sending_receiving_and_groups_each_need_their_own_permission() {
    let receives = |address| denial(billing().may_receive(&subscription(address).unwrap()));
    assert_eq!(denial(billing().may_send(&topic("in"))), "");
    assert!(denial(billing().may_send(&topic("out"))).ends_with(" may not send to topic out"));
    assert_eq!(receives("out/group.id/ours-1"), "");
    assert_eq!(receives("topic://out"), "");
    for (address, words) in [
        ("in/group.id/ours", "may not receive from topic in"),
        ("out,in/group.id/ours", "may not receive from topic in"),
        ("topic://in", "may not receive from topic in"),
        ("out/group.id/theirs", "may not use group"),
        ("queue://out", "may not use group"),
    ] {
        let said = receives(address);
        assert!(said.contains(words) && said.contains("billing"), "{address}: {said}");
    }
}

#[test]
fn any_one_role_of_a_token_is_enough() {
    let permissions = Some(vec![role("a", "a", "g"), role("b", "b", "h")]);
    let principal = Principal { permissions, ..billing() };
    assert_eq!(denial(principal.may_receive(&subscription("a,b/group.id/h").unwrap())), "");
    assert_ne!(denial(principal.may_send(&topic("c"))), "");
}

#[test]
fn either_permission_for_a_topic_shows_its_partitions() {
    let may = |name| billing().may_describe(&topic(name)).is_ok();
    assert_eq!(["in", "out", "other"].map(may), [true, true, false]);
}

#[test]
fn the_routers_and_kafkas_own_state_is_closed_even_on_an_open_router() {
    let anyone = Principal::default();
    for closed in
        OwnTopic::ALL.map(OwnTopic::topic).into_iter().chain([&topic("__consumer_offsets")])
    {
        assert!(denial(anyone.may_send(closed)).contains("is closed"), "{closed}");
    }
    let lease = subscription("t/group.id/amqp-kafka-router.lease.in").unwrap();
    assert!(denial(anyone.may_receive(&lease)).contains("the router's own"));
    assert_eq!(denial(anyone.may_receive(&subscription("t/group.id/g").unwrap())), "");
}

#[test]
fn a_temporary_queue_needs_no_permission() {
    let address = TemporaryAddress::new(DestinationKind::Queue, 1, [7; 16]);
    let reaches = |address| billing().may_reach(&SendAddress::parse(address).unwrap()).is_ok();
    assert_eq!([address.as_str(), "in", "out"].map(reaches), [true, true, false]);
    assert_eq!(denial(billing().may_receive(&subscription(address.as_str()).unwrap())), "");
}

#[test]
fn a_message_may_carry_only_its_senders_user_id() {
    let sends = |principal: &Principal, user_id: &str| {
        // The properties with no message id and this user id, and an empty data section.
        let length = user_id.len() as u8;
        let head = [0, 0x53, 0x73, 0xc0, length + 4, 2, 0x40, 0xa0, length];
        let message = [&head, user_id.as_bytes(), &[0, 0x53, 0x75, 0xa0, 0]].concat();
        let rules = SendRules { principal: Arc::new(principal.clone()), ..SendRules::default() };
        let target = Some(SendAddress::parse("in").unwrap());
        let mut addresser = Addresser::new(target, Arc::default(), rules);
        denial(addresser.address(&message.into(), &Default::default())).is_empty()
    };
    assert_eq!(["billing", "", "audit"].map(|it| sends(&billing(), it)), [true, true, false]);
    assert!(sends(&Principal::default(), "audit"));
    assert!(!sends(&Principal { name: None, ..billing() }, "billing"));
}

#[test]
fn a_signature_covers_its_path_and_those_below_it_until_it_expires() {
    let mut scopes = Scopes::default();
    scopes.add("Hub/Partitions", 1000, 0).unwrap();
    scopes.add("hub/partitions", 500, 0).unwrap();
    assert!(scopes.expiries(999).eq([1000]) && scopes.expiries(1000).count() == 0);
    let scopes = Arc::new(scopes);
    let enters = |path, now_ms| {
        let principal = Principal { scopes: Some((Arc::clone(&scopes), now_ms)), ..billing() };
        denial(principal.check_token_scope(path)).is_empty()
    };
    assert!(enters("hub/partitions", 999) && enters("HUB/partitions/3", 999));
    for (path, now_ms) in [("hub", 0), ("hub/partitions2", 0), ("", 0), ("hub/partitions", 1000)] {
        assert!(!enters(path, now_ms), "{path} at {now_ms}");
    }
}

#[test]
fn only_signatures_that_are_still_good_count_toward_their_limit() {
    let mut scopes = Scopes::default();
    (0..4096).for_each(|number| scopes.add(&number.to_string(), 1000 + number, 0).unwrap());
    assert!(scopes.add("more", 9000, 999).is_err() && scopes.add("7", 9000, 999).is_ok());
    assert!(scopes.add("more", 9000, 1000).is_ok() && scopes.add("most", 9000, 1000).is_err());
    assert!(scopes.cover("1", 1000));
}
