//! Whether Kafka is slowing the router down for going over one of its quotas.

use std::time::{Duration, Instant};

use super::{LogLimiter, Role, Telemetry, lock, series::THROTTLES};

/// How long after a throttle time the router still counts as throttled. The delayed request takes a
/// moment more to be answered, and that answer brings the next throttle time.
const AFTERMATH: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Quotas {
    writes: Quota,
    reads: Quota,
}

#[derive(Debug, Default)]
struct Quota {
    throttled_until: Option<Instant>,
    reminders: LogLimiter,
}

impl Quotas {
    fn of(&mut self, role: Role) -> &mut Quota {
        if role == Role::Receiver { &mut self.reads } else { &mut self.writes }
    }
}

impl Telemetry {
    /// Notes that Kafka has throttled, for `pause`, the client that serves links of this role.
    pub(crate) fn throttled(&self, role: Role, pause: Duration) {
        let (direction, what) = match role {
            Role::Receiver => ("egress", "reads"),
            _ => ("ingress", "writes"),
        };
        self.series.count_event(THROTTLES, direction);
        let mut quotas = lock(&self.quotas);
        let quota = quotas.of(role);
        quota.throttled_until = quota.throttled_until.max(Some(Instant::now() + pause + AFTERMATH));
        if let Some(count) = quota.reminders.admit() {
            tracing::warn!(
                count,
                "Kafka has throttled the router's {what} for {pause:?}, by a quota"
            );
        }
    }

    pub(super) fn is_throttled(&self, role: Role, now: Instant) -> bool {
        lock(&self.quotas).of(role).throttled_until.is_some_and(|until| now < until)
    }
}
