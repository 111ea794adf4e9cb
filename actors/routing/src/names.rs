//! The annotations, filters and error conditions that clients know the router by.

use router_protocol::{CloseReason, Condition};

pub const ANNOTATION_PREFIX: &str = "x-opt-bridge.";
pub const KEY_ANNOTATION: &str = "x-opt-bridge.key";
pub const OFFSET_ANNOTATION: &str = "x-opt-bridge.offset";
pub const PARTITION_ANNOTATION: &str = "x-opt-bridge.partition";
/// The partition that a message was read from. If a forwarded message's [`PARTITION_ANNOTATION`]
/// still equals this, the router set it, and it does not choose a partition.
pub const SOURCE_PARTITION_ANNOTATION: &str = "x-opt-bridge.source-partition";
/// The address that a message was received from, if that is a bare name. If a forwarded message's
/// `to` still equals this, the router set it, and it does not override the link's target.
pub const SOURCE_ADDRESS_ANNOTATION: &str = "x-opt-bridge.source-address";
pub const TOPIC_ANNOTATION: &str = "x-opt-bridge.topic";

pub(crate) const DELIVERY_TIME_ANNOTATION: &str = "x-opt-delivery-time";
pub(crate) const JMS_DESTINATION_ANNOTATION: &str = "x-opt-jms-dest";

/// Tells a JMS receiver what kind of body there is.
pub(crate) const JMS_KIND_ANNOTATION: &str = "x-opt-jms-msg-type";

pub(crate) const PUBLISHER_HEADER: &str = "amqp.publisher";

pub const OFFSET_FILTER: &str = "enmasse:offset-filter:ulong";
pub const PARTITION_FILTER: &str = "enmasse:partition-filter:uint";

/// The consumer groups of queue bridges begin with this, and are closed to clients.
pub const OWN_GROUPS: &str = "amqp-kafka-router.";

/// A queue's consumer group is this prefix followed by its topic.
pub const QUEUE_GROUPS: &str = "amqp.queue.";

/// The groups of durable and shared subscriptions begin with this.
pub const SUBSCRIPTION_GROUPS: &str = "amqp.subscription.";

/// `replay` commits its position in a group named by this prefix and the dead-letter topic.
pub const REPLAY_GROUPS: &str = "amqp-kafka-router.replay.";

pub const SCHEDULER_GROUP: &str = "amqp-kafka-router.scheduler";

macro_rules! conditions {
    ($($name:ident = $suffix:literal;)+) => {
        $(pub const $name: Condition = Condition::new(concat!("enmasse:", $suffix));)+

        fn with_strimzi_prefix(condition: Condition) -> Condition {
            $(if condition == $name {
                return Condition::new(concat!("io.strimzi:", $suffix));
            })+
            condition
        }
    };
}

conditions! {
    ERROR_TO_KAFKA = "error-to-kafka";
    KAFKA_COMMIT = "kafka-commit";
    KAFKA_SUBSCRIBE = "kafka-subscribe";
    NO_GROUP_ID = "no-group-id";
    NO_PARTITION_FILTER = "no-partition-filter";
    PARTITION_NOT_EXISTS = "partition-not-exists";
    WRONG_FILTER = "wrong-filter";
    WRONG_OFFSET_FILTER = "wrong-offset-filter";
    WRONG_PARTITION_FILTER = "wrong-partition-filter";
}

/// The prefix of the router's error conditions. The original bridge changed its prefix between
/// releases, and each of its clients knows only one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ErrorPrefix {
    #[default]
    EnMasse,
    Strimzi,
}

impl ErrorPrefix {
    pub fn apply(self, reason: CloseReason) -> CloseReason {
        match self {
            Self::EnMasse => reason,
            Self::Strimzi => {
                CloseReason { condition: with_strimzi_prefix(reason.condition), ..reason }
            }
        }
    }
}
