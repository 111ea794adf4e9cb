//! What a queue bridge decides: how to speak to each broker, and what becomes of a message.

mod broker;
mod inbound;
mod outbound;

pub use self::{
    broker::{Broker, Obstacle},
    inbound::{Inbound, Intake, Oversize},
    outbound::{OnRefusal, Outbound},
};
