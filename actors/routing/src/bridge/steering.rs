//! The annotations and application properties that a broker treats as instructions ("orders").
//!
//! A broker would obey them under the bridge's login, whoever wrote the record, and a malformed one
//! can make it refuse the message for ever. So a bridge leaves them out.

use self::{
    Name::{Annotation, Property},
    Order::{Deduplicate, Replace, Schedule},
};

/// The orders that a bridge can be set to pass on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Deliver the message later, or again and again.
    Schedule,
    /// Drop the message if one with this id came before.
    Deduplicate,
    /// Drop the queue's message that has this key.
    Replace,
}

/// A set of [`Order`]s.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Orders(u8);

impl Orders {
    fn contains(self, order: Order) -> bool {
        self.0 & (1 << order as u8) != 0
    }
}

impl FromIterator<Order> for Orders {
    fn from_iter<I: IntoIterator<Item = Order>>(orders: I) -> Self {
        Self(orders.into_iter().fold(0, |bits, order| bits | (1 << order as u8)))
    }
}

/// The name of an annotation or application property. In a rule, a trailing `*` matches any text.
#[derive(Debug, Clone, Copy)]
pub(super) enum Name<'a> {
    Annotation(&'a str),
    Property(&'a str),
}

/// A name to remove from messages, and the [`Order`] that lets it through, if there is one.
pub(super) type Rule = (Name<'static>, Option<Order>);

pub(super) const RABBITMQ: &[Rule] = &[
    // Further queues to put the message on.
    (Annotation("x-cc"), None),
    // Where the broker says that a message came from. A stream repeats what the sender wrote.
    (Annotation("x-exchange"), None),
    (Annotation("x-routing-key"), None),
    // Stand-ins for the fields of the header.
    (Annotation("x-basic-delivery-mode"), None),
    (Annotation("x-basic-expiration"), None),
    (Annotation("x-basic-priority"), None),
];

pub(super) const ARTEMIS: &[Rule] = &[
    (Annotation("x-opt-delivery-time"), Some(Schedule)),
    (Annotation("x-opt-delivery-delay"), Some(Schedule)),
    (Property("_AMQ_SCHED_DELIVERY"), Some(Schedule)),
    (Property("_AMQ_DUPL_ID"), Some(Deduplicate)),
    (Property("_AMQ_LVQ_NAME"), Some(Replace)),
    // Anycast or multicast. A message of the wrong type reaches no queue.
    (Annotation("x-opt-routing-type"), None),
    (Annotation("x-opt-jms-dest"), None),
    // Where a dead letter goes when an operator retries it.
    (Annotation("x-opt-ORIG-*"), None),
    // What the brokers of a cluster, mirror or federation tell each other.
    (Annotation("x-opt-amq-*"), None),
    (Property("_AMQ_*"), None),
    (Property("__AMQ_*"), None),
];

pub(super) const ACTIVEMQ: &[Rule] = &[
    (Annotation("x-opt-delivery-time"), Some(Schedule)),
    (Annotation("x-opt-delivery-delay"), Some(Schedule)),
    (Annotation("x-opt-delivery-period"), Some(Schedule)),
    (Annotation("x-opt-delivery-repeat"), Some(Schedule)),
    (Annotation("x-opt-delivery-cron"), Some(Schedule)),
    (Property("AMQ_SCHEDULED_*"), Some(Schedule)),
    // These overwrite fields of the message. The first can make a durable message transient.
    (Property("JMSDeliveryMode"), None),
    (Property("JMSExpiration"), None),
    (Property("JMSPriority"), None),
    (Property("JMSRedelivered"), None),
    (Property("JMSReplyTo"), None),
    (Property("JMSTimestamp"), None),
    (Property("JMSXDeliveryCount"), None),
    (Property("JMSXGroupSeq"), None),
    // The broker's notes on how to rebuild the message for a consumer.
    (Property("JMS_AMQP_*"), None),
];

pub(super) const QPID: &[Rule] = &[
    (Annotation("x-opt-delivery-time"), Some(Schedule)),
    (Annotation("x-qpid-not-valid-before"), Some(Schedule)),
    (Property("qpid.LVQ_key"), Some(Replace)),
];

pub(super) const SERVICE_BUS: &[Rule] =
    &[(Annotation("x-opt-scheduled-enqueue-time"), Some(Schedule))];

/// Whether `name` matches `pattern`, in which a trailing `*` matches any text.
pub(super) fn fits(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(name == pattern, |prefix| name.starts_with(prefix))
}

/// Whether a message may keep `name`. The first rule that matches decides.
pub(super) fn may_pass(rules: &[&[Rule]], name: Name<'_>, allowed: Orders) -> bool {
    let matches = |pattern: Name<'_>| match (pattern, name) {
        (Annotation(pattern), Annotation(name)) | (Property(pattern), Property(name)) => {
            fits(pattern, name)
        }
        _ => false,
    };
    let rule = rules.iter().copied().flatten().find(|(pattern, _)| matches(*pattern));
    rule.is_none_or(|(_, order)| order.is_some_and(|order| allowed.contains(order)))
}
