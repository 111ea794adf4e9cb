//! The protocol of the Azure Event Hubs SDKs. An event hub is a Kafka topic.

mod events;
mod request;
mod signature;

use router_protocol::{CloseReason, Condition, quoted};

pub use self::{
    events::HubTarget,
    request::{Answer, MAX_REQUEST_BYTES, Operation, Request, RequestNode},
    signature::Signature,
};
use crate::names::{ERROR_TO_KAFKA, KAFKA_SUBSCRIBE, PARTITION_NOT_EXISTS};

/// The limit of Azure's standard tier. The SDKs fill their batches up to this size.
pub const MAX_BATCH_BYTES: usize = 1024 * 1024;

pub const OUT_OF_RANGE: Condition = Condition::new("com.microsoft:argument-out-of-range");

/// The condition on which an SDK waits and retries.
pub const SERVER_BUSY: Condition = Condition::new("com.microsoft:server-busy");

/// `reason` with a condition that the SDKs know. A Kafka failure gets the condition `passing`.
pub fn translated(reason: CloseReason, passing: Condition) -> CloseReason {
    let condition = match reason.condition {
        it if it == PARTITION_NOT_EXISTS => OUT_OF_RANGE,
        it if it == ERROR_TO_KAFKA || it == KAFKA_SUBSCRIBE => passing,
        other => other,
    };
    CloseReason { condition, ..reason }
}

/// `address` without the scheme and host that some SDKs put before it.
pub(crate) fn path_of(address: &str) -> &str {
    let schemes = ["sb", "amqp", "amqps", "http", "https", "ws", "wss"];
    let rest = address.split_once("://").filter(|(scheme, _)| schemes.contains(scheme));
    rest.map_or(address, |(_, rest)| rest.split_once('/').unwrap_or_default().1).trim_matches('/')
}

pub(crate) fn partition(id: &str) -> Result<i128, CloseReason> {
    id.parse::<u32>()
        .map(i128::from)
        .map_err(|_| OUT_OF_RANGE.because(format!("there is no partition {}", quoted(id))))
}
