//! The annotations, filters and error conditions that clients know the router by.

use router_protocol::Condition;

pub const ANNOTATION_PREFIX: &str = "x-opt-bridge.";
pub const KEY_ANNOTATION: &str = "x-opt-bridge.key";
pub const OFFSET_ANNOTATION: &str = "x-opt-bridge.offset";
pub const PARTITION_ANNOTATION: &str = "x-opt-bridge.partition";
pub const TOPIC_ANNOTATION: &str = "x-opt-bridge.topic";

pub const OFFSET_FILTER: &str = "enmasse:offset-filter:ulong";
pub const PARTITION_FILTER: &str = "enmasse:partition-filter:uint";

pub const ERROR_TO_KAFKA: Condition = Condition::new("enmasse:error-to-kafka");
pub const KAFKA_COMMIT: Condition = Condition::new("enmasse:kafka-commit");
pub const KAFKA_SUBSCRIBE: Condition = Condition::new("enmasse:kafka-subscribe");
pub const NO_GROUP_ID: Condition = Condition::new("enmasse:no-group-id");
pub const NO_PARTITION_FILTER: Condition = Condition::new("enmasse:no-partition-filter");
pub const PARTITION_NOT_EXISTS: Condition = Condition::new("enmasse:partition-not-exists");
pub const WRONG_FILTER: Condition = Condition::new("enmasse:wrong-filter");
pub const WRONG_OFFSET_FILTER: Condition = Condition::new("enmasse:wrong-offset-filter");
pub const WRONG_PARTITION_FILTER: Condition = Condition::new("enmasse:wrong-partition-filter");
