//! The stored format: headers that any Kafka consumer can read, and an exact AMQP round trip.
//!
//! `docs/stored-format.md` specifies it. Records outlive releases, so what version 1 means can
//! never change.

mod fields;
mod json;
mod load;
mod meta;
mod store;
mod text;

pub use self::{json::write_json, load::load, store::body_bytes};
pub(crate) use self::{
    load::is_expired,
    store::{plain, store},
};
