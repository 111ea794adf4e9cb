//! Fuzzes the small parsers of routing: the records of the router's own topics, an Event Hubs
//! reader's start, and keys from JSON bodies.
//!
//! Each parser is given the whole input. For a key, that is a JSON pointer and then a body.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use router_protocol::{
    attach,
    encoding::{Section, write},
    types::{
        definitions::Role,
        messaging::{Source, Target},
    },
};
use router_routing::{
    Addresser, Delayed, HubResolver, KeyField, Node, Ownership, Principal, Publisher, Record,
    Resolution, Resolver, SendAddress, SendRules, Start, StoredSubscription, Terms, Topic,
};

use crate::support::{MARK, check_refusal, parts};

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut record = Record { key: Some("k".into()), ..Record::default() };
    record.headers.add("name", "value");
    let delayed = Delayed { due_ms: 9000, partition: Topic::new("t").unwrap().at(1), record };
    let terms = Terms { topic: "t".into(), selector: Some("a = 1".into()), no_local: true };
    vec![
        waiting(&delayed).into(),
        StoredSubscription::new(terms, 1, Some("id".into()), [(0, 5)].into()).write(),
        b"amqp.annotation.x-opt-offset > '@latest'".into(),
        b"amqp.annotation.x-opt-sequence-number >= '42'".into(),
        b"amqp.annotation.x-opt-enqueued-time > 1700000000000".into(),
        [b"/a~1b/1", MARK, br#"{"a/b":[null,"\u00e9"]}"#].concat(),
        [b"/a", MARK, br#"{"a":{"y":1.50,"x":[true]}}"#].concat(),
    ]
}

pub(crate) fn check(input: &[u8]) -> bool {
    is_delayed(input) | is_subscription(input) | is_start(input) | has_key(input)
}

fn waiting(delayed: &Delayed) -> Bytes {
    delayed.wait(delayed.due_ms, 0).record.value.unwrap()
}

/// A message is the same after it has moved to another level.
fn is_delayed(input: &[u8]) -> bool {
    let Some(read) = Delayed::read(&Bytes::copy_from_slice(input)) else { return false };
    assert_eq!(Delayed::read(&waiting(&read)), Some(read));
    true
}

fn is_subscription(input: &[u8]) -> bool {
    let Ok(read) = StoredSubscription::read(input) else { return false };
    assert_eq!(StoredSubscription::read(&read.write()), Ok(read));
    true
}

/// No start lies before the beginning of the log, or of Unix time.
fn is_start(input: &[u8]) -> bool {
    let request = attach::request("link", Role::Receiver, Source::default(), Target::default());
    let mut answer = attach::answer(&request);
    let topic = "hub/ConsumerGroups/g/Partitions/0".into();
    let selector = Some(String::from_utf8_lossy(input).into());
    Resolver::restore_source(&mut answer, &Terms { topic, selector, no_local: false });
    let resolver = Resolver {
        policies: &Default::default(),
        principal: &Principal::default(),
        container_id: "shop",
        publisher: &Publisher::new(0, None),
        ownership: &|_| Ownership::Own,
        name_length: 100,
        hubs: HubResolver { has_put_token: true, ..HubResolver::default() },
    };
    let Ok(resolved) = resolver.resolve(&mut answer).inspect_err(check_refusal) else {
        return false;
    };
    let Resolution::Node(Node::Source(read, _)) = resolved else { panic!("{resolved:?}") };
    assert!(!matches!(read.start, Some(Start::Time(..0))));
    assert!(read.seek.as_ref().unwrap().offset.unwrap_or(0) >= 0);
    true
}

/// Where serde_json finds a string, that is the key.
fn has_key(input: &[u8]) -> bool {
    let mut parts = parts(input);
    let [pointer, body] = [(); 2].map(|()| parts.next().unwrap_or_default());
    let pointer = String::from_utf8_lossy(pointer);
    let key = Some(KeyField::Json(pointer.to_string()));
    let target = SendAddress { key, ..SendAddress::parse("t").unwrap() };
    let mut message = BytesMut::new();
    write::binary(Section::Data.start(&mut message), body);
    let routed = Addresser::new(Some(target), Arc::default(), SendRules::default())
        .address(&message.freeze(), &Default::default());
    let key = routed.unwrap().addressed.record.key;
    let json = serde_json::from_slice::<serde_json::Value>(body).unwrap_or_default();
    if let Some(text) = json.pointer(&pointer).and_then(|it| it.as_str()) {
        assert_eq!(key.as_deref(), Some(text.as_bytes()));
    }
    key.is_some()
}
