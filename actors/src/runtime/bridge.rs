//! The settings of a queue bridge.

use router_protocol::quoted;
use router_routing::{
    KeyField, Topic,
    bridge::{BodyForm, Broker, OnRefusal, Orders, Oversize},
};

use super::Peer;

/// `docs/bridges.md` explains each setting.
#[derive(Debug, PartialEq, Eq)]
pub struct Bridge {
    pub name: String,
    pub broker: &'static Broker,
    /// The servers to connect to. There is at least one.
    pub peers: Vec<Peer>,
    pub queue: String,
    pub topic: Topic,
    pub direction: Direction,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Direction {
    ToKafka {
        partition_by: Option<KeyField>,
        oversize: Oversize,
        credit: usize,
        annotations_as_headers: Vec<String>,
    },
    FromKafka {
        on_refusal: OnRefusal,
        allowed_orders: Orders,
        body: BodyForm,
    },
}

impl Direction {
    pub fn name(&self) -> &'static str {
        match self {
            Self::ToKafka { .. } => "to-kafka",
            Self::FromKafka { .. } => "from-kafka",
        }
    }
}

impl Bridge {
    /// The key repository, if the bridge uses TLS through IBM's client library.
    pub fn key_repository(&self) -> Option<&str> {
        Some(&self.peers.first()?.queue_manager.as_ref()?.tls.as_ref()?.key_repository)
    }

    pub(crate) fn queue_name(&self) -> String {
        quoted(&self.queue)
    }
}
