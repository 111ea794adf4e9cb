//! The state and the events of a queue bridge. `docs/bridges.md` says what to do about each state.

use std::{
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use router_protocol::CloseReason;
use router_routing::bridge::Oversize;
use serde::{Serialize, Serializer};

use super::{LinkStatus, LinkView, Listed, LogLimiter, Telemetry};
use crate::runtime::{Bridge, Direction, lock};

/// A bridge's state. The states that need attention sort first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BridgeState {
    Halted,
    AccessRefused,
    QueueMissing,
    QueueUnsuitable,
    BrokerUnreachable,
    QueueInUse,
    WaitingForKafka,
    Failing,
    Stalled,
    Running,
    Starting,
    Standby,
}

impl BridgeState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Halted => "halted",
            Self::AccessRefused => "access_refused",
            Self::QueueMissing => "queue_missing",
            Self::QueueUnsuitable => "queue_unsuitable",
            Self::BrokerUnreachable => "broker_unreachable",
            Self::QueueInUse => "queue_in_use",
            Self::WaitingForKafka => "waiting_for_kafka",
            Self::Failing => "failing",
            Self::Stalled => "stalled",
            Self::Running => "running",
            Self::Starting => "starting",
            Self::Standby => "standby",
        }
    }

    fn is_stalled(self) -> bool {
        self < Self::Running
    }
}

impl Serialize for BridgeState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Debug, Serialize)]
pub struct BridgeView {
    pub name: String,
    pub direction: &'static str,
    pub queue: String,
    pub topic: String,
    pub state: BridgeState,
    pub stalled: bool,
    pub reason: String,
    /// The id of the bridge's link. `None` unless the bridge is attached to its queue.
    pub link_id: Option<u64>,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Totals {
    pub failures: u64,
    pub oversize: u64,
    pub unkeyed: u64,
}

type Finding = (BridgeState, String);

pub(crate) struct BridgeStatus {
    pub(crate) bridge: Arc<Bridge>,
    record: Mutex<Record>,
}

struct Record {
    /// The state to show while no link is attached. A failure stays until an attempt succeeds.
    unlinked: Finding,
    /// The latest link, and the peer that it connects to.
    link: (Weak<LinkStatus>, String),
    /// What keeps that link from moving messages.
    blocked: Option<Finding>,
    /// Since when every attempt has failed to reach the broker.
    unreachable_since: Option<Instant>,
    halt: Option<String>,
    /// Why the bridge cannot be sure that its messages reach the queue.
    route_warning: Option<String>,
    totals: Totals,
    reminders: LogLimiter,
}

impl BridgeStatus {
    pub(crate) fn enter(&self, state: BridgeState, reason: String) {
        let mut record = lock(&self.record);
        let is_news = record.unlinked.0 != state;
        self.log(&mut record, is_news, state, &reason);
        record.unlinked = (state, reason);
        let since = record.unreachable_since.unwrap_or_else(Instant::now);
        record.unreachable_since = (state == BridgeState::BrokerUnreachable).then_some(since);
    }

    /// Whether the broker has been unreachable for `time`. If so, the outage timer is reset.
    pub(crate) fn take_outage(&self, time: Duration) -> bool {
        lock(&self.record).unreachable_since.take_if(|since| since.elapsed() >= time).is_some()
    }

    pub(crate) fn failed(&self, state: BridgeState, reason: String) {
        lock(&self.record).totals.failures += 1;
        self.enter(state, reason);
    }

    pub(crate) fn route_checked(&self, warning: Option<String>) {
        let earlier = std::mem::replace(&mut lock(&self.record).route_warning, warning.clone());
        if let (None, Some(warning)) = (earlier, warning) {
            tracing::warn!(bridge = self.bridge.name, "{warning}");
        }
    }

    pub(crate) fn linked(&self, link: &Arc<LinkStatus>, peer: String) {
        let mut record = lock(&self.record);
        (record.link, record.blocked) = ((Arc::downgrade(link), peer), None);
        record.unreachable_since = None;
    }

    pub(crate) fn write_failed(&self, reason: &CloseReason) {
        lock(&self.record).totals.failures += 1;
        let why = format!("a write failed, and is tried again: {reason}");
        self.block(BridgeState::WaitingForKafka, why);
    }

    /// The broker has attached the link, but delivers the queue's messages to another consumer.
    pub(crate) fn kept_waiting(&self) {
        let why = format!("another consumer holds queue {}", self.bridge.queue_name());
        self.block(BridgeState::QueueInUse, why);
    }

    /// The queue accepts no message now, and the bridge keeps retrying the same message.
    pub(crate) fn put_delayed(&self, why: impl std::fmt::Display) {
        let why = format!("queue {} takes no message: {why}", self.bridge.queue_name());
        self.block(BridgeState::Stalled, why);
    }

    pub(crate) fn unblocked(&self) {
        if lock(&self.record).blocked.take().is_some() {
            tracing::info!(bridge = self.bridge.name, "messages can move again");
        }
    }

    /// Counts and logs an oversize message. Each is logged, since that may be its only trace.
    pub(crate) fn met_oversize(&self, why: &str, policy: Oversize) {
        lock(&self.record).totals.oversize += 1;
        let fate = match policy {
            Oversize::Reject => "it is rejected",
            Oversize::Discard => "it is discarded",
            Oversize::Stop => "it stays on the queue",
        };
        tracing::error!(bridge = self.bridge.name, "{why}: {fate}");
    }

    /// Counts and logs a message that was rejected for not fitting the topic's schema.
    /// Each is logged.
    pub(crate) fn rejected_misfit(&self, reason: &CloseReason) {
        lock(&self.record).totals.failures += 1;
        tracing::error!(bridge = self.bridge.name, "{}: it is rejected", reason.description);
    }

    pub(crate) fn rejected_in_vain(&self, why: &str) {
        lock(&self.record).totals.oversize += 1;
        tracing::error!(
            bridge = self.bridge.name,
            "{why}: it stays on the queue, because the broker sends it again whenever it is \
             rejected. Take it off, and give the queue a delivery limit and a dead-letter route"
        );
    }

    pub(crate) fn met_unkeyed(&self) {
        lock(&self.record).totals.unkeyed += 1;
    }

    pub(crate) fn halt(&self, why: &str) {
        let why = format!("{why}. Take it off the queue, and send the router SIGHUP");
        tracing::error!(bridge = self.bridge.name, "halted: {why}");
        lock(&self.record).halt = Some(why);
    }

    pub(crate) fn is_halted(&self) -> bool {
        lock(&self.record).halt.is_some()
    }

    pub(crate) fn resume(&self) {
        lock(&self.record).halt = None;
    }

    fn block(&self, state: BridgeState, reason: String) {
        let mut record = lock(&self.record);
        let is_news = record.blocked.as_ref().is_none_or(|(earlier, _)| *earlier != state);
        self.log(&mut record, is_news, state, &reason);
        record.blocked = Some((state, reason));
    }

    fn log(&self, record: &mut Record, is_news: bool, state: BridgeState, reason: &str) {
        let (bridge, name) = (&self.bridge.name, state.name());
        if state.is_stalled() && (record.reminders.admit().is_some() || is_news) {
            tracing::warn!(bridge, "{name}: {reason}");
        } else if is_news {
            tracing::info!(bridge, "{name}: {reason}");
        }
    }

    fn may_wait_unseen(&self) -> bool {
        let is_consumer = matches!(self.bridge.direction, Direction::ToKafka { .. });
        is_consumer && self.bridge.broker.hides_who_is_active
    }

    /// The bridge's current state for the page and metrics. `links` must be sorted by id.
    pub(super) fn view(&self, links: &[LinkView], kafka_outage: Option<&str>) -> BridgeView {
        let record = lock(&self.record);
        let id = record.link.0.upgrade().filter(|link| link.is_attached()).map(|link| link.id);
        let link = id.and_then(|id| links.get(links.binary_search_by_key(&id, |it| it.id).ok()?));
        let (state, reason) = match (&record.halt, kafka_outage, link, &record.blocked) {
            (Some(why), ..) => (BridgeState::Halted, why.clone()),
            (_, Some(outage), ..) => (BridgeState::WaitingForKafka, outage.to_owned()),
            (.., None, _) => record.unlinked.clone(),
            (.., Some(blocked)) => blocked.clone(),
            (.., Some(link), _) if link.stalled => (BridgeState::Stalled, link.reason.clone()),
            (.., Some(link), _) if link.messages == 0 && self.may_wait_unseen() => {
                let why = "no message has come: the queue is empty, or another consumer holds it";
                (BridgeState::Running, format!("attached at {}; {why}", record.link.1))
            }
            _ if let Some(warning) = &record.route_warning => {
                (BridgeState::Running, format!("attached at {}; {warning}", record.link.1))
            }
            _ => (BridgeState::Running, format!("attached at {}", record.link.1)),
        };
        BridgeView {
            name: self.bridge.name.clone(),
            direction: self.bridge.direction.name(),
            queue: self.bridge.queue.clone(),
            topic: self.bridge.topic.to_string(),
            state,
            stalled: state.is_stalled(),
            reason,
            link_id: link.map(|link| link.id),
            totals: record.totals,
        }
    }
}

impl Telemetry {
    /// Adds a bridge to the table. If a reload `replaced` a bridge with this one, the
    /// totals carry over.
    pub(crate) fn list_bridge(
        &self,
        bridge: &Arc<Bridge>,
        replaced: Option<&BridgeStatus>,
    ) -> Listed<BridgeStatus> {
        let record = Record {
            unlinked: (BridgeState::Starting, "Kafka is choosing a copy".to_owned()),
            link: Default::default(),
            blocked: None,
            unreachable_since: None,
            halt: None,
            route_warning: None,
            totals: replaced.map(|it| lock(&it.record).totals).unwrap_or_default(),
            reminders: LogLimiter::default(),
        };
        self.bridges.list(|_| BridgeStatus { bridge: Arc::clone(bridge), record: record.into() })
    }
}
