//! Makes a receiving link's status from what its group member or reader reports.

use std::{sync::Arc, time::Instant};

use router_routing::{LinkReport, Subscription};

use super::{MemberStatus, MemberTelemetry, status::Oldest};

/// The group member or reader that a status is from.
pub(crate) struct StatusOrigin<'a> {
    pub(crate) id: u64,
    pub(crate) subscription: &'a Arc<Subscription>,
    pub(crate) is_stable: bool,
}

impl MemberTelemetry {
    /// Builds a link's status. `before` is its previous status, from which unchanged conditions
    /// keep their start times.
    pub(crate) fn status(
        &self,
        origin: StatusOrigin<'_>,
        report: LinkReport,
        before: Option<&MemberStatus>,
        now: Instant,
    ) -> MemberStatus {
        let LinkReport {
            partitions,
            has_waiting,
            has_room,
            awaits_partition,
            limit,
            oldest,
            blockage,
        } = report;
        let StatusOrigin { id, subscription, is_stable } = origin;
        if before.is_none_or(|it| it.limit.is_none()) {
            self.telemetry.limit_met(limit);
        }
        let oldest = oldest.map(|record| {
            let earlier = before.and_then(|before| before.oldest.as_ref());
            let same =
                earlier.filter(|it| it.offset == record.offset && it.partition == record.partition);
            Oldest {
                oldest_since: same.map_or(now, |same| same.oldest_since),
                partition: record.partition,
                offset: record.offset,
                taken: record.taken,
                waits_for_kafka: record.waits_for_kafka,
            }
        });
        // Time counts as waiting for Kafka only while the receiver has room and there is a backlog.
        let has_backlog = has_waiting || self.is_behind(&partitions);
        let is_same = |before: &&MemberStatus| {
            before.is_stable == is_stable
                && (!is_stable || (has_backlog && has_room && before.partitions == partitions))
        };
        let blockage = blockage.map(|blockage| {
            let earlier =
                before.and_then(|it| it.blockage.as_ref()).filter(|(_, it)| *it == blockage);
            (earlier.map_or(now, |&(since, _)| since), blockage)
        });
        MemberStatus {
            member_id: id,
            subscription: Arc::clone(subscription),
            changed: before.filter(is_same).map_or(now, |before| before.changed),
            is_stable,
            awaits_partition,
            has_backlog,
            oldest,
            limit,
            blockage,
            dead_letter_failure: None,
            schema_wait: None,
            commit_failure: self.commit_failure.clone().filter(|_| !partitions.is_empty()),
            partitions,
        }
    }
}
