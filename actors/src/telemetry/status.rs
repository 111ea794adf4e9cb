//! The status that each actor publishes. The actor writes it once for each batch, and
//! readers copy it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::{Duration, Instant},
};

use actix::{Recipient, WeakRecipient};
use router_protocol::{
    CloseReason, Limit, is_unsafe_to_show,
    types::{definitions, messaging::TargetArchetype, performatives::Attach},
};
use router_routing::{Blockage, Progress, Subscription, TemporaryAddress, TopicPartition};
use serde::Serialize;
use tokio::sync::oneshot;

use super::{Listed, Telemetry, lock, samples::Samples};
use crate::runtime::{SchemaWait, messages};

/// How much of a client's name is kept. Ids tell apart names that differ only after this.
const MAX_NAME_CHARS: usize = 120;

/// A rate-limited connection reads briefly between pauses, so it counts as paced for this
/// long after one.
const BETWEEN_PAUSES: Duration = Duration::from_secs(1);

/// Shortens a client's text, and replaces control characters and those that reorder text.
pub(super) fn sanitized(text: &str) -> Arc<str> {
    let replace = |c| if is_unsafe_to_show(c) { char::REPLACEMENT_CHARACTER } else { c };
    let mut chars = text.chars();
    let mut short: String = chars.by_ref().take(MAX_NAME_CHARS).map(replace).collect();
    short.extend(chars.next().map(|_| '…'));
    short.into()
}

#[derive(Debug)]
pub struct ConnectionStatus {
    pub id: u64,
    pub peer: SocketAddr,
    container: OnceLock<Arc<str>>,
    user: OnceLock<Arc<str>>,
    /// Since when the socket has taken no output.
    pub(super) blocked_since: Mutex<Option<Instant>>,
    /// The end of the last pause for its user's send rate.
    paced_until: Mutex<Option<Instant>>,
    /// Why the connection failed. This is also reported as the reason that its links ended.
    pub(crate) failure: OnceLock<CloseReason>,
}

impl ConnectionStatus {
    fn new(id: u64, peer: SocketAddr) -> Self {
        Self {
            id,
            peer,
            container: OnceLock::new(),
            user: OnceLock::new(),
            blocked_since: Mutex::default(),
            paced_until: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    /// The peer's container id, or an empty string before its open frame.
    pub fn container(&self) -> &str {
        self.container.get().map_or("", |it| it)
    }

    /// The user that the peer has logged in as, if any.
    pub fn user(&self) -> Option<&str> {
        self.user.get().map(|it| &**it)
    }

    pub(crate) fn set_names(&self, container: &str, user: Option<&str>) {
        self.container.get_or_init(|| sanitized(container));
        user.into_iter().for_each(|user| _ = self.user.get_or_init(|| sanitized(user)));
    }

    pub(crate) fn set_paced(&self, until: Instant) {
        *lock(&self.paced_until) = Some(until);
    }

    pub(crate) fn set_blocked(&self, since: Option<Instant>) {
        *lock(&self.blocked_since) = since;
    }
}

#[derive(Debug)]
pub struct SessionStatus {
    pub id: u64,
    pub connection: Arc<ConnectionStatus>,
    /// The session's link supervisor, to which an operator's request to detach a link is sent.
    pub(crate) supervisor: OnceLock<WeakRecipient<DetachLink>>,
}

impl SessionStatus {
    fn new(id: u64, connection: Arc<ConnectionStatus>) -> Self {
        Self { id, connection, supervisor: OnceLock::new() }
    }
}

/// An operator's request to detach a link. The link supervisor drops `found` if the link is gone.
pub(crate) struct DetachLink {
    pub(crate) link_id: u64,
    pub(crate) found: oneshot::Sender<()>,
}

messages!(DetachLink);

/// The client's role on a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Sender,
    Receiver,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sender => "sender",
            Self::Receiver => "receiver",
        }
    }
}

/// Who sent a link's first attach frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Initiator {
    Peer,
    /// The router attached first, as it does for a bridge.
    Router,
}

#[derive(Debug)]
pub(crate) struct LinkStatus {
    pub(crate) id: u64,
    pub(super) session: Arc<SessionStatus>,
    pub(super) name: Arc<str>,
    pub(super) address: Arc<str>,
    pub(super) role: Role,
    pub(super) initiator: Initiator,
    pub(super) began: Instant,
    activity: Mutex<Activity>,
}

impl LinkStatus {
    /// A status for an actor that receives like a link, but has no connection and is
    /// not on the page.
    pub(crate) fn unlisted() -> Self {
        let connection = Arc::new(ConnectionStatus::new(0, (Ipv4Addr::UNSPECIFIED, 0).into()));
        Self {
            id: 0,
            session: Arc::new(SessionStatus::new(0, connection)),
            name: Arc::default(),
            address: Arc::default(),
            role: Role::Receiver,
            initiator: Initiator::Router,
            began: Instant::now(),
            activity: Mutex::default(),
        }
    }

    /// Whether the link's connection is being slowed to its user's `send_rate`.
    pub(crate) fn is_paced(&self, now: Instant) -> bool {
        lock(&self.session.connection.paced_until).is_some_and(|until| now < until + BETWEEN_PAUSES)
    }

    pub(crate) fn activity(&self) -> MutexGuard<'_, Activity> {
        lock(&self.activity)
    }
}

/// A minute's worth, at one sample every two seconds.
pub(super) type LinkRates = Samples<f32, 30>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Activity {
    pub(super) is_attached: bool,
    pub(super) messages: u64,
    pub(super) bytes: u64,
    pub(super) last_message: Option<Instant>,
    pub(super) credit: u32,
    pub(super) no_credit_since: Option<Instant>,
    pub(super) unsettled: usize,
    /// Messages a second at each of the last samples, and the total at the newest.
    pub(super) rates: LinkRates,
    pub(super) messages_at_sample: u64,
    /// Since when a sender's oldest delivery has been in flight.
    pub(crate) in_flight_since: Option<Instant>,
    /// The schema that a sender's messages are waiting for.
    pub(crate) schema_wait: Option<Box<SchemaWait>>,
    pub(crate) rejections: Option<Box<Rejections>>,
    pub(crate) producers: Vec<TopicPartition>,
    /// Since when a receiver's messages have waited without any being written to the socket.
    pub(crate) unwritten_since: Option<Instant>,
    pub(crate) member: Option<Arc<MemberStatus>>,
    /// Whether the link is a queue's receiver with a selector.
    pub(crate) selects_from_queue: bool,
}

/// A sender's rejected messages since its last accepted one.
#[derive(Debug, Clone)]
pub(crate) struct Rejections {
    pub(super) first: Instant,
    pub(super) last: Instant,
    pub(super) reason: CloseReason,
}

impl Activity {
    /// `messages` and `bytes` are the link's totals.
    pub(crate) fn update(
        &mut self,
        messages: u64,
        bytes: u64,
        credit: u32,
        unsettled: usize,
        now: Instant,
    ) {
        if messages > self.messages {
            (self.last_message, self.no_credit_since) = (Some(now), None);
        }
        self.no_credit_since = (credit == 0).then(|| self.no_credit_since.unwrap_or(now));
        (self.messages, self.bytes, self.credit, self.unsettled) =
            (messages, bytes, credit, unsettled);
    }
}

/// What a group member or reader reports about one of its receiving links.
#[derive(Debug)]
pub(crate) struct MemberStatus {
    /// The same for all links of one member.
    pub(crate) member_id: u64,
    pub(crate) subscription: Arc<Subscription>,
    /// False while the member joins its group, and during a rebalance.
    pub(crate) is_stable: bool,
    pub(crate) partitions: Vec<Progress>,
    /// Whether another link of the member has a partition that is to move to this one.
    pub(crate) awaits_partition: bool,
    /// Whether there are records that the link has not been offered.
    pub(crate) has_backlog: bool,
    /// When the link last made progress, or last had no backlog or no room for more records.
    pub(crate) changed: Instant,
    pub(crate) oldest: Option<Oldest>,
    /// The limit on unfinished records that keeps the link from taking more.
    pub(crate) limit: Option<Limit>,
    /// What keeps the link's queue from sending new records, and since when.
    pub(crate) blockage: Option<(Instant, Blockage)>,
    pub(crate) dead_letter_failure: Option<String>,
    pub(crate) schema_wait: Option<SchemaWait>,
    /// Since when commits have failed, and why.
    pub(crate) commit_failure: Option<(Instant, String)>,
}

impl MemberStatus {
    /// Compares two versions of the status that links share, which has no `oldest` record.
    /// `changed` matters only while there is a backlog.
    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        (self.is_stable, self.has_backlog) != (other.is_stable, other.has_backlog)
            || (self.has_backlog && self.changed != other.changed)
            || self.partitions != other.partitions
            || self.blockage != other.blockage
            || self.dead_letter_failure != other.dead_letter_failure
            || self.schema_wait != other.schema_wait
            || self.commit_failure != other.commit_failure
    }
}

/// The unfinished record that a member has held longest.
#[derive(Debug, Clone)]
pub(crate) struct Oldest {
    pub(crate) partition: TopicPartition,
    pub(crate) offset: i64,
    pub(crate) taken: Instant,
    /// Since when this record has been the oldest. Stalls are measured from here and not
    /// from `taken`, because a client with a deep prefetch reaches every record late
    /// without being stuck.
    pub(crate) oldest_since: Instant,
    /// Whether the record waits for Kafka to acknowledge a commit or dead letter, not
    /// for the receiver.
    pub(crate) waits_for_kafka: bool,
}

#[derive(Debug)]
pub(crate) struct ProducerStatus {
    pub(super) partition: TopicPartition,
    queue: Mutex<Queue>,
}

/// The records of a partition producer that Kafka has not acknowledged or refused yet.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Queue {
    pub(super) messages: usize,
    pub(super) bytes: usize,
    /// Since when the producer has waited without any answer from Kafka.
    pub(super) waiting_since: Option<Instant>,
}

impl ProducerStatus {
    pub(crate) fn queued(&self, messages: usize, bytes: usize, now: Instant) {
        let mut queue = lock(&self.queue);
        queue.messages += messages;
        queue.bytes += bytes;
        queue.waiting_since.get_or_insert(now);
    }

    pub(crate) fn answered(&self, messages: usize, bytes: usize, now: Instant) {
        let mut queue = lock(&self.queue);
        queue.messages -= messages;
        queue.bytes -= bytes;
        queue.waiting_since = (queue.messages > 0).then_some(now);
    }

    pub(super) fn queue(&self) -> Queue {
        *lock(&self.queue)
    }
}

impl Telemetry {
    pub(crate) fn list_connection(&self, peer: SocketAddr) -> Listed<ConnectionStatus> {
        self.connections.list(|id| ConnectionStatus::new(id, peer))
    }

    pub(crate) fn list_session(&self, connection: &Arc<ConnectionStatus>) -> Listed<SessionStatus> {
        self.sessions.list(|id| SessionStatus::new(id, Arc::clone(connection)))
    }

    /// Adds a link to the table. `ours` is the attach that the router sends.
    pub(crate) fn list_link(
        &self,
        session: &Arc<SessionStatus>,
        ours: &Attach,
        initiator: Initiator,
    ) -> Listed<LinkStatus> {
        let role = match ours.role {
            definitions::Role::Sender => Role::Receiver,
            definitions::Role::Receiver => Role::Sender,
        };
        // Show the address of the terminus at the server: the router, or for a bridge the broker.
        let address = match ours.target.as_deref() {
            _ if (role == Role::Receiver) == (initiator == Initiator::Peer) => {
                ours.source.as_ref().and_then(|it| it.address.as_deref())
            }
            Some(TargetArchetype::Target(target)) => target.address.as_deref(),
            Some(TargetArchetype::Coordinator(_)) => Some("(transactions)"),
            None => None,
        };
        // A temporary address is shown only in part, because anyone who knows it can send to it.
        let temporary = address.and_then(TemporaryAddress::parse).map(|it| it.to_string());
        self.links.list(|id| LinkStatus {
            id,
            session: Arc::clone(session),
            name: sanitized(&ours.name),
            address: sanitized(temporary.as_deref().or(address).unwrap_or_default()),
            role,
            initiator,
            began: Instant::now(),
            activity: Mutex::default(),
        })
    }

    /// The supervisor of the link with this id, if `name` matches the link's name as
    /// the page shows it.
    pub(crate) fn supervisor_of(&self, link_id: u64, name: &str) -> Option<Recipient<DetachLink>> {
        let link = self.links.get(link_id).filter(|link| *link.name == *name)?;
        link.session.supervisor.get()?.upgrade()
    }

    pub(crate) fn list_producer(&self, partition: TopicPartition) -> Listed<ProducerStatus> {
        self.producers.list(|_| ProducerStatus { partition, queue: Mutex::default() })
    }
}
