//! AMQP 1.0 as I/O-free state machines, for the server and the client role.
//!
//! Bytes and time go in through `handle_*`; events and bytes come out through `poll_*`.
//! Section numbers in comments are those of the OASIS AMQP 1.0 standard.

mod connection;
mod delivery_tag;
pub mod encoding;
mod endpoints;
mod frame;
mod limit;
mod link;
mod outcome;
mod reason;
mod sequence;
mod serial;
mod session;
mod session_frame;
mod transaction;
mod transfer;

pub use connection::{
    Connection, ConnectionEvent, ConnectionSettings, Credentials, LoginAnswer, LoginStep,
    PasswordMechanism, PeerOpen, SOLE_CONNECTION, ScramStep, Side,
};
pub use delivery_tag::DeliveryTag;
pub use endpoints::{LinkId, SessionId};
pub use fe2o3_amqp::types;
pub use limit::Limit;
pub use link::{Delivery, Discarded, LinkFlow, LinkInput, LinkOutput, Receiver, Sender, attach};
pub use outcome::{Annotations, Answer, Outcome};
pub use reason::{CloseReason, Condition, is_unsafe_to_show, quoted};
pub use sequence::Sequence;
pub use session::{Session, SessionEvent, SessionSettings, SessionStart};
pub use session_frame::{RollbackWatch, SessionFrame};
pub use transaction::{Control, TransactionId, offer_transactions};
pub use transfer::Transfer;
