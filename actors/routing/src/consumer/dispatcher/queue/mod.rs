//! Shares a queue's records out one by one, among links that compete for them.

mod backlog;
mod lanes;
mod reports;
mod search;

use std::time::Instant;

use router_protocol::Limit;

pub(super) use self::{
    backlog::{Backlog, Status},
    lanes::{LaneId, Lanes},
};
use super::{Dispatcher, LinkKey, Ownership, Partition, Timers};
use crate::{Guarantee, TopicPartition};

/// How much of Kafka's limit the ack map may take before a partition sends no new records. The rest
/// is for the records that links have by then, and for delivery counts.
const ACK_MAP_PERCENT: usize = 75;

/// When a body must be fetched again, so are those of the next records, up to these limits.
const REREAD_BYTES: usize = 512 * 1024;
const REREAD_RECORDS: usize = 2048;

impl Dispatcher {
    pub(super) fn join_lane(&mut self, key: LinkKey) {
        let Some(link) = self.links.get_mut(&key) else { return };
        let selector =
            link.subscription.selector.clone().filter(|_| link.subscription.leaves_unselected());
        link.lane = self.lanes.join(key, selector, link.end.clone());
        self.lanes.needs_serving = true;
        if link.lane != key {
            return;
        }
        for Partition { state, backlog, policy, .. } in self.partitions.values_mut() {
            for (offset, record) in state.waiting().filter_map(|at| Some((at, state.get(at)?))) {
                if self.lanes.is_wanted_by(key, &state.name, offset, policy.format, record.body()) {
                    backlog.reconsider(offset, record);
                }
            }
        }
    }

    /// A link has ended, and its records have been taken back.
    pub(super) fn leave_lane(&mut self, key: LinkKey, lane: LaneId) {
        let is_last = self.lanes.leave(lane);
        self.lanes.needs_serving = true;
        for partition in self.partitions.values_mut() {
            partition.backlog.forget_link(key);
            partition.state.give_up_claims();
            // Records that this link released may go to other links without their delay.
            for (_, offset) in partition.backlog.delayed.clone() {
                if partition.state.get(offset).is_some_and(|it| it.released_by == Some(key)) {
                    partition.update(offset, |record| record.due = None);
                }
            }
            if is_last && let Some(gone) = partition.backlog.lanes.remove(&lane) {
                partition.backlog.unfiled.extend(gone.ready);
            }
        }
    }

    /// Offers every record that can be sent now. The offers wait in `self.offers`.
    pub(super) fn share_out(&mut self, now: Instant, unix_ms: i64) {
        if !self.lanes.needs_serving && self.to_serve.is_empty() {
            return;
        }
        self.lanes.unix_ms = unix_ms;
        self.measure_ack_maps();
        loop {
            while let Some(key) = self.to_serve.pop_first() {
                self.line_up(key);
            }
            self.partitions
                .values_mut()
                .for_each(|it| it.file(&mut self.lanes, &mut self.timers, now));
            let mut pairs = self.lanes_with_records();
            let mut has_moved = false;
            while !pairs.is_empty() {
                pairs.retain(|(lane, name)| self.take_turn(*lane, name, now, unix_ms));
                has_moved |= !pairs.is_empty();
            }
            if !has_moved {
                break;
            }
        }
        let lanes = Vec::from_iter(self.lanes.all.keys().copied());
        self.hungry = lanes.into_iter().filter_map(|lane| self.next_in_turn(lane)).collect();
        self.deal_with_unwanted(now);
        self.steer_searches(now);
        self.lanes.needs_serving =
            self.partitions.values().any(|it| !it.backlog.unfiled.is_empty());
    }

    fn measure_ack_maps(&mut self) {
        for Partition { state, backlog, .. } in self.partitions.values_mut() {
            let size = *backlog.ack_map_size.get_or_insert_with(|| state.ack_map_size());
            let is_full =
                size * 100 >= state.commits.note_limit * ACK_MAP_PERCENT && state.finished_to() > 0;
            if !std::mem::replace(&mut backlog.is_full, is_full) && is_full {
                self.limit_met = Some(Limit::AckMap);
            }
        }
    }

    /// Puts a link that has credit at the end of its lane's `turns`, unless it is there already.
    fn line_up(&mut self, key: LinkKey) {
        let room = self.room(key);
        let Some(link) = self.links.get_mut(&key).filter(|_| room > 0) else { return };
        if !std::mem::replace(&mut link.is_lined_up, true) {
            self.lanes.all.entry(link.lane).and_modify(|lane| lane.turns.push_back(key));
        }
        for partition in self.partitions.values_mut() {
            link.has_set_aside |= partition.backlog.bring_back(key, room);
        }
    }

    /// The first link of a lane that still has credit.
    fn next_in_turn(&mut self, lane: LaneId) -> Option<LinkKey> {
        loop {
            let &key = self.lanes.all.get(&lane)?.turns.front()?;
            if self.room(key) > 0 {
                return Some(key);
            }
            self.lanes.all.get_mut(&lane)?.turns.pop_front();
            self.links.entry(key).and_modify(|link| link.is_lined_up = false);
        }
    }

    /// Every pair of a lane that has credit and a partition that has a record for it. The least
    /// recently served come first.
    fn lanes_with_records(&self) -> Vec<(LaneId, TopicPartition)> {
        let mut pairs = Vec::new();
        for (&id, lane) in self.lanes.all.iter().filter(|(_, it)| !it.turns.is_empty()) {
            let assigned =
                self.partitions.values().filter(|it| it.ownership == Ownership::Assigned);
            for it in assigned.filter(|it| it.backlog.next(id, &it.state).is_some()) {
                pairs.push((lane.last_turn, it.backlog.last_turn, id, it.state.name.clone()));
            }
        }
        pairs.sort_unstable();
        pairs.into_iter().map(|(_, _, lane, name)| (lane, name)).collect()
    }

    /// Sends or sets aside a partition's next record for a lane. Returns false if there is no such
    /// record, or it must wait.
    fn take_turn(
        &mut self,
        lane: LaneId,
        name: &TopicPartition,
        now: Instant,
        unix_ms: i64,
    ) -> bool {
        let next = || {
            let Partition { state, backlog, .. } = self.partitions.get(name)?;
            let offset = backlog.next(lane, state)?;
            Some((offset, backlog.holder(state.get(offset)?)))
        };
        let Some(((offset, holder), in_turn)) = next().zip(self.next_in_turn(lane)) else {
            return false;
        };
        let key = holder.unwrap_or(in_turn);
        let (room, is_in_lane) =
            (self.room(key), self.links.get(&key).is_some_and(|link| link.lane == lane));
        let Some(partition) = self.partitions.get_mut(name) else { return false };
        if room == 0 || !is_in_lane {
            partition.backlog.set_aside(lane, offset, holder.filter(|_| is_in_lane));
            return true;
        }
        if partition.state.get(offset).is_some_and(|it| it.body().is_none()) {
            partition.ask_for_bodies(lane, offset);
            self.touched.insert(name.clone());
            return false;
        }
        let must_claim = self.guarantee == Some(Guarantee::AtMostOnce)
            && partition.state.commits.claims.get(&offset) != Some(&true);
        if must_claim {
            let mut next_up = partition.next_up(lane, offset, room);
            // Only ready records that have their bodies are known to match the selector.
            let is_selected = |at: &i64| {
                partition.backlog.lanes[&lane].ready.contains(at)
                    && partition.state.get(*at).is_some_and(|it| it.body().is_some())
            };
            next_up.retain(|at| self.lanes.all[&lane].selector.is_none() || is_selected(at));
            for claimed in next_up {
                partition.state.commits.claims.entry(claimed).or_insert(false);
            }
        }
        if must_claim || offset >= partition.state.commits.cleared_to {
            self.awaits_commit = true;
            return false;
        }
        let mut offers = self.offers.remove(&key).unwrap_or_default();
        let count = offers.len();
        let has_moved = self.offer(key, name, offset, now, unix_ms, &mut offers);
        if offers.len() > count {
            self.pass_turn(lane, name, key == in_turn);
        }
        self.offers.extend((!offers.is_empty()).then_some((key, offers)));
        if self.links.get_mut(&key).is_some_and(|link| std::mem::take(&mut link.has_set_aside)) {
            self.to_serve.insert(key);
        }
        let partition = self.partitions.get_mut(name);
        partition.into_iter().for_each(|it| it.file(&mut self.lanes, &mut self.timers, now));
        has_moved
    }

    /// Moves on to the lane's next link after a send. If the record went out of turn, to the link
    /// that holds its key, the order stays as it is.
    fn pass_turn(&mut self, lane: LaneId, name: &TopicPartition, was_in_turn: bool) {
        self.lanes.turns_taken += 1;
        if let (Some(lane), Some(partition)) =
            (self.lanes.all.get_mut(&lane), self.partitions.get_mut(name))
        {
            (lane.last_turn, partition.backlog.last_turn) =
                (self.lanes.turns_taken, self.lanes.turns_taken);
            lane.turns.rotate_left(was_in_turn.into());
        }
    }
}

impl Partition {
    fn file(&mut self, lanes: &mut Lanes, timers: &mut Timers, now: Instant) {
        let due = self.backlog.file(&self.state, self.policy.format, lanes, now);
        timers.extend(due.map(|due| (due, self.state.name.clone())));
    }

    /// Up to `count` offsets: this one, and those that are likely to follow it in a lane.
    fn next_up(&self, lane: LaneId, offset: i64, count: usize) -> Vec<i64> {
        let ready =
            self.backlog.lanes.get(&lane).into_iter().flat_map(|it| it.ready.range(offset..));
        let of_key = self.state.get(offset).into_iter().flat_map(|it| self.backlog.of_same_key(it));
        let mut offsets = Vec::from_iter(ready.copied().take(count).chain(of_key.take(count)));
        offsets.sort_unstable();
        offsets.dedup();
        offsets.truncate(count);
        offsets
    }

    fn ask_for_bodies(&mut self, lane: LaneId, offset: i64) {
        if self.state.get(offset).is_some_and(|it| !it.is_parked) {
            return;
        }
        let mut weight = 0;
        for offset in self.next_up(lane, offset, REREAD_RECORDS) {
            if weight < REREAD_BYTES {
                self.state.update(offset, |record| {
                    weight += record.body_weight;
                    record.is_parked = false;
                });
            }
        }
    }
}
