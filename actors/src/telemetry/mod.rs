//! Events that operators care about. Each one writes its log line and its metric together.

mod health;
mod link;
mod member;
mod throttle;

use std::{net::SocketAddr, time::Duration};

use metrics::{Counter, Gauge, Recorder, counter, describe_counter, describe_gauge, gauge};
use router_protocol::{CloseReason, Condition, Outcome, quoted};

pub use self::health::Health;
pub(crate) use self::{link::LinkLabel, member::MemberLabel, throttle::Throttle};
use crate::messages::Exit;

#[derive(Debug, Clone, Copy)]
pub(crate) enum ActorKind {
    Connection,
    Session,
    Link,
    PartitionProducer,
    GroupMember,
}

const ACTOR_KINDS: [&str; 5] =
    ["connection", "session", "link", "partition_producer", "group_member"];

/// What can become of a message.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Counted {
    IngressAccepted,
    IngressRejected,
    EgressAccepted,
    EgressRejected,
    EgressReleased,
    EgressModified,
    EgressPresettled,
}

const COUNTED: [(&str, &str); 7] = [
    ("ingress", "accepted"),
    ("ingress", "rejected"),
    ("egress", "accepted"),
    ("egress", "rejected"),
    ("egress", "released"),
    ("egress", "modified"),
    ("egress", "presettled"),
];

impl Counted {
    pub(crate) fn egress(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Accepted => Self::EgressAccepted,
            Outcome::Rejected(_) => Self::EgressRejected,
            Outcome::Released => Self::EgressReleased,
            Outcome::Modified { .. } => Self::EgressModified,
        }
    }
}

/// Counts an actor as alive until this is dropped.
pub(crate) struct Presence(Gauge);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}

/// One router's metrics and health. The recorder is its own and not the global one, which
/// belongs to whatever program embeds the router.
pub struct Telemetry {
    pub health: Health,
    recorder: Box<dyn Recorder + Send + Sync>,
    actors: [Gauge; ACTOR_KINDS.len()],
    messages: [Counter; COUNTED.len()],
}

impl Telemetry {
    pub fn new(recorder: impl Recorder + Send + Sync + 'static) -> Self {
        let (actors, messages) = metrics::with_local_recorder(&recorder, || {
            describe_gauge!("router_actors", "Live actors.");
            describe_counter!("router_messages_total", "Deliveries, by how they ended.");
            describe_counter!("router_link_detaches_total", "Links that ended, by error.");
            describe_counter!("router_restarts_total", "Actors and clients that were rebuilt.");
            describe_counter!("router_records_disposed_total", "Records not delivered again.");
            let messages = COUNTED.map(|(direction, outcome)| {
                counter!("router_messages_total", "direction" => direction, "outcome" => outcome)
            });
            (ACTOR_KINDS.map(|kind| gauge!("router_actors", "kind" => kind)), messages)
        });
        Self { health: Health::default(), recorder: Box::new(recorder), actors, messages }
    }

    pub(crate) fn presence(&self, kind: ActorKind) -> Presence {
        let gauge = self.actors[kind as usize].clone();
        gauge.increment(1);
        Presence(gauge)
    }

    pub(crate) fn count(&self, what: Counted, count: u64) {
        self.messages[what as usize].increment(count);
    }

    /// For events that are too rare to need a cached counter.
    fn count_rare(&self, name: &'static str, label: &'static str, value: &'static str) {
        metrics::with_local_recorder(&*self.recorder, || {
            counter!(name, label => value).increment(1)
        });
    }

    pub(crate) fn connection_opened(&self, peer: SocketAddr, container_id: &str) {
        tracing::info!(%peer, container = %quoted(container_id), "connection opened");
    }

    pub(crate) fn connection_closed(&self, peer: SocketAddr, exit: &Exit) {
        match (exit, exit.error_for_peer("connection")) {
            (Exit::ByPeer(error), _) => tracing::info!(%peer, "the peer closed with {error}"),
            (_, Some(error)) if error.condition != Condition::CONNECTION_FORCED => {
                tracing::warn!(%peer, "connection closed with {error}");
            }
            _ => tracing::info!(%peer, "connection closed"),
        }
    }

    pub(crate) fn session_failed(&self, peer: SocketAddr, error: &CloseReason) {
        tracing::warn!(%peer, "session ended with {error}");
    }

    pub(crate) fn restarting(&self, kind: &'static str, delay: Duration) {
        tracing::error!("the {kind} failed, and is rebuilt in {} ms", delay.as_millis());
        self.count_rare("router_restarts_total", "kind", kind);
    }
}
