//! Fuzzes addresses and filters, and the permissions that are checked on what they name.
//!
//! The input is an address, then the keys and values of a filter set, then a message's `user-id`.

use std::sync::{Arc, LazyLock};

use bytes::BytesMut;
use globset::{Glob, GlobSet};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use router_protocol::{
    CloseReason,
    encoding::{
        Section, scan,
        write::{self, Compound},
    },
    types::messaging::Source,
};
use router_routing::{
    Addresser, Permissions, Principal, SendAddress, SendRules, SourceKind, Start, Subscription,
    Topic,
};

use crate::support::{MARK, check_refusal, fill, parts, string, symbol};

/// May use the topics that begin with `in.`, and the groups that begin with `g`.
static USER: LazyLock<Arc<Principal>> = LazyLock::new(|| {
    let only = |pattern| GlobSet::new([Glob::new(pattern).unwrap()]).unwrap();
    let permissions = Permissions { send: only("in.*"), receive: only("in.*"), groups: only("g*") };
    Arc::new(Principal {
        name: Some("ann".into()),
        permissions: Some(vec![permissions.into()]),
        scopes: None,
    })
});

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let (partition, offset) = ("enmasse:partition-filter:uint", "io.strimzi:offset-filter:long");
    let bare = [symbol(partition), vec![0x52, 1], symbol("selector"), string(" ")].concat();
    let described = [symbol("o"), vec![0], symbol(offset), vec![0x55, 9]].concat();
    let seeds: [&[&[u8]]; 10] = [
        &[b"topic://in.a?from=earliest"],
        &[b"in.a/group.id/g?mode=queue"],
        &[b"temp-queue://1f-2e"],
        &[b"queue://in.a?key=subject&from=latest"],
        &[b"in/a?partition=2&key=property:tenant%20id", b"", b"ann"],
        &[b"in%2Ea?key=subject"],
        &[b"in/a,in%2Fb,in.a/group.id/g%3F?from=2020-01-01T01:00:00+01:00&until=end"],
        &[b"in.a/group.id/g?partition=1&offset=10&commit=false&metadata=properties"],
        &[b"in.a/group.id/g?from=latest", &[&bare[..], &described].concat()],
        &[b"in.a/group.id/g?partition=0", &described],
    ];
    seeds.map(|parts| parts.join(MARK)).into()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let mut parts = parts(input);
    let [address, filters, user_id] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let address = String::from_utf8_lossy(address);
    let target = check_target(&address);
    check_relay(&address, user_id, target.as_ref());
    check_source(&address, filters) || target.is_some()
}

/// Returns the topic, if the user may send to it.
fn check_target(address: &str) -> Option<Topic> {
    let target = SendAddress::parse(address).inspect_err(check_refusal).ok()?;
    let (name, is_temporary) = (target.topic.as_str(), is_temporary(address));
    check_legal(&target.topic);
    assert_eq!(SendAddress::parse(name).unwrap().topic, target.topic);
    let may_send = |who: &Principal| who.may_reach(&target).inspect_err(check_refusal).is_ok();
    assert_eq!(may_send(&Principal::default()), is_temporary || !is_closed(name));
    assert_eq!(may_send(&USER), is_temporary || name.starts_with("in."));
    may_send(&USER).then_some(target.topic)
}

fn is_temporary(address: &str) -> bool {
    address.starts_with("temp-queue://") || address.starts_with("temp-topic://")
}

/// Whether the topic is Kafka's or the router's own.
fn is_closed(topic: &str) -> bool {
    let own = topic.strip_prefix("amqp-kafka-router.");
    topic.starts_with("__") || matches!(own, Some("schedule" | "subscriptions" | "temporary"))
}

/// A message's `to` leads where a link's target would, also the second time, when it is remembered.
fn check_relay(to: &str, user_id: &[u8], target: Option<&Topic>) {
    let mut message = BytesMut::new();
    let mut properties = Compound::list(Section::Properties.start(&mut message));
    write::null(properties.item());
    write::binary(properties.item(), user_id);
    write::string(properties.item(), to);
    drop(properties);
    let message = message.freeze();

    let rules = SendRules { principal: Arc::clone(&USER), ..SendRules::default() };
    let mut relay = Addresser::new(None, Arc::default(), rules);
    for _ in 0..2 {
        let reached = relay
            .address(&message, &Default::default())
            .inspect_err(check_refusal)
            .ok()
            .map(|it| it.addressed.topic);
        assert_eq!(reached.as_ref(), target.filter(|_| matches!(user_id, b"" | b"ann")));
    }
}

/// Whether the user may receive from it.
fn check_source(address: &str, filters: &[u8]) -> bool {
    let mut map = BytesMut::new();
    fill(Compound::map(&mut map), usize::MAX, filters);
    let filter = scan(&map).and_then(|(map, _)| map.decode()).ok();
    let mut source = Source { address: Some(address.into()), filter, ..Source::default() };
    let Ok(read) = subscription(&mut source).inspect_err(check_refusal) else { return false };

    let Subscription { topics, group, seek, start, .. } = &read;
    topics.iter().for_each(check_legal);
    assert!((1..=100).contains(&topics.len()));
    assert!(topics.iter().enumerate().all(|(index, it)| !topics[..index].contains(it)));
    let has_group = matches!(read.kind, SourceKind::Partitions | SourceKind::Queue);
    assert_eq!(group.is_empty(), !has_group);
    assert!(group.len() <= 260 && !group.contains(char::is_control));
    assert!(!matches!(start, Some(Start::Time(..0))));
    if let Some(seek) = seek {
        assert!(topics.len() == 1 && seek.partition >= 0 && seek.offset.unwrap_or(0) >= 0);
    }

    // The source goes back to the client, and must say what was applied.
    let mut echo = BytesMut::new();
    write::value(&mut echo, &source);
    assert_eq!(subscription(&mut scan(&echo).unwrap().0.decode().unwrap()), Ok(read.clone()));

    let names = Vec::from_iter(topics.iter().map(Topic::as_str));
    let escaped = utf8_percent_encode(group, NON_ALPHANUMERIC);
    let plain = format!("{}/group.id/{escaped}", names.join(","));
    let again = subscription(&mut Source::builder().address(plain).build());
    let is_refused = !has_group || group.len() > 255;
    assert!(again.map_or(is_refused, |it| (&it.topics, &it.group) == (topics, group)));

    let may_receive = |who: &Principal| who.may_receive(&read).inspect_err(check_refusal).is_ok();
    // The resolver lets only the connection that made a temporary queue receive from it.
    let is_open = !names.iter().any(|it| is_closed(it)) && !group.starts_with("amqp-kafka-router.");
    assert_eq!(may_receive(&Principal::default()), is_temporary(address) || is_open);
    let is_own =
        names.iter().all(|it| it.starts_with("in.")) && (!has_group || group.starts_with('g'));
    let is_allowed = is_temporary(address) || is_own;
    assert_eq!(may_receive(&USER), is_allowed);
    is_allowed
}

fn subscription(source: &mut Source) -> Result<Subscription, CloseReason> {
    Subscription::read(source, &Default::default())
}

/// Kafka's own rule.
fn check_legal(topic: &Topic) {
    let name = topic.as_str();
    assert!((1..=249).contains(&name.len()) && name != "." && name != "..", "{name}");
    assert!(name.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it)), "{name}");
}
