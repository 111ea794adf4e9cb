//! Where a sender's message or an Event Hubs batch goes, and what is refused.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use router_protocol::{
    CloseReason, Condition,
    encoding::{
        Section,
        write::{self, Compound},
    },
    types::primitives::Value,
};
use router_routing::{
    Addresser, KeyField, Placement, Policies, Principal, Publisher, Record, Routed, SendAddress,
    SendRules, Topic, TopicPolicy,
    format::Format,
    hub::HubTarget,
    names::{
        KEY_ANNOTATION, PARTITION_ANNOTATION, SOURCE_ADDRESS_ANNOTATION,
        SOURCE_PARTITION_ANNOTATION,
    },
};

use crate::access::{billing, denial};

fn text(text: &str) -> Value {
    Value::String(text.into())
}

/// Its subject is `subject`, and it has a data section for each of `bodies`.
fn message(to: Value, annotations: &[(&str, Value)], bodies: &[Bytes]) -> Bytes {
    let mut out = BytesMut::new();
    let mut map = Compound::map(Section::MessageAnnotations.start(&mut out));
    for (name, value) in annotations {
        write::symbol(map.item(), name);
        write::value(map.item(), value);
    }
    drop(map);
    let mut properties = Compound::list(Section::Properties.start(&mut out));
    for field in [Value::Null, Value::Null, to, text("subject")] {
        write::value(properties.item(), &field);
    }
    drop(properties);
    bodies.iter().for_each(|body| write::binary(Section::Data.start(&mut out), body));
    out.freeze()
}

fn link(target: Option<&str>, rules: SendRules) -> Addresser {
    Addresser::new(target.map(|it| SendAddress::parse(it).unwrap()), Arc::default(), rules)
}

fn send(
    link: &mut Addresser,
    to: Value,
    annotations: &[(&str, Value)],
) -> Result<Routed, CloseReason> {
    link.address(&message(to, annotations, &["body".into()]), &Default::default())
}

fn annotated(annotations: &[(&str, Value)]) -> Result<Routed, CloseReason> {
    send(&mut link(Some("t"), SendRules::default()), Value::Null, annotations)
}

#[test]
fn a_messages_to_chooses_its_topic_unless_it_names_where_it_was_received_from() {
    let forwarded = [(SOURCE_ADDRESS_ANNOTATION, text("a"))];
    let mut links = [Some("t"), None].map(|target| link(target, SendRules::default()));
    for (to, annotations, topics) in [
        ("a", &[][..], [Some("a"), Some("a")]),
        ("b", &forwarded, [Some("b"), Some("b")]),
        ("a", &forwarded, [Some("t"), Some("a")]),
        ("queue://a", &[], [Some("t"), Some("a")]),
        ("", &[], [Some("t"), None]),
    ] {
        for (link, topic) in links.iter_mut().zip(topics) {
            let foreseen = link.topic_of(&message(text(to), annotations, &[])).cloned();
            let reached = send(link, text(to), annotations).ok().map(|it| it.addressed.topic);
            assert_eq!(reached.as_ref().map(Topic::as_str), topic, "{to}");
            assert_eq!(foreseen, reached);
        }
    }
    assert!(send(&mut links[0], Value::Int(1), &[]).is_err());
}

#[test]
fn a_links_options_apply_to_a_to_that_names_its_topic() {
    let mut link = link(Some("t?partition=2&key=subject"), SendRules::default());
    let [same, other] = ["t", "u"].map(|to| send(&mut link, text(to), &[]).unwrap().addressed);
    assert_eq!(
        (same.placement, same.record.key),
        (Placement::Partition(2), Some("subject".into()))
    );
    assert_eq!((other.placement, other.record.key), (Placement::Any, None));
}

#[test]
fn a_topics_key_setting_applies_where_the_address_has_none() {
    let mut policies = Policies::default();
    let policy = TopicPolicy { key: Some(KeyField::Subject), ..TopicPolicy::default() };
    policies.push(&globset::Glob::new("t").unwrap(), policy);
    let mut relay = Addresser::new(None, Arc::new(policies), SendRules::default());
    assert_eq!(send(&mut relay, text("t"), &[]).unwrap().addressed.record.key.unwrap(), "subject");
}

#[test]
fn the_permission_for_a_target_and_for_each_to_follows_a_reload() {
    let mut link = link(Some("out"), SendRules::default());
    let targets = [Value::Null, text("in"), text("other")];
    assert!(targets.iter().all(|to| send(&mut link, to.clone(), &[]).is_ok()));
    link.set_principal(Arc::new(billing()));
    let denied =
        targets.iter().rev().map(|to| !denial(send(&mut link, to.clone(), &[])).is_empty());
    assert_eq!(Vec::from_iter(denied), [true, false, true]);
}

#[test]
fn annotations_choose_the_key_the_partition_and_the_time() {
    let key = annotated(&[(KEY_ANNOTATION, text("k"))]).unwrap().addressed.record.key;
    assert_eq!(key.unwrap(), "k");
    let placement = |source| {
        let both = [(PARTITION_ANNOTATION, 3), (SOURCE_PARTITION_ANNOTATION, source)];
        annotated(&both.map(|(name, it)| (name, Value::Int(it)))).unwrap().addressed.placement
    };
    assert_eq!([2, 3].map(placement), [Placement::Partition(3), Placement::Any]);
    let delayed = annotated(&[("x-opt-delivery-time", Value::Long(9000))]).unwrap();
    assert_eq!((delayed.delivery_time, annotated(&[]).unwrap().delivery_time), (Some(9000), None));

    for name in [KEY_ANNOTATION, PARTITION_ANNOTATION, "x-opt-delivery-time"] {
        let refusal = annotated(&[(name, Value::Bool(true))]).unwrap_err();
        assert!(
            refusal.condition == Condition::INVALID_FIELD && refusal.description.contains(name)
        );
    }
}

#[test]
fn a_client_with_an_id_marks_what_it_sends_to_a_jms_topic() {
    let is_marked = |target, to, jms_kind| {
        let publisher = Arc::new(Publisher::new(1, Some("shop")));
        let mut link = link(Some(target), SendRules { publisher, ..SendRules::default() });
        let routed = send(&mut link, to, &[("x-opt-jms-dest", Value::Byte(jms_kind))]).unwrap();
        routed.addressed.record.header("amqp.publisher").is_some()
    };
    assert!(is_marked("topic://t", Value::Null, 0) && is_marked("topic://t", text("t"), 0));
    assert!(is_marked("t", Value::Null, 1) && !is_marked("t", Value::Null, 0));
}

fn event(key: Option<&str>, bodies: &[Bytes]) -> Bytes {
    message(Value::Null, key.map(|it| ("x-opt-partition-key", text(it))).as_slice(), bodies)
}

fn to_hub(
    partition: Option<i128>,
    message: &Bytes,
    is_batch: bool,
    principal: Principal,
) -> Result<(Placement, Vec<Record>), CloseReason> {
    let hub = HubTarget { path: "hub".into(), topic: Topic::new("hub").unwrap(), partition };
    let rules = SendRules { principal: Arc::new(principal), ..SendRules::default() };
    hub.records(message, is_batch, Format::Headers, &Default::default(), &rules)
}

#[test]
fn an_event_without_a_key_takes_its_batchs_unless_the_link_names_a_partition() {
    let batch = event(Some("all"), &[None, Some("own")].map(|key| event(key, &["body".into()])));
    let keys = |partition, is_batch| {
        let (placement, records) =
            to_hub(partition, &batch, is_batch, Principal::default()).unwrap();
        (placement, Vec::from_iter(records.into_iter().map(|it| it.key)))
    };
    let (all, own, hashed) =
        (Some("all".into()), Some("own".into()), Placement::by_key(Some(b"all")));
    assert_eq!(keys(None, true), (hashed, vec![all.clone(), own.clone()]));
    assert_eq!(keys(Some(2), true), (Placement::Partition(2), vec![None, own]));
    assert_eq!(keys(None, false), (hashed, vec![all]));
}

#[test]
fn a_batch_needs_the_permission_to_send_and_a_key_of_at_most_512_bytes() {
    let send = |key_bytes, principal| {
        let batch = event(Some(&"k".repeat(key_bytes)), &[event(None, &["body".into()])]);
        to_hub(None, &batch, true, principal)
    };
    assert_eq!([512, 513].map(|it| send(it, Principal::default()).is_ok()), [true, false]);
    assert!(denial(send(1, billing())).ends_with("may not send to topic hub"));
}
