//! Publishes a member's status, for its link's row on the page and in the metrics.

use std::{sync::Arc, time::Instant};

use super::GroupMember;
use crate::telemetry::{MemberStatus, Oldest};

impl GroupMember {
    pub(super) fn publish_status(&self) {
        let Some(link) = self.link.as_ref().filter(|_| self.consumer.is_some()) else { return };
        let now = Instant::now();
        let before = link.status.activity().member.clone();
        let oldest = self.feed.oldest().map(|(fetched, taken)| {
            let earlier = before.as_ref().and_then(|before| before.oldest.as_ref());
            let same = earlier
                .filter(|it| it.offset == fetched.offset && it.partition == fetched.partition);
            let oldest_since = same.map_or(now, |same| same.oldest_since);
            Oldest {
                partition: fetched.partition.clone(),
                offset: fetched.offset,
                taken,
                oldest_since,
            }
        });
        let (is_settled, partitions) = (self.assignment.is_settled(), self.feed.progress());
        // While a receiver wants nothing, or there is nothing for it, no wait on Kafka builds up.
        let is_same = |before: &&Arc<MemberStatus>| {
            let wants_records = self.supply.has_room() && !self.feed.is_at_end();
            before.is_settled == is_settled
                && (!is_settled || (wants_records && before.partitions == partitions))
        };
        let status = MemberStatus {
            subscription: Arc::clone(&self.subscription),
            changed: before.as_ref().filter(is_same).map_or(now, |before| before.changed),
            is_settled,
            partitions,
            oldest,
            is_full: self.is_full(),
            dead_letter_failure: self
                .dead_letters
                .failure()
                .map(|reason| reason.description.clone()),
            commit_failure: self.label.commit_failure.clone(),
        };
        link.status.activity().member = Some(Arc::new(status));
    }
}
