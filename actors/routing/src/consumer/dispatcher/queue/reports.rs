//! How far a queue has got, for its links' statuses, drains and ends.

use super::{Dispatcher, LaneId, LinkKey, Partition};
use crate::{
    Offsets,
    consumer::{
        Blockage, BlockageCause, LinkReport, OldestRecord, dispatcher::Link, partition::Stage,
    },
};

impl Dispatcher {
    /// Reports on one link of a queue. Without a link, returns the report shared by all links that
    /// have nothing unsettled.
    pub(in crate::consumer::dispatcher) fn queue_report(
        &self,
        link: Option<(LinkKey, &Link)>,
    ) -> LinkReport {
        let oldest = link.and_then(|(key, link)| {
            let (partition, offset) =
                link.unsettled.from(0).find_map(|(tag, _)| self.delivery(key, tag))?.clone();
            let taken = self.partitions.get(&partition)?.state.get(offset)?.taken;
            Some(OldestRecord { partition, offset, taken, waits_for_kafka: false })
        });
        let is_ready = |it: &Partition| {
            let mut lanes =
                it.backlog.lanes.keys().filter(|&&id| link.is_none_or(|(_, it)| it.lane == id));
            lanes.any(|&id| it.backlog.next(id, &it.state).is_some())
        };
        LinkReport {
            partitions: self.partitions.values().map(|it| it.state.progress()).collect(),
            has_waiting: self.partitions.values().any(is_ready),
            has_room: link
                .map_or(self.partitions.values().any(|it| it.backlog.is_wanted), |(_, it)| {
                    it.credit() > 0
                }),
            awaits_partition: false,
            limit: link.and_then(|(_, link)| self.limit_reached(link)),
            oldest,
            blockage: self.partitions.values().find_map(|it| self.blockage(it)),
        }
    }

    fn blockage(&self, partition: &Partition) -> Option<Blockage> {
        let Partition { state, backlog, .. } = partition;
        let cause = match backlog.is_full {
            true => BlockageCause::AckMapFull,
            false if backlog.is_wanted && self.is_crowded(partition) => {
                BlockageCause::TooManyWaiting
            }
            false => return None,
        };
        let offset = state.first_unfinished();
        let link = match state.get(offset).map(|record| &record.stage) {
            Some(&Stage::Sent { link, .. }) => Some(link),
            _ => None,
        };
        Some(Blockage { cause, partition: state.name.clone(), offset, link })
    }

    /// Whether a lane has been offered every record before `ends` that can be sent to it now.
    pub(in crate::consumer::dispatcher) fn is_lane_served_before(
        &self,
        lane: LaneId,
        ends: &Offsets,
    ) -> bool {
        let is_served = |partition: &Partition| {
            let Partition { state, backlog, .. } = partition;
            let end = ends.get(&state.name).copied().unwrap_or(0);
            let end =
                end.min(self.lanes.all[&lane].end_of(&state.name)).min(backlog.closed_from(state));
            (backlog.scanned_to(lane, state) >= end || self.is_crowded(partition))
                && backlog.next(lane, state).is_none_or(|next| next >= end)
        };
        !self.lanes.needs_serving && self.partitions.values().all(is_served)
    }

    /// Whether a link has settled all its deliveries, and no record before `ends` waits for any
    /// link.
    pub(in crate::consumer::dispatcher) fn is_queue_exhausted(
        &self,
        link: &Link,
        ends: &Offsets,
    ) -> bool {
        let is_done = |Partition { state, backlog, .. }: &Partition| {
            let end = ends.get(&state.name).copied().unwrap_or(0);
            backlog.scanned_to(link.lane, state) >= end
                && state
                    .waiting()
                    .take_while(|&at| at < end)
                    .all(|at| backlog.unwanted.contains(&at))
        };
        link.unsettled.is_empty()
            && !self.lanes.needs_serving
            && self.partitions.values().all(is_done)
    }
}
