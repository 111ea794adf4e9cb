//! Tells which errors of a consumer end its links.

use rdkafka::{
    consumer::{BaseConsumer, Consumer as _, ConsumerContext},
    error::RDKafkaErrorCode as Code,
};
use router_protocol::{CloseReason, Condition};
use router_routing::names::KAFKA_SUBSCRIBE;

use crate::kafka::batch_limit::BatchLimit;

/// Why a consumer's error ends its links. `None` if librdkafka recovers by itself, as from an
/// outage.
pub(super) fn lasting_failure(
    code: Code,
    client: &BaseConsumer<impl ConsumerContext>,
    batch_limit: &BatchLimit,
) -> Option<CloseReason> {
    match code {
        Code::TopicAuthorizationFailed | Code::GroupAuthorizationFailed => {
            Some(Condition::UNAUTHORIZED_ACCESS.because(format!("Kafka denies the router: {code}")))
        }
        Code::Fatal => {
            let why = client.client().fatal_error().map(|(_, why)| why).unwrap_or_default();
            Some(KAFKA_SUBSCRIBE.because(format!("the Kafka consumer failed: {why}")))
        }
        // librdkafka would skip what it cannot read, and the next commit would pass it.
        Code::BadCompression => Some(KAFKA_SUBSCRIBE.because(batch_limit.explain_failure())),
        Code::BadMessage | Code::InvalidMessage | Code::NotImplemented => {
            Some(KAFKA_SUBSCRIBE.because(format!("a batch of records cannot be read: {code}")))
        }
        Code::InconsistentGroupProtocol
        | Code::InvalidGroupId
        | Code::InvalidSessionTimeout
        | Code::GroupMaxSizeReached => {
            Some(KAFKA_SUBSCRIBE.because(format!("cannot join the group: {code}")))
        }
        _ => None,
    }
}
