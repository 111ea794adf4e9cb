//! The typed messages that actors exchange. Commands are imperative; events are past tense.
//!
//! Every message on a data path carries a batch.

mod amqp;
mod consume;
mod lease;
mod lifecycle;
mod produce;
mod reply;
mod transact;

pub(crate) use self::{
    amqp::*, consume::*, lease::*, lifecycle::*, produce::*, reply::Reply, transact::*,
};

/// Declares types to be messages. None has a result: an answer is a message of its own.
macro_rules! messages {
    ($($name:ty),+) => {
        $(impl actix::Message for $name {
            type Result = ();
        })+
    };
}
pub(crate) use messages;
