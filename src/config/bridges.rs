//! The keys of a queue bridge.

use std::sync::Arc;

use router_actors::{Bridge, Direction, Peer, Settings};
use router_protocol::{Credentials, PasswordMechanism, quoted};
use router_routing::{
    KeyField, Principal, Topic,
    bridge::{BodyForm, Broker, OnRefusal, Order, Oversize},
};

use super::{
    access::read_secret,
    listeners::read_client_tls,
    mq,
    peer::peer,
    reader::Entry,
    values::{self, count, one_of},
};

/// A bridge's name becomes part of a group's name, a container id and a metric label.
const MAX_NAME_CHARS: usize = 100;

const OVERSIZE: [(&str, Oversize); 3] =
    [("reject", Oversize::Reject), ("discard", Oversize::Discard), ("stop", Oversize::Stop)];

const ORDERS: [(&str, Order); 3] = [
    ("schedule", Order::Schedule),
    ("deduplicate", Order::Deduplicate),
    ("replace", Order::Replace),
];

pub(super) fn read(entry: &Entry<'_>) -> Vec<Arc<Bridge>> {
    let mut all = Vec::new();
    for table in entry.elements() {
        let bridge = read_bridge(&table, &all);
        all.extend(bridge.map(Arc::new));
    }
    all
}

fn read_bridge(table: &Entry<'_>, earlier: &[Arc<Bridge>]) -> Option<Bridge> {
    let [
        name,
        direction,
        broker,
        queue,
        topic,
        url,
        username,
        password,
        password_file,
        sasl_mechanism,
        tls,
        virtual_host,
        partition_by,
        oversize,
        credit,
        on_reject,
        senders_may,
        annotations,
        body,
    ] = table.table([
        "name",
        "direction",
        "broker",
        "queue",
        "topic",
        "url",
        "username",
        "password",
        "password_file",
        "sasl_mechanism",
        "tls",
        "virtual_host",
        "partition_by",
        "oversize",
        "credit",
        "on_reject",
        "senders_may",
        "annotations_as_headers",
        "body",
    ]);
    let name = table.needs("name", name).and_then(|it| it.parse(|text| bridge_name(text, earlier)));
    let brokers = Broker::ALL.map(|broker| (broker.name, broker));
    let broker =
        table.needs("broker", broker).and_then(|it| it.parse(|text| one_of(text, &brokers)));
    let url = table.needs("url", url);
    let broker = match url.iter().flat_map(Entry::elements).next() {
        Some(first) => first.parse(|text| way_to(broker, text)).unwrap_or(broker),
        None => broker,
    };
    let uses_mq_client = broker.is_some_and(|it| it.uses_mq_client);
    let topic = table.needs("topic", topic).and_then(|it| it.parse(bridge_topic));

    let has_password = password.is_some() || password_file.is_some();
    let password = read_secret(password, password_file);
    let needs_username = has_password || sasl_mechanism.is_some();
    let mechanisms = PasswordMechanism::ALL.map(|it| (it.name(), it));
    let mechanism = sasl_mechanism.and_then(|entry| {
        entry.parse(|text| match uses_mq_client {
            true => Err("it does not apply to an mq:// URL".to_owned()),
            false => one_of(text, &mechanisms),
        })
    });
    let username = if needs_username { table.needs("username", username) } else { username };
    let credentials = username.and_then(|it| it.parse(values::secret)).map(|username| {
        if !has_password {
            table.needs("password", None);
        }
        Credentials { username, password: password.unwrap_or_default(), mechanism }
    });
    let hostname = virtual_host.and_then(|entry| {
        entry.parse(|text| match broker.map_or(Some(""), |broker| broker.virtual_host_prefix) {
            Some(prefix) => Ok(format!("{prefix}{text}")),
            None => Err("only rabbitmq and qpid have virtual hosts".to_owned()),
        })
    });
    let (tls, mq_tls) = match uses_mq_client {
        true => (None, tls.map(|it| mq::read_tls(&it, earlier))),
        false => (tls.map(|it| read_client_tls(&it)), None),
    };
    let peers = url.map(|urls| {
        read_peers(&urls, credentials, hostname, |text| match uses_mq_client {
            true => mq::peer(text, mq_tls.as_ref()),
            // `way_to` has already reported that this URL does not fit the broker.
            false if mq::is_url(text) && urls.elements().len() == 1 => Ok(Peer::default()),
            false => peer(text, tls.as_ref()),
        })
    });

    let directions = [("to-kafka", true), ("from-kafka", false)];
    let direction = table.needs("direction", direction);
    let is_to_kafka = direction.and_then(|it| it.parse(|text| one_of(text, &directions)));
    let source = broker.filter(|_| is_to_kafka == Some(true));
    let queue = table.needs("queue", queue).and_then(|entry| {
        entry.parse(
            |text| if uses_mq_client { mq::queue_name(text) } else { queue_name(text, source) },
        )
    });
    let inward = [&partition_by, &oversize, &credit, &annotations].map(Clone::clone).to_vec();
    let outward = vec![on_reject.clone(), senders_may.clone(), body.clone()];
    let both = (
        to_kafka(broker, partition_by, oversize, credit, annotations),
        from_kafka(on_reject, senders_may, body),
    );
    let (direction, unused) = if is_to_kafka? { (both.0, outward) } else { (both.1, inward) };
    for entry in unused.into_iter().flatten() {
        entry.complain(format!("it does not apply to a {} bridge", direction.name()));
    }
    Some(Bridge {
        name: name?,
        broker: broker?,
        peers: peers?,
        queue: queue?,
        topic: topic?,
        direction,
    })
}

/// The broker for a URL. IBM MQ is reached over AMQP or, with an `mq://` URL,
/// through IBM's library.
fn way_to(broker: Option<&'static Broker>, url: &str) -> Result<Option<&'static Broker>, String> {
    match broker {
        _ if !mq::is_url(url) => Ok(broker),
        Some(other) if other.name != Broker::MQ_CLIENT.name => {
            Err("an mq:// URL needs broker = \"ibm-mq\"".to_owned())
        }
        _ => Ok(Some(Broker::MQ_CLIENT)),
    }
}

fn bridge_name(text: &str, earlier: &[Arc<Bridge>]) -> Result<String, String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if !text.chars().all(is_legal) || !(1..=MAX_NAME_CHARS).contains(&text.len()) {
        return Err(format!("it must be 1 to {MAX_NAME_CHARS} letters, digits, '.', '_' or '-'"));
    }
    match earlier.iter().any(|bridge| bridge.name == text) {
        true => Err(format!("another bridge is named {}", quoted(text))),
        false => Ok(text.to_owned()),
    }
}

/// `source` is the broker, if the bridge reads from it.
fn queue_name(text: &str, source: Option<&Broker>) -> Result<String, String> {
    match source.is_some_and(|broker| broker.names_topic(text)) {
        true => Err("it names a topic, which keeps nothing while the bridge is away".to_owned()),
        false => values::secret(text),
    }
}

fn bridge_topic(text: &str) -> Result<Topic, String> {
    let is_open = |topic: Topic| Principal::default().may_send(&topic).map(|()| topic);
    Topic::new(text).and_then(is_open).map_err(|reason| reason.description)
}

fn read_peers(
    urls: &Entry<'_>,
    credentials: Option<Credentials>,
    hostname: Option<String>,
    read_url: impl Fn(&str) -> Result<Peer, String>,
) -> Vec<Peer> {
    let read = |text: &str| match read_url(text)? {
        Peer { credentials: Some(_), .. } => {
            Err("set `username` and `password` instead".to_owned())
        }
        peer => Ok(Peer { credentials: credentials.clone(), hostname: hostname.clone(), ..peer }),
    };
    let all = urls.elements();
    if all.is_empty() {
        urls.complain("there must be at least one");
    }
    all.iter().filter_map(|url| url.parse(read)).collect()
}

fn to_kafka(
    broker: Option<&Broker>,
    partition_by: Option<Entry<'_>>,
    oversize: Option<Entry<'_>>,
    credit: Option<Entry<'_>>,
    annotations: Option<Entry<'_>>,
) -> Direction {
    let broker = broker.unwrap_or(Broker::GENERIC);
    let policy = |text: &str| match one_of(text, &OVERSIZE)? {
        policy if broker.oversize.contains(&policy) => Ok(policy),
        _ => Err(format!("{} cannot reject a message; use \"discard\" or \"stop\"", broker.name)),
    };
    Direction::ToKafka {
        partition_by: partition_by.and_then(|it| it.parse(key_field)).flatten(),
        oversize: oversize.and_then(|it| it.parse(policy)).unwrap_or(broker.oversize[0]),
        credit: credit
            .and_then(|it| it.parse(|it| count(it, 1..=1_000_000)))
            .unwrap_or(broker.credit),
        annotations_as_headers: annotations
            .iter()
            .flat_map(Entry::elements)
            .filter_map(|it| it.parse(annotation_pattern))
            .collect(),
    }
}

fn annotation_pattern(text: &str) -> Result<String, String> {
    match text.starts_with("x-") && !text.strip_suffix('*').unwrap_or(text).contains('*') {
        true => Ok(text.to_owned()),
        false => Err("a name begins with x-, and may end with *".to_owned()),
    }
}

/// Parses `partition_by`. Spellings such as `CorrelationId` and `correlation-id` mean the same.
fn key_field(text: &str) -> Result<Option<KeyField>, String> {
    match &*text.trim().replace(['-', '_'], "").to_ascii_lowercase() {
        "default" => Ok(None),
        "correlationid" => Ok(Some(KeyField::CorrelationId)),
        "groupid" => Ok(Some(KeyField::GroupId)),
        "messageid" => Ok(Some(KeyField::MessageId)),
        _ => text.parse().map(Some).map_err(|choices| format!("{choices}, default")),
    }
}

fn from_kafka(
    on_reject: Option<Entry<'_>>,
    senders_may: Option<Entry<'_>>,
    body: Option<Entry<'_>>,
) -> Direction {
    let forms =
        [("as-sent", BodyForm::AsSent), ("bytes", BodyForm::Bytes), ("text", BodyForm::Text)];
    let refusals = [("retry", OnRefusal::Retry), ("dead-letter", OnRefusal::DeadLetter)];
    let on_refusal = on_reject.and_then(|it| it.parse(|text| one_of(text, &refusals)));
    let orders = senders_may.iter().flat_map(Entry::elements);
    Direction::FromKafka {
        on_refusal: on_refusal.unwrap_or(OnRefusal::Retry),
        allowed_orders: orders.filter_map(|it| it.parse(|text| one_of(text, &ORDERS))).collect(),
        body: body.and_then(|it| it.parse(|text| one_of(text, &forms))).unwrap_or(BodyForm::AsSent),
    }
}

/// A warning for each bridge that can lose a message, which says how.
pub(crate) fn losses(settings: &Settings) -> impl Iterator<Item = String> {
    settings.bridges.iter().filter_map(|bridge| {
        let fate = match bridge.direction {
            Direction::ToKafka { oversize: Oversize::Discard, .. } => "discarded, and so lost",
            Direction::ToKafka { oversize: Oversize::Reject, .. }
                if !bridge.broker.uses_mq_client =>
            {
                "rejected, and lost unless the queue has a dead-letter route"
            }
            _ => return None,
        };
        Some(format!(
            "bridge {}: a message too large for a Kafka record of {} bytes is {fate}; limit the \
             size on the queue, or set oversize = \"stop\"",
            bridge.name,
            settings.kafka.max_record_size()
        ))
    })
}
