//! IBM MQ's own messages and reason codes, for a bridge that uses IBM's client library.
//!
//! An MQ message becomes an AMQP message and then a record, like any other. `docs/ibm-mq.md` has
//! the mapping.

mod fields;
mod from_amqp;
mod reason;
mod rfh2;
mod to_amqp;

use libmqm_sys::MQMD2;

pub(super) use self::fields::id_of;
pub use self::{
    fields::{UTF_8, is_name, padded, trimmed},
    reason::{Failure, Remedy},
};

/// A message as the calls `MQGET` and `MQPUT` take it.
#[derive(Debug, Clone)]
pub struct MqMessage {
    pub descriptor: MQMD2,
    /// Any `MQRFH2` headers, and the body.
    pub data: Vec<u8>,
}
