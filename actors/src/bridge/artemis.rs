//! Finds out whether Artemis would put a bridge's messages on the queue that the bridge names.
//!
//! Artemis routes by address, and accepts and drops a message if the address has no queue for it.
//! It grants a sender's link even if the named queue is on another address or is multicast, and
//! reports this only to a receiver. So the bridge first attaches as a browser with no credit. That
//! needs no permission to browse: Artemis looks for the queue before it checks permissions.

use std::time::Duration;

use bytes::BytesMut;
use router_protocol::{
    CloseReason, Condition, Outcome, attach,
    encoding::{
        Body, Section, Sections,
        write::{self, Compound},
    },
    quoted,
    types::{
        definitions::Role,
        messaging::{DistributionMode, Source, Target},
        primitives::{Array, Symbol},
    },
};
use router_routing::bridge::{Broker, Obstacle, UNSUITABLE_QUEUE};
use tokio::{sync::mpsc, time::timeout};

use crate::{
    client::{Probe, receive, send},
    runtime::Peer,
};

const MANAGEMENT_ADDRESS: &str = "activemq.management";
const MANAGEMENT_TIMEOUT: Duration = Duration::from_secs(10);

/// Fragments of Artemis's error descriptions. Its error conditions do not tell these cases apart.
const ON_OTHER_ADDRESS: &str = "does not exist for address";
const INVALID_QUEUE_NAME: &str = "AMQ229216";
const MAY_NOT_BROWSE: &str = "permission='BROWSE'";

/// Fails if Artemis would drop messages sent to `name`, and returns a warning if it
/// cannot find out. `name` is `QUEUE` or `ADDRESS::QUEUE`, to which Artemis has already
/// granted a sender's link.
pub(super) async fn check_route(peer: &Peer, name: &str) -> Result<Option<String>, CloseReason> {
    if let Some((address, queue)) = name.split_once("::") {
        check_address(peer, address, queue).await?;
        return check_anycast(peer, name).await.map(|()| None);
    }
    // `name` may be an address whose queues have other names. To browse `name::name` would then
    // create that queue if the user may, and it would take a share of the address's messages.
    if !creates_queues(peer, name).await? {
        return check_address(peer, name, name).await.map(|()| None);
    }
    match timeout(MANAGEMENT_TIMEOUT, ask_for_address(peer, name)).await {
        Ok(Ok(Some(address))) if address != name => Err(UNSUITABLE_QUEUE.because(format!(
            "it is on the address {}, so Artemis would drop every message; write queue = {}",
            quoted(&address),
            quoted(&format!("{address}::{name}"))
        ))),
        Ok(Ok(_)) => Ok(None),
        Ok(Err(reason)) if is_outage(&reason) => Err(reason),
        _ => Ok(Some(
            "Artemis drops every message if the queue is on an address of another name, and this \
             user cannot find that out; write queue = \"ADDRESS::QUEUE\""
                .to_owned(),
        )),
    }
}

async fn check_address(peer: &Peer, address: &str, queue: &str) -> Result<(), CloseReason> {
    match browse(peer, &format!("{address}::{queue}"), "queue").await? {
        Some(refusal) if refusal.contains(ON_OTHER_ADDRESS) => {
            Err(UNSUITABLE_QUEUE.because(format!(
                "it is not on the address {}, so Artemis would drop every message; write queue = \
                 \"ADDRESS::QUEUE\" with the queue's own address",
                quoted(address)
            )))
        }
        _ => Ok(()),
    }
}

/// Fails if the queue is multicast. Only a multicast queue can be browsed as a topic.
async fn check_anycast(peer: &Peer, name: &str) -> Result<(), CloseReason> {
    match browse(peer, name, "topic").await? {
        Some(refusal) if !refusal.contains(MAY_NOT_BROWSE) => Ok(()),
        _ => Err(UNSUITABLE_QUEUE
            .because("it is multicast, so Artemis would drop every message; use an anycast queue")),
    }
}

/// Whether Artemis would auto-create a queue on `address` for this user. The test asks for a queue
/// with an empty name: Artemis objects to the name only when nothing else prevents the creation.
async fn creates_queues(peer: &Peer, address: &str) -> Result<bool, CloseReason> {
    let (address, capabilities) = (Some(format!("{address}::")), capability("queue"));
    let target = Target { address, capabilities, ..Target::default() };
    let refusal = refusal_of(peer, Role::Sender, Source::default(), target).await?;
    Ok(refusal.is_none_or(|it| it.contains(INVALID_QUEUE_NAME)))
}

async fn browse(peer: &Peer, name: &str, kind: &str) -> Result<Option<String>, CloseReason> {
    let source = Source {
        address: Some(name.to_owned()),
        distribution_mode: Some(DistributionMode::Copy),
        capabilities: capability(kind),
        ..Source::default()
    };
    refusal_of(peer, Role::Receiver, source, Target::default()).await
}

/// Tries to attach a link. Returns the description of Artemis's refusal, or `None` if it attaches.
async fn refusal_of(
    peer: &Peer,
    role: Role,
    source: Source,
    target: Target,
) -> Result<Option<String>, CloseReason> {
    match Probe::attach(peer, attach::request("route-check", role, source, target)).await {
        Ok(probe) => {
            probe.close().await;
            Ok(None)
        }
        Err(reason) if is_outage(&reason) => Err(reason),
        Err(reason) => Ok(Some(reason.description)),
    }
}

/// Asks the management address which address `queue` is on. `None` if there is no such queue.
async fn ask_for_address(peer: &Peer, queue: &str) -> Result<Option<String>, CloseReason> {
    let capabilities = capability("temporary-queue");
    let source = Source { dynamic: true, capabilities, ..Source::default() };
    let mut replies = receive(peer, source, Some(1)).await?;
    let reply_to = replies.address().await?;

    let (requests, queued) = mpsc::channel(1);
    drop(requests.try_send(address_request(queue, &reply_to).freeze()));
    drop(requests);
    let mut is_accepted = false;
    let settled = |_, outcome| is_accepted = outcome == Outcome::Accepted;
    send(peer, MANAGEMENT_ADDRESS, queued, settled).await?;
    let reply = if is_accepted { replies.next().await? } else { None };
    drop(replies.close().await);

    let reply = reply.ok_or_else(|| Condition::UNAUTHORIZED_ACCESS.because("it was refused"))?;
    let sections = Sections::scan(&reply.messages[0]).map_err(|why| why.in_a("reply"))?;
    let has_succeeded = sections.application_properties.pairs().any(|(key, value)| {
        key.text() == Some("_AMQ_OperationSucceeded") && value.boolean() == Some(true)
    });
    // The body is a JSON array of one string.
    let text = match sections.body {
        Body::Value(value) if has_succeeded => value.text(),
        _ => None,
    };
    Ok(text.and_then(|it| serde_json::from_str(it).ok()).map(|[address]: [String; 1]| address))
}

fn address_request(queue: &str, reply_to: &str) -> BytesMut {
    let mut out = BytesMut::new();
    let mut properties = Compound::list(Section::Properties.start(&mut out));
    // Message-id, user-id, to and subject come before reply-to.
    (0..4).for_each(|_| write::null(properties.item()));
    write::string(properties.item(), reply_to);
    drop(properties);
    let mut map = Compound::map(Section::ApplicationProperties.start(&mut out));
    for text in ["_AMQ_ResourceName", &format!("queue.{queue}"), "_AMQ_Attribute", "address"] {
        write::string(map.item(), text);
    }
    drop(map);
    write::string(Section::Value.start(&mut out), "[]");
    out
}

fn capability(name: &str) -> Option<Array<Symbol>> {
    Some(Array(vec![Symbol::from(name)]))
}

/// Whether the connection broke or timed out, which says nothing about the queue.
fn is_outage(reason: &CloseReason) -> bool {
    reason.limit.is_some() || Broker::GENERIC.obstacle(reason) == Obstacle::Unreachable
}
