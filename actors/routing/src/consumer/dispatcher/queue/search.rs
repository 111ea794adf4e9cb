//! Searches a queue's partitions for the lanes that have credit, and keeps the records they want.
//!
//! A record that no selector matches is passed over, and costs no memory. A lane that comes later
//! begins its search at the first such record. All lanes share the partition's one position in
//! Kafka, so the search runs on to the end before it goes back for another lane.

use std::{
    hash::BuildHasher,
    time::{Duration, Instant},
};

use foldhash::quality::FixedState;

use super::{Backlog, Dispatcher, LaneId, Lanes, Partition, Status};
use crate::{
    DeliveryCounts, Fetched,
    consumer::{OffsetGap, partition::OVERHEAD_BYTES},
};

/// The search skips a lane that has this many records ready, as long as there are other lanes.
const READY_RECORDS: usize = 4096;

/// How long the search stays at the end of the log before it goes back, so that lanes which are
/// behind cannot keep new records from the others.
const TIME_AT_END: Duration = Duration::from_millis(50);

/// How often a partition with a full ack map rereads the records that no lane wants.
const REVIEW_INTERVAL: Duration = Duration::from_secs(10);

impl Partition {
    /// Takes Kafka's next record. Up to `cache` bytes are kept though no lane wants them yet: the
    /// receiver of a reply often attaches just after the reply has come.
    pub(in crate::consumer::dispatcher) fn search(
        &mut self,
        fetched: Fetched,
        lanes: &mut Lanes,
        cache: usize,
        now: Instant,
    ) -> Option<OffsetGap> {
        let Self { state, backlog, policy, .. } = self;
        let (offset, from) = (fetched.offset, state.scan_at);
        let was_open = state.get(offset).is_some();
        let key =
            policy.format.order_key(&fetched.record).map(|it| FixedState::default().hash_one(it));
        note_kept(backlog, lanes, state.kept_to);
        let mut left_behind = Vec::new();
        let gap = state.take(fetched, now, |state, fetched| {
            if state.kept_to >= offset && state.weights.waiting <= cache {
                return true;
            }
            let mut is_wanted = lanes.all.is_empty();
            let has_others = lanes.all.len() > 1;
            lanes.ask(&state.name, offset, policy.format, Some(fetched), |id, wants| {
                let lane = backlog.lanes.entry(id).or_default();
                match wants && (from..=offset).contains(&lane.scanned_to) {
                    true if has_others && lane.ready.len() >= READY_RECORDS => left_behind.push(id),
                    is_shown => is_wanted |= is_shown,
                }
            });
            is_wanted
        });
        match (was_open, state.update(offset, |record| record.key = key)) {
            (true, _) => backlog.unfiled.push_back(offset),
            (false, None) => backlog.ack_map_size = None,
            (false, Some(())) => {
                left_behind.clear();
                backlog.change(offset, None, state.get(offset).map(Status::of));
            }
        }
        self.note_searched(from, &left_behind);
        gap
    }

    /// Notes that the search has advanced from the offset `from`. The lanes that were scanned that
    /// far advance with it, apart from those in `except`.
    pub(in crate::consumer::dispatcher) fn note_searched(&mut self, from: i64, except: &[LaneId]) {
        if self.state.scan_at > from + 1 {
            self.backlog.ack_map_size = None;
        }
        if std::mem::take(&mut self.state.has_lost_records) {
            return self.backlog.rebuild(&self.state);
        }
        for (id, lane) in &mut self.backlog.lanes {
            if (from..self.state.scan_at).contains(&lane.scanned_to) && !except.contains(id) {
                lane.scanned_to = self.state.scan_at;
            }
        }
    }

    /// Drops the bodies of the newest waiting records, until the rest use no more than `limit`
    /// bytes. These records cannot be sent now, and later ones in the log perhaps can.
    pub(in crate::consumer::dispatcher) fn park(&mut self, limit: usize) {
        let mut excess = self.state.weights.waiting.saturating_sub(limit);
        let with_body = self.state.waiting_from_last().filter_map(|offset| {
            let record = self.state.get(offset)?;
            record.body().map(|_| (offset, record.body_weight + OVERHEAD_BYTES))
        });
        let newest = with_body.take_while(|&(_, weight)| {
            let is_needed = excess > 0;
            excess = excess.saturating_sub(weight);
            is_needed
        });
        for (offset, _) in Vec::from_iter(newest) {
            self.state.update(offset, |record| {
                record.is_parked = true;
                record.set_body(None);
            });
        }
    }
}

impl Partition {
    /// Forgets the records that no lane wants, unless they have counts to keep.
    fn pass_over_unwanted(&mut self, lanes: &Lanes) {
        note_kept(&mut self.backlog, lanes, self.state.kept_to);
        for offset in std::mem::take(&mut self.backlog.unwanted) {
            match self.state.get(offset).is_some_and(|it| it.counts == DeliveryCounts::default()) {
                true => self.state.pass_over(offset),
                false => _ = self.backlog.unwanted.insert(offset),
            }
        }
    }

    /// Makes every lane recheck the records that it did not want, which may have expired or been
    /// deleted by now.
    fn review(&mut self, lanes: &Lanes) {
        self.pass_over_unwanted(lanes);
        self.backlog.lanes.values_mut().for_each(|lane| lane.scanned_to = 0);
        for offset in self.backlog.unwanted.clone() {
            self.state.get(offset).into_iter().for_each(|it| self.backlog.reconsider(offset, it));
        }
    }
}

/// Advances every lane to `kept_to`, since all unfinished records before it are in memory.
fn note_kept(backlog: &mut Backlog, lanes: &Lanes, kept_to: i64) {
    for &id in lanes.all.keys() {
        let lane = backlog.lanes.entry(id).or_default();
        lane.scanned_to = lane.scanned_to.max(kept_to);
    }
}

impl Dispatcher {
    /// Whether a partition stops reading because too many records wait, with or without bodies.
    pub(in crate::consumer::dispatcher) fn is_crowded(&self, partition: &Partition) -> bool {
        let share = self.limits.memory / self.partitions.len() / OVERHEAD_BYTES;
        let most = if self.memory.is_used_up() { 0 } else { share };
        // All waiting records may be stuck behind a record that was passed over, so a repeated
        // search gets twice the room.
        let factor = if partition.state.scan_at < partition.state.read_to { 2 } else { 1 };
        self.is_queue
            && partition.state.waiting_from_last().len() >= most.max(2 * READY_RECORDS) * factor
    }

    /// Keeps records that no lane wants from stopping a partition for good.
    pub(super) fn deal_with_unwanted(&mut self, now: Instant) {
        for Partition { state, backlog, .. } in self.partitions.values_mut() {
            let has_unwanted = state.kept_to < state.read_to || !backlog.unwanted.is_empty();
            let is_stuck = backlog.is_full && has_unwanted && !self.lanes.all.is_empty();
            backlog.review_at =
                is_stuck.then(|| backlog.review_at.unwrap_or(now + REVIEW_INTERVAL));
            self.timers.extend(backlog.review_at.map(|at| (at, state.name.clone())));
        }
        for partition in self.partitions.values_mut().filter(|_| !self.lanes.all.is_empty()) {
            if partition.backlog.review_at.take_if(|at| *at <= now).is_some() {
                partition.review(&self.lanes);
            } else if partition.backlog.unwanted.len() > READY_RECORDS {
                partition.pass_over_unwanted(&self.lanes);
                self.touched.insert(partition.state.name.clone());
            }
        }
    }

    /// Moves each partition's search to where a lane that has credit needs it.
    pub(super) fn steer_searches(&mut self, now: Instant) {
        for Partition { state, backlog, fetch, .. } in self.partitions.values_mut() {
            let hungry = self.lanes.all.iter().filter(|(_, lane)| !lane.turns.is_empty());
            let places = hungry.filter_map(|(&id, lane)| {
                let end = lane.end_of(&state.name).min(backlog.closed_from(state));
                let place = backlog.scanned_to(id, state);
                (place < end && backlog.next(id, state).is_none()).then_some(place)
            });
            let behind = places.clone().filter(|&it| it < state.scan_at).min();
            let ahead = places.filter(|&it| it >= state.scan_at).min();
            backlog.is_wanted = behind.or(ahead).is_some();
            let is_at_end = state.scan_at >= state.read_to;
            let may_rewind_at =
                is_at_end.then(|| *backlog.may_rewind_at.get_or_insert(now + TIME_AT_END));
            match (behind, ahead) {
                (Some(place), _)
                    if ahead.is_none() || may_rewind_at.is_some_and(|at| at <= now) =>
                {
                    backlog.may_rewind_at = None;
                    state.scan_from(place);
                }
                (_, Some(place)) => {
                    self.timers
                        .extend(behind.and(may_rewind_at).map(|at| (at, state.name.clone())));
                    state.scan_from(place);
                }
                (_, None) => {}
            }
            if backlog.is_wanted && (fetch.is_paused || state.wanted_seek().is_some()) {
                self.touched.insert(state.name.clone());
            }
        }
    }
}
