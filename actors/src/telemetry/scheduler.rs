//! The scheduler's events and its status.

use std::sync::{Arc, Mutex};

use router_protocol::CloseReason;
use serde::Serialize;

use super::{
    LinkStatus, Listed, LogLimiter, Presence, Telemetry, lock,
    series::{ActorKind, DELAYED},
};

#[derive(Debug, Clone, Default, Serialize)]
pub struct SchedulerView {
    /// The records in this copy's part of the schedule.
    pub waiting: i64,
    pub delivered: u64,
    pub stalled: bool,
    pub reason: String,
}

/// The scheduler is on the page for as long as this lives.
pub(crate) struct SchedulerTelemetry {
    telemetry: Arc<Telemetry>,
    view: Listed<Mutex<SchedulerView>>,
    failures: LogLimiter,
    _presence: Presence,
}

impl SchedulerTelemetry {
    pub(crate) fn new(telemetry: &Arc<Telemetry>) -> Self {
        Self {
            telemetry: Arc::clone(telemetry),
            view: telemetry.schedulers.list(|_| Default::default()),
            failures: LogLimiter::default(),
            _presence: telemetry.series.presence(ActorKind::Scheduler),
        }
    }

    pub(crate) fn delivered(&self) {
        self.telemetry.series.count_event(DELAYED, "delivered");
        lock(&self.view).delivered += 1;
    }

    pub(crate) fn failed(&mut self, reason: &CloseReason) {
        self.telemetry.series.count_event(DELAYED, "failed");
        if let Some(count) = self.failures.admit() {
            tracing::warn!(
                count,
                "a delayed message is not delivered yet, and is tried again: {reason}"
            );
        }
    }

    /// Updates the scheduler's status. `source` is the link status that its group member maintains,
    /// and `trouble` is the scheduler's own failure, if any.
    pub(crate) fn publish(&self, source: &LinkStatus, waiting: i64, trouble: Option<&str>) {
        let member = source.activity().member.clone();
        let member = member.as_deref();
        let failing = member
            .and_then(|it| Some(format!("its commits fail: {}", it.commit_failure.as_ref()?.1)));
        let trouble =
            self.telemetry.health.kafka_outage().or(trouble.map(str::to_owned)).or(failing);
        let mut view = lock(&self.view);
        (view.waiting, view.stalled) = (waiting, trouble.is_some());
        view.reason = trouble.unwrap_or_else(|| match member.filter(|it| it.is_stable) {
            None => "its group is rebalancing".to_owned(),
            Some(it) => format!("it has {} of the schedule's partitions", it.partitions.len()),
        });
    }
}
