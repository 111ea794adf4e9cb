//! Each broker's rules, in one place. `docs/bridges.md` explains them.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use router_protocol::{
    CloseReason, Condition, attach,
    types::{
        definitions::{Fields, Role},
        messaging::{Source, Target, TargetArchetype},
        performatives::Attach,
        primitives::{Array, Symbol, Value},
    },
};

use super::{
    Oversize,
    steering::{ACTIVEMQ, ARTEMIS, QPID, RABBITMQ, Rule, SERVICE_BUS},
};
use crate::address::has_capability;

/// The condition for a queue that exists, but that the bridge refuses because it would lose
/// messages.
pub const UNSUITABLE_QUEUE: Condition = Condition::new("amqp-kafka-router:unsuitable-queue");

/// All but the characters that RFC 3986 leaves unreserved.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug)]
pub struct Broker {
    pub name: &'static str,
    /// The default link credit for receiving from the queue.
    pub credit: usize,
    /// The supported ways to handle a message that is too large. The first is the default.
    pub oversize: &'static [Oversize],
    /// Advice for the user on how to give the queue an exclusive consumer.
    pub exclusivity: &'static str,
    /// Whether the broker may attach a consumer as a standby for another without saying so.
    pub hides_who_is_active: bool,
    /// What comes before a virtual host's name in the open frame, if it has virtual hosts.
    pub virtual_host_prefix: Option<&'static str>,
    /// Appended to the error that says a queue does not exist.
    pub naming_hint: &'static str,
    /// Whether the broker may accept a message and route it to no queue. If so, a sender's route is
    /// checked first.
    pub drops_unroutable: bool,
    /// Whether the broker's answer to a sender's attach fails to show if messages will reach a
    /// queue.
    pub hides_routes: bool,
    /// Whether the bridge connects through IBM's client library instead of AMQP.
    pub uses_mq_client: bool,
    /// A queue name that contains this text really names a topic.
    topic_mark: Option<&'static str>,
    address: fn(&str) -> String,
    /// Appended to a consumer's address to ask for exclusive use of the queue.
    exclusive_option: &'static str,
    /// Whether a terminus needs the capability `queue`, or else the broker treats it as a topic.
    needs_capability: bool,
    /// False if the broker supports only the outcome `accepted`.
    has_every_outcome: bool,
    /// Text that identifies an error by its description, where the condition is too vague.
    marks: &'static [(&'static str, Obstacle)],
    /// Whether every rejection means that the queue is full or unavailable, even with no such
    /// error.
    rejects_only_when_full: bool,
    /// Whether the broker refuses annotations, and ids that are not strings or binary.
    pub(super) takes_only_plain_messages: bool,
    /// Whether the broker refuses a `user-id` other than the connection's.
    pub(super) checks_user_id: bool,
    /// Whether the broker writes the largest ttl for a message that never expires.
    pub(super) has_endless_ttl: bool,
    /// Whether the broker may count a rejection as a failed delivery, and send the message again.
    pub(super) resends_rejected: bool,
    /// The annotations and properties that the broker treats as instructions from the sender.
    pub(super) steering: &'static [&'static [Rule]],
}

/// What keeps a bridge from its queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    Unreachable,
    AccessRefused,
    QueueMissing,
    QueueUnsuitable,
    QueueInUse,
    Other,
}

const GENERIC: Broker = Broker {
    name: "generic",
    // Some brokers, such as Azure Service Bus, lock a message only for a time.
    credit: 100,
    oversize: &[Oversize::Reject, Oversize::Discard, Oversize::Stop],
    exclusivity: "AMQP has no common way to ask for it, so set it on the broker",
    hides_who_is_active: false,
    virtual_host_prefix: None,
    naming_hint: "",
    drops_unroutable: false,
    hides_routes: false,
    uses_mq_client: false,
    topic_mark: None,
    address: str::to_owned,
    exclusive_option: "",
    needs_capability: false,
    has_every_outcome: true,
    marks: &[],
    rejects_only_when_full: false,
    takes_only_plain_messages: false,
    checks_user_id: false,
    has_endless_ttl: false,
    resends_rejected: true,
    // A generic broker could be any of these.
    steering: &[RABBITMQ, ARTEMIS, ACTIVEMQ, QPID, SERVICE_BUS],
};

impl Broker {
    pub const GENERIC: &Self = &GENERIC;

    /// The rules for `ibm-mq` with an `mq://` URL.
    pub const MQ_CLIENT: &Self = &Self {
        name: "ibm-mq",
        credit: 500,
        oversize: &[Oversize::Discard, Oversize::Reject, Oversize::Stop],
        uses_mq_client: true,
        takes_only_plain_messages: true,
        resends_rejected: false,
        steering: &[],
        ..GENERIC
    };

    pub const ALL: [&Self; 6] = [
        &Self {
            name: "ibm-mq",
            credit: 500,
            has_every_outcome: false,
            oversize: &[Oversize::Discard, Oversize::Stop],
            exclusivity: "set NOSHARE and DEFSOPT(EXCL) on the queue",
            needs_capability: true,
            marks: &[
                ("MQRC_OBJECT_IN_USE", Obstacle::QueueInUse),
                ("MQRC_UNKNOWN_OBJECT_NAME", Obstacle::QueueMissing),
                ("MQRC_NOT_AUTHORIZED", Obstacle::AccessRefused),
            ],
            takes_only_plain_messages: true,
            has_endless_ttl: true,
            steering: &[],
            ..GENERIC
        },
        &Self {
            name: "artemis",
            credit: 1000,
            exclusivity: "set max-consumers=1 on the queue",
            needs_capability: true,
            marks: &[("AMQ229200", Obstacle::QueueInUse)],
            naming_hint: " (on an address of another name, it is written ADDRESS::QUEUE)",
            drops_unroutable: true,
            hides_routes: true,
            resends_rejected: false,
            steering: &[ARTEMIS],
            ..GENERIC
        },
        &Self {
            name: "activemq",
            credit: 1000,
            exclusivity: "the bridge asks for it, and the broker does not say who has it",
            address: |queue| format!("queue://{queue}"),
            exclusive_option: "?consumer.exclusive=true",
            hides_who_is_active: true,
            // ActiveMQ creates a missing queue if the user is allowed to.
            marks: &[("not authorized to create", Obstacle::QueueMissing)],
            // A name may be a list of destinations.
            topic_mark: Some("topic://"),
            resends_rejected: false,
            steering: &[ACTIVEMQ],
            ..GENERIC
        },
        &Self {
            name: "rabbitmq",
            credit: 1000,
            exclusivity: "declare the queue with x-single-active-consumer; RabbitMQ 4.2 lets others \
                          attach all the same, and gives them nothing",
            hides_who_is_active: true,
            virtual_host_prefix: Some("vhost:"),
            // An address of the older form would create the queue.
            address: |queue| format!("/queues/{}", utf8_percent_encode(queue, RESERVED)),
            checks_user_id: true,
            resends_rejected: false,
            rejects_only_when_full: true,
            steering: &[RABBITMQ],
            ..GENERIC
        },
        &Self {
            name: "qpid",
            credit: 1000,
            exclusivity: "set exclusive=LINK on the queue",
            virtual_host_prefix: Some(""),
            drops_unroutable: true,
            checks_user_id: true,
            marks: &[("Permission PERFORM_ACTION", Obstacle::AccessRefused)],
            steering: &[QPID],
            ..GENERIC
        },
        Self::GENERIC,
    ];

    /// Whether `queue` really names a topic, which keeps no messages while its consumer is
    /// detached.
    pub fn names_topic(&self, queue: &str) -> bool {
        self.topic_mark.is_some_and(|mark| queue.contains(mark))
    }

    /// The address of `queue`, for a sender and for a message's `to`.
    pub fn address(&self, queue: &str) -> String {
        (self.address)(queue)
    }

    /// The attach for a link that receives from `queue` or sends to it.
    pub fn attach(&self, link: &str, role: Role, queue: &str) -> Attach {
        let capabilities = self.needs_capability.then(|| Array(vec![Symbol::from("queue")]));
        let (mut source, mut target) = (Source::default(), Target::default());
        source.outcomes = self.has_every_outcome.then(attach::every_outcome);
        match role {
            Role::Receiver => {
                source.address = Some(self.address(queue) + self.exclusive_option);
                source.capabilities = capabilities;
            }
            Role::Sender => {
                (target.address, target.capabilities) = (Some(self.address(queue)), capabilities);
            }
        }
        attach::request(link, role, source, target)
    }

    /// Fails if the broker's attach shows that the node is not a queue.
    pub fn check_answer(&self, answer: &Attach) -> Result<(), CloseReason> {
        let has = |all: &Option<Array<Symbol>>, name| has_capability(all.as_ref(), name);
        let why = match (&answer.role, answer.source.as_deref(), answer.target.as_deref()) {
            // Other brokers offer filters for a whole connection. RabbitMQ offers them for a link,
            // and only if it is to a stream.
            (Role::Sender, ..) if has(&answer.offered_capabilities, "AMQP_FILTEX_PROP_V1_0") => {
                "it is a stream, and the bridge would miss all that is published while it is \
                 detached; bind a quorum queue beside the stream"
            }
            (Role::Sender, Some(source), _) if has(&source.capabilities, "topic") => {
                "it is an exchange or a topic, and the bridge would miss all that is published \
                 while it is detached; bind a queue to it"
            }
            (Role::Receiver, _, Some(TargetArchetype::Target(target)))
                if self.drops_unroutable && has(&target.capabilities, "DISCARD_UNROUTABLE") =>
            {
                "it is an exchange that discards what it cannot route; name a queue"
            }
            _ => return Ok(()),
        };
        Err(UNSUITABLE_QUEUE.because(why))
    }

    /// A container id that is unique to the bridge and the copy of the router, because IBM MQ
    /// evicts a connection when another has the same id. It uses only characters that IBM MQ
    /// allows.
    pub fn container_id(bridge: &str, random: u64) -> String {
        format!("amqp_kafka_router.{}.{random:016x}", bridge.replace('-', "_"))
    }

    /// Whether a flow's properties say that this consumer is the one that gets messages.
    pub fn is_active(properties: &Fields) -> Option<bool> {
        match properties.get(&Symbol::from("rabbitmq:active"))? {
            Value::Bool(flag) => Some(*flag),
            _ => None,
        }
    }

    /// Whether a rejection with this error means only that the queue has no room now.
    pub(crate) fn is_full(&self, error: Option<&CloseReason>) -> bool {
        self.rejects_only_when_full
            || error.is_some_and(|it| it.condition == Condition::RESOURCE_LIMIT_EXCEEDED)
    }

    /// Classifies the reason why an attempt to use the queue failed.
    pub fn obstacle(&self, reason: &CloseReason) -> Obstacle {
        let by_condition = [
            (Condition::FRAMING_ERROR, Obstacle::Unreachable),
            (Condition::CONNECTION_FORCED, Obstacle::Unreachable),
            (Condition::UNAUTHORIZED_ACCESS, Obstacle::AccessRefused),
            (Condition::NOT_FOUND, Obstacle::QueueMissing),
            (Condition::RESOURCE_DELETED, Obstacle::QueueMissing),
            (UNSUITABLE_QUEUE, Obstacle::QueueUnsuitable),
            (Condition::RESOURCE_LOCKED, Obstacle::QueueInUse),
        ];
        let marked = self.marks.iter().find(|(words, _)| reason.description.contains(words));
        let conditioned = || by_condition.into_iter().find(|(it, _)| *it == reason.condition);
        marked.map(|it| it.1).or_else(|| conditioned().map(|it| it.1)).unwrap_or(Obstacle::Other)
    }
}

impl PartialEq for Broker {
    fn eq(&self, other: &Self) -> bool {
        (self.name, self.uses_mq_client) == (other.name, other.uses_mq_client)
    }
}

impl Eq for Broker {}
