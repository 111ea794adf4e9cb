//! What operators see: the log, metrics, and the status of every actor.
//!
//! An event writes its log line and its metric together.

mod access;
mod bridge;
mod destinations;
mod detaches;
mod groups;
mod health;
mod link;
mod log_limiter;
mod logs;
mod member;
mod queues;
mod quotas;
mod receiver_status;
mod samples;
mod sampling;
mod scheduler;
mod series;
mod snapshot;
mod state;
mod status;
mod table;
mod traces;
mod transaction;
mod users;

use std::{fmt, sync::Mutex, time::Duration};

use metrics::Recorder;

pub(crate) use self::{
    bridge::BridgeStatus,
    groups::Inquiry,
    log_limiter::LogLimiter,
    member::MemberTelemetry,
    receiver_status::StatusOrigin,
    sampling::SampleTargets,
    scheduler::SchedulerTelemetry,
    series::{ActorKind, Counted, Presence},
    status::{DetachLink, Initiator, LinkStatus, MemberStatus, ProducerStatus},
    table::Listed,
    traces::MessageSpan,
    transaction::{OpenTransaction, TransactionResult},
    users::UserStatus,
};
pub use self::{
    bridge::{BridgeState, BridgeView},
    destinations::{ConsumerView, TopicView},
    detaches::Detach,
    groups::GroupView,
    health::Health,
    queues::QueueView,
    scheduler::SchedulerView,
    snapshot::{LinkView, Snapshot},
    state::LinkState,
    status::{ConnectionStatus, Role, SessionStatus},
    traces::{Collector, Tracer},
    transaction::TransactionsView,
    users::UserView,
};
use self::{
    destinations::Topics, detaches::Detaches, groups::Groups, quotas::Quotas, series::Series,
    table::Table, transaction::Transactions,
};
use crate::runtime::{Monitoring, lock};

/// One router's metrics, health and tables of live actors.
pub struct Telemetry {
    pub health: Health,
    pub settings: Monitoring,
    /// `None` unless messages are traced.
    pub tracer: Option<Tracer>,
    pub(crate) series: Series,
    connections: Table<ConnectionStatus>,
    sessions: Table<SessionStatus>,
    links: Table<LinkStatus>,
    producers: Table<ProducerStatus>,
    bridges: Table<BridgeStatus>,
    schedulers: Table<Mutex<SchedulerView>>,
    temporary_queues: Table<()>,
    users: Table<UserStatus>,
    groups: Mutex<Groups>,
    topics: Mutex<Topics>,
    quotas: Mutex<Quotas>,
    refused_tokens: Mutex<LogLimiter<100>>,
    transactions: Mutex<Transactions>,
    detaches: Mutex<Detaches>,
}

impl fmt::Debug for Telemetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Telemetry").field("health", &self.health).finish_non_exhaustive()
    }
}

impl Telemetry {
    /// Metrics go to `recorder`. The global recorder is left to the program that embeds the router.
    pub fn new(recorder: impl Recorder + Send + Sync + 'static, settings: Monitoring) -> Self {
        Self {
            health: Health::default(),
            series: Series::new(Box::new(recorder)),
            connections: Table::default(),
            sessions: Table::default(),
            links: Table::default(),
            producers: Table::default(),
            bridges: Table::default(),
            schedulers: Table::default(),
            temporary_queues: Table::default(),
            users: Table::default(),
            groups: Mutex::default(),
            topics: Mutex::default(),
            quotas: Mutex::default(),
            refused_tokens: Mutex::default(),
            transactions: Mutex::default(),
            detaches: Mutex::default(),
            settings,
            tracer: None,
        }
    }

    /// Counts a temporary queue on the page and in the metrics, until the returned
    /// guards are dropped.
    pub(crate) fn list_temporary_queue(&self) -> (Listed<()>, Presence) {
        (self.temporary_queues.list(drop), self.series.presence(ActorKind::TemporaryQueue))
    }

    pub(crate) fn restarting(&self, kind: &'static str, delay: Duration) {
        tracing::error!("the {kind} failed, and is rebuilt in {} ms", delay.as_millis());
        self.series.count_event(series::RESTARTS, kind);
    }

    /// Records a probe of Kafka. `brokers` is the number of brokers, or why Kafka did not answer.
    pub(crate) fn kafka_probed(&self, servers: &str, brokers: Result<usize, String>) {
        self.series.kafka_up.set(u8::from(brokers.is_ok()));
        self.series.kafka_brokers.set(*brokers.as_ref().unwrap_or(&0) as f64);
        match brokers {
            Ok(_) => self.health.kafka_answered(servers),
            Err(cause) => self.health.kafka_is_away(servers, &cause),
        }
    }
}
