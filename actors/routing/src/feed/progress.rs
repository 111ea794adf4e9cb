//! How far a feed has got.

use std::time::Instant;

use super::{Feed, Lease};
use crate::{Fetched, Offsets, TopicPartition};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Progress {
    pub partition: TopicPartition,
    /// The offset that is read next.
    pub position: i64,
    pub first_unfinished: Option<i64>,
}

impl Feed {
    pub fn progress(&self) -> Vec<Progress> {
        let of = |(partition, lease): (&TopicPartition, &Lease)| Progress {
            partition: partition.clone(),
            position: lease.position.unwrap_or(lease.start),
            first_unfinished: lease.tracker.first_unfinished(),
        };
        self.leases.iter().map(of).collect()
    }

    /// `None` once finishing it could no longer matter.
    pub fn record(&self, tag: u64) -> Option<&Fetched> {
        self.held.get(&tag).map(|held| &held.fetched)
    }

    /// The record that has been held longest, with its tag and when it was taken. One that only
    /// waits for its first credit does not count.
    pub fn oldest(&self) -> Option<(u64, &Fetched, Instant)> {
        let (&tag, held) = self.held.first_key_value()?;
        let awaits_credit = held.cleared && held.returns == 0 && self.waiting.contains(&tag);
        (!awaits_credit).then_some((tag, &held.fetched, held.taken))
    }

    /// Whether the link is to stop at an end before which no topic has anything.
    pub fn has_nothing_to_read(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.values().all(|&offset| offset == 0))
    }

    /// Whether everything before these offsets has been offered to the link.
    pub fn has_offered_all_before(&self, ends: &Offsets) -> bool {
        self.waiting.is_empty()
            && self.leases.iter().all(|(partition, lease)| {
                ends.get(partition).is_none_or(|&end| {
                    lease
                        .position
                        .map_or(end == 0 || end == lease.start, |position| position >= end)
                })
            })
    }

    /// Whether everything before the offsets of [`Self::stop_at`] is finished.
    pub fn is_exhausted(&self) -> bool {
        self.held.is_empty() && self.end.as_ref().is_some_and(|it| self.has_offered_all_before(it))
    }
}
