//! Queue bridges: a broker's queue into a topic, or a topic into a queue.

mod artemis;
mod dial;
mod mq;
mod needs;
mod probe;
mod queue_sink;
mod supervisor;

use router_protocol::{
    CloseReason,
    types::{definitions::Role, performatives::Attach},
};
use router_routing::{
    bridge::{Broker, Obstacle},
    names::OWN_GROUPS,
};

pub use self::probe::probe;
pub(crate) use self::supervisor::{BridgeSupervisor, HANDOVER_TIMEOUT};
use crate::{
    runtime::{Bridge, Direction, Peer},
    telemetry::BridgeState,
};

impl Bridge {
    /// The consumer group that elects which copy of the router runs the bridge.
    fn lease_group(&self) -> String {
        format!("{OWN_GROUPS}lease.{}", self.name)
    }

    /// The consumer group under which a from-Kafka bridge commits its offsets.
    fn group(&self) -> String {
        format!("{OWN_GROUPS}bridge.{}", self.name)
    }

    pub(crate) fn attach(&self) -> Box<Attach> {
        let role = match self.direction {
            Direction::ToKafka { .. } => Role::Receiver,
            Direction::FromKafka { .. } => Role::Sender,
        };
        Box::new(self.broker.attach(&self.name, role, &self.queue))
    }

    /// Returns `peer` with a unique container id for the bridge's connection.
    pub(crate) fn introduced_to(&self, peer: Peer) -> Peer {
        Peer { container_id: Some(Broker::container_id(&self.name, fastrand::u64(..))), ..peer }
    }

    /// The bridge's state after an attempt at `peer` ended for `reason`, and a
    /// sentence for operators.
    pub(crate) fn explain(&self, peer: &Peer, reason: &CloseReason) -> (BridgeState, String) {
        let queue = self.queue_name();
        let (state, what) = match self.broker.obstacle(reason) {
            Obstacle::Unreachable => {
                // RabbitMQ just drops a connection that names an unknown virtual host.
                let hint = peer.hostname.as_ref().map_or("", |_| ", or has no such virtual_host");
                (BridgeState::BrokerUnreachable, format!("{peer} is out of reach{hint}"))
            }
            Obstacle::AccessRefused => {
                (BridgeState::AccessRefused, format!("access is refused at {peer}"))
            }
            Obstacle::QueueMissing => {
                let hint = self.broker.naming_hint;
                (BridgeState::QueueMissing, format!("queue {queue} does not exist at {peer}{hint}"))
            }
            Obstacle::QueueInUse => {
                (BridgeState::QueueInUse, format!("another consumer holds queue {queue} at {peer}"))
            }
            Obstacle::QueueUnsuitable => {
                let why = format!("queue {queue} at {peer} cannot be used: {}", reason.description);
                return (BridgeState::QueueUnsuitable, why);
            }
            Obstacle::Other => (BridgeState::Failing, format!("the link to {peer} failed")),
        };
        match self.broker.uses_mq_client {
            // The MQ client's errors carry an AMQP condition only to select the state, so omit it.
            true => (state, format!("{what}: {}", reason.description)),
            false => (state, format!("{what}: {}", reason.summary())),
        }
    }
}
