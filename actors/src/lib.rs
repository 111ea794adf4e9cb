//! The router's actors and their supervisors. `docs/architecture.md` draws the tree.
//!
//! Each actor feeds a state machine from `router_protocol` or `router_routing`, and carries out
//! what comes back. Ingress is toward Kafka; egress is from it.

mod budget;
pub mod client;
mod connection;
mod dialer;
mod fault;
mod kafka;
mod link;
mod listener;
mod messages;
mod peer;
mod services;
mod session;
mod settings;
mod supervision;
mod telemetry;

pub use kafka::{
    DirectSettings, EmbeddedKafka, KafkaClient, KafkaSettings, PropertyProblem, direct,
};
pub use peer::Peer;
pub use settings::{Limits, Monitoring, Settings};
pub use supervision::Tree;
pub use telemetry::{
    ConnectionStatus, Detach, GroupView, Health, LinkState, LinkView, Role, SessionStatus,
    Snapshot, Telemetry,
};
