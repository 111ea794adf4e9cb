//! A queue's links, in lanes. The links of one lane want the same records, and take turns.

use std::collections::{BTreeMap, VecDeque};

use bytes::BytesMut;
use router_protocol::encoding::Sections;

use crate::{
    Fetched, Offsets, Selector, TopicPartition, consumer::LinkKey, consumer::dispatcher::end_in,
    format::Format,
};

pub(in crate::consumer::dispatcher) type LaneId = u64;

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) selector: Option<Selector>,
    /// For `until=end`.
    end: Option<Offsets>,
    links: usize,
    /// The links that had credit when last checked, in turn order. The first is next.
    pub(super) turns: VecDeque<LinkKey>,
    /// Higher for a lane that has been sent a record more recently.
    pub(super) last_turn: u64,
}

impl Lane {
    pub(super) fn end_of(&self, partition: &TopicPartition) -> i64 {
        end_in(self.end.as_ref(), partition)
    }

    /// Whether the lane wants a record. Without a `head` the answer is yes, and a record whose body
    /// was dropped is checked again once the body is back.
    fn wants(&self, partition: &TopicPartition, offset: i64, head: Option<&Sections<'_>>) -> bool {
        offset < self.end_of(partition)
            && self.selector.as_ref().zip(head).is_none_or(|(it, head)| it.matches(head))
    }
}

#[derive(Debug, Default)]
pub(in crate::consumer::dispatcher) struct Lanes {
    pub(super) all: BTreeMap<LaneId, Lane>,
    /// The wall clock, as of the last offers.
    pub(super) unix_ms: i64,
    /// Whether anything has happened since records were last shared out.
    pub(in crate::consumer::dispatcher) needs_serving: bool,
    /// How many records have been sent.
    pub(super) turns_taken: u64,
    scratch: BytesMut,
}

impl Lanes {
    /// Adds a link to the lane with its selector and end, and returns the lane's id. A new lane
    /// takes the link's key as its id.
    pub(super) fn join(
        &mut self,
        link: LinkKey,
        selector: Option<Selector>,
        end: Option<Offsets>,
    ) -> LaneId {
        let same = self.all.iter().find(|(_, it)| it.selector == selector && it.end == end);
        let id = same.map_or(link, |(&id, _)| id);
        let new = || Lane { selector, end, links: 0, turns: VecDeque::new(), last_turn: 0 };
        self.all.entry(id).or_insert_with(new).links += 1;
        id
    }

    /// Removes one link from a lane. Returns true if it was the last, and the lane is removed too.
    pub(super) fn leave(&mut self, id: LaneId) -> bool {
        let Some(lane) = self.all.get_mut(&id) else { return false };
        lane.links -= 1;
        lane.links == 0 && self.all.remove(&id).is_some()
    }

    pub(in crate::consumer::dispatcher) fn ends(&mut self) -> impl Iterator<Item = &mut Offsets> {
        self.all.values_mut().filter_map(|lane| lane.end.as_mut())
    }

    /// Calls `answer` with each lane and whether it wants the record. An expired or unreadable
    /// record matches every selector, since it is disposed of only when it is offered.
    pub(super) fn ask(
        &mut self,
        partition: &TopicPartition,
        offset: i64,
        format: Format,
        body: Option<&Fetched>,
        mut answer: impl FnMut(LaneId, bool),
    ) {
        let has_selector = self.all.values().any(|lane| lane.selector.is_some());
        let body = body.filter(|it| has_selector && !format.is_expired(it, self.unix_ms));
        let head = body.and_then(|fetched| format.head(&mut self.scratch, fetched));
        self.all
            .iter()
            .for_each(|(&id, it)| answer(id, it.wants(partition, offset, head.as_ref())));
    }

    /// Whether one lane wants a record, by the rules of [`Self::ask`].
    pub(super) fn is_wanted_by(
        &mut self,
        id: LaneId,
        partition: &TopicPartition,
        offset: i64,
        format: Format,
        body: Option<&Fetched>,
    ) -> bool {
        let lane = &self.all[&id];
        let body =
            body.filter(|it| lane.selector.is_some() && !format.is_expired(it, self.unix_ms));
        let head = body.and_then(|fetched| format.head(&mut self.scratch, fetched));
        lane.wants(partition, offset, head.as_ref())
    }
}
