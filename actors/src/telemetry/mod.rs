//! What operators see: the log, metrics, and the status of every actor.
//!
//! An event writes its log line and its metric together.

mod groups;
mod health;
mod link;
mod logs;
mod member;
mod registry;
mod series;
mod snapshot;
mod state;
mod status;
mod table;
mod throttle;

use std::{
    collections::VecDeque,
    net::SocketAddr,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use metrics::Recorder;
use router_protocol::{CloseReason, Condition, quoted};

pub use self::{
    groups::GroupView,
    health::Health,
    link::Detach,
    snapshot::{LinkView, Snapshot},
    state::LinkState,
    status::{ConnectionStatus, Role, SessionStatus},
};
use self::{groups::Groups, series::Series, table::Table};
pub(crate) use self::{
    groups::Inquiry,
    member::MemberLabel,
    registry::Registry,
    series::{ActorKind, Counted, Presence},
    status::{LinkStatus, MemberStatus, Oldest, ProducerStatus},
    table::Listed,
    throttle::Throttle,
};
use crate::{Monitoring, messages::Exit};

/// One router's metrics, health and tables of live actors.
pub struct Telemetry {
    pub health: Health,
    pub settings: Monitoring,
    pub(crate) series: Series,
    connections: Table<ConnectionStatus>,
    sessions: Table<SessionStatus>,
    links: Table<LinkStatus>,
    producers: Table<ProducerStatus>,
    groups: Mutex<Groups>,
    /// The oldest first.
    detaches: Mutex<VecDeque<Detach>>,
}

impl Telemetry {
    /// The recorder is the router's own. The global one belongs to whatever program embeds it.
    pub fn new(recorder: impl Recorder + Send + Sync + 'static, settings: Monitoring) -> Self {
        Self {
            health: Health::default(),
            series: Series::new(Box::new(recorder)),
            connections: Table::default(),
            sessions: Table::default(),
            links: Table::default(),
            producers: Table::default(),
            groups: Mutex::default(),
            detaches: Mutex::default(),
            settings,
        }
    }

    pub(crate) fn connection_opened(&self, connection: &ConnectionStatus, container_id: &str) {
        connection.set_container(container_id);
        let peer = connection.peer;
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
        self.series.count_event(series::RESTARTS, kind);
    }

    /// Kafka has said how many brokers it has, or has not answered for this cause.
    pub(crate) fn kafka_probed(&self, servers: &str, brokers: Result<usize, String>) {
        self.series.kafka_up.set(u8::from(brokers.is_ok()));
        self.series.kafka_brokers.set(*brokers.as_ref().unwrap_or(&0) as f64);
        match brokers {
            Ok(_) => self.health.kafka_answered(servers),
            Err(cause) => self.health.kafka_is_away(servers, &cause),
        }
    }
}

/// What a panic left half-written here is only a figure on a page.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
