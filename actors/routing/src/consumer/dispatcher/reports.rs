//! How far a link has got, for its status, its drain and its end.

use std::{collections::BTreeMap, time::Instant};

use router_protocol::Limit;

use super::{Dispatcher, LinkKey};
use crate::{
    Offsets, TopicPartition,
    consumer::partition::{PartitionState, Progress, Stage},
};

#[derive(Debug, Default)]
pub struct LinkReport {
    pub partitions: Vec<Progress>,
    /// Whether records are waiting to be offered to the link.
    pub has_waiting: bool,
    /// Whether the link has credit for another message.
    pub has_room: bool,
    /// Whether a partition is to move to this link from another.
    pub awaits_partition: bool,
    /// The limit on unsettled records that keeps the link from getting more, if one does.
    pub limit: Option<Limit>,
    pub oldest: Option<OldestRecord>,
    pub blockage: Option<Blockage>,
}

/// A partition of a queue that sends no new records, and its first unfinished one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blockage {
    pub cause: BlockageCause,
    pub partition: TopicPartition,
    pub offset: i64,
    /// The link that has that record, if one does.
    pub link: Option<LinkKey>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockageCause {
    AckMapFull,
    /// Too many records wait for the links that hold their keys, or for their redelivery.
    TooManyWaiting,
}

/// A partition's first unfinished record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FirstRecord {
    pub offset: i64,
    /// When it was written, in Unix milliseconds.
    pub timestamp: i64,
}

/// The open record of a link's partitions that was read first.
#[derive(Debug, Clone)]
pub struct OldestRecord {
    pub partition: TopicPartition,
    pub offset: i64,
    pub taken: Instant,
    /// Whether the record waits for a commit, a dead letter or its body, and not for the receiver.
    pub waits_for_kafka: bool,
}

pub type FirstRecords = BTreeMap<TopicPartition, FirstRecord>;

impl Dispatcher {
    /// Reports on one link. Without a `key`, returns the report shared by all links that are not
    /// among [`Self::active_links`].
    pub fn report(&self, key: Option<LinkKey>) -> LinkReport {
        let link = key.and_then(|key| Some((key, self.links.get(&key)?)));
        if self.is_queue {
            return self.queue_report(link);
        }
        let Some((key, link)) = link else { return LinkReport::default() };
        let states = || link.partitions.iter().map(|name| &self.partitions[name].state);
        LinkReport {
            partitions: states().map(PartitionState::progress).collect(),
            has_waiting: states().any(|it| {
                it.next_waiting().is_some_and(|(offset, _)| offset < link.end_of(&it.name))
            }),
            has_room: link.credit() > 0,
            awaits_partition: self.is_awaiting_partition(key),
            limit: self.limit_reached(link),
            oldest: states()
                .filter_map(|it| oldest(it, link.credit() > 0))
                .min_by_key(|it| it.taken),
            blockage: None,
        }
    }

    /// Each partition's first unfinished record, where that record has been read.
    pub fn first_records(&self) -> FirstRecords {
        let first = |state: &PartitionState| {
            let offset = state.first_unfinished();
            let timestamp = state.get(offset)?.timestamp?;
            Some((state.name.clone(), FirstRecord { offset, timestamp }))
        };
        self.partitions.values().filter_map(|it| first(&it.state)).collect()
    }

    /// Whether a link has been offered all that its partitions have before these offsets.
    pub fn has_offered_all_before(&self, key: LinkKey, ends: &Offsets) -> bool {
        if let Some(link) = self.links.get(&key).filter(|_| self.is_queue) {
            return self.is_lane_served_before(link.lane, ends);
        }
        self.is_done_before(key, ends, |state| state.next_waiting().map(|(offset, _)| offset))
    }

    /// Whether a link with `until=end` has finished everything before its end.
    pub fn is_exhausted(&self, key: LinkKey) -> bool {
        let Some((link, end)) = self.links.get(&key).and_then(|it| Some((it, it.end.as_ref()?)))
        else {
            return false;
        };
        match self.is_queue {
            true => self.is_queue_exhausted(link, end),
            false => self.is_done_before(key, end, |state| state.first().map(|(offset, _)| offset)),
        }
    }

    /// Whether a link has `until=end`, and every one of its end offsets is 0.
    pub fn has_nothing_to_read(&self, key: LinkKey) -> bool {
        let end = self.links.get(&key).and_then(|link| link.end.as_ref());
        end.is_some_and(|end| end.values().all(|&offset| offset == 0))
    }

    fn is_done_before(
        &self,
        key: LinkKey,
        ends: &Offsets,
        first_left: impl Fn(&PartitionState) -> Option<i64>,
    ) -> bool {
        let Some(link) = self.links.get(&key) else { return true };
        let is_done = |name: &TopicPartition| {
            let state = &self.partitions[name].state;
            let end = ends.get(name).map_or(0, |&end| end.min(link.end_of(name)));
            first_left(state).unwrap_or(state.read_to) >= end
        };
        link.partitions.iter().all(is_done) && !self.is_awaiting_partition(key)
    }

    /// The links that a partition is to move to.
    pub fn links_awaiting_partitions(&self) -> impl Iterator<Item = LinkKey> {
        self.partitions.values().filter_map(|it| Some(it.loan.moving?.0))
    }
}

/// A partition's first open record, or `None` if that record only waits for its first credit.
fn oldest(state: &PartitionState, has_credit: bool) -> Option<OldestRecord> {
    let (offset, record) = state.first()?;
    let waits_for_kafka = match record.stage {
        Stage::Sent { .. } => false,
        Stage::Refused(_) | Stage::Disposing { .. } => true,
        Stage::Waiting
            if has_credit && (offset >= state.commits.cleared_to || record.body().is_none()) =>
        {
            true
        }
        Stage::Waiting if record.returns > 0 => false,
        Stage::Waiting => return None,
    };
    Some(OldestRecord {
        partition: state.name.clone(),
        offset,
        taken: record.taken,
        waits_for_kafka,
    })
}
