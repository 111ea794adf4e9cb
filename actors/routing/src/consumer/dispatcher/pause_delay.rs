//! Lets reading wait a moment for a partition that is full, instead of pausing that partition.
//!
//! Kafka sends a backlog in long runs of one partition. A pause throws away the rest of the run, so
//! with many fast links each record would be fetched several times.

use std::time::{Duration, Instant};

use crate::TopicPartition;

/// A wait is over once the partition's link has taken this much.
pub(super) const DRAINED_BYTES: usize = 256 * 1024;

/// A link that takes [`DRAINED_BYTES`] within this time is about as fast as the router, so waiting
/// for it costs other links little.
const FAST: Duration = Duration::from_millis(4);

/// The time that a wait takes beyond [`FAST`] adds to a debt, and shorter waits reduce the debt.
/// Once the debt reaches this limit, full partitions are paused without waiting for one [`REST`].
const MAX_DEBT: Duration = Duration::from_millis(20);
const REST: Duration = Duration::from_millis(180);

#[derive(Debug)]
pub(super) enum PauseDelay {
    Ready {
        debt: Duration,
    },
    /// At `until` the debt reaches its limit.
    Waiting {
        partition: TopicPartition,
        until: Instant,
    },
    Resting {
        until: Instant,
    },
}

impl PauseDelay {
    pub(super) const FRESH: Self = Self::Ready { debt: Duration::ZERO };

    pub(super) fn is_waiting(&self) -> bool {
        matches!(self, Self::Waiting { .. })
    }

    /// Begins to wait for `partition` and returns the deadline, or `None` if no wait is allowed
    /// now.
    pub(super) fn wait_for(&mut self, partition: &TopicPartition, now: Instant) -> Option<Instant> {
        let Self::Ready { debt } = *self else { return None };
        let until = now + MAX_DEBT.saturating_sub(debt);
        *self = Self::Waiting { partition: partition.clone(), until };
        Some(until)
    }

    pub(super) fn drained(&mut self, drained: &TopicPartition, now: Instant) {
        if let Self::Waiting { partition, until } = self
            && partition == drained
        {
            let left = until.saturating_duration_since(now) + FAST;
            *self = Self::Ready { debt: MAX_DEBT.saturating_sub(left) };
        }
    }

    pub(super) fn advance(&mut self, now: Instant) {
        match *self {
            Self::Waiting { until, .. } if until <= now => {
                *self = Self::Resting { until: now + REST }
            }
            Self::Resting { until } if until <= now => *self = Self::FRESH,
            _ => {}
        }
    }
}
