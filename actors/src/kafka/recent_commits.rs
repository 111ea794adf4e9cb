//! Lets a drain or a new subscription see the transactions that this copy has just committed.
//!
//! Kafka acknowledges a commit before it has written the transaction markers. Until then, the
//! partitions seem to end before the transaction's records.

use std::{
    collections::HashMap,
    sync::Mutex,
    thread::sleep,
    time::{Duration, Instant},
};

use router_routing::{Offsets, TopicPartition};

use super::client::QueryError;
use crate::runtime::lock;

/// An end offset that still lags after this long is held back by another producer's open
/// transaction.
const PATIENCE: Duration = Duration::from_secs(1);

const PAUSE: Duration = Duration::from_millis(5);

/// Where the last transaction's records end in each partition, and when it was committed.
#[derive(Default)]
pub(crate) struct RecentCommits(Mutex<HashMap<TopicPartition, (i64, Instant)>>);

impl RecentCommits {
    pub(super) fn note(&self, ends: Offsets) {
        let (mut recent, now) = (lock(&self.0), Instant::now());
        recent.retain(|_, (_, when)| now < *when + PATIENCE);
        for (partition, end) in ends {
            let (known, when) = recent.entry(partition).or_insert((end, now));
            (*known, *when) = (end.max(*known), now);
        }
    }

    /// Blocks. Repeats `ask` until the end offsets that it returns include this copy's recent
    /// commits.
    #[expect(clippy::disallowed_methods, reason = "it runs on a thread that may block")]
    pub(super) fn await_ends(
        &self,
        ask: impl Fn() -> Result<Offsets, QueryError>,
    ) -> Result<Offsets, QueryError> {
        let recent = lock(&self.0).clone();
        let lags = |(partition, found): (&TopicPartition, &i64)| {
            recent
                .get(partition)
                .is_some_and(|(end, when)| found < end && when.elapsed() < PATIENCE)
        };
        loop {
            match ask()? {
                ends if ends.iter().any(lags) => sleep(PAUSE),
                ends => return Ok(ends),
            }
        }
    }
}
