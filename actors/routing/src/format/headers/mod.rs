//! The format `headers`: headers that any Kafka consumer can read, and an exact AMQP round trip.

mod fields;
mod load;
mod meta;
mod store;

pub(crate) use self::load::is_expired;
pub(super) use self::{load::load, store::store};
